package webtest

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"syscall"
	"testing"
)

// A Network joins servers and clients in memory, so that they can run in fake time. The zero Network is ready.
type Network struct {
	listeners sync.Map // of *listener, by address
}

// Listen takes the connections to an address such as "127.0.0.1:9000".
func (n *Network) Listen(address string) net.Listener {
	closed := make(chan struct{})
	l := &listener{
		address: memoryAddress(address), conns: make(chan net.Conn),
		closed: closed, close: sync.OnceFunc(func() { close(closed) }),
	}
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
		client, server := connectedPair(peer, l.address)
		select {
		case l.conns <- server:
			return client, nil
		case <-l.closed:
			return nil, refused
		}
	}
}

// Client returns a client whose requests come from an IP address.
func (n *Network) Client(tb testing.TB, ip string) *http.Client {
	transport := &http.Transport{DialContext: n.DialFrom(ip), MaxIdleConnsPerHost: 100}
	tb.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

type listener struct {
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	close   func()
}

func (l *listener) Addr() net.Addr { return l.address }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.close()
	return nil
}

// A memoryAddress may name its host, which a [net.TCPAddr] cannot.
type memoryAddress string

func (memoryAddress) Network() string  { return "tcp" }
func (a memoryAddress) String() string { return string(a) }
