package limit

import (
	"sync/atomic"
	"time"
)

const (
	countBits      = 10
	countMask      = 1<<countBits - 1
	fastPathClosed = -1      // its count reads as full, so no call passes
	fastPathRange  = 1 << 51 // for each of the time and the debt in a fast path's word
)

// A fast path lets calls through a shared token bucket with one atomic step in place
// of the lock's two. While it is open, its word stands for the state: it holds
// when the debt will be paid, in the debt's units, above a count of calls.
//
// It only admits, and only from the upper half of the bucket. Anything else
// takes the lock, shuts the fast path and works on the state.
type fastPath struct {
	spec                *Spec
	base, until         int64 // the times that the word can express
	permit, drain, room int64

	_    [64]byte // the fields above are only read
	word atomic.Int64
}

func (l *fastPath) take(cost, now int64) bool {
	if now < l.base || now >= l.until {
		return false
	}
	at := (now - l.base) * l.drain
	for {
		word := l.word.Load()
		paid := max(word>>countBits, at) + cost*l.permit
		if word&countMask == countMask || paid-at > l.room {
			return false
		}
		if l.word.CompareAndSwap(word, paid<<countBits|word&countMask+1) {
			return true
		}
	}
}

// count returns the calls that the fast path has not yet passed on to its shard.
func (l *fastPath) count() int64 {
	if l == nil {
		return 0
	}
	return max(l.word.Load(), 0) & countMask
}

// openFastPath lets the next calls skip the lock, which is held, if the shared state is fit for that.
func (t *Table) openFastPath() {
	c, l := &t.sharedState, t.fast.Load()
	s := c.spec
	room := float64(s.Burst/2) * s.Permit
	if s.Kind != TokenBucket || s.Temporary || c.used >= room || room > fastPathRange || s.Drain > fastPathRange/float64(time.Second) {
		return
	}
	if l == nil || l.spec != s || c.at >= l.until {
		l = &fastPath{spec: s, base: c.at, permit: int64(s.Permit), drain: int64(s.Drain), room: int64(room)}
		l.until = l.base + fastPathRange/l.drain
	}
	l.word.Store(((c.at-l.base)*l.drain + int64(c.used)) << countBits)
	t.fast.Store(l)
}

// closeFastPath returns the shared state, with all that went through the fast path. The lock is held.
func (t *Table) closeFastPath() *keyState {
	t.spent.erase()
	c, l := &t.sharedState, t.fast.Load()
	if l == nil || l.word.Load() == fastPathClosed {
		return c
	}
	word := l.word.Swap(fastPathClosed)
	t.shared.admitted += word & countMask
	if ch := t.shared.changeOf(c); ch != nil {
		ch.net += word & countMask // the fast path keeps no costs, and each is at least 1
	}
	// The fast path keeps no time, but the debt was within its room at its latest
	// call. Dating the state no earlier keeps a late timestamp from seeing more.
	paid := word >> countBits
	c.at = max(c.at, l.base+(paid-l.room+l.drain-1)/l.drain)
	c.used = float64(max(paid-(c.at-l.base)*l.drain, 0))
	return c
}
