package bulkhead

import "time"

// An automatic limit can be too low for a while, since visitors take their steps in waves, and costly ones raise
// the latency with no queue. A step that is lost wastes its whole visit, so one that has waited long may pass the
// limit, and queue in the dependency instead.
const (
	stepOverdue = time.Second
	stepLatency = 2 * time.Second // the most that such steps may raise the dependency's latency to
)

// overdueStep reports whether the call is one that a visit needs, and has waited long.
func (w *waiter) overdueStep(now int64) bool {
	return w.inVisit() && w.line.class > 0 && time.Duration(now-w.since) > stepOverdue
}

// hasRoomForStep goes by Little's law: the calls in flight are the throughput times the latency.
func (c *controller) hasRoomForStep(now int64) bool {
	served := &c.watch.served
	throughput := tally{now, served.now.calls}.rate(served.older)
	return !c.rejections.limiting() && float64(c.inFlight) < throughput*float64(stepLatency)
}
