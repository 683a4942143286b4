// Package section holds the parts of the rules file that only the binary reads, and checks them.
package section

import (
	"slices"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// DefaultListen is where the proxy listens unless told otherwise.
const DefaultListen = "127.0.0.1:8080"

// Proxy is the proxy section. Paths of files are relative to the rules file.
type Proxy struct {
	Listen         string              `json:"listen,omitempty"`
	TLS            *ServerTLS          `json:"tls,omitempty"`
	TrustedProxies []string            `json:"trusted_proxies,omitempty"`
	JWT            *JWT                `json:"jwt,omitempty"`
	CORS           *CORS               `json:"cors,omitempty"`
	Upstreams      map[string]Upstream `json:"upstreams,omitempty"`
	Routes         []Route             `json:"routes,omitempty"`
}

// ServerTLS names the PEM files with which the proxy serves HTTPS.
type ServerTLS struct {
	Cert string `json:"cert"`
	Key  string `json:"key"`
}

// ClientTLS says how the proxy connects to an https upstream. CA, Cert and Key name PEM files.
type ClientTLS struct {
	CA         string `json:"ca,omitempty"`
	Cert       string `json:"cert,omitempty"`
	Key        string `json:"key,omitempty"`
	ServerName string `json:"server_name,omitempty"`
}

// A Route sends the requests that match it to upstreams.
type Route struct {
	Match       string           `json:"match"`
	Guard       string           `json:"guard,omitempty"`
	Priority    fusebox.Priority `json:"priority,omitempty"`
	To          []string         `json:"to,omitempty"`
	StripPrefix string           `json:"strip_prefix,omitempty"`
	Idempotent  bool             `json:"idempotent,omitempty"`
	Fallback    []Fallback       `json:"fallback,omitempty"`
	// FailoverOnLimited goes on to the next upstream after a 429, or a rate limit of the upstream's guard.
	FailoverOnLimited bool `json:"failover_on_limited,omitempty"`
}

// A Fallback responds in place of the upstreams. Its Status is that of the cause by default.
type Fallback struct {
	When    []httpguard.Cause `json:"when,omitempty"`
	Status  int               `json:"status,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Body    string            `json:"body,omitempty"`
	File    string            `json:"file,omitempty"`
	// LastGood, if set, serves the last good response to the same request, if it is no older than this.
	LastGood time.Duration `json:"last_good,omitempty"`
	// Shared declares that the route's responses are the same for everybody, and may be served stale.
	Shared bool `json:"shared,omitempty"`
}

// SharesLastGood reports whether the route's last good responses are declared to be the same for everybody.
func (r *Route) SharesLastGood() bool {
	return slices.ContainsFunc(r.Fallback, func(f Fallback) bool { return f.Shared })
}

// Answers reports whether the fallback is for this cause.
func (f *Fallback) Answers(cause httpguard.Cause) bool {
	if len(f.When) == 0 {
		return cause != httpguard.Limited
	}
	return slices.Contains(f.When, cause)
}
