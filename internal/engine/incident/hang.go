package incident

import (
	"math"
	"slices"
	"time"
)

const (
	// A call is overdue after overdueAfter, or twice what is usual for its subject if that is longer. While there are
	// few such calls, or nothing is known to be usual, they may just be long, and get patientFor.
	overdueAfter = 5 * time.Second
	patientFor   = 30 * time.Second
	// A caller that cancels sooner than this has changed its mind, and says nothing of the dependency.
	abandonedAfter = time.Second

	// While no call returns, what most calls take is usual. While others return, what nearly all of them take is.
	mostCalls      = 0.9
	nearlyAllCalls = 0.995

	// Calls that were long from a subject's first seconds on are how it works.
	youngFor = 10 * second
	// Calls that have been late and successful for this long are the new normal.
	acceptAfter = 5 * 60 * second
	// Usual latencies count for half as much after each halfLife.
	halfLife = 10 * 60 * second

	maxCohorts = 64
)

// hangs finds the calls that do not return, without tracking any call.
type hangs struct {
	born    int64
	cohorts []cohort // oldest first
	silence silence
	hungAt  int64 // the latest sample at which it was certain that no call returned

	usual     latencies
	fresh     latencies // not yet taken for usual
	freshLong int64     // successes since the last sample that are in fresh already
	freshLate bool      // one was overdue, which no sample may have shown yet
	halvedAt  int64
	lateSince int64 // when calls began to succeed late, in the incident that is open
}

// A cohort is the calls that were waiting at one time, and still are. It includes the older cohorts.
type cohort struct {
	at, waiting    int64
	returnedBefore int64 // the subject's total at that time
}

// A silence lasts from when a call was first seen waiting until any call returns.
// The first timeout does not end it: one failure is no trouble, so nothing else would tell of the hang.
type silence struct{ since, cancelled, timedOut int64 }

func (h *hangs) leave(began int64, latency time.Duration, succeeded bool) (overdue bool) {
	for i := len(h.cohorts) - 1; i >= 0 && h.cohorts[i].at >= began; i-- {
		h.cohorts[i].waiting--
	}
	if latency < abandonedAfter {
		return false
	}
	if !succeeded {
		return latency > 2*h.usual.quantile(mostCalls)
	}
	h.fresh[bucketOf(latency)]++
	h.freshLong++
	var usual float32 = nearlyAllCalls
	if began <= h.hungAt { // it was counted as stuck, by the measure that holds while no call returns
		usual = mostCalls
	}
	overdue = h.usual.total() > 0 && latency >= h.overdue(usual)
	h.freshLate = h.freshLate || overdue
	return overdue
}

func (h *hangs) overdue(quantile float32) time.Duration {
	return max(overdueAfter, 2*h.usual.quantile(quantile))
}

// note takes in a sample's totals, and starts a cohort if mark is set.
func (h *hangs) note(now int64, before, t Totals, mark bool) {
	h.fresh[0] += float32(max(t.Succeeded-before.Succeeded-h.freshLong, 0))
	h.freshLong = 0

	timedOut := t.TimedOut - before.TimedOut
	if t.Returned-before.Returned > timedOut || h.silence.timedOut+timedOut > 1 {
		h.silence = silence{}
	} else if h.silence.since != 0 {
		h.silence.cancelled += t.Cancelled - before.Cancelled
		h.silence.timedOut += timedOut
	}
	if t.Waiting > 0 {
		h.silence.since = earliest(h.silence.since, now)
	} else if h.silence.cancelled == 0 || now-h.silence.since > idleFor && t == before {
		h.silence = silence{}
	}

	if mark {
		h.cohorts = append(h.cohorts, cohort{at: now, waiting: t.Waiting, returnedBefore: t.Returned})
	}
	most := t.Waiting
	for i := range slices.Backward(h.cohorts) {
		most = min(most, h.cohorts[i].waiting)
		h.cohorts[i].waiting = most
	}
	// A cohort that has no call of its own tells nothing.
	h.cohorts = slices.DeleteFunc(h.cohorts, func(c cohort) bool { return c.waiting <= 0 })
	h.cohorts = slices.CompactFunc(h.cohorts, func(a, b cohort) bool { return a.waiting == b.waiting })
	if len(h.cohorts) > maxCohorts {
		h.cohorts = slices.Delete(h.cohorts, maxCohorts/2, maxCohorts/2+1)
	}
}

func (h *hangs) judge(now int64, t Totals) Hang {
	partial := h.stuck(now, t.Returned)
	age := time.Duration(now - h.silence.since)
	if h.silence.since == 0 || age <= 2*h.usual.quantile(mostCalls) {
		return partial
	}
	silent := Hang{Since: earliest(h.silence.since, partial.Since)}
	late := t.Waiting
	if usual := h.usual.quantile(mostCalls); usual > 0 { // one long call, and two that have just begun, are no hang
		late = h.waitingSince(now - int64(usual))
	}
	many := late+h.silence.cancelled+h.silence.timedOut >= enough
	if age < overdueAfter || !many && age < patientFor {
		if partial.Certain {
			return partial
		}
		return silent
	}
	silent.Waiting = t.Waiting
	silent.Cancelled = h.silence.cancelled
	silent.Certain = many && (h.usual.total() > 0 || age >= patientFor || h.silence.cancelled >= enough)
	if silent.Certain {
		h.hungAt = now
	}
	return silent
}

// overdueAt counts the calls that have been waiting for far longer than nearly all calls take.
func (h *hangs) overdueAt(now int64) int64 {
	return h.waitingSince(now - int64(h.overdue(nearlyAllCalls)))
}

// waitingSince counts the calls that were waiting at the given time, and still are.
func (h *hangs) waitingSince(t int64) (calls int64) {
	for _, c := range h.cohorts {
		if c.at <= t {
			calls = c.waiting
		}
	}
	return calls
}

// stuck returns the calls that are overdue while others return, if they are trouble.
func (h *hangs) stuck(now, returned int64) Hang {
	if len(h.cohorts) == 0 || h.usual.total() == 0 {
		return Hang{}
	}
	overdue := h.overdueAt(now)
	var older int64
	// The hang began with the oldest cohort from which on a notable share of calls is stuck.
	for _, c := range h.cohorts {
		stuck, others := overdue-older, returned-c.returnedBefore
		young := c.at-h.born < youngFor
		if stuck >= enough && (stuck > others || !young && Failures.notable(stuck, others)) {
			return Hang{Since: c.at, Waiting: stuck, Certain: true, Partial: true}
		}
		older = c.waiting
	}
	return Hang{}
}

// learn keeps an incident's latencies out of what is usual, or the next hang would look normal.
func (h *hangs) learn(now int64, r *Record) {
	open := r != nil && r.Declared
	if !open || h.fresh.total() > 0 && h.fresh.quantile(nearlyAllCalls) < overdueAfter {
		h.lateSince = 0
	} else if h.fresh.total() > 0 {
		h.lateSince = earliest(h.lateSince, now)
	}
	accepted := h.lateSince != 0 && now-h.lateSince >= acceptAfter
	suspect := r != nil || h.freshLate
	h.freshLate = false
	switch {
	case accepted:
		h.usual = h.fresh
		h.lateSince = 0
	case r != nil && r.Start-h.born < youngFor:
		// The calls of a hang return all at once, and must not outweigh those that follow.
		h.usual.add(&h.fresh, min(1, enough/max(h.fresh.total(), 1)))
	case open:
	case suspect:
		// The long ones wait until it is known whether they began an incident.
		h.usual[0] += h.fresh[0]
		h.fresh[0] = 0
		return
	default:
		h.usual.add(&h.fresh, 1)
	}
	h.fresh = latencies{}
	if now-h.halvedAt >= halfLife && h.usual.total() > 100 {
		h.usual.add(&h.usual, -0.5)
		h.halvedAt = now
	}
}

// latencies is a histogram. The first bucket has calls of up to a second, and each
// of the others reaches 1.41 times as far as the one before, up to about an hour.
type latencies [25]float32

func bucketOf(latency time.Duration) int {
	bucket := math.Ceil(2 * math.Log2(max(latency.Seconds(), 1)))
	return min(int(bucket), len(latencies{})-1)
}

func (l *latencies) add(more *latencies, weight float32) {
	for i := range l {
		l[i] += more[i] * weight
	}
}

func (l *latencies) total() (n float32) {
	for _, count := range l {
		n += count
	}
	return n
}

// quantile is zero for calls of up to a second, and otherwise the upper bound of its bucket.
func (l *latencies) quantile(q float32) time.Duration {
	beyond := (1 - q) * l.total()
	for i := len(l) - 1; i > 0; i-- {
		beyond -= l[i]
		if beyond < 0 {
			return time.Duration(math.Exp2(float64(i)/2) * float64(time.Second)).Truncate(time.Millisecond)
		}
	}
	return 0
}
