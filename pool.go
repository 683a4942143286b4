package fusebox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/pool"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/label"
)

// replicaFailures is how many failures in a row take a replica out, if its guard has no breaker.
const replicaFailures = 5

// A Pool spreads a guard's calls over the replicas of a dependency. Each
// replica has a breaker of its own, by the guard's rule or, without one, after
// five failures in a row. Like a [Guard], it is a small value that is safe to
// copy and share, and it follows reloads. Make one with [Box.NewPool].
//
// A call goes to the less busy of two replicas taken at random. If it fails as
// [Unsent], it moves to another without needing a [Retry]; retries and hedges
// go to another too. Calls are rejected only while every replica's breaker is
// open, and only if the guard has a [Breaker].
type Pool struct {
	// guard picks a replica for each attempt. It must never be handed out: code that took
	// it for an ordinary guard would charge its results to replicas that it never called.
	guard Guard
	state *poolState
}

// NewPool returns a pool whose calls pass g, which may be the zero Guard. It has no replicas
// yet, and shows in the status of g's Box, or else of b, until [Pool.Close]. If that Box
// has a pool of this name already, the older one is closed.
func (b *Box) NewPool(name string, g Guard) Pool {
	b = cmp.Or(g.handle.box, b)
	s := &poolState{box: b, name: name, guard: g.Name()}
	s.noRules = &compiledGuard{guardState: &guardState{ref: newRef(s.guard, guardsOf)}, timed: b.onAttempt != nil}

	bound := newRef(s.guard, guardsOf)
	bound.adapt = s.bind
	if rule := g.handle.rule(); rule != nil && rule.bare {
		s.noRules = rule
	}
	if s.guard == "" || s.noRules.bare {
		bound = pinnedRef(s.guard, s.bind(nil))
	}
	g.handle = handle[compiledGuard]{b, bound}

	b.mu.Lock()
	defer b.mu.Unlock()
	if older := b.pools[name]; older != nil {
		b.log.Warn("fusebox: a new pool has the name of one in use, which is therefore closed", "pool", name)
		older.close()
	}
	b.pools[name] = s
	return Pool{guard: g, state: s}
}

// SetReplicas replaces the addresses. One that stays keeps its state.
func (p Pool) SetReplicas(addresses []string) {
	s := p.state
	s.box.mu.Lock()
	defer s.box.mu.Unlock()
	config, now := breakerConfigOf(s.rules().replicaRule()), s.box.clock.Now()
	s.replicas.Set(addresses, now, func(replica *pool.Replica) *breaker.Breaker {
		return breaker.New(config, now, func(t breaker.Transition) { s.onTransition(replica, t) })
	})
}

// Close takes the pool out of the status, and stops its probes. Calls can
// still be made, but its replicas' breakers keep the settings that they have.
func (p Pool) Close() {
	p.state.box.mu.Lock()
	defer p.state.box.mu.Unlock()
	p.state.close()
}

// Do is [Guard.Do] for a function that is told which replica to call.
func (p Pool) Do(ctx context.Context, fn func(ctx context.Context, replica string) error) error {
	var replica string
	_, err := p.guard.runAt(ctx, func(ctx context.Context) error { return fn(ctx, replica) }, &replica)
	return err
}

// Acquire is [Guard.Acquire], for a call that outlives a function or is hedged.
// [Permit.Replica] tells where each attempt should go.
func (p Pool) Acquire(ctx context.Context) (Permit, error) { return p.guard.Acquire(ctx) }

// Ready is [Guard.Ready]. It also waits while calls are rejected because every replica is open.
func (p Pool) Ready(ctx context.Context) error { return p.guard.Ready(ctx) }

// By returns the pool with a label for its calls, as [Guard.By] does.
func (p Pool) By(label, value string) Pool {
	p.guard = p.guard.By(label, value)
	return p
}

// Cost returns the pool with a cost for its calls, as [Guard.Cost] does.
func (p Pool) Cost(n int) Pool {
	p.guard = p.guard.Cost(n)
	return p
}

// Idempotent returns the pool with its calls declared safe to repeat, as [Guard.Idempotent] does.
func (p Pool) Idempotent() Pool {
	p.guard = p.guard.Idempotent()
	return p
}

// WithLabelsOf returns the pool with g's labels in place of its own, and nothing
// else of g. It is for adapters, whose code for labelling a request works on guards.
func (p Pool) WithLabelsOf(g Guard) Pool {
	p.guard.labels = g.labels
	return p
}

// Pin returns the pool with the rules now in force, as [Guard.Pin] does. The replicas and their breakers are shared.
func (p Pool) Pin() Pool {
	p.guard = p.guard.Pin()
	return p
}

// Attempts is [Guard.Attempts], and includes moving an unsent call to each other replica.
func (p Pool) Attempts() int { return p.guard.Attempts() }

// SettleFrom is [Guard.SettleFrom].
func (p Pool) SettleFrom() []string { return p.guard.SettleFrom() }

// poolState is what all copies of a Pool share.
type poolState struct {
	box   *Box
	name  string
	guard string // its guard's name, or "" if it has none
	// noRules stands in while the guard has no rules, since calls need a replica even then.
	noRules *compiledGuard

	replicas pool.Pool
	check    atomic.Pointer[func(context.Context, string) error]
	// recovering is the first replica to close after all were open. Its ramp is the pool's.
	recovering atomic.Pointer[pool.Replica]
}

// bind returns a copy of the guard's rules, which may be nil, under which each attempt picks a replica.
func (p *poolState) bind(rules *compiledGuard) *compiledGuard {
	bound := *cmp.Or(rules, p.noRules)
	bound.pool = p
	return &bound
}

// rules returns the guard's rules that are in force.
func (p *poolState) rules() *compiledGuard {
	return cmp.Or(p.box.snapshot.Load().guards[p.guard], p.noRules)
}

// replicaRule returns the rule for each replica's breaker, in a pool of this guard.
func (r *compiledGuard) replicaRule() *Breaker {
	if r.policy.Breaker != nil {
		return r.policy.Breaker
	}
	return new(Breaker{Consecutive: replicaFailures}.withDefaults(r.policy.Timeout))
}

// close may be called twice, or after a newer pool has taken the name. The caller holds box.mu.
func (p *poolState) close() {
	p.check.Store(nil)
	if p.box.pools[p.name] == p {
		delete(p.box.pools, p.name)
	}
}

// onTransition runs under the lock of the replica's breaker.
func (p *poolState) onTransition(replica *pool.Replica, t breaker.Transition) {
	if t.Culprit == "" {
		p.noteState(replica, t)
	}
	e := transitionEvent(p.box, cmp.Or(p.guard, p.name), t)
	e.Key = cmp.Or(e.Key, replica.Address)
	e.Cause = fmt.Sprintf("replica %s of %s: %s", replica.Address, p.name, e.Cause)
	onTransition(p.box, e)
	p.box.probes.plan(probedReplica{p, replica})
}

// noteState follows a transition that is for all of a replica's calls.
func (p *poolState) noteState(replica *pool.Replica, t breaker.Transition) {
	if t.To == breaker.Closed {
		replica.ForgetLatency()
	}
	otherClosed := func(other *pool.Replica) bool { return other != replica && other.Breaker.IsClosed() }
	if t.To == breaker.Closed && !slices.ContainsFunc(p.replicas.Replicas(), otherClosed) {
		p.recovering.Store(replica)
	} else {
		p.recovering.CompareAndSwap(replica, nil)
	}
}

// pools are a Box's, by name. Box.mu guards the map.
type pools map[string]*poolState

// of returns the pools whose calls pass the named guard.
func (all pools) of(guard string) (list []*poolState) {
	for _, p := range all {
		if p.guard == guard {
			list = append(list, p)
		}
	}
	return list
}

// configure follows a reload, and gives each replica's breaker the rule that is in force.
func (all pools) configure(now int64) {
	for _, p := range all {
		config := breakerConfigOf(p.rules().replicaRule())
		for _, replica := range p.replicas.Replicas() {
			replica.Breaker.Configure(config, now)
		}
	}
}

// refusing reports whether one of the guard's pools rejects calls because every replica is open.
func (all pools) refusing(r *compiledGuard, now int64) bool {
	if r.breaker == nil || r.policy.Breaker.DryRun {
		return false
	}
	inDoubt := func(replica *pool.Replica) bool { return replica.Breaker.InDoubt(now) }
	return slices.ContainsFunc(all.of(r.ref.name), func(p *poolState) bool {
		return p.outFor(r, nil, now) > 0 && !slices.ContainsFunc(p.replicas.Replicas(), inDoubt)
	})
}

// closeHeld closes the replicas' breakers that an override holds closed, so that they are closed when it ends.
func (all pools) closeHeld(now int64) {
	for _, p := range all {
		r := p.rules()
		for _, replica := range p.replicas.Replicas() {
			if o := r.overrideFor(replica.Address); o != nil && o.State == Closed {
				replica.Breaker.Reset(now)
			}
		}
	}
}

// usable reports whether a replica would take a call of the guard. The call's source may be nil.
func (r *compiledGuard) usable(replica *pool.Replica, from *breaker.Source, now int64) bool {
	if o := r.keyOverride(replica.Address); o != nil {
		return o.State == Closed
	}
	return !replica.Breaker.RefusingFor(from, now)
}

// outFor returns how long the pool will have no usable replica, or zero if it has one.
func (p *poolState) outFor(r *compiledGuard, from *breaker.Source, now int64) time.Duration {
	var soonest time.Duration
	for _, replica := range p.replicas.Replicas() {
		if r.usable(replica, from, now) {
			return 0
		}
		wait := cmp.Or(refusingFor(replica.Breaker.For(from, now), now), retryRamp)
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
	usesAll := neverRejects && r.pool.outFor(r, c.source, now) > 0
	return slices.ContainsFunc(r.pool.replicas.Replicas(), func(replica *pool.Replica) bool {
		takesCalls := r.usable(replica, c.source, now) || usesAll && r.keyOverride(replica.Address) == nil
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
	wait := cmp.Or(r.pool.outFor(r, c.source, a.began), retryRamp)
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
		return r.usable(replica, c.source, now) && (!a.hedge || replica.Breaker.For(c.source, now).IsClosed())
	}
	// Another call may take a replica's last trial between the pick and the ticket.
	for range len(r.pool.replicas.Replicas()) {
		replica := c.pick(now, usable)
		if replica == nil || r.keyOverride(replica.Address) != nil {
			return replica
		}
		t.take(replica.Breaker.For(c.source, now), c.source, now)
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

func (all pools) status(m clock.Moment) (list []PoolStatus) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		list = append(list, all[name].status(m))
	}
	return list
}

func (p *poolState) status(m clock.Moment) PoolStatus {
	s := PoolStatus{Name: p.name, Guard: p.guard, Replicas: []ReplicaStatus{}, Culprits: p.culprits(m)}
	r := p.rules()
	for _, replica := range p.replicas.Replicas() {
		latency, slow := replica.Latency()
		s.Replicas = append(s.Replicas, ReplicaStatus{
			Address:  replica.Address,
			Breaker:  statusOf(replica.Breaker, r.keyOverride(replica.Address), m),
			InFlight: replica.InFlight.Load(),
			Attempts: replica.Calls.Load(),
			Failures: replica.Failures.Load(),
			Latency:  latency,
			Slow:     slow,
		})
	}
	return s
}

// showInGuard gives a guard whose replicas are all open the state of the last of them to open.
func (p PoolStatus) showInGuard(guards []GuardStatus) {
	byName := func(g GuardStatus, name string) int { return cmp.Compare(g.Name, name) }
	i, found := slices.BinarySearchFunc(guards, p.Guard, byName)
	closed := func(r ReplicaStatus) bool { return r.Breaker.State == Closed }
	if !found || len(p.Replicas) == 0 || slices.ContainsFunc(p.Replicas, closed) {
		return
	}
	own := &guards[i].Breaker
	if own.State != Closed || own.Overridden {
		return
	}
	byOpening := func(a, b ReplicaStatus) int { return a.Breaker.OpenSince.Compare(b.Breaker.OpenSince) }
	last := slices.MaxFunc(p.Replicas, byOpening).Breaker
	last.DryRun = own.DryRun
	last.WouldRefuse = own.WouldRefuse
	last.Overridden = false
	last.OpenCause = fmt.Sprintf("every replica of %s is open; at the last, %s", p.Name, last.OpenCause)
	*own = last
}
