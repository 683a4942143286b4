// Package coalesce lets concurrent calls for one key share the result of one of them.
//
// The leader makes its call on its own goroutine and with its own context, just as it would alone, so nothing
// of a request is used after it has ended. The price is that a leader who leaves takes its call along.
// The caller who has waited longest then leads.
package coalesce

import (
	"context"
	"sync"
)

// A Group knows the keys that have a call under way, and no others. It is safe
// for concurrent use, and the zero Group is ready.
type Group[K comparable, R any] struct {
	mu      sync.Mutex
	flights map[flightID[K]]*flight[R]
}

type flightID[K comparable] struct {
	key      K
	priority int
}

// A flight is the callers who wait for one result.
type flight[R any] struct {
	callers int           // guarded by the Group's lock
	vacancy chan struct{} // holds a token while nobody leads; a channel serves its receivers in order
	done    chan struct{} // closed once result is set
	result  R
}

// A Call is what a caller does if it comes to lead.
type Call[R any] struct {
	// Priority keeps callers apart, so that none is queued or shed with the priority of another.
	Priority int
	// Run reports false if its result is no use to the others, as when its own caller has left.
	Run func() (result R, share bool)
	// IfPanicked is what the others get if Run does not return.
	IfPanicked R
}

// Do returns the result of call, or that of another caller's if shared is set.
// The error is ctx's, if that ends while it waits for another caller.
func (g *Group[K, R]) Do(ctx context.Context, key K, call Call[R]) (result R, shared bool, err error) {
	id := flightID[K]{key, call.Priority}
	f, first := g.join(id)
	defer g.leave(id, f)
	if !first {
		select {
		case <-f.vacancy:
		case <-f.done:
			return f.result, true, nil
		case <-ctx.Done():
			return result, false, ctx.Err()
		}
	}
	return g.lead(id, f, call), false, nil
}

func (g *Group[K, R]) join(id flightID[K]) (f *flight[R], first bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f = g.flights[id]
	first = f == nil
	if first {
		if g.flights == nil {
			g.flights = map[flightID[K]]*flight[R]{}
		}
		f = &flight[R]{vacancy: make(chan struct{}, 1), done: make(chan struct{})}
		g.flights[id] = f
	}
	f.callers++
	return f, first
}

func (g *Group[K, R]) lead(id flightID[K], f *flight[R], call Call[R]) R {
	result, share := call.IfPanicked, true
	defer func() {
		if share {
			g.finish(id, f, result)
		} else {
			f.vacancy <- struct{}{}
		}
	}()
	result, share = call.Run()
	return result
}

func (g *Group[K, R]) finish(id flightID[K], f *flight[R], result R) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.remove(id, f)
	f.result = result
	close(f.done)
}

func (g *Group[K, R]) leave(id flightID[K], f *flight[R]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f.callers--
	if f.callers == 0 {
		g.remove(id, f)
	}
}

// remove keeps further callers from joining f, unless a later flight has taken its place already.
func (g *Group[K, R]) remove(id flightID[K], f *flight[R]) {
	if g.flights[id] == f {
		delete(g.flights, id)
	}
}
