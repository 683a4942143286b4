package graphtest

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Graph is edges whose requests need calls to a service that has only so many workers.
type Graph struct {
	Edges int
	// Skew is how far the last edge's clock is ahead of the first's. The others lie evenly between.
	Skew time.Duration
	// Calls is how many each request needs: in turn, unless SideBySide is set.
	Calls      int
	SideBySide bool
	// Between is how many services, of one instance each, pass every call on.
	Between int
	// Open leaves all shedding to the last service. Otherwise every service has a bulkhead.
	Open bool

	// Each of the last service's instances has its own [Workers].
	Instances, Workers int
	Latency            time.Duration
	Spread             float64
}

// A Load is requests that come at random.
type Load struct {
	// Times is their rate, and Critical that of the critical ones among them, as multiples of the capacity.
	Times, Critical float64
	// Quiet is spent first, at half the capacity. Then the load runs for Settle, and is measured for For.
	Quiet, Settle, For time.Duration
	Seed               uint64
}

// A Result describes the time for which the load was measured.
type Result struct {
	// Sent counts the requests that came in that time, and Lost those of them that never completed.
	Sent, Lost int
	// Critical is the share of the critical ones among them that completed.
	Critical float64

	// Completed counts the requests that completed in that time. Later ones meet no new load, and would flatter a long queue.
	Completed int
	// Goodput is Completed as a share of the most that the workers could have completed.
	Goodput float64
	// ByEdge splits Completed.
	ByEdge []int
	// Median and P99 are their latencies.
	Median, P99 time.Duration
}

// timeout is that of clients and of all rules.
func (g Graph) timeout() time.Duration { return max(100*g.Latency, time.Second) }

// capacity is in requests a second.
func (g Graph) capacity() float64 {
	return float64(g.Instances*g.Workers) / g.Latency.Seconds() / float64(g.Calls)
}

// build starts the services, and returns the edges' URLs.
func (g Graph) build(network Network, stack Stack, seed uint64) (edges []string) {
	role := Role{Timeout: g.timeout(), Workers: g.Workers, Latency: g.Latency}
	var urls []string
	for i := range g.Instances {
		workers := Workers(g.Workers, g.Latency, g.Spread, seed+uint64(i)) //nolint:gosec // an index
		urls = append(urls, network.Serve(stack.Server(role, workers)))
	}
	role.Workers *= g.Instances
	role.Open = g.Open
	for range g.Between {
		app := &caller{transport: stack.Client(role, network), urls: urls, calls: 1, relays: stack.Relays}
		urls = []string{network.Serve(stack.Server(role, app))}
	}
	role.Edge = true
	for i := range g.Edges {
		ahead := g.Skew * time.Duration(i) / time.Duration(max(g.Edges-1, 1))
		app := &caller{
			transport: stack.Client(role, skewed{network, ahead}), urls: urls,
			calls: g.Calls, sideBySide: g.SideBySide, relays: stack.Relays,
		}
		edges = append(edges, network.Serve(stack.Server(role, app)))
	}
	return edges
}

// A sample is one request.
type sample struct {
	edge      int
	critical  bool
	completed bool

	began, ended time.Time
}

// Run builds the graph, and offers it the load.
func (g Graph) Run(network Network, stack Stack, load Load) Result {
	edges := g.build(network, stack, load.Seed<<8)
	random := rand.New(rand.NewPCG(load.Seed, 1)) //nolint:gosec // a simulation
	var requests sync.WaitGroup
	var samples []*sample
	next := time.Now()
	offer := func(times float64, length time.Duration) {
		for end := next.Add(length); next.Before(end); {
			time.Sleep(time.Until(next))
			s := &sample{edge: random.IntN(len(edges)), critical: random.Float64() < load.Critical/load.Times}
			samples = append(samples, s)
			requests.Go(func() { s.send(network, edges[s.edge], g.timeout()) })
			next = next.Add(time.Duration(random.ExpFloat64() / (times * g.capacity()) * float64(time.Second)))
		}
	}
	offer(min(0.5, load.Times), load.Quiet)
	offer(load.Times, load.Settle)
	from := next
	offer(load.Times, load.For)
	requests.Wait()
	return g.summarize(samples, from, load.For)
}

func (s *sample) send(network Network, url string, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if s.critical {
		url += CriticalPath
	}
	s.began = time.Now()
	s.completed = get(ctx, network, url, nil).StatusCode == http.StatusOK //nolint:bodyclose // get closes it
	s.ended = time.Now()
}

func (g Graph) summarize(samples []*sample, from time.Time, length time.Duration) Result {
	measured := func(t time.Time) bool { return !t.Before(from) && t.Sub(from) < length }
	result := Result{ByEdge: make([]int, g.Edges)}
	var latencies []time.Duration
	var critical float64
	for _, s := range samples {
		if s.completed && measured(s.ended) {
			latencies = append(latencies, s.ended.Sub(s.began))
			result.ByEdge[s.edge]++
		}
		if s.began.Before(from) {
			continue
		}
		result.Sent++
		if !s.completed {
			result.Lost++
		}
		if s.critical {
			critical++
		}
		if s.critical && s.completed {
			result.Critical++
		}
	}
	result.Completed = len(latencies)
	result.Goodput = float64(result.Completed) / (g.capacity() * length.Seconds())
	result.Critical /= max(critical, 1)
	if len(latencies) > 0 {
		slices.Sort(latencies)
		result.Median = latencies[len(latencies)/2]
		result.P99 = latencies[len(latencies)*99/100]
	}
	return result
}

// Retries sends a request a second down a chain of hops, each of which retries, to a service that always fails.
// It returns how many calls that service got for each.
func Retries(network Network, stack Stack, hops, requests int) float64 {
	var calls atomic.Int64
	url := network.Serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		w.WriteHeader(http.StatusInternalServerError)
	}))
	for hop := range hops {
		role := Role{Edge: hop == hops-1, Retries: true, Timeout: time.Minute}
		app := &caller{transport: stack.Client(role, network), urls: []string{url}, calls: 1, relays: stack.Relays}
		url = network.Serve(stack.Server(role, app))
	}
	var sent sync.WaitGroup
	for range requests {
		sent.Go(func() { new(sample).send(network, url, time.Minute) })
		time.Sleep(time.Second)
	}
	sent.Wait()
	return float64(calls.Load()) / float64(requests)
}
