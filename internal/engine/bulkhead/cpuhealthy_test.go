package bulkhead

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

//nolint:gochecknoglobals // flags of the test binary
var (
	cpuHealthyRuns = flag.Uint64("cpu-healthy", 20, "how many random workloads of a server with enough CPU to run")
	cpuHealthyFrom = flag.Uint64("cpu-healthy.from", 0, "the seed of the first of them")
)

const cpuWorkloadLength = 30 * time.Second

// A cpuWorkload keeps a server up to 90% busy on average, its troubles included.
type cpuWorkload struct {
	cores    int
	busy     float64
	flows    []handlerFlow
	troubles []trouble
}

// A trouble takes a share of the CPU's time, all of it in spells.
type trouble struct {
	name  string
	share float64
	start func(*cpuServer)
}

func timeBetween(r *rand.Rand, low, high time.Duration) time.Duration {
	return time.Duration(between(r, float64(low), float64(high))).Round(10 * time.Microsecond)
}

func randomCPUWorkload(seed uint64) cpuWorkload {
	r := rand.New(rand.NewPCG(seed, 23))
	w := cpuWorkload{cores: oneOf(r, 1, 1, 2, 4), busy: oneOf(r, 0.5, 0.7, 0.8, 0.9, 0.9)}
	left := w.busy
	for range 1 + r.IntN(2) {
		t := oneOf(r, pauses, throttling, collections, neighbour, bursts, burstsThatWait)(r, w.cores)
		w.troubles = append(w.troubles, t)
		left -= t.share
	}
	for endpoints := 1 + r.IntN(3); endpoints > 0; endpoints-- {
		share := left
		if endpoints > 1 {
			share *= r.Float64()
		}
		left -= share
		f := randomHandler(r, w.cores)
		f.rate, f.until = share*float64(w.cores)/f.compute.Seconds(), cpuWorkloadLength
		w.flows = append(w.flows, f)
	}
	return w
}

// randomHandler is costlier on more cores, so that a workload has no more calls to simulate.
func randomHandler(r *rand.Rand, cores int) handlerFlow {
	const ms = time.Millisecond
	return handlerFlow{
		compute:  timeBetween(r, time.Duration(cores)*ms, 100*ms),
		wait:     oneOf(r, 0, timeBetween(r, ms, 2*time.Second)),
		priority: oneOf(r, -1, 0, 0, 0, criticalPriority),
	}
}

// spells returns a trouble that takes the given CPU time at once, again and again.
func spells(r *rand.Rand, name string, takes time.Duration, spell func(*cpuServer)) trouble {
	share := 0.05 + 0.15*r.Float64()
	every := time.Duration(float64(takes) / share)
	first := time.Duration(r.Float64() * float64(min(every, cpuWorkloadLength/2)))
	name += fmt.Sprint(" every ", every.Round(time.Millisecond))
	return trouble{name: name, share: share, start: func(s *cpuServer) {
		for at := first; at < cpuWorkloadLength; at += every {
			s.requests.Go(func() {
				time.Sleep(at)
				spell(s)
			})
		}
	}}
}

func pauses(r *rand.Rand, _ int) trouble {
	d := timeBetween(r, 50*time.Millisecond, 2*time.Second)
	return spells(r, fmt.Sprint("a pause of ", d), d, func(s *cpuServer) { s.pause(d) })
}

// throttling stops the process for part of each period of a CPU quota, for some seconds.
func throttling(r *rand.Rand, _ int) trouble {
	const period = 100 * time.Millisecond
	stop := timeBetween(r, period/5, period*3/4)
	return turns(r, "throttling", stop, period)
}

// neighbour is another process, which has half of each core for some seconds.
func neighbour(r *rand.Rand, _ int) trouble {
	slice := timeBetween(r, 3*time.Millisecond, 20*time.Millisecond)
	return turns(r, "a neighbour", slice, 2*slice)
}

func turns(r *rand.Rand, name string, stop, period time.Duration) trouble {
	times := int64(timeBetween(r, 200*time.Millisecond, 2*time.Second) / stop)
	name = fmt.Sprintf("%s of %v in %v for %v", name, stop, period, time.Duration(times)*period)
	return spells(r, name, time.Duration(times)*stop, func(s *cpuServer) {
		for range times {
			s.pause(stop)
			time.Sleep(period - stop)
		}
	})
}

// collections mark the heap on some of the cores, or on all of them when it grows fast.
func collections(r *rand.Rand, cores int) trouble {
	workers, each := 1+r.IntN(cores), timeBetween(r, 10*time.Millisecond, 500*time.Millisecond)
	name := fmt.Sprintf("a collection of %v on %d cores", each, workers)
	takes := each * time.Duration(workers) / time.Duration(cores)
	return spells(r, name, takes, func(s *cpuServer) { s.job(workers, each) })
}

func bursts(r *rand.Rand, cores int) trouble {
	work := timeBetween(r, 200*time.Millisecond, 2*time.Second)
	return burstsOf(r, randomHandler(r, cores), work, timeBetween(r, 10*time.Millisecond, 2*time.Second), cores)
}

// burstsThatWait are of up to 2,000 cheap calls that then take long.
func burstsThatWait(r *rand.Rand, cores int) trouble {
	f := handlerFlow{compute: time.Duration(cores) * time.Millisecond / 2}
	f.wait = timeBetween(r, 200*time.Millisecond, 5*time.Second)
	return burstsOf(r, f, timeBetween(r, 250*time.Millisecond, time.Second), 20*time.Millisecond, cores)
}

// burstsOf sends, within span, as many requests as keep all cores busy for work.
func burstsOf(r *rand.Rand, f handlerFlow, work, span time.Duration, cores int) trouble {
	calls := time.Duration(cores) * work / f.compute
	name := fmt.Sprintf("a burst of %d calls of %v after %v, priority %d, in %v",
		calls, f.compute, f.wait, f.priority, span)
	return spells(r, name, work, func(s *cpuServer) {
		for range calls {
			s.requests.Go(func() { s.request(f) })
			time.Sleep(span / calls)
		}
	})
}

func (w cpuWorkload) String() string {
	text := fmt.Sprintf("%d cores, %.0f%% busy", w.cores, 100*w.busy)
	for _, f := range w.flows {
		text += fmt.Sprintf("\n\t%.0f/s of %v after %v, priority %d", f.rate, f.compute, f.wait, f.priority)
	}
	for _, t := range w.troubles {
		text += "\n\t" + t.name
	}
	return text
}

func (w cpuWorkload) run(t *testing.T, seed uint64, protected bool) (s *cpuServer) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s = newCPUServer(w.cores, seed)
		if !protected {
			s.Configure(Config{Max: 1 << 30})
			s.scheduler.due.Store(int64(forever))
		}
		for _, f := range w.flows {
			s.send(f)
		}
		for _, trouble := range w.troubles {
			trouble.start(s)
		}
		s.finish(t)
	})
	return s
}

func TestRandomWorkloadsWithEnoughCPULoseNothing(t *testing.T) {
	t.Parallel()
	for seed := *cpuHealthyFrom; seed < *cpuHealthyFrom+*cpuHealthyRuns; seed++ {
		w := randomCPUWorkload(seed)
		s := w.run(t, seed, true)
		if len(s.rejected) > 0 {
			bare := w.run(t, seed, false)
			t.Errorf("seed %d: %d were rejected, though with no bulkhead none is delayed by over %v: %v\n\t%q",
				seed, len(s.rejected), slices.Max(bare.delays).Round(time.Millisecond), w, s.proofs)
		}
	}
}
