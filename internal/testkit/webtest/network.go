package webtest

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"syscall"
	"testing"

	"google.golang.org/grpc/test/bufconn"
)

// socketBuffer is how much a sender on a [Network] can get ahead of its receiver.
const socketBuffer = 16 << 10

// A Network joins servers and clients in memory, so that they can run in fake time. The zero Network is ready.
type Network struct {
	listeners sync.Map // of *listener, by address
}

// Listen takes the connections to an address such as "127.0.0.1:9000".
func (n *Network) Listen(address string) net.Listener {
	l := &listener{Listener: bufconn.Listen(socketBuffer), peers: make(chan net.Addr, 1)}
	n.listeners.Store(address, l)
	return l
}

// Serve runs a server on an address until the test ends.
func (n *Network) Serve(tb testing.TB, address string, handler http.Handler) {
	server, l := &http.Server{Handler: handler}, n.Listen(address)
	go func() { _ = server.Serve(l) }()
	tb.Cleanup(func() { _ = server.Close() })
}

// DialFrom returns a function that connects from an IP address.
func (n *Network) DialFrom(ip string) func(ctx context.Context, network, address string) (net.Conn, error) {
	peer := net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(ip), 1))
	return func(_ context.Context, network, address string) (net.Conn, error) {
		refused := &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
		found, _ := n.listeners.Load(address)
		l, ok := found.(*listener)
		if !ok {
			return nil, refused
		}
		l.peers <- peer // it has room for one, so dials take turns
		conn, err := l.Dial()
		if err != nil {
			<-l.peers
			return nil, refused
		}
		return conn, nil
	}
}

// Client returns a client whose requests come from an IP address.
func (n *Network) Client(tb testing.TB, ip string) *http.Client {
	transport := &http.Transport{DialContext: n.DialFrom(ip), MaxIdleConnsPerHost: 100}
	tb.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

type listener struct {
	*bufconn.Listener
	peers chan net.Addr // of the dial under way
}

func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return connFrom{conn, <-l.peers}, nil
}

type connFrom struct {
	net.Conn
	peer net.Addr
}

func (c connFrom) RemoteAddr() net.Addr { return c.peer }
