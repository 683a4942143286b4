package fusebox_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/label"
)

func (r *rig) spent(limit, key string) int64 {
	r.t.Helper()
	d, err := r.Limiter(limit).Peek(r.t.Context(), key)
	must(r.t, err)
	return d.Spent
}

func TestStreamsThatCostLessThanTheirEstimateGetTheWholeQuota(t *testing.T) {
	story(t, "{limits: {tokens: {rate: 40000/min, cost: 4000, settle: code}}, guards: {g: {limits: [tokens]}}}", func(t *testing.T, r *rig) {
		var used atomic.Int64
		var streams sync.WaitGroup
		for range 10 * 60 * 10 {
			streams.Go(func() {
				_ = r.Guard("g").Do(t.Context(), func(ctx context.Context) error {
					time.Sleep(5 * time.Second)
					used.Add(500)
					fusebox.Settle(ctx, "tokens", 500)
					return nil
				})
			})
			time.Sleep(100 * time.Millisecond)
		}
		streams.Wait()
		t.Logf("used %d of 400000", used.Load())
		within(t, used.Load(), 360_000, 440_000) // ten minutes' rate, and the burst
	})
}

func TestOnlyAKnownEndingEarnsARefund(t *testing.T) {
	const rules = `
limits:
  status: {rate: 100/day, by: k, charge_on: [401, 5xx]}
  failure: {rate: 100/day, by: k, charge_on: failure}
  tokens: {rate: 100/day, by: k, cost: 10, settle: json.usage.total}
guards: {g: {limits: [status, failure, tokens], timeout: 1s}}`
	type permit = fusebox.Permit
	for name, c := range map[string]struct {
		end  func(p permit, hangUp func())
		want [3]int64
	}{
		"success":        {func(p permit, _ func()) { p.SetStatus(200); p.Done(nil) }, [3]int64{0, 0, 3}},
		"listed status":  {func(p permit, _ func()) { p.SetStatus(401); p.Done(nil) }, [3]int64{1, 0, 3}},
		"listed class":   {func(p permit, _ func()) { p.SetStatus(503); p.Done(errDown) }, [3]int64{1, 1, 3}},
		"no status":      {func(p permit, _ func()) { p.Done(nil) }, [3]int64{1, 0, 3}},
		"unsent":         {func(p permit, _ func()) { p.Done(fusebox.Unsent(errDown)) }, [3]int64{0, 1, 3}},
		"hang-up":        {func(p permit, hangUp func()) { p.SetStatus(200); hangUp(); p.Done(context.Canceled) }, [3]int64{1, 1, 10}},
		"silent hang-up": {func(p permit, hangUp func()) { hangUp(); p.SetStatus(200); p.Done(nil) }, [3]int64{1, 1, 10}},
		"left when done": {func(p permit, hangUp func()) { p.SetStatus(200); hangUp(); p.Done(nil) }, [3]int64{0, 0, 3}},
		"cut stream":     {func(p permit, hangUp func()) { p.SetStatus(200); p.Established(); hangUp(); p.Done(errDown) }, [3]int64{1, 1, 10}},
		"timeout":        {func(p permit, _ func()) { p.Done(hang(p.Context())) }, [3]int64{1, 1, 10}},
		"costly hang-up": {func(p permit, hangUp func()) { p.Settle("json.usage.total", 50); hangUp(); p.Done(errDown) }, [3]int64{1, 1, 50}},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, rules, func(t *testing.T, r *rig) {
				ctx, hangUp := context.WithCancel(t.Context())
				defer hangUp()
				p, err := r.Guard("g").By("k", "a").Acquire(ctx)
				must(t, err)
				p.Settle("json.usage.total", 3)
				c.end(p, hangUp)
				equal(t, [3]int64{r.spent("status", "a"), r.spent("failure", "a"), r.spent("tokens", "a")}, c.want)
			})
		})
	}
}

func TestEachAttemptThatRunsIsChargedOnce(t *testing.T) {
	story(t, `
limits: {l: {rate: 100/day, by: k, cost: 10, settle: code}}
guards:
  retried: {limits: [l], retry: {attempts: 2}}
  pooled: {limits: [l]}
  full: {limits: [l], bulkhead: {max: 1, queue: 0}}
  inner: {limits: []}`, func(t *testing.T, r *rig) {
		_ = r.Guard("retried").By("k", "retried").Idempotent().Do(t.Context(), func(ctx context.Context) error {
			return r.Guard("inner").Do(ctx, func(ctx context.Context) error {
				fusebox.Settle(ctx, "l", 3)
				return errDown
			})
		})
		equal(t, r.spent("l", "retried"), 6)

		pool, attempts := r.NewPool("pooled", r.Guard("pooled")), 0
		pool.SetReplicas([]string{"a", "b"})
		must(t, pool.By("k", "moved").Do(t.Context(), func(ctx context.Context, _ string) error {
			if attempts++; attempts == 1 {
				return fusebox.Unsent(errDown)
			}
			fusebox.Settle(ctx, "l", 4)
			return nil
		}))
		equal(t, r.spent("l", "moved"), 4)

		p := acquire(t, r.Guard("full").By("k", "holder"))
		matches(t, r.Guard("full").By("k", "shed").Do(t.Context(), succeed), fusebox.ErrFull)
		equal(t, r.spent("l", "shed"), 0)
		p.Done(nil)
		fusebox.Settle(p.Context(), "l", 2) // late, but the first figure
		fusebox.Settle(p.Context(), "l", 0)
		equal(t, r.spent("l", "holder"), 2)
	})
}

func TestAMonthBeginsOnTheFirstInItsZone(t *testing.T) {
	story(t, "limits: {l: {rate: 1/month, zone: america/new york}}", func(t *testing.T, r *rig) {
		// It is the start of 2000 in UTC: a leap year, in which the clocks went forward on 2 April.
		for _, want := range []string{"01-01 05", "02-01 05", "03-01 05", "04-01 05", "05-01 04"} {
			equal(t, r.Limiter("l").Allow(""), true)
			d, err := r.Limiter("l").Take(t.Context(), "", 1)
			must(t, err)
			time.Sleep(d.RetryAfter - 1)
			equal(t, r.Limiter("l").Allow(""), false)
			time.Sleep(time.Nanosecond)
			equal(t, time.Now().UTC().Format("01-02 15"), want)
		}
	})
}

func TestAMonthStillCountsAfterDaysInADailyTier(t *testing.T) {
	story(t, "{limits: {l: {rate: 1/day, by: k, tiers: {by: plan, rates: {pro: 10/month}}}}, guards: {g: {limits: [l]}}}", func(t *testing.T, r *rig) {
		free := r.Guard("g").By("k", "a")
		equal(t, passes(free.By("plan", "pro"), 6, succeed), 6)
		for range 2 {
			time.Sleep(25 * time.Hour)
			equal(t, passes(free, 2, succeed), 1)
		}
		equal(t, passes(free.By("plan", "pro"), 6, succeed), 2)
		equal(t, r.limit("l").Recent.Cause, "over the rate of 10/month of the tier pro")
	})
}

func TestJSONSpellsAMonthAsTheRulesFileDoes(t *testing.T) {
	story(t, "{limits: {l: {rate: 9/month}}}", func(t *testing.T, r *rig) {
		monthly := fusebox.Rate{N: 5, Per: 30 * 24 * time.Hour, Monthly: true}
		recorded, err := r.Override(t.Context(), fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Rate: monthly})
		must(t, err)
		_, err = r.Override(t.Context(), recorded)
		must(t, err)
		data, err := json.Marshal(r.Status())
		must(t, err)
		var plain struct {
			Limits, Overrides []struct{ Rate string }
		}
		must(t, json.Unmarshal(data, &plain))
		equal(t, plain.Limits[0].Rate, "5/month")
		equal(t, plain.Overrides[0], plain.Limits[0])
		var back fusebox.Status
		must(t, json.Unmarshal(data, &back))
		l, o := back.Limits[0], back.Overrides[0]
		equal(t, [2]fusebox.Rate{l.Rate, o.Rate}, [2]fusebox.Rate{monthly, monthly})

		recorded.Rate.Per = time.Hour
		_, err = r.Override(t.Context(), recorded)
		equal(t, err != nil, true)
	})
}

func TestAStructThatEmbedsAStatusOrAnOverrideKeepsItsOwnFieldsInJSON(t *testing.T) {
	var status struct {
		fusebox.LimitStatus
		Team string
	}
	var override struct {
		fusebox.Override
		Team string
	}
	status.Team, status.Rate, override.Team = "shop", fusebox.Rate{Unlimited: true}, "shop"
	data, err := json.Marshal([]any{status, override})
	must(t, err)
	var back [2]struct{ Team string }
	must(t, json.Unmarshal(data, &back))
	equal(t, back[0].Team+" "+back[1].Team, "shop shop")
}

func TestAPreflightDoesNotSpendTheCounterOfCallsWithoutAKey(t *testing.T) {
	story(t, "{limits: {key: {rate: 1/h, by: k}, all: {rate: 3/h}}, guards: {g: {limits: [key, all]}, one: {limits: [key]}}}", func(t *testing.T, r *rig) {
		equal(t, passes(r.Guard("g").By(label.Preflight, "true"), 5, succeed), 3)
		equal(t, passes(r.Guard("one"), 2, succeed), 1)
		equal(t, r.limit("key").Recent.Cause, "calls with no k share one counter, over the rate of 1/h")
		equal(t, r.limit("all").Spent, 1)
	})
}

func TestQuotaRulesThatCannotWorkAreErrors(t *testing.T) {
	for limit, want := range map[string]string{
		"rate: 5/month, algorithm: token-bucket":               "a month is counted in a fixed window",
		"rate: 5/month, burst: 2":                              "only a token bucket",
		"rate: 1.5/month":                                      "whole count",
		"rate: 5/day, zone: Europe/Paris":                      "only a fixed window of a day or a month",
		"rate: 5/month, zone: Paris":                           `did you mean "Europe/Paris"`,
		"rate: 5/s, by: [ip, ip]":                              "different labels",
		"rate: 5/s, by: [ip, k], overrides: {a: 1/s}":          "2 parts",
		"rate: 5/s, tiers: {by: query.plan, rates: {a: 1/s}}":  "could choose its own tier",
		"rate: 5/s, tiers: {by: header.Host, rates: {a: 1/s}}": "could choose its own tier",
		"rate: 5/s, tiers: {by: plan}":                         "is required",
		"rate: 5/s, cost: 2, tiers: {by: p, rates: {a: 1/s}}":  "no call would pass",
		"rate: 5/s, settle: json.":                             "is not code",
		"rate: 5/s, charge_on: [40]":                           "is not a status",
		"rate: 5/s, warm_up: 1m, settle: code":                 "cannot be refunded",
	} {
		_, err := config.Parse("rules.yaml", []byte("limits: {l: {"+limit+"}}"))
		if err == nil {
			t.Fatalf("%s was accepted", limit)
		}
		contains(t, err.Error(), want)
	}
}

func TestAChargeOnThatCannotMatchIsReported(t *testing.T) {
	const rules = "limits: {l: {rate: 5/h, charge_on: [%s]}}\nguards: {g: {limits: [l]}}"
	story(t, fmt.Sprintf(rules, "401"), func(t *testing.T, r *rig) {
		permit := acquire(t, r.Guard("g"))
		permit.SetStatus(200)
		permit.Done(nil)
		if got := r.guard("g").UnmatchedChargeOn; got != nil {
			t.Errorf("after a call with a status: %q", got)
		}
		passes(r.Guard("g"), 3, succeed)
		got := r.guard("g").UnmatchedChargeOn
		if len(got) != 1 || got[0] != "l" || strings.Count(r.logged(), "charge_on lists statuses") != 1 {
			t.Errorf("the status has %q, and the log:\n%s", got, r.logged())
		}
		r.reload(fmt.Sprintf(rules, "failure"))
		if got := r.guard("g").UnmatchedChargeOn; got != nil {
			t.Errorf("after the rule is put right: %q", got)
		}
	})
}
