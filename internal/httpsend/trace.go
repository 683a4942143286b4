package httpsend

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"sync/atomic"

	"github.com/fusebox/fusebox"
)

// An attemptTrace records how far net/http got with one send, and stops the resends that it makes by itself.
type attemptTrace struct {
	hooks httptrace.ClientTrace
	body  *replayableBody
	// stopHTTP1 is set if a second HTTP/1 connection can only mean that net/http is repeating the request.
	stopHTTP1 bool

	wantedConn, connected, stale atomic.Bool
	// One of these is set once the request's headers have gone out.
	wroteHTTP1, wroteHTTP2 atomic.Bool
	// resending, if there is one, is closed to stop a resend over HTTP/2.
	resending chan struct{}
	// stopped is the send's error, once a resend has been stopped.
	stopped atomic.Pointer[error]
}

// attach returns a context that reports to t.
func (t *attemptTrace) attach(ctx context.Context, c *Call) context.Context {
	t.body = c.body
	t.hooks.Got1xxResponse = c.onInformational
	if !c.Untraced {
		t.hooks.GetConn = func(string) { t.wantedConn.Store(true) }
		t.hooks.GotConn = t.gotConn
		t.hooks.WroteHeaderField = t.wroteHeaderField
	}
	return httptrace.WithClientTrace(ctx, &t.hooks)
}

// withoutFirstTrace is a call's context with the caller's own trace, if any, in place of the first send's.
type withoutFirstTrace struct {
	context.Context //nolint:containedctx // it is a context
	call            *Call
}

func (c withoutFirstTrace) Value(key any) any {
	value := c.Context.Value(key)
	if value == any(&c.call.firstTrace.hooks) {
		return c.call.callerTrace
	}
	return value
}

func (t *attemptTrace) wroteHeaderField(name string, _ []string) {
	switch name {
	case "Host":
		t.wroteHTTP1.Store(true)
	case ":method":
		t.wroteHTTP2.Store(true)
		if t.body != nil {
			t.body.keep() // in case of a GOAWAY
		}
	}
}

func (t *attemptTrace) gotConn(info httptrace.GotConnInfo) {
	t.connected.Store(true)
	switch {
	case t.resending != nil && t.wroteHTTP2.Load():
		if t.stopped.CompareAndSwap(nil, new(errNotResent)) {
			close(t.resending)
		}
	case t.stopHTTP1 && t.wroteHTTP1.Load():
		// net/http would resend without charge, on one connection after another. Only closing each is sure to stop it.
		err := ErrDropped
		if t.stale.Load() {
			err = ErrStaleConn
		}
		t.stopped.Store(&err)
		_ = info.Conn.Close()
	default:
		t.stale.Store(info.IdleTime > briefIdle)
	}
}

// neverConnected reports whether a failed send is known to have had no connection.
func (t *attemptTrace) neverConnected(err error) bool {
	if t.connected.Load() {
		return false
	}
	op, ok := errors.AsType[*net.OpError](err)
	return t.wantedConn.Load() || ok && op.Op == "dial" || errors.Is(err, fusebox.ErrRejected)
}
