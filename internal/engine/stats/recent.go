package stats

import (
	"sync"
	"sync/atomic"
	"time"
)

// Recent calls are counted in periods. No timer runs: the first call or reader
// to find a period over closes it, so an admitted call pays one load.
const (
	period  = int64(2 * time.Second)
	window  = int64(10 * time.Second)
	periods = window/period + 1
	// A window with fewer than enough calls reaches further back, up to horizon,
	// so that a guard with little traffic does not look idle between its calls.
	enough  = 3
	horizon = int64(5 * time.Minute)
)

// Recent describes a guard's latest calls. A time of zero means that there is none.
type Recent struct {
	From, Until int64
	Calls       Counts
	Fallbacks   int64
	LastError   error
	LastFailure int64
}

// A periodCounts is small, since each guard has several.
type periodCounts struct {
	start     int64
	calls     [outcomes]uint32
	fallbacks uint32
}

func (p *periodCounts) isEmpty() bool { return p.calls == [outcomes]uint32{} && p.fallbacks == 0 }

type recent struct {
	due atomic.Int64 // when the open period ends

	mu     sync.Mutex
	closed [periods]periodCounts // newest first; none is empty
	base   periodCounts          // the counters when the open period started

	lastError   error
	lastFailure int64
}

// Note is told how an attempt ended, before its call is counted.
func (c *Counters) Note(now int64, o Outcome, err error) {
	if o != Succeeded || now >= c.recent.due.Load() {
		c.note(now, o, err)
	}
}

func (c *Counters) note(now int64, o Outcome, err error) {
	r := &c.recent
	r.mu.Lock()
	defer r.mu.Unlock()
	c.closePeriod(now)
	if o == Failed || o == TimedOut {
		r.lastError = err
		r.lastFailure = now
	}
}

func (c *Counters) advance(now int64) { c.note(now, Succeeded, nil) }

// LastFailure returns when the latest attempt failed, and its error.
func (c *Counters) LastFailure() (at int64, err error) {
	c.recent.mu.Lock()
	defer c.recent.mu.Unlock()
	return c.recent.lastFailure, c.recent.lastError
}

// openPeriod returns what has happened in the open period.
func (c *Counters) openPeriod() periodCounts {
	ended, _ := c.Calls()
	base := &c.recent.base
	p := periodCounts{start: base.start, fallbacks: uint32(c.Fallbacks.Load()) - base.fallbacks}
	for o, n := range ended {
		p.calls[o] = uint32(n) - base.calls[o] // right even if the counter has wrapped
	}
	return p
}

// closePeriod starts a period at now, if the open one is over.
func (c *Counters) closePeriod(now int64) {
	r := &c.recent
	if now < r.due.Load() {
		return
	}
	p := c.openPeriod()
	if !p.isEmpty() {
		copy(r.closed[1:], r.closed[:])
		r.closed[0] = p
	}
	r.base.start = now
	r.base.fallbacks += p.fallbacks
	for o, n := range p.calls {
		r.base.calls[o] += n
	}
	r.due.Store(now + period)
}

// Recent describes the calls up to now.
func (c *Counters) Recent(now int64) Recent {
	r := &c.recent
	r.mu.Lock()
	defer r.mu.Unlock()
	c.closePeriod(now)
	var state Recent
	var calls int64
	add := func(p *periodCounts) {
		if age := now - p.start; p.isEmpty() || age > horizon || age > window && calls >= enough {
			return
		}
		state.From = p.start
		state.Until = max(state.Until, min(p.start+period, now))
		state.Fallbacks += int64(p.fallbacks)
		for o, n := range p.calls {
			state.Calls[o] += int64(n)
			calls += int64(n)
		}
	}
	open := c.openPeriod()
	add(&open)
	for i := range r.closed {
		add(&r.closed[i])
	}
	if r.lastFailure != 0 && now-r.lastFailure <= horizon {
		state.LastError = r.lastError
		state.LastFailure = r.lastFailure
	}
	return state
}
