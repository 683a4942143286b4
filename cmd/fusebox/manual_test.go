package main

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// Each section of the page must have the flags of the commands that it names, and no others.
func TestTheManualHasEveryCommandAndFlag(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/reference/commands.md")
	webtest.Must(t, err)
	unlisted := map[string]*cobra.Command{}
	for _, cmd := range commands() {
		unlisted[cmd.Name()] = cmd
	}

	command, flag := regexp.MustCompile("`fusebox (\\w+)"), regexp.MustCompile("`(--?[a-z][a-z-]*)")
	for _, section := range strings.Split(string(page), "\n## ")[1:] {
		known, listed := map[string]bool{}, map[string]bool{}
		for _, m := range command.FindAllStringSubmatch(section, -1) {
			cmd, ok := unlisted[m[1]]
			if !ok {
				t.Errorf("%s is no command, or is listed twice", m[1])
				continue
			}
			delete(unlisted, m[1])
			addFlags(known, cmd)
			for _, sub := range cmd.Commands() {
				addFlags(known, sub)
				if !strings.Contains(section, "`"+sub.Name()+" NAME") {
					t.Errorf("the manual lacks %s", sub.CommandPath())
				}
			}
		}
		for _, m := range flag.FindAllStringSubmatch(section, -1) {
			listed[m[1]] = true
		}
		if !maps.Equal(listed, known) {
			title, _, _ := strings.Cut(section, "\n")
			t.Errorf("%s lists\n%s, not\n%s", title, slices.Sorted(maps.Keys(listed)), slices.Sorted(maps.Keys(known)))
		}
	}
	for name := range unlisted {
		t.Errorf("the manual lacks the command %s", name)
	}
}

func addFlags(names map[string]bool, cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		names["--"+f.Name] = true
		if f.Shorthand != "" {
			names["-"+f.Shorthand] = true
		}
	})
}
