package bulkhead

// A drain follows the calls that were in flight when a [hold] began. If they are in a queue,
// the dependency works at its capacity until they have ended, and so shows what that is.
type drain struct {
	crowd      float64 // how many there were
	lastBefore uint32  // the number of the last
	ended      float64
	over       bool // a later call has been answered

	since, start tally // when the dependency was first known to be busy, and when the hold began
	throughput   float64

	earlySum, early float64 // the latencies of the first third to be sent, and how many have ended
}

func newDrain(w *watch, inFlight int64) drain {
	return drain{
		crowd: float64(inFlight), lastBefore: w.sent,
		since: w.since.served, start: w.served.now, throughput: w.served.now.rate(w.since.served),
	}
}

// served takes a success, and reports whether it counts. None does once probes are being sent.
func (d *drain) served(e ending, served tally, probing bool) bool {
	place := placesAfter(d.lastBefore, e.id)
	d.over = d.over || place < 0
	if probing || d.over {
		return false
	}
	d.ended++
	d.throughput = served.rate(d.since)
	if d.ended >= minWindow {
		d.throughput = served.rate(d.start)
	}
	if float64(place) > d.crowd*2/3 {
		d.earlySum += e.latency
		d.early++
	}
	return true
}

// climbed reports whether the last third of the calls are taking longer than the first did, as in a growing queue.
func (d *drain) climbed(latest sample, now int64) bool {
	return latest.last(int(d.crowd/3)).median(now)*d.early > slightly*d.earlySum
}
