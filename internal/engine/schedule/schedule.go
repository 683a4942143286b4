// Package schedule reports whether an instant lies in planned spans of time, and until when.
//
// A time of day stands for the first instant at which the zone's clocks read it
// or later. So a time that daylight saving skips is the instant of the jump,
// and one that it repeats is its first occurrence.
package schedule

import (
	"cmp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/problem"
)

const (
	day = 24 * time.Hour
	// maxDaily bounds the spans that recur, since At looks at each of them.
	maxDaily = 200
	// forever is longer than any zone takes to go through all its clock
	// changes. Daily spans that leave no gap for that long never will.
	forever = 380 * day
)

// A Span is a stretch of time as the rules spell it. From is inside it and Until is not.
type Span struct {
	From, Until, Zone string
	Days              []string
}

// Spans converts spans of the public type.
func Spans[S ~struct {
	From  string   `json:"from"`
	Until string   `json:"until"`
	Zone  string   `json:"zone,omitempty"`
	Days  []string `json:"days,omitempty"`
}](public []S) []Span {
	spans := make([]Span, len(public))
	for i, s := range public {
		spans[i] = Span(s)
	}
	return spans
}

// A Schedule is a set of instants. The zero Schedule is empty.
type Schedule struct {
	dated []interval // in order, with gaps between them
	daily []daily
}

type interval struct{ from, until time.Time }

// A daily span recurs. Both its ends count from the midnight before it starts.
type daily struct {
	from, until time.Duration
	days        weekdays
	zone        *time.Location
}

// Parse reads spans, and reports their faults under the path at.
func Parse(spans []Span, at problem.Path) (Schedule, problem.List) {
	var s Schedule
	var problems problem.List
	zones := map[string]*time.Location{}
	for i, span := range spans {
		path := at.To(strconv.Itoa(i))
		zone := zones[span.Zone]
		if zone == nil {
			var err error
			if zone, err = Zone(span.Zone); err != nil {
				problems.Addf(path.To("zone"), "%v", err)
				zone = time.UTC
			} else {
				zones[span.Zone] = zone
			}
		}
		s.add(span, zone, path, &problems)
	}
	if len(s.daily) > maxDaily {
		problems.Addf(at, "%d spans recur, and the most is %d: join some, or use days", len(s.daily), maxDaily)
	}
	if len(problems) > 0 {
		return Schedule{}, problems
	}
	s.dated = merge(s.dated)
	slices.SortFunc(s.daily, func(a, b daily) int { return cmp.Compare(a.from, b.from) })
	return s, nil
}

func (s *Schedule) add(span Span, zone *time.Location, at problem.Path, problems *problem.List) {
	before := len(*problems)
	check := func(key string, err error) {
		if err != nil {
			problems.Addf(at.To(key), "%v", err)
		}
	}
	from, err := parseMoment(span.From, zone)
	check("from", err)
	until, err := parseMoment(span.Until, zone)
	check("until", err)
	days, err := parseDays(span.Days)
	check("days", err)

	switch {
	case len(*problems) > before:
	case from.dated != until.dated:
		problems.Addf(at.To("until"), "%q and %q must both be dates or both be times of day", span.From, span.Until)
	case from.dated && len(span.Days) > 0:
		problems.Addf(at.To("days"), "days go with times of day, such as 23:50, and these are dates: remove one or the other")
	case from.dated && !until.instant.After(from.instant):
		problems.Addf(at.To("until"), "%q is not after %q, and until is itself outside the span", span.Until, span.From)
	case from.dated:
		s.dated = append(s.dated, interval{from.instant, until.instant})
	case from.clock == day:
		problems.Addf(at.To("from"), "%q is the end of a day: start at 00:00 of the next", span.From)
	case from.clock == until.clock:
		problems.Addf(at.To("until"), "from and until are both %q, which could mean no time or all day: a whole day is from 00:00 until 24:00", span.From)
	default:
		if until.clock < from.clock {
			until.clock += day
		}
		s.daily = append(s.daily, daily{from.clock, until.clock, days, zone})
	}
}

func merge(all []interval) []interval {
	slices.SortFunc(all, func(a, b interval) int { return a.from.Compare(b.from) })
	var merged []interval
	for _, next := range all {
		if last := len(merged) - 1; last < 0 || next.from.After(merged[last].until) {
			merged = append(merged, next)
		} else if next.until.After(merged[last].until) {
			merged[last].until = next.until
		}
	}
	return merged
}

// At reports whether t is inside the schedule, and when that first
// changes: the zero Time if it never does. The instant is given in the zone of
// the span that starts or ends there.
func (s Schedule) At(t time.Time) (inside bool, next time.Time) {
	end, horizon := t, t.Add(forever)
	for {
		reached := end
		if span, ok := s.datedAfter(end); ok && !span.from.After(end) {
			end, horizon = span.until, span.until.Add(forever)
		}
		for _, d := range s.daily {
			if span := d.after(end); !span.from.After(end) {
				end = span.until
			}
		}
		switch {
		case end.Equal(t):
			return false, s.nextStart(t)
		case end.Equal(reached):
			return true, end
		case end.After(horizon):
			return true, time.Time{}
		}
	}
}

func (s Schedule) nextStart(t time.Time) (start time.Time) {
	if span, ok := s.datedAfter(t); ok {
		start = span.from
	}
	for _, d := range s.daily {
		if from := d.after(t).from; start.IsZero() || from.Before(start) {
			start = from
		}
	}
	return start
}

// datedAfter returns the first dated span that ends after t.
func (s Schedule) datedAfter(t time.Time) (interval, bool) {
	i := sort.Search(len(s.dated), func(i int) bool { return s.dated[i].until.After(t) })
	if i == len(s.dated) {
		return interval{}, false
	}
	return s.dated[i], true
}

// after returns the first occurrence that ends after t.
func (d daily) after(t time.Time) interval {
	year, month, today := t.In(d.zone).Date()
	for date := time.Date(year, month, today-1, 0, 0, 0, 0, time.UTC); ; date = date.Add(day) {
		if !d.days.has(date.Weekday()) {
			continue
		}
		span := interval{firstInstantAt(date.Add(d.from), d.zone), firstInstantAt(date.Add(d.until), d.zone)}
		if span.until.After(t) && span.until.After(span.from) {
			return span
		}
	}
}

// Began returns when the unbroken stretch that t is inside began, and describes a span that covers t.
// It is the zero Time if the stretch has no beginning.
func (s Schedule) Began(t time.Time) (start time.Time, span string) {
	start = t
	for at := t; t.Sub(start) < forever || span == ""; at = start.Add(-1) {
		reached := start
		if in, ok := s.datedAfter(at); ok && !in.from.After(at) {
			start, span = in.from, cmp.Or(span, in.describe("2006-01-02 15:04"))
		}
		for _, d := range s.daily {
			if in := d.after(at); !in.from.After(at) {
				if span = cmp.Or(span, d.describe(in)); in.from.Before(start) {
					start = in.from
				}
			}
		}
		if span == "" || start.Equal(reached) && at.Before(t) {
			return start, span
		}
	}
	if in, ok := s.datedAfter(start); ok && in.from.Equal(start) {
		return start, span
	}
	return time.Time{}, span
}

// describe words one occurrence of d. Whole days go by their names, since both their ends read 00:00.
func (d daily) describe(in interval) string {
	if d.until-d.from != day {
		return in.describe("15:04")
	}
	return d.describeAll()
}

// Recurring words the schedule's first span that recurs, as in "all day on Saturday and Sunday, UTC time".
func (s Schedule) Recurring() string {
	if len(s.daily) == 0 {
		return ""
	}
	return s.daily[0].describeAll()
}

func (d daily) describeAll() string {
	clock := func(t time.Duration) string { return time.Time{}.Add(t).Format("15:04") }
	from, until, zone := clock(d.from), clock(d.until), ", "+d.zone.String()+" time"
	switch {
	case d.until-d.from == day && d.days == everyDay:
		return "all day, every day"
	case d.until-d.from == day:
		return "all day on " + d.days.String() + zone
	case d.until > day:
		return "from " + from + " on " + d.days.String() + " until " + until + " the next day" + zone
	case d.until == day:
		until = "24:00"
	}
	return "from " + from + " until " + until + " on " + d.days.String() + zone
}

// String lists the days from Monday on, as in "Friday, Saturday and Sunday".
func (w weekdays) String() string {
	const week = 7
	var names []string
	for i := range time.Weekday(week) {
		if weekday := (time.Monday + i) % week; w.has(weekday) {
			names = append(names, weekday.String())
		}
	}
	last := len(names) - 1
	if last < 1 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:last], ", ") + " and " + names[last]
}

func (in interval) zone() string {
	return cmp.Or(in.from.Location().String(), in.from.Format("-07:00"))
}

func (in interval) describe(layout string) string {
	until := in.until.In(in.from.Location())
	return "from " + in.from.Format(layout) + " until " + until.Format(layout) + " " + in.zone()
}
