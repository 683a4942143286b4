package incident

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/stats"
)

// A Meter is told how one subject's calls end. A quick success need not tell it, and so
// pays one load. It is safe for concurrent use, but only one goroutine may take samples.
// The zero value is asleep: nobody takes its samples until a caller of Wake asks for that.
type Meter struct {
	awake atomic.Bool
	// markedAt is the time of the latest cohort. A call that began before it must say when it ends.
	markedAt atomic.Int64

	counts      [outcomes]atomic.Int64
	first, last atomic.Int64

	keysMu stats.TallyLock
	keys   Keys

	mu     sync.Mutex
	totals Totals // at the latest sample
	hang   Hang   // likewise
	hangs  *hangs // nil until the first sample
}

// Totals are the counters that a subject keeps anyway.
type Totals struct {
	// These count from when the subject appeared. Returned includes Succeeded and TimedOut.
	Succeeded, TimedOut, Returned, Cancelled, Degraded int64
	// Waiting is the calls that are waiting for the dependency now.
	Waiting int64
}

// Asleep is a quicker way to tell that Wake would report false.
func (m *Meter) Asleep() bool { return !m.awake.Load() }

// Wake reports whether the meter was asleep. If so, the caller must see to it that samples are taken.
func (m *Meter) Wake() bool { return !m.awake.Load() && !m.awake.Swap(true) }

// Sleep is called when no more samples will be taken. A call may have slipped in
// just before, so if stirred reports true, or a bad call is waiting, it stays awake.
func (m *Meter) Sleep(stirred func(Totals) bool) (asleep bool) {
	m.awake.Store(false)
	if m.first.Load() != 0 || stirred(m.totals) {
		m.awake.Store(true)
		return false
	}
	return true
}

// Bad counts a bad call.
func (m *Meter) Bad(o Outcome, began, ended int64) { m.AddBad(o, 1, began, ended) }

// AddBad counts n bad calls.
func (m *Meter) AddBad(o Outcome, n, began, ended int64) {
	// The count comes first, so that a sample never has the time of a call without its count.
	m.counts[o].Add(n)
	if first := m.first.Load(); first == 0 || began < first {
		m.first.CompareAndSwap(first, began)
	}
	// A flood of rejections would contend for an exact time.
	if ended-m.last.Load() >= int64(time.Millisecond) {
		m.last.Store(ended)
	}
}

// Blame notes whose call was bad. It does not wait for another caller: an estimate is not worth a queue.
func (m *Meter) Blame(label, value string) {
	if m.keysMu.TryWrite() {
		m.keys.Add(label, value, 1)
		m.keysMu.EndWrite()
	}
}

// Marked reports whether a call that began at this time may have been counted as waiting. If so it must call Leave.
func (m *Meter) Marked(began int64) bool { return began <= m.markedAt.Load() }

// Leave is told of a call that waits no more, after Totals has ceased to count it. It reports whether the call
// was overdue. The latency of a success goes toward what is usual.
func (m *Meter) Leave(began int64, latency time.Duration, succeeded bool) (overdue bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.hangs != nil && m.hangs.leave(began, latency, succeeded)
}

// Sample returns what has happened since the last one.
func (m *Meter) Sample(now int64, read func() Totals) Sample {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hangs == nil {
		m.hangs = &hangs{born: now}
	}
	// Marking before reading means that a race can only make a cohort too small, which invents no hang.
	mark := now-m.markedAt.Load() >= sampleEvery
	if mark {
		m.markedAt.Store(now)
	}
	s := Sample{At: now, First: m.first.Swap(0)}
	for o := range m.counts {
		if m.counts[o].Load() != 0 {
			s.Counts[o] = m.counts[o].Swap(0)
		}
	}
	// A slow call is in the totals first. Reading those last means that it is never seen the other way round.
	before := m.totals
	m.totals = read()
	quick := m.totals.Succeeded - before.Succeeded - s.Counts[Slow]
	s.Counts[Succeeded] = max(quick, 0)
	s.Mistaken = max(-quick, 0)
	s.Counts[Degraded] = m.totals.Degraded - before.Degraded
	if s.bad() > 0 {
		s.First = earliest(s.First, now)
		s.Last = max(m.last.Load(), s.First)
	} else {
		s.First = 0
	}
	m.keysMu.Read()
	s.Keys = m.keys
	m.keys = nil
	m.keysMu.EndRead()

	m.hangs.note(now, before, m.totals, mark)
	m.hang = m.hangs.judge(now, m.totals)
	s.Hang = m.hang
	return s
}

// Stuck reports whether several calls are overdue, however small a share of all calls they are.
func (m *Meter) Stuck(now int64) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.hangs != nil && m.hangs.overdueAt(now) >= enough
}

// Hang returns the calls that were overdue at the latest sample.
func (m *Meter) Hang() Hang {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.hang
}

// Learn takes the latencies of the latest calls for usual, unless they belong to the record, which may be nil.
func (m *Meter) Learn(now int64, r *Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hangs != nil {
		m.hangs.learn(now, r)
	}
}

// Usual returns the time within which nine calls in ten return, or zero if that is not known.
func (m *Meter) Usual() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hangs == nil || m.hangs.usual.total() == 0 {
		return 0
	}
	return max(m.hangs.usual.quantile(mostCalls), time.Second)
}

// Recall gives the meter what Usual returned in an earlier process.
func (m *Meter) Recall(usual time.Duration) {
	const weight = 100
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hangs == nil && usual > 0 {
		m.hangs = new(hangs)
		m.hangs.usual[bucketOf(usual)] = weight
	}
}
