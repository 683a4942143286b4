package section

import (
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/proxy/route"
)

type compiler struct {
	cfg      Proxy
	rules    fusebox.Rules
	table    *route.Table
	problems problem.List
}

// Compile checks the proxy section against the rules, and returns its routes
// or all its faults. It reads no files.
func Compile(cfg Proxy, rules fusebox.Rules) (*route.Table, problem.List) {
	c := compiler{cfg: cfg, rules: rules, table: new(route.Table)}
	at := problem.Path{"proxy"}
	c.listener(at)
	cfg.JWT.validate(at.To("jwt"), &c.problems)
	cfg.CORS.validate(at.To("cors"), &c.problems)
	for _, name := range slices.Sorted(maps.Keys(cfg.Upstreams)) {
		c.upstream(at.To("upstreams", name), cfg.Upstreams[name])
	}
	for i := range cfg.Routes {
		c.route(at.To("routes", strconv.Itoa(i)), i)
	}
	c.spellings()
	if len(c.problems) > 0 {
		return nil, c.problems
	}
	return c.table, nil
}

func (c *compiler) listener(at problem.Path) {
	if listen := c.cfg.Listen; listen != "" {
		if _, port, err := net.SplitHostPort(listen); err != nil || !isPort(port) {
			c.problems.Addf(at.To("listen"), "%q is not HOST:PORT; write %s, or :8080 for every interface", listen, DefaultListen)
		}
	}
	if tls := c.cfg.TLS; tls != nil && (tls.Cert == "" || tls.Key == "") {
		c.problems.Addf(at.To("tls"), "it needs both cert and key, the paths of PEM files")
	}
	for i, text := range c.cfg.TrustedProxies {
		prefix, err := clientip.ParseRange(text)
		if err != nil {
			c.problems.Addf(at.To("trusted_proxies", strconv.Itoa(i)), "%v", err)
		}
		c.table.Trusted = append(c.table.Trusted, prefix)
	}
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

func (c *compiler) guard(at problem.Path, name string) {
	if _, ok := c.rules.Guards[name]; !ok && name != "" {
		c.problems.AddUnknown(at.To("guard"), "guard", name, maps.Keys(c.rules.Guards))
	}
}

func (c *compiler) route(at problem.Path, index int) {
	r := &c.cfg.Routes[index]
	if err := c.table.Add(r.Match, index); err != nil {
		c.problems.Addf(at.To("match"), "%v", err)
	}
	c.guard(at, r.Guard)
	c.path(at.To("strip_prefix"), r.StripPrefix)
	if len(r.To) == 0 {
		c.problems.Addf(at, "it needs to, a list of upstreams: the first, then its backups")
	}
	for i, name := range r.To {
		if _, ok := c.cfg.Upstreams[name]; !ok {
			c.problems.AddUnknown(at.To("to", strconv.Itoa(i)), "upstream", name, maps.Keys(c.cfg.Upstreams))
		} else if slices.Index(r.To, name) < i {
			c.problems.Addf(at.To("to", strconv.Itoa(i)), "%q is listed twice; to try it again, give its guard a retry", name)
		}
	}
	for i, f := range r.Fallback {
		c.fallback(at.To("fallback", strconv.Itoa(i)), f)
		if f.LastGood != 0 && !f.Shared && r.SharesLastGood() {
			c.problems.Addf(at.To("fallback", strconv.Itoa(i)),
				"another last_good of this route is shared, and they keep the same responses; share all or none")
		}
	}
}

func (c *compiler) fallback(at problem.Path, f Fallback) {
	for i, cause := range f.When {
		if !slices.Contains(httpguard.Causes(), cause) {
			var names []string
			for _, known := range httpguard.Causes() {
				names = append(names, string(known))
			}
			c.problems.Addf(at.To("when", strconv.Itoa(i)), "%q is not one of %s%s",
				cause, strings.Join(names, ", "), problem.Suggest(string(cause), slices.Values(names)))
		}
	}
	switch {
	case f.Status != 0 && (f.Status < 200 || f.Status > 599):
		c.problems.Addf(at.To("status"), "%d is not from 200 to 599", f.Status)
	case (f.Status == http.StatusNoContent || f.Status == http.StatusNotModified) && f.Body+f.File != "":
		c.problems.Addf(at.To("status"), "an answer with status %d has no body", f.Status)
	}
	if f.Body != "" && f.File != "" {
		c.problems.Addf(at.To("file"), "give body or file, not both")
	}
	if f.LastGood != 0 && (f.Status != 0 || len(f.Headers) > 0 || f.Body+f.File != "") {
		c.problems.Addf(at.To("last_good"), "it serves the upstream's own response, so it goes only with when and shared; "+
			"give the rest a fallback of their own after it")
	}
	if f.Shared && f.LastGood == 0 {
		c.problems.Addf(at.To("shared"), "it says who may be served the last good response, so it needs last_good")
	}
	c.headers(at.To("headers"), f.Headers)
}

func (c *compiler) headers(at problem.Path, headers map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		switch key := http.CanonicalHeaderKey(name); {
		case !route.IsToken(name):
			c.problems.Addf(at.To(name), "%q is not a header's name", name)
		case key == "Content-Length" || key == "Transfer-Encoding":
			c.problems.Addf(at.To(name), "the proxy sets %s itself; leave it out", key)
		case strings.ContainsFunc(headers[name], func(r rune) bool { return unicode.IsControl(r) && r != '\t' }):
			c.problems.Addf(at.To(name), "a header's value must be one line of text")
		}
	}
}

// spellings lets an override of "SKU-1" apply although path values are folded to "sku-1".
func (c *compiler) spellings() {
	for _, name := range slices.Sorted(maps.Keys(c.rules.Limits)) {
		limit := c.rules.Limits[name]
		labels := label.Split(limit.By)
		for _, key := range slices.Sorted(maps.Keys(limit.Overrides)) {
			parts := []string{key}
			if len(labels) > 1 {
				parts = strings.Split(key, ",")
			}
			for i, part := range parts[:min(len(parts), len(labels))] {
				wildcard, ok := strings.CutPrefix(labels[i], "path.")
				if !ok {
					continue
				}
				if plain, err := url.PathUnescape(strings.TrimSpace(part)); err == nil && len(labels) > 1 {
					part = plain
				}
				if other := c.table.Spell(wildcard, part); other != "" {
					c.problems.Addf(problem.Path{"limits", name, "overrides", key},
						"paths ignore letter case, so %q and %q are one key; spell them alike", part, other)
				}
			}
		}
	}
}
