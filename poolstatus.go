package fusebox

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
)

// PoolStatus describes one [Pool].
type PoolStatus struct {
	Name  string `json:"name"`
	Guard string `json:"guard,omitempty"`
	// Replicas are in order of address.
	Replicas []ReplicaStatus `json:"replicas"`
}

// ReplicaStatus describes one replica of a [Pool]. Its counts are of attempts, since it joined.
type ReplicaStatus struct {
	Address  string        `json:"address"`
	Breaker  BreakerStatus `json:"breaker"`
	InFlight int64         `json:"in_flight"`
	Attempts int64         `json:"attempts"`
	Failures int64         `json:"failures"`
	// Latency is the geometric mean of its last 30 or so attempts, apart from failures; 0 without any.
	Latency time.Duration `json:"latency_ns,omitempty"`
	// Slow is set while it gets fewer calls, since it takes at least twice as long as the others, and 5 ms longer.
	Slow bool `json:"slow,omitempty"`
}

func (all pools) status(m clock.Moment) (list []PoolStatus) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		list = append(list, all[name].status(m))
	}
	return list
}

func (p *poolState) status(m clock.Moment) PoolStatus {
	s := PoolStatus{Name: p.name, Guard: p.guard, Replicas: []ReplicaStatus{}}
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
