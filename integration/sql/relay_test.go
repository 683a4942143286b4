package sql_test

import (
	"io"
	"net"
	"sync/atomic"
	"testing"
)

// A relay passes connections on to a server. While it is frozen they stay open and nothing gets through.
type relay struct {
	address string
	frozen  atomic.Bool
}

func newRelay(t *testing.T, server string) *relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	r := &relay{address: listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(t.Context().Done(), client, server)
		}
	}()
	return r
}

func (r *relay) serve(ended <-chan struct{}, client net.Conn, address string) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	go io.Copy(server, client)
	buffer := make([]byte, 4096)
	for {
		n, err := server.Read(buffer)
		if r.frozen.Load() {
			<-ended
			return
		}
		client.Write(buffer[:n])
		if err != nil {
			return
		}
	}
}
