package fusebox_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/rules"
)

func TestACallThatOneLimitRefusesSpendsNothingFromTheOthers(t *testing.T) {
	story(t, "{limits: {group: {rate: 10/min}, route: {rate: 3/min}}, guards: {route: {limits: [group, route]}, group: {limits: [group]}}}", func(t *testing.T, r *rig) {
		equal(t, passes(r.Guard("route"), 5, succeed), 3)
		equal(t, passes(r.Guard("group"), 20, succeed), 7)
		equal(t, r.guard("route").LimitedBy["route"], 2)
	})
}

func TestOneGreedyKeyTakesNothingFromTheOthers(t *testing.T) {
	for _, limits := range []string{"a: {rate: 100/s, by: user}, b: {rate: 500/s}", "b: {rate: 100/s, by: user}, a: {rate: 500/s}"} {
		story(t, "{limits: {"+limits+"}, guards: {g: {limits: [a, b]}}}", func(t *testing.T, r *rig) {
			for range 500 {
				passes(r.Guard("g").By("user", "greedy"), 15, succeed)
				for user := range 4 {
					equal(t, passes(r.Guard("g").By("user", strconv.Itoa(user)), 1, succeed), 1)
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
}

func TestConcurrentCallersGetExactlyTheLimit(t *testing.T) {
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log"} {
		story(t, fmt.Sprintf("{limits: {a: {rate: 1000/h, algorithm: %s}, b: {rate: 600/h, by: user}}, guards: {g: {limits: [a, b]}, h: {limits: [b, a]}}}", algorithm), func(t *testing.T, r *rig) {
			var all sync.WaitGroup
			for i := range 8 {
				all.Go(func() { passes(r.Guard([]string{"g", "h"}[i%2]).By("user", strconv.Itoa(i/4)), 500, succeed) })
			}
			all.Wait()
			equal(t, r.guard("g").Outcomes.Success+r.guard("h").Outcomes.Success, 1000)
			equal(t, r.limit("b").Admitted, 1000)
		})
	}
}

func TestARefusalSaysWhenToReturn(t *testing.T) {
	story(t, "{limits: {fixed: {rate: 10/min, algorithm: fixed-window}, small: {rate: 1/s, burst: 3}}, guards: {g: {limits: [fixed]}, both: {limits: [fixed, small]}}}", func(t *testing.T, r *rig) {
		time.Sleep(20 * time.Second)
		equal(t, passes(r.Guard("both"), 5, succeed)+passes(r.Guard("g"), 10, succeed), 10)
		refusal := rejection(t, r.Guard("both").Do(t.Context(), succeed), fusebox.ErrLimited)
		equal(t, refusal.Error(), `fusebox: guard "both": rate limited by "fixed"; retry after 40s`)

		never := r.Guard("both").Cost(4).Do(t.Context(), succeed)
		equal(t, rejection(t, never, fusebox.ErrCost).RetryAfter, 0)
		contains(t, never.Error(), "can never fit", "holds 3")
	})
}

func TestTakeReportsTheQuota(t *testing.T) {
	story(t, "limits: {l: {rate: 10/10s}, none: {rate: 0/s}}", func(t *testing.T, r *rig) {
		take := func(name string, cost int) fusebox.Decision {
			d, err := r.Limiter(name).Take(t.Context(), "k", cost)
			must(t, err)
			return d
		}
		rate := fusebox.Rate{N: 10, Per: 10 * time.Second}
		equal(t, take("l", 7), fusebox.Decision{Allowed: true, Limit: "l", Rate: rate, Remaining: 3, Reset: 7 * time.Second})
		equal(t, take("l", 5), fusebox.Decision{Limit: "l", Rate: rate, Remaining: 3, RetryAfter: 2 * time.Second, Reset: 7 * time.Second})
		equal(t, take("l", 0).Remaining, 3)
		equal(t, take("none", 1).Allowed, false)
		for _, cost := range []int{11, -1} {
			d, err := r.Limiter("l").Take(t.Context(), "k", cost)
			equal(t, errors.Is(err, fusebox.ErrCost) && !d.Allowed, true)
		}
	})
}

func TestAcquireReportsTheTightestQuotaAlsoWhenTheBreakerRefuses(t *testing.T) {
	story(t, "{limits: {wide: {rate: 9/h}, tight: {rate: 3/h}, dry: {rate: 1/h, dry_run: true}}, guards: {g: {limits: [wide, tight, dry], breaker: {consecutive: 1}}}}", func(t *testing.T, r *rig) {
		p := acquire(t, r.Guard("g"))
		p.Done(errDown)
		equal(t, p.Quota().Limit == "tight" && p.Quota().Remaining == 2, true)
		_, err := r.Guard("g").Acquire(t.Context())
		equal(t, rejection(t, err, fusebox.ErrOpen).Quota, p.Quota())
	})
}

func TestALeakyBucketSpacesCallsAndBoundsItsQueue(t *testing.T) {
	story(t, "{limits: {l: {rate: 10/s, algorithm: leaky-bucket, max_wait: 300ms}}, guards: {g: {limits: [l]}}}", func(t *testing.T, r *rig) {
		start, starts := time.Now(), make(chan time.Duration, 10)
		var all sync.WaitGroup
		for range 10 {
			all.Go(func() {
				passes(r.Guard("g"), 1, func(context.Context) error { starts <- time.Since(start); return nil })
			})
		}
		all.Wait()
		equal(t, len(starts), 4)
		for i := range 4 {
			equal(t, <-starts, time.Duration(i)*100*time.Millisecond)
		}
	})
}

func TestWaitQueuesInOrderFailsFastAndGivesBack(t *testing.T) {
	story(t, "limits: {l: {rate: 1/s}}", func(t *testing.T, r *rig) {
		l, start := r.Limiter("l"), time.Now()
		var all sync.WaitGroup
		for i := range 3 {
			all.Go(func() {
				if err := l.Wait(t.Context(), "k", 1); err != nil || time.Since(start) != time.Duration(i)*time.Second {
					t.Errorf("waiter %d: %v after %v", i, err, time.Since(start))
				}
			})
			synctest.Wait()
		}
		hurried, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		equal(t, took(func() { rejection(t, l.Wait(hurried, "k", 1), fusebox.ErrLimited) }), 0)
		fickle, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		matches(t, l.Wait(fickle, "k", 1), context.Canceled)

		must(t, l.Wait(t.Context(), "k", 1))
		equal(t, time.Since(start), 3*time.Second)
		all.Wait()
	})
}

func TestEverySpellingOfAnAddressIsOneKey(t *testing.T) {
	story(t, `
limits:
  l: {rate: 1/h, by: ip, overrides: {10.0.0.0/8: 3/h, 10.6.0.0/16: 0/s, "2001:db8:1::7": 2/h, "::ffff:192.0.2.9": unlimited}}
guards: {g: {limits: [l]}}`, func(t *testing.T, r *rig) {
		for _, c := range []struct {
			ip   string
			want int
		}{
			{"192.0.2.1", 1}, {"::ffff:192.0.2.1", 0}, {"192.0.2.1:4711", 0}, {"::FFFF:C000:201", 0},
			{"2001:db8::1", 1}, {"2001:DB8:0:0:ffff::2%eth0", 0}, {"[2001:db8::3]:80", 0}, {"2001:db8:0:1::1", 1},
			{"10.1.1.1", 3}, {"10.1.1.2", 3}, {"10.6.0.1", 0}, {"2001:db8:1::7", 2}, {"2001:db8:1::8", 1}, {"192.0.2.9", 5},
		} {
			if got := passes(r.Guard("g").By("ip", c.ip), 5, succeed); got != c.want {
				t.Errorf("%s: %d passed, want %d", c.ip, got, c.want)
			}
		}
		equal(t, fmt.Sprint(r.limit("l").MostRefused[:2]), "[{192.0.2.1 19} {2001:db8::/64 14}]")
	})
}

func TestSecretKeysAreShownAndMayBeWrittenAsFingerprints(t *testing.T) {
	const abc = "fp:ba7816bf8f01cfea"
	story(t, `{limits: {l: {rate: 1/h, by: header.X-Key, overrides: {"`+abc+`": 3/h, s3cret: 2/h}}}, guards: {g: {limits: [l]}}}`, func(t *testing.T, r *rig) {
		for key, want := range map[string]int{"abc": 3, "s3cret": 2, abc: 1} { // a fingerprint is no key
			equal(t, passes(r.Guard("g").By("header.x-key", key), 5, succeed), want)
		}
		shown := fmt.Sprint(r.Status(), r.Rules(), r.logged())
		equal(t, strings.Contains(shown, "s3cret") || strings.Contains(shown, "abc "), false)
		contains(t, shown, "{"+abc+" 2}")

		must(t, r.Apply(r.Rules()))
		time.Sleep(time.Hour)
		equal(t, passes(r.Guard("g").By("header.X-Key", "s3cret"), 5, succeed), 2)
	})
}

func TestAMissingKeyIsNoWayRound(t *testing.T) {
	for policy, want := range map[string]int{"": 2, ", missing_key: refuse": 0, ", missing_key: skip": 5} {
		story(t, "{limits: {l: {rate: 2/h, by: user"+policy+"}}, guards: {g: {limits: [l]}}}", func(t *testing.T, r *rig) {
			equal(t, passes(r.Guard("g").By("other", "x"), 5, succeed), want)
			equal(t, strings.Count(r.logged(), "share one counter") == 1, policy == "")
			if refused := int64(5 - want); refused > 0 {
				equal(t, r.limit("l").MostRefused[0], fusebox.KeyCount{Count: refused})
			}
		})
	}
}

func TestAGuardCarriesAnyNumberOfLabels(t *testing.T) {
	story(t, "{limits: {l: {rate: 1/h, by: l7, missing_key: refuse}}, guards: {g: {limits: [l]}}}", func(t *testing.T, r *rig) {
		g := r.Guard("g")
		for i := range 9 {
			g = g.By("l"+strconv.Itoa(i), "x")
		}
		equal(t, passes(g, 3, succeed)+passes(g.By("l7", "y"), 3, succeed)+passes(g, 3, succeed), 2)
	})
}

func TestADryRunLimitCountsAndLetsThrough(t *testing.T) {
	story(t, "{limits: {l: {rate: 2/h, dry_run: true, algorithm: leaky-bucket, max_wait: 30m}, none: {rate: 0/s, dry_run: true}}, guards: {g: {limits: [l, none]}}}", func(t *testing.T, r *rig) {
		equal(t, took(func() { equal(t, passes(r.Guard("g"), 5, succeed), 5) }), 0)
		equal(t, r.Limiter("l").Allow(""), true)
		equal(t, [3]int64{r.limit("l").Admitted, r.limit("l").Refused, r.limit("none").Refused}, [3]int64{2, 4, 5})
	})
}

func TestAFleetLimitWithoutRedisCountsLocallyAndSaysSo(t *testing.T) {
	story(t, "limits: {l: {rate: 1/h, scope: fleet}}", func(t *testing.T, r *rig) {
		equal(t, r.Limiter("l").Allow("") && !r.Limiter("l").Allow(""), true)
		equal(t, r.limit("l").Scope, fusebox.ScopeInstance)
		contains(t, r.logged(), "without Redis")
	})
}

func TestKeysTakeBoundedMemoryThatIsFreedWhenTheyGoQuiet(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	story(t, "limits: {l: {rate: 1/min, max_keys: 200000}}", func(t *testing.T, r *rig) {
		before, long := heap(), strings.Repeat("x", 1<<20)
		for i := range 1_000_000 {
			r.Limiter("l").Allow(strconv.Itoa(i))
		}
		for i := range 100 {
			r.Limiter("l").Allow(long[i/2:]) // half are refused, and remembered by name
		}
		equal(t, r.limit("l").Keys, 200_000)
		equal(t, heap()-before < 12<<20, true)
		time.Sleep(2 * time.Minute)
		equal(t, r.limit("l").Keys, 0)
		equal(t, heap()-before < 1<<20, true)
	})
}

func TestAnOverrideInAnotherPeriodMovesTheBurstTheSameWayAsTheRate(t *testing.T) {
	story(t, `
limits:
  minutes: {rate: 600/min, burst: 20, overrides: {partner: 100/s, double: 1200/min}}
  seconds: {rate: 100/s, burst: 200, overrides: {abuser: 1000/h}}
  plain: {rate: 600/min, overrides: {partner: 100/s}}`, func(t *testing.T, r *rig) {
		burst := func(limit, key string) (n int) {
			for r.Limiter(limit).Allow(key) {
				n++
			}
			return n
		}
		equal(t, burst("minutes", "partner"), 20)
		equal(t, burst("minutes", "double"), 40)
		equal(t, burst("seconds", "abuser"), 200)
		equal(t, burst("plain", "partner"), 100)
	})
}

func TestAnAddressKeepsItsCountWhenRangesComeAndGo(t *testing.T) {
	story(t, "limits: {l: {rate: 3/h, by: ip}}", func(t *testing.T, r *rig) {
		admitted := allowed(r.Limiter("l"), "192.0.2.7", 1) + allowed(r.Limiter("l"), "[::ffff:192.0.2.7]:80", 1)
		r.reload("limits: {l: {rate: 3/h, by: ip, overrides: {10.0.0.0/8: unlimited}}}")
		equal(t, admitted+allowed(r.Limiter("l"), "192.0.2.7", 5), 3)
	})
}

func TestPrefetchIsRefusedWhereBatchesMakeNoSense(t *testing.T) {
	for settings, want := range map[string]string{
		"scope: instance":                         "set scope: fleet",
		"scope: fleet, algorithm: leaky-bucket":   "evenly spaced",
		"scope: fleet, warm_up: 1m":               "evenly spaced",
		"scope: fleet, algorithm: sliding-log":    "use sliding-window",
		"scope: fleet, settle: code":              "each call goes to Redis",
		"scope: fleet, charge_on: [401]":          "each call goes to Redis",
		"scope: fleet, max_wait: 1s, by: k":       "",
		"scope: fleet, algorithm: fixed-window":   "",
		"scope: fleet, algorithm: sliding-window": "",
	} {
		_, err := rules.Parse([]byte("limits: {l: {rate: 1000/s, prefetch: true, " + settings + "}}"))
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "limits.l.prefetch")) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
