package bulkhead

import (
	"fmt"
	"math"
	"testing"
	"time"
)

type scale struct {
	size int
	unit time.Duration
}

// atEveryScale runs one scenario on small and large dependencies, both fast and slow.
func atEveryScale(t *testing.T, scenario func(t *testing.T, s *sim), more ...scale) {
	t.Helper()
	scales := []scale{{4, time.Millisecond}, {4, 2 * time.Second}, {20, 50 * time.Millisecond}, {60, time.Millisecond}, {500, 2 * time.Second}}
	for _, sc := range append(scales, more...) {
		t.Run(fmt.Sprintf("%d at once, %v", sc.size, sc.unit), func(t *testing.T) {
			t.Parallel()
			s := newSim(sc.size, sc.unit, 1)
			s.takes(1)
			scenario(t, s)
		})
	}
}

func moreScales() []scale {
	return []scale{{8, 200 * time.Millisecond}, {20, 2 * time.Second}, {100, 10 * time.Millisecond}, {500, time.Millisecond}}
}

func atLeast(t *testing.T, what string, got, want float64) {
	t.Helper()
	if !(got >= want) {
		t.Errorf("%s is %.3f, want at least %.3f", what, got, want)
	}
}

func atMost(t *testing.T, what string, got, want float64) {
	t.Helper()
	if !(got <= want) {
		t.Errorf("%s is %.3f, want at most %.3f", what, got, want)
	}
}

// takes makes each call's work take about so long.
func (s *sim) takes(units float64) {
	s.work = func() float64 { return units * (0.99 + 0.02*s.rand.Float64()) }
}

func (s *sim) offPeak(units float64) {
	s.offer(critical, 0.05, units, randomly)
	s.offer(low, 0.625, units, randomly)
}

// overload offers half as much again as the capacity, which is a share of the usual one,
// runs for the given time and lets the last calls end.
func (s *sim) overload(capacity, units float64) {
	s.offer(critical, 0.3*capacity, units, evenly)
	s.offer(low, 1.2*capacity, units, evenly)
	s.run(units)
}

// wantCapacityFound checks that nearly all of the capacity was used, with little queueing for critical calls.
func (s *sim) wantCapacityFound(t *testing.T, from, until, capacity, latency float64) {
	t.Helper()
	c, l := s.stats(critical, from, until), s.stats(low, from, until)
	atLeast(t, "the share of critical calls served", c.served, 0.99)
	atMost(t, "their median, in latencies", c.p50/latency, 2)
	atLeast(t, "the share of capacity used", (c.rate+l.rate)/capacity, 0.9)
}

func (s *sim) wantNothingShed(t *testing.T, from, until float64) {
	t.Helper()
	atMost(t, "the share of critical calls refused", s.stats(critical, from, until).refused, 0.01)
	atMost(t, "the share of low calls refused", s.stats(low, from, until).refused, 0.01)
}

// At 20 workers and 50 ms: of 300 critical and 900 low calls a second, from 2 s to 10 s,
// 297 critical ones are served with a p99 under 100 ms, and 75 low ones.
func TestAutoServesCriticalCallsFromAColdStartIntoThreefoldOverload(t *testing.T) {
	atEveryScale(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.offer(critical, 0.75, 200, evenly)
		s.offer(low, 2.25, 200, evenly)
		s.run(220)
		c := s.stats(critical, 40, 200)
		atLeast(t, "the share of critical calls served", c.served, 0.99)
		atMost(t, "their p99, in latencies", c.p99, 2)
		atLeast(t, "low calls served, as a share of capacity", s.stats(low, 40, 200).rate, 75.0/400)
	}, moreScales()...)
}

func TestAutoMeetsTheSameMarksWithRandomArrivals(t *testing.T) {
	for seed := range uint64(5) {
		s := newSim(20, 50*time.Millisecond, seed)
		s.takes(1)
		s.offer(critical, 0.75, 200, randomly)
		s.offer(low, 2.25, 200, randomly)
		s.run(220)
		c := s.stats(critical, 60, 200)
		atLeast(t, "the share of critical calls served", c.served, 0.99)
		atMost(t, "their p99, in latencies", c.p99, 2)
		atLeast(t, "low calls served, as a share of capacity", s.stats(low, 60, 200).rate, 75.0/400)
	}
}

func TestAutoShedsNothingOffPeakEvenFromAColdStart(t *testing.T) {
	atEveryScale(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.offPeak(100)
		s.run(120)
		atLeast(t, "the share of critical calls served", s.stats(critical, 0, 100).served, 1)
		atLeast(t, "the share of low calls served", s.stats(low, 0, 100).served, 1)
	}, moreScales()...)
}

func TestAutoFollowsASurgeAndItsEnd(t *testing.T) {
	atEveryScale(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.offPeak(30)
		s.run(30)
		s.overload(1, 90)
		s.offPeak(40)
		s.run(60)
		s.wantCapacityFound(t, 80, 120, 1, 1)
		s.wantNothingShed(t, 130, 160)
	})
}

func TestAutoShedsNothingWhenADependencyWithRoomBecomesSlowerForGood(t *testing.T) {
	atEveryScale(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.deadline = 60
		s.offPeak(200)
		s.run(30)
		s.takes(3)
		s.workers *= 3
		s.run(230)
		s.wantNothingShed(t, 30, 200)
		atMost(t, "the median at the end, in new latencies", s.stats(low, 170, 200).p50/3, 1.5)
	})
}

func TestAutoFollowsADependencyThatChangesSpeedUnderOverload(t *testing.T) {
	for name, latency := range map[string]float64{"slower": 2, "faster": 0.5} {
		t.Run(name, func(t *testing.T) {
			atEveryScale(t, func(t *testing.T, s *sim) {
				t.Helper()
				s.overload(1, 50)
				s.takes(latency)
				s.overload(1/latency, 100*latency)
				s.run(20)
				s.wantCapacityFound(t, 50+60*latency, 50+100*latency, 1/latency, latency)
			})
		})
	}
}

func TestAutoFollowsCapacityThatHalvesAndReturns(t *testing.T) {
	atEveryScale(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.overload(1, 50)
		s.workers /= 2
		s.overload(0.5, 90)
		s.workers *= 2
		s.overload(1, 80)
		s.run(20)
		s.wantCapacityFound(t, 100, 140, 0.5, 1)
		s.wantCapacityFound(t, 185, 220, 1, 1)
	})
}

func TestAutoFindsTheBaseOfADependencyThatHadAQueueFromTheStart(t *testing.T) {
	atEveryScale(t, func(t *testing.T, s *sim) {
		t.Helper()
		for range 3 * s.size {
			s.backlog = append(s.backlog, new(call))
		}
		s.serve()
		s.overload(1, 200)
		s.run(20)
		s.wantCapacityFound(t, 160, 200, 1, 1)
	})
}

func TestAutoDoesNotTakePausesForLostCapacity(t *testing.T) {
	atEveryScale(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.pauseNowAndThen(20, 1)
		s.overload(1, 140)
		s.run(20)
		c := s.stats(critical, 40, 140)
		atLeast(t, "the share of critical calls served", c.served, 0.99)
		atLeast(t, "the share of capacity used", c.rate+s.stats(low, 40, 140).rate, 0.85) // no slot turns over in a pause
	})
}

// Each has a mean of about 1.
func unevenWork() map[string]func(s *sim) float64 {
	return map[string]func(*sim) float64{
		"noisy":       func(s *sim) float64 { return math.Exp(0.3*s.rand.NormFloat64() - 0.045) },
		"exponential": func(s *sim) float64 { return s.rand.ExpFloat64() },
		"heavy tail":  func(s *sim) float64 { return min(math.Pow(1-s.rand.Float64(), -1/2.0)/2, 30) },
		"fast and slow endpoints": func(s *sim) float64 {
			if s.rand.Float64() < 0.2 {
				return 4.2
			}
			return 0.2
		},
	}
}

// The more latency varies, the more calls it takes to learn, so a small dependency takes longer.
func (s *sim) longEnough() float64 { return max(120, 8000/float64(s.size)) }

func TestAutoCopesWithUnevenLatencyUnderOverload(t *testing.T) {
	for name, work := range unevenWork() {
		t.Run(name, func(t *testing.T) {
			atEveryScale(t, func(t *testing.T, s *sim) {
				t.Helper()
				s.work, s.deadline = func() float64 { return work(s) }, 40
				end := s.longEnough()
				s.overload(1, end)
				s.run(40)
				c := s.stats(critical, end/2, end)
				atLeast(t, "the share of critical calls served", c.served, 0.99)
				atMost(t, "their median, in mean latencies", c.p50, 3)
				atLeast(t, "the share of capacity used", c.rate+s.stats(low, end/2, end).rate, 0.75) // a probe may fill much of this span
			})
		})
	}
}

func TestAutoDoesNotTakeUnevenLatencyForOverload(t *testing.T) {
	for name, work := range unevenWork() {
		t.Run(name, func(t *testing.T) {
			atEveryScale(t, func(t *testing.T, s *sim) {
				t.Helper()
				s.work, s.deadline = func() float64 { return work(s) }, 40
				end := s.longEnough()
				s.offPeak(end)
				s.run(end + 40)
				s.wantNothingShed(t, 0, end)
			})
		})
	}
}

func TestAutoIsNotMisledByCallsThatFailFast(t *testing.T) {
	atEveryScale(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.bypass = func() (float64, Outcome, bool) { return 0.01, Failed, true }
		s.offPeak(20)
		s.run(20)
		s.bypass = func() (float64, Outcome, bool) { return 0.01, Failed, s.rand.Float64() < 0.25 }
		s.offPeak(20)
		s.run(20)
		s.overload(1.3, 90)
		s.run(20)
		s.wantNothingShed(t, 0, 38)
		c := s.stats(critical, 90, 130)
		atMost(t, "the share of critical calls refused", c.refused, 0.01)
		atMost(t, "their median, in latencies", c.p50, 2)
		atLeast(t, "the share of capacity used", c.rate+s.stats(low, 90, 130).rate, 0.9)
	})
}

func TestAutoContainsAHangAndRecoversFromIt(t *testing.T) {
	atEveryScale(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.timeout = 10
		s.offPeak(220)
		s.run(60)
		s.bypass = func() (float64, Outcome, bool) { return 1e6, Failed, true }
		s.run(20) // in which the first calls time out
		s.peak = 0
		s.run(60)
		atMost(t, "the most calls in flight from then on", float64(s.peak), lostInARow)
		s.bypass = nil
		s.run(100)
		s.wantNothingShed(t, 190, 220)
	})
}

func TestAutoKeepsServingWhileAFewCallsHang(t *testing.T) {
	atEveryScale(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.bypass = func() (float64, Outcome, bool) { return 1e6, Failed, s.rand.Float64() < 0.02 }
		end := s.longEnough()
		s.overload(1, end)
		s.run(20)
		c := s.stats(critical, end/2, end)
		atMost(t, "the share of critical calls refused", c.refused, 0.01)
		atLeast(t, "the share of capacity used", c.rate+s.stats(low, end/2, end).rate, 0.75)
	})
}

func TestAutoGetsPastCallsThatNeverEnd(t *testing.T) {
	s := newSim(4, 50*time.Millisecond, 1)
	s.deadline = 1e5
	s.offPeak(1500)
	s.run(100)
	s.bypass = func() (float64, Outcome, bool) { return 1e6, Failed, true }
	s.run(1000)
	atMost(t, "the calls that hang", float64(s.peak), silentCalls+40)
	s.bypass = nil
	s.run(420)
	s.wantNothingShed(t, 1100+s.millis(6000), 1500)
}

func TestAutoShedsCriticalCallsQuicklyWhenTheyAloneAreTooMany(t *testing.T) {
	atEveryScale(t, func(t *testing.T, s *sim) {
		t.Helper()
		s.offer(critical, 1.6, 120, randomly)
		s.run(140)
		atLeast(t, "the share of capacity used", s.stats(critical, 60, 120).rate, 0.9)
	})
}

func TestAutoWidensForABurstThatTheDependencyCanTake(t *testing.T) {
	s := newSim(1000, 50*time.Millisecond, 1)
	s.offer(low, 0.001, 100, evenly)
	s.run(100)
	for range 500 {
		s.send(low)
	}
	s.run(20)
	atLeast(t, "the share served", s.stats(low, 0, 120).served, 1)
}
