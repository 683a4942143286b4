package fusebox_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/rules"
)

var (
	errDown     = errors.New("dependency is down")
	errNotFound = errors.New("not found")
)

func succeed(context.Context) error { return nil }
func fail(context.Context) error    { return errDown }

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// A rig is a Box whose events and log a test can read.
type rig struct {
	*fusebox.Box
	t *testing.T

	mu     sync.Mutex
	events []fusebox.Event
	log    strings.Builder
}

// story runs a test in fake time, on a Box with these rules.
func story(t *testing.T, yaml string, test func(t *testing.T, r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, yaml, fusebox.Options{})) })
}

func newRig(t *testing.T, yaml string, opts fusebox.Options) *rig {
	t.Helper()
	r := &rig{t: t}
	opts.Logger = slog.New(slog.NewTextHandler(r, nil))
	ready := make(chan struct{})
	opts.OnEvent = func(e fusebox.Event) {
		<-ready
		r.Status() // a listener may use the Box
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, e)
	}
	var err error
	if r.Box, err = fusebox.New(parse(t, yaml), &opts); err != nil {
		t.Fatal(err)
	}
	close(ready)
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *rig) logged() string {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) seen(kind fusebox.Kind) []fusebox.Event {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.events), func(e fusebox.Event) bool { return e.Kind != kind })
}

// moves returns the states that breakers or switches have moved to, as "open half-open closed".
func (r *rig) moves(kind fusebox.Kind) string {
	var states []string
	for _, e := range r.seen(kind) {
		states = append(states, string(e.To))
	}
	return strings.Join(states, " ")
}

func (r *rig) reload(yaml string) {
	r.t.Helper()
	must(r.t, r.Apply(parse(r.t, yaml)))
}

func (r *rig) guard(name string) fusebox.GuardStatus {
	all := r.Status().Guards
	return all[slices.IndexFunc(all, func(s fusebox.GuardStatus) bool { return s.Name == name })]
}

func (r *rig) limit(name string) fusebox.LimitStatus {
	all := r.Status().Limits
	return all[slices.IndexFunc(all, func(s fusebox.LimitStatus) bool { return s.Name == name })]
}

// passes makes n calls with fn, and returns how many ran.
func passes(g fusebox.Guard, n int, fn func(context.Context) error) (ran int) {
	for range n {
		if !errors.Is(g.Do(context.Background(), fn), fusebox.ErrRejected) {
			ran++
		}
	}
	return ran
}

func parse(t *testing.T, yaml string) fusebox.Rules {
	t.Helper()
	r, err := rules.Parse([]byte(yaml))
	must(t, err)
	return r
}

// An acquirer is a Guard or a Pool.
type acquirer interface {
	Acquire(context.Context) (fusebox.Permit, error)
}

func acquire[A acquirer](t *testing.T, g A) fusebox.Permit {
	t.Helper()
	p, err := g.Acquire(context.Background())
	must(t, err)
	return p
}

func rejection(t *testing.T, err, reason error) *fusebox.Rejection {
	t.Helper()
	r, ok := errors.AsType[*fusebox.Rejection](err)
	if !ok || !errors.Is(err, reason) || !errors.Is(err, fusebox.ErrRejected) {
		t.Fatalf("got %v, want a rejection for %q", err, reason)
	}
	return r
}

// took returns how long f takes.
func took(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func matches(t *testing.T, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("%v does not match %q", err, target)
		}
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q lacks %q", text, part)
		}
	}
}

func quiet() *fusebox.Options { return &fusebox.Options{Logger: slog.New(slog.DiscardHandler)} }

func (r *rig) override(o fusebox.Override) fusebox.Override {
	r.t.Helper()
	o, err := r.Override(context.Background(), o)
	must(r.t, err)
	return o
}

// taking returns a function that ends with err after d, unless its context ends first.
func taking(d time.Duration, err error) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func within[T cmp.Ordered](t *testing.T, got, least, most T) {
	t.Helper()
	if got < least || got > most {
		t.Fatalf("got %v, want %v to %v", got, least, most)
	}
}
