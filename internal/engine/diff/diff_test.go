package diff

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

type section struct {
	Name      string              `json:"name,omitempty"`
	Count     int                 `json:"count"`
	Wait      *time.Duration      `json:"wait"`
	Peer      netip.Addr          `json:"peer"`
	Tags      []string            `json:"tags"`
	Upstreams map[string]upstream `json:"upstreams"`
	Routes    []route             `json:"routes"`
	Skipped   string              `json:"-"`
	Untagged  string
}

type upstream struct {
	URL     string            `json:"url"`
	Headers map[string]string `json:"headers"`
}

type route struct {
	Match     string     `json:"match"`
	Guard     string     `json:"guard"`
	Fallbacks []upstream `json:"fallbacks"`
}

func changes(before, after section) (lines []string) {
	for _, c := range Compare("s", Of(before, nil), Of(after, nil)) {
		lines = append(lines, fmt.Sprintf("%s: %s -> %s", c.Path, c.Before, c.After))
	}
	return lines
}

func TestChangesAreSpelledAsInTheFile(t *testing.T) {
	home, pay := route{Match: "/", Guard: "home"}, route{Match: "POST /pay", Guard: "pay"}
	for name, c := range map[string]struct {
		before, after section
		want          []string
	}{
		"the same": {section{Count: 1, Tags: []string{"a"}}, section{Count: 1, Tags: []string{"a"}}, nil},
		"no keys":  {section{}, section{Skipped: "a", Untagged: "b"}, nil},
		"in order of key": {
			section{Name: "a", Count: 1}, section{Count: 2, Peer: netip.IPv6Loopback()},
			[]string{"s.count: 1 -> 2", "s.name: a -> ", "s.peer:  -> ::1"},
		},
		"a zero that was asked for": {
			section{Wait: new(90 * time.Minute)}, section{Wait: new(time.Duration(0))},
			[]string{"s.wait: 1h30m -> 0s"},
		},
		"text that needs quotes": {
			section{Name: "a, b"}, section{Name: "line\nbreak"},
			[]string{`s.name: "a, b" -> "line\nbreak"`},
		},
		"a list is one value": {
			section{Tags: []string{"a", ""}}, section{Tags: []string{"", "a"}},
			[]string{`s.tags: [a, ""] -> ["", a]`},
		},
		"what is added or removed is one change": {
			section{Upstreams: map[string]upstream{"old": {URL: "http://a"}}},
			section{Upstreams: map[string]upstream{"new one": {URL: "http://b"}}},
			[]string{`s.upstreams."new one":  -> {url: http://b}`, "s.upstreams.old: {url: http://a} -> "},
		},
		"a new route changes no other": {
			section{Routes: []route{home}}, section{Routes: []route{pay, home}},
			[]string{`s.routes."POST /pay":  -> {guard: pay, match: "POST /pay"}`},
		},
		"a route is known by its match": {
			section{Routes: []route{home, pay}}, section{Routes: []route{pay, {Match: "/", Guard: "shop"}}},
			[]string{"s.routes./.guard: home -> shop"},
		},
		"routes with one match are a plain list": {
			section{Routes: []route{{Match: "/"}, home}}, section{Routes: []route{home, home}},
			[]string{"s.routes: [{match: /}, {guard: home, match: /}] -> " +
				"[{guard: home, match: /}, {guard: home, match: /}]"},
		},
	} {
		if got := changes(c.before, c.after); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		if same := Of(c.before, nil).Version() == Of(c.after, nil).Version(); same != (c.want == nil) {
			t.Errorf("%s: the versions are the same: %t", name, same)
		}
	}
}

func TestAChangedSecretIsNoticedAndNeverShown(t *testing.T) {
	holders := map[string]func(secret string) upstream{
		"a header":   func(s string) upstream { return upstream{Headers: map[string]string{"Authorization": s}} },
		"a password": func(s string) upstream { return upstream{URL: "https://ann:" + s + "@a.example/v1"} },
		"a query":    func(s string) upstream { return upstream{URL: "https://a.example/v1?key=" + s} },
	}
	places := map[string]func(upstream) section{
		"a map":  func(u upstream) section { return section{Upstreams: map[string]upstream{"a": u}} },
		"a list": func(u upstream) section { return section{Routes: []route{{Match: "/", Fallbacks: []upstream{u}}}} },
	}
	for what, hold := range holders {
		for where, place := range places {
			before, after := place(hold("sesame1")), place(hold("sesame2"))
			got := changes(before, after)
			if len(got) != 1 || !strings.Contains(got[0], "hidden)") || strings.Contains(got[0], "sesame") {
				t.Errorf("%s in %s: got %q", what, where, got)
			}
			if kept := fmt.Sprintf("%#v", Of(after, nil)); strings.Contains(kept, "sesame") {
				t.Errorf("%s in %s is kept: %s", what, where, kept)
			}
			if Of(before, nil).Version() == Of(after, nil).Version() {
				t.Errorf("%s in %s does not change the version", what, where)
			}
		}
	}
}

func TestAVersionLeavesOutOnlyTheTopLevelKeysThatAreNamed(t *testing.T) {
	version := func(name, url string) string {
		return Of(section{Name: name, Upstreams: map[string]upstream{"name": {URL: url}}}, nil).Version("name")
	}
	if version("a", "http://a") != version("b", "http://a") {
		t.Error("the key that is left out changes the version")
	}
	if version("a", "http://a") == version("a", "http://b") {
		t.Error("a deeper key of the same name was left out")
	}
}

func TestASpellerGoesFirstAndATreeIsACopy(t *testing.T) {
	s := section{Count: -1, Tags: []string{"a"}}
	tree := Of(&s, func(value any) (string, bool) { return "auto", value == any(-1) })
	s.Tags[0] = "b"
	if got := tree.String(); got != "{count: auto, tags: [a]}" {
		t.Errorf("got %s", got)
	}
}

func TestASectionThatAppearsIsOneChange(t *testing.T) {
	got := Compare("s", Of((*section)(nil), nil), Of(section{Count: 1}, nil))
	if want := []Change{{Path: "s", After: "{count: 1}"}}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
