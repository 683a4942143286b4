package fusebox

import (
	"errors"
	"time"
)

// Benign marks a healthy dependency's response, such as "not found". It is a
// success for the breaker, and gets no retry and no fallback.
//
// Like the other marks it returns nil for nil, keeps the error's text, is seen
// through by [errors.Is] and [errors.As], and can be combined with them.
func Benign(err error) error { return mark(err, errBenign, 0) }

// Neutral marks an error that says nothing of the dependency's health, such as
// its own rate limit. The breaker ignores it; it may still be retried.
func Neutral(err error) error { return mark(err, errNeutral, 0) }

// Overloaded marks a dependency's own "too busy", such as HTTP 429 or 503, for a
// bulkhead of [Auto] capacity to read. By itself it is a failure like any other.
func Overloaded(err error) error { return mark(err, errOverloaded, 0) }

// Permanent marks a failure that is not worth retrying.
func Permanent(err error) error { return mark(err, errPermanent, 0) }

// Unsent marks a failure that never reached the dependency, so that any call may
// be retried. It speaks only to the innermost guard, which removes the mark.
func Unsent(err error) error { return mark(err, errUnsent, 0) }

// RetryAfter marks a failure with the server's wish to be left alone for d. A
// retry waits at least that long. If d is over 30 s, and over the rule's
// max_backoff and within, or would outlast a deadline, there is no retry.
func RetryAfter(err error, d time.Duration) error { return mark(err, errHinted, d) }

// A classError is what [errors.Is] finds in an error that has one of the marks above.
type classError string

func (c classError) Error() string { return string(c) }

const (
	errBenign     classError = "benign"
	errNeutral    classError = "neutral"
	errPermanent  classError = "permanent"
	errUnsent     classError = "unsent"
	errOverloaded classError = "overloaded"
	errHinted     classError = "hinted"
)

type markedError struct {
	error
	class classError
	hint  time.Duration
}

func mark(err error, class classError, hint time.Duration) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*markedError](err); ok {
		hint = max(hint, inner.hint)
	}
	return &markedError{err, class, hint}
}

func (m *markedError) Unwrap() error        { return m.error }
func (m *markedError) Is(target error) bool { return target == error(m.class) }

// hintOf returns the pause that [RetryAfter] asked for, or zero.
func hintOf(err error) time.Duration {
	if m, ok := errors.AsType[*markedError](err); ok {
		return m.hint
	}
	return 0
}

// refusedWithin reports whether err comes from any guard's rejection, however deep.
func refusedWithin(err error) bool {
	return errors.Is(err, ErrLimited) || errors.Is(err, ErrOpen) ||
		errors.Is(err, ErrFull) || errors.Is(err, ErrDegraded)
}

// afterRunning takes from err any claim that nothing has happened: whatever an
// inner guard rejected or an attempt failed to send, the function did run.
func afterRunning(err error) error {
	m, marked := err.(*markedError) //nolint:errorlint // only the outermost mark can be taken off
	if marked && m.class == errUnsent {
		err = m.error
	}
	if errors.Is(err, ErrRejected) || errors.Is(err, errUnsent) {
		return &ranError{err}
	}
	return err
}

// A ranError passes Is and As on to its error, except for those two claims. An Unwrap method would expose them.
type ranError struct{ error }

func (r *ranError) Is(target error) bool {
	return target != ErrRejected && target != error(errUnsent) && errors.Is(r.error, target)
}

func (r *ranError) As(target any) bool {
	_, rejection := target.(**Rejection)
	return !rejection && errors.As(r.error, target)
}
