package notify

import (
	"cmp"
	"fmt"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
	"github.com/fusebox/fusebox/internal/words"
)

// A message is the body of a POST: an event, and its text for a chat tool.
type message struct {
	Text string `json:"text"`
	// Status is "firing" when trouble begins, "resolved" when it ends, and empty for any other event.
	Status string `json:"status,omitempty"`
	// Severity is that of the trouble, also when it ends. Any other event is "info", or "warning" if it has an error.
	Severity fusebox.Severity `json:"severity"`
	// Incident is the ID of the incident that it is about, if any.
	Incident string `json:"incident,omitempty"`
	// Seconds is how long trouble has lasted, and Affected how many calls failed or were rejected. Only its end has them.
	Seconds  float64 `json:"duration_seconds,omitempty"`
	Affected int64   `json:"affected,omitempty"`
	fusebox.Event

	subject string // of trouble
}

const (
	firing   = "firing"
	resolved = "resolved"
)

func troubleMessage(c health.Condition, severity fusebox.Severity, s *fusebox.Status) message {
	return message{
		Text: fmt.Sprintf("%s (seen on %s)", c, s.Instance), Status: firing, Severity: severity, Incident: c.Incident,
		subject: c.Subject(),
		Event: fusebox.Event{
			Time: s.Time, Instance: s.Instance, RulesVersion: s.Rules.Version, Since: cmp.Or(c.Since, s.Time),
			Kind: fusebox.Kind(c.Kind), Name: c.Name, Key: c.Key, To: fusebox.State(c.State), Cause: c.Cause, Error: c.Error,
		},
	}
}

// resolution is the message for the end of the trouble that m announced, and that was last seen at m.Time.
func (m message) resolution() message {
	lasted := max(m.Time.Sub(m.Since).Round(time.Second), time.Second)
	m.Cause = fmt.Sprintf("%s was %s for %s", m.subject, m.To, units.FormatDuration(lasted))
	m.Text = "Resolved: " + m.Cause
	m.Status = resolved
	m.Seconds = lasted.Seconds()
	m.From = m.To
	m.To = ""
	m.Error = ""
	return m
}

// endOf is the resolution of an incident, given the message that announced it, whose ID for it stays.
func (m message) endOf(in *fusebox.Incident) message {
	from := cmp.Or(m.To, m.From)
	if from == fusebox.NoCalls || from == fusebox.Recovering { // a restart has hidden the state that was announced
		from = in.Worst().State
	}
	lasted := health.Lasted(in).Round(time.Second)
	subject := health.OfIncident(in).Subject()
	m.Cause = fmt.Sprintf("%s has recovered after %s", subject, units.FormatDuration(lasted))
	m.Text = "Resolved: "
	if in.State == fusebox.OutcomeUnknown {
		const unknown = "%s was in trouble for %s, and has had no calls to show whether it still is"
		m.Cause = fmt.Sprintf(unknown, subject, units.FormatDuration(lasted))
		m.Text = "Closed: "
	}
	if in.Kind != fusebox.IncidentOfStore {
		m.Cause += "; " + words.Count(in.Affected, "call") + " failed or rejected"
		m.Cause += words.When(in.Counts.Slow > 0, fmt.Sprintf(", and %d slow", in.Counts.Slow))
	}
	m.Text += fmt.Sprintf("%s (incident %s)", m.Cause, in.ID)
	m.Status = resolved
	m.Severity = in.Severity
	m.Seconds = lasted.Seconds()
	m.Affected = in.Affected
	m.Since = in.Start
	m.Time = in.LastBad
	m.From = from
	m.To = ""
	m.Error = ""
	return m
}

func eventMessage(e fusebox.Event) message {
	text := e.Cause
	if e.Name != "" {
		text = e.Name + ": " + text
	}
	for _, c := range e.Changes {
		text += "; " + c.String()
	}
	m := message{Text: text, Severity: fusebox.SeverityInfo, Event: e}
	if e.Error != "" {
		m.Severity = fusebox.SeverityWarning
	}
	return m
}

// combined makes one message of many that arise together, as when a whole network fails.
func combined(all []message) []message {
	const apart = 5
	if len(all) <= apart {
		return all
	}
	m := all[0]
	m.Count, m.Text = len(all), fmt.Sprintf("%d at once", len(all))
	for _, each := range all[1:] {
		m.Severity = m.Severity.Worse(each.Severity)
		m.Seconds = max(m.Seconds, each.Seconds)
		m.Affected += each.Affected
	}
	for _, each := range all {
		m.Text += "; " + problem.Clip(each.Text, longestText/apart)
	}
	return []message{m}
}
