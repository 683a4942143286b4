package explain

import (
	"slices"
	"strconv"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/problem"
)

// needsCleanEdge is a reminder of what lies outside the rules file.
const needsCleanEdge = "these callers choose their own priority, so an edge that is not Fusebox must drop a client's " +
	`baggage header: in nginx, proxy_set_header Baggage ""; in Caddy, request_header -Baggage; ` +
	`in Envoy, request_headers_to_remove; in Traefik, customRequestHeaders with Baggage: ""`

func (s *sentences) baggage(p fusebox.Policy) {
	if len(p.InheritFrom) > 0 {
		s.addf("Takes a request's priority and rank from its baggage, if the caller is in %s.", join(p.InheritFrom, "or"))
	}
	if p.Propagate {
		s.addf("Sends each call's priority and rank in its baggage.")
	}
}

func (a *linter) inheritFrom(at problem.Path, p fusebox.Policy) {
	if len(p.InheritFrom) == 0 {
		return
	}
	a.Addf(at, needsCleanEdge)
	if b := p.Bulkhead; b != nil && !hasQueue(*b, p.WaitingRoom != nil) {
		a.Addf(at, "priorities and ranks act only in a queue, and this guard's bulkhead has none; give it queue or max_wait")
	}
	for i, text := range p.InheritFrom {
		if prefix, _ := clientip.ParseRange(text); prefix.Bits() == 0 {
			a.Addf(at.To(strconv.Itoa(i)), "whoever can connect may choose their own priority; list your own services")
		}
	}
}

// inheritsFromTrusted warns of ranges that never apply, because the proxy looks past their callers.
func (a *linter) inheritsFromTrusted(guard string, trustedProxies []string) {
	for i, text := range a.rules.Guards[guard].InheritFrom {
		inner, _ := clientip.ParseRange(text)
		covers := func(trusted string) bool {
			outer, _ := clientip.ParseRange(trusted)
			return outer.Overlaps(inner) && outer.Bits() <= inner.Bits()
		}
		if slices.ContainsFunc(trustedProxies, covers) {
			a.Addf(problem.Path{"guards", guard, "inherit_from", strconv.Itoa(i)},
				"these are trusted_proxies too, so a request of theirs with X-Forwarded-For is judged by that, and inherits nothing from them")
		}
	}
}
