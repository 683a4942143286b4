package bulkhead

import (
	"math"
	"slices"
)

const (
	batchSize = 16 // calls whose median latency is one reading
	minQueue  = 10 // calls in flight; fewer are not worth a test
	fewCalls  = 3  // end in the order sent by chance

	orderlyRises = 3 // in a row raise suspicion, if calls end in the order sent
	anyRises     = 5 // and so many if they do not
	longestRise  = 3 // in levels; more is a jump

	settledAfter = 8 // latencies without a rise
)

// A watch looks for signs of a queue while there is no limit.
//
// Latency rises for many reasons, but most make it jump and level off. A queue keeps growing. So a watch
// counts rises in a row, from one level to the next. The levels are the same for all instances, which all
// see the same queue, so they become suspicious together. They have to: no single one can drain it.
type watch struct {
	sent, newest uint32 // numbers of calls: the last one, and the last of those that have ended
	served       meter

	batch    [batchSize]float64
	batched  int
	lost     float64 // of the last batchSize calls or so, those that got no response
	readAt   int64
	inFlight int64 // at the last reading

	level    int
	above    float64        // the least latency of the next level
	rises    [anyRises]rise // the last one first
	inARow   int
	orderly  int  // how many of those came while calls ended in the order sent
	settled  bool // the last rise was long ago
	suspects bool // it looked like a queue, and a test is due once enough calls are in flight

	usual  [baseSize]float64 // a ring of latencies from before any rise
	usuals int
	recent sample // the calls sent last, while it is wary

	borne      float64 // the throughput over the last second or more
	borneSince tally
}

// A rise is a reading on a higher level than the one before.
type rise struct {
	at                int64
	served            tally
	latency, inFlight float64
}

// levelOf puts a latency on a scale with two levels to each doubling.
func levelOf(latency float64) int { return int(2 * math.Log2(latency)) }

func (w *watch) setLevel(level int) { w.level, w.above = level, math.Exp2(float64(level+1)/2) }

// restart forgets the rises so far.
func (w *watch) restart(level int) {
	w.setLevel(level)
	w.inARow, w.orderly, w.suspects = 0, 0, false
}

// acquit follows a test that found no queue. If latency rises twice more, there is another.
func (w *watch) acquit(latency float64) {
	w.setLevel(levelOf(latency))
	w.inARow, w.orderly = min(w.inARow, anyRises-3), min(w.orderly, orderlyRises-2)
}

// wary reports whether a queue may be forming, so that a test would want the calls that are sent now.
func (w *watch) wary() bool { return (w.inARow > 1 || !w.settled) && w.inFlight >= fewCalls }

// end takes the end of a call, and returns the reason to suspect a queue, if that gives one.
func (w *watch) end(e ending, inFlight, paused, now int64) cause {
	if int32(e.id-w.newest) > 0 { //nolint:gosec // the numbers wrap round
		w.newest = e.id
	}
	// In a first-come queue, most of the calls in flight were sent after any that has ended.
	behind := int64(w.sent-w.newest) - paused
	orderly := behind >= fewCalls && 2*behind >= inFlight

	w.lost -= w.lost / batchSize
	if e.lost {
		w.lost++
	}
	if w.lost >= fewCalls && orderly && inFlight >= minQueue {
		w.lost = 0
		return timingOut
	}

	w.batch[w.batched] = e.latency
	w.batched++
	// One instance of many gets few responses, and a queue will not wait for it to fill a batch.
	slow := e.latency >= w.above && float64(now-w.readAt) >= e.latency/5
	strictly := orderly && 8*behind >= 7*inFlight
	if early := slow && strictly; !early && w.batched < batchSize {
		return w.suspicion(inFlight, now)
	}
	if w.rose(w.read(e.latency, inFlight, now), orderly, now) {
		w.suspects = w.risesInOrder() || strictly && w.surges() || w.risesInAnyOrder()
	}
	return w.suspicion(inFlight, now)
}

// suspicion gives the last rise a moment to count, since the calls in flight vary by chance.
func (w *watch) suspicion(inFlight, now int64) cause {
	if last := w.rises[0]; w.suspects && inFlight >= minQueue && float64(now-last.at) < 2*last.latency {
		w.suspects = false
		return latencyRose
	}
	return noCause
}

// read returns the latency that the batch shows, and starts the next batch.
func (w *watch) read(last float64, inFlight, now int64) float64 {
	batch := w.batch[:w.batched]
	slices.Sort(batch)
	latency, whole := batch[(len(batch)-1)/2], len(batch) == batchSize
	if !whole && latency < w.above { // its first calls may be from before the rise
		latency = min(last, 2*latency)
	}
	w.settled = float64(now-w.rises[0].at) > settledAfter*latency
	if w.settled && latency < w.above || whole && inFlight < minQueue/2 {
		for _, x := range batch {
			w.usual[w.usuals%baseSize] = x
			w.usuals++
		}
	}
	if now-w.borneSince.at > int64(longestHold) && w.served.now.calls-w.borneSince.calls >= 2*batchSize {
		w.borne, w.borneSince = w.served.now.rate(w.borneSince), w.served.now
	}
	w.batched, w.inFlight, w.readAt = 0, inFlight, now
	return latency
}

// rose takes a reading, and reports whether it is a rise.
func (w *watch) rose(latency float64, orderly bool, now int64) bool {
	if !orderly {
		w.orderly = 0
	}
	switch level := levelOf(latency); {
	case level < w.level-1:
		w.restart(level + 1)
		return false
	case level <= w.level:
		return false
	case level > w.level+longestRise:
		w.restart(level)
	default:
		w.setLevel(level)
	}
	copy(w.rises[1:], w.rises[:])
	w.rises[0] = rise{at: now, served: w.served.now, latency: latency, inFlight: float64(w.inFlight)}
	w.settled = false
	w.inARow++
	if orderly {
		w.orderly++
	}
	return true
}

// risesInOrder is the sign of a first-come queue. It need not grow, since callers may wait for each response.
func (w *watch) risesInOrder() bool {
	if w.orderly < orderlyRises {
		return false
	}
	first, last := w.rises[min(w.orderly, anyRises)-1], w.rises[0]
	return last.latency >= 2*first.latency && last.inFlight >= 0.9*first.inFlight
}

// surges is an earlier sign of one: between two rises, calls piled up faster than they ended.
func (w *watch) surges() bool {
	first, last := w.rises[1], w.rises[0]
	ended := last.served.calls - first.served.calls
	lasted := ended >= minQueue/2 && float64(last.at-first.at) > first.latency/2
	return w.orderly >= 2 && lasted && last.inFlight-first.inFlight >= 1.5*ended
}

// risesInAnyOrder is the sign of calls that share a CPU: ever more of them, and no more responses for it.
func (w *watch) risesInAnyOrder() bool {
	first, middle, last := w.rises[anyRises-1], w.rises[anyRises/2], w.rises[0]
	grew := last.inFlight >= max(3*first.inFlight, 1.5*middle.inFlight, 2*minQueue)
	return w.inARow >= anyRises && grew && last.served.rate(middle.served) < 1.3*middle.served.rate(first.served)
}

// risingSince returns a rise from when the dependency was already at its capacity, if it has a queue.
func (w *watch) risingSince() rise { return w.rises[min(max(w.inARow, 2), orderlyRises)-1] }

// usualCalls returns calls from before latency began to rise.
func (w *watch) usualCalls() (calls sample) {
	for _, latency := range w.usual[:min(w.usuals, baseSize)] {
		calls = append(calls, timing{kind: kind{class: anyClass}, latency: latency})
	}
	return calls
}
