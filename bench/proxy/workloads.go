package main

import "github.com/fusebox/fusebox/bench/internal/stacks"

// A workload is what is sent, and to what.
type workload struct {
	name     string
	script   string // for wrk
	path     string // after the first slash
	pool     bool   // the upstream has several replicas
	reject   bool   // the limit admits one request, so all that are measured get 429
	protocol protocol
	// stacks, if set, are Go middleware that is measured in place of the proxies.
	stacks []stacks.Stack
}

type protocol int

const (
	http1 protocol = iota
	http2OverTLS
	grpcOverH2C
)

const poolSize = 3

func workloads() []workload {
	const post = `wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", string.rep("x", 500), "text/plain"`
	return []workload{
		{name: "GET"},
		{name: "POST", script: post},
		{name: "pool", pool: true},
		{name: "429", reject: true},
		{name: "256KB", path: "large"},
		{name: "h2", protocol: http2OverTLS},
		{name: "gRPC", path: "grpc.health.v1.Health/Check", protocol: grpcOverH2C},
		{name: "middleware", stacks: append(stacks.ByAddress(), stacks.Bare())},
		{name: "middleware-429", stacks: stacks.ByAddress(), reject: true},
		{name: "middleware-timeout", stacks: append(stacks.WithTimeout(), stacks.Bare())},
		{name: "middleware-timeout-429", stacks: stacks.WithTimeout(), reject: true},
	}
}

func workloadNames() (names []string) {
	for _, w := range workloads() {
		names = append(names, w.name)
	}
	return names
}

func (w workload) url(addr string) string {
	if w.protocol == http2OverTLS {
		return "https://" + addr + "/" + w.path
	}
	return "http://" + addr + "/" + w.path
}

// upstreamScheme is spelt the same by Fusebox and Traefik.
func (w workload) upstreamScheme() string {
	if w.protocol == grpcOverH2C {
		return "h2c"
	}
	return "http"
}
