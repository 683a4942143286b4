package fusegrpc

import (
	"context"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
)

// A deadlineContext is a permit's context whose Deadline includes the guard's timeout.
type deadlineContext struct {
	context.Context //nolint:containedctx // it is a context

	deadline time.Time
}

// withDeadline returns ctx, the permit's context or a child of it, with a Deadline for gRPC to send as grpc-timeout.
// A context's deadline must not change, so the permit must never be paused or established.
func withDeadline(ctx context.Context, permit fusebox.Permit) context.Context {
	if deadline, ok := permit.Deadline(); ok {
		return &deadlineContext{ctx, deadline}
	}
	return ctx
}

func (c *deadlineContext) Deadline() (time.Time, bool) { return c.deadline, true }

// AfterFunc lets derived contexts follow this one without a goroutine each.
func (c *deadlineContext) AfterFunc(f func()) func() bool { return context.AfterFunc(c.Context, f) }

// orTimeout returns the guard's timeout as a status, if that is what made an attempt fail, and otherwise err.
func orTimeout(permit fusebox.Permit, err error) error {
	ctx := permit.Context()
	// The other side has the deadline too, and can report it a moment before our timer
	// fires. Wait for the context, since only its cause says whose deadline it was.
	if deadline, ok := permit.Deadline(); ok && !time.Now().Before(deadline) {
		const maxWait = 100 * time.Millisecond // a paused permit's deadline can still move
		select {
		case <-ctx.Done():
		case <-time.After(maxWait):
		}
	}
	if drive.TimedOut(ctx) {
		return asGuardError(context.Cause(ctx))
	}
	return err
}
