package adminapi

import (
	"cmp"
	"slices"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/health"
)

// perInstance is how many conditions the summary of an instance lists.
const perInstance = 4

// Health is the judgement of a whole fleet. Its size does not grow with the rules.
type Health struct {
	// Status is this instance's, with only the rules that were asked for, and their pools.
	Status fusebox.Status `json:"status"`
	Counts RuleCounts     `json:"counts"`
	Level  health.Level   `json:"level"`
	// Headline is "All clear" only if that is known.
	Headline string `json:"headline"`
	// Conditions are worst first. More counts those that are left out, and Kinds covers all.
	Conditions []health.Condition        `json:"conditions"`
	More       int                       `json:"more"`
	Kinds      map[health.Kind]KindCount `json:"kinds"`
	Totals     Totals                    `json:"totals"`
	// Instances has this one first.
	Instances []InstanceHealth `json:"instances"`
	// FleetError says why the others cannot be seen.
	FleetError string `json:"fleet_error,omitempty"`
}

// RuleCounts are the numbers of an instance's rules.
type RuleCounts struct {
	Guards   int `json:"guards"`
	Limits   int `json:"limits"`
	Switches int `json:"switches"`
}

// A KindCount is a number of rules that have conditions, or of other conditions, and the worst of their levels.
type KindCount struct {
	Count int          `json:"count"`
	Level health.Level `json:"level"`
}

// Totals are an instance's traffic.
type Totals struct {
	// Of is "requests" if each counts once, or "calls" if it is the sum over all guards.
	Of        string           `json:"of"`
	Outcomes  fusebox.Outcomes `json:"outcomes"`
	Fallbacks int64            `json:"fallbacks"`
	Rates     Rates            `json:"rates,omitempty"`
}

// Rates are calls a second, by column. Zeros are left out.
type Rates map[string]float64

// Add adds each column's count, times factor.
func (r Rates) Add(o fusebox.Outcomes, fallbacks int64, factor float64) {
	add := func(column string, n int64) {
		if n > 0 && factor > 0 {
			r[column] += float64(n) * factor
		}
	}
	add("success", o.Success)
	add("failure", o.Failure)
	add("timeout", o.Timeout)
	add("neutral", o.Neutral)
	add("checked", o.Checked)
	add("limited", o.Limited)
	add("open", o.Open)
	add("full", o.Full)
	add("degraded", o.Degraded)
	add("fallbacks", fallbacks)
}

// InstanceHealth sums up one instance.
type InstanceHealth struct {
	Name string    `json:"name"`
	Time time.Time `json:"time"`
	Self bool      `json:"self,omitempty"`
	// Stale is set if it cannot be seen, so that this is how it looked at Time.
	Stale        bool               `json:"stale,omitempty"`
	RulesVersion string             `json:"rules_version"`
	Sections     string             `json:"sections,omitempty"`
	Level        health.Level       `json:"level"`
	Headline     string             `json:"headline"`
	Conditions   []health.Condition `json:"conditions"`
	More         int                `json:"more"`
	Totals       Totals             `json:"totals"`
}

// A HealthQuery says how much of a report is wanted.
type HealthQuery struct {
	// Name confines it to the rules of this name.
	Name string
	// Conditions is the most to list, and Rules the most of each kind of rule.
	Conditions, Rules int
}

// HealthOf puts a report in the API's form.
func HealthOf(r health.Report, q HealthQuery) Health {
	s := r.Instances[0].Status
	if q.Name != "" {
		r.Conditions = health.Named(r.Conditions, q.Name)
		r.Level, r.Headline = health.Verdict(r.Conditions)
	}
	h := Health{
		Counts: RuleCounts{len(s.Guards), len(s.Limits), len(s.Switches)}, Level: r.Level, Headline: r.Headline,
		Kinds: map[health.Kind]KindCount{}, FleetError: r.FleetError,
	}
	h.Conditions, h.More = first(r.Conditions, q.Conditions)
	troubled := map[Ref]bool{}
	for _, c := range slices.Backward(r.Conditions) {
		kind, count := cmp.Or(c.Kind.Rule(), c.Kind), 1
		if rule := (Ref{string(kind), c.Name}); c.Kind.Rule() != "" {
			if _, counted := troubled[rule]; counted {
				count = 0
			}
			troubled[rule] = troubled[rule] || c.Level != health.Note
		}
		h.Kinds[kind] = KindCount{h.Kinds[kind].Count + count, c.Level}
	}
	for i := range r.Instances {
		h.Instances = append(h.Instances, summary(&r.Instances[i], i == 0))
	}
	h.Totals = h.Instances[0].Totals

	s.Guards = some(s.Guards, q, troubled, func(g *fusebox.GuardStatus) Ref { return Ref{"guard", g.Name} })
	s.Limits = some(s.Limits, q, troubled, func(l *fusebox.LimitStatus) Ref { return Ref{"limit", l.Name} })
	s.Switches = some(s.Switches, q, troubled, func(w *fusebox.SwitchStatus) Ref { return Ref{"switch", w.Name} })
	s.Pools = some(s.Pools, q, troubled, func(p *fusebox.PoolStatus) Ref { return Ref{"guard", p.Guard} })
	s.Incidents = s.Incidents[:min(len(s.Incidents), q.Conditions)]
	h.Status = s
	return h
}

func first(all []health.Condition, n int) (list []health.Condition, more int) {
	n = min(n, len(all))
	return append([]health.Condition{}, all[:n]...), len(all) - n
}

// some picks the rules that q asks for, those in trouble first.
func some[R any](all []R, q HealthQuery, troubled map[Ref]bool, ref func(*R) Ref) []R {
	picked := []R{}
	for _, wanted := range []bool{true, false} {
		for i := 0; i < len(all) && len(picked) < q.Rules; i++ {
			if r := ref(&all[i]); troubled[r] == wanted && (q.Name == "" || r.Name == q.Name) {
				picked = append(picked, all[i])
			}
		}
	}
	return picked
}

func summary(in *health.Instance, self bool) InstanceHealth {
	s := &in.Status
	h := InstanceHealth{
		Name: s.Instance, Time: s.Time, Self: self, Stale: in.Stale, RulesVersion: s.Rules.Version, Sections: s.Store.Sections, Totals: totalsOf(s),
	}
	h.Level, h.Headline = health.Verdict(in.Conditions)
	h.Conditions, h.More = first(in.Conditions, perInstance)
	if in.Stale {
		h.Level, h.Headline, h.Totals.Rates = health.Unknown, "Unknown", nil
		for i := range h.Conditions {
			h.Conditions[i] = h.Conditions[i].Outdated(s.Time)
		}
	}
	return h
}

func totalsOf(s *fusebox.Status) Totals {
	t := Totals{Of: "requests", Rates: Rates{}}
	add := func(o fusebox.Outcomes, fallbacks int64, recent *fusebox.RecentCalls) {
		t.Outcomes = health.Plus(t.Outcomes, o)
		t.Fallbacks += fallbacks
		if factor := health.PerSecond(recent, s.Time); factor > 0 {
			t.Rates.Add(recent.Outcomes, recent.Fallbacks, factor)
		}
	}
	if r := &s.Requests; r.Outcomes != (fusebox.Outcomes{}) {
		add(r.Outcomes, r.Fallbacks, &r.Recent)
		return t
	}
	t.Of = "calls"
	for i := range s.Guards {
		add(s.Guards[i].Outcomes, s.Guards[i].Fallbacks, &s.Guards[i].Recent)
	}
	return t
}

// A List is one page of guards, limits or switches, worst first and then by name.
type List struct {
	Time time.Time `json:"time"`
	// Total counts those that match, on all pages.
	Total int   `json:"total"`
	Rows  []Row `json:"rows"`
}

// A Row is one rule. It has one of Guard, Limit and Switch.
type Row struct {
	Name string `json:"name"`
	// Conditions are never empty. This instance's come first, worst first, and then those that only others have.
	Conditions []health.Condition    `json:"conditions"`
	Overrides  []fusebox.Override    `json:"overrides"`
	Guard      *fusebox.GuardStatus  `json:"guard,omitempty"`
	Pools      []fusebox.PoolStatus  `json:"pools,omitempty"`
	Limit      *fusebox.LimitStatus  `json:"limit,omitempty"`
	Switch     *fusebox.SwitchStatus `json:"switch,omitempty"`
	Rates      map[string]float32    `json:"rates,omitempty"`
	Fleet      *FleetTotals          `json:"fleet,omitempty"`
}

// FleetTotals are one rule's figures, summed over the instances that report it and can be seen.
type FleetTotals struct {
	Instances int   `json:"instances"`
	Troubled  int   `json:"troubled"`
	Counts    Rates `json:"counts"`
	Rates     Rates `json:"rates"`
}
