package fusebox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/engine/hedge"
	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/engine/overdue"
	"github.com/fusebox/fusebox/internal/engine/retry"
	"github.com/fusebox/fusebox/internal/engine/room"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/entrance"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/label"
)

// A Guard wraps calls in the rules of a [Policy]. It is a small value that is
// safe to copy and share, and it follows reloads. The zero Guard lets everything through.
type Guard struct {
	handle     handle[compiledGuard]
	labels     label.Set
	extraCost  int64 // the cost less one, so that the zero value costs one
	idempotent bool
	inbound    bool
}

// NewGuard returns a guard that stands alone, with nothing to close. Named
// limits, switches and stores need a [Box].
func NewGuard(name string, p Policy, opts *Options) (Guard, error) {
	if p.Switch != "" || len(p.Limits) > 0 {
		return Guard{}, errors.New("fusebox: a guard that names limits or a switch needs a Box: use New")
	}
	box, err := newAlone(Rules{Guards: map[string]Policy{name: p}}, opts)
	if err != nil {
		return Guard{}, err
	}
	return box.Guard(name), nil
}

// By returns a guard whose calls have this label. A limit, breaker or bulkhead
// with that label as its By treats each value apart. An empty value is a missing label.
func (g Guard) By(label, value string) Guard {
	g.labels.Put(label, value)
	return g
}

// Label returns the value that [Guard.By] gave a label, or "" if it gave none.
func (g Guard) Label(name string) string { return g.labels.Get(name) }

// Cost returns a guard whose calls take n permits of each limit, not one.
func (g Guard) Cost(n int) Guard {
	g.extraCost = int64(max(n, -1)) - 1
	return g
}

// Idempotent returns a guard whose calls are safe to repeat, so they may be retried.
func (g Guard) Idempotent() Guard {
	g.idempotent = true
	return g
}

// Inbound returns a guard whose calls are requests that this process serves, each on a goroutine of its own.
// A bulkhead of [Auto] capacity then also counts the queue in Go's scheduler, and sheds when the process is
// short of CPU. The HTTP middleware and the gRPC server interceptors set it.
func (g Guard) Inbound() Guard {
	g.inbound = true
	return g
}

// Do calls fn if the rules allow, and again if they allow a retry. It returns
// fn's last error, which also matches [ErrTimeout] if the timeout ended it, or
// a [*Rejection] if fn never ran. A panic in fn is a failure, and goes on.
//
// The timeout works through fn's context; see [Detach] for code that ignores it.
// If fn returns nil the call has succeeded, however late, though the breaker counts one past its timeout as a failure.
//
// With a timeout, fn's context ends when fn returns, and takes with it any result that
// still needs it, such as *sql.Rows or a response body. For those, use [Guard.Acquire].
func (g Guard) Do(ctx context.Context, fn func(context.Context) error) error {
	_, err := g.run(ctx, fn)
	return err
}

// Get is [Guard.Do] for a function with a result.
func Get[T any](ctx context.Context, g Guard, fn func(context.Context) (T, error)) (T, error) {
	return GetOr(ctx, g, fn, nil)
}

func (g *Guard) run(ctx context.Context, fn func(context.Context) error) (stats.Outcome, error) {
	return g.runAt(ctx, fn, nil)
}

// runAt is the whole life of a call. For a [Pool], it sets *replica to each attempt's
// address before it calls fn. It never stores fn, which would make that escape to the heap.
func (g *Guard) runAt(ctx context.Context, fn func(context.Context) error, replica *string) (stats.Outcome, error) {
	rules, now := g.handle.ruleNow()
	if rules == nil || rules.pool != nil {
		g.handle.countIfUnknown()
	}
	if rules == nil {
		err := fn(ctx)
		return outcomeOf(ctx, err, false), afterRunning(err)
	}
	var c call // a literal would be built elsewhere and copied
	c.init(ctx, g, rules)
	var a attempt
	if err := c.begin(&a, now); err != nil {
		return a.outcome, err
	}
	defer c.end(&a)
	for {
		var err error
		if rules.fault.Load() != nil {
			err = c.drill(a.ctx)
		}
		if replica != nil {
			*replica = a.replica.Address
		}
		if err == nil {
			err = fn(a.ctx)
		}
		a.end(&c, err)
		if a.err == nil && c.box.onAttempt == nil {
			return stats.Succeeded, nil
		}
		if !c.retry(&a) {
			return a.outcome, a.result(&c)
		}
	}
}

// Pin returns a guard that keeps the rules now in force, whatever later reloads
// do. Overrides still apply. It is for adapters that reload routes together with
// the rules, so that no request finds its guard renamed or removed.
func (g Guard) Pin() Guard {
	g.handle = g.handle.pinned()
	return g
}

// Name returns the guard's name.
func (g Guard) Name() string {
	if g.handle.ref == nil {
		return ""
	}
	return g.handle.ref.name
}

// Labels returns the labels that the guard's rules now use, so that an
// adapter need supply no others. The caller must not change the slice.
func (g Guard) Labels() []string {
	if r := g.handle.rule(); r != nil {
		return r.labels
	}
	return nil
}

// Enforces reports whether a rule that is not a dry run uses a label. If none does,
// an adapter must not reject a call for being unable to read that label.
func (g Guard) Enforces(name string) bool {
	r := g.handle.rule()
	if r == nil {
		return false
	}
	for _, l := range r.limits {
		if !l.DryRun && (l.TierBy == name || slices.Contains(label.Split(l.By), name)) {
			return true
		}
	}
	byBreaker := r.policy.Breaker != nil && r.policy.Breaker.By == name && !r.policy.Breaker.DryRun
	return byBreaker || r.policy.Bulkhead != nil && r.policy.Bulkhead.By == name
}

// TierLabels returns those of [Guard.Labels] that pick a limit's tier. An adapter must not let a
// client choose their values. The caller must not change the slice.
func (g Guard) TierLabels() []string {
	if r := g.handle.rule(); r != nil {
		return r.tierLabels
	}
	return nil
}

// Timeout returns the longest that the rules now let an attempt take, or zero for no bound.
func (g Guard) Timeout() time.Duration {
	r := g.handle.rule()
	switch {
	case r == nil:
		return 0
	case r.policy.Timeout == 0:
		return r.within
	case r.within == 0:
		return r.policy.Timeout
	}
	return min(r.policy.Timeout, r.within)
}

// Attempts returns the most attempts that the rules now allow a call, one after another.
func (g Guard) Attempts() int {
	r := g.handle.rule()
	n := 1
	if r != nil && r.policy.Retry != nil {
		n = r.policy.Retry.Attempts
	}
	if r != nil && r.pool != nil {
		n += max(len(r.pool.replicas.Replicas())-1, 0)
	}
	return n
}

// guardState is what a guard keeps through reloads, beside its breaker and its bulkhead.
type guardState struct {
	ref *ref[compiledGuard]
	// Overrides: of its breaker, of single keys' or replicas' breakers, and a drill.
	override     atomic.Pointer[Override]
	keyOverrides atomic.Pointer[map[fingerprint.Sum]*Override]
	fault        atomic.Pointer[Override]
	// See [guardState.setOverrides].
	heldOpenUntil, drillUntil atomic.Int64

	stats  stats.Counters
	meter  incident.Meter
	budget retry.Budget
	hedges hedge.Tracker

	lastOpen     atomic.Pointer[Rejection] // the latest by a breaker
	retryNesting retryNesting
	gaveNoStatus atomic.Bool // a call succeeded without the status that a charge_on needs
	overdue      atomic.Pointer[overdue.Watch[watchedAttempt]]

	// These hand state on from one compiled form to the next.
	latestLimitedBy map[string]*atomic.Int64
	latestHoldBack  *holdBack
	latestRoom      *room.Room
}

// A compiledGuard is a Policy made ready for use.
type compiledGuard struct {
	*guardState
	guardBreaker
	guardLimits
	guardBulkhead
	policy      Policy
	inheritFrom clientip.Trusted

	gate     *switchState // of the switch that the policy names
	pool     *poolState   // set only in a Pool's copy of its guard's rules
	holdBack *holdBack
	entrance *entrance.Entrance
	labels   []string      // that its rules use
	within   time.Duration // the deadline over all attempts, or zero
	bare     bool          // it stands for an upstream that has no guard
	timed    bool          // the rules need every attempt's latency
}

func (c *compiler) guard(name string, p Policy) *compiledGuard {
	newState := func() *guardState { return &guardState{ref: newRef(name, guardsOf)} }
	state := c.box.states.guards.Get(name, c.now, newState)
	r := &compiledGuard{guardState: state, policy: p, inheritFrom: parseRanges(p.InheritFrom)}
	if p.Switch != "" {
		r.gate = c.switches[p.Switch].switchState
	}
	c.addLimits(r)
	if p.Retry != nil {
		r.within = p.Retry.Within
	}
	if p.Bulkhead != nil {
		c.addBulkhead(r)
	}
	if p.Breaker != nil {
		c.addBreaker(r)
	}
	if p.WaitingRoom != nil {
		c.addWaitingRoom(r)
	}
	if p.ObeyRetryAfter > 0 {
		r.holdBack = cmp.Or(state.latestHoldBack, newHoldBack(&c.box.clock))
	}
	state.latestHoldBack = r.holdBack
	r.timed = r.auto() || r.breakerConfig.SlowAfter > 0 || p.Hedge != nil || c.box.onAttempt != nil
	return r
}

func (r *compiledGuard) needLabel(name string) {
	if name != "" && !slices.Contains(r.labels, name) {
		r.labels = append(r.labels, name)
	}
}

func (r *compiledGuard) reject(reason error, rule string, retryAfter time.Duration) *Rejection {
	return &Rejection{Reason: reason, Guard: r.ref.name, Rule: rule, RetryAfter: retryAfter}
}
