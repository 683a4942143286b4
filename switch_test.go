package fusebox_test

import (
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

// Fake time starts at midnight UTC on Saturday 1 January 2000.

func TestAScheduleTurnsASwitchAndItsFollowersOnTheInstant(t *testing.T) {
	story(t, `
switches:
  a: {follows: [b]}
  b: {follows: [extras]}
  extras: {off_during: [{from: "23:50", until: "00:30", zone: Asia/Shanghai, days: [sat]}]}
guards: {g: {switch: a}}`, func(t *testing.T, r *rig) {
		a := r.Switch("a")
		equal(t, time.Until(r.Status().Switches[0].Until), 15*time.Hour+50*time.Minute)
		time.Sleep(15*time.Hour + 50*time.Minute - 1)
		equal(t, fusebox.Choose(a, "normal", "degraded"), "normal")
		time.Sleep(time.Nanosecond)
		equal(t, fusebox.Choose(a, "normal", "degraded"), "degraded")
		refusal := rejection(t, r.Guard("g").Do(t.Context(), succeed), fusebox.ErrDegraded)
		equal(t, refusal.Error(), `fusebox: guard "g": switched off by "a"; retry after 40m`)
		equal(t, r.Status().Switches[0].Cause, `it follows "b", which is off`)

		time.Sleep(refusal.RetryAfter)
		must(t, r.Guard("g").Do(t.Context(), succeed))
		time.Sleep(7 * 24 * time.Hour) // the next flips need nobody to look
		equal(t, r.moves(fusebox.KindSwitch), "off off off on on on off off off on on on")
	})
}

func TestASwitchFollowsABreakerAndDoesNotFlap(t *testing.T) {
	story(t, "{switches: {s: {off_when: {open: [g]}, restore_after: 10s}}, guards: {g: {breaker: {consecutive: 1, open_for: 2s}}}}", func(t *testing.T, r *rig) {
		for range 20 {
			passes(r.Guard("g"), 1, fail)
			time.Sleep(5 * time.Second)
			passes(r.Guard("g"), 1, succeed)
		}
		equal(t, r.moves(fusebox.KindSwitch), "off")
		equal(t, r.seen(fusebox.KindSwitch)[0].Cause, `the breaker of "g" opened`)
		time.Sleep(6 * time.Second)
		equal(t, r.Switch("s").On(), false)
		time.Sleep(2 * time.Second)
		equal(t, r.moves(fusebox.KindSwitch), "off on")
		equal(t, r.seen(fusebox.KindSwitch)[1].Cause, `clear for 10s after the breaker of "g" opened`)
	})
}

func TestASwitchThatKeepsCallsFromItsBreakerStillComesBack(t *testing.T) {
	story(t, "{switches: {s: {off_when: {open: [g]}}}, guards: {g: {switch: s, breaker: {consecutive: 1}}}}", func(t *testing.T, r *rig) {
		passes(r.Guard("g"), 1, fail)
		time.Sleep(30 * time.Second)
		rejection(t, r.Guard("g").Do(t.Context(), succeed), fusebox.ErrDegraded)
		time.Sleep(6 * time.Second)
		must(t, r.Guard("g").Do(t.Context(), succeed))
	})
}

func TestASwitchFollowsShedding(t *testing.T) {
	story(t, "{switches: {s: {off_when: {shedding: [g]}, restore_after: 5s}}, guards: {g: {bulkhead: {max: 1}}}}", func(t *testing.T, r *rig) {
		p := acquire(t, r.Guard("g"))
		time.Sleep(time.Second)
		equal(t, r.Switch("s").On(), true) // full is not yet shedding
		passes(r.Guard("g"), 1, succeed)
		p.Done(nil)
		time.Sleep(time.Second)
		equal(t, r.Switch("s").On(), false)
		time.Sleep(7 * time.Second)
		equal(t, r.moves(fusebox.KindSwitch), "off on")
	})
}

func TestASwitchIsNeverRestoredEarly(t *testing.T) {
	story(t, `
switches: {s: {off_when: {open: [g]}, restore_after: 2s}}
guards: {g: {breaker: {consecutive: 1, open_for: 1200ms}}}`, func(t *testing.T, r *rig) {
		passes(r.Guard("g"), 1, fail)
		time.Sleep(1200 * time.Millisecond)
		passes(r.Guard("g"), 1, succeed)
		time.Sleep(2*time.Second - time.Millisecond)
		equal(t, r.Switch("s").On(), false)
		time.Sleep(250 * time.Millisecond)
		equal(t, r.Switch("s").On(), true)
	})
}

func TestAnOverridesEndAndTheNextFlipAreToldApart(t *testing.T) {
	story(t, `switches: {s: {off_during: [{from: "05:00", until: "06:00"}]}}`, func(t *testing.T, r *rig) {
		hold := func(state fusebox.State, d time.Duration) fusebox.SwitchStatus {
			_, err := r.Override(t.Context(), fusebox.Override{Kind: fusebox.KindSwitch, Name: "s", State: state, Until: time.Now().Add(d)})
			must(t, err)
			return r.Status().Switches[0]
		}
		s := hold(fusebox.On, 10*time.Minute)
		equal(t, time.Until(r.Status().Overrides[0].Until), 10*time.Minute)
		equal(t, time.Until(s.Until), 5*time.Hour)
		equal(t, time.Until(hold(fusebox.On, 7*time.Hour).Until), 29*time.Hour)
		equal(t, time.Until(hold(fusebox.On, 330*time.Minute).Until), 330*time.Minute)
		equal(t, time.Until(hold(fusebox.Off, 330*time.Minute).Until), 6*time.Hour)
	})
}

func TestASwitchComesBackOnlyWhenAllThatItFollowsHave(t *testing.T) {
	story(t, `
switches:
  a: {follows: [b], off_during: [{from: "00:00", until: "10:50"}, {from: "14:00", until: "15:00"}]}
  b: {off_during: [{from: "10:20", until: "14:20"}]}
  never: {follows: [a], off_during: [{from: "15:00", until: "24:00"}]}`, func(t *testing.T, r *rig) {
		equal(t, time.Until(r.Status().Switches[0].Until), 15*time.Hour)
		equal(t, r.Status().Switches[2].Until, time.Time{})
	})
}

func TestASwitchThatStartsInASpanHasBeenOffSinceItBegan(t *testing.T) {
	story(t, `
switches:
  a: {follows: [b]}
  b: {off_during: [{from: "07:00", until: "09:00", zone: Asia/Shanghai}, {from: "22:00", until: "23:00"}]}`, func(t *testing.T, r *rig) {
		all := r.Status().Switches
		equal(t, time.Since(all[0].Since), 2*time.Hour)
		equal(t, time.Since(all[1].Since), 2*time.Hour)
		equal(t, all[1].Cause, "its schedule has it off from 07:00 until 09:00 Asia/Shanghai")
	})
}

func TestASwitchClaimsNoRecoveryThatNoCallHasShown(t *testing.T) {
	story(t, `
switches: {extra: {off_when: {open: [dep]}, restore_after: 30s}}
guards: {dep: {breaker: {consecutive: 1, open_for: 5s, trials: 1}}}`, func(t *testing.T, r *rig) {
		const unknown = `no call has shown that "dep" has recovered`
		passes(r.Guard("dep"), 1, fail)
		time.Sleep(10 * time.Second)
		contains(t, r.Status().Switches[0].Cause, unknown)
		time.Sleep(time.Minute)
		contains(t, r.seen(fusebox.KindSwitch)[1].Cause, unknown)

		passes(r.Guard("dep"), 1, fail)
		time.Sleep(10 * time.Second)
		passes(r.Guard("dep"), 1, succeed)
		time.Sleep(time.Second)
		contains(t, r.Status().Switches[0].Cause, "that has cleared")
	})
}

func TestWholeDaysOffGoByTheirNames(t *testing.T) {
	const weekend = "switches: {s: {off_during: [{from: 00:00, until: 24:00, days: [sat, sun]}]}}"
	story(t, weekend, func(t *testing.T, r *rig) { // fake time begins on a Saturday
		equal(t, r.Status().Switches[0].Cause, "its schedule has it off all day on Saturday and Sunday, UTC time")
	})
}
