package fusebox_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

func oneOf[T any](draw *rand.Rand, choices ...T) T { return choices[draw.IntN(len(choices))] }

func millis(draw *rand.Rand, choices ...int) time.Duration {
	return time.Duration(oneOf(draw, choices...)) * time.Millisecond
}

func mixedRules(draw *rand.Rand) string {
	return fmt.Sprintf("{limits: {l: {rate: 300/s, max_wait: 20ms}}, guards: {g: {limits: [l], timeout: 80ms, %s %s %s %s %s}}}",
		oneOf(draw, "", "breaker: {consecutive: 3, open_for: 30ms, ramp_up: 100ms},", "breaker: {consecutive: 2, open_for: 30ms, slow_after: 40ms, by: tenant, max_keys: 3},"),
		oneOf(draw, "", "bulkhead: {max: 4, queue: 4, max_wait: 50ms},", "bulkhead: {max: 6, by: tenant, max_per_key: 2},", "bulkhead: {max: auto},"),
		oneOf(draw, "", "retry: {attempts: 3, backoff: 2ms, budget: none},"),
		oneOf(draw, "", "hedge: {after: 10ms, budget: 100%},"),
		oneOf(draw, "", "obey_retry_after: 20ms,"))
}

// mixedCall makes one call of any kind, which may make another within it. It goes through pool, or if that is nil through g.
func mixedCall(ctx context.Context, t *testing.T, g fusebox.Guard, pool *fusebox.Pool, seed uint64, depth int) error {
	draw := rand.New(rand.NewPCG(seed, 0))
	idempotent, sent, runs := draw.IntN(3) > 0, new(atomic.Int64), new(atomic.Uint64)
	own := g.By("tenant", oneOf(draw, "", "a", "b", "c", "d", "e"))
	if idempotent {
		own = own.Idempotent()
	}
	fn := func(ctx context.Context) error {
		draw := rand.New(rand.NewPCG(seed, runs.Add(1)))
		if draw.IntN(8) == 0 {
			return fusebox.Unsent(errDown)
		} else if sent.Add(1) > 1 && !idempotent {
			t.Error("a call that is not idempotent was sent twice")
		}
		if depth < 2 && draw.IntN(4) == 0 {
			return mixedCall(ctx, t, g, pool, draw.Uint64(), depth+1)
		}
		err := oneOf(draw, nil, nil, nil, nil, errDown, fusebox.Overloaded(errDown), fusebox.RetryAfter(errDown, 5*time.Millisecond), fusebox.Benign(errNotFound))
		return taking(millis(draw, 0, 1, 10, 30, 200), err)(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(millis(draw, 10, 50, 1000, 1000), cancel).Stop()
	source, kind := acquirer(own), draw.IntN(3)
	switch {
	case pool != nil:
		pooled := pool.WithLabelsOf(own)
		if idempotent {
			pooled = pooled.Idempotent()
		}
		if kind == 0 {
			return pooled.Do(ctx, anywhere(fn))
		}
		source = pooled
	case kind == 0:
		return own.Do(ctx, fn)
	case kind == 1:
		_, err := fusebox.Hedged(ctx, own, func(ctx context.Context) (int, error) { return 0, fn(ctx) })
		return err
	}
	p, err := source.Acquire(ctx)
	if err != nil {
		return err
	}
	var hedge sync.WaitGroup
	first := p
	hedge.Go(func() {
		if second, ok := first.Hedge(); ok {
			second.Done(fn(second.Context()))
		}
	})
	for again := true; again; p, again = p.Retry(err) {
		oneOf(draw, p.Pause, p.Resume, p.Resume, p.Resume, p.Established)()
		err = fn(p.Context())
		hedge.Wait()
	}
	return fusebox.Permanent(err) // it may be marked as unsent
}

func TestCallsOfEveryKindGiveBackAllThatTheyTook(t *testing.T) {
	for seed := range uint64(10) {
		synctest.Test(t, func(t *testing.T) {
			draw := rand.New(rand.NewPCG(seed, 0))
			r := newRig(t, mixedRules(draw), fusebox.Options{OnAttempt: func(context.Context, fusebox.Attempt) {}})
			pool := newPool(r, "g", "a", "b")
			var calls sync.WaitGroup
			for range 300 {
				switch draw.IntN(60) {
				case 0:
					r.reload(mixedRules(draw))
				case 1:
					pool.SetReplicas(oneOf(draw, []string{"a"}, []string{"a", "b", "c"}))
				case 2:
					o := oneOf(draw, fusebox.Override{Kind: fusebox.KindFault, Share: 0.5}, fusebox.Override{Kind: fusebox.KindFault, Delay: 20 * time.Millisecond},
						fusebox.Override{Kind: fusebox.KindBreaker, State: oneOf(draw, fusebox.Open, fusebox.Closed), Key: oneOf(draw, "", "a")})
					o.Name, o.Until = "g", time.Now().Add(100*time.Millisecond)
					r.override(o)
				}
				through, seed := oneOf(draw, nil, &pool, new(pool.Pin())), draw.Uint64()
				calls.Go(func() { mixedCall(t.Context(), t, r.Guard("g"), through, seed, 0) })
				time.Sleep(millis(draw, 0, 1, 10))
			}
			calls.Wait()
			time.Sleep(10 * time.Second)

			r.reload("guards: {g: {breaker: {consecutive: 3, open_for: 30ms, by: tenant}, bulkhead: {max: 1}}}")
			s := r.guard("g")
			equal(t, [...]int64{s.InFlight, int64(s.Bulkhead.InUse), int64(s.Bulkhead.Keys)}, [3]int64{})
			for _, replica := range r.Status().Pools[0].Replicas {
				equal(t, replica.InFlight, 0)
			}
			for _, tenant := range []string{"", "a", "b", "c", "d", "e"} {
				must(t, r.Guard("g").By("tenant", tenant).Do(t.Context(), succeed))
			}
			must(t, pool.Do(t.Context(), anywhere(succeed)))
			p := acquire(t, r.Guard("g"))
			defer p.Done(nil)
			time.Sleep(time.Minute)
			equal(t, r.guard("g").Recent.Waiting, 1)
		})
	}
}
