package store

import (
	"context"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// An Archive is a Store that keeps the counts which a Box holds in memory. These methods need no Start.
type Archive interface {
	Ledger
	// ViewCounts runs read, which must not write. It may run it again after a repair.
	ViewCounts(ctx context.Context, read func(Counts)) error
	// UpdateCounts runs update at most once, while no other process can, and makes all its writes or none.
	UpdateCounts(ctx context.Context, update func(Counts)) error
	// NeedsUpdate reports whether another process may have written, or a repair is due.
	NeedsUpdate(ctx context.Context) bool
	// Repaired returns, once, what was found damaged and what that has lost.
	Repaired() []string
	// Folder is where temporary files can go.
	Folder() string
}

// Counts are the saved counts of all limits. Each write gives a limit's a higher version.
type Counts interface {
	// Read visits the counts that were written after a version and have not expired, and returns the latest
	// version. That is lower than since if counts were lost. A state is valid only during its visit.
	Read(limitName string, since uint64, visit func(id fingerprint.Sum, state []byte)) (version uint64)
	Write(limitName string, counts []limit.Count) (version uint64)
}
