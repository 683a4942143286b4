package bulkhead

import (
	"math"
	"time"
)

// This file is the half of the [controller] that decides each call.

// mostDebt bounds by how many slot-latencies calls that went past the limit hold back later ones.
const mostDebt = 3

// A request is a call that asks for a slot.
type request struct {
	kind

	rank     int  // how many kinds of call give way to it
	arriving bool // it has not waited
	probe    bool // of its path, in a hang
	crowded  bool // more are waiting behind it
	slow     bool // its key's calls are slow in themselves
	beside   int  // the calls in flight of such a key, which must not take its room

	tolerated time.Duration // the latency up to which it may pass the limit
}

// limit is the average number of calls at once, outside dips and tests. It is infinite while there is none.
func (c *controller) limit() float64 {
	limit := math.Inf(1)
	if c.phase == steered {
		limit = c.steering.limit
	}
	if c.rejections.limiting() {
		return min(limit, c.rejections.limit)
	}
	return limit
}

// ceiling is the limit for calls that go ahead of others, which then make the room.
func (c *controller) ceiling(rank int) float64 {
	ceiling := math.Inf(1)
	if c.phase == steered {
		ceiling = c.steering.ceiling()
		ceiling += float64(rank-1) * max(1, ceiling/10)
	}
	if c.rejections.limiting() {
		return min(ceiling, c.rejections.ceiling())
	}
	return ceiling
}

// unlimited reports whether any call is admitted.
func (c *controller) unlimited() bool {
	return c.phase == watching && !c.trial.dipping && !c.rejections.limiting() && !c.hang.on && !c.releasing
}

// measures reports whether the next call may go into a sample, and so needs its kind.
func (c *controller) measures() bool { return c.phase != watching || c.trial.planned || c.watch.wary() }

// wantsArrival reports whether the next call to arrive may pass those that wait.
func (c *controller) wantsArrival() bool { return c.hang.on }

// offer counts a call that has arrived.
func (c *controller) offer(now int64) {
	if !c.unlimited() {
		c.demand.add(now)
	}
}

// accrue brings the credit up to now. It is bounded, so that neither a lull nor a hang is made up for later.
func (c *controller) accrue(now, inFlight int64) {
	if now > c.credited && !c.unlimited() {
		latency := float64(c.latency())
		credit := c.credit + (c.limit()-float64(c.inFlight))*float64(now-c.credited)
		if s := &c.steering; c.phase == steered {
			d, b := &s.proof.dip, &s.proof.bump
			credit -= (c.limit() - s.dipLimit(c.limit())) * overlap(c.credited, now, d.start, d.end)
			credit += c.limit() * (b.factor - 1) * overlap(c.credited, now, b.start, b.until)
		}
		c.credit = min(max(credit, -max(mostDebt*latency, c.steering.lag)), latency)
	}
	c.credited, c.inFlight = max(c.credited, now), inFlight
}

// noneWaiting ends a release, and lifts a limit that no call has reached for a long time.
func (c *controller) noneWaiting(now, paused int64) {
	c.releasing = false
	if c.hang.unanswered >= silentCalls || c.trial.planned { // nothing else would look, unless a call ends
		c.update(now, paused)
		c.releasing = false
	}
	busy := c.trial.dipping || c.hang.on || c.phase == steered && c.calm >= calmCalls
	if c.unlimited() || busy || now-c.calmAt <= c.lull() {
		return
	}
	c.open(demandFell, now)
	c.rejections.lift()
}

// admit decides a call that would join inFlight others.
func (c *controller) admit(now, inFlight int64, r request) (Slot, bool) {
	c.accrue(now, inFlight)
	if !c.unlimited() && !c.fits(now, r) {
		return Slot{}, false
	}
	c.inFlight++
	if !c.dipping(now) {
		c.calm++
	}
	c.watch.sent++
	c.hang.send(now)
	if c.releasing {
		c.release.send(now, c.mean)
		// Callers who wait for each response showed less demand than they have, so the pace grows.
		c.release.gap *= 1 - min(c.release.gap/c.releaseLatency, 1)/4
	}
	c.skipped++
	if !r.slow || c.skipped > batchSize { // if no other key has calls, a few must do
		c.skipped = 0
	}
	slot := Slot{id: c.watch.sent, last: !c.unlimited(), queued: queued{ahead: r.rank > 0, measured: c.measures()}}
	if c.phase == watching && !c.pulse.misleads() && c.watch.overdue(c.inFlight, now) {
		c.beginHold(surging, now)
		return slot, true
	}
	if !slot.measured {
		return slot, true
	}
	switch call := (timing{kind: r.kind, id: slot.id, sent: now}); c.phase {
	case watching:
		if !c.trial.planned || now < c.trial.dip.start {
			c.watch.recent.add(call)
		} else {
			c.trial.send(call)
		}
	case holding:
		c.hold.send(call)
	case steered:
		if c.skipped == 0 {
			c.steering.send(call, c.inFlight, r.crowded && float64(c.inFlight+1) <= c.limit())
		}
	}
	return slot, true
}

func (c *controller) fits(now int64, r request) (fits bool) {
	switch {
	case c.hang.on:
		fits = r.probe || r.arriving && c.inFlight == 0 || now >= c.hang.nextProbe(c.longest, r.arriving)
	case r.tolerated > 0 && c.staysWithin(r.tolerated, now):
		return true
	case c.releasing && now < c.release.next, c.trial.holds(now):
	case c.phase == holding:
		fits = c.hold.admits(c.inFlight, now, r.rank)
	default:
		return c.fitsLimit(now, r.rank, r.beside)
	}
	if !fits {
		c.calm, c.calmAt = 0, now
	}
	return fits
}

func (c *controller) fitsLimit(now int64, rank, beside int) bool {
	limit, n := c.limit(), float64(c.inFlight+1)
	s := &c.steering
	w, dipping := &s.window, c.dipping(now)
	if dipping {
		limit = s.dipLimit(limit)
	}
	if c.phase == steered && s.proof.bump.covers(now) {
		limit *= s.proof.bump.factor
	}
	if n <= limit || n < limit+1 && c.credit >= 0 {
		return true
	}
	if !dipping {
		w.blocked = true
		c.calm, c.calmAt = 0, now
	}
	if rank > 0 {
		if n <= c.ceiling(rank)+max(limit-c.limit(), 0)+float64(beside) {
			w.aheadPassed = true
			return true
		}
		w.aheadBlocked = true
	}
	return c.inFlight > 0 && now >= c.stallsAt()
}

func (c *controller) dipping(now int64) bool {
	return c.phase == steered && c.steering.proof.dip.covers(now)
}

// stallsAt is when one more call is let through, if no slot has come free by then.
// The calls that hold the slots may never end, and only a new one can show that.
func (c *controller) stallsAt() int64 { return c.hang.last + int64(max(10*c.latency(), time.Second)) }

// opensAt returns when a waiting call may fit even if no call ends.
func (c *controller) opensAt(now int64) int64 {
	switch {
	case c.hang.on:
		return c.hang.nextProbe(c.longest, false)
	case c.releasing && now < c.release.next:
		return c.release.next
	case c.trial.holds(now):
		return min(c.trial.pacer.next, c.trial.dip.end)
	case c.phase == holding:
		return c.hold.opensAt(now)
	case c.dipping(now) && c.inFlight > 0:
		return c.steering.proof.dip.end
	case c.inFlight == 0:
		return now + int64(max(-c.credit, 0)/c.limit()) + int64(time.Microsecond)
	}
	return c.stallsAt()
}
