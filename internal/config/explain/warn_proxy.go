package explain

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/httpguard"
	labels "github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/proxy/route"
)

func (a *linter) proxy(c section.Proxy) {
	at := problem.Path{"proxy"}
	if len(c.Routes) == 0 {
		a.Addf(at, "there are no routes, so no request is forwarded")
	}
	guardUsed, upstreamUsed := map[string]bool{}, map[string]bool{}
	for i, r := range c.Routes {
		guards := []string{r.Guard}
		guardUsed[r.Guard] = true
		for _, name := range r.To {
			upstreamUsed[name] = true
			guards = append(guards, c.Upstreams[name].Guard)
		}
		a.route(at.To("routes", strconv.Itoa(i)), r, guards)
	}
	for name, u := range c.Upstreams {
		guardUsed[u.Guard] = true
		here := at.To("upstreams", name)
		if !upstreamUsed[name] {
			a.Addf(here, "no route sends requests to this upstream")
		}
		if u.Health != "" && !u.IsPool() && a.rules.Guards[u.Guard].Breaker == nil {
			a.Addf(here.To("health"), "it is probed only while a breaker is open, and this upstream has no guard with one")
		}
		for i, text := range u.AllURLs() {
			key := here.To("url")
			if len(u.URLs) > 0 {
				key = here.To("urls", strconv.Itoa(i))
			}
			if url, err := section.ParseURL(text); err == nil && url.Host == cmp.Or(c.Listen, section.DefaultListen) {
				a.Addf(key, "this is the address on which the proxy itself listens")
			}
		}
	}
	a.jwt("proxy", c.JWT, slices.Collect(maps.Keys(guardUsed)))
	for name := range a.rules.Guards {
		if !guardUsed[name] {
			a.Addf(problem.Path{"guards", name}, unusedGuard+", so it acts only where code calls Guard(%q)", name)
		} else {
			a.unsuppliedKeys(name)
			a.inheritsFromTrusted(name, c.TrustedProxies)
		}
	}
	for name, l := range a.rules.Limits {
		used := slices.ContainsFunc(a.chargedBy[name], func(guard string) bool { return guardUsed[guard] })
		for _, by := range labels.Split(l.By) {
			if used && !requestSupplies(by) && labelMistake(by) == "" {
				a.Addf(problem.Path{"limits", name, "by"}, proxySupplies+", never %q, so its requests all %s",
					by, withoutKey(l.MissingKey))
			}
		}
	}
}

// route is given the names of the route's own guard and then its upstreams', empty where there is none.
func (a *linter) route(at problem.Path, r section.Route, guards []string) {
	if r.FailoverOnLimited && len(r.To) < 2 {
		a.Addf(at.To("failover_on_limited"), "the route has one upstream, so there is none to go on to")
	}
	if r.Idempotent {
		a.Addf(at.To("idempotent"), "a request on this route may reach an upstream twice, even a POST; be sure that the upstream drops duplicates")
	}
	if path := r.Match[max(strings.Index(r.Match, "/"), 0):]; strings.Trim(r.StripPrefix, "/") != "" && route.StripPrefix(path, r.StripPrefix) == path {
		a.Addf(at.To("strip_prefix"), "the route's pattern does not start with it, and a path that lacks it is forwarded whole")
	}
	var limits []string
	hasRoom := false
	possible := map[httpguard.Cause]bool{httpguard.Timeout: true, httpguard.Failure: true}
	for _, name := range guards {
		p := a.rules.Guards[name]
		limits = append(limits, p.Limits...)
		hasRoom = hasRoom || p.WaitingRoom != nil
		for cause, has := range map[httpguard.Cause]bool{
			httpguard.Limited: len(p.Limits) > 0, httpguard.Open: p.Breaker != nil,
			httpguard.Full: p.Bulkhead != nil, httpguard.Degraded: p.Switch != "",
		} {
			possible[cause] = possible[cause] || has
		}
	}
	if r.Priority != fusebox.Normal && !possible[httpguard.Full] && !hasRoom {
		a.Addf(at.To("priority"), "priorities act only in a bulkhead, and no guard of this route or its upstreams has one")
	}
	for i := range r.Fallback {
		here := at.To("fallback", strconv.Itoa(i))
		if method, _, ok := strings.Cut(strings.TrimSpace(r.Match), " "); ok && r.Fallback[i].LastGood > 0 && !strings.EqualFold(method, "GET") {
			a.Addf(here, "last_good keeps only responses to GET, so it never answers")
		} else if causes := handledCauses(r.Fallback, i); len(causes) == 0 {
			a.Addf(here, "those before it take all its causes, so it never answers")
		} else if !slices.ContainsFunc(causes, func(c httpguard.Cause) bool { return possible[c] }) {
			a.Addf(here, "no guard of this route or its upstreams can cause %s, so it never answers", join(causes, "or"))
		}
	}
	slices.Sort(limits)
	a.wildcards(at, r.Match, slices.Compact(limits))
	for _, limit := range a.rules.Guards[r.Guard].Limits {
		if slices.Contains(a.rules.Guards[guards[1]].Limits, limit) {
			a.Addf(at.To("guard"), "this guard and that of upstream %s both charge the limit %s, so each request counts twice", r.To[0], limit)
		}
	}
}

func (a *linter) wildcards(at problem.Path, match string, limits []string) {
	for _, name := range limits {
		l := a.rules.Limits[name]
		for _, by := range labels.Split(l.By) {
			wildcard, ok := strings.CutPrefix(by, "path.")
			if ok && labelMistake(by) == "" && !strings.Contains(match, "{"+wildcard+"}") && !strings.Contains(match, "{"+wildcard+"...}") {
				a.Addf(at.To("match"), "the limit %s counts by %s and this pattern has no {%s}, so its requests all %s",
					name, by, wildcard, withoutKey(l.MissingKey))
			}
		}
	}
}
