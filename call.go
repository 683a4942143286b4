package fusebox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/pool"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/engine/stripe"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
)

// A call is one trip through a guard, under the rules in force when it began. Its
// life is begin, then [attempt.end] and retry for each attempt, then end.
type call struct {
	ctx     context.Context
	box     *Box
	rules   *compiledGuard
	labels  label.Set
	source  *breaker.Source // nil unless an adapter gave it
	cost    int64
	stripe  int   // which of the guard's counters it uses, so that CPUs do not contend for one
	weight  int64 // what its latency counts for in the histogram; zero if it is not timed
	began   int64
	until   int64 // the deadline over all attempts
	begun   int   // attempts so far, with hedges and those that were rejected
	retries int
	tried   []*pool.Replica
	pair    *hedgePair // set once a permit has been hedged
	// quota is set for a call from Acquire, which reports its quota and may pause its timeout.
	quota *callQuota
	// adapterRetries is the guard's count of them when the call began.
	adapterRetries int64

	idempotent bool
	inbound    bool
	hedgeTried bool // a call is hedged at most once
	hadRetries bool // its request has been told so
}

// init fills in a zero call. It copies what it needs of g: a pointer would move the guard to the heap.
func (c *call) init(ctx context.Context, g *Guard, r *compiledGuard) {
	c.ctx = ctx
	c.box = g.handle.box
	c.rules = r
	c.cost = g.extraCost + 1
	c.idempotent = g.idempotent
	c.inbound = g.inbound
	if r.labels != nil || r.pool != nil {
		c.labels = g.labels
	}
}

// begin admits a as the first attempt, or ends the call and returns why.
func (c *call) begin(a *attempt, now int64) error {
	r := c.rules
	c.stripe = stripe.Pick()
	if r.policy.Retry != nil {
		c.adapterRetries = r.retryNesting.adapterRetries.Load()
		if r.budget.Due(now) {
			r.budget.Note(now, r.stats.Admitted())
		}
	}
	c.until = clock.Never
	if r.within > 0 {
		c.until = now + int64(r.within)
	}
	c.began = now
	c.weight = r.stats.Begin(c.stripe, now)
	if r.meter.Asleep() {
		r.wakeMeter(c.box)
	}

	if a.begin(c, now) {
		return nil
	}
	c.end(a)
	if a.outcome == stats.Limited {
		r.countLimited(a.err)
	}
	c.report(a, 0, noRetryRejected) // last, since the hook may panic
	return a.err
}

func (r *compiledGuard) countLimited(err error) {
	if rejection, ok := errors.AsType[*Rejection](err); ok {
		if count := r.limitedBy[rejection.Rule]; count != nil {
			count.Add(1)
		}
	}
}

// retry follows an attempt that has ended. If it is safe and the rules allow it,
// it waits out the backoff and replaces a with the next attempt.
func (c *call) retry(a *attempt) bool {
	if a.outcome == stats.Succeeded {
		c.report(a, 0, "")
		return false
	}
	if a.replica != nil {
		c.tried = append(c.tried, a.replica)
	}
	var next attempt
	if c.canMove(a) {
		// Nothing was sent, so the attempt goes to another replica at once, and takes its charge along.
		next.moved = true
		next.bill = a.bill
		c.report(a, 0, "")
	} else {
		if a.bill != nil {
			a.closeBill(c, false)
		}
		pause, noRetry := c.planRetry(a)
		c.report(a, pause, noRetry)
		if noRetry != "" {
			return false
		}
		c.tellOuterCalls()
		_ = c.park(pause) // begin looks at the context
		c.retries++
	}
	if next.begin(c, c.box.now()) {
		*a = next
		c.rules.stats.Retries.Add(1)
		return true
	}
	c.report(&next, 0, noRetryRejected)
	if next.outcome == stats.Cancelled {
		a.outcome = stats.Cancelled
		a.err = fmt.Errorf("%w; no retry: %w", a.err, next.err)
	}
	return false
}

// park sleeps, and keeps the call from being reported as hanging meanwhile.
func (c *call) park(d time.Duration) error {
	c.rules.stats.Parked.Add(1)
	defer c.rules.stats.Parked.Add(-1)
	return clock.Sleep(c.ctx, d)
}

// end counts the call's one outcome, which is that of its last attempt.
func (c *call) end(last *attempt) {
	if last.running {
		c.ctx = context.Background() // a panic is a failure even if the caller has left
		last.end(c, stats.ErrPanicked)
	}
	if last.bill != nil {
		last.closeBill(c, false)
	}
	r, outcome, known := c.rules, last.outcome, true
	if c.pair != nil {
		outcome, known = c.pair.end(outcome)
	}
	if !known {
		return
	}
	if c.hadRetries && outcome == stats.Succeeded {
		chain.NoteRecovered(c.ctx)
	}
	r.stats.End(c.stripe, outcome)
	if outcome != stats.Succeeded || r.meter.Marked(c.began) || r.tooSlow(last.latency) {
		c.noteEnd(last, outcome)
	}
}

type remoteKey struct{}

// WithRemoteDeadline declares that the deadline which ctx has now was set by a
// remote client. Guards treat its passing as a cancellation and not a failure,
// so that one impatient client cannot open a breaker for the others.
func WithRemoteDeadline(ctx context.Context) context.Context {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithValue(ctx, remoteKey{}, deadline)
	}
	return ctx
}

// callerLeft reports whether the caller cancelled, or was remote and ran out of time.
func callerLeft(ctx context.Context) bool {
	if errors.Is(ctx.Err(), context.Canceled) {
		return true
	}
	deadline, remote := ctx.Value(remoteKey{}).(time.Time)
	return remote && time.Until(deadline) <= 0
}

// A Priority says which calls a crowded bulkhead serves first and sheds last.
type Priority int

// The priorities. A call without one is Normal.
const (
	Low Priority = iota - 1
	Normal
	High
	Critical
)

type priorityKey struct{}

// WithPriority returns a context whose calls have priority p, at every guard that they pass.
func WithPriority(ctx context.Context, p Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, p.bounded())
}

// PriorityOf returns the priority of calls made with ctx.
func PriorityOf(ctx context.Context) Priority {
	p, _ := ctx.Value(priorityKey{}).(Priority)
	return p
}

func (p Priority) bounded() Priority { return min(max(p, Low), Critical) }

func priorityNames() []string { return []string{"low", "normal", "high", "critical"} }

// String spells the priority as the rules file does.
func (p Priority) String() string { return priorityNames()[p.bounded()-Low] }

// MarshalText implements [encoding.TextMarshaler].
func (p Priority) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler], in any letter case.
func (p *Priority) UnmarshalText(text []byte) error {
	names := priorityNames()
	i := slices.Index(names, strings.ToLower(strings.TrimSpace(string(text))))
	if i < 0 {
		suggestion := problem.Suggest(string(text), slices.Values(names))
		return fmt.Errorf("%q is not critical, high, normal or low%s", text, suggestion)
	}
	*p = Low + Priority(i)
	return nil
}
