package httpsend

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/textproto"
	"strings"
	"sync"

	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httpwatch"
)

// A RoundTripper that owns its connections wraps these in its errors, to tell [Call.Send] what became of a request.
var (
	// ErrNotSent means that none of the request was written, so that any request may be sent again.
	ErrNotSent = errors.New("the request was not sent")
	// ErrDropped means that the server closed a connection that had been used before, without responding.
	ErrDropped = errors.New("the server closed the connection without responding")
	// ErrStaleConn is ErrDropped after the connection had been idle, when even a healthy server may close it.
	ErrStaleConn = errors.New("the server closed an idle connection as the request was sent")
)

var errNotResent = errors.New("the server dropped the request, which is not safe to send again")

// maxUnprocessed bounds the sends of one attempt to a server that declines to process them.
const maxUnprocessed = 8

// Informational is given each 1xx response, on any goroutine.
type Informational func(status int, header textproto.MIMEHeader) error

// Send makes one attempt. The adjust function, if any, may change the fields of
// the request to be sent, but not what they point to.
//
// If an HTTP/2 server says that it did not process the request, Send sends it again, whatever its method.
func (c *Call) Send(
	ctx context.Context, permits Permits, rt http.RoundTripper, adjust func(*http.Request),
) (*http.Response, error) {
	if err := c.askForUsage(permits, adjust); err != nil {
		return nil, err
	}
	for sends := 1; ; sends++ {
		res, err := c.send(ctx, permits, rt, adjust)
		if err == nil || !unprocessed(err) || sends == maxUnprocessed || ctx.Err() != nil || !c.rewindBody() {
			return res, err
		}
	}
}

func (c *Call) send(
	ctx context.Context, permits Permits, rt http.RoundTripper, adjust func(*http.Request),
) (*http.Response, error) {
	trace := &c.firstTrace
	first := c.sends.Add(1) == 1
	if !first {
		trace = new(attemptTrace) // an earlier send's hooks may still be running
		ctx = trace.attach(withoutFirstTrace{ctx, c}, c)
	}
	standard := isStandard(rt)
	trace.stopHTTP1 = standard && c.Idempotent
	out := c.request.WithContext(ctx)
	if c.body != nil {
		if c.keepBody {
			c.body.keep()
		}
		out.Body = c.body.newAttempt(permits)
	} else if !first && hasBody(out) {
		body, err := out.GetBody()
		out.Body = body
		if err != nil {
			c.requestErr.Store(new(err))
			return nil, fmt.Errorf("rewinding the request's body: %w", err)
		}
	}
	if adjust != nil {
		adjust(out)
	}
	out.Header = httpguard.WithMember(ctx, out.Header, permits.Propagate)
	out.Header = httpwatch.ReadableEncoding(out.Header, permits.sources)
	if standard && !c.Idempotent && hasBody(out) && out.GetBody != nil {
		// With GetBody, net/http would also resend after a reset that promises nothing.
		out.Body = &reopeningBody{body: out.Body, reopen: out.GetBody}
		out.GetBody = nil
	}
	if !c.Idempotent && !c.Untraced && (!hasBody(out) || out.GetBody != nil) {
		forbidResend(out, trace)
	}

	res, err := roundTrip(rt, out, permits.sources)
	if err == nil {
		c.deliveries.Add(1)
		if res.Body == nil {
			res.Body = http.NoBody
		}
		return res, nil
	}
	if connected, ok := errors.AsType[connectedError](err); ok {
		err = connected.error
		trace.connected.Store(true)
	}
	switch stopped := trace.stopped.Load(); {
	case stopped != nil:
		err = *stopped
	case errors.Is(err, ErrNotSent), unprocessed(err), trace.neverConnected(err):
		return nil, err
	case standard && !trace.connected.Load():
		// net/http rejected the request as invalid before it looked for a connection.
		if ctx.Err() == nil {
			c.requestErr.Store(new(err))
		}
		return nil, err
	}
	c.deliveries.Add(1)
	return nil, err
}

// isStandard reports whether each RoundTrip of rt is one of an [http.Transport].
func isStandard(rt http.RoundTripper) bool {
	switch rt.(type) {
	case *http.Transport, *ConnPool:
		return true
	}
	return false
}

// unprocessed reports whether the server did not process the request: its stream was refused or lay above the
// last id of a GOAWAY (RFC 9113, section 8.7), or the connection was closed first. net/http tells that only in words.
func unprocessed(err error) bool {
	text := strings.TrimPrefix(err.Error(), "http2: Transport: cannot retry err [")
	if stream, ok := strings.CutPrefix(text, "stream error: stream ID "); ok {
		return strings.HasPrefix(strings.TrimLeft(stream, "0123456789"), "; REFUSED_STREAM")
	}
	return strings.HasPrefix(text, "http2: Transport received Server's graceful shutdown GOAWAY") ||
		text == "http: server closed idle connection" || text == "http2: client conn not usable" ||
		// Without GetBody, this comes only if the connection was unusable.
		text == "net/http: cannot rewind body after connection loss"
}

// forbidResend stops net/http's automatic retry of a request whose body is
// empty or can be recreated.
func forbidResend(out *http.Request, trace *attemptTrace) {
	// Over HTTP/1 it does so if the header map has one of these keys, in exactly this case.
	for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
		if values, ok := out.Header[name]; ok {
			out.Header = maps.Clone(out.Header)
			delete(out.Header, name)
			out.Header[strings.ToLower(name)] = values
		}
	}
	// Over HTTP/2 it does so after some resets, not all of which mean that the
	// request was ignored. It looks at Cancel before it writes.
	trace.resending = make(chan struct{})
	out.Cancel = trace.resending //nolint:staticcheck // unlike a context, it needs no release once the body is read
}

// A reopeningBody stands in for a request's GetBody in the one case where that is safe: net/http
// closes the body unread if a connection turns out to be unusable, and then sends it over another.
type reopeningBody struct {
	mu     sync.Mutex
	body   io.ReadCloser
	reopen func() (io.ReadCloser, error) // nil from the first Read on
	closed bool
}

func (b *reopeningBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	if b.closed && b.reopen != nil {
		body, err := b.reopen()
		if err != nil {
			b.mu.Unlock()
			return 0, err
		}
		b.body = body
		b.closed = false
	}
	body := b.body
	b.reopen = nil
	b.mu.Unlock()
	return body.Read(p)
}

func (b *reopeningBody) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil
	}
	b.closed = true
	return b.body.Close()
}
