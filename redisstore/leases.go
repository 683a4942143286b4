package redisstore

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

const (
	leaseTTL = 8 * time.Second
	// A lease is renewed once it is renewAfter old, so it outlasts several rounds that fail.
	renewAfter = 2 * time.Second
	renewEvery = 500 * time.Millisecond
	// renewBatch is under the 1,024 commands that rueidis queues before it blocks.
	renewBatch = 256
	// maxUndropped bounds the ended leases that wait for Redis to return. The rest expire.
	maxUndropped = 10_000
)

var (
	//go:embed leases.lua
	leasesLua string

	leasesScript = newScript(leasesLua)
)

var _ store.Lessor = (*fleet)(nil)

// leases are the [store.Leases] of one guard. A timer renews them while any is out.
type leases struct {
	fleet *fleet
	guard string
	run   string // makes the names of leases unique in the fleet

	mu        sync.Mutex
	count     uint64
	out       map[*lease]struct{}
	undropped []*lease // ended, but perhaps still in Redis
	// failing has a lease for each node that failed. Calls do not wait for that node until the lease's key can be reached again.
	failing map[*node]*lease
	ticking bool
}

type lease struct {
	caller    fingerprint.Sum
	key, name string
	sent      time.Time // when Redis was last asked to keep it, or zero
	stored    bool      // and did
}

// Leases implements [store.Lessor].
func (f *fleet) Leases(guard string) store.Leases {
	return &leases{fleet: f, guard: guard, run: rand.Text(), out: map[*lease]struct{}{}, failing: map[*node]*lease{}}
}

func (l *lease) take(most int) run {
	return run{[]string{l.key}, []string{milliseconds(leaseTTL), strconv.Itoa(most), l.name, ""}}
}

func (l *lease) drop() run {
	return run{[]string{l.key}, []string{milliseconds(leaseTTL), "0", "", l.name}}
}

// Acquire implements [store.Leases].
func (all *leases) Acquire(ctx context.Context, key string, most int) (release func(), ok bool) {
	caller := fingerprint.Of(key)
	all.mu.Lock()
	all.count++
	l := &lease{
		caller: caller,
		key:    fmt.Sprintf("%sleases:{%016x}:%s", all.fleet.keys.prefix, uint64(caller), all.guard),
		name:   all.run + strconv.FormatUint(all.count, 36),
	}
	r, reachable := all.routeTo(l)
	all.mu.Unlock()

	if reachable {
		l.sent = time.Now()
		granted, err := all.call(ctx, r, l, l.take(most))
		if err == nil && !granted {
			return nil, false
		}
		l.stored = err == nil
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.out[l] = struct{}{}
	all.tickLater()
	return func() { all.release(l) }, true
}

// release waits for Redis, so that the caller's next call finds the room on any instance.
func (all *leases) release(l *lease) {
	all.mu.Lock()
	delete(all.out, l)
	known := !l.sent.IsZero()
	r, reachable := all.routeTo(l)
	all.mu.Unlock()
	if !known {
		return
	}
	if reachable {
		if _, err := all.call(context.Background(), r, l, l.drop()); err == nil {
			return
		}
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.dropLater(l)
}

// routeTo returns the way to a lease's key, and whether calls may wait for it. It needs the lock.
func (all *leases) routeTo(l *lease) (route, bool) {
	r, err := all.fleet.routeTo(l.caller)
	return r, err == nil && all.failing[r.node] == nil
}

// call makes a run that a guarded call waits for.
func (all *leases) call(caller context.Context, to route, l *lease, r run) (bool, error) {
	ctx, cancel := context.WithTimeout(caller, all.fleet.timeout)
	defer cancel()
	granted, err := to.eval(ctx, leasesScript, r)[0].AsBool()
	if err != nil && caller.Err() == nil {
		all.fail(to.node, l, err)
	}
	return granted, err
}

// fail stops calls from waiting for a Redis that does not respond. An error reply is reported in the store's health.
func (all *leases) fail(n *node, l *lease, err error) {
	f := all.fleet
	if err = f.describeError(err); isErrorReply(err) {
		// This keeps the health from flapping. The claim is for the limits' probe, which must have one.
		idle := claim{Claim: limit.Claim{Spec: limit.NewSpec(limit.Rule{Kind: limit.TokenBucket, N: 1, Per: time.Second, Burst: 1}, 0)}}
		f.recordOutcome(&f.health, &outcome{worst: err, failed: idle})
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.failing[n] = &lease{key: l.key}
	all.tickLater()
}

// dropLater and tickLater need the lock.
func (all *leases) dropLater(l *lease) {
	if len(all.undropped) < maxUndropped && time.Since(l.sent) < leaseTTL {
		all.undropped = append(all.undropped, l)
		all.tickLater()
	}
}

func (all *leases) tickLater() {
	if !all.ticking {
		all.ticking = true
		time.AfterFunc(renewEvery, all.tick)
	}
}

// tick renews the leases that are due, stores those granted without Redis, and drops those that ended without it.
func (all *leases) tick() {
	link, err := all.fleet.connected()
	if errors.Is(err, errClosed) {
		return
	}
	if err == nil {
		all.probe(link)
		all.mu.Lock()
		due := slices.DeleteFunc(slices.Collect(maps.Keys(all.out)), func(l *lease) bool { return l.stored && time.Since(l.sent) < renewAfter })
		for _, l := range due {
			l.sent = time.Now()
		}
		all.mu.Unlock()
		all.send(link, due, func(l *lease) run { return l.take(0) }, func(l *lease, ok bool) {
			if _, living := all.out[l]; !living { // it ended meanwhile, and this may have put it back
				all.dropLater(l)
			}
			l.stored = ok
		})

		all.mu.Lock()
		ended := all.undropped
		all.undropped = nil
		all.mu.Unlock()
		all.send(link, ended, (*lease).drop, func(l *lease, ok bool) {
			if !ok {
				all.dropLater(l)
			}
		})
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.ticking = false; len(all.out)+len(all.undropped)+len(all.failing) > 0 {
		all.tickLater()
	}
}

// probe lets calls wait for each node again, if its key that failed responds in time.
func (all *leases) probe(link *link) {
	all.mu.Lock()
	failing := maps.Clone(all.failing)
	all.mu.Unlock()
	for n, l := range failing {
		began := time.Now()
		all.send(link, []*lease{l}, (*lease).drop, func(_ *lease, ok bool) {
			if ok && time.Since(began) <= all.fleet.timeout {
				delete(all.failing, n)
			}
		})
	}
}

// send makes a run for each lease in the background, and passes on whether it worked, under the lock.
func (all *leases) send(link *link, some []*lease, runOf func(*lease) run, done func(l *lease, ok bool)) {
	for batch := range slices.Chunk(some, renewBatch) {
		runs := make([]run, len(batch))
		for i, l := range batch {
			runs[i] = runOf(l)
		}
		ctx, cancel := context.WithTimeout(context.Background(), all.fleet.backgroundTimeout())
		results := link.eval(ctx, leasesScript, runs...)
		cancel()
		all.mu.Lock()
		for i, l := range batch {
			done(l, results[i].Error() == nil)
		}
		all.mu.Unlock()
	}
}
