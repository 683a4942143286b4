package replay

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// routed sends /free past every rule, and all else through the guard g.
const routed = `
proxy:
  trusted_proxies: [10.0.0.0/8]
  upstreams: {up: {url: "http://127.0.0.1:9000"}}
  routes:
    - {match: GET /free, to: [up]}
    - {match: "GET /item/{id}", guard: g, to: [up]}
    - {match: GET /, guard: g, to: [up]}
`

func noon() time.Time { return time.Date(2027, 11, 10, 12, 0, 0, 0, time.UTC) }

// hits writes a request by 192.0.2.CLIENT at each of the seconds after noon.
func hits(client int, target string, seconds ...int) (log string) {
	for _, s := range seconds {
		at := noon().Add(time.Duration(s) * time.Second).Format("02/Jan/2006:15:04:05 -0700")
		log += fmt.Sprintf("192.0.2.%d - - [%s] \"GET %s HTTP/1.1\" 200 5\n", client, at, target)
	}
	return log
}

func parse(t *testing.T, rules string) config.File {
	t.Helper()
	file, err := config.Parse("rules.yaml", []byte(rules))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func replay(t *testing.T, rules string, o Options, texts ...string) *Report {
	t.Helper()
	var logs []Log
	for _, text := range texts {
		logs = append(logs, Log{"access.log", strings.NewReader(text)})
	}
	o.Reorder = DefaultReorder
	report, err := Run(t.Context(), parse(t, rules), logs, o)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func oneLimit(limit string) string {
	return "limits: {l: {" + limit + "}}\nguards: {g: {limits: [l]}}" + routed
}

func want[T any](t *testing.T, what string, got T, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("%s: got %v, want %s", what, got, want)
	}
}

func wantText(t *testing.T, r *Report, phrase string, present bool) {
	t.Helper()
	if strings.Contains(r.Text(), phrase) != present {
		t.Errorf("having %q should be %v:\n%s", phrase, present, r.Text())
	}
}

func TestEachAlgorithmRunsInTheLogsTime(t *testing.T) {
	log := hits(1, "/", 18, 8, 9, 9, 10, 11, 19) + hits(2, "/", 9) + hits(1, "/free", 9, 9)
	for limit, refused := range map[string]string{
		"algorithm: fixed-window":               "3", // the second at 9, then 18 and 19
		"algorithm: sliding-log":                "3", // the second at 9, then 10 and 11
		"algorithm: token-bucket":               "3",
		"algorithm: leaky-bucket, max_wait: 0s": "5", // all but 8 and 18
	} {
		r := replay(t, oneLimit("rate: 2/10s, by: ip, "+limit), Options{}, log)
		want(t, limit, []any{r.Requests, r.Limits[0].Requests, r.Refused, r.Limits[0].MostRefused}, "[10 8 "+refused+" [{192.0.2.1 "+refused+"}]]")
	}
}

func TestTheReportSaysWhoWhenAndHowFast(t *testing.T) {
	log := hits(1, "/", 0, 0, 0, 0, 0) + hits(2, "/", 55, 65, 66, 67) + hits(3, "/", 100, 160) + hits(4, "/", 170)
	l := replay(t, oneLimit("rate: 2/min, by: ip, algorithm: sliding-log"), Options{}, log).Limits[0]
	want(t, "who", []any{l.Refused, l.Clients, l.MostRefused}, "[5 2 [{192.0.2.1 3} {192.0.2.2 2}]]")
	want(t, "when, by ten seconds", l.Chart, "[3 0 0 0 0 0 2 0 0 0 0 0 0 0 0 0 0 0]")
	want(t, "peaks", []int64{l.Peak.Clients, l.Peak.Median, l.Peak.P99, l.Peak.Highest}, "[4 1 5 5]")
}

func TestAnUnlimitedRateShowsWhatToSet(t *testing.T) {
	wantText(t, replay(t, oneLimit("rate: unlimited"), Options{}, hits(1, "/", 0, 1, 1)+hits(2, "/", 1)), "3/s, all clients together", true)
}

func TestTheHeadlineOwnsUpToWhatWasNotJudged(t *testing.T) {
	log := hits(1, "/", 600, 1200, 0) + "noise\n" + strings.Replace(hits(1, "/", 1200), "GET", "POST", 1)
	headline, _, _ := strings.Cut(replay(t, oneLimit("rate: 9/s"), Options{}, log).Text(), "\n\n")
	for _, phrase := range []string{"leaves out 2 late or unreadable lines, of 5 in all", "1 request matched no route"} {
		if !strings.Contains(headline, phrase) {
			t.Errorf("%q is missing from:\n%s", phrase, headline)
		}
	}
}

func TestAChosenGuardDoesNotBlameTheEmptyKeyForRoutesWithoutItsWildcard(t *testing.T) {
	r := replay(t, oneLimit("rate: 1/min, by: path.id"), Options{Guard: "g"}, hits(1, "/free", 0, 0, 0)+hits(1, "/item/a", 0, 0))
	want(t, "refused and not judged", []any{r.Limits[0].MostRefused, r.Limits[0].Unknown}, "[[{a 1}] 3]")
}

func TestRoutesMatchAsInTheProxy(t *testing.T) {
	log := hits(1, "/item/A", 0) + hits(2, "//Item/%61/?x=1", 0) + hits(3, "/free/../item/a;v=2", 0) + hits(4, "/item/b", 0) +
		strings.Replace(hits(5, "/item/a", 0), "GET", "POST", 1)
	r := replay(t, oneLimit("rate: 1/min, by: path.id"), Options{}, log)
	want(t, "refused and unrouted", []any{r.Limits[0].MostRefused, r.Unrouted}, "[[{a 2}] 1]")
}

func TestRoutesThatNameAHostNeedOne(t *testing.T) {
	rules := strings.Replace(oneLimit("rate: 0/s"), "GET /,", "GET shop.example/,", 1)
	wantText(t, replay(t, rules, Options{}, hits(1, "/", 0)), "--host", true)
	want(t, "refused", replay(t, rules, Options{Host: "shop.example"}, hits(1, "/", 0)).Refused, "1")
}

func TestForwardedAddressesCountOnlyBehindTrustedProxies(t *testing.T) {
	via := func(peer, forwarded string) string {
		return peer + ` - - [10/Nov/2027:12:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "-" "` + forwarded + "\"\n"
	}
	log := via("10.0.0.1", "192.0.2.1") + via("10.0.0.1", "192.0.2.2") + via("10.0.0.2", "198.51.100.9, 192.0.2.1") +
		via("192.0.2.7", "198.51.100.1") + via("192.0.2.7", "198.51.100.2")
	want(t, "refused", replay(t, oneLimit("rate: 1/min, by: ip"), Options{}, log).MostRefused, "[{192.0.2.1 1} {192.0.2.7 1}]")
}

func TestALimitWhoseLabelIsNotInTheLogBlamesNobody(t *testing.T) {
	for _, by := range []string{"header.X-API-Key", "query.key", "cookie.sid", "user"} {
		rules := "limits: {a: {rate: 1/min, missing_key: refuse, by: " + by + "}, b: {rate: 2/min}}\nguards: {g: {limits: [a, b]}}" + routed
		r := replay(t, rules, Options{}, hits(1, "/", 0, 1, 2))
		a := r.Limits[0]
		want(t, by, []any{a.Replayable, a.Unknown, a.Refused, a.MostRefused, r.Limits[1].Refused, r.Refused}, "[false 3 0 [] 1 1]")
		wantText(t, r, "not replayable: the log does not have "+by, true)
	}
}

func TestLoggedKeysMeetOverridesAndMissingKeyAsFingerprints(t *testing.T) {
	log := hits(1, "/", 0, 0, 0) + hits(1, "/?key=hunter2", 1, 1) + hits(1, "/?key=partner", 1, 1)
	for missing, refused := range map[string]string{"share": "3", "refuse": "4", "skip": "1"} {
		r := replay(t, oneLimit("rate: 1/min, by: query.key, overrides: {partner: 9/min}, missing_key: "+missing), Options{}, log)
		want(t, missing, r.Refused, refused)
		wantText(t, r, "hunter2", false)
		wantText(t, r, fingerprint.Of("hunter2").String(), true)
		wantText(t, r, "requests with no query.key", missing != "skip")
	}
}

func TestADryRunIsReportedAndRefusesNothing(t *testing.T) {
	r := replay(t, oneLimit("rate: 1/min, dry_run: true"), Options{}, hits(1, "/", 0, 1, 2))
	want(t, "by the limit, and in all", []int64{r.Limits[0].Refused, r.Refused}, "[2 0]")
}

func TestSwitchesFollowTheirScheduleInTheLogsTime(t *testing.T) {
	rules := `
switches:
  extras: {off_during: [{from: "20:01", until: "20:02", zone: Asia/Shanghai}]}
  reviews: {follows: [extras, idle], off_when: {cpu_above: 1%}}
  idle: {}
guards: {g: {switch: reviews}}` + routed
	var got []any
	for _, s := range replay(t, rules, Options{}, hits(1, "/", 59, 60, 119, 120, 86400+60)).Switches {
		got = append(got, s.Name, s.Requests, s.Refused)
	}
	want(t, "requests and refusals", got, "[extras 5 3 idle 5 0 reviews 5 3]")
}

func TestAnUpstreamsGuardMeetsARequestAfterItsWait(t *testing.T) {
	rules := `
limits:
  smooth: {rate: 1/s, algorithm: leaky-bucket, max_wait: 3s}
  bank: {rate: 2/4s, algorithm: sliding-log}
guards: {g: {limits: [smooth]}, bank: {limits: [bank]}}` + strings.Replace(routed, `9000"`, `9000", guard: bank`, 1)
	// Of the five, four reach the bank a second apart. The one that skips the queue is second there.
	r := replay(t, rules, Options{}, hits(1, "/", 0, 0, 0, 0, 0)+hits(2, "/free", 0))
	want(t, "figures", []any{r.Limits[0].MostRefused, r.Limits[1].Refused, r.Refused, r.Queued, r.LongestWaitSeconds}, "[[{192.0.2.1 3}] 1 4 3 3]")
}

func TestAgainstShowsWhoIsNewlyRefused(t *testing.T) {
	old := parse(t, oneLimit("rate: 3/min, by: ip"))
	log := hits(1, "/", 0, 0, 0, 0) + hits(2, "/", 0, 0, 0) + hits(3, "/", 0, 0, 0, 0)
	c := replay(t, oneLimit("rate: 2/min, by: ip, overrides: {192.0.2.3: unlimited}"), Options{Against: &old}, log).Against
	want(t, "comparison", []any{c.Refused, c.NewlyRefused.MostRefused, c.NewClients, c.NoLongerRefused.MostRefused},
		"[2 [{192.0.2.1 1} {192.0.2.2 1}] 1 [{192.0.2.3 1}]]")
}

func TestSeveralLogsShareTheirLimits(t *testing.T) {
	r := replay(t, oneLimit("rate: 1/min, algorithm: fixed-window"), Options{}, hits(1, "/", 1, 600), hits(2, "/", 0, 601))
	want(t, "refused", r.MostRefused, "[{192.0.2.1 1} {192.0.2.2 1}]")
	wantText(t, r, "count per instance: l", true)
}

func TestRulesWithoutRoutesTakeEveryRequest(t *testing.T) {
	const limits = "limits: {a: {rate: 1/min}, b: {rate: 2/min}}\n"
	const two = limits + "guards: {strict: {limits: [a]}, loose: {limits: [b]}}"
	log := hits(1, "/", 0, 0, 0)
	want(t, "no guard", replay(t, limits, Options{}, log).Refused, "2")
	want(t, "one guard", replay(t, limits+"guards: {loose: {limits: [b]}}", Options{}, log).Refused, "1")
	want(t, "a chosen guard", replay(t, two, Options{Guard: "loose"}, log).Refused, "1")
	for guard, hint := range map[string]string{"": "--guard", "lose": `did you mean "loose"`} {
		if _, err := Run(t.Context(), parse(t, two), nil, Options{Guard: guard}); err == nil || !strings.Contains(err.Error(), hint) {
			t.Errorf("guard %q: got %v", guard, err)
		}
	}
}

func TestWholeSecondsAreMentionedWhereALimitIsFiner(t *testing.T) {
	for limit, finer := range map[string]bool{
		"rate: 5/100ms": true, "rate: 600/min, burst: 5": true, "rate: 600/min, algorithm: leaky-bucket": true,
		"rate: 20/min": false, "rate: 5/s, algorithm: fixed-window": false,
	} {
		wantText(t, replay(t, oneLimit(limit), Options{}, hits(1, "/", 0)), "whole seconds", finer)
	}
	wantText(t, replay(t, oneLimit("rate: 5/100ms"), Options{}, strings.Replace(hits(1, "/", 0), ":00 +", ":00.25 +", 1)), "whole seconds", false)
}

func TestALogsTextCannotSteerTheTerminal(t *testing.T) {
	r := replay(t, oneLimit("rate: 0/s, by: path.id"), Options{}, hits(1, "/item/%1b[2J%0aok", 0))
	wantText(t, r, "\x1b", false)
	wantText(t, r, "\nok", false)
}

func TestProgressShowsAndCancellingStops(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var told []int64
	progress := func(requests int64, _ time.Time) { told = append(told, requests); cancel() }
	log := Log{"long", strings.NewReader(strings.Repeat(hits(1, "/", 0), 3*batchSize))}
	_, err := Run(ctx, parse(t, oneLimit("rate: 1/s")), []Log{log}, Options{Progress: progress})
	if !errors.Is(err, context.Canceled) || !slices.Equal(told, []int64{batchSize}) {
		t.Errorf("got %v after %v", err, told)
	}
}

func TestMemoryFollowsActiveKeys(t *testing.T) {
	var refused refusalCounter
	p := newPeaks(time.Second)
	const passers = maxCounted + keptIdle/2
	for i := range int64(passers) {
		at := noon().UnixNano() + i*int64(time.Millisecond)
		for _, key := range []string{fmt.Sprint(i), "regular"} {
			refused.add(key, at)
			p.add(key, at)
		}
	}
	sum, peak := refused.refusals(1, newAxis(noon().UnixNano(), noon().Add(time.Hour).UnixNano())), p.summary()
	if len(refused.byKey) > maxCounted || len(p.keys) > keptIdle || len(refused.chart.columns) > maxColumns || len(p.keys[maphash.String(p.seed, "regular")].buckets) > buckets+1 {
		t.Errorf("holds %d and %d keys", len(refused.byKey), len(p.keys))
	}
	want(t, "refusals", []any{sum.Clients, sum.Estimated, sum.MostRefused[0]}, fmt.Sprintf("[%d true {regular %d}]", passers+1, passers))
	want(t, "peaks", []any{peak.Clients, peak.Median, peak.Highest}, fmt.Sprintf("[%d 1 1000]", passers+1))
}

func TestAGatewaysLogFollowsTheRoutesOfTheDecideSection(t *testing.T) {
	const rules = "limits: {l: {rate: 1/h, by: [ip, route]}}\nguards: {g: {limits: [l]}, other: {}}\n"
	log := hits(1, "/item/1", 0, 1, 2) + hits(1, "/free", 3, 4)
	got := replay(t, rules+`decide: {routes: [{match: /item/, guard: g}, {match: /free}]}`, Options{}, log)
	same := replay(t, rules+`proxy: {upstreams: {u: {url: "http://app"}}, routes: [{match: /item/, guard: g, to: [u]}, {match: /free, to: [u]}]}`, Options{}, log)
	want(t, "the report", got.Text(), same.Text())
}
