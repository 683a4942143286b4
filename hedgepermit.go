package fusebox

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/pool"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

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

	second := &permitState{call: first.call}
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
