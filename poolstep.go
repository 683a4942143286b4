package fusebox

import (
	"cmp"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/label"
	"github.com/fusebox/fusebox/internal/engine/pool"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

// usable reports whether a replica would take a call of the guard.
func (r *compiledGuard) usable(replica *pool.Replica, now int64) bool {
	if o := r.keyOverride(replica.Address); o != nil {
		return o.State == Closed
	}
	return !replica.Breaker.Refusing(now)
}

// outFor returns how long the pool will have no usable replica, or zero if it has one.
func (p *poolState) outFor(r *compiledGuard, now int64) time.Duration {
	var soonest time.Duration
	for _, replica := range p.replicas.Replicas() {
		if r.usable(replica, now) {
			return 0
		}
		wait := cmp.Or(refusingFor(replica.Breaker, now), retryRamp)
		if soonest == 0 || wait < soonest {
			soonest = wait
		}
	}
	return cmp.Or(soonest, retryRamp)
}

// canMove reports whether an attempt that was never sent has another replica to go to.
func (c *call) canMove(a *attempt) bool {
	if a.replica == nil || !a.unsent() || c.unrepeatable(a) != "" {
		return false
	}
	r, now := c.rules, c.box.clock.Now()
	if now >= c.until {
		return false
	}
	// Without a breaker to reject calls, a pool whose replicas are all out goes on using them.
	neverRejects := r.policy.Breaker == nil || r.policy.Breaker.DryRun
	usesAll := neverRejects && r.pool.outFor(r, now) > 0
	return slices.ContainsFunc(r.pool.replicas.Replicas(), func(replica *pool.Replica) bool {
		takesCalls := r.usable(replica, now) || usesAll && r.keyOverride(replica.Address) == nil
		return takesCalls && !slices.Contains(c.tried, replica)
	})
}

// pick returns a replica that accept takes: the one that the call asks for, or else one that it has not tried, or any.
func (c *call) pick(now int64, accept func(*pool.Replica) bool) *pool.Replica {
	replicas := &c.rules.pool.replicas
	if address := c.labels.Get(label.Replica); address != "" && len(c.tried) == 0 {
		wanted := func(r *pool.Replica) bool { return r.Address == address && accept(r) }
		if replica := replicas.Pick(now, wanted); replica != nil {
			return replica
		}
	}
	untried := func(r *pool.Replica) bool { return !slices.Contains(c.tried, r) && accept(r) }
	if replica := replicas.Pick(now, untried); replica != nil {
		return replica
	}
	return replicas.Pick(now, accept)
}

// pickReplica gives the attempt its replica. If heldClosed is set, no breaker rejects the call.
func (a *attempt) pickReplica(c *call, heldClosed bool) bool {
	if a.replica != nil { // it was picked before the attempt queued, and its breaker may have opened since
		t := &a.tickets[ofReplica]
		if t.breaker == nil || t.breaker.Valid(t.ticket) {
			return true
		}
		a.replica.InFlight.Add(-1)
		a.replica = nil
		*t = ticket{}
	}
	mayReject := c.rules.policy.Breaker != nil && !heldClosed
	if mayReject && !a.passPoolRamp(c) {
		return false
	}
	a.replica = a.admittingReplica(c)
	if a.replica == nil && !a.pickOpenReplica(c, mayReject) {
		return false
	}
	a.replica.InFlight.Add(1)
	return true
}

// passPoolRamp lets only a share of calls into a pool that is recovering from having every replica open.
func (a *attempt) passPoolRamp(c *call) bool {
	first := c.rules.pool.recovering.Load()
	if first == nil || a.moved || a.passRamp(c, first.Breaker) {
		return true
	}
	return a.rejectOpen(c, c.rules.breaker, retryRamp)
}

// pickOpenReplica deals with an attempt that no replica admits. Unless the guard's breaker
// rejects it, it goes to one of them all the same, since that is its only chance.
func (a *attempt) pickOpenReplica(c *call, mayReject bool) bool {
	if a.hedge {
		return a.reject(stats.Open, ErrOpen)
	}
	r := c.rules
	wait := cmp.Or(r.pool.outFor(r, a.began), retryRamp)
	if mayReject && !a.rejectOpen(c, r.breaker, wait) {
		return false
	}
	notHeldOpen := func(replica *pool.Replica) bool { return r.keyOverride(replica.Address) == nil }
	a.replica = c.pick(a.began, notHeldOpen)
	if a.replica == nil {
		return a.reject(stats.Open, r.reject(ErrOpen, "breaker", wait))
	}
	return true
}

// admittingReplica returns a replica whose breaker has given the attempt a ticket, or is held closed.
func (a *attempt) admittingReplica(c *call) *pool.Replica {
	r, now := c.rules, a.began
	t := &a.tickets[ofReplica]
	usable := func(replica *pool.Replica) bool {
		return r.usable(replica, now) && (!a.hedge || replica.Breaker.IsClosed())
	}
	// Another call may take a replica's last trial between the pick and the ticket.
	for range len(r.pool.replicas.Replicas()) {
		replica := c.pick(now, usable)
		if replica == nil || r.keyOverride(replica.Address) != nil {
			return replica
		}
		t.take(replica.Breaker, now)
		if t.ticket != 0 {
			return replica
		}
		*t = ticket{}
	}
	return nil
}

// timeReplica tells the pool how long the attempt's replica took, if that was measured.
func (a *attempt) timeReplica(c *call, now int64) {
	measured := c.weight > 0 || c.rules.timed
	cutShort := a.outcome == stats.TimedOut || a.outcome == stats.Cancelled
	if cutShort || measured && a.outcome == stats.Succeeded {
		c.rules.pool.replicas.Observe(a.replica, now, a.latency, cutShort)
	}
}
