package fusebox_test

import (
	"context"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/label"
)

const checkRules = `
limits:
  all: {rate: 10/h}
  user: {rate: 2/h, by: user}
  watched: {rate: 1/h, dry_run: true}
  paced: {rate: 1/s, max_wait: 5s}
guards:
  api: {limits: [all, user, watched], breaker: {consecutive: 1, by: user}, bulkhead: {max: 1}}
  other: {limits: [all]}
  paced: {limits: [paced]}
`

func TestCheckNeitherObeysNorTeachesABreaker(t *testing.T) {
	story(t, checkRules, func(t *testing.T, r *rig) {
		g := r.Guard("api").By("user", "a")
		matches(t, g.Do(t.Context(), fail), errDown)
		d, err := g.Check(t.Context())
		must(t, err)
		equal(t, d, fusebox.Decision{Allowed: true, Limit: "user", Rate: fusebox.Rate{N: 2, Per: time.Hour}, Reset: time.Hour})
		rejection(t, g.Do(t.Context(), succeed), fusebox.ErrOpen)

		d, err = g.Check(t.Context())
		equal(t, rejection(t, err, fusebox.ErrLimited).Quota, d)
		equal(t, d.RetryAfter, 30*time.Minute)
		equal(t, r.guard("api").Outcomes, fusebox.Outcomes{Failure: 1, Checked: 1, Open: 1, Limited: 1})
		equal(t, r.guard("api").LimitedBy["user"], 1)
	})
}

func TestCheckObeysABreakerHeldOpenForItsKey(t *testing.T) {
	story(t, checkRules, func(t *testing.T, r *rig) {
		r.override(fusebox.Override{Kind: fusebox.KindBreaker, Name: "api", Key: "a", State: fusebox.Open})
		d, err := r.Guard("api").By("user", "a").Check(t.Context())
		equal(t, rejection(t, err, fusebox.ErrOpen).Quota.Remaining, 2)
		equal(t, d.Allowed, false)
		_, err = r.Guard("api").By("user", "b").Check(t.Context())
		must(t, err)
	})
}

func TestCheckAllChargesAllOrNothingAndBlamesTheRightGuard(t *testing.T) {
	story(t, checkRules, func(t *testing.T, r *rig) {
		guards := []fusebox.Guard{r.Guard("other"), {}, r.Guard("api").By("user", "a").Cost(2)}
		d, err := fusebox.CheckAll(t.Context(), guards...)
		must(t, err)
		equal(t, [3]string{d[0].Limit, d[1].Limit, d[2].Limit}, [3]string{"all", "", "user"})

		d, err = fusebox.CheckAll(t.Context(), guards...)
		equal(t, rejection(t, err, fusebox.ErrLimited).Guard, "api")
		equal(t, [3]bool{d[0].Allowed, d[1].Allowed, d[2].Allowed}, [3]bool{true, true, false})
		equal(t, d[0].Remaining, 7)
		equal(t, r.guard("other").Outcomes, fusebox.Outcomes{Checked: 1, Neutral: 1})
		equal(t, r.Status().Requests.Outcomes, fusebox.Outcomes{Checked: 1, Limited: 1})
	})
}

func TestCheckAllRefusesABadRateAndGuardsOfTwoBoxes(t *testing.T) {
	story(t, checkRules, func(t *testing.T, r *rig) {
		alone, err := fusebox.NewGuard("alone", fusebox.Policy{}, quiet())
		must(t, err)
		for want, bad := range map[string]fusebox.Guard{"one Box": alone, "no period": r.Guard("api").By(label.OwnRate, "1")} {
			d, err := fusebox.CheckAll(t.Context(), r.Guard("other"), bad)
			contains(t, err.Error(), want)
			equal(t, d[1].Allowed, false)
		}
		equal(t, r.limit("all").Admitted, 0)
	})
}

func TestACheckThatIsCancelledInAQueueGivesItsTurnBack(t *testing.T) {
	story(t, checkRules, func(t *testing.T, r *rig) {
		g := r.Guard("paced")
		g.Check(t.Context())
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second/2, cancel)
		d, err := g.Check(ctx)
		matches(t, err, context.Canceled)
		equal(t, d.Allowed, false)
		equal(t, took(func() { g.Check(t.Context()) }), time.Second/2)
	})
}

func TestAnAdmittedCheckAllocatesNothing(t *testing.T) {
	g := newRig(t, `{limits: {l: {rate: 1000000/s, by: user}}, guards: {g: {limits: [l]}}}`, fusebox.Options{}).Guard("g")
	equal(t, testing.AllocsPerRun(100, func() { g.By("user", "a").Check(t.Context()) }), 0)
}

func TestReadyReturnsAsSoonAsACallWouldBeAdmitted(t *testing.T) {
	const rules = "{switches: {s: {}}, guards: {g: {switch: s, breaker: {by: host, consecutive: 1, open_for: 1m}}}}"
	undoLater := func(r *rig, o fusebox.Override) {
		r.override(o)
		time.AfterFunc(7*time.Second, func() { r.Undo(context.Background(), o) })
	}
	for want, block := range map[time.Duration]func(r *rig) fusebox.Guard{
		0: func(r *rig) fusebox.Guard {
			passes(r.Guard("g").By("host", "other"), 1, fail)
			return r.Guard("g").By("host", "h")
		},
		time.Minute: func(r *rig) fusebox.Guard {
			passes(r.Guard("g").By("host", "h"), 1, fail)
			return r.Guard("g").By("host", "h")
		},
		time.Second: func(r *rig) fusebox.Guard {
			r.Guard("g").SetProbe(succeed)
			passes(r.Guard("g"), 1, fail)
			return r.Guard("g")
		},
		7 * time.Second: func(r *rig) fusebox.Guard {
			undoLater(r, fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", State: fusebox.Open})
			undoLater(r, fusebox.Override{Kind: fusebox.KindSwitch, Name: "s", State: fusebox.Off})
			return r.Guard("g")
		},
		time.Hour: func(r *rig) fusebox.Guard {
			r.override(fusebox.Override{Kind: fusebox.KindSwitch, Name: "s", State: fusebox.Off})
			return r.Guard("g")
		},
	} {
		story(t, rules, func(t *testing.T, r *rig) {
			g := block(r)
			equal(t, took(func() { must(t, g.Ready(t.Context())) }), want)
			must(t, g.Do(t.Context(), succeed))
		})
	}
}

func TestAConsumerThatWaitsForReadyIsNeverRejectedByALimit(t *testing.T) {
	for _, c := range []struct {
		limit string
		cost  int
		want  time.Duration // for 30 messages
	}{
		{"rate: 10/s", 1, 2 * time.Second},
		{"rate: 10/s", 5, 14 * time.Second},
		{"rate: 10/s, by: user, algorithm: sliding-log", 1, 2 * time.Second},
		{"rate: 10/s, algorithm: fixed-window", 4, 14 * time.Second},
		{"rate: 10/s, max_wait: 30ms", 1, 2 * time.Second},
		{"rate: 10/s, dry_run: true", 1, 0},
	} {
		story(t, "{limits: {l: {"+c.limit+"}}, guards: {g: {limits: [l]}}}", func(t *testing.T, r *rig) {
			g := r.Guard("g").By("user", "u").Cost(c.cost)
			elapsed := took(func() {
				for range 30 {
					must(t, g.Ready(t.Context()))
					must(t, g.Do(t.Context(), succeed))
				}
			})
			within(t, elapsed, c.want, c.want+time.Millisecond)
			equal(t, r.guard("g").Outcomes, fusebox.Outcomes{Success: 30})
			if c.want > 0 {
				equal(t, r.limit("l").Refused, 0)
			}
		})
	}
}

func TestReadyWaitsOutARetryAfter(t *testing.T) {
	story(t, "guards: {g: {obey_retry_after: 1m, breaker: {by: host}}}", func(t *testing.T, r *rig) {
		busy, other := r.Guard("g").By("host", "busy"), r.Guard("g").By("host", "other")
		passes(busy, 1, taking(0, fusebox.RetryAfter(errDown, 30*time.Second)))
		equal(t, took(func() { must(t, other.Ready(t.Context())) }), 0)
		equal(t, took(func() { must(t, busy.Ready(t.Context())) }), 30*time.Second)
	})
}

func TestReadyReturnsOncePermitsAreGivenBack(t *testing.T) {
	const rules = "{limits: {l: {rate: 2/h, settle: code}}, guards: {g: {limits: [l]}}}"
	story(t, rules, func(t *testing.T, r *rig) {
		g := r.Guard("g").Cost(2)
		p := acquire(t, g)
		time.AfterFunc(4500*time.Millisecond, func() {
			fusebox.Settle(p.Context(), "l", 0)
			p.Done(nil)
		})
		equal(t, took(func() { must(t, g.Ready(t.Context())) }), 5*time.Second)
	})
}

func TestReadyDoesNotWaitForACostThatCanNeverFit(t *testing.T) {
	story(t, "{limits: {l: {rate: 2/s}}, guards: {g: {limits: [l]}}}", func(t *testing.T, r *rig) {
		matches(t, r.Guard("g").Cost(3).Ready(t.Context()), fusebox.ErrLimited, fusebox.ErrCost)
	})
}

func TestReadyEndsWithItsContext(t *testing.T) {
	story(t, "{switches: {s: {state: off}}, guards: {g: {switch: s}}}", func(t *testing.T, r *rig) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		matches(t, r.Guard("g").Ready(ctx), context.DeadlineExceeded)
		must(t, fusebox.Guard{}.Ready(t.Context()))
	})
}
