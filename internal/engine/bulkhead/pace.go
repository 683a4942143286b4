package bulkhead

import "time"

// Rates here are in calls for each nanosecond.

// A tally is how many calls there had been by some time.
type tally struct {
	at    int64
	calls float64
}

func (t tally) rate(since tally) float64 {
	return max(t.calls-since.calls, 1) / float64(max(t.at-since.at, int64(resolution)))
}

// meterCalls is half the most calls that a meter goes by.
const meterCalls = 100

// A meter gives the rate of recent calls.
type meter struct{ now, newer, older tally }

func newMeter(now int64) meter { return meter{tally{at: now}, tally{at: now}, tally{at: now}} }

func (m *meter) add(now int64) {
	m.now = tally{now, m.now.calls + 1}
	if m.now.calls-m.newer.calls >= meterCalls {
		m.older, m.newer = m.newer, m.now
	}
}

func (m *meter) rate() float64 { return m.now.rate(m.older) }

// A pacer spaces calls evenly.
type pacer struct {
	gap  float64 // in nanoseconds
	next int64   // when a call may be sent
}

// send takes a turn. Timers are late, so calls may catch up a little: by one gap, or by a small part of a latency.
func (p *pacer) send(now int64, latency float64) {
	lag := max(p.gap, min(float64(time.Millisecond), latency/8))
	p.next = max(p.next, now-int64(lag)) + int64(p.gap)
}

// minRound is the fewest calls that say anything about latency.
const minRound = 3

// A round is a sample of calls that were sent at one pace.
type round struct {
	sample

	least int // calls that it needs
	full  bool
}

func (r *round) restart(least int) { *r = round{sample: r.sample[:0], least: least} }

// send adds a call, until there are enough of them and they span a third of the latency.
func (r *round) send(call timing, latency float64) {
	if r.full {
		return
	}
	r.add(call)
	spans := float64(call.sent-r.sample[0].sent) > latency/3
	r.full = len(r.sample) == sampleSize || len(r.sample) >= r.least && spans
}

// over reports whether the round's median is known. If failures have left too few calls in it, it takes more.
func (r *round) over(now int64) bool {
	r.full = r.full && len(r.sample) >= minRound
	if !r.full || !r.mostlyEnded() {
		return false
	}
	return r.running() == 0 || float64(now-r.lastSent()) >= r.median(now)
}
