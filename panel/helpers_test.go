package panel_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/redisstore"
	"github.com/fusebox/fusebox/rules"
)

const shop = `
limits:
  sms: {rate: 2/h, by: ip}
  checkout: {rate: 500/s}
switches:
  extras:
    off_during: [{from: 2097-11-10 23:50, until: 2097-11-11 00:30}]
  reviews: {follows: [extras], off_when: {open: [payment]}}
guards:
  payment:
    breaker: {min_calls: 3, open_for: 1h}
  inventory:
    bulkhead: {max: 1}
  checkout: {limits: [checkout]}
  sms: {limits: [sms]}
  reviews: {switch: reviews}
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBox(t testing.TB, file string, opts fusebox.Options) *fusebox.Box {
	t.Helper()
	opts.Logger = slog.New(slog.DiscardHandler)
	box := must(fusebox.New(must(rules.Parse([]byte(file))), &opts))
	t.Cleanup(func() { _ = box.Close() })
	return box
}

func newInstance(t *testing.T, redis *redistest.Server, name string) *fusebox.Box {
	t.Helper()
	box := newBox(t, shop, fusebox.Options{Instance: name, Store: must(redisstore.Open(redis.URL()+"?timeout=3s", nil))})
	redistest.Eventually(t, "the store to be up", func() bool { return box.Status().Store.State == fusebox.Up })
	return box
}

func manyGuards(n int) string {
	var file strings.Builder
	file.WriteString("guards:\n")
	for i := range n {
		fmt.Fprintf(&file, "  g%04d: {breaker: {min_calls: 3, open_for: 1h}}\n", i)
	}
	return file.String()
}

// call makes n calls that end with err.
func call(g fusebox.Guard, n int, err error) {
	for range n {
		_ = g.Do(context.Background(), func(context.Context) error { return err })
	}
}

func trip(g fusebox.Guard, message string) { call(g, 4, errors.New(message)) }

// request sends a request with headers given as "Name: value".
func request(h http.Handler, method, target, body string, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.RemoteAddr = "127.0.0.1:1"
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func decode[T any](t *testing.T, w *httptest.ResponseRecorder, status int) T {
	t.Helper()
	var value T
	if err := json.Unmarshal(w.Body.Bytes(), &value); err != nil || w.Code != status {
		t.Fatalf("got %d %s (%v), want %d with JSON", w.Code, w.Body, err, status)
	}
	return value
}

func get[T any](t *testing.T, h http.Handler, target string) T {
	t.Helper()
	return decode[T](t, request(h, http.MethodGet, target, ""), http.StatusOK)
}

func wantProblem(t *testing.T, w *httptest.ResponseRecorder, status int, code adminapi.Code, detail string) {
	t.Helper()
	p := decode[adminapi.Problem](t, w, status)
	if p.Code != code || p.Status != status || !strings.Contains(p.Detail, detail) || w.Header().Get("Content-Type") != "application/problem+json" {
		t.Errorf("got %+v as %s, want the problem %s with %q", p, w.Header().Get("Content-Type"), code, detail)
	}
}
