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
	Authorized bool
	Hosts      []string
}

// Writable reports whether those who may read may also write.
func (g Gate) Writable() bool { return g.Token != "" || g.Authorized }

// Protect lets through to next only the requests that may read.
func (g Gate) Protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p := g.CheckRead(r); p != nil {
			p.Send(w)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// CheckRead returns why r may not read, or nil.
//
// With DNS rebinding, another site's page can point its host name at this machine, and is
// then of the same origin. It cannot know a token, so with one any name will
// do. Without one, what listens on loopback is private to the machine, and
// accepts only host names that nobody else controls.
func (g Gate) CheckRead(r *http.Request) *Problem {
	if g.Token != "" {
		return g.checkToken(r)
	}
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

// CheckWrite returns why r may not change anything, or nil.
func (g Gate) CheckWrite(r *http.Request) *Problem {
	if p := g.CheckRead(r); p != nil {
		return p
	}
	if !g.Writable() {
		return Problemf(ReadOnly, "this panel is read-only: give it a token, or set panel.Options.Authorized if the service does its own authorisation")
	}
	// No browser sends a token by itself, so a request that has it was not forged by another
	// site. Its Origin may still differ from its Host, behind a proxy that rewrites that.
	if g.Token != "" {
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

func (g Gate) checkToken(r *http.Request) *Problem {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return Problemf(TokenNeeded, "this panel needs its token, sent as Authorization: Bearer TOKEN")
	}
	// Hashing first keeps the token's length secret too. A header cannot carry
	// the newline with which a token read from a file ends.
	got, want := sha256.Sum256([]byte(strings.TrimSpace(token))), sha256.Sum256([]byte(strings.TrimSpace(g.Token)))
	if subtle.ConstantTimeCompare(got[:], want[:]) != 1 || strings.TrimSpace(token) == "" {
		return Problemf(TokenNeeded, "the token is wrong")
	}
	return nil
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
