package upstream

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
)

var errResponseTimeout = fmt.Errorf(
	"%w: the upstream neither took more of the request nor started its response", fusebox.ErrTimeout)

// A responseTimer cancels a request if the server stops taking its body, or does not start
// its response. It stands in for the body, so as not to run while the client is awaited.
type responseTimer struct {
	io.ReadCloser
	timeout time.Duration

	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
	fired   bool
}

// roundTripWithin sends r under a responseTimer, unless timeout is 0.
func roundTripWithin(rt http.RoundTripper, r *http.Request, timeout time.Duration) (*http.Response, error) {
	if timeout == 0 {
		return rt.RoundTrip(r)
	}
	ctx, cancel := context.WithCancel(r.Context()) // the response's body needs it, so it ends with its parent
	t := &responseTimer{ReadCloser: r.Body, timeout: timeout}
	t.timer = time.AfterFunc(timeout, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if !t.stopped {
			t.fired = true
			cancel()
		}
	})
	r = r.WithContext(ctx)
	if r.Body != nil && r.Body != http.NoBody {
		r.Body = t
	}
	res, err := rt.RoundTrip(r)
	if t.stop() && err != nil {
		err = errResponseTimeout
	}
	return res, err
}

func (t *responseTimer) Read(p []byte) (int, error) {
	t.timer.Stop()
	n, err := t.ReadCloser.Read(p)
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.stopped {
		t.timer.Reset(t.timeout)
	}
	return n, err
}

// stop stops the timer, and reports whether it had fired.
func (t *responseTimer) stop() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopped = true
	t.timer.Stop()
	return t.fired
}
