package fusebox

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/pool"
)

// minProbeTimeout keeps a short probe_every from failing a check that is merely slower than that.
const minProbeTimeout = time.Second

// SetProbe gives the guard a health check, or with nil takes it away. It runs
// every ProbeEvery while the breaker is not closed. When it returns nil a trial
// call may pass early, and if none comes while it keeps returning nil for OpenFor,
// the breaker closes. It belongs to the guard's name, and survives reloads.
func (g Guard) SetProbe(check func(context.Context) error) {
	if b := g.handle.box; b != nil {
		b.probes.setGuardCheck(g.Name(), check)
		b.probes.plan(probedGuard(g.Name()))
	}
}

// SetProbe gives each replica a health check, as [Guard.SetProbe] does for a guard, or with nil takes it away.
func (p Pool) SetProbe(check func(ctx context.Context, replica string) error) {
	if check == nil {
		p.state.check.Store(nil)
		return
	}
	p.state.check.Store(&check)
	for _, replica := range p.state.replicas.Replicas() {
		p.state.box.probes.plan(probedReplica{p.state, replica})
	}
}

// A probe is one run of a health check, and the breaker that hears of its result.
type probe struct {
	check   func(context.Context) error
	breaker *breaker.Breaker
	every   time.Duration
	timeout time.Duration // the guard's
}

// A probeTarget is a guard or a replica. It is asked before each run, since the
// rules, the check and the breaker's state may all have changed since the last.
type probeTarget interface {
	nextProbe(*Box) (p probe, needed bool)
}

// A probedGuard is a guard's name.
type probedGuard string

func (name probedGuard) nextProbe(b *Box) (probe, bool) {
	r := b.snapshot.Load().guards[string(name)]
	if r == nil || r.breaker == nil || r.breaker.IsClosed() || r.override.Load() != nil {
		return probe{}, false
	}
	check := b.probes.guardCheck(string(name))
	return probe{check, r.breaker, r.policy.Breaker.ProbeEvery, r.policy.Timeout}, check != nil
}

type probedReplica struct {
	pool    *poolState
	replica *pool.Replica
}

func (t probedReplica) nextProbe(*Box) (probe, bool) {
	check := t.pool.check.Load()
	if check == nil || t.replica.Breaker.IsClosed() || !slices.Contains(t.pool.replicas.Replicas(), t.replica) {
		return probe{}, false
	}
	r := t.pool.rules()
	return probe{
		check:   func(ctx context.Context) error { return (*check)(ctx, t.replica.Address) },
		breaker: t.replica.Breaker,
		every:   r.replicaRule().ProbeEvery,
		timeout: r.policy.Timeout,
	}, true
}

// probes run a Box's health checks. A target has a timer only while it needs probing, so a healthy Box is idle.
type probes struct {
	box *Box

	mu          sync.Mutex
	guardChecks map[string]func(context.Context) error
	planned     sync.Map // holds each probeTarget whose timer is set, or whose check is running
}

func (all *probes) setGuardCheck(name string, check func(context.Context) error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if check == nil {
		delete(all.guardChecks, name)
		return
	}
	if all.guardChecks == nil {
		all.guardChecks = map[string]func(context.Context) error{}
	}
	all.guardChecks[name] = check
}

func (all *probes) guardCheck(name string) func(context.Context) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.guardChecks[name]
}

// planAll follows a reload or the end of an override, either of which may bring back a guard's open breaker.
func (all *probes) planAll() {
	all.mu.Lock()
	names := slices.Collect(maps.Keys(all.guardChecks))
	all.mu.Unlock()
	for _, name := range names {
		all.plan(probedGuard(name))
	}
}

// plan probes the target for as long as it needs that. It takes no breaker's lock, so a transition may call it.
func (all *probes) plan(target probeTarget) {
	next, needed := all.next(target)
	if !needed {
		return
	}
	if _, already := all.planned.LoadOrStore(target, true); already {
		return
	}
	time.AfterFunc(next.every, func() {
		if p, needed := all.next(target); needed {
			passed := all.passes(p)
			p.breaker.Probed(passed, all.box.clock.Now())
		}
		all.planned.Delete(target)
		all.plan(target)
	})
}

func (all *probes) next(target probeTarget) (p probe, needed bool) {
	if all.box.life.Err() != nil {
		return probe{}, false
	}
	return target.nextProbe(all.box)
}

func (all *probes) passes(p probe) bool {
	defer logPanic(all.box.log, "a health probe")
	ctx, cancel := context.WithTimeout(all.box.life, max(p.every, p.timeout, minProbeTimeout))
	defer cancel()
	return p.check(ctx) == nil
}
