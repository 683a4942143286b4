package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestTheGuideTypesOnlyCommandsAndFlagsThatExist(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob("../../docs/guide/*.md")
	webtest.Must(t, err)
	root := new(cobra.Command)
	root.AddCommand(commands()...)
	typed, found := regexp.MustCompile("(?m)(?:^ *(?:\\$ |\\w+=\\S+ )?|`)fusebox ([^`#\n]+)"), 0
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		webtest.Must(t, err)
		for _, m := range typed.FindAllStringSubmatch(string(text), -1) {
			found++
			cmd, args, err := root.Find(strings.Fields(m[1]))
			if err != nil || cmd.HasSubCommands() {
				t.Errorf("%s: fusebox %s: there is no such command", page, m[1])
				continue
			}
			known := map[string]bool{}
			addFlags(known, cmd)
			addFlags(known, cmd.Parent())
			for _, arg := range args {
				if strings.HasPrefix(arg, "-") && !known[arg] {
					t.Errorf("%s: fusebox %s: there is no flag %s", page, m[1], arg)
				}
			}
		}
	}
	if found == 0 {
		t.Error("the guide has no commands")
	}
}
