package decide

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// A fixture is a decision service. It has an address once it listens.
type fixture struct {
	*Server
	t    *testing.T
	addr string
	stop func()
}

func parse(t *testing.T, rules string) config.File {
	t.Helper()
	file, err := config.Parse("rules.yaml", []byte(rules))
	webtest.Must(t, err)
	return file
}

func newFixture(t *testing.T, rules string, store fusebox.Store) *fixture {
	t.Helper()
	file, quiet := parse(t, rules), slog.New(slog.DiscardHandler)
	box, err := fusebox.New(file.Rules, &fusebox.Options{Logger: quiet, Store: store})
	webtest.Must(t, err)
	t.Cleanup(func() { box.Close() })
	s, err := New(box, *file.Decide, quiet, nil)
	webtest.Must(t, err)
	return &fixture{Server: s, t: t}
}

func (f *fixture) listen() *fixture {
	f.t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	webtest.Must(f.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- f.Serve(ctx, listener) }()
	f.addr, f.stop = listener.Addr().String(), sync.OnceFunc(func() {
		cancel()
		webtest.Must(f.t, <-served)
	})
	f.t.Cleanup(f.stop)
	return f
}

func (f *fixture) reload(rules string) error {
	file := parse(f.t, rules)
	activate, err := f.Prepare(file.Rules, *file.Decide)
	if err == nil {
		webtest.Must(f.t, f.box.Apply(file.Rules))
		activate()
	}
	return err
}

// RoundTrip calls the handler without a network, so that it works in fake time.
func (f *fixture) RoundTrip(r *http.Request) (*http.Response, error) {
	served := httptest.NewRequestWithContext(r.Context(), r.Method, r.URL.String(), r.Body)
	served.Header, served.RemoteAddr = r.Header, "127.0.0.1:4000"
	if r.ContentLength > 0 {
		served.ContentLength = r.ContentLength
	}
	w := httptest.NewRecorder()
	f.ServeHTTP(w, served)
	return w.Result(), nil
}

func (f *fixture) get(path string, headers ...string) webtest.Result {
	return webtest.Get(&http.Client{Transport: f}, "http://fusebox"+path, headers...)
}

func (f *fixture) post(path, body string, headers ...string) webtest.Result {
	return webtest.Do(&http.Client{Transport: f}, http.MethodPost, "http://fusebox"+path, strings.NewReader(body), headers...)
}

func (f *fixture) override(o fusebox.Override) {
	f.t.Helper()
	o.Reason, o.Until = "a test", time.Now().Add(time.Hour)
	_, err := f.box.Override(f.t.Context(), o)
	webtest.Must(f.t, err)
}

func (f *fixture) wantOutcomes(guard string, want fusebox.Outcomes) {
	f.t.Helper()
	if got := webtest.Status(f.box, guard); got.Outcomes != want || got.InFlight != 0 {
		f.t.Errorf("guard %s has %+v and %d in flight, want %+v", guard, got.Outcomes, got.InFlight, want)
	}
}
