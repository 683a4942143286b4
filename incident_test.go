package fusebox_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
)

func (r *rig) incidents() []fusebox.Incident {
	r.t.Helper()
	all, err := r.Incidents(r.t.Context())
	must(r.t, err)
	return all
}

// traffic makes ten calls a second through the guard "g".
func (r *rig) traffic(seconds int, healthy bool) {
	fn := fail
	if healthy {
		fn = succeed
	}
	for range 10 * seconds {
		passes(r.Guard("g"), 1, fn)
		time.Sleep(100 * time.Millisecond)
	}
}

// The binary wrote the sample. It saw an outage with a restart in it, and then a hang, and was stopped during a surge.
// It is never edited.
func TestStoredIncidentsOpenWholeAndGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS("testdata/incidents-v1")))
		time.Sleep(time.Until(time.Date(2027, 1, 2, 18, 14, 0, 0, time.UTC)))
		r := onDisk(t, dir, "{limits: {plan: {rate: 0/s}}, guards: {g: {limits: [plan]}}}")
		equal(t, r.Status().Incidents[0].Start.UTC().Format(time.TimeOnly), "18:12:57")
		r.traffic(2, true)
		time.Sleep(6 * time.Minute)
		var got string
		for _, in := range r.incidents() {
			got += fmt.Sprintln(in.ID, in.Name, in.State, in.Affected, in.End.Sub(in.Start), in.Instances, in.Keys)
		}
		equal(t, got, `ixucfeo3 plan outcome unknown 80 1m4.772s [vm-3ctdha web/1] [{header.X-Tenant acme 60}]
ffgg4inu search recovered 0 10.314s [vm-kfcyz4] []
k4j6xkij app recovered 83 35.209s [vm-kfcyz4] [{header.X-Tenant acme 55} {header.X-Tenant globex 28}]
`)
		outage := r.incidents()[2]
		equal(t, fmt.Sprintln(outage.Counts, outage.Effects, len(outage.States), len(outage.Chart.Points), outage.Error),
			"{6 0 38 0 0 0 45 0 0 0} [{guard front} {switch extras}] 5 52 HTTP 500 Internal Server Error\n")
		contains(t, outage.Actions[0].Text, "calling the bank")

		must(t, r.Close())
		time.Sleep(31 * 24 * time.Hour)
		equal(t, len(onDisk(t, dir, "guards: {g: {}}").incidents()), 0)
	})
}

func TestAnIncidentContinuesAfterACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, crashed := t.TempDir(), t.TempDir()
		r := onDisk(t, dir, "guards: {g: {}}")
		r.traffic(12, false)
		before := r.incidents()[0]
		synctest.Wait()
		must(t, os.CopyFS(crashed, os.DirFS(dir)))
		r = onDisk(t, crashed, "guards: {g: {}}")
		r.traffic(17, true)
		all := r.incidents()
		equal(t, len(all), 1)
		equal(t, all[0].ID+string(all[0].State), before.ID+"recovered")
		within(t, int(all[0].Affected), 70, 120)
	})
}

func TestATimelineKeepsTheStatesThatComeAgainAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		for range 2 {
			r := onDisk(t, dir, "guards: {g: {breaker: {min_calls: 30}}}")
			r.traffic(6, false)
			must(t, r.Close())
		}
		var states []fusebox.State
		for _, s := range onDisk(t, dir, "guards: {g: {}}").incidents()[0].States {
			states = append(states, s.State)
		}
		equal(t, fmt.Sprint(states), "[failing open failing open]")
	})
}

func TestASurgesCauseNamesWhoseCallsWereRejected(t *testing.T) {
	story(t, "{limits: {l: {rate: 2/s, by: user}}, guards: {g: {limits: [l]}}}", func(t *testing.T, r *rig) {
		for range 5 {
			passes(r.Guard("g").By("user", "bob"), 10, succeed)
			time.Sleep(time.Second)
		}
		_, why, _ := strings.Cut(r.incidents()[0].Cause, "; ")
		equal(t, why, `all from user "bob", over the rate of 2/s`)
	})
}

func TestReplicasHaveTheirOwnIncidentsUnlessAllFail(t *testing.T) {
	for down, want := range map[string]string{"a": "replica p a", "abc": "guard p "} {
		story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
			pool := r.NewPool("p", fusebox.Guard{})
			pool.SetReplicas([]string{"a", "b", "c"})
			for i := range 3000 {
				_ = pool.Do(t.Context(), func(ctx context.Context, replica string) error {
					if 500 < i && i < 1500 && strings.Contains(down, replica) {
						return fail(ctx)
					}
					return nil
				})
				time.Sleep(30 * time.Millisecond)
			}
			all := r.incidents()
			if len(all) != 1 {
				t.Fatalf("with %s down: %+v", down, all)
			}
			equal(t, fmt.Sprintf("%s %s %s", all[0].Kind, all[0].Name, all[0].Replica), want)
			equal(t, all[0].State, fusebox.Recovered)
		})
	}
}

func TestDrillsAndWrongPasswordsAreNotCritical(t *testing.T) {
	const logins = "{limits: {l: {rate: 1000/s, charge_on: [failure]}}, guards: {g: {limits: [l]}}}"
	for yaml, want := range map[string]fusebox.Severity{
		"guards: {g: {}}": fusebox.SeverityCritical, logins: fusebox.SeverityWarning,
	} {
		story(t, yaml, func(t *testing.T, r *rig) {
			r.traffic(5, false)
			equal(t, r.incidents()[0].Severity, want)
		})
	}
	story(t, "guards: {g: {breaker: {}}}", func(t *testing.T, r *rig) {
		r.hold(fusebox.Override{Kind: fusebox.KindFault, Name: "g"})
		r.traffic(5, true)
		equal(t, r.incidents()[0].Severity, fusebox.SeverityWarning)
	})
}

func TestAnOutageOfTenThousandGuardsStaysWithinItsBounds(t *testing.T) {
	heap := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc >> 20)
	}
	synctest.Test(t, func(t *testing.T) {
		const guards, seconds = 10_000, 12
		dir := t.TempDir()
		r := onDisk(t, dir, "guards: {g: {}}")
		many := fusebox.Rules{Guards: map[string]fusebox.Policy{}}
		for i := range guards {
			many.Guards[fmt.Sprint(i)] = fusebox.Policy{}
		}
		must(t, r.Apply(many))
		before := heap()
		for range seconds {
			for name := range many.Guards {
				passes(r.Guard(name), 1, fail)
			}
			time.Sleep(time.Second)
		}
		equal(t, len(r.Status().Incidents), guards)
		equal(t, len(r.incidents()), 1000)
		grown := heap() - before
		t.Logf("the heap grew by %d MB", grown)
		within(t, grown, 0, 30)
		within(t, storedLines(t, dir), 1000, 200*seconds)
	})
}

func TestAnOutageAfterAnIdleHourBeginsWithItsOwnFirstCall(t *testing.T) {
	story(t, "guards: {g: {breaker: {}}}", func(t *testing.T, r *rig) {
		r.traffic(5, false)
		time.Sleep(time.Hour)
		again := time.Now()
		r.traffic(5, false)
		all := r.incidents()
		equal(t, len(all), 2)
		equal(t, all[0].Start.Sub(again), 0)
		equal(t, all[1].State, fusebox.OutcomeUnknown)
	})
}

func TestAnOutageThatProbesKeepFindingGoesOnWithoutCalls(t *testing.T) {
	story(t, "guards: {g: {breaker: {}}}", func(t *testing.T, r *rig) {
		r.Guard("g").SetProbe(fail)
		r.traffic(5, false)
		time.Sleep(20 * time.Minute)
		in := r.incidents()[0]
		equal(t, in.State, fusebox.Open)
		equal(t, time.Since(in.LastBad), 0)
	})
}

func TestStuckCallsCountAsAffectedUntilTheyReturn(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		r.traffic(20, true)
		for range 200 {
			go passes(r.Guard("g"), 1, func(context.Context) error {
				time.Sleep(45500 * time.Millisecond)
				return nil
			})
		}
		time.Sleep(20 * time.Second)
		in := r.incidents()[0]
		equal(t, fmt.Sprint(in.Affected, in.Counts.Stuck, in.Counts.Slow), "200 200 0")
		r.traffic(60, true)
		in = r.incidents()[0]
		equal(t, in.States[len(in.States)-1].Time.After(in.End), false)
		equal(t, fmt.Sprint(in.Affected, in.Counts.Stuck, in.Counts.Slow), "0 0 200")
	})
}

// A few long calls are usual here, so only the hang tells that these were late.
func TestTheCallsOfAHangCountAsSlowThoughSomeCallsAlwaysTakeLonger(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		start := func(calls int, takes time.Duration) {
			for range calls {
				go passes(r.Guard("g"), 1, func(context.Context) error {
					time.Sleep(takes)
					return nil
				})
			}
		}
		for range 12 {
			r.traffic(10, true)
			start(1, 40*time.Second)
		}
		r.traffic(70, true)
		equal(t, len(r.incidents()), 0)
		start(200, 20500*time.Millisecond)
		time.Sleep(20 * time.Second)
		equal(t, r.incidents()[0].Counts.Stuck, 200)
		r.traffic(60, true)
		equal(t, r.incidents()[0].Counts.Slow, 200)
	})
}

func storedLines(t *testing.T, dir string) int {
	t.Helper()
	synctest.Wait()
	stored, err := os.ReadFile(filepath.Join(dir, "incidents.v1.jsonl"))
	must(t, err)
	return strings.Count(string(stored), "\n")
}

func TestAnIncidentIsSavedOnlyWhileItChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		reader := onDisk(t, dir, "guards: {g: {}}")
		r := onDisk(t, dir, "guards: {g: {breaker: {}}}")
		r.traffic(5, false)
		time.Sleep(20 * time.Second)
		before := storedLines(t, dir)
		time.Sleep(4 * time.Minute)
		equal(t, storedLines(t, dir), before)
		equal(t, reader.incidents()[0].State, fusebox.Open) // and not taken for that of a process that has stopped
		r.traffic(1, false)
		time.Sleep(5 * time.Second)
		equal(t, reader.incidents()[0].Affected, 60)
	})
}

func TestARestartedProcessIsOneInstanceAndTwoAtOnceAreTwo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		unnamed := func() *rig {
			store, err := diskstore.Open(dir)
			must(t, err)
			return newRig(t, "guards: {g: {}}", fusebox.Options{Store: store})
		}
		first := unnamed()
		first.traffic(3, false)
		must(t, first.Close())
		second := unnamed()
		second.traffic(3, false)
		equal(t, fmt.Sprint(second.incidents()[0].Instances), "["+second.Status().Instance+"]")
		third := unnamed()
		third.traffic(3, false)
		second.traffic(6, false)
		equal(t, len(third.incidents()[0].Instances), 2)
	})
}

func TestTheRecordHasTheLastThousandIncidents(t *testing.T) {
	withAndWithoutAStore(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		many := fusebox.Rules{Guards: map[string]fusebox.Policy{}}
		for i := range 600 {
			many.Guards[fmt.Sprint(i)] = fusebox.Policy{}
		}
		must(t, r.Apply(many))
		for range 2 {
			for name := range many.Guards {
				passes(r.Guard(name), 3, fail)
			}
			time.Sleep(2 * time.Second)
			for name := range many.Guards {
				passes(r.Guard(name), 100, succeed)
			}
			time.Sleep(time.Minute)
		}
		all := r.incidents()
		equal(t, len(all), 1000)
		equal(t, all[0].Start, all[599].Start)
		equal(t, all[599].Start.Sub(all[600].Start), 62*time.Second)
		must(t, r.Close()) // or its store would poll all month
		time.Sleep(29 * 24 * time.Hour)
		equal(t, len(r.incidents()), 1000)
		time.Sleep(24 * time.Hour)
		equal(t, len(r.incidents()), 0)
	})
}

func TestAQuotaThatRunsOutSlowlyHasAnIncidentFromItsFirstRejection(t *testing.T) {
	story(t, "{limits: {l: {rate: 300/day}}, guards: {g: {limits: [l]}}}", func(t *testing.T, r *rig) {
		r.traffic(30, true)
		first := time.Now()
		r.traffic(12, true)
		in := r.incidents()[0]
		equal(t, fmt.Sprint(in.Start.Sub(first), in.Affected, in.Counts.Success), "0s 120 0")
	})
}

func TestAFewRejectionsAtTheEndOfABurstAreNoIncident(t *testing.T) {
	story(t, "{limits: {l: {rate: 100/min}}, guards: {g: {limits: [l]}}}", func(t *testing.T, r *rig) {
		time.Sleep(time.Hour)
		passes(r.Guard("g"), 105, succeed)
		time.Sleep(time.Hour)
		equal(t, len(r.incidents()), 0)
	})
}

func TestADrillIsNotCriticalOnceItHasEndedUnlessTheTroubleGoesOn(t *testing.T) {
	for _, delay := range []time.Duration{0, 20 * time.Second} {
		story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
			r.traffic(15, true)
			r.hold(fusebox.Override{Kind: fusebox.KindFault, Name: "g", Delay: delay, Until: time.Now().Add(10 * time.Second)})
			for range 100 {
				go passes(r.Guard("g"), 1, succeed)
				time.Sleep(100 * time.Millisecond)
			}
			time.Sleep(delay + time.Second)
			r.traffic(5, true)
			in := r.incidents()[0]
			equal(t, in.Severity, fusebox.SeverityWarning)
			contains(t, in.Worst().Cause, "during a drill")
			r.traffic(5, false)
			equal(t, r.incidents()[0].Severity, fusebox.SeverityCritical)
		})
	}
}

func TestABreakerThatWasHeldOpenLeavesNoIncident(t *testing.T) {
	story(t, "guards: {g: {breaker: {}}}", func(t *testing.T, r *rig) {
		r.traffic(2, true)
		betweenLooks := time.Now().Add(2500 * time.Millisecond)
		r.hold(fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", State: fusebox.Open, Until: betweenLooks})
		r.traffic(5, true)
		equal(t, len(r.incidents()), 0)
	})
}

func TestHoldingAnOpenBreakerOpenKeepsWhyItOpened(t *testing.T) {
	story(t, "guards: {g: {breaker: {}}}", func(t *testing.T, r *rig) {
		r.traffic(4, false)
		r.hold(fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", State: fusebox.Open, Until: time.Now().Add(time.Hour)})
		r.traffic(4, false)
		in := r.incidents()[0]
		contains(t, in.Worst().Cause, "20 of 20 calls")
		contains(t, in.Cause, "held open by an override")
		contains(t, in.Actions[0].Text, "held open by an override")
	})
}

func TestOneLongCallAndTwoThatHaveJustBegunAreNoHang(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		call := func(takes time.Duration) {
			passes(r.Guard("g"), 1, func(context.Context) error { time.Sleep(takes); return nil })
		}
		for range 30 {
			call(2 * time.Second)
		}
		for _, others := range []struct {
			take      time.Duration
			incidents int
		}{{2 * time.Second, 0}, {time.Minute, 1}} {
			go call(6*time.Second + others.take)
			time.Sleep(6 * time.Second)
			go call(others.take)
			go call(others.take)
			time.Sleep(4 * time.Second)
			equal(t, len(r.incidents()), others.incidents)
		}
		time.Sleep(time.Minute)
	})
}

func TestTroubleNearItsThresholdIsOneIncidentButDoesNotProlongAnOutage(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		failOneIn := func(n, seconds int) {
			for i := range 10 * seconds {
				fn := succeed
				if i%n == 0 {
					fn = fail
				}
				passes(r.Guard("g"), 1, fn)
				if open := r.Status().Incidents; len(open) > 0 && open[0].State == fusebox.NoCalls {
					t.Fatalf("amid calls: %+v", open[0])
				}
				time.Sleep(100 * time.Millisecond)
			}
		}
		for range 3 {
			failOneIn(15, 30)
			failOneIn(30, 60)
		}
		r.traffic(60, true)
		equal(t, len(r.incidents()), 1)
		equal(t, r.incidents()[0].Affected, 120)

		r.traffic(20, false)
		failOneIn(30, 60)
		equal(t, r.incidents()[0].State, fusebox.Recovered)
	})
}

func TestTwoFailuresInARowAmongFewCallsAreNotCritical(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		for _, outcome := range "...x....x....x....xx.." {
			fn := succeed
			if outcome == 'x' {
				fn = fail
			}
			passes(r.Guard("g"), 1, fn)
			time.Sleep(5 * time.Second)
		}
		equal(t, r.incidents()[0].Severity, fusebox.SeverityWarning)
	})
}
