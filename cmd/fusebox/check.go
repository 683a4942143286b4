package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/config/explain"
	"github.com/fusebox/fusebox/internal/engine/diff"
	"github.com/fusebox/fusebox/internal/engine/schedule"
)

type checkFlags struct {
	against string
	strict  bool
}

func checkCommand() *cobra.Command {
	var at string
	var c checkFlags
	cmd := &cobra.Command{
		Use:   "check FILE|FOLDER...",
		Short: "Validate a rules file, and say in plain words what it will do",
		Long: `Validate a rules file, and say in plain words what it will do.
The YAML files of a folder, or several files, are one set of rules.

Every problem is listed with its line, and the exit code is then 1. Warnings,
of rules that are unused, past, risky or unable to trigger, leave it at 0,
unless --strict is given.`,
		Example: `  fusebox check fusebox.yaml
  fusebox check fusebox.yaml --at "2027-11-10 23:55 Asia/Shanghai"
  fusebox check fusebox.yaml --strict --against deployed.yaml`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usagef("check takes a rules file or a folder, as in: fusebox check fusebox.yaml")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			now := time.Now().UTC().Truncate(time.Second)
			if at != "" {
				if now, err = schedule.ParseTime(at, time.UTC); err != nil {
					return usagef("--at: %w", err)
				}
			}
			return c.checkFile(cmd.OutOrStdout(), args, now)
		},
	}
	cmd.Flags().StringVar(&at, "at", "", "show the switches at this `TIME` instead of now; UTC unless it ends in a zone or an offset")
	cmd.Flags().StringVar(&c.against, "against", "", "list what changes from the `OLD` rules file or folder, value by value, in place of the explanation")
	cmd.Flags().BoolVar(&c.strict, "strict", false, "fail if there are warnings, other than reminders that no edit removes")
	return cmd
}

func (c checkFlags) checkFile(out io.Writer, paths []string, now time.Time) error {
	file, err := config.Load(paths...)
	if err != nil {
		return err
	}
	rules, err := config.Resolve(file.Rules)
	if err != nil {
		return err
	}
	var page checkPage
	warnings := append(explain.Warnings(rules, file.Proxy, now), file.MissingFiles()...)
	warnings = explain.WithDecide(warnings, rules, file.Decide)
	if c.against == "" {
		page.explain(file, rules, now)
	} else if old, err := config.LoadBeside(c.against, paths[0]); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("--against: %w", err)
	} else if err != nil {
		return err
	} else {
		page.changes(c.against, changesBetween(old, file))
		warnings = append(warnings, explain.ChangeWarnings(old.Rules, file.Rules)...)
	}
	path := strings.Join(paths, ", ")
	page.verdict(path, file.Warnings(warnings), len(warnings))
	if _, err = io.WriteString(out, page.String()); err == nil && c.strict && explain.Avoidable(warnings) {
		return fmt.Errorf("%s: with --strict, warnings fail the check", path)
	}
	return err
}

type checkPage struct{ strings.Builder }

func (p *checkPage) explain(file config.File, rules fusebox.Rules, now time.Time) {
	for _, name := range slices.Sorted(maps.Keys(rules.Limits)) {
		p.section("limit "+name, explain.Limit(rules.Limits[name]))
	}
	timetable := config.Timetable(rules)
	for _, name := range slices.Sorted(maps.Keys(rules.Switches)) {
		position := timetable.At(name, now)
		s := fusebox.SwitchStatus{State: fusebox.On, Cause: position.Cause, Until: position.Until}
		if position.Off {
			s.State = fusebox.Off
		}
		state := fmt.Sprintf("At %s it is %s.", explain.Moment(now), explain.State(s))
		p.section("switch "+name, append(explain.Switch(rules.Switches[name]), state))
	}
	for _, name := range slices.Sorted(maps.Keys(rules.Guards)) {
		p.section("guard "+name, explain.Guard(rules.Guards[name]))
	}
	if proxy := file.Proxy; proxy != nil {
		p.section("proxy", explain.Proxy(*proxy))
		for _, name := range slices.Sorted(maps.Keys(proxy.Upstreams)) {
			p.section("upstream "+name, explain.Upstream(proxy.Upstreams[name], rules))
		}
		for _, r := range proxy.Routes {
			p.section("route "+r.Match, explain.Route(r))
		}
	}
	if file.Decide != nil {
		p.section("decide", explain.Decide(*file.Decide))
	}
}

func (p *checkPage) changes(old string, changes []fusebox.Change) {
	if len(changes) == 0 {
		p.section("Nothing changes from "+old+".", nil)
		return
	}
	var lines []string
	for _, c := range changes {
		lines = append(lines, c.String())
	}
	p.section("Changes from "+old+":", lines)
}

// changesBetween lists what the journal would, were old replaced by next.
func changesBetween(old, next config.File) []fusebox.Change {
	changes := old.Rules.Changes(next.Rules)
	for _, c := range slices.Concat(
		diff.Compare("proxy", diff.Of(old.Proxy, nil), diff.Of(next.Proxy, nil)),
		diff.Compare("decide", diff.Of(old.Decide, nil), diff.Of(next.Decide, nil)),
	) {
		changes = append(changes, fusebox.Change(c))
	}
	return changes
}

func (p *checkPage) section(title string, sentences []string) {
	p.line(title)
	for _, s := range sentences {
		p.line("  " + s)
	}
	p.line("")
}

func (p *checkPage) verdict(path string, lines []string, warnings int) {
	for _, line := range lines {
		p.line(line)
	}
	switch warnings {
	case 0:
		p.line(path + " is valid.")
	case 1:
		p.line(path + " is valid, with 1 warning.")
	default:
		p.line(fmt.Sprintf("%s is valid, with %d warnings.", path, warnings))
	}
}

func (p *checkPage) line(text string) { p.WriteString(config.Printable(text) + "\n") }
