package bulkhead

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

func TestOneEndpointThatHangsCostsTheOthersNothing(t *testing.T) {
	// The others take from 2 ms up to the slowest, and at most a third more by chance.
	for name, c := range map[string]struct{ deadline, timeout, quickest, slowest float64 }{
		"outlasts its callers":         {1, 0, 0.002, 0.1},
		"times out":                    {60, 10, 0.002, 0.1},
		"has patient callers":          {15, 0, 0.002, 0.1},
		"is not much slower than them": {0.5, 0, 0.2, 0.35},
		"is one of a mix":              {1, 0, 0.002, 0.7},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(48) {
				r := rand.New(rand.NewPCG(seed, 0))
				s := newSim(1, time.Second, seed)
				s.deploy(oneOf(r, 1, 1, 3), Config{Auto: true}, 0, 0)
				s.workers, s.deadline, s.timeout = math.MaxInt, c.deadline, c.timeout
				w, others, stuck := workload{length: 120}, between(r, 1, 100), between(r, 1, 100)
				w.offer(s, endpoint{latency: c.slowest, noise: "uniform", rate: others / 2})
				w.offer(s, endpoint{latency: between(r, c.quickest, c.slowest), noise: "uniform", rate: others / 2})
				s.run(20)
				w.offer(s, endpoint{latency: 20, rate: stuck})
				s.run(100)
				var refused float64
				for _, call := range s.calls {
					if call.work < 1 && !call.served && call.sent < s.span(115) {
						refused++
					}
				}
				atMost(t, fmt.Sprintf("seed %d: the calls lost of %.0f a second, beside %.0f", seed, others, stuck), refused, 0)
			}
		})
	}
}

func TestAnOverloadedDependencyStaysBusyBesideAnEndpointThatHangs(t *testing.T) {
	for seed := range uint64(6) {
		s := newSim(20, 50*time.Millisecond, seed)
		s.bypass = func() (float64, Outcome, bool) { return never, Succeeded, s.rand.Float64() < 0.2 }
		s.offer(critical, 0.3, 700, randomly)
		s.offer(low, 0.3, 100, randomly)
		s.run(100)
		s.offer(low, 2.7, 600, randomly)
		s.run(620)
		atLeast(t, "the share served of critical calls, of which a fifth hang", s.stats(critical, 350, 700).served, 0.77)
		atLeast(t, "the goodput", s.statsOf(everyCall, 350, 700).rate, 0.8)
	}
}
