package store

import (
	"context"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// A Counter counts fleet limits.
type Counter interface {
	// Take charges every claim or none, and returns a verdict for each. If the
	// store is unavailable, it fails within the store timeout and never charges twice.
	Take(ctx context.Context, claims []Claim) ([]limit.Verdict, error)
	// GiveBack undoes a Take that was granted, as far as it can, without waiting.
	GiveBack(claims []Claim, verdicts []limit.Verdict)
	// Adjust charges or refunds a key, whether or not there is room. Its error is an
	// [ErrUnconfirmed] unless the adjustment was certainly not made.
	Adjust(ctx context.Context, limitName, key string, a limit.Adjustment) error
	// Correct is Adjust for many keys, with no call waiting for it. It returns the indexes of
	// the corrections that were certainly not made. One whose reply was lost counts as made.
	Correct(ctx context.Context, corrections []Correction) (unmade []int)
	// Restore raises each count that the store has lost, and returns what it has then. A verdict
	// Fits if its count was raised, and is zero if the store did not answer. Repeating it does no harm.
	Restore(ctx context.Context, counts []Count) []limit.Verdict
	// Usage describes a key as it would be under spec, and changes nothing.
	Usage(ctx context.Context, limitName, key string, spec *limit.Spec) (limit.Usage, error)
	// Tier returns the tier that a key was last charged in, or zero.
	Tier(ctx context.Context, limitName, key string) (int64, error)
	// Reset forgets what a key has spent.
	Reset(ctx context.Context, limitName, key string) error
}

// A Correction adjusts one key of a fleet limit. Caller is the hash of a [Claim]'s Key.
type Correction struct {
	Limit  string
	Caller fingerprint.Sum
	limit.Adjustment
}

// Deferred reports whether the correction is to be charged as a claim that waits, and returns that claim.
// A window's debt would expire unpaid, so permits that it has no room for queue for its next periods.
func (c Correction) Deferred() (limit.Claim, bool) {
	const periods = 3
	claim := limit.Claim{Spec: c.Spec, Cost: c.Permits, MaxWait: periods * c.Spec.Per}
	fitsOnePeriod := 0 < c.Permits && c.Permits <= c.Spec.N
	return claim, c.Spec.CarriesOver() && fitsOnePeriod
}

// A Count is what an instance remembers of one key of a fleet limit.
type Count struct {
	Limit  string
	Caller fingerprint.Sum
	Spec   *limit.Spec
	// Spent is the permits that were out At, on the store's clock. Both are zero if nothing is remembered.
	Spent float64
	At    int64
	// Seen is a lower count that the store has given since, or else infinity.
	Seen float64
	// SinceOutage is how long ago the store last began to fail for this instance.
	SinceOutage time.Duration
	// Lost is set if the store is known to have lost data. A refund then does not explain a lower count.
	Lost bool
}

// A Claim is one call's claim on one fleet limit.
type Claim struct {
	// Limit names the limit. Key is the caller's, of any length and content,
	// and empty for the shared counter.
	Limit, Key string
	limit.Claim
}
