package redisstore

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

const (
	// failuresToOpen round trips in a row without a reply stop calls from waiting for Redis.
	failuresToOpen = 3
	// healthyAfter is how long limits must go without a failure before the store is
	// reported healthy, so that one bad key does not flood the journal.
	healthyAfter = time.Second
)

// health is the breaker around the calls of limits. Its trials are made by the
// watcher, so that no caller waits for a Redis that may still be down.
type health struct {
	began   time.Time
	breaker *breaker.Breaker
	// closed is the ticket of the closed breaker, and zero while it is not.
	closed atomic.Uint64
	latest atomic.Pointer[failure]
}

type failure struct {
	err   error
	claim claim
	at    time.Time
}

func (h *health) start(backgroundTimeout time.Duration) {
	h.began = time.Now()
	config := breaker.Config{
		Window: time.Second, Consecutive: failuresToOpen,
		OpenFor: watchEvery / 2, MaxOpenFor: watchEvery / 2, Trials: 1, TrialTimeout: 2 * backgroundTimeout,
	}
	h.breaker = breaker.New(config, 0, func(breaker.Transition) { h.closed.Store(0) })
	h.resume()
}

func (h *health) now() int64 { return int64(time.Since(h.began)) }

// resume lets calls through a breaker that is closed.
func (h *health) resume() {
	ticket, _ := h.breaker.Admit(h.now())
	h.closed.Store(uint64(ticket))
}

// A route is the way to some callers' keys.
type route struct {
	*link
	*node
}

// outage returns why the breaker is open, if it is.
func (h *health) outage() error {
	if h.closed.Load() != 0 {
		return nil
	}
	return h.latest.Load().err
}

// routeTo returns the route to a caller's keys, or why calls must not wait for it.
func (f *fleet) routeTo(caller fingerprint.Sum) (route, error) {
	l, err := f.connected()
	if err != nil {
		return route{}, err
	}
	n := f.nodeOf(l, caller)
	return route{l, n}, n.health.outage()
}

// recordOutcome tells the breaker and the host how a round trip went.
func (f *fleet) recordOutcome(h *health, out *outcome) {
	f.record(h, breaker.Ticket(h.closed.Load()), out)
}

func (f *fleet) record(h *health, ticket breaker.Ticket, out *outcome) (passed bool) {
	if out.worst != nil {
		err := out.worst
		h.latest.Store(&failure{err, out.failed, time.Now()})
		f.notify(func(host store.Host) { host.Health(err) })
	}
	if out.worst != nil && !isErrorReply(out.worst) {
		h.breaker.Fail(ticket, nil, h.now(), out.worst)
		return false
	}
	h.breaker.Succeed(ticket, nil, h.now(), 0, 0)
	return true
}

// probe checks the node's key that failed last, without charging it.
func (f *fleet) probe(ctx context.Context, r route) {
	h := &r.health
	if h.closed.Load() != 0 { // another probe has closed it
		return
	}
	ticket, _ := h.breaker.Admit(h.now())
	if ticket == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, f.backgroundTimeout())
	defer cancel()
	claims, calls, began := []claim{h.latest.Load().claim}, []call{{0, 1, peek}}, time.Now()
	out := f.roundTrip(ctx, r.link, claims, calls, terms{})
	if time.Since(began) > f.timeout {
		out.fail(calls[0], claims[0], f.describeError(errTimeout))
	}
	if f.record(h, ticket, &out) && h.breaker.Snapshot(h.now()).Last.To == breaker.Closed {
		h.resume()
	}
}

// reportHealthy tells the host that the store works, unless a call has failed recently or a breaker is open.
func (f *fleet) reportHealthy() {
	f.notify(func(host store.Host) {
		for _, n := range f.allNodes() {
			if latest := n.health.latest.Load(); latest != nil && (n.health.closed.Load() == 0 || time.Since(latest.at) <= healthyAfter) {
				return
			}
		}
		host.Health(nil)
	})
}
