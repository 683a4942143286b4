// Package upstream is the proxy's side of one upstream: its replicas and their
// connections, what it changes in a request, and its health checks.
package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
)

// A DialFunc opens a connection, as [net.Dialer.DialContext] does.
type DialFunc func(ctx context.Context, network, address string) (net.Conn, error)

// Config describes an [Upstream].
type Config struct {
	section.Upstream
	Name string
	// TLSConfig is for its https URLs, and TLSFiles the contents of the files that it was made from.
	TLSConfig *tls.Config
	TLSFiles  string
	// ResponseTimeout, if set, is how long it may take to accept more of a request, or to start its response.
	ResponseTimeout time.Duration
	Dial            DialFunc
	Resolver        *net.Resolver
	Logger          *slog.Logger
}

// An Upstream is one version of an upstream's settings. It is safe for concurrent use once started.
type Upstream struct {
	Config
	// Guard is the guard around each call. If the upstream has replicas, calls pass it by way
	// of Pool, whose permits name the replica to use. Both are pinned to this version's rules.
	Guard fusebox.Guard
	Pool  fusebox.Pool

	urls   []*url.URL
	header http.Header // nil values remove
	// pool follows reloads, so that the next version can take it over. It is nil without replicas.
	pool     *fusebox.Pool
	replicas atomic.Pointer[replicaSet]
	// stopResolving returns once no look-up can change the replicas.
	stopResolving func()
}

// A replica is one address of an upstream.
type replica struct {
	*transport
	scheme, host string // as in a request's URL
	prefix       string // of every path, escaped
	// shared is set in a session's copy of a replica, and is the transport of the original.
	shared *transport
}

// A replicaSet is immutable.
type replicaSet struct {
	addresses []string
	byAddress map[string]*replica
	resolved  map[string][]string // each host name's last good IP addresses
}

// New returns an upstream with valid settings, which shares connections and
// addresses with the one that it is to replace, if any. It changes nothing until [Upstream.Start].
func New(ctx context.Context, cfg Config, old *Upstream) *Upstream {
	u := &Upstream{Config: cfg, header: http.Header{}, stopResolving: func() {}}
	for _, text := range cfg.AllURLs() {
		parsed, _ := section.ParseURL(text)
		u.urls = append(u.urls, parsed)
	}
	for name, value := range cfg.Headers {
		name = http.CanonicalHeaderKey(name)
		if value == "" {
			u.header[name] = nil
		} else {
			u.header[name] = []string{value}
		}
	}
	previous := new(replicaSet)
	if old != nil {
		previous = old.replicas.Load()
	}
	u.replicas.Store(u.newReplicaSet(u.lookUp(ctx, previous.resolved, false), previous))
	return u
}

func (u *Upstream) newReplicaSet(resolved map[string][]string, previous *replicaSet) *replicaSet {
	set := &replicaSet{byAddress: map[string]*replica{}, resolved: resolved}
	for _, target := range u.urls {
		addresses := []string{section.Address(target)}
		if u.needsLookUp(target) {
			_, port, _ := net.SplitHostPort(addresses[0])
			addresses = nil
			for _, ip := range resolved[target.Hostname()] {
				addresses = append(addresses, net.JoinHostPort(ip, port))
			}
		}
		for _, address := range addresses {
			if set.byAddress[address] == nil {
				set.byAddress[address] = u.newReplica(target, address, previous.byAddress[address])
			}
		}
	}
	set.addresses = slices.Sorted(maps.Keys(set.byAddress))
	return set
}

func (u *Upstream) newReplica(target *url.URL, address string, old *replica) *replica {
	r := &replica{
		scheme: strings.Replace(target.Scheme, "h2c", "http", 1),
		host:   target.Host,
		prefix: strings.TrimRight(target.EscapedPath(), "/"),
	}
	e := endpoint{
		scheme: target.Scheme, address: address, serverName: cmp.Or(u.TLSConfig.ServerName, target.Hostname()),
		tlsFiles: u.TLSFiles, onlyHTTP1: u.Protocol == section.HTTP1, idleTimeout: u.IdleTimeout,
	}
	if old != nil && old.endpoint == e {
		r.transport = old.transport
	} else {
		r.transport = newTransport(e, u.TLSConfig, u.Dial)
	}
	return r
}

// Start takes over from old, which may be nil. Call it once box has the rules that u was made for.
func (u *Upstream) Start(box *fusebox.Box, old *Upstream) {
	if old != nil {
		// A look-up may have replaced its connections since New.
		old.stopResolving()
		u.replicas.Store(u.newReplicaSet(u.replicas.Load().resolved, old.replicas.Load()))
	}
	if name := u.Upstream.Guard; name != "" {
		u.Guard = box.Guard(name).Pin()
	}
	if !u.IsPool() {
		return
	}
	u.pool = u.takeOverPool(box, old)
	u.Pool = u.pool.Pin()
	u.pool.SetReplicas(u.replicas.Load().addresses)
	if u.Health == "" {
		u.pool.SetProbe(nil)
	} else {
		u.pool.SetProbe(u.Check)
	}
	if u.Resolve > 0 {
		u.startResolving()
	}
}

// takeOverPool returns the pool of old, so that its replicas keep their state, or a new one if the guard is another.
func (u *Upstream) takeOverPool(box *fusebox.Box, old *Upstream) *fusebox.Pool {
	if old != nil && old.pool != nil {
		if old.Guard.Name() == u.Guard.Name() && old.Upstream.Guard == u.Upstream.Guard {
			return old.pool
		}
		old.pool.Close()
	}
	return new(box.NewPool(u.Name, u.Guard))
}

// Stop releases all that next, which may be nil, has not taken over. Requests under way can still be sent.
func (u *Upstream) Stop(next *Upstream) {
	u.stopResolving()
	kept := new(replicaSet)
	if next != nil {
		kept = next.replicas.Load()
	}
	u.replicas.Load().closeExcept(kept)
	if u.pool != nil && (next == nil || next.pool != u.pool) {
		u.pool.Close()
	}
}

func (s *replicaSet) closeExcept(kept *replicaSet) {
	for address, r := range s.byAddress {
		if other := kept.byAddress[address]; other == nil || other.transport != r.transport {
			r.close()
		}
	}
}

// replica returns the replica at an address, or nil if there are none. For any other address it returns one
// of its own: after a reload the pool may pick a server that must not see this version's headers.
func (u *Upstream) replica(address string) *replica {
	set := u.replicas.Load()
	if r := set.byAddress[address]; r != nil || len(set.addresses) == 0 {
		return r
	}
	return set.byAddress[set.addresses[0]]
}

// MayUseHTTP2 reports whether a request to it could go over HTTP/2.
func (u *Upstream) MayUseHTTP2() bool {
	secureOrH2C := func(target *url.URL) bool { return target.Scheme != "http" }
	return u.Protocol != section.HTTP1 && slices.ContainsFunc(u.urls, secureOrH2C)
}

// MeantForGRPC reports whether its settings suggest a gRPC server: an h2c URL, or gRPC's health check.
func (u *Upstream) MeantForGRPC() bool {
	h2c := func(target *url.URL) bool { return target.Scheme == "h2c" }
	return u.Health == grpcHealthPath || slices.ContainsFunc(u.urls, h2c)
}
