package fusebox

import (
	"context"
	"errors"
	"time"

	"github.com/fusebox/fusebox/internal/engine/bulkhead"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

// retryFull is the RetryAfter of a full bulkhead, which cannot know better.
const retryFull = time.Second

// ruleMaxPerKey is the Rule of a call that was over its key's cap.
const ruleMaxPerKey = "max_per_key"

// slotHold is an attempt's bulkhead slot.
type slotHold struct {
	slot    bulkhead.Slot
	hasSlot bool
	place   bulkhead.Place // under max_per_key
	shared  *outerAttempt  // what it offers to inner calls
	lender  *outerAttempt  // whose slot it uses
}

// lendsSlot reports whether an inner call through the same guard may find no slot, or no place under max_per_key, but this attempt's.
func (a *attempt) lendsSlot() bool {
	return a.hasSlot && (a.slot.Last() || a.place.Last()) || a.lender != nil
}

func (c *call) bulkheadKey() string {
	if c.rules.bulkheadBy == "" { // saves a call, since Get is too large to inline
		return ""
	}
	return c.labels.Get(c.rules.bulkheadBy)
}

func priorityOf(ctx context.Context) int { return int(PriorityOf(ctx)) }

func (a *attempt) passBulkhead(c *call) bool {
	r, key, until := c.rules, c.bulkheadKey(), c.until
	if r.perKeyScope != "" {
		if wait := r.policy.Bulkhead.MaxWait; wait != nil && *wait > 0 { // for both waits together
			until = min(until, a.began+int64(*wait))
		}
		if !a.passCap(c, key) {
			return false
		} else if a.lender != nil {
			return true
		}
	}
	a.slot, a.hasSlot = r.bulkhead.TryEnter(a.began, key)
	return a.hasSlot || a.awaitSlot(c, key, until)
}

func (a *attempt) awaitSlot(c *call, key string, until int64) bool {
	r := c.rules
	if a.hedge {
		return a.reject(stats.Full, r.reject(ErrFull, "bulkhead", retryFull))
	}
	err := waitUntil(c, until, func(ctx context.Context) (err error) {
		if !a.borrowOuterSlot(ctx, c) {
			a.slot, a.began, err = r.bulkhead.Enter(ctx, a.began, key, priorityOf)
			a.hasSlot = err == nil
		}
		return err
	})
	if err == nil {
		return true
	} else if callerLeft(c.ctx) {
		return a.interrupt(c)
	}
	rejection := r.reject(ErrFull, "bulkhead", retryFull)
	if !errors.Is(err, bulkhead.ErrFull) && (until == c.until || c.ctx.Err() != nil) {
		rejection.detail = err
	}
	r.countKey(&r.bulkhead.MostShed, key, a.began)
	return a.reject(stats.Full, rejection)
}

// passCap takes a place under max_per_key or, for an inner call with the outer one's key, that call's place and slot.
func (a *attempt) passCap(c *call, key string) bool {
	r, caps := c.rules, &c.rules.bulkhead.Caps
	var ok bool
	if a.place, ok = caps.TryEnter(c.ctx, a.began, key); ok {
		if r.perKeyScope == ScopeFleet { // the round trip is no part of the latency
			a.began = c.box.clock.Now()
		}
		return true
	} else if a.hedge {
		return a.reject(stats.Limited, r.reject(ErrLimited, ruleMaxPerKey, retryFull))
	}
	err := waitUntil(c, c.until, func(ctx context.Context) (err error) {
		if outer, ok := ctx.Value(r.guardState).(*outerAttempt); !ok || outer.key != key || !a.borrowOuterSlot(ctx, c) {
			a.place, err = caps.Await(ctx, a.began, key, priorityOf)
			a.began = c.box.clock.Now()
		}
		return err
	})
	if err == nil {
		return true
	} else if callerLeft(c.ctx) {
		return a.interrupt(c)
	}
	rejection := r.reject(ErrLimited, ruleMaxPerKey, retryFull)
	if !errors.Is(err, bulkhead.ErrCapped) {
		rejection.detail = err
	}
	r.countKey(&caps.MostRejected, key, a.began)
	return a.reject(stats.Limited, rejection)
}

// waitUntil calls wait with the call's context, cut short at the given time.
func waitUntil(c *call, until int64, wait func(context.Context) error) error {
	if until == clock.Never {
		return wait(c.ctx)
	}
	within := deadline.New(c.ctx, &c.box.clock, until, false)
	defer within.End(0)
	return wait(within)
}

// overloadAbsorbed reports whether the attempt got a "too busy" that an automatic bulkhead is dealing with. A breaker
// that counted it would open, and reject the calls that fit as well. One key or replica may be the only one that
// is busy, so their breakers are spared only once a lower limit has been shown to help. A trial always counts.
func (a *attempt) overloadAbsorbed(c *call, now int64) bool {
	if !a.hasSlot || a.tickets[own].trial || a.tickets[ofReplica].trial || !errors.Is(a.marked, errOverloaded) {
		return false
	}
	absorbs, proven := c.rules.bulkhead.Absorbs(now)
	return absorbs && (proven || a.key == nil && a.replica == nil)
}

// borrowOuterSlot lets inner calls use the outer one's slot, one at a time.
func (a *attempt) borrowOuterSlot(ctx context.Context, c *call) bool {
	outer, ok := ctx.Value(c.rules.guardState).(*outerAttempt)
	if !ok || outer.turn == nil {
		return false
	}
	select {
	case outer.turn <- struct{}{}:
		a.lender, a.began = outer, c.box.clock.Now()
	case <-outer.ended:
	case <-ctx.Done():
	}
	return a.lender != nil
}

// releaseSlot frees the bulkhead slot: now, or once a detached function or an inner call is done with it.
func (a *attempt) releaseSlot(c *call, now int64, latency time.Duration) {
	if !a.hasSlot && a.lender == nil {
		a.place.Leave()
		a.place = bulkhead.Place{}
		return
	}
	if r := c.rules; r.bulkheadBy != "" && !r.timed && latency >= 0 { // how long calls may wait follows the latency
		now = c.box.clock.Now()
		latency = time.Duration(now-a.began) - a.paused
	}
	if a.outcome == stats.Succeeded && a.err == nil && latency >= 0 && a.shared == nil && a.lender == nil && !a.place.Held() {
		a.hasSlot = false
		c.rules.bulkhead.Leave(a.slot, now, latency, bulkhead.Succeeded)
		return
	}
	outcome := a.bulkheadOutcome(latency)
	held := heldSlot{c.rules.bulkhead, a.slot, a.place, a.lender, a.shared}
	a.hasSlot, a.place, a.lender = false, bulkhead.Place{}, nil
	if a.established && a.running { // a stream counts against max_per_key until it is done
		a.place, held.place = held.place, bulkhead.Place{}
	}
	held.release(a.err, &c.box.clock, now, latency, outcome)
}

// A heldSlot is a bulkhead slot that may still be in use when its attempt ends.
type heldSlot struct {
	bulkhead       *bulkhead.Bulkhead
	slot           bulkhead.Slot
	place          bulkhead.Place
	lender, shared *outerAttempt
}

// release frees the slot once the function has returned, if err says that it was detached, and no inner call is using it.
func (h heldSlot) release(err error, clock *clock.Clock, now int64, latency time.Duration, outcome bulkhead.Outcome) {
	detached, running := errors.AsType[*detachedError](err)
	if !running && (h.shared == nil || h.shared.tryClose()) {
		h.leave(now, latency, outcome)
		return
	}
	go func() {
		if running {
			<-detached.ended
		}
		if h.shared != nil {
			h.shared.turn <- struct{}{}
			close(h.shared.ended)
		}
		later := clock.Now()
		h.leave(later, latency+time.Duration(later-now), outcome)
	}()
}

// tryClose stops the lending of a slot that no inner call is using.
func (o *outerAttempt) tryClose() bool {
	select {
	case o.turn <- struct{}{}:
		close(o.ended)
		return true
	default:
		return false
	}
}

func (h heldSlot) leave(now int64, latency time.Duration, outcome bulkhead.Outcome) {
	if h.lender != nil {
		<-h.lender.turn
	} else {
		h.bulkhead.Leave(h.slot, now, latency, outcome)
	}
	h.place.Leave()
}

// bulkheadOutcome says what the attempt's latency shows. An attempt that never ran, or has been counted already, has a negative one.
func (a *attempt) bulkheadOutcome(latency time.Duration) bulkhead.Outcome {
	if latency < 0 {
		return bulkhead.Unknown
	}
	if a.marked != nil && (a.outcome == stats.Failed || a.outcome == stats.Neutral || a.outcome == stats.Succeeded) && errors.Is(a.marked, errOverloaded) {
		return bulkhead.Overloaded
	}
	switch a.outcome {
	case stats.Succeeded:
		return bulkhead.Succeeded
	case stats.Failed:
		return bulkhead.Failed
	case stats.TimedOut:
		return bulkhead.TimedOut
	case stats.Cancelled:
		return bulkhead.Abandoned
	default:
		return bulkhead.Unknown
	}
}
