package graphtest

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/proxy"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// Connections is a [Network] of HTTP servers, which is what a proxy needs.
type Connections struct {
	*http.Transport
	serve func(http.Handler) string
}

// Serve implements [Network].
func (c Connections) Serve(handler http.Handler) string { return c.serve(handler) }

// OnLoopback returns a network of sockets, for real time.
func OnLoopback(tb testing.TB) Connections {
	serve := func(handler http.Handler) string { return webtest.Serve(tb, handler.ServeHTTP) }
	return newConnections(tb, new(net.Dialer).DialContext, serve)
}

// InMemory returns a network of pipes, for fake time.
func InMemory(tb testing.TB) Connections {
	network, port := new(webtest.Network), 9000
	serve := func(handler http.Handler) string {
		port++
		address := fmt.Sprint("127.0.0.1:", port)
		network.Serve(tb, address, handler)
		return "http://" + address
	}
	return newConnections(tb, network.DialFrom("127.0.0.1"), serve)
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

func newConnections(tb testing.TB, dial dialFunc, serve func(http.Handler) string) Connections {
	transport := &http.Transport{DialContext: dial, MaxIdleConnsPerHost: 4096}
	tb.Cleanup(transport.CloseIdleConnections)
	return Connections{transport, serve}
}

// Proxies is the proxy of fusebox serve in front of every instance. The instances themselves have no Fusebox.
func Proxies(tb testing.TB, network Connections) Stack {
	server := func(role Role, next http.Handler) http.Handler {
		policy := role.Policy()
		policy.Propagate = true
		if role.Retries {
			policy.Retry = &fusebox.Retry{}
		}
		routes := []section.Route{{Match: "/", To: []string{"app"}}}
		if role.Edge {
			routes = append(routes, section.Route{Match: CriticalPath, Priority: fusebox.Critical, To: []string{"app"}})
		}
		upstreams := map[string]section.Upstream{"app": {URL: network.Serve(next), Guard: "g"}}
		options := proxy.Options{Logger: slog.New(slog.DiscardHandler)}.WithDial(network.DialContext)
		p, err := proxy.New(newBox(tb, policy), section.Proxy{Upstreams: upstreams, Routes: routes}, options)
		webtest.Must(tb, err)
		return p
	}
	client := func(_ Role, base http.RoundTripper) http.RoundTripper { return base }
	return Stack{Server: server, Client: client, Relays: true}
}
