package explain

import (
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	labels "github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
)

// callers describes a section's jwt and cors, either of which may be nil.
func (s *sentences) callers(jwt *section.JWT, cors *section.CORS) {
	if jwt != nil {
		s.addf("Takes the labels jwt.CLAIM from a bearer token that a key in %s signed, from %s, for %s. "+
			"Any other token gives no labels.",
			jwt.Source(), cmp.Or(jwt.Issuer, "any issuer"), cmp.Or(jwt.Audience, "any audience"))
	}
	if origins := cors.Compile(); slices.Contains(origins, "*") {
		s.addf("Pages on any origin can read its own responses.")
	} else if len(origins) > 0 {
		s.addf("Pages on %s can read its own responses.", join([]string(origins), "and"))
	}
}

// callerLabels describes those of a limit's labels that come from a token or a body.
func (s *sentences) callerLabels(l fusebox.Limit) {
	var unlogged []string
	for _, name := range labelsOf(l) {
		if labels.OnlyFuseboxLogs(name) {
			unlogged = append(unlogged, name)
		}
	}
	isBody := func(name string) bool { return strings.HasPrefix(name, labels.BodyPrefix) }
	if slices.ContainsFunc(unlogged, isBody) && !l.DryRun {
		s.addf("A body that is over 64 KiB, compressed, neither JSON nor a form, or ambiguous gets 413, 415 or 400.")
	}
	if len(unlogged) > 0 {
		s.addf("Only the proxy's own access log can supply %s to fusebox replay.", join(unlogged, "or"))
	}
}

// labelsOf lists the labels of a limit's key, and that of its tier.
func labelsOf(l fusebox.Limit) []string {
	all := labels.Split(l.By)
	if l.Tiers != nil && !slices.Contains(all, l.Tiers.By) {
		all = append(all, l.Tiers.By)
	}
	return all
}

// jwt warns of a section's jwt, which may be nil, given the guards that its requests pass.
func (a *linter) jwt(owner string, jwt *section.JWT, guards []string) {
	at := problem.Path{owner, "jwt"}
	if jwt == nil {
		if claims := a.claimsUsedBy(guards); len(claims) > 0 {
			a.Addf(problem.Path{owner}, "its guards use %s, which no request has without %s.jwt", join(claims, "and"), owner)
		}
		return
	}
	if jwt.Issuer == "" || jwt.Audience == "" {
		a.Addf(at, "without both issuer and audience, a token that these keys signed for another app gives labels too")
	}
	u, err := url.Parse(jwt.JWKS)
	if err == nil && u.Scheme == "http" && u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback() {
		a.Addf(at.To("jwks"), "without https, whoever is on the network in between can put in keys of their own")
	}
}

func (a *linter) claimsUsedBy(guards []string) []string {
	var used []string
	for _, guard := range guards {
		p := a.rules.Guards[guard]
		for _, name := range p.Limits {
			used = append(used, labelsOf(a.rules.Limits[name])...)
		}
		for _, r := range keyedRules(guard, p) {
			used = append(used, r.by)
		}
	}
	used = slices.DeleteFunc(used, func(name string) bool { return !strings.HasPrefix(name, labels.JWTPrefix) })
	slices.Sort(used)
	return slices.Compact(used)
}

// gatewaySupplies reports whether a forward-auth request, which comes without its body, can have a label.
func gatewaySupplies(by string) bool {
	return requestSupplies(by) && !strings.HasPrefix(by, labels.BodyPrefix)
}
