package breaker

import (
	"math"
	"sync"
	"sync/atomic"
)

// FirstTicket is the ticket of every call until a breaker first opens.
const FirstTicket Ticket = 1

// A Lazy stands in for a breaker that has seen only quick successes, in a tenth of
// the memory. It becomes a [Breaker] at the first bad call. The zero Lazy has seen no calls.
type Lazy struct {
	full atomic.Pointer[Breaker]

	mu        sync.Mutex
	successes [timeSlices]uint32 // in a window of calls, only the first is used
	current   int
	ends      int64
}

// Breaker returns the breaker that it has become, or nil.
func (l *Lazy) Breaker() *Breaker { return l.full.Load() }

// Succeed records a quick success. It reports false if there is a Breaker to record it in.
func (l *Lazy) Succeed(c *Config, now int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.full.Load() != nil {
		return false
	}
	if l.slide(c, now); l.successes[l.current] < math.MaxUint32 {
		l.successes[l.current]++
	}
	return true
}

func (l *Lazy) slide(c *Config, now int64) {
	if c.WindowCalls > 0 || now < l.ends {
		return
	}
	slice := sliceOf(c)
	passed := (now-l.ends)/slice + 1
	l.ends += passed * slice
	for range min(passed, timeSlices) {
		l.current = (l.current + 1) % timeSlices
		l.successes[l.current] = 0
	}
}

// Grow returns the Breaker, which it makes with the successes so far if there is none.
func (l *Lazy) Grow(c *Config, now int64, changed func(Transition)) *Breaker {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b := l.full.Load(); b != nil {
		return b
	}
	l.slide(c, now)
	seen := window{ring: make([]Counts, timeSlices), current: l.current, slice: sliceOf(c), ends: l.ends}
	for i, n := range l.successes {
		seen.ring[i].Calls = int64(n)
		seen.Calls += int64(n)
	}
	b := New(*c, now, changed)
	if seen.Calls > 0 {
		b.successes = []pastCall{{at: now}} // of a source that is not known
	}
	if c.WindowCalls > 0 {
		b.window.inherit(&seen)
	} else {
		b.window = seen
	}
	l.full.Store(b)
	return b
}
