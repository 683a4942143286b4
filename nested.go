package fusebox

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
)

// A call may pass twice through one guard, as when GetOr wraps a guarded transport. The inner call must not
// be rejected, or wait for ever, because the outer one holds the trial, the last bulkhead slot or the last
// place under max_per_key. So those attempts put an outerAttempt in their context, under their guard's state.
//
// That allocates, so other attempts do not, and their inner calls look like any others. Those need a slot
// of their own, and the bulkhead sees to it that they get one even after its limit has fallen.
type outerAttempt struct {
	breaker *breaker.Breaker
	ticket  breaker.Ticket // of its trial, if it is one
	turn    chan struct{}  // full while an inner call uses its slot; nil if it has none to lend
	ended   chan struct{}  // closed once it lends the slot no more
	// It counts against the max_per_key of this value of this label. They are empty if its rules had no such cap.
	by, key string
}

// A breakerError matches the rejections of one breaker.
type breakerError struct{ *breaker.Breaker }

func (breakerError) Error() string { return ErrOpen.Error() }

func (a *attempt) shareWithInnerCalls(c *call) {
	outer := new(outerAttempt)
	if t := a.tickets[own]; t.trial {
		outer.breaker = t.breaker
		outer.ticket = t.ticket
	}
	if a.hasSlot || a.lender != nil {
		outer.turn = make(chan struct{}, 1)
		outer.ended = make(chan struct{})
		a.shared = outer
	}
	if c.rules.perKeyScope != "" {
		outer.by = c.rules.bulkheadBy
		outer.key = c.bulkheadKey()
	}
	a.ctx = context.WithValue(a.ctx, c.rules.guardState, outer)
}

// outer returns the attempt of the same guard that the call is made in, or nil if none is known.
func (c *call) outer() *outerAttempt {
	outer, _ := c.ctx.Value(c.rules.guardState).(*outerAttempt)
	return outer
}

// joinOuterTrial lets an inner call pass as part of the trial that it runs in. The first result of the two counts.
func (t *ticket) joinOuterTrial(c *call) bool {
	outer := c.outer()
	if outer == nil || outer.breaker != t.breaker || !t.breaker.Valid(outer.ticket) {
		return false
	}
	*t = ticket{breaker: t.breaker, ticket: outer.ticket, trial: true, joined: true}
	return true
}

// lendsSlot reports whether an inner call may find no slot, or no place under max_per_key, but this attempt's.
func (a *attempt) lendsSlot() bool {
	return a.lender != nil || a.hasSlot && (a.slot.Last() || a.place.Last() || a.mayNest)
}

// A nestingWatch finds out whether a guard's calls make inner calls. An automatic limit needs to know: it can
// fall, or hold calls, at any moment, so any attempt may turn out to have the only slot that its inner calls
// can use. One attempt a second offers its slot, and once an inner call has seen such an offer, all of them do.
type nestingWatch struct {
	nextSample atomic.Int64
	nestsUntil atomic.Int64
}

const (
	sampleNestingEvery = int64(time.Second)
	rememberNestingFor = int64(time.Minute)
)

// mayNest notes whether the call is an inner one, and reports whether it should offer its slot to inner calls.
func (w *nestingWatch) mayNest(c *call, now int64) bool {
	if c.outer() != nil {
		w.nestsUntil.Store(now + rememberNestingFor)
	}
	if now < w.nestsUntil.Load() {
		return true
	}
	next := w.nextSample.Load()
	return now >= next && w.nextSample.CompareAndSwap(next, now+sampleNestingEvery)
}

// lookForOwnSlotEvery is how often an inner call that waits for its outer call's slot looks for a free one.
const lookForOwnSlotEvery = 50 * time.Millisecond

// borrow gives the attempt the slot of outer, which inner calls use one at a time. The one that has it may
// not end before this one does, as when a query is made while rows are open. So meanwhile it calls takeOwn.
// It reports whether either worked. If not, and without an error, outer has no slot to lend.
func (a *attempt) borrow(c *call, outer *outerAttempt, until int64, takeOwn func() bool) (bool, error) {
	if outer == nil || outer.turn == nil {
		return false, nil
	}
	if outer.tryTurn() {
		a.lender = outer
		return true, nil
	}
	var took bool
	err := waitUntil(c, until, func(ctx context.Context) error {
		look := time.NewTicker(lookForOwnSlotEvery)
		defer look.Stop()
		for !took {
			select {
			case outer.turn <- struct{}{}:
				a.lender = outer
				a.began = c.box.clock.Now()
				took = true
			case <-look.C:
				a.began = c.box.clock.Now()
				took = takeOwn()
			case <-outer.ended:
				a.began = c.box.clock.Now()
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	return took, err
}

// tryTurn takes the use of the slot, unless an inner call has it or the lending is over.
func (o *outerAttempt) tryTurn() bool {
	select {
	case o.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

// giveBack ends an inner call's use of the slot.
func (o *outerAttempt) giveBack() { <-o.turn }

// tryClose stops the lending of a slot that no inner call is using.
func (o *outerAttempt) tryClose() bool {
	if !o.tryTurn() {
		return false
	}
	close(o.ended)
	return true
}

// close stops the lending once no inner call is using the slot.
func (o *outerAttempt) close() {
	o.turn <- struct{}{}
	close(o.ended)
}

// A retryScope is the context of an attempt that may be retried. Calls made in it through the same guard, as when
// GetOr wraps a guarded transport, find it there, so that only one of the two retries: the inner calls of a retry are
// not retried, and nor is an attempt whose inner call was. An error could not carry that news, since the function
// between them often makes its own error of a response.
//
// Within a request, it also hears of calls through other guards that had their retries in vain, as a caller
// in another service would.
type retryScope struct {
	chain.Tally

	guard        *guardState
	isRetry      bool
	innerRetried atomic.Bool
	ended        atomic.Bool // work that outlives the attempt is on its own
}

type retryScopeKey struct{ guard *guardState }

// Value implements [context.Context].
func (s *retryScope) Value(key any) any {
	if key == (retryScopeKey{s.guard}) {
		return s
	}
	if key == (chain.RetryKey{}) && s.isRetry && !s.ended.Load() {
		return s
	}
	return s.Tally.Value(key)
}

// retryNesting decides which attempts get a [retryScope]. With a timeout, the scope shares its allocation.
// Without, it would be the call's only one, so outside a request a first attempt gets a scope only once the guard
// shows signs of nesting.
type retryNesting struct {
	seen atomic.Bool
	// adapterRetries is the first sign: one of them during an attempt that has no scope may have been its inner call's.
	adapterRetries atomic.Int64
}

// startContext gives the attempt's context its scope, if it needs one, and its timeout, if it has one.
func (a *attempt) startContext(c *call, until int64) {
	r := c.rules
	timed := until != clock.Never || r.policy.StreamIdle > 0 && c.quota != nil // only a permit can be a stream
	scoped := r.policy.Retry != nil &&
		(c.retries > 0 || c.idempotent && (timed || r.retryNesting.seen.Load() || chain.Of(c.ctx) != nil))
	switch {
	case scoped && timed:
		both := new(struct {
			scope   retryScope
			timeout deadline.Context
		})
		a.scope, a.timeout = &both.scope, &both.timeout
	case scoped:
		a.scope = new(retryScope)
	case timed:
		a.timeout = new(deadline.Context)
	}
	if scoped {
		*a.scope = retryScope{Tally: chain.Tally{Context: a.ctx}, guard: r.guardState, isRetry: c.retries > 0}
		a.ctx = a.scope
	}
	if timed {
		a.timeout.Init(a.ctx, &c.box.clock, until, c.quota != nil)
		a.ctx = a.timeout
	}
}

// outerScopes yields the scopes of the running attempts that the call is made in.
func (c *call) outerScopes(yield func(*retryScope) bool) {
	key := retryScopeKey{c.rules.guardState}
	s, found := c.ctx.Value(key).(*retryScope)
	for ; found; s, found = s.Context.Value(key).(*retryScope) {
		if !s.ended.Load() && !yield(s) {
			return
		}
	}
}

// retriedElsewhere says why a retry of a would multiply those of a call around it or in it, if it would.
func (c *call) retriedElsewhere(a *attempt) string {
	const byInner = "an inner call through the same guard was retried"
	request := chain.Of(c.ctx)
	if request.IsRetry() {
		return "it is part of a retry that a service further up is making"
	}
	if request != nil && a.scope != nil && a.scope.Any() {
		return "an inner call failed after its own retries"
	}
	nesting := &c.rules.retryNesting
	for outer := range c.outerScopes {
		if outer.isRetry {
			nesting.seen.Store(true)
			return "it is part of an outer call's retry through the same guard"
		}
	}
	if a.scope != nil {
		if a.scope.innerRetried.Load() {
			return byInner
		}
		return ""
	}
	// This is a guess, which only the calls now under way need: later ones get a scope.
	isAdapter := c.quota != nil
	if c.idempotent && !isAdapter && nesting.adapterRetries.Load() != c.adapterRetries {
		nesting.seen.Store(true)
		return byInner
	}
	return ""
}

// tellOuterCalls tells the calls around this one that it has retries, here or further down.
func (c *call) tellOuterCalls() {
	for outer := range c.outerScopes {
		outer.innerRetried.Store(true)
	}
	if c.quota != nil {
		c.rules.retryNesting.adapterRetries.Add(1)
	}
}
