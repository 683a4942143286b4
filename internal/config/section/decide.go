package section

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/proxy/route"
)

// DefaultDecideListen is where the decision service listens unless told otherwise.
const DefaultDecideListen = "127.0.0.1:8082"

// Decide is the decide section: the service that gateways and workers ask for decisions.
type Decide struct {
	Listen string `json:"listen,omitempty"`
	// Allow lists the peers that may ask. With none, loopback may.
	Allow []string `json:"allow,omitempty"`
	// TrustedProxies are the hops in front of the gateway.
	TrustedProxies []string      `json:"trusted_proxies,omitempty"`
	JWT            *JWT          `json:"jwt,omitempty"`
	CORS           *CORS         `json:"cors,omitempty"`
	Routes         []DecideRoute `json:"routes,omitempty"`
	Envoy          []EnvoyRule   `json:"envoy,omitempty"`
}

// Address returns where the service listens.
func (d Decide) Address() string { return cmp.Or(d.Listen, DefaultDecideListen) }

// A DecideRoute names the guard of the forward-auth requests that match it. Without a guard they pass.
type DecideRoute struct {
	Match string `json:"match"`
	Guard string `json:"guard,omitempty"`
}

// An EnvoyRule names the guard of the descriptors that match it. Without a guard they pass.
type EnvoyRule struct {
	Domain string `json:"domain"`
	// Descriptor has KEY or KEY=VALUE for each entry. In a value, * matches any text.
	Descriptor []string `json:"descriptor"`
	Guard      string   `json:"guard,omitempty"`
	// Replaces lists guards that a request's other descriptors skip when one matches this rule.
	Replaces []string `json:"replaces,omitempty"`
}

// DecideTables are the decide section, compiled.
type DecideTables struct {
	Allow  clientip.Trusted
	Routes *route.Table
	Envoy  Descriptors
}

type decideCompiler struct {
	DecideTables
	rules    fusebox.Rules
	problems problem.List
}

// CompileDecide checks the decide section against the rules, and returns its tables or all its faults.
func CompileDecide(cfg Decide, rules fusebox.Rules) (DecideTables, problem.List) {
	c := decideCompiler{DecideTables: DecideTables{Routes: new(route.Table), Envoy: Descriptors{}}, rules: rules}
	at := problem.Path{"decide"}
	if _, port, err := net.SplitHostPort(cfg.Address()); err != nil || !isPort(port) {
		c.problems.Addf(at.To("listen"), "%q is not HOST:PORT; write %s, or :8082 for every interface", cfg.Listen, DefaultDecideListen)
	}
	if len(cfg.Allow) == 0 {
		cfg.Allow = []string{"127.0.0.0/8", "::1"}
	}
	c.Allow = c.ranges(at.To("allow"), cfg.Allow)
	c.Routes.Trusted = c.ranges(at.To("trusted_proxies"), cfg.TrustedProxies)
	cfg.JWT.validate(at.To("jwt"), &c.problems)
	cfg.CORS.validate(at.To("cors"), &c.problems)
	for i, r := range cfg.Routes {
		here := at.To("routes", strconv.Itoa(i))
		if err := c.Routes.Add(r.Match, i); err != nil {
			c.problems.Addf(here.To("match"), "%v", err)
		}
		c.guard(here.To("guard"), r.Guard)
	}
	if len(cfg.Routes) > 0 {
		paths := compiler{rules: rules, table: c.Routes}
		paths.spellings()
		c.problems = append(c.problems, paths.problems...)
	}
	for i, r := range cfg.Envoy {
		c.envoyRule(at.To("envoy", strconv.Itoa(i)), r, i)
	}
	if len(c.problems) > 0 {
		return DecideTables{}, c.problems
	}
	return c.DecideTables, nil
}

func (c *decideCompiler) ranges(at problem.Path, texts []string) (all clientip.Trusted) {
	for i, text := range texts {
		prefix, err := clientip.ParseRange(text)
		if err != nil {
			c.problems.Addf(at.To(strconv.Itoa(i)), "%v", err)
		}
		all = append(all, prefix)
	}
	return all
}

func (c *decideCompiler) guard(at problem.Path, name string) {
	if _, ok := c.rules.Guards[name]; !ok && name != "" {
		c.problems.AddUnknown(at, "guard", name, maps.Keys(c.rules.Guards))
	}
}

func (c *decideCompiler) envoyRule(at problem.Path, r EnvoyRule, index int) {
	if r.Domain == "" {
		c.problems.Addf(at, "it needs domain, as in Envoy's rate-limit filter")
	}
	c.guard(at.To("guard"), r.Guard)
	for i, name := range r.Replaces {
		if c.guard(at.To("replaces", strconv.Itoa(i)), name); name == r.Guard {
			c.problems.Addf(at.To("replaces", strconv.Itoa(i)), "a rule cannot replace its own guard")
		}
	}
	keyless := slices.IndexFunc(r.Descriptor, func(text string) bool { key, _ := splitEntry(text); return key == "" })
	switch {
	case len(r.Descriptor) == 0:
		c.problems.Addf(at, "it needs descriptor, a list of entries such as [generic_key=api, remote_address]")
	case len(r.Descriptor) > MaxEntries:
		c.problems.Addf(at.To("descriptor"), "it has %d entries, and the most is %d", len(r.Descriptor), MaxEntries)
	case keyless >= 0:
		c.problems.Addf(at.To("descriptor", strconv.Itoa(keyless)), "%q has no key; write KEY or KEY=VALUE", r.Descriptor[keyless])
	case !c.Envoy.add(r, index):
		c.problems.Addf(at.To("descriptor"), "an earlier rule of the domain %s has [%s] too; remove one, and give one guard all the limits",
			r.Domain, strings.Join(r.Descriptor, ", "))
	}
}
