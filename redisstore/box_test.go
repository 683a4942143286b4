package redisstore_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/redisstore"
)

// longTimeout gives a busy machine time, in tests that are not about the timeout.
const longTimeout = "?timeout=20s"

func newBox(t *testing.T, url string, rules fusebox.Rules) *fusebox.Box {
	t.Helper()
	store, err := redisstore.Open(url, nil)
	if err != nil {
		t.Fatal(err)
	}
	box, err := fusebox.New(rules, &fusebox.Options{Store: store, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = box.Close() })
	return box
}

func daily(n int64) fusebox.Limit {
	return fusebox.Limit{Rate: fusebox.Rate{N: n, Per: 24 * time.Hour}, Scope: fusebox.ScopeFleet}
}

// twiceDaily is short enough for an unknown key to get its whole share in an outage.
func twiceDaily(n int64) fusebox.Limit {
	return fusebox.Limit{Rate: fusebox.Rate{N: n, Per: 12 * time.Hour}, Scope: fusebox.ScopeFleet}
}

func wantPasses(t *testing.T, want, calls int, call func() bool) {
	t.Helper()
	got := 0
	for range calls {
		if call() {
			got++
		}
	}
	if got != want {
		t.Errorf("%d of %d calls passed, want %d", got, calls, want)
	}
}

func allow(box *fusebox.Box, limit string) func() bool {
	return func() bool { return box.Limiter(limit).Allow("") }
}

func pass(g fusebox.Guard) func() bool {
	return func() bool { return g.Do(context.Background(), func(context.Context) error { return nil }) == nil }
}

func awaitStore(t *testing.T, box *fusebox.Box, state fusebox.State, instances int) {
	t.Helper()
	redistest.Eventually(t, "the store is "+string(state), func() bool {
		s := box.Status().Store
		return s.State == state && s.Instances == instances
	})
}

func awaitEvent(t *testing.T, box *fusebox.Box, name string, matches func(fusebox.Event) bool) {
	t.Helper()
	redistest.Eventually(t, "the journal has the event", func() bool {
		events, err := box.Journal(t.Context(), name, 100)
		return err == nil && slices.ContainsFunc(events, matches)
	})
}

func TestOneOverrideReachesThreeBoxesAndExpires(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL() + longTimeout
	rules := fusebox.Rules{Switches: map[string]fusebox.Plan{"reviews": {}}}
	boxes := []*fusebox.Box{newBox(t, url, rules), newBox(t, url, rules), newBox(t, url, rules)}
	await := func(on bool) {
		t.Helper()
		for _, box := range boxes {
			redistest.Eventually(t, "the switch has flipped", func() bool { return box.Switch("reviews").On() == on })
		}
	}
	off := fusebox.Override{Kind: fusebox.KindSwitch, Name: "reviews", State: fusebox.Off, Reason: "sale"}
	if _, err := boxes[0].Override(t.Context(), off); err != nil {
		t.Fatal(err)
	}
	await(false)
	if newBox(t, url, rules).Switch("reviews").On() {
		t.Error("a later instance started without the override")
	}
	awaitEvent(t, boxes[2], "reviews", func(e fusebox.Event) bool { return e.Override != nil && e.Override.Reason == "sale" })

	off.Until = time.Now().Add(2 * time.Second)
	if _, err := boxes[1].Override(t.Context(), off); err != nil {
		t.Fatal(err)
	}
	await(true)
	if early := time.Until(off.Until); early > 10*time.Millisecond {
		t.Errorf("it ended %v early", early)
	}
}

func TestAnOverriddenRateKeepsWhatTheFleetSpent(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL() + longTimeout
	rules := fusebox.Rules{Limits: map[string]fusebox.Limit{"l": daily(10)}}
	a, b := newBox(t, url, rules), newBox(t, url, rules)
	wantPasses(t, 10, 12, allow(a, "l"))
	for _, step := range []struct{ rate, passes int64 }{{15, 5}, {0, 0}} {
		if _, err := b.Override(t.Context(), fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Rate: daily(step.rate).Rate}); err != nil {
			t.Fatal(err)
		}
		wantPasses(t, int(step.passes), 12, allow(b, "l"))
	}
}

func TestLocalAndFleetLimitsAreChargedAllOrNothing(t *testing.T) {
	t.Parallel()
	local := func(n int64) fusebox.Limit { return fusebox.Limit{Rate: daily(n).Rate} }
	box := newBox(t, redistest.Start(t).URL()+longTimeout, fusebox.Rules{
		Limits: map[string]fusebox.Limit{"fleet3": daily(3), "fleet10": daily(10), "local3": local(3), "local10": local(10)},
		Guards: map[string]fusebox.Policy{"a": {Limits: []string{"local10", "fleet3"}}, "b": {Limits: []string{"fleet10", "local3"}}},
	})
	wantPasses(t, 3, 5, pass(box.Guard("a")))
	wantPasses(t, 3, 5, pass(box.Guard("b")))
	wantPasses(t, 7, 10, allow(box, "local10"))
	wantPasses(t, 7, 10, allow(box, "fleet10"))
}

func TestAWaiterThatLeavesGivesItsTurnBack(t *testing.T) {
	t.Parallel()
	box := newBox(t, redistest.Start(t).URL()+longTimeout, fusebox.Rules{Limits: map[string]fusebox.Limit{"l": daily(1)}})
	awaitTurnInDays := func(days float64) {
		redistest.Eventually(t, "the queue has its length", func() bool {
			d, _ := box.Limiter("l").Take(t.Context(), "", 1)
			return d.RetryAfter.Round(time.Hour).Hours() == days*24
		})
	}
	awaitTurnInDays(1)
	ctx, cancel := context.WithCancel(t.Context())
	left := make(chan error)
	go func() { left <- box.Limiter("l").Wait(ctx, "", 1) }()
	awaitTurnInDays(2)
	redistest.Eventually(t, "the waiter has its turn", func() bool { return box.Status().Limits[0].Admitted == 2 })
	cancel()
	if err := <-left; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	awaitTurnInDays(1)
}

func TestEachLimitFollowsItsOnStoreErrorUntilRedisReturns(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	rules := fusebox.Rules{Limits: map[string]fusebox.Limit{}}
	for _, choice := range []fusebox.OnStoreError{fusebox.StoreErrorShare, fusebox.StoreErrorAllow, fusebox.StoreErrorRefuse} {
		l := twiceDaily(10)
		l.OnStoreError = choice
		rules.Limits[string(choice)] = l
	}
	boxes := []*fusebox.Box{newBox(t, server.URL()+longTimeout, rules), newBox(t, server.URL()+longTimeout, rules)}
	for _, box := range boxes {
		awaitStore(t, box, fusebox.Up, 2)
	}
	server.Stop()
	for _, box := range boxes {
		wantPasses(t, 5, 20, allow(box, "share"))
		wantPasses(t, 20, 20, allow(box, "allow"))
		wantPasses(t, 0, 20, allow(box, "refuse"))
		awaitStore(t, box, fusebox.Down, 2)
	}
	server.Restart()
	for i, box := range boxes {
		awaitStore(t, box, fusebox.Up, 2)
		wantPasses(t, 6-2*i, 6, allow(box, "refuse"))
	}
	for _, state := range []fusebox.State{fusebox.Down, fusebox.Up} {
		awaitEvent(t, boxes[0], "", func(e fusebox.Event) bool { return e.Kind == fusebox.KindStore && e.To == state })
	}
}

func TestAWrongPasswordIsInTheStatusAndTheServiceRuns(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass right")
	box := newBox(t, "redis://:hunter2@"+server.Addr+longTimeout, fusebox.Rules{Limits: map[string]fusebox.Limit{"l": twiceDaily(3)}})
	if s := box.Status().Store; s.State != fusebox.Down || !strings.Contains(s.Error, "wrong password") || strings.Contains(s.Error, "hunter2") {
		t.Errorf("%+v", s)
	}
	wantPasses(t, 3, 5, allow(box, "l"))
}

func TestInstancesWithDifferentRulesSaySo(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL() + longTimeout
	old, next := fusebox.Rules{Limits: map[string]fusebox.Limit{"l": daily(3)}}, fusebox.Rules{Limits: map[string]fusebox.Limit{"l": daily(4)}}
	a, b := newBox(t, url, old), newBox(t, url, next)
	redistest.Eventually(t, "both know", func() bool { return a.Status().Store.MixedRules && b.Status().Store.MixedRules })
	if all, err := a.Fleet(t.Context()); err != nil || len(all) != 2 || all[0].Rules.Version == all[1].Rules.Version {
		t.Errorf("fleet: %+v, %v", all, err)
	}
	if err := a.Apply(next); err != nil {
		t.Fatal(err)
	}
	redistest.Eventually(t, "the rollout is over", func() bool { return !b.Status().Store.MixedRules })
}
