package fusebox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/hedge"
	"github.com/fusebox/fusebox/internal/engine/pool"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

// A Hedge starts a second attempt beside the first when a call is slow and is declared
// [Guard.Idempotent]. In Go it needs [Hedged]; the HTTP and gRPC clients do it by themselves.
type Hedge struct {
	// After is how long the first attempt runs alone: by default the recent 95th percentile of latency.
	After time.Duration `json:"after,omitempty"`
	// Budget bounds hedges to this share of calls, 10% by default.
	Budget Ratio `json:"budget,omitempty"`
}

const defaultHedgeBudget = 0.1

// Hedged is [Get] for a guard with a [Hedge]. If a call that is [Guard.Idempotent] is slow,
// fn runs a second time beside the first, and the first success is returned. The
// other is cancelled, and a result that it still returns is closed if it is an [io.Closer].
//
// An attempt may run on a goroutine of its own, and its context ends when fn returns.
// A panic there is logged with its stack, and goes on in the caller unless that has returned.
func Hedged[T any](ctx context.Context, g Guard, fn func(context.Context) (T, error)) (T, error) {
	result, _, err := runHedged(ctx, g, fn)
	return result, err
}

// runHedged is [Guard.run] with a hedge, if the call may have one.
func runHedged[T any](ctx context.Context, g Guard, fn func(context.Context) (T, error)) (T, stats.Outcome, error) {
	var last returned[T]
	rules, now := g.handle.ruleNow()
	if rules == nil || rules.policy.Hedge == nil || !g.idempotent {
		outcome, err := g.run(ctx, func(ctx context.Context) error {
			last.result, last.err = fn(ctx)
			return last.err
		})
		return last.result, outcome, err
	}

	s := new(permitState)
	s.call.init(ctx, &g, rules)
	if err := s.call.begin(&s.attempt, now); err != nil {
		return last.result, s.attempt.outcome, err
	}
	permit := s.permit()
	defer func() { permit.Done(stats.ErrPanicked) }() // does nothing unless there was a panic
	for again := true; again; {
		permit, last = raceAttempt(permit, fn)
		permit, again = permit.Retry(last.err)
	}
	s = permit.state // the hedge's, if that ended last
	return last.result, s.attempt.outcome, s.attempt.result(&s.call)
}

// returned is what one run of a hedged function returned.
type returned[T any] struct {
	result T
	err    error
}

// raceAttempt runs fn under first, and again beside it if it is slow. It returns the winner's permit and result.
func raceAttempt[T any](first Permit, fn func(context.Context) (T, error)) (Permit, returned[T]) {
	box := first.state.call.box
	race := hedge.Race[Permit, returned[T]]{
		Log: box.log,
		Try: func(ctx context.Context, permit Permit) (returned[T], bool) {
			got := runOnce(ctx, &permit.state.call, fn)
			return got, box.isSuccess(got.err)
		},
		Discard: func(_ Permit, got returned[T]) error {
			if got.err == nil {
				closeUnused(got.result)
			}
			return got.err
		},
	}
	after, mayHedge := first.HedgeAfter()
	if !mayHedge {
		return first, runOnce(first.ctx, &first.state.call, fn)
	}
	winner := race.RunDetached(first, after)
	winner.Cancel()
	return winner.Permit, winner.Result
}

// hedgedKey marks the context of a hedged function. Calls in it through the same guard get no hedges of their own.
type hedgedKey struct{ guard *guardState }

// runOnce includes a drill, so that a hedge can beat the delay which that adds.
func runOnce[T any](ctx context.Context, c *call, fn func(context.Context) (T, error)) returned[T] {
	ctx, cancel := context.WithCancel(context.WithValue(ctx, hedgedKey{c.rules.guardState}, true))
	defer cancel()
	if err := c.drill(ctx); err != nil {
		return returned[T]{err: err}
	}
	result, err := fn(ctx)
	return returned[T]{result, err}
}

// isSuccess reports whether an attempt that returned err will count as a success.
func (b *Box) isSuccess(err error) bool {
	if err != nil && b.classify != nil {
		err = b.classify(err)
	}
	return err == nil || errors.Is(err, errBenign)
}

func closeUnused(result any) {
	if closer, ok := result.(io.Closer); ok && !reflect.ValueOf(closer).IsZero() {
		_ = closer.Close() // nobody is left to tell
	}
}

// HedgeAfter returns how long from now an adapter should let this attempt run
// before it calls [Permit.Hedge]. It reports false if the call cannot be hedged.
func (p Permit) HedgeAfter() (time.Duration, bool) {
	if !p.lock() {
		return 0, false
	}
	defer p.state.mu.Unlock()
	return p.state.call.hedgeAfter(&p.state.attempt)
}

// Hedge admits a second attempt beside this one, if the rules allow that
// without queueing. The two count as one call. End both permits, the loser's with
// an error marked [Neutral]. Only the one that ends last may use [Permit.Retry].
func (p Permit) Hedge() (Permit, bool) {
	s, ok := p.hedgeState()
	if !ok {
		return Permit{}, false
	}
	if !s.call.beginHedge(&s.attempt) {
		s.attempt.outcome = stats.Neutral
		s.finish()
		return Permit{}, false
	}
	if s.attempt.replica != nil {
		p.avoid(s.attempt.replica)
	}
	if err := s.drill(); err != nil {
		s.permit().Done(err)
		return Permit{}, false
	}
	return s.permit(), true
}

// hedgeState returns the state for a hedge of p, not yet admitted, if the call may have one.
func (p Permit) hedgeState() (*permitState, bool) {
	if !p.lock() {
		return nil, false
	}
	first := p.state
	defer first.mu.Unlock()
	if _, ok := first.call.hedgeAfter(&first.attempt); !ok {
		return nil, false
	}
	first.call.hedgeTried = true
	first.call.pair = &hedgePair{running: 2, outcome: stats.Neutral}

	second := &permitState{call: first.call, source: first.source}
	if first.call.source != nil {
		second.call.source = &second.source // the first state may be reused before the hedge ends
	}
	first.call.begun++ // the hedge takes the next number
	if first.acquired() {
		second.call.quota = &second.quota
	}
	if replica := first.attempt.replica; replica != nil {
		second.call.tried = append(slices.Clone(first.call.tried), replica)
	}
	return second, true
}

// avoid keeps a retry of p away from the replica that its hedge went to.
func (p Permit) avoid(replica *pool.Replica) {
	if p.lock() {
		defer p.state.mu.Unlock()
		p.state.call.tried = append(p.state.call.tried, replica)
	}
}

func (c *call) hedgeAfter(a *attempt) (time.Duration, bool) {
	r := c.rules
	if r.policy.Hedge == nil || !c.idempotent || c.hedgeTried || a.established {
		return 0, false
	}
	isTrial := a.tickets[own].trial || a.tickets[ofReplica].trial
	if isTrial || c.ctx.Value(hedgedKey{r.guardState}) != nil {
		return 0, false
	}
	after := cmp.Or(r.policy.Hedge.After, r.hedges.P95())
	elapsed := time.Duration(c.box.clock.Now() - a.began)
	return max(after-elapsed, 0), after > 0
}

// sampleForHedges gives the latency of an attempt that has ended to the percentile after which calls are hedged.
//
// An attempt that lost to its hedge counts, with the time that it had run: it was among the slowest, and without
// it the percentile would sink. A hedge does not count, since it runs to its end only when it is fast.
func (a *attempt) sampleForHedges(c *call) {
	if c.rules.policy.Hedge.After != 0 || a.hedge {
		return
	}
	lost := c.pair != nil && a.outcome == stats.Neutral
	if a.outcome == stats.Succeeded || lost {
		c.rules.hedges.Observe(a.latency)
	}
}

// beginHedge admits a as a hedge, unless the dependency is in trouble or the budget is spent.
func (c *call) beginHedge(a *attempt) bool {
	r, now := c.rules, c.box.now()
	if r.shedding(now) || !r.hedges.Spend(r.stats.Admitted(), float64(r.policy.Hedge.Budget)) {
		return false
	}
	a.hedge = true
	if !a.begin(c, now) {
		r.hedges.Refund()
		return false
	}
	r.stats.Hedges.Add(1)
	return true
}

// A hedgePair merges the outcomes of a permit and its hedge into that of their call.
type hedgePair struct {
	mu      sync.Mutex
	running int
	outcome stats.Outcome
}

// end is given each permit's outcome, and reports true once, with the call's.
// A success is known at once: the loser may ignore its context, and end much later.
func (p *hedgePair) end(o stats.Outcome) (outcome stats.Outcome, known bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running--
	if p.outcome == stats.Succeeded {
		return p.outcome, false
	}
	if o != stats.Neutral {
		p.outcome = o
	}
	return p.outcome, p.running == 0 || o == stats.Succeeded
}

// bothRunning reports whether there is a pair, and neither of its permits has ended.
func (p *hedgePair) bothRunning() bool {
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.running == 2
}
