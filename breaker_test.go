package fusebox_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
)

func TestADefaultBreakerOpensExplainsItselfAndCloses(t *testing.T) {
	story(t, "guards:\n  g:\n    breaker:\n", func(t *testing.T, r *rig) {
		g := r.Guard("g")
		equal(t, passes(g, 50, fail), 20)
		time.Sleep(2 * time.Second)
		refusal := rejection(t, g.Do(t.Context(), succeed), fusebox.ErrOpen)
		equal(t, refusal.Error(), `fusebox: guard "g": breaker open; retry after 3s`)
		equal(t, time.Until(r.guard("g").Breaker.Until), 3*time.Second)

		e := r.seen(fusebox.KindBreaker)[0]
		equal(t, e.Cause, "20 of 20 calls in the last 10s failed (100%, threshold 50%); open for 5s")
		equal(t, e.Figures[0], fusebox.Figure{Name: "failure_ratio", Value: 1, Threshold: 0.5})
		equal(t, [2]string{e.Error, e.RulesVersion}, [2]string{errDown.Error(), r.Status().Rules.Version})
		contains(t, r.logged(), "level=WARN", "breaker open", "name=g", "failure_ratio.threshold=0.5")

		time.Sleep(refusal.RetryAfter)
		equal(t, passes(g, 3, succeed), 3)
		equal(t, r.moves(fusebox.KindBreaker), "open half-open closed")
	})
}

func TestTheWaitDoublesUpToItsBound(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1, open_for: 1s, max_open_for: 5s}}}", func(t *testing.T, r *rig) {
		for _, want := range []float64{1, 2, 4, 5, 5} {
			equal(t, passes(r.Guard("g"), 1, fail), 1)
			wait := rejection(t, r.Guard("g").Do(t.Context(), fail), fusebox.ErrOpen).RetryAfter
			equal(t, wait.Seconds(), want)
			time.Sleep(wait)
		}
	})
}

func TestATrialThatIsThenRefusedReturnsItsSlot(t *testing.T) {
	story(t, `
limits: {l: {rate: 100/s, by: user, overrides: {banned: 0/s}}, none: {rate: 0/s}}
guards: {g: {limits: [l], bulkhead: {max: 2}, breaker: {consecutive: 1}}, inner: {limits: [none]}}`, func(t *testing.T, r *rig) {
		g := r.Guard("g").By("user", "ann")
		old := acquire(t, g)
		passes(g, 1, fail)
		time.Sleep(5 * time.Second)

		rejection(t, g.By("user", "banned").Do(t.Context(), succeed), fusebox.ErrLimited)
		matches(t, g.Do(t.Context(), func(ctx context.Context) error { return r.Guard("inner").Do(ctx, succeed) }), fusebox.ErrLimited)
		r.reload("guards: {g: {bulkhead: {max: 1}, breaker: {consecutive: 1}}}")
		rejection(t, g.Do(t.Context(), succeed), fusebox.ErrFull)
		old.Done(nil)
		equal(t, r.moves(fusebox.KindBreaker), "open half-open")

		must(t, g.Do(t.Context(), succeed))
		equal(t, r.moves(fusebox.KindBreaker), "open half-open closed")
	})
}

func TestATrialThatNeverReturnsFailsAndItsResultIsDropped(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1, trial_timeout: 3s}}}", func(t *testing.T, r *rig) {
		g := r.Guard("g")
		passes(g, 1, fail)
		time.Sleep(5 * time.Second)
		stuck := acquire(t, g)
		equal(t, passes(g, 1, succeed), 0)
		time.Sleep(8 * time.Second)
		must(t, g.Do(t.Context(), succeed))
		stuck.Done(errDown)
		equal(t, r.moves(fusebox.KindBreaker), "open half-open open half-open closed")
	})
}

func TestOnlyTheTrialDecidesWhileHalfOpen(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1}}}", func(t *testing.T, r *rig) {
		g := r.Guard("g")
		good, bad := acquire(t, g), acquire(t, g)
		passes(g, 1, fail)
		time.Sleep(5 * time.Second)
		trial := acquire(t, g)
		good.Done(nil)
		bad.Done(errDown)
		equal(t, r.guard("g").Breaker.State, fusebox.HalfOpen)
		trial.Done(nil)
		equal(t, r.guard("g").Breaker.State, fusebox.Closed)
	})
}

func TestTimeInALimitsQueueIsNoPartOfATrial(t *testing.T) {
	story(t, "{limits: {l: {rate: 1/min, algorithm: leaky-bucket}}, guards: {g: {limits: [l], timeout: 1s, breaker: {consecutive: 1, slow_after: 1s}}}}", func(t *testing.T, r *rig) {
		passes(r.Guard("g"), 1, fail)
		time.Sleep(5 * time.Second)
		must(t, r.Guard("g").Do(t.Context(), succeed))
		equal(t, r.moves(fusebox.KindBreaker), "open half-open closed")
	})
}

func TestEventsStayInOrderUnderContention(t *testing.T) {
	r := newRig(t, "guards: {g: {breaker: {consecutive: 1, open_for: 1ns}}}", fusebox.Options{})
	var all sync.WaitGroup
	var calls atomic.Int64
	for range 8 {
		all.Go(func() {
			for calls.Load() < 10_000 {
				passes(r.Guard("g"), 1, func(context.Context) error { return []error{errDown, errDown, nil}[calls.Add(1)%3] })
			}
		})
	}
	all.Wait()
	r.reload("guards: {g: {breaker: {consecutive: 1, open_for: 1ns}}, last: {}}")
	var events []fusebox.Event
	for len(events) == 0 || events[len(events)-1].Kind != fusebox.KindReload {
		time.Sleep(time.Millisecond)
		r.mu.Lock()
		events = r.events
		r.mu.Unlock()
	}
	state := fusebox.Closed
	for _, e := range events[:len(events)-1] {
		equal(t, e.From, state)
		state = e.To
	}
	equal(t, state, r.guard("g").Breaker.State)
	equal(t, len(events) > 1000, true)
}

func TestWatchingChangesNoTransition(t *testing.T) {
	run := func(watch bool) (times []time.Time) {
		story(t, "guards: {g: {breaker: {min_calls: 5, open_for: 1s}}}", func(t *testing.T, r *rig) {
			for tick := range 1000 {
				if time.Sleep(10 * time.Millisecond); watch {
					r.Status()
				}
				if tick%30 == 0 {
					passes(r.Guard("g"), 1, []func(context.Context) error{fail, succeed}[tick/500])
				}
			}
			for _, e := range r.seen(fusebox.KindBreaker) {
				times = append(times, e.Time)
			}
		})
		return times
	}
	unwatched, watched := run(false), run(true)
	equal(t, len(watched), len(unwatched))
	equal(t, len(watched) > 2, true)
	for i := range watched {
		equal(t, watched[i].Equal(unwatched[i]), true)
	}
}

func TestAProbeRunsOnlyWhileOpenAndEndsTheWaitEarly(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1, open_for: 1h}}}", func(t *testing.T, r *rig) {
		var probes atomic.Int64
		r.Guard("g").SetProbe(func(context.Context) error {
			switch probes.Add(1) {
			case 1:
				panic("a faulty probe")
			case 2:
				return errDown
			}
			return nil
		})
		time.Sleep(time.Minute)
		passes(r.Guard("g"), 1, fail)
		time.Sleep(3 * time.Second)
		equal(t, r.moves(fusebox.KindBreaker), "open half-open")
		must(t, r.Guard("g").Do(t.Context(), succeed))
		time.Sleep(time.Minute)
		equal(t, probes.Load(), 3)
	})
}

func TestADryRunBreakerReportsAndLetsThrough(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 2, dry_run: true}}}", func(t *testing.T, r *rig) {
		equal(t, passes(r.Guard("g"), 10, fail), 10)
		s := r.guard("g").Breaker
		equal(t, s.State == fusebox.Open && s.WouldRefuse == 8, true)
		contains(t, r.seen(fusebox.KindBreaker)[0].Cause, "dry run")
	})
}

func TestAStuckListenerHoldsUpNeitherCallsNorClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck, opts := make(chan struct{}), quiet()
		defer close(stuck)
		opts.OnEvent = func(fusebox.Event) { <-stuck }
		box, err := fusebox.New(parse(t, "guards: {g: {breaker: {consecutive: 1, open_for: 1ms}}}"), opts)
		must(t, err)
		for range 26_000 {
			equal(t, passes(box.Guard("g"), 1, fail), 1)
			time.Sleep(time.Millisecond)
		}
		equal(t, box.Status().DroppedEvents > 0, true)
		must(t, box.Close())
	})
}

func TestATrialThatQueuesAmidTrafficStillClosesTheBreaker(t *testing.T) {
	story(t, `
limits: {bank: {rate: 1/10s, algorithm: leaky-bucket}}
guards: {g: {limits: [bank], timeout: 1s, breaker: {consecutive: 1}}}`, func(t *testing.T, r *rig) {
		g := r.Guard("g")
		passes(g, 1, fail)
		var callers sync.WaitGroup
		for range 120 {
			callers.Go(func() { passes(g, 1, succeed) })
			time.Sleep(100 * time.Millisecond)
		}
		callers.Wait()
		equal(t, r.moves(fusebox.KindBreaker), "open half-open closed")
	})
}

func TestASlowClientNeitherFailsATrialNorKeepsItsPlace(t *testing.T) {
	trial := func(test func(t *testing.T, r *rig, p fusebox.Permit)) {
		story(t, `guards: {g: {breaker: {consecutive: 1, trial_timeout: 1s}}}`, func(t *testing.T, r *rig) {
			passes(r.Guard("g"), 1, fail)
			time.Sleep(5 * time.Second)
			p := acquire(t, r.Guard("g"))
			p.Pause()
			equal(t, passes(r.Guard("g"), 1, succeed), 0)
			time.Sleep(3 * time.Second)
			test(t, r, p)
		})
	}
	trial(func(t *testing.T, r *rig, p fusebox.Permit) { // its own verdict counts
		p.Resume()
		p.Done(nil)
		equal(t, r.moves(fusebox.KindBreaker), "open half-open closed")
	})
	trial(func(t *testing.T, r *rig, _ fusebox.Permit) { // another call may go in its place
		equal(t, passes(r.Guard("g"), 1, succeed), 1)
		equal(t, r.moves(fusebox.KindBreaker), "open half-open closed")
	})
	trial(func(t *testing.T, r *rig, p fusebox.Permit) { // the dependency's own time still runs out
		p.Resume()
		time.Sleep(time.Second)
		equal(t, passes(r.Guard("g"), 1, succeed), 0)
		equal(t, r.moves(fusebox.KindBreaker), "open half-open open")
	})
}

type pointerError struct{ text string }

func (e *pointerError) Error() string { return e.text }

func TestAnErrorThatCannotBePrintedOpensTheBreakerAndLosesNoSlot(t *testing.T) {
	story(t, `guards: {g: {bulkhead: {max: 1}, breaker: {consecutive: 1}}}`, func(t *testing.T, r *rig) {
		passes(r.Guard("g"), 1, func(context.Context) error { return (*pointerError)(nil) })
		equal(t, r.moves(fusebox.KindBreaker), "open")
		equal(t, r.guard("g").Bulkhead.InUse, 0)
	})
}

func TestProbesCloseABreakerThatGetsNoMoreCalls(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1}}}", func(t *testing.T, r *rig) {
		var probes atomic.Int64
		r.Guard("g").SetProbe(func(context.Context) error {
			if n := probes.Add(1); n < 60 && n%3 == 0 {
				return errDown
			}
			return nil
		})
		passes(r.Guard("g"), 1, fail)
		time.Sleep(time.Minute)
		equal(t, r.moves(fusebox.KindBreaker), "open half-open")
		time.Sleep(time.Minute)
		equal(t, r.moves(fusebox.KindBreaker), "open half-open closed")
	})
}

func TestEachKeyHasABreakerOfItsOwn(t *testing.T) {
	story(t, "guards: {g: {breaker: {by: host, consecutive: 2}}}", func(t *testing.T, r *rig) {
		g := r.Guard("g")
		equal(t, passes(g.By("host", "bad"), 5, fail), 2)
		equal(t, passes(g.By("host", "good"), 5, succeed)+passes(g, 5, succeed), 10)
		s := r.guard("g")
		equal(t, fmt.Sprint(s.Breaker.State, s.BreakerKeys, s.OpenKeyCount, " ", s.OpenKeys[0].Key), "closed2 1 bad")
		equal(t, r.seen(fusebox.KindBreaker)[0].Key, "bad")

		r.reload("guards: {g: {breaker: {by: host, consecutive: 2, open_for: 1m}}}")
		time.Sleep(30 * time.Second)
		equal(t, passes(g.By("host", "bad"), 1, succeed), 0)
		time.Sleep(30 * time.Second)
		equal(t, passes(g.By("host", "bad"), 5, succeed), 5)
		equal(t, passes(g, 5, fail), 2)
		equal(t, r.guard("g").Breaker.State, fusebox.Open)
		equal(t, passes(g.By("host", "good"), 1, succeed), 1)
	})
}

func TestAKeysBreakerDecidesAsAPlainOne(t *testing.T) {
	for seed := range uint64(40) {
		rule := []string{"min_calls: 8", "window_calls: 10", "failures: 3, window: 2s", "slow_after: 150ms, min_calls: 5"}[seed%4]
		story(t, fmt.Sprintf("guards: {plain: {breaker: {%s}}, keyed: {breaker: {by: k, %[1]s}}}", rule), func(t *testing.T, r *rig) {
			draw := rand.New(rand.NewPCG(seed, 0))
			for i := range 200 {
				fn := taking(time.Duration(draw.IntN(100+i))*time.Millisecond, nil)
				if draw.IntN(200) < i-30 {
					fn = fail
				}
				var keyed int
				var both sync.WaitGroup
				both.Go(func() { keyed = passes(r.Guard("keyed").By("k", "v"), 1, fn) })
				plain := passes(r.Guard("plain"), 1, fn)
				if both.Wait(); plain != keyed {
					t.Fatalf("%s, call %d: the plain one passed %d, the key's %d", rule, i, plain, keyed)
				}
				time.Sleep(time.Duration(draw.IntN(300)) * time.Millisecond)
			}
		})
	}
}

func TestAFloodOfKeysFreesNoOpenBreakerAndLosesNoCallInFlight(t *testing.T) {
	for _, flood := range []func(context.Context) error{succeed, fail} {
		story(t, "guards: {g: {breaker: {by: host, consecutive: 1, max_keys: 100}}}", func(t *testing.T, r *rig) {
			g := r.Guard("g")
			passes(g.By("host", "bad"), 1, fail)
			inFlight := acquire(t, g.By("host", "slow"))
			for i := range 5000 {
				equal(t, passes(g.By("host", fmt.Sprint(i)), 1, flood), 1)
			}
			inFlight.Done(errDown)
			equal(t, passes(g.By("host", "bad"), 1, succeed)+passes(g.By("host", "slow"), 1, succeed), 0)
			equal(t, r.guard("g").BreakerKeys, 100)
			within(t, len(r.guard("g").OpenKeys), 2, 20)
		})
	}
}

func TestHealthyKeysAllocateLittleAndOnlyOnce(t *testing.T) {
	const keys = 10_000
	g := newRig(t, "guards: {g: {breaker: {by: host}}}", fusebox.Options{}).Guard("g")
	heap := func() uint64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return m.HeapAlloc
	}
	before := heap()
	for i := range 10 * keys {
		passes(g.By("host", fmt.Sprintf("hooks.customer-%d.example", i)), 1, succeed)
	}
	each := (heap() - before) / keys
	t.Log(each, "bytes for each key")
	within(t, each, 1, 399)
	equal(t, testing.AllocsPerRun(100, func() { g.By("host", "known").Do(context.Background(), succeed) }), 0)
}

func TestAnOverrideForOneKeyIsListedApartAndHidesItsSecret(t *testing.T) {
	story(t, "guards: {g: {breaker: {by: header.Key, consecutive: 1, open_for: 1h}}, plain: {breaker: {}}}", func(t *testing.T, r *rig) {
		g := r.Guard("g")
		held := r.override(fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", Key: "secret", State: fusebox.Open})
		equal(t, strings.HasPrefix(held.Key, "fp:"), true)
		equal(t, passes(g.By("header.Key", "secret"), 1, succeed), 0)
		equal(t, passes(g.By("header.Key", "other"), 1, succeed), 1)
		equal(t, len(r.Status().Overrides), 0)
		equal(t, r.Status().KeyOverrides[0], held)
		equal(t, r.Undo(t.Context(), fusebox.Override{Kind: fusebox.KindBreaker, Name: "g"}) != nil, true)
		must(t, r.Undo(t.Context(), fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", Key: "secret"}))

		equal(t, passes(g.By("header.Key", "secret"), 2, fail), 1)
		held.State = fusebox.Closed
		must(t, r.Undo(t.Context(), r.override(held)))
		equal(t, passes(g.By("header.Key", "secret"), 1, succeed), 1)
		equal(t, strings.Contains(r.logged(), "secret"), false)

		_, err := r.Override(t.Context(), fusebox.Override{Kind: fusebox.KindBreaker, Name: "plain", Key: "k", State: fusebox.Open})
		contains(t, fmt.Sprint(err), "has no keys")
	})
}

func TestOverridesForKeysAndDrillsSurviveARestart(t *testing.T) {
	dir := t.TempDir()
	open := func() *rig {
		store, err := diskstore.Open(dir)
		must(t, err)
		return newRig(t, "guards: {g: {breaker: {by: host}}}", fusebox.Options{Store: store})
	}
	first := open()
	for _, key := range []string{"a", "b"} {
		first.override(fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", Key: key, State: fusebox.Open})
	}
	first.override(fusebox.Override{Kind: fusebox.KindFault, Name: "g", Delay: time.Second})
	before := first.Status()
	must(t, first.Close())
	after := open().Status()
	equal(t, len(after.KeyOverrides), 2)
	equal(t, slices.Equal(after.KeyOverrides, before.KeyOverrides) && slices.Equal(after.Overrides, before.Overrides), true)
}

func TestAKeyThatFirstFailsAfterAReloadFollowsTheNewRule(t *testing.T) {
	story(t, "guards: {g: {breaker: {by: tenant, consecutive: 100}}}", func(t *testing.T, r *rig) {
		g := r.Guard("g").By("tenant", "acme")
		inFlight := acquire(t, g)
		r.reload("guards: {g: {breaker: {by: tenant, consecutive: 3}}}")
		inFlight.Done(errDown)
		equal(t, passes(g, 10, fail), 2)
	})
}

// reclose opens the guard's breaker, and closes it with a trial.
func reclose(r *rig) fusebox.Guard {
	g := r.Guard("g")
	passes(g, 100, fail)
	time.Sleep(time.Minute)
	passes(g, 1, succeed)
	return g
}

func TestARampAdmitsAGrowingShareAndHigherPrioritiesFirst(t *testing.T) {
	story(t, "guards: {g: {breaker: {ramp_up: 10s}}}", func(t *testing.T, r *rig) {
		g, critical := reclose(r), fusebox.WithPriority(t.Context(), fusebox.Critical)
		for second := range 12 {
			high, low := 0, 0
			for range 200 {
				if g.Do(critical, succeed) == nil {
					high++
				}
				low += passes(g, 4, succeed)
				time.Sleep(5 * time.Millisecond)
			}
			share := min(145+90*second, 1000)
			within(t, high+low, share-15, share+15)
			within(t, high, min(share, 200)-15, 200)
		}
		equal(t, r.guard("g").Breaker.RampShare, 0)
	})
}

func TestFailuresThatLastReopenARampingBreaker(t *testing.T) {
	for _, every := range []time.Duration{time.Millisecond, 20 * time.Millisecond} {
		story(t, "guards: {g: {breaker: {ramp_up: 20s, open_for: 1m}}}", func(t *testing.T, r *rig) {
			g := reclose(r)
			lasted := took(func() {
				for r.guard("g").Breaker.State == fusebox.Closed {
					passes(g, 1, fail)
					time.Sleep(every)
				}
			})
			within(t, lasted, 5*time.Second, 15*time.Second)
		})
	}
}

// The dependency has 20 workers, which take 100 ms for a miss and 5 ms for a hit, and go on with calls that were abandoned.
func TestARampLetsAColdCacheWarmWithoutReopening(t *testing.T) {
	reopened := func(ramp string, seed uint64) (n int) {
		story(t, "guards: {g: {timeout: 300ms, breaker: {"+ramp+"}}}", func(t *testing.T, r *rig) {
			g, draw := reclose(r), rand.New(rand.NewPCG(seed, 0))
			var free [20]time.Time
			var mu sync.Mutex
			served := 0
			call := func(ctx context.Context) error {
				mu.Lock()
				cost := 100 * time.Millisecond
				if served++; draw.IntN(3000) < served {
					cost = 5 * time.Millisecond
				}
				slices.SortFunc(free[:], time.Time.Compare)
				free[0] = time.Now().Add(max(time.Until(free[0]), 0) + cost)
				wait := time.Until(free[0])
				mu.Unlock()
				return taking(wait, nil)(ctx)
			}
			var callers sync.WaitGroup
			for range 30_000 {
				callers.Go(func() { g.Do(context.Background(), call) })
				time.Sleep(time.Millisecond)
			}
			callers.Wait()
			n = strings.Count(r.moves(fusebox.KindBreaker), " open")
		})
		return n
	}
	within(t, reopened("", 1), 2, 100)
	for seed := range uint64(3) {
		equal(t, reopened("ramp_up: 20s", seed), 0)
	}
}

func TestACallAbandonedAfterSlowAfterWasSlow(t *testing.T) {
	for patience, want := range map[time.Duration]fusebox.State{100 * time.Millisecond: fusebox.Closed, 2 * time.Second: fusebox.Open} {
		story(t, "guards: {g: {timeout: 10s, breaker: {slow_after: 200ms, min_calls: 3}}}", func(t *testing.T, r *rig) {
			for range 3 {
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(patience, cancel)
				r.Guard("g").Do(ctx, hang)
			}
			equal(t, r.guard("g").Breaker.State, want)
			equal(t, r.guard("g").Outcomes, fusebox.Outcomes{Neutral: 3})
		})
	}
}

func TestOpenSinceOutlastsFailedTrials(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 2}}}", func(t *testing.T, r *rig) {
		passes(r.Guard("g"), 2, fail)
		for range 60 {
			time.Sleep(5 * time.Second)
			passes(r.Guard("g"), 1, taking(0, errNotFound))
		}
		s := r.guard("g").Breaker
		equal(t, time.Since(s.OpenSince), 5*time.Minute)
		equal(t, fmt.Sprint(s.OpenCause, "; ", s.FailedTrials, "; ", s.LastError), "2 in a row failed (threshold 2); 60; not found")
		time.Sleep(5 * time.Second)
		passes(r.Guard("g"), 1, succeed)
		equal(t, r.guard("g").Breaker.OpenSince.IsZero(), true)
	})
}

func TestACallThatPassesItsGuardTwiceTakesOnePlaceInARamp(t *testing.T) {
	story(t, "guards: {g: {breaker: {ramp_up: 10s}}}", func(t *testing.T, r *rig) {
		g, ran := reclose(r), 0
		passes(g, 1000, func(ctx context.Context) error {
			return g.Do(ctx, func(context.Context) error { ran++; return nil })
		})
		within(t, ran, 95, 105)
	})
}
