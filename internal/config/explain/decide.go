package explain

import (
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	labels "github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
)

// Decide says where the decision service listens, who may ask it, and what guards its routes and descriptors.
func Decide(d section.Decide) []string {
	var s sentences
	peers := "this machine (loopback)"
	if len(d.Allow) > 0 {
		peers = join(d.Allow, "and")
	}
	s.addf("Makes decisions on %s for %s. Other peers get 403.", d.Address(), peers)
	s.addf("Workers may use any guard through /v1/check, /v1/acquire and /v1/done.")
	if len(d.TrustedProxies) > 0 {
		s.addf("Takes the gateway's peer for the client or, when that is %s, the address before it in X-Forwarded-For.", join(d.TrustedProxies, "or"))
	} else if len(d.Routes) > 0 {
		s.addf("Takes the gateway's peer for the client. Behind a load balancer, set trusted_proxies, or all clients have one address.")
	}
	s.callers(d.JWT, d.CORS)
	for _, r := range d.Routes {
		s.addf("Forward-auth requests that match %s %s.", r.Match, passOrGuard(r.Guard))
	}
	for _, r := range d.Envoy {
		s.addf("Envoy's descriptors [%s] in the domain %s %s.", strings.Join(r.Descriptor, ", "), r.Domain, passOrGuard(r.Guard))
		if len(r.Replaces) > 0 {
			s.addf("A request with such a descriptor skips %s.", join(r.Replaces, "and"))
		}
	}
	if len(d.Routes)+len(d.Envoy) > 0 {
		s.addf("Whatever matches nothing passes.")
	}
	return s
}

func passOrGuard(guard string) string {
	if guard == "" {
		return "pass"
	}
	return "go through the guard " + guard
}

// WithDecide adds to the warnings about the rest of a file those about its decide section, which may be nil.
// It drops those that the section proves wrong, since workers may use any guard and supply any label.
func WithDecide(others problem.List, rules fusebox.Rules, d *section.Decide) problem.List {
	if d == nil {
		return others
	}
	a := linter{rules: rules, List: slices.DeleteFunc(others, func(p problem.Problem) bool { return strings.HasPrefix(p.Message, unusedGuard) })}
	at := problem.Path{"decide"}
	if host, _, _ := net.SplitHostPort(d.Address()); len(d.Allow) == 0 && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		a.Addf(at.To("listen"), "other machines can connect, but without allow they all get 403")
	}
	for i, text := range d.Allow {
		if strings.HasSuffix(text, "/0") {
			a.Addf(at.To("allow", strconv.Itoa(i)), "whoever can connect may spend any client's quota and open any breaker; list the gateways and workers")
		}
	}
	firstUse := map[string]problem.Path{}
	for i, r := range slices.Backward(d.Envoy) {
		here := at.To("envoy", strconv.Itoa(i))
		firstUse[r.Guard] = here
		a.missingLabels(here.To("descriptor"), r.Guard, "no entry here has that key", func(label string) bool { return r.EntryFor(label) >= 0 })
	}
	var forwarded []string
	for i, r := range slices.Backward(d.Routes) {
		here := at.To("routes", strconv.Itoa(i))
		firstUse[r.Guard] = here
		a.wildcards(here, r.Match, rules.Guards[r.Guard].Limits)
		a.missingLabels(here.To("guard"), r.Guard, "a gateway's request has no such label", gatewaySupplies)
		forwarded = append(forwarded, r.Guard)
	}
	a.jwt("decide", d.JWT, forwarded)
	for _, name := range slices.Sorted(maps.Keys(firstUse)) {
		if idle := a.needOutcomes(rules.Guards[name]); len(idle) > 0 {
			a.Addf(firstUse[name].To("guard"), "a gateway never reports how a request ended, so only the switch, limits and overrides of guard %s act here, not %s",
				name, join(idle, "or"))
		}
	}
	return a.List
}

// requestSupplies reports whether an HTTP request can have a label.
func requestSupplies(by string) bool {
	return httpLabel.MatchString(by) || labels.OnlyFuseboxLogs(by) || by == "host" || by == "method" || by == "route"
}

// missingLabels warns of the labels that a guard's limits count by and an entry point does not supply.
func (a *linter) missingLabels(at problem.Path, guard, why string, supplied func(label string) bool) {
	for _, name := range a.rules.Guards[guard].Limits {
		l := a.rules.Limits[name]
		for _, by := range labels.Split(l.By) {
			if !supplied(by) && labelMistake(by) == "" {
				a.Addf(at, "the limit %s counts by %s and %s, so these requests all %s", name, by, why, withoutKey(l.MissingKey))
			}
		}
	}
}

// needOutcomes lists the parts of a guard that act only on a call that is seen to its end.
func (a *linter) needOutcomes(p fusebox.Policy) (parts []string) {
	for part, has := range map[string]bool{
		"breaker": p.Breaker != nil, "bulkhead": p.Bulkhead != nil, "timeout": p.Timeout > 0,
		"retry": p.Retry != nil, "hedge": p.Hedge != nil, "obey_retry_after": p.ObeyRetryAfter > 0,
		"stream_idle": p.StreamIdle > 0, "propagate": p.Propagate, "inherit_from": len(p.InheritFrom) > 0, "waiting_room": p.WaitingRoom != nil,
	} {
		if has {
			parts = append(parts, "its "+part)
		}
	}
	slices.Sort(parts)
	for _, name := range p.Limits {
		if len(a.rules.Limits[name].ChargeOn) > 0 {
			parts = append(parts, "the charge_on of limit "+name)
		}
		if a.rules.Limits[name].Settle != "" {
			parts = append(parts, "the settle of limit "+name)
		}
	}
	return parts
}

// unusedGuard is how the proxy's warning of that begins.
const unusedGuard = "no route or upstream uses this guard"
