package rules_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"text/template"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
	"github.com/fusebox/fusebox/rules"
)

// A site sends calls through the starter file's guard of its app, which has no limit of its own.
type site struct {
	box            *fusebox.Box
	rand           *rand.Rand
	calls          sync.WaitGroup
	lost, extraOff atomic.Int64
}

func newSite(t *testing.T, seed uint64) *site {
	t.Helper()
	var starter strings.Builder
	settings := map[string]string{"Listen": "127.0.0.1:8080", "Upstream": "http://127.0.0.1:9000"}
	webtest.Must(t, template.Must(template.ParseFiles("../cmd/fusebox/starter.yaml.tmpl")).Execute(&starter, settings))
	parsed, err := rules.Parse([]byte(starter.String()))
	webtest.Must(t, err)
	return &site{box: webtest.NewBox(t, parsed), rand: rand.New(rand.NewPCG(seed, 0))}
}

// call starts one that takes the app so long, and then waits so long for its client.
func (s *site) call(latency, client time.Duration) {
	s.calls.Go(func() {
		permit, err := s.box.Guard("app").Acquire(context.Background())
		if err != nil {
			s.lost.Add(1)
			return
		}
		time.Sleep(latency)
		permit.Pause()
		time.Sleep(client)
		permit.Resume()
		permit.Done(nil)
		if !s.box.Switch("extras").On() {
			s.extraOff.Add(1)
		}
	})
}

// traffic makes calls at random times, at a rate for each second.
func (s *site) traffic(rate float64, lasting time.Duration, latency func(since time.Duration) time.Duration) {
	for start := time.Now(); time.Since(start) < lasting; {
		s.call(latency(time.Since(start)), 0)
		time.Sleep(time.Duration(s.rand.ExpFloat64() / rate * float64(time.Second)))
	}
}

// mostly returns the quick latency, or 2 s with the given chance.
func (s *site) mostly(quick time.Duration, slowShare float64) time.Duration {
	if s.rand.Float64() < slowShare {
		return 2 * time.Second
	}
	return quick
}

func (s *site) quickCalls(n int, gap time.Duration) {
	for range n {
		s.call(0, 0)
		time.Sleep(gap)
	}
}

func (s *site) burst(n int, latency, client time.Duration) {
	for range n {
		s.call(latency, client)
	}
}

func TestTheStarterFileRejectsNoHealthyTraffic(t *testing.T) {
	const ms = time.Millisecond
	for name, story := range map[string]func(*site){
		"health checks, then users": func(s *site) {
			s.quickCalls(60, time.Second)
			s.traffic(50, 20*time.Second, func(time.Duration) time.Duration {
				return 200*ms + time.Duration(s.rand.Int64N(int64(200*ms)))
			})
		},
		"a slow endpoint joins a quick one": func(s *site) {
			s.traffic(50, 10*time.Second, func(time.Duration) time.Duration { return 5 * ms })
			s.traffic(60, 20*time.Second, func(time.Duration) time.Duration { return s.mostly(5*ms, 1.0/6) })
		},
		"the share of slow calls grows smoothly": func(s *site) {
			s.traffic(50, time.Minute, func(since time.Duration) time.Duration { return s.mostly(2*ms, since.Minutes()) })
		},
		"quick calls, then slow clients": func(s *site) {
			s.quickCalls(100, 10*ms)
			s.burst(30, ms, 5*time.Second)
			s.quickCalls(100, 10*ms)
		},
		"quick calls, then reports": func(s *site) {
			s.quickCalls(100, 10*ms)
			s.burst(30, 2*time.Second, 0)
			s.quickCalls(100, 10*ms)
		},
		"reports each minute": func(s *site) {
			for range 2 {
				s.traffic(50, time.Minute, func(time.Duration) time.Duration { return 5 * ms })
				s.burst(20, 2*time.Second, 0)
			}
			s.traffic(50, 5*time.Second, func(time.Duration) time.Duration { return 5 * ms })
		},
	} {
		for seed := range uint64(3) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := newSite(t, seed)
					story(s)
					s.calls.Wait()
					counts := webtest.Status(s.box, "app").Outcomes
					if s.lost.Load() > 0 || s.extraOff.Load() > 0 || counts.Timeout > 0 {
						t.Errorf("%d calls were rejected, and %d saw the switch off: %+v", s.lost.Load(), s.extraOff.Load(), counts)
					}
				})
			})
		}
	}
}

func TestTheStarterFileShedsAnOverloadAndSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const latency = 50 * time.Millisecond
		s, workers := newSite(t, 1), make(chan struct{}, 20)
		defer s.calls.Wait()
		send := func(rate float64, lasting time.Duration) {
			for start := time.Now(); time.Since(start) < lasting; {
				s.calls.Go(func() {
					_ = s.box.Guard("app").Do(t.Context(), func(context.Context) error {
						workers <- struct{}{}
						time.Sleep(latency)
						<-workers
						return nil
					})
				})
				time.Sleep(time.Duration(s.rand.ExpFloat64() / rate * float64(time.Second)))
			}
		}
		wantState := func(state fusebox.State, evidence string) fusebox.BulkheadStatus {
			t.Helper()
			b := webtest.Status(s.box, "app").Bulkhead
			if b.State != state || !regexp.MustCompile(evidence).MatchString(b.Evidence) || (b.Max > 0) != b.Shedding {
				t.Fatalf("got %+v, want %s: %s", b, state, evidence)
			}
			return b
		}
		send(200, time.Second)
		wantState(fusebox.Unlimited, "^$")
		send(1200, 4*time.Second)
		limiting := wantState(fusebox.Limiting, `^latency fell from \d{3} to 50 ms when calls were held at [12]\d$`)
		send(100, 4*time.Second)
		s.calls.Wait()
		wantState(fusebox.Unlimited, "^calls have stopped reaching the limit$")

		events, err := s.box.Journal(t.Context(), "app", 10)
		webtest.Must(t, err)
		var story []string
		for _, e := range slices.Backward(events) {
			story = append(story, fmt.Sprint(e.Kind, " ", e.To, ": ", e.Cause))
		}
		want := "^bulkhead testing: latency rose from .*\nbulkhead limiting: " + limiting.Evidence + "\nbulkhead unlimited: .*$"
		if got := strings.Join(story, "\n"); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("the journal has:\n%s", got)
		}
	})
}
