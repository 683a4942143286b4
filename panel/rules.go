package panel

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/config/explain"
)

// A ruleCache holds what follows from one version of the rules, which is costly if they are many.
type ruleCache struct {
	mu     sync.Mutex
	latest *ruleSet
}

type ruleSet struct {
	version string
	rules   fusebox.Rules
	links   []adminapi.Link
	whole   func() adminapi.Rules
}

func (p *panel) currentRules() *ruleSet {
	c := &p.ruleCache
	c.mu.Lock()
	defer c.mu.Unlock()
	// The version is read first: if a reload comes between, the client sees it change and requests them again.
	if version := p.history.current().Status.Rules.Version; c.latest == nil || c.latest.version != version {
		s := &ruleSet{version: version, rules: p.box.Rules()}
		s.links = links(s.rules)
		s.whole = sync.OnceValue(func() adminapi.Rules {
			return s.describe(s.rules, s.links, string(config.Format(s.rules)))
		})
		c.latest = s
	}
	return c.latest
}

func (p *panel) rules(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	set := p.currentRules()
	if name := r.URL.Query().Get("name"); name != "" {
		return sendJSON(w, r, set.named(name))
	}
	rules := set.whole()
	if p.sections != nil {
		rules.YAML = strings.TrimPrefix(rules.YAML, "{}\n") + p.sections()
	}
	return sendJSON(w, r, rules)
}

func (s *ruleSet) describe(rules fusebox.Rules, links []adminapi.Link, yaml string) adminapi.Rules {
	return adminapi.Rules{
		Version: s.version, YAML: yaml, Links: links,
		Guards: inWords(rules.Guards, explain.Guard), Limits: inWords(rules.Limits, explain.Limit), Switches: inWords(rules.Switches, explain.Switch),
	}
}

func (s *ruleSet) names() []string {
	return slices.AppendSeq(slices.AppendSeq(slices.Collect(maps.Keys(s.rules.Guards)), maps.Keys(s.rules.Limits)), maps.Keys(s.rules.Switches))
}

// named describes the rules of one name, with the links that touch them or follow from them.
func (s *ruleSet) named(name string) adminapi.Rules {
	reached := map[adminapi.Ref]bool{{Kind: "guard", Name: name}: true, {Kind: "limit", Name: name}: true, {Kind: "switch", Name: name}: true}
	for size := 0; size < len(reached); {
		size = len(reached)
		for _, link := range s.links {
			if reached[link.From] {
				reached[link.To] = true
			}
		}
	}
	links := []adminapi.Link{}
	for _, link := range s.links {
		if reached[link.From] || link.To.Name == name {
			links = append(links, link)
		}
	}
	rules := s.describe(fusebox.Rules{Guards: only(s.rules.Guards, name), Limits: only(s.rules.Limits, name), Switches: only(s.rules.Switches, name)}, links, "")
	rules.OwnRates = ownRates(s.rules.Limits[name])
	return rules
}

func ownRates(l fusebox.Limit) (who []string) {
	if n := len(l.Overrides); n == 1 {
		who = append(who, "1 key in the file's overrides")
	} else if n > 1 {
		who = append(who, fmt.Sprint(n, " keys in the file's overrides"))
	}
	if l.Tiers != nil {
		for _, tier := range slices.Sorted(maps.Keys(l.Tiers.Rates)) {
			who = append(who, "the tier "+tier)
		}
	}
	return who
}

// only returns a map with just the named rule, if there is one.
func only[R any](all map[string]R, name string) map[string]R {
	if rule, ok := all[name]; ok {
		return map[string]R{name: rule}
	}
	return nil
}

func inWords[R any](rules map[string]R, say func(R) []string) map[string][]string {
	words := make(map[string][]string, len(rules))
	for name, rule := range rules {
		words[name] = list(say(rule))
	}
	return words
}

// links lets the dashboard say what else an override will reach.
func links(rules fusebox.Rules) []adminapi.Link {
	all := []adminapi.Link{}
	add := func(to adminapi.Ref, kind string, names ...string) {
		for _, name := range names {
			all = append(all, adminapi.Link{From: adminapi.Ref{Kind: kind, Name: name}, To: to})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(rules.Guards)) {
		policy, to := rules.Guards[name], adminapi.Ref{Kind: "guard", Name: name}
		add(to, "limit", policy.Limits...)
		if policy.Switch != "" {
			add(to, "switch", policy.Switch)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(rules.Switches)) {
		plan, to := rules.Switches[name], adminapi.Ref{Kind: "switch", Name: name}
		add(to, "switch", plan.Follows...)
		if plan.OffWhen != nil {
			add(to, "guard", slices.Compact(slices.Sorted(slices.Values(slices.Concat(plan.OffWhen.Open, plan.OffWhen.Shedding))))...)
		}
	}
	return all
}
