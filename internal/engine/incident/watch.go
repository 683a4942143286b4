package incident

import (
	"math"
	"slices"
)

const (
	// sampleEvery is a little under the second at which samples are planned, since a timer is never exact.
	sampleEvery = second * 9 / 10
	// Trouble is judged from the calls of the last windowSpan. If those are fewer than enough, the window reaches
	// further back, up to idleFor, so that a subject with little traffic does not look well between its calls.
	windowSpan = 10 * second
	enough     = 3
	// An incident ends once things have been seen to be well for wellFor, or after idleFor without calls.
	wellFor = 15 * second
	idleFor = 5 * 60 * second
	// byChance is how unlikely a run of good calls must be, were the trouble still there, to show that it is over.
	byChance = 0.001
)

// A Threshold is a share of bad calls that is trouble, as the number of good calls that one bad call outweighs.
type Threshold int64

// The thresholds.
const (
	Failures   Threshold = 19 // one call in 20
	Rejections Threshold = 4  // one in five; fewer are a limit doing its work
)

func (t Threshold) notable(bad, good int64) bool { return bad > 0 && bad*int64(t) >= good }

// Signs are the kinds of trouble that the latest calls show.
type Signs struct{ Failing, Abandoned, Slow, Limited bool }

// A Watch follows one subject. It moves between three states:
//
//   - calm: Record is nil.
//   - suspect: a bad call has begun a Record, which is dropped again if no trouble comes of it.
//   - open: the caller has declared the Record, once [Watch.Troubled] allowed it. It lasts until Observe returns it.
//
// The zero value is calm. It is not safe for concurrent use.
type Watch struct {
	Record *Record
	// Latest is the last sample that was observed.
	Latest Sample
	// OnlyLimits is set for a limit, whose bad calls are all rejections. Uncalled is set for a
	// subject whose calls are not counted, and which is therefore well whenever it is in service.
	OnlyLimits, Uncalled bool

	window    []period // oldest first; none is empty
	calledAt  int64    // when it last had a call, or would have
	goodAt    int64
	failedAt  int64
	strayAt   int64 // when bad calls last came to nothing
	resumedAt int64 // nothing was seen in the time before
	endedAt   int64 // the end of its last incident
}

// A period is the calls of about one second.
type period struct {
	at     int64
	counts [outcomes]uint32
}

// A Record is one incident, as one process sees it.
type Record struct {
	// Start is when the first bad call began. It never moves once the record is declared.
	// End is when the last bad call so far ended.
	Start, End int64
	Declared   bool
	// Resumed is set if an earlier process began it.
	Resumed bool
	// Recovered is set when it has ended with good calls. Otherwise its outcome is unknown.
	Recovered bool
	// Counts and Keys run from Start to End. Chart goes on, to show the recovery.
	Counts Counts
	Keys   Keys
	Chart  Chart

	// tail is what has happened since End. It becomes part of the incident if the trouble goes on.
	tail tail
	// goodBefore counts the good calls of the first sample, which may have come before the trouble.
	goodBefore int64
}

type tail struct {
	Counts
	keys Keys
	last int64
}

func (r *Record) note(s *Sample) {
	r.tail.add(&s.Counts)
	r.tail.keys.addAll(s.Keys)
	r.tail.last = max(r.tail.last, s.Last)
	// A sample's calls ended before it was taken.
	r.Chart.at(s.At - 1).add(pointOf(&s.Counts, s.Hang.Waiting))
}

// extend makes the tail part of the incident, which then lasts at least until the given time.
func (r *Record) extend(until int64) {
	r.Counts.add(&r.tail.Counts)
	r.Keys.addAll(r.tail.keys)
	r.End = max(r.End, r.tail.last, until, r.Start)
	r.tail = tail{}
}

// MostlyBad reports whether more of the incident's calls were bad than good.
func (r *Record) MostlyBad() bool {
	return r.End-r.Start >= second && r.Counts.bad() > r.Counts[Succeeded]-r.goodBefore
}

// WellSince reports whether a good call has come since the last bad one.
func (r *Record) WellSince() bool { return r.tail.Counts[Succeeded] > 0 }

// seenWell reports whether the good calls since End are too many to be luck. If
// one call in ten was failing, three good ones prove nothing, however long they took.
func (r *Record) seenWell() bool {
	bad, good := float64(r.Counts.bad()), float64(r.Counts[Succeeded]-r.goodBefore)
	needed := 1.0
	if bad > 0 {
		needed = math.Round(math.Log(byChance) / math.Log((good+1)/(good+1+bad)))
	}
	return float64(r.tail.Counts[Succeeded]) >= max(needed, 1)
}

// Absorb adds the trouble of another subject that only follows from this one. That subject's
// failures are this one's over again, but the calls that it rejected never came here.
func (r *Record) Absorb(follower Sample) {
	s := Sample{At: follower.At, Keys: follower.Keys}
	copy(s.Counts[Open:], follower.Counts[Open:])
	if s.Rejected() > 0 {
		s.Last = follower.Last
	}
	r.note(&s)
	if s.Last != 0 || len(s.Keys) > 0 && r.tail.Total() == 0 {
		r.extend(0)
	} else if follower.Last != 0 && follower.Last <= r.End+second {
		r.Keys.addAll(r.tail.keys)
		r.tail.keys = nil
	}
}

// Observe takes the next sample. It returns the record of an incident that has now ended, or nil.
func (w *Watch) Observe(s Sample) (ended *Record) {
	previous := w.Latest
	w.Latest = s
	w.remember(&s)
	if w.Open() {
		return w.follow(&s, &previous)
	}
	w.dropStrays(&s, &previous)
	w.suspect(&s)
	return nil
}

// Open reports whether the subject has an incident.
func (w *Watch) Open() bool { return w.Record != nil && w.Record.Declared }

// Suspect reports whether the subject has an incident, or bad calls that may be the start of one.
func (w *Watch) Suspect() bool {
	return w.Open() || w.Record != nil && (w.Troubled() || !w.diluted())
}

// SucceededSince reports whether a sample taken at that time or later had a good call.
func (w *Watch) SucceededSince(t int64) bool { return w.goodAt >= t }

// FailedAt returns when the last bad call ended, in the latest sample that had a failure.
func (w *Watch) FailedAt() int64 { return w.failedAt }

// IdleFor returns the time since the subject last had a call.
func (w *Watch) IdleFor() int64 { return w.Latest.At - w.calledAt }

// Troubled reports whether the latest sample shows trouble, for which the record may be declared.
func (w *Watch) Troubled() bool {
	s := &w.Latest
	return w.Record != nil && (s.certain() || s.OutSince != 0 || w.Signs() != Signs{})
}

// certain reports whether a sample is trouble by itself.
func (s *Sample) certain() bool { return s.lasting() || s.Counts[Open]+s.Counts[Full] > 0 }

// lasting reports whether calls are being let down at this instant, though none may have ended.
func (s *Sample) lasting() bool { return s.Hang.Certain || s.OutSince != 0 && s.Needed }

// Declare makes an incident of the record.
func (w *Watch) Declare() {
	r := w.Record
	r.Declared = true
	r.Start = max(earliest(r.Start, w.Latest.Hang.Since), w.endedAt)
	r.extend(0)
	r.Chart.at(r.Start)
}

// Resume continues an incident that an earlier process left open. Its counts start afresh.
func (w *Watch) Resume(start, end, now int64) {
	w.Record = &Record{Start: start, End: end, Declared: true, Resumed: true}
	w.calledAt = now
	w.resumedAt = now
	w.Latest.At = now
}

// Yield gives up all that the watch suspects, because it follows from another subject's incident.
func (w *Watch) Yield() Sample {
	s := w.Latest
	if r := w.Record; r != nil {
		r.extend(0)
		s.Counts, s.Keys, s.Last = r.Counts, r.Keys, r.End
	}
	s.Counts[Degraded] = 0
	w.Record = nil
	w.window = nil
	w.endedAt = s.At
	return s
}

// suspect begins a record with a bad sample, or adds any sample to the one that has begun.
func (w *Watch) suspect(s *Sample) {
	bad := s.bad() > 0 || s.lasting()
	if w.Record == nil && bad {
		w.Record = &Record{Start: s.At, goodBefore: s.Counts[Succeeded]}
	}
	r := w.Record
	if r == nil {
		return
	}
	r.note(s)
	if bad {
		r.Start = earliest(r.Start, s.First)
		if s.At-s.OutSince < idleFor { // else it went out of service in an earlier incident, which lack of calls ended
			r.Start = earliest(r.Start, s.OutSince)
		}
		r.extend(timeIf(s.lasting(), s.At))
	}
}

// dropStrays drops a record whose bad calls have come to nothing, so that an incident does not begin with them.
func (w *Watch) dropStrays(s, previous *Sample) {
	r := w.Record
	if r == nil {
		return
	}
	// Where strays are rare, the first few bad calls of an outage are given time to add up.
	patience := windowSpan
	if w.noisy() {
		patience = second
	}
	quietFor := s.At - r.End
	over := quietFor >= idleFor || quietFor >= wellFor && r.seenWell()
	if !over && (!w.diluted() || s.At-r.Start < patience) {
		return
	}
	w.Record = nil
	w.strayAt = s.At
	if s.bad() > 0 && !over { // trouble may have begun in the last instants of the sample before
		w.suspect(previous)
	}
}

// diluted reports whether good calls have outweighed the record's bad ones.
func (w *Watch) diluted() bool {
	r := w.Record
	return !w.threshold().notable(r.Counts.bad(), r.Counts[Succeeded]+r.tail.Counts[Succeeded])
}

// noisy reports whether stray bad calls are usual here.
func (w *Watch) noisy() bool { return w.strayAt != 0 && w.Record.Start-w.strayAt < idleFor }

func (w *Watch) threshold() Threshold {
	if w.OnlyLimits {
		return Rejections
	}
	return Failures
}

// follow adds a sample to the open incident, and returns the record if that has ended.
func (w *Watch) follow(s, previous *Sample) (ended *Record) {
	r := w.Record
	r.note(s)
	if s.certain() || s.bad() > 0 && w.goesOn(s, previous) {
		r.extend(timeIf(s.lasting(), s.At))
		return nil
	}
	quietFor := s.At - max(r.End, w.resumedAt)
	inService := s.OutSince == 0
	seenWell := w.Uncalled || r.seenWell() || r.WellSince() && quietFor >= idleFor
	r.Recovered = inService && seenWell && quietFor >= wellFor
	if !r.Recovered && min(w.IdleFor(), quietFor) < idleFor {
		return nil
	}
	w.Record = nil
	w.endedAt = r.End
	if r.tail.bad() > 0 {
		w.strayAt = s.At
	}
	w.suspect(s)
	return r
}

// goesOn reports whether a sample's bad calls are part of the open incident, and not strays after its end.
func (w *Watch) goesOn(s, previous *Sample) bool {
	t, tail := w.threshold(), &w.Record.tail
	notable := func(c *Counts) bool { return t.notable(c.bad(), c[Succeeded]) }
	// Trouble that ends early in a sample is a small share of it.
	adjoins := notable(&previous.Counts) && previous.Last == w.Record.End
	return adjoins || notable(&tail.Counts) || w.lingers() || w.Troubled() && (!w.noisy() || notable(&s.Counts))
}

// lingers reports whether the share of bad calls since End is still half of the threshold, and half of the
// incident's own. Trouble that stays near the threshold would otherwise end and begin again every minute.
func (w *Watch) lingers() bool {
	r := w.Record
	threshold := 1 / float64(w.threshold()+1)
	return 2*r.tail.badShare() >= max(threshold, r.Counts.badShare())
}

// remember adds a sample to the window.
func (w *Watch) remember(s *Sample) {
	if s.Total() > 0 || s.Needed || s.Hang.Certain {
		w.calledAt = s.At
	}
	if s.Counts[Succeeded] > 0 {
		w.goodAt = s.At
	}
	if s.Errors() > 0 {
		w.failedAt = s.Last
	}
	if s.Total() == 0 {
		return
	}
	if len(w.window) > 0 {
		good := &w.window[len(w.window)-1].counts[Succeeded]
		*good -= min(*good, uint32(s.Mistaken))
	}
	if len(w.window) == 0 || s.At-w.window[len(w.window)-1].at >= sampleEvery {
		_, oldest := w.recent()
		w.window = append(slices.Delete(w.window, 0, oldest), period{at: s.At})
	}
	for o, n := range s.Counts {
		w.window[len(w.window)-1].counts[o] += uint32(n)
	}
	w.window[len(w.window)-1].counts[Succeeded] += uint32(s.Presumed)
}

// Recent returns the calls by which trouble is judged.
func (w *Watch) Recent() Counts {
	counts, _ := w.recent()
	return counts
}

// recent also returns the index of the oldest period that it has counted.
func (w *Watch) recent() (counts Counts, oldest int) {
	for i, p := range slices.Backward(w.window) {
		age := w.Latest.At - p.at
		if age > idleFor || age >= windowSpan && counts.Total() >= enough {
			return counts, i + 1
		}
		for o, n := range p.counts {
			counts[o] += int64(n)
		}
	}
	return counts, 0
}

// Signs judges the recent calls.
func (w *Watch) Signs() Signs {
	c := w.Recent()
	good := c[Succeeded] + c[Slow]
	return Signs{
		// One failure among successes is no trouble, however few they are.
		Failing:   Failures.notable(c.Errors(), good) && (c.Errors() > 1 || good == 0 || w.failsSteadily()),
		Abandoned: c[Abandoned] >= enough && Failures.notable(c[Abandoned], good),
		Slow:      c[Slow] >= enough && c[Slow] > c[Succeeded],
		Limited:   c[Limited] >= enough && Rejections.notable(c[Limited], good),
	}
}

// failsSteadily finds the failures that, with little traffic, are too far apart for one window to have two of them.
func (w *Watch) failsSteadily() bool {
	r := w.Record
	return r != nil && r.Counts.Errors() >= enough && r.End-r.Start >= windowSpan && !w.diluted()
}

func timeIf(holds bool, t int64) int64 {
	if holds {
		return t
	}
	return 0
}
