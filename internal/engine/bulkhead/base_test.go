package bulkhead

import (
	"fmt"
	"math"
	"testing"
	"time"
)

// overloadedAndFairlyEven returns 10 workers, whose latency varies by 30%, after 60 latencies of overload.
// Calls at 40% of the capacity go on for 600 latencies more.
func overloadedAndFairlyEven(seed uint64) *sim {
	const spread = 0.3
	s := cell{instances: 1, workers: 10, latency: 100 * time.Millisecond, skew: maxSkew}.sim(seed)
	s.work = func() float64 { return math.Exp(spread*s.rand.NormFloat64() - spread*spread/2) }
	s.offer(low, 0.4, 710, randomly)
	s.run(50)
	s.offer(low, 2.6, 60, randomly)
	s.run(60)
	return s
}

func TestADependencyThatTurnsALittleSlowerIsNotStarvedAfterASurge(t *testing.T) {
	for seed := *fleetSeed; seed < *fleetSeed+20; seed++ {
		s := overloadedAndFairlyEven(seed)
		before := s.work
		s.work = func() float64 { return 1.25 * before() }
		s.offer(low, 2.6, 100, randomly)
		s.run(700)
		atMost(t, fmt.Sprint("seed ", seed, ": the share shed from 30 s after it turned slower"), s.statsOf(everyCall, 410, 710).refused, 0)
	}
}

func TestAQuickDependencyThatTurnsALittleSlowerKeepsWorkingThroughASurge(t *testing.T) {
	const seeds, slower = 8, 1.25
	var used, raised float64
	for seed := *fleetSeed; seed < *fleetSeed+seeds; seed++ {
		s := cell{instances: 1, workers: 4, latency: 8 * time.Millisecond}.sim(seed)
		s.deadline = s.millis(60_000)
		factor := 1.0
		s.work = func() float64 { return factor * max(1+0.3*s.rand.NormFloat64(), 0.1) }
		s.offer(low, 0.3, s.millis(30_000), randomly)
		s.run(s.millis(5000))
		s.offer(low, 2.6, s.millis(25_000), randomly)
		s.run(s.millis(5000))
		factor = slower
		s.run(s.millis(2 * evenProofLasts.Seconds() * 1000))
		if s.b.auto.steering.base.mean > (1+noticeable)*float64(s.unit) {
			raised += 1.0 / seeds
		}
		s.run(s.millis(80_000))
		calls := s.statsOf(everyCall, s.millis(14_000), s.millis(22_000))
		used += calls.rate * slower / seeds
		atMost(t, fmt.Sprint("seed ", seed, ": the p99, in seconds"), calls.p99/s.millis(1000), 5)
	}
	atLeast(t, "the share of runs with a new base after twice the proof's time", raised, 0.5)
	atLeast(t, "the share of capacity used, from 4 s after it turned slower", used, 0.85)
}

func TestABaseOfCallsThatWereQuickByChanceIsPutRight(t *testing.T) {
	const seeds, calls = 20, 24
	var used float64
	for seed := *fleetSeed; seed < *fleetSeed+seeds; seed++ {
		s := overloadedAndFairlyEven(seed)
		var lucky sample
		for i := range calls {
			lucky.add(timing{kind: kind{class: anyClass}, latency: float64(s.unit) * (0.72 + 0.2*float64(i)/calls)})
		}
		s.b.auto.steering.rebase(lucky, 0)
		s.offer(low, 2.6, 200, randomly)
		s.run(250)
		used += s.statsOf(everyCall, 160, 310).rate / seeds
	}
	atLeast(t, "the share of capacity used", used, 0.9)
}

func TestALullCutsTheLimitOfAServiceBehindOthersOnlyAsFarAsItsLatencyWarrants(t *testing.T) {
	for behind, want := range map[bool]float64{false: 3 / 1.05, true: 11 / 1.1 / 1.05} {
		s := &New(Config{Auto: true, Behind: behind}, func() int64 { return 0 }).auto.steering
		s.limit, s.window.inFlight = 11, 3
		if s.cut(0.05); math.Abs(s.limit-want) > 1e-9 {
			t.Errorf("behind others: %v: the limit is %.2f, want %.2f", behind, s.limit, want)
		}
	}
}
