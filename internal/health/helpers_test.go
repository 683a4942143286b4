package health_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/rules"
)

var errRefused = errors.New("connection refused")

type rig struct {
	*testing.T
	*fusebox.Box
}

func newRig(t *testing.T, file string, opts fusebox.Options) rig {
	t.Helper()
	r := rig{T: t}
	parsed, err := rules.Parse([]byte(file))
	r.must(err)
	opts.Logger = slog.New(slog.DiscardHandler)
	r.Box, err = fusebox.New(parsed, &opts)
	r.must(err)
	t.Cleanup(func() { _ = r.Close() })
	return r
}

// story runs in fake time.
func story(t *testing.T, file string, run func(rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { run(newRig(t, file, fusebox.Options{})) })
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r rig) call(g fusebox.Guard, n int, err error) {
	for range n {
		_ = g.Do(r.Context(), func(context.Context) error { return err })
	}
}

func (r rig) acquire(g fusebox.Guard, n int) (permits []fusebox.Permit) {
	r.Helper()
	for range n {
		p, err := g.Acquire(r.Context())
		r.must(err)
		permits = append(permits, p)
	}
	return permits
}

func (r rig) hold(o fusebox.Override) {
	r.Helper()
	_, err := r.Override(r.Context(), o)
	r.must(err)
}

// eachSecond lets the recorder's look, which is due at the same instant, go first.
// A look amid the calls would put some of them in the second before.
func eachSecond(seconds int, do func()) {
	for range seconds {
		do()
		time.Sleep(time.Second)
		synctest.Wait()
	}
}

// want checks the headline and the words of the worst condition, which it returns.
func (r rig) want(headline string, parts ...string) (worst health.Condition) {
	r.Helper()
	report := health.Merge(health.Judged(r.Status()), nil, nil)
	if len(report.Conditions) > 0 {
		worst = report.Conditions[0]
	}
	if report.Headline != headline {
		r.Fatalf("got %q from %v, want %q", report.Headline, report.Conditions, headline)
	}
	for _, part := range parts {
		if !strings.Contains(worst.String(), part) {
			r.Fatalf("%q is missing from: %v", part, worst)
		}
	}
	return worst
}

// lasted allows for recent calls being counted two seconds at a time.
func (r rig) lasted(c health.Condition, want time.Duration) {
	r.Helper()
	if got := time.Since(c.Since); (got - want).Abs() > 2*time.Second {
		r.Fatalf("%v has lasted %v, want %v", c, got, want)
	}
}
