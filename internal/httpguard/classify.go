package httpguard

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
)

// A statusError is a response that is not a success.
type statusError int

func (s statusError) Error() string {
	return strings.TrimSpace("HTTP " + strconv.Itoa(int(s)) + " " + http.StatusText(int(s)))
}

// Failed reports whether a status counts against the server that sent it.
func Failed(status int) bool {
	return status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

// FailedResponse is [Failed] for a whole response, which may carry a gRPC status in its header.
func FailedResponse(res *http.Response) bool {
	code, ok := headerCode(res.StatusCode, res.Header)
	return Failed(res.StatusCode) || ok && code.failed()
}

// Classify returns the outcome of a response, to report to a guard.
func Classify(status int, h http.Header) error {
	if code, ok := headerCode(status, h); ok {
		return code.outcome(h)
	}
	var err error
	switch {
	case status == http.StatusTooManyRequests:
		err = fusebox.Overloaded(fusebox.Neutral(statusError(status)))
	case status == http.StatusServiceUnavailable:
		err = fusebox.Overloaded(statusError(status))
	case Failed(status):
		err = statusError(status)
	default:
		return nil
	}
	if wait := retryAfter(h.Get("Retry-After")); wait > 0 {
		return fusebox.RetryAfter(err, wait)
	}
	return err
}

func retryAfter(text string) time.Duration {
	// A count out of range is read as the largest.
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(text); err == nil {
		return time.Until(at)
	}
	return 0
}

// CauseOf returns the cause behind an error from a guard or an upstream.
func CauseOf(err error) section.Cause {
	switch {
	case errors.Is(err, fusebox.ErrLimited):
		return section.Limited
	case errors.Is(err, fusebox.ErrOpen):
		return section.Open
	case errors.Is(err, fusebox.ErrFull):
		return section.Full
	case errors.Is(err, fusebox.ErrDegraded):
		return section.Degraded
	case errors.Is(err, context.DeadlineExceeded):
		return section.Timeout
	}
	return section.Failure
}

// IsStream reports whether a response may have no natural end, so that no timeout
// cuts it: an upgraded connection, an event stream or an RPC.
func IsStream(status int, h http.Header) bool {
	if status != http.StatusOK {
		return status == http.StatusSwitchingProtocols
	}
	return isEventStream(h) || framingOf(h) != notFramed
}

func isEventStream(h http.Header) bool { return hasMediaType(h, "text/event-stream") }

func hasMediaType(h http.Header, prefix string) bool {
	values := h["Content-Type"]
	return len(values) > 0 && len(values[0]) >= len(prefix) && strings.EqualFold(values[0][:len(prefix)], prefix)
}

// IsIdempotent reports whether the protocol declares a method safe to repeat.
func IsIdempotent(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return false
}
