package bulkhead

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A harness is a Bulkhead with its clock, for tests that use real goroutines.
type harness struct {
	*Bulkhead
}

func newHarness(cfg Config) harness {
	start := time.Now()
	return harness{New(cfg, func() int64 { return int64(time.Since(start)) })}
}

// newLimited returns a bulkhead that has a limit of cfg.Max. An automatic one has proved it, at a latency of 10 ms.
func newLimited(cfg Config) harness {
	d := newHarness(cfg)
	if cfg.Auto {
		const latency = float64(10 * time.Millisecond)
		d.auto.steering.begin(sample{{latency: latency}}, 0, 0)
		d.auto.steering.limit = float64(cfg.Max)
		d.auto.steering.proof.prove(float64(cfg.Max), 0)
		d.auto.enter(steered, reason{}, 0)
		d.auto.steering.proof.dip = dip{start: int64(forever), end: int64(forever)} // so there are no dips
		d.auto.credit = -latency                                                    // and no part of one more slot
	}
	return d
}

func (d harness) enter(ctx context.Context, priority int) (Slot, error) {
	slot, _, err := d.Enter(ctx, d.clock(), "", func(context.Context) int { return priority })
	return slot, err
}

func normal(context.Context) int { return 0 }

func (d harness) leave(slot Slot) { d.Leave(slot, d.clock(), 0, Succeeded) }

func (d harness) hold(t *testing.T, n int) []Slot {
	t.Helper()
	slots := make([]Slot, n)
	for i := range slots {
		var err error
		if slots[i], err = d.enter(t.Context(), 0); err != nil {
			t.Fatalf("call %d of %d: %v", i+1, n, err)
		}
	}
	return slots
}

// queue starts a call that keeps any slot it gets, and returns once it is in, out or waiting.
func (d harness) queue(ctx context.Context, priority int) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := d.enter(ctx, priority)
		result <- err
	}()
	synctest.Wait()
	return result
}

func (d harness) want(t *testing.T, inUse, queued int) {
	t.Helper()
	if s := d.Snapshot(d.clock()); s.InUse != inUse || s.Queued != queued {
		t.Fatalf("%d in use and %d queued, want %d and %d", s.InUse, s.Queued, inUse, queued)
	}
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestOfAThousandAtOnceExactlyTenEnter(t *testing.T) {
	d := newHarness(Config{Max: 10})
	var entered atomic.Int64
	var calls sync.WaitGroup
	start := make(chan struct{})
	for range 1000 {
		calls.Go(func() {
			<-start
			if _, err := d.enter(t.Context(), 0); err == nil {
				entered.Add(1)
			}
		})
	}
	close(start)
	calls.Wait()
	if entered.Load() != 10 {
		t.Fatalf("%d entered", entered.Load())
	}
}

func TestQueueAndMaxWaitDecideHowLongACallWaits(t *testing.T) {
	for name, c := range map[string]struct {
		cfg  Config
		wait time.Duration
		err  error
	}{
		"neither":       {Config{}, 0, ErrFull},
		"queue":         {Config{Queue: new(1)}, time.Hour, context.DeadlineExceeded},
		"max wait":      {Config{MaxWait: new(time.Second)}, time.Second, ErrFull},
		"both":          {Config{Queue: new(1), MaxWait: new(time.Second)}, time.Second, ErrFull},
		"zero queue":    {Config{Queue: new(0), MaxWait: new(time.Second)}, 0, ErrFull},
		"zero max wait": {Config{Queue: new(1), MaxWait: new(time.Duration(0))}, 0, ErrFull},

		"auto":               {Config{Auto: true}, pauseWait, ErrFull},
		"auto with max wait": {Config{Auto: true, MaxWait: new(time.Millisecond)}, time.Millisecond, ErrFull},
		"auto with no queue": {Config{Auto: true, Queue: new(0)}, 0, ErrFull},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.cfg.Max = 1
				d := newLimited(c.cfg)
				held := d.hold(t, d.Snapshot(0).Max)
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				_, err := d.enter(ctx, 0)
				wantError(t, err, c.err)
				if waited := time.Duration(d.clock()); waited != c.wait {
					t.Errorf("waited %v, want %v", waited, c.wait)
				}
				d.want(t, len(held), 0)
			})
		})
	}
}

func TestHigherPrioritiesGoFirstAndEqualsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newHarness(Config{Max: 1, Queue: new(10)})
		held := d.hold(t, 1)
		var order []int
		for i, priority := range []int{-1, 0, 2, -1, 1, 2, 0} {
			go func() {
				if slot, err := d.enter(t.Context(), priority); err == nil {
					order = append(order, i)
					d.leave(slot)
				}
			}()
			synctest.Wait()
		}
		d.leave(held[0])
		synctest.Wait()
		if want := []int{2, 5, 4, 1, 6, 0, 3}; !slices.Equal(order, want) {
			t.Fatalf("served %v, want %v", order, want)
		}
	})
}

func TestAFullQueueGivesUpItsLowest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newHarness(Config{Max: 1, Queue: new(2)})
		d.hold(t, 1)
		older, newer := d.queue(t.Context(), low), d.queue(t.Context(), low)
		wantError(t, <-d.queue(t.Context(), low), ErrFull)
		d.queue(t.Context(), critical)
		wantError(t, <-newer, ErrFull)
		d.queue(t.Context(), 0)
		wantError(t, <-older, ErrFull)
		d.want(t, 1, 2)
	})
}

func TestAdmissionIsTimedWhenTheWaitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newHarness(Config{Max: 1, Queue: new(1)})
		held := d.hold(t, 1)
		time.AfterFunc(time.Minute, func() { d.Leave(held[0], 0, 0, Unknown) })
		_, at, err := d.Enter(t.Context(), 0, "", func(context.Context) int { return 0 })
		if err != nil || at != int64(time.Minute) {
			t.Fatalf("admitted at %v with %v", time.Duration(at), err)
		}
	})
}

func TestAWaiterThatGivesUpAtTheInstantOfReleaseLosesNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newHarness(Config{Max: 1, MaxWait: new(time.Second)})
		for i := range 500 {
			held := d.hold(t, 1)
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+i%2)*time.Second)
			time.AfterFunc(time.Second, func() { d.leave(held[0]) })
			if slot, err := d.enter(ctx, 0); err == nil {
				d.leave(slot)
			}
			cancel()
			synctest.Wait()
			d.want(t, 0, 0)
		}
	})
}

func TestSheddingShowsForASecondAfterARefusalButNotACancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newHarness(Config{Max: 1, MaxWait: new(time.Second)})
		d.hold(t, 1)
		ctx, cancel := context.WithCancel(t.Context())
		waiting := d.queue(ctx, 0)
		cancel()
		wantError(t, <-waiting, context.Canceled)
		cancelled := d.Snapshot(d.clock()).Shedding
		wantError(t, <-d.queue(t.Context(), 0), ErrFull)
		refused, later := d.Snapshot(d.clock()).Shedding, d.Snapshot(d.clock()+int64(time.Second)).Shedding
		if cancelled || !refused || later {
			t.Fatalf("shedding is %t after a cancellation, %t after a refusal and %t a second later", cancelled, refused, later)
		}
	})
}

func TestAReloadKeepsCallsInFlightAndAppliesAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newHarness(Config{Max: 2, Queue: new(5)})
		held := d.hold(t, 2)
		first, second, third := d.queue(t.Context(), 0), d.queue(t.Context(), 0), d.queue(t.Context(), 0)

		d.Configure(Config{Max: 2, Queue: new(5)})
		d.want(t, 2, 3)
		d.Configure(Config{Max: 3, Queue: new(1)})
		wantError(t, <-first, nil)
		wantError(t, <-third, ErrFull)
		d.Configure(Config{Max: 1, Queue: new(1)})
		d.leave(held[0])
		d.want(t, 2, 1)
		d.Configure(Config{Auto: true})
		wantError(t, <-second, nil)
		d.leave(held[1])
		d.want(t, 2, 0)
	})
}

func TestAReloadKeepsWhatAutoHasLearnt(t *testing.T) {
	s := newSim(20, 50*time.Millisecond, 1)
	s.overload(1, 60)
	learnt := s.b.Snapshot(s.now).Max
	s.b.Configure(Config{Auto: true, Queue: new(100)})
	if got := s.b.Snapshot(s.now).Max; got != learnt || learnt > 25 {
		t.Fatalf("the limit went from %d to %d", learnt, got)
	}
}

func TestCallsRacingWithReloadsNeitherExceedTheLimitNorStick(t *testing.T) {
	d := newHarness(Config{Max: 3, Queue: new(100)})
	var running, most atomic.Int64
	var calls sync.WaitGroup
	for worker := range 8 {
		calls.Go(func() {
			for i := range 2000 {
				if worker == 0 && i%10 == 0 {
					d.Configure(Config{Max: 1 + i%3, Queue: new(100)})
				}
				slot, err := d.enter(t.Context(), worker%4-1)
				if err != nil {
					t.Error(err)
					return
				}
				if n := running.Add(1); n > 3 {
					most.Store(n)
				}
				running.Add(-1)
				d.Leave(slot, 0, 0, Succeeded)
			}
		})
	}
	calls.Wait()
	if most.Load() > 0 {
		t.Errorf("%d calls ran at once", most.Load())
	}
	d.want(t, 0, 0)
}

func TestAutoRefusesNothingAtZeroLatencyInFakeTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newHarness(Config{Auto: true})
		var calls sync.WaitGroup
		for range 200 {
			calls.Go(func() {
				for range 100 {
					slot, err := d.enter(t.Context(), 0)
					if err != nil {
						t.Error(err)
						return
					}
					d.leave(slot)
				}
			})
		}
		calls.Wait()
		d.want(t, 0, 0)
		if s := d.Snapshot(0); s.State != Open || d.clock() != 0 {
			t.Fatalf("it is %s, and calls waited %v", s.State, time.Duration(d.clock()))
		}
	})
}

func TestAnAdmittedCallNeitherAllocatesNorReadsTheClock(t *testing.T) {
	for _, cfg := range []Config{{Max: 1}, {Max: 1, Queue: new(1)}, {Auto: true}} {
		var reads, now int64
		b := New(cfg, func() int64 { reads++; return now })
		reads = 0
		allocs := testing.AllocsPerRun(1000, func() {
			now += 1000
			slot, _, err := b.Enter(t.Context(), now, "", nil)
			wantError(t, err, nil)
			b.Leave(slot, now, 1000, Succeeded)
		})
		if allocs > 0 || reads > 0 {
			t.Errorf("%+v: %v allocations a call, %d clock reads", cfg, allocs, reads)
		}
	}
}

func BenchmarkAdmitted(b *testing.B) {
	for name, cfg := range map[string]Config{"fixed": {Max: 100}, "auto": {Auto: true}} {
		b.Run(name, func(b *testing.B) {
			d, ctx, now := newHarness(cfg), b.Context(), int64(0)
			for b.Loop() {
				now += 100
				slot, _, _ := d.Enter(ctx, now, "", nil)
				d.Leave(slot, now, 50, Succeeded)
			}
		})
	}
}

func TestOneCallerLeavingDoesNotShortenTheWaitOfTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newLimited(Config{Auto: true, Max: 4})
		held := d.hold(t, d.Snapshot(0).Max)
		ctx, cancel := context.WithCancel(t.Context())
		leaving, staying := d.queue(ctx, 0), d.queue(t.Context(), 0)
		time.Sleep(50 * time.Millisecond)
		cancel()
		wantError(t, <-leaving, context.Canceled)
		d.leave(held[0])
		wantError(t, <-staying, nil)
	})
}

func TestOnlyTheCallThatFillsTheBulkheadHasTheLastSlot(t *testing.T) {
	for _, cfg := range []Config{{Max: 1}, {Max: 3}} {
		synctest.Test(t, func(t *testing.T) {
			d := newHarness(cfg)
			held := d.hold(t, d.Snapshot(0).Max)
			if got := slices.IndexFunc(held, Slot.Last); got != len(held)-1 {
				t.Errorf("%+v: of %d slots, the first that is last has index %d", cfg, len(held), got)
			}
		})
	}
}

func TestACallThatWaitedHasTheLastSlotEvenIfTheLimitRose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newHarness(Config{Max: 1, Queue: new(1)})
		d.hold(t, 1)
		time.AfterFunc(time.Second, func() { d.Configure(Config{Max: 5}) })
		if slot, err := d.enter(t.Context(), 0); err != nil || !slot.Last() {
			t.Fatalf("last is %t, with error %v", slot.Last(), err)
		}
	})
}

func TestTryEnterNeitherQueuesNorCountsAsShedding(t *testing.T) {
	for _, cfg := range []Config{{Max: 2}, {Max: 2, Queue: new(1)}, {Max: 2, Auto: true}} {
		synctest.Test(t, func(t *testing.T) {
			d := newLimited(cfg)
			size := d.Snapshot(0).Max
			d.hold(t, size-1)
			slot, ok := d.TryEnter(t.Context(), 0, "", normal)
			if !ok || !slot.Last() {
				t.Fatalf("%+v: with one slot free, entered is %t and last is %t", cfg, ok, slot.Last())
			}
			if _, ok := d.TryEnter(t.Context(), 0, "", normal); ok || d.Snapshot(0).Shedding {
				t.Fatalf("%+v: when full, entered is %t, with %+v", cfg, ok, d.Snapshot(0))
			}
			d.leave(slot)
			d.want(t, size-1, 0)
		})
	}
}

func TestUnderAnAutomaticLimitEveryCallHasTheLastSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if newHarness(Config{Auto: true}).hold(t, 1)[0].Last() {
			t.Error("a call has the last slot while there is no limit")
		}
		if !newLimited(Config{Auto: true, Max: 3}).hold(t, 1)[0].Last() {
			t.Error("a call lends nothing to its inner calls, though the limit may fall")
		}
	})
}

// startHold begins a test for a queue, in which the calls in flight have yet to drain.
func (d harness) startHold(t *testing.T) (inFlight []Slot) {
	t.Helper()
	inFlight = d.hold(t, minQueue)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.auto.beginHold(timingOut, d.clock())
	return inFlight
}

func TestATestRejectsNoCallWhateverTheSettings(t *testing.T) {
	for _, cfg := range []Config{{Auto: true}, {Auto: true, Queue: new(0)}, {Auto: true, MaxWait: new(time.Millisecond)}} {
		synctest.Test(t, func(t *testing.T) {
			d := newHarness(cfg)
			d.startHold(t)
			first, second := d.queue(t.Context(), 0), d.queue(t.Context(), 0)
			if s := d.Snapshot(d.clock()); s.State != Testing || s.Queued != 2 {
				t.Fatalf("%+v: %+v", cfg, s)
			}
			wantError(t, <-first, nil)
			wantError(t, <-second, nil)
			atMost(t, "the seconds that they were held", time.Duration(d.clock()).Seconds(), 1.01)
		})
	}
}

func TestAnInnerCallPassesATestButNotAProvenLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newHarness(Config{Auto: true})
		d.startHold(t)
		slot, ok := d.TryEnterInner(d.clock())
		if !ok {
			t.Fatal("it was held")
		}
		d.leave(slot)
		d.want(t, minQueue, 0)
		if _, ok := newLimited(Config{Auto: true, Max: 1}).TryEnterInner(0); ok {
			t.Error("it passed a proven limit")
		}
	})
}

func TestACallThatWaitsForItsClientLeavesItsSlotToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newLimited(Config{Auto: true, Max: 1})
		slow := d.hold(t, 1)[0]
		d.Pause(slow)
		d.leave(d.hold(t, 1)[0])
		d.Resume(slow)
		if _, ok := d.TryEnter(t.Context(), d.clock(), "", normal); ok || d.clock() != 0 {
			t.Errorf("after it has resumed, entered is %t, at %v", ok, time.Duration(d.clock()))
		}
	})
}
