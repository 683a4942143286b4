package fusehttp_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

func TestAPathThatRespondsEndsAHangThoughMostCallsGoToOneThatDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box := guarded(t, fusebox.Policy{Bulkhead: &fusebox.Bulkhead{Max: fusebox.Auto}})
		h := wrap(box, nil, func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/stuck" {
				<-r.Context().Done()
			}
		})
		var calls sync.WaitGroup
		var stuckShed, othersShed atomic.Int64
		send := func(path string, shed *atomic.Int64) {
			calls.Go(func() {
				ctx, leave := context.WithCancel(t.Context())
				defer leave()
				time.AfterFunc(time.Second, leave)
				res := httptest.NewRecorder()
				h.ServeHTTP(res, httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil))
				if res.Code == http.StatusServiceUnavailable {
					shed.Add(1)
				}
			})
		}
		for i := range 3000 {
			send("/stuck", &stuckShed)
			time.Sleep(7 * time.Millisecond)
			if i > 1000 && i%50 == 0 {
				send("/", &othersShed)
			}
			time.Sleep(3 * time.Millisecond)
		}
		calls.Wait()
		if stuckShed.Load() == 0 || othersShed.Load() > 0 {
			t.Errorf("%d calls were shed on the path that hangs, and %d on the other", stuckShed.Load(), othersShed.Load())
		}
	})
}
