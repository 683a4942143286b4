package fusebox_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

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
			if time.Now().Before(recovers) {
				return pauseFor(10 * time.Second)(ctx)
			}
			return nil
		})
		within(t, starts[1], 20*time.Second, 21*time.Second)
		equal(t, r.guard("g").Outcomes.Success, 99)
	})
}
