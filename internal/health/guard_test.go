package health_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

// wellFor is the seconds of good calls that end an incident.
const wellFor = 16

// recovers checks that good calls end the trouble, though not at once.
func (r rig) recovers(g fusebox.Guard) {
	r.Helper()
	eachSecond(12, func() { r.call(g, 5, nil) })
	r.want("1 recovering")
	eachSecond(wellFor-12, func() { r.call(g, 5, nil) })
	r.want("All clear")
}

func TestAnOutageIsOneTroubleThroughItsTrials(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 3, open_for: 5s, max_open_for: 5s, trials: 1, ramp_up: 20s}}}", func(r rig) {
		g := r.Guard("g")
		r.call(g, 2, errRefused)
		id := r.want("1 failing").ID()
		eachSecond(300, func() { r.call(g, 1, errRefused) })
		r.lasted(r.want("1 open", "3 ", "trials failed since", "connection refused"), 5*time.Minute)

		time.Sleep(10 * time.Second)
		trial := r.acquire(g, 1)[0]
		time.Sleep(2 * time.Second)
		hanging := r.want("1 open", "connection refused")
		r.lasted(hanging, 312*time.Second)
		trial.Done(nil)
		if ramping := r.want("1 ramping up"); hanging.ID() != id || ramping.ID() != id {
			r.Errorf("the outage was %s, %s and %s", id, hanging.ID(), ramping.ID())
		}
		eachSecond(20+wellFor, func() { r.call(g, 1, nil) })
		r.want("All clear")
	})
}

func TestAHangWhoseCallersGiveUpIsTrouble(t *testing.T) {
	story(t, "guards: {g: {breaker: {}}}", func(r rig) {
		eachSecond(20, func() { r.call(r.Guard("g"), 5, nil) })
		for range 20 {
			ctx, cancel := context.WithCancel(r.Context())
			time.AfterFunc(3*time.Second, cancel)
			_ = r.Guard("g").Do(ctx, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		}
		r.lasted(r.want("1 no response", "callers gave up on 20 calls"), 58*time.Second)
		r.call(r.Guard("g"), 1, nil)
		r.want("1 hanging") // one response does not show that it is over
		r.recovers(r.Guard("g"))
	})
}

func TestCallsThatNeverReturnAreTrouble(t *testing.T) {
	story(t, "guards: {g: {}}", func(r rig) {
		permits := r.acquire(r.Guard("g"), 500)
		time.Sleep(time.Second)
		r.want("All clear")
		time.Sleep(time.Hour)
		r.lasted(r.want("1 no response", "500 calls in flight"), time.Hour)
		for _, p := range permits {
			p.Done(nil)
		}
		r.recovers(r.Guard("g"))
	})
}

// giveUpAfter starts a call that hangs until its caller gives up.
func (r rig) giveUpAfter(g fusebox.Guard, d time.Duration) {
	ctx, cancel := context.WithCancel(r.Context())
	time.AfterFunc(d, cancel)
	go func() { _ = g.Do(ctx, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }) }()
}

func TestAHangOfSomeCallsIsTroubleWhileOthersReturn(t *testing.T) {
	for _, hanging := range []int{2, 10, 18} { // of 20
		story(t, "guards: {g: {}}", func(r rig) {
			eachSecond(120, func() {
				r.call(r.Guard("g"), 20-hanging, nil)
				for range hanging {
					r.giveUpAfter(r.Guard("g"), 2*time.Second)
				}
			})
			r.lasted(r.want("1 hanging", "callers gave up on"), 118*time.Second)
			eachSecond(2+wellFor, func() { r.call(r.Guard("g"), 20, nil) })
			r.want("All clear")
		})
	}
	story(t, "guards: {g: {}}", func(r rig) {
		var permits []fusebox.Permit
		eachSecond(30, func() {
			r.call(r.Guard("g"), 5, nil)
			permits = append(permits, r.acquire(r.Guard("g"), 5)...)
		})
		r.want("1 hanging", "calls in flight for over 5s")
		for _, p := range permits {
			p.Done(nil)
		}
		r.recovers(r.Guard("g"))
	})
}

func TestCallersThatChangeTheirMindAndSlowCallsAreNoPartialHang(t *testing.T) {
	story(t, "guards: {typeahead: {}, reports: {}}", func(r rig) {
		report := func() {
			_ = r.Guard("reports").Do(r.Context(), func(context.Context) error { time.Sleep(20 * time.Second); return nil })
		}
		report()
		eachSecond(90, func() {
			r.call(r.Guard("typeahead"), 1, nil)
			r.giveUpAfter(r.Guard("typeahead"), 200*time.Millisecond)
			go report()
			go report()
			r.giveUpAfter(r.Guard("reports"), 4*time.Second)
		})
		r.want("All clear")
		time.Sleep(20 * time.Second)
	})
}

func TestARouteThatWaitsForItsUpstreamIsPartOfItsIncident(t *testing.T) {
	story(t, "guards: {front: {}, app: {}}", func(r rig) {
		r.SetUpstreams([]fusebox.Upstream{{Name: "app", Guard: "app", Routes: []string{"front"}}})
		r.call(r.Guard("app"), 10, nil)
		eachSecond(10, func() {
			r.acquire(r.Guard("front"), 5)
			r.acquire(r.Guard("app"), 5)
		})
		r.want("1 no response", `guard "app"`)
	})
}

func TestOneLongCallIsNeitherClearNorAHang(t *testing.T) {
	story(t, "guards: {g: {}}", func(r rig) {
		r.acquire(r.Guard("g"), 1)
		time.Sleep(20 * time.Second)
		r.want("All clear")
		time.Sleep(20 * time.Second)
		if c := r.want("1 waiting"); c.Level.Trouble() {
			r.Errorf("got level %s", c.Level)
		}
	})
}

func TestCallsThatAreLongForAReasonAreNoHang(t *testing.T) {
	story(t, "{limits: {l: {rate: 1/min, max_wait: 1h}}, guards: {slow: {}, sockets: {}, uploads: {}, queued: {limits: [l]}}}", func(r rig) {
		permits := r.acquire(r.Guard("slow"), 5)
		time.Sleep(time.Minute)
		for _, p := range permits {
			p.Done(nil)
		}
		r.acquire(r.Guard("slow"), 5)
		for range 5 {
			r.acquire(r.Guard("sockets"), 1)[0].Established()
			r.acquire(r.Guard("uploads"), 1)[0].Pause()
			go r.call(r.Guard("queued"), 1, nil)
		}
		time.Sleep(50 * time.Second)
		r.want("All clear")
	})
}

func TestAGuardWithLittleTrafficFailsSteadily(t *testing.T) {
	for _, watched := range []bool{true, false} {
		story(t, "guards: {g: {}}", func(r rig) {
			for range 30 {
				r.call(r.Guard("g"), 1, errRefused)
				eachSecond(20, func() {
					if watched {
						r.want("1 failing")
					}
				})
			}
			r.lasted(r.want("1 failing", "3 of the last 3 calls (100%) failed", "connection refused"), 10*time.Minute)
			for range 2 {
				r.call(r.Guard("g"), 1, nil)
				time.Sleep(20 * time.Second)
			}
			r.want("All clear")
		})
	}
}

func TestFailingStartsWithTheOutageAndNotWithStrayErrors(t *testing.T) {
	story(t, "guards: {g: {}}", func(r rig) {
		traffic := func(seconds, failures int) {
			eachSecond(seconds, func() {
				r.call(r.Guard("g"), 100-failures, nil)
				r.call(r.Guard("g"), failures, errRefused)
			})
		}
		traffic(120, 1)
		r.want("All clear")
		traffic(60, 50)
		r.lasted(r.want("1 failing", "(50%)"), time.Minute)
		traffic(11, 0)
		r.want("1 recovering")
		traffic(5, 0)
		r.want("All clear")
	})
}

func TestFailuresAreForgottenLongAfterTheLastCall(t *testing.T) {
	story(t, "guards: {g: {}}", func(r rig) {
		r.call(r.Guard("g"), 10, errRefused)
		time.Sleep(time.Hour)
		r.want("All clear")
		r.call(r.Guard("g"), 10, errRefused)
		r.lasted(r.want("1 failing"), 0)
	})
}

func TestAHealedGuardWithNoTrafficStopsFailing(t *testing.T) {
	for _, c := range []struct {
		goodCalls int
		headline  string
		outcome   fusebox.State
	}{
		{0, "1 no calls", fusebox.OutcomeUnknown},
		{3, "All clear", fusebox.Recovered},
	} {
		story(t, "guards: {g: {}}", func(r rig) {
			eachSecond(20, func() { r.call(r.Guard("g"), 5, errRefused) })
			r.want("1 failing")
			r.call(r.Guard("g"), c.goodCalls, nil)
			time.Sleep(70 * time.Second)
			r.want(c.headline)
			time.Sleep(5 * time.Minute)
			r.want("All clear")

			all, err := r.Incidents(r.Context())
			r.must(err)
			if len(all) != 1 || all[0].State != c.outcome || all[0].End.Sub(all[0].Start) != 19*time.Second {
				r.Errorf("after %d good calls: %+v", c.goodCalls, all)
			}
		})
	}
}

func TestSheddingSaysSinceWhenAndEnds(t *testing.T) {
	story(t, "guards: {g: {bulkhead: {max: 1}}}", func(r rig) {
		shed := func() {
			p := r.acquire(r.Guard("g"), 1)[0]
			r.call(r.Guard("g"), 3, nil)
			p.Done(nil)
		}
		eachSecond(60, shed)
		shed()
		r.lasted(r.want("1 shedding", "(75%)"), time.Minute)
		time.Sleep(2 * time.Second)
		r.want("1 no calls", "no call has ended since")
		r.recovers(r.Guard("g"))
	})
}

func TestOpenKeysAreListedWithinBounds(t *testing.T) {
	story(t, "guards: {g: {breaker: {by: tenant, consecutive: 1}}}", func(r rig) {
		for i := range 30 {
			r.call(r.Guard("g").By("tenant", fmt.Sprint("t", i)), 1, errRefused)
		}
		r.call(r.Guard("g").By("tenant", "well"), 1000, nil)
		r.want("30 keys open", `key "t0" of guard "g": open`, "connection refused")
	})
}

func TestAnOpenReplicaIsTroubleWhileOthersServe(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1}}}", func(r rig) {
		pool := r.NewPool("shop", r.Guard("g"))
		defer pool.Close()
		pool.SetReplicas([]string{"a:80", "b:80"})
		for range 100 {
			_ = pool.Do(t.Context(), func(_ context.Context, replica string) error {
				return map[string]error{"a:80": errRefused}[replica]
			})
		}
		r.want("1 replica open", `replica "a:80" of "g"`, "connection refused")
		r.hold(fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", Key: "a:80", State: fusebox.Open})
		r.want("1 overridden", `replica "a:80" of "g": held open`)
	})
}

func TestAnOpenBreakerWithoutCallsIsNoTroubleOnceItsIncidentHasEnded(t *testing.T) {
	story(t, "guards: {g: {breaker: {}}}", func(r rig) {
		start := time.Now()
		eachSecond(30, func() { r.call(r.Guard("g"), 1, errRefused) })
		eachSecond(295, func() {
			if since := r.want("1 open").Since; !since.Equal(start) {
				r.Fatalf("its start has moved by %v", since.Sub(start))
			}
		})
		time.Sleep(10 * time.Second)
		if c := r.want("No trouble, 1 note", "no call has come to show"); !c.Since.IsZero() {
			r.Errorf("it grows older: %+v", c)
		}
		eachSecond(2, func() { r.call(r.Guard("g"), 1, errRefused) })
		r.lasted(r.want("1 open"), 2*time.Second)
	})
}

func TestAnUpstreamWithoutAGuardIsCalledAnUpstream(t *testing.T) {
	story(t, "guards: {g: {}}", func(r rig) {
		api := r.SetUpstreams([]fusebox.Upstream{{Name: "api"}})[0]
		eachSecond(5, func() { r.call(api, 5, errRefused) })
		r.want("1 failing", `upstream "api": failing`)
	})
}
