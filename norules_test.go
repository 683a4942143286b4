package fusebox_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

func TestEveryCallToARenamedRuleIsCountedOnce(t *testing.T) {
	const named = "{guards: {g: {}}, limits: {l: {rate: 99/s}}, switches: {s: {}}}"
	story(t, named, func(t *testing.T, r *rig) {
		ctx, g, l, s := t.Context(), r.Guard("g"), r.Limiter("l"), r.Switch("s")
		pool := r.NewPool("p", g)
		pool.SetReplicas([]string{"a"})
		last := fusebox.NewLastGood[int, int](time.Minute, 1)
		useAll := func() {
			must(t, g.Do(ctx, succeed))
			must(t, r.Guard("g").Pin().Do(ctx, succeed))
			must(t, pool.Do(ctx, func(context.Context, string) error { return nil }))
			acquire(t, g).Done(nil)
			acquire(t, pool).Done(nil)
			g.Check(ctx)
			last.Get(ctx, g, 1, func(context.Context) (int, error) { return 1, nil })
			l.Allow("")
			l.Take(ctx, "", 1)
			l.Reserve("", 1)
			must(t, l.Wait(ctx, "", 1))
			s.On()

			// These are no calls.
			g.State()
			g.Labels()
			l.Peek(ctx, "")
			must(t, g.Ready(ctx))
			must(t, fusebox.Guard{}.Do(ctx, succeed))
		}
		useAll()
		equal(t, r.Status().NoRulesCalls, fusebox.NoRulesCalls{})

		r.reload("guards: {renamed: {}}")
		useAll()
		want := fusebox.NoRulesCalls{Guards: 7, Limits: 4, Switches: 1}
		equal(t, r.Status().NoRulesCalls, want)
		equal(t, r.guard("g").NoRulesCalls, 7)
		equal(t, r.limit("l").NoRulesCalls, 4)
		equal(t, r.Status().Switches[0].NoRulesCalls, 1)

		r.reload(named)
		useAll()
		equal(t, r.Status().NoRulesCalls, want)
	})
}

func TestCallsToNamesBeyondThoseListedAreStillCounted(t *testing.T) {
	story(t, "{}", func(t *testing.T, r *rig) {
		for i := range 1000 {
			passes(r.Guard(strconv.Itoa(i)), 2, succeed)
		}
		r.Switch("late").On()
		equal(t, r.Status().NoRulesCalls, fusebox.NoRulesCalls{Guards: 2000, Switches: 1})
		equal(t, len(r.Status().Guards), 100)
	})
}
