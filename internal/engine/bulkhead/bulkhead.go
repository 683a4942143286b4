// Package bulkhead bounds how many calls run at once, and queues the rest by priority.
//
// [Bulkhead] is the part that locks and blocks. It drives plain state machines: a queue of waiting
// calls and, when the limit is automatic, a controller that finds it. [Caps] bounds the calls of each key.
package bulkhead

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/engine/limit"
)

// ErrFull means that a call found no slot, and could wait no longer for one.
var ErrFull = errors.New("bulkhead is full")

// DefaultQueue bounds the queue when calls may wait and Config.Queue is nil.
const DefaultQueue = 10_000

const (
	forever     = time.Duration(math.MaxInt64)
	sheddingFor = time.Second // how long a refusal shows in Snapshot.Shedding
)

// Config sets a bulkhead's size and how calls wait for it.
//
// With a fixed Max, calls wait only if Queue or MaxWait is set. With Auto, Fair or Visits they wait by
// default, for a time that follows the latency. Either way, a Queue or MaxWait of zero means no waiting.
type Config struct {
	Max     int
	Auto    bool
	Fair    bool // calls have keys, which share the slots
	Visits  bool // calls are steps of visits, which chance alone must not break
	Behind  bool // calls come from services that may have automatic limits of their own
	Queue   *int
	MaxWait *time.Duration
	Timeout time.Duration // of a call; 0 for none
	// OnChange is told when an automatic limit changes its state. It is called with the lock held.
	OnChange func(from, to State, evidence string)
}

// An Outcome says what a call's latency shows about the dependency.
type Outcome uint8

// The outcomes.
const (
	Succeeded Outcome = iota
	Failed
	Overloaded // the dependency said that it is too busy
	TimedOut
	Abandoned // the caller gave up, so the call would have taken longer
	Unknown   // the latency is not meaningful
)

// A PriorityFunc returns a call's priority, from -1 to 2. It is asked only if the call waits, or may be measured.
type PriorityFunc = func(context.Context) int

// A Slot is the right to run one call. It is given back with [Bulkhead.Leave], exactly once.
type Slot struct {
	key  *keyState // that counts this call, if any does
	id   uint32    // its number in an automatic bulkhead
	last bool
	queued
}

// queued is apart from [Slot] since the compiler keeps a struct in registers only up to four fields.
type queued struct {
	class    uint8 // the priority class that it queued in
	waited   bool  // the call queued for longer than a call usually takes
	ahead    bool  // it went ahead of calls that are being held back
	measured bool  // a sample may hold it
}

// Last reports whether the call took the last free slot. Every call that had to wait did.
// Such a call must lend its slot to its inner calls.
func (s Slot) Last() bool { return s.last }

// A Bulkhead is safe for concurrent use. Times are nanoseconds since the Unix epoch, on a monotonic clock.
type Bulkhead struct {
	// Caps stands in front of the slots, if the caller configures it. MostShed is for the caller to count in.
	Caps     Caps
	MostShed limit.Top

	clock func() int64
	after func(time.Duration, func())

	// A fixed bulkhead with nobody waiting is entered and left without the lock. No waiter is
	// missed: Leave lowers inUse and then reads fastLimit, while a waiter zeroes fastLimit and
	// then reads inUse, so at least one of the two sees what the other wrote.
	inUse     atomic.Int64
	fastLimit atomic.Int64 // the limit for calls that skip the lock; 0 while all must take it
	lenders   atomic.Int64 // the slots in use that are [Slot.Last]; never too few, even for a moment

	paused atomic.Int64 // the slots in use whose calls are waiting for their clients

	mu           sync.Mutex
	max          int
	auto         *controller // nil while the limit is fixed
	learnt       *controller // outlasts a spell with a fixed limit
	batcher      batcher
	scheduler    scheduler
	fair         bool
	maxQueue     int           // how many calls may wait
	maxWait      time.Duration // for how long, unless adaptiveWait is set
	timeout      time.Duration
	adaptiveWait bool // the wait follows the latency
	queue        queue
	holdTimes    holdTimes
	heldBack     [classes]int64 // until when each class counts as being held back
	keyShed      [classes]int64 // until when a key of each class counts as being shed
	shedUntil    int64
	reports      reports
	wakeAt       int64 // when a timer will dispatch, or 0
}

// New returns an empty bulkhead. It reads the clock only for calls that wait, and in Configure.
func New(cfg Config, clock func() int64) *Bulkhead {
	b := &Bulkhead{clock: clock, shedUntil: math.MinInt64}
	b.after = func(d time.Duration, f func()) { time.AfterFunc(d, f) }
	b.Caps.clock = clock
	b.queue.init()
	b.batcher.state, b.reports.last = Open, Open
	b.scheduler.init(b)
	b.Configure(cfg)
	return b
}

// Configure applies new settings. Calls in flight, and what was learnt about the dependency, stay.
func (b *Bulkhead) Configure(cfg Config) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.clock()
	b.max, b.fair, b.auto = cfg.Max, cfg.Fair, nil
	if cfg.Auto {
		if b.learnt == nil {
			b.learnt = newController(now)
		}
		b.auto = b.learnt
		b.auto.steering.keepsShare = cfg.Visits
		b.auto.steering.cutsGently = cfg.Behind
	}
	b.timeout = cfg.Timeout
	b.reports.to = cfg.OnChange
	b.maxQueue, b.maxWait = DefaultQueue, forever
	b.adaptiveWait = cfg.MaxWait == nil && (cfg.Auto || (cfg.Fair || cfg.Visits) && cfg.Queue == nil)
	if cfg.Queue != nil {
		b.maxQueue = *cfg.Queue
	}
	if cfg.MaxWait != nil {
		b.maxWait = *cfg.MaxWait
	}
	if b.maxWait <= 0 || !b.adaptiveWait && cfg.Queue == nil && cfg.MaxWait == nil {
		b.maxQueue = 0
	}
	b.dispatch(now)
}

// Enter takes a slot, waiting for one if the settings allow, and says when it got it. The error is
// [ErrFull] or ctx's.
func (b *Bulkhead) Enter(ctx context.Context, now int64, key string, priority PriorityFunc) (Slot, int64, error) {
	if slot, ok := b.take(b.fastLimit.Load()); ok {
		return slot, now, nil
	}
	slot, w, err := b.arrive(ctx, now, key, priority)
	if w == nil {
		return slot, now, err
	}
	return b.await(ctx, w)
}

// TryEnter takes a free slot if nobody is waiting. It never queues, and never counts as shedding.
func (b *Bulkhead) TryEnter(ctx context.Context, now int64, key string, priority PriorityFunc) (Slot, bool) {
	if slot, ok := b.take(b.fastLimit.Load()); ok {
		return slot, true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.admitNew(ctx, now, key, priority)
}

// TryProbe is for a call that has got no slot. It takes one if the dependency hangs, and the call's path is due a probe.
func (b *Bulkhead) TryProbe(now int64, path string) (Slot, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.auto
	if c == nil || !c.hang.on || !c.hang.probesPath(path, now, c.longest) {
		return Slot{}, false
	}
	return b.admit(now, &b.queue.shared, request{probe: true})
}

// TryEnterInner is for a call made inside one that has a slot. That cannot end before this one does, so a test
// must not hold this one back. It takes a slot if an automatic limit has no proof that it helps.
func (b *Bulkhead) TryEnterInner(now int64) (Slot, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.mayShed(now) {
		return Slot{}, false
	}
	b.lenders.Add(1)
	b.inUse.Add(1)
	return Slot{last: true}, true
}

// Leave gives a slot back. Only a bulkhead that is automatic or fair needs now, latency and outcome.
func (b *Bulkhead) Leave(slot Slot, now int64, latency time.Duration, outcome Outcome) {
	b.inUse.Add(-1)
	if slot.last {
		b.lenders.Add(-1)
	}
	if b.fastLimit.Load() > 0 && slot.id == 0 && slot.key == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if now == 0 {
		now = b.clock()
	}
	if k := slot.key; k != nil {
		if outcome == Abandoned && slot.waited {
			k.lines[slot.class].lose() // the slot came too late for the caller
			if b.auto != nil && k.lines[slot.class].beingShed() {
				b.auto.callersGiveUp(now)
			}
		}
		if b.fair {
			b.timeKey(k, latency, outcome, now)
		}
		b.queue.count(k, -1, 0)
	}
	b.seeEnd(now, slot)
	if b.learnt != nil {
		b.learnt.leave(slot, now, b.inFlight(), b.paused.Load(), latency, outcome)
	}
	b.dispatch(now)
}

// Pause says that a call is waiting for its own client, and so is no load on the dependency.
// [Bulkhead.Resume] must follow, before Leave.
func (b *Bulkhead) Pause(slot Slot) { b.setPaused(slot, 1) }

// Resume undoes [Bulkhead.Pause].
func (b *Bulkhead) Resume(slot Slot) { b.setPaused(slot, -1) }

func (b *Bulkhead) setPaused(slot Slot, change int64) {
	if slot.id == 0 {
		return
	}
	b.paused.Add(change)
	if slot.measured {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.learnt.pause(slot.id, change > 0, b.clock())
	}
}

// inFlight counts the calls that are a load on the dependency.
func (b *Bulkhead) inFlight() int64 { return max(b.inUse.Load()-b.paused.Load(), 0) }

// Absorbs reports whether the limit is taking care of the dependency's [Overloaded] responses, and
// whether it has been shown to end them. If it is not, they are an outage or one caller's own.
func (b *Bulkhead) Absorbs(now int64) (absorbs, proven bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.auto == nil {
		return false, false
	}
	return b.auto.absorbs(now, b.inUse.Load()), b.auto.rejections.proven
}

func (b *Bulkhead) take(most int64) (Slot, bool) {
	for {
		n := b.inUse.Load()
		if n >= most {
			return Slot{}, false
		}
		last := n+1 == most
		if last {
			b.lenders.Add(1)
		}
		if b.inUse.CompareAndSwap(n, n+1) {
			return Slot{last: last}, true
		}
		if last {
			b.lenders.Add(-1)
		}
	}
}

// arrive admits a call, refuses it, or returns its place in the queue.
func (b *Bulkhead) arrive(ctx context.Context, now int64, key string, priority PriorityFunc) (Slot, *waiter, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if slot, ok := b.admitNew(ctx, now, key, priority); ok {
		return slot, nil, nil
	}
	if b.auto != nil {
		b.auto.offer(now)
		b.batcher.offer()
	}
	if room := b.room(now); room > 0 {
		class := classOf(priority(ctx))
		b.heldBack[class] = now + rememberFor*int64(b.usual())
		l := &b.queue.key(key).lines[class]
		// In a full queue, a request's call may still outrank the last of its own line.
		if b.queue.len < room || b.queue.displaces(l) || l.Len() > 0 && chain.Of(ctx) != nil {
			w := b.join(ctx, l, now)
			b.fastLimit.Store(0)
			b.expire(l, now)
			b.dispatch(now)
			return Slot{}, w, nil
		}
		b.queue.forget(l.key)
	}
	b.dispatch(now)
	b.shedUntil = now + int64(sheddingFor)
	return Slot{}, nil, ErrFull
}

func (b *Bulkhead) await(ctx context.Context, w *waiter) (Slot, int64, error) {
	var timer *time.Timer
	var expired <-chan time.Time
	if w.waitLimit < forever {
		timer = time.NewTimer(w.waitLimit)
		defer timer.Stop()
		expired = timer.C
	}
	for waiting := true; waiting; {
		select {
		case <-w.done:
			waiting = false
		case <-expired:
			now := b.clock()
			b.giveUp(w, now, ErrFull)
			timer.Reset(w.askAgainIn(now))
		case <-ctx.Done():
			b.giveUp(w, b.clock(), ctx.Err())
		}
	}
	b.scheduler.woke(w)
	if w.err == nil && ctx.Err() != nil { // the slot came as the caller left
		b.Leave(w.slot, b.clock(), 0, Unknown)
		return Slot{}, w.at, ctx.Err()
	}
	return w.slot, w.at, w.err
}

// giveUp ends w's wait, unless it has just ended in another way, or that would shed a call without proof.
func (b *Bulkhead) giveUp(w *waiter, now int64, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	early := errors.Is(err, ErrFull) && !b.mayShed(now)
	if w.place != nil && !early {
		if w == w.line.first() {
			b.batcher.giveUp()
		}
		b.reject(w, now, err)
		b.dispatch(now)
	}
}
