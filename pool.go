package fusebox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/pool"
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
	if s.guard == "" {
		bound = pinnedRef("", s.bind(nil))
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
	if t.To == breaker.Closed {
		replica.ForgetLatency()
	}
	otherClosed := func(other *pool.Replica) bool { return other != replica && other.Breaker.IsClosed() }
	if t.To == breaker.Closed && !slices.ContainsFunc(p.replicas.Replicas(), otherClosed) {
		p.recovering.Store(replica)
	} else {
		p.recovering.CompareAndSwap(replica, nil)
	}
	e := transitionEvent(p.box, cmp.Or(p.guard, p.name), t)
	e.Key = replica.Address
	e.Cause = fmt.Sprintf("replica %s of %s: %s", replica.Address, p.name, e.Cause)
	onTransition(p.box, e)
	p.box.probes.plan(probedReplica{p, replica})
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
	return slices.ContainsFunc(all.of(r.ref.name), func(p *poolState) bool { return p.outFor(r, now) > 0 })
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
