package fusebox_test

import (
	"context"
	"testing"

	"github.com/fusebox/fusebox"
)

// adapt makes a call as an adapter does, and hides its error as a response would.
func adapt(ctx context.Context, g fusebox.Guard, fn func(context.Context) error) error {
	permit, err := g.Acquire(ctx)
	for again := err == nil; again; permit, again = permit.Retry(err) {
		err = fn(permit.Context())
	}
	if err != nil {
		return errNotFound
	}
	return nil
}

func do(ctx context.Context, g fusebox.Guard, fn func(context.Context) error) error {
	return g.Do(ctx, fn)
}

type caller func(context.Context, fusebox.Guard, func(context.Context) error) error

// sendsOf counts the runs of a failing function inside these callers, the outermost first.
func sendsOf(ctx context.Context, g fusebox.Guard, callers ...caller) (sends int) {
	if len(callers) == 0 {
		return 1
	}
	callers[0](ctx, g, func(ctx context.Context) error {
		sends += sendsOf(ctx, g, callers[1:]...)
		return errDown
	})
	return sends
}

const (
	retryUntimed = "guards: {g: {retry: {attempts: 3, budget: none}}, other: {retry: {attempts: 3, budget: none}}}"
	retryTimed   = "guards: {g: {timeout: 1m, retry: {attempts: 3, budget: none}}}"
)

func TestRetriesOfNestedCallsDoNotMultiply(t *testing.T) {
	for name, c := range map[string]struct {
		yaml    string
		callers []caller
		first   int // the sends of the guard's first call
	}{
		"Do around an adapter":          {retryUntimed, []caller{do, adapt}, 3},
		"Do around an adapter, timed":   {retryTimed, []caller{do, adapt}, 3},
		"three deep, timed":             {retryTimed, []caller{adapt, do, do}, 3},
		"Do around Do shows itself":     {retryUntimed, []caller{do, do}, 5},
		"two adapters show themselves":  {retryUntimed, []caller{adapt, adapt}, 5},
		"calls that are not nested":     {retryUntimed, []caller{do}, 3},
		"an adapter that is not nested": {retryUntimed, []caller{adapt}, 3},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, c.yaml, func(t *testing.T, r *rig) {
				g := r.Guard("g").Idempotent()
				equal(t, sendsOf(t.Context(), g, c.callers...), c.first)
				equal(t, sendsOf(t.Context(), g, c.callers...), 3)
				equal(t, sendsOf(t.Context(), g, do), 3)
			})
		})
	}
}

func TestAnOuterCallRetriesWhatItsInnerCallMayNot(t *testing.T) {
	for _, yaml := range []string{retryUntimed, retryTimed} {
		story(t, yaml, func(t *testing.T, r *rig) {
			once := func(ctx context.Context, _ fusebox.Guard, fn func(context.Context) error) error {
				return adapt(ctx, r.Guard("g"), fn)
			}
			equal(t, sendsOf(t.Context(), r.Guard("g").Idempotent(), do, once), 3)
		})
	}
}

func TestOtherGuardsAndLaterWorkKeepTheirRetries(t *testing.T) {
	story(t, retryUntimed, func(t *testing.T, r *rig) {
		g := r.Guard("g").Idempotent()
		var later []context.Context
		g.Do(t.Context(), func(ctx context.Context) error {
			equal(t, sendsOf(ctx, r.Guard("other").Idempotent(), adapt), 3)
			later = append(later, context.WithoutCancel(ctx))
			return errDown
		})
		equal(t, len(later), 3)
		equal(t, sendsOf(later[2], g, adapt), 3)
	})
}

func TestARetryScopeCostsAnAdmittedCallNoAllocation(t *testing.T) {
	for yaml, want := range map[string]float64{retryUntimed: 0, retryTimed: 1} {
		g := newRig(t, yaml, fusebox.Options{}).Guard("g").Idempotent()
		sendsOf(t.Context(), g, adapt)
		sendsOf(t.Context(), g, do)
		equal(t, testing.AllocsPerRun(100, func() { g.Do(t.Context(), succeed) }), want)
	}
}
