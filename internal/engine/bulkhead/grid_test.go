package bulkhead

import (
	"flag"
	"fmt"
	"math"
	"regexp"
	"slices"
	"testing"
	"time"
)

//nolint:gochecknoglobals // flags of the test binary
var (
	gridCells    = flag.String("grid", "", "run the cells of the fleet grid whose names match this `regexp`; . is all")
	gridSeeds    = flag.Uint64("seeds", 1, "runs of each cell of the grid, and of the longer scenarios")
	gridSkew     = flag.Duration("skew", maxSkew, "how far apart the clocks are in the grid")
	fleetSeed    = flag.Uint64("seed", 1, "the first seed of the grid and of the fleet scenarios")
	gridCold     = flag.Bool("cold", false, "start the grid straight into overload")
	gridOverload = flag.Float64("overload", 0, "offer this multiple of the capacity in the grid, in place of 3 and 10")
	gridVariant  = flag.String("variant", "", "of the grid: mixed, cpu, callers or rejects")
)

// The variants of a cell.
const (
	mixedEndpoints = "mixed"   // four calls in five are 20 times as fast as the rest
	sharesCPU      = "cpu"     // calls run all at once, and slow each other down
	waitingCallers = "callers" // the excess comes from callers who each wait for a response before they call again
	rejectsFast    = "rejects" // the dependency rejects what it has no worker for
)

// A cell is a fleet under overload, with 30% of the capacity in critical calls.
type cell struct {
	instances, workers int
	latency            time.Duration
	exponential        bool
	overload           float64
	skew               time.Duration
	cold               bool
	variant            string
}

func (c cell) String() string {
	kind := "constant"
	if c.exponential {
		kind = "exponential"
	}
	return fmt.Sprintf("i%d/w%d/%v/%s/x%v%s", c.instances, c.workers, c.latency, kind, c.overload, c.variant)
}

// figures are shares, except for p99, which is a multiple of the idle dependency's.
type figures struct{ critical, p99, goodput, offPeakRejected float64 }

func (f figures) meetFloors() bool {
	return f.critical >= 0.995 && f.p99 <= 2.5 && f.goodput >= 0.85 && f.offPeakRejected == 0
}

func (c cell) sim(seed uint64) *sim {
	s := newSim(c.workers, c.latency, seed)
	s.deploy(c.instances, Config{Auto: true}, s.rand.Int64N(1<<50), c.skew)
	s.deadline = 50
	s.takes(1)
	if c.exponential {
		s.work = s.rand.ExpFloat64
	}
	switch c.variant {
	case mixedEndpoints:
		each := s.work
		s.work = func() float64 { return each() * oneOf(s.rand, 0.2, 0.2, 0.2, 0.2, 4.2) }
	case sharesCPU:
		s.cpu = new(sharedCPU)
	case rejectsFast:
		s.rejects = true
	}
	return s
}

// idleP99 is the 99th percentile of the latency without a queue.
func (c cell) idleP99() float64 {
	switch {
	case c.variant == mixedEndpoints && c.exponential:
		return 4.2 * math.Log(20)
	case c.variant == mixedEndpoints:
		return 4.2
	case c.exponential:
		return math.Log(100)
	}
	return 1
}

// run offers 60% of the capacity, unless the start is cold, and then the overload.
// It measures from 250 latencies into that.
func (c cell) run(seed uint64) figures {
	s, start := c.sim(seed), 0.0
	if !c.cold {
		start = max(60, 2000/float64(c.workers))
		s.offer(critical, 0.3, start, randomly)
		s.offer(low, 0.3, start, randomly)
		s.run(start)
	}
	from := start + 250
	until := from + max(150, 5000/float64(c.workers))
	s.offer(critical, 0.3, until-start, randomly)
	if c.variant == waitingCallers {
		s.loop(int(c.overload*float64(c.workers)), until-start)
	} else {
		s.offer(low, c.overload-0.3, until-start, randomly)
	}
	s.run(until - start + s.deadline)

	first := s.stats(critical, from, until)
	f := figures{critical: first.served, p99: first.p99 / c.idleP99(), goodput: s.statsOf(everyCall, from, until).rate}
	if !c.cold {
		f.offPeakRejected = s.statsOf(everyCall, 0, start-20).refused
	}
	return f
}

func grid() (cells []cell) {
	overloads := []float64{3, 10}
	if *gridOverload > 0 {
		overloads = []float64{*gridOverload}
	}
	for _, instances := range []int{1, 3, 10, 30} {
		for _, workers := range []int{5, 20, 200} {
			for _, latency := range []time.Duration{5 * time.Millisecond, 50 * time.Millisecond, 2 * time.Second} {
				for _, exponential := range []bool{false, true} {
					for _, overload := range overloads {
						cells = append(cells, cell{
							instances, workers, latency, exponential, overload, *gridSkew, *gridCold, *gridVariant,
						})
					}
				}
			}
		}
	}
	return cells
}

// TestGrid measures: it logs the runs that do not pass, and how many do.
func TestGrid(t *testing.T) {
	if *gridCells == "" {
		t.Skip("takes minutes; run it with -grid .")
	}
	var served, p99, goodput []float64
	passed, matches := 0, regexp.MustCompile(*gridCells).MatchString
	for _, c := range grid() {
		for seed := *fleetSeed; seed < *fleetSeed+*gridSeeds && matches(c.String()); seed++ {
			f := c.run(seed)
			served, p99, goodput = append(served, f.critical), append(p99, f.p99), append(goodput, f.goodput)
			if f.meetFloors() {
				passed++
			} else {
				t.Logf("%v seed %d: %.3f does not pass", c, seed, f)
			}
			atMost(t, "the share rejected off-peak", f.offPeakRejected, 0)
		}
	}
	if len(served) == 0 {
		t.Fatal("no cell matches")
	}
	span := func(all []float64) string {
		slices.Sort(all)
		return fmt.Sprintf("%.3f to %.3f, median %.3f", all[0], all[len(all)-1], all[len(all)/2])
	}
	t.Logf("of %d runs, %d pass; critical calls served: %s; their p99: %s; goodput: %s",
		len(served), passed, span(served), span(p99), span(goodput))
}
