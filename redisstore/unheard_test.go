package redisstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

// eachLongLimit gives the test two instances, of which the first has made ten calls.
func eachLongLimit(t *testing.T, onStoreError fusebox.OnStoreError, test func(t *testing.T, a, b member)) {
	t.Helper()
	for name, l := range longLimits(1000) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l.OnStoreError = onStoreError
			server := startWithACL(t)
			a, b := join(t, server, "a", withLimit(l)), join(t, server, "b", withLimit(l))
			a.wantPasses(10, 10)
			test(t, a, b)
		})
	}
}

// wantSpentOnceClosed reads the count after the instance has sent all that it owes and is owed.
func (m member) wantSpentOnceClosed(other member, want int64) {
	m.t.Helper()
	awaitStore(m.t, m.Box, fusebox.Up, 2)
	must(m.t, m.Close())
	other.wantSpent(want)
}

func TestACallWhoseReplyIsLostCostsWhatItWasServed(t *testing.T) {
	t.Parallel()
	for policy, served := range map[fusebox.OnStoreError]int{fusebox.StoreErrorShare: 1, fusebox.StoreErrorRefuse: 0} {
		t.Run(string(policy), func(t *testing.T) {
			t.Parallel()
			eachLongLimit(t, policy, func(_ *testing.T, a, b member) {
				a.network.LoseReply("}:l")
				a.wantPasses(served, 1)
				a.cutOff()
				a.reconnect()
				a.wantPasses(5, 5)
				a.wantSpentOnceClosed(b, int64(15+served))
			})
		})
	}
}

func TestACallThatNeverReachedRedisGetsNoRefund(t *testing.T) {
	t.Parallel()
	eachLongLimit(t, fusebox.StoreErrorShare, func(_ *testing.T, a, b member) {
		a.network.Break(true) // it finds that out only by sending
		a.wantPasses(1, 1)
		a.cutOff()
		a.reconnect()
		a.wantSpentOnceClosed(b, 11)
	})
}

func TestACallThatIsCancelledWhileRedisDecidesCostsNothing(t *testing.T) {
	t.Parallel()
	eachLongLimit(t, fusebox.StoreErrorShare, func(t *testing.T, a, b member) {
		t.Helper()
		a.network.Delay(500 * time.Millisecond)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if _, err := a.Limiter("l").Take(ctx, "key", 7); err == nil {
			t.Fatal("the call outlasted its deadline")
		}
		a.network.Delay(0)
		a.wantPasses(1, 1)
		awaitSpent(t, b.Box, 11)
	})
}

func TestARefundWhoseReplyIsLostTooIsMadeOnce(t *testing.T) {
	t.Parallel()
	eachLongLimit(t, fusebox.StoreErrorRefuse, func(t *testing.T, a, b member) {
		t.Helper()
		a.network.LoseReply("}:l")
		a.wantPasses(0, 1)
		a.network.LoseReply("}:l")
		awaitSpent(t, b.Box, 10)
		a.cutOff()
		a.reconnect()
		a.wantSpentOnceClosed(b, 10)
	})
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
	b.wantPasses(10, 11)
	if keys := short.Keys("*receipt*"); len(keys) != 0 {
		t.Errorf("a short period left %q", keys)
	}
}
