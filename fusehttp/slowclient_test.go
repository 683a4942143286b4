package fusehttp_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

// A slowClient takes its time over the request's body or over the response's.
type slowClient struct {
	*httptest.ResponseRecorder
	upload, download time.Duration
}

func (c slowClient) Read([]byte) (int, error) {
	time.Sleep(c.upload)
	return 0, io.EOF
}

func (c slowClient) Write(p []byte) (int, error) {
	time.Sleep(c.download)
	return c.ResponseRecorder.Write(p)
}

// A workerSite is a handler under max: auto that needs one of five workers for 20 ms: 250 requests a second.
type workerSite struct {
	handler          http.HandlerFunc
	requests         sync.WaitGroup
	served, rejected atomic.Int64
}

func newWorkerSite(t *testing.T) *workerSite {
	box := guarded(t, fusebox.Policy{Timeout: 10 * time.Second, Bulkhead: &fusebox.Bulkhead{Max: fusebox.Auto}})
	workers := make(chan struct{}, 5)
	return &workerSite{handler: wrap(box, nil, func(w http.ResponseWriter, r *http.Request) {
		io.Copy(io.Discard, r.Body)
		workers <- struct{}{}
		time.Sleep(20 * time.Millisecond)
		<-workers
		hello(w, r)
	})}
}

// send makes n requests, one in each gap.
func (s *workerSite) send(t *testing.T, n int, gap time.Duration, priority fusebox.Priority, like slowClient) {
	for range n {
		time.Sleep(gap)
		s.requests.Go(func() {
			client := slowClient{httptest.NewRecorder(), like.upload, like.download}
			ctx := fusebox.WithPriority(t.Context(), priority)
			s.handler(client, httptest.NewRequestWithContext(ctx, http.MethodPost, "/", client))
			if client.Code == http.StatusOK {
				s.served.Add(1)
			} else {
				s.rejected.Add(1)
			}
		})
	}
}

func forSlowClients(t *testing.T, test func(*testing.T, *workerSite, slowClient)) {
	const slow = 5 * time.Second
	for name, client := range map[string]slowClient{"uploads": {upload: slow}, "downloads": {download: slow}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newWorkerSite(t), client) })
		})
	}
}

func TestSlowClientsAreNotTakenForOverload(t *testing.T) {
	forSlowClients(t, func(t *testing.T, s *workerSite, slow slowClient) {
		s.send(t, 100, 10*time.Millisecond, fusebox.Normal, slowClient{})
		s.send(t, 300, 10*time.Millisecond, fusebox.Normal, slow)
		s.send(t, 600, 10*time.Millisecond, fusebox.Normal, slowClient{})
		s.requests.Wait()
		if s.rejected.Load() > 0 {
			t.Errorf("%d requests were rejected", s.rejected.Load())
		}
	})
}

func TestSlowClientsDoNotUseUpAnAutomaticLimit(t *testing.T) {
	forSlowClients(t, func(t *testing.T, s *workerSite, slow slowClient) {
		const gap = 2 * time.Millisecond // twice the capacity
		s.send(t, 100, 10*time.Millisecond, fusebox.Normal, slowClient{})
		s.requests.Go(func() { s.send(t, 5000, gap, fusebox.Normal, slowClient{}) })
		time.Sleep(5 * time.Second)
		if s.rejected.Load() == 0 {
			t.Fatal("nothing is shed, so there is no limit to use up")
		}
		s.send(t, 30, 10*time.Millisecond, fusebox.High, slow)
		before := s.served.Load()
		time.Sleep(4 * time.Second)
		if served := s.served.Load() - before; served < 750 {
			t.Errorf("beside the slow clients, %d requests were served of the 1,000 that there was room for", served)
		}
		s.requests.Wait()
	})
}
