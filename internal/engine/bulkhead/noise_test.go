package bulkhead

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"
)

// busyMachines are the ways in which a machine that is short of CPU delays calls, however few are in flight.
// Their times are in milliseconds.
func busyMachines() map[string]func(*sim) {
	pauses := func(every, lasting float64) func(*sim) {
		return func(s *sim) { s.pauseNowAndThen(s.millis(every), s.millis(lasting)) }
	}
	spells := func(lasting, delay float64) func(*sim) {
		return func(s *sim) { s.delayNowAndThen(s.millis(lasting), s.millis(delay)) }
	}
	return map[string]func(*sim){
		"rare long pauses":   pauses(400, 100),
		"frequent pauses":    pauses(20, 8),
		"mostly paused":      pauses(5, 6),
		"short noisy spells": spells(30, 3),
		"long noisy spells":  spells(400, 8),
		"pauses and spells":  func(s *sim) { pauses(100, 40)(s); spells(100, 4)(s) },
	}
}

func (s *sim) millis(n float64) float64 { return n * float64(time.Millisecond) / float64(s.unit) }

// delayNowAndThen alternates quiet spells with spells in which each call waits for a CPU.
func (s *sim) delayNowAndThen(lasting, delay float64) {
	quiet := s.work
	s.after(s.span(lasting*s.rand.ExpFloat64()), func() {
		s.work = func() float64 { return quiet() + delay*s.rand.ExpFloat64() }
		s.after(s.span(lasting*s.rand.ExpFloat64()), func() {
			s.work = quiet
			s.delayNowAndThen(lasting, delay)
		})
	})
}

// withRoom simulates a dependency with no limit to its capacity, and callers who wait.
func withRoom(latency time.Duration, seed uint64) *sim {
	s := newSim(1, latency, seed)
	s.workers, s.deadline = 1e6, s.millis(10_000)
	s.work = func() float64 { return 0.8 + 0.4*s.rand.Float64() }
	return s
}

func TestABusyMachineShedsNothingFromAFastDependencyWithRoom(t *testing.T) {
	const seconds = 2
	for machine, disturb := range busyMachines() {
		for traffic, offer := range map[string]func(s *sim, units float64){
			"10 callers":     func(s *sim, units float64) { s.loop(10, units) },
			"30 callers":     func(s *sim, units float64) { s.loop(30, units) },
			"200 a second":   func(s *sim, units float64) { s.offer(0, 0.2/s.millis(1), units, randomly) },
			"3,000 a second": func(s *sim, units float64) { s.offer(0, 3/s.millis(1), units, randomly) },
		} {
			t.Run(machine+"/"+traffic, func(t *testing.T) {
				t.Parallel()
				for _, latency := range []time.Duration{300 * time.Microsecond, 2 * time.Millisecond} {
					for seed := *fleetSeed; seed < *fleetSeed+2; seed++ {
						s := withRoom(latency, seed)
						disturb(s)
						end := s.millis(1000 * seconds)
						offer(s, end)
						s.run(end + s.millis(2000))
						all := s.statsOf(everyCall, 0, end)
						if all.refused > 0 {
							t.Errorf("%v, seed %d: %.2f%% of calls are shed", latency, seed, 100*all.refused)
						}
					}
				}
			})
		}
	}
}

func TestPausesAreNotTakenForAQueueHoweverLongTheyGoOn(t *testing.T) {
	for seed := *fleetSeed; seed < *fleetSeed+6; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			s := withRoom(2*time.Millisecond, seed)
			busyMachines()["mostly paused"](s)
			end := s.millis(15_000)
			s.offer(0, 3/s.millis(1), end, randomly)
			s.run(end + s.millis(2000))
			atMost(t, "the share shed", s.statsOf(everyCall, 0, end).refused, 0)
		})
	}
}

func TestAMachineThatTurnsBusyShedsNothingOfTheUsualTraffic(t *testing.T) {
	for machine, disturb := range busyMachines() {
		t.Run(machine, func(t *testing.T) {
			t.Parallel()
			for _, latency := range []time.Duration{6 * time.Millisecond, 20 * time.Millisecond} {
				for seed := *fleetSeed; seed < *fleetSeed+2; seed++ {
					s := withRoom(latency, seed)
					end := s.millis(6000)
					s.offer(0, 2/s.millis(1), end, randomly)
					s.run(s.millis(1000))
					disturb(s)
					s.run(end)
					atMost(t, fmt.Sprint("the share shed at ", latency), s.statsOf(everyCall, 0, end).refused, 0)
				}
			}
		})
	}
}

func TestOverloadIsStillFoundOnABusyMachine(t *testing.T) {
	for _, latency := range []time.Duration{time.Millisecond, 20 * time.Millisecond} {
		for seed := range uint64(3) {
			s := newSim(8, latency, seed)
			s.takes(1)
			s.deadline = s.millis(1000)
			s.pauseNowAndThen(s.millis(100), s.millis(5))
			s.offPeak(s.millis(500))
			s.run(s.millis(500))
			s.overload(1, s.millis(5000))
			s.run(s.deadline)
			c := s.stats(critical, s.millis(2500), s.millis(5500))
			atLeast(t, "the share of critical calls served", c.served, 0.999)
			atMost(t, "their median, less the longest pause, in latencies", c.p50-s.millis(10), 2)
			atLeast(t, "the share of capacity used", c.rate+s.stats(low, s.millis(2500), s.millis(5500)).rate, 0.85)
		}
	}
}

func TestLostCapacityIsFoundWithNoMoreCallsThanUsual(t *testing.T) {
	for _, latency := range []time.Duration{time.Millisecond, 20 * time.Millisecond, 2 * time.Second} {
		s := newSim(20, latency, 1)
		s.takes(1)
		found := 300 + s.millis(2500)
		s.offer(critical, 0.1, found+100, randomly)
		s.offer(low, 0.7, found+100, randomly)
		s.run(100)
		s.workers /= 2
		s.run(found + s.deadline)
		s.wantCapacityFound(t, found, found+100, 0.5, 1)
	}
}

func TestCallersWhoLeaveNowAndThenDoNotMakeALongLineShed(t *testing.T) {
	s := newSim(1, 10*time.Millisecond, 1)
	s.deploy(1, Config{Max: 1, Fair: true}, 0, 0)
	s.loop(5, 1000)
	for range 2 * toleratedLosses {
		s.run(2 * forgivenAfter)
		s.giveUp(s.calls[len(s.calls)-1], context.Canceled)
	}
	s.run(1000)
	atMost(t, "the calls refused", math.Round(s.statsOf(everyCall, 0, 1000).refused*float64(len(s.calls))), 2*toleratedLosses)
}
