package proxy

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/fusebox/fusebox/internal/replay/accesslog"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestAPaymentFailsOverToAProviderWithAnotherPathAndToken(t *testing.T) {
	const rules = `
		proxy:
			upstreams:
				first: {url: %q, path: /v1/charges, headers: {Authorization: "Bearer ${FIRST_TOKEN}", X-First-Account: first-7}}
				second: {url: %q, path: /payments, forwarded: false, headers: {x-api-key: "${SECOND_TOKEN}", Cookie: ""}}
			routes: [{match: POST /pay, to: [first, second]}]`
	t.Setenv("FIRST_TOKEN", "first-secret")
	t.Setenv("SECOND_TOKEN", "second-secret\n")
	provider := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		mirror(w, r)
		replies("")(w, r)
	})
	for _, url := range []string{provider, h2c(provider)} {
		p := start(t, Options{}, rules, url, url)
		p.send("POST", "/pay?id=1", "42", "Authorization: the client's").Want(t, 200, "</v1/charges?id=1>42",
			"Got-Authorization: Bearer first-secret", "Got-X-Api-Key: ", "Got-X-Real-Ip: 127.0.0.1")
		webtest.Must(t, p.reload(rules, webtest.Refusing(t), url))
		a := p.send("POST", "/pay?id=1", "42", "Cookie: a=1", "X_Api_Key: forged").Want(t, 200, "</payments?id=1>42",
			"Got-X-Api-Key: second-secret", "Got-X_api_key: ", "Got-Authorization: ", "Got-Cookie: ", "Got-X-Forwarded-For: ", "Got-X-Forwarded-Host: ", "Got-X-Real-Ip: ")
		if seen := fmt.Sprint(a.Header); strings.Contains(strings.ToLower(seen), "first") {
			t.Errorf("the second provider saw %s", seen)
		}
	}
}

func TestAPrefixIsStrippedInEverySpellingThatMatches(t *testing.T) {
	p := start(t, Options{}, `
		proxy:
			upstreams: {app: {url: "%s/base"}}
			routes: [{match: /, strip_prefix: /api/v1/, to: [app]}]`, webtest.Serve(t, mirror))
	for sent, want := range map[string]string{
		"/api/v1/A%2Fb?q": "/A%2Fb?q", "/api/v1": "/", "//API/%761;x/a/": "/a/", "/api%2Fv1%2Fa": "/a",
		"/api/v1/../v1/a": "/a", "/api/v1/../../../a": "/a", "/api/v10/a": "/api/v10/a", "/api": "/api",
	} {
		p.raw("GET "+sent+" HTTP/1.1\nHost: a\n\n").ReadResponse().Want(t, 200, "</base"+want+">")
	}
}

func TestProtocolKeepsAnUpstreamOffHTTP2AndSoDoesSigningInToAConnection(t *testing.T) {
	dir := t.TempDir()
	cert, _ := writeCertificate(t, dir+"/app")
	app := webtest.NewServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { replies(r.Proto)(w, r) }))
	app.TLS = &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"h2", "http/1.1"}}
	app.StartTLS()
	p := start(t, Options{}, `
		proxy:
			upstreams:
				any: {url: %[1]q, tls: {ca: %[2]q}}
				old: {url: %[1]q, tls: {ca: %[2]q}, protocol: HTTP/1.1}
			routes: [{match: /, to: [any]}, {match: /old, to: [old]}]`, app.URL, dir+"/app.crt")
	p.send("POST", "/", " pay").Want(t, 200, "HTTP/2.0 pay")
	p.send("POST", "/old", " pay").Want(t, 200, "HTTP/1.1 pay")
	p.get("/", "Authorization: NTLM a").Want(t, 200, "HTTP/1.1")
}

func TestLimitsCountByHostMethodAndRouteAndBelieveATierOnlyFromATrustedProxy(t *testing.T) {
	const rules = `
		limits:
			each: {rate: 1/h, by: [host, method, route]}
			plan: {rate: 0/s, tiers: {by: header.X-Plan, rates: {pro: 9/s}}}
		guards: {front: {limits: [each]}, plan: {limits: [plan]}}
		proxy:
			trusted_proxies: [%s]
			upstreams: {app: {url: %q}}
			routes: [{match: /a/, guard: front, to: [app]}, {match: /b/, guard: front, to: [app]}, {match: /plan, guard: plan, to: [app]}]`
	url := webtest.Serve(t, replies("app"))
	p := start(t, Options{}, rules, "", url)
	for _, c := range []struct {
		line, host string
		status     int
	}{{"GET /a/1", "a", 200}, {"GET /a/2", "A.:80", 429}, {"GET /a/1", "b", 200}, {"PUT /a/1", "a", 200}, {"GET /b/1", "a", 200}} {
		p.raw(c.line+" HTTP/1.1\nHost: "+c.host+"\n\n").ReadResponse().Want(t, c.status, "")
	}
	p.get("/plan", "X-Plan: pro").Want(t, 429, "", "Retry-After: ")
	webtest.Must(t, p.reload(rules, "127.0.0.1", url))
	p.get("/plan", "X-Plan: pro").Want(t, 200, "app")
}

func TestTheTighterQuotaWinsAndListsKeepBoth(t *testing.T) {
	p := start(t, Options{}, `
		limits: {ours: {rate: 100/h}}
		guards: {front: {limits: [ours]}}
		proxy:
			upstreams: {app: {url: %q}}
			routes: [{match: /, guard: front, to: [app]}]`, webtest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-RateLimit-Remaining", "0")
		w.Header().Set("RateLimit-Policy", `"theirs";q=5;w=1`)
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	a := p.get("/").Want(t, 429, "", "X-RateLimit-Remaining: 0")
	if policy := fmt.Sprint(a.Header.Values("RateLimit-Policy")); !strings.Contains(policy, "theirs") || !strings.Contains(policy, "ours") {
		t.Error(policy)
	}
}

func TestPreflightsSpendNoSharedCounterAndPagesCanReadARejection(t *testing.T) {
	p := start(t, Options{}, `
		limits: {key: {rate: 1/h, by: header.X-API-Key}, address: {rate: 7/h, by: ip}, strict: {rate: 9/s, by: header.X-User, missing_key: refuse}}
		guards: {front: {limits: [key, address]}, strict: {limits: [strict]}}
		proxy:
			upstreams: {app: {url: %q}}
			routes:
				- {match: /strict, guard: strict, to: [app]}
				- {match: /, guard: front, to: [app], fallback: [{when: [limited], headers: {Access-Control-Allow-Origin: "*"}}]}`, webtest.Serve(t, replies("app")))
	preflight := func(status int) {
		t.Helper()
		p.send("OPTIONS", "/", "", "Origin: https://shop.example", "Access-Control-Request-Method: GET").Want(t, status, "")
	}
	for range 5 {
		preflight(200)
	}
	p.get("/", "X-API-Key: a").Want(t, 200, "app")
	p.get("/", "X-API-Key: a").Want(t, 429, "", "Access-Control-Allow-Origin: *")
	preflight(200)
	preflight(429)
	p.get("/strict").Want(t, 429, "", "Retry-After: ")
}

func TestALimitSettlesByTheResponseAndChargesOnlyTheListedStatuses(t *testing.T) {
	p := start(t, Options{}, `
		limits: {tokens: {rate: 100/24h, settle: json.usage.total_tokens}, logins: {rate: 1/h, charge_on: [401]}}
		guards: {chat: {limits: [tokens]}, login: {limits: [logins]}}
		proxy:
			upstreams: {app: {url: %q}}
			routes: [{match: /chat, guard: chat, to: [app]}, {match: /login, guard: login, to: [app]}]`, webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Type", "application/json"); r.URL.RawQuery == "wrong" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprint(w, `{"usage": {"total_tokens": 40}}`)
	}))
	p.get("/chat").Want(t, 200, "usage", "X-RateLimit-Remaining: 99")
	p.get("/chat").Want(t, 200, "usage", "X-RateLimit-Remaining: 59")
	p.get("/login").Want(t, 200, "")
	p.get("/login?wrong").Want(t, 401, "")
	p.get("/login").Want(t, 429, "")
}

func TestOnlyAWellFormedTraceIDIsLogged(t *testing.T) {
	const id = "0af7651916cd43dd8448eb211c80319c"
	for header, want := range map[string]string{
		"00-" + id + "-b7ad6b7169203331-01": id, "01-" + strings.ToUpper(id) + "-b7ad6b7169203331-01-more": id,
		"00-" + strings.Repeat("0", 32) + "-b7ad6b7169203331-01": "", "00-" + id[:9] + `"` + id[10:] + "-b7ad6b7169203331-01": "", id: "", "": "",
	} {
		if got := accesslog.TraceID(header); got != want {
			t.Errorf("%s gives %q", header, got)
		}
	}
}
