package bulkhead

import (
	"slices"
	"strings"
	"time"
)

const (
	lostInARow = 8 // calls that time out, or outlast their callers, with no response in between

	// Calls that have no timeout may never end. So many, unanswered for so long, are a hang too.
	silentCalls = 1000
	silentFor   = 10 * time.Second

	longestProbeGap = 5 * time.Second // unless calls take longer
	probedPaths     = 4               // in each such gap
)

// A hang is a dependency that has stopped responding. More calls would only pile up, so they wait, and
// probes go one by one, ever more rarely. The first response ends the hang.
type hang struct {
	lost        int
	unanswered  int   // calls sent since the last response
	first, last int64 // when those were sent

	on    bool
	since int64
	calls int // that had got no response by then

	paths   []string // those that have had a probe of their own
	pathsAt int64    // since then
}

func (h *hang) send(now int64) {
	if h.unanswered == 0 {
		h.first = now
	}
	h.unanswered++
	h.last = now
}

// end takes the end of a call, and reports whether that ends a hang.
func (h *hang) end(responded, lost bool) (over bool) {
	if lost {
		h.lost++
	}
	if !responded {
		return false
	}
	over = h.on
	h.lost, h.unanswered, h.on = 0, 0, false
	h.paths = h.paths[:0]
	return over
}

// update reports whether a hang has begun. Calls that are paused wait for their clients, and not for a response.
func (h *hang) update(now, paused int64) (began bool) {
	silent := int64(h.unanswered)-paused >= silentCalls && time.Duration(now-h.first) >= silentFor
	began = !h.on && (h.lost >= lostInARow || silent)
	if began {
		h.on, h.since, h.calls = true, now, max(h.lost, h.unanswered)
	}
	return began
}

// nextProbe is when one more call may go, given how long the slowest recent success took.
// One that has just arrived may go sooner, since it has all its time left.
func (h *hang) nextProbe(slowest time.Duration, arriving bool) int64 {
	gap := max(min(time.Duration(h.last-h.since)/2, longestProbeGap), slowest, minBurstWait)
	if !arriving {
		gap *= 2
	}
	return h.last + int64(gap)
}

// proven reports that probes have had the time to get a response, and have got none.
func (h *hang) proven(now int64, slowest time.Duration) bool {
	return h.on && h.last >= h.since && time.Duration(now-h.since) > max(longestHold, latenciesInHold*slowest)
}

// probesPath reports whether a call may go as its path's own probe. A path
// that still hangs may have most of the calls, and so would get most of the others.
func (h *hang) probesPath(path string, now int64, slowest time.Duration) bool {
	if time.Duration(now-h.pathsAt) > max(longestProbeGap, slowest) {
		h.paths, h.pathsAt = h.paths[:0], now
	}
	if len(h.paths) == probedPaths || slices.Contains(h.paths, path) {
		return false
	}
	h.paths = append(h.paths, strings.Clone(path))
	return true
}
