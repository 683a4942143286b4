package fusebox_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

func TestFailuresInARowOverAWholeWindowOpenABreakerWithFewCalls(t *testing.T) {
	for rule, want := range map[string]int{
		"{}": 6, "{window: 1s}": 5, "{window: 30s}": 16,
		"{min_calls: 20}": 100, "{failures: 9}": 100, "{consecutive: 9}": 9, "{window_calls: 9}": 9,
	} {
		story(t, "guards: {g: {timeout: 2s, breaker: "+rule+"}}", func(t *testing.T, r *rig) {
			must(t, r.Apply(r.Rules())) // filling in the defaults must not set min_calls
			if ran := passes(r.Guard("g"), 100, hang); ran != want {
				t.Errorf("%s: %d calls ran, want %d", rule, ran, want)
			}
		})
	}
}

func TestAShortBurstOrOneSuccessKeepsAQuietBreakerClosed(t *testing.T) {
	story(t, "guards: {g: {breaker: {}}}", func(t *testing.T, r *rig) {
		for range 5 {
			passes(r.Guard("g"), 15, fail)
			time.Sleep(time.Minute)
			passes(r.Guard("g"), 1, succeed)
		}
		if moves := r.moves(fusebox.KindBreaker); moves != "" {
			t.Errorf("it moved: %s", moves)
		}
	})
}

func TestABadReplicaIsTakenOutAtThreeCallsASecond(t *testing.T) {
	for name, bad := range map[string]func(context.Context) error{
		"dead": func(context.Context) error { return fusebox.Unsent(errDown) }, "failing": fail, "hanging": hang,
	} {
		story(t, "guards: {g: {timeout: 2s, breaker: {}}}", func(t *testing.T, r *rig) {
			p := r.NewPool("p", r.Guard("g"))
			p.SetReplicas([]string{"a", "b", "c"})
			for i := range 3 * 90 {
				time.Sleep(time.Second / 3)
				go func() {
					permit, err := p.AcquireFrom(context.Background(), from(i%7, fmt.Sprint("/items/", i)))
					must(t, err)
					if permit.Replica() == "b" {
						err = bad(permit.Context())
					}
					permit.Done(err)
				}()
			}
			time.Sleep(3 * time.Second)
			for _, replica := range r.Status().Pools[0].Replicas {
				if out := replica.Breaker.State != fusebox.Closed; out != (replica.Address == "b") {
					t.Errorf("%s: %+v", name, replica)
				}
			}
		})
	}
}

func TestACallPastItsTimeoutCountsThoughItNeverReturns(t *testing.T) {
	for _, by := range []string{"", ", by: host"} {
		story(t, "guards: {g: {timeout: 500ms, breaker: {consecutive: 2"+by+"}}}", func(t *testing.T, r *rig) {
			g, thaw := r.Guard("g").By("host", "db"), make(chan struct{})
			defer close(thaw)
			for range 2 {
				go passes(g, 1, func(context.Context) error { <-thaw; return nil })
			}
			time.Sleep(499 * time.Millisecond)
			if moves := r.moves(fusebox.KindBreaker); moves != "" {
				t.Fatalf("before the timeout it moved: %s", moves)
			}
			time.Sleep(101 * time.Millisecond)
			if err := g.Do(context.Background(), succeed); !errors.Is(err, fusebox.ErrOpen) {
				t.Fatalf("after the timeout: %v", err)
			}
			if e := r.seen(fusebox.KindBreaker)[0]; !strings.Contains(e.Error, "timed out after 500ms") {
				t.Errorf("the event is %+v", e)
			}
		})
	}
}

func TestAnOverdueCallCountsOnceAndOneThatIsPausedOrEstablishedNever(t *testing.T) {
	story(t, "guards: {g: {timeout: 500ms, breaker: {window: 1m}}}", func(t *testing.T, r *rig) {
		g := r.Guard("g")
		late, paused, established := acquire(t, g), acquire(t, g), acquire(t, g)
		paused.Pause()
		established.Established()
		time.Sleep(5 * time.Second)
		late.Done(errDown)
		if b := r.guard("g").Breaker; b.Calls != 2 || b.Failures != 1 {
			t.Errorf("%+v", b)
		}
		paused.Resume()
		time.Sleep(1100 * time.Millisecond)
		if b := r.guard("g").Breaker; b.Calls != 3 || b.Failures != 2 {
			t.Errorf("after the pause: %+v", b)
		}
		paused.Done(nil)
		established.Done(nil)
	})
}

func TestKeysWithFailuresOutlastHealthyOnes(t *testing.T) {
	const hosts, dead = 20_000, 1000
	for name, isDead := range map[string]func(int) bool{
		"spread": func(i int) bool { return i%(hosts/dead) == 0 }, "together": func(i int) bool { return i < dead },
	} {
		story(t, "guards: {g: {breaker: {by: host, consecutive: 3}}}", func(t *testing.T, r *rig) {
			for i := range 3 * hosts {
				outcome := succeed
				if isDead(i % hosts) {
					outcome = fail
				}
				passes(r.Guard("g").By("host", fmt.Sprint(i%hosts)), 1, outcome)
			}
			if open := r.guard("g").OpenKeyCount; open < dead*95/100 {
				t.Errorf("%s: %d are open", name, open)
			}
		})
	}
}
