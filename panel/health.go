package panel

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/health"
)

func (p *panel) health(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	n, badN := count(r, "n", adminapi.DefaultConditions, 1, math.MaxInt32)
	rules, badRules := count(r, "rules", 0, 0, math.MaxInt32)
	if failure := cmp.Or(badN, badRules); failure != nil {
		return failure
	}
	q := adminapi.HealthQuery{Name: r.URL.Query().Get("name"), Conditions: n, Rules: rules}
	return sendJSON(w, r, adminapi.HealthOf(p.watcher.With(r.Context(), p.history.current()), q))
}

func (p *panel) list(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	query := r.URL.Query()
	n, badN := count(r, "n", adminapi.DefaultRows, 1, adminapi.MaxRows)
	offset, badOffset := count(r, "offset", 0, 0, math.MaxInt32)
	kind, badKind := ruleKind(r, "kind")
	if failure := cmp.Or(badN, badOffset, badKind); failure != nil {
		return failure
	}
	l := newLister(p.watcher.With(r.Context(), p.history.current()), cmp.Or(kind, health.KindGuard), p.history, query.Get("fleet") == "true")
	part, names := strings.ToLower(strings.TrimSpace(query.Get("q"))), query["name"]
	found := l.worstFirst(func(name string) bool {
		return (names == nil || slices.Contains(names, name)) && (part == "" || strings.Contains(strings.ToLower(name), part))
	})
	list := adminapi.List{Time: l.own.Time, Total: len(found), Rows: []adminapi.Row{}}
	for _, rule := range found[min(offset, len(found)):min(offset+n, len(found))] {
		list.Rows = append(list.Rows, l.row(rule))
	}
	return sendJSON(w, r, list)
}

// ruleKind reads a query parameter that may be absent.
func ruleKind(r *http.Request, name string) (health.Kind, *adminapi.Problem) {
	kind := keyword(health.Kind(r.URL.Query().Get(name)))
	if kind.Rule() != kind {
		return "", adminapi.Problemf(adminapi.BadInput, "%s: %q is not guard, limit or switch", name, kind)
	}
	return kind, nil
}

// A lister makes the rows of one kind of rule.
type lister struct {
	kind    health.Kind
	report  health.Report
	own     *fusebox.Status
	history *history
	fleet   bool
	// Conditions by name, worst first: this instance's, and those that only others have.
	here, elsewhere map[string][]*health.Condition
}

func newLister(report health.Report, kind health.Kind, h *history, fleet bool) *lister {
	l := &lister{kind, report, &report.Instances[0].Status, h, fleet, map[string][]*health.Condition{}, map[string][]*health.Condition{}}
	own := report.Instances[0].Conditions
	for i := range own {
		if c := &own[i]; c.Kind.Rule() == kind {
			l.here[c.Name] = append(l.here[c.Name], c)
		}
	}
	for i := range report.Conditions {
		if c := &report.Conditions[i]; c.Kind.Rule() == kind && c.OnCount > 0 && c.On[0] != l.own.Instance {
			l.elsewhere[c.Name] = append(l.elsewhere[c.Name], c)
		}
	}
	return l
}

// A ranked rule has its index in the status, and its place in a list.
type ranked struct {
	index, rank int
}

func (l *lister) worstFirst(matches func(name string) bool) []ranked {
	found := make([]ranked, 0, l.size())
	for i := range l.size() {
		c := l.calm(i)
		if !matches(c.Name) {
			continue
		}
		rank := c.Level.Rank()
		for _, conditions := range [][]*health.Condition{l.here[c.Name], l.elsewhere[c.Name]} {
			if len(conditions) > 0 {
				rank = min(rank, conditions[0].Level.Rank())
			}
		}
		found = append(found, ranked{i, rank})
	}
	slices.SortStableFunc(found, func(a, b ranked) int { return a.rank - b.rank })
	return found
}

func (l *lister) size() int {
	switch l.kind {
	case health.KindGuard:
		return len(l.own.Guards)
	case health.KindLimit:
		return len(l.own.Limits)
	default:
		return len(l.own.Switches)
	}
}

// calm is what a rule's row says if it has no condition.
func (l *lister) calm(i int) health.Condition {
	switch l.kind {
	case health.KindGuard:
		return health.CalmGuard(&l.own.Guards[i], l.own.Time)
	case health.KindLimit:
		return health.CalmLimit(&l.own.Limits[i], l.history.admitsLately(l.own.Limits[i].Name))
	default:
		return health.CalmSwitch(&l.own.Switches[i])
	}
}

func (l *lister) row(rule ranked) adminapi.Row {
	calm := l.calm(rule.index)
	row := adminapi.Row{Name: calm.Name, Overrides: []fusebox.Override{}, Rates: l.history.ratesOf(l.kind, calm.Name)}
	if l.here[row.Name] == nil {
		row.Conditions = append(row.Conditions, calm)
	}
	for _, c := range slices.Concat(l.here[row.Name], l.elsewhere[row.Name]) {
		row.Conditions = append(row.Conditions, *c)
	}
	for _, all := range [][]fusebox.Override{l.own.Overrides, l.own.KeyOverrides} {
		for _, o := range all {
			if o.Name == row.Name && health.About(o) == l.kind {
				row.Overrides = append(row.Overrides, o)
			}
		}
	}
	switch l.kind {
	case health.KindGuard:
		row.Guard = &l.own.Guards[rule.index]
		for _, pool := range l.own.Pools {
			if pool.Guard == row.Name {
				row.Pools = append(row.Pools, pool)
			}
		}
	case health.KindLimit:
		row.Limit = &l.own.Limits[rule.index]
	default:
		row.Switch = &l.own.Switches[rule.index]
	}
	if l.fleet {
		row.Fleet = l.fleetTotals(row.Name)
	}
	return row
}

func (l *lister) fleetTotals(name string) *adminapi.FleetTotals {
	t := &adminapi.FleetTotals{Counts: adminapi.Rates{}, Rates: adminapi.Rates{}}
	for i := range l.report.Instances {
		in := &l.report.Instances[i]
		if in.Stale {
			continue
		}
		t.Instances++ // even if it leaves the rule out of its report, as it does until the rule has had calls
		if slices.ContainsFunc(in.Conditions, func(c health.Condition) bool { return c.Name == name && c.Kind.Rule() == l.kind && c.Level.Trouble() }) {
			t.Troubled++
		}
		if g := health.GuardNamed(&in.Status, name); g != nil && l.kind == health.KindGuard {
			t.Counts.Add(g.Outcomes, g.Fallbacks, 1)
			t.Rates.Add(g.Recent.Outcomes, g.Recent.Fallbacks, health.PerSecond(&g.Recent, in.Status.Time))
		} else if limit := health.LimitNamed(&in.Status, name); limit != nil && l.kind == health.KindLimit {
			t.Counts[columnName(admitted)] += float64(limit.Admitted)
			t.Counts[columnName(refused)] += float64(limit.Refused)
			if i == 0 {
				for column, rate := range l.history.ratesOf(l.kind, name) {
					t.Rates[column] += float64(rate)
				}
			} else if before := health.LimitNamed(in.Before, name); before != nil && limit.Admitted >= before.Admitted && limit.Refused >= before.Refused {
				seconds := in.Status.Time.Sub(in.Before.Time).Seconds()
				t.Rates[columnName(admitted)] += float64(limit.Admitted-before.Admitted) / seconds
				t.Rates[columnName(refused)] += float64(limit.Refused-before.Refused) / seconds
			}
		}
	}
	return t
}
