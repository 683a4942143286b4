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
	// emptyBatchWait is how long to wait for calls when a batch has found none.
	emptyBatchWait = time.Millisecond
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
			time.Sleep(emptyBatchWait)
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
	calls := b.releaseBatch(began)
	s.batch.Wait()
	s.yield() // to those that were preempted, and to the requests that have come meanwhile
	done := batch{calls: calls, waited: time.Duration(began - asked), work: time.Duration(b.clock() - began)}
	done.background = b.lag()

	b.mu.Lock()
	defer b.mu.Unlock()
	b.batcher.endBatch(b.clock(), done)
	return calls > 0
}

func (b *Bulkhead) releaseBatch(now int64) (calls int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.batcher.openBatch(b.scheduler.cores())
	b.scheduler.releasing = true
	b.dispatch(now)
	b.scheduler.releasing = false
	return b.batcher.closeBatch()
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
