package fusebox_test

import (
	"context"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

func TestADrillFailsItsShareOfAttemptsUnsentAndExpires(t *testing.T) {
	story(t, "guards: {g: {}, retried: {retry: {attempts: 3}, breaker: {consecutive: 6}}}", func(t *testing.T, r *rig) {
		ran := 0
		count := func(context.Context) error { ran++; return nil }
		r.override(fusebox.Override{Kind: fusebox.KindFault, Name: "g", Share: 0.25})
		passes(r.Guard("g"), 2000, count)
		within(t, ran, 1350, 1650)
		equal(t, r.guard("g").Outcomes, fusebox.Outcomes{Success: int64(ran), Failure: int64(2000 - ran)})
		contains(t, r.seen(fusebox.KindOverride)[0].Cause, "drill: 25% of attempts failed")

		r.override(fusebox.Override{Kind: fusebox.KindFault, Name: "retried"})
		contains(t, r.Guard("retried").Do(t.Context(), succeed).Error(), "drill")
		_, err := r.Guard("retried").Acquire(t.Context())
		contains(t, err.Error(), "drill")
		equal(t, r.guard("retried").Breaker.State, fusebox.Open)
		equal(t, r.guard("retried").Outcomes, fusebox.Outcomes{Failure: 2})

		time.Sleep(time.Hour)
		must(t, r.Guard("retried").Do(t.Context(), succeed))
		equal(t, len(r.Status().Overrides), 0)
	})
}

func TestADrillsDelayCountsTowardTheTimeout(t *testing.T) {
	story(t, "guards: {g: {timeout: 3s}}", func(t *testing.T, r *rig) {
		drill := r.override(fusebox.Override{Kind: fusebox.KindFault, Name: "g", Delay: 2 * time.Second})
		equal(t, took(func() { acquire(t, r.Guard("g")).Done(nil) }), 2*time.Second)
		equal(t, took(func() { matches(t, r.Guard("g").Do(t.Context(), hang), fusebox.ErrTimeout) }), 3*time.Second)
		drill.Delay = time.Minute
		r.override(drill)
		_, err := r.Guard("g").Acquire(t.Context())
		matches(t, err, fusebox.ErrTimeout)
		must(t, r.Undo(t.Context(), drill))
		equal(t, took(func() { must(t, r.Guard("g").Do(t.Context(), succeed)) }), 0)
	})
}

func TestADrillThatMakesNoSenseIsRefused(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		for _, o := range []fusebox.Override{
			{Kind: fusebox.KindFault, Name: "g", Share: 1.5}, {Kind: fusebox.KindFault, Name: "g", Delay: -1},
			{Kind: fusebox.KindFault, Name: "g", Key: "k"}, {Kind: fusebox.KindFault, Name: "g", State: fusebox.Open},
			{Kind: fusebox.KindBreaker, Name: "g", State: fusebox.Open, Share: 0.5}, {Kind: fusebox.KindFault, Name: "other"},
		} {
			if _, err := r.Override(t.Context(), o); err == nil {
				t.Errorf("%+v was accepted", o)
			}
		}
	})
}

func TestADrillAtAnInnerPermitDoesNotRepeatTheOuterCall(t *testing.T) {
	story(t, "guards: {checkout: {retry: {}}, db: {}}", func(t *testing.T, r *rig) {
		r.override(fusebox.Override{Kind: fusebox.KindFault, Name: "db"})
		payments := 0
		err := r.Guard("checkout").Do(t.Context(), func(ctx context.Context) error {
			payments++
			_, err := r.Guard("db").Acquire(ctx)
			return err
		})
		contains(t, err.Error(), "drill")
		equal(t, payments, 1)
	})
}

func TestRealCallsPassAsSoonAsADrillEnds(t *testing.T) {
	const rules = "guards: {g: {breaker: {consecutive: 2, open_for: 1h, by: tenant, ramp_up: 1m}}}"
	for name, end := range map[string]func(*testing.T, *rig){
		"undone": func(t *testing.T, r *rig) {
			t.Helper()
			must(t, r.Undo(t.Context(), fusebox.Override{Kind: fusebox.KindFault, Name: "g"}))
		},
		"run out": func(*testing.T, *rig) { time.Sleep(2 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			story(t, rules, func(t *testing.T, r *rig) {
				g := r.Guard("g")
				passes(g.By("tenant", "down"), 2, fail)
				time.Sleep(time.Second)
				drill := fusebox.Override{Kind: fusebox.KindFault, Name: "g", Until: time.Now().Add(time.Minute)}
				r.override(drill)
				passes(g, 5, succeed)
				passes(g.By("tenant", "well"), 5, succeed)
				time.Sleep(time.Second)
				r.override(drill) // a change to it is no new drill
				equal(t, r.guard("g").Breaker.State, fusebox.Open)

				end(t, r)
				equal(t, passes(g, 20, succeed), 20)
				equal(t, passes(g.By("tenant", "well"), 20, succeed), 20)
				equal(t, passes(g.By("tenant", "down"), 20, succeed), 0)
			})
		})
	}
}

func TestReplicasServeAsSoonAsADrillEnds(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 2, open_for: 1h}}}", func(t *testing.T, r *rig) {
		pool := r.NewPool("g", r.Guard("g"))
		pool.SetReplicas([]string{"a", "b"})
		call := func() error { return pool.Do(t.Context(), func(context.Context, string) error { return nil }) }
		drill := r.override(fusebox.Override{Kind: fusebox.KindFault, Name: "g"})
		for range 20 {
			_ = call()
		}
		matches(t, call(), fusebox.ErrOpen)
		must(t, r.Undo(t.Context(), drill))
		must(t, call())
	})
}
