package bulkhead

import (
	"math"
	"time"
)

// The phases of a controller.
type phase uint8

const (
	watching phase = iota
	holding
	steered
)

const (
	releaseGain = 1.4 // calls held in vain go this much faster than new ones come
	firstShare  = 0.9 // of the throughput that a hold saw, for the first limit
	suddenRise  = 1.3 // demand over the most that was served

	// A limit ends once so many calls, over so many latencies, have not had to wait.
	calmCalls     = 32
	calmLatencies = 16
)

// A controller is an automatic limit. It rejects a call only on proof that this helps.
//
//	watching  there is no limit; a [watch] looks for signs of a queue, and a [trial] checks weak ones
//	holding   calls wait, to see whether latency falls: see [hold]
//	steered   it did, so a [steering] keeps the queue short; calls are shed only while there is [proof]
//
// Two rules stand apart, since they need no latency: one for a [hang], and one for [rejections].
// The half that decides each call is in admission.go. This half moves from one phase to the next.
type controller struct {
	phase phase
	why   reason

	watch      watch
	trial      trial
	hold       hold
	steering   steering
	pulse      pulse
	hang       hang
	rejections rejections

	// Calls that were held in vain are let go gradually, or they would make a queue themselves.
	releasing      bool
	release        pacer
	releaseLatency float64

	mean    float64       // of recent successes' latencies
	longest time.Duration // among them
	demand  meter         // calls offered, since the last test began

	skipped int // calls of slow keys in a row that were not measured
	calm    int // calls admitted since one had to wait
	calmAt  int64

	// The limit is fractional, since thirty instances may share five workers.
	// The fraction is a slot that is open for that share of the time.
	credit   float64 // slot-nanoseconds that the limit has allowed and calls have not used
	credited int64   // up to when
	inFlight int64
}

func newController(now int64) *controller {
	c := &controller{credited: now}
	c.watch.served = newMeter(now)
	c.watch.earlier, c.watch.lately = tally{at: now}, tally{at: now}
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
	return c.phase == steered && c.steering.proof.proven || c.rejections.cameBack || c.hang.proven(now, c.longest)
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
	case c.phase == steered && c.steering.proof.proven:
		return Limiting, c.steering.proof.evidence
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
	e.lost = outcome == TimedOut || outcome == Abandoned && latency > min(2*c.latency(), c.longest)
	e.lost = e.lost && !c.isStray(e, now)
	e.void = outcome != Succeeded && !e.lost
	responded := outcome == Succeeded || outcome == Overloaded || outcome == Failed
	if responded {
		c.pulse.beat(e, c.mean, float64(c.longest), now)
	}
	if slot.measured {
		for _, calls := range c.samples() {
			calls.end(e)
		}
	}
	switch outcome {
	case Succeeded:
		c.succeeded(e, now)
		c.rejections.accepted(now, latency, slot.ahead)
	case Overloaded:
		c.rejections.rejected(now, slot.ahead)
	case Failed, TimedOut, Abandoned, Unknown:
	}
	hangEnded := c.hang.end(responded, e.lost)
	if hangEnded {
		c.afterHang(e.latency, now)
	}
	if c.phase == watching && !e.void && slot.id != 0 {
		if why := c.watch.end(e, inFlight, paused, now); why != noCause && !c.pulse.misleads() {
			c.beginHold(why, now)
		}
	}
}

// isStray takes a call that was lost, and reports whether the [pulse] shows it to be its endpoint's own affair.
func (c *controller) isStray(e ending, now int64) bool {
	if c.phase == watching && !c.hang.on {
		return c.pulse.lose(e, now)
	}
	// A silence may now be of the limit's own making, and slow responses are no news.
	return c.pulse.overtook(e.id) && !c.pulse.slowing.isClear() && c.pulse.latency < slowedFactor*float64(c.latency())
}

func (c *controller) succeeded(e ending, now int64) {
	latency := e.latency
	if c.mean == 0 {
		c.mean = latency
	}
	c.mean += (latency - c.mean) / 64
	c.longest = max(time.Duration(latency), c.longest-c.longest/256)
	c.watch.served.add(now)
	c.watch.jitter.take(latency, now)
	if c.phase == holding {
		c.hold.served(e, c.watch.served.now, now)
	}
}

// samples returns all that may hold a call in flight.
func (c *controller) samples() [12]*sample {
	s, p := &c.steering, &c.steering.proof
	return [...]*sample{
		&c.watch.recent, &c.trial.dip.calls, &c.hold.before, &c.hold.round.sample,
		&s.base.sample, &s.window.sample, &s.recent, &p.dip.calls, &p.bump.calls, &p.low, &p.spell.first, &p.spell.later,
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
	if c.testsPauses(now) {
		c.acquit(now)
	}
	switch c.phase {
	case watching:
		c.updateTrial(now)
	case holding:
		c.updateHold(now)
	case steered:
		c.updateSteering(now)
	}
}

// testsPauses reports whether a test that has proved nothing yet began on a surge that pauses have since explained.
func (c *controller) testsPauses(now int64) bool {
	p := &c.steering.proof
	testing := c.phase == holding || c.phase == steered && !p.proven && !p.lapsed
	return testing && c.why.cause == surging && c.watch.jitter.explains(c.hold.first, now)
}

func (c *controller) enter(next phase, why reason, now int64) {
	c.phase, c.why, c.releasing = next, why, false
	c.trial.planned, c.trial.dipping = false, false
	c.calm, c.calmAt = 0, now
}

func (c *controller) open(why cause, now int64) {
	c.enter(watching, reason{cause: why}, now)
	c.watch.restart()
}

// beginRelease lets the waiting calls go somewhat faster than new ones come.
func (c *controller) beginRelease(rate, latency float64, now int64) {
	c.releasing, c.releaseLatency = true, latency
	c.release = pacer{gap: min(1/(releaseGain*rate), latency/4), next: now}
	c.calmAt = now
}

func (c *controller) beginHold(why cause, now int64) {
	w := &c.watch
	losing := why == timingOut
	if losing && c.pulse.slowing.isClear() { // that is no hang, so a quick probe will show a queue
		why, w.since.latency = latencyRose, c.pulse.slowing.from
	}
	c.hold.begin(w, why, c.inFlight, now)
	c.hold.losing = losing
	c.demand = newMeter(now)
	from, to := w.since.latency, w.last.latency
	c.enter(holding, reason{cause: why, from: from, to: to, calls: float64(c.inFlight)}, now)
}

// afterHang takes the response that ends a hang. If that was slow, the hang may have been a queue
// that outlasted its callers, and to let all calls go at once would bring it back.
func (c *controller) afterHang(latency float64, now int64) {
	if c.phase == steered {
		return
	}
	usual, _ := c.watch.usualCalls().moments(now)
	if latency < 2*usual && (c.phase != holding || c.why.cause == timingOut) {
		c.open(responded, now)
		c.beginRelease(c.demand.rate(), latency, now)
		return
	}
	if c.phase != holding {
		c.watch.since, c.watch.last = rise{served: c.watch.served.older}, rise{latency: latency}
		c.beginHold(timingOut, now)
	}
	c.hold.began, c.hold.probing = now, true
	c.hold.peak = max(c.hold.peak, latency)
	c.hold.round.restart(minRound)
}

func (c *controller) updateTrial(now int64) {
	t, w := &c.trial, &c.watch
	t.dipping = t.planned && t.dip.covers(now)
	switch {
	case !t.planned && w.raised && !c.pulse.misleads():
		t.plan(w, now)
		c.demand = newMeter(now)
		return
	case !t.planned:
		return
	case now < t.dip.start:
		t.revise(w, now)
		return
	case now >= t.dip.end && !t.released:
		t.released = true
		offered := c.demand.now.calls / float64(t.dip.end-t.dip.start)
		c.beginRelease(max(w.rate, offered), t.latency, now)
	}
	switch t.judge(w.recent, now) {
	case undecided:
	case foundNone:
		w.acquit(w.reading)
	case foundQueue:
		w.since, w.last = rise{served: t.since, latency: w.ordinary}, rise{latency: w.recent.median(now)}
		c.beginHold(latencyRose, now)
	}
}

func (c *controller) updateHold(now int64) {
	switch c.hold.judge(c.demand.rate(), now) {
	case undecided:
	case foundNone:
		c.acquit(now)
	case foundQueue:
		c.beginSteering(now)
	}
}

func (c *controller) beginSteering(now int64) {
	h, s, usual := &c.hold, &c.steering, c.watch.usualCalls()
	s.begin(h.base(usual, now), firstShare*h.drain.throughput, now)
	s.base.raised = len(usual) == 0 || s.base.mean > clearly*h.usual
	if !h.losing { // the calls still in flight are slow ones, which need room too
		s.limit = max(s.limit, float64(c.inFlight-minHeadroom))
	}
	s.proof.sudden = c.demand.rate() > suddenRise*max(h.drain.throughput, c.watch.borne)
	s.proof.peak, s.proof.peakKind = h.floor, h.before.commonKind()
	if h.patient {
		s.proof.sawFall(h.peak, h.round.median(now))
	}
	c.enter(steered, c.why, now)
}

// acquit follows a hold that found no queue.
func (c *controller) acquit(now int64) {
	h := &c.hold
	c.enter(watching, reason{cause: holdDidNotHelp, to: h.peak}, now)
	if h.flatTop {
		c.watch.surge.pause()
	} else {
		c.watch.acquit(h.peak)
	}
	rate := h.drain.throughput
	if !h.patient {
		rate = max(rate, c.demand.rate())
	}
	c.beginRelease(rate, h.peak, now)
}

// callersGiveUp says that calls are being lost while they wait. After latency has been seen to fall, that is
// enough: more waiting would save none of them, and those that do get a slot have no time left to use it.
func (c *controller) callersGiveUp(now int64) {
	if p := &c.steering.proof; c.phase == steered && p.fell && !p.proven {
		p.prove(c.steering.limit, now)
	}
}

func (c *controller) updateSteering(now int64) {
	s := &c.steering
	if c.calm >= calmCalls && float64(now-c.calmAt) > calmLatencies*s.base.mean && s.queueIsEmpty() {
		c.open(demandFell, now)
		c.watch.acquit(s.recent.median(now))
		return
	}
	if why := s.update(now); why == holdDidNotHelp {
		c.acquit(now)
	} else if why != noCause {
		c.why = reason{cause: why, to: s.recent.median(now)}
	}
}

func (c *controller) absorbs(now, inUse int64) bool {
	return c.rejections.absorbs(now, inUse, max(c.longest, c.latency()))
}
