package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// A quota is the limit l behind the guard g. Calls go to one Box and support's work to another, unless it counts in process.
type quota struct {
	*testing.T
	serving, support *fusebox.Box
}

// alike runs a test in process and on Redis.
func alike(t *testing.T, limit string, test func(q quota)) {
	t.Helper()
	file, err := config.Parse("rules.yaml", []byte("limits: {l: {scope: fleet, "+limit+"}}\nguards: {g: {limits: [l]}}"))
	webtest.Must(t, err)
	t.Run("process", func(t *testing.T) {
		box, err := fusebox.New(file.Rules, &fusebox.Options{Logger: slog.New(slog.DiscardHandler)})
		webtest.Must(t, err)
		defer box.Close()
		test(quota{t, box, box})
	})
	t.Run("redis", func(t *testing.T) {
		url := redistest.Start(t).URL() + longTimeout
		test(quota{t, newBox(t, url, file.Rules), newBox(t, url, file.Rules)})
	})
}

func (q quota) guard(key, plan string) fusebox.Guard {
	return q.serving.Guard("g").By("header.Key", key).By("plan", plan)
}

func (q quota) want(key, want string) {
	q.Helper()
	d, err := q.support.Limiter("l").Peek(q.Context(), key)
	if got := strings.TrimSpace(fmt.Sprintf("%d spent, %d left of %s %s", d.Spent, d.Remaining, d.Rate, d.Tier)); err != nil || got != want {
		q.Errorf("%s: got %q, %v; want %q", key, got, err, want)
	}
}

func (q quota) hold(key, rate string) {
	q.Helper()
	o := fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Key: key}
	webtest.Must(q, o.Rate.UnmarshalText([]byte(rate)))
	o, err := q.support.Override(q.Context(), o)
	webtest.Must(q, err)
	redistest.Eventually(q, "the override arrives", func() bool {
		s := q.serving.Status()
		return strings.Contains(fmt.Sprint(s.Overrides, s.KeyOverrides), fmt.Sprint(o))
	})
}

func (q quota) settle(key string, cost int) {
	q.Helper()
	webtest.Must(q, q.guard(key, "").Do(q.Context(), func(ctx context.Context) error {
		fusebox.Settle(ctx, "l", cost)
		return nil
	}))
}

func TestACustomerKeepsWhatWasSpentAsThePlanChanges(t *testing.T) {
	t.Parallel()
	for _, c := range [][3]string{
		{"", "3/month", "10/month"}, {"algorithm: fixed-window,", "3/3650d", "10/3650d"}, {"", "3/day", "10/day"},
		{"algorithm: sliding-log,", "3/day", "10/day"}, {"algorithm: sliding-window,", "3/day", "10/day"},
	} {
		alike(t, fmt.Sprintf("%s rate: %s, by: header.Key, tiers: {by: plan, rates: {pro: %s, max: unlimited}}", c[0], c[1], c[2]), func(q quota) {
			wantPasses(q.T, 3, 5, pass(q.guard("k", "no such plan")))
			q.want("k", "3 spent, 0 left of "+c[1])
			wantPasses(q.T, 5, 5, pass(q.guard("k", "pro")))
			q.want(fingerprint.Of("k").String(), "8 spent, 2 left of "+c[2]+" pro")
			wantPasses(q.T, 0, 1, pass(q.guard("k", ""))) // a lower tier forgives nothing
			wantPasses(q.T, 2, 9, pass(q.guard("k", "pro")))
			wantPasses(q.T, 20, 20, pass(q.guard("k", "max")))
		})
	}
}

func TestSupportResetsAndBansOneKey(t *testing.T) {
	t.Parallel()
	alike(t, "rate: 2/day, by: header.Key", func(q quota) {
		wantPasses(q.T, 2, 3, pass(q.guard("secret", "")))
		wantPasses(q.T, 2, 3, pass(q.guard("other", "")))
		webtest.Must(q, q.support.Limiter("l").Reset(q.Context(), fingerprint.Of("secret").String()))
		q.want("secret", "0 spent, 2 left of 2/day")
		q.want("other", "2 spent, 0 left of 2/day")
		events, err := q.support.Journal(q.Context(), "l", 1)
		if err != nil || len(events) != 1 || events[0].Key != fingerprint.Of("secret").String() || !strings.HasPrefix(events[0].Cause, "count reset") {
			q.Errorf("the journal has %+v, %v", events, err)
		}
		q.hold("secret", "0/s")
		_, err = q.guard("secret", "").Acquire(q.Context())
		if r, ok := errors.AsType[*fusebox.Rejection](err); !ok || r.RetryAfter < 50*time.Minute {
			q.Errorf("a ban of an hour gave %v", err)
		}
		wantPasses(q.T, 2, 3, pass(q.guard("third", "")))
	})
}

func TestAKeyThatIsBannedOrUnlimitedStillShowsWhatItSpent(t *testing.T) {
	t.Parallel()
	alike(t, "rate: 2/day, by: header.Key, tiers: {by: plan, rates: {pro: 9/day}}, overrides: {listed: 7/day}", func(q quota) {
		for key, c := range map[string]struct {
			plan  string
			calls int
		}{"free": {"", 2}, "paying": {"pro", 8}, "listed": {"", 6}} {
			wantPasses(q.T, c.calls, c.calls, pass(q.guard(key, c.plan)))
			q.hold(key, "0/s")
			q.want(key, fmt.Sprintf("%d spent, 0 left of 0/s", c.calls))
			q.want(fingerprint.Of(key).String(), fmt.Sprintf("%d spent, 0 left of 0/s", c.calls))
			q.hold(key, "unlimited")
			q.want(key, fmt.Sprintf("%d spent, %d left of unlimited", c.calls, math.MaxInt64))
		}
	})
}

func TestAnOverrideAtWhichNoCallFitsIsAnError(t *testing.T) {
	t.Parallel()
	alike(t, "rate: 40000/h, by: header.Key, cost: 4000", func(q quota) {
		for _, key := range []string{"", "k"} {
			_, err := q.support.Override(q.Context(), fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Key: key, Rate: fusebox.Rate{N: 3999, Per: time.Hour}})
			if err == nil || !strings.Contains(err.Error(), "each call costs 4000") {
				q.Errorf("for the key %q: %v", key, err)
			}
			q.hold(key, "4000/h")
			q.hold(key, "0/s")
		}
	})
}

func TestAResetWithoutAKeySaysWhoseCountItWas(t *testing.T) {
	t.Parallel()
	alike(t, "rate: 2/day, by: header.Key", func(q quota) {
		webtest.Must(q, q.support.Limiter("l").Reset(q.Context(), ""))
		if events, err := q.support.Journal(q.Context(), "l", 1); err != nil || len(events) != 1 || !strings.Contains(events[0].Cause, "calls that have no header.Key") {
			q.Errorf("the journal has %+v, %v", events, err)
		}
	})
}

func TestAKeyStillOwesWhatItSpentOnceItsOverrideEnds(t *testing.T) {
	t.Parallel()
	for _, c := range [][2]string{{"10/month", "1/µs"}, {"10/day", "1/day"}} {
		alike(t, "by: header.Key, rate: "+c[0], func(q quota) {
			wantPasses(q.T, 8, 8, pass(q.guard("k", "")))
			q.hold("k", c[1])
			left := 2
			if pass(q.guard("k", ""))() {
				left--
			}
			webtest.Must(q, q.serving.Undo(q.Context(), fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Key: "k"}))
			wantPasses(q.T, left, 9, pass(q.guard("k", "")))
		})
	}
}

func TestAKeysRateIsTheFirstThatApplies(t *testing.T) {
	t.Parallel()
	alike(t, "rate: 1/day, by: header.Key, overrides: {held: 4/day, listed: 4/day}, tiers: {by: plan, rates: {pro: 3/day}}", func(q quota) {
		q.hold("", "2/day")
		q.hold("held", "5/day")
		for key, want := range map[string]int{"held": 5, "listed": 4, "tier": 3} {
			wantPasses(q.T, want, 9, pass(q.guard(key, "pro")))
		}
		wantPasses(q.T, 2, 9, pass(q.guard("plain", "")))
		q.want(fingerprint.Of("listed").String(), "4 spent, 0 left of 4/day")
	})
}

func TestAddressesAreHeldAndResetByRange(t *testing.T) {
	t.Parallel()
	alike(t, "rate: 2/day, by: ip, overrides: {10.1.1.1: 5/day}", func(q quota) {
		from := func(ip string) func() bool { return pass(q.serving.Guard("g").By("ip", ip)) }
		q.hold("10.0.0.0/8", "0/s")
		wantPasses(q.T, 0, 3, from("10.1.1.1"))
		wantPasses(q.T, 2, 3, from("192.0.2.7"))
		wantPasses(q.T, 2, 3, from("2001:db8::1"))
		q.want("2001:DB8::2", "2 spent, 0 left of 2/day")
		webtest.Must(q, q.support.Limiter("l").Reset(q.Context(), "192.0.2.0/28"))
		webtest.Must(q, q.support.Limiter("l").Reset(q.Context(), "2001:db8::/64"))
		wantPasses(q.T, 2, 3, from("192.0.2.7"))
		q.hold("2001:db8::1", "1/day")
		wantPasses(q.T, 1, 3, from("2001:db8::9"))
		for _, key := range []string{"10.0.0.0/8", "nonsense"} {
			if q.support.Limiter("l").Reset(q.Context(), key) == nil {
				q.Errorf("%s was reset", key)
			}
		}
	})
}

func TestACompoundKeyCountsEachCombination(t *testing.T) {
	t.Parallel()
	alike(t, `rate: 1/day, by: [header.Key, plan], missing_key: refuse, overrides: {"vip, x": 3/day}`, func(q quota) {
		wantPasses(q.T, 1, 2, pass(q.guard("a,b", "c")))
		wantPasses(q.T, 1, 2, pass(q.guard("a", "b,c")))
		wantPasses(q.T, 1, 2, pass(q.guard("a%2Cb", "c")))
		wantPasses(q.T, 0, 2, pass(q.guard("a", "")))
		wantPasses(q.T, 3, 4, pass(q.guard("vip", "x")))
		q.want("a%2cb, c", "1 spent, 0 left of 1/day")
		q.want(fingerprint.Of("a,b%2Cc").String(), "1 spent, 0 left of 1/day")
		if _, err := q.support.Limiter("l").Peek(q.Context(), "a"); err == nil || !strings.Contains(err.Error(), "2 parts") {
			q.Errorf("half a key gave %v", err)
		}
	})
}

func TestSettlingRefundsAndChargesIntoBoundedDebt(t *testing.T) {
	t.Parallel()
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window", "sliding-log"} {
		alike(t, "rate: 100/3650d, by: header.Key, cost: 40, settle: code, algorithm: "+algorithm, func(q quota) {
			for cost, want := range map[int]string{
				0: "0 spent, 100", 5: "5 spent, 95", -1: "40 spent, 60", math.MinInt: "40 spent, 60", 150: "150 spent, 0", math.MaxInt: "400 spent, 0",
			} {
				q.settle(fmt.Sprint(cost), cost)
				q.want(fmt.Sprint(cost), want+" left of 100/3650d")
			}
			wantPasses(q.T, 0, 1, pass(q.guard("150", "")))
			wantPasses(q.T, 2, 3, pass(q.guard("no figure", "")))
		})
	}
}

func TestAHundredWrongPasswordsAtOnceGetFiveTries(t *testing.T) {
	t.Parallel()
	alike(t, "rate: 5/day, by: header.Key, charge_on: [401, 403]", func(q quota) {
		logIn := func(user string, status int) bool {
			p, err := q.guard(user, "").Acquire(q.Context())
			p.SetStatus(status)
			p.Done(nil)
			return err == nil
		}
		tries := make(chan bool, 100)
		var guessers sync.WaitGroup
		for range 100 {
			guessers.Go(func() { tries <- logIn("victim", 401) })
		}
		guessers.Wait()
		wantPasses(q.T, 5, 100, func() bool { return <-tries })
		wantPasses(q.T, 20, 20, func() bool { return logIn("owner", 200) })
		q.want("owner", "0 spent, 5 left of 5/day")
	})
}
