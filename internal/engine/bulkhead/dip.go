package bulkhead

import (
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
)

// A dip is a few latencies at half the usual pace, which empties the dependency's queue and so shows its base.
//
// One instance among many cannot empty the queue, so all dip together: at multiples of a period on
// the wall clock. Periods are powers of two, so instances that disagree on the period still meet.
// It is the ends that are aligned, so an instance whose base is too high does not measure too late.
type dip struct {
	start, end  int64
	from, until int64 // the calls sent in this part are measured
	joint       bool  // it overlaps the others' dips, even with their clocks maxSkew apart
	pacer       pacer

	calls  sample // of this dip, and of earlier ones that had too few
	unread bool
}

// plan sets the next dip. Wait is how long calls spend in the queue that it has to empty.
func (d *dip) plan(now int64, base, wait, limit, period float64) {
	latency := base + wait/2
	lead := max(latency, 3*wait)
	d.until = nextMultiple(now+int64(lead+latency), roundPeriod(period*latency))
	d.from = d.until - int64(latency)
	d.start, d.end = d.from-int64(lead), d.until
	d.joint = d.until%jointPeriod == 0
	if d.joint {
		d.start -= int64(maxSkew)
		d.end += int64(maxSkew)
	}
	// A gap may be longer than the dip. The instances' first calls are spread over it, or all would be sent at once.
	d.pacer.gap = (2*latency + wait) / limit
	d.pacer.next = d.start + now%int64(1+d.pacer.gap)
}

func (d *dip) covers(now int64) bool { return d.start <= now && now < d.end }
func (d *dip) holds(now int64) bool  { return d.covers(now) && now < d.pacer.next }

// send takes an admitted call, and reports whether it is in the dip.
func (d *dip) send(call timing, latency float64) bool {
	if !d.covers(call.sent) {
		return false
	}
	d.pacer.send(call.sent, latency)
	if d.from <= call.sent && call.sent < d.until {
		d.calls.add(call)
		d.unread = true
	}
	return true
}

// roundPeriod returns the power of two nanoseconds that is next above d.
func roundPeriod(d float64) int64 { return 1 << bits.Len64(uint64(min(d, 1<<60))) }

func nextMultiple(now, period int64) int64 { return now - now%period + period }
