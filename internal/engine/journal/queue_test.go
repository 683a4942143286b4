package journal

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A reader takes each batch only once it is let go.
type reader struct {
	*Queue[int]
	letGo   chan struct{}
	batches [][]int
	dropped atomic.Int64
}

func newReader() *reader {
	r := &reader{letGo: make(chan struct{})}
	r.Queue = NewQueue(func(batch []int) {
		<-r.letGo
		r.batches = append(r.batches, batch)
	}, &r.dropped)
	return r
}

func numbers(from, until int) (all []int) {
	for n := from; n < until; n++ {
		all = append(all, n)
	}
	return all
}

func TestAStuckReaderHoldsUpNobodyAndLosesOnlyTheOldestEvents(t *testing.T) {
	for _, extra := range []int{0, 1, 1000} {
		synctest.Test(t, func(t *testing.T) {
			r := newReader()
			r.Push(-1)
			synctest.Wait() // the reader is stuck on that one
			for n := range maxQueued + extra {
				r.Push(n)
			}
			close(r.letGo)
			r.Wait(t.Context())

			want := append([]int{-1}, numbers(extra, maxQueued+extra)...)
			if got := slices.Concat(r.batches...); !slices.Equal(got, want) || r.dropped.Load() != int64(extra) {
				t.Errorf("with %d too many, %d were delivered and %d dropped", extra, len(got), r.dropped.Load())
			}
			if slices.ContainsFunc(r.batches, func(batch []int) bool { return len(batch) > maxBatch }) {
				t.Errorf("a batch has over %d events", maxBatch)
			}
		})
	}
}

// The test would also fail if a goroutine outlived the events.
func TestAQueueStartsAgainAfterItWasEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReader()
		close(r.letGo)
		for n := range 3 {
			r.Push(n)
			r.Wait(t.Context())
			if got := slices.Concat(r.batches...); !slices.Equal(got, numbers(0, n+1)) {
				t.Errorf("after %d: %v", n, got)
			}
		}
	})
}

func TestWaitCoversTheBatchBeingDeliveredAndEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReader()
		defer close(r.letGo)
		waited := func(q *Queue[int]) time.Duration {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			began := time.Now()
			q.Wait(ctx)
			return time.Since(began)
		}
		if waited(nil) != 0 || waited(r.Queue) != 0 {
			t.Error("it waited with nothing to deliver")
		}
		r.Push(1)
		synctest.Wait()
		if got := waited(r.Queue); got != time.Second {
			t.Errorf("it waited %s for a stuck reader", got)
		}
	})
}

func TestAReaderMayPush(t *testing.T) {
	var q *Queue[int]
	var got []int
	q = NewQueue(func(batch []int) {
		got = append(got, batch...)
		if len(got) < 3 {
			q.Push(len(got))
		}
	}, new(atomic.Int64))
	q.Push(0)
	q.Wait(t.Context())
	if !slices.Equal(got, numbers(0, 3)) {
		t.Errorf("got %v", got)
	}
}

func TestEachWritersEventsArriveOnceAndInOrder(t *testing.T) {
	const writers, each = 8, 2000
	type event struct{ writer, n int }
	var next [writers]int
	q := NewQueue(func(batch []event) {
		for _, e := range batch {
			if e.n != next[e.writer] {
				t.Errorf("got %+v where %d was due", e, next[e.writer])
			}
			next[e.writer] = e.n + 1
		}
	}, new(atomic.Int64))
	var group sync.WaitGroup
	for writer := range writers {
		group.Go(func() {
			for n := range each {
				q.Push(event{writer, n})
			}
		})
	}
	group.Wait()
	q.Wait(t.Context())
	if slices.Min(next[:]) != each {
		t.Errorf("the writers got as far as %v", next)
	}
}
