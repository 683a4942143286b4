// Package switches works out whether a feature switch is off, why, and until when.
package switches

import (
	"fmt"
	"time"

	"github.com/fusebox/fusebox/internal/engine/schedule"
)

// A Position is whether a switch is off, why, and when it next flips if that is known.
type Position struct {
	Off   bool
	Cause string
	Until time.Time
	// Since is when it went off, if that is known to be before it was looked at.
	Since time.Time
	// CPU is the share of CPU in use, if that is the cause.
	CPU float64
}

// And combines two reasons to be off. The first that applies is the cause.
func (p Position) And(q Position) Position {
	switch {
	case p.Off && q.Off: // it is back when both are
		p.Until = lastOf(p.Until, q.Until)
	case q.Off:
		return q
	case !p.Off: // it goes off when either does
		p.Cause = q.Cause
		p.Until = firstOf(p.Until, q.Until)
	}
	return p
}

// firstOf returns the earlier of two times, where the zero Time stands for never.
func firstOf(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// lastOf returns the later of two times, where the zero Time stands for never.
func lastOf(a, b time.Time) time.Time {
	if b.IsZero() || !a.IsZero() && b.After(a) {
		return b
	}
	return a
}

// A cache remembers a position until it flips, or the clock steps back.
type cache struct {
	Position
	from time.Time
}

func (c *cache) holdsAt(t time.Time) bool {
	return !c.from.IsZero() && !t.Before(c.from) && (c.Until.IsZero() || t.Before(c.Until))
}

// A Plan is the part of a switch's rule that does not depend on load. It is not safe for concurrent use.
type Plan struct {
	Off      bool
	Schedule schedule.Schedule
	Follows  []string

	scheduled, planned cache
	ahead              *Forecast // of the schedule alone
}

// At returns the position at time t, given those of the switches that it follows.
func (p *Plan) At(t time.Time, leader func(name string) Position) Position {
	if p.Off {
		return Position{Off: true, Cause: "the rules hold it off"}
	}
	if c := &p.scheduled; !c.holdsAt(t) {
		*c = cache{from: t}
		c.Off, c.Until = p.Schedule.At(t)
		if c.Off {
			var span string
			c.Since, span = p.Schedule.Began(t)
			c.Cause = "its schedule has it off " + span
		}
		p.ahead = nil
	}
	position := p.scheduled.Position
	for _, name := range p.Follows {
		l := leader(name)
		followed := Position{Off: l.Off, Since: l.Since, Until: l.Until}
		if l.Off {
			followed.Cause = fmt.Sprintf("it follows %q, which is off", name)
		}
		position = position.And(followed)
	}
	return position
}

// NextFlip returns when the schedule next starts or ends a span, as of the latest At. It is zero if it never does.
func (p *Plan) NextFlip() time.Time { return p.scheduled.Until }

// A Timetable tells where switches stand by their plans alone, with no load and no overrides.
type Timetable map[string]*Plan

// At returns the named switch's position at time t.
func (all Timetable) At(name string, t time.Time) Position {
	p := all[name]
	if !p.planned.holdsAt(t) {
		p.planned = cache{p.At(t, func(leader string) Position { return all.At(leader, t) }), t}
	}
	return p.planned.Position
}
