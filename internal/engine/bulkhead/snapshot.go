package bulkhead

import (
	"math"
	"time"
)

// A Snapshot is a bulkhead's state at one moment.
type Snapshot struct {
	Max, InUse, Queued int
	Keys               int // with calls running or waiting
	Auto               bool
	Shedding           bool // a call was refused in the last second

	// An automatic limit's state, and what brought it about. Its Max is 0 while it has no limit.
	State    State
	Evidence string
}

// Snapshot reports the state and changes nothing.
func (b *Bulkhead) Snapshot(now int64) Snapshot {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := Snapshot{
		Max: b.max, InUse: int(b.inUse.Load()), Queued: b.queue.len, Keys: len(b.queue.keys),
		Auto: b.auto != nil, Shedding: now < b.shedUntil,
	}
	if !s.Auto {
		return s
	}
	s.State, s.Evidence, s.Max = b.state(now), b.evidence(now), 0
	switch limit := b.auto.limit(); {
	case s.State == Open:
	case b.auto.hang.on:
		s.Max = 1
	case !math.IsInf(limit, 1):
		s.Max = int(math.Ceil(limit))
	}
	return s
}

// state is that of the controller or of the batcher, whichever does more. Like the rest, it needs the lock.
func (b *Bulkhead) state(now int64) State {
	state, _ := b.auto.state(now, b.queue.len > 0)
	if b.batcher.state == Limiting || state == Open {
		return b.batcher.state
	}
	return state
}

func (b *Bulkhead) evidence(now int64) string {
	state, why := b.auto.state(now, b.queue.len > 0)
	switch {
	case b.batcher.state != Open && b.batcher.state == b.state(now):
		return b.batcher.evidence()
	case state == Open && b.reports.ofBatcher:
		return "the server has enough CPU again"
	}
	return why.String()
}

// Changes are reported in bursts of so many, and then one at this interval, so that they cannot flood a journal.
const (
	reportBurst    = 10
	reportInterval = int64(10 * time.Second)
)

// reports is what [Config.OnChange] has been told.
type reports struct {
	to        func(from, to State, evidence string)
	last      State
	ofBatcher bool  // the last state other than Open was the batcher's
	paidUntil int64 // each report costs one interval
}

// report tells of a change of state. One that comes too soon is told of later, if it still holds.
func (b *Bulkhead) report(now int64) {
	r := &b.reports
	if b.auto == nil || r.last == Open && b.auto.unlimited() && b.batcher.state == Open {
		return
	}
	state := b.state(now)
	if state != Open {
		r.ofBatcher = b.batcher.state == state
	}
	if state == r.last || r.to == nil || r.paidUntil-now >= reportBurst*reportInterval {
		return
	}
	r.to(r.last, state, b.evidence(now))
	r.last, r.paidUntil = state, max(r.paidUntil, now)+reportInterval
}
