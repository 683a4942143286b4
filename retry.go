package fusebox

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/bulkhead"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/keyed"
	"github.com/fusebox/fusebox/internal/engine/retry"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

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

// NoBudget is the Budget of a [Retry] that allows every attempt. It is for clients that make few calls.
const NoBudget Ratio = -1

const (
	defaultAttempts   = 3
	defaultBackoff    = 100 * time.Millisecond
	defaultMaxBackoff = 2 * time.Second
	defaultBudget     = 0.2
)

func (r Retry) withDefaults() Retry {
	r.Attempts = cmp.Or(r.Attempts, defaultAttempts)
	// The default of each backoff gives way to a value that was set for the other.
	r.Backoff = copyOr(r.Backoff, min(defaultBackoff, cmp.Or(r.MaxBackoff, defaultBackoff)))
	r.MaxBackoff = cmp.Or(r.MaxBackoff, max(defaultMaxBackoff, *r.Backoff))
	r.Budget = cmp.Or(r.Budget, defaultBudget)
	return r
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

// maxHint is the longest that a server can make a retry wait, unless the rule allows more.
const maxHint = 30 * time.Second

// An Attempt describes one try of a call that has ended or been rejected, for [Options].OnAttempt.
type Attempt struct {
	// Guard is the guard's name.
	Guard string
	// Number counts the call's attempts from 1, hedges included.
	Number int
	// Hedge marks an attempt that was started beside a slow one.
	Hedge bool
	// Replica is the address that a [Pool] picked.
	Replica string
	// Admitted is false if the guard rejected the attempt, or its context ended first.
	Admitted bool
	// Err is the function's error or, if Admitted is false, the [*Rejection] or the context's error.
	Err error
	// Duration is how long the attempt ran.
	Duration time.Duration
	// Delay is the pause before the next attempt, if there is one.
	Delay time.Duration
	// NoRetry says in words why the attempt is not retried. It is empty after a success, or if a retry follows.
	NoRetry string
}

const (
	noRetryRejected = "the attempt was not admitted"
	noRetryEnded    = "the caller ended the call"
	noRetryHedged   = "the call has another attempt"
)

func (c *call) report(a *attempt, delay time.Duration, noRetry string) {
	onAttempt := c.box.onAttempt
	if onAttempt == nil {
		return
	}
	report := Attempt{
		Guard: c.rules.ref.name, Number: a.number, Hedge: a.hedge, Admitted: a.ctx != nil,
		Err: a.err, Duration: a.latency, Delay: delay,
	}
	if a.outcome != stats.Succeeded {
		report.NoRetry = noRetry
	}
	if a.replica != nil {
		report.Replica = a.replica.Address
	}
	onAttempt(c.ctx, report)
}

// planRetry returns the pause before a retry, which it charges to the budget, or why there is none.
func (c *call) planRetry(a *attempt) (pause time.Duration, noRetry string) {
	r := c.rules
	rule := r.policy.Retry
	if rule == nil {
		return 0, "the guard has no retry"
	}
	if errors.Is(a.marked, chain.ErrRetried) {
		c.tellOuterCalls()
		return 0, "the error has had its retries further down"
	}
	if unsafe := c.unrepeatable(a); unsafe != "" {
		return 0, unsafe
	}
	if multiplied := c.retriedElsewhere(a); multiplied != "" {
		return 0, multiplied
	}
	if rule.Attempts > 1 && !c.hadRetries { // also if the budget allows none, or each service above would spend its own
		c.hadRetries = true
		chain.NoteRetried(c.ctx)
	}
	now := c.box.clock.Now()
	hint := hintOf(a.marked)
	b := a.tickets[own].breaker
	pause = max(retry.Backoff(c.retries+1, *rule.Backoff, rule.MaxBackoff), hint)
	switch {
	case c.retries+1 >= rule.Attempts:
		return 0, "no attempts are left"
	case hint > max(maxHint, rule.MaxBackoff, r.within):
		return 0, "the server asked for too long a pause"
	case pause >= deadline.TimeLeft(c.ctx, now, c.until):
		return 0, "the deadline would pass first"
	case b != nil && !r.policy.Breaker.DryRun && b.Snapshot(now).Until > now+int64(pause):
		return 0, "the breaker is open"
	case rule.Budget != NoBudget && !r.budget.Spend(now, r.stats.Admitted(), float64(rule.Budget)):
		return 0, "the retry budget is spent"
	}
	return pause, ""
}

// unrepeatable says why no other attempt may follow a, whatever the rules say. It is empty if one may.
func (c *call) unrepeatable(a *attempt) string {
	switch {
	case a.outcome == stats.Cancelled || c.ctx.Err() != nil:
		return "the caller's context has ended"
	case errors.Is(a.marked, errPermanent):
		return "the error is permanent"
	case refusedWithin(a.marked):
		return "an inner guard rejected the call"
	case !c.idempotent && !a.unsent():
		return "the call is not idempotent, and may have been sent"
	}
	return ""
}

const (
	// maxHeldKeys bounds the keys that obey_retry_after holds back at once.
	maxHeldKeys = 10_000
	// usualWaiters is how many calls may wait out one pause, unless a bulkhead gives the number.
	usualWaiters = 1000
)

// A holdBack records the pauses that a dependency has asked for with Retry-After.
type holdBack struct {
	latest  atomic.Int64 // the end of the last pause of any key, so that most calls read nothing else
	waiting atomic.Int64 // calls of all keys
	shared  pause        // of calls without a key
	byKey   *keyed.Table[pause]
}

// A pause holds back the calls of one key.
type pause struct {
	until   atomic.Int64
	length  atomic.Int64
	waiting atomic.Int64
}

func newHoldBack(c *clock.Clock) *holdBack {
	return &holdBack{byKey: keyed.New(maxHeldKeys, func(p *pause) keyed.Rank {
		if p.until.Load() > c.Now() {
			return keyed.Useful
		}
		return keyed.Spare
	})}
}

// with calls use on the key's pause, if it has had one.
func (h *holdBack) with(key string, use func(*pause)) {
	if key == "" {
		use(&h.shared)
	} else if e := h.byKey.Get(key); e != nil {
		defer e.Release()
		use(&e.Value)
	}
}

func (h *holdBack) extend(key string, now int64, length time.Duration) {
	p := &h.shared
	if key != "" {
		e := h.byKey.Add(key, func(*pause) {})
		if e == nil {
			return
		}
		defer e.Release()
		p = &e.Value
	}
	until := now + int64(length)
	if until > p.until.Load() {
		p.length.Store(int64(length))
	}
	raise(&p.until, until)
	raise(&h.latest, until)
}

func raise(n *atomic.Int64, to int64) {
	for {
		old := n.Load()
		if old >= to || n.CompareAndSwap(old, to) {
			return
		}
	}
}

func (p *pause) left(now int64) time.Duration { return time.Duration(max(p.until.Load()-now, 0)) }

// holdBackKey is the value of the breaker's label, or else of the bulkhead's.
func (r *compiledGuard) holdBackKey(labels *label.Set) string {
	if r.breakerBy != "" {
		return labels.Get(r.breakerBy)
	}
	return labels.Get(r.bulkheadBy)
}

// heldBackFor returns what is left of the pause for calls with these labels, or zero if there is none.
func (r *compiledGuard) heldBackFor(labels *label.Set, now int64) (left time.Duration) {
	if r.holdBack != nil {
		r.holdBack.with(r.holdBackKey(labels), func(p *pause) { left = p.left(now) })
	}
	return left
}

// maxWaiters is how many calls may wait out one pause. A bulkhead with a number for max says how many
// calls its guard is to hold, running and queued. More would wait only to be shed when the pause ends.
func (r *compiledGuard) maxWaiters() int64 {
	b := r.policy.Bulkhead
	if b == nil || b.Max == Auto {
		return usualWaiters
	}
	queue := 0
	if b.Queue != nil {
		queue = *b.Queue
	} else if b.By != "" || b.MaxWait != nil && *b.MaxWait > 0 {
		queue = usualWaiters
	}
	return int64(b.Max) + int64(queue)
}

// obeyRetryAfter holds the guard's other calls back, if the attempt's error asks for a pause.
func (a *attempt) obeyRetryAfter(c *call, now int64) {
	r := c.rules
	if length := min(hintOf(a.marked), r.policy.ObeyRetryAfter); length > 0 {
		r.holdBack.extend(r.holdBackKey(&c.labels), now, length)
	}
}

func (a *attempt) passRetryAfter(c *call) bool {
	r := c.rules
	passed := true
	if r.holdBack.latest.Load() > a.began {
		r.holdBack.with(r.holdBackKey(&c.labels), func(p *pause) { passed = a.waitOut(c, p) })
	}
	return passed
}

// waitOut holds the attempt back until the pause is over and its turn has come, or rejects it.
//
// A dependency that has just asked for a pause would not survive all the waiting calls at once. So they go in
// order of arrival, and a full line takes as long again as the pause. If the first ones are told to pause
// once more, the others have not been sent yet, and keep their places.
func (a *attempt) waitOut(c *call, p *pause) bool {
	r := c.rules
	ahead := p.waiting.Add(1) - 1
	defer p.waiting.Add(-1)
	aheadOfAllKeys := r.holdBack.waiting.Add(1) - 1
	defer r.holdBack.waiting.Add(-1)
	most := r.maxWaiters()
	full := ahead >= most || aheadOfAllKeys >= max(most, bulkhead.DefaultQueue)
	place := float64(ahead) / float64(max(most, usualWaiters)) // from 0 to 1

	for wait := p.left(a.began); wait > 0; wait = p.left(a.began) {
		timeLeft := deadline.TimeLeft(c.ctx, a.began, c.until)
		if full || a.hedge || wait > timeLeft || retry.HasAlternative(c.ctx) {
			return a.reject(stats.Limited, r.reject(ErrLimited, ruleRetryAfter, wait))
		}
		// A call with a deadline keeps half of the time that the pause leaves it, to run in.
		spread := min(time.Duration(p.length.Load()), (timeLeft-wait)/2)
		if c.park(wait+time.Duration(place*float64(spread))) != nil {
			return a.interrupt(c)
		}
		a.began = c.box.now()
		if !a.passSwitch(c) {
			return false
		}
	}
	return true
}
