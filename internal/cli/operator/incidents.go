package operator

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/health"
)

// BriefIncidents is how many of a rule's incidents [WhyText] is given.
const BriefIncidents = 5

// An IncidentQuery picks incidents. Each of its fields may be zero.
type IncidentQuery struct {
	ID, Name, Since string
	N               int
}

// Incidents returns those that match, or with an ID, that one in full.
func (c *Client) Incidents(ctx context.Context, q IncidentQuery) (adminapi.Incidents, error) {
	query := url.Values{"id": {q.ID}, "name": {q.Name}, "since": {q.Since}, "n": {when(q.N > 0, strconv.Itoa(q.N))}}
	return get[adminapi.Incidents](ctx, c, adminapi.IncidentsPath, query)
}

// IncidentsText lists incidents, with times in the zone of all.Time. It is empty if there are none.
func IncidentsText(all adminapi.Incidents) string {
	var p page
	if all.StoreError != "" {
		p.line("The store fails, so this is only what the instance knows: " + all.StoreError)
	}
	p.incidents(all, all.Time)
	return strings.TrimPrefix(p.String(), "\n")
}

func (p *page) incidents(all adminapi.Incidents, now time.Time) {
	var rows [][]string
	for i := range all.Incidents {
		in := &all.Incidents[i]
		rows = append(rows, []string{
			in.ID, in.Start.In(now.Location()).Format(time.DateTime), lasted(in),
			join(" ", string(in.Kind), in.Name, in.Replica), affected(in), string(in.Severity),
			string(in.State), strings.Join(in.Instances, ", "), in.Cause,
		})
	}
	began := "BEGAN (" + now.Format("MST") + ")"
	p.table([]string{"INCIDENT", began, "LASTED", "ABOUT", "AFFECTED", "SEVERITY", "STATE", "SEEN ON", "CAUSE"}, rows)
	if more := all.Total - len(rows); more > 0 {
		p.line(fmt.Sprintf("and %d more, which fusebox incidents lists", more))
	}
}

func lasted(in *fusebox.Incident) string {
	return roughly(health.Lasted(in)) + when(in.End.IsZero(), " so far")
}

// affected also tells of slow calls, which may be all that an incident has.
func affected(in *fusebox.Incident) string {
	n := in.Counts
	stuck := when(n.Stuck > 0, " ("+number(n.Stuck)+" stuck)")
	return number(in.Affected) + stuck + when(n.Slow > 0, ", and "+number(n.Slow)+" slow")
}

// IncidentMarkdown is one incident in full, for a post-mortem, with times in the zone of now.
func IncidentMarkdown(in *fusebox.Incident, now time.Time) string {
	var p page
	at := func(t time.Time) string { return t.In(now.Location()).Format(time.DateTime + " MST") }
	worst := in.Worst()
	p.line(fmt.Sprintf("# Incident %s: %s, %s", in.ID, markdown(health.OfIncident(in).Subject()), worst.State))
	p.line("")
	fact := func(label, value string) {
		if value != "" {
			p.line("- **" + label + ":** " + markdown(value))
		}
	}
	fact("Began", at(in.Start))
	fact("Ended", when(!in.End.IsZero(), at(in.End)))
	fact("Lasted", lasted(in))
	fact("State", string(in.State))
	fact("Severity", string(in.Severity))
	fact("Calls affected", affected(in))
	fact("Cause", worst.Cause)
	fact("Sample error", strings.Join(strings.Fields(in.Error), " "))
	fact("Seen on", strings.Join(in.Instances, ", "))
	var effects []string
	for _, e := range in.Effects {
		effects = append(effects, e.Kind+" "+e.Name)
	}
	fact("Also affected", strings.Join(effects, ", "))

	p.markdownTable("Timeline", []string{"Time", "What", "Detail"}, timeline(in, at))
	n := in.Counts
	counts := [][]string{
		{"succeeded", number(n.Success)}, {"succeeded, but slow", number(n.Slow)}, {"failed", number(n.Failure)},
		{"timed out", number(n.Timeout)}, {"given up by the caller", number(n.Abandoned)},
		{"stuck in flight", number(n.Stuck)},
		{"rejected: open", number(n.Open)}, {"rejected: full", number(n.Full)},
		{"rejected: limited", number(n.Limited)}, {"degraded by a switch", number(n.Degraded)},
	}
	counts = slices.DeleteFunc(counts, func(row []string) bool { return row[1] == "0" })
	p.markdownTable("Calls", []string{"Outcome", "Calls"}, counts)
	var keys [][]string
	for _, k := range in.Keys {
		keys = append(keys, []string{k.Label, cmp.Or(k.Key, "(none)"), number(k.Count)})
	}
	p.markdownTable("Most affected", []string{"Label", "Key", "Calls, at least"}, keys)
	return p.String()
}

// timeline has the states, what operators did, and the end, in order.
func timeline(in *fusebox.Incident, at func(time.Time) string) (rows [][]string) {
	steps := slices.Clone(in.States)
	for _, a := range in.Actions {
		what := fusebox.State(join(" ", string(a.Kind), a.Name))
		steps = append(steps, fusebox.IncidentState{Time: a.Time, State: what, Cause: a.Text})
	}
	if !in.End.IsZero() {
		steps = append(steps, fusebox.IncidentState{Time: in.End, State: "last bad call", Cause: string(in.State)})
	}
	slices.SortStableFunc(steps, func(a, b fusebox.IncidentState) int { return a.Time.Compare(b.Time) })
	for _, s := range steps {
		rows = append(rows, []string{at(s.Time), string(s.State), s.Cause})
	}
	return rows
}

func (p *page) markdownTable(title string, heading []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	p.line("")
	p.line("## " + title)
	p.line("")
	p.line("| " + strings.Join(heading, " | ") + " |")
	p.line(strings.Repeat("|---", len(heading)) + "|")
	for _, row := range rows {
		line := "|"
		for _, cell := range row {
			line += " " + markdown(cell) + " |"
		}
		p.line(line)
	}
}

// markdown keeps users' text from becoming markup, or ending a cell.
func markdown(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strings.ContainsRune("\\`*_[]<>|&~@", r) {
			out.WriteByte('\\')
		}
		out.WriteRune(r)
	}
	return out.String()
}
