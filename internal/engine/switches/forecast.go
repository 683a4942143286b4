package switches

import (
	"slices"
	"time"
)

// spansAhead is how many of a schedule's spans a forecast holds.
const spansAhead = 32

// A Forecast is when a switch will be off, if nothing unforeseen happens.
// It never changes, so forecasts may share memory.
type Forecast struct {
	off   []span    // in order, with gaps between them
	known time.Time // how far it reaches; zero if for ever
}

// A span with a zero until has no known end.
type span struct{ from, until time.Time }

func (s span) endsBy(t time.Time) bool { return !s.until.IsZero() && !s.until.After(t) }

// Forecast returns the plan's forecast, given those of the switches that it follows.
// Call it after [Plan.At] for the same t.
func (p *Plan) Forecast(t time.Time, leader func(name string) Forecast) Forecast {
	if p.Off {
		return Forecast{off: []span{{from: t}}}
	}
	if p.ahead == nil {
		p.ahead = p.scheduledFrom(t)
	}
	f := *p.ahead
	for _, name := range p.Follows {
		f = f.and(leader(name))
	}
	return f
}

func (p *Plan) scheduledFrom(t time.Time) *Forecast {
	var f Forecast
	for !t.IsZero() && len(f.off) < spansAhead {
		off, next := p.Schedule.At(t)
		if off {
			f.off = append(f.off, span{t, next})
		}
		t = next
	}
	if !t.IsZero() {
		_, f.known = p.Schedule.At(t) // the start of the first span that is left out
	}
	return &f
}

// and is off whenever either is.
func (f Forecast) and(g Forecast) Forecast {
	f.known = firstOf(f.known, g.known)
	if len(g.off) == 0 {
		return f
	}
	if len(f.off) == 0 {
		return Forecast{g.off, f.known}
	}
	all := slices.Concat(f.off, g.off)
	slices.SortFunc(all, func(a, b span) int { return a.from.Compare(b.from) })
	f.off = all[:1]
	for _, next := range all[1:] {
		last := &f.off[len(f.off)-1]
		touches := last.until.IsZero() || !next.from.After(last.until)
		switch {
		case touches:
			last.until = lastOf(last.until, next.until)
		case len(f.off) > spansAhead:
			return Forecast{f.off, firstOf(f.known, next.from)}
		default:
			f.off = append(f.off, next)
		}
	}
	return f
}

// OffUntil returns the forecast of a switch that is also off from now until a time.
// A zero time means that no end is known.
func (f Forecast) OffUntil(now, until time.Time) Forecast {
	return f.and(Forecast{off: []span{{now, until}}})
}

// OnUntil returns the forecast of a switch that is held on until t.
func (f Forecast) OnUntil(t time.Time) Forecast {
	f.off = slices.DeleteFunc(slices.Clone(f.off), func(s span) bool { return s.endsBy(t) })
	if len(f.off) > 0 && f.off[0].from.Before(t) {
		f.off[0].from = t
	}
	return f
}

// NextFlip returns the first flip after now, or the zero Time if none is known.
func (f Forecast) NextFlip(now time.Time) time.Time {
	if len(f.off) == 0 {
		return time.Time{}
	}
	flip := f.off[0].from
	if !flip.After(now) {
		flip = f.off[0].until
	}
	if !f.known.IsZero() && !flip.Before(f.known) {
		return time.Time{}
	}
	return flip
}
