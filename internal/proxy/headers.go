package proxy

import (
	"maps"
	"net/http"
	"strings"

	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/proxy/upstream"
)

// copyEndToEnd copies the headers that are not meant for one connection alone.
// The values are shared, not cloned.
func copyEndToEnd(to, from http.Header) {
	connection := from["Connection"]
	for name, values := range from {
		switch name {
		case "Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authenticate", "Proxy-Authorization",
			"Te", "Trailer", "Transfer-Encoding", "Upgrade":
		default:
			if !hasToken(connection, name) {
				to[name] = values
			}
		}
	}
}

func hasToken(lines []string, token string) bool {
	for _, line := range lines {
		for line != "" {
			var item string
			if item, line, _ = strings.Cut(line, ","); strings.EqualFold(strings.TrimSpace(item), token) {
				return true
			}
		}
	}
	return false
}

// upgradeOf returns the protocol to which a client asks to switch. A switch to
// h2c is not passed on: the requests inside it would get round every route.
func upgradeOf(r *http.Request) string {
	if r.ProtoMajor != 1 || !hasToken(r.Header["Connection"], "upgrade") {
		return ""
	}
	protocol := r.Header.Get("Upgrade")
	if lower := strings.ToLower(protocol); strings.Contains(lower, "h2") || strings.Contains(lower, "http/") {
		return ""
	}
	return protocol
}

// forwardedHeader returns the header to send to upstreams.
func (x *exchange) forwardedHeader() http.Header {
	const added = 5
	r := x.r
	h, ok := x.proxy.headers.Get().(http.Header)
	if !ok {
		h = make(http.Header, len(r.Header)+added)
	}
	copyEndToEnd(h, r.Header)
	delete(h, "Expect") // the client is told to go on once the request is admitted
	if _, ok := h["User-Agent"]; !ok {
		h["User-Agent"] = nil // or net/http would add its own
	}
	if hasToken(r.Header["Te"], "trailers") {
		h["Te"] = []string{"trailers"}
	}
	if x.upgrade != "" {
		h["Connection"], h["Upgrade"] = []string{"Upgrade"}, []string{x.upgrade}
	}

	chain := x.client
	if x.trustedPeer {
		peer, _ := clientip.Parse(r.RemoteAddr)
		if chain = peer.String(); len(r.Header["X-Forwarded-For"]) > 0 {
			chain = strings.Join(r.Header["X-Forwarded-For"], ", ") + ", " + chain
		}
	} else {
		maps.DeleteFunc(h, func(name string, _ []string) bool { return upstream.IsForwarding(name) })
	}
	scheme := "http"
	if r.TLS != nil {
		scheme = "https"
	}
	x.forwarding = [...]string{chain, x.client, scheme, r.Host}
	values := x.forwarding[:]
	h["X-Forwarded-For"], h["X-Real-Ip"] = values[0:1:1], values[1:2:2]
	if h["X-Forwarded-Proto"] == nil {
		h["X-Forwarded-Proto"] = values[2:3:3]
	}
	if h["X-Forwarded-Host"] == nil {
		h["X-Forwarded-Host"] = values[3:4:4]
	}
	return h
}

// recycleHeader keeps the forwarded header's map for another request. The HTTP/1 client has
// finished with it by the time it returns, but an HTTP/2 transport's goroutine may still be reading it.
func (x *exchange) recycleHeader() {
	const maxKept = 64 // a larger map would slow down every request that got it
	if h := x.out.Header; h != nil && !x.route.mayUseHTTP2 && len(x.r.Header) <= maxKept {
		clear(h)
		x.proxy.headers.Put(h)
	}
}
