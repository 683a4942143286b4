package bulkhead

import (
	"math"
	"math/bits"
	"time"
)

const (
	// maxSkew is how far apart the instances' clocks may be.
	maxSkew = 20 * time.Millisecond
	// jointPeriod is how often, at most, a dip is long enough for that.
	jointPeriod = 1 << 30

	// Periods, in latencies, before they are rounded up.
	routinePeriod = 24
	doubtPeriod   = 8

	dipDepth = 0.65 // the calls in flight in a dip, as a share of those that the dependency can serve at once

	bumpHeight    = 2.5 // the share that a bump adds to the limit, for each mean's worth of standard deviation
	bumpLatencies = 5
)

// A dip is a few latencies with fewer calls, which empties the dependency's queue and so shows its base.
//
// One instance among many cannot empty the queue, so all dip together: at multiples of a period on
// the wall clock. Periods are powers of two, so instances that disagree on the period still meet.
// It is the ends that are aligned, so an instance whose base is too high does not measure too late.
type dip struct {
	start, end  int64
	from, until int64 // the calls sent in this part are measured
	joint       bool  // it overlaps the others' dips, even with their clocks maxSkew apart

	calls  sample // of this dip, and of earlier ones that had too few
	unread bool
}

// plan sets the next dip. Wait is how long calls spend in the queue that it has to empty.
func (d *dip) plan(now int64, base, wait, period float64) {
	latency := base + wait/2
	lead := max(latency, 3*wait)
	until := nextMultiple(now+int64(lead+latency), roundPeriod(period*latency))
	d.schedule(until, lead, latency, until%jointPeriod == 0)
}

// schedule sets a dip that drains the queue for the time of lead, and then measures.
func (d *dip) schedule(until int64, lead, measuring float64, joint bool) {
	d.from, d.until = until-int64(measuring), until
	d.start, d.end = d.from-int64(lead), until
	d.joint = joint
	if joint {
		d.start -= int64(maxSkew)
		d.end += int64(maxSkew)
	}
}

func (d *dip) cancel() { *d = dip{calls: d.calls[:0]} }

func (d *dip) covers(now int64) bool { return d.start <= now && now < d.end }

// send takes an admitted call, and reports whether it is in the dip.
func (d *dip) send(call timing) bool {
	if d.from <= call.sent && call.sent < d.until {
		d.calls.add(call)
		d.unread = true
	}
	return d.covers(call.sent)
}

// A bump is the opposite of a [dip], and follows one: a few latencies with a higher limit. Where latency is
// uneven, the little that a dip takes off it is lost in the noise, while a bump can add as much as it takes.
type bump struct {
	start, until int64 // the limit is raised in this part
	from         int64 // calls are measured from here
	end          int64 // when its queue has drained
	factor       float64
	calls        sample
}

func newBump(start int64, b *base, target float64) bump {
	factor := 1 + bumpHeight*math.Sqrt(min(b.spread, 1))
	until := start + int64(bumpLatencies*b.mean)
	return bump{start: start, from: start + int64(b.mean), until: until, end: until + int64(factor*target), factor: factor}
}

func (b *bump) covers(now int64) bool { return b.start <= now && now < b.until }

// send takes an admitted call, and reports whether it meets the bump's queue.
func (b *bump) send(call timing) bool {
	if b.from <= call.sent && call.sent < b.until {
		b.calls.add(call)
	}
	return b.start <= call.sent && call.sent < b.end
}

func (b *bump) over(now int64) bool {
	return now >= b.until && len(b.calls) > 0 && (b.calls.running() == 0 || now > b.end)
}

// roundPeriod returns the power of two nanoseconds that is next above d.
func roundPeriod(d float64) int64 { return 1 << bits.Len64(uint64(min(d, 1<<60))) }

func nextMultiple(now, period int64) int64 { return now - now%period + period }

// overlap is how much of the time from one instant to another lies between start and end.
func overlap(from, to, start, end int64) float64 {
	return float64(max(min(to, end)-max(from, start), 0))
}
