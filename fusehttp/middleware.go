package fusehttp

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httproom"
	"github.com/fusebox/fusebox/internal/httpwatch"
)

// Options adjust [Middleware]. Every field may be left out.
type Options struct {
	// TrustedProxies lists the peers whose X-Forwarded-For, and whose header for a limit's tier, are believed. With
	// none, the label "ip" is the peer's address.
	TrustedProxies []netip.Prefix
	// Label returns a request's value for a label that the guard's rules use. Where it
	// returns "", ip, host, method, route, header.X, query.X, cookie.X, path.X and body.PATH are read
	// from the request.
	Label func(r *http.Request, name string) string
	// Cost returns how many permits a request takes, 1 by default.
	Cost func(*http.Request) int
	// Priority returns a request's priority, which calls made with its context
	// inherit. It should not rest on anything that a client is free to choose.
	// A priority other than Normal from a caller in the guard's InheritFrom takes its place.
	Priority func(*http.Request) fusebox.Priority
	// Refuse responds in the handler's place, the function [Refuse] by default. The cause is a
	// [*fusebox.Rejection], a timeout or a drill's failure. Fusebox-Reason, Retry-After and the quota headers are
	// already set. A response with a status below 400 is counted as a fallback. A gRPC
	// client gets a gRPC status in place of a response that it could not read.
	Refuse func(w http.ResponseWriter, r *http.Request, cause error)
	// StallTimeout is how long a client may send or accept nothing, 30s by default;
	// if negative, for ever. It gives way to the server's ReadTimeout and
	// WriteTimeout, and to a deadline that the handler sets.
	StallTimeout time.Duration
	// CORSOrigins lists origins, such as "https://shop.example", whose pages may read the responses that the
	// middleware makes in the handler's place. "*" is any origin, without cookies. Their preflights are counted apart,
	// and one that would be rejected gets 204, so that the real request can be told why. Middleware panics if an
	// entry is not an origin.
	CORSOrigins []string
}

// Middleware returns a function that runs a handler under g.
//
// A refused request gets 429 or 503 and never reaches the handler. Nor does that of a visitor
// in the guard's [fusebox.WaitingRoom], who gets its response and not that of Options.Refuse.
// At the guard's timeout the request's context ends, and if the handler has not
// begun its response the client gets 504 at once. The handler keeps its bulkhead
// slot until it returns. It is never run twice, whatever the guard's retry says.
func Middleware(g fusebox.Guard, opts *Options) func(http.Handler) http.Handler {
	var o Options
	if opts != nil {
		o = *opts
	}
	o.StallTimeout = max(0, cmp.Or(o.StallTimeout, httpguard.DefaultStallTimeout))
	var cors httpguard.CORS
	for _, text := range o.CORSOrigins {
		origin, err := httpguard.ParseOrigin(text)
		if err != nil {
			panic("fusehttp: CORSOrigins: " + err.Error())
		}
		cors = append(cors, origin)
	}
	return func(next http.Handler) http.Handler { return &middleware{guard: g, opts: o, cors: cors, next: next} }
}

// Refuse responds with the status that stands for the cause: 429, 503, 504, or
// 502 for an error that is not Fusebox's. The body is application/problem+json,
// or a plain page for a browser. A handler may use it for the errors of its own guarded calls.
func Refuse(w http.ResponseWriter, r *http.Request, cause error) {
	httpguard.ProblemOf(cause).Write(w, r)
}

type middleware struct {
	guard fusebox.Guard
	opts  Options
	cors  httpguard.CORS
	next  http.Handler
	lots  chain.Lots
}

func (m *middleware) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := httpguard.WithRPCDeadline(r.Context(), r)
	defer cancel()
	if m.opts.Priority != nil {
		ctx = fusebox.WithPriority(ctx, m.opts.Priority(r))
	}
	var usage *usageReader
	if httpwatch.ReadsBody(m.guard.SettleFrom()) {
		usage = &usageReader{ctx: httpwatch.Linger(ctx)}
		ctx = usage.ctx
		defer usage.ctx.Release()
	}
	request := new(chain.Request)
	request.Begin(ctx, &m.lots)
	source := m.sourceOf(r)
	request.SetClient(source.Client)
	member, hasMember := httpguard.FindMember(r.Header)
	ctx = m.inherit(request, member, source.Client)
	visit := httproom.Arrive(ctx, m.guard.Entrance(), r)
	defer visit.End()
	if visit.Waiting() {
		m.limitDrain(w, r)
		m.wait(w, r, visit)
		return
	}
	guard, r, problem := m.guardFor(w, r, source.Client)
	if problem != nil {
		m.cors.Allow(w.Header(), r)
		problem.Write(w, r)
		return
	}
	permit, err := guard.Inbound().AcquireFrom(ctx, source)
	if err != nil {
		m.reject(w, r, visit, err)
		return
	}
	out := new(writer) // a literal would be built on the stack and copied
	out.permit = permit
	out.chain = request
	out.visit = visit
	out.usage = usage
	if truncated := m.serve(out, w, r, hasMember); truncated {
		httpguard.Abort(ctx)
	}
}

// serve runs the handler under out's permit, and reports whether the timeout cut its response short.
func (m *middleware) serve(out *writer, w http.ResponseWriter, r *http.Request, hasMember bool) (truncated bool) {
	outcome := drive.ErrPanicked
	defer func() { out.permit.Done(outcome) }()
	inner := out.start(m, w, r)
	if hasMember || out.chain.PassesOn() {
		inner.Header = httpguard.WithMember(inner.Context(), inner.Header, out.chain.PassesOn())
	}
	defer func() {
		if out.markReturned(); out.clientFault() != nil {
			outcome = httpguard.ClientFault(out.clientFault())
		}
		_ = out.watch.Abandon(outcome) // in case of a panic or a timeout
	}()
	out.usage.ask(inner, out.sources)
	m.next.ServeHTTP(out, inner)
	out.usage.end(out)
	truncated, outcome = out.finish()
	return truncated
}

// reject responds to a request that the guard did not admit.
func (m *middleware) reject(w http.ResponseWriter, r *http.Request, visit *httproom.Visit, cause error) {
	m.limitDrain(w, r)
	httpguard.SetQuota(w.Header(), httpguard.QuotasOf(cause, make([]fusebox.Decision, 0, httpguard.UsualQuotas)))
	m.refuse(w, r, visit, cause)
}

// inherit offers request the member of its baggage, and returns the context to go on with.
func (m *middleware) inherit(request *chain.Request, member string, caller netip.Addr) context.Context {
	request.Offer(member, func() bool { return m.guard.Inherit(caller) })
	if m.guard.Propagates() {
		request.PassOn()
	}
	return httpguard.WithInheritedPriority(request, request)
}

// limitDrain bounds the time that the server spends on the body of a request that the handler never gets.
func (m *middleware) limitDrain(w http.ResponseWriter, r *http.Request) {
	readStall, _ := m.stallTimeouts(r.Context())
	httpguard.NewUpload(w, r, readStall).LimitDrain()
}

func (m *middleware) wait(w http.ResponseWriter, r *http.Request, visit *httproom.Visit) {
	m.cors.Allow(w.Header(), r)
	visit.Write(w)
}

// stallTimeouts returns the stall timeouts for reading and writing, or 0 where the server has its own.
func (m *middleware) stallTimeouts(ctx context.Context) (read, write time.Duration) {
	server, _ := ctx.Value(http.ServerContextKey).(*http.Server)
	if server != nil && server.ReadTimeout <= 0 {
		read = m.opts.StallTimeout
	}
	if server != nil && server.WriteTimeout <= 0 {
		write = m.opts.StallTimeout
	}
	return read, write
}

// refuse responds with a Content-Length, for which it may have to buffer. The client then
// sees it as complete even while a timed-out handler is still running.
func (m *middleware) refuse(w http.ResponseWriter, r *http.Request, visit *httproom.Visit, cause error) {
	if m.cors.AnswerPreflight(w, r) {
		return
	}
	visit.Rejected(httpguard.CauseOf(cause))
	if visit.Waiting() {
		m.wait(w, r, visit)
		return
	}
	m.cors.Allow(w.Header(), r)
	problem := httpguard.ProblemOf(cause)
	if m.opts.Refuse == nil && visit == nil && !httpguard.IsRPCRequest(r) {
		problem.WritePlain(w, r)
		return
	}
	problem.SetHeaders(w.Header())
	response := bufferedResponse{header: w.Header()}
	if m.opts.Refuse != nil {
		m.opts.Refuse(&response, r, cause)
	}
	if m.opts.Refuse == nil || !httpguard.Suits(r.Header, response.header) {
		response = bufferedResponse{header: w.Header()}
		response.header.Del("Content-Encoding")
		problem.Write(&response, r)
	}
	visit.SetCookie(response.header)
	if response.send(w) < http.StatusBadRequest && !httpguard.IsRPC(response.header) {
		m.guard.ReportFallback(r.Context(), cause)
	}
}
