package httpsend

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/httpguard"
)

const (
	// maxConnAge is how long a connection takes new requests, so that a change in DNS takes effect.
	maxConnAge = 2 * time.Minute
	// briefIdle is under the 2 s to 5 s after which app servers such as gunicorn and Node close an idle connection.
	briefIdle = time.Second
	// silentAfter is how long an HTTP/2 host may leave a request waiting, and respond to no other,
	// before new requests take a new connection. A ping would tell more, but gRPC servers hang up on frequent ones.
	silentAfter = 3 * time.Second
	// maxHosts bounds the hosts whose silence is watched.
	maxHosts = 1000
)

// A ConnPool sends requests through copies of an [http.Transport], and keeps them off connections
// that are old, silent or about to be closed. A copy is replaced whole, since a Transport cannot
// be told to retire one connection. Requests in flight are never disturbed.
type ConnPool struct {
	template *http.Transport

	mu   sync.Mutex
	born time.Time
	// brief takes the HTTP/1 requests that cannot be resent if the server closes an idle connection.
	shared, brief *http.Transport
	hosts         map[hostKey]*hostConns
	// ownHTTP2 is set if the template has an HTTP/2 implementation of its own, which its copies cannot dial directly.
	ownHTTP2 bool
}

// A hostKey names a host's connections: its [directConns], or its others.
type hostKey struct {
	host   string
	direct bool
}

// A transport is an [http.Transport] or [directConns].
type transport interface {
	http.RoundTripper
	CloseIdleConnections()
}

// hostConns is what is known of the connections to a host that may speak HTTP/2.
type hostConns struct {
	key       hostKey
	transport transport
	protocol  atomic.Int32 // the major version of its last response
	responses atomic.Int64
}

// NewConnPool returns a pool with the settings of template, whose own connections it does not use.
func NewConnPool(template *http.Transport) *ConnPool { return &ConnPool{template: template} }

// RoundTrip implements [http.RoundTripper].
func (p *ConnPool) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL == nil || r.URL.Scheme != "http" && r.URL.Scheme != "https" {
		return p.template.RoundTrip(r) // a copy lacks the schemes of RegisterProtocol
	}
	transport, host := p.pick(r)
	if host == nil {
		return transport.RoundTrip(r)
	}
	start, before := time.Now(), host.responses.Load()
	retire := func() { p.retireIfSilent(host, before) }
	if host.protocol.Load() != 1 {
		defer time.AfterFunc(silentAfter, retire).Stop()
	}
	res, err := transport.RoundTrip(r)
	if err == nil {
		host.protocol.Store(int32(res.ProtoMajor))
		host.responses.Add(1)
	} else if host.protocol.Load() != 1 {
		// The caller may have given up, by its context or a client's Timeout,
		// before the silence had lasted long enough to tell.
		time.AfterFunc(silentAfter-time.Since(start), retire)
	}
	return res, err
}

func (p *ConnPool) pick(r *http.Request) (transport, *hostConns) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shared == nil || time.Since(p.born) >= maxConnAge {
		go closeIdle(p.transports())
		p.born = time.Now()
		p.shared = p.newTransport()
		p.brief = p.newTransport()
		p.hosts = map[hostKey]*hostConns{}
		p.brief.IdleConnTimeout = briefIdle
		p.ownHTTP2 = p.shared.TLSNextProto["h2"] != nil
	}
	var host *hostConns
	h2c := p.shared.Protocols != nil && p.shared.Protocols.UnencryptedHTTP2() && !p.shared.Protocols.HTTP1()
	if r.URL.Scheme == "https" || h2c {
		host = p.host(hostKey{host: r.URL.Host})
	}
	http2 := h2c || host != nil && host.protocol.Load() == 2
	if http2 && !p.ownHTTP2 && !httpguard.IsIdempotent(r.Method) && !hasBody(r) && r.Header["Upgrade"] == nil {
		if direct := p.host(hostKey{r.URL.Host, true}); direct != nil && direct.protocol.Load() != 1 {
			return direct.transport, direct
		}
	}
	writes := r.Method == http.MethodPut || r.Method == http.MethodDelete
	resendable := httpguard.IsIdempotent(r.Method) && !hasBody(r) && !writes
	switch {
	case !resendable && !http2:
		return p.brief, host
	case host != nil:
		return host.transport, host
	}
	return p.shared, nil
}

// host returns the connections with a key, or nil if too many hosts are watched. The caller holds mu.
func (p *ConnPool) host(key hostKey) *hostConns {
	if p.hosts[key] == nil && len(p.hosts) < maxHosts {
		p.hosts[key] = newHostConns(key, p.shared)
	}
	return p.hosts[key]
}

func newHostConns(key hostKey, t *http.Transport) *hostConns {
	if key.direct {
		return &hostConns{key: key, transport: &directConns{dialer: t}}
	}
	return &hostConns{key: key, transport: t}
}

func (p *ConnPool) retireIfSilent(host *hostConns, responses int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.hosts[host.key] != host || host.responses.Load() != responses {
		return
	}
	if host.transport != p.shared {
		go host.transport.CloseIdleConnections()
	}
	p.hosts[host.key] = newHostConns(host.key, p.newTransport())
	p.hosts[host.key].protocol.Store(host.protocol.Load())
}

func (p *ConnPool) newTransport() *http.Transport {
	t := p.template.Clone()
	if t.IdleConnTimeout == 0 {
		t.IdleConnTimeout = maxConnAge // or a connection that is busy when its transport is replaced would never close
	}
	if dial := t.DialContext; dial != nil {
		t.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return newEarlyResponseConn(conn), nil
		}
	}
	return t
}

// transports returns those in use. The caller holds mu.
func (p *ConnPool) transports() []transport {
	if p.shared == nil {
		return nil
	}
	all := []transport{p.shared, p.brief}
	for _, host := range p.hosts {
		if host.transport != p.shared {
			all = append(all, host.transport)
		}
	}
	return all
}

// CloseIdleConnections closes the connections that carry no request.
func (p *ConnPool) CloseIdleConnections() {
	p.mu.Lock()
	all := p.transports()
	p.mu.Unlock()
	closeIdle(all)
}

func closeIdle(transports []transport) {
	for _, t := range transports {
		t.CloseIdleConnections()
	}
}
