package replay

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/units"
)

const (
	keysInText = 5
	maxKeyText = 60
)

// A page is a report being written for a terminal.
type page struct {
	strings.Builder
	*Report
}

// Text returns the report in plain words.
func (r *Report) Text() string {
	p := &page{Report: r}
	if r.Requests == 0 {
		p.line("The logs hold no requests.")
	} else {
		p.summary()
		for _, l := range r.Limits {
			p.limit(l)
		}
		for _, s := range r.Switches {
			p.line("")
			p.line("switch %s", s.Name)
			p.judged("refused", s.Requests, s.Refusals, "address")
		}
		p.comparison()
	}
	p.line("")
	p.line("Notes")
	for _, note := range r.Notes {
		p.line("  - %s", note)
	}
	return p.String()
}

// line keeps what logs and rules hold from acting on the terminal.
func (p *page) line(format string, args ...any) {
	p.WriteString(config.Printable(fmt.Sprintf(format, args...)) + "\n")
}

func (p *page) row(name, format string, args ...any) {
	p.line("  %-13s %s", name, fmt.Sprintf(format, args...))
}

func (p *page) summary() {
	p.line("Replayed %s, from %s to %s UTC.", units.FormatCount(p.Requests-p.Late, "request"), p.From.Format(time.DateTime), p.Until.Format(time.DateTime))
	if p.Refused == 0 {
		p.line("None would have been refused.")
	} else {
		p.line("%s (%s) would have been refused, from %s.", units.FormatNumber(p.Refused), share(p.Share), clients(p.Refusals))
	}
	if p.Queued > 0 {
		longest := time.Duration(p.LongestWaitSeconds * float64(time.Second)).Round(time.Millisecond)
		p.line("%s would have queued, for at most %s.", units.FormatNumber(p.Queued), units.FormatDuration(max(longest, time.Millisecond)))
	}
	if left := p.Late + p.Skipped; left > 0 {
		p.line("That leaves out %s, of %s in all; see the notes.", units.FormatCount(left, "late or unreadable line"), units.FormatNumber(p.Requests+p.Skipped))
	}
	if p.Unrouted > 0 {
		p.line("%s matched no route, and met no rule.", units.FormatCount(p.Unrouted, "request"))
	}
	if slices.ContainsFunc(p.Limits, func(l LimitReport) bool { return l.Unknown > 0 }) {
		p.line("That leaves out limits whose label is not in the log; see below.")
	}
}

func (p *page) limit(l LimitReport) {
	title, verb, missing := fmt.Sprintf("limit %s: %s", l.Name, l.Rate), "refused", "address"
	if l.By != "" {
		title, missing = title+" by "+l.By, l.By
	}
	if l.DryRun {
		title, verb = title+" (dry run)", "would refuse"
	}
	p.line("")
	p.line("%s", title)
	if !l.Replayable {
		p.line("  not replayable: the log does not have %s (%s reached it)", l.By, units.FormatCount(l.Unknown, "request"))
		return
	}
	p.judged(verb, l.Requests, l.Refusals, missing)
	if l.Unknown > 0 {
		p.row("not judged", "%s, for which the log cannot tell %s", units.FormatCount(l.Unknown, "request"), l.By)
	}
	if l.Peak == nil {
		return
	}
	per := "/" + units.FormatPeriod(l.Peak.period)
	if l.By == "" {
		p.row("peak", "%s%s, all clients together", units.FormatNumber(l.Peak.Highest), per)
		return
	}
	p.row("client peaks", "median %s, 99th percentile %s, highest %s, over %s", units.FormatNumber(l.Peak.Median)+per, units.FormatNumber(l.Peak.P99)+per,
		units.FormatNumber(l.Peak.Highest)+per, clients(Refusals{Clients: l.Peak.Clients, Estimated: l.Peak.Estimated}))
}

func (p *page) judged(verb string, requests int64, r Refusals, missing string) {
	switch {
	case requests == 0:
		p.line("  no request reached it")
	case r.Refused == 0:
		p.row(verb, "none of %s", units.FormatNumber(requests))
	default:
		p.row(verb, "%s of %s (%s), from %s", units.FormatNumber(r.Refused), units.FormatNumber(requests), share(r.Share), clients(r))
		p.who(r, missing)
	}
}

func (p *page) who(r Refusals, missing string) {
	name := "most refused"
	for _, key := range r.MostRefused[:min(len(r.MostRefused), keysInText)] {
		if key.Key == "" {
			key.Key = "requests with no " + missing
		}
		p.row(name, "%.*s (%s)", maxKeyText, key.Key, units.FormatNumber(key.Count))
		name = ""
	}
	const bars = "▁▂▃▄▅▆▇█"
	levels, tallest := []rune(bars), slices.Max(r.Chart)
	var chart strings.Builder
	for _, n := range r.Chart {
		if n == 0 {
			chart.WriteRune('·')
		} else {
			chart.WriteRune(levels[(n*int64(len(levels))-1)/tallest])
		}
	}
	p.row("over time", "%s", chart.String())
	p.row("", "from %s, %s a column; the tallest is %s", p.ChartStart.Format(time.DateTime),
		units.FormatDuration(time.Duration(p.ChartSeconds)*time.Second), units.FormatNumber(tallest))
}

func (p *page) comparison() {
	c := p.Against
	if c == nil {
		return
	}
	p.line("")
	p.line("against the old rules, which refuse %s", units.FormatNumber(c.Refused))
	if newly := c.NewlyRefused; newly.Refused == 0 {
		p.row("newly refused", "none")
	} else {
		p.row("newly refused", "%s, from %s (%s never refused before)", units.FormatNumber(newly.Refused), clients(newly), units.FormatNumber(c.NewClients))
		p.who(newly, "address")
	}
	if passed := c.NoLongerRefused; passed.Refused == 0 {
		p.row("newly passed", "none")
	} else {
		p.row("newly passed", "%s, from %s", units.FormatNumber(passed.Refused), clients(passed))
	}
}

func clients(r Refusals) string {
	if r.Estimated {
		return "at most " + units.FormatCount(r.Clients, "client")
	}
	return units.FormatCount(r.Clients, "client")
}

// share never rounds a part to nothing or to the whole.
func share(part float64) string {
	const least = 0.001
	switch {
	case 0 < part && part < least:
		return "under 0.1%"
	case 1-least < part && part < 1:
		return "over 99.9%"
	}
	return units.FormatRatio(part)
}
