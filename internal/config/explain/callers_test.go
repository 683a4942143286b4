package explain_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/config/explain"
)

func TestCheckOnTokensBodiesAndOrigins(t *testing.T) {
	const proxy = `proxy: {upstreams: {app: {url: "http://a"}}, routes: [{match: /, guard: g, to: [app]}], %s}`
	const jwt = `jwt: {jwks: "https://id/keys?key=hush", issuer: i, audience: a}`
	const decide = `decide: {routes: [{match: /, guard: g}]}`
	for _, c := range []struct{ limit, section, want string }{
		{"by: jwt.sub", fmt.Sprintf(proxy, jwt), "a key in https://id/keys signed, from i, for a."},
		{"by: jwt.sub", fmt.Sprintf(proxy, jwt), "own access log can supply jwt.sub to fusebox replay"},
		{"by: body.user", fmt.Sprintf(proxy, ""), "gets 413, 415 or 400"},
		{"by: ip", fmt.Sprintf(proxy, `cors: {origins: ["HTTPS://Shop.example:443/"]}`), "Pages on https://shop.example can"},
		{"by: jwt.sub", fmt.Sprintf(proxy, ""), "warning: its guards use jwt.sub, which no request has without proxy.jwt"},
		{"by: ip, tiers: {by: jwt.plan, rates: {a: 2/s}}", decide, "warning: its guards use jwt.plan"},
		{"by: ip, tiers: {by: body.plan, rates: {a: 2/s}}", fmt.Sprintf(proxy, ""), "warning: a client writes its own body"},
		{"by: body.user", decide, "warning: the limit l counts by body.user and a gateway's request has no such label"},
		{"by: JWT.sub", fmt.Sprintf(proxy, jwt), `warning: the proxy supplies`},
		{"by: ip", fmt.Sprintf(proxy, `jwt: {jwks: keys.json}`), "warning: without both issuer and audience"},
		{"by: ip", fmt.Sprintf(proxy, strings.Replace(jwt, "https", "http", 1)), "warning: without https"},
		{"by: ip", fmt.Sprintf(proxy, `jwt: {issuer: i}`), "it needs jwks"},
		{"by: ip", fmt.Sprintf(proxy, `jwt: {jwks: "ftp://id/keys"}`), "write a file's path, or a URL"},
		{"by: ip", `decide: {cors: {origins: [shop.example]}}`, "is not an origin"},
		{"by: ip", `decide: {cors: {origins: ["https://shop.example/app"]}}`, "is not an origin"},
		{"by: ip", `decide: {cors: {origins: ["https://*.example"]}}`, "has a wildcard"},
	} {
		text := fmt.Sprintf("limits: {l: {rate: 1/s, %s}}\nguards: {g: {limits: [l]}}\n%s", c.limit, c.section)
		got := checked(text)
		unwanted := strings.Contains(got, "warning:") != strings.HasPrefix(c.want, "warning:") || strings.Contains(got, "hush")
		if !strings.Contains(got, c.want) || unwanted {
			t.Errorf("%s\ngives\n%s\nwant %q", text, got, c.want)
		}
	}
}

// checked returns the error in a rules file, or what check says of its limit l and its sections.
func checked(text string) string {
	file, err := config.Parse("rules.yaml", []byte(text))
	if err != nil {
		return err.Error()
	}
	rules, err := config.Resolve(file.Rules)
	if err != nil {
		return err.Error()
	}
	lines := explain.Limit(rules.Limits["l"])
	if file.Proxy != nil {
		lines = append(lines, explain.Proxy(*file.Proxy)...)
	}
	for _, w := range explain.WithDecide(explain.Warnings(rules, file.Proxy, time.Now()), rules, file.Decide) {
		lines = append(lines, "warning: "+w.Message)
	}
	return strings.Join(lines, "\n")
}
