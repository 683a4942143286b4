package fusebox

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/units"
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
// [errors.Is] matches it with [ErrRejected] and with its Reason.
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

	detail  error
	breaker breakerError // the one that was open
}

// Error names the guard, the reason and the rule, and says when to come back.
func (r *Rejection) Error() string {
	var text strings.Builder
	text.WriteString("fusebox: ")
	if r.Guard != "" {
		fmt.Fprintf(&text, "guard %q: ", r.Guard)
	}
	fmt.Fprint(&text, r.Reason)
	if errors.Is(r.Reason, ErrLimited) || errors.Is(r.Reason, ErrDegraded) {
		fmt.Fprintf(&text, " by %q", r.Rule)
	}
	if r.detail != nil {
		fmt.Fprintf(&text, ": %v", r.detail)
	}
	if r.RetryAfter > 0 {
		roundedUp := (r.RetryAfter + time.Millisecond - 1).Truncate(time.Millisecond)
		text.WriteString("; retry after " + units.FormatDuration(roundedUp))
	}
	return text.String()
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
