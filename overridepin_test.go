package fusebox_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

const (
	pinnedRules = `
limits: {l: {rate: 1000/s, by: user}}
switches: {s: {}}
guards: {g: {limits: [l], switch: s, breaker: {by: user}}}`
	changedRules = `
limits: {l: {rate: 2000/s, by: user}}
switches: {s: {restore_after: 1s}}
guards: {g: {limits: [l], switch: s, breaker: {by: user, open_for: 7s}}}`
)

// dropState removes every rule for long enough that only pinned guards still hold their state.
func dropState(r *rig) {
	r.reload("guards: {other: {}}")
	time.Sleep(2 * time.Minute)
	runtime.GC()
}

// forEachOverride runs a test for each sort of override that stops the calls of the user ann.
func forEachOverride(t *testing.T, test func(t *testing.T, r *rig, o fusebox.Override, runs func() bool)) {
	ban := fusebox.Rate{Per: time.Second}
	for name, o := range map[string]fusebox.Override{
		"limit":       {Kind: fusebox.KindLimit, Name: "l", Rate: ban},
		"limit's key": {Kind: fusebox.KindLimit, Name: "l", Key: "ann", Rate: ban},
		"breaker":     {Kind: fusebox.KindBreaker, Name: "g", State: fusebox.Open},
		"keyed":       {Kind: fusebox.KindBreaker, Name: "g", Key: "ann", State: fusebox.Open},
		"switch":      {Kind: fusebox.KindSwitch, Name: "s", State: fusebox.Off},
		"drill":       {Kind: fusebox.KindFault, Name: "g"},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, pinnedRules, func(t *testing.T, r *rig) {
				pinned := r.Guard("g").Pin().By("user", "ann")
				test(t, r, o, func() bool { return pinned.Do(t.Context(), succeed) == nil })
			})
		})
	}
}

func TestAnOverrideSetAfterAReloadReachesAPinnedGuard(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig){"changed": func(*rig) {}, "removed and added": dropState} {
		t.Run(name, func(t *testing.T) {
			forEachOverride(t, func(t *testing.T, r *rig, o fusebox.Override, runs func() bool) {
				meanwhile(r)
				r.reload(changedRules)
				equal(t, runs(), true)
				r.override(o)
				equal(t, runs(), false)
				must(t, r.Undo(t.Context(), o))
				equal(t, runs(), true)
			})
		})
	}
}

func TestAnOverrideSetBeforeAReloadEndsForAPinnedGuard(t *testing.T) {
	reloads := map[string]func(*rig){
		"changed": func(r *rig) { r.reload(changedRules) },
		"removed": func(r *rig) { r.reload("guards: {other: {}}") },
		"dropped": dropState,
	}
	ends := map[string]func(*rig, fusebox.Override){
		"undone":  func(r *rig, o fusebox.Override) { must(r.t, r.Undo(r.t.Context(), o)) },
		"ran out": func(_ *rig, o fusebox.Override) { time.Sleep(time.Until(o.Until)) },
	}
	for reloadName, reload := range reloads {
		for endName, end := range ends {
			t.Run(reloadName+" and "+endName, func(t *testing.T) {
				forEachOverride(t, func(t *testing.T, r *rig, o fusebox.Override, runs func() bool) {
					o = r.override(o)
					reload(r)
					equal(t, runs(), false)
					end(r, o)
					equal(t, runs(), true)
				})
			})
		}
	}
}

func TestAPinnedGuardGoesBackToItsOwnRateAfterAnOverride(t *testing.T) {
	story(t, "{limits: {l: {rate: 2/h, by: user}}, guards: {g: {limits: [l]}}}", func(t *testing.T, r *rig) {
		pinned, current := r.Guard("g").Pin(), r.Guard("g")
		r.reload("{limits: {l: {rate: 5/h, by: user}}, guards: {g: {limits: [l]}}}")
		rate := fusebox.Rate{N: 3, Per: time.Hour}
		held := r.override(fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Rate: rate})
		equal(t, passes(pinned.By("user", "a"), 9, succeed), 3)
		equal(t, passes(current.By("user", "a"), 9, succeed), 0)
		must(t, r.Undo(t.Context(), held))
		equal(t, passes(pinned.By("user", "b"), 9, succeed), 2)
		equal(t, passes(current.By("user", "c"), 9, succeed), 5)
		equal(t, r.limit("l").Rate.String(), "5/h")
	})
}

func TestAPinnedGuardKeepsThePlanOfARemovedSwitch(t *testing.T) {
	const rules = `
switches: {night: {off_during: [{from: "00:00", until: "01:00"}]}, never: {state: "off"}}
guards: {scheduled: {switch: night}, held: {switch: never}}`
	story(t, rules, func(t *testing.T, r *rig) { // fake time starts at midnight
		scheduled, held := r.Guard("scheduled").Pin(), r.Guard("held").Pin()
		dropState(r)
		equal(t, rejection(t, scheduled.Do(t.Context(), succeed), fusebox.ErrDegraded).RetryAfter, 58*time.Minute)
		time.Sleep(time.Hour)
		must(t, scheduled.Do(t.Context(), succeed))
		rejection(t, held.Do(t.Context(), succeed), fusebox.ErrDegraded)
	})
}
