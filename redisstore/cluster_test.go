package redisstore

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

// A clusterRig is three instances on three nodes, and a claim on a key of each node.
type clusterRig struct {
	nodes     []*redistest.Server
	instances []instance
	claims    [3]store.Claim
}

func newClusterRig(t *testing.T, timeout time.Duration) *clusterRig {
	t.Helper()
	c := &clusterRig{nodes: redistest.StartCluster(t)}
	for _, node := range c.nodes {
		node.Do("CONFIG", "SET", "cluster-require-full-coverage", "no")
		in := startAs(t, node.Addr, open(t, node.URL(), Options{Timeout: timeout}))
		in.awaitHealth("<nil>")
		in.awaitService()
		c.instances = append(c.instances, in)
	}
	for i := 0; slices.ContainsFunc(c.claims[:], func(cl store.Claim) bool { return cl.Spec == nil }); i++ {
		cl := one("l", fmt.Sprint(i), spec(limit.TokenBucket, 1e6, 1e5*time.Hour))
		c.claims[c.nodes[0].Int("CLUSTER", "KEYSLOT", c.instances[0].key(cl))*3/clusterSlots] = cl
	}
	return c
}

// failsAlone makes the faulty call beside the others, on every instance, until done. It must fail, and they must not.
func (c *clusterRig) failsAlone(t *testing.T, faulty, others []store.Claim, done func(instance) bool) {
	t.Helper()
	var callers sync.WaitGroup
	for _, in := range c.instances {
		callers.Go(func() {
			for rounds := 0; rounds < 4*failuresToOpen && !t.Failed(); time.Sleep(watchEvery / 2) {
				callers.Go(func() {
					if _, err := in.Take(t.Context(), faulty); err == nil {
						t.Error("the faulty call was decided")
					}
				})
				for _, cl := range others {
					if _, err := in.Take(t.Context(), []store.Claim{cl}); err != nil {
						t.Errorf("another key's call failed: %v", err)
					}
				}
				if done(in) {
					rounds++
				}
			}
		})
	}
	callers.Wait()
}

func (c *clusterRig) awaitDecision(t *testing.T, claims ...store.Claim) {
	t.Helper()
	for _, in := range c.instances {
		redistest.Eventually(t, "the call is decided again", func() bool {
			_, err := in.Take(t.Context(), claims)
			return err == nil
		})
		in.awaitHealth("<nil>")
	}
}

func TestANodeThatIsDownAffectsOnlyItsKeys(t *testing.T) {
	t.Parallel()
	c := newClusterRig(t, longTimeout)
	for i, node := range c.nodes { // one of them has the overrides and the roster
		node.Stop()
		c.failsAlone(t, c.claims[i:i+1], slices.Delete(slices.Clone(c.claims[:]), i, i+1), func(instance) bool { return true })
		node.Restart()
		node.Do("CONFIG", "SET", "cluster-require-full-coverage", "no")
		c.awaitDecision(t, c.claims[i])
	}
}

func TestANodeThatIsDownLeavesTheLeasesOnOthersInForce(t *testing.T) {
	t.Parallel()
	c := newClusterRig(t, longTimeout)
	a, b := c.instances[0].Leases("db"), c.instances[1].Leases("db")
	lost, kept := c.claims[2].Key, c.claims[0].Key
	release, _ := a.Acquire(t.Context(), kept, 1)
	defer release()
	c.nodes[2].Stop()
	release, ok := b.Acquire(t.Context(), lost, 1)
	if !ok {
		t.Fatal("a key of the node that is down was not left to the instance")
	}
	defer release()
	if _, ok := b.Acquire(t.Context(), kept, 1); ok {
		t.Error("a key of another node went over its cap")
	}
}

func TestANodeThatHangsHoldsUpOnlyItsKeys(t *testing.T) {
	t.Parallel()
	c := newClusterRig(t, 3*time.Second)
	c.nodes[1].Do("CLIENT", "PAUSE", "600000", "WRITE")
	c.failsAlone(t, c.claims[1:2], []store.Claim{c.claims[0], c.claims[2]}, func(in instance) bool {
		_, err := in.routeTo(newClaim(&c.claims[1]).caller)
		return err != nil
	})
	c.nodes[1].Do("CLIENT", "UNPAUSE")
	c.awaitDecision(t, c.claims[1])
}

func TestAMigratingSlotAffectsOnlyItsKeys(t *testing.T) {
	t.Parallel()
	c := newClusterRig(t, longTimeout)
	in, from, to := c.instances[0], c.nodes[0], c.nodes[1]
	both := []store.Claim{c.claims[0], c.claims[0]}
	both[1].Limit = "other"
	in.take(both...)
	neighbour := c.claims[0]
	slotOf := func(cl store.Claim) int64 { return from.Int("CLUSTER", "KEYSLOT", in.key(cl)) }
	for slotOf(neighbour) == slotOf(both[0]) || slotOf(neighbour) >= clusterSlots/3 {
		neighbour.Key += "x"
	}

	slot := fmt.Sprint(slotOf(both[0]))
	migrate := func(cl store.Claim) { from.Do("MIGRATE", "127.0.0.1", to.Port(), in.key(cl), "0", "30000") }
	to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", from.Text("CLUSTER", "MYID"))
	from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", to.Text("CLUSTER", "MYID"))
	migrate(both[0])
	for range 2 * failuresToOpen {
		in.fails("a slot is being moved", both...)
	}
	c.failsAlone(t, both, []store.Claim{neighbour, c.claims[1], c.claims[2]}, func(instance) bool { return true })

	migrate(both[1])
	for _, node := range []*redistest.Server{to, from, c.nodes[2]} {
		node.Do("CLUSTER", "SETSLOT", slot, "NODE", to.Text("CLUSTER", "MYID"))
	}
	c.awaitDecision(t, both...)
	if left := in.take(both...)[0].Remaining; left != 1e6-5 {
		t.Errorf("%d permits are left: the count did not move whole", left)
	}
}

func TestACallThatTimedOutIsNotCharged(t *testing.T) {
	t.Parallel()
	relay := redistest.NewRelay(t, redistest.Start(t))
	in := startAs(t, "a", open(t, relay.URL(), Options{Timeout: longTimeout}))
	in.admits(1, 1, hourly("late"))
	r, err := in.routeTo(0)
	if err != nil {
		t.Fatal(err)
	}
	resume := relay.Stall("late")
	r.queue.mu.Lock()
	b, _ := in.join(r, take, []claim{newClaim(new(hourly("late")))})
	b.timeoutTimer.Reset(0)
	r.queue.mu.Unlock()
	<-b.done
	resume()
	in.awaitIdle()
	redistest.Eventually(t, "its permit is back", func() bool {
		u, err := in.Usage(t.Context(), "late", "k", hourly("late").Spec)
		return err == nil && u.Spent == 1
	})
}

// An owner counts the permits that it is told of as unheard.
type owner struct {
	store.Owner
	unheard atomic.Int64
}

func (o *owner) Unheard(cl store.Claim, _ store.Verdict) { o.unheard.Add(cl.Cost) }

func TestALostReplyIsFoundOutOnEveryNodeOfACluster(t *testing.T) {
	t.Parallel()
	in := newClusterRig(t, 10*time.Second).instances[0]
	l, err := in.connected()
	if err != nil {
		t.Fatal(err)
	}
	const keys = 50
	var o owner
	var claims []claim
	var calls []call
	for i := range keys {
		cl := one("l", fmt.Sprint("k", i), spec(limit.SlidingLog, 5, time.Hour))
		cl.Owner = &o
		claims = append(claims, newClaim(&cl))
		calls = append(calls, call{i, i + 1, take})
	}
	in.ask(route{l, &in.node}, claims, calls, func(tm terms) outcome {
		out := in.roundTrip(t.Context(), l, claims, calls, tm)
		for _, c := range calls {
			out.fail(c, claims[c.from], in.describeError(errTimeout))
		}
		return out
	})
	redistest.Eventually(t, "the owner has heard of every charge", func() bool { return o.unheard.Load() == keys })
}
