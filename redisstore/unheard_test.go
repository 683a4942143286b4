package redisstore_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

// A pair is two instances with a limit of 1,000, of which the first has made ten calls.
type pair struct {
	server *redistest.Server
	a, b   member
}

func newPair(t *testing.T, l fusebox.Limit, onStoreError fusebox.OnStoreError) pair {
	t.Helper()
	l.OnStoreError = onStoreError
	server := startWithACL(t)
	p := pair{server, join(t, server, "a", withLimit(l)), join(t, server, "b", withLimit(l))}
	p.a.wantPasses(10, 10)
	return p
}

func eachLongLimit(t *testing.T, onStoreError fusebox.OnStoreError, test func(p pair)) {
	t.Helper()
	for name, l := range longLimits(1000) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newPair(t, l, onStoreError))
		})
	}
}

// loseCall has Redis charge a call whose reply is lost, and leaves the instance cut off.
func (m member) loseCall(cost int) (served bool) {
	m.network.LoseReply("}:l")
	d, _ := m.Limiter("l").Take(m.t.Context(), "key", cost)
	m.cutOff()
	return d.Allowed
}

// wantInTheEnd waits for a count, and reads it again once the first instance has sent all that it owes and is owed.
func (p pair) wantInTheEnd(want int64) {
	p.a.t.Helper()
	awaitSpent(p.a.t, p.b.Box, want)
	must(p.a.t, p.a.Close())
	p.b.wantSpent(want)
}

func TestACallWhoseReplyIsLostCostsWhatItWasServed(t *testing.T) {
	t.Parallel()
	eachLongLimit(t, fusebox.StoreErrorShare, func(p pair) {
		if !p.a.loseCall(7) {
			p.a.t.Fatal("the share did not admit the call")
		}
		// The two charges together then overdraw the limit.
		if d, err := p.b.Limiter("l").Take(p.a.t.Context(), "key", 980); !d.Allowed {
			p.a.t.Fatalf("the rest of the limit was refused (%v)", err)
		}
		p.a.reconnect()
		p.wantInTheEnd(997)
	})
}

func TestARefundFollowsANewRate(t *testing.T) {
	t.Parallel()
	eachLongLimit(t, fusebox.StoreErrorRefuse, func(p pair) {
		p.a.loseCall(7)
		rules := p.b.Rules()
		l := rules.Limits["l"]
		l.Rate.N, l.Burst = 2000, 0
		rules.Limits["l"] = l
		must(p.a.t, p.a.Apply(rules))
		must(p.a.t, p.b.Apply(rules))
		p.b.wantPasses(5, 5)
		p.a.reconnect()
		p.wantInTheEnd(15)
	})
}

func TestACallThatNeverReachedRedisGetsNoRefund(t *testing.T) {
	t.Parallel()
	eachLongLimit(t, fusebox.StoreErrorShare, func(p pair) {
		p.a.network.Break(true) // it finds that out only by sending
		p.a.wantPasses(1, 1)
		p.a.cutOff()
		p.a.reconnect()
		p.wantInTheEnd(11)
	})
}

func TestACallThatIsCancelledWhileRedisDecidesCostsNothingEvenAfterALoss(t *testing.T) {
	t.Parallel()
	eachLongLimit(t, fusebox.StoreErrorShare, func(p pair) {
		p.server.Do("SAVE")
		resume := p.a.network.Stall("}:l")
		ctx, cancel := context.WithTimeout(p.a.t.Context(), 100*time.Millisecond)
		defer cancel()
		if _, err := p.a.Limiter("l").Take(ctx, "key", 7); err == nil {
			p.a.t.Fatal("the call outlasted its deadline")
		}
		resume()
		p.a.wantPasses(1, 1)
		awaitSpent(p.a.t, p.b.Box, 11)
		p.a.cutOff()
		p.server.Restart()
		p.a.reconnect()
		p.wantInTheEnd(11)
	})
}

func TestARefundDoesNotComeOffTheCallsAfterAReset(t *testing.T) {
	t.Parallel()
	eachLongLimit(t, fusebox.StoreErrorRefuse, func(p pair) {
		p.a.loseCall(7)
		must(p.a.t, p.b.Limiter("l").Reset(p.a.t.Context(), "key"))
		p.b.wantPasses(20, 20)
		p.a.reconnect()
		p.wantInTheEnd(20)
	})
}

func TestUsageLeavesOutACallThatOthersSawCharged(t *testing.T) {
	t.Parallel()
	p := newPair(t, month(1000), fusebox.StoreErrorRefuse)
	p.a.loseCall(500)
	p.b.wantPasses(1, 1)
	p.a.reconnect()
	awaitSpent(t, p.b.Box, 11)
	redistest.Eventually(t, "usage is what was served", func() bool {
		var billed int64
		err := p.b.Limiter("l").Usage(t.Context(), "", func(u fusebox.KeyUsage) error { billed += u.Spent; return nil })
		return err == nil && billed == 11
	})
}

func TestPrefetchedPermitsGoBackAfterAnOutage(t *testing.T) {
	t.Parallel()
	l := month(100_000)
	l.Prefetch = true
	p := newPair(t, l, fusebox.StoreErrorRefuse)
	p.a.wantPasses(290, 290)
	p.a.cutOff()
	time.Sleep(300 * time.Millisecond) // by which its batch has expired
	p.a.reconnect()
	p.wantInTheEnd(300)
}

func TestCountsEndUpAsWhatWasServedWhileConnectionsBreak(t *testing.T) {
	t.Parallel()
	prefetched := month(1_000_000)
	prefetched.Prefetch = true
	limits := map[string]fusebox.Limit{
		"month": month(1_000_000), "prefetched": prefetched,
		"sliding-window": {Rate: decade(1_000_000), Algorithm: fusebox.SlidingWindow},
	}
	for name, l := range limits {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t, l, fusebox.StoreErrorShare)
			var served atomic.Int64
			var callers sync.WaitGroup
			for seed := range uint64(4) {
				callers.Go(func() { served.Add(p.a.callThroughFaults(rand.New(rand.NewPCG(seed, 0)))) })
			}
			callers.Wait()
			p.a.network.LoseReply("no command has this")
			p.a.reconnect()
			p.wantInTheEnd(10 + served.Load())
		})
	}
}

// callThroughFaults makes calls while replies and commands are lost, and some callers leave. It returns the permits served.
func (m member) callThroughFaults(random *rand.Rand) (served int64) {
	for range 300 {
		switch random.IntN(40) {
		case 0:
			m.network.LoseReply("}:l")
		case 1:
			m.network.Break(true)
			time.AfterFunc(5*time.Millisecond, func() { m.network.Break(false) })
		}
		ctx, cancel := context.WithCancel(m.t.Context())
		if random.IntN(4) == 0 {
			time.AfterFunc(time.Duration(random.IntN(500))*time.Microsecond, cancel)
		}
		cost := 1 + random.IntN(5)
		if d, err := m.Limiter("l").Take(ctx, "key", cost); err == nil && d.Allowed {
			served += int64(cost)
		}
		cancel()
		time.Sleep(10 * time.Millisecond)
	}
	return served
}

func TestReceiptsDoNotGrowWithCallsOrKeys(t *testing.T) {
	t.Parallel()
	server := startWithACL(t)
	a := join(t, server, "a", withLimit(month(1000)))
	for key := range rune(200) {
		a.Limiter("l").Allow(string('a' + key))
	}
	if keys := server.Keys("*receipt*"); len(keys) != 1 || server.Int("TTL", keys[0]) <= 0 {
		t.Errorf("the receipts are %q, want one that expires", keys)
	}
	short := startWithACL(t)
	b := join(t, short, "b", withLimit(fusebox.Limit{Rate: fusebox.Rate{N: 10, Per: time.Minute}}))
	b.wantPasses(10, 10)
	if keys := short.Keys("*receipt*"); len(keys) != 0 {
		t.Errorf("a short period left %q", keys)
	}
}
