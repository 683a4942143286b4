package bulkhead

import (
	"math"
	"slices"
)

const (
	batchSize = 16 // calls whose median latency is one reading
	minQueue  = 10 // calls in flight; fewer are not worth a test
	fewCalls  = 3  // end in the order sent by chance
	manyLost  = 6  // of the last batchSize calls, in any order

	anyRises    = 5 // in a row raise suspicion, even if calls end in any order
	longestRise = 3 // in levels; more is a jump

	settledAfter = 8 // latencies without a rise

	// Latency at least this many times the ordinary calls for a trial, and beside a slow key for a hold.
	raisedFactor, besideFactor = 1.3, 8
	// A queue would have shown long before these, so the calls are others, as when users follow health checks.
	jumpFactor, otherCalls = 30, 100

	pileUp = 0.1 // more calls in flight for each one served; fewer is too slow a climb for a hold
)

// A watch looks for signs of a queue while there is no limit. A queue keeps growing, while a change
// of mix levels off, and a first-come queue ends its calls in the order sent.
//
// Strong signs lead to a [hold]: a [surge], a [pile], calls that time out in order or in great numbers,
// or latency that keeps rising as calls pile up. Latency that is merely raised leads to a [trial].
type watch struct {
	sent, newest uint32 // numbers of calls: the last one, and the last of those that have ended
	surge        surge
	pile         pile
	jitter       jitter
	recent       sample // the calls sent last, while it is wary

	served          meter
	lately, earlier tally   // at the last two readings
	rate            float64 // of successes since the earlier
	borne           float64 // the same over the last second or more
	borneSince      tally

	batch    [batchSize]float64
	batched  int
	inOrder  int     // of the batch, the calls that ended in the order sent
	lost     float64 // of the last batchSize calls or so, those that got no response
	reading  float64 // the last one
	inFlight int64   // at that time

	level   int
	rises   [anyRises]rise // the last one first
	inARow  int
	settled bool // the last rise was long ago

	ordinary          float64 // the latency that is no sign of a queue
	disturbed, raised bool    // latency is somewhat above that, and well above
	besideSlowKey     bool

	usual    [baseSize]rise // a ring of latencies from before any rise
	usuals   int
	firstEnd int64

	since, last rise // of the suspicion
}

// A rise is a reading on a higher level than the one before.
type rise struct {
	at                int64
	served            tally
	latency, inFlight float64
}

// levelOf puts a latency on a scale with two levels to each doubling.
func levelOf(latency float64) int { return int(2 * math.Log2(latency)) }

// restart forgets the rises so far.
func (w *watch) restart() {
	w.level, w.inARow, w.raised = 0, 0, false
	w.surge, w.pile.inARow = surge{}, 0
}

// acquit follows a test that found no queue. If latency rises twice more, there is another.
func (w *watch) acquit(latency float64) {
	w.level, w.ordinary, w.surge, w.raised = levelOf(latency), latency, surge{}, false
	w.inARow = min(w.inARow, anyRises-3)
}

// wary reports whether a queue may be forming, so that a test would want the calls that are sent now.
func (w *watch) wary() bool {
	return w.surge.steps > 0 || w.raised || (w.inARow > 1 || !w.settled) && w.inFlight >= fewCalls
}

// end takes the end of a call, and returns the reason to suspect a queue, if that gives one.
func (w *watch) end(e ending, inFlight, paused, now int64) cause {
	front := placesAfter(e.id, w.newest) > 0
	if front {
		w.newest = e.id
	}
	// In a first-come queue, most of the calls in flight were sent after any that has ended.
	behind := min(int64(w.sent-w.newest)-paused, inFlight)
	orderly := behind >= fewCalls && 2*behind >= inFlight
	queued := orderly && inFlight >= minQueue
	this := rise{at: now, served: w.served.now, latency: e.latency, inFlight: float64(inFlight)}

	if w.usuals == 0 {
		w.firstEnd = now
	}
	if !w.disturbed && !e.lost {
		w.usual[w.usuals%baseSize] = this
		w.usuals++
	}
	w.lost -= w.lost / batchSize
	if e.lost {
		w.lost++
	}
	if w.lost >= fewCalls && queued || w.lost >= manyLost && inFlight >= minQueue {
		w.lost = 0
		w.since, w.last = rise{served: w.served.older}, this
		return timingOut
	}
	if w.besideSlowKey && front && queued && e.latency > besideFactor*w.ordinary && e.latency < otherCalls*w.ordinary {
		w.since, w.last = rise{at: now - int64(e.latency), served: w.served.older, latency: w.ordinary}, this
		return slowKey
	}
	surged := front && !e.lost && w.surge.take(this, float64(behind), float64(inFlight-behind))
	if surged && !w.jumped() && !w.jitter.explains(e.latency, now) {
		w.since, w.last = w.surge.first, this
		return surging
	}

	w.batch[w.batched] = e.latency
	w.batched++
	if orderly {
		w.inOrder++
	}
	if w.batched < batchSize {
		return noCause
	}
	this.latency = w.read(inFlight, now)
	rose := w.rose(this)
	if w.pile.take(this, w.ordinary) {
		w.since, w.last, w.pile = w.pile.first(), this, pile{}
		return latencyRose
	}
	if rose && w.risesInAnyOrder() && !w.jitter.explains(this.latency, now) {
		middle := w.rises[2]
		if this.inFlight-middle.inFlight < pileUp*(this.served.calls-middle.served.calls) {
			return noCause
		}
		w.since, w.last = middle, this
		return latencyRose
	}
	return noCause
}

// overdue looks for a surge as a call is sent, since responses come ever more rarely in one.
func (w *watch) overdue(inFlight, now int64) bool {
	behind := min(int64(w.sent-w.newest), inFlight)
	unclear := w.lost >= 0.5 || w.jumped() || w.jitter.explains(float64(now-w.surge.front), now)
	if unclear || !w.surge.overdue(now, float64(behind), float64(inFlight-behind)) {
		return false
	}
	w.since, w.last = w.surge.first, rise{latency: float64(now - w.surge.front)}
	return true
}

// read returns the latency that the batch shows, and starts the next batch.
func (w *watch) read(inFlight, now int64) float64 {
	batch := w.batch[:]
	slices.Sort(batch)
	latency, orderly := batch[(batchSize-1)/2], 4*w.inOrder >= 3*batchSize
	w.settled = float64(now-w.rises[0].at) > settledAfter*latency
	calm := w.settled && levelOf(latency) <= w.level || inFlight < minQueue/2
	switch {
	case w.ordinary == 0:
		w.ordinary = latency
	case latency < w.ordinary || calm && !orderly:
		w.ordinary += (latency - w.ordinary) / 8
	}
	// A power of two, so that instances whose ordinaries differ make their trials together.
	threshold := float64(roundPeriod(raisedFactor * w.ordinary))
	w.raised = orderly && latency > threshold && !w.jitter.explains(latency, now) && inFlight >= minQueue
	w.disturbed = !calm || orderly && latency >= moved*w.ordinary
	if now-w.borneSince.at > int64(longestHold) && w.served.now.calls-w.borneSince.calls >= 2*batchSize {
		w.borne, w.borneSince = w.served.now.rate(w.borneSince), w.served.now
	}
	w.rate = w.served.now.rate(w.earlier)
	w.earlier, w.lately = w.lately, w.served.now
	w.batched, w.inOrder, w.inFlight, w.reading = 0, 0, inFlight, latency
	return latency
}

// rose takes a reading, and reports whether it is a rise.
func (w *watch) rose(r rise) bool {
	switch level := levelOf(r.latency); {
	case level < w.level-1:
		w.level, w.inARow = level+1, 0
		return false
	case level <= w.level:
		return false
	case level > w.level+longestRise:
		w.level, w.inARow = level, 0
	default:
		w.level = level
	}
	copy(w.rises[1:], w.rises[:])
	w.rises[0] = r
	w.settled = false
	w.inARow++
	return true
}

// risesInAnyOrder is the sign of calls that share a CPU: ever more of them, and no more responses for it.
func (w *watch) risesInAnyOrder() bool {
	first, middle, last := w.rises[anyRises-1], w.rises[anyRises/2], w.rises[0]
	grew := last.inFlight >= max(3*first.inFlight, 1.5*middle.inFlight, 2*minQueue)
	return w.inARow >= anyRises && grew && last.served.rate(middle.served) < 1.3*middle.served.rate(first.served)
}

// usualCalls returns calls from before latency began to rise.
func (w *watch) usualCalls() (calls sample) {
	var last int64
	for _, r := range w.usual[:min(w.usuals, baseSize)] {
		if w.since.at == 0 || r.at < w.since.at-int64(3*w.since.latency) {
			last = max(last, r.at)
			calls = append(calls, timing{kind: kind{class: anyClass}, latency: r.latency})
		}
	}
	// Just after a start, only the quicker calls have had the time to end.
	if len(calls) < minWindow || float64(last-w.firstEnd) < 2*calls.quantile(0.99, 0) {
		return nil
	}
	return calls
}

// jumped reports whether a short surge began so far above the ordinary that it is more likely to be slower calls.
func (w *watch) jumped() bool {
	return w.surge.steps <= shortSurge && w.ordinary > 0 && w.surge.first.latency > jumpFactor*w.ordinary
}
