package bulkhead

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestAServerShortOfCPUServesCriticalRequestsPromptly(t *testing.T) {
	const ms, surgeAt = time.Millisecond, time.Second
	for name, c := range map[string]struct {
		cores, job    int
		times         float64
		wait, compute time.Duration
		slow          time.Duration // one more call in ten waits for this long, and hardly computes
		collection    time.Duration // one, in mid-surge
		within        time.Duration
	}{
		"threefold":        {cores: 1, times: 3, compute: 4 * ms, within: 150 * ms},
		"tenfold":          {cores: 1, times: 10, compute: 4 * ms, within: 250 * ms},
		"a little":         {cores: 1, times: 1.5, compute: 4 * ms, within: 150 * ms},
		"four cores":       {cores: 4, times: 3, compute: 8 * ms, within: 150 * ms},
		"long handlers":    {cores: 2, times: 3, compute: 50 * ms, within: 500 * ms},
		"after I/O":        {cores: 1, times: 3, wait: 50 * ms, compute: 4 * ms, within: 500 * ms},
		"after short I/O":  {cores: 1, times: 3, wait: 5 * ms, compute: 4 * ms, within: 250 * ms},
		"some are slow":    {cores: 1, times: 3, compute: 4 * ms, slow: 300 * ms, within: 150 * ms},
		"waits, and slow":  {cores: 1, times: 3, wait: 5 * ms, compute: 4 * ms, slow: 300 * ms, within: 250 * ms},
		"long, and slow":   {cores: 2, times: 3, compute: 50 * ms, slow: 300 * ms, within: 500 * ms},
		"waits, and GC":    {cores: 1, times: 3, wait: 5 * ms, compute: 4 * ms, collection: 40 * ms, within: 250 * ms},
		"beside other job": {cores: 1, job: 2, times: 3, compute: 4 * ms, within: 750 * ms},
	} {
		forCPUSeeds(t, name, c.cores, func(t *testing.T, s *cpuServer) {
			capacity := float64(c.cores) / c.compute.Seconds()
			// The surge lasts until the server is 5 s behind, which is more than it may be.
			end := surgeAt + time.Duration(5/(1-1/c.times)*float64(time.Second))
			flow := handlerFlow{rate: 0.4 * capacity, until: surgeAt, wait: c.wait, compute: c.compute}
			s.send(flow)
			flow.from, flow.until, flow.rate = surgeAt, end, (c.times-0.3)*capacity
			s.send(flow)
			flow.rate, flow.priority = 0.3*capacity, criticalPriority
			s.send(flow)
			if c.slow > 0 {
				s.send(handlerFlow{rate: c.times * capacity / 10, until: end, wait: c.slow, compute: ms / 10})
			}
			s.repeat(end, ms, func() { s.job(c.job, 100*ms) })
			time.AfterFunc(4*time.Second, func() { s.job(1, c.collection) })
			took := s.finish(t)

			busy := (s.computed.Seconds()/float64(c.cores) - 0.4*surgeAt.Seconds()) / (took - surgeAt).Seconds()
			if p99(s.critical) > c.within {
				t.Errorf("the 99th percentile of critical requests' delay is %v", p99(s.critical))
			}
			if took > end+time.Second {
				t.Errorf("the last request ended %v after the surge: the excess was not shed", took-end)
			}
			if busy < 0.65 {
				t.Errorf("served requests used only %.0f%% of the CPU", 100*busy)
			}
		})
	}
}

func TestTwoGuardsOfOneServerBothSeeItsCPU(t *testing.T) {
	const ms, end = time.Millisecond, 7 * time.Second
	forCPUSeeds(t, "threefold", 1, func(t *testing.T, first *cpuServer) {
		second := newCPUServer(1, first.random.Uint64())
		second.cores, second.turn = first.cores, first.turn
		for _, s := range []*cpuServer{first, second} {
			s.send(handlerFlow{rate: 340, until: end, compute: 4 * ms})
			s.send(handlerFlow{rate: 35, until: end, compute: 4 * ms, priority: criticalPriority})
		}
		for _, s := range []*cpuServer{first, second} {
			s.finish(t)
			if p99(s.critical) > 250*ms || len(s.rejected) == 0 {
				t.Errorf("critical requests' p99 delay is %v, and %d were rejected", p99(s.critical), len(s.rejected))
			}
		}
	})
}

func TestAServerWithEnoughCPURejectsNothing(t *testing.T) {
	const ms, end = time.Millisecond, 10 * time.Second
	repeating := func(rest time.Duration, busy func(*cpuServer)) func(*cpuServer) {
		return func(s *cpuServer) { s.repeat(end, rest, func() { busy(s) }) }
	}
	costly := handlerFlow{rate: 6, until: end, compute: 40 * ms}
	waiting := handlerFlow{rate: 100_000, wait: 2 * time.Second, compute: ms / 20}
	burst := func(f handlerFlow, span time.Duration) func(*cpuServer) {
		return func(s *cpuServer) {
			for f.from = time.Second; f.from < end; f.from += 5 * time.Second {
				f.until = f.from + span
				s.send(f)
			}
		}
	}
	for name, c := range map[string]struct {
		trouble func(*cpuServer)
		within  time.Duration
	}{
		"70% busy":           {func(s *cpuServer) { s.send(costly) }, 500 * ms},
		"a long pause":       {repeating(4*time.Second, func(s *cpuServer) { s.pause(1500 * ms) }), 2000 * ms},
		"frequent pauses":    {repeating(100*ms, func(s *cpuServer) { s.pause(60 * ms) }), 400 * ms},
		"a lasting job":      {repeating(0, func(s *cpuServer) { s.job(3, time.Second) }), 750 * ms},
		"a wide job":         {repeating(0, func(s *cpuServer) { s.job(8, time.Second) }), 1500 * ms},
		"a job now and then": {repeating(50*ms, func(s *cpuServer) { s.job(6, 30*ms) }), 1000 * ms},
		"a narrow job, and pauses": {func(s *cpuServer) {
			s.repeat(end, 50*ms, func() { s.job(1, 180*ms) })
			s.repeat(end, time.Second, func() { s.pause(80 * ms) })
		}, 1500 * ms},
		"a burst at once":    {burst(handlerFlow{rate: 40_000, compute: 4 * ms}, 10*ms), 2000 * ms},
		"a second of surge":  {burst(handlerFlow{rate: 500, compute: 4 * ms}, time.Second), 2000 * ms},
		"a burst that waits": {burst(waiting, 20*ms), 1000 * ms},
	} {
		for _, wait := range []time.Duration{20 * ms, 200 * ms, time.Second} {
			forCPUSeeds(t, fmt.Sprint(name, "/", wait), 1, func(t *testing.T, s *cpuServer) {
				s.send(handlerFlow{rate: 100, until: end, compute: 4 * ms})
				s.send(handlerFlow{rate: 200, until: end, wait: wait, compute: ms / 10})
				c.trouble(s)
				s.finish(t)
				if len(s.rejected) > 0 || p99(s.delays) > c.within {
					t.Errorf("%d were rejected, and the 99th percentile of delay is %v", len(s.rejected), p99(s.delays))
				}
			})
		}
	}
}

func TestOtherWorkIsNotTakenForThatOfCallsWhichOnlyWait(t *testing.T) {
	const ms, end = time.Millisecond, 10 * time.Second
	for _, goroutines := range []int{1, 6} {
		for _, wait := range []time.Duration{80 * ms, time.Second} {
			forCPUSeeds(t, fmt.Sprint(goroutines, "/", wait), 1, func(t *testing.T, s *cpuServer) {
				s.send(handlerFlow{rate: 200, until: end, wait: wait, compute: ms / 10})
				s.repeat(end, 50*ms, func() { s.job(goroutines, 180*ms/time.Duration(goroutines)) })
				s.repeat(end, time.Second, func() { s.pause(80 * ms) })
				s.finish(t)
				if len(s.rejected) > 0 || p99(s.delays) > 1500*ms {
					t.Errorf("%d were rejected, and the 99th percentile of delay is %v", len(s.rejected), p99(s.delays))
				}
			})
		}
	}
}

func TestIdleCoresInABatchAreNoProofOfAShortage(t *testing.T) {
	const ms, end = time.Millisecond, 15 * time.Second
	for name, rate := range map[string]float64{"68% busy": 170, "85% busy": 212} {
		forCPUSeeds(t, name, 1, func(t *testing.T, s *cpuServer) {
			s.send(handlerFlow{rate: rate, until: end, wait: 30 * ms, compute: 4 * ms})
			s.repeat(end, 5*time.Second, func() { s.pause(200 * ms) })
			s.finish(t)
			if len(s.rejected) > 0 || p99(s.delays) > 1000*ms {
				t.Errorf("%d were rejected, and the 99th percentile of delay is %v", len(s.rejected), p99(s.delays))
			}
		})
	}
}

func TestProofOfACPUShortageEndsWithTheShortage(t *testing.T) {
	const ms, surgeUntil, end = time.Millisecond, 7 * time.Second, 10 * time.Second
	forCPUSeeds(t, "a burst follows", 1, func(t *testing.T, s *cpuServer) {
		s.send(handlerFlow{rate: 100, until: end, compute: 4 * ms})
		s.send(handlerFlow{rate: 650, until: surgeUntil, compute: 4 * ms})
		s.send(handlerFlow{rate: 30_000, from: surgeUntil + time.Second, until: surgeUntil + 1010*ms, compute: 4 * ms})
		s.finish(t)
		if len(s.rejected) == 0 || slices.Max(s.rejected) > surgeUntil+100*ms {
			t.Errorf("%d were rejected, the last at %v", len(s.rejected), slices.Max(append(s.rejected, 0)))
		}
	})
}

func TestAServerShortOfCPUShedsSoonerIfCallersGiveUp(t *testing.T) {
	const ms, end = time.Millisecond, 3 * time.Second
	surge := handlerFlow{rate: 750, until: end, compute: 4 * ms}
	forCPUSeeds(t, "all give up", 1, func(t *testing.T, s *cpuServer) {
		impatient := surge
		impatient.deadline = time.Second
		s.send(impatient)
		s.finish(t)
		if len(s.rejected) == 0 {
			t.Error("none was rejected")
		}
	})
	forCPUSeeds(t, "most would wait", 1, func(t *testing.T, s *cpuServer) {
		s.send(surge)
		s.send(handlerFlow{rate: 100, until: end, compute: 4 * ms, deadline: 200 * ms})
		s.finish(t)
		if len(s.rejected) > 0 {
			t.Errorf("%d were rejected: %q", len(s.rejected), s.proofs)
		}
	})
}

func TestAServerThatPausesStillFindsAQueueInItsDependency(t *testing.T) {
	const ms, surgeAt, end = time.Millisecond, 2 * time.Second, 12 * time.Second
	forCPUSeeds(t, "threefold", 1, func(t *testing.T, s *cpuServer) {
		flow := handlerFlow{rate: 100, until: end, wait: 50 * ms, compute: ms, workers: make(chan struct{}, 10)}
		s.send(flow)
		flow.from, flow.rate = surgeAt, 500
		s.send(flow)
		s.repeat(end, time.Second, func() { s.pause(60 * ms) })
		took := s.finish(t)
		if took > end+2*time.Second {
			t.Errorf("the last request ended %v after the surge: %q", took-end, s.proofs)
		}
	})
}
