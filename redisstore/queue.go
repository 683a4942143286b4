package redisstore

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

const (
	// batchSize is the number of claims that fill a batch. It bounds how long a run blocks Redis, and
	// lets Redis work on one batch while the callers of another wake.
	batchSize = 64
	// maxInFlight bounds the batches awaiting a reply, even timed-out ones. It is
	// under the 1,024 that rueidis queues before it blocks and ignores deadlines.
	maxInFlight = 512
	// linger is the longest that a batch waits for the previous round trip, which matters when latency is high.
	linger = 2 * time.Millisecond
)

// A queue batches the calls that arrive during a round trip, and sends them
// when it ends. A call never waits for a batch to fill.
type queue struct {
	// callers counts the goroutines in send. Some may have their reply and be waiting to be scheduled.
	callers atomic.Int64

	mu       sync.Mutex
	next     *batch // the batch that calls can still join; nil unless one is in flight
	inFlight int
}

// A batch is calls that share a round trip.
type batch struct {
	route  route
	claims []claim
	calls  []call

	dispatched                bool
	lingerTimer, timeoutTimer *time.Timer

	once sync.Once
	done chan struct{} // closed once the outcome is set
	outcome
}

// An outcome has a verdict for each claim of a batch.
type outcome struct {
	verdicts []store.Verdict
	errs     map[int]error // by a call's first claim
	// worst is the error to report: an outage if there was one, else an error reply. failed is the claim that got it.
	worst  error
	failed claim
}

func (o *outcome) setError(c call, err error) {
	if o.errs == nil {
		o.errs = map[int]error{}
	}
	o.errs[c.from] = err
}

// fail is setError for an error that tells of the node's health.
func (o *outcome) fail(c call, cl claim, err error) {
	o.setError(c, err)
	if o.worst == nil || isErrorReply(o.worst) {
		o.worst, o.failed = err, cl
	}
}

func (o *outcome) of(c call) ([]store.Verdict, error) {
	if err := o.errs[c.from]; err != nil {
		return nil, err
	}
	return o.verdicts[c.from:c.to:c.to], nil
}

// send asks Redis to decide one call, and waits at most the timeout for a reply.
func (f *fleet) send(ctx context.Context, m mode, claims []claim) ([]store.Verdict, error) {
	verdicts, err := f.sendOnce(ctx, m, claims)
	if errors.Is(err, errLate) { // the reply came in time, so Redis's clock has jumped, and it charged nothing
		return f.sendOnce(ctx, m, claims)
	}
	return verdicts, err
}

func (f *fleet) sendOnce(ctx context.Context, m mode, claims []claim) ([]store.Verdict, error) {
	r, err := f.routeTo(claims[0].caller)
	if err != nil {
		return nil, err
	}
	// A read on the direct connection cannot be cancelled, so a caller with a short deadline does not use it.
	deadline, shortDeadline := ctx.Deadline()
	shortDeadline = shortDeadline && time.Until(deadline) < f.timeout
	// Nor does a settlement, which may not be repeatable: only a reply shows that Redis has closed that connection.
	mayGoDirect := !shortDeadline && m != adjust

	q := &r.queue
	alone := q.callers.Add(1) == 1
	defer q.callers.Add(-1)
	q.mu.Lock()
	if alone && q.inFlight == 0 && mayGoDirect && r.takeDirect() {
		q.inFlight++
		q.mu.Unlock()
		return f.sendDirect(r, m, claims)
	}
	b, c := f.join(r, m, claims)
	q.mu.Unlock()
	if b == nil {
		return nil, errQueueFull
	}
	if ctx.Done() == nil {
		<-b.done
		return b.of(c)
	}
	select {
	case <-b.done:
		return b.of(c)
	case <-ctx.Done():
		f.undoSoon(func() {
			<-b.done
			f.undo(b.claims, []call{c}, &b.outcome)
		})
		return nil, ctx.Err()
	}
}

func (f *fleet) sendDirect(r route, m mode, claims []claim) ([]store.Verdict, error) {
	defer f.endRoundTrip(&r.queue)
	ctx, cancel := context.WithTimeout(context.Background(), f.timeout)
	defer cancel()
	calls := []call{{0, len(claims), m}}
	out := f.ask(r, claims, calls, func(t terms) outcome {
		out := outcome{verdicts: make([]store.Verdict, len(claims))}
		f.decode(r.evalDirect(ctx, takeScript, f.request(r.link, claims, calls, t)), claims, calls, &out)
		return out
	})
	f.recordOutcome(&r.health, &out)
	return out.of(calls[0])
}

// ask makes a round trip that calls wait for, on terms under which those that get no verdict pay nothing.
func (f *fleet) ask(r route, claims []claim, calls []call, roundTrip func(terms) outcome) outcome {
	sent := time.Now()
	t := terms{f.cutoffFor(r.node, sent), f.receiptFor(claims, calls)}
	out := roundTrip(t)
	f.fileReceipt(r.link, t.receipt, claims, calls, &out)
	r.noteTime(&out, calls, sent, t.by)
	return out
}

// join adds a call to the next batch, or returns nil if too many are in flight. It needs the queue locked.
func (f *fleet) join(r route, m mode, claims []claim) (*batch, call) {
	q := &r.queue
	if q.next != nil && q.next.route != r {
		f.dispatch(q)
		q.next = nil
	}
	if q.next == nil {
		if q.inFlight >= maxInFlight {
			return nil, call{}
		}
		q.next = f.newBatch(r)
	}
	b := q.next
	c := call{len(b.claims), len(b.claims) + len(claims), m}
	b.claims, b.calls = append(b.claims, claims...), append(b.calls, c)
	if len(b.claims) >= batchSize {
		f.dispatch(q)
		q.next = nil
	} else if q.inFlight == 0 {
		f.dispatch(q)
	}
	return b, c
}

// newBatch starts the batch's timeout, which calls that join later share.
func (f *fleet) newBatch(r route) *batch {
	q := &r.queue
	size := min(q.callers.Load(), batchSize)
	b := &batch{route: r, done: make(chan struct{}), claims: make([]claim, 0, size), calls: make([]call, 0, size)}
	if q.inFlight > 0 {
		b.lingerTimer = time.AfterFunc(linger, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			if q.next == b {
				f.dispatch(q)
			}
		})
	}
	b.timeoutTimer = time.AfterFunc(f.timeout, func() {
		q.seal(b)
		var out outcome
		err := f.describeError(errTimeout)
		for _, c := range b.calls {
			out.fail(c, b.claims[c.from], err)
		}
		f.finish(b, out)
	})
	return b
}

// seal stops calls from joining b.
func (q *queue) seal(b *batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.next == b {
		q.next = nil
	}
}

// dispatch sends the next batch, which calls can join until it is written. It needs the queue locked.
func (f *fleet) dispatch(q *queue) {
	b := q.next
	if b.dispatched {
		return
	}
	b.dispatched = true
	q.inFlight++
	if b.lingerTimer != nil {
		b.lingerTimer.Stop()
	}
	othersRunnable := len(b.claims) < batchSize && q.callers.Load() > int64(len(b.calls))
	go func() {
		// A new goroutine runs ahead of those that are waiting for a core. Without
		// this, the first of many callers to wake would always be sent in a batch of one.
		if othersRunnable {
			runtime.Gosched()
		}
		q.seal(b)
		// The round trip may outlast its callers: cancelling it would close the connection.
		ctx, cancel := context.WithTimeout(context.Background(), f.backgroundTimeout())
		defer cancel()
		out := f.ask(b.route, b.claims, b.calls, func(t terms) outcome {
			return f.roundTrip(ctx, b.route.link, b.claims, b.calls, t)
		})
		b.timeoutTimer.Stop()
		f.undoing.Add(1) // before the round trip ends, so that drain sees one or the other
		defer f.undoing.Add(-1)
		f.endRoundTrip(q)
		if !f.finish(b, out) {
			f.undo(b.claims, b.calls, &out)
		}
	}()
}

func (f *fleet) endRoundTrip(q *queue) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inFlight--
	if q.next != nil {
		f.dispatch(q)
	}
}

// finish sets a batch's outcome: its reply or its timeout, whichever comes first. It reports whether this did.
func (f *fleet) finish(b *batch, out outcome) (first bool) {
	b.once.Do(func() {
		b.outcome, first = out, true
		f.recordOutcome(&b.route.health, &b.outcome)
		close(b.done)
	})
	return first
}

// drain waits, for at most the timeout, until nothing is on its way to Redis.
func (f *fleet) drain() {
	deadline := time.Now().Add(f.timeout)
	busy := func(n *node) bool { return n.queue.busy() }
	for (slices.ContainsFunc(f.allNodes(), busy) || f.undoing.Load() > 0) && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
}

func (q *queue) busy() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.inFlight > 0
}
