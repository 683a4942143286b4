package fusebox_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

func TestTheLastGoodValueIsServedWhileItIsYoungEnough(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1, open_for: 1s}}}", func(t *testing.T, r *rig) {
		stock := fusebox.NewLastGood[string, int](time.Minute, 2)
		get := func(ctx context.Context, key string, n int, err error) string {
			got, age, err := stock.Get(ctx, r.Guard("g"), key, func(context.Context) (int, error) { return n, err })
			time.Sleep(time.Second)
			return fmt.Sprint(got, age, err)
		}
		ctx := t.Context()
		equal(t, get(ctx, "a", 7, nil), "7 0s <nil>")
		equal(t, get(ctx, "a", -1, errDown), "7 1s <nil>")
		equal(t, get(ctx, "b", 0, errDown), "0 0s dependency is down")
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		equal(t, get(cancelled, "a", 0, nil), "0 0s context canceled")
		time.Sleep(time.Minute)
		equal(t, get(ctx, "a", 0, errDown), "0 0s dependency is down")
		equal(t, r.guard("g").Fallbacks, 1)

		for _, key := range []string{"evicted", "deleted", "kept"} {
			get(ctx, key, 3, nil)
		}
		equal(t, get(ctx, "deleted", 0, fusebox.Benign(errNotFound)), "0 0s not found")
		equal(t, get(ctx, "evicted", 0, errDown)+get(ctx, "deleted", 0, errDown), "0 0s dependency is down0 0s dependency is down")
		r.override(fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", State: fusebox.Open})
		equal(t, get(ctx, "kept", 0, nil), "3 4s <nil>")
	})
}

func TestASlowSuccessDoesNotRestoreAValueThatWasForgottenMeanwhile(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		stock := fusebox.NewLastGood[string, int](time.Minute, 2)
		get := func(fn func() (int, error)) string {
			got, _, err := stock.Get(t.Context(), r.Guard("g"), "a", func(context.Context) (int, error) { return fn() })
			return fmt.Sprint(got, err)
		}
		down := func() (int, error) { return 0, errDown }
		equal(t, get(func() (int, error) {
			get(func() (int, error) { return 0, fusebox.Benign(errNotFound) })
			return 7, nil
		}), "7 <nil>")
		equal(t, get(down), "0 dependency is down")
		get(func() (int, error) { return 8, nil })
		equal(t, get(down), "8 <nil>")
	})
}
