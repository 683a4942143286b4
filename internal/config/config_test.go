package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/fusebox/fusebox"
)

const everyKey = "testdata/every-key.yaml"

func content(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(data), "\r\n", "\n")
}

func parse(t testing.TB, text string) File {
	t.Helper()
	f, err := Parse("f.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\nin:\n%.2000s", err, text)
	}
	return f
}

func problems(t *testing.T, text string) []string {
	t.Helper()
	_, err := Parse("f.yaml", []byte(text))
	if err == nil {
		t.Fatalf("no error for:\n%.2000s", text)
	}
	return strings.Split(err.Error(), "\n")
}

func sameFile(a, b File) bool {
	return reflect.DeepEqual(a.Rules, b.Rules) && reflect.DeepEqual(a.Proxy, b.Proxy)
}

func TestValuesReachTheirFields(t *testing.T) {
	f := parse(t, content(t, everyKey))
	page, _ := filepath.Abs("waiting.html")
	for name, c := range map[string]struct{ got, want any }{
		"limit": {f.Rules.Limits["per-customer"], fusebox.Limit{
			Rate: fusebox.Rate{N: 100, Per: time.Second}, By: "header.X-API-Key", Burst: 200, MaxKeys: 50000,
			MissingKey: fusebox.MissingKeyRefuse, Scope: fusebox.ScopeFleet, OnStoreError: fusebox.StoreErrorAllow, Prefetch: true,
			Overrides: map[string]fusebox.Rate{"partner-7": {N: 1000, Per: time.Second}},
		}},
		"guard": {f.Rules.Guards["inventory"], fusebox.Policy{
			Limits:   []string{"cold-cache"},
			Bulkhead: &fusebox.Bulkhead{Max: fusebox.Auto, Queue: new(20), MaxWait: new(50 * time.Millisecond)},
			Retry:    &fusebox.Retry{Attempts: 2, Backoff: new(10 * time.Millisecond), MaxBackoff: time.Second, Within: 5 * time.Second, Budget: 0.1},
			Breaker:  &fusebox.Breaker{WindowCalls: 50, DryRun: true},

			WaitingRoom: &fusebox.WaitingRoom{Idle: 10 * time.Minute, Page: page, SecretEnv: "ROOM_SECRET"},
		}},
		"unquoted dates and times": {f.Rules.Switches["extras"].OffDuring, []fusebox.Span{
			{From: "2027-11-10 23:50", Until: "2027-11-11 00:30", Zone: "Asia/Shanghai"},
			{From: "23:45", Until: "00:15", Zone: "Europe/Berlin", Days: []string{"sun"}},
		}},
		"a zero that is a value": {f.Rules.Switches["reviews"].RestoreAfter, new(time.Duration(0))},
		"priority":               {f.Proxy.Routes[0].Priority, fusebox.Critical},
	} {
		if !reflect.DeepEqual(c.got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, c.got, c.want)
		}
	}
}

func TestFilesAsEditorsSaveThemReadTheSame(t *testing.T) {
	text := content(t, everyKey)
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, saved := range map[string]string{
		"BOM":              "\uFEFF" + text,
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16":           string(wide),
		"no final newline": strings.TrimSpace(text),
		"spaces and gaps":  strings.ReplaceAll(text, "\n", "  \n\n"),
		"document markers": "---\n" + text + "---\n# nothing more\n",
	} {
		if !sameFile(parse(t, saved), parse(t, text)) {
			t.Errorf("%s reads differently", name)
		}
	}
}

func TestSpellingsThatPeopleTypeReadTheSame(t *testing.T) {
	for typed, plain := range map[string]string{
		"limits: {a: {rate: 100 / Second, algorithm: Token_Bucket, scope: FLEET}}": "limits: {a: {rate: 100/s, algorithm: token-bucket, scope: fleet}}",
		"limits: {a: {rate: 10r/s, algorithm: SlidingLog, dry_run: Yes}}":          "limits: {a: {rate: 10/s, algorithm: sliding-log, dry_run: true}}",
		"limits: {a: {rate: 1/s, burst: '1_000', max_keys: 1e3, dry_run: off}}":    "limits: {a: {rate: 1/s, burst: 1000, max_keys: 1000}}",
		"switches: {a: {state: false}, b: {state: ON}}":                            "switches: {a: {state: 'off'}, b: {state: 'on'}}",
		"switches:\n a:\n b: {follows: a}\n c:\n  follows: a, b":                   "switches: {a: {}, b: {follows: [a]}, c: {follows: [a, b]}}",
		"switches: {a: {off_during: {from: 2027-01-01, until: 2027-01-02}}}":       "switches: {a: {off_during: [{from: '2027-01-01', until: '2027-01-02'}]}}",
		"guards:\n a:\n  breaker:\n  retry:\n  limits:":                            "guards: {a: {breaker: {}, retry: {}}}",
		"guards: {404: {bulkhead: {max: Auto}, timeout: 1.5 Seconds}, no: {}}":     "guards: {'404': {bulkhead: {max: auto}, timeout: 1500ms}, 'no': {}}",
		"{\n\t\"version\": 1,\n\t\"guards\": {\"a\": {\"timeout\": \"1s\"}}\n}":    "guards: {a: {timeout: 1s}}",
		"version: '1'\nlimits:\nguards:":                                           "{}",

		"x-a: &a {timeout: 1s, retry: }\nx-b: &b {timeout: 2s, breaker: }\nguards: {g: *a, h: {<<: [*a, *b]}, i: {timeout: 3s, <<: *b}}": "guards: {g: {timeout: 1s, retry: {}}, h: {timeout: 1s, retry: {}, breaker: {}}, i: {timeout: 3s, breaker: {}}}",
	} {
		if got, want := parse(t, typed), parse(t, plain); !sameFile(got, want) {
			t.Errorf("%q reads as\n%s", typed, Format(got.Rules))
		}
	}
}

func TestEachMistakeIsOneProblemAtItsLine(t *testing.T) {
	const limit, guard = "limits:\n  a:\n    rate: 1/s\n    ", "guards:\n  a:\n    "
	const proxy = "proxy:\n  upstreams: {app: {url: 'http://127.0.0.1:1'}}\n  routes:\n  - match: /\n    to: [app]\n"
	for _, c := range []struct {
		text string
		line int
		says string
	}{
		{guard + "timout: 1s", 3, `guards.a: unknown key "timout"; did you mean "timeout"?`},
		{guard + "colour: red", 3, "the keys here are switch, limits,"},
		{"limits:\n  a:\n    Rate: 1/s", 3, `did you mean "rate"?`},
		{"limit:\n  a: {rate: 1/s}\nguards: {g: {limits: [a]}}", 1, `did you mean "limits"?`},
		{"limits:\n  a:\n    rate: 100", 3, "write 100/s"},
		{"limits:\n  a: 100/s", 2, "write {rate: 100/s}"},
		{"limits:\n  a:\n    by: ip", 2, "limits.a.rate"},
		{"limits:\n  - a: {rate: 1/s}", 1, "not a list"},
		{limit + "algorithm: sliding-windw", 4, `did you mean "sliding-window"?`},
		{limit + "burst: 0", 4, "above zero"},
		{limit + "burst: 1,000", 4, "not a whole number"},
		{limit + "burst: 1.5", 4, "not a whole number"},
		{limit + "burst: 1e30", 4, "too large"},
		{limit + "dry_run: maybe", 4, "not true or false"},
		{limit + "by: IP", 4, "write ip"},
		{limit + "by: Header.X-Key", 4, "write header.X-Key"},
		{limit + "by:", 4, "has no value"},
		{limit + "by: !env KEY", 4, "tags are not read"},
		{limit + "rate: 2/s", 4, "already set on line 3"},
		{guard + "timeout: 500", 3, "write 500ms"},
		{guard + "timeout: -1s", 3, "negative"},
		{guard + "timeout: 0s", 3, "above zero"},
		{guard + "retry: {attempts: 0}", 3, "above zero"},
		{guard + "breaker: {failure_ratio: 0%}", 3, "above zero"},
		{guard + "breaker: {failure_ratio: 50}", 3, "write 50%"},
		{guard + "breaker: {slow_after: 800, slow_ratio: 50%}", 3, "write 800ms"},
		{"switches:\n  a:\n    off_when: {cpu_above: 85}", 3, "write 85%"},
		{guard + "breaker: false", 3, "takes keys"},
		{guard + "bulkhead: {max: -1}", 3, "above zero, or auto"},
		{guard + "bulkhead: {max: 0}", 3, "above zero, or auto"},
		{guard + "bulkhead: {max: 1, queue: -1}", 3, "negative"},
		{guard + "bulkhead:", 3, "guards.a.bulkhead.max"},
		{guard + "<<: 5", 3, "<< takes an alias"},
		{guard + "[x]: 5", 3, "a key must be text"},
		{"limits: {api: {rate: 1/s}}\n" + guard + "limits:\n    - api\n    - apo", 6, `did you mean "api"?`},
		{"switches:\n  a:\n    follows: [a]", 3, "switches.a.follows"},
		{"switches:\n  a:\n    state: open", 3, "not on or off"},
		{"switches:\n  a:\n    off_during:\n    - from: 1:00\n      until: 2:00\n      zone: Berlin", 6, "Europe/Berlin"},
		{proxy + "    priority: hihg", 6, `did you mean "high"?`},
		{proxy + "    fallback: {when: opn}", 6, `did you mean "open"?`},
		{proxy + "    fallback: {body: []}", 6, "put it in quotes"},
		{proxy + "  - match: /\n    to: [app]", 6, "conflicts"},
		{"version: 2", 1, "write 1"},
		{"just some text", 1, "not a rules file"},
		{"guards: {}\n---\nlimits: {}", 3, "second YAML document"},
		{"guards:\n  a: {}\n  b:\n    timeout: 1s\n   retry: {}\n  c: {}", 5, "check the indentation"},
		{"guards:\n  a:\n\ttimeout: 1s", 3, "not tabs"},
		{"guards:\n  a: {}\n  b: {limits: [x}\n  c: {}", 3, "close the bracket"},
		{"guards:\n  a: {}\n  b: *base", 3, "define it further up"},
		{"guards:\n  a: {}\n  # caf\xe9 au lait\n", 3, "UTF-8"},
		{"version:\u00a01\nguards: {}", 2, "line 1 has a no-break space"},
		{"```yaml\nguards: {}\n```", 1, "remove the ```"},
		{"guards: &g\n  a: *g", 2, "contains itself"},
	} {
		got := problems(t, c.text)
		if len(got) != 1 || !strings.HasPrefix(got[0], fmt.Sprintf("f.yaml:%d: ", c.line)) || !strings.Contains(got[0], c.says) {
			t.Errorf("%q:\n got %q\nwant one problem at line %d that says %q", c.text, got, c.line, c.says)
		}
	}
}

func TestAllProblemsComeAtOnceInOrder(t *testing.T) {
	got := problems(t, `proxy:
  routes: [{match: /, to: nowhere}]
guards:
  a: {limits: [none]}
  b: {timeout: 5}
  c: {retyr: {}}
`)
	if len(got) != 4 {
		t.Fatalf("got %q", got)
	}
	for i, line := range []int{2, 4, 5, 6} {
		if !strings.HasPrefix(got[i], fmt.Sprintf("f.yaml:%d: ", line)) {
			t.Errorf("problem %d is %q, want it at line %d", i, got[i], line)
		}
	}
}

func TestProblemsNeverShowACallersKey(t *testing.T) {
	const secret, start = "sk_live_51Hx9", "limits:\n  a:\n    rate: 1/s\n    by: header.Key\n    overrides:"
	for _, rest := range []string{
		"\n      KEY: 100", "\n      KEY:", "\n      KEY: {rate: 1/s}", "\n      KEY: 1/s\n      KEY: 2/s", "\n      1/s: KEY",
		" KEY", " [KEY]", "\n      - KEY: 1/s", "\n    KEY: 1/s", "\n    KEY: 100", "\n  KEY: 1/s", "\nKEY: 1/s",
	} {
		if got := problems(t, start+strings.ReplaceAll(rest, "KEY", secret)); strings.Contains(fmt.Sprint(got), secret) {
			t.Errorf("%q: %q", rest, got)
		}
	}
}

func TestProblemsAreShortPrintableLines(t *testing.T) {
	got := problems(t, `guards: {"a\e[2J\nb": {timeout: `+strings.Repeat("x", 100_000)+"}}")
	for _, line := range got {
		if len(line) > 1000 || !strings.HasPrefix(line, "f.yaml:1: ") || strings.Contains(line, "\x1b") {
			t.Errorf("got %.2000q", line)
		}
	}
}

func TestInputPastALimitIsRefused(t *testing.T) {
	laughs := "x-0: &a0 [a, a]\n"
	for i := 1; i < 60; i++ {
		laughs += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	for says, text := range map[string]string{
		"over 4 MiB":     "{}" + strings.Repeat(" ", maxSize),
		"1000000 values": laughs,
		"16 MiB of text": "x-a: &a " + strings.Repeat("a", 1<<20) + "\nx-b: [" + strings.Repeat("*a, ", 20) + "]",
		"max depth":      strings.Repeat("[", 300_000),
		"is empty":       "# nothing yet\n",
		"and 500 more":   "guards: {g: {limits: [" + strings.Repeat("[], ", maxDiagnostics+500) + "]}}",
	} {
		if got := problems(t, text); !strings.Contains(got[len(got)-1], says) {
			t.Errorf("got %.300q, want %q", got[len(got)-1], says)
		}
	}
}

func manyGuards(n int) []byte {
	var limits, guards strings.Builder
	for i := range n {
		fmt.Fprintf(&limits, "  l%d: {rate: 100/s, by: ip}\n", i)
		fmt.Fprintf(&guards, "  g%d:\n    <<: *base\n    limits: [l%[1]d]\n    timeout: 1s\n    bulkhead: {max: 10}\n", i)
	}
	return []byte("x-base: &base {retry: {attempts: 2}, breaker: {open_for: 3s}}\nlimits:\n" + limits.String() + "guards:\n" + guards.String())
}

func TestTenThousandGuardsLoad(t *testing.T) {
	guards := parse(t, string(manyGuards(10_000))).Rules.Guards
	if len(guards) != 10_000 || guards["g9999"].Breaker.OpenFor != 3*time.Second {
		t.Errorf("%d guards, the last %+v", len(guards), guards["g9999"])
	}
}

func BenchmarkParseTenThousandGuards(b *testing.B) {
	text := string(manyGuards(10_000))
	for b.Loop() {
		parse(b, text)
	}
}

func TestPathsAreRelativeToTheFile(t *testing.T) {
	f, err := Load(everyKey)
	if err != nil {
		t.Fatal(err)
	}
	dir, _ := filepath.Abs("testdata")
	for got, want := range map[string]string{
		f.Proxy.TLS.Key: "tls/key.pem", f.Proxy.Upstreams["payment"].TLS.CA: "ca.pem", f.Proxy.Routes[0].Fallback[1].File: "sorry.html",
		f.Rules.Guards["inventory"].WaitingRoom.Page: "waiting.html",
	} {
		if got != filepath.Join(dir, want) {
			t.Errorf("got %s, want %s under %s", got, want, dir)
		}
	}
	if missing := f.MissingFiles(); len(missing) != 8 { // seven files and a secret
		t.Errorf("missing files:\n%v", missing)
	}
}

func TestAMissingFileIsNamed(t *testing.T) {
	_, err := Load("testdata/none.yaml")
	if !errors.Is(err, fs.ErrNotExist) || !strings.HasPrefix(err.Error(), "testdata/none.yaml: ") {
		t.Errorf("got %v", err)
	}
}

// FuzzParse holds that no input panics, and that whatever loads is written back without loss.
func FuzzParse(f *testing.F) {
	f.Add(content(f, everyKey))
	f.Add("{}")
	f.Add("limits: {a: {rate: 0/s, by: x, max_wait: 0, overrides: {'<<': unlimited, 'null': 0.3/s, \"a\\nb\": 1/d}}}")
	f.Add("guards: {'true': {breaker: {failure_ratio: 0.12345}, retry: , bulkhead: {max: 3, queue: 0}}, b: }")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := Parse("f.yaml", []byte(text))
		if err != nil {
			return
		}
		written := Format(file.Rules)
		if back := parse(t, string(written)); !reflect.DeepEqual(back.Rules, file.Rules) {
			t.Errorf("written as:\n%s\nwhich reads back as:\n%s", written, Format(back.Rules))
		}
	})
}
