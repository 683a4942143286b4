package fusebox_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

// An errgroup cancels with its first error as the cause, which may be a sibling's timeout.
func TestACancellationCausedByATimeoutElsewhereIsStillACancellation(t *testing.T) {
	story(t, `guards: {outer: {timeout: 1m}, inner: {timeout: 1m, breaker: {consecutive: 1}}}`, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Second, func() { cancel(fusebox.ErrTimeout) })
		err := r.Guard("outer").Do(ctx, func(ctx context.Context) error { return r.Guard("inner").Do(ctx, hang) })
		matches(t, err, context.Canceled)
		equal(t, r.guard("inner").Outcomes, fusebox.Outcomes{Neutral: 1})
	})
}

func TestAnOuterTimeoutIsADeadlineForAnInnerGuard(t *testing.T) {
	story(t, `guards: {outer: {timeout: 1s}, inner: {timeout: 1m}}`, func(t *testing.T, r *rig) {
		err := r.Guard("outer").Do(t.Context(), func(ctx context.Context) error {
			err := r.Guard("inner").Do(ctx, hang)
			matches(t, err, context.DeadlineExceeded)
			return err
		})
		matches(t, err, fusebox.ErrTimeout)
		equal(t, r.guard("inner").Outcomes, fusebox.Outcomes{Failure: 1})
	})
}

func TestUnsentFromClassifySpeaksOnlyToTheInnermostGuard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, `guards: {checkout: {retry: {}}, stock: {retry: {}}}`, fusebox.Options{Classify: func(err error) error {
			if errors.Is(err, errDown) {
				return fusebox.Unsent(err)
			}
			return err
		}})
		payments, lookups := 0, 0
		err := r.Guard("checkout").Do(t.Context(), func(ctx context.Context) error {
			payments++
			return r.Guard("stock").Do(ctx, func(context.Context) error { lookups++; return errDown })
		})
		matches(t, err, errDown)
		equal(t, payments, 1)
		equal(t, lookups, 3)
	})
}

func TestACallerThatHasLeftGetsNoFallbackFromASwitchThatIsOff(t *testing.T) {
	story(t, `{switches: {s: {state: off}}, guards: {g: {switch: s}}}`, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := fusebox.GetOr(ctx, r.Guard("g"), func(context.Context) (int, error) { return 1, nil },
			func(context.Context, error) (int, error) { return 2, nil })
		matches(t, err, context.Canceled)
		equal(t, r.guard("g").Fallbacks, 0)
	})
}

func TestWorkThatOutlivesARemoteDeadlineDoesNotPassASwitchThatIsOff(t *testing.T) {
	story(t, `{switches: {s: {state: off}}, guards: {g: {switch: s}}}`, func(t *testing.T, r *rig) {
		ctx, cancel := context.WithTimeout(t.Context(), 0)
		defer cancel()
		err := r.Guard("g").Do(context.WithoutCancel(fusebox.WithRemoteDeadline(ctx)), succeed)
		matches(t, err, context.DeadlineExceeded)
	})
}

// twice passes through g, and inside that through g again.
func twice(ctx context.Context, g fusebox.Guard, fn func(context.Context) error) error {
	return g.Do(ctx, func(ctx context.Context) error { return g.Do(ctx, fn) })
}

func TestABreakerRecoversThoughEachCallPassesItTwice(t *testing.T) {
	for name, call := range map[string]func(context.Context, fusebox.Guard) error{
		"with its context": func(ctx context.Context, g fusebox.Guard) error { return twice(ctx, g, succeed) },
		"with another context": func(ctx context.Context, g fusebox.Guard) error {
			return g.Do(ctx, func(context.Context) error { return g.Do(context.Background(), succeed) })
		},
		"hiding the inner error": func(ctx context.Context, g fusebox.Guard) error {
			return g.Do(ctx, func(ctx context.Context) error {
				if g.Do(ctx, succeed) != nil {
					return errDown
				}
				return nil
			})
		},
	} {
		story(t, `guards: {g: {breaker: {consecutive: 1}}}`, func(t *testing.T, r *rig) {
			passes(r.Guard("g"), 1, fail)
			time.Sleep(time.Minute)
			call(t.Context(), r.Guard("g"))
			if err := call(t.Context(), r.Guard("g")); err != nil || r.moves(fusebox.KindBreaker) != "open half-open closed" {
				t.Errorf("%s: %v, after %s", name, err, r.moves(fusebox.KindBreaker))
			}
		})
	}
}

func TestATrialsContextAdmitsNothingOnceTheTrialIsOver(t *testing.T) {
	story(t, `guards: {g: {breaker: {consecutive: 1}}}`, func(t *testing.T, r *rig) {
		g := r.Guard("g")
		passes(g, 1, fail)
		time.Sleep(time.Minute)
		trial := acquire(t, g)
		trial.Done(errDown)
		rejection(t, g.Do(trial.Context(), succeed), fusebox.ErrOpen)
	})
}

func TestCallsThatPassABulkheadTwiceNeitherDeadlockNorExceedIt(t *testing.T) {
	for _, max := range []int64{1, 3} {
		story(t, fmt.Sprintf(`guards: {g: {bulkhead: {max: %d, queue: 1000}}}`, max), func(t *testing.T, r *rig) {
			var running, done atomic.Int64
			work := func(context.Context) error {
				if running.Add(1) > max {
					t.Errorf("more than %d ran at once", max)
				}
				time.Sleep(time.Millisecond)
				running.Add(-1)
				done.Add(1)
				return nil
			}
			g := r.Guard("g")
			var callers sync.WaitGroup
			for range 20 {
				callers.Go(func() {
					g.Do(t.Context(), func(ctx context.Context) error {
						time.Sleep(time.Millisecond) // the outer calls take every slot
						var inner sync.WaitGroup
						for range 3 {
							inner.Go(func() { twice(ctx, g, work) })
						}
						inner.Wait()
						return nil
					})
				})
			}
			callers.Wait()
			equal(t, done.Load(), 60)
			equal(t, r.guard("g").Bulkhead.InUse, 0)
		})
	}
}

func TestInnerCallsPassAfterAReloadLowersTheLimitToWhatTheOuterOnesHold(t *testing.T) {
	for _, rule := range []string{"max: %d, queue: 100", "max: 99, by: tenant, max_per_key: %d, max_wait: 1h"} {
		for _, lowered := range []int{1, 2} {
			rules := "guards: {g: {bulkhead: {" + rule + "}}}"
			story(t, fmt.Sprintf(rules, 10), func(t *testing.T, r *rig) {
				g := r.Guard("g").By("tenant", "a")
				var callers sync.WaitGroup
				for range 2 {
					callers.Go(func() {
						must(t, g.Do(t.Context(), func(ctx context.Context) error {
							time.Sleep(time.Second)
							return twice(ctx, g, sleepFor(time.Millisecond))
						}))
					})
				}
				synctest.Wait()
				r.reload(fmt.Sprintf(rules, lowered))
				within(t, took(callers.Wait), time.Second, 1500*time.Millisecond)
				equal(t, r.guard("g").Bulkhead.InUse, 0)
			})
		}
	}
}

func TestNestedCallsAllEndWhateverReloadsDoToTheLimits(t *testing.T) {
	const highest = 12
	anyRules := func(draw *rand.Rand) string {
		perKey := oneOf(draw, "", fmt.Sprint(", by: tenant, max_per_key: ", 1+draw.IntN(highest)))
		const rules = "guards: {g: {bulkhead: {max: %d, queue: 1000, max_wait: 1h%s}}}"
		return fmt.Sprintf(rules, 1+draw.IntN(highest), perKey)
	}
	for seed := range uint64(30) {
		draw := rand.New(rand.NewPCG(seed, 0))
		story(t, anyRules(draw), func(t *testing.T, r *rig) {
			var running atomic.Int64
			work := func(context.Context) error {
				if running.Add(1) > highest {
					t.Errorf("seed %d: more calls ran than any limit allowed", seed)
				}
				defer running.Add(-1)
				time.Sleep(5 * time.Millisecond)
				return nil
			}
			var callers sync.WaitGroup
			for range 60 {
				if draw.IntN(8) == 0 {
					r.reload(anyRules(draw))
				}
				g := r.Guard("g").By("tenant", oneOf(draw, "a", "b"))
				delay, innerCalls := millis(draw, 0, 20, 500), draw.IntN(4)
				callers.Go(func() {
					must(t, g.Do(t.Context(), func(ctx context.Context) error {
						time.Sleep(delay)
						var inner sync.WaitGroup
						for range innerCalls {
							inner.Go(func() { must(t, twice(ctx, g, work)) })
						}
						inner.Wait()
						return nil
					}))
				})
				time.Sleep(millis(draw, 0, 10, 200))
			}
			callers.Wait()
			s := r.guard("g").Bulkhead
			equal(t, [...]int{s.InUse, s.Queued, s.Keys}, [3]int{})
		})
	}
}

func TestNestedCallsAllEndThroughAReloadToOrFromAnAutomaticLimit(t *testing.T) {
	forms := []string{
		"max: auto", "max: auto, by: tenant, max_per_key: 1, max_wait: 1h",
		"max: 10, queue: 100", "max: 1, queue: 100, by: tenant",
	}
	for _, before := range forms {
		for _, after := range forms {
			story(t, "guards: {g: {bulkhead: {"+before+"}}}", func(t *testing.T, r *rig) {
				g := r.Guard("g").By("tenant", "a")
				var callers sync.WaitGroup
				for range 12 {
					callers.Go(func() {
						must(t, g.Do(t.Context(), func(ctx context.Context) error {
							time.Sleep(time.Second)
							return twice(ctx, g, taking(time.Second, nil))
						}))
					})
				}
				time.Sleep(500 * time.Millisecond)
				r.reload("guards: {g: {bulkhead: {" + after + "}}}")
				callers.Wait()
				equal(t, r.guard("g").Bulkhead.InUse, 0)
			})
		}
	}
}

func TestOnlyOneCallRunsPastALoweredLimitAndOnlyWhileTheOldCallsFillIt(t *testing.T) {
	story(t, "guards: {g: {bulkhead: {max: 10, queue: 100}}}", func(t *testing.T, r *rig) {
		g := r.Guard("g")
		first, second := acquire(t, g), acquire(t, g)
		r.reload("guards: {g: {bulkhead: {max: 2, queue: 100}}}")
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() { must(t, g.Do(t.Context(), sleepFor(time.Minute))) })
		}
		inUseLater := func() int {
			time.Sleep(90 * time.Second)
			return r.guard("g").Bulkhead.InUse
		}
		equal(t, inUseLater(), 3)
		first.Done(nil)
		equal(t, inUseLater(), 2)
		second.Done(nil)
		equal(t, inUseLater(), 2)
		callers.Wait()
	})
}

func TestAnInnerCallTakesAFreedSlotWhileAnotherKeepsTheOuterOnes(t *testing.T) {
	for _, rule := range []string{"max: 2", "max: 2, queue: 9", "max: 9, by: tenant, max_per_key: 2"} {
		story(t, "guards: {g: {bulkhead: {"+rule+"}}}", func(t *testing.T, r *rig) {
			g := r.Guard("g")
			other := acquire(t, g)
			time.AfterFunc(time.Second, func() { other.Done(nil) })
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			must(t, g.Do(ctx, func(ctx context.Context) error {
				rows, err := g.Acquire(ctx)
				must(t, err)
				defer rows.Done(nil)
				return g.Do(ctx, succeed)
			}))
			equal(t, r.guard("g").Bulkhead.InUse, 0)
		})
	}
}

func TestAnInnerCallWaitsForTheOuterOnesSlotNoLongerThanMaxWait(t *testing.T) {
	story(t, "guards: {g: {bulkhead: {max: 1, max_wait: 1s}}}", func(t *testing.T, r *rig) {
		g := r.Guard("g")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		must(t, g.Do(ctx, func(ctx context.Context) error {
			rows, err := g.Acquire(ctx)
			must(t, err)
			defer rows.Done(nil)
			equal(t, took(func() { rejection(t, g.Do(ctx, succeed), fusebox.ErrFull) }), time.Second)
			return nil
		}))
	})
}

func TestAnAutomaticLimitNeverHoldsAnInnerCall(t *testing.T) {
	story(t, "guards: {g: {bulkhead: {max: auto}}}", func(t *testing.T, r *rig) {
		g := r.Guard("g")
		workers := make(chan struct{}, 10)
		dependency := func(context.Context) error {
			workers <- struct{}{}
			time.Sleep(20 * time.Millisecond)
			<-workers
			return nil
		}
		var held atomic.Int64
		outer := func(ctx context.Context) error {
			time.Sleep(5 * time.Millisecond)
			called, started := time.Now(), time.Time{}
			err := g.Do(ctx, func(ctx context.Context) error {
				started = time.Now()
				return dependency(ctx)
			})
			if !started.Equal(called) {
				held.Add(1)
			}
			return err
		}
		offerCalls(t.Context(), g, 10*time.Millisecond, 2*time.Second, outer)
		served := offerCalls(t.Context(), g, 700*time.Microsecond, 4*time.Second, outer)
		within(t, served, 0.2, 0.6) // so the limit has acted
		equal(t, held.Load(), 0)
	})
}

func TestCallsThatDoNotNestAllocateNothingUnderAnAutomaticLimit(t *testing.T) {
	story(t, "guards: {g: {bulkhead: {max: auto}}}", func(t *testing.T, r *rig) {
		g := r.Guard("g")
		must(t, twice(t.Context(), g, succeed))
		time.Sleep(2 * time.Minute)
		equal(t, testing.AllocsPerRun(100, func() { must(t, g.Do(t.Context(), succeed)) }), 0)
	})
}

func TestASlotStaysTakenWhileAnInnerCallOutlivesTheOuterOne(t *testing.T) {
	story(t, `guards: {g: {bulkhead: {max: 1}}}`, func(t *testing.T, r *rig) {
		g := r.Guard("g")
		outer := acquire(t, g)
		inner, err := g.Acquire(outer.Context())
		must(t, err)
		outer.Done(nil)
		rejection(t, g.Do(t.Context(), succeed), fusebox.ErrFull)
		inner.Done(nil)
		synctest.Wait()
		must(t, g.Do(outer.Context(), succeed))
		equal(t, r.guard("g").Bulkhead.InUse, 0)
	})
}

func TestATimeoutDerivedFromAPermitFiresThoughThePermitsIsLifted(t *testing.T) {
	story(t, `guards: {g: {timeout: 200ms}}`, func(t *testing.T, r *rig) {
		permit := acquire(t, r.Guard("g"))
		defer permit.Done(nil)
		deadline, _ := permit.Deadline()
		equal(t, time.Until(deadline), 200*time.Millisecond)
		ctx, cancel := context.WithTimeout(permit.Context(), 400*time.Millisecond)
		defer cancel()
		permit.Established()
		equal(t, took(func() { <-ctx.Done() }), 400*time.Millisecond)
		must(t, permit.Context().Err())
	})
}

func TestAnInnerCallDoesNotQueuePastItsPermitsTimeout(t *testing.T) {
	story(t, `
limits: {l: {rate: 1/s, max_wait: 1m}}
guards: {outer: {timeout: 200ms}, inner: {limits: [l]}}`, func(t *testing.T, r *rig) {
		passes(r.Guard("inner"), 1, succeed)
		permit := acquire(t, r.Guard("outer"))
		defer permit.Done(nil)
		rejection(t, r.Guard("inner").Do(permit.Context(), succeed), fusebox.ErrLimited)
		must(t, r.Guard("inner").Do(context.WithoutCancel(permit.Context()), succeed))
	})
}

// adapt makes a call as an adapter does, and hides its error as a response would.
func adapt(ctx context.Context, g fusebox.Guard, fn func(context.Context) error) error {
	permit, err := g.Acquire(ctx)
	for again := err == nil; again; permit, again = permit.Retry(err) {
		err = fn(permit.Context())
	}
	if err != nil {
		return errNotFound
	}
	return nil
}

func do(ctx context.Context, g fusebox.Guard, fn func(context.Context) error) error {
	return g.Do(ctx, fn)
}

type caller func(context.Context, fusebox.Guard, func(context.Context) error) error

// sendsOf counts the runs of a failing function inside these callers, the outermost first.
func sendsOf(ctx context.Context, g fusebox.Guard, callers ...caller) (sends int) {
	if len(callers) == 0 {
		return 1
	}
	callers[0](ctx, g, func(ctx context.Context) error {
		sends += sendsOf(ctx, g, callers[1:]...)
		return errDown
	})
	return sends
}

const (
	retryUntimed = "guards: {g: {retry: {attempts: 3, budget: none}}, other: {retry: {attempts: 3, budget: none}}}"
	retryTimed   = "guards: {g: {timeout: 1m, retry: {attempts: 3, budget: none}}}"
)

func TestRetriesOfNestedCallsDoNotMultiply(t *testing.T) {
	for name, c := range map[string]struct {
		yaml    string
		callers []caller
		first   int // the sends of the guard's first call
	}{
		"Do around an adapter":          {retryUntimed, []caller{do, adapt}, 3},
		"Do around an adapter, timed":   {retryTimed, []caller{do, adapt}, 3},
		"three deep, timed":             {retryTimed, []caller{adapt, do, do}, 3},
		"Do around Do shows itself":     {retryUntimed, []caller{do, do}, 5},
		"two adapters show themselves":  {retryUntimed, []caller{adapt, adapt}, 5},
		"calls that are not nested":     {retryUntimed, []caller{do}, 3},
		"an adapter that is not nested": {retryUntimed, []caller{adapt}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, c.yaml, func(t *testing.T, r *rig) {
				g := r.Guard("g").Idempotent()
				equal(t, sendsOf(t.Context(), g, c.callers...), c.first)
				equal(t, sendsOf(t.Context(), g, c.callers...), 3)
				equal(t, sendsOf(t.Context(), g, do), 3)
			})
		})
	}
}

func TestAnOuterCallRetriesWhatItsInnerCallMayNot(t *testing.T) {
	for _, yaml := range []string{retryUntimed, retryTimed} {
		story(t, yaml, func(t *testing.T, r *rig) {
			once := func(ctx context.Context, _ fusebox.Guard, fn func(context.Context) error) error {
				return adapt(ctx, r.Guard("g"), fn)
			}
			equal(t, sendsOf(t.Context(), r.Guard("g").Idempotent(), do, once), 3)
		})
	}
}

func TestOtherGuardsAndLaterWorkKeepTheirRetries(t *testing.T) {
	story(t, retryUntimed, func(t *testing.T, r *rig) {
		g := r.Guard("g").Idempotent()
		var later []context.Context
		g.Do(t.Context(), func(ctx context.Context) error {
			equal(t, sendsOf(ctx, r.Guard("other").Idempotent(), adapt), 3)
			later = append(later, context.WithoutCancel(ctx))
			return errDown
		})
		equal(t, len(later), 3)
		equal(t, sendsOf(later[2], g, adapt), 3)
	})
}

func TestARetryScopeCostsAnAdmittedCallNoAllocation(t *testing.T) {
	for yaml, want := range map[string]float64{retryUntimed: 0, retryTimed: 1} {
		g := newRig(t, yaml, fusebox.Options{}).Guard("g").Idempotent()
		sendsOf(t.Context(), g, adapt)
		sendsOf(t.Context(), g, do)
		equal(t, testing.AllocsPerRun(100, func() { g.Do(t.Context(), succeed) }), want)
	}
}
