package explain

import (
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/schedule"
)

// Switch says when a switch is off.
func Switch(p fusebox.Plan) []string {
	var s sentences
	if p.State == fusebox.Off {
		s.addf("Off, until the rules or an override turn it on.")
	}
	for _, during := range p.OffDuring {
		s.during(during)
	}
	if len(p.Follows) > 0 {
		s.addf("Off while %s is off.", join(p.Follows, "or"))
	}
	if phrases := conditions(p.OffWhen); len(phrases) > 0 {
		after := ""
		if restore := orZero(p.RestoreAfter); restore > 0 {
			after = ", and for " + formatDuration(restore) + " after"
		}
		s.addf("Off while %s%s.", join(phrases, "or"), after)
	}
	if len(s) == 0 {
		s.addf("On, unless an override turns it off.")
	}
	return s
}

func (s *sentences) during(d fusebox.Span) {
	switch from, until, dated := bounds(d); {
	case dated: // as it was understood, however it was spelt
		s.addf("Off from %s until %s (%s).", Moment(from), Moment(until), formatDuration(until.Sub(from)))
	case len(d.Days) == 0:
		s.addf("Off every day from %s until %s, %s time.", d.From, d.Until, d.Zone)
	default:
		alone, _ := schedule.Parse(schedule.Spans([]fusebox.Span{d}), nil) // it is valid
		s.addf("Off %s.", alone.Recurring())
	}
}

// bounds returns the ends of a valid span, if it has dates and so does not recur.
func bounds(d fusebox.Span) (from, until time.Time, dated bool) {
	if _, err := schedule.ParseTime(d.From, nil); err != nil {
		return from, until, false
	}
	alone, _ := schedule.Parse([]schedule.Span{{From: d.From, Until: d.Until, Zone: d.Zone}}, nil)
	_, from = alone.At(time.Time{})
	_, until = alone.At(from)
	return from, until, true
}

func conditions(t *fusebox.Trouble) (phrases []string) {
	if t == nil {
		return nil
	}
	if len(t.Open) > 0 {
		phrases = append(phrases, "the breaker of "+join(t.Open, "or")+" is open")
	}
	if len(t.Shedding) > 0 {
		phrases = append(phrases, "the bulkhead of "+join(t.Shedding, "or")+" is refusing calls")
	}
	if t.CPUAbove > 0 {
		phrases = append(phrases, "CPU use is above "+percent(t.CPUAbove))
	}
	return phrases
}

// State says how a switch stands: "off until Thu 2027-11-11 00:30 UTC", and why if it is off.
func State(s fusebox.SwitchStatus) string {
	text := string(s.State)
	if !s.Until.IsZero() {
		text += " until " + Moment(s.Until)
	}
	if s.State == fusebox.Off && s.Cause != "" {
		text += " (" + s.Cause + ")"
	}
	return text
}

// Moment writes an instant in its own zone: "Wed 2027-11-10 23:50 Asia/Shanghai".
func Moment(t time.Time) string {
	layout := "Mon 2006-01-02 15:04"
	if t.Second() != 0 {
		layout += ":05"
	}
	return t.Format(layout) + " " + t.Location().String()
}
