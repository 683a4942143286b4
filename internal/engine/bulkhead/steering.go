package bulkhead

import "math"

const (
	leastLimit  = 0.05 // of one slot
	minHeadroom = 2
	minWindow   = 4   // calls, unless the limit is lower
	gain        = 0.6 // the share of an error that one precise window corrects
	patience    = 3   // latencies for which a window waits for its last few calls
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

	base   base
	window window
	recent sample  // the calls of the last windows
	trend  float64 // their excess
	idle   int     // windows in a row in which the limit left the dependency short of calls

	proof proof
}

// A window is a run of calls that were sent under one limit, and span one latency. It is read when they have
// ended, so that the limit is not blamed for the queue that an earlier one built.
type window struct {
	sample

	offered  int
	inFlight float64 // on average
	full     bool
	// A call found no slot, and one that goes ahead of others found none.
	blocked, aheadBlocked bool
}

func (s *steering) begin(calls sample, throughput float64, now int64) {
	s.base.set(calls, now)
	s.limit = max(throughput*s.base.mean, leastLimit)
	s.headroom, s.share, s.trend, s.idle = s.limit/4, s.limit, 0, 0
	s.window = window{sample: s.window.sample[:0]}
	s.recent.clear()
	s.proof.begin(now)
}

// rebase takes calls that were clearly faster than the base. There may be a queue in them still.
func (s *steering) rebase(calls sample, now int64) {
	s.base.set(calls, now)
	s.recent.clear()
	s.proof.doubt()
}

// ceiling is the limit for calls that go ahead of others.
func (s *steering) ceiling() float64 { return math.Ceil(s.limit) + max(s.headroom, minHeadroom) }

// tolerance is the rise above the base that the limit is steered to.
// An instance that is losing its share, because its base is too low by chance, tolerates more.
func (s *steering) tolerance() float64 {
	squeezed := min(math.Pow(max(s.share/s.limit, 1), 0.3), 2)
	return s.base.tolerance(s.limit)*squeezed + s.base.doubt()
}

// empty is the excess with no queue at all.
func (s *steering) empty() float64 { return 1/(1+s.tolerance()) - 1 }

func (s *steering) queueIsEmpty() bool { return s.trend < s.empty()/2 }

func (s *steering) target() float64 { return s.base.mean * (1 + s.tolerance()) }

// send takes an admitted call. Filling says that the limit has just risen, and the new slots are not yet taken.
func (s *steering) send(call timing, inFlight int64, filling bool) {
	w := &s.window
	s.proof.calls++
	if s.proof.dip.send(call, s.base.mean) || w.full || filling {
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
	if why := s.proof.afterWindow(s, excess, now); why != noCause {
		return why
	}
	if crowdedOut := s.steerHeadroom(excess, compared); !crowdedOut || excess <= 0 {
		s.steerLimit(excess, compared)
	}
	return noCause
}

// read returns by what share the window's latency is above the target, and how many calls that rests on.
func (s *steering) read(now int64) (excess, compared float64) {
	calls := s.window.sample
	s.recent.add(calls...)
	if len(s.base.sample) == 0 || s.base.beatenBy(s.recent, now) {
		s.rebase(s.recent, now)
	}
	s.base.refresh(now)
	target := s.target()
	excess, compared = calls.excess(s.base.sample, target-s.base.mean, now)
	// A long queue shows in the fastest call, and needs a deep cut. So does a pause of the machine, but only once.
	if excess > 0 && s.proof.spell.limit > 0 && compared > 1 {
		excess = max(excess, (calls.fastest(now)-target)/(1+s.base.spread))
	}
	if len(s.base.sample) < baseSize/2 && excess <= 0 && calls.metNoQueue(s.base.sample, now) {
		s.base.addUpTo(baseSize, calls...)
	}
	return excess / target, compared
}

// steerHeadroom gives calls that go ahead what they need, unless latency is well above the target.
// It reports whether they have taken all the slots, so that the limit makes no difference.
func (s *steering) steerHeadroom(excess, compared float64) (crowdedOut bool) {
	w := &s.window
	crowdedOut = w.aheadBlocked && w.inFlight > math.Ceil(s.limit)+minHeadroom
	over := excess - max(s.tolerance(), evenTolerance)
	noise := math.Sqrt(s.base.spread / max(compared, 1))
	switch {
	case over > noise, over > 0 && crowdedOut:
		s.headroom = min(s.headroom, w.inFlight) / (1 + 2*gain*over)
	case over < 0 && w.aheadBlocked:
		s.headroom = max(s.headroom, minHeadroom) + max(1, -gain*over*s.ceiling())
	}
	return crowdedOut
}

func (s *steering) steerLimit(excess, compared float64) {
	empty := s.empty()
	s.trend += (excess - s.trend) / 3
	s.idle++
	if !s.window.blocked || s.trend > empty/3 || excess > 0 && s.trend > empty/2 {
		s.idle = 0
	}
	weight := gain * compared / (compared + 1 + 4*s.base.spread)
	switch {
	case s.idle > 0: // steps double while no queue shows
		s.limit *= 1 + min(-weight*min(excess, s.trend)*math.Exp2(float64(max(s.idle-3, 0))), 1)
	case excess > 0:
		s.limit = max(min(s.limit, s.window.inFlight)/(1+weight*excess), s.proof.floor(), leastLimit)
	case s.window.blocked:
		s.limit *= 1 - weight*excess
	}
}
