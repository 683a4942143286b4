package bulkhead

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// shedsAfter overloads a dependency, then gives it all the workers it needs and another latency,
// and returns for how many seconds calls are still rejected.
func shedsAfter(c cell, slower float64, seed uint64) float64 {
	s := c.sim(seed)
	each := s.work
	change := 150 + 50*s.rand.Float64()
	end := change + 80*slower + s.millis(35_000)
	s.offer(critical, 0.3, end, randomly)
	s.offer(low, 2.7, end, randomly)
	s.run(change)
	s.workers, s.deadline = 1e6, 50*max(slower, 1)
	s.work = func() float64 { return slower * each() }
	s.serve()
	s.run(end)
	for _, call := range slices.Backward(s.calls) {
		if call.refused {
			return max(time.Duration(call.sent-s.span(change)).Seconds(), 0)
		}
	}
	return 0
}

func TestSheddingEndsSoonOnceTheDependencyHasRoomHoweverSlowItHasBecome(t *testing.T) {
	for _, c := range []cell{
		{instances: 1, workers: 1, latency: 20 * time.Millisecond},
		{instances: 1, workers: 20, latency: 200 * time.Millisecond, variant: mixedEndpoints},
		{instances: 3, workers: 20, latency: 100 * time.Millisecond, exponential: true},
		{instances: 3, workers: 20, latency: 2 * time.Second},
		{instances: 10, workers: 20, latency: 100 * time.Millisecond},
	} {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			c.skew = maxSkew
			for _, slower := range []float64{1, 1.12, 1.5, 3, 10} {
				longest := 0.0
				for seed := *fleetSeed; seed < *fleetSeed+*gridSeeds; seed++ {
					longest = max(longest, shedsAfter(c, slower, seed))
				}
				latency := slower * c.latency.Seconds()
				t.Logf("%v times slower: %.1f s, %.0f latencies", slower, longest, longest/latency)
				atMost(t, fmt.Sprint("the seconds of shedding at ", slower), longest, max(30, 50*latency))
			}
		})
	}
}

// besideGreedyTenant has five quiet tenants use 30% of the capacity, and then adds one that wants far more.
func besideGreedyTenant(s *sim, cfg Config, share, work float64) (quiet, greedy stats) {
	cfg.Max = s.size / len(s.fleet)
	s.deploy(len(s.fleet), cfg, s.rand.Int64N(1<<50), maxSkew)
	s.deadline, s.tenantWork = 200, map[string]float64{"greedy": work}
	for i := range 5 {
		s.tenant = fmt.Sprint(i)
		s.offer(0, 0.06, 700, randomly)
	}
	s.run(100)
	s.tenant = "greedy"
	s.offer(0, share, 600, randomly)
	s.run(800)
	const from = 350
	quiet = s.statsOf(func(c *call) bool { return c.tenant != "greedy" }, from, 700)
	greedy = s.statsOf(func(c *call) bool { return c.tenant == "greedy" }, from, 700)
	return quiet, greedy
}

func TestQuietTenantsAreServedBesideOneThirtyTimesSlower(t *testing.T) {
	for _, instances := range []int{1, 3, 10} {
		t.Run(fmt.Sprint(instances, " instances"), func(t *testing.T) {
			t.Parallel()
			served, used := 1.0, 1.0
			for seed := *fleetSeed; seed < *fleetSeed+*gridSeeds; seed++ {
				s := cell{instances: instances, workers: 20, latency: 20 * time.Millisecond}.sim(seed)
				quiet, greedy := besideGreedyTenant(s, Config{Auto: true, Fair: true}, 0.1, 30)
				served, used = min(served, quiet.served), min(used, 30*greedy.rate)
			}
			t.Logf("at worst %.4f of their calls are served, and the slow one uses %.2f of the capacity", served, used)
			atLeast(t, "the share of their calls served", served, 0.97)
		})
	}
}

// Whether a slow tenant is told from the others in time is partly chance, so this counts runs.
func TestASlowTenantRarelyHarmsTheOthersInAFleet(t *testing.T) {
	const runs = 40
	for _, instances := range []int{3, 10} {
		t.Run(fmt.Sprint(instances, " instances"), func(t *testing.T) {
			t.Parallel()
			var harmed float64
			for seed := *fleetSeed; seed < *fleetSeed+runs; seed++ {
				s := cell{instances: instances, workers: 20, latency: 20 * time.Millisecond}.sim(seed)
				if quiet, _ := besideGreedyTenant(s, Config{Auto: true, Fair: true}, 0.1, 30); quiet.served < 0.97 {
					harmed++
				}
			}
			atMost(t, "the share of runs that served under 97% of their calls", harmed/runs, 0.15)
		})
	}
}
