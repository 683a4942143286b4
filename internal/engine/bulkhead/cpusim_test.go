package bulkhead

import (
	"context"
	"errors"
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

const (
	timeSlice        = 10 * time.Millisecond
	criticalPriority = 2
)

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
	priority      int
	workers       chan struct{} // of a dependency, if the wait is for one
	deadline      time.Duration // 0 for none
}

func (f handlerFlow) await() {
	if f.workers != nil {
		f.workers <- struct{}{}
		defer func() { <-f.workers }()
	}
	time.Sleep(f.wait)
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
	proofs   []string // the evidence, each time that it began to shed
}

func newCPUServer(coreCount int, seed uint64) *cpuServer {
	s := &cpuServer{cores: make(cores, coreCount), turn: make(turn, 1), began: time.Now()}
	s.random = rand.New(rand.NewPCG(seed, 1))
	changed := func(_, to State, evidence string) {
		if to == Limiting {
			s.proofs = append(s.proofs, fmt.Sprint(time.Since(s.began).Round(time.Millisecond), ": ", evidence))
		}
	}
	s.Bulkhead = New(Config{Auto: true, OnChange: changed}, func() int64 { return time.Now().UnixNano() })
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
			s.request(f)
		})
	}
}

func (s *cpuServer) request(f handlerFlow) {
	sent := time.Since(s.began)
	s.record(f, sent, s.serve(f))
}

func (s *cpuServer) serve(f handlerFlow) error {
	const parse = 30 * time.Microsecond
	priority := func(context.Context) int { return f.priority }
	ctx := context.Background()
	if f.deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.deadline)
		defer cancel()
	}
	s.cores.take()
	time.Sleep(parse)
	s.WatchScheduler(s.clock(), s.turn)
	slot, admitted := s.TryEnter(ctx, s.clock(), "", priority)
	if !admitted {
		s.cores.leave()
		var err error
		slot, _, err = s.Enter(ctx, s.clock(), "", priority)
		if err != nil {
			return err
		}
		s.cores.take()
	}
	began := time.Now()
	if f.wait > 0 {
		s.cores.leave()
		f.await()
		s.cores.take()
	}
	s.cores.compute(f.compute)
	s.Leave(slot, s.clock(), time.Since(began), Succeeded)
	s.cores.leave()
	return ctx.Err()
}

func (s *cpuServer) record(f handlerFlow, sent time.Duration, err error) {
	s.results.Lock()
	defer s.results.Unlock()
	delay := time.Since(s.began) - sent - f.wait - f.compute
	if errors.Is(err, ErrFull) {
		s.rejected = append(s.rejected, sent)
	}
	if err != nil {
		delay = forever
	} else {
		s.delays = append(s.delays, delay)
		s.computed += f.compute
	}
	if f.priority == criticalPriority {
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
	time.Sleep(2 * backlogPeriod)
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
