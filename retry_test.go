package fusebox_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

func TestOnAttemptIsToldOfEachAttemptAndWhyNoneFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var told []string
		r := newRig(t, "{limits: {l: {rate: 4/h}}, guards: {g: {limits: [l], retry: {attempts: 2, backoff: 0s}}}}", fusebox.Options{
			OnAttempt: func(ctx context.Context, a fusebox.Attempt) {
				told = append(told, fmt.Sprint(a.Guard, a.Number, " ", fusebox.PriorityOf(ctx), " ", a.Duration, " ", a.Delay, " ", errors.Is(a.Err, errDown), " ", a.NoRetry))
			},
			OnFallback: func(_ context.Context, guard string, cause error) {
				told = append(told, fmt.Sprint(guard, " fell back ", errors.Is(cause, fusebox.ErrLimited)))
			},
		})
		ctx, g := fusebox.WithPriority(t.Context(), fusebox.High), r.Guard("g")
		g.Idempotent().Do(ctx, taking(time.Second, fusebox.RetryAfter(errDown, 3*time.Second)))
		g.Do(ctx, fail)
		acquire(t, g).Done(nil)
		fusebox.GetOr(ctx, g, attemptsOf(), func(context.Context, error) (int64, error) { return 0, nil })
		equal(t, strings.Join(told, "\n"), `g1 high 1s 3s true 
g2 high 1s 0s true no attempts are left
g1 high 0s 0s true the call is not idempotent, and may have been sent
g1 normal 0s 0s false 
g1 high 0s 0s false the attempt was not admitted
g fell back true`)
	})
}

func TestWithNoBudgetEveryAttemptIsMade(t *testing.T) {
	g, err := fusebox.NewGuard("g", fusebox.Policy{Retry: &fusebox.Retry{Attempts: 50, Backoff: new(time.Duration(0)), Budget: fusebox.NoBudget}}, nil)
	must(t, err)
	attempts := 0
	g.Idempotent().Do(t.Context(), func(context.Context) error { attempts++; return errDown })
	equal(t, attempts, 50)
}

func TestOneRetryAfterHoldsBackEveryCallOfItsKey(t *testing.T) {
	for _, by := range []string{"breaker: {by: host}", "bulkhead: {max: 1000, by: host}"} {
		story(t, "guards: {g: {obey_retry_after: 10s, "+by+"}}", func(t *testing.T, r *rig) {
			for _, g := range []fusebox.Guard{r.Guard("g"), r.Guard("g").By("host", "busy")} {
				g.Do(t.Context(), taking(0, fusebox.RetryAfter(errDown, time.Hour)))
				equal(t, took(func() { must(t, r.Guard("g").By("host", "other").Do(t.Context(), succeed)) }), 0)
				hurried, cancel := context.WithTimeout(t.Context(), time.Second)
				equal(t, rejection(t, g.Do(hurried, succeed), fusebox.ErrLimited).RetryAfter, 10*time.Second)
				cancel()
				var callers sync.WaitGroup
				for range 100 {
					callers.Go(func() {
						within(t, took(func() { must(t, g.Do(t.Context(), succeed)) }), 10*time.Second, 11*time.Second)
					})
				}
				callers.Wait()
			}
		})
	}
}

func TestOnlyWhatIsSafeToRepeatIsRetried(t *testing.T) {
	story(t, "guards: {g: {retry: {}, timeout: 1s}}", func(t *testing.T, r *rig) {
		for _, c := range []struct {
			idempotent bool
			err        error
			want       int
		}{
			{false, errDown, 1}, {false, nil, 1}, {false, fusebox.Unsent(errDown), 3}, {false, fusebox.Permanent(fusebox.Unsent(errDown)), 1},
			{true, errDown, 3}, {true, nil, 3}, {true, fusebox.Permanent(errDown), 1}, {true, fusebox.Neutral(errDown), 3},
			{true, fusebox.RetryAfter(errDown, time.Hour), 1},
		} {
			g, calls := r.Guard("g"), 0
			if c.idempotent {
				g = g.Idempotent()
			}
			passes(g, 1, func(ctx context.Context) error {
				if calls++; c.err == nil {
					return hang(ctx)
				}
				return c.err
			})
			if calls != c.want {
				t.Errorf("%+v: %d attempts", c, calls)
			}
		}
	})
}

func TestRetriesHonourHintsDeadlinesAndTheBudget(t *testing.T) {
	story(t, "guards: {hint: {retry: {attempts: 2}}, within: {timeout: 2s, retry: {attempts: 9, backoff: 0s, within: 5s}}, budget: {retry: {backoff: 0s}}}", func(t *testing.T, r *rig) {
		hinted := func(context.Context) error { return fusebox.Neutral(fusebox.RetryAfter(errDown, 7*time.Second)) }
		equal(t, took(func() { passes(r.Guard("hint").Idempotent(), 1, hinted) }), 7*time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		equal(t, took(func() { matches(t, r.Guard("hint").Idempotent().Do(ctx, hinted), errDown) }), 0)

		equal(t, took(func() { matches(t, r.Guard("within").Idempotent().Do(t.Context(), hang), fusebox.ErrTimeout) }), 5*time.Second)
		equal(t, r.guard("within").Retries, 2)

		passes(r.Guard("budget").Idempotent(), 1000, fail)
		equal(t, r.guard("budget").Retries, 200)
	})
}

func TestCancellingDuringTheBackoffEndsTheCall(t *testing.T) {
	story(t, "guards: {g: {retry: {backoff: 1s}}}", func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		equal(t, took(func() { matches(t, r.Guard("g").Idempotent().Do(ctx, fail), errDown, context.Canceled) }), time.Millisecond)
	})
}

func TestAPermitCanBeRetriedByAnAdapter(t *testing.T) {
	story(t, "guards: {g: {retry: {}, bulkhead: {max: 1}}}", func(t *testing.T, r *rig) {
		attempts := 0
		for p, again := acquire(t, r.Guard("g").Idempotent()), true; again; p, again = p.Retry(errDown) {
			attempts++
		}
		s := r.guard("g")
		equal(t, [4]int64{int64(attempts), s.Retries, s.Outcomes.Failure, int64(s.Bulkhead.InUse)}, [4]int64{3, 2, 1, 0})
	})
}

func pauseFor(d time.Duration) func(context.Context) error {
	return func(context.Context) error { return fusebox.RetryAfter(errDown, d) }
}

// startTimes makes n calls at once, and returns in order how long each one that ran took to start.
func startTimes(ctx context.Context, g fusebox.Guard, n int, fn func(context.Context) error) []time.Duration {
	var mu sync.Mutex
	var starts []time.Duration
	var callers sync.WaitGroup
	began := time.Now()
	for range n {
		callers.Go(func() {
			g.Do(ctx, func(ctx context.Context) error {
				mu.Lock()
				starts = append(starts, time.Since(began))
				mu.Unlock()
				return fn(ctx)
			})
		})
	}
	callers.Wait()
	slices.Sort(starts)
	return starts
}

func TestOnlyAsManyCallsWaitOutAPauseAsTheBulkheadHolds(t *testing.T) {
	for rule, waiters := range map[string]int64{
		"bulkhead: {max: 5, queue: 0}":  5,
		"bulkhead: {max: 5, queue: 20}": 25,
		"bulkhead: {max: auto}":         1000,
		"":                              1000,
	} {
		story(t, "guards: {g: {obey_retry_after: 1m, "+rule+"}}", func(t *testing.T, r *rig) {
			const calls = 3000
			passes(r.Guard("g"), 1, pauseFor(time.Minute))
			var callers sync.WaitGroup
			callers.Go(func() { startTimes(t.Context(), r.Guard("g"), calls, sleepFor(10*time.Millisecond)) })
			synctest.Wait()
			equal(t, r.guard("g").InFlight, waiters)
			equal(t, rejection(t, r.Guard("g").Do(t.Context(), succeed), fusebox.ErrLimited).RetryAfter, time.Minute)
			callers.Wait()
			s := r.guard("g").Outcomes
			equal(t, [...]int64{s.Success, s.Limited, s.Full}, [...]int64{waiters, calls + 1 - waiters, 0})
		})
	}
}

func TestTheWaitersOfAllKeysTogetherAreBounded(t *testing.T) {
	story(t, "guards: {g: {obey_retry_after: 1m, breaker: {by: host}}}", func(t *testing.T, r *rig) {
		ctx, cancel := context.WithCancel(t.Context())
		var callers sync.WaitGroup
		for host := range 12 {
			g := r.Guard("g").By("host", strconv.Itoa(host))
			passes(g, 1, pauseFor(time.Minute))
			callers.Go(func() { startTimes(ctx, g, 900, succeed) })
			synctest.Wait()
		}
		inFlight := r.guard("g").InFlight
		cancel()
		callers.Wait()
		equal(t, inFlight, 10_000)
	})
}

func TestWaitersAreReleasedGraduallyAndWithinTheirDeadlines(t *testing.T) {
	for timeout, last := range map[time.Duration]time.Duration{time.Hour: 20 * time.Second, 14 * time.Second: 12 * time.Second} {
		story(t, "guards: {g: {obey_retry_after: 1m}}", func(t *testing.T, r *rig) {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			passes(r.Guard("g"), 1, pauseFor(10*time.Second))
			starts := startTimes(ctx, r.Guard("g"), 1000, succeed)
			equal(t, len(slices.Compact(starts)), 1000)
			equal(t, starts[0], 10*time.Second)
			within(t, starts[999], last-100*time.Millisecond, last)
		})
	}
}

func TestASecondPauseHoldsTheWaitersThatHaveNotGoneYet(t *testing.T) {
	story(t, "guards: {g: {obey_retry_after: 1m}}", func(t *testing.T, r *rig) {
		passes(r.Guard("g"), 1, pauseFor(10*time.Second))
		recovers := time.Now().Add(15 * time.Second)
		starts := startTimes(t.Context(), r.Guard("g"), 100, func(ctx context.Context) error {
			time.Sleep(time.Millisecond)
			if time.Now().Before(recovers) {
				return pauseFor(10 * time.Second)(ctx)
			}
			return nil
		})
		within(t, starts[1], 20*time.Second, 21*time.Second)
		equal(t, r.guard("g").Outcomes.Success, 99)
	})
}
