package fuseprom

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/metrics"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBox(t *testing.T, rules fusebox.Rules) *fusebox.Box {
	t.Helper()
	box, err := fusebox.New(rules, &fusebox.Options{Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { must(t, box.Close()) })
	return box
}

// page returns what Prometheus would be served.
func page(t *testing.T, c prometheus.Collector) string {
	t.Helper()
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
	if w.Code != http.StatusOK {
		t.Fatal(w.Body)
	}
	return w.Body.String()
}

func wantSamples(t *testing.T, page, samples string) {
	t.Helper()
	for _, sample := range strings.Split(strings.TrimSpace(samples), "\n") {
		if sample = "fusebox_" + strings.TrimSpace(sample); !strings.Contains(page, "\n"+sample+"\n") {
			t.Errorf("missing: %s", sample)
		}
	}
	if t.Failed() {
		t.Log(page)
	}
}

// everything collects a status that gives every metric a sample.
func everything() prometheus.Collector {
	status := fusebox.Status{
		Rules: fusebox.RulesStatus{Version: "abc", Error: "misspelt", Reloads: 2, RefusedReloads: 3},
		Store: fusebox.StoreStatus{Kind: "redis", State: fusebox.Down, Instances: 4, MixedRules: true},
		Guards: []fusebox.GuardStatus{{
			Name:      "pay",
			Breaker:   fusebox.BreakerStatus{State: fusebox.HalfOpen, DryRun: true, WouldRefuse: 5},
			Bulkhead:  fusebox.BulkheadStatus{Max: 8, InUse: 7, Queued: 6, Shedding: true},
			InFlight:  9,
			Outcomes:  fusebox.Outcomes{Success: 1, Failure: 2, Timeout: 3, Neutral: 4, Limited: 5, Open: 6, Full: 7, Degraded: 8},
			LimitedBy: map[string]int64{"bank": 5},
			Retries:   10,
			Fallbacks: 11,
			Latency:   fusebox.Latency{Bounds: []time.Duration{time.Millisecond, time.Second}, Counts: []int64{1, 2, 4}, Seconds: 9.5},
		}, {
			Baggage: fusebox.BaggageStatus{Inherited: 8, Untrusted: 9},
			Name:    "hooks", Hedges: 15, BreakerKeys: 16, OpenKeyCount: 2, OpenKeys: []fusebox.KeyBreakerStatus{{Key: "tenant-7"}},
			Culprits: []fusebox.KeyBreakerStatus{{Key: "GET /tenant-7"}},
			Breaker:  fusebox.BreakerStatus{State: fusebox.Closed, RampShare: 0.25}, Bulkhead: fusebox.BulkheadStatus{By: "tenant", Keys: 3, Auto: true, State: fusebox.Testing},
			WaitingRoom: fusebox.WaitingRoomStatus{State: fusebox.On, Waiting: 40, Queued: 50, Admitted: 10},
			Outcomes:    fusebox.Outcomes{Checked: 17}, MostShed: []fusebox.KeyCount{{Key: "tenant-7", Count: 1}},
		}},
		Pools: []fusebox.PoolStatus{{Name: "shop", Replicas: []fusebox.ReplicaStatus{
			{Address: "192.0.2.1:80", Breaker: fusebox.BreakerStatus{State: fusebox.Open}, InFlight: 1, Attempts: 18, Failures: 5},
		}, Culprits: []fusebox.KeyBreakerStatus{{Key: "GET /tenant-8"}}}},
		KeyOverrides: []fusebox.Override{{Kind: fusebox.KindLimit, Name: "trial", Key: "tenant-7"}, {Kind: fusebox.KindLimit, Name: "trial", Key: "tenant-8"}},
		Requests:     fusebox.RequestStatus{Outcomes: fusebox.Outcomes{Success: 19}},
		Webhook:      fusebox.WebhookStatus{Error: "refused"},
		Tokens:       fusebox.TokensStatus{Error: "a typo"},
		Incidents:    []fusebox.Incident{{Severity: fusebox.SeverityCritical}, {Severity: fusebox.SeverityCritical}},
		JWKS:         []fusebox.JWKSStatus{{Section: "proxy", Error: "refused"}},
		Limits: []fusebox.LimitStatus{
			{
				Name: "bank", Rate: fusebox.Rate{N: 30, Per: time.Minute}, Admitted: 12, Refused: 5, Keys: 1,
				KeptIn: fusebox.KeptInMemory,
			},
			{Name: "trial", Rate: fusebox.Rate{Unlimited: true}, DryRun: true, Refused: 13, Settle: "llm", Unsettled: 18},
		},
		Switches:      []fusebox.SwitchStatus{{Name: "odd\xff\"", State: fusebox.Off}},
		Overrides:     []fusebox.Override{{Kind: fusebox.KindLimit, Name: "bank", Until: time.Unix(1000, 0)}},
		DroppedEvents: 14,
	}
	return newCollector(func() fusebox.Status { return status })
}

func TestEachFigureOfTheStatusHasItsMetric(t *testing.T) {
	wantSamples(t, page(t, everything()), `
		guard_calls_total{guard="pay",outcome="success"} 1
		guard_calls_total{guard="pay",outcome="failure"} 2
		guard_calls_total{guard="pay",outcome="timeout"} 3
		guard_calls_total{guard="pay",outcome="neutral"} 4
		guard_calls_total{guard="pay",outcome="limited"} 5
		guard_calls_total{guard="pay",outcome="open"} 6
		guard_calls_total{guard="pay",outcome="full"} 7
		guard_calls_total{guard="pay",outcome="degraded"} 8
		guard_limited_total{guard="pay",limit="bank"} 5
		guard_in_flight{guard="pay"} 9
		guard_retries_total{guard="pay"} 10
		guard_fallbacks_total{guard="pay"} 11
		guard_attempt_seconds_bucket{guard="pay",le="0.001"} 1
		guard_attempt_seconds_bucket{guard="pay",le="1"} 3
		guard_attempt_seconds_bucket{guard="pay",le="+Inf"} 7
		guard_attempt_seconds_sum{guard="pay"} 9.5
		breaker_state{guard="pay",state="closed"} 0
		breaker_state{guard="pay",state="half-open"} 1
		breaker_would_refuse_total{guard="pay"} 5
		breaker_culprits{guard="hooks"} 1
		pool_culprits{pool="shop"} 1
		bulkhead_max{guard="pay"} 8
		bulkhead_in_use{guard="pay"} 7
		bulkhead_queued{guard="pay"} 6
		bulkhead_shedding{guard="pay"} 1
		limit_admitted_total{limit="bank"} 12
		limit_refused_total{limit="bank"} 5
		limit_unsettled_total{limit="trial"} 18
		limit_would_refuse_total{limit="trial"} 13
		limit_keys{limit="bank"} 1
		limit_rate{limit="bank"} 0.5
		switch_on{switch="odd�\""} 0
		override_expiry_timestamp_seconds{kind="limit",name="bank"} 1000
		rules_info{version="abc"} 1
		rules_refused 1
		rules_reloads_total{result="applied"} 2
		rules_reloads_total{result="refused"} 3
		store_up{kind="redis"} 0
		fleet_instances 4
		fleet_mixed_rules 1
		events_dropped_total 14`)
}

func TestNamesFollowPrometheusConventions(t *testing.T) {
	problems, err := testutil.CollectAndLint(everything())
	must(t, err)
	for _, p := range problems {
		t.Errorf("%s: %s", p.Metric, p.Text)
	}
}

func TestAFallbackIsNotASuccess(t *testing.T) {
	box := newBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"stock": {}}})
	_, err := fusebox.GetOr(t.Context(), box.Guard("stock"),
		func(context.Context) (int, error) { return 0, errors.New("down") },
		func(context.Context, error) (int, error) { return 1, nil })
	must(t, err)
	wantSamples(t, page(t, NewCollector(box)), `
		guard_calls_total{guard="stock",outcome="success"} 0
		guard_calls_total{guard="stock",outcome="failure"} 1
		guard_fallbacks_total{guard="stock"} 1
		guard_attempt_seconds_count{guard="stock"} 1`)
}

func TestSeriesThatAlertsWatchStartAtZero(t *testing.T) {
	box := newBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"stock": {}}})
	wantSamples(t, page(t, NewCollector(box)), `
		guard_hedges_total{guard="stock"} 0
		open_incidents{severity="critical"} 0
		tokens_refused 0
		jwks_failing 0
		webhook_failing 0`)
}

func TestKeysAndUnknownNamesAddNoSeries(t *testing.T) {
	box := newBox(t, fusebox.Rules{
		Limits: map[string]fusebox.Limit{"each": {Rate: fusebox.Rate{N: 1, Per: time.Hour}, By: "path.id"}},
		Guards: map[string]fusebox.Policy{"users": {Limits: []string{"each"}}},
	})
	visit := func(id string) {
		for range 2 { // the second is refused
			_ = box.Guard("users").By("path.id", id).Do(t.Context(), func(context.Context) error { return nil })
		}
		_ = box.Guard(id).Do(t.Context(), func(context.Context) error { return nil })
		box.Limiter(id).Allow(id)
		box.Switch(id).On()
	}
	c := NewCollector(box)
	visit("first")
	before := testutil.CollectAndCount(c)
	for id := range 100_000 {
		visit(strconv.Itoa(id))
	}
	if after := testutil.CollectAndCount(c); after != before {
		t.Errorf("%d series became %d", before, after)
	}
	wantSamples(t, page(t, c), `guard_limited_total{guard="users",limit="each"} 100001
		no_rules_calls_total{kind="guard"} 100001
		no_rules_calls_total{kind="limit"} 100001
		no_rules_calls_total{kind="switch"} 100001`)
}

func TestScrapingChangesNoTransition(t *testing.T) {
	transitions := func(scraped bool) (seen []string) {
		synctest.Test(t, func(t *testing.T) {
			breaker := &fusebox.Breaker{Consecutive: 3, OpenFor: 250 * time.Millisecond}
			start := time.Now()
			note := func(e fusebox.Event) { seen = append(seen, fmt.Sprint(e.To, " at ", e.Time.Sub(start))) }
			rules := fusebox.Rules{Guards: map[string]fusebox.Policy{"pay": {Breaker: breaker}}}
			box, err := fusebox.New(rules, &fusebox.Options{OnEvent: note, Logger: slog.New(slog.DiscardHandler)})
			must(t, err)
			c := NewCollector(box)
			for tick := range 150 {
				if tick%10 == 0 {
					var outcome error
					if tick < 70 {
						outcome = errors.New("down")
					}
					_ = box.Guard("pay").Do(t.Context(), func(context.Context) error { return outcome })
				}
				if scraped {
					testutil.CollectAndCount(c)
				}
				time.Sleep(10 * time.Millisecond)
			}
			must(t, box.Close())
			slices.Reverse(seen)
		})
		return seen
	}
	alone, scraped := transitions(false), transitions(true)
	if len(alone) < 3 || !strings.HasPrefix(alone[0], "closed") || !slices.Equal(alone, scraped) {
		t.Errorf("unobserved: %q\nscraped: %q", alone, scraped)
	}
}

func TestTheManualAndTheAlertRulesMatchTheCollector(t *testing.T) {
	data, err := os.ReadFile("../docs/reference/metrics.md")
	must(t, err)
	alerts, err := os.ReadFile("../deploy/prometheus/alerts.yml")
	must(t, err)
	manual, served := string(data), page(t, everything())

	families := regexp.MustCompile(`(?m)^# TYPE (\w+)`).FindAllStringSubmatch(served, -1)
	if described := len(metrics.New().All); len(families) != described {
		t.Errorf("%d of %d metrics have a sample", len(families), described)
	}
	for _, family := range families {
		if !strings.Contains(manual, "| `"+family[1]+"` |") {
			t.Errorf("the manual's tables lack %s", family[1])
		}
	}

	matcher := regexp.MustCompile(`(\w+)[=!]~?"([^"]*)"`)
	for _, use := range regexp.MustCompile(`(fusebox_\w+)(\{.*?\})?`).FindAllStringSubmatch(manual+string(alerts), -1) {
		wanted := []string{`[ {_]`}
		for _, m := range matcher.FindAllStringSubmatch(use[2], -1) {
			for value := range strings.SplitSeq(m[2], "|") {
				wanted = append(wanted, fmt.Sprintf(`\{.*\b%s=%q`, m[1], value))
			}
		}
		for _, rest := range wanted {
			if !regexp.MustCompile(`(?m)^` + use[1] + rest).MatchString(served) {
				t.Errorf("the manual or an alert uses %s, and no series matches %s", use[0], rest)
			}
		}
	}
}

func TestReplicasAndKeysAreCountedButKeysAreNeverLabels(t *testing.T) {
	got := page(t, everything())
	wantSamples(t, got, `
		guard_hedges_total{guard="hooks"} 15
		guard_baggage_total{guard="hooks",result="inherited"} 8
		guard_baggage_total{guard="hooks",result="untrusted"} 9
		guard_calls_total{guard="hooks",outcome="checked"} 17
		breaker_keys{guard="hooks"} 16
		breaker_open_keys{guard="hooks"} 2
		breaker_ramp_up_ratio{guard="hooks"} 0.25
		bulkhead_keys{guard="hooks"} 3
		bulkhead_state{guard="hooks",state="testing"} 1
		bulkhead_state{guard="hooks",state="limiting"} 0
		replica_state{pool="shop",replica="192.0.2.1:80",state="open"} 1
		replica_attempts_total{pool="shop",replica="192.0.2.1:80"} 18
		replica_failures_total{pool="shop",replica="192.0.2.1:80"} 5
		key_overrides{kind="limit",name="trial"} 2
		requests_total{outcome="success"} 19
		open_incidents{severity="critical"} 2
		open_incidents{severity="warning"} 0
		tokens_refused 1
		jwks_failing 1
		webhook_failing 1`)
	if strings.Contains(got, "tenant-") || strings.Contains(got, `timestamp_seconds{kind="limit",name="trial"}`) {
		t.Errorf("a key or its override shows:\n%s", got)
	}
}
