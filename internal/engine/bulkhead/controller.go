package bulkhead

import (
	"math"
	"time"
)

// The phases of a controller. The middle two are the halves of a test.
type phase uint8

const (
	watching phase = iota
	holding
	refilling
	steered
)

const (
	// A limit ends once so many calls, over so many latencies, have not had to wait.
	calmCalls     = 32
	calmLatencies = 16
)

// A controller is an automatic limit. It rejects a call only on proof that this helps.
//
//	watching   there is no limit, and a [watch] looks for signs of a queue
//	holding    calls wait, to see whether latency falls: see [hold]
//	refilling  it did, and they are let go, to see whether it rises again: see [refill]
//	steered    it did, so a [steering] keeps the queue short, for as long as its [proof] lasts
//
// Two rules stand apart, since they need no latency: one for a [hang], and one for [rejections].
// The half that decides each call is in admission.go. This half moves from one phase to the next.
type controller struct {
	phase      phase
	why        reason
	graceUntil int64 // no call is shed for its wait before this

	watch      watch
	hold       hold
	refill     refill
	steering   steering
	hang       hang
	rejections rejections

	// Calls that were held in vain are let go gradually, or they would make a queue themselves.
	releasing bool
	release   pacer

	mean       float64       // of recent successes' latencies
	longest    time.Duration // among them
	throughput float64       // when the proof was last renewed
	demand     meter         // calls offered, since the last hold began

	calm   int // calls admitted since one had to wait
	calmAt int64

	// The limit is fractional, since thirty instances may share five workers.
	// The fraction is a slot that is open for that share of the time.
	credit   float64 // slot-nanoseconds that the limit has allowed and calls have not used
	credited int64   // up to when
	inFlight int64
}

func newController(now int64) *controller {
	c := &controller{credited: now}
	c.watch.served = newMeter(now)
	return c
}

// latency is how long a call takes, without a queue if there is one. It is 0 until that is known.
func (c *controller) latency() time.Duration {
	if c.phase == steered {
		return time.Duration(c.steering.base.mean)
	}
	return time.Duration(c.mean)
}

// proven reports whether calls may be shed.
func (c *controller) proven(now int64) bool {
	return c.phase == steered || c.rejections.cameBack || c.hang.proven(now, c.longest)
}

// lull is the time without a call having to wait after which what an overload taught is out of date.
func (c *controller) lull() int64 { return int64(max(rememberFor*c.latency(), time.Second)) }

// state says what the controller is doing, and why. It allows for a lull, which only the next call would notice.
func (c *controller) state(now int64, waiting bool) (State, reason) {
	r := &c.rejections
	switch {
	case c.hang.proven(now, c.longest):
		return Limiting, reason{cause: hung, calls: float64(c.hang.calls)}
	case c.hang.on:
		return Testing, reason{cause: silent, calls: float64(c.hang.calls)}
	case c.phase == watching && !r.limiting():
		return Open, c.why
	case !waiting && now-c.calmAt > c.lull():
		return Open, reason{cause: demandFell}
	case c.phase == steered:
		return Limiting, c.why
	case r.cameBack:
		return Limiting, reason{cause: limitEndedRejections, from: r.share, calls: math.Ceil(r.first)}
	case c.phase == watching:
		return Testing, reason{cause: rejecting, from: r.share}
	}
	return Testing, c.why
}

// leave takes the end of a call.
func (c *controller) leave(slot Slot, now, inFlight, paused int64, latency time.Duration, outcome Outcome) {
	c.accrue(now, inFlight)
	e := ending{id: slot.id, latency: float64(max(latency, 0) + resolution)}
	// A caller who left early says nothing, and nor does a failure, which may have come without any work.
	e.lost = outcome == TimedOut || outcome == Abandoned && latency > 2*c.latency()
	e.void = outcome != Succeeded && !e.lost
	if slot.measured {
		for _, calls := range c.samples() {
			calls.end(e)
		}
	}
	switch outcome {
	case Succeeded:
		c.succeeded(e.latency, now)
		c.rejections.accepted(now, latency, slot.ahead)
	case Overloaded:
		c.rejections.rejected(now, slot.ahead)
	case Failed, TimedOut, Abandoned, Unknown:
	}
	responded := outcome == Succeeded || outcome == Overloaded || outcome == Failed
	hangEnded := c.hang.end(responded, e.lost)
	if hangEnded {
		c.afterHang(e.latency, now)
	}
	if c.phase == watching && !e.void && slot.id != 0 {
		if why := c.watch.end(e, inFlight, paused, now); why != noCause {
			c.beginHold(why, now)
		}
	}
}

func (c *controller) succeeded(latency float64, now int64) {
	if c.mean == 0 {
		c.mean = latency
	}
	c.mean += (latency - c.mean) / 64
	c.longest = max(time.Duration(latency), c.longest-c.longest/256)
	c.watch.served.add(now)
	if c.phase == holding {
		c.hold.served(&c.watch)
	}
}

// samples returns all that may hold a call in flight.
func (c *controller) samples() [12]*sample {
	s, p := &c.steering, &c.steering.proof
	return [...]*sample{
		&c.watch.recent, &c.hold.before, &c.hold.best, &c.hold.round.sample, &c.refill.base, &c.refill.round.sample,
		&s.base.sample, &s.window.sample, &s.recent, &p.dip.calls, &p.spell.first, &p.spell.later,
	}
}

// pause stops or restarts the clock of a call that waits for its client.
func (c *controller) pause(id uint32, paused bool, now int64) {
	for _, calls := range c.samples() {
		calls.pause(id, paused, now)
	}
}

// update moves on to the next phase, if it is time.
func (c *controller) update(now, paused int64) {
	wasLimiting := c.rejections.limiting()
	c.rejections.update(now, c.latency())
	if c.rejections.limiting() != wasLimiting {
		c.calm, c.calmAt = 0, now
	}
	if wasLimiting && c.phase == watching {
		c.why = reason{cause: limitLeftRejections}
	}
	hangBegan := c.hang.update(now, paused)
	if hangBegan && c.phase == watching {
		c.demand = newMeter(now)
	}
	if c.hang.on {
		return
	}
	switch c.phase {
	case watching:
	case holding:
		c.updateHold(now)
	case refilling:
		c.updateRefill(now)
	case steered:
		c.updateSteering(now)
	}
}

func (c *controller) enter(next phase, why reason, now int64) {
	c.phase, c.why, c.releasing = next, why, false
	if next != steered {
		c.graceUntil = 0
	}
	c.calm, c.calmAt = 0, now
}

func (c *controller) open(why cause, now int64) {
	c.enter(watching, reason{cause: why}, now)
	c.watch.restart(0)
	c.steering.proof.lapsed = false
}

// beginRelease lets the waiting calls go somewhat faster than new ones come.
func (c *controller) beginRelease(now int64) {
	c.releasing = true
	c.release = pacer{gap: 1 / (refillGain * max(c.demand.rate(), c.hold.throughput)), next: now}
}

func (c *controller) beginHold(why cause, now int64) {
	w := &c.watch
	c.hold.begin(w, why, c.inFlight, now)
	c.demand = newMeter(now)
	from, to := w.risingSince().latency, w.rises[0].latency
	c.enter(holding, reason{cause: why, from: from, to: to, calls: float64(c.inFlight)}, now)
}

// afterHang takes the response that ends a hang. If that was slow, the hang may have been a queue
// that outlasted its callers, and to let all calls go at once would bring it back.
func (c *controller) afterHang(latency float64, now int64) {
	if c.phase == steered {
		return
	}
	usual, _ := c.watch.usualCalls().moments(now)
	if latency < 2*usual && (c.phase != holding || c.why.cause != latencyRose) {
		c.open(responded, now)
		c.beginRelease(now)
		return
	}
	if c.phase != holding {
		c.beginHold(timingOut, now)
	}
	c.hold.pace = probePace
	c.hold.descend(max(c.hold.peak, latency), now)
}

func (c *controller) updateHold(now int64) {
	h := &c.hold
	switch h.judge(c.demand.rate(), now) {
	case undecided:
	case foundNone:
		c.enter(watching, reason{cause: holdDidNotHelp, to: h.peak}, now)
		c.watch.acquit(h.peak)
		c.beginRelease(now)
	case foundQueue:
		s := start{base: h.best, throughput: h.throughput, demand: c.demand.rate()}
		s.borne = max(c.watch.borne, h.lately)
		s.latency, s.longestGap = max(h.best.median(now), h.usual, h.peak/16), h.peak
		c.refill.begin(s, now)
		c.enter(refilling, c.why, now)
	}
}

func (c *controller) updateRefill(now int64) {
	// Slow calls fill the workers slowly, so a queue may come long after the last call has had to wait.
	calm := c.calm >= calmCalls/2 && time.Duration(now-c.calmAt) > 2*c.longest
	switch {
	case calm && !c.refill.higher:
		c.open(caughtUp, now)
	case c.refill.judge(c.demand.rate(), now):
		c.beginSteering(now)
	}
}

// callersGiveUp says that calls are being lost while they wait. After latency has been seen to fall, that is
// enough: more waiting would save none of them, and those that do get a slot have no time left to use it.
func (c *controller) callersGiveUp(now int64) {
	if c.phase == refilling {
		c.beginSteering(now)
	}
	c.graceUntil = 0
}

// queueIsFull says that as many calls are waiting as ever should. If latency has risen again, that is enough too.
func (c *controller) queueIsFull(now int64) {
	if c.phase == steered || c.phase == refilling && c.refill.higher {
		c.callersGiveUp(now)
	}
}

func (c *controller) beginSteering(now int64) {
	r, s := &c.refill, &c.steering
	c.throughput = r.capacity()
	if r.mild { // a queue can come of chance, and then the calls that were held soon drain away
		c.graceUntil = now + holdTime(c.hold.peak)
	}
	s.begin(chooseBase(r.base, c.watch.usualCalls(), now), c.throughput, now)
	why := reason{cause: holdHelped, from: max(c.hold.peak, r.round.median(now)), to: s.base.median(now)}
	why.calls = math.Ceil(s.limit)
	c.enter(steered, why, now)
}

func (c *controller) updateSteering(now int64) {
	s := &c.steering
	if c.calm >= calmCalls && float64(now-c.calmAt) > calmLatencies*s.base.mean && s.queueIsEmpty() {
		c.open(demandFell, now)
		return
	}
	why := s.update(now)
	if s.proof.renewed == now {
		c.throughput = c.watch.served.rate()
	}
	if why == noCause {
		return
	}
	// The proof has lapsed, so the limit has to pass a test again.
	found := s.proof.found
	latency := found.median(now)
	c.hold.reopen(c.throughput, s.base.mean, latency, now)
	// Other instances may keep a queue, so the old base stands unless cuts have failed twice,
	// or latency is too steady for a queue.
	_, spread := found.moments(now)
	if s.proof.lapsed && why == cutsDidNotHelp || spread < sameWithin*sameWithin {
		c.watch.usuals = 0
	}
	s.proof.lapsed = true
	c.enter(holding, reason{cause: why, from: s.base.median(now), to: latency}, now)
}

func (c *controller) absorbs(now, inUse int64) bool {
	return c.rejections.absorbs(now, inUse, max(c.longest, c.latency()))
}
