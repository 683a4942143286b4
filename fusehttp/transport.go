package fusehttp

import (
	"context"
	"net/http"
	"net/netip"
	"runtime"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httpsend"
)

// TransportOptions adjust [Transport]. Every field may be left out.
type TransportOptions struct {
	// Base sends the requests. The default has the settings of [http.DefaultTransport] and connections
	// of its own, which it retires when they are old, silent or about to be closed by the server.
	Base http.RoundTripper
	// Guard chooses a guard for each request, in place of the one given to [Transport].
	Guard func(*http.Request) fusebox.Guard
	// Label returns a request's value for a label that the guard's rules use.
	// Where it returns "", host, method, header.X, query.X and cookie.X are read from the request.
	Label func(r *http.Request, name string) string
	// Cost returns how many permits each attempt takes, 1 by default.
	Cost func(*http.Request) int
	// Idempotent declares a request safe to repeat although its method is not.
	Idempotent func(*http.Request) bool
	// Classify judges each response, such as a 410 or a 200 that holds an error. Nil leaves that to the status.
	// An error is the attempt's outcome, and takes marks: [fusebox.Benign] is a success, and
	// [fusebox.Permanent] a failure that is not retried. The caller still gets the response, and not that error.
	//
	// It may read up to 1 MiB of the body, which the caller can then read again. It should
	// not read a stream, since the caller waits for it. It may be called concurrently.
	Classify func(*http.Response) error
}

// Transport returns a RoundTripper that sends each request under g.
//
// A refused request gets a [*fusebox.Rejection] for its error, and one that runs
// out of time [fusebox.ErrTimeout]. The permit lasts until the response's body is
// read to its end or closed, or the request's context ends. If g has a timeout, a
// body that lies unread for that long, and for at least 30s, is closed.
//
// If g has a retry, failures and 429s are retried, provided that the request
// was never sent or is idempotent. A body without GetBody is kept for that up
// to 1 MiB, and 64 MiB for all requests. When the attempts run out, the last response
// is returned, readable. If g has a hedge, it applies to GET, HEAD and OPTIONS.
func Transport(g fusebox.Guard, opts *TransportOptions) http.RoundTripper {
	t := &transport{guard: g}
	if opts != nil {
		t.opts = *opts
	}
	if standard, ok := http.DefaultTransport.(*http.Transport); ok && t.opts.Base == nil {
		pool := httpsend.NewConnPool(standard)
		t.opts.Base = pool
		// A program may make a transport for each request.
		runtime.AddCleanup(t, (*httpsend.ConnPool).CloseIdleConnections, pool)
	} else if t.opts.Base == nil {
		t.opts.Base = http.DefaultTransport
	}
	return t
}

type transport struct {
	guard  fusebox.Guard
	opts   TransportOptions
	bodies httpsend.BodyBudget
}

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	g := t.guardFor(r)
	call := &httpsend.Call{
		Idempotent: httpguard.IsIdempotent(r.Method) || t.opts.Idempotent != nil && t.opts.Idempotent(r),
		Hedge:      httpsend.CanHedge(r), Budget: &t.bodies, Classify: t.opts.Classify,
		Source: httpguard.SourceOf(r, netip.Addr{}),
	}
	if timeout := g.Timeout(); timeout > 0 {
		call.BodyIdleTimeout = max(timeout, httpguard.DefaultStallTimeout)
	}
	ctx := call.Begin(r.Context(), r, g.Attempts() > 1, nil)
	defer call.End()
	send := func(ctx context.Context, permits httpsend.Permits) (*http.Response, error) {
		return call.Send(ctx, permits, t.opts.Base, nil)
	}
	res, err := call.Do(ctx, g, httpsend.Permits{Propagate: g.Propagates()}, send)
	if res != nil {
		res.Request = r
	}
	return res, err
}

// CloseIdleConnections lets [http.Client.CloseIdleConnections] reach the base.
func (t *transport) CloseIdleConnections() {
	(&http.Client{Transport: t.opts.Base}).CloseIdleConnections()
}
