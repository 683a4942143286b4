package bulkhead

import (
	"cmp"
	"time"
)

// An automatic limit can be too low for a while, since visitors take their steps in waves, and costly ones raise
// the latency with no queue. A step that is lost wastes its whole visit, so one that has waited long may pass the
// limit, and queue in the dependency instead.
const stepOverdue = time.Second

// tolerated is the latency up to which w may pass an automatic limit, or 0 if it may not. That grows with its wait,
// so the instance whose steps wait longest gains on the others. Calls that go first must still end in time.
func (b *Bulkhead) tolerated(w *waiter, now int64) time.Duration {
	waited := time.Duration(now - w.since)
	if !w.inVisit() || w.line.class == 0 || waited <= stepOverdue {
		return 0
	}
	return min(waited+stepOverdue, min(cmp.Or(b.timeout, visitWait), visitWait)/2)
}

// staysWithin reports whether one more call keeps to a latency. By Little's law, that is the calls in flight over the throughput.
func (c *controller) staysWithin(latency time.Duration, now int64) bool {
	served := &c.watch.served
	throughput := tally{now, served.now.calls}.rate(served.older)
	return !c.rejections.limiting() && float64(c.inFlight) < throughput*float64(latency)
}
