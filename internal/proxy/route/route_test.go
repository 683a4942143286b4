package route_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/proxy/route"
)

func configOf(patterns ...string) section.Proxy {
	cfg := section.Proxy{Upstreams: map[string]section.Upstream{"app": {URL: "http://127.0.0.1:9000"}}}
	for _, p := range patterns {
		cfg.Routes = append(cfg.Routes, section.Route{Match: p, To: []string{"app"}})
	}
	return cfg
}

func tableOf(tb testing.TB, patterns ...string) *route.Table {
	tb.Helper()
	table, problems := section.Compile(configOf(patterns...), fusebox.Rules{})
	if problems != nil {
		tb.Fatal(problems)
	}
	return table
}

func matched(table *route.Table, method, host, target string) string {
	if m, ok := table.Match(method, host, target); ok {
		return m.Pattern
	}
	return ""
}

func TestNoSpellingOfAPathGetsRoundItsRoute(t *testing.T) {
	table := tableOf(t, "/", "POST /shop/pay")
	for _, target := range []string{
		"/shop/pay", "/shop/pay/", "/SHOP/Pay", "//shop///pay//", "/shop/./pay", "/x/../shop/pay", "/../../shop/pay",
		"/%73hop/%50ay", "/shop%2Fpay", "/shop%2fpay%2F", "/x/%2e%2E/shop/pay", "/x/..%2Fshop/pay", "/x/..;a/shop/pay",
		"/shop;a=1/pay;jsessionid=2", "/shop/;/pay", "/shop/pay;a%2Fb", "/shop/pay%3Bx", "/shop/pay?a=/b", "/ſhop/pay",
		"http://shop.example/shop/pay",
	} {
		if got := matched(table, "post", "shop.example", target); got != "POST /shop/pay" {
			t.Errorf("%s went to %q", target, got)
		}
	}
	for _, target := range []string{"/shop/payment", "/shop/pay/1", "/shop/pay/..", "/shop/%2570ay", "/shop/pay%zz"} {
		if got := matched(table, "POST", "", target); got != "/" {
			t.Errorf("%s went to %q", target, got)
		}
	}
}

func TestTheMostSpecificRouteWins(t *testing.T) {
	table := tableOf(t, "/{$}", "/a/", "/a/{x}", "GET /a/{x}", "HEAD /a/{x}", "GET /a/b/c", "Shop.example/a/", "/d", "/d/")
	for request, want := range map[string]string{
		"GET - /": "/{$}", "GET - /z": "", "GET - *": "", "GET - /a": "/a/", "GET - /a/b/d": "/a/",
		"PUT - /a/b": "/a/{x}", "GET - /a/b": "GET /a/{x}", "HEAD - /a/b": "HEAD /a/{x}",
		"HEAD - /a/b/c": "GET /a/b/c", "PUT - /a/b/c": "/a/", "GET - /a/x%2Fy": "GET /a/{x}",
		"GET shop.EXAMPLE.:8080 /a/b": "Shop.example/a/", "GET shop.example /d/": "/d", "GET - /d/e": "/d/",
	} {
		parts := strings.Fields(request)
		if got := matched(table, parts[0], parts[1], parts[2]); got != want {
			t.Errorf("%s went to %q, want %q", request, got, want)
		}
	}
}

func TestPathValuesIgnoreCaseAndStillMeetTheirOverrides(t *testing.T) {
	rules := fusebox.Rules{Limits: map[string]fusebox.Limit{"hot": {By: "path.id", Overrides: map[string]fusebox.Rate{"SKU-1": {}}}}}
	table, problems := section.Compile(configOf("/stock/{id}/{rest...}"), rules)
	if problems != nil {
		t.Fatal(problems)
	}
	for target, want := range map[string][2]string{
		"/stock/AB%20c;v=1/": {"ab c", ""}, "/stock/sku-1/a//B": {"SKU-1", "a/b"}, "/stock/%53ku-1": {"SKU-1", ""},
	} {
		m, _ := table.Match("GET", "", target)
		if got := [2]string{m.Value("id"), m.Value("rest")}; got != want || m.Value("other") != "" {
			t.Errorf("%s has %q, want %q", target, got, want)
		}
	}
}

func TestResolveTouchesOnlyDotSegments(t *testing.T) {
	for sent, want := range map[string]string{
		"/A//b%2Fc;x/%41/": "/A//b%2Fc;x/%41/", "/.well-known/a..b": "/.well-known/a..b", "/a/./B%2f/../c": "/a/c",
		"/a/b/..": "/a/", "/..": "/", "/a/%2E%2e%2Fb%2Fc": "/b%2Fc", "/a//../b": "/b", "/a/..;x/b;y": "/b;y",
	} {
		if got := route.Resolve(sent); got != want {
			t.Errorf("%s became %s, want %s", sent, got, want)
		}
	}
}

func TestResolveAgreesWithCleaningTheDecodedPath(t *testing.T) {
	piece := rapid.SampledFrom([]string{"/", "/", "%2F", ".", "..", "%2e", "a", "%62"})
	rapid.Check(t, func(t *rapid.T) {
		sent := "/" + strings.Join(rapid.SliceOf(piece).Draw(t, "pieces"), "")
		decoded, _ := url.PathUnescape(sent)
		resolved, _ := url.PathUnescape(route.Resolve(sent))
		segments := strings.Split(resolved, "/")
		if path.Clean(resolved) != path.Clean(decoded) || slices.Contains(segments, "..") || slices.Contains(segments, ".") {
			t.Fatalf("%s became %s", sent, resolved)
		}
	})
}

func TestConflictsAndMatchesAgreeWithServeMux(t *testing.T) {
	patternGen := rapid.Custom(func(t *rapid.T) string {
		p := rapid.SampledFrom([]string{"", "GET ", "HEAD ", "POST "}).Draw(t, "method")
		for i, s := range rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "*"}), 1, 3).Draw(t, "segments") {
			p += "/" + strings.Replace(s, "*", fmt.Sprintf("{x%d}", i), 1)
		}
		return p + rapid.SampledFrom([]string{"", "/"}).Draw(t, "end")
	})
	rapid.Check(t, func(t *rapid.T) {
		var patterns []string
		mux := http.NewServeMux()
		for _, p := range rapid.SliceOfN(patternGen, 2, 12).Draw(t, "patterns") {
			_, problems := section.Compile(configOf(append(patterns, p)...), fusebox.Rules{})
			if accepted := register(mux, p); accepted != (problems == nil) {
				t.Fatalf("adding %q to %q: %v", p, patterns, problems)
			} else if accepted {
				patterns = append(patterns, p)
			}
		}
		table, _ := section.Compile(configOf(patterns...), fusebox.Rules{})
		method := rapid.SampledFrom([]string{"GET", "HEAD", "POST"}).Draw(t, "method")
		target := "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c"}), 1, 4).Draw(t, "path"), "/")
		_, plain := mux.Handler(httptest.NewRequest(method, target, nil))
		_, slashed := mux.Handler(httptest.NewRequest(method, target+"/", nil))
		if got := matched(table, method, "", target); got != plain && got != slashed {
			t.Fatalf("%s %s went to %q of %q, not %q or %q", method, target, got, patterns, plain, slashed)
		}
	})
}

func register(mux *http.ServeMux, pattern string) (ok bool) {
	defer func() { ok = recover() == nil }()
	mux.Handle(pattern, http.NotFoundHandler())
	return true
}

func TestBadPatternsSayWhatToWrite(t *testing.T) {
	for pattern, want := range map[string]string{
		"": "[METHOD ][HOST]/PATH", "GET pay": "[METHOD ][HOST]/PATH", "GET,POST /a": "one method", "GET POST /a": "one method",
		"http://a/b": "no scheme", "/a/*": "not a wildcard", "/a?b=1": "query", "/a/../b": "dot segments", "/a//b": "empty",
		"/a{x}": "whole segment", "/{x...}/a": "come last", "/{$}/a": "come last", "/{x}/{x}": "two wildcards", "/{}": "plain name",
		"/PAY/{$}": `conflicts with "/pay"`,
	} {
		_, problems := section.Compile(configOf("/pay", pattern), fusebox.Rules{})
		if len(problems) != 1 || !strings.Contains(problems.Error(), want) || !strings.HasPrefix(problems.Error(), "proxy.routes.1.match: ") {
			t.Errorf("%q: %v", pattern, problems)
		}
	}
}

func TestEveryFaultIsReportedAtOnce(t *testing.T) {
	_, problems := section.Compile(section.Proxy{
		Listen: "8080", TLS: &section.ServerTLS{Cert: "a"}, TrustedProxies: []string{"lb"},
		Upstreams: map[string]section.Upstream{
			"app": {URL: "localhost:9000", Guard: "paymnt", Health: "healthz", Host: "a/b"},
			"b":   {URL: "http://user:secret@b"},
			"c":   {URL: "http://c", TLS: &section.ClientTLS{}},
			"d":   {URL: "https://d:70000", TLS: &section.ClientTLS{Cert: "a"}},
		},
		Routes: []section.Route{{Match: "/a"}, {Match: "/b", To: []string{"ap", "b", "b"}, Fallback: []section.Fallback{
			{When: []httpguard.Cause{"opne"}, Status: 99, Body: "a", File: "b", Headers: map[string]string{"a b": "", "c": "\n", "content-length": "1"}},
			{Status: 204, Body: "a"},
		}}},
	}, fusebox.Rules{
		Guards: map[string]fusebox.Policy{"payment": {}},
		Limits: map[string]fusebox.Limit{"hot": {By: "path.id", Overrides: map[string]fusebox.Rate{"A": {}, "a": {}}}},
	})
	var got []string
	for _, p := range problems {
		got = append(got, strings.TrimPrefix(strings.Join(p.Path, "."), "proxy."))
	}
	want := strings.Fields(`listen tls trusted_proxies.0 upstreams.app.url upstreams.app.guard upstreams.app.health upstreams.app.host
		upstreams.b.url upstreams.c.tls upstreams.d.url upstreams.d.tls routes.0 routes.1.to.0 routes.1.to.2 routes.1.fallback.0.when.0
		routes.1.fallback.0.status routes.1.fallback.0.file`)
	want = append(want, "routes.1.fallback.0.headers.a b", "routes.1.fallback.0.headers.c", "routes.1.fallback.0.headers.content-length",
		"routes.1.fallback.1.status", "limits.hot.overrides.a")
	text := problems.Error()
	if !slices.Equal(got, want) || !strings.Contains(text, `did you mean "payment"`) || !strings.Contains(text, `did you mean "open"`) || strings.Contains(text, "secret") {
		t.Error(text)
	}
}

func manyPatterns() (patterns []string) {
	for i := range 10_000 {
		patterns = append(patterns, fmt.Sprintf("GET /api/v%d/thing%d/{id}", i%3, i))
	}
	return append(patterns, "/")
}

func TestMatchingAPlainPathAllocatesNothing(t *testing.T) {
	table := tableOf(t, manyPatterns()...)
	var id string
	allocations := testing.AllocsPerRun(100, func() {
		m, _ := table.Match("GET", "shop.example", "/api/v0/thing9999/17?x=1")
		id = m.Value("id")
	})
	if allocations != 0 || id != "17" {
		t.Errorf("%v allocations, id %q", allocations, id)
	}
}

func BenchmarkMatch(b *testing.B) {
	table := tableOf(b, manyPatterns()...)
	for b.Loop() {
		table.Match("GET", "shop.example", "/api/v0/thing9999/17")
	}
}

func BenchmarkCompile(b *testing.B) {
	patterns := manyPatterns()
	for b.Loop() {
		tableOf(b, patterns...)
	}
}
