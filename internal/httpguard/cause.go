package httpguard

import (
	"context"
	"errors"
	"net/http"

	"github.com/fusebox/fusebox"
)

// A Cause is why a request got no real response, as the Fusebox-Reason header spells it.
type Cause string

// The causes.
const (
	Limited  Cause = "limited"
	Open     Cause = "open"
	Full     Cause = "full"
	Degraded Cause = "degraded"
	Timeout  Cause = "timeout"
	Failure  Cause = "failure"

	// Waiting is a waiting room's response. It comes from no error, and no fallback replaces it.
	Waiting Cause = "waiting"
)

// Causes lists every cause that an error can have.
func Causes() []Cause { return []Cause{Limited, Open, Full, Degraded, Timeout, Failure} }

// Status returns the HTTP status that stands for the cause.
func (c Cause) Status() int {
	switch c {
	case Limited:
		return http.StatusTooManyRequests
	case Open, Full, Degraded:
		return http.StatusServiceUnavailable
	case Timeout:
		return http.StatusGatewayTimeout
	default:
		return http.StatusBadGateway
	}
}

// Deliberate reports whether a service that fails for this cause is working as it should.
func (c Cause) Deliberate() bool { return c == Full || c == Degraded }

// CauseOf returns the cause behind an error from a guard or an upstream.
func CauseOf(err error) Cause {
	switch {
	case errors.Is(err, fusebox.ErrLimited):
		return Limited
	case errors.Is(err, fusebox.ErrOpen):
		return Open
	case errors.Is(err, fusebox.ErrFull):
		return Full
	case errors.Is(err, fusebox.ErrDegraded):
		return Degraded
	case errors.Is(err, context.DeadlineExceeded):
		return Timeout
	}
	return Failure
}
