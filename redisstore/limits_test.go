package redisstore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

func TestAwkwardRatesHoldWhenSaturated(t *testing.T) {
	t.Parallel()
	in, now := startWithFakeClock(t, redistest.Start(t).URL())
	l, _ := in.connected()
	const step, seconds = 25 * time.Millisecond, 10
	for _, rate := range []int64{1001, 1500, 65535, 80000} {
		burst := rate / 20
		a := newClaim(new(one(fmt.Sprint(rate), "", limit.NewSpec(limit.Rule{N: rate, Per: time.Second, Burst: burst}, 0))))
		calls := make([]call, burst+1)
		for i := range calls {
			calls[i] = call{0, 1, take}
		}
		flood, admitted := in.encode([]claim{a}, calls), 0.0
		for range seconds*time.Second/step + 1 {
			copy(flood.args[2:], in.clock.args())
			reply, err := l.eval(t.Context(), takeScript, flood)[0].AsBytes()
			if err != nil {
				t.Fatal(err)
			}
			for i := 8; i < len(reply); i += briefVerdictSize {
				admitted += float64(reply[i])
			}
			now.Add(int64(step))
		}
		if want := float64(rate*seconds + burst); math.Abs(admitted-want) > 1 {
			t.Errorf("%d/s admitted %v, want %v", rate, admitted, want)
		}
	}
}

func TestWarmUpFollowsItsCurve(t *testing.T) {
	t.Parallel()
	in, now := startWithFakeClock(t, redistest.Start(t).URL())
	a := one("l", "", limit.NewSpec(limit.Rule{Kind: limit.LeakyBucket, N: 2, Per: time.Second, Burst: 2, WarmUp: 4 * time.Second}, 0))
	a.MaxWait = time.Minute
	for range 2 {
		for _, want := range []int64{0, 1375, 1125, 875, 625, 500, 500, 500} {
			wait := in.take(a)[0].Wait
			if wait.Milliseconds() != want {
				t.Fatalf("waited %v, want %dms", wait, want)
			}
			now.Add(int64(wait))
		}
		now.Add(int64(4500 * time.Millisecond))
	}
}

func TestConcurrentCallsAreBatchedAndStayExact(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in, _ := startWithFakeClock(t, server.URL())
	const calls = 2000
	for name, kind := range kinds() {
		a := one(name, "k", spec(kind, 777, time.Hour))
		if kind == limit.LeakyBucket {
			a.MaxWait = time.Hour - time.Second
		}
		if got := in.callConcurrently(calls, func(int) []store.Claim { return []store.Claim{a} }); got != 777 {
			t.Errorf("%s admitted %d, want 777", name, got)
		}
	}
	if runs := commandCount(t, server, "mget"); runs > calls*len(kinds())/2 {
		t.Errorf("%d runs of the script: calls did not travel together", runs)
	}
}

func TestACallIsChargedAllOrNothingInOneRun(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in, _ := startWithFakeClock(t, server.URL())
	group, route := one("group", "", spec(limit.SlidingLog, 10, time.Minute)), one("route", "k", spec(limit.TokenBucket, 3, time.Minute))
	in.admits(3, 5, group, route)
	if runs := commandCount(t, server, "mget"); runs != 5 {
		t.Errorf("5 calls took %d runs", runs)
	}
	in.admits(7, 10, group)
}

func TestALostTTLIsRepairedAndRefusalsDoNotExtendTheBlock(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in, now := startWithFakeClock(t, server.URL())
	for name, kind := range kinds() {
		a := one(name, "k", spec(kind, 1, time.Minute))
		in.admits(1, 1, a)
		before := server.Text("DUMP", in.key(a))
		if server.Int("PERSIST", in.key(a)) != 1 {
			t.Fatalf("%s: the key had no TTL", name)
		}
		for left := time.Minute; left > 0; left -= 10 * time.Second {
			if v := in.take(a)[0]; v.Fits || v.Wait != left {
				t.Fatalf("%s: %+v, want a wait of %v", name, v, left)
			}
			now.Add(int64(10 * time.Second))
		}
		if server.Int("TTL", in.key(a)) < 60 || server.Text("DUMP", in.key(a)) != before {
			t.Errorf("%s: refusals must repair the TTL and change nothing else", name)
		}
		in.admits(1, 2, a)
	}
}

func TestEveryKeyHasATTLAVersionAndNoCallersText(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := start(t, server.URL())
	for name, kind := range kinds() {
		in.admits(1, 1, one(name, "secret", spec(kind, 1, 1000*time.Hour)))
	}
	in.put("k", time.Hour)
	in.append(store.Entry{Data: []byte("1")})
	keys := server.Keys("*")
	for _, key := range keys {
		if server.Int("PTTL", key) == -1 || !strings.HasPrefix(key, "fusebox:default:v1:") || strings.Contains(key, "secret") {
			t.Errorf("bad key %s", key)
		}
	}
	if len(keys) < len(kinds())+3 {
		t.Errorf("only %q", keys)
	}
}

func TestAnInstancesClockPlaysNoPart(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := start(t, server.URL())
	// A rule's date is the only reading of the instance's clock that a call carries.
	rule := limit.Rule{N: 5, Per: 24 * time.Hour, Burst: 5}
	for i, skew := range []time.Duration{0, -10 * time.Second, 1000 * time.Hour, -1000 * time.Hour} {
		in.admits(5*(1-min(i, 1)), 8, one("l", "", limit.NewSpec(rule, time.Now().Add(skew).UnixNano())))
	}
	if commandCount(t, server, "time") < 32 {
		t.Error("calls were decided without asking Redis the time")
	}
}

func TestRedisClockStepsBack(t *testing.T) {
	t.Parallel()
	in, now := startWithFakeClock(t, redistest.Start(t).URL())
	for name, kind := range kinds() {
		now.Store(epoch)
		a := one(name, "", spec(kind, 1, time.Second))
		in.admits(1, 2, a)
		for range 3 {
			now.Add(-int64(time.Second))
			in.admits(0, 1, a)
			now.Add(int64(time.Second))
			in.admits(0, 1, a)
		}
		now.Add(-int64(time.Hour))
		if v := in.take(a)[0]; v.Fits || v.Wait != time.Second {
			t.Fatalf("%s, an hour back: %+v", name, v)
		}
		for range 3 {
			now.Add(int64(time.Second))
			in.admits(1, 2, a)
		}
	}
}

func TestChangingARuleKeepsWhatWasSpent(t *testing.T) {
	t.Parallel()
	in, _ := startWithFakeClock(t, redistest.Start(t).URL())
	for from, old := range kinds() {
		for to, kind := range kinds() {
			a := one(from+to, "", spec(old, 10, time.Hour))
			a.Cost = 10
			in.admits(1, 2, a)
			want := 5
			if kind == limit.LeakyBucket {
				want = 0
			}
			in.admits(want, 9, one(from+to, "", limit.NewSpec(limit.Rule{Kind: kind, N: 15, Per: time.Hour, Burst: 15}, epoch)))
		}
	}
}

func TestOldAndNewRulesTogetherAdmitNoMoreThanTheLooser(t *testing.T) {
	t.Parallel()
	in, now := startWithFakeClock(t, redistest.Start(t).URL())
	old := spec(limit.TokenBucket, 30, time.Minute)
	for name, rule := range map[string]limit.Rule{
		"smaller burst": {N: 30, Per: time.Minute, Burst: 2},
		"lower rate":    {N: 6, Per: time.Minute, Burst: 6},
		"log":           {Kind: limit.SlidingLog, N: 30, Per: time.Minute, Burst: 30},
	} {
		next := limit.NewSpec(rule, now.Load())
		admitted := 0
		for second := range 180 {
			// The old instance is called in bursts, the new one all the time.
			calls := []*limit.Spec{next, next}
			for range 40 * (1 - min(second%5, 1)) {
				calls = append(calls, old)
			}
			for _, s := range calls {
				if fits(in.take(one(name, "", s))) {
					admitted++
				}
			}
			now.Add(int64(time.Second))
		}
		if admitted > 30+90 || admitted < 60 {
			t.Errorf("%s: admitted %d in three minutes, want 60 to 120", name, admitted)
		}
	}
}

func TestARolloutToAShorterWindowDoesNotResetTheLongerRule(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in, now := startWithFakeClock(t, server.URL())
	for from, old := range kinds() {
		for to, kind := range kinds() {
			long, short := one(from+to, "", spec(old, 30, time.Minute)), one(from+to, "", spec(kind, 1, time.Second))
			if old == limit.LeakyBucket || !short.Spec.IsWindow() {
				continue
			}
			now.Store(epoch)
			in.admits(30, 31, long)
			admitted := 0
			for range 14 {
				now.Add(int64(4 * time.Second))
				in.admits(1, 2, short)
				admitted += in.callConcurrently(30, func(int) []store.Claim { return []store.Claim{long} })
			}
			// Only a bucket gives any back within the minute.
			if admitted > 28 || long.Spec.IsWindow() && admitted > 0 {
				t.Errorf("%s beside %s: %d more in the same minute", from, to, admitted)
			}
			now.Add(int64(2 * time.Minute))
			in.admits(1, 2, short)
			if size := server.Int("ZCARD", in.key(short)); size != 1 {
				t.Errorf("%s beside %s: %d entries are left after the rollout", from, to, size)
			}
		}
	}
}

func TestALongLogCostsFewCommands(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in, now := startWithFakeClock(t, server.URL())
	a := one("l", "", spec(limit.SlidingLog, 2000, time.Hour))
	for range 2000 {
		in.admits(1, 1, a)
		now.Add(int64(time.Second))
	}
	now.Store(epoch + int64(time.Hour+999*time.Second))
	server.Do("CONFIG", "RESETSTAT")
	a.Cost = 1500
	if v := in.take(a)[0]; v.Remaining != 1000 || v.Wait != 500*time.Second {
		t.Errorf("%+v", v)
	}
	if reads := commandCount(t, server, "zrange"); reads > 50 {
		t.Errorf("%d reads of the log", reads)
	}
}

func TestAWindowsRunningCountWraps(t *testing.T) {
	t.Parallel()
	in, now := startWithFakeClock(t, redistest.Start(t).URL())
	const n = 1e15 + 1
	a := one("l", "", spec(limit.SlidingLog, 2*n, 2*time.Second))
	a.Cost = n
	in.admits(1, 1, a)
	for range 20 {
		now.Add(int64(time.Second))
		if v := in.take(a)[0]; !v.Fits || v.Remaining != 0 {
			t.Fatalf("%+v", v)
		}
		in.admits(0, 1, one("l", "", a.Spec))
	}
}

func TestGivingBackAnEarlierPermitOfALog(t *testing.T) {
	t.Parallel()
	in, now := startWithFakeClock(t, redistest.Start(t).URL())
	a := one("l", "", spec(limit.SlidingLog, 4, time.Minute))
	var granted [][]store.Verdict
	for range 4 {
		granted = append(granted, in.take(a))
		now.Add(int64(time.Second))
	}
	in.GiveBack([]store.Claim{a}, granted[1])
	in.awaitIdle()
	in.admits(1, 2, a)
	a.Cost = 2
	if wait := in.take(a)[0].Wait; wait != 58*time.Second {
		t.Errorf("wait %v, want that for the third permit", wait)
	}
}

func TestACallerThatGivesUpGetsItsOwnError(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := start(t, server.URL())
	server.Do("CLIENT", "PAUSE", "30000", "WRITE")
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := in.Take(ctx, []store.Claim{one("l", "", spec(limit.TokenBucket, 1, time.Hour))}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	server.Do("CLIENT", "UNPAUSE")
	in.awaitIdle()
	if failure := in.health.latest.Load(); failure != nil {
		t.Errorf("held against Redis: %v", failure.err)
	}
}
