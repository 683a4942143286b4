package switches

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/schedule"
)

// hour returns so many hours after a certain midnight.
func hour(n int) time.Time { return time.Date(2027, 11, 11, n, 0, 0, 0, time.UTC) }

func moment(t time.Time) clock.Moment { return clock.Moment{Now: t.UnixNano(), Wall: t} }

// offDaily returns a plan that is off each day for spans of whole hours, given as pairs of from and until.
func offDaily(t *testing.T, hours ...int) *Plan {
	t.Helper()
	var spans []schedule.Span
	for pair := range slices.Chunk(hours, 2) {
		from, until := hour(pair[0]).Format("15:04"), hour(pair[1]).Format("15:04")
		spans = append(spans, schedule.Span{From: from, Until: until, Zone: "UTC"})
	}
	s, problems := schedule.Parse(spans, nil)
	if problems != nil {
		t.Fatal(problems)
	}
	return &Plan{Schedule: s}
}

func (all Timetable) forecast(name string, t time.Time) Forecast {
	all[name].At(t, func(leader string) Position { return all.At(leader, t) })
	return all[name].Forecast(t, func(leader string) Forecast { return all.forecast(leader, t) })
}

func TestTwoReasonsCombine(t *testing.T) {
	var never time.Time
	off := func(cause string, until time.Time) Position { return Position{Off: true, Cause: cause, Until: until} }
	for _, c := range []struct{ a, b, want Position }{
		{off("a", hour(1)), off("b", hour(2)), off("a", hour(2))},
		{off("a", hour(2)), off("b", hour(1)), off("a", hour(2))},
		{off("a", hour(1)), off("b", never), off("a", never)},
		{off("a", never), off("b", hour(1)), off("a", never)},
		{off("a", hour(2)), Position{Until: hour(1)}, off("a", hour(2))},
		{Position{Until: hour(1)}, off("b", hour(2)), off("b", hour(2))},
		{Position{Until: hour(2)}, Position{Until: hour(1)}, Position{Until: hour(1)}},
		{Position{Until: hour(1)}, Position{Cause: "clear"}, Position{Cause: "clear", Until: hour(1)}},
		{Position{}, Position{Until: hour(1)}, Position{Until: hour(1)}},
	} {
		if got := c.a.And(c.b); got != c.want {
			t.Errorf("%+v and %+v give %+v", c.a, c.b, got)
		}
	}
}

func TestAPlanSaysWhyAndSinceWhen(t *testing.T) {
	all := Timetable{"night": offDaily(t, 1, 3), "held": {Off: true}, "follower": {Follows: []string{"night"}}}
	if p := all.At("held", hour(2)); p != (Position{Off: true, Cause: "the rules hold it off"}) {
		t.Errorf("held: %+v", p)
	}
	for name, cause := range map[string]string{
		"night":    "its schedule has it off from 01:00 until 03:00 UTC",
		"follower": `it follows "night", which is off`,
	} {
		p := all.At(name, hour(2))
		if !p.Off || p.Cause != cause || !p.Since.Equal(hour(1)) || !p.Until.Equal(hour(3)) {
			t.Errorf("%s: %+v", name, p)
		}
	}
	if flip := all["night"].NextFlip(); !flip.Equal(hour(3)) {
		t.Errorf("the schedule flips at %s", flip)
	}
}

// The model is the set of hours of the day in which each switch is off. Time also steps back, as a wall clock may.
func TestPlansAndForecastsAgreeWithAModel(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		all := Timetable{}
		var model [4][24]bool
		for i := range model {
			var hours []int
			for range random.IntN(3) {
				from := random.IntN(24)
				until := from + 1 + random.IntN(12)
				hours = append(hours, from, until)
				for h := from; h < until; h++ {
					model[i][h%24] = true
				}
			}
			plan := offDaily(t, hours...)
			for leader := range i {
				if random.IntN(2) == 0 {
					continue
				}
				plan.Follows = append(plan.Follows, fmt.Sprint(leader))
				for h, off := range model[leader] {
					model[i][h] = model[i][h] || off
				}
			}
			all[fmt.Sprint(i)] = plan
		}

		now := 240
		for range 40 {
			now += random.IntN(9) - 2
			i := random.IntN(len(model))
			var flip time.Time
			for h := now + 24; h > now; h-- {
				if model[i][h%24] != model[i][now%24] {
					flip = hour(h)
				}
			}
			name := fmt.Sprint(i)
			if got := all.At(name, hour(now)); got.Off != model[i][now%24] {
				t.Fatalf("seed %d, switch %d at hour %d: %+v", seed, i, now, got)
			}
			if got := all.forecast(name, hour(now)).NextFlip(hour(now)); !got.Equal(flip) {
				t.Fatalf("seed %d, switch %d at hour %d: it flips at %s, want %s", seed, i, now, got, flip)
			}
		}
	}
}

func TestAForecastAllowsForOverrides(t *testing.T) {
	var never time.Time
	now := hour(0)
	planned := Timetable{"s": offDaily(t, 2, 4)}.forecast("s", now)
	for name, c := range map[string]struct {
		forecast Forecast
		want     time.Time
	}{
		"off until before the span":    {planned.OffUntil(now, hour(1)), hour(1)},
		"off until the span starts":    {planned.OffUntil(now, hour(2)), hour(4)},
		"off until after the span":     {planned.OffUntil(now, hour(5)), hour(5)},
		"off with no end":              {planned.OffUntil(now, never), never},
		"off for longer than is known": {planned.OffUntil(now, hour(24*100)), never},
		"on until before the span":     {planned.OnUntil(hour(1)), hour(2)},
		"on until within the span":     {planned.OnUntil(hour(3)), hour(3)},
		"on until the span ends":       {planned.OnUntil(hour(4)), hour(26)},
		"none of which changed it":     {planned, hour(2)},
	} {
		if got := c.forecast.NextFlip(now); !got.Equal(c.want) {
			t.Errorf("%s: it flips at %s, want %s", name, got, c.want)
		}
	}
}

func TestAStateKeepsTheTimeOfItsLastFlip(t *testing.T) {
	var s State
	var none Forecast
	for _, step := range []struct {
		now   int
		to    Position
		ahead Forecast
		since int
		back  int64
	}{
		{0, Position{}, none, 0, clock.Never},
		{2, Position{Off: true, Since: hour(1)}, none.OffUntil(hour(2), hour(5)), 1, hour(5).UnixNano()},
		{3, Position{Off: true, Cause: "another"}, none.OffUntil(hour(3), time.Time{}), 1, clock.Never},
		{4, Position{}, none, 4, clock.Never},
	} {
		s.Move(step.to, step.ahead, moment(hour(step.now)))
		if s.IsOff() != step.to.Off || s.Cause != step.to.Cause || !s.Since.Equal(hour(step.since)) {
			t.Errorf("at hour %d: %+v", step.now, s.Position)
		}
		if s.BackAt() != step.back {
			t.Errorf("at hour %d it is back at %d, want %d", step.now, s.BackAt(), step.back)
		}
	}
}

func TestLoadKeepsASwitchOffUntilItHasBeenClearForLongEnough(t *testing.T) {
	const (
		cleared = "busy; that has cleared, and must stay clear for 10s"
		back    = 15*time.Second + LoadEvery // the last trouble is at 5 s
	)
	busy := Position{Off: true, Cause: "busy"}
	var s State
	for _, step := range []struct {
		at   time.Duration
		sign Position
		off  bool
		why  string
	}{
		{0, Position{}, false, ""},
		{time.Second, busy, true, "busy"},
		{2 * time.Second, Position{}, true, cleared},
		{5 * time.Second, busy, true, "busy"},
		{back - time.Millisecond, Position{}, true, cleared},
		{back, Position{}, false, "clear for 10s after busy"},
		{back + time.Second, Position{}, false, ""},
	} {
		got := s.ByLoad(step.sign, 10*time.Second, moment(hour(0).Add(step.at)))
		if got.Off != step.off || got.Cause != step.why {
			t.Errorf("after %s: %+v", step.at, got)
		}
		if step.at == back-time.Millisecond && !got.Until.Equal(hour(0).Add(back)) {
			t.Errorf("it is to be back at %s", got.Until)
		}
	}
}
