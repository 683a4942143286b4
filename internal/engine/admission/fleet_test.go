package admission

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

// A tableStore counts one limit as Redis would, in fake time. The tests of redisstore show that the two agree.
type tableStore struct {
	store.Fleet
	table *limit.Table
	trips atomic.Int64
	down  atomic.Bool
	// restoring, if set, runs during the next Restore that succeeds.
	restoring atomic.Pointer[func()]
}

func (s *tableStore) key(text string) limit.Key { return s.table.Key(fingerprint.Of(text).String()) }

func (s *tableStore) Take(_ context.Context, claims []store.Claim) ([]store.Verdict, error) {
	if s.down.Load() {
		return nil, errors.New("down")
	}
	s.trips.Add(1)
	parts := []limit.Reservation{{Table: s.table, Key: s.key(claims[0].Key), Claim: claims[0].Claim}}
	limit.Take(parts, time.Now().UnixNano())
	return []store.Verdict{s.verdict(&parts[0])}, nil
}

func (s *tableStore) verdict(r *limit.Reservation) store.Verdict {
	return store.Verdict{Verdict: r.Verdict, Spent: s.table.Usage(r.Key, r.Spec, r.At).Spent}
}

func (s *tableStore) look(caller fingerprint.Sum, spec *limit.Spec) store.Verdict {
	r := limit.Reservation{Key: s.table.Key(caller.String()), Claim: limit.Claim{Spec: spec}}
	r.At = time.Now().UnixNano()
	s.table.Look(&r, r.At)
	r.Fits = false
	return s.verdict(&r)
}

func (s *tableStore) GiveBack(claims []store.Claim, verdicts []store.Verdict) {
	r := limit.Reservation{Table: s.table, Key: s.key(claims[0].Key), Claim: claims[0].Claim, Verdict: verdicts[0].Verdict}
	r.Cancel(time.Now().UnixNano())
}

func (s *tableStore) Adjust(_ context.Context, c store.Correction, _ *store.Count) (store.Verdict, error) {
	if s.down.Load() {
		return store.Verdict{}, errors.New("down")
	}
	s.table.Adjust(s.table.Key(c.Caller.String()), "", c.Adjustment, time.Now().UnixNano())
	return s.look(c.Caller, c.Spec), nil
}

func (s *tableStore) Correct(_ context.Context, all []store.Correction) []error {
	errs := make([]error, len(all))
	for i, c := range all {
		k := s.table.Key(c.Caller.String())
		if deferred, ok := c.Deferred(); s.down.Load() {
			errs[i] = errors.New("down")
		} else if ok {
			limit.Take([]limit.Reservation{{Table: s.table, Key: k, Claim: deferred}}, time.Now().UnixNano())
		} else {
			s.table.Adjust(k, "", c.Adjustment, time.Now().UnixNano())
		}
	}
	return errs
}

// Restore has nothing to raise, since this store loses no data.
func (s *tableStore) Restore(_ context.Context, counts []store.Count) []store.Verdict {
	if !s.down.Load() {
		if meanwhile := s.restoring.Swap(nil); meanwhile != nil {
			(*meanwhile)()
		}
	}
	verdicts := make([]store.Verdict, len(counts))
	for i, c := range counts {
		if !s.down.Load() {
			verdicts[i] = s.look(c.Caller, c.Spec)
		}
	}
	return verdicts
}

func (*tableStore) Tier(context.Context, string, string) (int64, error) { return 0, nil }

func (s *tableStore) Reset(_ context.Context, _, key string) error {
	s.table.Reset(s.key(key))
	return nil
}

// A trio is one limit on three instances.
type trio struct {
	redis  *tableStore
	limits [3]*Limit
}

func onThree(t *testing.T, rule Rule, story func(*testing.T, *trio)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &trio{redis: &tableStore{table: limit.NewTable(1e6, func() {})}}
		rule.Name, rule.By, rule.MaxKeys, rule.Burst = "l", "k", 1e6, rule.Rate.N
		for i := range f.limits {
			rule.Fleet = &Fleet{Store: f.redis, Clock: new(clock.New())}
			rule.Fleet.Others.Store(2)
			defer rule.Fleet.Close()
			f.limits[i] = Compile(rule, Overrides{}, NewState(t.Context(), nil, slog.Default()), time.Now().UnixNano())
		}
		story(t, f)
	})
}

func (f *trio) call(instance int, q Request) Reservation {
	q.Limit, q.Key, q.Cost = f.limits[instance], "key", max(q.Cost, 1)
	r, _ := Reserve(context.Background(), time.Now().UnixNano(), []Request{q}, Options{})
	return r
}

func (f *trio) passes(instance, calls int) (admitted int64) {
	for range calls {
		if f.call(instance, Request{}).OK {
			admitted++
		}
	}
	return admitted
}

// load makes calls on each instance at each step, and returns how many passed.
func (f *trio) load(span, step time.Duration, calls int) (admitted int64) {
	for range span / step {
		for i := range f.limits {
			admitted += f.passes(i, calls)
		}
		time.Sleep(step)
	}
	return admitted
}

func (f *trio) spent() int64 {
	synctest.Wait()
	return f.redis.table.Usage(f.redis.key("key"), f.limits[0].latest.spec, time.Now().UnixNano()).Spent
}

func (f *trio) reset(t *testing.T, instance int) {
	t.Helper()
	counters, err := f.limits[instance].Counters("key")
	if err != nil || counters[0].Reset(t.Context()) != nil {
		t.Fatal(err)
	}
}

func between(t *testing.T, what string, got, least, most int64) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s: %d, want from %d to %d", what, got, least, most)
	}
}

func perSecond(n int64) Rate { return Rate{N: n, Per: time.Second} }
func perYear(n int64) Rate   { return Rate{N: n, Per: 365 * 24 * time.Hour} }

func TestAFloodCostsAFewRoundTripsASecond(t *testing.T) {
	onThree(t, Rule{Rate: Rate{N: 5, Per: time.Minute}}, func(t *testing.T, f *trio) {
		between(t, "admitted", f.load(10*time.Second, time.Millisecond, 1), 5, 5)
		between(t, "round trips for 30,000 calls", f.redis.trips.Load(), 1, 5+3*(busyCalls+40))
		time.Sleep(100 * time.Millisecond)
		f.passes(0, 1)
		time.Sleep(100 * time.Millisecond)
		if q := f.call(0, Request{}).Quota; q.RetryAfter != 1800*time.Millisecond || q.Reset != 49800*time.Millisecond {
			t.Errorf("a rejection from memory: %+v", q)
		}
		between(t, "admitted once a permit is back", f.load(1801*time.Millisecond, time.Millisecond, 1), 1, 1)
	})
}

func TestARememberedRejectionYieldsToEveryChange(t *testing.T) {
	rule := Rule{Rate: perYear(20), TierBy: "plan", Tiers: map[string]Rate{"pro": perYear(40)}, Settle: FromCode}
	for name, c := range map[string]struct {
		change func(*testing.T, *trio, [2]*Bill)
		next   Request
	}{
		"a reset here": {change: func(t *testing.T, f *trio, _ [2]*Bill) { t.Helper(); f.reset(t, 0) }},
		"a reset elsewhere": {change: func(t *testing.T, f *trio, _ [2]*Bill) {
			t.Helper()
			f.reset(t, 1)
			time.Sleep(time.Duration(replyLife))
		}},
		"a refund here":      {change: func(_ *testing.T, _ *trio, b [2]*Bill) { b[0].Close(NeverRan, 0) }},
		"a refund elsewhere": {change: func(_ *testing.T, _ *trio, b [2]*Bill) { b[1].Close(NeverRan, 0); time.Sleep(time.Duration(replyLife)) }},
		"an override": {change: func(_ *testing.T, f *trio, _ [2]*Bill) {
			f.limits[0].HoldKey("key", Override{Rate: perYear(30)}, time.Now().UnixNano())
		}},
		"another tier":        {next: Request{Tier: "pro"}},
		"a caller that waits": {next: Request{MaxWait: 1000 * time.Hour}},
	} {
		onThree(t, rule, func(t *testing.T, f *trio) {
			bills := [2]*Bill{f.call(0, Request{}).Bill, f.call(1, Request{}).Bill}
			f.passes(0, 100)
			between(t, "round trips", f.redis.trips.Load(), 20+busyCalls, 20+busyCalls)
			if c.change != nil {
				c.change(t, f, bills)
			}
			if !f.call(0, c.next).OK {
				t.Errorf("still rejected after %s", name)
			}
		})
	}
}

func prefetchingAlgorithms() []string {
	return []string{"token-bucket", "fixed-window", "sliding-window"}
}

func TestASaturatedFleetGetsItsLimitThroughPrefetch(t *testing.T) {
	for _, algorithm := range prefetchingAlgorithms() {
		onThree(t, Rule{Rate: perSecond(3000), Algorithm: algorithm, Prefetch: true}, func(t *testing.T, f *trio) {
			admitted, most := f.load(10*time.Second, time.Millisecond, 4), int64(30_000)
			if algorithm == "token-bucket" {
				most += 3000
			}
			between(t, algorithm, admitted, most*95/100, most)
			between(t, algorithm+", round trips", f.redis.trips.Load(), 1, admitted/10)
		})
	}
}

func TestPrefetchRunsAheadByAtMostATenthOfTheBurst(t *testing.T) {
	for _, algorithm := range prefetchingAlgorithms() {
		for lull := time.Duration(0); lull < 1200*time.Millisecond; lull += 70 * time.Millisecond {
			onThree(t, Rule{Rate: perSecond(3000), Algorithm: algorithm, Prefetch: true}, func(t *testing.T, f *trio) {
				f.load(900*time.Millisecond, 10*time.Millisecond, 7)
				time.Sleep(lull)
				most := 3000 - f.spent() + 300
				if algorithm == "fixed-window" {
					most = min(most, 3000)
				}
				between(t, algorithm+", a burst", f.passes(0, 4000)+f.passes(1, 4000)+f.passes(2, 4000), 0, most)
			})
		}
	}
}

func TestUnusedPermitsGoBack(t *testing.T) {
	for _, algorithm := range prefetchingAlgorithms() {
		onThree(t, Rule{Rate: perYear(30_000), Algorithm: algorithm, Prefetch: true}, func(t *testing.T, f *trio) {
			f.passes(0, busyCalls-1)
			between(t, "spent by a quiet key", f.spent(), busyCalls-1, busyCalls-1)
			f.passes(0, 3000-busyCalls+1)
			between(t, "spent and held", f.spent(), 3001, 4000)
			time.Sleep(time.Duration(replyLife))
			between(t, "spent once the instance is quiet", f.spent(), 3000, 3000)
			f.passes(1, 500)
			f.limits[1].Fleet.Close()
			between(t, "spent once the instance has closed", f.spent(), 3500, 3500)
		})
	}
}

func TestPrefetchedPermitsObeyOtherLimitsAndOverrides(t *testing.T) {
	onThree(t, Rule{Rate: perYear(30_000), Prefetch: true}, func(t *testing.T, f *trio) {
		f.passes(0, 100)
		now := time.Now().UnixNano()
		local := Compile(Rule{Name: "m", Rate: perYear(1), Burst: 1, MaxKeys: 1}, Overrides{}, NewState(t.Context(), nil, slog.Default()), now)
		for range 10 {
			requests := []Request{{Limit: f.limits[0], Key: "key", Cost: 1}, {Limit: local, Cost: 1}}
			_, _ = Reserve(t.Context(), now, requests, Options{})
		}
		between(t, "remaining", f.call(0, Request{}).Quota.Remaining, 29_898, 29_898)
		f.limits[0].Override(Override{Rate: perYear(50)}, now)
		between(t, "admitted at a lower rate", f.passes(0, 100), 0, 0)
	})
}

func TestACallerThatWaitsGetsItsTurnFromAnEmptyPrefetchingLimit(t *testing.T) {
	onThree(t, Rule{Rate: perSecond(1000), Prefetch: true}, func(t *testing.T, f *trio) {
		between(t, "admitted at once", f.passes(0, 2000), 1000, 1000)
		for turn := range int64(100) {
			r := f.call(0, Request{MaxWait: time.Second})
			between(t, "the wait in milliseconds", r.Wait.Milliseconds(), turn+1, turn+1)
		}
	})
}

func TestADecisionFromMemoryAllocatesNothing(t *testing.T) {
	for name, rule := range map[string]Rule{"admission": {Rate: perYear(1e9), Prefetch: true}, "rejection": {Rate: perYear(1)}} {
		onThree(t, rule, func(t *testing.T, f *trio) {
			f.passes(0, 5000)
			trips := f.redis.trips.Load()
			if n := testing.AllocsPerRun(100, func() { f.passes(0, 1) }); n > 0 || f.redis.trips.Load() > trips {
				t.Errorf("%s: %v allocations, and %d round trips", name, n, f.redis.trips.Load()-trips)
			}
		})
	}
}

func TestAFleetLimitIsForeseenWithoutBeingCharged(t *testing.T) {
	onThree(t, Rule{Rate: Rate{N: 9, Per: 9 * time.Second}, OnStoreError: "share"}, func(t *testing.T, f *trio) {
		wantWait := func(cost int64, want time.Duration) {
			t.Helper()
			r, err := Foresee(t.Context(), time.Now().UnixNano(), Request{Limit: f.limits[0], Key: "key", Cost: cost})
			if err != nil || r.OK != (want == 0) || r.Quota.RetryAfter != want {
				t.Fatalf("a cost of %d: got %+v (%v), want a wait of %v", cost, r, err, want)
			}
		}
		f.passes(1, 7)
		wantWait(2, 0)
		wantWait(2, 0)
		wantWait(5, 3*time.Second)

		f.redis.down.Store(true)
		wantWait(1, 3*time.Second) // its third of the two that were left is none
		time.Sleep(9 * time.Second)
		wantWait(3, 0)
		f.passes(0, 3)
		wantWait(1, 3*time.Second)
	})
}
