package bulkhead

import "math"

const (
	leastLimit  = 0.05 // of one slot
	minHeadroom = 2
	minWindow   = 4   // calls, unless the limit is lower
	gain        = 0.6 // the share of an error that one precise window corrects
	patience    = 3   // latencies for which a window waits for its last few calls

	idleWindows = 3 // in a row without a queue, after which the limit's steps double

	// A call's excess counts up to so many times the tolerance. If latency is even, none is slow by chance.
	unevenClip, evenClip = 2, 5
)

// A steering holds the dependency's queue short, once a test has shown that there is one.
//
// Up to its capacity a dependency responds in its base latency. Past it, by Little's law, latency
// grows in proportion to the calls in flight. So, as in TCP Vegas, the limit is scaled until latency
// is just above the base. Instances that share the dependency see the same queue, and act alike.
type steering struct {
	limit    float64
	headroom float64 // above the limit, for calls that go ahead of others
	share    float64 // the first limit

	// Behind a waiting room, the limit is not cut below the first. Visitors take their steps in waves, so
	// latency rises with no queue when a costly step is due, and the room holds a real overload back.
	keepsShare bool

	// Behind other services, it is cut gently in a lull. They would take the wait for a queue, cut their
	// own limits and so cause more lulls, until most of the capacity is idle.
	cutsGently bool

	// Beside a slow key, a change of the limit takes as long to show as one of that key's calls.
	lag float64

	callsDiffer bool // one has overtaken another, so some are quick by chance

	base   base
	window window
	recent sample  // the calls of the last windows
	trend  float64 // their excess
	idle   float64 // windows in a row in which the limit left the dependency short of calls

	proof proof
}

// A window is a run of calls that were sent under one limit, and span one latency. It is read when they have
// ended, so that the limit is not blamed for the queue that an earlier one built.
type window struct {
	sample

	offered  int
	inFlight float64 // on average
	full     bool
	// A call found no slot; one that goes ahead of others passed the limit; one of those found no slot either.
	blocked, aheadPassed, aheadBlocked bool
}

func (s *steering) begin(calls sample, throughput float64, now int64) {
	s.base.set(calls, now)
	s.limit = max(throughput*s.base.mean, leastLimit)
	s.headroom, s.share, s.trend, s.idle = s.limit/4, s.limit, 0, 0
	s.callsDiffer = false
	s.window = window{sample: s.window.sample[:0]}
	s.recent.clear()
	s.proof.restart(now)
}

// rebase takes calls that show the base to be wrong. There may be a queue in them too.
func (s *steering) rebase(calls sample, now int64) {
	s.base.set(calls, now)
	s.recent.clear()
	s.proof.doubt()
}

// raiseBase takes calls whose latency no cut has brought down, and undoes the cuts. It takes new proof to shed again.
func (s *steering) raiseBase(calls sample, now int64) {
	s.limit = max(s.limit, s.proof.spell.limit)
	s.base.set(calls, now)
	s.base.raised = true
	s.recent.clear()
	s.trend = s.empty() / 2
	s.proof.lapsed = true
	s.proof.restart(now)
}

// learn improves the base with the calls of a dip, and reports whether they show a new one. Any dip can
// do that, but only one that all instances made is added to the base, since another may have met their queue.
func (s *steering) learn(dipped sample, joint bool, now int64) (shown bool) {
	b := &s.base
	mixed, even := dipped.mixed(overtaking*b.mean, now), b.sample.even(now)
	mayRise := s.lag == 0 // no dip outlasts a slow key's calls
	switch {
	case mayRise && mixed && (even || len(b.sample) < thinBase) && dipped.quick(now) < s.target():
		// Calls differ, so those of the base were alike or quick by chance.
		b.addUpTo(baseSize, dipped...)
	case b.beatenBy(dipped, now):
		s.rebase(dipped, now)
		return true
	case mayRise && !mixed && b.even() && s.proof.age(s, now) > 0.5 && len(dipped.quickest(now)) >= minRound:
		// No call has been as fast as the base for a while, and the quickest ones agree on another.
		if dipped.fastest(now) > s.target() {
			s.limit = max(s.limit, s.proof.spell.limit)
		}
		s.rebase(dipped.quickest(now), now)
		return true
	case even && dipped.quantile(0.99, now) > moved*b.mean, b.even() && dipped.running() > 0: // some met a queue
	case (joint || !even && len(b.sample) < baseSize) && b.faster(dipped, sameWithin*b.mean, sameKind, now) < likely:
		b.addUpTo(baseSize, dipped...)
	}
	return false
}

// dipLimit is the limit in a [dip], given that outside it.
func (s *steering) dipLimit(limit float64) float64 {
	return limit * dipDepth * s.base.mean / s.target()
}

// floor is how far the limit may be cut.
func (s *steering) floor() float64 {
	least := max(s.proof.spell.floor(), leastLimit)
	if s.keepsShare {
		return max(least, s.share)
	}
	return least
}

// ceiling is the limit for calls that go ahead of others.
func (s *steering) ceiling() float64 { return math.Ceil(s.limit) + max(s.headroom, minHeadroom) }

// tolerance is the rise above the base that the limit is steered to.
func (s *steering) tolerance() float64 {
	return s.base.tolerance(s.limit)*s.proof.leeway + s.base.doubt()
}

// empty is the excess with no queue at all.
func (s *steering) empty() float64 { return 1/(1+s.tolerance()) - 1 }

func (s *steering) queueIsEmpty() bool { return s.trend < s.empty()*(1-0.5/s.proof.leeway) }

func (s *steering) target() float64 { return s.base.mean * (1 + s.tolerance()) }

// strictTarget allows for no doubt.
func (s *steering) strictTarget() float64 { return s.base.mean * (1 + s.base.tolerance(s.limit)) }

// aboveBase reports whether the last calls have met a queue. Workers that take equally long may be in step,
// and then a short queue delays a few calls by up to a latency, and most not at all.
func (s *steering) aboveBase(now int64) bool {
	if s.base.sample.even(now) && s.recent.quantile(0.99, now) < 2*s.target() {
		if mean, _ := s.recent.moments(now); mean > s.strictTarget() {
			return true
		}
	}
	return s.base.faster(s.recent, sameWithin*s.base.median(now), sameKind, now) >= probable
}

// aboveTarget reports whether there are enough calls to show a latency that the limit does not account for.
func (s *steering) aboveTarget(calls sample, now int64) bool {
	mean, _ := calls.moments(now)
	if len(calls) >= 2*minWindow && calls.even(now) {
		return mean > s.target()
	}
	return len(calls) >= sampleSize/2 && mean > max(lapseAbove*s.strictTarget(), s.target())
}

// send takes an admitted call. Filling says that the limit has just risen, and the new slots are not yet taken.
func (s *steering) send(call timing, inFlight int64, filling bool) {
	w := &s.window
	s.proof.calls++
	if s.proof.bump.send(call) || s.proof.dip.send(call) || w.full || filling {
		return
	}
	w.offered++
	if w.offered%int(1+s.limit/sampleSize) != 0 {
		return
	}
	w.add(call)
	n := float64(len(w.sample))
	w.inFlight += (float64(inFlight) - w.inFlight) / n
	spans := float64(call.sent-w.sample[0].sent) >= s.base.mean-float64(resolution)
	w.full = n == sampleSize || spans && n >= min(s.limit, minWindow)
}

// ready reports whether enough of the calls have ended, or have had the time to.
func (s *steering) ready(calls sample, now int64) bool {
	if calls.running() == 0 {
		return true
	}
	age := float64(now - calls.lastSent())
	return age > patience*s.base.mean && (calls.mostlyEnded() && age > patience*s.target() || age > 100*s.base.mean)
}

// update moves the limit if a window is ready. It returns the reason why the proof has lapsed, if it has.
func (s *steering) update(now int64) cause {
	s.proof.update(s, now)
	w := &s.window
	if !w.full || !s.ready(w.sample, now) {
		return noCause
	}
	defer func() { *w = window{sample: w.sample[:0]} }()
	if len(w.sample) == 0 {
		return noCause
	}
	excess, compared := s.read(now)
	if crowdedOut := s.steerHeadroom(excess, compared); !crowdedOut || excess <= 0 {
		s.steerLimit(excess, compared, now)
	}
	return s.proof.afterWindow(s, excess, now)
}

// read returns by what share the window's latency is above the target, and how many calls that rests on.
func (s *steering) read(now int64) (excess, compared float64) {
	calls := s.window.sample
	s.recent.add(calls...)
	if len(s.base.sample) == 0 || s.base.beatenBy(s.recent, now) {
		if last := s.recent.last(evenRun); last.even(now) {
			s.rebase(last, now)
		} else {
			s.rebase(s.recent, now)
		}
	}
	if s.lag == 0 && s.base.even() && s.recent.mixed(s.base.mean, now) && s.recent.metNoQueue(s.base.sample, now) {
		// The base holds only the quick calls of a mix.
		s.rebase(s.recent, now)
	}
	s.callsDiffer = s.callsDiffer || s.lag == 0 && s.recent.mixed(overtaking*s.base.mean, now)
	if s.callsDiffer && s.base.tooNarrowFor(s.recent, now) {
		s.base.addUpTo(baseSize, s.recent...)
	}
	s.base.refresh(now)
	target := s.target()
	clip := float64(unevenClip)
	if s.base.even() {
		clip = evenClip
	}
	excess, compared = calls.excess(s.base.sample, target-s.base.mean, clip, now)
	// A long queue shows in the fastest call, and needs a deep cut. So does a pause of the machine, but only once.
	if excess > 0 && s.proof.spell.limit > 0 && compared > 1 {
		excess = max(excess, (calls.fastest(now)-target)/(1+s.base.spread))
	}
	thin := !s.base.even() && len(s.base.sample) < baseSize/2
	if thin && len(s.recent) > 0 && excess <= 0 && calls.metNoQueue(s.base.sample, now) {
		s.base.addUpTo(baseSize, calls...)
	}
	return excess / target, compared
}

// steerHeadroom gives calls that go ahead what they need, unless latency is well above the target.
// It reports whether they have taken all the slots, so that the limit makes no difference.
func (s *steering) steerHeadroom(excess, compared float64) (crowdedOut bool) {
	w := &s.window
	crowdedOut = w.aheadBlocked && w.inFlight > math.Ceil(s.limit)+minHeadroom
	over := excess - max(s.tolerance(), noticeable)
	noise := math.Sqrt(s.base.spread / max(compared, 1))
	switch {
	case over > noise, over > 0 && crowdedOut:
		s.headroom = min(s.headroom, w.inFlight) / (1 + 2*gain*over)
	case over < 0 && w.aheadBlocked:
		s.headroom = max(s.headroom, minHeadroom) + max(1, -gain*over*s.ceiling())
	}
	return crowdedOut
}

func (s *steering) steerLimit(excess, compared float64, now int64) {
	empty := s.empty()
	s.trend += (excess - s.trend) / 3
	s.idle += min(compared/2, 1)
	if s.proof.lapsed { // the cuts may have been a mistake
		s.idle += idleWindows
	}
	if !s.window.blocked || s.trend > empty/3 || excess > 0 && s.trend > empty/2 {
		s.idle = 0
	}
	weight := gain * compared / (compared + 1 + 4*s.base.spread)
	if s.lag > 0 {
		weight *= min(float64(now-s.window.sample[0].sent)/s.lag, 1)
	}
	switch {
	case s.idle > 0: // steps double while no queue shows
		s.limit *= 1 + min(-weight*min(excess, s.trend)*math.Exp2(max(s.idle-idleWindows, 0)), 1)
	case excess > 0 && s.window.aheadPassed && s.base.even() && s.window.fastest(now) < (1+sameWithin)*s.base.mean:
		// The queue came and went with the calls that passed the limit, so a cut would only leave workers idle.
	case excess > 0:
		s.cut(weight * excess)
	case s.window.blocked:
		s.limit *= 1 - weight*excess
	}
}

// cut lowers the limit by a step from what was in flight. A gentle cut goes at most two more steps towards that.
func (s *steering) cut(step float64) {
	from := min(s.limit, s.window.inFlight)
	if s.cutsGently {
		from = max(from, s.limit/(1+2*step))
	}
	s.limit = max(from/(1+step), s.floor())
}
