package fusebox_test

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/redisstore"
)

const overridable = `
limits: {l: {rate: 10/h, by: user, overrides: {banned: 0/s}}}
switches: {extras: {}, reviews: {follows: [extras]}}
guards: {pay: {breaker: {consecutive: 1, open_for: 2s}}, bare: {}, limited: {limits: [l]}}
`

func (r *rig) hold(o fusebox.Override) fusebox.Override {
	r.t.Helper()
	o, err := r.Override(r.t.Context(), o)
	must(r.t, err)
	return o
}

func TestABreakerHeldOpenStaysOpenAndTheJournalNamesTheOverride(t *testing.T) {
	story(t, overridable, func(t *testing.T, r *rig) {
		passes(r.Guard("pay"), 1, fail)
		for _, name := range []string{"bare", "pay"} {
			r.hold(fusebox.Override{Kind: fusebox.KindBreaker, Name: name, State: fusebox.Open, Author: "oncall", Reason: "bank is down", Until: time.Now().Add(30 * time.Minute)})
		}
		r.reload(overridable + "version: 1")
		time.Sleep(30*time.Minute - time.Second)
		equal(t, rejection(t, r.Guard("pay").Do(t.Context(), succeed), fusebox.ErrOpen).RetryAfter, time.Second)
		equal(t, passes(r.Guard("bare"), 1, succeed), 0)
		status := r.guard("pay").Breaker
		equal(t, [2]string{status.Cause, status.Error}, [2]string{"held open by an override set by oncall (bank is down)", ""})
		journal, err := r.Journal(t.Context(), "pay", 1)
		must(t, err)
		equal(t, journal[0].Cause, "breaker held open by an override set by oncall (bank is down), for 30m")

		time.Sleep(time.Second)
		must(t, r.Guard("pay").Do(t.Context(), succeed))
		contains(t, r.seen(fusebox.KindOverride)[3].Cause, "ran out")
	})
}

func TestABreakerHeldClosedPassesEverythingAndIsClosedAfterwards(t *testing.T) {
	story(t, overridable, func(t *testing.T, r *rig) {
		passes(r.Guard("pay"), 1, fail)
		o := r.hold(fusebox.Override{Kind: fusebox.KindBreaker, Name: "pay", State: fusebox.Closed})
		equal(t, time.Until(o.Until), time.Hour)
		equal(t, passes(r.Guard("pay"), 50, fail), 50)
		must(t, r.Undo(t.Context(), o))
		equal(t, r.guard("pay").Breaker.State, fusebox.Closed)
	})
}

func TestOneFlipDegradesTheFollowersAndAnOverrideBeatsThat(t *testing.T) {
	story(t, overridable, func(t *testing.T, r *rig) {
		off := r.hold(fusebox.Override{Kind: fusebox.KindSwitch, Name: "extras", State: fusebox.Off})
		equal(t, r.Switch("reviews").On(), false)
		r.hold(fusebox.Override{Kind: fusebox.KindSwitch, Name: "reviews", State: fusebox.On})
		equal(t, r.Switch("reviews").On(), true)
		off.Author = "second"
		must(t, r.Undo(t.Context(), off))
		equal(t, r.Switch("extras").On(), true)
		contains(t, r.seen(fusebox.KindOverride)[2].Cause, "undone by second")
	})
}

func TestALimitHeldAtAnotherRateKeepsSpentQuotaAndBans(t *testing.T) {
	story(t, overridable, func(t *testing.T, r *rig) {
		g := r.Guard("limited").By("user", "ann")
		passes(g, 8, succeed)
		stop := r.hold(fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Rate: fusebox.Rate{Per: time.Second}})
		equal(t, passes(g, 5, succeed), 0)
		must(t, r.Undo(t.Context(), stop))
		equal(t, passes(g, 5, succeed), 2)
		r.hold(fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Rate: fusebox.Rate{N: 15, Per: time.Hour}})
		equal(t, passes(g, 50, succeed), 5)
		equal(t, passes(g.By("user", "banned"), 1, succeed), 0)
	})
}

func TestABadOverrideIsExplainedAndChangesNothing(t *testing.T) {
	story(t, overridable, func(t *testing.T, r *rig) {
		for want, o := range map[string]fusebox.Override{
			`did you mean "extras"?`: {Kind: fusebox.KindSwitch, Name: "extra", State: fusebox.Off},
			"held open or closed":    {Kind: fusebox.KindBreaker, Name: "pay", State: fusebox.Off},
			"needs a count":          {Kind: fusebox.KindLimit, Name: "l"},
			"not breaker, switch or": {Name: "pay", State: fusebox.Open},
			"in the future":          {Kind: fusebox.KindBreaker, Name: "pay", State: fusebox.Open, Until: time.Now()},
			"the reason 1000":        {Kind: fusebox.KindBreaker, Name: "pay", State: fusebox.Open, Reason: strings.Repeat("x", 1001)},
		} {
			_, err := r.Override(t.Context(), o)
			contains(t, err.Error(), want)
		}
		contains(t, r.Undo(t.Context(), fusebox.Override{Kind: fusebox.KindBreaker, Name: "pay"}).Error(), "no override to undo")
		equal(t, len(r.Status().Overrides), 0)
	})
}

func TestStoredOverridesSurviveARestartAndLocalOnesDoNot(t *testing.T) {
	dir := t.TempDir()
	restart := func(old *rig) *rig {
		if old != nil {
			must(t, old.Close())
		}
		store, err := diskstore.Open(dir)
		must(t, err)
		return newRig(t, overridable, fusebox.Options{Store: store})
	}
	r := restart(nil)
	off := r.hold(fusebox.Override{Kind: fusebox.KindSwitch, Name: "extras", State: fusebox.Off})
	r.hold(fusebox.Override{Kind: fusebox.KindBreaker, Name: "pay", State: fusebox.Open, Local: true})
	off.Local = true
	must(t, r.Undo(t.Context(), off))
	equal(t, r.Switch("extras").On(), true)

	r = restart(r)
	equal(t, r.Switch("extras").On(), false)
	equal(t, passes(r.Guard("pay"), 1, succeed), 1)
	journal, err := r.Journal(t.Context(), "extras", 100)
	must(t, err)
	var kinds []string
	for _, e := range journal {
		kinds = append(kinds, string(e.Kind)+":"+string(e.To))
	}
	equal(t, strings.Join(kinds, " "), "switch:on override: switch:off override:") // a restart journals nothing again

	off.Local = false
	must(t, r.Undo(t.Context(), off))
	equal(t, restart(r).Switch("extras").On(), true)
}

func TestAnotherInstanceCanUndoAnOverrideAtOnce(t *testing.T) {
	url := redistest.Start(t).URL() + "?timeout=10s"
	instance := func() *rig {
		store, err := redisstore.Open(url, nil)
		must(t, err)
		return newRig(t, overridable, fusebox.Options{Store: store})
	}
	a, b := instance(), instance()
	off := a.hold(fusebox.Override{Kind: fusebox.KindSwitch, Name: "extras", State: fusebox.Off})
	must(t, b.Undo(t.Context(), off))
	equal(t, instance().Switch("extras").On(), true)
	contains(t, b.Undo(t.Context(), off).Error(), "no override to undo")
}

func TestASwitchSaysWhenItsBreakerWasOnlyHeldOpen(t *testing.T) {
	story(t, "{switches: {s: {off_when: {open: [g]}}}, guards: {g: {breaker: {}}}}", func(t *testing.T, r *rig) {
		r.hold(fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", State: fusebox.Open})
		equal(t, r.seen(fusebox.KindSwitch)[0].Cause, `the breaker of "g" was held open by an override`)
	})
}

func TestAnOverrideOfAHostCoversItHoweverItIsTyped(t *testing.T) {
	story(t, "{limits: {l: {rate: 9/s, by: host}}, guards: {g: {breaker: {by: host}}, limited: {limits: [l]}}}", func(t *testing.T, r *rig) {
		for typed, host := range map[string]string{"Example.COM": "example.com", "a.example.": "a.example", "B.example.:8443": "b.example:8443"} {
			for guard, o := range map[string]fusebox.Override{
				"g":       {Kind: fusebox.KindBreaker, Name: "g", State: fusebox.Open, Key: typed},
				"limited": {Kind: fusebox.KindLimit, Name: "l", Rate: fusebox.Rate{Per: time.Second}, Key: typed},
			} {
				r.hold(o)
				equal(t, passes(r.Guard(guard).By("host", host), 1, succeed), 0)
				must(t, r.Undo(t.Context(), o))
				equal(t, passes(r.Guard(guard).By("host", host), 1, succeed), 1)
			}
		}
	})
}

func TestLoweringAWholeLimitForAWhileGivesNothingBack(t *testing.T) {
	for _, algorithm := range []string{"token-bucket", "sliding-window", "fixed-window"} {
		yaml := "{limits: {l: {rate: 100/h, by: user, algorithm: " + algorithm + "}}, guards: {g: {limits: [l]}}}"
		story(t, yaml, func(t *testing.T, r *rig) {
			g := r.Guard("g").By("user", "a")
			equal(t, passes(g, 200, succeed), 100)
			o := r.override(fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Rate: fusebox.Rate{N: 5, Per: time.Hour}})
			equal(t, passes(g, 200, succeed), 0)
			must(t, r.Undo(t.Context(), o))
			equal(t, passes(g, 200, succeed), 0)
		})
	}
}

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
