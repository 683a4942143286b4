// Command graph measures what overload does to whole requests in graphs of services, under Fusebox and failsafe-go.
// It runs in fake time or, with -real, with Fusebox's proxies on loopback.
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"
)

type settings struct {
	real bool
	open bool
	only string
	row  string
	seed uint64

	calls int     // 0 for several
	times float64 // the same

	instances, workers int
	latency            time.Duration
	spread             float64
	skew               time.Duration
	settle, length     int // in latencies
}

// A table measures one thing under each stack, and prints it.
type table struct {
	name string
	run  func(*testing.T, settings)
}

func tables() []table {
	return []table{
		{"in-turn", inTurn},
		{"side-by-side", sideBySide},
		{"clocks", clocks},
		{"critical", critical},
		{"retries", retries},
		{"visits", visits},
	}
}

func main() {
	var s settings
	flags := flag.NewFlagSet("graph", flag.ExitOnError)
	name := flags.String("table", "", "measure only the tables that match this `pattern`")
	flags.BoolVar(&s.real, "real", false, "run Fusebox's proxies on loopback, in real time, beside the simulation")
	flags.BoolVar(&s.open, "open", false, "give only the overloaded service a bulkhead")
	flags.StringVar(&s.only, "only", "", "run only this `stack`: fusebox, proxies, edge-only, failsafe or loopback")
	flags.StringVar(&s.row, "row", "", "measure only the visits whose title holds this `text`")
	flags.Uint64Var(&s.seed, "seed", 1, "of the arrivals and the times of service")
	flags.IntVar(&s.calls, "calls", 0, "measure only requests of this many calls")
	flags.Float64Var(&s.times, "times", 0, "measure only at this multiple of the capacity")
	flags.IntVar(&s.instances, "instances", 3, "of the edge, and of the overloaded service")
	flags.IntVar(&s.workers, "workers", 10, "calls that each instance of that service runs at once")
	flags.DurationVar(&s.latency, "latency", 100*time.Millisecond, "the mean time that one takes for a call")
	flags.Float64Var(&s.spread, "spread", 0.3, "the standard deviation of that time's logarithm")
	flags.DurationVar(&s.skew, "skew", 20*time.Millisecond, "how far the edges' clocks are apart")
	flags.IntVar(&s.settle, "settle", 200, "`latencies` at the start of each overload that are left out")
	flags.IntVar(&s.length, "for", 400, "`latencies` for which each is measured")
	_ = flags.Parse(os.Args[1:]) // it exits on an error
	wanted, err := regexp.Compile(*name)
	if err != nil {
		fmt.Fprintln(os.Stderr, "graph: -table:", err)
		os.Exit(2)
	}

	// Fake time is to be had only inside a test.
	var tests []testing.InternalTest
	for _, table := range tables() {
		if wanted.MatchString(table.name) {
			tests = append(tests, testing.InternalTest{Name: table.name, F: func(t *testing.T) { table.run(t, s) }})
		}
	}
	testing.Init()
	_ = flag.CommandLine.Parse(nil) // the flags above are not the test runner's
	testing.Main(regexp.MatchString, tests, nil, nil)
}
