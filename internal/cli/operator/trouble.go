package operator

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/health"
)

// troubles lists the conditions, except that of having no rules, which the figures show.
func (p *page) troubles(h *adminapi.Health) {
	const instanceColumn = 3
	now := h.Status.Time
	rows := [][]string{{"TROUBLE", "NAME", "STATE", "INSTANCE", "SINCE", "UNTIL", "WHY"}}
	for _, c := range h.Conditions {
		if c.State == health.NoRules {
			continue
		}
		kind, name, state := string(c.Kind), join(" ", c.Name, c.Key), c.State
		switch c.Kind {
		case health.KindGuard:
			kind = cmp.Or(c.Part, kind)
		case health.KindRules:
			kind, name = string(fusebox.KindReload), kind
		default:
		}
		if c.Override != nil { // the cause says that it is held
			state = strings.TrimPrefix(strings.TrimPrefix(state, "held "), "at ")
		}
		end, next := whatNext(&c, now)
		instance, where := instancesOf(&c, len(h.Instances))
		why := slices.Concat([]string{c.Cause}, errorLines(c.Error), next, where)
		if c.Incident != "" {
			why = append(why, "incident "+c.Incident)
		}
		if !c.AsOf.IsZero() {
			why = append(why, "last seen "+ago(c.AsOf, now)+", and may have changed")
		}
		rows = append(rows, continued([]string{kind, orNone(name), state, instance, ago(c.Since, now), until(end, now)}, why)...)
	}
	if len(h.Instances) == 1 {
		for i, row := range rows {
			rows[i] = slices.Delete(row, instanceColumn, instanceColumn+1)
		}
	}
	p.table(rows[0], rows[1:])
	if h.More > 0 {
		p.line(fmt.Sprintf("and %d more, which --all lists", h.More))
	}
}

// whatNext returns when a condition ends, and a line for each step that the time alone would not explain.
func whatNext(c *health.Condition, now time.Time) (end time.Time, lines []string) {
	for _, step := range c.Next {
		if end = step.At; step.At.IsZero() || len(c.Next) > 1 {
			lines = append(lines, step.What+when(!step.At.IsZero(), " at "+until(step.At, now)))
		}
	}
	if c.Override != nil {
		end = c.Override.Until
	}
	return end, lines
}

// instancesOf says which instances have a condition, in a cell and in lines beside it.
func instancesOf(c *health.Condition, instances int) (cell string, lines []string) {
	if c.OnCount <= 1 {
		return orNone(strings.Join(c.On, "")), nil
	}
	if c.Override == nil && (c.Kind.Rule() == health.KindGuard || c.Kind == health.KindLimit) {
		lines = append(lines, "figures from "+c.On[0])
	}
	if c.OnCount == instances {
		return "all", lines
	}
	return fmt.Sprintf("%d of %d", c.OnCount, instances), append(lines, "on "+strings.Join(c.On, ", ")+when(c.OnCount > len(c.On), " and others"))
}

// continued gives a row a last column of several lines.
func continued(row, lines []string) [][]string {
	rows := make([][]string, len(lines))
	for i, line := range lines {
		rows[i] = slices.Concat(row, []string{line})
		row = make([]string, len(row))
	}
	return rows
}

func errorLines(text string) []string {
	var lines []string
	for line := range strings.Lines(text) {
		lines = append(lines, "error: "+strings.TrimRight(line, "\r\n"))
	}
	return lines
}

func breakerState(b fusebox.BreakerStatus) string {
	return join(" ", string(b.State), when(b.Overridden, "(override)"), when(b.DryRun, "(dry run)"), when(b.RampShare > 0, "(ramping up)"))
}
