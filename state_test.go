package fusebox_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

func TestStateFollowsTheBreakerOfTheGuardsKey(t *testing.T) {
	story(t, "guards: {g: {breaker: {by: host, consecutive: 2, open_for: 10s}}}", func(t *testing.T, r *rig) {
		all := r.Guard("g")
		bad, good := all.By("host", "bad"), all.By("host", "good")
		states := func() string { return fmt.Sprint([]fusebox.State{bad.State(), good.State(), all.State()}) }
		equal(t, states(), "[closed closed closed]")
		equal(t, r.guard("g").BreakerKeys, 0)
		passes(bad, 2, fail)
		equal(t, states(), "[open closed closed]")

		// A caller that waits for the state to change makes no call that would move it.
		time.Sleep(15 * time.Second)
		equal(t, bad.State(), fusebox.HalfOpen)
		trial := acquire(t, bad)
		equal(t, bad.State(), fusebox.HalfOpen)
		trial.Done(nil)
		equal(t, bad.State(), fusebox.Closed)

		hold := fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", Key: "good", State: fusebox.Open}
		hold.Until = time.Now().Add(time.Minute)
		r.override(hold)
		equal(t, states(), "[closed open closed]")
		time.Sleep(time.Minute)
		equal(t, states(), "[closed closed closed]")
		equal(t, testing.AllocsPerRun(100, func() { bad.State() }), 0)
	})
}

func TestStateIsClosedWhereNoBreakerRejects(t *testing.T) {
	story(t, "guards: {plain: {}, dry: {breaker: {consecutive: 1, dry_run: true}}}", func(t *testing.T, r *rig) {
		for _, g := range []fusebox.Guard{{}, r.Guard("plain"), r.Guard("dry"), r.Guard("typo")} {
			passes(g, 3, fail)
			equal(t, g.State(), fusebox.Closed)
		}
	})
}
