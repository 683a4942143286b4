package httpsend

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// A pipeNetwork is a server in memory, which responds with the number of the connection.
type pipeNetwork struct {
	accept chan net.Conn
	dials  atomic.Int64
	// silent is the number of a connection whose writes are lost.
	silent atomic.Int64
	close  func()
}

type numberedConn struct {
	net.Conn
	number  int64
	network *pipeNetwork
}

func (c numberedConn) RemoteAddr() net.Addr {
	return &net.UnixAddr{Name: strconv.FormatInt(c.number, 10)}
}

func (c numberedConn) Write(p []byte) (int, error) {
	if c.network.silent.Load() == c.number {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (n *pipeNetwork) Addr() net.Addr { return &net.UnixAddr{} }
func (n *pipeNetwork) Close() error   { n.close(); return nil }

func (n *pipeNetwork) Accept() (net.Conn, error) {
	if conn, ok := <-n.accept; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func newPipeNetwork(t *testing.T, h2c bool) (*pipeNetwork, *http.Client) {
	n := &pipeNetwork{accept: make(chan net.Conn)}
	n.close = sync.OnceFunc(func() { close(n.accept) })
	template := webtest.Client(t, h2c).Transport.(*http.Transport)
	template.DialContext = func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		n.accept <- numberedConn{far, n.dials.Add(1), n}
		return near, nil
	}
	server := &http.Server{Protocols: template.Protocols, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			time.Sleep(time.Minute)
		}
		io.WriteString(w, "conn "+r.RemoteAddr)
	})}
	go server.Serve(n)
	t.Cleanup(func() { server.Close() })
	return n, &http.Client{Transport: NewConnPool(template)}
}

func TestAConnectionTakesRequestsForTwoMinutes(t *testing.T) {
	for _, h2c := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			_, client := newPipeNetwork(t, h2c)
			for second := range 250 {
				webtest.Get(client, "http://a.test").Want(t, 200, "conn "+strconv.Itoa(1+second/120))
				time.Sleep(time.Second)
			}
		})
	}
}

func TestASilentHTTP2ConnectionIsLeftWithinSeconds(t *testing.T) {
	for _, timeout := range []time.Duration{100 * time.Millisecond, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			network, client := newPipeNetwork(t, true)
			webtest.Get(client, "http://a.test").Want(t, 200, "conn 1")
			webtest.Get(client, "http://b.test").Want(t, 200, "conn 2")
			synctest.Wait() // for the last frames of the handshake, without which the connection would fail outright
			network.silent.Store(1)
			client.Timeout = timeout
			var lost sync.WaitGroup
			lost.Go(func() { webtest.Get(client, "http://a.test") })
			time.Sleep(silentAfter + time.Millisecond)
			webtest.Get(client, "http://a.test").Want(t, 200, "conn 3")
			webtest.Get(client, "http://b.test").Want(t, 200, "conn 2")
			lost.Wait()
		})
	}
}

func TestASlowResponseAmongQuickOnesKeepsItsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, client := newPipeNetwork(t, true)
		webtest.Get(client, "http://a.test").Want(t, 200, "conn 1")
		slow := make(chan webtest.Result)
		go func() { slow <- webtest.Get(client, "http://a.test/slow") }()
		for range 9 {
			time.Sleep(time.Second)
			webtest.Get(client, "http://a.test").Want(t, 200, "conn 1")
		}
		(<-slow).Want(t, 200, "conn 1")
	})
}
