package fusehttp

import (
	"context"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/deadline"
)

// WithDeadline returns a context whose Deadline is the time at which the guards around ctx would time out
// now. Use it for a client that watches only Deadline and not Done, such as go-redis, and then call cancel.
//
// A request's own context cannot show that time, since a slow client extends it and a stream lifts it.
func WithDeadline(ctx context.Context) (firm context.Context, cancel context.CancelFunc) {
	if at, ok := deadline.Of(ctx); ok {
		return context.WithDeadlineCause(ctx, at, fusebox.ErrTimeout)
	}
	return context.WithCancel(ctx)
}
