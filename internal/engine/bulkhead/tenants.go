package bulkhead

import "time"

// holdTimes follows for how long the last hundred or so calls of a fair bulkhead held their slots.
type holdTimes struct{ mean, longest time.Duration }

func (t *holdTimes) add(latency time.Duration, outcome Outcome) {
	if outcome != Succeeded && outcome != TimedOut && outcome != Abandoned {
		return
	}
	if t.mean == 0 {
		t.mean = latency + resolution
	}
	t.mean += (latency + resolution - t.mean) / 64
	t.longest = max(latency, t.longest-t.longest/256)
}
