package proxy

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/textproto"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httproom"
	"github.com/fusebox/fusebox/internal/httpsend"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/proxy/http1"
	"github.com/fusebox/fusebox/internal/proxy/route"
	"github.com/fusebox/fusebox/internal/proxy/upstream"
)

var (
	errUnexpectedUpgrade = errors.New("the upstream switched to a protocol that was not asked for")
	errMalformedTrailer  = errors.New("the name of a trailer is malformed")
	errHeadersTooLarge   = errors.New("the request's headers are over the upstream's limit")
	errFailureTooLarge   = errors.New("the upstream failed, with an answer too long to keep")
	errWaiting           = errors.New("the visitor has to wait")
)

// forward takes the request through its route's guard, then each upstream's in turn.
func (x *exchange) forward(ctx context.Context) (*http.Response, error) {
	r := x.r
	x.upgrade, x.session = upgradeOf(r), x.conn.sessionFor(r)
	x.out = http.Request{Method: r.Method, Host: r.Host, Header: x.forwardedHeader(), Trailer: r.Trailer}
	if x.upload != nil {
		x.out.Body, x.out.ContentLength = x.upload, r.ContentLength
	}
	client, _ := clientip.Parse(x.client) // one on a Unix socket has no address
	x.inherit(client)
	x.lastGood = x.beginLastGood()
	if x.route.Priority != fusebox.Normal {
		ctx = fusebox.WithPriority(ctx, x.route.Priority)
	}
	ctx = httpguard.WithInheritedPriority(ctx, &x.chain)
	x.visit = httproom.Arrive(ctx, x.route.entrance, r)
	if x.visit.Waiting() {
		return nil, errWaiting
	}
	x.call.Idempotent = x.route.Idempotent || httpguard.IsIdempotent(r.Method)
	x.call.Source = httpguard.SourceOf(r, client)
	x.call.ResendLimited = x.route.FailoverOnLimited
	x.call.Hedge = x.session == nil && httpsend.CanHedge(&x.out)
	x.call.Budget, x.call.Untraced = &x.proxy.bodies, !x.route.mayUseHTTP2
	ctx = x.call.Begin(ctx, &x.out, x.route.mayRepeat, x.relayInformational)
	defer x.call.End()
	if x.route.Guard == "" {
		return x.failOver(ctx, httpsend.Permits{})
	}
	return x.call.Do(ctx, x.withLabels(x.route.guard), httpsend.Permits{}, x.failOver)
}

// failOver tries the route's upstreams in order. If all fail, it returns the result
// of the last one that was called, in preference to a later one's refusal.
func (x *exchange) failOver(ctx context.Context, permits httpsend.Permits) (best *http.Response, bestErr error) {
	called := false
	for i, up := range x.route.to {
		hasNext := i+1 < len(x.route.to)
		skipLimited := hasNext && x.route.FailoverOnLimited
		res, err := x.try(ctx, permits, up, skipLimited)
		if err == nil && skipLimited && httpguard.RateLimited(res) {
			x.call.Declined()
		} else if err == nil && !httpguard.FailedResponse(res) {
			return res, nil
		}
		cause := httpguard.CauseOf(err)
		deliberate := cause == httpguard.Limited && !skipLimited || cause == httpguard.Degraded
		tryNext := hasNext && !deliberate && ctx.Err() == nil && x.call.CanResend()
		if tryNext && err == nil {
			res, err = bufferFailure(res)
		}
		if refused := errors.Is(err, fusebox.ErrRejected); !refused || !called {
			best, bestErr, called = res, err, !refused
		}
		if !tryNext || !x.call.Rewind() {
			break
		}
	}
	return best, bestErr
}

// try calls one upstream under its guard.
func (x *exchange) try(
	ctx context.Context, permits httpsend.Permits, up *upstream.Upstream, skipLimited bool,
) (*http.Response, error) {
	if skipLimited {
		ctx, permits = permits.WithAlternative(ctx)
	}
	permits.Propagate = x.propagatesTo(up)
	x.upstream.Store(up)
	guard := x.withLabels(up.Guard)
	send := func(ctx context.Context, permits httpsend.Permits) (*http.Response, error) {
		return x.send(ctx, permits, up)
	}
	if x.route.Guard != "" && up.Upstream.Guard == "" && !up.IsPool() {
		return x.call.Count(ctx, guard, permits, send) // so that the route's guard charges and counts a resend
	}
	if !up.IsPool() {
		return x.call.Do(ctx, guard, permits, send)
	}
	pool := up.Pool.WithLabelsOf(guard)
	if x.session != nil {
		pool = pool.By(label.Replica, x.session.Address(up.Name))
	}
	return x.call.DoPool(ctx, pool, permits, send)
}

// bufferFailure reads a failed response into memory, which releases its connection and its permit.
func bufferFailure(res *http.Response) (*http.Response, error) {
	buffered, err := httpsend.Buffer(res)
	if buffered {
		return res, nil
	}
	if err == nil {
		_ = res.Body.Close() // it is being thrown away
		err = errFailureTooLarge
	}
	return nil, err
}

// send makes one attempt at an upstream.
func (x *exchange) send(ctx context.Context, permits httpsend.Permits, up *upstream.Upstream) (*http.Response, error) {
	for name := range x.r.Trailer {
		if !route.IsToken(name) {
			return nil, httpguard.ClientFault(errMalformedTrailer)
		}
	}
	path := route.Resolve(x.path)
	if x.route.StripPrefix != "" {
		path = route.StripPrefix(path, x.route.StripPrefix)
	}
	mayBeStream := x.mayBeStream(up)
	attemptCtx, silence := withSilenceTimer(ctx, x.route.streamIdle[up.Name])
	attempt, err := up.Attempt(permits.Replica(), upstream.Request{
		Path: path, Query: x.r.URL, Session: x.session,
		Idempotent: x.call.Idempotent, NewConn: x.dropped.Load(), NoTimeout: mayBeStream,
		WatchLate: !permits.Racing() && silence == nil && permits.TimeLeft() > http1.MaxWatchDelay,
	})
	if err != nil {
		return nil, err
	}
	resume := func() {}
	if mayBeStream {
		resume = x.postponeTimeouts(ctx, permits)
		silence.start(x.upload)
	}
	x.receipt.Attempt(permits.Replica())
	res, err := x.call.Send(attemptCtx, permits, attempt, attempt.Rewrite)
	silence.stop()
	resume()
	if err == nil {
		err = x.prefetch(res, permits.Racing())
	}
	if err == nil && silence != nil {
		err = x.awaitFirstEvent(res, permits, silence)
	}
	if err == nil {
		return res, nil
	}
	if silence.expired() {
		err = errSilent
	}
	return nil, x.attemptError(ctx, up, err)
}

// attemptError logs why an attempt failed, and marks the error for the guards.
func (x *exchange) attemptError(ctx context.Context, up *upstream.Upstream, err error) error {
	if errors.Is(err, httpsend.ErrDropped) || errors.Is(err, httpsend.ErrStaleConn) {
		x.dropped.Store(true)
	}
	if ctx.Err() != nil || x.call.Err() != nil || errors.Is(err, httpsend.ErrStaleConn) {
		return err
	}
	if strings.Contains(err.Error(), "request header list larger than peer's advertised limit") { // net/http tells that only in words
		return httpguard.ClientFault(errHeadersTooLarge)
	}
	up.Logger.Warn("an upstream gave no whole answer", "upstream", up.Name, "error", err)
	if errors.Is(err, errNoDescriptors) {
		return fusebox.Permanent(fusebox.Neutral(err))
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && !errors.Is(err, fusebox.ErrTimeout) {
		return fmt.Errorf("%w: %w", fusebox.ErrTimeout, err)
	}
	return err
}

// relayInformational passes on a 1xx response, such as early hints.
func (x *exchange) relayInformational(status int, header textproto.MIMEHeader) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.responding || status <= http.StatusContinue || !x.r.ProtoAtLeast(1, 1) {
		return nil
	}
	copyEndToEnd(x.w.Header(), http.Header(header))
	x.setWriteDeadline()
	x.w.WriteHeader(status)
	x.clearWriteDeadline()
	clear(x.w.Header())
	return nil
}
