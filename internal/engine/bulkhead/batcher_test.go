package bulkhead

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

var cpuSeeds = flag.Uint64("cpu-seeds", 1, "seeds for each workload of a server's CPU")

// cores stand in for Go's scheduler: goroutines take turns in order, for a time slice at most.
type cores chan struct{}

const timeSlice = 10 * time.Millisecond

func (c cores) take()  { c <- struct{}{} }
func (c cores) leave() { <-c }

// compute uses the core that the caller has, and more turns if it needs them. It ends with a core.
func (c cores) compute(work time.Duration) {
	for ; work > timeSlice; work -= timeSlice {
		time.Sleep(timeSlice)
		c.leave()
		c.take()
	}
	time.Sleep(work)
}

// A turn is a lock that fake time can pass at.
type turn chan struct{}

func (t turn) Lock()   { t <- struct{}{} }
func (t turn) Unlock() { <-t }

// A handlerFlow is one kind of request, which waits as if for I/O and then computes.
type handlerFlow struct {
	rate          float64
	from, until   time.Duration
	wait, compute time.Duration
	critical      bool
}

// A cpuServer is a server with an automatic bulkhead, in fake time.
type cpuServer struct {
	*Bulkhead
	cores    cores
	turn     turn
	random   *rand.Rand
	began    time.Time
	requests sync.WaitGroup

	results  sync.Mutex
	rejected []time.Duration // when each was sent
	delays   []time.Duration // of served requests, beyond their own time
	critical []time.Duration // the same, with a rejection as for ever
	computed time.Duration
}

func newCPUServer(coreCount int, seed uint64) *cpuServer {
	s := &cpuServer{cores: make(cores, coreCount), turn: make(turn, 1), began: time.Now()}
	s.random = rand.New(rand.NewPCG(seed, 1))
	s.Bulkhead = New(Config{Auto: true}, func() int64 { return time.Now().UnixNano() })
	s.scheduler.cores = func() int { return coreCount }
	s.scheduler.yield = func() {
		time.Sleep(time.Nanosecond) // lets the calls that have been woken get in line
		s.cores.take()
		s.cores.leave()
	}
	return s
}

// send starts a flow whose requests come at random.
func (s *cpuServer) send(f handlerFlow) {
	gap := func() time.Duration { return time.Duration(s.random.ExpFloat64() / f.rate * float64(time.Second)) }
	for at := f.from + gap(); at < f.until; at += gap() {
		s.requests.Add(1)
		time.AfterFunc(at, func() {
			defer s.requests.Done()
			s.record(f, at, s.serve(f))
		})
	}
}

func (s *cpuServer) serve(f handlerFlow) error {
	const parse = 30 * time.Microsecond
	priority := func(context.Context) int {
		if f.critical {
			return 2
		}
		return 0
	}
	s.cores.take()
	time.Sleep(parse)
	s.WatchScheduler(s.clock(), s.turn)
	slot, admitted := s.TryEnter(context.Background(), s.clock(), "", priority)
	if !admitted {
		s.cores.leave()
		var err error
		slot, _, err = s.Enter(context.Background(), s.clock(), "", priority)
		if err != nil {
			return err
		}
		s.cores.take()
	}
	began := time.Now()
	if f.wait > 0 {
		s.cores.leave()
		time.Sleep(f.wait)
		s.cores.take()
	}
	s.cores.compute(f.compute)
	s.Leave(slot, s.clock(), time.Since(began), Succeeded)
	s.cores.leave()
	return nil
}

func (s *cpuServer) record(f handlerFlow, sent time.Duration, err error) {
	s.results.Lock()
	defer s.results.Unlock()
	delay := time.Since(s.began) - sent - f.wait - f.compute
	if err != nil {
		delay = forever
		s.rejected = append(s.rejected, sent)
	} else {
		s.delays = append(s.delays, delay)
		s.computed += f.compute
	}
	if f.critical {
		s.critical = append(s.critical, delay)
	}
}

// repeat runs busy, and then rests, from the first second until the given time.
func (s *cpuServer) repeat(until, rest time.Duration, busy func()) {
	s.requests.Go(func() {
		for time.Sleep(time.Second); time.Since(s.began) < until; time.Sleep(rest) {
			busy()
		}
	})
}

// pause stops the whole process, as the garbage collector, a CPU quota or another process does.
func (s *cpuServer) pause(d time.Duration) {
	var all sync.WaitGroup
	for range cap(s.cores) {
		all.Go(func() { s.occupy(func() { time.Sleep(d) }) })
	}
	all.Wait()
}

// job computes in this many goroutines that are no requests.
func (s *cpuServer) job(goroutines int, each time.Duration) {
	var all sync.WaitGroup
	for range goroutines {
		all.Go(func() { s.occupy(func() { s.cores.compute(each) }) })
	}
	all.Wait()
}

func (s *cpuServer) occupy(work func()) {
	s.cores.take()
	defer s.cores.leave()
	work()
}

// finish waits for all requests, and checks that the bulkhead then stops measuring.
func (s *cpuServer) finish(t *testing.T) (took time.Duration) {
	t.Helper()
	s.requests.Wait()
	took = time.Since(s.began)
	time.Sleep(2 * shortagePeriod)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.batcher.state != Open || s.scheduler.watching {
		t.Errorf("with no requests left, the batcher is %+v", s.batcher)
	}
	return took
}

func p99(delays []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(delays))[len(delays)*99/100]
}

func forCPUSeeds(t *testing.T, name string, coreCount int, test func(*testing.T, *cpuServer)) {
	for seed := range *cpuSeeds {
		t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newCPUServer(coreCount, seed)) })
		})
	}
}

func TestAServerShortOfCPUServesCriticalRequestsPromptly(t *testing.T) {
	const ms, surgeAt, end = time.Millisecond, time.Second, 7 * time.Second
	for name, c := range map[string]struct {
		cores, job    int
		times         float64
		wait, compute time.Duration
		within        time.Duration
	}{
		"threefold":        {cores: 1, times: 3, compute: 4 * ms, within: 150 * ms},
		"tenfold":          {cores: 1, times: 10, compute: 4 * ms, within: 250 * ms},
		"a little":         {cores: 1, times: 1.5, compute: 4 * ms, within: 150 * ms},
		"four cores":       {cores: 4, times: 3, compute: 8 * ms, within: 150 * ms},
		"long handlers":    {cores: 2, times: 3, compute: 50 * ms, within: 500 * ms},
		"after I/O":        {cores: 1, times: 3, wait: 50 * ms, compute: 4 * ms, within: 500 * ms},
		"after short I/O":  {cores: 1, times: 3, wait: 5 * ms, compute: 4 * ms, within: 250 * ms},
		"beside other job": {cores: 1, job: 2, times: 3, compute: 4 * ms, within: 750 * ms},
	} {
		forCPUSeeds(t, name, c.cores, func(t *testing.T, s *cpuServer) {
			capacity := float64(c.cores) / c.compute.Seconds()
			flow := handlerFlow{rate: 0.4 * capacity, until: surgeAt, wait: c.wait, compute: c.compute}
			s.send(flow)
			flow.from, flow.until, flow.rate = surgeAt, end, (c.times-0.3)*capacity
			s.send(flow)
			flow.rate, flow.critical = 0.3*capacity, true
			s.send(flow)
			s.repeat(end, ms, func() { s.job(c.job, 100*ms) })
			took := s.finish(t)

			busy := (s.computed.Seconds()/float64(c.cores) - 0.4*surgeAt.Seconds()) / (took - surgeAt).Seconds()
			if p99(s.critical) > c.within {
				t.Errorf("the 99th percentile of critical requests' delay is %v", p99(s.critical))
			}
			if took > end+time.Second {
				t.Errorf("the last request ended %v after the surge: the excess was not shed", took-end)
			}
			if busy < 0.55 {
				t.Errorf("served requests used only %.0f%% of the CPU", 100*busy)
			}
		})
	}
}

func TestTwoGuardsOfOneServerBothSeeItsCPU(t *testing.T) {
	const ms, end = time.Millisecond, 6 * time.Second
	forCPUSeeds(t, "threefold", 1, func(t *testing.T, first *cpuServer) {
		second := newCPUServer(1, first.random.Uint64())
		second.cores, second.turn = first.cores, first.turn
		for _, s := range []*cpuServer{first, second} {
			s.send(handlerFlow{rate: 340, until: end, compute: 4 * ms})
			s.send(handlerFlow{rate: 35, until: end, compute: 4 * ms, critical: true})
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
		"frequent pauses":    {repeating(100*ms, func(s *cpuServer) { s.pause(60 * ms) }), 750 * ms},
		"a lasting job":      {repeating(0, func(s *cpuServer) { s.job(3, time.Second) }), 750 * ms},
		"a wide job":         {repeating(0, func(s *cpuServer) { s.job(8, time.Second) }), 2000 * ms},
		"a job now and then": {repeating(50*ms, func(s *cpuServer) { s.job(6, 30*ms) }), 1500 * ms},
		"a narrow job, and pauses": {func(s *cpuServer) {
			s.repeat(end, 50*ms, func() { s.job(1, 180*ms) })
			s.repeat(end, time.Second, func() { s.pause(80 * ms) })
		}, 1500 * ms},
		"a burst at once":    {burst(handlerFlow{rate: 40_000, compute: 4 * ms}, 10*ms), 2000 * ms},
		"a second of surge":  {burst(handlerFlow{rate: 500, compute: 4 * ms}, time.Second), 2500 * ms},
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

func TestIdleCoresInABatchAreNoProofOfAShortage(t *testing.T) {
	const ms, end = time.Millisecond, 15 * time.Second
	forCPUSeeds(t, "85% busy", 1, func(t *testing.T, s *cpuServer) {
		s.send(handlerFlow{rate: 212, until: end, wait: 30 * ms, compute: 4 * ms})
		s.repeat(end, 5*time.Second, func() { s.pause(200 * ms) })
		// This busy, a pause leaves a real queue, which the controller may find. So only the batcher is judged.
		s.repeat(end, shortagePeriod/2, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.batcher.state == Limiting {
				t.Errorf("after %v: %s", time.Since(s.began), s.batcher.evidence())
			}
		})
		s.finish(t)
		if p99(s.delays) > 1500*ms {
			t.Errorf("the 99th percentile of delay is %v", p99(s.delays))
		}
	})
}

func TestProofOfACPUShortageEndsWithTheShortage(t *testing.T) {
	const ms, surgeUntil, end = time.Millisecond, 4 * time.Second, 9 * time.Second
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
