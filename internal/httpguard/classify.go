package httpguard

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
)

// A StatusError is a response that is not a success.
type StatusError int

func (s StatusError) Error() string {
	return strings.TrimSpace("HTTP " + strconv.Itoa(int(s)) + " " + http.StatusText(int(s)))
}

// Failed reports whether a status counts against the server that sent it.
func Failed(status int) bool {
	return status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

// FailedResponse is [Failed] for a whole response, which may carry a gRPC status in its header.
func FailedResponse(res *http.Response) bool { return failed(res.StatusCode, res.Header) }

func failed(status int, h http.Header) bool {
	code, ok := HeaderCode(status, h)
	return Failed(status) || ok && code.failed()
}

// Retryable reports whether another attempt might get a better response: this one is a failure, or says "too many".
func Retryable(res *http.Response) bool { return retryable(res.StatusCode, res.Header) }

func retryable(status int, h http.Header) bool {
	code, _ := HeaderCode(status, h)
	return failed(status, h) || status == http.StatusTooManyRequests || code == codeResourceExhausted
}

// RateLimited reports whether a server turned a request down for its rate, and so did not act on it.
// A gRPC server's RESOURCE_EXHAUSTED may come after the work, so it counts only if Fusebox sent it.
func RateLimited(res *http.Response) bool {
	code, _ := HeaderCode(res.StatusCode, res.Header)
	return res.StatusCode == http.StatusTooManyRequests ||
		code == codeResourceExhausted && res.Header.Get(ReasonHeader) == string(Limited)
}

// ClientFault marks an error as caused by the client: it is not retried, and does not count against the server.
func ClientFault(err error) error { return fusebox.Permanent(fusebox.Neutral(err)) }

// Classify returns the outcome of a response, to report to a guard.
func Classify(status int, h http.Header) error {
	if code, ok := HeaderCode(status, h); ok {
		return code.Outcome(h)
	}
	var err error
	switch {
	case status == http.StatusTooManyRequests:
		err = fusebox.Overloaded(fusebox.Neutral(StatusError(status)))
	case status == http.StatusServiceUnavailable:
		err = Unavailable(StatusError(status), h.Get(ReasonHeader))
	case Failed(status):
		err = StatusError(status)
	default:
		return nil
	}
	err = Marked(err, saysShed(h), h[RetriedHeader] != nil)
	return WithRetryAfter(err, h)
}

// WithRetryAfter marks a response's outcome with the wait that its header asks for, if it does.
func WithRetryAfter(err error, h http.Header) error {
	if wait := RetryAfter(h.Values); wait > 0 {
		return fusebox.RetryAfter(err, wait)
	}
	return err
}

// Unavailable marks a 503 or an UNAVAILABLE, given the Fusebox-Reason that came with it, if any. A service
// that has switched a feature off is working as it should, and still serves what matters most.
func Unavailable(err error, reason string) error {
	if Cause(reason) == Degraded {
		return fusebox.Neutral(err)
	}
	if Cause(reason) == Waiting { // a retry would lack the cookie, and join the line again
		return fusebox.Permanent(fusebox.Neutral(err))
	}
	return fusebox.Overloaded(err)
}

// RetryAfter returns the wait that a response's headers ask for, or zero.
// Retry-After-Ms, which OpenAI and Azure send, comes first because it is the more exact.
func RetryAfter(values func(name string) []string) time.Duration {
	const longest = math.MaxUint32 * time.Second
	for _, text := range values("Retry-After-Ms") {
		if millis, err := strconv.ParseFloat(text, 64); err == nil && millis >= 0 {
			return time.Duration(min(millis*float64(time.Millisecond), float64(longest)))
		}
	}
	if texts := values("Retry-After"); len(texts) > 0 {
		return parseRetryAfter(texts[0])
	}
	return 0
}

func parseRetryAfter(text string) time.Duration {
	// A count out of range is read as the largest.
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(text); err == nil {
		return time.Until(at)
	}
	return 0
}

// IsStream reports whether a response may have no natural end, so that no timeout
// cuts it: an upgraded connection, an event stream, JSON lines or an RPC.
func IsStream(status int, h http.Header) bool {
	if status != http.StatusOK {
		return status == http.StatusSwitchingProtocols
	}
	t := contentTypeOf(h)
	return t.isEventStream() || t.isJSONLines() || t.framing() != NotFramed
}

// IsEventStream reports whether a response is of server-sent events.
func IsEventStream(h http.Header) bool { return contentTypeOf(h).isEventStream() }

// IsJSONLines reports whether a response is a sequence of JSON values, one to a line.
func IsJSONLines(h http.Header) bool { return contentTypeOf(h).isJSONLines() }

// A contentType is the value of a Content-Type header.
type contentType string

func contentTypeOf(h http.Header) contentType { return contentType(first(h["Content-Type"])) }

// first is [http.Header.Get] for the values of a name that is canonical already.
func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}

func (t contentType) isEventStream() bool { return t.begins("text/event-stream") }

func (t contentType) isJSONLines() bool {
	for _, name := range [...]string{
		"application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonl",
		"application/stream+json", "text/x-ndjson", "text/jsonl",
	} {
		if t.begins(name) {
			return true
		}
	}
	return false
}

func (t contentType) begins(prefix string) bool {
	return len(t) >= len(prefix) && strings.EqualFold(string(t[:len(prefix)]), prefix)
}

// IsIdempotent reports whether the protocol declares a method safe to repeat.
func IsIdempotent(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return false
}
