package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/cli/demo/openloop"
)

// Times, in calls' latencies: 8 s and 1 s at 50 ms.
const (
	measureFor = 160
	deadline   = 20
)

// A load is rates of calls, as shares of the service's capacity: of those that should
// all be served, and of the rest. They differ in priority or, with -tenants, in tenant.
type load struct {
	name        string
	first, rest float64
}

func offPeak() load { return load{"Off-peak", 0.05, 0.625} }

// overloadWorkers offers a service with first-come workers too much load, and then too little.
// Rates and times follow -workers and -latency, so that a run of any size and speed is comparable.
func overloadWorkers(s settings) error {
	fmt.Printf("%d workers, %v a call: %.0f a second, through %d instances.\n",
		s.workers, s.latency, s.capacity(), s.instances)
	fmt.Printf("Each run has %v of off-peak load, %v that is left out and %v that is measured. Deadline %v.\n",
		s.span(s.warm), s.span(s.settle), s.span(measureFor), s.span(deadline))

	first, rest := "critical", "low"
	if s.tenants > 1 {
		first, rest = "others", "greedy"
	}
	loads := []load{{"Overload", s.critical, 3 - s.critical}}
	if s.offPeak {
		loads = append(loads, offPeak())
	}
	for _, l := range loads {
		fmt.Printf("\n%s: %.4g %s and %.4g %s a second\n",
			l.name, l.first*s.capacity(), first, l.rest*s.capacity(), rest)
		printHeading(first, rest)
		for _, f := range s.chosen(allFronts()) {
			first, rest, err := measure(s, f, l)
			if err != nil {
				return fmt.Errorf("%s: %w", f.name, err)
			}
			printRow(f.name, s.span(measureFor), &first, &rest)
		}
	}
	return nil
}

func (s settings) capacity() float64 { return float64(s.workers) / s.latency.Seconds() }

func (s settings) span(latencies int) time.Duration { return time.Duration(latencies) * s.latency }

// paths returns those of the two parts of a load.
func (s settings) paths() (first, rest []string) {
	if s.tenants == 1 {
		return []string{criticalPath}, []string{lowPath}
	}
	for tenant := range s.tenants {
		first = append(first, fmt.Sprintf("%s?tenant=%d", lowPath, tenant))
	}
	return first[1:], first[:1]
}

func measure(s settings, f front, l load) (first, rest openloop.Stats, err error) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	upstream := httptest.NewServer(newService(s))
	defer upstream.Close()
	proxies := make([]string, s.instances)
	for i := range proxies {
		handler, err := f.build(ctx, upstream.URL, s)
		if err != nil {
			return first, rest, err
		}
		proxy := httptest.NewServer(handler)
		defer proxy.Close()
		proxies[i] = proxy.URL
	}
	client := &http.Client{Transport: newTransport()}
	defer client.CloseIdleConnections()

	var flows sync.WaitGroup
	var counting sync.Mutex
	// offer splits a share of the capacity between all paths on all proxies, which take turns.
	offer := func(paths []string, share float64, start time.Time, latencies int, into *openloop.Stats) {
		rate, n := share*s.capacity(), len(paths)*len(proxies)
		for i := range n {
			url := proxies[i%len(proxies)] + paths[i/len(proxies)]
			flow := openloop.Flow{
				Client: client, Method: http.MethodGet, URL: url,
				Rate: rate / float64(n), Random: s.random, Deadline: s.span(deadline),
			}
			turn := time.Duration(float64(i) / rate * float64(time.Second))
			flows.Go(func() {
				stats := flow.Run(ctx, start.Add(turn), s.span(latencies)-turn)
				counting.Lock()
				defer counting.Unlock()
				into.Add(stats)
			})
		}
	}
	firstPaths, restPaths := s.paths()
	start := time.Now()
	phase := func(l load, latencies int, first, rest *openloop.Stats) {
		offer(firstPaths, l.first, start, latencies, first)
		offer(restPaths, l.rest, start, latencies, rest)
		start = start.Add(s.span(latencies))
	}
	var ignored openloop.Stats
	phase(offPeak(), s.warm, &ignored, &ignored)
	phase(l, s.settle, &ignored, &ignored)
	phase(l, measureFor, &first, &rest)
	flows.Wait()
	return first, rest, nil
}
