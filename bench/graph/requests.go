package main

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/testkit/graphtest"
)

func (s settings) graph(calls int) graphtest.Graph {
	return graphtest.Graph{
		Edges: s.instances, Skew: s.skew, Calls: calls, Open: s.open,
		Instances: s.instances, Workers: s.workers, Latency: s.latency, Spread: s.spread,
	}
}

func (s settings) load(times float64) graphtest.Load {
	const quiet = 50
	return graphtest.Load{
		Times: times, Seed: s.seed,
		Quiet: quiet * s.latency, Settle: time.Duration(s.settle) * s.latency, For: time.Duration(s.length) * s.latency,
	}
}

// chosen returns a flag's value if it is set, and otherwise the usual ones.
func chosen[T int | float64](flag T, usual ...T) []T {
	if flag != 0 {
		return []T{flag}
	}
	return usual
}

// A cell measures one stack on a network, and puts the result in words.
type cell func(graphtest.Network, graphtest.Stack) string

func heading(s settings, title string) {
	fmt.Printf("\n%s\n%-24s", title, "")
	for _, c := range s.contenders() {
		fmt.Printf("%-30s", c.name)
	}
	fmt.Println()
}

func row(t *testing.T, s settings, title string, measure cell) {
	fmt.Printf("%-24s", title)
	for _, c := range s.contenders() {
		fmt.Printf("%-30s", c.run(t, measure))
	}
	fmt.Println()
}

func inTurn(t *testing.T, s settings) { wholeRequests(t, s, "in turn", false) }

func sideBySide(t *testing.T, s settings) { wholeRequests(t, s, "side by side", true) }

func wholeRequests(t *testing.T, s settings, how string, sideBySide bool) {
	heading(s, "Calls "+how+": requests completed, of the best possible (their median and p99, in latencies)")
	for _, n := range chosen(s.calls, 2, 4, 8) {
		for _, times := range chosen(s.times, 3, 10) {
			g := s.graph(n)
			g.SideBySide = sideBySide
			row(t, s, fmt.Sprintf("%d calls at %.0fx", n, times), func(network graphtest.Network, stack graphtest.Stack) string {
				got := g.Run(network, stack, s.load(times))
				latency := s.latency.Seconds()
				return fmt.Sprintf("%.1f%% (%.1f, %.1f)", 100*got.Goodput, got.Median.Seconds()/latency, got.P99.Seconds()/latency)
			})
		}
	}
}

func clocks(t *testing.T, s settings) {
	calls, times := cmp.Or(s.calls, 4), cmp.Or(s.times, 10)
	const title = "%d calls at %.0fx, with three edges' clocks apart: completed (the least and the most through one edge)"
	heading(s, fmt.Sprintf(title, calls, times))
	for _, skew := range []time.Duration{0, 20 * time.Millisecond, time.Second} {
		for _, how := range []string{"in turn", "side by side"} {
			g := s.graph(calls)
			g.Edges = 3
			g.Skew = skew
			g.SideBySide = how == "side by side"
			row(t, s, fmt.Sprint(skew, ", ", how), func(network graphtest.Network, stack graphtest.Stack) string {
				got := g.Run(network, stack, s.load(times))
				all := max(got.Completed, 1)
				return fmt.Sprintf("%.1f%% (%d%%, %d%%)", 100*got.Goodput, 100*slices.Min(got.ByEdge)/all, 100*slices.Max(got.ByEdge)/all)
			})
		}
	}
}

func critical(t *testing.T, s settings) {
	heading(s, "Overload two hops down, a third of the capacity critical: critical requests completed (all, of the best possible)")
	calls := cmp.Or(s.calls, 2)
	for _, times := range chosen(s.times, 3, 10) {
		g, load := s.graph(calls), s.load(times)
		g.Between = 1
		load.Critical = 1.0 / 3
		row(t, s, fmt.Sprintf("%d calls at %.0fx", calls, times), func(network graphtest.Network, stack graphtest.Stack) string {
			got := g.Run(network, stack, load)
			return fmt.Sprintf("%.2f%% (%.1f%%)", 100*got.Critical, 100*got.Goodput)
		})
	}
}

func retries(t *testing.T, s settings) {
	const hops, requests = 4, 30
	heading(s, "A request a second through hops that all retry: calls to a failing service for each")
	row(t, s, fmt.Sprint(hops, " hops"), func(network graphtest.Network, stack graphtest.Stack) string {
		return fmt.Sprintf("%.1f", graphtest.Retries(network, stack, hops, requests))
	})
}
