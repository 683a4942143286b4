package proxy

import (
	"context"
	"encoding/binary"
	"net/http"
	"strings"
	"sync"
	"time"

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
	unary map[string]bool // by path; false is final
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
	if isNativeGRPC(x.r.Header) {
		unary, _ := x.proxy.methods.lookUp(x.path)
		return x.r.ProtoMajor > 1 && up.MayUseHTTP2() && !unary && !x.route.timesOneMethod()
	}
	return strings.HasPrefix(x.r.Header.Get("Content-Type"), "application/connect+") && !x.route.timesOneMethod()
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

// learnMethod is called when a gRPC response has ended, however it did.
func (x *exchange) learnMethod(res *http.Response, complete bool) {
	switch beyond := x.grpcBody.beyondFirst(); {
	case beyond > 0:
		x.proxy.methods.observe(x.path, false)
	case complete && (res.Trailer.Get("Grpc-Status") == "0" || res.Header.Get("Grpc-Status") == "0"):
		x.proxy.methods.observe(x.path, beyond == 0)
	}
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
