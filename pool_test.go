package fusebox_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/label"
)

func newPool(r *rig, guard string, replicas ...string) fusebox.Pool {
	var g fusebox.Guard
	if guard != "" {
		g = r.Guard(guard)
	}
	p := r.NewPool("app", g)
	p.SetReplicas(replicas)
	return p
}

// anywhere makes fn a function for a pool, which does the same at every replica.
func anywhere(fn func(context.Context) error) func(context.Context, string) error {
	return func(ctx context.Context, _ string) error { return fn(ctx) }
}

// spread makes n calls, by Do and by Acquire in turn, each attempt of which ends as errs says
// for its replica. It counts the attempts at each, and the calls that failed or were rejected.
func spread(pool fusebox.Pool, n int, errs map[string]error) (attempts map[string]int, failed int) {
	attempts = map[string]int{}
	try := func(_ context.Context, replica string) error {
		attempts[replica]++
		return errs[replica]
	}
	byPermit := func(ctx context.Context, fn func(context.Context, string) error) error {
		p, err := pool.Acquire(ctx)
		for again := err == nil; again; p, again = p.Retry(err) {
			err = fn(p.Context(), p.Replica())
		}
		return err
	}
	for i := range n {
		do := pool.Do
		if i%2 == 1 {
			do = byPermit
		}
		if do(context.Background(), try) != nil {
			failed++
		}
	}
	return attempts, failed
}

var allDown = map[string]error{"a": errDown, "b": errDown, "c": errDown}

func TestAnUnsentCallMovesToAnotherReplicaWithoutRetryOrASecondCharge(t *testing.T) {
	story(t, "{limits: {l: {rate: 300/h}}, guards: {g: {limits: [l]}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a", "b", "c")
		attempts, failed := spread(p, 300, map[string]error{"a": fusebox.Unsent(errDown)})
		equal(t, failed, 0)
		equal(t, attempts["a"], 5)
		within(t, attempts["b"], 100, 200)
		equal(t, r.Status().Pools[0].Replicas[0].Breaker.State, fusebox.Open)
		equal(t, r.seen(fusebox.KindBreaker)[0].Key, "a")

		time.Sleep(time.Hour)
		attempts, _ = spread(p, 300, nil)
		within(t, attempts["a"], 50, 150)
	})
}

func TestOnlyAnIdempotentCallIsRetriedAndAtAnotherReplica(t *testing.T) {
	story(t, "guards: {g: {retry: {attempts: 2, budget: 100%}, breaker: {consecutive: 1000}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a", "b")
		attempts, failed := spread(p, 100, map[string]error{"a": errDown})
		equal(t, attempts["a"]+attempts["b"], 100)
		equal(t, failed, attempts["a"])
		_, failed = spread(p.Idempotent(), 100, map[string]error{"a": errDown})
		equal(t, failed, 0)
	})
}

func TestAPoolIsOpenOnlyWhenEveryReplicaIsAndItsGuardHasABreaker(t *testing.T) {
	story(t, "{switches: {s: {off_when: {open: [g]}}}, guards: {g: {breaker: {consecutive: 2}}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a", "b")
		spread(p, 100, map[string]error{"a": errDown})
		time.Sleep(time.Second)
		equal(t, r.guard("g").Breaker.State == fusebox.Closed && r.Switch("s").On(), true)
		attempts, _ := spread(p, 100, allDown)
		equal(t, attempts["a"]+attempts["b"], 2)
		time.Sleep(time.Second)
		equal(t, r.guard("g").Breaker.State == fusebox.Open && !r.Switch("s").On(), true)
		equal(t, rejection(t, p.Do(t.Context(), anywhere(succeed)), fusebox.ErrOpen).RetryAfter, 3*time.Second)
	})
	story(t, "{}", func(t *testing.T, r *rig) {
		p := newPool(r, "", "a", "b")
		attempts, _ := spread(p, 100, allDown)
		equal(t, attempts["a"]+attempts["b"], 100)
		p.SetReplicas(nil)
		rejection(t, p.Do(t.Context(), anywhere(succeed)), fusebox.ErrOpen)
		p.Close()
		equal(t, len(r.Status().Pools)+len(r.Status().Guards), 0)
	})
}

func TestABusyReplicaIsPassedOver(t *testing.T) {
	story(t, "{}", func(t *testing.T, r *rig) {
		p := newPool(r, "", "a", "b", "hanging")
		for range 300 {
			if permit := acquire(t, p); permit.Replica() != "hanging" {
				permit.Done(nil)
			}
		}
		equal(t, r.Status().Pools[0].Replicas[2].InFlight, 1)
	})
}

func TestAReplicaThatJoinsRampsUpWhileTheOthersKeepTheirState(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1, open_for: 1h, ramp_up: 10s}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a", "b")
		spread(p, 50, map[string]error{"a": errDown})
		p.SetReplicas([]string{"c", "b", "a"})
		r.reload("guards: {g: {timeout: 1s, breaker: {consecutive: 1, open_for: 1h, ramp_up: 10s}}}")
		attempts, failed := spread(p, 2000, nil)
		equal(t, attempts["a"]+failed, 0)
		within(t, attempts["c"], 100, 280)
		time.Sleep(10 * time.Second)
		attempts, _ = spread(p, 2000, nil)
		within(t, attempts["c"], 850, 1150)
	})
}

func TestAPoolThatWasWhollyOpenRampsUpAsOne(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1, ramp_up: 10s}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a", "b")
		spread(p, 10, allDown)
		time.Sleep(time.Minute)
		_, rejected := spread(p, 1000, nil)
		within(t, rejected, 890, 910)
		time.Sleep(10 * time.Second)
		_, rejected = spread(p, 1000, nil)
		equal(t, rejected, 0)
	})
}

func TestAReplicaCanBeHeldOutAndProbedBack(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1, open_for: 1h}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a", "b")
		held := r.override(fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", Key: "a", State: fusebox.Open})
		attempts, _ := spread(p, 50, nil)
		equal(t, attempts["b"], 50)
		must(t, r.Undo(t.Context(), held))

		p.SetProbe(func(_ context.Context, replica string) error { return map[string]error{"b": errDown}[replica] })
		spread(p, 10, allDown)
		time.Sleep(2 * time.Second)
		attempts, _ = spread(p, 50, nil)
		equal(t, attempts["a"], 50)
		p.Close()
	})
}

func TestAnUnsentCallMovesWhileAllReplicasAreOutAndStillUsed(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a", "b", "c")
		refused := fusebox.Unsent(errDown)
		spread(p, 20, map[string]error{"a": refused, "b": refused, "c": refused})
		attempts, failed := spread(p, 50, map[string]error{"a": refused, "b": refused})
		equal(t, failed, 0)
		within(t, attempts["a"], 1, 50)
	})
}

func TestAPoolRecoversThoughEachCallPassesItTwice(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a")
		spread(p, 1, allDown)
		time.Sleep(time.Minute)
		for range 2 {
			_ = p.Do(t.Context(), func(ctx context.Context, _ string) error { return p.Do(ctx, anywhere(succeed)) })
		}
		equal(t, r.guard("g").Breaker.State, fusebox.Closed)
	})
}

func TestReadyWaitsForAPoolAsWellAsForTheKey(t *testing.T) {
	story(t, "guards: {g: {breaker: {by: tenant, consecutive: 1, open_for: 10s}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a")
		spread(p, 1, allDown)
		equal(t, took(func() { must(t, p.By("tenant", "acme").Ready(t.Context())) }), 10*time.Second)
	})
}

func TestACallGetsTheReplicaThatItAsksForWhileThatIsUsable(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a", "b", "c")
		p = p.By(label.Replica, "b")
		attempts, _ := spread(p, 20, nil)
		equal(t, attempts["b"], 20)
		attempts, failed := spread(p, 20, map[string]error{"b": fusebox.Unsent(errDown)})
		equal(t, [...]int{attempts["b"], failed}, [...]int{5, 0})
	})
}

func TestAPoolFollowsReloadsUnlessItIsPinned(t *testing.T) {
	story(t, "{}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a")
		pinned := p.Pin()
		r.reload("{limits: {l: {rate: 2/h}}, guards: {g: {limits: [l]}}}")
		_, rejected := spread(p, 10, nil)
		equal(t, rejected, 8)
		attempts, _ := spread(pinned, 10, nil)
		equal(t, attempts["a"], 10)

		r.reload("{}")
		attempts, _ = spread(p, 10, nil)
		equal(t, attempts["a"], 10)
	})
}

func TestAReloadReachesTheBreakersOfReplicas(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 100}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a", "b")
		r.reload("guards: {g: {breaker: {consecutive: 2}}}")
		attempts, _ := spread(p, 100, map[string]error{"a": errDown})
		equal(t, attempts["a"], 2)

		r.reload("{}")
		p.SetReplicas([]string{"b", "c"})
		attempts, _ = spread(p, 100, map[string]error{"b": errDown})
		equal(t, attempts["b"], 5)
	})
}

func TestAPoolsCallsHaveTheirOwnLabelsAndCosts(t *testing.T) {
	story(t, "{limits: {l: {rate: 10/h, by: k}}, guards: {g: {limits: [l]}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a")
		spread(p.By("k", "first").Cost(3), 2, nil)
		spread(p.WithLabelsOf(r.Guard("g").By("k", "second").Cost(9)), 2, nil)
		equal(t, r.spent("l", "first"), 6)
		equal(t, r.spent("l", "second"), 2)
	})
}

func TestDoShowsAPoolsTimeoutAsADeadline(t *testing.T) {
	story(t, "guards: {g: {timeout: 1s}}", func(t *testing.T, r *rig) {
		must(t, newPool(r, "g", "a").Do(t.Context(), func(ctx context.Context, _ string) error {
			deadline, _ := ctx.Deadline()
			equal(t, time.Until(deadline), time.Second)
			return nil
		}))
	})
}

func TestCallsOfAPoolsGuardAloneTouchNoReplica(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a")
		passes(r.Guard("g"), 10, fail)
		replica := r.Status().Pools[0].Replicas[0]
		equal(t, replica.Attempts, 0)
		equal(t, replica.Breaker.State, fusebox.Closed)
		must(t, p.Do(t.Context(), anywhere(succeed)))
	})
}

func TestASecondPoolOfOneNameLeavesTheFirstItsRulesAndReplicas(t *testing.T) {
	const rules = "guards: {g: {breaker: {consecutive: 2}}, other: {breaker: {consecutive: 50}}}"
	story(t, rules, func(t *testing.T, r *rig) {
		first := newPool(r, "g", "a")
		newPool(r, "other", "b")
		contains(t, r.logged(), "has the name of one in use")
		attempts, _ := spread(first, 10, allDown)
		equal(t, attempts["a"], 2)
		first.Close()
		equal(t, r.Status().Pools[0].Guard, "other")
	})
}

func TestAReplicaIsProbedOnlyWhileItIsOutAndInAnOpenPool(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1, open_for: 1h}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a", "b", "c")
		var probes atomic.Int64
		p.SetProbe(func(context.Context, string) error {
			probes.Add(1)
			return errDown
		})
		probesInTenSeconds := func() int64 {
			time.Sleep(10 * time.Second)
			synctest.Wait()
			return probes.Swap(0)
		}
		equal(t, probesInTenSeconds(), 0)
		spread(p, 100, map[string]error{"a": errDown, "b": errDown})
		equal(t, probesInTenSeconds(), 20)
		p.SetReplicas([]string{"a", "c"})
		equal(t, probesInTenSeconds(), 10)
		p.Close()
		equal(t, probesInTenSeconds(), 0)
	})
}

func TestAPoolsAdmittedCallAllocatesNothing(t *testing.T) {
	p := newPool(newRig(t, everything, fusebox.Options{}), "g", "a", "b")
	allocations := testing.AllocsPerRun(1000, func() {
		used := ""
		must(t, p.By("user", "u").Cost(2).Idempotent().Do(t.Context(), func(_ context.Context, replica string) error {
			used = replica
			return nil
		}))
		if used == "" {
			t.Error("the call got no replica")
		}
	})
	equal(t, allocations, 0)
}

// steady makes 30 calls a second to replicas that take 10 ms, but for "a". It counts a's attempts, and the calls lost.
func steady(pool fusebox.Pool, span, aTakes time.Duration) (atA, lost int) {
	var attempts, errs atomic.Int64
	var calls sync.WaitGroup
	for range int(30 * span.Seconds()) {
		time.Sleep(time.Second / 30)
		calls.Go(func() {
			err := pool.Do(context.Background(), func(ctx context.Context, replica string) error {
				if replica != "a" {
					return taking(10*time.Millisecond, nil)(ctx)
				}
				attempts.Add(1)
				return taking(aTakes, nil)(ctx)
			})
			if err != nil {
				errs.Add(1)
			}
		})
	}
	calls.Wait()
	return int(attempts.Load()), int(errs.Load())
}

func TestASlowReplicaGetsFewerCallsAndNoneIsShed(t *testing.T) {
	story(t, "guards: {g: {timeout: 10s, breaker: {}, bulkhead: {max: auto}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a", "b", "c")
		steady(p, 20*time.Second, 10*time.Millisecond)
		_, lost := steady(p, 20*time.Second, 400*time.Millisecond)
		equal(t, lost, 0)
		atA, lost := steady(p, time.Minute, 400*time.Millisecond)
		within(t, atA, 10, 90) // of 1,800
		equal(t, lost, 0)
		replicas := r.Status().Pools[0].Replicas
		equal(t, replicas[0].Slow && replicas[0].Latency > 200*time.Millisecond, true)
		equal(t, replicas[1].Slow, false)
		equal(t, replicas[1].Latency, 10*time.Millisecond)

		steady(p, time.Minute, 10*time.Millisecond)
		atA, _ = steady(p, 20*time.Second, 10*time.Millisecond)
		within(t, atA, 140, 260) // of 600
	})
}

func TestAReplicaWhoseBreakerClosesIsNotTakenForSlow(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 2, open_for: 1s}}}", func(t *testing.T, r *rig) {
		p := newPool(r, "g", "a", "b")
		steady(p, 20*time.Second, 400*time.Millisecond)
		a := func() fusebox.ReplicaStatus { return r.Status().Pools[0].Replicas[0] }
		equal(t, a().Slow, true)
		for a().Breaker.State == fusebox.Closed {
			spread(p, 1, map[string]error{"a": errDown})
		}
		time.Sleep(time.Minute)
		for a().Breaker.State != fusebox.Closed {
			spread(p, 1, nil)
		}
		equal(t, a().Slow, false)
	})
}
