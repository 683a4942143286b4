package bulkhead

import (
	"context"
	"errors"
	"math"
	"time"
)

// askAgainAfter is how soon, at the earliest, a call that has waited its time asks again whether it may be shed.
const askAgainAfter = 100 * time.Millisecond

// rememberFor is for how many latencies calls that were held back still count as giving way.
// An instance with little traffic often has none of them waiting.
const rememberFor = 64

// dispatch updates the limit, then admits or sheds waiting calls. The lock is held throughout this file.
func (b *Bulkhead) dispatch(now int64) {
	if b.auto != nil {
		if b.queue.len >= DefaultQueue {
			b.auto.callersGiveUp(now)
		}
		b.tellOfSlowKeys(now)
		b.auto.update(now, b.paused.Load())
		b.report(now)
	}
	for class := 0; b.queue.shared.waiting > 0 && class < classes; class++ {
		b.expire(&b.queue.shared.lines[class], now)
	}
	for b.queue.len > 0 {
		l := b.queue.first()
		if b.expire(l, now) {
			continue
		}
		w := b.next(l, now)
		r := request{kind: kind{class: l.class}, rank: b.rank(l, now), tolerated: b.tolerated(w, now)}
		slot, ok := b.admit(now, l.key, r)
		if !ok && !b.admitPastLimit(w, now) {
			break
		}
		if !slot.last {
			b.lenders.Add(1)
		}
		slot.last = true
		slot.waited = time.Duration(now-w.since) > b.usual()
		slot.class = uint8(l.class) //nolint:gosec // under classes
		b.scheduler.join(w)
		b.queue.finish(w, now, slot, nil)
	}
	for b.queue.len > b.room(now) {
		b.reject(b.queue.last().last(), now, ErrFull)
	}
	if b.auto != nil && b.queue.len > 0 && b.batcher.state == Open { // otherwise the next batch dispatches
		b.wakeBy(now, max(b.auto.opensAt(now), now+1))
	}
	if b.auto != nil || b.fair || b.queue.len > 0 {
		b.fastLimit.Store(0)
	} else {
		b.fastLimit.Store(int64(b.max))
	}
}

// mayShed reports whether calls may be rejected. Under an automatic limit that takes proof.
func (b *Bulkhead) mayShed(now int64) bool {
	return b.auto == nil || b.auto.proven(now) || b.batcher.state == Limiting
}

// next picks the call of l to admit. If callers give up and none may be shed yet, the first have no time left to
// use a slot, so the last go first. Not so under a limit that only rejections called for: its backlog soon drains.
func (b *Bulkhead) next(l *line, now int64) *waiter {
	losing := l.beingShed() || now < b.keyShed[l.class]
	if losing && !l.ranked && !b.mayShed(now) && (b.auto.phase != watching || b.auto.hang.on) {
		return l.last()
	}
	return l.first()
}

// room is how many calls may wait. Calls held without proof would otherwise be running, which is no cheaper.
func (b *Bulkhead) room(now int64) int {
	if b.mayShed(now) {
		return b.maxQueue
	}
	return math.MaxInt
}

// wakeBy sees to a dispatch at the given time, if there is one, when a slot opens without any call ending.
func (b *Bulkhead) wakeBy(now, at int64) {
	if at == 0 || b.wakeAt != 0 && b.wakeAt <= at {
		return
	}
	b.wakeAt = at
	b.after(time.Duration(at-now), func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.wakeAt == at {
			b.wakeAt = 0
			b.dispatch(b.clock())
		}
	})
}

// rank counts the kinds of call that give way to those of l: lower classes, and a key that is slow or being shed.
func (b *Bulkhead) rank(l *line, now int64) (rank int) {
	for _, until := range b.heldBack[:l.class] {
		if now < until {
			rank++
		}
	}
	// One slow call may have met a queue, so its key gets another try.
	if !b.fair || l.key.slowAgain || l.key.slow && l.key.running > 0 {
		return rank
	}
	starved := l.key.running == 0 && !l.beingShed()
	if b.queue.slowKeys > 0 || starved && (now < b.keyShed[l.class] || b.queue.last().key.held() > l.key.held()+1) {
		rank++
	}
	return rank
}

// admitNew takes a slot for a call that has just arrived, unless others are waiting.
func (b *Bulkhead) admitNew(ctx context.Context, now int64, key string, priority PriorityFunc) (Slot, bool) {
	if b.queue.len > 0 && (b.auto == nil || !b.auto.wantsArrival()) {
		return Slot{}, false
	}
	k := b.queue.key(key)
	r := request{arriving: true}
	if b.auto != nil && b.queue.len == 0 {
		b.auto.noneWaiting(now, b.paused.Load())
		b.report(now)
	}
	if b.auto != nil && b.auto.measures() {
		r.class = classOf(priority(ctx))
	}
	slot, ok := b.admit(now, k, r)
	if !ok {
		b.queue.forget(k)
		return Slot{}, false
	}
	if b.auto != nil {
		b.auto.offer(now)
		b.batcher.offer()
	}
	if b.queue.len == 0 {
		k.drained()
	}
	if b.fair || key != "" {
		slot.key = k
		b.queue.count(k, 1, 0)
	}
	return slot, true
}

// admit takes a slot for a call of k, if there is one.
func (b *Bulkhead) admit(now int64, k *keyState, r request) (Slot, bool) {
	if b.auto == nil {
		return b.take(int64(b.max))
	}
	if !b.batcher.allows() {
		return Slot{}, false
	}
	r.crowded, r.slow = b.queue.len > 1, k.slow
	if b.queue.len > 0 && !k.slow && b.queue.last().key.slow {
		r.beside = b.queue.last().key.running
	}
	slot, ok := b.auto.admit(now, b.inFlight(), r)
	if !ok {
		return Slot{}, false
	}
	if slot.last {
		b.lenders.Add(1)
	}
	b.batcher.start()
	b.inUse.Add(1)
	return slot, true
}

func (b *Bulkhead) reject(w *waiter, now int64, err error) {
	if !errors.Is(err, context.Canceled) {
		b.shedUntil = now + int64(sheddingFor)
	}
	if w.line.beingShed() {
		if b.auto != nil {
			b.auto.callersGiveUp(now)
		}
		w.line.shedUntil = now + int64(sheddingFor)
		b.keyShed[w.line.class] = now + rememberFor*int64(b.usual())
	}
	b.queue.finish(w, now, Slot{}, err)
}

// usual is how long a call takes, or 0 until that is known.
func (b *Bulkhead) usual() time.Duration {
	if b.auto != nil {
		return b.auto.latency()
	}
	return b.holdTimes.mean
}
