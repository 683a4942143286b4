package schedule

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"

	"github.com/fusebox/fusebox/internal/problem"
)

func instant(t *testing.T, text string) time.Time {
	t.Helper()
	if text == "never" {
		return time.Time{}
	}
	at, err := time.Parse("2006-01-02 15:04", text)
	if err != nil {
		t.Fatal(err)
	}
	return at
}

func TestInsideAndUntilWhen(t *testing.T) {
	const berlin = "Europe/Berlin" // in 2027 it skips 02:00 on 28 March and repeats it on 31 October
	sale := []Span{{From: "2027-11-10 23:50", Until: "2027-11-11 00:30", Zone: "Asia/Shanghai"}}
	sunday := []Span{{From: "23:45", Until: "00:15", Days: []string{"sun"}, Zone: berlin}}
	for _, c := range []struct {
		name     string
		spans    []Span
		at, next string // in UTC
		inside   bool
	}{
		{"no spans", nil, "2027-01-01 00:00", "never", false},
		{"before a date", sale, "2027-11-10 15:49", "2027-11-10 15:50", false},
		{"from is inside", sale, "2027-11-10 15:50", "2027-11-10 16:30", true},
		{"until is not", sale, "2027-11-10 16:30", "never", false},
		{"past midnight belongs to the day before", sunday, "2027-01-03 23:05", "2027-01-03 23:15", true},
		{"early on the named day is outside", sunday, "2027-01-02 23:05", "2027-01-03 22:45", false},
		{"touching spans join", []Span{{From: "11:00", Until: "12:00"}, {From: "10:00", Until: "11:00"}, {From: "2027-01-01 12:00", Until: "2027-01-02 10:30"}}, "2027-01-01 10:00", "2027-01-02 12:00", true},
		{"whole days join", []Span{{From: "00:00", Until: "24:00", Days: []string{"weekends"}}}, "2027-01-02 10:00", "2027-01-04 00:00", true},
		{"always", []Span{{From: "06:00", Until: "18:00", Zone: berlin}, {From: "18:00", Until: "06:00", Zone: berlin}}, "2027-01-02 10:00", "never", true},
		{"a gap that opens only in summer", []Span{{From: "06:00", Until: "18:00", Zone: berlin}, {From: "17:00", Until: "05:00"}}, "2027-01-02 10:00", "2027-03-28 16:00", true},
		{"a skipped start is the jump", []Span{{From: "02:30", Until: "04:00", Zone: berlin}}, "2027-03-28 00:00", "2027-03-28 01:00", false},
		{"a wholly skipped span does not happen", []Span{{From: "02:15", Until: "02:45", Zone: berlin}}, "2027-03-28 00:00", "2027-03-29 00:15", false},
		{"a repeated span happens once", []Span{{From: "02:15", Until: "02:45", Zone: berlin}}, "2027-10-31 00:45", "2027-11-01 01:15", false},
		{"a span over the repeat is an hour longer", []Span{{From: "01:00", Until: "03:00", Zone: berlin}}, "2027-10-30 23:00", "2027-10-31 02:00", true},
	} {
		s, problems := Parse(c.spans, nil)
		inside, next := s.At(instant(t, c.at))
		if problems != nil || inside != c.inside || !next.Equal(instant(t, c.next)) {
			t.Errorf("%s: got %v until %v (%v), want %v until %s", c.name, inside, next.UTC(), problems, c.inside, c.next)
		}
	}
}

func TestSpellingsOfOneInstantAgree(t *testing.T) {
	want := instant(t, "2027-11-20 15:00")
	for _, text := range []string{
		"2027-11-20 15:00", " 2027-11-20  15:00:00 ", "2027-11-20T15:00:00Z", "2027-11-20t15:00:00.000z", "2027/11/20 15:00",
		"2027.11.20 15:00", "20.11.2027 15:00", "11/20/2027 3:00 PM", "20 Nov 2027, 3pm", "November 20th, 2027 at 3 p.m.",
		"Sat, 20 Nov 2027 15:00:00 GMT", "2027-11-20T23:00+08:00", "2027-11-20 10:00 -0500", "2027-11-20 23:00 asia/shanghai",
		"2027-11-20 20:30 UTC+5:30", "2027年11月20日 15：00", "2027-11-20\u00a015:00", "2027-11-20 10:00 America/New_York", "20-Nov-2027 15:00",
	} {
		if got, err := ParseTime(text, nil); err != nil || !got.Equal(want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestSpellingsOfDaysAgree(t *testing.T) {
	for _, items := range [][]string{
		{"mon", "tue", "wed", "thu", "fri"}, {"Monday", "TUES", "weds", "Thurs.", "fridays"}, {"Mon-Fri"},
		{"mon – fri"}, {"weekdays"}, {"mon, tue and wed", "thu to fri"},
	} {
		if got, err := parseDays(items); err != nil || got != everyDay&^weekend {
			t.Errorf("%q: got %07b, %v", items, got, err)
		}
	}
	if got, _ := parseDays([]string{"sat-sun"}); got != weekend {
		t.Errorf("a range over the end of the week gave %07b", got)
	}
}

func TestEveryListedZoneLoadsInAnyCase(t *testing.T) {
	for name := range strings.FieldsSeq(zoneNames) {
		if _, err := Zone(strings.ToUpper(name)); err != nil {
			t.Error(err)
		}
	}
}

func TestFaultsNameTheirKeyAndCause(t *testing.T) {
	zoned := func(zone string) Span { return Span{From: "1:00", Until: "2:00", Zone: zone} }
	on := func(day string) Span { return Span{From: "1:00", Until: "2:00", Days: []string{day}} }
	dated := func(from string) Span { return Span{From: from, Until: "2030-01-01", Zone: "Europe/Berlin"} }
	for _, c := range []struct {
		span      Span
		key, want string
	}{
		{zoned("Shanghai"), "zone", `did you mean "Asia/Shanghai"`},
		{zoned("Europe/Berln"), "zone", `did you mean "Europe/Berlin"`},
		{zoned("CST"), "zone", "several zones"},
		{zoned("Local"), "zone", "machine to machine"},
		{zoned("+25"), "zone", "further from UTC"},
		{on("1"), "days", "from Sunday or from Monday"},
		{on("wednsay"), "days", `did you mean "wednesday"`},
		{on("t"), "days", "not a day"},
		{dated("01/02/2027 10:00"), "from", "2027-02-01 or 2027-01-02"},
		{dated("27-11-10"), "from", "four digits"},
		{dated("2027-02-29"), "from", "no day 29"},
		{dated("Mon 2027-11-10"), "from", "is a Wednesday"},
		{dated("2027-10-31 02:30"), "from", "2027-10-31 02:30 +02:00 or 2027-10-31 02:30 +01:00"},
		{dated("2027-11-10 midnight"), "from", "00:00 or 24:00"},
		{dated("2027-11-10 24:01"), "from", "00:00 to 24:00"},
		{dated("2027-11-10 13:00 pm"), "from", "1 to 12"},
		{dated("2027-11-10 23.50"), "from", "write a date"},
		{dated(""), "from", "required"},
		{dated(strings.Repeat("9", 1000)), "from", "too long"},
		{dated("2030-01-01"), "until", "not after"},
		{dated("10:00"), "until", "both be dates"},
		{Span{From: "9:00", Until: "09:00"}, "until", "00:00 until 24:00"},
		{Span{From: "24:00", Until: "01:00"}, "from", "end of a day"},
		{Span{From: "9:00 UTC", Until: "10:00"}, "from", "the key zone"},
		{Span{From: "2027-01-01", Until: "2027-01-02", Days: []string{"mon"}}, "days", "these are dates"},
	} {
		_, problems := Parse([]Span{c.span}, problem.Path{"off_during"})
		if len(problems) != 1 || !strings.HasPrefix(problems.Error(), "off_during.0."+c.key+": ") || !strings.Contains(problems.Error(), c.want) {
			t.Errorf("%.60v: got %q, want %s: ...%s", c.span, problems.Error(), c.key, c.want)
		}
	}
	if _, problems := Parse(slices.Repeat([]Span{zoned("")}, maxDaily+1), nil); len(problems) != 1 {
		t.Errorf("too many daily spans gave %q", problems.Error())
	}
}

// The model steps through time and keeps the latest wall time that each span's
// clocks have shown. A span covers the steps at which that time is inside it.
func TestAgreesWithAClockWatcher(t *testing.T) {
	const step, steps = 30 * time.Minute, 48 * 10
	zones := []string{"UTC", "Europe/Berlin", "America/Havana", "Australia/Lord_Howe", "Asia/Kolkata", "Pacific/Apia"}
	starts := []string{"2027-03-11", "2027-03-25", "2027-04-01", "2027-09-30", "2027-10-28", "2027-11-04", "2011-12-26"}
	rapid.Check(t, func(t *rapid.T) {
		start, _ := time.Parse(time.DateOnly, rapid.SampledFrom(starts).Draw(t, "start"))
		covered := make([]bool, steps)
		var spans []Span
		for range rapid.IntRange(1, 4).Draw(t, "spans") {
			from, length := rapid.IntRange(0, 47).Draw(t, "from"), rapid.IntRange(1, 47).Draw(t, "length")
			if rapid.IntRange(0, 3).Draw(t, "kind") == 0 {
				from *= 5
				at := func(i int) string { return start.Add(time.Duration(i) * step).Format(time.RFC3339) }
				spans = append(spans, Span{From: at(from), Until: at(from + length)})
				copy(covered[from:], slices.Repeat([]bool{true}, length))
				continue
			}
			clock := func(i int) string { return fmt.Sprintf("%d:%02d", i%48/2, i%2*30) }
			span := Span{From: clock(from), Until: clock(from + length), Zone: rapid.SampledFrom(zones).Draw(t, "zone")}
			for _, d := range rapid.SliceOfN(rapid.IntRange(0, 6), 0, 6).Draw(t, "days") {
				span.Days = append(span.Days, time.Weekday(d).String())
			}
			spans = append(spans, span)
			zone, _ := time.LoadLocation(span.Zone)
			var highest time.Time
			for i := range covered {
				wall, _ := time.Parse(time.DateTime, start.Add(time.Duration(i)*step).In(zone).Format(time.DateTime))
				if wall.After(highest) {
					highest = wall
				}
				since := highest.Add(-time.Duration(from) * step)
				onDay := span.Days == nil || slices.Contains(span.Days, since.Weekday().String())
				covered[i] = covered[i] || onDay && since.Hour()*2+since.Minute()/30 < length
			}
		}
		s, problems := Parse(spans, nil)
		if problems != nil {
			t.Fatal(problems)
		}
		for i := range steps / 2 {
			at := start.Add(time.Duration(i) * step)
			inside, next := s.At(at)
			change := slices.Index(covered[i:], !covered[i])
			if inside != covered[i] || change > 0 && !next.Equal(at.Add(time.Duration(change)*step)) ||
				change < 0 && !next.IsZero() && next.Before(start.Add(steps*step)) {
				t.Fatalf("%v at %v: got %v until %v, want %v for %d steps", spans, at, inside, next.UTC(), covered[i], change)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add("2027-11-10 23:50", "Nov 11, 2027 12:30am", "asia/shanghai", "", int32(0))
	f.Add("23:45", "00:15", "Europe/Berlin", "sun", int32(1e6))
	f.Add("noon", "24:00", "UTC-3:30", "fri-mon", int32(-5))
	f.Fuzz(func(t *testing.T, from, until, zone, days string, seconds int32) {
		s, problems := Parse([]Span{{From: from, Until: until, Zone: zone, Days: strings.Fields(days)}}, nil)
		at := time.Unix(1_800_000_000+int64(seconds), 0)
		inside, next := s.At(at)
		if problems != nil && (inside || !next.IsZero()) {
			t.Fatal("a refused schedule covers something")
		}
		if next.IsZero() {
			return
		}
		before, _ := s.At(next.Add(-1))
		after, _ := s.At(next)
		if !next.After(at) || before != inside || after == inside {
			t.Fatalf("at %v: %v until %v, but %v just before that and %v then", at, inside, next, before, after)
		}
	})
}
