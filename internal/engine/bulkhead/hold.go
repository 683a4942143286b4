package bulkhead

import "time"

const (
	// A hold that shows nothing ends after this time, or this many latencies if that is longer.
	longestHold     = time.Second
	latenciesInHold = 3

	probePace = 0.5 // as a share of the dependency's throughput

	moved = 1.25 // the factor by which a round's latency must differ from another's to have changed
	surge = 1.5  // a factor that a slowly growing queue, or a dependency that turns slower, does not reach
)

// The stages of a hold.
type stage uint8

const (
	draining stage = iota // no call is sent, until the queue should be half gone
	probing               // rounds of calls are sent slowly, to see whether latency has fallen
	settling              // it has, and rounds go on until it falls no further
)

// A verdict is what one half of a test has found.
type verdict uint8

const (
	undecided verdict = iota
	foundQueue
	foundNone
)

// A hold is the first half of a test for a queue: calls wait, to see whether that makes the dependency faster.
//
// Other instances may begin their holds later, and keep the queue long until then. To give up too soon would
// release every call that was held, and spoil their tests too. So a hold that began in a surge is patient.
type hold struct {
	stage  stage
	before sample // the calls sent last before the hold, or its slowest round
	round  round
	best   sample // the fastest round
	rounds int    // since the slowest

	since      tally   // when the dependency was first known to be busy
	throughput float64 // since then
	first      float64 // the throughput as it was when the hold began
	lately     float64 // and that of the last hundred calls or so
	pace       float64 // as a share of the throughput
	pacer      pacer
	impartial  bool // the next probe is the next call to arrive, so that all priorities and keys are measured

	usual, peak, latency float64 // before it rose, at its highest, and as last seen
	surged               bool    // calls come much faster than they end
	began, deadline      int64
}

func (h *hold) begin(w *watch, why cause, inFlight, now int64) {
	*h = hold{before: h.before, round: h.round, best: h.best[:0], pace: probePace, impartial: true, began: now}
	h.before.replace(w.recent.last(int(max(inFlight/2, minQueue))))
	h.round.restart(2 * minRound)
	h.since = w.served.older
	h.latency = max(w.rises[0].latency, float64(resolution))
	if why == latencyRose {
		h.since = w.risingSince().served
	}
	h.throughput = w.served.now.rate(h.since)
	h.first = h.throughput
	h.peak, h.lately = h.latency, w.served.rate()
	h.usual, _ = w.usualCalls().moments(now)

	drainTime := float64(inFlight) / h.throughput
	h.allow(latenciesInHold*max(h.latency, drainTime), now)
}

// reopen begins a hold for a limit whose proof has lapsed. There is little to drain, so it only looks for the base.
func (h *hold) reopen(throughput, usual, latency float64, now int64) {
	*h = hold{before: h.before[:0], round: h.round, best: h.best[:0], pacer: pacer{next: now}}
	h.throughput, h.pace = throughput, probePace
	h.usual = usual
	h.descend(latency, now)
}

func holdTime(latency float64) int64 { return max(int64(longestHold), int64(latenciesInHold*latency)) }

// allow puts off the deadline, which is for rounds that never end.
func (h *hold) allow(latency float64, now int64) { h.deadline = max(h.deadline, now+holdTime(latency)) }

// served improves on the throughput while the queue drains, since few calls may have gone into it so far.
func (h *hold) served(w *watch) {
	if h.stage == draining {
		h.throughput = max(w.served.now.rate(h.since), h.first/surge)
	}
}

func (h *hold) gap() float64 { return min(1/(h.pace*h.throughput), h.peak/4) }

func (h *hold) admits(inFlight, now int64, arriving bool) bool {
	if h.stage == draining && h.drained(inFlight) {
		h.stage, h.pacer.next = probing, now
	}
	return now >= h.opensAt(now) || arriving && h.sending() && now >= h.pacer.next
}

// drained reports whether the queue should be half gone. Slow calls may stay in flight when all of it is.
func (h *hold) drained(inFlight int64) bool {
	n := len(h.before)
	lastOnesAreBack := n >= minQueue/2 && 4*h.before.running() < n && h.before.lost() == 0
	return lastOnesAreBack || float64(inFlight) <= h.throughput*h.latency/2
}

func (h *hold) sending() bool { return h.stage != draining && !h.round.full }

// opensAt is when a waiting call may be sent, or else when to look again.
func (h *hold) opensAt(now int64) int64 {
	switch {
	case !h.sending():
		return now + max(int64(h.peak/4), int64(minShedWait))
	case h.impartial: // if no call arrives, as when all callers are waiting
		return h.pacer.next + int64(h.gap())
	}
	return h.pacer.next
}

func (h *hold) send(call timing) {
	h.pacer.gap = h.gap()
	h.pacer.send(call.sent, h.latency)
	h.round.send(call, h.latency)
	h.impartial = !h.impartial
}

func (h *hold) judge(demand float64, now int64) verdict {
	h.surged = demand > surge*h.throughput
	if h.stage == settling {
		return h.settle(now)
	}
	before, latency := h.before.median(now), h.round.median(now)
	h.peak = max(h.peak, before, latency)
	keptRising := before > surge*h.latency
	over := h.round.over(now)
	if len(h.round.sample) >= minRound && h.round.mostlyEnded() {
		// This need not be sure. The second half of the test is strict, and has the last word.
		if h.round.faster(h.before, 0.15*latency, anyKind, now) >= probable || keptRising && 2*latency < before {
			h.descend(latency, now)
			return undecided
		}
	}
	if !over && now < h.deadline {
		return undecided
	}
	h.rounds++
	timeIsUp := h.rounds > 1 && now-h.began > holdTime(h.peak)-int64(h.peak)
	switch {
	case !over:
		return foundNone
	case latency > moved*before, h.surged && h.round.lost() > 0: // the queue has yet to peak
		h.before.replace(h.round.sample)
		h.rounds = 1
		h.allow(latency, now)
	case timeIsUp, !h.surged && !keptRising && latency*moved > before:
		return foundNone
	}
	h.round.restart(2 * minRound)
	return undecided
}

// descend starts another round, after one whose latency may not be the lowest.
func (h *hold) descend(latency float64, now int64) {
	h.stage, h.latency, h.peak = settling, latency, max(h.peak, latency)
	h.round.restart(minRound)
	h.allow(max(latency, 2*minRound*h.gap()), now)
}

// settle ends the hold once latency is back where it was, or has stopped falling.
func (h *hold) settle(now int64) verdict {
	late := now >= h.deadline
	if !late && !h.round.over(now) {
		return undecided
	}
	latency := h.round.median(now)
	// A later round may meet the refills of other instances. But to pick among uneven rounds would pick luck.
	_, spread := h.best.moments(now)
	if len(h.best) == 0 || spread > sameWithin || latency < h.best.median(now) && !late {
		h.best.replace(h.round.sample)
	}
	switch {
	case late || latency < surge*h.usual:
		return foundQueue
	case latency*moved < h.latency || h.round.lost() > 0:
	case h.surged && h.pace == probePace: // the probes of a fleet may be enough to keep a queue
		h.pace /= 2
	default:
		return foundQueue
	}
	h.descend(latency, now)
	return undecided
}
