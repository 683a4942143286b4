package fusebox_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

func sleepFor(d time.Duration) func(context.Context) error {
	return func(context.Context) error { time.Sleep(d); return nil }
}

// offerCalls starts a call at each interval for the given time, and returns the share that succeeded.
func offerCalls(ctx context.Context, g fusebox.Guard, every, lasting time.Duration, fn func(context.Context) error) float64 {
	var served atomic.Int64
	var calls sync.WaitGroup
	for range lasting / every {
		calls.Go(func() {
			if g.Do(ctx, fn) == nil {
				served.Add(1)
			}
		})
		time.Sleep(every)
	}
	calls.Wait()
	return float64(served.Load()) / float64(lasting/every)
}

func TestKeysShareTheSlotsMaxMinFairly(t *testing.T) {
	story(t, `guards: {db: {bulkhead: {max: 9, by: tenant, queue: 100}}}`, func(t *testing.T, r *rig) {
		ctx, stop := context.WithCancel(t.Context())
		var mu sync.Mutex
		running := map[string]int{}
		var callers sync.WaitGroup
		for tenant, workers := range map[string]int{"small": 1, "large": 10, "huge": 50} {
			for range workers {
				callers.Go(func() {
					for ctx.Err() == nil {
						_ = r.Guard("db").By("tenant", tenant).Do(ctx, func(context.Context) error {
							time.Sleep(10 * time.Millisecond)
							mu.Lock()
							defer mu.Unlock()
							running[tenant]++
							return nil
						})
					}
				})
			}
		}
		time.Sleep(time.Second)
		equal(t, r.guard("db").Bulkhead.Keys, 3)
		stop()
		callers.Wait()
		if running["small"] < 50 || running["large"] < 390 || running["huge"] < 390 {
			t.Errorf("of 900 calls, the tenants made %v", running)
		}
		equal(t, r.guard("db").Bulkhead, fusebox.BulkheadStatus{Max: 9, By: "tenant"})
	})
}

func TestATenantWithSlowCallsLeavesRoomForTheOthers(t *testing.T) {
	story(t, `guards: {db: {bulkhead: {max: 10, by: tenant}}}`, func(t *testing.T, r *rig) {
		var slow sync.WaitGroup
		slow.Go(func() {
			offerCalls(t.Context(), r.Guard("db").By("tenant", "slow"), 50*time.Millisecond, 20*time.Second, sleepFor(2*time.Second))
		})
		time.Sleep(3 * time.Second)
		equal(t, r.guard("db").Bulkhead.InUse, 10) // a lone key may use them all
		equal(t, offerCalls(t.Context(), r.Guard("db").By("tenant", "quick"), 20*time.Millisecond, 10*time.Second, sleepFor(20*time.Millisecond)), 1)
		slow.Wait()
	})
}

func TestAFullQueueShedsTheKeyThatHoldsMostAndListsItsFingerprint(t *testing.T) {
	story(t, `guards: {db: {bulkhead: {max: 1, queue: 3, by: header.X-API-Key}}}`, func(t *testing.T, r *rig) {
		with := func(key string) fusebox.Guard { return r.Guard("db").By("header.X-API-Key", key) }
		held := acquire(t, with("secret"))
		results := make(chan error, 4)
		for _, key := range []string{"secret", "secret", "secret", "other"} {
			go func() { results <- with(key).Do(t.Context(), succeed) }()
			synctest.Wait()
		}
		rejection(t, <-results, fusebox.ErrFull)
		rejection(t, with("secret").Do(t.Context(), succeed), fusebox.ErrFull)
		equal(t, fmt.Sprint(r.guard("db").MostShed), fmt.Sprint([]fusebox.KeyCount{{Key: fingerprint.Of("secret").String(), Count: 2}}))
		held.Done(nil)
		for range 3 {
			must(t, <-results)
		}
	})
}

func TestPriorityComesBeforeFairness(t *testing.T) {
	story(t, `guards: {db: {bulkhead: {max: 2, queue: 1, by: tenant}}}`, func(t *testing.T, r *rig) {
		big := r.Guard("db").By("tenant", "big")
		first, second := acquire(t, big), acquire(t, big)
		small, urgent := make(chan error, 1), make(chan error, 1)
		go func() { small <- r.Guard("db").By("tenant", "small").Do(t.Context(), succeed) }()
		synctest.Wait()
		go func() { urgent <- big.Do(fusebox.WithPriority(t.Context(), fusebox.Critical), succeed) }()
		rejection(t, <-small, fusebox.ErrFull)
		first.Done(nil)
		second.Done(nil)
		must(t, <-urgent)
	})
}

func TestACallOverItsKeysCapIsLimitedAndIsNotShedding(t *testing.T) {
	story(t, `guards: {db: {bulkhead: {max: auto, by: tenant, max_per_key: 2}}}`, func(t *testing.T, r *rig) {
		a := r.Guard("db").By("tenant", "a")
		first, second := acquire(t, a), acquire(t, a)
		began := time.Now()
		equal(t, rejection(t, a.Do(t.Context(), succeed), fusebox.ErrLimited).Rule, "max_per_key")
		equal(t, time.Since(began), 0)
		must(t, r.Guard("db").By("tenant", "b").Do(t.Context(), succeed))
		s := r.guard("db")
		equal(t, s.Bulkhead.Shedding, false)
		equal(t, s.Outcomes, fusebox.Outcomes{Success: 1, Limited: 1})
		equal(t, s.LimitedBy["max_per_key"], 1)
		equal(t, fmt.Sprint(s.MostLimited, s.MostShed), "[{a 1}] []")
		first.Done(nil)
		must(t, a.Do(t.Context(), succeed))
		second.Done(nil)
	})
}

func TestMaxWaitCoversTheCapAndTheSlotTogether(t *testing.T) {
	story(t, `guards: {db: {bulkhead: {max: 1, by: tenant, max_per_key: 1, max_wait: 10s}}}`, func(t *testing.T, r *rig) {
		a, b := r.Guard("db").By("tenant", "a"), r.Guard("db").By("tenant", "b")
		held, began := acquire(t, a), time.Now()
		rejection(t, a.Do(t.Context(), succeed), fusebox.ErrLimited)
		equal(t, time.Since(began), 10*time.Second)

		var other sync.WaitGroup
		other.Go(func() { must(t, b.Do(t.Context(), sleepFor(time.Minute))) })
		time.AfterFunc(4*time.Second, func() { held.Done(nil) })
		err := a.Do(t.Context(), succeed)
		rejection(t, err, fusebox.ErrFull)
		equal(t, errors.Is(err, context.DeadlineExceeded), false)
		equal(t, time.Since(began), 20*time.Second)
		other.Wait()
		must(t, a.Do(t.Context(), succeed))
	})
}

func TestAReloadChangesTheCapOfCallsInFlight(t *testing.T) {
	const rules = `guards: {db: {bulkhead: {max: 9, by: tenant, max_per_key: %d}}}`
	story(t, fmt.Sprintf(rules, 1), func(t *testing.T, r *rig) {
		a := r.Guard("db").By("tenant", "a")
		defer acquire(t, a).Done(nil)
		r.reload(fmt.Sprintf(rules, 2))
		defer acquire(t, a).Done(nil)
		rejection(t, a.Do(t.Context(), succeed), fusebox.ErrLimited)
		r.reload(`guards: {db: {bulkhead: {max: 9}}}`)
		must(t, a.Do(t.Context(), succeed))
	})
}

func TestAnEstablishedStreamStillCountsAgainstItsKeysCap(t *testing.T) {
	story(t, `guards: {db: {bulkhead: {max: auto, by: tenant, max_per_key: 1}}}`, func(t *testing.T, r *rig) {
		stream := acquire(t, r.Guard("db"))
		stream.Established()
		rejection(t, r.Guard("db").Do(t.Context(), succeed), fusebox.ErrLimited)
		stream.Done(nil)
		must(t, r.Guard("db").Do(t.Context(), succeed))
	})
}

func TestNestedCallsPassAKeyedBulkheadThatTheOuterOnesFill(t *testing.T) {
	for _, rule := range []string{"max: 1", "max: 1, max_per_key: 1", "max: 9, max_per_key: 2, max_wait: 1h", "max: auto, max_per_key: 1, max_wait: 1h"} {
		for _, inner := range []string{"a", "b"} {
			story(t, `guards: {db: {bulkhead: {by: tenant, `+rule+`}}}`, func(t *testing.T, r *rig) {
				began := time.Now()
				var calls sync.WaitGroup
				for range 1 + 3*strings.Count(rule, "max_wait") {
					calls.Go(func() {
						must(t, r.Guard("db").By("tenant", "a").Do(t.Context(), func(ctx context.Context) error {
							time.Sleep(time.Millisecond)
							return r.Guard("db").By("tenant", inner).Do(ctx, sleepFor(time.Millisecond))
						}))
					})
				}
				if calls.Wait(); time.Since(began) > 8*time.Millisecond {
					t.Errorf("%s: the calls took %v", rule, time.Since(began))
				}
				equal(t, r.guard("db").Bulkhead.Keys, 0)
			})
		}
	}
}

func TestACallBelowItsKeysCapAllocatesNothing(t *testing.T) {
	r := newRig(t, `guards: {db: {bulkhead: {max: 9, by: tenant, max_per_key: 2}}}`, fusebox.Options{})
	equal(t, testing.AllocsPerRun(100, func() { must(t, r.Guard("db").By("tenant", "a").Do(t.Context(), succeed)) }), 0)
}

func BenchmarkACallBelowItsKeysCap(b *testing.B) {
	rule := fusebox.Bulkhead{Max: 100, By: "tenant", MaxPerKey: 10}
	g, err := fusebox.NewGuard("db", fusebox.Policy{Bulkhead: &rule}, quiet())
	if err != nil {
		b.Fatal(err)
	}
	g = g.By("tenant", "a")
	b.ReportAllocs()
	for b.Loop() {
		if err := g.Do(b.Context(), succeed); err != nil {
			b.Fatal(err)
		}
	}
}

func TestAnInnerCallCannotBorrowItsWayPastAnotherKeysCap(t *testing.T) {
	story(t, `guards: {db: {bulkhead: {max: 2, by: tenant, max_per_key: 1}}}`, func(t *testing.T, r *rig) {
		b := r.Guard("db").By("tenant", "b")
		defer acquire(t, b).Done(nil)
		matches(t, r.Guard("db").By("tenant", "a").Do(t.Context(), func(ctx context.Context) error { return b.Do(ctx, succeed) }), fusebox.ErrLimited)
	})
}

func TestAFleetCapWithoutRedisCountsInTheInstanceAndSaysSo(t *testing.T) {
	story(t, `guards: {db: {bulkhead: {max: 2, by: tenant, max_per_key: 1, per_key_scope: fleet}}}`, func(t *testing.T, r *rig) {
		defer acquire(t, r.Guard("db")).Done(nil)
		rejection(t, r.Guard("db").Do(t.Context(), succeed), fusebox.ErrLimited)
		equal(t, r.guard("db").Bulkhead.PerKeyScope, fusebox.ScopeInstance)
		equal(t, strings.Count(r.logged(), "without Redis"), 1)
	})
}

// rejectsItsExcess is a dependency of 20 workers and 20 ms, with no queue.
func rejectsItsExcess() func(context.Context) error {
	workers := make(chan struct{}, 20)
	return func(context.Context) error {
		select {
		case workers <- struct{}{}:
			time.Sleep(20 * time.Millisecond)
			<-workers
			return nil
		default:
			time.Sleep(time.Millisecond / 2)
			return fusebox.Overloaded(errDown)
		}
	}
}

func TestAutoReadsFastRejectionsAsOverload(t *testing.T) {
	for _, breaker := range []string{"", ", breaker: {}"} {
		story(t, `guards: {db: {bulkhead: {max: auto}`+breaker+`}}`, func(t *testing.T, r *rig) {
			fn := rejectsItsExcess()
			var low sync.WaitGroup
			low.Go(func() {
				offerCalls(fusebox.WithPriority(t.Context(), fusebox.Low), r.Guard("db"), 370*time.Microsecond, 4*time.Second, fn)
			})
			time.Sleep(time.Second)
			if served := offerCalls(fusebox.WithPriority(t.Context(), fusebox.Critical), r.Guard("db"), 3333*time.Microsecond, 3*time.Second, fn); served < 0.95 {
				t.Errorf("with %q, %.3f of critical calls were served", breaker, served)
			}
			low.Wait()
			equal(t, r.moves(fusebox.KindBreaker), "")
		})
	}
}

func TestAnOutageOfRejectionsStillOpensTheBreaker(t *testing.T) {
	for _, every := range []int64{1, 5} {
		story(t, `guards: {db: {bulkhead: {max: auto}, breaker: {window: 1s, open_for: 1m}}}`, func(t *testing.T, r *rig) {
			offerCalls(t.Context(), r.Guard("db"), 2*time.Millisecond, time.Second, sleepFor(20*time.Millisecond))
			var calls atomic.Int64
			offerCalls(t.Context(), r.Guard("db"), 2*time.Millisecond, 3*time.Second, func(ctx context.Context) error {
				if every > 1 && calls.Add(1)%every == 0 {
					return sleepFor(20 * time.Millisecond)(ctx)
				}
				return fusebox.Overloaded(errDown)
			})
			equal(t, r.moves(fusebox.KindBreaker), "open")
		})
	}
}
