// Package httpguard says what HTTP means to a guard, for the adapters and the servers alike: how a request is
// labelled, how a response is classified, how a slow client is bounded, and how rejections and quotas are written.
package httpguard

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/label"
)

// Label returns a request's value for ip, host, method, route, header.X, query.X,
// cookie.X or path.X, or "" if it has none. Of several values the first counts.
func Label(r *http.Request, name string, trusted clientip.Trusted) string {
	switch name {
	case "ip":
		return trusted.Client(r.RemoteAddr, r.Header["X-Forwarded-For"])
	case "host":
		// A server behind a TLS terminator cannot tell the scheme, so both ports are defaults.
		return Host(r.Host, "80", "443")
	case "method":
		return cmp.Or(r.Method, http.MethodGet)
	case "route":
		return r.Pattern
	}
	switch source, key, _ := strings.Cut(name, "."); source {
	case "header":
		if strings.EqualFold(key, "Host") {
			return strings.ToLower(r.Host)
		}
		return label.Normal(name, r.Header.Get(key))
	case "query":
		return r.URL.Query().Get(key)
	case "cookie":
		if cookie, err := r.Cookie(key); err == nil {
			return cookie.Value
		}
	case "path":
		return r.PathValue(key)
	}
	return ""
}

// SourceOf returns the source of a request, so that a breaker can tell whose failures it sees. The client may be zero.
func SourceOf(r *http.Request, client netip.Addr) fusebox.Source {
	return fusebox.Source{Client: client, Method: cmp.Or(r.Method, http.MethodGet), Path: cmp.Or(r.URL.Path, "/")}
}

// WithLabels returns g with a value for each label that its rules use. It keeps
// a host, method or route that g already has, since code may use those names for its own ends.
func WithLabels(g fusebox.Guard, value func(name string) string) fusebox.Guard {
	for _, name := range g.Labels() {
		if (name == "host" || name == "method" || name == "route") && g.Label(name) != "" {
			continue
		}
		if v := value(name); v != "" {
			g = g.By(name, label.Normal(name, v))
		}
	}
	return g
}

// WithRequestLabels is [WithLabels] for a request that a server received. It
// leaves out a header that picks a tier, unless the peer is trusted to have set it.
func WithRequestLabels(g fusebox.Guard, trustedPeer bool, value func(name string) string) fusebox.Guard {
	return WithLabels(g, func(name string) string {
		if !trustedPeer && IsTierHeader(g, name) {
			return ""
		}
		return value(name)
	})
}

// IsTierHeader reports whether a label is a header that picks a tier, which no client may choose.
func IsTierHeader(g fusebox.Guard, name string) bool {
	return strings.HasPrefix(name, "header.") &&
		slices.ContainsFunc(g.TierLabels(), func(tier string) bool { return strings.EqualFold(tier, name) })
}

// IsTrusted reports whether the peer at an address is a trusted proxy.
func IsTrusted(peer string, trusted clientip.Trusted) bool {
	addr, ok := clientip.Parse(peer)
	return ok && trusted.Contains(addr)
}

// Host returns a host in lower case, without a trailing dot or a default port.
func Host(host string, defaultPorts ...string) string {
	host, port := strings.ToLower(host), ""
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		host, port = host[:colon], strings.TrimLeft(host[colon+1:], "0")
	}
	host = strings.TrimSuffix(host, ".")
	if port == "" || slices.Contains(defaultPorts, port) {
		return host
	}
	return host + ":" + port
}
