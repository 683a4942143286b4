package httpguard

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
)

// A Framing is one of the RPC protocols that send a stream of messages, and then a status.
type Framing int

// The framings.
const (
	NotFramed     Framing = iota
	GRPC                  // the status is in trailers
	GRPCWeb               // it is in a last frame, as header lines
	GRPCWebText           // the same, in base64
	ConnectStream         // it is in a last frame, as JSON
)

// FramingOf returns the framing that a header's Content-Type names.
func FramingOf(h http.Header) Framing { return contentTypeOf(h).framing() }

func (t contentType) framing() Framing {
	switch {
	case t.begins("application/connect+"):
		return ConnectStream
	case !t.begins("application/grpc"):
		return NotFramed
	case t.begins("application/grpc-web-text"):
		return GRPCWebText
	case t.begins("application/grpc-web"):
		return GRPCWeb
	}
	return GRPC
}

// IsRPC reports whether a request's header is that of a gRPC, gRPC-Web or Connect call.
func IsRPC(h http.Header) bool {
	return FramingOf(h) != NotFramed || h["Connect-Protocol-Version"] != nil
}

// IsRPCRequest is [IsRPC] for a whole request. A Connect GET names its protocol in the query.
func IsRPCRequest(r *http.Request) bool {
	return IsRPC(r.Header) ||
		r.Method == http.MethodGet && strings.Contains(r.URL.RawQuery, "connect=v1") && r.URL.Query().Has("encoding")
}

// StreamsMessages reports whether a request's body may be a stream of RPC messages, which can be quiet for any time.
func StreamsMessages(r *http.Request) bool {
	return r.ContentLength < 0 && r.ProtoMajor > 1 && FramingOf(r.Header) != NotFramed
}

// Suits reports whether the client that sent a request can read a response. One of gRPC, gRPC-Web
// or a Connect stream needs its own protocol.
func Suits(request, response http.Header) bool {
	return FramingOf(request) == NotFramed || FramingOf(request) == FramingOf(response)
}

// An RPCCode is a gRPC status code. As an error, it is a call that ended with that code.
type RPCCode int

// The codes that Fusebox gives, or treats apart.
const (
	codeCanceled          RPCCode = 1
	codeUnknown           RPCCode = 2
	codeDeadlineExceeded  RPCCode = 4
	codeResourceExhausted RPCCode = 8
	codeUnimplemented     RPCCode = 12
	CodeInternal          RPCCode = 13
	codeUnavailable       RPCCode = 14
	codeDataLoss          RPCCode = 15
	codeUnauthenticated   RPCCode = 16
)

// codeInfo is a code's name in Connect, and the HTTP status that stands for it.
type codeInfo struct {
	name   string
	status int
}

func (c RPCCode) info() codeInfo {
	if c < 0 || c > codeUnauthenticated {
		c = codeUnknown
	}
	return [...]codeInfo{
		{"ok", 200}, {"canceled", 499}, {"unknown", 500}, {"invalid_argument", 400}, {"deadline_exceeded", 504},
		{"not_found", 404}, {"already_exists", 409}, {"permission_denied", 403}, {"resource_exhausted", 429},
		{"failed_precondition", 400}, {"aborted", 409}, {"out_of_range", 400}, {"unimplemented", 501},
		{"internal", 500}, {"unavailable", 503}, {"data_loss", 500}, {"unauthenticated", 401},
	}[c]
}

// Status returns the HTTP status that stands for the code.
func (c RPCCode) Status() int { return c.info().status }

// CodeNamed returns the code with a name in Connect, or that of an unknown error.
func CodeNamed(name string) RPCCode {
	for c := codeCanceled; c <= codeUnauthenticated; c++ {
		if c.info().name == name {
			return c
		}
	}
	return codeUnknown
}

func (c RPCCode) Error() string { return "gRPC " + strings.ToUpper(c.info().name) }

func (c RPCCode) failed() bool { return Failed(c.Status()) }

// Outcome returns what a call that ended with c and these trailers counts as.
func (c RPCCode) Outcome(trailer http.Header) error {
	var err error = c
	switch {
	case c == codeCanceled:
		return ClientFault(c)
	case c == codeDataLoss:
		return fusebox.Permanent(c)
	case c == codeResourceExhausted:
		err = fusebox.Overloaded(fusebox.Neutral(c))
	case c == codeUnavailable:
		err = Unavailable(c, trailer.Get(ReasonHeader))
	case !c.failed():
		return nil
	}
	err = Marked(err, saysShed(trailer), trailer[RetriedHeader] != nil)
	return WithPushback(err, trailer["Grpc-Retry-Pushback-Ms"], RetryAfter(trailer.Values))
}

// WithPushback marks err with what a server's grpc-retry-pushback-ms asks for, or else with wait.
func WithPushback(err error, pushback []string, wait time.Duration) error {
	if len(pushback) > 0 {
		if millis, bad := strconv.ParseInt(pushback[0], 10, 32); bad != nil || millis < 0 || len(pushback) > 1 {
			err = fusebox.Permanent(err)
		} else {
			wait = time.Duration(millis) * time.Millisecond
		}
	}
	if wait > 0 {
		return fusebox.RetryAfter(err, wait)
	}
	return err
}

// maxPushback is the longest that a client is told to sleep before it retries.
const maxPushback = time.Minute

// Pushback returns the grpc-retry-pushback-ms for a wait. A client sleeps through all of it, so if
// the wait is long, or the client's deadline would pass first, it is told not to retry and fails at once.
func Pushback(wait, timeLeft time.Duration) string {
	if wait > maxPushback || wait >= timeLeft {
		return "-1"
	}
	return strconv.FormatInt((wait-1).Milliseconds()+1, 10)
}

// HeaderCode returns the gRPC status of a response that has it in its header, and so has no messages.
func HeaderCode(status int, h http.Header) (RPCCode, bool) {
	if status != http.StatusOK || h["Grpc-Status"] == nil || FramingOf(h) == NotFramed {
		return 0, false
	}
	return TrailerCode(h)
}

// TrailerCode returns the gRPC status in a response's trailers, if there is one.
func TrailerCode(trailer http.Header) (RPCCode, bool) {
	text := trailer.Get("Grpc-Status")
	code, err := strconv.Atoi(text)
	if err != nil {
		return codeUnknown, text != ""
	}
	return RPCCode(code), true
}

// rpcTimeout returns the timeout that an RPC's client announced, or the longest duration if it has none.
func rpcTimeout(h http.Header) (time.Duration, bool) {
	text := h.Get("Grpc-Timeout")
	if millis := h.Get("Connect-Timeout-Ms"); millis != "" {
		text = millis + "m"
	}
	if text == "" {
		return math.MaxInt64, false
	}
	units := [...]time.Duration{
		time.Hour, time.Minute, time.Second, time.Millisecond, time.Microsecond, time.Nanosecond,
	}
	unit := strings.IndexByte("HMSmun", text[len(text)-1])
	n, err := strconv.ParseInt(text[:len(text)-1], 10, 64)
	if err != nil || unit < 0 || n < 0 || n >= int64(math.MaxInt64/units[unit]) {
		return math.MaxInt64, false
	}
	return time.Duration(n) * units[unit], true
}

// WithRPCDeadline ends ctx at the deadline that an RPC's client announced. Guards count its
// passing as a cancellation, so that an impatient client cannot open a breaker.
func WithRPCDeadline(ctx context.Context, r *http.Request) (context.Context, context.CancelFunc) {
	if IsRPCRequest(r) {
		if timeout, ok := rpcTimeout(r.Header); ok {
			if sooner, set := ctx.Deadline(); !set || time.Until(sooner) > timeout {
				ctx, cancel := context.WithTimeout(ctx, timeout)
				return fusebox.WithRemoteDeadline(ctx), cancel
			}
		}
	}
	return ctx, func() {}
}

// A ConnectError is the body of a Connect call that failed, and part of a stream's last frame.
type ConnectError struct {
	Code    string `json:"code"`
	Message string `json:"message,omitempty"`
}

// ConnectEndFlag marks the frame that holds a [ConnectEnd].
const ConnectEndFlag = 0x02

// A ConnectEnd is the last frame of a Connect stream.
type ConnectEnd struct {
	Error    *ConnectError       `json:"error"`
	Metadata map[string][]string `json:"metadata,omitempty"`
}

// writeRPC responds with a status and no messages. A bare HTTP status would
// reach a client as UNAVAILABLE, whatever the cause.
func (p Problem) writeRPC(w http.ResponseWriter, r *http.Request) {
	code := codeUnavailable
	switch p.Status {
	case http.StatusTooManyRequests:
		code = codeResourceExhausted
	case http.StatusGatewayTimeout:
		code = codeDeadlineExceeded
	case http.StatusNotFound:
		code = codeUnimplemented
	}
	h, failure := w.Header(), &ConnectError{code.info().name, p.Detail}
	h.Set("Content-Type", r.Header.Get("Content-Type"))
	h.Set("Cache-Control", "no-store")
	switch FramingOf(r.Header) {
	case NotFramed:
		h.Set("Content-Type", "application/json")
		w.WriteHeader(code.Status())
		_ = json.NewEncoder(w).Encode(failure) // fails only if the client has gone
	case ConnectStream:
		last := ConnectEnd{Error: failure}
		if p.Reason.Deliberate() { // a stream is judged by its last frame, and these are no failures
			last.Metadata = map[string][]string{ReasonHeader: {string(p.Reason)}}
		}
		end, _ := json.Marshal(last) //nolint:errchkjson // strings always encode
		w.WriteHeader(http.StatusOK)
		_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{ConnectEndFlag}, uint32(len(end))), end...))
	default:
		h.Set("Grpc-Status", strconv.Itoa(int(code)))
		h.Set("Grpc-Message", url.PathEscape(p.Detail))
		if timeLeft, _ := rpcTimeout(r.Header); p.RetryAfter > 0 {
			h.Set("Grpc-Retry-Pushback-Ms", Pushback(time.Duration(p.RetryAfter)*time.Second, timeLeft))
		} else if code == codeResourceExhausted {
			h.Set("Grpc-Retry-Pushback-Ms", "-1")
		}
		w.WriteHeader(http.StatusOK)
	}
}
