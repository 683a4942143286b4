package decide

import (
	"bytes"
	"context"
	"net"
	"net/http"
	"net/netip"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// A conn is a gateway's or a worker's connection. It writes a decision's quota headers itself: net/http
// copies, sorts and checks a header map for each response, which costs more than the whole decision.
//
// That is safe in HTTP/1, where one goroutine serves a connection's requests in turn and flushes each
// response before the next handler runs. The first write after a decision so starts with its status line.
type conn struct {
	*net.TCPConn
	peer netip.Addr
	// quota holds header lines for the next response, and response is room for putting that together.
	quota, response []byte
}

// Write puts any waiting header lines after the status line.
func (c *conn) Write(p []byte) (int, error) {
	if len(c.quota) == 0 {
		return c.TCPConn.Write(p)
	}
	status := bytes.IndexByte(p, '\n') + 1
	c.response = append(append(append(c.response[:0], p[:status]...), c.quota...), p[status:]...)
	c.quota = c.quota[:0]
	if _, err := c.TCPConn.Write(c.response); err != nil {
		return 0, err
	}
	return len(p), nil
}

// A connListener accepts a TCP connection as a conn.
type connListener struct{ net.Listener }

func (l connListener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if tcp, ok := accepted.(*net.TCPConn); ok {
		return &conn{TCPConn: tcp, peer: parsePeer(tcp.RemoteAddr().String())}, nil
	}
	return accepted, err
}

type connKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

func parsePeer(address string) netip.Addr {
	remote, _ := netip.ParseAddrPort(address) // the zero address is in no range
	return remote.Addr().Unmap().WithZone("")
}

// peerOf returns the address of the gateway or worker that sent r.
func peerOf(r *http.Request) netip.Addr {
	if c, ok := r.Context().Value(connKey{}).(*conn); ok {
		return c.peer
	}
	return parsePeer(r.RemoteAddr)
}

// setQuota adds quota headers to the response. After it r's body must not be read, which could send a 100 Continue.
func setQuota(w http.ResponseWriter, r *http.Request, quotas []fusebox.Decision) {
	if c, ok := r.Context().Value(connKey{}).(*conn); ok && r.ProtoMajor == 1 {
		c.quota = httpguard.AppendQuota(c.quota[:0], quotas)
	} else {
		httpguard.SetQuota(w.Header(), quotas)
	}
}
