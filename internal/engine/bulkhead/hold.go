package bulkhead

import "time"

const (
	// A hold that shows nothing ends after this time, or this many latencies if that is longer.
	longestHold     = time.Second
	latenciesInHold = 3
	patientHold     = 3 // times as many latencies, once there are other signs of a queue

	probePace = 0.4 // as a share of the dependency's throughput
	flatCalls = 8   // probes at one latency show that it is the base

	// Calls that are not queued end within one latency, and half of them within half of it.
	unqueuedHalf = 0.4

	// Factors by which one latency differs from another.
	slightly = 1.2
	moved    = 1.25 // more than rounds of calls differ by chance
	clearly  = 1.5  // more than a slowly growing queue, or a dependency that turns slower, does at once
)

// A verdict is what a test has found.
type verdict uint8

const (
	undecided verdict = iota
	foundQueue
	foundNone
)

// A hold makes calls wait, to see whether that makes the dependency faster, and how fast.
//
// First no call is sent, while those in flight [drain]. Then rounds of probes go at a pace that cannot
// build a queue, until latency has fallen as far as it will, or has been shown not to fall.
type hold struct {
	began  int64
	before sample // the calls sent last before the hold, or its slowest round
	drain  drain

	probing bool
	round   round
	rounds  int
	pace    float64
	pacer   pacer

	// A hasty hold rests on a short [surge], so it ends at the first sign that latency has levelled off.
	// A patient one has seen more signs of a queue, so it waits for one that other instances keep.
	steps            int // of the surge
	hasty, patient   bool
	forSlowKey       bool
	halfway, flatTop bool // half of the calls have drained, and too soon for a queue

	losing bool // calls were being lost as it began

	usual, first, peak, latency float64 // before it rose, as the hold began, at its highest, and as last seen
	floor                       float64 // that of the quicker calls before the hold
	fell                        bool
	flat                        int // probes since it last fell
}

func (h *hold) begin(w *watch, why cause, inFlight, now int64) {
	*h = hold{
		began: now, before: h.before, drain: newDrain(w, inFlight), round: h.round, pace: probePace,
		steps: w.surge.steps, hasty: why == surging && w.surge.steps <= shortSurge, forSlowKey: why == slowKey,
	}
	h.before.replace(w.recent.last(int(max(inFlight/2, minQueue))))
	h.round.restart(2 * minRound)
	h.first = max(w.last.latency, float64(resolution))
	h.latency, h.peak = h.first, h.first
	h.usual, _ = w.usualCalls().moments(now)
}

func holdTime(latency float64) int64 { return max(int64(longestHold), int64(latenciesInHold*latency)) }

func (h *hold) served(e ending, served tally, now int64) {
	d := &h.drain
	if d.served(e, served, h.probing) && h.hasty && !h.halfway && d.ended >= d.crowd/2 {
		h.halfway, h.flatTop = true, float64(now-h.began) < unqueuedHalf*h.first
	}
}

func (h *hold) admits(inFlight, now int64, rank int) bool {
	if rank > 0 && h.probing && inFlight == 0 && h.drain.over {
		return true
	}
	if !h.probing && h.drained(inFlight) {
		h.probing, h.pacer.next = true, now
	}
	// Until a probe is back, other instances' calls may be keeping the queue, and more would add to it.
	return h.probing && now >= h.pacer.next && (!h.patient || h.drain.over || h.round.running() == 0)
}

// drained reports whether the queue should be gone. Slow calls may stay in flight when it is.
func (h *hold) drained(inFlight int64) bool {
	n, d := len(h.before), &h.drain
	lastOnesAreBack := n >= minQueue/2 && 4*h.before.running() < n && h.before.lost() == 0
	return lastOnesAreBack || float64(inFlight) <= max(d.crowd/8, min(d.throughput*h.usual, d.crowd/2))
}

// opensAt is when a waiting call may be sent, or else when to look again.
func (h *hold) opensAt(now int64) int64 {
	if h.probing && now < h.pacer.next {
		return h.pacer.next
	}
	return now + max(int64(h.peak/4), int64(minShedWait))
}

func (h *hold) send(call timing) {
	h.pacer.gap = min(1/(h.pace*h.drain.throughput), h.peak)
	h.pacer.send(call.sent, h.latency)
	h.round.send(call, h.latency)
}

// judge is given the rate at which calls are offered.
func (h *hold) judge(demand float64, now int64) verdict {
	if h.flatTop {
		return foundNone
	}
	h.peak = max(h.peak, h.before.median(now), h.round.median(now))
	h.floor = max(h.floor, h.before.quick(now))
	if len(h.before) == 0 {
		h.floor = h.first
	}
	if h.backToUsual(now) || h.settledWithNoUsual(now) {
		h.fell = true
		return foundQueue
	}
	queued := h.drain.climbed(h.before, now) || h.before.lost() > 0 || h.steps > shortSurge
	h.patient = h.patient && h.probing || h.forSlowKey || queued && demand > moved*h.drain.throughput
	late := now-h.began > holdTime(h.peak)
	if h.patient || h.fell {
		late = now-h.began > holdTime(patientHold*h.peak)
	}
	switch {
	case h.round.over(now):
		return h.afterRound(late, now)
	case late && !h.fell:
		return foundNone
	case late && len(h.round.sample) > 0:
		return foundQueue
	}
	return undecided
}

// backToUsual reports whether the probes are as fast as calls used to be, which it takes very few to show.
func (h *hold) backToUsual(now int64) bool {
	r := &h.round
	latency, enough := r.median(now), len(r.sample) >= 2 || h.patient
	fell := clearly*latency < h.floor || h.patient && 2*latency < h.peak
	return enough && r.mostlyEnded() && latency < clearly*h.usual && fell
}

// settledWithNoUsual is the same after a cold start: the last probes all took as long. It drops the others.
func (h *hold) settledWithNoUsual(now int64) bool {
	r := &h.round
	last := r.sample[:len(r.sample)-r.running()].last(minRound)
	if h.usual > 0 || !h.patient || len(last) < minRound || last.running() > 0 {
		return false
	}
	if !last.even(now) || 2*last.median(now) >= h.peak {
		return false
	}
	r.sample = last
	return true
}

func (h *hold) afterRound(late bool, now int64) verdict {
	r := &h.round
	before, latency := h.before.median(now), r.median(now)
	h.rounds++
	unchanged := latency*moved > before && (latency < moved*before || h.rounds > 1)
	switch {
	case r.lost() > 0: // the queue still outlasts the callers
		h.began = now
	case h.fell && latency*moved > h.latency:
		// Far above the usual, this may be a queue that the fleet's probes keep, so a lower pace is tried.
		again := h.flat > 0
		h.flat += len(r.sample)
		h.pace = probePace / 2
		if h.usual == 0 || latency < 4*h.usual || again && h.flat >= flatCalls {
			return foundQueue
		}
	case h.fell:
		h.flat = 0
	case h.patient && 2*latency < h.peak, latency*moved < h.floor && r.faster(h.before, 0, sameKind, now) >= probable:
		h.fell = true
	case late, latency < clearly*h.usual, unchanged && !h.patient:
		return foundNone
	case latency > before: // the queue has yet to peak
		h.before.replace(r.sample)
	}
	h.latency = latency
	if h.fell {
		r.restart(minRound)
	} else {
		r.restart(2 * minRound)
	}
	return undecided
}

// base picks between the probes and the calls from before latency rose. The latter are many and surely met no
// queue, while probes are few, and may have met that of other instances. But the dependency or the mix of
// calls may have changed since, so the two have to be alike, unless the probes were still getting faster.
func (h *hold) base(usual sample, now int64) sample {
	probes := h.round.sample
	if len(probes) == 0 || len(usual) > 0 && h.flat < flatCalls && probes.median(now) > h.usual {
		return usual
	}
	mean, _ := usual.moments(now)
	if probes.median(now) < 4*mean && probes.faster(usual, 0, anyKind, now) < beyondChance {
		return usual
	}
	return probes
}
