package fusebox

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/clientip"
	"github.com/fusebox/fusebox/internal/engine/fingerprint"
	"github.com/fusebox/fusebox/internal/engine/problem"
	"github.com/fusebox/fusebox/internal/engine/units"
)

// A Limit bounds how often something happens.
type Limit struct {
	// Rate is required.
	Rate Rate `json:"rate"`
	// Algorithm is [TokenBucket] by default, or [FixedWindow] if any of the limit's rates is monthly.
	Algorithm Algorithm `json:"algorithm,omitempty"`
	// By names the label whose value is the key. With none, a guard's calls
	// share one counter. Values of the label "ip" are read as addresses. Several
	// labels, as in "user, route", make a compound key. It is written out as its parts
	// joined by commas, with % and , percent-encoded, and is missing if any part is.
	By string `json:"by,omitempty"`
	// Burst is the size of a token bucket, Rate.N by default.
	Burst int64 `json:"burst,omitempty"`
	// WarmUp makes a token bucket start at a third of its rate and reach it
	// over this time. Calls are then evenly spaced, so it takes no Burst.
	WarmUp time.Duration `json:"warm_up,omitempty"`
	// MaxWait is how long a guard queues a call before it rejects it: not at all
	// by default, or one period for a leaky bucket or with WarmUp.
	MaxWait *time.Duration `json:"max_wait,omitempty"`
	// Overrides give other rates to keys, fingerprints of keys or, with
	// By "ip", CIDR ranges. A Burst is scaled with the count, but never against the rate.
	Overrides map[string]Rate `json:"overrides,omitempty"`
	// MissingKey decides calls that lack the label, [MissingKeyShare] by default.
	MissingKey MissingKey `json:"missing_key,omitempty"`
	// Scope is [ScopeInstance] by default.
	Scope Scope `json:"scope,omitempty"`
	// OnStoreError decides a fleet limit's calls while Redis is unavailable,
	// [StoreErrorShare] by default.
	OnStoreError OnStoreError `json:"on_store_error,omitempty"`
	// MaxKeys bounds the keys held in memory, 1,000,000 by default.
	MaxKeys int `json:"max_keys,omitempty"`
	// DryRun counts and reports what would be rejected, but lets it through.
	DryRun bool `json:"dry_run,omitempty"`
	// Zone is the time zone in which a fixed window of a day or a month begins, UTC by default.
	Zone string `json:"zone,omitempty"`
	// Tiers give other rates to classes of callers, such as the plans that they pay for.
	Tiers *Tiers `json:"tiers,omitempty"`
	// Cost is what a call takes on admission, in place of the call's own cost.
	Cost int64 `json:"cost,omitempty"`
	// Settle says where a guarded call's real cost comes from afterwards: "code" (see [Settle]),
	// "header.NAME" or "json.PATH". The difference is refunded or charged.
	Settle string `json:"settle,omitempty"`
	// ChargeOn lists the outcomes that keep a guarded call's charge: statuses such as "401" or
	// "5xx", or "failure". A call that is known to have ended otherwise is refunded.
	ChargeOn []string `json:"charge_on,omitempty"`
	// Prefetch lets a busy key of a fleet limit take permits from Redis in batches, and admit from
	// memory. In any span of time, the fleet can then exceed the limit by at most a tenth of its burst.
	Prefetch bool `json:"prefetch,omitempty"`
}

// An Algorithm is a way of counting against a [Rate].
type Algorithm string

// The algorithms, each with its promise.
const (
	TokenBucket   Algorithm = "token-bucket"   // at most burst + rate × t in any span t
	LeakyBucket   Algorithm = "leaky-bucket"   // evenly spaced, with no burst
	FixedWindow   Algorithm = "fixed-window"   // at most N in each period of the clock
	SlidingWindow Algorithm = "sliding-window" // at most N in any period, in constant memory
	SlidingLog    Algorithm = "sliding-log"    // at most N in any period, exactly
)

// MissingKey says what a limit does with a call that lacks its label.
type MissingKey string

// What to do with calls that lack the label.
const (
	MissingKeyShare  MissingKey = "share"  // count them together
	MissingKeyRefuse MissingKey = "refuse" // reject them
	MissingKeySkip   MissingKey = "skip"   // let them through uncounted
)

// A Scope says whose calls a limit counts.
type Scope string

// The scopes.
const (
	ScopeInstance Scope = "instance" // this Box's
	ScopeFleet    Scope = "fleet"    // those of every Box on the same Redis
)

// OnStoreError says what a fleet limit does while Redis is unavailable.
type OnStoreError string

// What to do while Redis is unavailable.
const (
	StoreErrorShare  OnStoreError = "share"  // enforce this instance's share of the rate
	StoreErrorAllow  OnStoreError = "allow"  // fail open: let every call through
	StoreErrorRefuse OnStoreError = "refuse" // fail closed: reject every call
)

const defaultMaxKeys = 1_000_000

func (l Limit) withDefaults() Limit {
	l = l.withQuotaDefaults()
	var maxWait time.Duration
	if l.Algorithm == LeakyBucket || l.WarmUp > 0 {
		maxWait = l.Rate.Per
	} else if l.Algorithm == TokenBucket {
		l.Burst = cmp.Or(l.Burst, l.Rate.N)
	}
	l.MaxWait = copyOr(l.MaxWait, maxWait)
	l.MissingKey = cmp.Or(l.MissingKey, MissingKeyShare)
	l.Scope = cmp.Or(l.Scope, ScopeInstance)
	l.OnStoreError = cmp.Or(l.OnStoreError, StoreErrorShare)
	l.MaxKeys = cmp.Or(l.MaxKeys, defaultMaxKeys)
	return l
}

func (v *validator) limit(at problem.Path, l Limit) {
	if l.Rate == (Rate{}) {
		v.Addf(at.To("rate"), "is required, such as 100/s")
	} else if err := l.Rate.check(); err != nil {
		v.Addf(at.To("rate"), "%v", err)
	}
	oneOf(v, at, "algorithm", l.Algorithm, TokenBucket, LeakyBucket, FixedWindow, SlidingWindow, SlidingLog)
	oneOf(v, at, "missing_key", l.MissingKey, MissingKeyShare, MissingKeyRefuse, MissingKeySkip)
	oneOf(v, at, "scope", l.Scope, ScopeInstance, ScopeFleet)
	oneOf(v, at, "on_store_error", l.OnStoreError, StoreErrorShare, StoreErrorAllow, StoreErrorRefuse)
	v.count(at, "burst", l.Burst, maxCount)
	v.count(at, "max_keys", int64(l.MaxKeys), maxWhole)
	v.duration(at, "max_wait", l.MaxWait)
	v.duration(at, "warm_up", &l.WarmUp)
	v.quota(at, l)
	if l.Prefetch {
		v.prefetch(at.To("prefetch"), l)
	}

	tokens := l.algorithm() == TokenBucket
	switch {
	case l.Burst != 0 && !tokens:
		v.Addf(at.To("burst"), "only a token bucket has a burst: remove it, or change the algorithm")
	case l.Burst != 0 && l.WarmUp != 0:
		v.Addf(at.To("burst"), "calls are evenly spaced with warm_up, so it takes no burst")
	}
	gap := max(l.Rate.Per/time.Duration(max(l.Rate.N, 1)), time.Millisecond)
	switch {
	case l.WarmUp != 0 && !tokens:
		v.Addf(at.To("warm_up"), "only a token bucket warms up: remove it, or change the algorithm")
	case l.WarmUp > 0 && l.WarmUp < gap:
		v.Addf(at.To("warm_up"),
			"is over before a second call can come: make it at least %s", units.FormatDuration(gap))
	}
	v.overrides(at.To("overrides"), l)
}

func (v *validator) prefetch(at problem.Path, l Limit) {
	switch {
	case l.Scope != ScopeFleet:
		v.Addf(at, "only a fleet limit takes permits from Redis: remove it, or set scope: fleet")
	case l.Algorithm == LeakyBucket || l.WarmUp != 0:
		v.Addf(at, "calls are evenly spaced with leaky-bucket or warm_up, so permits cannot come in batches: "+
			"remove it, or use a plain token bucket")
	case l.Algorithm == SlidingLog:
		v.Addf(at, "a sliding log is exact, and batches are not: remove it, or use sliding-window")
	case l.Settle != "" || len(l.ChargeOn) > 0:
		v.Addf(at, "with settle or charge_on, each call goes to Redis when it ends, so batches save little: "+
			"remove one or the other")
	}
}

func (v *validator) overrides(at problem.Path, l Limit) {
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(l.Overrides)) {
		clean, err := admission.CleanKey(l.By, key)
		here := at.To(admission.Redact(l.By, key))
		if err != nil {
			v.Addf(here, "%v", err)
			continue
		}
		same := fingerprint.Of(clean).String() // what all spellings of the key have in common
		if sum, ok := fingerprint.Parse(key); ok {
			same = sum.String()
		}
		if l.By == "ip" {
			net, err := clientip.ParseRange(key)
			if err != nil {
				v.Addf(here, "is not an address or a CIDR range, such as 192.0.2.7 or 10.0.0.0/8")
				continue
			}
			same = net.String()
		}
		if err := l.Overrides[key].check(); err != nil {
			v.Addf(here, "%v", err)
		} else if key == "" {
			v.Addf(at, "has an empty key: missing_key decides calls without one")
		} else if seen[same] {
			v.Addf(here, "is another spelling of a key that is listed already")
		}
		seen[same] = true
	}
}
