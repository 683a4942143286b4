package bulkhead

import (
	"math"
	"time"
)

// This file is the half of the [controller] that decides each call.

// A request is a call that asks for a slot.
type request struct {
	kind

	rank     int  // how many kinds of call give way to it
	arriving bool // it has not waited
	crowded  bool // more are waiting behind it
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
	return c.phase == watching && !c.rejections.limiting() && !c.hang.on && !c.releasing
}

// measures reports whether the next call may go into a sample, and so needs its kind.
func (c *controller) measures() bool { return c.phase != watching || c.watch.wary() }

// wantsArrival reports whether the next call to arrive may pass those that wait.
func (c *controller) wantsArrival() bool { return c.phase == holding && c.hold.impartial }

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
		c.credit = min(max(credit, -3*latency), latency)
	}
	c.credited, c.inFlight = max(c.credited, now), inFlight
}

// noneWaiting ends a release, and lifts a limit that no call has reached for a long time.
func (c *controller) noneWaiting(now, paused int64) {
	c.releasing = false
	if c.hang.unanswered >= silentCalls { // nothing else would look, since no call ends
		c.update(now, paused)
	}
	if c.unlimited() || c.hang.on || now-c.calmAt <= c.lull() {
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
	if c.phase != steered || !c.steering.proof.dip.covers(now) {
		c.calm++
	}
	c.watch.sent++
	c.hang.send(now)
	if c.releasing {
		c.release.send(now, c.mean)
		// Callers who wait for each response showed less demand than they have, so the pace grows.
		c.release.gap *= 1 - min(c.release.gap/c.mean, 1)/16
	}
	slot := Slot{id: c.watch.sent, last: !c.unlimited(), queued: queued{ahead: r.rank > 0, measured: c.measures()}}
	if !slot.measured {
		return slot, true
	}
	switch call := (timing{kind: r.kind, id: slot.id, sent: now}); c.phase {
	case watching:
		c.watch.recent.add(call)
	case holding:
		c.hold.send(call)
	case refilling:
		c.refill.send(call)
	case steered:
		c.steering.send(call, c.inFlight, r.crowded && float64(c.inFlight+1) <= c.limit())
	}
	return slot, true
}

func (c *controller) fits(now int64, r request) (fits bool) {
	switch {
	case c.hang.on:
		fits = c.inFlight == 0 || now >= c.hang.nextProbe(c.longest)
	case c.releasing && now < c.release.next:
	case c.phase == holding:
		fits = c.hold.admits(c.inFlight, now, r.arriving)
	case c.phase == refilling:
		fits = c.refill.admits(c.inFlight, now, r.arriving) || now >= c.stallsAt()
	default:
		return c.fitsLimit(now, r.rank)
	}
	if !fits {
		c.calm, c.calmAt = 0, now
	}
	return fits
}

func (c *controller) fitsLimit(now int64, rank int) bool {
	limit, n := c.limit(), float64(c.inFlight+1)
	w, d := &c.steering.window, &c.steering.proof.dip
	dipping := c.phase == steered && d.covers(now)
	fits := n <= limit || n < limit+1 && c.credit >= 0
	if fits && (!dipping || !d.holds(now)) {
		return true
	}
	if !dipping {
		w.blocked = true
		c.calm, c.calmAt = 0, now
	}
	if rank > 0 {
		if n <= c.ceiling(rank) {
			return true
		}
		w.aheadBlocked = true
	}
	return c.inFlight > 0 && now >= c.stallsAt()
}

// stallsAt is when one more call is let through, if no slot has come free by then.
// The calls that hold the slots may never end, and only a new one can show that.
func (c *controller) stallsAt() int64 { return c.hang.last + int64(max(10*c.latency(), time.Second)) }

// opensAt returns when a waiting call may fit even if no call ends.
func (c *controller) opensAt(now int64) int64 {
	switch d := &c.steering.proof.dip; {
	case c.hang.on:
		return c.hang.nextProbe(c.longest)
	case c.releasing && now < c.release.next:
		return c.release.next
	case c.phase == holding:
		return c.hold.opensAt(now)
	case c.phase == refilling:
		return c.refill.opensAt(now)
	case c.phase == steered && d.holds(now):
		return min(d.pacer.next, d.end)
	case c.inFlight == 0:
		return now + int64(max(-c.credit, 0)/c.limit())
	}
	return c.stallsAt()
}
