package redisstore_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

// threeBoxes share the limit "l", and know of each other.
func threeBoxes(t *testing.T, url string, l fusebox.Limit) (boxes [3]*fusebox.Box) {
	t.Helper()
	l.Scope = fusebox.ScopeFleet
	for i := range boxes {
		boxes[i] = newBox(t, url, fusebox.Rules{Limits: map[string]fusebox.Limit{"l": l}})
	}
	for _, box := range boxes {
		awaitStore(t, box, fusebox.Up, 3)
	}
	return boxes
}

// saturate calls each box from several goroutines until stop is called, which returns how many calls passed, and in what time.
func saturate(boxes [3]*fusebox.Box) (stop func() (int64, time.Duration)) {
	var admitted atomic.Int64
	var over atomic.Bool
	var callers sync.WaitGroup
	began := time.Now()
	for i := range 16 * len(boxes) {
		callers.Go(func() {
			for ; !over.Load(); time.Sleep(10 * time.Millisecond) {
				if boxes[i%3].Limiter("l").Allow("key") {
					admitted.Add(1)
				}
			}
		})
	}
	return func() (int64, time.Duration) {
		over.Store(true)
		callers.Wait()
		return admitted.Load(), time.Since(began)
	}
}

func TestAStutteringRedisDoesNotRaiseTheLimit(t *testing.T) {
	t.Parallel()
	for name, stutter := range map[string]func(*redistest.Server, *redistest.Relay){
		"pauses": func(server *redistest.Server, _ *redistest.Relay) {
			server.Do("CLIENT", "PAUSE", "150", "WRITE")
			time.Sleep(time.Second)
		},
		"slow replies": func(_ *redistest.Server, relay *redistest.Relay) {
			for _, delay := range []int{40, 105, 60, 40, 105} {
				relay.Delay(time.Duration(delay) * time.Millisecond)
				time.Sleep(200 * time.Millisecond)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			relay := redistest.NewRelay(t, server)
			stop := saturate(threeBoxes(t, relay.URL(), fusebox.Limit{Rate: fusebox.Rate{N: 100, Per: time.Second}}))
			for range 12 {
				stutter(server, relay)
			}
			// Three bursts: the limit's own, the shares', and the shares' again, which Redis has yet to be charged for.
			admitted, took := stop()
			if t.Log(admitted, "in", took); float64(admitted) > 100*took.Seconds()+300 {
				t.Errorf("admitted %d in %v", admitted, took)
			}
		})
	}
}

func awaitSpent(t *testing.T, box *fusebox.Box, want int64) {
	t.Helper()
	redistest.Eventually(t, "Redis has counted the calls that passed", func() bool {
		d, err := box.Limiter("l").Peek(t.Context(), "key")
		return err == nil && d.Spent == want
	})
}

func decade(n int64) fusebox.Rate { return fusebox.Rate{N: n, Per: 3650 * 24 * time.Hour} }

func TestRedisIsChargedForAnOutageWhenItReturns(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	boxes := threeBoxes(t, server.URL()+longTimeout, fusebox.Limit{Rate: decade(1000)})
	server.Stop()
	for _, box := range boxes {
		awaitStore(t, box, fusebox.Down, 3)
		wantPasses(t, 20, 20, func() bool { return box.Limiter("l").Allow("key") })
	}
	server.Restart()
	awaitSpent(t, boxes[0], 60)
}

func TestASettlementOutlastsAnOutageAndIsMadeOnce(t *testing.T) {
	t.Parallel()
	relay := redistest.NewRelay(t, redistest.Start(t))
	box := newBox(t, relay.URL()+longTimeout, fusebox.Rules{
		Limits: map[string]fusebox.Limit{"l": {Rate: decade(90), By: "k", Scope: fusebox.ScopeFleet, Cost: 10, Settle: "code"}},
		Guards: map[string]fusebox.Policy{"g": {Limits: []string{"l"}}},
	})
	call := func(cost int, meanwhile func()) {
		awaitStore(t, box, fusebox.Up, 1)
		must(t, box.Guard("g").By("k", "key").Do(t.Context(), func(ctx context.Context) error {
			fusebox.Settle(ctx, "l", cost)
			meanwhile()
			return nil
		}))
	}
	call(25, func() { relay.LoseReply("}:l") })
	awaitSpent(t, box, 25)
	call(3, func() {
		relay.Break(true)
		for range 3 { // these open the store's breaker
			if _, err := box.Limiter("l").Peek(t.Context(), "key"); err == nil {
				t.Error("Redis is still there")
			}
		}
	})
	relay.Break(false)
	awaitSpent(t, box, 28)
}

func TestAFloodIsRejectedFromMemoryUntilAnotherInstanceResetsIt(t *testing.T) {
	t.Parallel()
	relay := redistest.NewRelay(t, redistest.Start(t))
	boxes := threeBoxes(t, relay.URL()+longTimeout, fusebox.Limit{Rate: decade(5)})
	call, before := func() bool { return boxes[0].Limiter("l").Allow("key") }, relay.Sent()
	const calls = 100_000
	wantPasses(t, 5, calls, call)
	if sent := relay.Sent() - before; sent > 5*calls { // a call that goes to Redis takes about 200
		t.Errorf("%d bytes were sent", sent)
	}
	must(t, boxes[1].Limiter("l").Reset(t.Context(), "key"))
	redistest.Eventually(t, "the reset applies", call)
}

func TestThreePrefetchingInstancesShareExactlyTheLimit(t *testing.T) {
	t.Parallel()
	const n = 30_000
	for _, algorithm := range []fusebox.Algorithm{fusebox.TokenBucket, fusebox.FixedWindow, fusebox.SlidingWindow} {
		boxes := threeBoxes(t, redistest.Start(t).URL()+longTimeout, fusebox.Limit{Rate: decade(n), Algorithm: algorithm, Prefetch: true})
		var admitted atomic.Int64
		rush := func(calls int) int64 {
			var callers sync.WaitGroup
			for i := range 48 {
				callers.Go(func() {
					for range calls {
						if boxes[i%3].Limiter("l").Allow("key") {
							admitted.Add(1)
						}
					}
				})
			}
			callers.Wait()
			return admitted.Load()
		}
		if got := rush(100); got != 4800 {
			t.Errorf("%s admitted %d of 4800 calls within the limit", algorithm, got)
		}
		awaitSpent(t, boxes[0], 4800)
		redistest.Eventually(t, "the limit is used up", func() bool { return rush(1000) >= n })
		if got := rush(100); got != n {
			t.Errorf("%s admitted %d, want %d", algorithm, got, n)
		}
	}
}

func TestAnInstanceThatClosesGivesItsPermitsBack(t *testing.T) {
	t.Parallel()
	boxes := threeBoxes(t, redistest.Start(t).URL()+longTimeout, fusebox.Limit{Rate: decade(30_000), Prefetch: true})
	wantPasses(t, 1500, 1500, func() bool { return boxes[1].Limiter("l").Allow("key") })
	if s := boxes[1].Status().Limits[0]; !s.Prefetch || s.Admitted != 1500 {
		t.Errorf("%+v", s)
	}
	must(t, boxes[1].Close())
	awaitSpent(t, boxes[0], 1500)
}
