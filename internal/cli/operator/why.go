package operator

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/units"
)

// WhyText gives the current state of name across the fleet, what its rules are and how
// it got there. With no name it is the journal alone.
func WhyText(
	name, search string, h adminapi.Health, rules adminapi.Rules, past adminapi.Incidents, journal adminapi.Journal,
) string {
	var p page
	if name != "" {
		p.troubles(&h)
		p.figures(&h.Status, adminapi.RuleCounts{})
		p.rules("guard", name, rules.Guards[name])
		p.rules("limit", name, rules.Limits[name])
		p.rules("switch", name, rules.Switches[name])
		p.incidents(past, h.Status.Time)
	}
	if journal.StoreError != "" {
		p.line("")
		p.line("The store fails, so this is only what the instance remembers: " + journal.StoreError)
	}
	if len(journal.Events) == 0 {
		p.line("")
		p.line("The journal has nothing" + when(name != "", " about "+name) + when(search != "", " with those words") + ".")
	}
	p.events(journal.Events, h.Status, name == "")
	return strings.TrimPrefix(p.String(), "\n")
}

func (p *page) rules(thing, name string, sentences []string) {
	if len(sentences) == 0 {
		return
	}
	p.line("")
	p.line("The rules of " + thing + " " + name + ":")
	for _, sentence := range sentences {
		p.line("  " + sentence)
	}
}

func (p *page) events(events []fusebox.Event, s fusebox.Status, named bool) {
	elsewhere := s.Store.Instances > 1 || slices.ContainsFunc(events, func(e fusebox.Event) bool { return e.Instance != s.Instance })
	columns := func(time, instance, event string) []string {
		if elsewhere {
			return []string{time, instance, event}
		}
		return []string{time, event}
	}
	var rows [][]string
	for _, e := range events {
		event := join(" ", string(e.Kind), when(named, e.Name), e.Key, join(" -> ", string(e.From), string(e.To)))
		rows = append(rows, continued(columns(e.Time.In(s.Time.Location()).Format(time.DateTime), e.Instance, event), details(e, s))...)
	}
	p.table(append(columns("TIME ("+s.Time.Format("MST")+")", "INSTANCE", "EVENT"), "CAUSE"), rows)
}

// details gives an event's cause, and then a line for each thing that the cause does not say.
func details(e fusebox.Event, s fusebox.Status) []string {
	lines := []string{e.Cause}
	for _, f := range e.Figures {
		lines = append(lines, fmt.Sprintf("%s: %s against %s", f.Name, figure(f.Name, f.Value), figure(f.Name, f.Threshold)))
	}
	for _, change := range e.Changes {
		lines = append(lines, change.String())
	}
	if o := e.Override; o != nil && (!strings.Contains(e.Cause, o.Author) || !strings.Contains(e.Cause, o.Reason)) {
		lines = append(lines, "it was set"+health.Signature(*o))
	}
	lines = append(lines, errorLines(e.Error)...)
	if e.RulesVersion != s.Rules.Version {
		lines = append(lines, "under other rules, "+e.RulesVersion)
	}
	return lines
}

func figure(name string, value float64) string {
	if strings.HasSuffix(name, "_ratio") || name == "cpu_above" {
		return units.FormatRatio(value)
	}
	return strconv.FormatFloat(value, 'f', -1, 64)
}
