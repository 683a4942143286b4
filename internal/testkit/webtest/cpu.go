package webtest

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

// WantSchedulerCounted checks that a server under max: auto sees the requests that queue in Go's scheduler.
// It gives one core a burst of requests that compute. None may be rejected, and a critical one near the end must
// overtake the rest. Serve runs handler as the server would. The test must not be a parallel one.
func WantSchedulerCounted(t *testing.T, serve func(priority fusebox.Priority, handler func())) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const requests, critical, work = 200, 190, 2 * time.Millisecond
	var served, beforeCritical atomic.Int64
	var all sync.WaitGroup
	for i := range requests {
		priority := fusebox.Normal
		if i == critical {
			priority = fusebox.Critical
		}
		all.Go(func() {
			serve(priority, func() {
				if i == critical {
					beforeCritical.Store(served.Load())
				}
				served.Add(1)
				compute(work)
			})
		})
	}
	all.Wait()
	if served.Load() != requests || beforeCritical.Load() > requests*3/4 {
		t.Errorf("%d of %d were served, and %d before the critical one", served.Load(), requests, beforeCritical.Load())
	}
}

func compute(d time.Duration) {
	start := time.Now()
	for time.Since(start) < d {
	}
}
