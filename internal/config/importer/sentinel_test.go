package importer

import (
	"context"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func TestSentinelRules(t *testing.T) {
	checkSamples(t, "a.json", []sample{
		{name: "controlBehavior 1 is warm-up in Java and pacing in Go", text: `[
	{"resource": "java", "count": 30, "controlBehavior": 1},
	{"resource": "go", "threshold": 0.5, "controlBehavior": 1},
	{"resource": "both", "count": 30, "controlBehavior": 3, "warmUpPeriodSec": 5},
	{"resource": "cold", "threshold": 30, "statIntervalInMs": 2000, "tokenCalculateStrategy": 1, "warmUpPeriodSec": 5, "warmUpColdFactor": 4}]`, want: `
limits:
  java: {rate: 30/s, warm_up: 10s}
  go: {rate: 1/2s, algorithm: leaky-bucket, max_wait: 0s}
  both: {rate: 30/s, warm_up: 5s, max_wait: 500ms}
  cold: {rate: 30/2s, warm_up: 5s}
guards: {java: {limits: [java]}, go: {limits: [go]}, both: {limits: [both]}, cold: {limits: [cold]}}`, notes: []string{"a.json:2: limits.java: Calls are evenly", "warmUpColdFactor (4)"}},
		{name: "callers", text: `[{"resource": "a", "count": 1, "limitApp": "other"}, {"resource": "a", "count": 5, "limitApp": "shop"},
	{"resource": "a", "count": 6, "strategy": 2, "refResource": "web"}, {"resource": "a", "count": 7, "strategy": 1, "refResource": "b"},
	{"resource": "a", "limitApp": "x,y", "strategy": 1, "id": 4, "regex": true}]`, want: `
limits:
  a-caller: {rate: 1/s, algorithm: sliding-window, by: caller, missing_key: skip, overrides: {shop: unlimited}}
  a-shop: {rate: unlimited, algorithm: sliding-window, by: caller, missing_key: skip, overrides: {shop: 5/s}}
  a-web: {rate: unlimited, algorithm: sliding-window, by: entrance, missing_key: skip, overrides: {web: 6/s}}
  a-callers: {rate: unlimited, by: caller, missing_key: skip, overrides: {x: 0/s, y: 0/s}}
guards: {a: {limits: [a-caller, a-shop, a-web, a-callers]}}`, notes: []string{`while "b" is over 7`, "no bearing on a call: id.", "not a pattern"}},
		{name: "clusters", text: `[{"resource": "each", "count": 5, "clusterMode": true, "clusterConfig": {"flowId": 1}},
	{"resource": "all", "count": 5, "clusterMode": true, "clusterConfig": {"thresholdType": 1, "fallbackToLocalWhenFail": false}}]`, want: `
limits: {each: {rate: 5/s, algorithm: sliding-window}, all: {rate: 5/s, algorithm: sliding-window, scope: fleet, on_store_error: allow}}
guards: {each: {limits: [each]}, all: {limits: [all]}}`, notes: []string{"5 for each connected client", "flowId (1)"}},
		{name: "a cluster ignores callers and queueing", text: `[{"resource": "a", "count": 5, "clusterMode": true, "limitApp": "shop", "controlBehavior": 2},
	{"resource": "b", "count": 5, "clusterMode": true, "grade": 0}]`,
			want:  "limits: {a: {rate: 5/s, algorithm: sliding-window}}\nguards: {a: {limits: [a]}, b: {bulkhead: {max: 5}}}",
			notes: []string{"Left out: limitApp", "Left out: queueing", "a.json:2: guards.b.bulkhead: Left out: clusterMode"}},
		{name: "a threshold under one", text: `[{"resource": "a", "count": 0.5}]`,
			want: "limits: {a: {rate: 0/s, algorithm: sliding-window}}\nguards: {a: {limits: [a]}}", notes: []string{"0.5 rejects every call"}},
		{name: "concurrency", text: `[{"resource": "a", "grade": 0, "count": 8}, {"resource": "a", "grade": 0, "count": 2, "paramIdx": 1}, {"resource": "b", "metricType": 0, "threshold": 3}]`,
			want: "guards: {a: {bulkhead: {max: 8, queue: 0, by: arg1, max_per_key: 2}}, b: {bulkhead: {max: 3}}}", notes: []string{`By("arg1", value)`}},
		{name: "a hot parameter in Go", text: `[{"resource": "a", "metricType": 1, "paramKey": "user", "threshold": 5, "burstCount": 2, "durationInSec": 60,
	"specificItems": [{"valKind": 0, "valStr": "9", "threshold": 0}]}]`,
			want: "limits: {a-user: {rate: 5/min, burst: 7, by: user, missing_key: skip, overrides: {9: 0/min}}}\nguards: {a: {limits: [a-user]}}", notes: []string{"refills steadily"}},
		{name: "breakers of one resource merge", text: `[{"resource": "a", "grade": 0, "count": 200, "timeWindow": 10},
	{"resource": "a", "grade": 2, "count": 2, "timeWindow": 20},
	{"resource": "a", "grade": 2, "count": 9, "timeWindow": 10},
	{"resource": "b", "grade": 1, "count": 1, "timeWindow": 10}]`,
			want:  "guards: {a: {breaker: {window: 1s, min_calls: 5, failures: 3, slow_after: 200ms, slow_ratio: 100%, open_for: 10s}}, b: {breaker: {window: 1s, min_calls: 5, failure_ratio: 100%, open_for: 10s}}}",
			notes: []string{"also waits for 5 calls", "the rule on line 2 takes", "a second rule of the same kind, on line 3", "never open at an error ratio of 1"}},
		{name: "system rules", text: `[{"qps": 90, "maxThread": -1, "avgRt": 10}, {"metricType": 3, "triggerCount": 50}, {"highestCpuUsage": 0.8}]`, want: `
limits: {system: {rate: 50/s, algorithm: sliding-window}}
switches: {system: {off_when: {cpu_above: 80%}, restore_after: 0s}}
guards: {system: {switch: system, limits: [system], bulkhead: {max: auto}}}`, notes: []string{"Left out: avgRt (10)"}},
	})
}

func TestAnyMixOfValidSentinelRulesIsImported(t *testing.T) {
	kinds := []map[string][]string{
		{"count": {"0", "0.5", "1", "7.5"}, "grade": {"0", "1", "1"}, "controlBehavior": {"0", "1", "2", "3"}, "limitApp": {`"default"`, `"other"`, `"shop"`},
			"strategy": {"0", "0", "1", "2"}, "refResource": {`"a"`, `"web"`}, "maxQueueingTimeMs": {"0", "9"}, "clusterMode": {"false", "false", "true"}},
		{"count": {"0", "1", "7"}, "paramIdx": {"0", "-1"}, "grade": {"0", "1"}, "controlBehavior": {"0", "2"}, "burstCount": {"0", "3"}, "durationInSec": {"1", "60"},
			"paramFlowItemList": {"[]", `[{"object": "x", "count": 0}, {"object": "y", "count": 90}]`}, "clusterMode": {"false", "true"}, "clusterConfig": {"{}", `{"thresholdType": 1}`}},
		{"count": {"0", "0.3", "1"}, "grade": {"0", "1", "2"}, "timeWindow": {"1", "600"}, "slowRatioThreshold": {"0", "0.7", "1"}, "statIntervalMs": {"1", "1000"}},
		{"limitApp": {`"x"`, `"x, y"`}, "strategy": {"0", "1"}},
		{"qps": {"-1", "0", "9.5"}, "maxThread": {"-1", "0", "5"}, "avgRt": {"-1", "5"}, "highestCpuUsage": {"-1", "0", "0.755", "1", "80"}},
		{"threshold": {"0", "0.5", "9"}, "tokenCalculateStrategy": {"0", "1", "2"}, "controlBehavior": {"0", "1"}, "warmUpPeriodSec": {"1", "10"}, "statIntervalInMs": {"0", "20", "5000"}},
		{"threshold": {"0", "0.5", "1"}, "strategy": {"0", "1", "2"}, "retryTimeoutMs": {"1", "3000"}, "statIntervalMs": {"1000"}, "probeNum": {"0", "3"}},
	}
	rapid.Check(t, func(r *rapid.T) {
		var rules []string
		for _, kind := range rapid.SliceOfN(rapid.SampledFrom(kinds), 1, 8).Draw(r, "kinds") {
			pairs := []string{`"resource": ` + rapid.SampledFrom([]string{`"a"`, `"b"`}).Draw(r, "resource")}
			for _, key := range slices.Sorted(maps.Keys(kind)) {
				pairs = append(pairs, `"`+key+`": `+rapid.SampledFrom(kind[key]).Draw(r, key))
			}
			rules = append(rules, "{"+strings.Join(pairs, ", ")+"}")
		}
		text := "[" + strings.Join(rules, ",\n") + "]"
		if _, err := convert("a.json", text); err != nil {
			r.Fatalf("%v in\n%s", err, text)
		}
	})
}

// The windows outlast the traffic, since Sentinel's start afresh where ours slide.
func TestSentinelBreakersDecideAsTheOriginal(t *testing.T) {
	above := func(bad []bool) bool { return len(bad) >= 4 && 2*count(bad) > len(bad) }
	reached := func(bad []bool) bool { return len(bad) >= 4 && 2*count(bad) >= len(bad) }
	for _, c := range []struct {
		keys  string
		trips func([]bool) bool
		slow  time.Duration
	}{
		{`"timeWindow": 1, "grade": 1, "count": 0.5`, above, 0},
		{`"timeWindow": 1, "grade": 0, "count": 20, "slowRatioThreshold": 0.5`, above, 20 * time.Millisecond},
		{`"timeWindow": 1, "grade": 2, "count": 4`, func(bad []bool) bool { return count(bad) > 4 }, 0},
		{`"retryTimeoutMs": 1000, "strategy": 1, "threshold": 0.5`, reached, 0},
		{`"retryTimeoutMs": 1000, "strategy": 0, "threshold": 0.5, "maxAllowedRtMs": 20`, reached, 20 * time.Millisecond},
		{`"retryTimeoutMs": 1000, "strategy": 2, "threshold": 4`, func(bad []bool) bool { return count(bad) >= 4 }, 0},
	} {
		text := `[{"resource": "a", "statIntervalMs": 3600000, "minRequestAmount": 4, ` + c.keys + `}]`
		compareBreaker(t, "a.json", text, breakerModel{trips: c.trips, openFor: time.Second}, c.slow)
	}
}

func TestErrorsDoNotOpenASlowCallRule(t *testing.T) {
	file, _ := load(t, "a.json", `[{"resource": "a", "grade": 0, "count": 20, "timeWindow": 1}]`)
	guard, ran := newBox(t, file.Rules).Guard("a"), 0
	for range 100 {
		_ = guard.Do(t.Context(), func(context.Context) error { ran++; return errDown })
	}
	if ran != 100 {
		t.Errorf("%d of 100 calls ran", ran)
	}
}

// Bursts come over a period apart, where the steps in which Sentinel counts make no difference.
func TestSentinelLimitsDecideAsTheOriginal(t *testing.T) {
	file, _ := load(t, "a.json", `[{"resource": "a", "count": 12.9},
		{"resource": "a", "count": 2, "paramIdx": 0, "paramFlowItemList": [{"object": "hot", "classType": "String", "count": 4}]}]`)
	synctest.Test(t, func(t *testing.T) {
		guard, random := newBox(t, file.Rules).Guard("a"), rand.New(rand.NewPCG(5, 6))
		for range 50 {
			total, passed := 0.0, map[string]int{}
			for range random.IntN(30) {
				arg := []string{"", "hot", "x", "y"}[random.IntN(4)]
				want := total+1 <= 12.9 && (arg == "" || passed[arg] < 2 || arg == "hot" && passed[arg] < 4)
				if want {
					total++
					passed[arg]++
				}
				if _, err := guard.By("arg0", arg).Check(t.Context()); (err == nil) != want {
					t.Fatalf("%q after %v: %v", arg, passed, err)
				}
			}
			time.Sleep(1200 * time.Millisecond)
		}
	})
}

func TestSentinelPacingDecidesAsTheOriginal(t *testing.T) {
	file, _ := load(t, "a.json", `[{"resource": "a", "count": 10, "controlBehavior": 2, "maxQueueingTimeMs": 255}]`)
	synctest.Test(t, func(t *testing.T) {
		guard, random, start, latest := newBox(t, file.Rules).Guard("a"), rand.New(rand.NewPCG(7, 8)), time.Now(), -time.Hour
		for range 400 {
			time.Sleep(time.Duration(random.IntN(16)) * 10 * time.Millisecond)
			now := time.Since(start)
			turn := max(now, latest+100*time.Millisecond)
			want := turn-now <= 255*time.Millisecond
			if want {
				latest = turn
			}
			go func() {
				err := guard.Do(t.Context(), func(context.Context) error { return nil })
				if ran := time.Since(start); (err == nil) != want || want && ran != turn {
					t.Errorf("the call at %v: %v at %v, want admission %v at %v", now, err, ran, want, turn)
				}
			}()
			synctest.Wait()
		}
		time.Sleep(time.Minute)
	})
}

func TestTheDashboardsExportMeansTheSameAsTheRulesInIt(t *testing.T) {
	const rule = `{"resource": "search", "paramIdx": 0, "count": 5, "durationInSec": 1}`
	bare, _ := load(t, "a.json", "["+rule+"]")
	const entity = `{"id": 1, "app": "shop", "ip": "10.0.0.1", "port": 8719, "rule": ` + rule + `}`
	for _, export := range []string{
		`[` + entity + `]`,
		`{"success": true, "code": 0, "msg": "success", "data": [` + entity + `]}`,
		`{"data": [` + rule + `]}`,
		`{"data": ` + entity + `}`,
	} {
		exported, result := load(t, "a.json", export)
		if len(exported.Rules.Limits) != 1 || !reflect.DeepEqual(exported.Rules, bare.Rules) {
			t.Errorf("%s gave\n%s", export, result.YAML)
		}
	}
}
