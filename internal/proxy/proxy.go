// Package proxy is the reverse proxy of fusebox serve.
package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httpsend"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/proxy/upstream"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

const (
	maxHeaderBytes    = 64 << 10
	clientIdleTimeout = 2 * time.Minute
)

// Options adjust a [Proxy]. A zero field means its default.
type Options struct {
	Logger    *slog.Logger
	AccessLog *accesslog.Writer

	headerTimeout   time.Duration // for a client to send its headers
	stall           time.Duration // for a client to send or accept anything
	responseTimeout time.Duration // for an upstream without a timeout to start its response
	streamGrace     time.Duration // for streams to end at shutdown
	grace           time.Duration // for requests to end at shutdown
	resolver        *net.Resolver
	dial            upstream.DialFunc
}

// WithDial returns options under which upstreams are reached through dial, as on a network in memory.
func (o Options) WithDial(dial upstream.DialFunc) Options {
	o.dial = dial
	return o
}

func (o Options) withDefaults() Options {
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.headerTimeout = cmp.Or(o.headerTimeout, 10*time.Second)
	o.stall = cmp.Or(o.stall, httpguard.DefaultStallTimeout)
	o.responseTimeout = cmp.Or(o.responseTimeout, time.Minute)
	o.streamGrace = cmp.Or(o.streamGrace, 5*time.Second)
	o.grace = cmp.Or(o.grace, 25*time.Second)
	o.resolver = cmp.Or(o.resolver, net.DefaultResolver)
	if o.dial == nil {
		o.dial = (&net.Dialer{Resolver: o.resolver}).DialContext
	}
	return o
}

// A Proxy forwards requests to upstreams, under the guards of a Box.
type Proxy struct {
	box     *fusebox.Box
	opts    Options
	buffers sync.Pool // of *buffer
	headers sync.Pool // of empty http.Header
	large   largeBuffers
	bodies  httpsend.BodyBudget
	clients clients
	methods grpcMethods
	lots    chain.Lots

	reloading sync.Mutex
	snapshot  atomic.Pointer[snapshot]

	// streams ends when the streams' grace at shutdown is over.
	streams    context.Context
	endStreams context.CancelFunc
	tunnels    sync.WaitGroup // the server loses track of hijacked connections
	metered    sync.WaitGroup // responses that are read on for their cost outlive their requests
}

type buffer [httpguard.ChunkSize]byte

// New returns a proxy for the rules that box has now. Change them only through [Proxy.Reload].
func New(box *fusebox.Box, cfg section.Proxy, opts Options) (*Proxy, error) {
	p := &Proxy{box: box, opts: opts.withDefaults()}
	p.clients.max, p.clients.conns, p.methods.unary = maxClients(), map[*clientConn]struct{}{}, map[string]bool{}
	p.clients.stall = p.opts.stall
	p.buffers.New = func() any { return new(buffer) }
	first, err := p.compile(cfg, box.Rules(), new(snapshot))
	if err != nil {
		return nil, err
	}
	p.streams, p.endStreams = context.WithCancel(context.Background())
	p.activate(first, new(snapshot))
	return p, nil
}

// Reload applies rules to the Box and cfg to the proxy, both or neither. It
// reads certificates and fallback files again. Connections stay open, and
// requests under way keep the routes and rules that they began with.
func (p *Proxy) Reload(rules fusebox.Rules, cfg section.Proxy) error {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	old := p.snapshot.Load()
	var restart problem.List
	switch {
	case listenAddress(cfg) != listenAddress(old.cfg):
		restart.Addf(problem.Path{"proxy", "listen"}, "moving from %s to %s needs a restart", listenAddress(old.cfg), listenAddress(cfg))
	case (cfg.TLS == nil) != (old.cfg.TLS == nil):
		restart.Addf(problem.Path{"proxy", "tls"}, "turning TLS on or off needs a restart")
	}
	if len(restart) > 0 {
		return restart
	}
	next, err := p.compile(cfg, rules, old)
	if err != nil {
		return err
	}
	if err := p.box.Apply(rules); err != nil {
		return err
	}
	p.activate(next, old)
	if reflect.DeepEqual(cfg, old.cfg) && next.files != old.files {
		p.box.NoteReload("a certificate or a fallback's file changed")
	}
	return nil
}

func listenAddress(cfg section.Proxy) string { return cmp.Or(cfg.Listen, section.DefaultListen) }

// activate starts serving with next, and releases what only old used.
func (p *Proxy) activate(next, old *snapshot) {
	next.start(p.box, old)
	next.tokens.Start(old.tokens, func(err error) { p.box.NoteJWKS("proxy", err) })
	p.snapshot.Store(next)
	old.release(next)
	p.box.NoteSection("proxy", next.cfg)
}

// Listen opens the address that the proxy section names.
func (p *Proxy) Listen(ctx context.Context) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", listenAddress(p.snapshot.Load().cfg))
}

// Serve serves until ctx ends, and then lets the requests under way finish.
func (p *Proxy) Serve(ctx context.Context, listener net.Listener) error {
	base := httpsend.CountMetered(context.Background(), &p.metered)
	server := &http.Server{
		Handler:           p,
		BaseContext:       func(net.Listener) context.Context { return base },
		ReadHeaderTimeout: p.opts.headerTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		IdleTimeout:       clientIdleTimeout,
		ConnContext:       withClient,
		ConnState:         trackIdle,
		Protocols:         new(http.Protocols),
		HTTP2:             &http.HTTP2Config{WriteByteTimeout: p.opts.stall},
		// What the server logs is mostly what any client can provoke, such as failed handshakes.
		ErrorLog: slog.NewLogLogger(&throttledHandler{Handler: p.opts.Logger.Handler()}, slog.LevelWarn),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	listener = clientListener{listener, &p.clients}
	failed := make(chan error, 1)
	go func() {
		if p.snapshot.Load().cfg.TLS == nil {
			failed <- server.Serve(listener)
			return
		}
		server.TLSConfig = &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.snapshot.Load().certificate, nil },
		}
		failed <- server.ServeTLS(listener, "", "")
	}()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	p.shutDown(context.WithoutCancel(ctx), server)
	return err
}

// awaitCosts returns when every response is settled, or ctx ends.
func (p *Proxy) awaitCosts(ctx context.Context) {
	ctx, settled := context.WithCancel(ctx)
	go func() {
		defer settled()
		p.metered.Wait()
	}()
	<-ctx.Done()
}

func (p *Proxy) shutDown(ctx context.Context, server *http.Server) {
	defer time.AfterFunc(p.opts.streamGrace, p.endStreams).Stop()
	defer p.endStreams()
	ctx, cancel := context.WithTimeout(ctx, p.opts.grace)
	defer cancel()
	if server.Shutdown(ctx) == nil {
		p.tunnels.Wait()
		p.awaitCosts(ctx)
	} else {
		p.opts.Logger.Warn("cutting off requests that are still under way", "waited", p.opts.grace)
		_ = server.Close() // its listener is closed already
	}
	p.reloading.Lock()
	defer p.reloading.Unlock()
	p.snapshot.Load().release(new(snapshot))
	p.snapshot.Load().tokens.Stop()
}
