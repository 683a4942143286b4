package fusebox

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/units"
)

var (
	// ErrRejected matches every [*Rejection]: the function never ran.
	ErrRejected = errors.New("rejected")

	// ErrLimited is the reason when a limit had no room.
	ErrLimited = errors.New("rate limited")
	// ErrOpen is the reason when the breaker was open.
	ErrOpen = errors.New("breaker open")
	// ErrFull is the reason when the bulkhead was full.
	ErrFull = errors.New("bulkhead full")
	// ErrDegraded is the reason when the guard's switch was off.
	ErrDegraded = errors.New("switched off")

	// ErrCost is matched, beside [ErrLimited], when no wait would help: the cost
	// is negative, or more than the limit ever holds.
	ErrCost = admission.ErrCost

	// ErrTimeout means that the guard's timeout ended an attempt. It is not a
	// rejection, since the work may have happened. It also matches [context.DeadlineExceeded].
	ErrTimeout error = deadline.ErrTimeout
)

// A Rejection is the error of a call that was rejected. Its function never ran.
// [errors.Is] matches it with [ErrRejected] and with its Reason. Several calls may get the same one, so do not change it.
type Rejection struct {
	// Reason is [ErrLimited], [ErrOpen], [ErrFull] or [ErrDegraded].
	Reason error
	// Guard is empty for a [Limiter]. Rule names the limit or the switch that
	// rejected it, or is "breaker", "bulkhead", "max_per_key" or "obey_retry_after".
	Guard, Rule string
	// RetryAfter is when to come back: exact for a limit, else an estimate.
	// It is zero if the call's cost or missing label would always be rejected. At a
	// rate of zero it is the time to the override's end, or else one period.
	RetryAfter time.Duration
	// Quota describes the limit that rejected it or, from [Guard.Acquire], the tightest one.
	Quota Decision
	// quotas describe the guard's limits, if it has several. See [Rejection.AppendQuotas].
	quotas *[]Decision

	detail  error
	breaker breakerError // the one that was open
}

// Error names the guard, the reason and the rule, and says when to come back.
func (r *Rejection) Error() string {
	text := append(make([]byte, 0, 128), "fusebox: "...)
	if r.Guard != "" {
		text = append(strconv.AppendQuote(append(text, "guard "...), r.Guard), ": "...)
	}
	text = fmt.Append(text, r.Reason)
	if errors.Is(r.Reason, ErrLimited) || errors.Is(r.Reason, ErrDegraded) {
		text = strconv.AppendQuote(append(text, " by "...), r.Rule)
	}
	if r.detail != nil {
		text = fmt.Append(append(text, ": "...), r.detail)
	}
	if r.RetryAfter > 0 {
		roundedUp := (r.RetryAfter + time.Millisecond - 1).Truncate(time.Millisecond)
		text = append(append(text, "; retry after "...), units.FormatDuration(roundedUp)...)
	}
	return string(text)
}

// Is reports whether target is [ErrRejected] or explains the rejection.
func (r *Rejection) Is(target error) bool {
	if target == ErrRejected || target == error(r.breaker) {
		return true
	}
	return errors.Is(r.Reason, target) || errors.Is(r.detail, target)
}

// An attemptTimeoutError is ErrTimeout, together with what the function made of it.
type attemptTimeoutError struct {
	guard string
	after time.Duration
	err   error
}

func (e *attemptTimeoutError) Error() string {
	text := fmt.Sprintf("fusebox: guard %q: timed out after %s", e.guard, units.FormatDuration(e.after))
	if said := fmt.Sprint(e.err); said != context.DeadlineExceeded.Error() && said != ErrTimeout.Error() {
		text += ": " + said
	}
	return text
}

func (e *attemptTimeoutError) Timeout() bool   { return true }
func (e *attemptTimeoutError) Unwrap() []error { return []error{ErrTimeout, e.err} }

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

// The marks above, as [errors.Is] finds them.
const (
	errBenign                = stats.MarkBenign
	errNeutral    stats.Mark = "neutral"
	errPermanent  stats.Mark = "permanent"
	errUnsent     stats.Mark = "unsent"
	errOverloaded stats.Mark = "overloaded"
	errHinted     stats.Mark = "hinted"
)

type markedError struct {
	error
	class stats.Mark
	hint  time.Duration
}

func mark(err error, class stats.Mark, hint time.Duration) error {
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
