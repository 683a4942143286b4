// Package httpsend sends a request through guards, for the transport and the proxy. It sends one again only when that
// is safe, keeps its body for that, and looks after the connections.
package httpsend

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
	"github.com/fusebox/fusebox/internal/engine/retry"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httpwatch"
)

// Permits are the permits under which a request is sent: in the proxy, its route's and its upstream's.
type Permits struct {
	// Propagate puts the request's priority and rank in its baggage.
	Propagate bool

	outer, inner fusebox.Permit
	racing       bool
	alternative  bool     // another server can take the request if this one limits it
	sources      []string // where any of their guards reads the real cost
}

// with returns the permits with another as the innermost.
func (h Permits) with(permit fusebox.Permit) Permits {
	h.outer, h.inner = h.inner, permit
	return h
}

// WithAlternative returns the permits and the context for a request that another server can take.
// If this one limits it, the request neither waits nor is retried.
func (h Permits) WithAlternative(ctx context.Context) (context.Context, Permits) {
	h.alternative = true
	return retry.WithAlternative(ctx), h
}

// Replica returns the address that the innermost guard's pool picked, or "" if it has no pool.
func (h Permits) Replica() string { return h.inner.Replica() }

// Racing reports whether a hedge may be running beside this attempt, on another goroutine.
func (h Permits) Racing() bool { return h.racing }

// TimeLeft returns how long it is until the first timeout or deadline, or the longest duration if there is none.
func (h Permits) TimeLeft() time.Duration {
	if deadline, ok := h.inner.Deadline(); ok {
		return time.Until(deadline)
	}
	return math.MaxInt64
}

// Pause stops the clocks of both permits until Resume.
func (h Permits) Pause() {
	h.outer.Pause()
	h.inner.Pause()
}

// Resume ends one Pause.
func (h Permits) Resume() {
	h.inner.Resume()
	h.outer.Resume()
}

// An AttemptFunc makes one attempt of a [Call], under the permits acquired so far.
type AttemptFunc func(context.Context, Permits) (*http.Response, error)

// A Call is one request on its way through guards, over however many attempts. It must
// not be copied once it has begun. Apart from its hedges, it belongs to one goroutine.
type Call struct {
	// Idempotent declares the request safe to repeat.
	Idempotent bool
	// Source tells breakers whose failures they see.
	Source fusebox.Source
	// ResendLimited keeps the body for [Call.Declined], whatever the method.
	ResendLimited bool
	// Hedge lets a guard's hedge run a second attempt beside a slow one. See [CanHedge].
	Hedge bool
	// Untraced declares that every RoundTripper reports with [ErrNotSent] and its like, so none need be traced.
	Untraced bool
	// BodyIdleTimeout, if set, closes a response body that is not read for this long. Streams are exempt.
	BodyIdleTimeout time.Duration
	// Budget, if set, bounds the memory in which this call and others keep their bodies.
	Budget *BodyBudget
	// Classify, if set, may give a verdict on a response in place of that of its status.
	Classify func(*http.Response) error
	// Quotas has the latest quota of each limit that any guard has reported.
	Quotas []fusebox.Decision

	request         *http.Request
	body            *replayableBody // nil if there is no body, or if GetBody can recreate it
	keepBody        bool
	askedForUsage   bool // and the client did not
	onInformational Informational
	firstTrace      attemptTrace
	callerTrace     *httptrace.ClientTrace
	sends           atomic.Int32
	deliveries      atomic.Int32 // sends that may have reached a server
	resentDropped   atomic.Bool
	requestErr      atomic.Pointer[error]
	quotaMu         sync.Mutex
	quotaRoom       [2]fusebox.Decision // saves an allocation
}

// Begin starts a call for r, and returns the context to make it with. If
// another attempt may follow, the body is kept for it. End must be called.
func (c *Call) Begin(
	ctx context.Context, r *http.Request, mayRepeat bool, onInformational Informational,
) context.Context {
	c.request = r
	c.onInformational = onInformational
	c.callerTrace = httptrace.ContextClientTrace(ctx)
	if hasBody(r) && r.GetBody == nil {
		c.body = &replayableBody{body: r.Body, length: r.ContentLength, budget: c.Budget}
		c.keepBody = (c.Idempotent || c.ResendLimited) && mayRepeat
	}
	return c.firstTrace.attach(ctx, c)
}

func hasBody(r *http.Request) bool { return r.Body != nil && r.Body != http.NoBody }

// End declares that no attempt follows, and makes sure that the request body is closed.
func (c *Call) End() {
	if c.body != nil {
		c.body.release()
	} else if !c.Sent() && c.request.Body != nil {
		_ = c.request.Body.Close() // it was never read
	}
}

// Sent reports whether any attempt got as far as a transport.
func (c *Call) Sent() bool { return c.sends.Load() > 0 }

// Err returns the error in the request itself, such as a broken body, if that ended the call.
func (c *Call) Err() error {
	if err := c.requestErr.Load(); err != nil {
		return *err
	}
	if c.body != nil {
		return c.body.readErr()
	}
	return nil
}

// Declined says that the last response came from a server which did not act on the request.
func (c *Call) Declined() { c.deliveries.Add(-1) }

// Rewind prepares the request for another server, and reports whether resending is safe and possible.
func (c *Call) Rewind() bool { return c.safeToResend() && c.rewindBody() }

// CanResend reports what Rewind would, without disturbing the current attempt.
func (c *Call) CanResend() bool { return c.safeToResend() && c.bodyReplayable() }

func (c *Call) safeToResend() bool { return c.Idempotent || c.deliveries.Load() == 0 }

func (c *Call) rewindBody() bool {
	return c.requestErr.Load() == nil && (c.body == nil || c.body.rewind())
}

func (c *Call) bodyReplayable() bool {
	return c.requestErr.Load() == nil && (c.body == nil || c.body.replayable())
}

// Do runs next under g, and retries and hedges as g allows. The permit is held until the
// response body is read or closed.
func (c *Call) Do(ctx context.Context, g fusebox.Guard, permits Permits, next AttemptFunc) (*http.Response, error) {
	if c.Idempotent {
		g = g.Idempotent()
	}
	return c.run(ctx, g.AcquireFrom, callRules{g.Attempts(), g.SettleFrom()}, permits, next)
}

// Count runs next once, under a guard that only counts. Whether to send it again is left to the guard around it.
func (c *Call) Count(ctx context.Context, g fusebox.Guard, permits Permits, next AttemptFunc) (*http.Response, error) {
	return c.attempts(ctx, g.AcquireFrom, callRules{attempts: 1}, permits, next)
}

// DoPool is [Call.Do] for a guard with replicas. [Permits.Replica] tells next where to send each attempt.
func (c *Call) DoPool(ctx context.Context, p fusebox.Pool, permits Permits, next AttemptFunc) (*http.Response, error) {
	if c.Idempotent {
		p = p.Idempotent()
	}
	return c.run(ctx, p.AcquireFrom, callRules{p.Attempts(), p.SettleFrom()}, permits, next)
}

// An acquireFunc admits a call.
type acquireFunc func(context.Context, fusebox.Source) (fusebox.Permit, error)

// callRules are what a call must know of the guard that admits it.
type callRules struct {
	attempts int
	sources  []string // of the real cost
}

func (c *Call) run(
	ctx context.Context, acquire acquireFunc, rules callRules, permits Permits, next AttemptFunc,
) (*http.Response, error) {
	res, err := c.attempts(ctx, acquire, rules, permits, next)
	// A server may close a kept connection just as a request sets out. The resend is a call of its own, and is charged.
	dropped := errors.Is(err, ErrDropped) || errors.Is(err, ErrStaleConn)
	if !dropped || !c.Idempotent || ctx.Err() != nil {
		return res, err
	}
	if resentBefore := c.resentDropped.Swap(true); resentBefore || !c.rewindBody() {
		return res, err
	}
	resent, resendErr := c.attempts(ctx, acquire, rules, permits, next)
	if errors.Is(resendErr, fusebox.ErrRejected) {
		return res, err
	}
	return resent, resendErr
}

// A reply is what an attempt gave.
type reply struct {
	res       *http.Response
	err       error
	verdict   error // from Classify
	delivered bool  // the request may have reached a server
}

func (c *Call) attempts(
	ctx context.Context, acquire acquireFunc, rules callRules, permits Permits, next AttemptFunc,
) (*http.Response, error) {
	permit, err := acquire(ctx, c.Source)
	if err != nil {
		c.recordQuotas(httpguard.QuotasOf(err, make([]fusebox.Decision, 0, httpguard.UsualQuotas)))
		return nil, err
	}
	// Of the guards that look for a cost in the body, the outermost sees to it that all of them can.
	meters := httpwatch.ReadsBody(rules.sources) && !httpwatch.ReadsBody(permits.sources)
	if len(rules.sources) > 0 {
		permits.sources = slices.Concat(permits.sources, rules.sources)
	}
	var last reply
	made := 0
	drive.Attempts(permit, func(permit fusebox.Permit) (fusebox.Permit, reply) {
		made++
		deliveries := c.deliveries.Load()
		permit, got := c.attempt(permit, permits, next)
		got.delivered = c.deliveries.Load() > deliveries
		return permit, got
	}, func(permit fusebox.Permit, got reply) drive.Verdict {
		last = got
		if errors.Is(got.err, fusebox.ErrRejected) {
			// An inner guard rejected it. Without a status, charge_on would keep the charge of a request that never ran.
			permit.SetStatus(httpguard.CauseOf(got.err).Status())
		}
		movesOn := permits.alternative && got.err == nil && httpguard.RateLimited(got.res)
		return c.judge(permit, &last, rules.sources, permits.sources, made < rules.attempts && !movesOn)
	})
	if last.err == nil {
		httpguard.Hear(ctx, last.res.StatusCode, last.res.Header)
	}
	if meters && last.err == nil {
		c.meter(ctx, last.res, permits.sources)
	}
	return last.res, last.err
}

// judge decides what follows an attempt, and makes its reply fit to be returned.
// The sources are the permit's, and allSources include those of the guards further out.
func (c *Call) judge(permit fusebox.Permit, got *reply, sources, allSources []string, attemptsLeft bool) drive.Verdict {
	worthRetrying := got.retryable()
	again := attemptsLeft && worthRetrying && c.bodyReplayable()
	// The retry may yet be denied, and then this response is returned. And a
	// Retry-After must reach the guard now, not when the caller closes the body.
	if got.err == nil && (again || worthRetrying && httpguard.RetryAfter(got.res.Header.Values) > 0) {
		switch buffered, err := Buffer(got.res); {
		case err != nil:
			got.res, got.err = nil, err
		case !buffered:
			again = false
		}
	}
	got.err = drive.OrTimeout(permit.Context(), got.err)
	outcome := c.classify(*got)
	switch {
	case again && c.rewindBody():
		if got.err == nil {
			outcome = c.watchBuffered(got.res, permit, sources, outcome)
		}
		return drive.Retry(outcome)
	case got.err != nil:
		return drive.End(outcome)
	}
	c.attachPermit(got.res, permit, sources, outcome, readsOn(got.res, allSources))
	return drive.Keep()
}

// attempt runs next, with a hedge if the guard has one, and returns the permit that the reply belongs to.
func (c *Call) attempt(permit fusebox.Permit, outer Permits, next AttemptFunc) (fusebox.Permit, reply) {
	c.recordPermit(permit)
	if c.Hedge {
		if after, ok := permit.HedgeAfter(); ok {
			return c.hedge(permit, after, outer, next)
		}
	}
	res, err := next(permit.Context(), outer.with(permit))
	return permit, c.replyOf(res, err)
}

// retryable reports whether another attempt might succeed.
func (got reply) retryable() bool {
	switch {
	case got.err != nil:
		return !errors.Is(got.err, fusebox.ErrRejected)
	case got.verdict != nil:
		return got.outcome() != nil
	}
	return httpguard.Retryable(got.res)
}

// classify returns the outcome of an attempt, to report to a guard.
func (c *Call) classify(got reply) error {
	err := got.err
	if err == nil {
		err = got.outcome()
		if err == nil {
			return nil
		}
	}
	switch requestErr := c.Err(); {
	case requestErr != nil:
		return httpguard.ClientFault(requestErr)
	case errors.Is(err, ErrStaleConn):
		return fusebox.Neutral(err)
	case !got.delivered && !errors.Is(err, fusebox.ErrRejected):
		return fusebox.Unsent(err)
	}
	return err
}

func (c *Call) recordPermit(permit fusebox.Permit) {
	c.recordQuotas(permit.AppendQuotas(make([]fusebox.Decision, 0, httpguard.UsualQuotas)))
}

func (c *Call) recordQuotas(quotas []fusebox.Decision) {
	if len(quotas) == 0 {
		return
	}
	c.quotaMu.Lock()
	defer c.quotaMu.Unlock()
	if c.Quotas == nil {
		c.Quotas = c.quotaRoom[:0]
	}
	for _, d := range quotas {
		if i := slices.IndexFunc(c.Quotas, func(known fusebox.Decision) bool { return known.Limit == d.Limit }); i >= 0 {
			c.Quotas[i] = d
		} else {
			c.Quotas = append(c.Quotas, d)
		}
	}
}
