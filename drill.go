package fusebox

import "github.com/fusebox/fusebox/internal/engine/breaker"

// followDrills undoes what each drill that has ended did to its guard's breakers.
// Otherwise real calls would be rejected until the next trial. The caller holds b.mu.
func (b *Box) followDrills(snap *snapshot, now int64) {
	running := map[string]int64{}
	for name, r := range snap.guards {
		began, wasRunning := b.overrides.drillsBegan[name]
		switch isRunning := r.fault.Load() != nil; {
		case isRunning && wasRunning:
			running[name] = began
		case isRunning:
			running[name] = now
		case wasRunning:
			for _, each := range append(b.pools.breakersOf(name), r.ownBreakers()...) {
				each.EndDrill(began, now)
			}
		}
	}
	b.overrides.drillsBegan = running
}

// ownBreakers returns the guard's breaker, and those of its keys.
func (r *compiledGuard) ownBreakers() (all []*breaker.Breaker) {
	if r.breaker != nil {
		all = append(all, r.breaker)
	}
	if r.breakerKeys != nil {
		r.breakerKeys.table.Each(func(k *breakerKey) {
			if b := k.Breaker(); b != nil {
				all = append(all, b)
			}
		})
	}
	return all
}

// breakersOf returns the breakers of a guard's replicas.
func (all pools) breakersOf(guard string) (breakers []*breaker.Breaker) {
	for _, p := range all.of(guard) {
		for _, replica := range p.replicas.Replicas() {
			breakers = append(breakers, replica.Breaker)
		}
	}
	return breakers
}
