package webtest

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

// MeansOverloaded reports whether a bulkhead of max: auto reads an outcome as "too busy". It finds out by whether
// the bulkhead closes in on a dependency that has five workers, and gives that outcome to any call beyond them.
func MeansOverloaded(t *testing.T, outcome error) (overloaded bool) {
	t.Helper()
	const workers, callers = 5, 15
	synctest.Test(t, func(t *testing.T) {
		box := NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"g": {Bulkhead: &fusebox.Bulkhead{Max: fusebox.Auto}}}})
		busy := make(chan struct{}, workers)
		var load sync.WaitGroup
		for range callers {
			load.Go(func() {
				for start := time.Now(); time.Since(start) < 3*time.Second; time.Sleep(time.Millisecond) {
					_ = box.Guard("g").Do(t.Context(), func(context.Context) error {
						defer time.Sleep(20 * time.Millisecond)
						select {
						case busy <- struct{}{}:
							time.AfterFunc(20*time.Millisecond, func() { <-busy })
							return nil
						default:
							return outcome
						}
					})
				}
			})
		}
		load.Wait()
		limit := Status(box, "g").Bulkhead.Max
		overloaded = limit > 0 && limit < callers
	})
	return overloaded
}
