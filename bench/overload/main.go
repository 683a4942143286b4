// Command overload compares protections that are not told a service's capacity. Each -scenario
// offers a service too much load, or a healthy one, and prints what each protection served.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/cli/demo/openloop"
)

type settings struct {
	only   string
	random bool

	// Of the scenario workers.
	workers            int
	latency            time.Duration
	spread             float64
	instances, tenants int
	critical           float64
	warm, settle       int // in latencies
	offPeak            bool

	// Of the others.
	duration      time.Duration
	starter       string
	compute, wait time.Duration
	times         float64
	procs         int
}

type scenario struct {
	name string
	run  func(settings) error
}

func scenarios() []scenario {
	return []scenario{{"workers", overloadWorkers}, {"healthy", healthyMix}, {"node", overloadNode}, {"go", overloadGo}}
}

func main() {
	var s settings
	name := flag.String("scenario", "", "run only this `scenario`: workers, healthy, node or go")
	flag.StringVar(&s.only, "only", "", "run only this `protection`: none, fusebox, failsafe or failsafe-tuned")
	flag.BoolVar(&s.random, "random", false, "in overload, space arrivals at random, not evenly")

	flag.IntVar(&s.workers, "workers", 20, "workers: calls that the service runs at once")
	flag.DurationVar(&s.latency, "latency", 50*time.Millisecond, "workers: the mean time that one takes for a call")
	flag.Float64Var(&s.spread, "spread", 0, "workers: the standard deviation of that time's logarithm")
	flag.IntVar(&s.instances, "instances", 1, "workers: proxies that share the service, and the load")
	flag.IntVar(&s.tenants, "tenants", 1, "workers: tenants of one priority, of which one sends the excess")
	flag.Float64Var(&s.critical, "critical", 0.75, "workers: critical calls', or other tenants', share of capacity")
	flag.IntVar(&s.warm, "warm", 0, "workers: `latencies` of off-peak load before each run")
	flag.IntVar(&s.settle, "settle", 40, "workers: `latencies` at the start of each run that are left out")
	flag.BoolVar(&s.offPeak, "off-peak", true, "workers: also measure a run of off-peak load")

	flag.DurationVar(&s.duration, "for", 4*time.Second, "healthy, node, go: how long each run is measured")
	flag.StringVar(&s.starter, "starter", "../cmd/fusebox/starter.yaml.tmpl", "healthy: the starter's `template`")
	flag.DurationVar(&s.compute, "compute", 4*time.Millisecond, "node, go: the CPU time that a request takes")
	flag.Float64Var(&s.times, "times", 3, "node, go: the load, as a multiple of what one core can compute")
	flag.DurationVar(&s.wait, "wait", 0, "go: how long a request waits, as if for I/O, before it computes")
	flag.IntVar(&s.procs, "procs", 1, "go: the server's GOMAXPROCS")
	serve := flag.String("serve", "", "be the Go server on this `address`; the scenario go uses it")
	flag.Parse()

	log.SetFlags(0)
	if err := s.validate(); err != nil {
		log.Fatalf("%v; see -help", err)
	}
	if *serve != "" {
		log.Fatal(serveGo(*serve, s))
	}
	chosen := slices.DeleteFunc(scenarios(), func(c scenario) bool { return *name != "" && c.name != *name })
	if len(chosen) == 0 {
		log.Fatalf("there is no scenario %q; see -help", *name)
	}
	for _, c := range chosen {
		fmt.Printf("\n== %s\n", c.name)
		if err := c.run(s); err != nil {
			log.Fatalf("%s: %v", c.name, err)
		}
	}
}

func (s settings) validate() error {
	switch {
	case flag.NArg() > 0:
		return errors.New("there are no arguments")
	case len(s.chosen(allFronts())) == 0:
		return fmt.Errorf("there is no protection %q", s.only)
	case min(s.workers, s.instances, s.tenants, s.procs) < 1:
		return errors.New("-workers, -instances, -tenants and -procs must be at least 1")
	case min(s.latency, s.duration, s.compute) <= 0 || s.times <= 0:
		return errors.New("-latency, -for, -compute and -times must be above 0")
	case s.spread < 0 || s.wait < 0 || min(s.warm, s.settle) < 0:
		return errors.New("-spread, -wait, -warm and -settle must not be below 0")
	case s.critical <= 0 || s.critical >= 3:
		return errors.New("-critical must be between 0 and 3")
	}
	return nil
}

// chosen returns the fronts that -only leaves.
func (s settings) chosen(fronts []front) []front {
	return slices.DeleteFunc(fronts, func(f front) bool { return s.only != "" && f.name != s.only })
}

func newTransport() *http.Transport { return &http.Transport{MaxIdleConnsPerHost: 10_000} }

// printHeading begins a table of two parts of a load.
func printHeading(first, rest string) {
	heading := func(part string) string { return columns(part+"/s", "of sent", "p50", "p99") }
	fmt.Printf("%-16s%s%s\n", "", heading(first), heading(rest))
}

func printRow(name string, span time.Duration, first, rest *openloop.Stats) {
	fmt.Printf("%-16s%s%s\n", name, figures(span, first), figures(span, rest))
}

func figures(span time.Duration, t *openloop.Stats) string {
	latency := func(share float64) string {
		if t.Served == 0 {
			return "-"
		}
		return fmt.Sprintf("%.1f ms", t.Latency(share).Seconds()*1000)
	}
	rate := fmt.Sprintf("%.1f", float64(t.Served)/span.Seconds())
	share := fmt.Sprintf("%.1f%%", 100*float64(t.Served)/float64(t.Sent))
	return columns(rate, share, latency(0.5), latency(0.99))
}

func columns(cells ...string) string {
	var row strings.Builder
	for _, cell := range cells {
		fmt.Fprintf(&row, "%11s", cell)
	}
	return row.String()
}
