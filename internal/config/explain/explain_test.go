package explain_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/config/explain"
)

// resolved reads a file, and fills in its defaults.
func resolved(t *testing.T, text string) config.File {
	t.Helper()
	f, err := config.Parse("f.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\nin: %s", err, text)
	}
	if f.Rules, err = config.Resolve(f.Rules); err != nil {
		t.Fatal(err)
	}
	return f
}

func wantWords(t *testing.T, rule string, sentences []string, want string) {
	t.Helper()
	if got := strings.Join(sentences, " "); !strings.Contains(got, want) {
		t.Errorf("%s\n got: %s\nwant: %s", rule, got, want)
	}
}

func TestLimitsInWords(t *testing.T) {
	for rule, want := range map[string]string{
		"rate: 100/s":                                                      "Admits 100 at once and up to 200 in the first second, then 100 a second.",
		"rate: 20000/day, burst: 5":                                        "5 at once and up to 20,005 in the first day, then 20,000 a day.",
		"rate: 300/s, algorithm: leaky-bucket":                             "300 a second, evenly spaced 3.33ms apart",
		"rate: 1/h, algorithm: leaky-bucket":                               "queues if its turn comes within 1h",
		"rate: 5/min, algorithm: fixed-window":                             "at most 5 in each minute of the UTC clock, so up to 10",
		"rate: 5/min, algorithm: sliding-window":                           "at most 5 in any minute. A permit comes back up to 6s late.",
		"rate: 2/10s, algorithm: sliding-log":                              "at most 2 in any 10s, exactly.",
		"rate: 900/s, warm_up: 30s":                                        "a third of that and takes 30s",
		"rate: unlimited":                                                  "Admits every call.",
		"rate: 1/s, dry_run: true":                                         "Dry run",
		"rate: 1/s, by: ip, missing_key: refuse":                           "Calls that lack it are refused.",
		"rate: 1/s, by: path.id, missing_key: skip":                        "each value of {id} in the path apart. Calls that lack it pass uncounted.",
		"rate: 1/s, scope: fleet, on_store_error: allow":                   "While Redis is unavailable, every call passes.",
		"rate: 0/s, by: user, overrides: {a: unlimited, b: 2/10s, c: 0/s}": "Overrides: a is not limited; b gets 2 every 10s; c is always refused.",
		"rate: 1/s, by: header.Key, overrides: {abc: 5/s}":                 "Overrides: fp:ba7816bf8f01cfea gets 5 a second.",
	} {
		wantWords(t, rule, explain.Limit(resolved(t, "limits: {a: {"+rule+"}}").Rules.Limits["a"]), want)
	}
}

func TestABucketAdmitsWhatItsWordsSay(t *testing.T) { synctest.Test(t, bucketAdmitsWhatItsWordsSay) }

func bucketAdmitsWhatItsWordsSay(t *testing.T) {
	f := resolved(t, "limits: {a: {rate: 40/s, burst: 15}}")
	box, err := fusebox.New(f.Rules, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	admitted := 0
	for end := time.Now().Add(time.Second); !time.Now().After(end); time.Sleep(time.Millisecond) {
		for box.Limiter("a").Allow("") {
			admitted++
		}
	}
	if admitted != 55 {
		t.Errorf("admitted %d", admitted)
	}
	wantWords(t, "a bucket", explain.Limit(f.Rules.Limits["a"]), "up to 55 in the first second")
}

func TestGuardsInWords(t *testing.T) {
	for rule, want := range map[string]string{
		"":                          "Lets every call through",
		"breaker: {}":               "opens when, of at least 20 calls in the last 10s, 50% fail; or when 5 or more calls in a row have failed over at least 10s. It then refuses calls for 5s, and closes after 1 good trial of at most 30s.",
		"breaker: {min_calls: 20}":  "opens when, of at least 20 calls in the last 10s, 50% fail. It then",
		"breaker: {consecutive: 5}": "The breaker opens at 5 failures in a row.",
		"breaker: {window_calls: 10, slow_after: 1s, failures: 3}": "of the last 10 calls (10 at least), 50% succeed but take over 1s; or at 3 failures in the last 10 calls.",
		"timeout: 2s, breaker: {max_open_for: 1m, trials: 3}":      "up to 1m), and closes after 3 good trials of at most 2s. Gives each attempt 2s.",
		"bulkhead: {max: 1}":                 "Runs at most 1 call at once. More are refused at once.",
		"bulkhead: {max: 5, queue: 9}":       "Up to 9 more can wait until the caller gives up",
		"bulkhead: {max: 5, max_wait: 1s}":   "Up to 10,000 more can wait for up to 1s",
		"bulkhead: {max: auto}":              "for a time that follows the latency",
		"bulkhead: {max: auto, max_wait: 0}": "More are refused at once.",
		"retry: {}":                          "up to 3 attempts at a call that is safe to repeat, pausing up to 100ms, then twice that each time, at most 2s. Retries add at most 20%",
		"retry: {backoff: 0, within: 3s}":    "3 attempts within 3s at a call that is safe to repeat, with no pause.",
	} {
		wantWords(t, rule, explain.Guard(resolved(t, "guards: {a: {"+rule+"}}").Rules.Guards["a"]), want)
	}
}

func TestSwitchesInWords(t *testing.T) {
	for rule, want := range map[string]string{
		"":                                    "On, unless an override",
		"state: off":                          "Off, until",
		"follows: b":                          "Off while b is off.",
		"off_when: {open: g, cpu_above: 85%}": "Off while the breaker of g is open or CPU use is above 85%, and for 30s after.",
		"off_during: {from: 00:00, until: 24:00, days: [sat, sun]}":                             "Off all day on Saturday and Sunday, UTC time.",
		"off_during: {from: 9:00, until: 17:00, days: [mon-wed]}":                               "Off from 09:00 until 17:00 on Monday, Tuesday and Wednesday, UTC time.",
		"off_during: {from: 22:00, until: 6:00, days: [fri]}":                                   "Off from 22:00 on Friday until 06:00 the next day, UTC time.",
		"off_during: {from: 1:00, until: 2:00}":                                                 "Off every day from 1:00 until 2:00, UTC time.",
		"off_during: {from: 23:45, until: 00:15, days: [sat, sun], zone: Europe/Berlin}":        "from 23:45 on Saturday and Sunday until 00:15 the next day, Europe/Berlin time.",
		"off_during: {from: 10 Nov 2027 11:50pm, until: 2027-11-11 00:30, zone: Asia/Shanghai}": "Off from Wed 2027-11-10 23:50 Asia/Shanghai until Thu 2027-11-11 00:30 Asia/Shanghai (40m).",
	} {
		f := resolved(t, "guards: {g: {breaker: {}}}\nswitches: {b: {}, a: {"+rule+"}}")
		wantWords(t, rule, explain.Switch(f.Rules.Switches["a"]), want)
	}
}

func TestRoutesInWords(t *testing.T) {
	for rule, want := range map[string]string{
		"to: a, priority: low":         "Sends requests to a at low priority.",
		"to: [a, b]":                   "tries b, only if the request was never sent or its method is idempotent.",
		"to: [a, b], idempotent: true": "tries b, even with a request that was already sent.",
		"to: a, fallback: [{when: open, status: 200, body: ok}, {}]": "On open, answers 200 OK with a body of 2 bytes. On full, degraded, timeout or failure, answers the cause's own status with no body.",
	} {
		f := resolved(t, "proxy: {upstreams: {a: {url: 'http://a'}, b: {url: 'http://b'}}, routes: [{match: /, "+rule+"}]}")
		wantWords(t, rule, explain.Route(f.Proxy.Routes[0]), want)
	}
}

func TestTheProxyAndItsUpstreamsInWords(t *testing.T) {
	f := resolved(t, `guards: {g: {breaker: {probe_every: 2s}}}
proxy:
  tls: {cert: c.pem, key: k.pem}
  trusted_proxies: [10.0.0.0/8]
  upstreams: {a: {url: "http://a", guard: g, health: /up}, b: {url: "http://b"}}`)
	wantWords(t, "proxy", explain.Proxy(*f.Proxy), "Serves HTTPS on 127.0.0.1:8080. Takes the client's address from X-Forwarded-For when the peer is 10.0.0.0/8.")
	wantWords(t, "a", explain.Upstream(f.Proxy.Upstreams["a"], f.Rules), "through the guard g. While its breaker is open, probes /up every 2s")
	wantWords(t, "b", explain.Upstream(f.Proxy.Upstreams["b"], f.Rules), "Calls http://b, with no guard.")
}

func TestEachIdleOrRiskyRuleGetsOneWarning(t *testing.T) {
	// Each of these makes a file in which the rule is used.
	limit := func(rule, guard string) string {
		return "limits: {a: {" + rule + "}}\nguards: {g: {limits: a, " + guard + "}}\n"
	}
	guard := func(rule string) string { return "guards: {g: {" + rule + "}}\n" }
	plan := func(rule string) string { return "switches: {a: {" + rule + "}}\n" + guard("switch: a") }
	proxy := func(upstream, route string) string {
		return "proxy: {upstreams: {u: {url: 'http://u', " + upstream + "}}, routes: [{match: '/{id}', to: u, " + route + "}]}"
	}
	both := func(a, b string) string {
		return "limits: {a: {" + a + "}, b: {" + b + "}}\n" + guard("limits: [a, b]")
	}

	for _, c := range []struct{ file, want string }{
		{"limits: {a: {rate: 1/s}}", "limits.a: no guard uses"},
		{limit("rate: 1/s, scope: fleet", ""), "limits.a.scope: a fleet limit needs Redis"},
		{limit("rate: 1/s, overrides: {k: 2/s}", ""), "limits.a.overrides: "},
		{limit("rate: 9/s, algorithm: leaky-bucket, max_wait: 0", ""), "limits.a.max_wait: "},
		{limit("rate: 9/s, algorithm: leaky-bucket", ""), ""},
		{both("rate: 100/s, by: ip", "rate: 50/s"), "limits.a: guard g also charges b"},
		{both("rate: 100/s", "rate: 50/s, by: ip"), ""},
		{both("rate: 10/s", "rate: 100/min"), ""},

		{guard("timeout: 1s, breaker: {slow_after: 1s}"), "guards.g.breaker.slow_after: "},
		{limit("rate: 1/s", "breaker: {min_calls: 20}"), "it needs 20 calls in 10s to open, and the limit a admits at most 11"},
		{limit("rate: 1/s", "breaker: {}"), ""},
		{limit("rate: 2/s", "breaker: {min_calls: 20}"), ""},
		{limit("rate: 1/s, by: ip", "breaker: {min_calls: 20}"), ""},
		{limit("rate: 1/s", "breaker: {failures: 5}"), ""},
		{limit("rate: 5/min, algorithm: fixed-window", "breaker: {min_calls: 20}"), "admits at most 10"},
		{guard("timeout: 5s, bulkhead: {max: 4}, breaker: {min_calls: 20}"), "let only 8 end"},
		{guard("timeout: 5s, bulkhead: {max: 4}, breaker: {consecutive: 5}"), ""},
		{guard("breaker: {window_calls: 10, min_calls: 11}"), "guards.g.breaker.min_calls: the window holds only 10 calls"},
		{guard("breaker: {window_calls: 10, failures: 11}"), "guards.g.breaker.failures: "},
		{guard("breaker: {window_calls: 10, failures: 10}"), ""},
		{plan("restore_after: 1m"), "switches.a.restore_after: "},
		{guard("retry: {attempts: 1}"), "guards.g.retry.attempts: "},
		{guard("timeout: 2s, retry: {within: 2s}"), "guards.g.retry.within: "},

		{"switches: {a: {}}", "switches.a: no guard uses"},
		{plan("state: off, off_when: {cpu_above: 80%}"), "switches.a.state: "},
		{plan("off_during: {from: 2029-12-31, until: 2030-01-01}"), "switches.a.off_during.0: this is past"},
		{plan("off_during: {from: 2029-12-31, until: 2030-01-01 00:01}"), ""},
		{plan("off_when: {open: g}"), "has no breaker"},
		{plan("off_when: {shedding: g}"), "has no bulkhead"},
		{plan("off_when: {cpu_above: 100%}"), "never above 100%"},

		{proxy("", ""), ""},
		{"proxy: {}", "there are no routes"},
		{guard("") + proxy("", ""), "guards.g: no route or upstream uses"},
		{proxy("}, v: {url: 'http://v'", ""), "proxy.upstreams.v: no route"},
		{proxy("health: /up", ""), "proxy.upstreams.u.health: "},
		{strings.Replace(proxy("", ""), "//u", "//127.0.0.1:8080", 1), "the proxy itself listens"},
		{proxy("", "idempotent: true"), "proxy.routes.0.idempotent: "},
		{proxy("", "priority: high"), "proxy.routes.0.priority: "},
		{guard("bulkhead: {max: 1}") + proxy("guard: g", "priority: high, fallback: {when: full}"), ""},
		{proxy("", "fallback: {when: [open, degraded]}"), "can cause open or degraded"},
		{proxy("", "fallback: [{}, {when: timeout}]"), "proxy.routes.0.fallback.1: those before it"},
		{limit("rate: 1/s, by: user", "") + proxy("", "guard: g"), `never "user", so its requests all share one counter`},
		{limit("rate: 1/s, by: path.sku, missing_key: refuse", "") + proxy("guard: g", ""), "no {sku}, so its requests all are refused"},
		{limit("rate: 1/s, by: path.id", "") + proxy("guard: g", ""), ""},
		{limit("rate: 1/s", "") + proxy("guard: g", "guard: g"), "counts twice"},
	} {
		f := resolved(t, c.file)
		got := explain.Warnings(f.Rules, f.Proxy, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))
		if len(got) != min(len(c.want), 1) || !strings.Contains(got.Error(), c.want) {
			t.Errorf("%s\n got: %v\nwant: %s", c.file, got, c.want)
		}
	}
}
