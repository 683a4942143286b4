package upstream

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/fusebox/fusebox/internal/proxy/http1"
)

// ErrNoReplica means that no look-up of the upstream's names has succeeded yet.
var ErrNoReplica = errors.New("the upstream has no address")

// A Request says what to send to an upstream, beyond the [http.Request] itself.
type Request struct {
	// Path is escaped, and goes out byte for byte. Query supplies the rest of the target.
	Path  string
	Query *url.URL
	// Session belongs to the client's connection. It is nil unless that has authenticated, or is doing so.
	Session *Session
	// Idempotent, NewConn and WatchLate are as in [http1.Options].
	Idempotent, NewConn, WatchLate bool
	// NoTimeout lifts the upstream's ResponseTimeout.
	NoTimeout bool
}

// An Attempt sends a request to one replica.
type Attempt struct {
	upstream *Upstream
	replica  *replica
	options  http1.Options
	url      url.URL
}

// Attempt prepares an attempt at the replica with this address.
func (u *Upstream) Attempt(address string, req Request) (*Attempt, error) {
	r := u.replica(address)
	if r == nil {
		return nil, ErrNoReplica
	}
	if req.Session != nil {
		r = req.Session.replica(u.Name, r)
	}
	a := &Attempt{
		upstream: u, replica: r,
		options: http1.Options{Idempotent: req.Idempotent, NewConn: req.NewConn, WatchLate: req.WatchLate},
		url:     url.URL{Scheme: r.scheme, Host: r.host, RawQuery: req.Query.RawQuery, ForceQuery: req.Query.ForceQuery},
	}
	if !req.NoTimeout {
		a.options.Timeout = u.ResponseTimeout
	}
	if path := r.prefix + cmp.Or(u.Path, req.Path); strings.HasPrefix(path, "//") {
		// An opaque path that starts with // would be taken for a host. The server has checked the escapes.
		a.url.RawPath = path
		a.url.Path, _ = url.PathUnescape(path)
	} else {
		a.url.Opaque = path
	}
	return a, nil
}

// Rewrite addresses out to the replica, and applies the upstream's settings.
// It changes a copy of the headers, since the next upstream must not see this one's.
func (a *Attempt) Rewrite(out *http.Request) {
	out.URL = &a.url
	a.upstream.rewriteHeaders(out)
}

func (u *Upstream) rewriteHeaders(out *http.Request) {
	out.Host = cmp.Or(u.Host, out.Host)
	forwarded := u.Forwarded == nil || *u.Forwarded
	if forwarded && len(u.header) == 0 {
		return
	}
	h := make(http.Header, len(out.Header)+len(u.header))
	for name, values := range out.Header {
		_, replaced := u.header[PlainName(name)]
		withheld := !forwarded && (IsForwarding(name) || name == "Cookie")
		if !replaced && !withheld {
			h[name] = values
		}
	}
	maps.Copy(h, u.header)
	out.Header = h
}

// RoundTrip implements [http.RoundTripper] for a request that has been through [Attempt.Rewrite].
func (a *Attempt) RoundTrip(out *http.Request) (*http.Response, error) {
	return a.replica.do(out, a.options)
}

// PlainName returns a header's canonical name as CGI-style servers read it, with hyphens for underscores.
func PlainName(name string) string {
	if canonical := name == "" || name[0] < 'a'; canonical && !strings.Contains(name, "_") {
		return name
	}
	return http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-"))
}

// IsForwarding reports whether a header says where a request has been.
func IsForwarding(name string) bool {
	name = PlainName(name)
	return name == "Forwarded" || name == "X-Real-Ip" || strings.HasPrefix(name, "X-Forwarded-")
}
