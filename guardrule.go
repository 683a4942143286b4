package fusebox

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/problem"
	"github.com/fusebox/fusebox/internal/engine/units"
)

// A Policy says what a [Guard] does around a call.
type Policy struct {
	// Switch names a switch. While it is off, calls get [ErrDegraded].
	Switch string `json:"switch,omitempty"`
	// Limits names limits, which are charged all or nothing.
	Limits []string `json:"limits,omitempty"`
	// Timeout bounds each attempt.
	Timeout time.Duration `json:"timeout,omitempty"`
	// Bulkhead, Retry and Breaker are each left out when nil.
	Bulkhead *Bulkhead `json:"bulkhead,omitempty"`
	Retry    *Retry    `json:"retry,omitempty"`
	Breaker  *Breaker  `json:"breaker,omitempty"`
	// Hedge gives slow calls a second attempt. It is left out when nil.
	Hedge *Hedge `json:"hedge,omitempty"`
	// ObeyRetryAfter lets one call's [RetryAfter] hold back all the guard's calls, or those
	// with its key, for at most this long. They wait if their deadline allows, and get [ErrLimited] if not.
	ObeyRetryAfter time.Duration `json:"obey_retry_after,omitempty"`
}

// A Hedge starts a second attempt beside the first when a call is slow and is declared
// [Guard.Idempotent]. In Go it needs [Hedged]; the HTTP and gRPC clients do it by themselves.
type Hedge struct {
	// After is how long the first attempt runs alone: by default the recent 95th percentile of latency.
	After time.Duration `json:"after,omitempty"`
	// Budget bounds hedges to this share of calls, 10% by default.
	Budget Ratio `json:"budget,omitempty"`
}

// NoBudget is the Budget of a [Retry] that allows every attempt. It is for clients that make few calls.
const NoBudget Ratio = -1

// Retry repeats failed calls that are safe to repeat: those marked
// [Guard.Idempotent], and those whose error is marked [Unsent].
type Retry struct {
	// Attempts includes the first, and is 3 by default.
	Attempts int `json:"attempts,omitempty"`
	// Backoff is the first pause, 100ms by default. It doubles, with jitter,
	// up to MaxBackoff, 2s by default.
	Backoff    *time.Duration `json:"backoff,omitempty"`
	MaxBackoff time.Duration  `json:"max_backoff,omitempty"`
	// Within is a deadline over all attempts.
	Within time.Duration `json:"within,omitempty"`
	// Budget bounds retries to this share of the last 10 s of calls, 20% by
	// default. Ten retries in that time are always allowed.
	Budget Ratio `json:"budget,omitempty"`
}

// A Breaker stops calls to a dependency that fails or turns slow.
type Breaker struct {
	// Window is the span of time that is judged, 10s by default. WindowCalls
	// judges the last so many calls instead.
	Window      time.Duration `json:"window,omitempty"`
	WindowCalls int           `json:"window_calls,omitempty"`
	// MinCalls is how many calls the window needs before a ratio is judged:
	// 20 by default, or WindowCalls if that is fewer.
	MinCalls int `json:"min_calls,omitempty"`
	// FailureRatio opens the breaker at or above it. It is 50% by default,
	// unless Failures or Consecutive is set.
	FailureRatio Ratio `json:"failure_ratio,omitempty"`
	// Failures opens it at this many in the window, Consecutive at this many in a row.
	Failures    int `json:"failures,omitempty"`
	Consecutive int `json:"consecutive,omitempty"`
	// SlowRatio, 50% by default, opens it when that share of calls succeed
	// but take longer than SlowAfter.
	SlowAfter time.Duration `json:"slow_after,omitempty"`
	SlowRatio Ratio         `json:"slow_ratio,omitempty"`
	// OpenFor is the wait before a trial, 5s by default. It doubles after each
	// failed trial up to MaxOpenFor, which by default allows no growth.
	OpenFor    time.Duration `json:"open_for,omitempty"`
	MaxOpenFor time.Duration `json:"max_open_for,omitempty"`
	// Trials is how many calls must succeed while half-open, 1 by default.
	Trials int `json:"trials,omitempty"`
	// TrialTimeout fails a trial that is still out: by default the guard's
	// timeout, else 30s.
	TrialTimeout time.Duration `json:"trial_timeout,omitempty"`
	// ProbeEvery is how often the probe of [Guard.SetProbe] runs while the
	// breaker is not closed, 1s by default.
	ProbeEvery time.Duration `json:"probe_every,omitempty"`
	// DryRun tracks and reports, but lets every call through.
	DryRun bool `json:"dry_run,omitempty"`
	// By names a label. Each value has a breaker of its own, and calls without the label share one.
	By string `json:"by,omitempty"`
	// MaxKeys bounds the values that have a breaker, 10,000 by default. Healthy ones are forgotten first.
	MaxKeys int `json:"max_keys,omitempty"`
	// RampUp is the time, after it closes, over which the share of calls that
	// it admits grows from a tenth to all. Higher priorities are admitted first.
	RampUp time.Duration `json:"ramp_up,omitempty"`
}

const (
	defaultHedgeBudget  = 0.1
	defaultBreakerKeys  = 10_000
	defaultAttempts     = 3
	defaultBackoff      = 100 * time.Millisecond
	defaultMaxBackoff   = 2 * time.Second
	defaultBudget       = 0.2
	defaultWindow       = 10 * time.Second
	defaultMinCalls     = 20
	defaultRatio        = 0.5
	defaultOpenFor      = 5 * time.Second
	defaultTrials       = 1
	defaultTrialTimeout = 30 * time.Second
	defaultProbeEvery   = time.Second
)

// withDefaults returns a copy that shares nothing with p, so the caller may go on changing its own.
func (p Policy) withDefaults() Policy {
	p.Limits = slices.Clone(p.Limits)
	if p.Bulkhead != nil {
		p.Bulkhead = new(p.Bulkhead.withDefaults())
	}
	if h := p.Hedge; h != nil {
		p.Hedge = &Hedge{h.After, cmp.Or(h.Budget, defaultHedgeBudget)}
	}
	if p.Retry != nil {
		p.Retry = new(p.Retry.withDefaults())
	}
	if p.Breaker != nil {
		p.Breaker = new(p.Breaker.withDefaults(p.Timeout))
	}
	return p
}

func (r Retry) withDefaults() Retry {
	r.Attempts = cmp.Or(r.Attempts, defaultAttempts)
	// The default of each backoff gives way to a value that was set for the other.
	r.Backoff = copyOr(r.Backoff, min(defaultBackoff, cmp.Or(r.MaxBackoff, defaultBackoff)))
	r.MaxBackoff = cmp.Or(r.MaxBackoff, max(defaultMaxBackoff, *r.Backoff))
	r.Budget = cmp.Or(r.Budget, defaultBudget)
	return r
}

func (b Breaker) withDefaults(timeout time.Duration) Breaker {
	if b.WindowCalls == 0 {
		b.Window = cmp.Or(b.Window, defaultWindow)
	}
	if b.MinCalls == 0 && 0 < b.WindowCalls && b.WindowCalls < defaultMinCalls {
		b.MinCalls = b.WindowCalls // or the window could never be judged
	}
	b.MinCalls = cmp.Or(b.MinCalls, defaultMinCalls)
	if b.Failures == 0 && b.Consecutive == 0 {
		b.FailureRatio = cmp.Or(b.FailureRatio, defaultRatio)
	}
	if b.SlowAfter > 0 {
		b.SlowRatio = cmp.Or(b.SlowRatio, defaultRatio)
	}
	b.OpenFor = cmp.Or(b.OpenFor, defaultOpenFor)
	b.MaxOpenFor = cmp.Or(b.MaxOpenFor, b.OpenFor)
	b.Trials = cmp.Or(b.Trials, defaultTrials)
	b.TrialTimeout = cmp.Or(b.TrialTimeout, timeout, defaultTrialTimeout)
	if b.By != "" {
		b.MaxKeys = cmp.Or(b.MaxKeys, defaultBreakerKeys)
	}
	b.ProbeEvery = cmp.Or(b.ProbeEvery, defaultProbeEvery)
	return b
}

func (v *validator) policy(at problem.Path, p Policy) {
	if _, ok := v.rules.Switches[p.Switch]; !ok && p.Switch != "" {
		v.AddUnknown(at.To("switch"), "switch", p.Switch, maps.Keys(v.rules.Switches))
	}
	references(v, at.To("limits"), "limit", p.Limits, v.rules.Limits)
	v.duration(at, "timeout", &p.Timeout)
	v.duration(at, "obey_retry_after", &p.ObeyRetryAfter)
	if h := p.Hedge; h != nil {
		v.duration(at.To("hedge"), "after", &h.After)
		v.ratio(at.To("hedge"), "budget", h.Budget)
	}
	if p.Bulkhead != nil {
		v.bulkhead(at.To("bulkhead"), p.Bulkhead)
	}
	if p.Retry != nil {
		v.retry(at.To("retry"), p.Retry)
	}
	if p.Breaker != nil {
		v.breaker(at.To("breaker"), p.Breaker)
	}
}

func (v *validator) retry(at problem.Path, r *Retry) {
	v.count(at, "attempts", int64(r.Attempts), maxWhole)
	v.duration(at, "backoff", r.Backoff)
	v.duration(at, "max_backoff", &r.MaxBackoff)
	v.duration(at, "within", &r.Within)
	if r.Budget != NoBudget {
		v.ratio(at, "budget", r.Budget)
	}
	if r.Backoff != nil && 0 < r.MaxBackoff && r.MaxBackoff < *r.Backoff {
		v.Addf(at.To("max_backoff"), "is less than backoff, which is %s", units.FormatDuration(*r.Backoff))
	}
}

func (v *validator) breaker(at problem.Path, b *Breaker) {
	v.duration(at, "window", &b.Window)
	v.count(at, "window_calls", int64(b.WindowCalls), maxWindowCalls)
	v.count(at, "min_calls", int64(b.MinCalls), maxWhole)
	v.ratio(at, "failure_ratio", b.FailureRatio)
	v.count(at, "failures", int64(b.Failures), maxWhole)
	v.count(at, "consecutive", int64(b.Consecutive), maxWhole)
	v.duration(at, "slow_after", &b.SlowAfter)
	v.ratio(at, "slow_ratio", b.SlowRatio)
	v.duration(at, "open_for", &b.OpenFor)
	v.duration(at, "max_open_for", &b.MaxOpenFor)
	v.count(at, "trials", int64(b.Trials), maxWindowCalls)
	v.duration(at, "trial_timeout", &b.TrialTimeout)
	v.duration(at, "probe_every", &b.ProbeEvery)
	v.duration(at, "ramp_up", &b.RampUp)
	v.label(at.To("by"), b.By)
	v.count(at, "max_keys", int64(b.MaxKeys), maxWhole)
	if b.MaxKeys != 0 && b.By == "" {
		v.Addf(at.To("max_keys"), "needs by, which says what the keys are")
	}
	if b.Window != 0 && b.WindowCalls != 0 {
		v.Addf(at.To("window_calls"), "a breaker has either window or window_calls: remove one")
	}
	if b.SlowRatio != 0 && b.SlowAfter == 0 {
		v.Addf(at.To("slow_ratio"), "needs slow_after, which says what is slow")
	}
	if openFor := cmp.Or(b.OpenFor, defaultOpenFor); 0 < b.MaxOpenFor && b.MaxOpenFor < openFor {
		v.Addf(at.To("max_open_for"), "is less than open_for, which is %s", units.FormatDuration(openFor))
	}
}
