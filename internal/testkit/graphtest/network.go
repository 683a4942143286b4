// Package graphtest builds small graphs of services and offers them load, for tests and for bench/graph.
// On a [Memory] network they run in fake time.
package graphtest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
)

// A Network joins services.
type Network interface {
	http.RoundTripper
	// Serve returns the URL at which the handler then responds.
	Serve(handler http.Handler) string
}

// Inside is the range from which every request on a [Network] comes.
const Inside = "127.0.0.0/8"

// Memory is a [Network] that calls each handler directly. The zero value is ready, and Serve must come before any request.
type Memory struct {
	handlers map[string]http.Handler // by host
	running  sync.WaitGroup
}

// Serve implements [Network].
func (m *Memory) Serve(handler http.Handler) string {
	if m.handlers == nil {
		m.handlers = map[string]http.Handler{}
	}
	host := fmt.Sprintf("service%d.test", len(m.handlers))
	m.handlers[host] = handler
	return "http://" + host
}

// RoundTrip lets nothing of the caller's context through but its end, as a connection would.
func (m *Memory) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	in := r.Clone(ctx)
	in.RemoteAddr = "127.0.0.1:1"
	in.Body = http.NoBody
	response := httptest.NewRecorder()
	done := make(chan struct{})
	m.running.Go(func() {
		defer close(done)
		m.handlers[r.URL.Host].ServeHTTP(response, in)
	})
	select {
	case <-done:
		return response.Result(), nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

// Wait returns once every handler has.
func (m *Memory) Wait() { m.running.Wait() }
