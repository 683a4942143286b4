// Package http1 is the proxy's HTTP/1 client for one upstream address.
//
// It writes and reads on the caller's goroutine, where [net/http.Transport]
// passes each request through two more. Because it owns its connections, it
// knows whether a request was sent, and keeps requests off connections that the
// server may be about to close. Responses are parsed by [net/http.ReadResponse].
package http1

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/httpsend"
)

const (
	// DefaultIdleTimeout is under the 60 s to 75 s after which web servers and load balancers close an idle connection.
	DefaultIdleTimeout = 50 * time.Second
	// MaxAge is how long a connection takes new requests, so that traffic follows a change in DNS.
	MaxAge = 2 * time.Minute
	// MaxHeaderBytes bounds a response's headers, with those of the 1xx responses before it.
	MaxHeaderBytes = 1 << 20
	// MaxWatchDelay is explained at [Options].
	MaxWatchDelay = 100 * time.Millisecond

	maxIdleConns = 4096
	// safeIdle is under the 2 s after which the quickest common app server, gunicorn, closes an idle connection unannounced.
	safeIdle = time.Second
	// cautionPeriod is how long all requests keep to safeIdle after one has met a closing connection.
	cautionPeriod = time.Minute
)

// ErrOtherProtocol is for Dial to return when the server chose a protocol other than HTTP/1.
// The request's body is then left unread and open, for another client to send.
var ErrOtherProtocol = errors.New("the server chose another protocol than HTTP/1")

var errNoResponse = errors.New("the connection ended before the response began")

// A Client sends requests to one address. It is safe for concurrent use, and its fields must not change once it is in use.
type Client struct {
	// Dial opens a connection, with TLS if need be.
	Dial func(context.Context) (net.Conn, error)
	// IdleTimeout, if set, is how long a connection is known to be safe to leave
	// idle. A shorter timeout in the server's Keep-Alive header wins.
	IdleTimeout time.Duration
	// NoMaxAge exempts connections from [MaxAge].
	NoMaxAge bool

	buffers sync.Pool // of *[]byte

	mu            sync.Mutex
	idle          []*conn     // the most recently used last
	sweeper       *time.Timer // set while a sweep is due
	cautiousUntil time.Time
	closed        bool
}

// Options describe one request.
type Options struct {
	// Idempotent declares the request safe to send twice.
	Idempotent bool
	// NewConn keeps the request off connections that have served before.
	NewConn bool
	// Timeout, if set, is how long the server may take to accept more of the request, or to start its response.
	Timeout time.Duration
	// WatchLate allows the end of the request's context to be noticed up to [MaxWatchDelay] after it was sent.
	// A response that comes sooner then needs neither a watch on the context nor a deadline of its own.
	WatchLate bool
}

// Do sends r as a [net/http.RoundTripper] would, and passes 1xx responses to r's
// [net/http/httptrace.ClientTrace]. Its error wraps [httpsend.ErrNotSent],
// [httpsend.ErrStaleConn] or [httpsend.ErrDropped] where one of those applies.
func (c *Client) Do(r *http.Request, opts Options) (*http.Response, error) {
	now := time.Now()
	var cn *conn
	var mayResend bool
	var err error
	if !opts.NewConn {
		cn, mayResend = c.take(now, opts.Idempotent && !hasBody(r))
	}
	if cn == nil {
		if cn, err = c.dial(r.Context()); err != nil {
			if hasBody(r) && !errors.Is(err, ErrOtherProtocol) {
				_ = r.Body.Close() // it was never read
			}
			return nil, fmt.Errorf("%w: %w", httpsend.ErrNotSent, err)
		}
		now = cn.opened
	}

	out := c.getBuffer()
	defer c.putBuffer(out)
	if *out, err = encode((*out)[:0], r); err != nil {
		c.put(cn, now)
		return nil, fmt.Errorf("%w: %w", httpsend.ErrNotSent, err)
	}
	if hasBody(r) && !streamsBody(r) {
		if cn, now, err = c.afterWait(r.Context(), cn, now); err != nil {
			return nil, fmt.Errorf("%w: %w", httpsend.ErrNotSent, err)
		}
	}

	reused, overdue := cn.reused, !now.Before(cn.safeUntil)
	res, err := cn.roundTrip(r, *out, now, opts)
	if err == nil || !reused || !errors.Is(err, errNoResponse) || errors.Is(err, os.ErrDeadlineExceeded) {
		return res, err
	}
	// A reset means that the server closed with the request unread. Caution bounds how often that is believed.
	if _, reset := errors.AsType[*net.OpError](err); overdue || reset && mayResend {
		c.beCautious(now)
		return nil, fmt.Errorf("%w: %w", httpsend.ErrStaleConn, err)
	}
	return nil, fmt.Errorf("%w: %w", httpsend.ErrDropped, err)
}

// afterWait replaces a connection that has become unsafe while a slow client sent its body.
func (c *Client) afterWait(ctx context.Context, cn *conn, taken time.Time) (*conn, time.Time, error) {
	const slow = 10 * time.Millisecond
	now := time.Now()
	if now.Sub(taken) < slow || now.Before(cn.safeUntil) && cn.stillIdle() {
		return cn, now, nil
	}
	cn.close()
	cn, err := c.dial(ctx)
	if errors.Is(err, ErrOtherProtocol) {
		err = errors.New("the server stopped speaking HTTP/1") // the body has been read, so no other client can send it
	}
	return cn, time.Now(), err
}

func (c *Client) dial(ctx context.Context) (*conn, error) {
	nc, err := c.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return newConn(c, nc), nil
}

func (c *Client) beCautious(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cautiousUntil = now.Add(cautionPeriod)
}

func (c *Client) getBuffer() *[]byte {
	if b, ok := c.buffers.Get().(*[]byte); ok {
		return b
	}
	return new([]byte)
}

func (c *Client) putBuffer(b *[]byte) { c.buffers.Put(b) }
