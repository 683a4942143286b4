// Package limit holds the rate-limiting algorithms and the table of keys that they count in.
//
// There are two mechanisms. A bucket (token, leaky or warming) keeps a debt
// that drains at a steady rate. A window (fixed, sliding or log) keeps a list
// of the permits that are out. Both let a caller that is willing to wait
// reserve a later instant, so a queue needs no memory of its own.
//
// Times are nanoseconds since the Unix epoch.
package limit

import (
	"slices"
	"sync/atomic"
	"time"
)

// A Kind is an algorithm.
type Kind uint8

// The algorithms. A token bucket with a warm-up is a LeakyBucket with one.
const (
	TokenBucket Kind = iota
	LeakyBucket
	FixedWindow
	SlidingWindow
	SlidingLog
)

// A Rule is an algorithm and its figures. N and Burst are at least 1.
type Rule struct {
	Kind Kind
	N    int64
	Per  time.Duration
	// Burst is the most that one call can cost: N for all but a token bucket.
	Burst  int64
	WarmUp time.Duration
	// Zone makes a fixed window a day of that zone's calendar or, if Monthly, a month. Per is then only its usual length.
	Zone    *time.Location
	Monthly bool
	// Temporary marks a rule that keys come to and leave, as a tier's. What they spent before still counts when they leave.
	Temporary bool
	// KeepsDebt makes a key that comes to this bucket owe all that it did, even beyond the burst.
	// The turns that were given out under another rate are then not given out again.
	KeepsDebt bool
}

// A Spec is a Rule made ready for use. It does not change.
type Spec struct {
	Rule
	// A bucket's debt is in units such that one permit is Permit of them and
	// Drain of them go each nanosecond. Both are whole, so sums are exact.
	Permit, Drain float64
	// Grain is the span within which a window merges the permits that it gives.
	Grain int64
	// Tier identifies the tier that has this rate, so that a key's count can say which it was last in. It is zero without tiers.
	Tier int64
	// latest is the calendar window that was last looked up.
	latest atomic.Pointer[span]
	// since is when the rule came into force.
	since int64
	// changes are the latest rules that its keys have had, oldest first and ending with this one's.
	changes []*Spec
}

// NewSpec prepares a rule that comes into force now.
func NewSpec(r Rule, now int64) *Spec {
	common := gcd(r.N, int64(r.Per))
	s := &Spec{Rule: r, Permit: float64(int64(r.Per) / common), Drain: float64(r.N / common), Grain: 1, since: now}
	switch r.Kind {
	case FixedWindow:
		s.Grain = int64(r.Per)
	case SlidingWindow:
		s.Grain = int64(r.Per) / 10
	}
	return s
}

// After records that the keys of s, which is not yet in use, had previous before it. That may be nil.
func (s *Spec) After(previous *Spec) *Spec {
	const remembered = 8
	if previous != nil {
		s.changes = previous.changes
	}
	if n := len(s.changes); n == 0 || s.changes[n-1].Rule != s.Rule {
		s.changes = append(slices.Clone(s.changes[max(n-remembered, 0):]), NewSpec(s.Rule, s.since))
	}
	return s
}

// changesSince returns the rules that a key has missed if it was last seen under old.
func (s *Spec) changesSince(old *Spec) []*Spec {
	for i, change := range slices.Backward(s.changes) {
		if old != nil && change.since <= old.since && change.Rule == old.Rule {
			return s.changes[i+1:]
		}
	}
	return nil
}

// Since returns when the rule came into force. A key drains at its old rule's rate until then.
func (s *Spec) Since() int64 {
	if n := len(s.changes); n > 0 {
		return s.changes[n-1].since
	}
	return s.since
}

// LongPeriod is the shortest period whose counts are worth keeping through a restart, or a loss of Redis's data.
const LongPeriod = 15 * time.Minute

// Period returns a window's length, or the time that a bucket takes to refill, in nanoseconds.
func (s *Spec) Period() float64 {
	if s.IsWindow() {
		return float64(s.Per)
	}
	return float64(s.Burst) * s.Permit / s.Drain
}

// IsLong reports whether the rule has a [LongPeriod] or more.
func (s *Spec) IsLong() bool { return s.Period() >= float64(LongPeriod) }

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// IsWindow reports whether the rule counts in a window rather than a bucket.
func (r Rule) IsWindow() bool { return r.Kind >= FixedWindow }

// CarriesOver reports whether the rule is a window that takes permits which it had no room for
// from its next periods. A fixed window of a day or more begins afresh.
func (r Rule) CarriesOver() bool {
	return r.IsWindow() && (r.Kind != FixedWindow || r.Per < 24*time.Hour)
}

// Share returns one instance's part of a rule that n instances share.
func (r Rule) Share(n int64) Rule {
	part := r
	part.Burst = max(r.Burst/n, 1)
	if r.IsWindow() && r.N >= n {
		part.N = r.N / n
		return part
	}
	// A longer period takes up what a whole count cannot.
	part.N, part.Zone, part.Monthly = max(r.N/n, 1), nil, false
	part.Per = time.Duration(min(float64(r.Per)*float64(part.N*n)/float64(r.N), forever))
	return part
}

// forever bounds every wait at 146 years, so that sums of times cannot overflow.
const forever = 1 << 62

// A Claim is what one call wants of one limit.
type Claim struct {
	Spec *Spec
	// Cost is from 1 to Spec.Burst.
	Cost int64
	// MaxWait is how long the caller would wait for its turn.
	MaxWait time.Duration
	// DryRun keeps a refusal from affecting the call's other claims. The claim
	// is still charged only if it fits and they all do.
	DryRun bool
	// Check makes a claim that must fit, but is not charged.
	Check bool
}

// A Verdict answers a Claim.
type Verdict struct {
	// Fits is set if Wait is within the claim's MaxWait.
	Fits bool
	// Wait is the time until the claim's turn.
	Wait time.Duration
	// Remaining is the permits left now, and Reset the time until all are back.
	Remaining int64
	Reset     time.Duration
	// At is when it was decided, on the clock of whoever decided.
	At int64
}
