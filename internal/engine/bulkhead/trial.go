package bulkhead

// A trial is one [dip] while there is no limit, when latency has risen and stayed up. That may be a queue that grows
// slowly or not at all, as when callers wait for each response. More often it is a slower dependency, so a trial
// only halves the pace, and it takes a fall in latency to lead on to a [hold].
type trial struct {
	planned, dipping bool
	released         bool // the calls that it held back have been let go

	dip     dip
	pacer   pacer
	latency float64
	since   tally // the calls served before it
}

func (t *trial) plan(w *watch, now int64) {
	period := roundPeriod(max(3*w.reading, float64(8*maxSkew)))
	t.planned, t.since = true, w.earlier
	t.dip.calls.clear()
	t.schedule(w, nextMultiple(now+int64(2.5*w.reading)+int64(maxSkew), period), now)
}

func (t *trial) schedule(w *watch, until, now int64) {
	t.latency, t.released = w.reading, false
	t.dip.schedule(until, t.latency, t.latency/2, true)
	// Responses are few just after calls have become slower. Little's law then gives a better figure.
	pace := max(w.rate, float64(w.inFlight)/w.reading/moved)
	// A gap may be longer than the dip. The instances' first calls are spread over it, or all would be sent at once.
	gap := 2 / pace
	t.pacer = pacer{gap: gap, next: t.dip.start + now%int64(1+gap)}
}

// revise follows the latency until the dip starts.
func (t *trial) revise(w *watch, now int64) {
	t.planned = w.raised
	if w.reading > moved*t.latency && now+int64(2*w.reading) < t.dip.until {
		t.schedule(w, t.dip.until, now)
	}
}

func (t *trial) holds(now int64) bool { return t.dipping && t.dip.covers(now) && now < t.pacer.next }

func (t *trial) send(call timing) {
	if t.dip.send(call) {
		t.pacer.send(call.sent, t.latency)
	}
}

// judge compares the dip's calls with those before it.
func (t *trial) judge(before sample, now int64) verdict {
	calls := t.dip.calls
	before = before.last(max(4*len(calls), minQueue))
	if now < t.dip.end || calls.running() > 0 && float64(now-t.dip.until) < t.latency {
		return undecided
	}
	t.planned = false
	if len(calls) == 0 || moved*calls.median(now) > before.median(now) {
		return foundNone
	}
	if calls.faster(before, 0, anyKind, now) < probable {
		return foundNone
	}
	return foundQueue
}
