// Package pool picks one of a dependency's replicas for a call.
package pool

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/incident"
)

// draws is how often Pick draws at random before it searches for a usable replica.
const draws = 16

// A Replica is one address of a dependency.
type Replica struct {
	Address                   string
	Breaker                   *breaker.Breaker
	InFlight, Calls, Failures atomic.Int64
	// These are for the caller to judge the replica by.
	Successes, Neutrals atomic.Int64
	LastError           atomic.Pointer[error]
	Meter               incident.Meter

	speed speed
}

// A Pool is safe for concurrent use, but calls of Set must not overlap. The zero Pool is empty.
type Pool struct {
	replicas atomic.Pointer[[]*Replica]

	judgeAt   atomic.Int64 // when the replicas' latencies are next compared
	judging   sync.Mutex
	estimates []estimate // kept so that judging allocates nothing
}

// Replicas returns them in order of address. The caller must not change the slice.
func (p *Pool) Replicas() []*Replica {
	if all := p.replicas.Load(); all != nil {
		return *all
	}
	return nil
}

// Set changes the addresses. One that stays keeps its state, and one that joins others ramps up.
func (p *Pool) Set(addresses []string, now int64, newBreaker func(*Replica) *breaker.Breaker) {
	known := map[string]*Replica{}
	for _, r := range p.Replicas() {
		known[r.Address] = r
	}
	someStay := slices.ContainsFunc(addresses, func(address string) bool { return known[address] != nil })
	var next []*Replica
	for _, address := range slices.Compact(slices.Sorted(slices.Values(addresses))) {
		r := known[address]
		if r == nil {
			r = &Replica{Address: address}
			r.Breaker = newBreaker(r)
			if someStay {
				r.Breaker.StartRamp(now)
			}
		}
		next = append(next, r)
	}
	p.replicas.Store(&next)
}

// Pick returns the less busy of two usable replicas taken at random, or nil if
// none is usable. One that is ramping up, or slow, is chosen only as often as its share.
func (p *Pool) Pick(now int64, usable func(*Replica) bool) *Replica {
	all := p.Replicas()
	chosen := func(r *Replica) bool { return rand.Float64() < r.Breaker.Share(now)*r.speed.share() }
	first := draw(all, func(r *Replica) bool { return usable(r) && chosen(r) })
	if first == nil {
		first = draw(all, usable)
	}
	if first == nil || first.InFlight.Load() == 0 {
		return first
	}
	second := draw(all, func(r *Replica) bool { return r != first && usable(r) })
	if second != nil && second.InFlight.Load() < first.InFlight.Load() && chosen(second) {
		return second
	}
	return first
}

// draw returns one of the replicas that accept takes, each with the same chance, or nil if it takes none.
func draw(all []*Replica, accept func(*Replica) bool) *Replica {
	for range min(draws, 4*len(all)) {
		if r := all[rand.N(len(all))]; accept(r) {
			return r
		}
	}
	// Few are accepted. Taking the first of them would send it most of the calls, just when the others are down.
	var drawn *Replica
	accepted := 0
	for _, r := range all {
		if !accept(r) {
			continue
		}
		accepted++
		if rand.N(accepted) == 0 {
			drawn = r
		}
	}
	return drawn
}
