package bulkhead

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// lagEvery is how often the lag is measured while calls arrive and start freely.
	lagEvery = 20 * time.Millisecond
	// idleStep is how long to wait, while the cores have nothing to do, before looking again.
	idleStep = time.Millisecond
	// A batch's calls are followed for this long at most, of which the cores may be idle for this long.
	longestFollow = 6 * longestIdle
	longestIdle   = 100 * time.Millisecond
	// longestTurn is a little more than Go lets a goroutine run before it preempts it.
	longestTurn = 25 * time.Millisecond
	// A call may wait for a core several times, so a lag accounts for a latency of up to turnsInCall times as long.
	turnsInCall = 8
	// peakLasts is for how long a lag may still show in the latency of calls that end.
	peakLasts = 250 * time.Millisecond
)

// A scheduler is what a [batcher] needs of Go's. It measures the lag by how long a goroutine that yields takes to
// run again. Requests in a socket count too: however busy Go is, it polls the network every 10 to 20 ms, and puts
// them in the same queue. The goroutine exists only during a measurement, and while calls start in batches.
type scheduler struct {
	yield func()       // runtime.Gosched
	cores func() int   // GOMAXPROCS
	watch func()       // Bulkhead.watchLag, made once so that starting it allocates nothing
	due   atomic.Int64 // until when an arriving call has nothing to do

	// batch counts the calls that have been given a slot and are not running yet.
	batch sync.WaitGroup

	// Under the bulkhead's lock.
	turn      sync.Locker // nil unless the bulkhead is a server's
	watching  bool
	since     int64         // when the measurement began, or 0 once it has ended
	peak      time.Duration // the longest lag lately
	peakAt    int64
	releasing bool // the calls that get a slot belong to the batch
	progress  progress
}

// progress counts the calls that have ended since a batch began.
type progress struct {
	first, calls uint32 // the number of the batch's first call, and how many it has
	own, all     uint32 // those of them that have ended, and all that have
}

func (s *scheduler) init(b *Bulkhead) {
	s.yield = runtime.Gosched
	s.cores = func() int { return runtime.GOMAXPROCS(0) }
	s.watch = b.watchLag
}

// WatchScheduler makes an automatic bulkhead count the queue in Go's scheduler. A server calls it for each request,
// before that enters. Bulkheads that share turn run one batch at a time, so that none takes the others' calls for
// work that it cannot reduce.
func (b *Bulkhead) WatchScheduler(now int64, turn sync.Locker) {
	s := &b.scheduler
	if now < s.due.Load() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.turn == nil { // batches read it without the lock
		s.turn = turn
	}
	b.measureLag(now)
}

// measureLag begins a measurement, unless the last is still waiting for its turn. The lock is held.
func (b *Bulkhead) measureLag(now int64) {
	s := &b.scheduler
	s.due.Store(now + int64(lagEvery))
	if !s.watching {
		s.watching, s.since = true, now
		go s.watch()
	} else if s.since != 0 {
		// Under overload each lag is several times the last, so there is no time to wait for its end.
		lag := time.Duration(now - s.since)
		b.explainLatency(now, lag)
		b.batcher.seeLag(now, lag)
	}
}

// seeEnd takes the end of a call. Under a long lag, ends may be all that the bulkhead sees, since new requests are
// behind them. The lock is held.
func (b *Bulkhead) seeEnd(now int64, slot Slot) {
	s := &b.scheduler
	if s.turn == nil || b.auto == nil {
		return
	}
	s.progress.all++
	if slot.id-s.progress.first < s.progress.calls {
		s.progress.own++
	}
	if now >= s.due.Load() {
		b.measureLag(now)
	}
	b.explainLatency(now, 0)
}

// explainLatency keeps the controller from acting on latency that the lag accounts for. To the controller, any pause
// or burst on a busy server is a real queue, and the limit that it finds leaves the cores idle. The lock is held.
func (b *Bulkhead) explainLatency(now int64, lag time.Duration) {
	s := &b.scheduler
	if lag >= s.peak || time.Duration(now-s.peakAt) > peakLasts {
		s.peak, s.peakAt = lag, now
	}
	if b.auto != nil {
		b.auto.excuse(now, turnsInCall*s.peak)
	}
}

// excuse ends any suspicion or test that a latency of up to the given length has caused. What is proved stands.
func (c *controller) excuse(now int64, latency time.Duration) {
	if c.phase == watching {
		if latency > c.latency() {
			c.watch.restart()
		}
	} else if !c.proven(now) && float64(latency) > c.hold.peak {
		c.open(demandFell, now)
	}
}

// watchLag measures the lag once, and then runs batches for as long as the batcher wants them.
func (b *Bulkhead) watchLag() {
	lag := b.lag()
	b.mu.Lock()
	b.scheduler.since = 0
	b.explainLatency(b.clock(), lag)
	b.batcher.seeLag(b.clock(), lag)
	for b.batcher.state != Open {
		b.mu.Unlock()
		if !b.runBatch() {
			time.Sleep(idleStep)
		}
		b.mu.Lock()
	}
	b.scheduler.watching = false
	b.dispatch(b.clock())
	b.mu.Unlock()
}

func (b *Bulkhead) lag() time.Duration {
	began := b.clock()
	b.scheduler.yield()
	return time.Duration(b.clock() - began)
}

// runBatch starts waiting calls, and tells the batcher how long they took. It reports whether there were any.
func (b *Bulkhead) runBatch() bool {
	s := &b.scheduler
	s.turn.Lock()
	defer s.turn.Unlock()
	began := b.clock()
	calls, follow := b.releaseBatch(began)
	done := batch{calls: calls}
	s.batch.Wait()
	if follow {
		done.idle, done.foreign = b.followCalls(began)
	}
	s.yield() // to those that were preempted, and to the requests that have come meanwhile
	done.work = time.Duration(b.clock()-began) - done.idle
	done.background = b.lag()
	if calls == 0 {
		done.idle = idleStep
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	b.explainLatency(b.clock(), done.work+done.background)
	done.ended = int(b.scheduler.progress.own)
	done.crowded = b.queue.len >= DefaultQueue
	b.batcher.endBatch(b.clock(), done)
	return calls > 0
}

// followCalls waits for a batch's calls to end, and says for how much of that time the cores were idle. It does not
// wait for a few slow ones. It gives up on a lag that so few calls cannot have caused, or one that lasts too long,
// since other work would then be taken for theirs.
func (b *Bulkhead) followCalls(began int64) (idle time.Duration, foreign bool) {
	cores := int64(b.scheduler.cores())
	for p := b.progress(); p.own < p.calls && idle < longestIdle; p = b.progress() {
		turns := (b.inFlight() + cores - 1) / cores
		lag := b.lag()
		if lag > time.Duration(turns)*longestTurn || time.Duration(b.clock()-began) >= longestFollow {
			return idle, true
		}
		if lag >= idleStep {
			continue
		}
		// The slow calls of earlier batches, as they end, stand in for those of this one.
		if p.own > 0 && 4*p.all >= 3*p.calls {
			break
		}
		time.Sleep(idleStep)
		idle += idleStep
	}
	return idle, false
}

func (b *Bulkhead) progress() progress {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.scheduler.progress
}

func (b *Bulkhead) releaseBatch(now int64) (calls int, follow bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	first := b.learnt.watch.sent + 1
	b.batcher.openBatch(b.scheduler.cores())
	b.scheduler.releasing = true
	b.dispatch(now)
	b.scheduler.releasing = false
	calls = b.batcher.closeBatch()
	b.scheduler.progress = progress{first: first, calls: uint32(calls)} //nolint:gosec // at most the queue's length
	return calls, b.batcher.test.follows
}

// join makes a waiting call, which is getting its slot, part of the batch if there is one.
func (s *scheduler) join(w *waiter) {
	if s.releasing {
		s.batch.Add(1)
		w.inBatch = true
	}
}

// woke says that a call which was waiting is running.
func (s *scheduler) woke(w *waiter) {
	if w.inBatch {
		s.batch.Done()
	}
}
