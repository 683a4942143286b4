package health_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/health"
)

func TestALimitThatRejectsMuchIsTroubleAndOneThatRejectsLittleIsNot(t *testing.T) {
	story(t, "{limits: {l: {rate: 43/s, burst: 2}}, guards: {g: {limits: [l]}}}", func(r rig) {
		traffic := func(seconds, calls int) {
			for range seconds * calls {
				r.call(r.Guard("g"), 1, nil)
				time.Sleep(time.Second / time.Duration(calls))
			}
		}
		traffic(60, 100)
		r.lasted(r.want("1 rejecting", "(57%)", "43/s"), time.Minute)
		traffic(10+wellFor, 44)
		r.want("No trouble, 1 note")
		traffic(15, 40)
		r.want("All clear")
	})
}

func TestTheCallerBehindTheRejectionsIsTheOneBlamed(t *testing.T) {
	story(t, "{limits: {l: {rate: 10/s, by: user, overrides: {bob: 2/s}}}, guards: {g: {limits: [l]}}}", func(r rig) {
		eachSecond(120, func() { r.call(r.Guard("g").By("user", "ann"), 100, nil) })
		r.want("1 rejecting", `user "ann"`, "10/s")
		eachSecond(13, func() { r.call(r.Guard("g").By("user", "bob"), 20, nil) })
		if c := r.want("1 rejecting", `all from user "bob"`, "2/s"); strings.Contains(c.Cause, "10/s") {
			r.Errorf("it quotes a rate that was not exceeded: %v", c)
		}
	})
}

func TestRejectionsGiveTheirTrueCause(t *testing.T) {
	story(t, "{limits: {l: {rate: 10/s, by: user, missing_key: refuse}}, guards: {g: {limits: [l]}}}", func(r rig) {
		r.call(r.Guard("g"), 5, nil)
		r.want("1 rejecting", "no user")
	})
	story(t, "{limits: {l: {rate: 1/s, dry_run: true}}, guards: {g: {limits: [l]}}}", func(r rig) {
		r.call(r.Guard("g"), 10, nil)
		r.want("No trouble, 1 note", "would have rejected 9 of the last 10")
		r.hold(fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Rate: fusebox.Rate{Per: time.Second}})
		r.want("1 overridden", "rejects nothing")
	})
	story(t, "{limits: {l: {rate: 10/s}}, guards: {g: {limits: [l]}}}", func(r rig) {
		r.hold(fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Rate: fusebox.Rate{Per: time.Second}})
		r.call(r.Guard("g"), 10, nil)
		r.want("1 overridden, 1 rejecting", "held at 0/s")
	})
	story(t, "guards: {g: {obey_retry_after: 1m}}", func(r rig) {
		r.call(r.Guard("g"), 1, fusebox.RetryAfter(fusebox.Neutral(errRefused), time.Minute))
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		for range 5 {
			_, _ = r.Guard("g").Acquire(ctx)
		}
		r.want("1 rejecting", "Retry-After")
	})
	story(t, "guards: {g: {bulkhead: {max: 10, by: user, max_per_key: 1}}}", func(r rig) {
		r.acquire(r.Guard("g").By("user", "ann"), 1)
		r.call(r.Guard("g").By("user", "ann"), 5, nil)
		r.want("1 rejecting", "max_per_key", `user "ann"`)
	})
}

func TestAHeldSwitchNamesEachThingThatHappensNext(t *testing.T) {
	story(t, `switches: {s: {off_during: [{from: "05:00", until: "06:00"}]}}`, func(r rig) {
		r.hold(fusebox.Override{Kind: fusebox.KindSwitch, Name: "s", State: fusebox.On, Until: time.Now().Add(10 * time.Minute)})
		var got string
		for _, step := range r.want("1 overridden").Next {
			got += step.What + " in " + time.Until(step.At).String() + ". "
		}
		if want := "the override ends in 10m0s. turns off in 5h0m0s. "; got != want {
			r.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestADrillShowsAsADrill(t *testing.T) {
	story(t, "guards: {g: {}}", func(r rig) {
		r.hold(fusebox.Override{Kind: fusebox.KindFault, Name: "g", Share: 0.25, Delay: 2 * time.Second, Author: "ann"})
		r.want("1 drill", "25% of attempts start 2s late", "by ann")
		r.hold(fusebox.Override{Kind: fusebox.KindFault, Name: "g"})
		r.call(r.Guard("g"), 5, nil)
		r.want("1 failing, 1 drill", "during a drill")
		r.must(r.Apply(fusebox.Rules{}))
		r.want("1 covers nothing", "no such guard")
	})
}

func TestAFailingWebhookIsTroubleUntilItWorks(t *testing.T) {
	story(t, "guards: {g: {}}", func(r rig) {
		eachSecond(30, func() { r.NoteWebhook(errors.New("502 Bad Gateway")) })
		r.lasted(r.want("webhook failing", "502"), 30*time.Second)
		r.NoteWebhook(nil)
		r.want("All clear")
	})
}

func TestOneGuardsOutageCountsOnceInAFleetAndHasOneStart(t *testing.T) {
	story(t, "guards: {g: {}}", func(r rig) {
		worse := newRig(r.T, "guards: {g: {}}", fusebox.Options{Instance: "worse"})
		open := newRig(r.T, "guards: {g: {breaker: {consecutive: 5}}}", fusebox.Options{Instance: "open"})
		began := time.Now()
		r.call(r.Guard("g"), 10, nil)
		r.call(r.Guard("g"), 5, errRefused)
		time.Sleep(2 * time.Second)
		worse.call(worse.Guard("g"), 5, errRefused)
		open.call(open.Guard("g"), 5, errRefused)
		own, others := health.Judged(r.Status()), []health.Instance{health.Judged(worse.Status())}

		got := health.Merge(own, others, nil)
		c := got.Conditions[0]
		if got.Headline != "1 failing" || c.Level != health.Bad || c.OnCount != 2 || c.On[0] != "worse" {
			r.Errorf("got %q from %+v", got.Headline, got.Conditions)
		}
		got = health.Merge(own, append(others, health.Judged(open.Status())), nil)
		if got.Headline != "1 open" || len(got.Conditions) != 2 {
			r.Errorf("got %q from %v", got.Headline, got.Conditions)
		}
		for _, c := range got.Conditions {
			if !c.Since.Equal(began) {
				r.Errorf("%v began at %v", c, c.Since)
			}
		}
	})
}

func TestRowsKeepTheirOrderWhicheverInstancesHaveThem(t *testing.T) {
	story(t, "guards: {a: {}, b: {}}", func(r rig) {
		other := newRig(r.T, "guards: {a: {}, b: {}}", fusebox.Options{Instance: "other"})
		r.call(r.Guard("b"), 5, errRefused)
		other.call(other.Guard("a"), 5, errRefused)
		others := []health.Instance{health.Judged(other.Status())}
		if got := health.Merge(health.Judged(r.Status()), others, nil).Conditions; len(got) != 2 || got[0].Name != "a" {
			r.Errorf("got %v", got)
		}
	})
}
