package explain

import (
	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/problem"
)

// A keyedRule is a breaker or a bulkhead that has a label.
type keyedRule struct {
	at         problem.Path
	by         string
	withoutKey string // what calls do that lack the label
}

func keyedRules(guard string, p fusebox.Policy) (rules []keyedRule) {
	if b := p.Breaker; b != nil && b.By != "" {
		rules = append(rules, keyedRule{problem.Path{"guards", guard, "breaker", "by"}, b.By, "share one breaker"})
	}
	if b := p.Bulkhead; b != nil && b.By != "" {
		withoutKey := "count as one key"
		if b.MaxPerKey > 0 {
			withoutKey = "share one max_per_key"
		}
		rules = append(rules, keyedRule{problem.Path{"guards", guard, "bulkhead", "by"}, b.By, withoutKey})
	}
	return rules
}

func (a *linter) mistypedKeys(guard string) {
	for _, r := range keyedRules(guard, a.rules.Guards[guard]) {
		if mistake := labelMistake(r.by); mistake != "" {
			a.Addf(r.at, "%+q %s, so unless code supplies it, calls all %s", r.by, mistake, r.withoutKey)
		}
	}
}

// unsuppliedKeys is for a guard that requests pass.
func (a *linter) unsuppliedKeys(guard string) {
	for _, r := range keyedRules(guard, a.rules.Guards[guard]) {
		if !requestSupplies(r.by) && labelMistake(r.by) == "" {
			a.Addf(r.at, proxySupplies+", never %q, so its requests all %s", r.by, r.withoutKey)
		}
	}
}
