package replay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/schedule"
	"github.com/fusebox/fusebox/internal/engine/switches"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/proxy/route"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

// A simulation is what one rules file would have done.
type simulation struct {
	file     config.File
	table    *route.Table // nil without a proxy section or forward-auth routes
	trusted  clientip.Trusted
	patterns []string // of the routes
	// routeGuards gives each route's guards, in the order in which a request meets them.
	// If it is nil, every request meets allGuards.
	routeGuards [][]*guard
	allGuards   []*guard
	// decidesByRoute is set if the routes are those of forward-auth. Any other decision meets the guard that
	// it names, in namedGuards. That is nil if one guard is to take every request.
	decidesByRoute bool
	namedGuards    map[string][]*guard
	// noGuard is the error for a request that names no guard, if the rules cannot tell which it meets.
	noGuard error
	labels  map[string]int // positions in a request's Labels

	rules     fusebox.Rules // resolved
	limits    map[string]*admission.Limit
	timetable switches.Timetable
	requests  []admission.Request // reused

	// These two are all that enter, on the reading goroutine, changes.
	unrouted    int64
	lackedGuard bool // noGuard applies

	totals *totals
}

// A guard is the part of a policy that can be replayed.
type guard struct {
	name     string
	switches []string // its own, and then all that that follows
	limits   []*admission.Limit
}

// A step is a call that is about to meet a guard.
type step struct {
	*call
	simulation *simulation
	at         int64
	client     string
	match      route.Match
	guards     []*guard
	named      bool // it is a decision that goes by no route
}

func newSimulation(file config.File, only string, labels []string) (*simulation, error) {
	rules, err := config.Resolve(file.Rules)
	if err != nil {
		return nil, err
	}
	sim := &simulation{
		file: file, labels: map[string]int{}, totals: newTotals(file.Rules),
		rules: rules, limits: map[string]*admission.Limit{}, timetable: config.Timetable(rules),
	}
	for i, name := range labels {
		sim.labels[name] = i
	}
	for name, l := range rules.Limits {
		sim.limits[name] = compileLimit(name, l)
	}
	if err := sim.compileRoutes().Err(); err != nil {
		return nil, err
	}
	if sim.table != nil {
		sim.trusted = sim.table.Trusted
	}
	if only == "" && file.Decide != nil {
		sim.namedGuards = map[string][]*guard{}
		for name := range rules.Guards {
			sim.namedGuards[name] = sim.guardsNamed(name)
		}
	}
	if only != "" || sim.routeGuards == nil {
		sim.routeGuards = nil
		sim.noGuard = sim.withoutRoutes(only)
	}
	if sim.namedGuards == nil {
		return sim, sim.noGuard
	}
	return sim, nil
}

// compileRoutes takes the proxy's routes or, if it has none, those of the decide section.
func (sim *simulation) compileRoutes() (problems problem.List) {
	proxy, decide := sim.file.Proxy, sim.file.Decide
	if proxy != nil {
		if sim.table, problems = section.Compile(*proxy, sim.file.Rules); problems != nil {
			return problems
		}
		for _, r := range proxy.Routes {
			sim.patterns, sim.routeGuards = append(sim.patterns, r.Match), append(sim.routeGuards, sim.guardsNamed(r.Guard, proxy.Upstreams[r.To[0]].Guard))
		}
	}
	if sim.patterns == nil && decide != nil && len(decide.Routes) > 0 {
		var tables section.DecideTables
		tables, problems = section.CompileDecide(*decide, sim.file.Rules)
		sim.table = tables.Routes
		sim.decidesByRoute = true
		for _, r := range decide.Routes {
			sim.patterns, sim.routeGuards = append(sim.patterns, r.Match), append(sim.routeGuards, sim.guardsNamed(r.Guard))
		}
	}
	return problems
}

// compileLimit leaves out settle, since few lines have real costs, and what concerns Redis:
// all the logs count as one instance's.
func compileLimit(name string, l fusebox.Limit) *admission.Limit {
	rule := admission.Rule{
		Name: name, Rate: admission.Rate(l.Rate), Algorithm: string(l.Algorithm), By: l.By, Burst: l.Burst, WarmUp: l.WarmUp,
		MaxWait: *l.MaxWait, Overrides: admission.Rates(l.Overrides), MissingKey: string(l.MissingKey),
		MaxKeys: l.MaxKeys, DryRun: l.DryRun, Cost: l.Cost, ChargeOn: l.ChargeOn, Fingerprinted: true,
	}
	if l.Zone != "" {
		rule.Zone, _ = schedule.Zone(l.Zone) // the rules are valid
	}
	if l.Tiers != nil {
		rule.TierBy, rule.Tiers = l.Tiers.By, admission.Rates(l.Tiers.Rates)
	}
	return admission.Compile(rule, admission.Overrides{}, admission.NewState(context.Background(), nil, slog.New(slog.DiscardHandler)), 0)
}

func (sim *simulation) guardsNamed(names ...string) (guards []*guard) {
	for _, name := range names {
		if policy := sim.rules.Guards[name]; policy.Switch != "" || len(policy.Limits) > 0 {
			guards = append(guards, sim.guard(name, policy))
		}
	}
	return guards
}

func (sim *simulation) guard(name string, policy fusebox.Policy) *guard {
	g := &guard{name: name, switches: sim.followed(policy.Switch)}
	for _, limit := range slices.Sorted(slices.Values(policy.Limits)) {
		g.limits = append(g.limits, sim.limits[limit])
	}
	return g
}

// followed lists a switch and those that it follows, directly or not.
func (sim *simulation) followed(name string) []string {
	if name == "" {
		return nil
	}
	names, seen := []string{name}, map[string]bool{name: true}
	for i := 0; i < len(names); i++ {
		for _, next := range sim.rules.Switches[names[i]].Follows {
			if !seen[next] {
				names, seen[next] = append(names, next), true
			}
		}
	}
	return names
}

// withoutRoutes picks the guard that takes every request.
func (sim *simulation) withoutRoutes(only string) error {
	guards := sim.file.Rules.Guards
	names := slices.Sorted(maps.Keys(guards))
	switch _, known := guards[only]; {
	case only != "" && !known:
		return fmt.Errorf("there is no guard %q%s", only, problem.Suggest(only, slices.Values(names)))
	case only != "":
		sim.allGuards = sim.guardsNamed(only)
	case len(names) == 1:
		sim.allGuards = sim.guardsNamed(names[0])
	case len(names) > 1:
		return fmt.Errorf("the rules have no routes to say which guard a request meets: name one with --guard, such as --guard %s", names[0])
	case len(sim.rules.Limits) == 0:
		return errors.New("the rules have no routes, guards or limits to replay")
	default:
		sim.allGuards = []*guard{sim.guard("", fusebox.Policy{Limits: slices.Sorted(maps.Keys(sim.rules.Limits))})}
	}
	return nil
}

// enter routes a call.
func (sim *simulation) enter(c *call) step {
	s := step{call: c, simulation: sim, at: c.Time, client: c.Peer, guards: sim.allGuards}
	if d := c.Decision; d != nil && (d.Via != accesslog.ViaAuth || !sim.decidesByRoute) {
		return sim.enterNamed(s)
	}
	sim.lackedGuard = sim.noGuard != nil
	// The proxy rejects these before it looks at any rule.
	routed := c.Method != "" && c.Method != http.MethodConnect && !strings.Contains(c.Target, "#") && !strings.Contains(c.Target, " ")
	if c.ForwardedFor != "" && len(sim.trusted) > 0 {
		s.client = sim.trusted.Client(c.Peer, []string{c.ForwardedFor})
	}
	if sim.table != nil {
		var matched bool
		if s.match, matched = sim.table.Match(c.Method, c.Host, c.Target); sim.routeGuards != nil {
			routed, s.guards = routed && matched, sim.routeGuards[s.match.Index]
		}
	}
	if !routed {
		sim.unrouted++
		s.guards = nil
	}
	return s
}

// enterNamed sends a decision to the guard that it names.
func (sim *simulation) enterNamed(s step) step {
	s.named = true
	if sim.namedGuards == nil && sim.routeGuards == nil {
		return s
	}
	guards, known := sim.namedGuards[s.Decision.Guard]
	if !known {
		sim.unrouted++
	}
	s.guards = guards
	return s
}

// cost is what the caller said that the call costs.
func (s *step) cost() int64 {
	if s.Decision == nil {
		return 1
	}
	return s.Decision.Cost
}

// try puts a call to its next guard. A limit whose label the line cannot tell is left out.
func (sim *simulation) try(s *step) (refused bool, wait time.Duration) {
	g := s.guards[0]
	sim.requests = sim.requests[:0]
	for _, l := range g.limits {
		key, known := sim.key(s, l)
		if !known {
			sim.totals.limits[l.Name].unknown++
			continue
		}
		tier, known := sim.value(s, l.TierBy)
		if !known {
			sim.totals.limits[l.Name].unknownTier++
		}
		sim.requests = append(sim.requests, admission.Request{
			Limit: l, Key: key, Unlabelled: key == "" && l.By != "", Cost: l.CostOf(s.cost()),
			MaxWait: l.MaxWait, Tier: tier,
		})
	}
	for i, name := range g.switches {
		off := sim.timetable.At(name, time.Unix(0, s.at)).Off
		refused = refused || i == 0 && off
		sim.totals.recordSwitch(name, s, refused && off)
	}
	if refused {
		return true, 0
	}
	// The only error is the context's.
	reservation, _ := admission.Reserve(context.Background(), s.at, sim.requests, admission.Options{})
	sim.totals.recordLimits(sim.requests, &reservation, s)
	if bill := reservation.Bill; bill != nil {
		bill.SetStatus(s.Status)
		bill.Close(endingOf(s.Status), s.at)
	}
	return !reservation.OK, reservation.Wait
}

// endingOf says how a request with this logged status ended. One that was rejected
// at the time, or given up on, might have ended in any way, and so keeps its charge.
func endingOf(status int) admission.Ending {
	const clientClosedRequest = 499
	switch {
	case status == 0 || status == http.StatusTooManyRequests || status == clientClosedRequest || status == http.StatusGatewayTimeout:
		return admission.Interrupted
	case status >= http.StatusInternalServerError:
		return admission.Failed
	}
	return admission.Succeeded
}
