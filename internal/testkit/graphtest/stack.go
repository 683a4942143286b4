package graphtest

import (
	"net/http"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// CriticalPath is that of the requests which an edge must treat as critical. No other service knows it.
const CriticalPath = "/pay"

// A Role says where in a graph an instance stands.
type Role struct {
	Edge bool
	// Open is set if it has no bulkhead.
	Open bool
	// Retries is set if its calls are to be retried.
	Retries bool
	// Timeout is the one number that its rules may have.
	Timeout time.Duration
	// Workers and Latency describe the service that the load ends at, for a peer that has to be tuned.
	Workers int
	Latency time.Duration
}

// A Stack is a way to protect services.
type Stack struct {
	// Server stands in front of one instance's handler, and Client sends one instance's calls to one service.
	Server func(Role, http.Handler) http.Handler
	Client func(Role, http.RoundTripper) http.RoundTripper
	// Relays makes handlers pass on a failed call's status and Fusebox's headers. Otherwise they respond with a bare 500.
	Relays bool
}

// Policy returns the rules for the requests that an instance serves.
func (r Role) Policy() fusebox.Policy {
	p := fusebox.Policy{Timeout: r.Timeout}
	if !r.Open {
		p.Bulkhead = &fusebox.Bulkhead{Max: fusebox.Auto}
	}
	if !r.Retries { // an open breaker would hide how many retries there are
		p.Breaker = &fusebox.Breaker{}
	}
	if !r.Edge {
		p.InheritFrom = []string{Inside}
	}
	return p
}

// Library is Fusebox's middleware and transport in every instance.
func Library(tb testing.TB) Stack {
	return Stack{
		Server: func(role Role, next http.Handler) http.Handler {
			return middleware(tb, role, role.Policy(), next)
		},
		Client: func(role Role, base http.RoundTripper) http.RoundTripper {
			p := fusebox.Policy{Timeout: role.Timeout, Propagate: true}
			if role.Retries {
				p.Retry = &fusebox.Retry{}
			}
			return fusehttp.Transport(newGuard(tb, p), &fusehttp.TransportOptions{Base: base})
		},
	}
}

// EdgeOnly is Fusebox in the edge alone, with a bulkhead for its calls and neither propagate nor inherit_from.
func EdgeOnly(tb testing.TB) Stack {
	return Stack{
		Server: func(role Role, next http.Handler) http.Handler {
			if !role.Edge {
				return next
			}
			return middleware(tb, role, fusebox.Policy{Timeout: role.Timeout}, next)
		},
		Client: func(role Role, base http.RoundTripper) http.RoundTripper {
			p := fusebox.Policy{Timeout: role.Timeout, Bulkhead: &fusebox.Bulkhead{Max: fusebox.Auto}}
			return fusehttp.Transport(newGuard(tb, p), &fusehttp.TransportOptions{Base: base})
		},
	}
}

// newBox returns a box with one guard, "g".
func newBox(tb testing.TB, p fusebox.Policy) *fusebox.Box {
	return webtest.NewBox(tb, fusebox.Rules{Guards: map[string]fusebox.Policy{"g": p}})
}

func newGuard(tb testing.TB, p fusebox.Policy) fusebox.Guard { return newBox(tb, p).Guard("g") }

func middleware(tb testing.TB, role Role, p fusebox.Policy, next http.Handler) http.Handler {
	priority := func(r *http.Request) fusebox.Priority {
		if role.Edge && r.URL.Path == CriticalPath {
			return fusebox.Critical
		}
		return fusebox.Normal
	}
	return fusehttp.Middleware(newGuard(tb, p), &fusehttp.Options{Priority: priority})(next)
}
