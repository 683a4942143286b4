// Package deadline is the context of an attempt that has a timeout.
package deadline

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
)

// ErrTimeout is the [context.Cause] of a [Context] whose deadline has passed.
var ErrTimeout error = timeoutError{}

type timeoutError struct{}

func (timeoutError) Error() string { return "timed out" }
func (timeoutError) Timeout() bool { return true }
func (timeoutError) Unwrap() error { return context.DeadlineExceeded }

// A Context ends at a deadline. Unlike the standard library's, it starts no
// timer until Done is called, which a quick call never does.
type Context struct {
	parent  context.Context
	clock   *clock.Clock
	started atomic.Pointer[cancellation]

	mu       sync.Mutex
	deadline int64
	pausedAt int64 // zero while running
	movable  bool
	ended    bool
	fired    bool
}

// A cancellation is the part of a Context that is made on demand.
type cancellation struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

// New returns a context that ends at the deadline. Only a movable one may be paused or lifted.
func New(parent context.Context, clock *clock.Clock, deadline int64, movable bool) *Context {
	c := new(Context)
	c.Init(parent, clock, deadline, movable)
	return c
}

// Init is [New] for a zero Context that is part of a larger allocation.
func (c *Context) Init(parent context.Context, clock *clock.Clock, deadline int64, movable bool) {
	c.parent = parent
	c.clock = clock
	c.deadline = deadline
	c.movable = movable
}

// Deadline leaves out a movable deadline. The result must never change, since
// [context.WithTimeout] starts no timer of its own if it sees an earlier deadline here.
func (c *Context) Deadline() (time.Time, bool) {
	if c.movable {
		return c.parent.Deadline()
	}
	return c.Current()
}

// Current returns when the context will end, unless it is paused or lifted before then.
func (c *Context) Current() (time.Time, bool) {
	deadline := c.Due(c.clock.Now())
	own := c.clock.Time(deadline)
	if outer, ok := Of(c.parent); deadline == clock.Never || ok && outer.Before(own) {
		return outer, ok
	}
	return own, true
}

// Due is [Context.Current] on the context's own clock, and without regard to its parent.
func (c *Context) Due(now int64) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pausedAt != 0 && c.deadline != clock.Never {
		return c.deadline + now - c.pausedAt
	}
	return c.deadline
}

type movableKey struct{}

// Of is like ctx.Deadline, but also sees the movable deadlines of attempts that are still running.
func Of(ctx context.Context) (time.Time, bool) {
	deadline, ok := ctx.Deadline()
	if c, found := ctx.Value(movableKey{}).(*Context); found && c.running() && ctx.Done() != nil {
		if own, set := c.Current(); set && (!ok || own.Before(deadline)) {
			return own, true
		}
	}
	return deadline, ok
}

// TimeLeft returns the longest wait that ends before both ctx's deadline and until.
func TimeLeft(ctx context.Context, now, until int64) time.Duration {
	left := time.Duration(until - now)
	if deadline, ok := Of(ctx); ok {
		left = min(left, time.Until(deadline))
	}
	return max(left-1, 0)
}

// Done implements [context.Context].
func (c *Context) Done() <-chan struct{} { return c.start().ctx.Done() }

// Err implements [context.Context].
func (c *Context) Err() error {
	if c.started.Load() == nil && c.parent.Err() == nil && c.running() {
		return nil
	}
	s := c.start()
	c.mu.Lock()
	defer c.mu.Unlock()
	// A socket that was given this deadline may notice it before the timer does.
	if s.ctx.Err() == nil && c.due(c.clock.Now()) {
		c.schedule(s)
	}
	// The cause cannot tell: a caller may cancel with another call's ErrTimeout.
	if c.fired {
		return context.DeadlineExceeded
	}
	return s.ctx.Err()
}

// Value exposes the inner context only once it has ended, for [context.Cause]. A derived
// context that found it earlier would attach to it, and end with Canceled in place of Err.
func (c *Context) Value(key any) any {
	if c.movable && key == (movableKey{}) {
		return c
	}
	if s := c.started.Load(); s != nil && s.ctx.Err() != nil {
		return s.ctx.Value(key)
	}
	return c.parent.Value(key)
}

// AfterFunc lets derived contexts follow this one without a goroutine each.
func (c *Context) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(c.start().ctx, f) }

func (c *Context) running() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.ended && !c.due(c.clock.Now())
}

func (c *Context) due(now int64) bool { return c.pausedAt == 0 && now >= c.deadline }

func (c *Context) start() *cancellation {
	if s := c.started.Load(); s != nil {
		return s
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.started.Load() == nil {
		s := new(cancellation)
		s.ctx, s.cancel = context.WithCancelCause(c.parent)
		c.schedule(s)
		c.started.Store(s)
	}
	return c.started.Load()
}

// schedule cancels s if it is time, and otherwise sets its timer.
func (c *Context) schedule(s *cancellation) {
	now := c.clock.Now()
	switch {
	case c.ended || s.ctx.Err() != nil:
		s.cancel(context.Canceled)
	case c.due(now):
		c.fired = true
		s.cancel(ErrTimeout)
	case c.pausedAt == 0 && c.deadline != clock.Never && s.timer == nil:
		s.timer = time.AfterFunc(time.Duration(c.deadline-now), func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			s.timer = nil
			c.schedule(s) // a pause may have moved the deadline
		})
	}
}

// Pause stops the time from running out.
func (c *Context) Pause(now int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.due(now) {
		c.pausedAt = now
	}
}

// Resume moves the deadline by the length of the pause.
func (c *Context) Resume(now int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pausedAt != 0 && c.deadline != clock.Never {
		c.deadline += now - c.pausedAt
	}
	c.pausedAt = 0
	if s := c.started.Load(); s != nil && s.timer == nil {
		c.schedule(s)
	}
}

// Lift removes the deadline.
func (c *Context) Lift() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline = clock.Never
}

// End cancels the context, and reports whether it had timed out by now.
func (c *Context) End(now int64) (timedOut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	if s := c.started.Load(); s != nil {
		s.cancel(context.Canceled)
		if s.timer != nil {
			s.timer.Stop()
		}
	}
	return c.fired || c.due(now) && c.parent.Err() == nil
}
