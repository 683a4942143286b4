package diskstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

// A count's key is its id, and its value is its version, its expiry and its state.
// The bucket's sequence is the latest version.
const countsPrefix = "counts/"

const (
	pruneEvery = time.Hour
	// pruneAtOnce bounds the counts that one transaction drops, so that the next save does not wait long.
	pruneAtOnce = 20_000
)

var _ store.Archive = (*disk)(nil)

// An archiveState is what a process remembers of the database between operations.
type archiveState struct {
	mu       sync.Mutex
	seen     uint64 // the database's writes, as of when all that other processes had saved was last read
	pruneAt  time.Time
	damage   error // found, and not yet repaired
	repaired []string
}

// access runs an operation under the counts lock. It reports nothing to the host, whose
// lock may be held while counts are loaded. The Box itself tells of the errors that it gets.
func (d *disk) access(ctx context.Context, work func() error) error {
	d.archive.mu.Lock()
	defer d.archive.mu.Unlock()
	return d.folder.wrapError(d.folder.locked(ctx, countsLock, func(*os.Root) error { return work() }))
}

// view leaves a repair to the next update, unless neither copy can be read without it.
func (d *disk) view(ctx context.Context, work func(*transaction)) error {
	return d.access(ctx, func() error {
		damage, err := d.folder.read(work)
		d.archive.damage = cmp.Or(d.archive.damage, damage)
		if !errors.Is(err, errCorrupt) {
			return err
		}
		if err := d.repairIfDamaged(); err != nil {
			return err
		}
		_, err = d.folder.read(work)
		return err
	})
}

// update runs work at most once. It needs the counts lock.
func (d *disk) update(work func(*transaction)) error {
	ran := false
	try := func() error {
		if err := d.folder.createDatabase(); err != nil {
			return err
		}
		if err := d.repairIfDamaged(); err != nil {
			return err
		}
		var own *transaction
		err := d.folder.update(func(t *transaction) {
			ran = true
			own = t
			work(t)
		})
		if err == nil && own.wrote && own.writes == d.archive.seen {
			d.archive.seen++ // its own write is no news
		}
		if errors.Is(err, errCorrupt) {
			d.archive.damage = err
		}
		return err
	}
	err := try()
	if errors.Is(err, errCopyBehind) {
		err = d.catchUpCopy()
		if err == nil {
			err = try()
		}
	}
	if errors.Is(err, errCorrupt) && !ran {
		return try()
	}
	return err
}

// catchUpCopy replaces the second copy with the first, once that is known to be sound.
func (d *disk) catchUpCopy() error {
	paths := d.folder.databases()
	first, err := openReplica(paths[0], false)
	if err != nil {
		return err
	}
	err = first.verify()
	first.close()
	if err != nil {
		d.archive.damage = err
		return err
	}
	return copyFile(paths[0], paths[1])
}

func (d *disk) repairIfDamaged() error {
	a := &d.archive
	if a.damage == nil {
		return nil
	}
	report, err := d.folder.repair(a.damage)
	if err == nil {
		a.damage = nil
		a.repaired = append(a.repaired, report)
	}
	return err
}

// ViewCounts implements [store.Archive].
func (d *disk) ViewCounts(ctx context.Context, read func(store.Counts)) error {
	return d.view(ctx, func(t *transaction) { read(counts{t}) })
}

// UpdateCounts implements [store.Archive].
func (d *disk) UpdateCounts(ctx context.Context, update func(store.Counts)) error {
	return d.access(ctx, func() error {
		return d.updateAndPrune(func(t *transaction) {
			update(counts{t})
			if t.err == nil {
				d.archive.seen = t.writes
			}
		})
	})
}

// updateAndPrune also drops what has expired, once in a while.
func (d *disk) updateAndPrune(work func(*transaction)) error {
	now, pruned := time.Now(), false
	err := d.update(func(t *transaction) {
		if now.After(d.archive.pruneAt) {
			t.pruneUsage(now)
			pruned = t.pruneCounts(now)
		}
		work(t)
	})
	if err == nil && pruned {
		d.archive.pruneAt = now.Add(pruneEvery)
	}
	return err
}

// NeedsUpdate implements [store.Archive].
func (d *disk) NeedsUpdate(ctx context.Context) bool {
	var writes uint64
	err := d.view(ctx, func(t *transaction) { writes = t.writes })
	d.archive.mu.Lock()
	defer d.archive.mu.Unlock()
	return err != nil || d.archive.damage != nil || writes != d.archive.seen
}

// Repaired implements [store.Archive].
func (d *disk) Repaired() []string {
	d.archive.mu.Lock()
	defer d.archive.mu.Unlock()
	repaired := d.archive.repaired
	d.archive.repaired = nil
	return repaired
}

// Folder implements [store.Archive].
func (d *disk) Folder() string { return string(d.folder) }

// counts are the [store.Counts] of a transaction.
type counts struct{ t *transaction }

func (c counts) Read(limitName string, since uint64, visit func(fingerprint.Sum, []byte)) uint64 {
	bucket := countsPrefix + limitName
	latest := c.t.sequence(bucket)
	if since != 0 && latest <= since {
		return latest
	}
	now := time.Now().UnixNano()
	c.t.scan(bucket, nil, func(key, value []byte) bool {
		if len(value) > 2*numberSize && number(value) > since && instant(value[numberSize:]) > now {
			visit(fingerprint.Sum(number(key)), value[2*numberSize:])
		}
		return true
	})
	if c.t.err != nil {
		return since
	}
	return latest
}

func (c counts) Write(limitName string, changed []limit.Count) uint64 {
	bucket := countsPrefix + limitName
	// Going by the clock keeps versions rising when the database has been lost and made anew.
	version := max(c.t.sequence(bucket)+1, uint64(time.Now().UnixMicro())) //nolint:gosec // after 1970
	order := make([]int, len(changed))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(changed[a].ID, changed[b].ID), a-b) })
	for _, i := range order {
		count := &changed[i]
		key := appendNumber(nil, count.ID)
		if count.State == nil {
			c.t.delete(bucket, key)
			continue
		}
		value := make([]byte, 0, 3*numberSize+len(count.State))
		value = appendNumber(appendNumber(value, version), count.Expires)
		c.t.put(bucket, key, append(value, count.State...))
	}
	c.t.setSequence(bucket, version)
	return version
}

// pruneCounts drops counts that have expired, and reports whether that was all of them.
func (t *transaction) pruneCounts(now time.Time) (done bool) {
	left := pruneAtOnce
	for _, bucket := range t.buckets(countsPrefix) {
		var expired [][]byte
		t.scan(bucket, nil, func(key, value []byte) bool {
			if len(value) < 2*numberSize || instant(value[numberSize:]) <= now.UnixNano() {
				expired = append(expired, bytes.Clone(key))
			}
			return len(expired) < left
		})
		for _, key := range expired {
			t.delete(bucket, key)
		}
		left -= len(expired)
		if left == 0 {
			return false
		}
	}
	return true
}
