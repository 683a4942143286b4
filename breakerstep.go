package fusebox

import (
	"context"
	"errors"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/keyed"
	"github.com/fusebox/fusebox/internal/engine/pool"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

// retryRamp is the RetryAfter of a call beyond a ramp's share, or to a pool without replicas.
const retryRamp = time.Second

// An attempt may pass two breakers: the guard's own or its key's, and its replica's. These index its tickets.
const (
	own = iota
	ofReplica
)

// breakerHold is what an attempt has from its breakers.
type breakerHold struct {
	tickets    [2]ticket
	key        *keyed.Entry[breakerKey]
	replica    *pool.Replica
	ramped     bool // a ramp has admitted it
	heldClosed bool // by an override, so no breaker is asked
}

// A ticket is an attempt's passage through one breaker. The zero ticket counts nowhere.
type ticket struct {
	breaker *breaker.Breaker
	ticket  breaker.Ticket
	trial   bool
	joined  bool // the trial is an outer call's
}

// passBreaker takes the attempt through its breaker and, in a pool, to a replica.
// It may be called again after a wait, and then renews only a ticket that has become void.
func (a *attempt) passBreaker(c *call) bool {
	r := c.rules
	key := c.labels.Get(r.breakerBy)
	switch {
	case a.heldClosed:
	case key != "":
		if a.key == nil {
			a.key = r.breakerKeys.entry(key)
		}
		if a.key != nil && !a.takeTicket(c, a.key.Value.Breaker()) {
			return false
		}
	case r.pool == nil: // in a pool, the replicas' breakers take the place of the guard's
		return a.takeTicket(c, r.breaker)
	}
	return r.pool == nil || a.pickReplica(c, a.heldClosed)
}

// takeTicket takes the attempt through b, which may be nil.
func (a *attempt) takeTicket(c *call, b *breaker.Breaker) bool {
	if b == nil {
		return true
	}
	t := &a.tickets[own]
	// A dry run asks only once, or a call that waited would be counted twice as one that it would reject.
	if t.breaker != nil && (c.rules.policy.Breaker.DryRun || b.Valid(t.ticket)) {
		return true
	}
	if passed := b.Pass(a.began); passed != 0 {
		*t = ticket{breaker: b, ticket: passed}
		return true
	}

	// The breaker is open, half-open or ramping up, which is no time for a hedge's extra load.
	if a.hedge {
		return a.reject(stats.Open, ErrOpen)
	}
	wait := t.take(b, a.began)
	if t.ticket == 0 {
		return t.joinOuterTrial(c) || a.rejectOpen(c, b, wait)
	}
	if !a.passRamp(c, b) {
		t.ticket = 0
		return a.rejectOpen(c, b, retryRamp)
	}
	return true
}

// A rampKey is in the context of an attempt that a ramp has admitted. Its value is the key of the attempt's breaker.
type rampKey struct{ *guardState }

// passRamp reports whether the attempt is within the share of b's ramp, if it has
// one. An inner call through the same guard is part of the share that its outer call took.
func (a *attempt) passRamp(c *call, b *breaker.Breaker) bool {
	if !b.Ramping(a.began) || c.ctx.Value(rampKey{c.rules.guardState}) == c.labels.Get(c.rules.breakerBy) {
		return true
	}
	a.ramped = b.AdmitRamp(a.began, int(PriorityOf(c.ctx)))
	return a.ramped
}

// rejectOpen rejects the attempt and reports false, unless this is a dry run.
func (a *attempt) rejectOpen(c *call, b *breaker.Breaker, wait time.Duration) bool {
	r := c.rules
	if r.policy.Breaker != nil && r.policy.Breaker.DryRun {
		r.stats.WouldRefuse.Add(1)
		return true
	}
	rejection := r.reject(ErrOpen, "breaker", wait)
	rejection.breaker = breakerError{b}
	return a.reject(stats.Open, rejection)
}

// take asks b for a ticket. Without one, it returns when to come back.
func (t *ticket) take(b *breaker.Breaker, now int64) (wait time.Duration) {
	*t = ticket{breaker: b}
	t.ticket, wait = b.Admit(now)
	t.trial = t.ticket != 0 && b.IsTrial(t.ticket)
	if t.trial {
		b.Queue(t.ticket)
	}
	return wait
}

// startAtBreakers starts the clocks of the attempt's trials, and counts it at its replica.
func (a *attempt) startAtBreakers(c *call) {
	if a.ramped {
		a.ctx = context.WithValue(a.ctx, rampKey{c.rules.guardState}, c.labels.Get(c.rules.breakerBy))
	}
	a.eachTrial(func(b *breaker.Breaker, t breaker.Ticket) { b.Start(t, a.began) })
	if a.replica != nil {
		a.replica.Calls.Add(1)
	}
}

// eachTrial visits the trials that are this attempt's own.
func (a *attempt) eachTrial(visit func(*breaker.Breaker, breaker.Ticket)) {
	for i := range a.tickets {
		if t := &a.tickets[i]; t.trial && !t.joined {
			visit(t.breaker, t.ticket)
		}
	}
}

// tellBreakers gives them the attempt's outcome, if that says anything about the dependency's health.
func (a *attempt) tellBreakers(c *call, now int64, latency time.Duration) {
	r := c.rules
	slow := r.breakerConfig.SlowAfter > 0 && latency > r.breakerConfig.SlowAfter
	failed := a.outcome == stats.Failed || a.outcome == stats.TimedOut
	switch {
	case a.outcome == stats.Succeeded:
	case a.outcome == stats.Cancelled && slow: // it was slow, however it would have ended
	case failed:
		if a.replica != nil {
			a.replica.Failures.Add(1)
		}
		if a.overloadAbsorbed(c, now) {
			return
		}
	default:
		return
	}

	// Most keys never have a bad call, so a key only counts successes until it needs a whole breaker.
	if t := &a.tickets[own]; a.key != nil && t.breaker == nil {
		counted := !failed && !slow && a.key.Value.Succeed(r.breakerKeys.config.Load(), now)
		if !counted {
			*t = ticket{breaker: a.key.Value.grow(c.box, r, now), ticket: breaker.FirstTicket}
		}
	}
	for i := range a.tickets {
		switch t := &a.tickets[i]; {
		case t.breaker == nil:
		case failed:
			t.breaker.Fail(t.ticket, now, a.err)
		default:
			t.breaker.Succeed(t.ticket, now, latency, c.stripe)
		}
	}
}

// releaseBreakers frees the place of a trial that gave no result, the key's entry and the replica.
func (a *attempt) releaseBreakers(c *call) {
	a.eachTrial(func(b *breaker.Breaker, t breaker.Ticket) {
		rejecter := b
		if b == a.tickets[ofReplica].breaker && c.rules.breaker != nil {
			rejecter = c.rules.breaker // a pool rejects calls in the name of its guard's breaker
		}
		// If this very breaker rejected an inner call of the trial, the next trial needs room for one.
		if errors.Is(a.err, breakerError{rejecter}) {
			b.ReleaseNested(t)
		} else {
			b.Release(t)
		}
	})
	if a.key != nil {
		a.key.Release()
	}
	if a.replica != nil {
		a.replica.InFlight.Add(-1)
	}
}
