package webtest

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func connect(t *testing.T) (client, server net.Conn) {
	t.Helper()
	var network Network
	listener, accepted := network.Listen("127.0.0.1:80"), make(chan net.Conn)
	go func() {
		conn, _ := listener.Accept()
		accepted <- conn
	}()
	client, err := network.DialFrom("192.0.2.1")(t.Context(), "tcp", "127.0.0.1:80")
	Must(t, err)
	return client, <-accepted
}

// net/http sets a deadline in the past and lifts it again after each request.
func TestADeadlineThatWasLiftedEndsNoLaterRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := connect(t)
		for range 10_000 {
			Must(t, server.SetReadDeadline(time.Now().Add(time.Second)))
			time.Sleep(time.Second)
			Must(t, server.SetReadDeadline(time.Time{}))
			time.AfterFunc(time.Second, func() { _, _ = client.Write([]byte{0}) })
			_, err := server.Read(make([]byte, 1))
			Must(t, err)
		}
	})
}

func TestAWriterWaitsForRoomUntilItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := connect(t)
		Must(t, client.SetDeadline(time.Now().Add(time.Second)))
		n, err := client.Write(make([]byte, 2*socketBuffer))
		if n != socketBuffer || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("it wrote %d bytes: %v", n, err)
		}
		Must(t, client.Close())
		if data, err := io.ReadAll(server); len(data) != socketBuffer || err != nil {
			t.Errorf("%d bytes arrived: %v", len(data), err)
		}
	})
}
