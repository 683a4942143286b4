package redisstore

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

func (in instance) fails(text string, claims ...store.Claim) {
	in.t.Helper()
	_, err := in.Take(in.t.Context(), claims)
	if err == nil || !strings.Contains(err.Error(), text) || errors.Is(err, context.DeadlineExceeded) {
		in.t.Fatalf("got %v, want the store's error with %q", err, text)
	}
}

func hourly(name string) store.Claim { return one(name, "k", spec(limit.TokenBucket, 5, time.Hour)) }

func TestStartsWithRedisDownAndReconnectsAfterEachOutage(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Stop()
	in := start(t, server.URL())
	for range 2 {
		in.awaitHealth("refused")
		in.fails("redis at "+server.Addr, hourly("l"))
		if err := in.Delete(t.Context(), "k"); err == nil {
			t.Error("a change was acknowledged with Redis down")
		}
		server.Restart()
		in.awaitHealth("<nil>")
		in.awaitService()
		in.admits(5, 8, hourly("l"))
		server.Stop()
	}
}

func TestASlowRedisIsSkippedUntilItRecovers(t *testing.T) {
	t.Parallel()
	relay := redistest.NewRelay(t, redistest.Start(t))
	in := startAs(t, "a", open(t, relay.URL(), Options{}))
	in.awaitService()
	relay.Delay(200 * time.Millisecond)
	for range failuresToOpen {
		in.fails("no answer within 100ms", hourly("l"))
	}
	// The watcher's trials fail too, so no call is let through to wait.
	for end := time.Now().Add(4 * watchEvery); time.Now().Before(end); time.Sleep(time.Millisecond) {
		if _, err := in.routeTo(0); err == nil {
			t.Fatal("calls wait for a Redis that is still slow")
		}
	}
	in.awaitHealth("no answer")
	relay.Delay(0)
	in.awaitService()
	in.awaitHealth("<nil>")
}

func TestCallsToAnUnresponsiveRedisEndAtTheTimeout(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := startAs(t, "a", open(t, server.URL(), Options{}))
	in.awaitService()
	server.Do("CLIENT", "PAUSE", "600000", "WRITE")
	var callers sync.WaitGroup
	for range 500 {
		callers.Go(func() {
			if _, err := in.Take(context.Background(), []store.Claim{hourly("l")}); err == nil {
				t.Error("a paused Redis decided a call")
			}
		})
	}
	callers.Wait()
	in.awaitHealth("no answer")
	server.Do("CLIENT", "UNPAUSE")
	in.awaitHealth("<nil>")
	in.awaitService()
}

func TestAHighLatencyRedisServesOverlappingCalls(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := start(t, server.URL())
	server.Do("CLIENT", "PAUSE", "30000", "WRITE")
	var callers sync.WaitGroup
	for i := range 3 {
		callers.Go(func() { in.callConcurrently(1, func(int) []store.Claim { return []store.Claim{hourly("l")} }) })
		redistest.Eventually(t, "a call leaves before the one ahead is answered", func() bool {
			in.queue.mu.Lock()
			defer in.queue.mu.Unlock()
			return in.queue.inFlight == i+1 && in.queue.next == nil
		})
	}
	server.Do("CLIENT", "UNPAUSE")
	callers.Wait()
	in.admits(2, 5, hourly("l"))
}

func TestWaitingCallsAreBounded(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := start(t, server.URL())
	full := make([]store.Claim, batchSize)
	for i := range full {
		full[i] = hourly(strings.Repeat("l", i+1))
	}
	server.Do("CLIENT", "PAUSE", "30000", "WRITE")
	var rejected atomic.Int64
	var callers sync.WaitGroup
	for range maxInFlight + 10 {
		callers.Go(func() {
			if _, err := in.Take(t.Context(), full); errors.Is(err, errQueueFull) {
				rejected.Add(1)
			}
		})
	}
	redistest.Eventually(t, "the excess is turned away", func() bool { return rejected.Load() == 10 })
	server.Do("CLIENT", "UNPAUSE")
	callers.Wait()
	in.awaitService()
}

func TestALostReplyIsChargedOnce(t *testing.T) {
	t.Parallel()
	relay := redistest.NewRelay(t, redistest.Start(t))
	in := start(t, relay.URL())
	for _, name := range []string{"direct", "pipelined"} {
		in.awaitService()
		if l, _ := in.connected(); name == "pipelined" && l != nil {
			l.direct.Lock()
			defer l.direct.Unlock()
		}
		relay.LoseReply(name)
		in.fails("redis at", hourly(name))
		in.awaitHealth("<nil>")
		in.admits(4, 8, hourly(name))
	}
}

func TestARedisThatWakesChargesNoCallThatHasStoppedWaiting(t *testing.T) {
	t.Parallel()
	for name, kind := range kinds() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			relay := redistest.NewRelay(t, server)
			in, other := startAs(t, "a", open(t, relay.URL(), Options{Timeout: time.Second})), start(t, server.URL())
			in.awaitService()
			claim := one("l", "", spec(kind, 1, 1000*time.Hour))
			resume := relay.Stall("}:l")
			in.fails("no answer", claim)
			in.awaitIdle()          // it no longer listens for the reply
			time.Sleep(time.Second) // by which it may have overestimated Redis's time
			before := commandCount(t, server, "mget")
			resume()
			redistest.Eventually(t, "Redis has run it", func() bool { return commandCount(t, server, "mget") > before })
			other.admits(1, 2, claim)
		})
	}
}

func TestAJumpOfTheServersClockFailsNoCall(t *testing.T) {
	t.Parallel()
	in := start(t, redistest.Start(t).URL())
	for _, kind := range []limit.Kind{limit.TokenBucket, limit.SlidingLog} {
		claim := one(fmt.Sprint("l", kind), "", spec(kind, 20, time.Hour))
		in.admits(1, 1, claim)
		jump := func() { in.node.clock.latest.Store(&reading{time.Now().Add(-time.Hour).UnixNano(), time.Now()}) }
		jump()
		in.admits(1, 1, claim)
		jump()
		if got := in.callConcurrently(10, func(int) []store.Claim { return []store.Claim{claim} }); got != 10 {
			t.Errorf("admitted %d of 10 calls", got)
		}
		in.admits(8, 10, claim)
	}
	in.awaitHealth("<nil>")
}

func TestAFlushedScriptIsSentAgain(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := start(t, server.URL())
	in.admits(1, 1, hourly("l"))
	server.Do("SCRIPT", "FLUSH")
	in.admits(1, 1, hourly("l"))
	server.Do("SCRIPT", "FLUSH")
	if got := in.callConcurrently(200, func(int) []store.Claim { return []store.Claim{hourly("l")} }); got != 3 {
		t.Errorf("admitted %d, want 3", got)
	}
}

func TestAKeyOfTheWrongTypeFailsOnlyItsOwnCalls(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := start(t, server.URL())
	for _, write := range [][]string{{"LPUSH", "x"}, {"SET", "12"}, {"SET", strings.Repeat("x", 40)}, {"ZADD", "1", "x"}, {"HSET", "f", "v"}} {
		for name, kind := range kinds() {
			bad := one(name, "k", spec(kind, 5, time.Hour))
			server.Do(append([]string{write[0], in.key(bad)}, write[1:]...)...)
			in.fails("WRONGTYPE at \""+in.key(bad), hourly("good"), bad)
			if server.Int("TTL", in.key(bad)) != -1 {
				t.Errorf("%s touched a key made by %s", name, write[0])
			}
			server.Do("DEL", in.key(bad))
		}
	}
	in.admits(5, 8, hourly("good"))
}

func TestAFullRedisIsNamedAndStillGivesOverrides(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	first := start(t, server.URL())
	first.put("k", time.Hour)
	log := one("log", "", spec(limit.SlidingLog, 5, time.Hour))
	first.admits(1, 1, log)
	server.Do("CONFIG", "SET", "maxmemory", "1")

	in := start(t, server.URL())
	in.awaitHealth("it is full")
	in.awaitOverrides("k")
	in.fails("OOM", hourly("l"))
	in.fails("OOM", log)
	server.Do("CONFIG", "SET", "maxmemory", "0")
	in.awaitHealth("<nil>")
	in.admits(4, 8, log)
}

func TestADemotedPrimaryIsLeftForTheNewOne(t *testing.T) {
	t.Parallel()
	old, next := redistest.Start(t), redistest.Start(t)
	relay := redistest.NewRelay(t, old)
	in := start(t, relay.URL())
	in.awaitService()
	old.Do("REPLICAOF", "127.0.0.1", next.Port())
	in.awaitHealth("not the primary")
	relay.Point(next)
	in.awaitHealth("<nil>")
	in.admits(5, 8, hourly("l"))
	if next.Int("EXISTS", in.key(hourly("l"))) != 1 {
		t.Error("the new primary does not count")
	}
}

func TestAClosedStoreRefusesWork(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := start(t, server.URL())
	if err := errors.Join(in.Close(), in.Close(), open(t, server.URL(), Options{}).Close()); err != nil {
		t.Fatal(err)
	}
	in.fails("closed", hourly("l"))
	redistest.Eventually(t, "its connections are gone", func() bool { return !strings.Contains(server.Text("CLIENT", "LIST"), "name=fusebox") })
}
