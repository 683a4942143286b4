package section

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/problem"
)

const minResolve = 100 * time.Millisecond

// An Upstream is a service behind the proxy.
type Upstream struct {
	// URL has the scheme http, https or h2c. URLs lists replicas in its place.
	URL  string   `json:"url,omitempty"`
	URLs []string `json:"urls,omitempty"`
	// Resolve is how often host names are looked up. With it, each of their addresses is a replica.
	Resolve time.Duration `json:"resolve,omitempty"`
	Guard   string        `json:"guard,omitempty"`
	Health  string        `json:"health,omitempty"`
	// Host replaces the client's Host header.
	Host string `json:"host,omitempty"`
	// Headers are set on each request; an empty value removes one. The values are secrets.
	Headers map[string]string `json:"headers,omitempty"`
	// Path replaces the request's path.
	Path string `json:"path,omitempty"`
	// Forwarded, if false, leaves out the headers that say where a request has been.
	Forwarded   *bool         `json:"forwarded,omitempty"`
	Protocol    Protocol      `json:"protocol,omitempty"`
	IdleTimeout time.Duration `json:"idle_timeout,omitempty"`
	TLS         *ClientTLS    `json:"tls,omitempty"`
}

// A Protocol restricts how the proxy speaks to an upstream.
type Protocol string

// HTTP1 keeps an https upstream off HTTP/2.
const HTTP1 Protocol = "http1"

// UnmarshalText reads a protocol in any of its usual spellings.
func (p *Protocol) UnmarshalText(text []byte) error {
	if !slices.Contains([]string{"http1", "http/1", "http1.1", "http/1.1"}, strings.ToLower(strings.TrimSpace(string(text)))) {
		return fmt.Errorf("%q is not http1; for HTTP/2, remove the key and use an https:// or h2c:// URL", text)
	}
	*p = HTTP1
	return nil
}

// AllURLs returns URLs, or else URL alone.
func (u Upstream) AllURLs() []string {
	if len(u.URLs) > 0 {
		return u.URLs
	}
	return []string{u.URL}
}

// IsPool reports whether the upstream has replicas, each with a breaker of its own.
func (u Upstream) IsPool() bool { return len(u.URLs) > 0 || u.Resolve > 0 }

// ParseURL reads an upstream's URL. Its errors leave out the text, which may hold a password.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || u.Hostname() == "" || !slices.Contains([]string{"http", "https", "h2c"}, u.Scheme):
		return nil, errors.New("write a URL that starts with http://, https:// or h2c://, such as http://127.0.0.1:9000")
	case u.Port() != "" && !isPort(u.Port()):
		return nil, fmt.Errorf("the port %s is above 65535", u.Port())
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, errors.New("an upstream's URL takes no user, password, query or fragment")
	}
	return u, nil
}

// Address returns the HOST:PORT of an upstream's URL, in lower case.
func Address(u *url.URL) string {
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(strings.TrimLeft(u.Port(), "0"), u.Port(), port))
}

func (c *compiler) upstream(at problem.Path, up Upstream) {
	schemes := c.urls(at, up)
	c.guard(at, up.Guard)
	if _, err := url.ParseRequestURI(up.Health); up.Health != "" && (err != nil || up.Health[0] != '/') {
		c.problems.Addf(at.To("health"), "%q is not a path, such as /healthz", up.Health)
	}
	if h, err := url.Parse("//" + up.Host); err != nil || h.Host != up.Host {
		c.problems.Addf(at.To("host"), "%q is not a host name, such as api.example.com", up.Host)
	}
	c.path(at.To("path"), up.Path)
	if up.Resolve != 0 && up.Resolve < minResolve {
		c.problems.Addf(at.To("resolve"), "must be at least %v; 10s suits most", minResolve)
	}
	if up.Protocol == HTTP1 && slices.Contains(schemes, "h2c") {
		c.problems.Addf(at.To("protocol"), "an h2c:// URL is always HTTP/2; write http:// for HTTP/1")
	}
	switch {
	case up.TLS == nil:
	case slices.ContainsFunc(schemes, func(scheme string) bool { return scheme != "https" }):
		c.problems.Addf(at.To("tls"), "it needs a URL that starts with https://")
	case (up.TLS.Cert == "") != (up.TLS.Key == ""):
		c.problems.Addf(at.To("tls"), "a client certificate needs both cert and key")
	}
	c.requestHeaders(at.To("headers"), up.Headers)
}

// urls checks url or urls, and returns the schemes of those that are valid.
func (c *compiler) urls(at problem.Path, up Upstream) (schemes []string) {
	if up.URL != "" && len(up.URLs) > 0 {
		c.problems.Addf(at.To("urls"), "give url or urls, not both")
	}
	seen := map[string]bool{}
	for i, text := range up.AllURLs() {
		here := at.To("url")
		if len(up.URLs) > 0 {
			here = at.To("urls", strconv.Itoa(i))
		}
		u, err := ParseURL(text)
		switch {
		case err != nil && up.URL == "" && len(up.URLs) == 0:
			c.problems.Addf(here, "%v; or list at least one replica in urls", err)
		case err != nil:
			c.problems.Addf(here, "%v", err)
		case seen[Address(u)]:
			c.problems.Addf(here, "the address %s is listed twice; keep one", Address(u))
		default:
			seen[Address(u)], schemes = true, append(schemes, u.Scheme)
		}
	}
	return schemes
}

// path checks a path that is sent as it is written.
func (c *compiler) path(at problem.Path, path string) {
	_, err := url.PathUnescape(path)
	if path != "" && (err != nil || path[0] != '/' || strings.ContainsFunc(path, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune("?#{}", r) })) {
		c.problems.Addf(at, "%q is not a path, such as /v1/charges; it takes no query or wildcard, and other characters are percent-encoded", path)
	}
}

func (c *compiler) requestHeaders(at problem.Path, headers map[string]string) {
	c.headers(at, headers)
	spelt := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		key := http.CanonicalHeaderKey(name)
		switch {
		case key == "Host":
			c.problems.Addf(at.To(name), "set it with the upstream's key host")
		case slices.Contains([]string{"Connection", "Expect", "Keep-Alive", "Te", "Trailer", "Upgrade"}, key):
			c.problems.Addf(at.To(name), "the proxy sets %s itself; leave it out", key)
		case spelt[key] != "":
			c.problems.Addf(at.To(name), "it is the same header as %s; keep one", spelt[key])
		}
		spelt[key] = name
	}
}
