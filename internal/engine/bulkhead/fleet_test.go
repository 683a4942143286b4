package bulkhead

import (
	"fmt"
	"testing"
	"time"
)

func everyCall(*call) bool { return true }

func TestAFleetThatSharesADependencyMeetsTheFloors(t *testing.T) {
	for _, c := range []cell{
		{instances: 3, workers: 20, latency: 5 * time.Millisecond, overload: 3},
		{instances: 10, workers: 20, latency: 20 * time.Millisecond, overload: 3},
		{instances: 10, workers: 20, latency: 2 * time.Second, exponential: true, overload: 3},
		{instances: 30, workers: 20, latency: 50 * time.Millisecond, overload: 10},
		{instances: 30, workers: 5, latency: 50 * time.Millisecond, exponential: true, overload: 3},
	} {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			c.skew = maxSkew
			f := c.run(1)
			atLeast(t, "the share of critical calls served", f.critical, 0.995)
			atMost(t, "their p99, as a multiple of the idle one", f.p99, 2.5)
			atLeast(t, "the share of capacity used", f.goodput, 0.85)
			atMost(t, "the share rejected off-peak", f.offPeakRejected, 0)
		})
	}
}

// Each instance's base must not creep up on the queue that the others keep.
func TestAFleetDoesNotDriftInALongOverload(t *testing.T) {
	for _, skew := range []time.Duration{maxSkew, time.Second} {
		s := cell{instances: 10, workers: 20, latency: 20 * time.Millisecond, skew: skew}.sim(1)
		s.offPeak(100)
		s.run(100)
		s.overload(1, 2000)
		s.run(20)
		s.wantCapacityFound(t, 1900, 2100, 1, 1)
	}
}

// fleets runs a scenario on fleets of several sizes that share 20 workers of 20 ms.
func fleets(t *testing.T, scenario func(t *testing.T, s *sim)) {
	t.Helper()
	fleetsOf(t, []int{1, 3, 10}, scenario)
}

func fleetsOf(t *testing.T, sizes []int, scenario func(t *testing.T, s *sim)) {
	t.Helper()
	for _, instances := range sizes {
		t.Run(fmt.Sprint(instances, " instances"), func(t *testing.T) {
			t.Parallel()
			scenario(t, cell{instances: instances, workers: 20, latency: 20 * time.Millisecond, skew: maxSkew}.sim(*fleetSeed))
		})
	}
}

func TestAFleetFollowsADependencyThatChangesSpeedUnderOverload(t *testing.T) {
	for _, latency := range []float64{0.5, 1.15, 1.4, 3} {
		t.Run(fmt.Sprint(latency), func(t *testing.T) {
			fleets(t, func(t *testing.T, s *sim) {
				t.Helper()
				s.offPeak(60)
				s.run(60)
				s.overload(1, 140)
				s.takes(latency)
				s.overload(1/latency, 300*latency)
				s.run(20)
				s.wantCapacityFound(t, 200+200*latency, 200+300*latency, 1/latency, latency)
			})
		})
	}
}

// 200 calls a second, whose latency steps from 20 ms to 300 ms.
func TestADependencyWithNoLimitThatTurnsMuchSlowerHasLittleShed(t *testing.T) {
	fleets(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.workers, s.deadline = 1e6, 500
		s.offer(critical, 0.05, 2000, randomly)
		s.offer(low, 0.15, 2000, randomly)
		s.run(500)
		s.takes(15)
		s.run(1600)
		atMost(t, "the share of critical calls refused", s.stats(critical, 0, 2000).refused, 0)
		atMost(t, "the calls refused", s.statsOf(everyCall, 0, 2000).refused*float64(len(s.calls)), 199)
		atMost(t, "the median at the end, in new latencies", s.stats(low, 1500, 2000).p50/15, 1.1)
	})
}

// One of two tenants always holds most of the slots, which alone is no sign of more load.
func TestADependencyThatTurnsSlowerForAllTenantsHasLittleShed(t *testing.T) {
	fleets(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.deploy(len(s.fleet), Config{Auto: true, Fair: true}, 0, maxSkew)
		s.workers, s.deadline = 1e6, 500
		for _, s.tenant = range []string{"a", "b"} {
			s.offer(0, 0.1, 2000, randomly)
		}
		s.run(500)
		s.takes(15)
		s.run(1600)
		atMost(t, "the calls refused", s.statsOf(everyCall, 0, 2000).refused*float64(len(s.calls)), 199)
	})
}

func TestALoadThatCreepsPastTheCapacityIsNotTakenForASlowerDependency(t *testing.T) {
	fleets(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.offer(critical, 0.3, 900, evenly)
		s.offer(low, 0.65, 900, evenly)
		s.run(100)
		s.offer(low, 0.08, 800, evenly)
		s.run(850)
		s.wantCapacityFound(t, 700, 900, 1, 1)
	})
}

func TestAFleetShedsNothingOnceASurgeIsOver(t *testing.T) {
	fleets(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.offPeak(60)
		s.run(60)
		s.overload(2, 140)
		s.offPeak(200)
		s.run(220)
		s.wantNothingShed(t, 240, 400)
	})
}

// The dependency still does the work of callers who have left, so a fleet that kept sending would never catch up.
func TestAFleetRecoversFromABacklogThatOutlastsItsCallers(t *testing.T) {
	fleets(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.deadline = 20
		s.offPeak(60)
		s.run(60)
		for range 40 * s.size {
			s.backlog = append(s.backlog, new(call))
		}
		s.offer(critical, 0.3, 400, randomly)
		s.offer(low, 2.7, 400, randomly)
		s.run(420)
		s.wantCapacityFound(t, 360, 460, 1, 1)
	})
}

func TestFirstCallsThatHappenToBeFastShedNothingOffPeak(t *testing.T) {
	for seed := range uint64(4) {
		s := cell{instances: 1, workers: 200, latency: 50 * time.Millisecond, exponential: true}.sim(seed)
		s.offer(critical, 0.3, 30, randomly)
		s.offer(low, 0.3, 30, randomly)
		s.run(60)
		atMost(t, "the share of calls refused", s.statsOf(everyCall, 0, 30).refused, 0)
	}
}

func TestAFleetThatWasLeftIdleAfterASurgeAdmitsABurst(t *testing.T) {
	s := cell{instances: 30, workers: 20, latency: 20 * time.Millisecond}.sim(1)
	s.offPeak(60)
	s.run(60)
	s.overload(2, 140)
	s.run(200)
	for _, in := range s.fleet {
		for i := range 2 {
			if _, ok := in.TryEnter(t.Context(), in.clock(), "", normal); !ok {
				t.Fatalf("call %d found no slot", i+1)
			}
		}
	}
}

func TestFastRejectionsAreReadAsOverload(t *testing.T) {
	fleets(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.rejects = true
		s.offer(critical, 0.3, 500, randomly)
		s.offer(low, 2.7, 500, randomly)
		s.run(500)
		s.offPeak(200)
		s.run(220)
		c := s.stats(critical, 100, 500)
		atLeast(t, "the share of critical calls served", c.served, 0.95)
		atLeast(t, "the share of capacity used", c.rate+s.stats(low, 100, 500).rate, 0.7)
		atMost(t, "the share of calls refused once it is over", s.statsOf(everyCall, 600, 700).refused, fewCallsCost(s))
	})
}

// fewCallsCost is the share of calls that may be shed needlessly. With two calls at once for each instance,
// there are so few to judge by that a mistaken trial, or the limit's return, can outlast their wait.
func fewCallsCost(s *sim) float64 {
	if s.size/len(s.fleet) <= 2 {
		return 0.02
	}
	return 0
}

func TestOneCallersRejectionsDoNotThrottleTheRest(t *testing.T) {
	for _, share := range []float64{0.06, 0.5, 3} {
		for _, priority := range []int{low, 0, critical} {
			t.Run(fmt.Sprint(share, " at priority ", priority), func(t *testing.T) {
				fleets(t, func(t *testing.T, s *sim) {
					t.Helper()
					s.overQuota = func(c *call) bool { return c.tenant == "noisy" }
					s.offer(0, 0.5, 300, randomly)
					s.tenant = "noisy"
					s.offer(priority, share, 300, randomly)
					s.run(350)
					rest := s.statsOf(func(c *call) bool { return c.tenant == "" }, 0, 300)
					atLeast(t, "the share of the others' calls served", rest.served, 1-fewCallsCost(s))
					atMost(t, "their median, in latencies", rest.p50, 1.1)
				})
			})
		}
	}
}

func TestAnOutageOfRejectionsLeavesTheLimitAlone(t *testing.T) {
	for _, share := range []float64{0.6, 1} {
		fleets(t, func(t *testing.T, s *sim) {
			t.Helper()
			s.offPeak(300)
			s.run(50)
			s.overQuota = func(*call) bool { return s.rand.Float64() < share }
			s.run(150)
			if absorbs, _ := s.b.Absorbs(s.fleet[0].clock()); absorbs {
				t.Error("the outage is hidden from the breaker")
			}
			s.overQuota = nil
			s.run(150)
			atMost(t, "the share of calls refused", s.statsOf(everyCall, 0, 300).refused, fewCallsCost(s))
		})
	}
}

func TestOneTenantCannotTakeTheSlotsFromTheOthers(t *testing.T) {
	for name, greedy := range map[string]struct{ share, work float64 }{"many calls": {3, 1}, "slow calls": {0.1, 30}} {
		for kind, cfg := range map[string]Config{"fixed": {Fair: true}, "auto": {Auto: true, Fair: true}} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				sizes := []int{1, 3, 10}
				if cfg.Auto && greedy.work > 1 {
					sizes = sizes[:1] // in a fleet that is not assured, as the manual says
				}
				fleetsOf(t, sizes, func(t *testing.T, s *sim) {
					t.Helper()
					others, its := besideGreedyTenant(s, cfg, greedy.share, greedy.work)
					atLeast(t, "the share of the others' calls served", others.served, 0.99)
					atLeast(t, "the share of capacity left to the one", its.rate*greedy.work, 0.5)
				})
			})
		}
	}
}
