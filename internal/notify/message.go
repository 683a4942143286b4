package notify

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

// A message is the body of a POST: an event, and its text for a chat tool.
type message struct {
	Text string `json:"text"`
	// Status is "firing" when trouble begins, "resolved" when it ends, and empty for any other event.
	Status string `json:"status,omitempty"`
	fusebox.Event

	subject string // of trouble
}

const (
	firing   = "firing"
	resolved = "resolved"

	longestText = 1500 // bytes, before escaping
)

func troubleMessage(c health.Condition, s fusebox.Status) message {
	return message{Text: fmt.Sprintf("%s (seen on %s)", c, s.Instance), Status: firing, subject: c.Subject(), Event: fusebox.Event{
		Time: s.Time, Instance: s.Instance, RulesVersion: s.Rules.Version, Since: cmp.Or(c.Since, s.Time),
		Kind: fusebox.Kind(c.Kind), Name: c.Name, Key: c.Key, To: fusebox.State(c.State), Cause: c.Cause, Error: c.Error,
	}}
}

// resolution is the message for the end of the trouble that m announced, and that was last seen at m.Time.
func (m message) resolution() message {
	lasted := units.FormatDuration(max(m.Time.Sub(m.Since).Round(time.Second), time.Second))
	m.Cause = fmt.Sprintf("%s is no longer %s, after %s", m.subject, m.To, lasted)
	m.Text, m.Status, m.From, m.To, m.Error = "Resolved: "+m.Cause, resolved, m.To, "", ""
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
	return message{Text: text, Event: e}
}

// combined makes one message of many that arise together, as when a whole network fails.
func combined(all []message) []message {
	const apart = 5
	if len(all) <= apart {
		return all
	}
	m := all[0]
	m.Count, m.Text = len(all), fmt.Sprintf("%d at once", len(all))
	for _, each := range all {
		m.Text += "; " + problem.Clip(each.Text, longestText/apart)
	}
	return []message{m}
}

// plainText keeps text from mentioning anyone or hiding a link, in the markup of Slack, Mattermost and their like.
func plainText(text string) string {
	const zeroWidthSpace = "\u200b"
	text = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			return ' '
		}
		return r
	}, problem.Clip(text, longestText))
	return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@"+zeroWidthSpace, "](", "]"+zeroWidthSpace+"(").Replace(text)
}
