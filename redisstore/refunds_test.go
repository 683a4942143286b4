package redisstore_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

const estimate = 40

// begin starts a call that takes the estimate, and returns the function that ends it.
func (m member) begin() (end func(cost int)) {
	m.t.Helper()
	p, err := m.Guard("g").By("tenant", "key").Cost(estimate).Acquire(m.t.Context())
	must(m.t, err)
	return func(cost int) { finish(p, "l", cost) }
}

// finish ends a call with its real cost. Under charge_on, zero is a success and any other cost is a wrong password.
func finish(p fusebox.Permit, limit string, cost int) {
	if cost == 0 {
		p.SetStatus(200)
	} else {
		p.SetStatus(401)
	}
	fusebox.Settle(p.Context(), limit, cost)
	p.Done(nil)
}

// wantSpent reads the count once, since one that is too high can pass through the right figure.
func (m member) wantSpent(want int64) {
	m.t.Helper()
	d, err := m.Limiter("l").Peek(m.t.Context(), "key")
	if err != nil || d.Spent != want {
		m.t.Errorf("%d are spent, want %d (%v)", d.Spent, want, err)
	}
}

func eachSettledLimit(t *testing.T, test func(t *testing.T, server *redistest.Server, a, b member)) {
	t.Helper()
	for name, l := range longLimits(1000) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l.Settle = "code"
			server := startWithACL(t)
			test(t, server, join(t, server, "a", withLimit(l)), join(t, server, "b", withLimit(l)))
		})
	}
}

func TestSettlementsThatOverlapAreNotTakenForALoss(t *testing.T) {
	t.Parallel()
	eachSettledLimit(t, func(t *testing.T, _ *redistest.Server, a, b member) {
		for range 5 {
			endB, endA := b.begin(), a.begin()
			endB(5)
			a.network.Delay(2 * time.Millisecond) // so that a's clock is well past the settlement when it hears of it
			endA(5)
			a.network.Delay(0)
		}
		a.wantPasses(1, 1)
		a.wantSpent(51)
		a.cutOff()
		a.reconnect()
		a.awaitEntries(fusebox.KindStore, "works again", 1)
		a.awaitEntries(fusebox.KindStore, "lost data", 0)
		a.wantSpent(51)
	})
}

func TestAPauseOfRedisIsNotTakenForALoss(t *testing.T) {
	t.Parallel()
	l := month(1000)
	l.Settle = "code"
	server := startWithACL(t)
	a, b := join(t, server, "a", withLimit(l)), join(t, server, "b", withLimit(l))
	endB, endA := b.begin(), a.begin()
	endB(5)
	resume := a.network.Stall("}:l")
	endA(5) // which times out, and is made later
	resume()
	awaitSpent(t, b.Box, 10)
	awaitStore(t, a.Box, fusebox.Up, 2) // its heartbeats were held up too
	a.wantPasses(1, 1)
	a.wantSpent(11)
	a.cutOff()
	a.reconnect()
	a.awaitEntries(fusebox.KindStore, "lost data", 0)
}

// awaitConnections waits for at least so many. Each instance has a pipelined one and a direct one.
func awaitConnections(t *testing.T, server *redistest.Server, want int) {
	t.Helper()
	redistest.Eventually(t, fmt.Sprint("Redis has ", want, " connections"), func() bool {
		return strings.Count(server.Text("CLIENT", "LIST"), " name=fusebox ") >= want
	})
}

func TestASettlementIsNotLostOnAConnectionThatRedisClosedDuringTheCall(t *testing.T) {
	t.Parallel()
	l := month(1000)
	l.Settle = "code"
	server := startWithACL(t)
	a := join(t, server, "a", withLimit(l))
	awaitConnections(t, server, 2)
	end := a.begin()
	server.Do("CLIENT", "KILL", "USER", "fusebox")
	awaitConnections(t, server, 1) // for its heartbeat
	end(5)
	awaitSpent(t, a.Box, 5)
}

func TestASettlementWithoutAReplyIsMadeExactlyOnce(t *testing.T) {
	t.Parallel()
	eachSettledLimit(t, func(t *testing.T, _ *redistest.Server, a, b member) {
		t.Helper()
		made, dropped := a.begin(), a.begin()
		b.wantPasses(100, 100)
		a.network.LoseReply("}:l")
		made(5)
		a.network.Break(true) // it finds that out only by sending
		dropped(7)
		a.cutOff()
		b.wantSpent(100 + 5 + estimate)
		a.reconnect()
		awaitSpent(t, b.Box, 112)
		a.cutOff() // by the end of which it has sent both again
		a.reconnect()
		b.wantSpent(112)
	})
}

func TestARefundThatAFullRedisMakesIsNotTakenForALoss(t *testing.T) {
	t.Parallel()
	eachSettledLimit(t, func(t *testing.T, server *redistest.Server, a, b member) {
		t.Helper()
		end := a.begin()
		b.wantPasses(3, 3)
		server.Do("CONFIG", "SET", "maxmemory", "1")
		end(5)
		redistest.Eventually(t, "Redis has taken the refund, or keeps refusing it", func() bool {
			d, err := a.Limiter("l").Peek(t.Context(), "key")
			return err == nil && d.Spent == 8 || stat(t, server, "errorstats", "errorstat_OOM:count=") > 10
		})
		server.Do("CONFIG", "SET", "maxmemory", "0")
		awaitSpent(t, a.Box, 8)
		awaitStore(t, b.Box, fusebox.Up, 2)
		b.wantPasses(1, 1)
		b.wantSpent(9)
	})
}

func TestAnInstanceThatWasDroppedWhileCutOffFindsNoLoss(t *testing.T) {
	t.Parallel()
	server := startWithACL(t)
	a, b := join(t, server, "a", withLimit(month(10))), join(t, server, "b", withLimit(month(10)))
	a.cutOff()
	const runs = "fusebox:shop:v1:{shop}:runs"
	redistest.Eventually(t, "b has dropped a", func() bool {
		all, err := server.Do("HVALS", runs).AsStrSlice()
		return err == nil && !strings.Contains(strings.Join(all, ""), `"name":"a"`)
	})
	must(t, b.Close())
	epoch := server.Text("GET", "fusebox:shop:v1:{shop}:epoch")
	a.reconnect()
	if server.Text("GET", "fusebox:shop:v1:{shop}:epoch") != epoch {
		t.Error("it declared a loss")
	}
}

func TestACallThatSpansALossIsChargedItsRealCost(t *testing.T) {
	t.Parallel()
	eachSettledLimit(t, func(_ *testing.T, server *redistest.Server, a, b member) {
		a.wantPasses(3, 3)
		endA, endB := a.begin(), b.begin()
		server.Do("FLUSHALL")
		endA(5)
		endB(7)
		a.awaitEntries(fusebox.KindStore, "lost data", 2)
		a.wantPasses(1, 1)
		b.wantPasses(1, 1)
		a.wantSpent(17)
	})
}

func TestACallCountsThatRedisAdmittedJustBeforeASettlementRestoredItsKey(t *testing.T) {
	t.Parallel()
	eachSettledLimit(t, func(t *testing.T, server *redistest.Server, a, _ member) {
		t.Helper()
		awaitConnections(t, server, 4)
		a.wantPasses(3, 3)
		end := a.begin()
		server.Do("DEL", server.Keys("*}:l")[0])
		a.network.Delay(500 * time.Millisecond)
		var slow sync.WaitGroup
		slow.Go(func() { a.Limiter("l").Allow("key") })
		redistest.Eventually(t, "Redis has admitted it", func() bool { return len(server.Keys("*}:l")) == 1 })
		a.network.Delay(0)
		end(5)
		slow.Wait()
		a.wantSpent(3 + 5 + 1)
	})
}

// A lowering has one instance lower a count after meanwhile has let another see it. It returns what stays charged.
type lowering struct {
	prepare func(l *fusebox.Limit)
	lower   func(m member, meanwhile func()) (left int64)
}

func lowerings() map[string]lowering {
	return map[string]lowering{
		"settle": {func(l *fusebox.Limit) { l.Settle = "code" }, func(m member, meanwhile func()) int64 {
			end := m.begin()
			meanwhile()
			end(5)
			return 5 + 1
		}},
		"charge_on": {func(l *fusebox.Limit) { l.ChargeOn = []string{"401"} }, func(m member, meanwhile func()) int64 {
			end := m.begin()
			meanwhile()
			end(0)
			return 1
		}},
		"reset": {func(*fusebox.Limit) {}, func(m member, meanwhile func()) int64 {
			m.wantPasses(estimate, estimate)
			meanwhile()
			must(m.t, m.Limiter("l").Reset(m.t.Context(), "key"))
			return 0
		}},
	}
}

func TestAWriteBackChargesNothingThatWasRefundedOrReset(t *testing.T) {
	t.Parallel()
	for algorithm, l := range longLimits(1000) {
		for name, how := range lowerings() {
			for _, loss := range []string{"empty, stale first", "empty, stale last", "empty, noticed late", "snapshot"} {
				t.Run(fmt.Sprint(algorithm, ", ", name, ", ", loss), func(t *testing.T) {
					t.Parallel()
					l := l
					how.prepare(&l)
					server := startWithACL(t)
					stale, other := join(t, server, "stale", withLimit(l)), join(t, server, "other", withLimit(l))
					left := how.lower(other, func() {
						stale.wantPasses(1, 1)
						if loss == "snapshot" {
							server.Do("SAVE")
						}
					})
					first, last := stale, other
					if loss == "empty, stale last" {
						first, last = other, stale
					}
					comeBack := last.reconnect
					if loss == "empty, noticed late" {
						comeBack = last.hang()
					} else {
						last.cutOff()
					}
					if loss == "snapshot" {
						first.cutOff()
						server.Restart()
						first.reconnect()
					} else {
						server.Do("FLUSHALL")
					}
					first.wantPasses(2, 2)
					comeBack()
					last.wantPasses(1, 1)
					first.wantSpent(left + 3)
				})
			}
		}
	}
}

func TestAWriteBackChargesNoPrefetchedPermitThatWentBack(t *testing.T) {
	t.Parallel()
	l := month(100_000)
	l.Prefetch = true
	server := startWithACL(t)
	a := join(t, server, "a", withLimit(l))
	a.wantPasses(100, 100)
	awaitSpent(t, a.Box, 100)
	redistest.Eventually(t, "the instance has asked what went back", func() bool {
		traces := server.Keys("* trace")
		const checkedAt = 1 + 4*8 // see restore.lua
		return len(traces) == 1 && server.Int("BITCOUNT", traces[0], fmt.Sprint(checkedAt), fmt.Sprint(checkedAt+7)) > 0
	})
	server.Do("FLUSHALL")
	a.awaitEntries(fusebox.KindStore, "lost data", 1)
	awaitSpent(t, a.Box, 100)
}
