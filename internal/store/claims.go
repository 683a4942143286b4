package store

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// A Counter counts fleet limits.
type Counter interface {
	// Take charges every claim or none, and returns a verdict for each. If the
	// store is unavailable, it fails within the store timeout.
	// What a failed Take turns out to have charged goes to its claims' [Owner], or else is given back.
	Take(ctx context.Context, claims []Claim) ([]Verdict, error)
	// GiveBack undoes a Take that was granted, as far as it can, without waiting.
	GiveBack(claims []Claim, verdicts []Verdict)
	// Adjust charges or refunds a key, whether or not there is room, and returns what the store has then. Unless
	// known is nil, it restores that first. Its error is an [ErrUnconfirmed] unless the adjustment was certainly not made.
	Adjust(ctx context.Context, c Correction, known *Count) (Verdict, error)
	// Correct is Adjust for many keys, with no call waiting for it. It returns an error, or nil, for each.
	Correct(ctx context.Context, corrections []Correction) []error
	// Restore puts right each count that the store has lost, and returns what it has then. A verdict
	// Fits if its count was lost, and is zero if the store did not answer. Repeating it does no harm.
	Restore(ctx context.Context, counts []Count) []Verdict
	// Usage describes a key as it would be under spec, and changes nothing.
	Usage(ctx context.Context, limitName, key string, spec *limit.Spec) (limit.Usage, error)
	// Tier returns the tier that a key was last charged in, or zero.
	Tier(ctx context.Context, limitName, key string) (int64, error)
	// Reset forgets what a key has spent.
	Reset(ctx context.Context, limitName, key string) error
}

// An Origin is where a [Claim] comes from. Only one whose count is worth keeping exact has an Owner.
type Origin struct {
	Owner Owner
	// Local and Name are the key as the Owner knows it.
	Local limit.Key
	Name  string
}

// An Owner sees to the refunds that a [Counter] could not make at once. Its methods may call the Counter.
type Owner interface {
	// Unheard takes a claim that was charged, though its Take failed.
	Unheard(cl Claim, v Verdict)
	// Unrefunded takes what GiveBack failed to undo, with an error like Adjust's.
	Unrefunded(cl Claim, refund Correction, err error)
}

// NewCorrectionID returns an ID for a [Correction].
func NewCorrectionID() int64 {
	const most = 1 << 52         // which Lua holds exactly
	return 1 + rand.Int64N(most) //nolint:gosec // it need only differ from the key's others
}

// Refund returns the correction that undoes a claim which was charged.
func (cl *Claim) Refund(v Verdict) Correction {
	a := limit.Adjustment{Spec: cl.Spec, Permits: -cl.Cost, At: v.At + int64(v.Wait)}
	return Correction{Limit: cl.Limit, Caller: fingerprint.Of(cl.Key), Adjustment: a}
}

// A Verdict is the store's answer about one key, with what an instance needs to restore its count.
type Verdict struct {
	limit.Verdict
	// Spent is a window's permits that are out, debt included.
	Spent int64
	// Lowered is all that refunds and resets have taken off a long-period count. Only a loss of data makes it fall.
	Lowered int64
	// RestoredAt is when the count was last found to be lost, or zero.
	RestoredAt int64
}

// A Correction adjusts one key of a fleet limit. Caller is the hash of a [Claim]'s Key.
type Correction struct {
	Limit  string
	Caller fingerprint.Sum
	limit.Adjustment
	// ID, unless it is zero, lets the correction be repeated for [RepeatableFor]. The store makes it only once.
	ID int64
}

// RepeatableFor is how long after it was first sent a [Correction] with an ID may be sent again.
const RepeatableFor = time.Minute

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
	// Reading is zero if nothing is remembered.
	Reading
	// TakenAt is when the last of a sliding window's permits was taken. For other rules it is At.
	TakenAt int64
	// Seen is a later reading that does not agree with it, or else zero.
	Seen Reading
	// SinceOutage is how long ago the store last began to fail for this instance.
	SinceOutage time.Duration
	// Lost is set if the store is known to have lost data. A change of rule then does not explain a lower count.
	Lost bool
}

// A Reading is a key's count at an instant on the store's clock. For Lowered, see [Verdict].
type Reading struct {
	Spent       float64
	Lowered, At int64
}

// A Claim is one call's claim on one fleet limit.
type Claim struct {
	// Limit names the limit. Key is the caller's, of any length and content,
	// and empty for the shared counter.
	Limit, Key string
	limit.Claim
	Origin
}
