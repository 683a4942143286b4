package demo

import (
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/cli/demo/openloop"
)

const barWidth = 10

// A style is an ANSI rendition.
type style string

const (
	bold   style = "1"
	dim    style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

// A screen only ever appends lines, so that its output reads the same in a pipe or a log.
type screen struct {
	out    io.Writer
	colour bool
}

func (s screen) line(format string, args ...any) {
	_, _ = fmt.Fprintln(s.out, strings.TrimRight(fmt.Sprintf(format, args...), " ")) // there is nowhere else to report to
}

func (s screen) paint(st style, text string) string {
	if !s.colour || text == "" {
		return text
	}
	return "\x1b[" + string(st) + "m" + text + "\x1b[0m"
}

func (s screen) opening(dashboard string) {
	s.line("%s", s.paint(bold, "Fusebox demo: a shop under fire"))
	s.line("Real HTTP on loopback, measured as it runs. It takes under a minute.")
	s.line("")
	s.line("Live dashboard: %s", s.paint(cyan, dashboard))
	s.line("")
	s.line("%s served   %s fallback answer   %s refused   %s failed or too late",
		s.paint(green, "█"), s.paint(yellow, "▒"), s.paint(dim, "·"), s.paint(red, "x"))
	s.line("A row is the requests sent in that second, even if answered in the next.")
	s.line("Percentages and latencies count only the requests served.")
}

// without introduces an act, and starts its run without Fusebox.
func (s screen) without(a *act) {
	s.line("\n%s\n\n%s", s.paint(bold, a.title), a.story)
	s.line("\n%s", s.paint(bold, "Without Fusebox"))
	s.heading(a)
}

func (s screen) with(a *act) {
	s.line("\n%s, the same load and these rules:", s.paint(bold, "With Fusebox"))
	for line := range strings.Lines("guards:\n" + a.rules) {
		s.line("    %s", s.paint(dim, strings.TrimSuffix(line, "\n")))
	}
	s.heading(a)
}

func (s screen) heading(a *act) {
	text := fmt.Sprintf("        %-15s %7s", a.flows[0].name, "p99")
	for _, f := range a.flows[1:] {
		text += fmt.Sprintf("    %-15s", f.name)
	}
	s.line("\n%s", text)
}

func (s screen) row(sec *second) {
	if sec.cue != "" {
		s.line("        %s", s.paint(bold, "» "+sec.cue))
	}
	text := fmt.Sprintf("  %2d s  %s %7s", sec.number+1, s.bar(sec.stats[0]), milliseconds(sec.stats[0].Latency(0.99)))
	for _, t := range sec.stats[1:] {
		text += "    " + s.bar(t)
	}
	s.line("%s", text)
	for i := range sec.events {
		s.line("        %s", s.paint(cyan, describe(&sec.events[i])))
	}
}

// bar draws the outcomes of a second's requests, and gives the share that was served.
func (s screen) bar(t openloop.Stats) string {
	var text strings.Builder
	drawn, counted := 0, 0
	for _, part := range []struct {
		n     int
		mark  string
		style style
	}{
		{t.Served, "█", green}, {t.Fallbacks, "▒", yellow}, {t.Refused, "·", dim}, {t.Sent - t.Served - t.Fallbacks - t.Refused, "x", red},
	} {
		counted += part.n
		end := int(math.Round(barWidth * (float64(counted) / float64(max(t.Sent, 1)))))
		text.WriteString(s.paint(part.style, strings.Repeat(part.mark, end-drawn)))
		drawn = end
	}
	return fmt.Sprintf("%s %3d%%", text.String(), 100*t.Served/max(t.Sent, 1))
}

func (s screen) summary(a *act, without, with []openloop.Stats) {
	before := a.scenes[0].seconds
	title := fmt.Sprintf("%s, seconds %d to %d", a.summarySpan, before+2, before+a.scenes[trouble].seconds-1)
	s.line("\n%s", s.paint(bold, fmt.Sprintf("%-38s%20s%20s", title, "without", "with Fusebox")))
	compare := func(label string, flow int, figure func(*openloop.Stats) string) {
		s.line("  %-36s%20s%20s", label, figure(&without[flow]), figure(&with[flow]))
	}
	for i, f := range a.flows {
		verb := " served"
		if f == purchases() {
			verb = " completed"
		}
		compare(f.name+verb, i, func(t *openloop.Stats) string {
			return fmt.Sprintf("%d/%d, %.1f%%", t.Served, t.Sent, math.Floor(1000*float64(t.Served)/float64(max(t.Sent, 1)))/10)
		})
		if i == 0 {
			compare("  median latency", i, func(t *openloop.Stats) string { return milliseconds(t.Latency(0.5)) })
			compare("  p99 latency", i, func(t *openloop.Stats) string { return milliseconds(t.Latency(0.99)) })
		}
		if without[i].Fallbacks+with[i].Fallbacks > 0 {
			compare("  given a fallback answer", i, func(t *openloop.Stats) string { return strconv.Itoa(t.Fallbacks) })
		}
		if f == purchases() {
			compare("  broken off midway", i, func(t *openloop.Stats) string { return strconv.Itoa(t.Broken) })
		}
		if without[i].Refused+with[i].Refused > 0 {
			compare("  refused", i, func(t *openloop.Stats) string { return strconv.Itoa(t.Refused) })
		}
	}
}

func (s screen) closing() {
	s.line("\n%s", s.paint(bold, "Next"))
	s.line("  fusebox demo --stay            keep the shop and its dashboard running")
	s.line("  fusebox init --upstream URL    write rules for a service of your own")
}

func (s screen) staying(dashboard string) {
	s.line("\nThe shop stays open, with Fusebox, and its troubles take turns. Ctrl-C ends it.")
	s.line("Watch it, or hold a breaker open, at %s\n", s.paint(cyan, dashboard))
}

func (s screen) log(sec *second) {
	if sec.cue != "" {
		s.line("  %s  %s", sec.start.Format(time.TimeOnly), s.paint(bold, "» "+sec.cue))
	}
	for i := range sec.events {
		s.line("  %s  %s", sec.events[i].Time.Local().Format(time.TimeOnly), s.paint(cyan, describe(&sec.events[i])))
	}
}

// describe puts an event on one line. An override's cause holds text that an operator typed.
func describe(e *fusebox.Event) string {
	subject := strings.TrimSpace(fmt.Sprintf("%s %s %s", e.Kind, e.Name, e.To))
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, subject+": "+e.Cause)
}

func milliseconds(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	return fmt.Sprintf("%d ms", d.Round(time.Millisecond).Milliseconds())
}
