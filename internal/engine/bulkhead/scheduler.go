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
	longestFollow = 600 * time.Millisecond
	longestIdle   = 100 * time.Millisecond
	// longestTurn is a little more than Go lets a goroutine run before it preempts it.
	longestTurn = 25 * time.Millisecond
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
	watching  bool
	since     int64
	turn      sync.Locker
	releasing bool // the calls that get a slot belong to the batch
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
	s.due.Store(now + int64(lagEvery))
	if !s.watching {
		s.watching, s.since, s.turn = true, now, turn
		go s.watch()
	} else if lag := time.Duration(now - s.since); lag > b.batcher.target() {
		// Under overload each lag is several times the last, so there is no time to wait for its end.
		b.batcher.seeLag(now, lag)
	}
}

// watchLag measures the lag once, and then runs batches for as long as the batcher wants them.
func (b *Bulkhead) watchLag() {
	lag := b.lag()
	b.mu.Lock()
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
	s, asked := &b.scheduler, b.clock()
	s.turn.Lock()
	defer s.turn.Unlock()
	began := b.clock()
	calls, follow := b.releaseBatch(began)
	done := batch{calls: calls, waited: time.Duration(began - asked)}
	s.batch.Wait()
	if follow {
		done.idle, done.ended = b.followCalls(began)
	}
	s.yield() // to those that were preempted, and to the requests that have come meanwhile
	done.work = time.Duration(b.clock()-began) - done.idle
	done.background = b.lag()

	b.mu.Lock()
	defer b.mu.Unlock()
	b.batcher.endBatch(b.clock(), done)
	return calls > 0
}

// followCalls waits for the calls in flight to end, and says for how much of that time the cores were idle.
// It gives up on a lag that so few calls cannot have caused, since other work would then be taken for theirs.
func (b *Bulkhead) followCalls(began int64) (idle time.Duration, ended bool) {
	cores := int64(b.scheduler.cores())
	for b.inFlight() > 0 {
		if idle >= longestIdle || time.Duration(b.clock()-began) >= longestFollow {
			return idle, false
		}
		turns := (b.inFlight() + cores - 1) / cores
		lag := b.lag()
		if lag > time.Duration(turns)*longestTurn {
			return idle, false
		}
		if lag < idleStep {
			time.Sleep(idleStep)
			idle += idleStep
		}
	}
	return idle, true
}

func (b *Bulkhead) releaseBatch(now int64) (calls int, follow bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.batcher.follows && b.mayFollow() {
		b.auto.watch.restart(0) // latency rises within each batch, which is no sign of a queue
	} else {
		b.batcher.follows = false
	}
	b.batcher.openBatch(b.scheduler.cores())
	b.scheduler.releasing = true
	b.dispatch(now)
	b.scheduler.releasing = false
	return b.batcher.closeBatch(), b.batcher.follows
}

// mayFollow reports whether calls that take several turns are for the batcher to deal with, and not the controller.
func (b *Bulkhead) mayFollow() bool {
	c := b.auto
	if c == nil || !c.unlimited() {
		return false
	}
	unqueued := c.longest - b.batcher.lag
	return b.batcher.settled || unqueued < longestFollow/2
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
