package drive

import (
	"context"
	"errors"

	"github.com/fusebox/fusebox"
)

// TimedOut reports whether a guard's timeout ended ctx.
func TimedOut(ctx context.Context) bool {
	return ctx.Err() != nil && errors.Is(context.Cause(ctx), fusebox.ErrTimeout)
}

// OrTimeout makes an attempt's error match [fusebox.ErrTimeout] if that is what ended its context.
func OrTimeout(ctx context.Context, err error) error {
	switch {
	case err == nil || !TimedOut(ctx):
		return err
	case err == ctx.Err() || err == fusebox.ErrTimeout: //nolint:errorlint // only the bare errors add nothing
		return fusebox.ErrTimeout
	case errors.Is(err, context.Canceled) || errors.Is(err, fusebox.ErrRejected):
		// These would claim that the caller left, or that nothing ran.
		return fusebox.ErrTimeout
	}
	return timeoutError{err}
}

// A timeoutError is a guard's timeout, together with what a driver or a transport made of it.
type timeoutError struct{ said error }

func (e timeoutError) Error() string   { return fusebox.ErrTimeout.Error() + ": " + e.said.Error() }
func (e timeoutError) Unwrap() []error { return []error{fusebox.ErrTimeout, e.said} }

// Timeout is what the errors of net and net/url ask of the error that they wrap.
func (timeoutError) Timeout() bool { return true }
