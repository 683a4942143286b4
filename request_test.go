package fusebox_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

// secondCall returns a request that has waited for g once, a moment ago.
func secondCall(ctx context.Context, t *testing.T, g fusebox.Guard) context.Context {
	t.Helper()
	ctx = fusebox.WithRequest(ctx)
	go func() { _ = g.Do(t.Context(), sleepFor(time.Second)) }()
	synctest.Wait()
	equal(t, g.Do(ctx, succeed), nil)
	return ctx
}

func TestWorkThatHasBegunGoesFirstButNotBeforeAHigherPriority(t *testing.T) {
	story(t, `guards: {g: {bulkhead: {max: 1, queue: 3}}}`, func(t *testing.T, r *rig) {
		g := r.Guard("g")
		begun := secondCall(t.Context(), t, g)
		var order []string
		var calls sync.WaitGroup
		calls.Go(func() { _ = g.Do(t.Context(), sleepFor(time.Second)) })
		for _, c := range []struct {
			name string
			ctx  func() context.Context
		}{
			{"new", func() context.Context { return fusebox.WithRequest(t.Context()) }},
			{"high", func() context.Context { return fusebox.WithPriority(t.Context(), fusebox.High) }},
			{"newest", t.Context},
			{"begun", func() context.Context { return begun }},
		} {
			time.Sleep(time.Millisecond)
			calls.Go(func() {
				err := g.Do(c.ctx(), func(context.Context) error {
					order = append(order, c.name)
					return nil
				})
				equal(t, errors.Is(err, fusebox.ErrFull), c.name == "newest")
			})
		}
		calls.Wait()
		equal(t, strings.Join(order, " "), "high begun new")
	})
}

func TestOldRequestsTakeNoMoreThanTheirTenantsShare(t *testing.T) {
	story(t, `guards: {g: {bulkhead: {max: 2, by: tenant, max_wait: 1m}}}`, func(t *testing.T, r *rig) {
		old := fusebox.WithRequest(t.Context())
		time.Sleep(10 * time.Second)
		var calls sync.WaitGroup
		for range 20 {
			calls.Go(func() { _ = r.Guard("g").By("tenant", "a").Do(old, sleepFor(time.Second)) })
		}
		synctest.Wait()
		began := time.Now()
		equal(t, r.Guard("g").By("tenant", "b").Do(fusebox.WithRequest(t.Context()), succeed), nil)
		equal(t, time.Since(began), time.Second)
		calls.Wait()
	})
}

func TestInheritFromTakesOnlyAddressesAndRanges(t *testing.T) {
	_, err := fusebox.NewGuard("g", fusebox.Policy{InheritFrom: []string{"10.0.0.7", "::1/128", "edge.internal"}}, nil)
	if err == nil || !strings.Contains(err.Error(), `"edge.internal" is not an address`) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v", err)
	}
}

func TestAShortQueueLeavesRequestsWhole(t *testing.T) {
	story(t, `guards: {g: {bulkhead: {max: 5, max_wait: 10ms}}}`, func(t *testing.T, r *rig) {
		const steps, sent, times = 6, 3000, 5
		const latency = 10 * time.Millisecond
		var completed atomic.Int64
		var requests sync.WaitGroup
		for range sent {
			requests.Go(func() {
				ctx := fusebox.WithRequest(t.Context())
				for range steps {
					if r.Guard("g").Do(ctx, sleepFor(latency)) != nil {
						return
					}
				}
				completed.Add(1)
			})
			time.Sleep(steps * latency / 5 / times)
		}
		requests.Wait()
		if got := completed.Load(); got < sent/times*90/100 {
			t.Errorf("%d requests completed, of %d that could have", got, sent/times)
		}
	})
}

func TestOnlyAnInnerCallThatFailsTakesAwayAnotherGuardsRetries(t *testing.T) {
	story(t, `guards: {outer: {timeout: 1m, retry: {budget: none}}, inner: {retry: {budget: none}}}`, func(t *testing.T, r *rig) {
		inner := func(ctx context.Context, failures int) {
			_ = r.Guard("inner").Idempotent().Do(ctx, func(context.Context) error {
				failures--
				if failures >= 0 {
					return errDown
				}
				return nil
			})
		}
		attempts := func(ctx context.Context, work func(context.Context)) (n int) {
			_ = r.Guard("outer").Idempotent().Do(ctx, func(ctx context.Context) error {
				n++
				work(ctx)
				return errDown
			})
			return n
		}
		request := fusebox.WithRequest(t.Context())
		fails := func(ctx context.Context) { inner(ctx, 3) }
		for name, c := range map[string]struct{ got, want int }{
			"it fails":                 {attempts(request, fails), 1},
			"it recovers":              {attempts(request, func(ctx context.Context) { inner(ctx, 1) }), 3},
			"it is beside the attempt": {attempts(request, func(context.Context) { fails(request) }), 3},
			"there is no request":      {attempts(t.Context(), fails), 3},
		} {
			if c.got != c.want {
				t.Errorf("%s: %d outer attempts, want %d", name, c.got, c.want)
			}
		}
	})
}
