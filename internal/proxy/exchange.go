package proxy

import (
	"cmp"
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/engine/receipt"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httproom"
	"github.com/fusebox/fusebox/internal/httpsend"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/proxy/jwt"
	"github.com/fusebox/fusebox/internal/proxy/lastgood"
	"github.com/fusebox/fusebox/internal/proxy/route"
	"github.com/fusebox/fusebox/internal/proxy/upstream"
)

// statusClientLeft is logged, as by nginx, for a client that did not wait for its response.
const statusClientLeft = 499

// An exchange is one request and its response.
type exchange struct {
	proxy       *Proxy
	snapshot    *snapshot
	w           http.ResponseWriter
	control     http.ResponseController
	r           *http.Request
	conn        *clientConn // nil on someone else's server
	upload      *httpguard.Upload
	client      string
	path        string // escaped, as sent
	upgrade     string
	trustedPeer bool
	session     *upstream.Session // nil unless the client's connection has authenticated

	claims jwt.Labels
	body   *httpguard.Body // nil unless a rule of the route uses it

	match      route.Match
	route      *compiledRoute
	chain      chain.Request
	visit      *httproom.Visit
	call       httpsend.Call
	out        http.Request                      // what upstreams are sent, before their own settings apply
	upstream   atomic.Pointer[upstream.Upstream] // the last one tried
	dropped    atomic.Bool                       // an attempt has met a closing connection
	lastGood   *lastgood.Request                 // nil unless the route keeps its response
	forwarding [4]string                         // the values of its X-Forwarded headers and X-Real-IP
	grpcBody   grpcBody
	buffer     *buffer
	buffered   httpsend.BufferedBody

	// Until responding is set, a transport's goroutine may use w for a 1xx response.
	mu         sync.Mutex
	responding bool

	receipt  *receipt.Receipt // nil without an access log
	status   int
	fellBack bool
	bodyErr  error // why a response that began well failed after all
	problem  httpguard.Problem
}

// ServeHTTP implements [http.Handler].
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := &exchange{proxy: p, snapshot: p.snapshot.Load(), w: w, control: *http.NewResponseController(w), r: r}
	x.upload = httpguard.NewUpload(w, r, p.opts.stall)
	x.conn, _ = r.Context().Value(clientConnKey{}).(*clientConn)
	if r.ProtoMajor > 1 && x.conn != nil {
		growStack(false)
		x.conn.streams.Add(1)
		defer x.conn.streams.Add(-1)
	}
	trusted := x.snapshot.table.Trusted
	if x.trustedPeer = len(trusted) > 0 && httpguard.IsTrusted(r.RemoteAddr, trusted); x.trustedPeer || x.conn == nil {
		x.client = httpguard.Label(r, "ip", trusted)
	} else {
		x.client = x.conn.ip
	}
	if x.path, _, _ = strings.Cut(r.RequestURI, "?"); r.URL.IsAbs() {
		x.path = "/" + strings.TrimPrefix(r.URL.EscapedPath(), "/")
	}
	x.claims = x.snapshot.tokens.Labels(r.Header)
	if p.opts.AccessLog != nil {
		x.receipt = new(receipt.Receipt)
		defer x.log(time.Now())
	}

	// Upstreams differ in where such a target ends.
	if strings.ContainsAny(r.RequestURI, "# ") {
		x.writeClientError(http.StatusBadRequest, "The request's target holds a space or a # that is not escaped.")
		return
	}
	// The server does not check these in every form of request. One that cannot be sent on would count against the upstream.
	if !httpguts.ValidHostHeader(r.Host) || !httpguts.ValidHeaderFieldName(r.Method) {
		x.writeClientError(http.StatusBadRequest, "The request's method or host is malformed.")
		return
	}
	var ok bool
	if x.match, ok = x.snapshot.table.Match(r.Method, r.Host, x.path); !ok || r.Method == http.MethodConnect {
		x.writeClientError(http.StatusNotFound, "No route matches this request.")
		return
	}
	x.route = &x.snapshot.routes[x.match.Index]
	if x.route.mayUseHTTP2 && httpguard.StreamsMessages(r) && slices.ContainsFunc(x.route.to, x.servesRPC) {
		x.upload.DisableTimeout()
	}
	if problem := x.readBodyLabels(); problem != nil {
		x.writeClientError(problem.Status, problem.Detail)
		return
	}
	defer x.release()
	ctx, cancel := httpguard.WithRPCDeadline(r.Context(), r)
	defer cancel()
	x.chain.Begin(receipt.With(ctx, x.receipt), &p.lots)
	x.respond(x.forward(&x.chain))
}

// readBodyLabels waits for a body that the route's rules need, before the request holds anything of its guards'.
func (x *exchange) readBodyLabels() *httpguard.Problem {
	for _, g := range x.route.bodyGuards {
		for _, name := range g.Labels() {
			if !httpguard.IsBodyLabel(name) {
				continue
			}
			if x.body == nil {
				x.body = httpguard.ReadBody(x.r, x.upload)
			}
			if _, problem := x.body.Label(name); problem != nil && g.Enforces(name) {
				return problem
			}
		}
	}
	return nil
}

func (x *exchange) label(name string) string {
	switch {
	case name == "ip":
		return x.client
	case name == "route" && x.route != nil:
		return x.route.Match
	case strings.HasPrefix(name, label.JWTPrefix):
		return x.claims[name]
	case x.body != nil && httpguard.IsBodyLabel(name):
		value, _ := x.body.Label(name)
		return value
	}
	if wildcard, ok := strings.CutPrefix(name, "path."); ok {
		return x.match.Value(wildcard)
	}
	return httpguard.Label(x.r, name, nil)
}

// scratch returns the exchange's buffer.
func (x *exchange) scratch() []byte {
	if x.buffer == nil {
		x.buffer, _ = x.proxy.buffers.Get().(*buffer)
	}
	return x.buffer[:]
}

func (x *exchange) release() {
	if x.buffer != nil {
		x.proxy.buffers.Put(x.buffer)
	}
	if x.lastGood != nil {
		x.lastGood.End()
	}
	x.visit.End()
	x.recycleHeader()
}

// respond sends the client the upstream's response, a fallback or an error.
func (x *exchange) respond(res *http.Response, err error) {
	x.mu.Lock()
	x.responding = true
	x.mu.Unlock()
	if errors.Is(err, errWaiting) {
		x.writeWaiting()
		return
	}
	outcome := err
	if res != nil {
		defer res.Body.Close()
		outcome = httpguard.Classify(res.StatusCode, res.Header)
	}
	defer func() { x.proxy.box.CountRequest(x.r.Context(), cmp.Or(outcome, x.bodyErr), x.fellBack) }()
	if x.call.Sent() && x.upload.BlocksConn() {
		// An upstream that responds early may never take the rest of the body.
		x.w.Header().Set("Connection", "close")
	}
	if x.call.Sent() {
		defer x.upload.Interrupt()
	}

	if outcome != nil {
		httpguard.MarkRetried(x.w.Header(), &x.chain)
	}
	if err == nil {
		x.visit.Responded(res.StatusCode)
	} else {
		x.visit.Rejected(httpguard.CauseOf(err))
	}
	if x.visit.Waiting() {
		x.writeWaiting()
		return
	}
	// A fallback would drop the cookie of a waiting room further down.
	if err == nil && (!httpguard.FailedResponse(res) || httproom.TellsToWait(res.Header)) {
		x.relay(res)
		return
	}
	switch requestErr := errors.Join(x.upload.Err(), x.call.Err()); {
	case errors.Is(requestErr, os.ErrDeadlineExceeded):
		outcome = httpguard.ClientFault(requestErr)
		x.writeClientError(http.StatusRequestTimeout, "The request's body came too slowly.")
	case requestErr != nil || errors.Is(err, errMalformedTrailer):
		outcome = httpguard.ClientFault(cmp.Or(requestErr, err))
		x.writeClientError(http.StatusBadRequest, "The request is malformed, or its body broke off.")
	case errors.Is(err, errHeadersTooLarge):
		x.writeClientError(http.StatusRequestHeaderFieldsTooLarge, "The request's headers are larger than the service accepts.")
	case x.r.Context().Err() != nil:
		x.status = statusClientLeft
		httpguard.Abort(x.r.Context())
	default:
		x.writeFallback(res, err)
	}
}

// writeFallback handles a refusal, a timeout or a failure. Without a matching
// fallback it relays the upstream's response, if any, or else writes the problem.
func (x *exchange) writeFallback(res *http.Response, err error) {
	if stream, ok := errors.AsType[errorStream](err); ok {
		res = stream.res
	}
	x.problem = httpguard.ProblemOf(err)
	if x.answerPreflight() {
		return
	}
	f := x.fallbackFor(x.problem.Reason)
	x.fellBack = f != nil
	if res != nil {
		if reason := httpguard.Cause(res.Header.Get(httpguard.ReasonHeader)); reason.Deliberate() {
			x.problem.Reason = reason // or the breakers further up would count it as a failure
		}
	}
	if f == nil && res != nil {
		x.relay(res)
		return
	}
	x.setLocalDeadlines()
	if f == nil {
		x.status = x.problem.Status
		httpguard.SetQuota(x.w.Header(), x.call.Quotas)
		x.snapshot.cors.Allow(x.w.Header(), x.r)
		x.visit.SetCookie(x.w.Header())
		x.writeProblem()
		return
	}
	x.route.guard.ReportFallback(x.r.Context(), err)
	if up := x.upstream.Load(); up != nil && up.Guard.Name() != x.route.Guard {
		up.Guard.ReportFallback(x.r.Context(), err)
	}
	x.status = x.writeFallbackResponse(f)
}

// writeWaiting responds to a visitor who has to wait.
func (x *exchange) writeWaiting() {
	x.problem = x.visit.Problem()
	x.status = x.problem.Status
	x.setLocalDeadlines()
	x.snapshot.cors.Allow(x.w.Header(), x.r)
	x.visit.Write(x.w)
}

// writeProblem responds in the client's protocol. But a Connect stream's error
// has the status 200, which would hide the timeout of an ordinary app.
func (x *exchange) writeProblem() {
	claimsStream := httpguard.FramingOf(x.r.Header) == httpguard.ConnectStream
	if claimsStream && x.problem.Reason == httpguard.Timeout && !slices.ContainsFunc(x.route.to, x.servesRPC) {
		x.problem.WritePlain(x.w, x.r)
		return
	}
	x.problem.Write(x.w, x.r)
}

// writeClientError responds to an invalid request with a 4xx.
func (x *exchange) writeClientError(status int, detail string) {
	if x.answerPreflight() {
		return
	}
	x.setLocalDeadlines()
	x.status = status
	x.snapshot.cors.Allow(x.w.Header(), x.r)
	httpguard.SetQuota(x.w.Header(), x.call.Quotas)
	httpguard.Problem{Status: status, Detail: detail}.Write(x.w, x.r)
}

// answerPreflight responds to a listed origin's preflight in place of an error, and reports whether it did.
func (x *exchange) answerPreflight() bool {
	if !x.snapshot.cors.IsPreflight(x.r) {
		return false
	}
	x.setLocalDeadlines()
	x.status = http.StatusNoContent
	return x.snapshot.cors.AnswerPreflight(x.w, x.r)
}

func (x *exchange) setLocalDeadlines() {
	x.upload.LimitDrain()
	x.setWriteDeadline()
}

func (x *exchange) setWriteDeadline() {
	_ = x.control.SetWriteDeadline(time.Now().Add(x.proxy.opts.stall)) // if it fails, so will the write
}

func (x *exchange) withLabels(g fusebox.Guard) fusebox.Guard {
	return httpguard.WithRequestLabels(x.snapshot.cors.Mark(g, x.r), x.trustedPeer, x.label)
}
