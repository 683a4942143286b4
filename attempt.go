package fusebox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/hedge"
	"github.com/fusebox/fusebox/internal/engine/overdue"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

// unmeasured is the latency of an attempt that never ran, or has been counted already.
const unmeasured = -1

// An attempt is one try of a call's function, and all that it holds meanwhile.
type attempt struct {
	breakerHold
	slotHold
	bill    *admission.Bill // nil unless a limit settles afterwards
	timeout *deadline.Context
	watched *overdue.Entry[watchedAttempt]
	scope   *retryScope

	ctx     context.Context
	number  int
	began   int64
	paused  time.Duration // time spent waiting on something else, which is no part of its latency
	latency time.Duration

	hedge       bool // a hedge never waits to be admitted
	moved       bool // it replaces one that never reached its replica, and has paid the limits already
	running     bool // it has begun, and not ended
	wasOverdue  bool // its breakers have counted it as a failure, while it ran
	established bool // it has been counted as a success, though it goes on
	streaming   bool // its response has begun, and is a stream
	unreported  bool // it has been given up, and only waits to be told its outcome

	// How it ended, or why it never began.
	outcome stats.Outcome
	err     error
	marked  error // err after Options.Classify
}

// begin takes the attempt through the switch, the breaker, the limits and the
// bulkhead, and starts its timeout. If it reports false, the attempt holds nothing.
func (a *attempt) begin(c *call, now int64) bool {
	r := c.rules
	c.begun++
	a.number = c.begun
	a.began = now
	// A step that the rules lack is not even called: those calls would be a tenth of the cost.
	alwaysOn := r.gate == nil && r.override.Load() == nil && r.keyOverrides.Load() == nil
	admitted := (alwaysOn && c.ctx.Err() == nil || a.passSwitch(c)) &&
		(r.holdBack == nil || a.passRetryAfter(c)) &&
		a.passBreaker(c) &&
		(len(r.limits) == 0 || a.moved || a.passLimits(c)) &&
		(r.bulkhead == nil || a.passBulkhead(c))
	if admitted && a.began != now { // the switch or the breaker may have turned while it queued
		admitted = a.passSwitch(c) && a.passBreaker(c)
	}
	if !admitted {
		if !a.plain() {
			a.releaseBreakers(c)
		}
		if r.bulkhead != nil {
			a.releaseSlot(c, nil, a.began, unmeasured)
		}
		a.refundUnrun(c)
		return false
	}

	a.ctx = c.ctx
	a.running = true
	if !a.plain() {
		a.startAtBreakers(c)
	}
	if a.tickets[own].trial || a.lendsSlot() {
		a.shareWithInnerCalls(c)
	}
	if a.bill != nil {
		a.shareBill(c)
	}
	until := c.until
	if r.policy.Timeout > 0 {
		until = min(until, a.began+int64(r.policy.Timeout))
	}
	if until != clock.Never || r.policy.Retry != nil || r.policy.StreamIdle > 0 {
		a.startContext(c, until)
	}
	if until != clock.Never {
		a.watch(c, until)
	}
	return true
}

// reject records why the attempt cannot begin, and reports false.
func (a *attempt) reject(outcome stats.Outcome, err error) bool {
	a.outcome = outcome
	a.err = err
	return false
}

// interrupt rejects an attempt whose context ended before it could run.
func (a *attempt) interrupt(c *call) bool {
	if callerLeft(c.ctx) {
		return a.reject(stats.Cancelled, cmp.Or(c.ctx.Err(), context.DeadlineExceeded))
	}
	return a.reject(stats.Neutral, c.ctx.Err())
}

// passSwitch takes the attempt through the switch, and any override that holds its breaker open.
func (a *attempt) passSwitch(c *call) bool {
	r := c.rules
	override := r.overrideFor(c.labels.Get(r.breakerBy))
	if outcome, rejection := r.turnedOff(override, a.began); rejection != nil {
		if callerLeft(c.ctx) { // so that no fallback runs for nobody
			return a.interrupt(c)
		}
		return a.reject(outcome, rejection)
	}
	a.heldClosed = override != nil
	return c.ctx.Err() == nil || a.interrupt(c)
}

// end records err as the attempt's result, and frees all that it holds. Every attempt that began ends here.
func (a *attempt) end(c *call, err error) {
	// Reading the clock is a large part of a call's cost, so a success that nothing times goes without.
	now := a.began
	if err != nil || c.weight > 0 || c.rules.timed {
		now = c.box.clock.Now()
	}
	timedOut := a.timeout != nil && a.timeout.End(now)
	latency := time.Duration(unmeasured)
	if a.longLived() {
		c.rules.stats.Parked.Add(-1)
	}
	if !a.established {
		a.outcome = stats.Succeeded
		a.err, a.marked = err, err
		if err != nil {
			a.classify(c, timedOut)
			a.obeyRetryAfter(c, now)
		}
		latency = a.record(c, now)
	}
	a.running = false
	if a.scope != nil {
		a.scope.ended.Store(true)
	}
	if !a.plain() {
		a.releaseBreakers(c)
	}
	if c.rules.bulkhead != nil {
		a.releaseSlot(c, err, now, latency)
	}
	if a.bill != nil {
		a.endBill(c, err, timedOut)
	}
}

// classify sets the outcome of an attempt that returned an error, and names the timeout if one ended it.
func (a *attempt) classify(c *call, timedOut bool) {
	if errors.Is(a.err, hedge.ErrLost) { // whatever its caller has done since
		a.outcome = stats.Neutral
		return
	}
	if classify := c.box.classify; classify != nil && !errors.Is(a.err, stats.ErrPanicked) {
		a.marked = classify(a.err)
	}
	if known, ok := errors.AsType[*stats.KnownError](a.marked); ok && !timedOut {
		a.outcome = known.Outcome
		return
	}
	a.outcome = outcomeOf(c.ctx, a.marked, timedOut)
	if a.outcome == stats.TimedOut {
		a.err = &attemptTimeoutError{c.rules.ref.name, a.timeoutOf(c), a.err}
	}
}

// timeoutOf returns the rule that ends the attempt first: its own timeout, or the deadline over all attempts.
func (a *attempt) timeoutOf(c *call) time.Duration {
	if a.streaming {
		return c.rules.policy.StreamIdle
	}
	timeout := c.rules.policy.Timeout
	if timeout == 0 || a.began+int64(timeout) > c.until {
		return c.rules.within
	}
	return timeout
}

// record gives the attempt's outcome to the histogram and the breakers, and returns its latency.
func (a *attempt) record(c *call, now int64) time.Duration {
	r := c.rules
	a.latency = max(time.Duration(now-a.began)-a.paused, 0)
	r.stats.Note(now, a.outcome, a.err)
	if c.weight > 0 {
		r.stats.Observe(a.latency, c.weight)
	}
	if r.policy.Hedge != nil {
		a.sampleForHedges(c)
	}
	if a.replica != nil {
		a.timeReplica(c, now)
		a.noteAtReplica(c)
	}
	a.unwatch()
	if a.outcome != stats.Succeeded {
		a.errAtBreakers(c, now, a.latency)
	} else if !a.wasOverdue {
		a.succeedAtBreakers(c, now, a.latency)
	}
	return a.latency
}

// unsent reports whether the attempt never reached the dependency. Classify
// cannot know that of an error which it has marked for an inner guard already.
func (a *attempt) unsent() bool {
	_, inner := errors.AsType[*ranError](a.err)
	return errors.Is(a.err, errUnsent) || !inner && errors.Is(a.marked, errUnsent)
}

// result is the error that the caller gets.
func (a *attempt) result(c *call) error {
	if a.err == nil {
		return nil
	}
	if c.box.classify != nil && errors.Is(a.marked, errUnsent) {
		return &ranError{a.err} // or Classify would mark it again for an outer guard
	}
	return afterRunning(a.err)
}

// outcomeOf says how an attempt ended, given its error and the caller's context.
func outcomeOf(ctx context.Context, err error, timedOut bool) stats.Outcome {
	switch {
	case err == nil || errors.Is(err, errBenign):
		return stats.Succeeded
	case !timedOut && callerLeft(ctx):
		return stats.Cancelled
	case errors.Is(err, errNeutral) || refusedWithin(err):
		return stats.Neutral
	case timedOut:
		return stats.TimedOut
	}
	return stats.Failed
}

var errDrill = errors.New("fusebox: a drill failed this attempt")

// drill does to an admitted attempt what an override of [KindFault] asks for.
// If it returns an error, the attempt ends with that and its function must not run.
func (c *call) drill(ctx context.Context) error {
	switch o := c.rules.fault.Load(); {
	case o == nil || rand.Float64() >= float64(o.Share):
		return nil
	case o.Delay > 0:
		return clock.Sleep(ctx, o.Delay)
	}
	return Unsent(errDrill)
}

// Detach wraps a function that ignores its context, for [Get] and [GetOr]. The
// function runs in a goroutine of its own, and the caller returns when the
// context ends. The guard's bulkhead slot stays taken until the function really
// ends, so a bulkhead bounds how many such goroutines there are.
//
// A panic goes on in the caller. If the caller has left, it is logged to [slog.Default].
func Detach[T any](fn func(context.Context) (T, error)) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) {
		d := &detachedCall[T]{
			returned: make(chan struct{}), callerLeft: make(chan struct{}), ended: make(chan struct{}),
		}
		go d.run(ctx, fn)
		select {
		case <-d.returned:
			if d.panicked != nil {
				panic(d.panicked)
			}
			if d.exited {
				runtime.Goexit()
			}
			return d.result, d.err
		case <-ctx.Done():
			close(d.callerLeft)
			var none T
			return none, &detachedError{ctx.Err(), d.ended}
		}
	}
}

// A detachedCall is one run of a function given to [Detach].
type detachedCall[T any] struct {
	returned   chan struct{} // unbuffered, so that the goroutine knows whether the caller took its result
	callerLeft chan struct{}
	ended      chan struct{}

	result   T
	err      error
	panicked any
	exited   bool // the function did not return
}

func (d *detachedCall[T]) run(ctx context.Context, fn func(context.Context) (T, error)) {
	defer close(d.ended)
	defer func() {
		d.panicked = recover()
		select {
		case d.returned <- struct{}{}:
		case <-d.callerLeft:
			if d.panicked != nil {
				slog.Error("fusebox: a detached call panicked", "panic", d.panicked, "stack", string(debug.Stack()))
			}
		}
	}()
	d.exited = true
	d.result, d.err = fn(ctx)
	d.exited = false
}

// A detachedError tells the guard that the function is still running.
type detachedError struct {
	error
	ended <-chan struct{}
}

func (d *detachedError) Unwrap() error { return d.error }
