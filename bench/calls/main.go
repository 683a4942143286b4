// Command calls times Fusebox's calls in one process beside its peers', in
// turn and on the same work, and measures its memory under a flood of keys.
//
// Every call must be admitted, or else every call rejected, and Fusebox counts as it does in production.
package main

import (
	"flag"
	"fmt"
	"log"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"
)

// A call reports whether it ended as its work expects. Its argument differs from call to call.
type call func(i int) bool

type contender struct {
	name string
	call call
}

// A work is done by Fusebox, which is listed first, and by its peers.
type work struct {
	name string
	// prepare is called for one work at a time, so that none runs beside another's keys.
	prepare func() []contender
}

// afterWork frees what the work under way holds, which would otherwise be ballast for the next.
var afterWork []func() error

func main() {
	rounds := flag.Int("rounds", 15, "runs of each contender, taken in turn")
	span := flag.Duration("for", 150*time.Millisecond, "the length of each run")
	only := flag.String("only", "", "run only the works whose names match this `pattern`")
	brief := flag.Bool("brief", false, "make one short run of each, to see that it works")
	flag.Parse()
	wanted, err := regexp.Compile(*only)
	check(err)
	if *brief {
		*rounds = 1
		*span = 10 * time.Millisecond
	}

	if *only == "" && !*brief || *only == "memory" {
		fmt.Printf("memory after 10,000,000 distinct keys at the default cap: %.0f MB\n\n", floodedHeap(10_000_000)/1e6)
	}
	fmt.Printf("%-36s %-28s %6s %10s %7s %10s %7s\n",
		"work", "library", "allocs", "1 core", "ratio", "2 cores", "ratio")
	for _, w := range works() {
		if !wanted.MatchString(w.name) {
			continue
		}
		contenders := w.prepare()
		one, two := medians(contenders, 1, *rounds, *span), medians(contenders, 2, *rounds, *span)
		for i, c := range contenders {
			fmt.Printf("%-36s %-28s %6.0f %7.0f ns %6.2f× %7.0f ns %6.2f×\n",
				w.name, c.name, allocs(c.call), one[i], one[i]/one[0], two[i], two[i]/two[0])
		}
		for _, release := range afterWork {
			check(release())
		}
		afterWork = nil
	}
}

// medians returns each contender's time per call, with one calling goroutine on each core.
func medians(contenders []contender, cores, rounds int, span time.Duration) []float64 {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
	times := make([][]float64, len(contenders))
	for range rounds {
		for i, c := range contenders {
			runtime.GC()
			times[i] = append(times[i], c.time(cores, span))
		}
	}
	medians := make([]float64, len(times))
	for i := range times {
		slices.Sort(times[i])
		medians[i] = times[i][rounds/2]
	}
	return medians
}

// time returns the elapsed nanoseconds for each call that all the goroutines together made.
func (c contender) time(goroutines int, span time.Duration) float64 {
	const batch = 200
	made := make([]int, goroutines)
	start := time.Now()
	var all sync.WaitGroup
	for g := range goroutines {
		all.Go(func() {
			n, first := 0, g*keyCount/goroutines
			for ; time.Since(start) < span; n += batch {
				for i := range batch {
					if !c.call(first + n + i) {
						log.Fatalf("a call of %s did not end as expected", c.name)
					}
				}
			}
			made[g] = n
		})
	}
	all.Wait()
	total := 0
	for _, n := range made {
		total += n
	}
	return float64(time.Since(start)) / float64(total)
}

func allocs(c call) float64 {
	const calls = 2000
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for i := range calls {
		c(i)
	}
	runtime.ReadMemStats(&after)
	return float64(after.Mallocs-before.Mallocs) / calls
}

// floodedHeap returns the live bytes that a limit holds after one call each from n keys, none of which has expired.
func floodedHeap(n int) float64 {
	live := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	before, l := live(), newBox("limits: {l: {rate: 10/h}}").Limiter("l")
	for i := range n {
		l.Allow(strconv.Itoa(i))
	}
	defer runtime.KeepAlive(l)
	return live() - before
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
