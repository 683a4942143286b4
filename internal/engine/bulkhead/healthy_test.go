package bulkhead

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

//nolint:gochecknoglobals // flags of the test binary
var (
	healthyRuns = flag.Uint64("healthy", 150, "how many random healthy workloads to run")
	healthyFrom = flag.Uint64("healthy.from", 0, "the seed of the first of them")
)

// A workload is healthy traffic: its dependency never queues, or is under 70% busy. Times are in seconds.
type workload struct {
	length    float64
	instances int
	tenants   int     // 0 if the bulkhead has no keys
	timeout   float64 // 0 for none
	endpoints []endpoint
	burst     burst
	slowdown  slowdown
	checks    float64 // for how long there are only health checks
	limited   bool    // the dependency has only enough workers to be 70% busy at the peak
	stuck     float64 // calls a second that never get a response, from a third of the way; they are not counted
}

type endpoint struct {
	latency, rate float64
	noise         string
	shape         string // how its rate changes
	at, factor    float64
	priority      int
	slowClients   float64 // the share of its calls whose clients read for seconds
}

// A burst is a number of slow calls at once, repeated.
type burst struct {
	calls          int
	latency, every float64
}

// A slowdown makes a share of the calls slower: all, or those of one replica. A cold start is one that fades.
type slowdown struct {
	kind              string
	at, factor, share float64
}

func between(r *rand.Rand, low, high float64) float64 { return low * math.Pow(high/low, r.Float64()) }

func oneOf[T any](r *rand.Rand, of ...T) T { return of[r.IntN(len(of))] }

func randomWorkload(seed uint64) workload {
	r := rand.New(rand.NewPCG(seed, 22))
	w := workload{
		length: 120, instances: oneOf(r, 1, 1, 3, 10), tenants: oneOf(r, 0, 0, 2, 20),
		timeout: oneOf(r, 0.0, 10, 30), checks: oneOf(r, 0.0, 60), limited: r.IntN(3) == 0,
	}
	endpoints, total, prioritized := 1+r.IntN(6), between(r, 5, 400), r.IntN(2) == 0
	slowest := 0.0
	for i := range endpoints {
		e := endpoint{
			latency: between(r, 0.001, 5), rate: total / float64(endpoints) * between(r, 0.1, 2),
			noise: oneOf(r, "even", "uniform", "lognormal", "exponential"),
			shape: oneOf(r, "steady", "steady", "starts", "stops", "grows", "steps"),
			at:    w.length * (0.1 + 0.7*r.Float64()), factor: between(r, 2, 10),
			slowClients: oneOf(r, 0, 0, 0, 0.05, 1),
		}
		if i == 0 && e.shape == "starts" {
			e.shape = "steady"
		}
		if prioritized {
			e.priority = r.IntN(4) - 1
		}
		slowest = max(slowest, e.latency)
		w.endpoints = append(w.endpoints, e)
	}
	if r.IntN(3) == 0 {
		w.burst = burst{calls: 10 + r.IntN(90), latency: between(r, 0.5, 5), every: between(r, 15, 60)}
	}
	w.slowdown = slowdown{
		kind: oneOf(r, "", "", "sudden", "gradual", "cold"), at: w.length * (0.1 + 0.6*r.Float64()),
		factor: between(r, 2, 40), share: oneOf(r, 1, 1, 1.0/3),
	}
	w.slowdown.factor = min(w.slowdown.factor, max(8/slowest, 1))
	return w
}

// rateAt is the endpoint's share of its peak rate.
func (e endpoint) rateAt(t, length float64) float64 {
	switch {
	case e.shape == "starts" && t < e.at, e.shape == "stops" && t > e.at:
		return 0
	case e.shape == "steps" && t < e.at:
		return 1 / e.factor
	case e.shape == "grows":
		return t / length
	}
	return 1
}

func (e endpoint) draw(r *rand.Rand) float64 {
	switch e.noise {
	case "uniform":
		return e.latency * (2 + 2*r.Float64()) / 3
	case "lognormal":
		return e.latency * math.Exp(0.6*r.NormFloat64()-0.18)
	case "exponential":
		return e.latency * r.ExpFloat64()
	}
	return e.latency * (0.99 + 0.02*r.Float64())
}

func (d slowdown) factorAt(t float64, r *rand.Rand) float64 {
	const over = 20
	switch {
	case r.Float64() > d.share:
		return 1
	case d.kind == "sudden" && t > d.at:
		return d.factor
	case d.kind == "gradual":
		return 1 + (d.factor-1)*min(max(t-d.at, 0)/over, 1)
	case d.kind == "cold":
		return 1 + (d.factor-1)*max(1-t/over, 0)
	}
	return 1
}

// workers is enough for the peak, bursts included, to keep them 70% busy.
func (w workload) workers() int {
	if !w.limited {
		return math.MaxInt
	}
	busy := 0.0
	for _, e := range w.endpoints {
		busy += e.rate * e.latency
	}
	if w.slowdown.kind != "" {
		busy *= 1 + (w.slowdown.factor-1)*w.slowdown.share
	}
	return int(math.Ceil((busy + float64(w.burst.calls)) / 0.7))
}

// never is the work of a call that outlasts any caller.
const never = 1000

// harm is what a bulkhead did to a workload.
type harm struct{ calls, lost, delayed int }

func (w workload) run(seed uint64) (h harm) {
	s := newSim(1, time.Second, seed)
	s.deploy(w.instances, Config{Auto: true, Fair: w.tenants > 0}, s.rand.Int64N(1<<50), maxSkew)
	s.workers, s.timeout, s.deadline = w.workers(), w.timeout, 60
	for range int(w.checks) {
		for range w.instances {
			s.sendCall(&call{work: 0.0003})
		}
		s.run(1)
	}
	for _, e := range w.endpoints {
		w.offer(s, e)
	}
	for t := w.burst.every / 2; w.burst.calls > 0 && t < w.length; t += w.burst.every {
		for range w.burst.calls {
			s.after(s.span(t+0.02*s.rand.Float64()), func() { s.sendCall(&call{work: w.burst.latency}) })
		}
	}
	for t := w.length / 3; w.stuck > 0 && t < w.length; t += s.rand.ExpFloat64() / w.stuck {
		s.after(s.span(t), func() { s.sendCall(&call{work: never}) })
	}
	s.run(w.length + s.deadline)
	for _, c := range s.calls {
		if c.work == never {
			continue
		}
		h.calls++
		if !c.served {
			h.lost++
		} else if c.began-c.sent > c.done-c.began {
			h.delayed++
		}
	}
	return h
}

func (w workload) offer(s *sim, e endpoint) {
	start, longest := s.now, 20.0
	if w.timeout > 0 {
		longest = min(longest, w.timeout/2) // or the workload would not be healthy
	}
	var next func()
	next = func() {
		t := float64(s.now-start) / float64(time.Second)
		if t > w.length {
			return
		}
		s.after(s.span(s.rand.ExpFloat64()/e.rate), next)
		if s.rand.Float64() >= e.rateAt(t, w.length) {
			return
		}
		c := &call{priority: e.priority, work: min(e.draw(s.rand)*w.slowdown.factorAt(t, s.rand), longest)}
		if w.tenants > 0 {
			c.tenant = string(rune('a' + s.rand.IntN(w.tenants)))
		}
		if s.rand.Float64() < e.slowClients {
			c.reading = between(s.rand, 1, 10)
		}
		s.sendCall(c)
	}
	s.after(s.span(s.rand.ExpFloat64()/e.rate), next)
}

func (w workload) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d instances, %d tenants, timeout %v, %v s of checks, limited %t, %.3g/s stuck, burst %.3v, slowdown %.3v",
		w.instances, w.tenants, w.timeout, w.checks, w.limited, w.stuck, w.burst, w.slowdown)
	for _, e := range w.endpoints {
		fmt.Fprintf(&b, "\n\t%.3g s %s, %.3g/s %s at %.0f, priority %d, %v slow clients",
			e.latency, e.noise, e.rate, e.shape, e.at, e.priority, e.slowClients)
	}
	return b.String()
}

func TestHealthyWorkloadsLoseNothingAndAreHardlyDelayed(t *testing.T) {
	t.Parallel()
	whole, prompt := unharmed(t, randomWorkload)
	atLeast(t, "the share of workloads that lost no call", whole, 0.99)
	atLeast(t, "the share with under 1% of calls delayed by more than their latency", prompt, 0.97)
}

func TestHealthyWorkloadsLoseNothingBesideAnEndpointThatHangs(t *testing.T) {
	t.Parallel()
	whole, _ := unharmed(t, func(seed uint64) workload {
		w := randomWorkload(seed)
		w.limited, w.stuck = false, between(rand.New(rand.NewPCG(seed, 0)), 0.2, 50)
		// If all the others stop, every call hangs, and so the dependency does.
		w.endpoints = append(w.endpoints, endpoint{latency: 0.05, rate: float64(w.instances)})
		return w
	})
	atLeast(t, "the share of workloads that lost no other call", whole, 0.99)
}

// unharmed returns the share of workloads that lost no call, and the share with under 1% of calls delayed.
func unharmed(t *testing.T, generate func(seed uint64) workload) (whole, prompt float64) {
	t.Helper()
	for seed := *healthyFrom; seed < *healthyFrom+*healthyRuns; seed++ {
		w := generate(seed)
		h := w.run(seed)
		if h.lost == 0 {
			whole++
		}
		if h.delayed*100 < h.calls {
			prompt++
		}
		if h.lost > 0 || h.delayed*100 >= h.calls {
			t.Logf("seed %d: %+v: %v", seed, h, w)
		}
	}
	runs := float64(*healthyRuns)
	t.Logf("of %v workloads, %v lost no call, and %v had under 1%% of calls delayed", runs, whole, prompt)
	return whole / runs, prompt / runs
}

// Few random workloads look much like a queue. These do, each in its own way.
func TestHealthyWorkloadsThatResembleAQueueLoseNothing(t *testing.T) {
	for name, c := range map[string]struct {
		seed    uint64
		delayed float64
	}{
		"one of two tenants has a run of slow calls":       {201215, 0.01},
		"a tenant's slow calls follow health checks":       {201474, 0.01},
		"slow calls follow health checks":                  {200562, 0.01},
		"a few calls rise in order":                        {201155, 0.01},
		"the calls that go first are the quick ones":       {201079, 1},
		"responses pause as the dependency becomes slower": {201480, 0.01},
	} {
		t.Run(name, func(t *testing.T) {
			h := randomWorkload(c.seed).run(c.seed)
			atMost(t, "the calls lost", float64(h.lost), 0)
			atMost(t, "the share delayed", float64(h.delayed)/float64(h.calls), c.delayed)
		})
	}
}
