package httpsend

import (
	"net"
	"sync"
	"time"
)

// An earlyResponseConn holds back a write's error until what the server sent has been read. A server
// that rejects an upload responds and closes, and net/http would report the broken write in place of that response.
type earlyResponseConn struct {
	net.Conn
	ended chan struct{}
	end   func()
}

func newEarlyResponseConn(conn net.Conn) *earlyResponseConn {
	ended := make(chan struct{})
	return &earlyResponseConn{conn, ended, sync.OnceFunc(func() { close(ended) })}
}

func (c *earlyResponseConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil {
		select {
		case <-c.ended:
		case <-time.After(bufferTimeout):
		}
	}
	return n, err
}

func (c *earlyResponseConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		c.end()
	}
	return n, err
}

func (c *earlyResponseConn) Close() error {
	c.end()
	return c.Conn.Close()
}

// SetWriteDeadline is how TLS begins to close, with a last write that must not wait.
func (c *earlyResponseConn) SetWriteDeadline(t time.Time) error {
	c.end()
	return c.Conn.SetWriteDeadline(t)
}

// CloseWrite serves an upgraded connection.
func (c *earlyResponseConn) CloseWrite() error { return CloseWrite(c.Conn) }
