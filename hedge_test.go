package fusebox_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

// A closable is a result that must be closed.
type closable struct {
	attempt int64
	closed  atomic.Bool
}

func (c *closable) Close() error { c.closed.Store(true); return nil }

// attemptsOf returns a function whose nth run is the nth of fns, and whose result is n.
func attemptsOf(fns ...func(context.Context) error) func(context.Context) (int64, error) {
	var runs atomic.Int64
	return func(ctx context.Context) (int64, error) {
		n := runs.Add(1)
		return n, fns[n-1](ctx)
	}
}

const hedged = "{limits: {l: {rate: 1000/h}}, guards: {g: {limits: [l], bulkhead: {max: 5}, breaker: {consecutive: 1}, hedge: {after: 50ms}}}}"

func TestTheFirstSuccessWinsAndTheLoserCountsNeitherWay(t *testing.T) {
	story(t, hedged, func(t *testing.T, r *rig) {
		equal(t, took(func() {
			got, err := fusebox.Hedged(t.Context(), r.Guard("g").Idempotent(), attemptsOf(hang, func(context.Context) error {
				equal(t, r.guard("g").Bulkhead.InUse, 2)
				return nil
			}))
			must(t, err)
			equal(t, got, 2)
		}), 50*time.Millisecond)
		synctest.Wait()
		s := r.guard("g")
		equal(t, s.Outcomes, fusebox.Outcomes{Success: 1})
		equal(t, [...]int64{s.Hedges, s.Breaker.Calls, int64(s.Bulkhead.InUse), r.limit("l").Admitted}, [...]int64{1, 1, 0, 2})
	})
}

func TestALosersResultIsClosed(t *testing.T) {
	story(t, hedged, func(t *testing.T, r *rig) {
		results, runs := [2]closable{{attempt: 1}, {attempt: 2}}, new(atomic.Int64)
		got, err := fusebox.Hedged(t.Context(), r.Guard("g").Idempotent(), func(context.Context) (*closable, error) {
			n := runs.Add(1)
			time.Sleep(time.Second)
			return &results[n-1], nil
		})
		must(t, err)
		equal(t, r.guard("g").Bulkhead.InUse, 1)
		time.Sleep(time.Second)
		equal(t, got.attempt == 1 && !got.closed.Load() && results[1].closed.Load(), true)
	})
}

func TestAHedgeMayWinAfterTheFirstFailsAndARetryFollowsWhenBothDo(t *testing.T) {
	story(t, "guards: {g: {retry: {}, hedge: {after: 50ms, budget: 100%}}}", func(t *testing.T, r *rig) {
		g, slowFailure := r.Guard("g").Idempotent(), taking(100*time.Millisecond, errDown)
		got, err := fusebox.Hedged(t.Context(), g, attemptsOf(slowFailure, taking(time.Second, nil)))
		equal(t, fmt.Sprint(got, err), "2 <nil>")
		got, err = fusebox.Hedged(t.Context(), g, attemptsOf(slowFailure, slowFailure, succeed))
		equal(t, fmt.Sprint(got, err), "3 <nil>")
		equal(t, r.guard("g").Outcomes, fusebox.Outcomes{Success: 2})
	})
}

func TestNoHedgeIsMadeWhenThatIsUnsafeOrTheDependencyIsInTrouble(t *testing.T) {
	for name, prepare := range map[string]func(r *rig) fusebox.Guard{
		"not idempotent": func(r *rig) fusebox.Guard { return r.Guard("g") },
		"half-open": func(r *rig) fusebox.Guard {
			passes(r.Guard("g"), 1, fail)
			time.Sleep(time.Minute)
			return r.Guard("g").Idempotent()
		},
		"shedding": func(r *rig) fusebox.Guard {
			var callers sync.WaitGroup
			for range 6 {
				callers.Go(func() { passes(r.Guard("g"), 1, taking(time.Millisecond, nil)) })
			}
			callers.Wait()
			return r.Guard("g").Idempotent()
		},
		"limited": func(r *rig) fusebox.Guard { return r.Guard("g").Idempotent().Cost(600) },
	} {
		story(t, hedged, func(t *testing.T, r *rig) {
			if got, err := fusebox.Hedged(t.Context(), prepare(r), attemptsOf(taking(time.Second, nil), succeed)); got != 1 || err != nil {
				t.Errorf("%s: attempt %d won, with %v", name, got, err)
			}
		})
	}
}

func TestHedgesCutTheTailWithinTheirBudget(t *testing.T) {
	const calls = 5000
	for _, slow := range []float64{0.04, 0.5} {
		story(t, "guards: {g: {hedge: {}}}", func(t *testing.T, r *rig) {
			var mu sync.Mutex
			draw, latencies := rand.New(rand.NewPCG(1, 2)), []time.Duration{}
			for range calls {
				latencies = append(latencies, took(func() {
					fusebox.Hedged(t.Context(), r.Guard("g").Idempotent(), func(ctx context.Context) (int, error) {
						mu.Lock()
						d := time.Duration(8000+draw.IntN(4000)) * time.Microsecond
						if draw.Float64() < slow {
							d *= 15
						}
						mu.Unlock()
						return 0, taking(d, nil)(ctx)
					})
				}))
			}
			within(t, r.guard("g").Hedges, calls*4/100, calls*6/100)
			if slices.Sort(latencies); slow < 0.05 {
				within(t, latencies[calls*99/100], 0, 50*time.Millisecond)
			}
		})
	}
}

func TestAboutOneCallInTwentyIsHedgedUnderExponentialLatency(t *testing.T) {
	const calls = 5000
	story(t, "guards: {g: {hedge: {}}}", func(t *testing.T, r *rig) {
		var mu sync.Mutex
		draw := rand.New(rand.NewPCG(3, 4))
		for range calls {
			fusebox.Hedged(t.Context(), r.Guard("g").Idempotent(), func(ctx context.Context) (int, error) {
				mu.Lock()
				d := time.Duration(draw.ExpFloat64() * float64(10*time.Millisecond))
				mu.Unlock()
				return 0, taking(d, nil)(ctx)
			})
		}
		t.Log(r.guard("g").Hedges)
		within(t, r.guard("g").Hedges, calls*4/100, calls*6/100)
	})
}

func TestAPanicInAHedgedCallGoesOnInTheCaller(t *testing.T) {
	story(t, hedged, func(t *testing.T, r *rig) {
		defer func() {
			equal(t, fmt.Sprint(recover()), "broken")
			synctest.Wait()
			equal(t, r.guard("g").Outcomes, fusebox.Outcomes{Failure: 1})
			equal(t, r.guard("g").Bulkhead.InUse, 0)
		}()
		fusebox.Hedged(t.Context(), r.Guard("g").Idempotent(), attemptsOf(hang, func(context.Context) error { panic("broken") }))
	})
}

func TestAPermitAndItsHedgeGoToDifferentReplicasAndCountAsOneCall(t *testing.T) {
	story(t, "guards: {g: {hedge: {after: 50ms, budget: 100%}}}", func(t *testing.T, r *rig) {
		g := newPool(r, "g", "a", "b")
		for range 20 {
			first := acquire(t, g.Idempotent())
			after, _ := first.HedgeAfter()
			equal(t, after, 50*time.Millisecond)
			second, ok := first.Hedge()
			_, third := first.Hedge()
			equal(t, ok && !third && first.Replica() != second.Replica(), true)
			first.Done(fusebox.Neutral(context.Canceled))
			second.Done(nil)
		}
		equal(t, r.guard("g").Outcomes, fusebox.Outcomes{Success: 20})
		equal(t, r.guard("g").InFlight, 0)
	})
}

func TestALoserIsNotSlowBecauseItsCallerHasMovedOn(t *testing.T) {
	story(t, "guards: {g: {breaker: {slow_after: 20ms}, hedge: {after: 50ms}}}", func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := fusebox.Hedged(ctx, r.Guard("g").Idempotent(), attemptsOf(func(context.Context) error { time.Sleep(time.Second); return errDown }, succeed))
		must(t, err)
		cancel()
		time.Sleep(time.Second)
		s := r.guard("g").Breaker
		equal(t, [...]int64{s.Calls, s.Slow}, [...]int64{1, 0})
	})
}

func TestACallThatIsRetriedGetsOneHedgeAtMost(t *testing.T) {
	story(t, "guards: {g: {retry: {attempts: 3}, hedge: {after: 50ms, budget: 100%}}}", func(t *testing.T, r *rig) {
		_, err := fusebox.Hedged(t.Context(), r.Guard("g").Idempotent(), func(ctx context.Context) (int, error) { return 0, taking(time.Second, errDown)(ctx) })
		matches(t, err, errDown)
		equal(t, r.guard("g").Hedges, 1)
	})
}

func TestAReplicasTrialIsNotHedged(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1}, hedge: {after: 50ms}}}", func(t *testing.T, r *rig) {
		g := newPool(r, "g", "a", "b")
		spread(g, 100, map[string]error{"a": errDown})
		time.Sleep(time.Minute)
		for trial := false; !trial; {
			p := acquire(t, g.Idempotent())
			_, mayHedge := p.HedgeAfter()
			trial = p.Replica() == "a"
			equal(t, mayHedge, !trial)
			p.Done(nil)
		}
	})
}

func TestARetryAvoidsTheReplicaWhereTheHedgeFailed(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 100}, retry: {budget: none}, hedge: {after: 50ms, budget: 100%}}}", func(t *testing.T, r *rig) {
		g := newPool(r, "g", "a", "b", "c")
		for range 20 {
			first := acquire(t, g.Idempotent())
			second, _ := first.Hedge()
			second.Done(errDown)
			third, again := first.Retry(errDown)
			equal(t, again && third.Replica() != first.Replica() && third.Replica() != second.Replica(), true)
			third.Done(nil)
		}
	})
}

func TestALoserThatIsDetachedKeepsItsSlot(t *testing.T) {
	story(t, "guards: {g: {bulkhead: {max: 2, queue: 0}, hedge: {after: 50ms, budget: 100%}}}", func(t *testing.T, r *rig) {
		var running atomic.Int64
		for range 20 {
			slowThenFast := attemptsOf(func(context.Context) error { time.Sleep(time.Hour); return nil }, succeed)
			fusebox.Hedged(t.Context(), r.Guard("g").Idempotent(), fusebox.Detach(func(ctx context.Context) (int64, error) {
				within(t, running.Add(1), 1, 2)
				defer running.Add(-1)
				return slowThenFast(ctx)
			}))
			time.Sleep(2 * time.Second) // the bulkhead is not shedding
		}
		time.Sleep(time.Hour)
		equal(t, r.guard("g").Bulkhead.InUse, 0)
	})
}

func TestLastGoodHedgesAndCountsOneCall(t *testing.T) {
	story(t, hedged, func(t *testing.T, r *rig) {
		g, stock := r.Guard("g").Idempotent(), fusebox.NewLastGood[string, int64](time.Hour, 10)
		got, age, err := stock.Get(t.Context(), g, "lamp", attemptsOf(taking(time.Minute, nil), succeed))
		equal(t, fmt.Sprint(got, age, err), "2 0s <nil>")
		time.Sleep(time.Second)
		got, age, err = stock.Get(t.Context(), g, "lamp", attemptsOf(fail))
		equal(t, fmt.Sprint(got, age, err), "2 1s <nil>")
		equal(t, r.guard("g").Outcomes, fusebox.Outcomes{Success: 1, Failure: 1})
	})
}

func TestHedgesOfNestedCallsDoNotMultiply(t *testing.T) {
	story(t, "guards: {g: {hedge: {after: 50ms, budget: 100%}}}", func(t *testing.T, r *rig) {
		var runs atomic.Int64
		g := r.Guard("g").Idempotent()
		_, err := fusebox.Hedged(t.Context(), g, func(ctx context.Context) (int64, error) {
			return fusebox.Hedged(ctx, g, func(ctx context.Context) (int64, error) {
				return runs.Add(1), taking(time.Second, nil)(ctx)
			})
		})
		must(t, err)
		equal(t, runs.Load(), 2)
	})
}
