package fusebox

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/engine/diff"
	"github.com/fusebox/fusebox/internal/engine/problem"
	"github.com/fusebox/fusebox/internal/engine/units"
)

// A Change is a value that differs between two versions of the rules file. Secrets stay out of it.
type Change struct {
	// Path is its keys, such as "limits.api.rate".
	Path string `json:"path"`
	// Before and After are YAML on one line. Before is empty if it was added, and After if it was removed.
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

// String is "PATH: BEFORE -> AFTER".
func (c Change) String() string {
	return fmt.Sprintf("%s: %s -> %s", c.Path, cmp.Or(c.Before, "(none)"), cmp.Or(c.After, "(none)"))
}

// Changes lists what applying next in place of r would change, defaults included.
func (r Rules) Changes(next Rules) []Change {
	_, changes := r.withoutSecrets().compare(next.withoutSecrets())
	return changes
}

// compare names the rules that differ, and lists their values.
func (r Rules) compare(next Rules) (names []string, changes []Change) {
	var c comparison
	compareRules(&c, "limit", "limits", r.Limits, next.Limits)
	compareRules(&c, "switch", "switches", r.Switches, next.Switches)
	compareRules(&c, "guard", "guards", r.Guards, next.Guards)
	return c.names, c.changes
}

type comparison struct {
	names   []string
	changes []Change
}

func compareRules[T Limit | Plan | Policy](c *comparison, noun, section string, old, next map[string]T) {
	either := map[string]T{}
	maps.Copy(either, old)
	maps.Copy(either, next)
	for _, name := range slices.Sorted(maps.Keys(either)) {
		oldRule, existed := old[name]
		nextRule, exists := next[name]
		verb := "changed"
		switch {
		case !existed:
			verb = "added"
		case !exists:
			verb = "removed"
		case reflect.DeepEqual(oldRule, nextRule):
			continue
		}
		var before, after diff.Tree
		if existed {
			before = diff.Of(oldRule, spell)
		}
		if exists {
			after = diff.Of(nextRule, spell)
		}
		c.names = append(c.names, fmt.Sprintf("%s %q %s", noun, name, verb))
		c.changes = append(c.changes, compareTrees(section+"."+name, before, after)...)
	}
}

func compareTrees(path string, before, after diff.Tree) (changes []Change) {
	for _, c := range diff.Compare(path, before, after) {
		changes = append(changes, Change(c))
	}
	return changes
}

// spell writes the values that the rules file spells in a way of its own.
func spell(value any) (string, bool) {
	switch value {
	case Auto:
		return "auto", true
	case NoBudget:
		return "none", true
	}
	ratio, ok := value.(Ratio)
	if !ok {
		return "", false
	}
	percent := units.FormatRatio(float64(ratio))
	if back, err := units.ParseRatio(percent); err == nil && back == float64(ratio) {
		return percent, true
	}
	// A percentage is rounded, and would hide a small change.
	return strconv.FormatFloat(float64(ratio), 'f', -1, 64), true
}

// reloadEvent bounds the size of a journal entry, and says how many changes that left out.
func reloadEvent(cause string, changes []Change) Event {
	const longestValue, longestList = 8 << 10, 32 << 10
	e := Event{Kind: KindReload, Cause: cause}
	size := 0
	for i, c := range changes {
		c.Before = problem.Clip(c.Before, longestValue)
		c.After = problem.Clip(c.After, longestValue)
		size += len(c.String())
		if size > longestList {
			e.Cause += fmt.Sprintf("; %d more values changed than are listed", len(changes)-i)
			break
		}
		e.Changes = append(e.Changes, c)
	}
	return e
}

// someOf joins the first items, and counts the rest.
func someOf(items []string, most int, separator string) string {
	if len(items) > most {
		items = append(items[:most:most], fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(items, separator)
}
