package stats

import (
	"cmp"
	"time"
)

// lull is how long rejections stay recent if no call follows them, and the longest gap within one run of them.
const lull = int64(time.Minute)

// Rejections remembers a limit's latest rejections and their commonest cause. The zero value is ready to use.
type Rejections[C comparable] struct {
	mu          TallyLock
	marks       [periods + 1]mark[C] // newest first
	since, last int64
}

// A mark is the limit's counters at the start of a period, and the causes of the period's rejections.
type mark[C comparable] struct {
	start, admitted, refused int64
	causes                   *[4]counted[C]
}

// A counted cause takes the place of the rarest and inherits its weight (the Space-Saving algorithm).
type counted[C comparable] struct {
	cause         C
	weight, count int64
}

// Totals returns all the calls that a limit has admitted and rejected.
type Totals func() (admitted, refused int64)

// Add notes a rejection that totals includes already. It does not wait for another caller: the causes are an estimate.
func (r *Rejections[C]) Add(now int64, cause C, totals Totals) {
	if !r.mu.TryWrite() {
		return
	}
	defer r.mu.EndWrite()
	if now-r.last > lull || now-r.last > window && r.marks[0].start > r.last {
		r.since = now // after a lull, or after calls that were all admitted
	}
	r.last = now
	if now-r.marks[0].start >= period {
		admitted, refused := totals()
		r.push(mark[C]{start: now, admitted: admitted, refused: refused - 1})
	}
	r.count(cause, 1)
}

// AddRepeats notes n more rejections like one that Add has just been told of.
func (r *Rejections[C]) AddRepeats(cause C, n int64) {
	r.mu.Read() // too many to give up
	defer r.mu.EndRead()
	r.count(cause, n)
}

func (r *Rejections[C]) count(cause C, n int64) {
	if r.marks[0].causes == nil {
		r.marks[0].causes = new([4]counted[C])
	}
	causes := r.marks[0].causes
	rarest := &causes[0]
	for i := range causes {
		if c := &causes[i]; c.cause == cause {
			c.weight, c.count = c.weight+n, c.count+n
			return
		} else if c.weight < rarest.weight {
			rarest = c
		}
	}
	*rarest = counted[C]{cause, rarest.weight + n, n}
}

func (r *Rejections[C]) push(m mark[C]) {
	copy(r.marks[1:], r.marks[:])
	r.marks[0] = m
}

// Rejected describes recent rejections. It is zero if there were none.
type Rejected[C comparable] struct {
	Since, From       int64
	Admitted, Refused int64
	// Cause is the commonest, and Count how often it was seen.
	Cause C
	Count int64
}

// Recent describes the rejections up to now, given the limit's totals.
func (r *Rejections[C]) Recent(now, admitted, refused int64) Rejected[C] {
	r.mu.Read()
	defer r.mu.EndRead()
	if newest := &r.marks[0]; now-newest.start >= period && admitted != newest.admitted {
		r.push(mark[C]{start: now, admitted: admitted, refused: refused})
	}
	end := min(now, r.marks[0].start+period) // of the last period that had calls
	if r.last == 0 || now-r.last > lull || end-r.last > window {
		return Rejected[C]{}
	}
	recent := Rejected[C]{Since: r.since}
	counts := map[C]int64{}
	for _, m := range r.marks {
		if end-m.start > window+period {
			if end-recent.From < window-period { // the window starts in a gap between marks
				recent.Admitted = admitted - m.admitted
			}
			break
		}
		recent.From, recent.Admitted, recent.Refused = m.start, admitted-m.admitted, refused-m.refused
		for _, c := range cmp.Or(m.causes, new([4]counted[C])) {
			if counts[c.cause] += c.count; counts[c.cause] > recent.Count {
				recent.Cause, recent.Count = c.cause, counts[c.cause]
			}
		}
	}
	return recent
}
