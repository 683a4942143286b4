package importer

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

// Envoy converts the files of Envoy's rate-limit service, or ConfigMaps that hold them. Files of one domain are merged.
func Envoy(sources []Source) (Result, error) {
	e := envoyConversion{conversion: newConversion("Envoy's rate-limit service"), named: map[[2]string][]string{}, seen: map[string]position{}}
	for _, source := range sources {
		for _, doc := range e.documents(source) {
			switch top := e.object(source.name, doc); top.text("kind") {
			case "":
				e.domain(top)
			case "ConfigMap":
				e.configMap(top)
			default:
				e.notef(top.lineOf("kind"), nil, "Left out: the Kubernetes objects that are not ConfigMaps.")
			}
		}
	}
	for _, r := range e.replacements {
		guards, known := e.named[[2]string{e.envoy[r.rule].Domain, r.name}]
		if !known {
			e.notef(r.at, envoyRulePath(r.rule), "Left out: replaces %q. No limit of this domain has that name.", r.name)
		}
		e.envoy[r.rule].Replaces = append(e.envoy[r.rule].Replaces, guards...)
	}
	return e.result(sources)
}

type envoyConversion struct {
	*conversion
	named        map[[2]string][]string // the guards of each domain and limit name
	seen         map[string]position    // descriptors
	replacements []replacement
}

// A replacement is an entry of replaces, which may name a limit further down.
type replacement struct {
	rule int
	name string
	at   position
}

// A descriptorPath is the way from a domain down to a descriptor.
type descriptorPath struct {
	rule section.EnvoyRule
	by   []string // the labels whose values are counted apart
	name string   // as in the service's statistics
}

func envoyRulePath(index int) problem.Path {
	return problem.Path{"decide", "envoy", strconv.Itoa(index)}
}

func (e *envoyConversion) configMap(top object) {
	data, ok := top.take("data", yaml.MappingNode, "keys with values")
	if !ok {
		return
	}
	for _, file := range e.settings(data.at.file, data.node) {
		// Blank lines in front give the text the line numbers that it has in the ConfigMap.
		for _, doc := range e.documents(Source{file.at.file, strings.Repeat("\n", file.node.Line) + file.node.Value}) {
			e.domain(e.object(file.at.file, doc))
		}
	}
}

func (e *envoyConversion) domain(top object) {
	domain := top.text("domain")
	if domain == "" {
		e.failf(top.at, "there is no domain; is this a file of %s?", e.tool)
		return
	}
	for _, d := range top.children("descriptors") {
		e.descriptor(d, descriptorPath{rule: section.EnvoyRule{Domain: domain}, name: domain})
	}
	e.rejectUnread(top)
}

// rejectUnread fails on unknown keys, as the service does. A misspelt key would block or exempt all requests.
func (e *envoyConversion) rejectUnread(o object) {
	for _, key := range slices.Sorted(maps.Keys(o.unread)) {
		e.failf(o.unread[key].at, "%s takes no key %q here; correct it or remove it", e.tool, o.unread[key].key)
	}
}

func (e *envoyConversion) descriptor(d object, p descriptorPath) {
	key, value, shared := d.text("key"), d.text("value"), d.flag("share_threshold", false)
	entry, wildcard := key, strings.Contains(value, "*")
	if p.name += "." + key; value != "" {
		entry += "=" + value
		p.name += "_" + value
	}
	p.rule.Descriptor = append(slices.Clone(p.rule.Descriptor), entry)
	id, apart := placeKey(append([]string{p.rule.Domain}, p.rule.Descriptor...)), value == "" || wildcard && !shared
	switch first, twice := e.seen[id]; {
	case key == "":
		e.failf(d.at, "the descriptor has no key")
		return
	case strings.Contains(key, "=") || key != strings.TrimSpace(key) || value != strings.TrimSpace(value) || apart && !isLabel(label.HTTPSpelling(key)):
		e.notef(d.at, nil, "Left out: the descriptor %q and all under it. Rename it here and in Envoy: it needs a key that can be a label, "+
			"such as user or ip, and a value with no space at its ends.", p.name)
		return
	case twice:
		e.failf(d.at, "the descriptor %s is also at %s; remove one", p.name, first)
		return
	case len(p.rule.Descriptor) > section.MaxEntries:
		e.failf(d.at, "descriptors are nested over %d deep, the most that a rule can match", section.MaxEntries)
		return
	case shared && !wildcard:
		e.failf(d.lineOf("share_threshold"), "share_threshold needs a value with a *")
	}
	e.seen[id] = d.at
	if apart {
		p.by = append(slices.Clone(p.by), p.rule.Labels()[len(p.rule.Descriptor)-1])
	}

	// A descriptor with no limit of its own needs a rule only as a leaf, where it exempts what it matches.
	children, path, dryRun := d.children("descriptors"), envoyRulePath(len(e.envoy)), d.flag("shadow_mode", false)
	if d.has("rate_limit") {
		p.rule.Guard = e.rateLimit(d.child("rate_limit"), p, dryRun)
	}
	if d.has("rate_limit") || len(children) == 0 {
		e.envoy = append(e.envoy, p.rule)
	}
	if d.flag("quota_mode", false) {
		e.notef(d.lineOf("quota_mode"), path, "quota_mode rejects a request only when all its quotas are spent. Here one spent limit rejects it.")
	}
	d.ignore("detailed_metric", "value_to_metric")
	d.leaveOut(path, "A response carries no metadata.", "metadata")
	e.rejectUnread(d)
	p.rule.Guard = ""
	for _, child := range children {
		e.descriptor(child, p)
	}
}

func isLabel(key string) bool {
	return key == printable(key) && key == label.HTTPSpelling(key) && !strings.Contains(key, ",") && !strings.HasSuffix(key, ".")
}

// rateLimit converts the limit of the next rule, and returns its guard, or "" if it is unlimited.
func (e *envoyConversion) rateLimit(o object, p descriptorPath, dryRun bool) string {
	defer e.rejectUnread(o)
	name, count := o.text("name"), o.whole("requests_per_unit", 0, 0, maxNumber)
	id := [2]string{p.rule.Domain, name}
	for _, r := range o.children("replaces") {
		other := r.text("name")
		if other == "" || other == name {
			e.failf(r.at, "replaces needs the name of another limit")
		}
		e.replacements = append(e.replacements, replacement{len(e.envoy), other, r.at})
		e.rejectUnread(r)
	}
	if o.flag("unlimited", false) {
		e.named[id] = slices.Clip(e.named[id]) // the name is known, but there is nothing to replace
		return ""
	}
	if !o.has("unit") {
		e.failf(o.at, "rate_limit needs a unit, or unlimited: true")
	}
	unit := o.word("unit", "second", "minute", "hour", "day", "week", "month", "year")
	period := map[string]time.Duration{
		"second": time.Second, "minute": time.Minute, "hour": time.Hour,
		"day": units.Day, "week": 7 * units.Day, "month": 30 * units.Day, "year": 365 * units.Day,
	}[unit]

	g := e.newGuard(cmp.Or(name, p.name), o.at)
	path := g.addLimit("", o.at, fusebox.Limit{
		Rate: fusebox.Rate{N: count, Per: period}, Algorithm: fusebox.FixedWindow, By: strings.Join(p.by, ", "),
		Scope: fusebox.ScopeFleet, OnStoreError: fusebox.StoreErrorAllow, DryRun: dryRun,
	})
	g.save()
	e.named[id] = append(e.named[id], g.name)
	e.notef(o.at, nil, "The limits are shared through Redis, where their counts start from zero. They fail open, as Envoy does by default. "+
		"A rejected request is charged to none of its descriptors; Envoy's service charges them all.")
	e.notef(o.at, problem.Path{"decide"}, "Only an Envoy on this host can reach %s. For others, set listen and allow.", section.DefaultDecideListen)
	if slices.Contains(p.by, "ip") {
		e.notef(o.at, path, "The label ip counts IPv6 addresses by /64, not one by one.")
	}
	if unit == "month" {
		e.notef(o.lineOf("unit"), path, "The service's month is 30 days. For calendar months, write %d/month.", count)
	}
	return g.name
}
