package graphtest

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const latency = 20 * time.Millisecond

func simulate(t *testing.T, g Graph, stack func(testing.TB) Stack, load Load) (got Result) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		network := new(Memory)
		got = g.Run(network, stack(t), load)
		network.Wait()
	})
	t.Logf("%+v", got)
	return got
}

// small has three edges, whose clocks are a whole latency apart, and only its last service sheds.
func small(calls, instances int) Graph {
	return Graph{
		Edges: 3, Skew: 20 * time.Millisecond, Calls: calls, Open: true,
		Instances: instances, Workers: 10, Latency: latency, Spread: 0.3,
	}
}

func overload(times float64) Load {
	return Load{Times: times, Quiet: 50 * latency, Settle: 150 * latency, For: 200 * latency, Seed: 1}
}

func TestOverloadLeavesRequestsWhole(t *testing.T) {
	sideBySide, oneProcess := small(4, 3), small(4, 1)
	sideBySide.SideBySide = true
	oneProcess.Edges = 1
	for name, c := range map[string]struct {
		graph        Graph
		stack        func(testing.TB) Stack
		times, floor float64
	}{
		"4 calls in turn":        {small(4, 2), Library, 3, 0.88},
		"8 calls in turn":        {small(8, 1), Library, 10, 0.85},
		"4 calls side by side":   {sideBySide, Library, 3, 0.80},
		"in one process, no key": {oneProcess, EdgeOnly, 3, 0.88},
	} {
		t.Run(name, func(t *testing.T) {
			got := simulate(t, c.graph, c.stack, overload(c.times))
			if got.Goodput < c.floor {
				t.Errorf("%.1f%% of the best possible completed, want %.0f%%", 100*got.Goodput, 100*c.floor)
			}
			if 2*slices.Min(got.ByEdge) < slices.Max(got.ByEdge) {
				t.Errorf("the edges completed %v", got.ByEdge)
			}
		})
	}
}

func TestProxiesAtEveryHopLeaveRequestsWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, network := small(4, 1), InMemory(t)
		g.Open = false // the edges must not take the 503s that are passed up for an overload of their own
		if got := g.Run(network, Proxies(t, network), overload(10)); got.Goodput < 0.88 {
			t.Errorf("%.1f%% of the best possible completed: %+v", 100*got.Goodput, got)
		}
		time.Sleep(time.Hour) // for the calls whose callers have left
	})
}

func TestCriticalRequestsSurviveAnOverloadTwoHopsDown(t *testing.T) {
	g, load := small(2, 1), overload(3)
	g.Between = 1
	g.Open = false
	load.Critical = 1.0 / 3
	if got := simulate(t, g, Library, load); got.Critical < 0.995 {
		t.Errorf("%.1f%% of the critical requests completed", 100*got.Critical)
	}
}

func TestRetriesDoNotMultiplyOverFourHops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if got := Retries(new(Memory), Library(t), 4, 60); got > 3 || got < 1.5 {
			t.Errorf("the failing service got %.1f calls for each request", got)
		}
	})
}

func TestOffPeakNoRequestIsLost(t *testing.T) {
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		g := Graph{
			Edges: 1 + random.IntN(3), Skew: time.Duration(random.IntN(3)) * time.Second / 2,
			Calls: 1 + random.IntN(8), SideBySide: seed%2 == 0, Between: random.IntN(2),
			Instances: 1 + random.IntN(3), Workers: 10 + random.IntN(10),
			Latency: time.Millisecond << random.IntN(10), Spread: random.Float64(),
		}
		load := Load{Times: 0.2 + 0.4*random.Float64(), For: 100 * g.Latency, Seed: seed}
		if got := simulate(t, g, Library, load); got.Lost > 0 || got.Sent == 0 {
			t.Errorf("%+v at %.1f of its capacity lost %d of %d", g, load.Times, got.Lost, got.Sent)
		}
	}
}
