package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httpsend"
	"github.com/fusebox/fusebox/internal/proxy/upstream"
)

const (
	// minIdle spares a client that has just connected, or is between two requests.
	minIdle = 100 * time.Millisecond
	// dialRetries bounds how often a dial waits minIdle for a descriptor.
	dialRetries = 5
)

var errNoDescriptors = errors.New("the proxy has run out of file descriptors")

// clients tracks the clients' connections, so that idle ones can be closed when file descriptors run short.
type clients struct {
	// max leaves descriptors for upstreams, the panel and files. Above it, idle clients are closed.
	max int
	// stall is how long a client may take over each chunk of a write.
	stall time.Duration

	mu        sync.Mutex
	conns     map[*clientConn]struct{}
	nextSweep time.Time
}

// A clientConn is a connection from a client.
type clientConn struct {
	net.Conn
	clients   *clients
	ip        string       // the label of that name, unless the peer is a trusted proxy
	idleSince atomic.Int64 // in Unix nanoseconds; 0 while it has a request
	streams   atomic.Int32 // its HTTP/2 requests that are under way
	// authenticated is set once a request has signed in to an upstream's connection. From then on all use session.
	authenticated atomic.Bool
	session       upstream.Session
}

type clientConnKey struct{}

// clientOf returns what the listener accepted, given the connection as the server sees it.
func clientOf(conn net.Conn) *clientConn {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	client, _ := conn.(*clientConn)
	return client
}

func withClient(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, clientConnKey{}, clientOf(conn))
}

func trackIdle(conn net.Conn, state http.ConnState) {
	switch client := clientOf(conn); {
	case client == nil:
	case state == http.StateNew || state == http.StateIdle:
		client.idleSince.Store(time.Now().UnixNano())
	default:
		client.idleSince.Store(0)
	}
}

// sessionFor returns the upstream connections that serve r's client alone, or nil if it may share them.
func (c *clientConn) sessionFor(r *http.Request) *upstream.Session {
	signsIn := upstream.AuthenticatesConn(r.Header)
	switch {
	case c == nil && signsIn: // on someone else's server, connections cannot be told apart
		session := new(upstream.Session)
		session.Close()
		return session
	case c == nil || !signsIn && !c.authenticated.Load():
		return nil
	}
	c.authenticated.Store(true)
	return &c.session
}

// Write gives each chunk of a long write the stall timeout, once the socket has taken what it can at once.
func (c *clientConn) Write(p []byte) (int, error) {
	if c.streams.Load() > 1 {
		runtime.Gosched() // the other streams' responses can then gather, and share the next write
	}
	if len(p) <= httpguard.ChunkSize {
		return c.Conn.Write(p)
	}
	written := writeNow(c.Conn, p)
	for chunk := range slices.Chunk(p[written:], httpguard.ChunkSize) {
		n, err := deadlineWriter{c.Conn, c.clients.stall}.Write(chunk)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (c *clientConn) Close() error {
	c.clients.mu.Lock()
	delete(c.clients.conns, c)
	c.clients.mu.Unlock()
	c.session.Close()
	return c.Conn.Close()
}

// CloseWrite lets the server end a connection without losing its last response to a reset.
func (c *clientConn) CloseWrite() error { return httpsend.CloseWrite(c.Conn) }

// A clientListener adds each connection to its clients.
type clientListener struct {
	net.Listener
	clients *clients
}

func (l clientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		if outOfDescriptors(err) {
			l.clients.closeIdle() // the server tries again in a moment
		}
		return nil, err
	}
	ip := clientip.Trusted(nil).Client(conn.RemoteAddr().String(), nil)
	client := &clientConn{Conn: conn, clients: l.clients, ip: ip}
	l.clients.mu.Lock()
	l.clients.conns[client] = struct{}{}
	crowded := len(l.clients.conns) > l.clients.max
	l.clients.mu.Unlock()
	if crowded {
		l.clients.closeIdle()
	}
	return client, nil
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// closeIdle closes the longest idle connections, up to an eighth of all, and reports whether there were any.
func (c *clients) closeIdle() bool {
	type idle struct {
		conn  *clientConn
		since int64
	}
	var found []idle
	now := time.Now()
	c.mu.Lock()
	if !now.Before(c.nextSweep) {
		for conn := range c.conns {
			if since := conn.idleSince.Load(); since != 0 && now.UnixNano()-since >= int64(minIdle) {
				found = append(found, idle{conn, since})
			}
		}
		if len(found) == 0 {
			c.nextSweep = now.Add(minIdle / 2) // looking is costly when there are many
		}
	}
	batch := min(len(found), 1+len(c.conns)/8)
	c.mu.Unlock()
	slices.SortFunc(found, func(a, b idle) int { return cmp.Compare(a.since, b.since) })
	for _, f := range found[:batch] {
		if f.conn.idleSince.Load() == f.since {
			_ = f.conn.Close() // the client connects again when it has a request
		}
	}
	return batch > 0
}

// dial connects to an upstream, and closes idle clients if it needs their descriptors.
func (p *Proxy) dial(ctx context.Context, network, address string) (net.Conn, error) {
	for try := 0; ; try++ {
		conn, err := p.opts.dial(ctx, network, address)
		switch {
		case err == nil:
			return conn, nil
		case !outOfDescriptors(err) && !lookUpLackedDescriptors(err):
			return nil, err
		case try == dialRetries:
			return nil, fmt.Errorf("%w: %w", errNoDescriptors, err)
		case p.clients.closeIdle():
			continue
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", errNoDescriptors, err)
		case <-time.After(minIdle):
		}
	}
}

// lookUpLackedDescriptors goes by the text, which is all that a [net.DNSError] keeps of its cause.
func lookUpLackedDescriptors(err error) bool {
	dns, ok := errors.AsType[*net.DNSError](err)
	return ok && strings.Contains(dns.Err, syscall.EMFILE.Error())
}
