package operator

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/health"
)

func badNight() fusebox.Status {
	now := time.Date(2027, 11, 11, 3, 0, 0, 0, time.UTC)
	return fusebox.Status{
		Time: now, Instance: "web-1",
		Rules: fusebox.RulesStatus{Version: "abc"},
		Store: fusebox.StoreStatus{Kind: "disk", State: fusebox.Up, Instances: 1},
		Guards: []fusebox.GuardStatus{
			{Name: "cart", Outcomes: fusebox.Outcomes{Success: 900, Limited: 4}},
			{Name: "pay", Outcomes: fusebox.Outcomes{Success: 70, Failure: 12, Open: 30}, Breaker: fusebox.BreakerStatus{
				State: fusebox.Open, Since: now.Add(-90 * time.Second), Until: now.Add(4 * time.Second), Cause: "60% failed", Error: "refused",
			}},
			{Name: "stock", InFlight: 5, Bulkhead: fusebox.BulkheadStatus{Max: 5, InUse: 5, Queued: 2, Shedding: true}},
			{Name: "typo", NoRules: true},
		},
		Limits: []fusebox.LimitStatus{{
			Name: "cart", Rate: fusebox.Rate{N: 9, Per: time.Second}, By: "ip", Scope: fusebox.ScopeInstance, Admitted: 900, Refused: 4,
			MostRefused: []fusebox.KeyCount{{Key: "192.0.2.1", Count: 4}},
		}},
		Incidents: []fusebox.Incident{{
			Kind: fusebox.IncidentOfGuard, Name: "pay", State: fusebox.Open, Start: now.Add(-90 * time.Second),
		}, {
			Kind: fusebox.IncidentOfGuard, Name: "stock", State: fusebox.Shedding, Severity: fusebox.SeverityCritical,
			Cause: "5 of 5 in use, 2 queued",
		}},
		Switches: []fusebox.SwitchStatus{{Name: "extras", State: fusebox.On}, {Name: "reviews", State: fusebox.Off, Overridden: true}},
		Overrides: []fusebox.Override{{
			Kind: fusebox.KindSwitch, Name: "reviews", State: fusebox.Off, Author: "root", Reason: "load", Since: now, Until: now.Add(26 * time.Hour),
		}},
	}
}

func reportOf(own fusebox.Status, fleet []fusebox.Status) health.Report {
	var others []health.Instance
	for _, s := range fleet {
		if s.Instance != own.Instance {
			others = append(others, health.JudgedOther(s))
		}
	}
	return health.Merge(health.Judged(own), others, nil)
}

func statusText(s fusebox.Status, fleet []fusebox.Status, all bool) string {
	q := adminapi.HealthQuery{Conditions: BriefTroubles, Rules: BriefRows}
	if all {
		q.Rules = math.MaxInt
	}
	return StatusText(adminapi.HealthOf(reportOf(s, fleet), q))
}

func whyText(name string, s fusebox.Status, fleet []fusebox.Status, rules adminapi.Rules, journal adminapi.Journal) string {
	q := adminapi.HealthQuery{Name: name, Conditions: math.MaxInt, Rules: math.MaxInt}
	return WhyText(name, "", adminapi.HealthOf(reportOf(s, fleet), q), rules, adminapi.Incidents{}, journal)
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != strings.TrimPrefix(want, "\n") {
		t.Errorf("got:\n%s\nwant:%s", got, want)
	}
}

func wantParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestAStatusIsAlignedWithTroubleFirst(t *testing.T) {
	wantText(t, statusText(badNight(), nil, false), `
Instance web-1, rules abc, disk store up, 03:00:00 UTC

TROUBLE   NAME     STATE     SINCE      UNTIL                          WHY
breaker   pay      open      1m30s ago  03:00:04 (in 4s)               60% failed
                                                                       error: refused
bulkhead  stock    shedding  -          -                              5 of 5 in use, 2 queued
switch    reviews  off       0s ago     2027-11-12 05:00:00 (in 1d2h)  override by root: load

GUARD  BREAKER   SUCCESS  FAILURE  TIMEOUT  REFUSED  FALLBACKS  IN FLIGHT  BULKHEAD
pay    open      70       12       0        30       0          0          -
stock  -         0        0        0        0        0          5          5 of 5 in use, 2 queued
cart   -         900      0        0        4        0          0          -
typo   no rules

LIMIT  RATE  BY  SCOPE     ADMITTED  REFUSED  MOST REFUSED
cart   9/s   ip  instance  900       4        192.0.2.1 (4)

SWITCH   STATE           NEXT CHANGE  OVERRIDE ENDS
reviews  off (override)  -            2027-11-12 05:00:00 (in 1d2h)
extras   on              -            -
`)
}

func TestAThousandQuietGuardsDoNotPushTroubleOffTheScreen(t *testing.T) {
	s := badNight()
	for i := range 1000 {
		s.Guards = append(s.Guards, fusebox.GuardStatus{Name: fmt.Sprint("quiet-", i)})
	}
	brief := statusText(s, nil, false)
	if lines := strings.Count(brief, "\n"); lines > 30 {
		t.Errorf("%d lines", lines)
	}
	wantParts(t, brief, "and 992 more")
	wantParts(t, statusText(s, nil, true), "quiet-999")
}

func TestAFleetsTroubleNamesItsInstanceUnlessAllHaveIt(t *testing.T) {
	own, other := badNight(), badNight()
	own.Guards, own.Store.MixedRules, own.DroppedEvents = nil, true, 7
	other.Instance, other.Rules = "web-2", fusebox.RulesStatus{Version: "old", Error: "f:1: a\r\nf:2: b"}
	text := statusText(own, []fusebox.Status{own, other}, false)
	wantParts(t, text, "switch reviews off all", "breaker pay open web-2", "web-2 has old", "dropped (7)", "refused web-2", "error: f:1: a error: f:2: b")
	if strings.Count(text, "override by") != 1 {
		t.Errorf("the override is not listed once:\n%s", text)
	}
}

// fleetOf makes n instances that have the bad night, each with figures of its own.
func fleetOf(n int) []fusebox.Status {
	fleet := make([]fusebox.Status, n)
	for i := range fleet {
		s := badNight()
		s.Instance, s.Store.Instances = fmt.Sprint("web-", i+1), n
		s.Guards[1].Breaker.Cause, s.Guards[2].Bulkhead.Queued = fmt.Sprint(50+i, "% failed"), i
		fleet[i] = s
	}
	return fleet
}

// sparePay takes the outage of "pay" out of a bad night.
func sparePay(s *fusebox.Status) {
	s.Guards[1].Breaker.State = fusebox.Closed
	s.Incidents = s.Incidents[1:]
}

func TestOneOutageAcrossALargeFleetFitsTheScreen(t *testing.T) {
	fleet := fleetOf(40)
	sparePay(&fleet[0])
	text := statusText(fleet[0], fleet, false)
	if lines := strings.Count(text, "\n"); lines > 30 {
		t.Errorf("%d lines", lines)
	}
	wantParts(t, text, "breaker pay open 39 of 40", "51% failed error: refused figures from web-2 on web-2, web-3, web-4, web-5, web-6 and others",
		"bulkhead stock shedding all", "On web-1 alone: GUARD")
}

func TestWhyShowsTroubleThatOnlyAnotherInstanceHas(t *testing.T) {
	fleet := fleetOf(2)
	sparePay(&fleet[0])
	text := whyText("pay", fleet[0], fleet, adminapi.Rules{}, adminapi.Journal{})
	wantParts(t, text, "breaker pay open web-2", "On web-1 alone:", "pay closed")
	if strings.Contains(text, "stock") {
		t.Errorf("another rule's trouble is shown:\n%s", text)
	}
}

func TestAGuardNamedLikeTheStoreIsNotBlamedForIt(t *testing.T) {
	s := badNight()
	s.Guards[0].Name, s.Store = "redis", fusebox.StoreStatus{Kind: "redis", State: fusebox.Down}
	if text := whyText("redis", s, nil, adminapi.Rules{}, adminapi.Journal{}); strings.Contains(text, "TROUBLE") {
		t.Errorf("got:\n%s", text)
	}
}

func TestCausesComeBeforeTheirEffects(t *testing.T) {
	s := badNight()
	s.Store.State, s.Guards, s.Switches[0].State = fusebox.Down, nil, fusebox.Off
	s.Overrides = []fusebox.Override{{Kind: fusebox.KindBreaker, Name: "pay", State: fusebox.Open}}
	var got []string
	for _, t := range health.Judge(s) {
		got = append(got, t.Name)
	}
	wantText(t, strings.Join(got, " "), "disk pay extras")
}

func TestABreakerThatHasWaitedItsTimeShowsNoStaleDeadline(t *testing.T) {
	s := badNight()
	s.Time = s.Time.Add(time.Minute)
	wantParts(t, statusText(s, nil, false), "open 2m30s ago - 60% failed error: refused the next call is a trial")
}

func TestASlowReplicaIsNamedWithItsLatency(t *testing.T) {
	s := badNight()
	closed := fusebox.BreakerStatus{State: fusebox.Closed}
	s.Pools = []fusebox.PoolStatus{{Name: "app", Replicas: []fusebox.ReplicaStatus{
		{Address: "a", Breaker: closed, Latency: 400 * time.Millisecond, Slow: true},
		{Address: "b", Breaker: closed, Latency: 10 * time.Millisecond},
	}}}
	wantParts(t, statusText(s, nil, false), "a closed 0 0 0 400.0ms, slow: it gets fewer calls app b closed 0 0 0 10.0ms")
}

func TestRefusedCallsThatLackTheLabelAreNamed(t *testing.T) {
	s := badNight()
	s.Limits[0].MostRefused[0].Key = ""
	wantParts(t, statusText(s, nil, false), "no ip (4)")
}

func TestADryRunsVerdictsAreNotShownAsRejections(t *testing.T) {
	s := badNight()
	s.Limits[0].DryRun = true
	wantParts(t, statusText(s, nil, false), "900 would reject 4 would reject 192.0.2.1 (4)")
}

func TestTheSpentShareIsShownOnlyForAQuotaThatLasts(t *testing.T) {
	for _, c := range []struct {
		algorithm fusebox.Algorithm
		per       time.Duration
		shown     bool
	}{
		{fusebox.TokenBucket, time.Second, false},
		{fusebox.TokenBucket, time.Minute, false},
		{fusebox.TokenBucket, time.Hour, true},
		{fusebox.FixedWindow, time.Second, false},
		{fusebox.FixedWindow, time.Minute, true},
	} {
		s := badNight()
		rate := fusebox.Rate{N: 20, Per: c.per}
		s.Limits[0] = fusebox.LimitStatus{Name: "cart", Rate: rate, Algorithm: c.algorithm, Spent: 0.35}
		if text := statusText(s, nil, false); strings.Contains(text, "35%") != c.shown {
			t.Errorf("%+v gives:\n%s", c, text)
		}
	}
}

func TestWhyGivesTheStateTheRulesAndTheFigures(t *testing.T) {
	s := badNight()
	rules := adminapi.Rules{Guards: map[string][]string{"pay": {"It opens at 50%."}, "cart": {"Not this."}}}
	journal := adminapi.Journal{Events: []fusebox.Event{{
		Time: s.Time.Add(-90 * time.Second), Instance: "web-1", Kind: fusebox.KindBreaker, Name: "pay", From: fusebox.Closed, To: fusebox.Open,
		Cause: "60% failed", Figures: []fusebox.Figure{{Name: "failure_ratio", Value: 0.6, Threshold: 0.5}}, Error: "refused", RulesVersion: "old",
	}}}
	wantText(t, whyText("pay", s, nil, rules, journal), `
TROUBLE  NAME  STATE  SINCE      UNTIL             WHY
breaker  pay   open   1m30s ago  03:00:04 (in 4s)  60% failed
                                                   error: refused

GUARD  BREAKER  SUCCESS  FAILURE  TIMEOUT  REFUSED  FALLBACKS  IN FLIGHT  BULKHEAD
pay    open     70       12       0        30       0          0          -

The rules of guard pay:
  It opens at 50%.

TIME (UTC)           EVENT                   CAUSE
2027-11-11 02:58:30  breaker closed -> open  60% failed
                                             failure_ratio: 60% against 50%
                                             error: refused
                                             under other rules, old
`)
	wantParts(t, whyText("extras", s, nil, rules, adminapi.Journal{}), "extras on", "nothing about extras")
}

func TestUsersTextCannotDriveTheTerminal(t *testing.T) {
	const text = "\x1b[2J\r\n\t\x7f\u009b\u202e\U000e0001 café 支付"
	s := badNight()
	s.Instance, s.Guards[0].Name, s.Guards[1].Breaker.Error, s.Limits[0].MostRefused[0].Key = text, text, text, text
	o := &s.Overrides[0]
	o.Name, o.Author, o.Reason = text, text, text
	journal := adminapi.Journal{StoreError: text, Events: []fusebox.Event{{Cause: text, Error: text, Override: o}}}
	var encoded strings.Builder
	if err := WriteJSON(&encoded, s); err != nil {
		t.Fatal(err)
	}
	for _, output := range []string{
		statusText(s, nil, true), whyText(text, s, nil, adminapi.Rules{Guards: map[string][]string{text: {text}}}, journal),
		OverrideText(*o, time.UTC), UndoText(adminapi.UndoOverride{Name: text}), encoded.String(),
	} {
		if strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) || !strings.Contains(output, "café 支付") {
			t.Errorf("got %q", output)
		}
	}
	var decoded fusebox.Status
	if err := json.Unmarshal([]byte(encoded.String()), &decoded); err != nil || decoded.Overrides[0].Reason != text {
		t.Errorf("the JSON does not read back: %v", err)
	}
}

func TestCompletionOffersOnlyWhatTheCommandTakes(t *testing.T) {
	s := badNight()
	for _, test := range []struct{ got, want []string }{
		{Names(s, "", false), []string{"cart", "extras", "pay", "reviews", "stock"}},
		{Names(s, fusebox.KindBreaker, false), []string{"cart", "pay", "stock"}},
		{Names(s, fusebox.KindSwitch, true), []string{"reviews"}},
		{Names(s, fusebox.KindLimit, true), nil},
	} {
		if !slices.Equal(test.got, test.want) {
			t.Errorf("got %q, want %q", test.got, test.want)
		}
	}
}

func TestACommandLineIsSafeToPaste(t *testing.T) {
	wantText(t, CommandLine([]string{"auto", "it's $HOME", "--panel", "[::1]:8081"}), `auto 'it'\''s $HOME' --panel '[::1]:8081'`)
}

func TestAStatusCountsTheCallsToNamesWithoutRules(t *testing.T) {
	s := badNight()
	s.Guards[len(s.Guards)-1].NoRulesCalls = 12
	s.Switches = append(s.Switches, fusebox.SwitchStatus{Name: "old", NoRules: true, NoRulesCalls: 1})
	const want = "Unprotected, since the rules lack the name: guard typo (12 calls), switch old (1 call)"
	if got := statusText(s, nil, false); !strings.Contains(got, want) {
		t.Error(got)
	}
}
