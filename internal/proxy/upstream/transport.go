package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/httpsend"
	"github.com/fusebox/fusebox/internal/proxy/http1"
)

const (
	connectTimeout = 10 * time.Second
	// pingAfter is the silence after which an HTTP/2 connection is pinged.
	// gRPC servers hang up on pings that come more often than every five minutes.
	pingAfter = 6 * time.Minute
)

// An endpoint holds all that decides how a replica is connected to.
// A reload or a look-up keeps the connections of an endpoint that is unchanged.
type endpoint struct {
	scheme, address, serverName string
	tlsFiles                    string // their contents
	onlyHTTP1                   bool
	idleTimeout                 time.Duration
}

// A transport holds the connections to one endpoint.
type transport struct {
	endpoint
	dial DialFunc
	tls  *tls.Config // nil without TLS

	http1 *http1.Client
	// upgrades never negotiates HTTP/2, which cannot upgrade. It is http1 itself if that does not either.
	upgrades *http1.Client
	http2    *httpsend.ConnPool
	useHTTP2 atomic.Bool
}

func newTransport(e endpoint, config *tls.Config, dial DialFunc) *transport {
	t := &transport{endpoint: e, dial: dial}
	t.upgrades = t.newHTTP1("http/1.1")
	t.http1 = t.upgrades
	if e.scheme == "https" {
		t.tls = config.Clone()
		t.tls.ServerName = e.serverName
		if !e.onlyHTTP1 {
			t.http1 = t.newHTTP1("h2", "http/1.1")
		}
	}
	t.http2 = t.newHTTP2()
	t.useHTTP2.Store(e.scheme == "h2c")
	return t
}

// private returns a transport to the same endpoint for a client that authenticates its connections.
// They are kept for as long as they can be, since each new one needs another sign-in.
func (t *transport) private() *transport {
	e := t.endpoint
	e.onlyHTTP1 = true
	e.idleTimeout = cmp.Or(e.idleTimeout, http1.DefaultIdleTimeout)
	p := newTransport(e, t.tls, t.dial)
	p.http1.NoMaxAge = true
	return p
}

func (t *transport) newHTTP1(protocols ...string) *http1.Client {
	return &http1.Client{IdleTimeout: t.idleTimeout, Dial: func(ctx context.Context) (net.Conn, error) {
		conn, err := t.connect(ctx)
		if err != nil || t.tls == nil {
			return conn, err
		}
		config := t.tls.Clone()
		config.NextProtos = protocols
		secure := tls.Client(conn, config)
		ctx, cancel := context.WithTimeout(ctx, connectTimeout)
		defer cancel()
		err = secure.HandshakeContext(ctx)
		if err == nil && secure.ConnectionState().NegotiatedProtocol == "h2" {
			err = http1.ErrOtherProtocol
		}
		if err != nil {
			_ = secure.Close() // nothing was sent on it
			return nil, err
		}
		return secure, nil
	}}
}

func (t *transport) newHTTP2() *httpsend.ConnPool {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(t.tls != nil) // for the request that finds that the server has dropped HTTP/2
	protocols.SetHTTP2(t.tls != nil)
	protocols.SetUnencryptedHTTP2(t.tls == nil)
	return httpsend.NewConnPool(&http.Transport{
		DialContext:            func(ctx context.Context, _, _ string) (net.Conn, error) { return t.connect(ctx) },
		TLSClientConfig:        t.tls.Clone(),
		TLSHandshakeTimeout:    connectTimeout,
		MaxResponseHeaderBytes: http1.MaxHeaderBytes,
		IdleConnTimeout:        cmp.Or(t.idleTimeout, http1.DefaultIdleTimeout),
		DisableCompression:     true,
		Protocols:              protocols,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: pingAfter},
	})
}

func (t *transport) connect(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	return t.dial(ctx, "tcp", t.address)
}

// do sends a request in the protocol that the server was last seen to prefer.
func (t *transport) do(r *http.Request, opts http1.Options) (*http.Response, error) {
	if len(r.Header["Upgrade"]) > 0 {
		return t.upgrades.Do(r, opts)
	}
	if !t.useHTTP2.Load() {
		res, err := t.http1.Do(r, opts)
		if !errors.Is(err, http1.ErrOtherProtocol) {
			return res, err
		}
		t.useHTTP2.Store(true)
	}
	res, err := roundTripWithin(t.http2, r, opts.Timeout)
	if err == nil && res.ProtoMajor == 1 {
		t.useHTTP2.Store(false)
	}
	return res, err
}

// close closes the connections that are idle, and the others once they are.
func (t *transport) close() {
	t.http1.Close()
	t.upgrades.Close()
	go t.http2.CloseIdleConnections() // closing a TLS connection can wait for its peer
}
