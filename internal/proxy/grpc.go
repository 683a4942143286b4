package proxy

import (
	"context"
	"encoding/binary"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httpsend"
	"github.com/fusebox/fusebox/internal/proxy/upstream"
)

const (
	maxGRPCMethods  = 4096
	maxMethodLength = 512
	// A gRPC message follows a flag byte and its length in four.
	grpcPrefix = 5
	// maxDeadlineLead is how long before a client's deadline a call may be timed out, so that the guards see it end first.
	maxDeadlineLead = 250 * time.Millisecond
)

// grpcMethods learns which gRPC methods respond with exactly one message.
//
// A server sends no headers before a stream's first message, so on the wire a healthy stream that is quiet
// looks just like a unary call that hangs. Timeouts therefore apply in full only to methods that are known to be unary.
type grpcMethods struct {
	mu    sync.RWMutex
	unary map[string]bool // by path; false is final. A service that has responded is listed too, as false
}

func (m *grpcMethods) lookUp(path string) (unary, known bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	unary, known = m.unary[path]
	return unary, known
}

// observe records whether a call of the method responded as a unary one does.
func (m *grpcMethods) observe(path string, unary bool) {
	was, known := m.lookUp(path)
	if known && (unary || !was) || len(path) > maxMethodLength {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if was, known = m.unary[path]; known || len(m.unary) < maxGRPCMethods {
		m.unary[strings.Clone(path)] = unary && (was || !known)
	}
}

// A grpcBody follows a response's body far enough to tell one message from several.
type grpcBody struct {
	prefix [grpcPrefix]byte
	length int64
}

func (b *grpcBody) add(p []byte) {
	if b.length < grpcPrefix {
		copy(b.prefix[b.length:], p)
	}
	b.length += int64(len(p))
}

// beyondFirst returns how many bytes have come after the first message. It is negative until that is complete.
func (b *grpcBody) beyondFirst() int64 {
	return b.length - grpcPrefix - int64(binary.BigEndian.Uint32(b.prefix[1:]))
}

// mayBeStream reports whether the request is an RPC whose response may rightly take any time to start.
func (x *exchange) mayBeStream(up *upstream.Upstream) bool {
	if x.r.Method != http.MethodPost {
		return false
	}
	native := isNativeGRPC(x.r.Header) && x.r.ProtoMajor > 1 && up.MayUseHTTP2()
	if !native && httpguard.FramingOf(x.r.Header) != httpguard.ConnectStream {
		return false
	}
	unary, _ := x.proxy.methods.lookUp(x.path)
	return !unary && !x.route.timesOneMethod() && x.servesRPC(up)
}

// servesRPC reports whether the rules or the upstream's own responses bear out a request's claim to be an RPC.
// Any client can send an RPC's Content-Type to an ordinary app, and that alone must lift no timeout.
func (x *exchange) servesRPC(up *upstream.Upstream) bool {
	service, isMethod := serviceOf(x.path)
	if !isMethod {
		return false
	}
	if _, known := x.proxy.methods.lookUp(x.path); known || x.route.streamIdle[up.Name] > 0 {
		return true
	}
	_, known := x.proxy.methods.lookUp(service)
	return isNativeGRPC(x.r.Header) && (known || up.MeantForGRPC())
}

// serviceOf returns a path up to its method, if it has the form of an RPC's: /shop.Orders/Pay, after any prefix.
func serviceOf(path string) (service string, ok bool) {
	slash := strings.LastIndexByte(path, '/')
	service, method := path[:slash+1], path[slash+1:]
	return service, len(service) > 1 && method != "" && (path != strings.ToLower(path) || strings.Contains(service, "."))
}

// timesOneMethod reports whether the route matches a single path and has a timeout, which must then be meant for that method.
func (r *compiledRoute) timesOneMethod() bool {
	match := strings.TrimSpace(r.Match)
	return r.guard.Timeout() > 0 && !strings.HasSuffix(match, "/") && !strings.HasSuffix(match, "}")
}

// postponeTimeouts stops the permits' clocks for a call that may be a stream, and returns what starts them again.
// A gRPC method that may as well be unary still times out, just before its client's deadline, which would count for nothing.
func (x *exchange) postponeTimeouts(ctx context.Context, permits httpsend.Permits) (resume func()) {
	timeout := permits.TimeLeft()
	permits.Pause()
	deadline, set := ctx.Deadline()
	left := time.Until(deadline)
	wait := left - min(left/10, maxDeadlineLead) - timeout
	if _, known := x.proxy.methods.lookUp(x.path); !set || wait < 0 || known || !isNativeGRPC(x.r.Header) {
		return permits.Resume
	}
	once := sync.OnceFunc(permits.Resume)
	timer := time.AfterFunc(wait, once)
	return func() {
		timer.Stop()
		once()
	}
}

// learnConnectStream is called with a response's header. A rejection by Fusebox only echoes the client's protocol.
func (x *exchange) learnConnectStream(res *http.Response) {
	streams := res.StatusCode == http.StatusOK && httpguard.FramingOf(res.Header) == httpguard.ConnectStream
	if streams && res.Header[httpguard.ReasonHeader] == nil {
		x.proxy.methods.observe(x.path, false)
	}
}

// learnMethod is called when a gRPC response has ended, however it did.
func (x *exchange) learnMethod(res *http.Response, complete bool) {
	switch beyond := x.grpcBody.beyondFirst(); {
	case beyond > 0:
		x.proxy.methods.observe(x.path, false)
	case complete && (res.Trailer.Get("Grpc-Status") == "0" || res.Header.Get("Grpc-Status") == "0"):
		x.proxy.methods.observe(x.path, beyond == 0)
	default:
		return
	}
	service, _ := serviceOf(x.path)
	x.proxy.methods.observe(service, false)
}

// isNativeGRPC reports whether a request is gRPC itself, rather than gRPC-Web.
func isNativeGRPC(h http.Header) bool {
	values := h["Content-Type"]
	if len(values) == 0 {
		return false
	}
	rest, ok := strings.CutPrefix(values[0], "application/grpc")
	return ok && !strings.HasPrefix(rest, "-")
}
