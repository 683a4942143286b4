package fusebox

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/diff"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

// Apply replaces the rules, all at once. If r has a problem, it changes nothing
// and says so in the status and the journal. Spent quota, breaker states, calls
// in flight and overrides carry over by name, and the state of a rule that r
// lacks is kept for a minute in case it returns.
func (b *Box) Apply(r Rules) error {
	if err := r.usable(); err != nil {
		b.RefuseReload(err)
		return err
	}
	r = r.withDefaults()
	b.mu.Lock()
	defer b.mu.Unlock()
	const named = 8 // of the rules that changed
	if names, _ := b.snapshot.Load().rules.compare(r); len(names) > 0 {
		b.install(r, "rules applied: "+someOf(names, named, ", "))
	} else if b.rulesStatus.Error != "" {
		b.noteReload("the rules are valid again, and have not changed")
	}
	return nil
}

// Rules returns a copy of the rules in force, without overrides. Keys that may
// be secrets are replaced by their fingerprints.
//
// Every default is filled in, so one that follows from another value stays as it
// is when that changes: a Limit that is given a new Rate keeps its old Burst. Only a
// [Breaker.MinCalls] whose absence has a meaning stays zero.
func (b *Box) Rules() Rules { return b.snapshot.Load().rules.withoutSecrets() }

func (r Rules) withoutSecrets() Rules {
	r = r.withDefaults() // for the copy
	for _, l := range r.Limits {
		for _, key := range slices.Collect(maps.Keys(l.Overrides)) {
			rate := l.Overrides[key]
			delete(l.Overrides, key)
			l.Overrides[shownKey(l.By, l.ShowKeys, key)] = rate
		}
	}
	return r
}

// RefuseReload is for a source of rules that could not read new ones. It reports
// err once, in the log, the journal and [RulesStatus], as [Box.Apply] does for invalid rules.
func (b *Box) RefuseReload(err error) {
	const longest = 8 << 10
	text := problem.Clip(fmt.Sprint(err), longest)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil || text == b.rulesStatus.Error {
		return // Apply and its caller may both report one refusal
	}
	b.rulesStatus.Error = text
	b.rulesStatus.RefusedReloads++
	e := Event{Kind: KindReload, Cause: "new rules were refused, and the last good ones stay", Error: text}
	b.events.emit(e, true)
}

// NoteReload is for an adapter that has reloaded settings of its own, such as
// routes. It journals the change, and counts as a reload that succeeded.
func (b *Box) NoteReload(change string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.noteReload(change)
}

// NoteSection is for an adapter that has a section of its own in the rules file, such as "proxy".
// Give it that section, as a struct with json tags, at the start and after each reload.
//
// It journals each value that has changed, but hides those under a key "headers". If
// instances' sections differ in more than "listen", [StoreStatus] reports MixedRules.
func (b *Box) NoteSection(name string, section any) {
	tree := diff.Of(section, nil)
	h := &b.store
	b.mu.Lock()
	defer b.mu.Unlock()
	if before, ok := h.sections[name]; ok {
		if changes := compareTrees(name, before, tree); len(changes) > 0 {
			b.noteReload("the "+name+" section changed", changes...)
		}
	}
	if h.sections == nil {
		h.sections = map[string]diff.Tree{}
	}
	h.sections[name] = tree
	if h.fleet != nil {
		h.status.Sections = versionOfSections(h.sections)
	}
}

// versionOfSections leaves out "listen", which instances on one host must set differently.
func versionOfSections(sections map[string]diff.Tree) string {
	var versions []byte
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		versions = append(versions, name+sections[name].Version("listen")...)
	}
	return versionOf(versions)
}

func (b *Box) noteReload(cause string, changes ...Change) {
	b.rulesStatus.Error = ""
	b.rulesStatus.Reloads++
	b.events.emit(reloadEvent(cause, changes), true)
}

func versionOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

// install compiles r and puts it in force. An empty cause is not journalled. The caller holds b.mu.
func (b *Box) install(r Rules, cause string) {
	encoded, _ := json.Marshal(r.withoutSecrets()) // valid rules hold nothing that JSON cannot
	version := versionOf(encoded)
	b.rulesStatus.Version = version
	b.rulesStatus.Since = clock.Wall()
	b.events.version.Store(&version)
	before := b.snapshot.Load()
	if cause != "" {
		b.noteReload(cause, before.rules.Changes(r)...)
	}

	// Overrides and switches are brought up to date first, so that no call meets the new rules without them.
	snap := compile(b, r)
	b.overrides.warnOfUncovered(before, snap)
	b.applyOverrides(snap)
	b.switches.update(snap)
	b.snapshot.Store(snap)
	b.pools.configure(b.clock.Now())
	b.probes.planAll()
	b.planTick()
}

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
