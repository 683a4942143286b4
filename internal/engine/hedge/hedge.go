// Package hedge decides when a slow call gets a second attempt, and how many may, and races the two.
package hedge

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// The percentile is taken from the last samples, and again after every refresh of them.
	samples = 500
	refresh = 20
	// mostSaved is how many hedges a quiet spell can save up.
	mostSaved = 20
)

// A Tracker is one guard's. It is safe for concurrent use, and its zero value is ready.
type Tracker struct {
	p95 atomic.Int64

	mu        sync.Mutex
	latencies []time.Duration
	seen      int
	calls     int64   // that the budget has been credited for
	credit    float64 // hedges that may be spent, less the one that it starts with
}

// Observe adds the latency of an attempt, or how long it had run when it lost to its hedge.
func (t *Tracker) Observe(latency time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.latencies == nil {
		t.latencies = make([]time.Duration, samples)
	}
	t.latencies[t.seen%samples] = latency
	t.seen++
	if t.seen%refresh == 0 {
		var room [samples]time.Duration
		sorted := room[:copy(room[:], t.latencies[:min(t.seen, samples)])]
		slices.Sort(sorted)
		t.p95.Store(int64(sorted[len(sorted)*95/100-1]) + 1)
	}
}

// P95 returns a time just over the recent 95th percentile, or zero until there are enough samples.
func (t *Tracker) P95() time.Duration { return time.Duration(t.p95.Load()) }

// Spend takes one hedge if the budget has it, given the calls so far. Each call earns share of one.
func (t *Tracker) Spend(calls int64, share float64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.credit = min(t.credit+share*float64(calls-t.calls), mostSaved)
	t.calls = calls
	if t.credit < 0 {
		return false
	}
	t.credit--
	return true
}

// Refund returns a hedge that was not made.
func (t *Tracker) Refund() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.credit++
}
