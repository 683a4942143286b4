package redisstore_test

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

func month(n int64) fusebox.Limit {
	rate := fusebox.Rate{N: n, Per: 30 * 24 * time.Hour, Monthly: true}
	return fusebox.Limit{Rate: rate, By: "tenant", Scope: fusebox.ScopeFleet}
}

func withLimit(l fusebox.Limit) fusebox.Rules {
	l.By, l.Scope = "tenant", fusebox.ScopeFleet
	return fusebox.Rules{Limits: map[string]fusebox.Limit{"l": l}, Guards: map[string]fusebox.Policy{"g": {Limits: []string{"l"}}}}
}

func longLimits(n int64) map[string]fusebox.Limit {
	return map[string]fusebox.Limit{
		"month":          month(n),
		"token-bucket":   {Rate: decade(n)},
		"sliding-window": {Rate: decade(n), Algorithm: fusebox.SlidingWindow},
		"sliding-log":    {Rate: decade(n), Algorithm: fusebox.SlidingLog},
	}
}

func (m member) wantPasses(want, calls int) {
	m.t.Helper()
	wantPasses(m.t, want, calls, func() bool { return m.Limiter("l").Allow("key") })
}

func TestRunningInstancesWriteBackTheHighestCountThatTheyKnow(t *testing.T) {
	t.Parallel()
	for name, l := range longLimits(100) {
		for _, snapshot := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", from a snapshot: ", snapshot), func(t *testing.T) {
				t.Parallel()
				server := startWithACL(t)
				a, b := join(t, server, "a", withLimit(l)), join(t, server, "b", withLimit(l))
				a.wantPasses(10, 10)
				if snapshot {
					server.Do("SAVE")
				}
				a.wantPasses(10, 10)
				b.wantPasses(50, 50)
				server.Restart()
				awaitSpent(t, a.Box, 70)
				a.awaitEntries(fusebox.KindStore, "lost data may", 2)
			})
		}
	}
}

func TestCallsThatComeBeforeTheWriteBackStillCount(t *testing.T) {
	t.Parallel()
	server := startWithACL(t)
	a, b := join(t, server, "a", withLimit(month(100))), join(t, server, "b", withLimit(month(100)))
	a.wantPasses(10, 10)
	b.wantPasses(50, 50)
	b.cutOff()
	server.Do("FLUSHALL")
	a.wantPasses(5, 5)
	awaitSpent(t, a.Box, 15)
	b.reconnect()
	awaitSpent(t, a.Box, 65)
}

// hang keeps an instance from hearing of anything, until wake makes it find that its connection has broken.
func (m member) hang() (wake func()) {
	resume := m.network.Stall("")
	return func() {
		m.network.Break(true)
		resume()
		m.cutOff()
		m.reconnect()
	}
}

func TestAnInstanceThatNoticesAnOutageLateStillAddsWhatItKnows(t *testing.T) {
	t.Parallel()
	for name, known := range map[string]int{"the first knows the key": 10, "the first has only its share's calls": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startWithACL(t)
			first, late := join(t, server, "a", withLimit(month(1000))), join(t, server, "b", withLimit(month(1000)))
			first.wantPasses(known, known)
			late.wantPasses(50, 50)
			first.cutOff()
			wake := late.hang()
			server.Do("FLUSHALL")
			first.wantPasses(5, 5)
			first.reconnect()
			awaitSpent(t, first.Box, int64(known+5))
			wake()
			awaitSpent(t, first.Box, int64(known+55))
		})
	}
}

func TestASpentKeyGetsNothingFromARedisThatHasJustLostIt(t *testing.T) {
	t.Parallel()
	for name, l := range longLimits(20) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startWithACL(t)
			a := join(t, server, "a", withLimit(l))
			a.wantPasses(20, 20)
			server.Do("FLUSHALL")
			var callers sync.WaitGroup
			var passed atomic.Int64
			for range 10 {
				callers.Go(func() {
					if a.Limiter("l").Allow("key") {
						passed.Add(1)
					}
				})
			}
			callers.Wait()
			if passed.Load() > 0 {
				t.Errorf("%d calls passed", passed.Load())
			}
		})
	}
}

func TestAResetOrARefundIsNotTakenForALoss(t *testing.T) {
	t.Parallel()
	for name, l := range longLimits(100) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startWithACL(t)
			l.Settle = "code"
			a, b := join(t, server, "a", withLimit(l)), join(t, server, "b", withLimit(l))
			must(t, b.Guard("g").By("tenant", "key").Cost(50).Do(t.Context(), func(ctx context.Context) error {
				a.wantPasses(1, 1)
				fusebox.Settle(ctx, "l", 5)
				return nil
			}))
			a.wantPasses(1, 1)
			awaitSpent(t, a.Box, 7)

			must(t, b.Limiter("l").Reset(t.Context(), "key"))
			a.cutOff()
			a.reconnect()
			a.wantPasses(1, 1)
			awaitSpent(t, a.Box, 1)
			a.awaitEntries(fusebox.KindStore, "works again", 1)
			a.awaitEntries(fusebox.KindStore, "lost data", 0)
		})
	}
}

func TestAShorterRuleOrADryRunOnOneInstanceLeavesALongCountWhole(t *testing.T) {
	t.Parallel()
	brief := fusebox.Rate{N: 10, Per: 10 * time.Millisecond}
	for name, l := range longLimits(8) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startWithACL(t)
			first := join(t, server, "first", withLimit(l))
			first.wantPasses(8, 8)
			must(t, first.Close()) // so that nobody remembers the count
			other := join(t, server, "other", withLimit(l))
			for _, algorithm := range []fusebox.Algorithm{fusebox.TokenBucket, fusebox.FixedWindow, fusebox.SlidingLog} {
				for _, dryRun := range []bool{false, true} {
					must(t, other.Apply(withLimit(fusebox.Limit{Rate: brief, Algorithm: algorithm, DryRun: dryRun})))
					redistest.Eventually(t, "the short rule has refilled", func() bool {
						other.Limiter("l").Allow("key")
						time.Sleep(2 * brief.Per)
						d, err := other.Limiter("l").Peek(t.Context(), "key")
						return err == nil && d.Spent == 0
					})
				}
			}
			join(t, server, "last", withLimit(l)).wantPasses(0, 3)
		})
	}
}

func TestADryRunWritesNoCountThatIsEnforced(t *testing.T) {
	t.Parallel()
	server := startWithACL(t)
	dry := month(10)
	dry.DryRun = true
	join(t, server, "dry", withLimit(dry)).wantPasses(12, 12)
	join(t, server, "real", withLimit(month(10))).wantPasses(10, 12)
}

func TestARestartFromASnapshotLosesNoOverrideAndRevivesNone(t *testing.T) {
	t.Parallel()
	server, a, b, c := threeMembers(t)
	a.set(off("coupons"))
	server.Do("SAVE")
	a.set(off("coupons")) // which replaces the one in the snapshot
	must(t, a.Undo(t.Context(), off("coupons")))
	a.set(off("reviews"))
	server.Restart()
	b.awaitEntries(fusebox.KindOverride, "reviews put back", 1)
	late := join(t, server, "late", a.Rules())
	awaitSwitch("reviews", false, a, b, c, late)
	awaitSwitch("coupons", true, a, b, c, late)
}

// stat reads a number from INFO.
func stat(t *testing.T, server *redistest.Server, section, pattern string) (n int) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern+`(\d+)`).FindAllStringSubmatch(server.Text("INFO", section), -1) {
		more, err := strconv.Atoi(match[1])
		must(t, err)
		n += more
	}
	return n
}

func TestAnIdleInstanceSendsTwoCommandsASecond(t *testing.T) {
	t.Parallel()
	server := startWithACL(t)
	join(t, server, "a", withLimit(month(10))).wantPasses(1, 1)
	looks := 0 // each of which ends with a PING of its own
	sent := func() int {
		looks++
		return stat(t, server, "commandstats", `cmdstat_(?:evalsha|eval|ping):calls=`) - looks
	}
	await := func(more int) {
		from := sent()
		redistest.Eventually(t, "more commands have come", func() bool { return sent() >= from+more })
	}
	await(6) // until it has done what a start takes
	began := time.Now()
	await(5)
	if took := time.Since(began); took < 1900*time.Millisecond {
		t.Errorf("five commands came in %v", took)
	}
}
