package adminapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/fusebox/fusebox/internal/clientip"
)

// A Gate decides who may read and who may write. Its fields are those of panel.Options.
type Gate struct {
	Token      string
	Identify   func(*http.Request) (Identity, bool)
	Authorized bool
	Hosts      []string
}

// Protect lets through to next only the requests that may read.
func (g Gate) Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, p := g.Admit(r, Viewer); p != nil {
			p.Send(w)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Admit returns who sent r, or why they may not do what needs this role.
func (g Gate) Admit(r *http.Request, needed Role) (Identity, *Problem) {
	id, p := g.identify(r)
	switch {
	case p != nil || needed == Viewer:
		return id, p
	case id.Role.Includes(needed):
		return id, g.checkNotForged(r)
	case g.signsIn():
		return id, Problemf(WrongRole, "the role %s may only read: ask an operator", id.Role)
	}
	return id, Problemf(ReadOnly, "this panel is read-only: give it a token, "+
		"or set panel.Options.Authorized if the service does its own authorisation")
}

// signsIn reports whether callers must show who they are.
func (g Gate) signsIn() bool { return g.Token != "" || g.Identify != nil }

func (g Gate) identify(r *http.Request) (Identity, *Problem) {
	if !g.signsIn() {
		if g.Authorized {
			return Identity{Role: Operator}, g.checkAnonymous(r)
		}
		return Identity{Role: Viewer}, g.checkAnonymous(r)
	}
	token := BearerToken(r)
	if g.isToken(token) {
		return Identity{Role: Operator}, nil
	}
	if g.Identify != nil {
		if id, ok := g.Identify(r); ok && id.Role.Includes(Viewer) {
			return id, nil
		}
	}
	if r.Header.Get("Authorization") == "" {
		return Identity{}, Problemf(TokenNeeded, "this panel needs its token, sent as Authorization: Bearer TOKEN")
	}
	return Identity{}, Problemf(TokenNeeded, "the token is wrong")
}

// checkAnonymous returns why r may not read a panel that nobody signs in to, or nil.
//
// With DNS rebinding, another site's page can point its host name at this machine, and is
// then of the same origin. It cannot know a token, so with one any name will
// do. Without one, what listens on loopback is private to the machine, and
// accepts only host names that nobody else controls.
func (g Gate) checkAnonymous(r *http.Request) *Problem {
	if !g.Authorized && !fromThisMachine(r) {
		return Problemf(LocalOnly, "without a token this panel is only for its own machine, and not through a proxy: "+
			"give it a token, or set panel.Options.Authorized if the service does its own authorisation")
	}
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok && local.IP.IsLoopback() {
		return g.checkHost(r.Host)
	}
	return nil
}

// fromThisMachine reports whether a request came over loopback or a Unix socket, and no proxy passed it on.
func fromThisMachine(r *http.Request) bool {
	peer, _ := clientip.Parse(r.RemoteAddr)
	_, unix := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	// nginx adds no header by default, but shows itself by speaking HTTP/1.0.
	if !peer.IsLoopback() && !unix || !r.ProtoAtLeast(1, 1) {
		return false
	}
	for name := range r.Header {
		switch name {
		case "Forwarded", "Via", "X-Real-Ip", "True-Client-Ip", "Cf-Connecting-Ip":
			return false
		}
		if strings.HasPrefix(name, "X-Forwarded-") || strings.HasPrefix(name, "X-Envoy-") {
			return false
		}
	}
	return true
}

// checkNotForged returns a problem if another site's page may have made a browser send r.
func (g Gate) checkNotForged(r *http.Request) *Problem {
	// No browser sends a token by itself, so a request that has it was not forged by another
	// site. Its Origin may still differ from its Host, behind a proxy that rewrites that.
	if g.signsIn() && BearerToken(r) != "" {
		return nil
	}
	if err := http.NewCrossOriginProtection().Check(r); err != nil {
		return Problemf(CrossSite, "a page of another site may not change anything here: use the dashboard or the fusebox command")
	}
	// The service's own authorisation may be no more than a private network,
	// which DNS rebinding gets into. Under https the certificate stops that.
	if host, plain := strings.CutPrefix(r.Header.Get("Origin"), "http://"); plain {
		return g.checkHost(host)
	}
	return nil
}

// BearerToken returns the token of a request's Authorization header, or "".
func BearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

func (g Gate) isToken(token string) bool {
	// Hashing first keeps the token's length secret too. A header cannot carry
	// the newline with which a token read from a file ends.
	got, want := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(strings.TrimSpace(g.Token)))
	return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && token != ""
}

func (g Gate) checkHost(hostport string) *Problem {
	name := hostName(hostport)
	_, notAddress := netip.ParseAddr(name)
	if notAddress == nil || name == "localhost" || strings.HasSuffix(name, ".localhost") ||
		slices.ContainsFunc(g.Hosts, func(host string) bool { return hostName(host) == name }) {
		return nil
	}
	return Problemf(UnknownHost, "without a token this panel does not answer to the name %q: use localhost or its IP address, give it a token, or list the name in panel.Options.Hosts", name)
}

func hostName(hostport string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostport}).Hostname()), ".")
}
