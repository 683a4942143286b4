package proxy

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestALongResponseArrivesWholeUnlessItsClientStopsReading(t *testing.T) {
	t.Parallel()
	body := make([]byte, 16<<20+1) // more than the sockets hold
	rand.Read(body)
	url := webtest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		w.Write(body)
	})
	if got := inFront(t, Options{}, "{}", url).get("/"); got.Err != nil || got.Text != string(body) {
		t.Errorf("%d bytes that differ from the upstream's, %v", len(got.Text), got.Err)
	}

	p := inFront(t, Options{stall: 200 * time.Millisecond}, "{bulkhead: {max: 1}}", url)
	_, err := p.raw("GET / HTTP/1.1\nHost: a\n\n").Reader.ReadByte()
	webtest.Must(t, err)
	webtest.Eventually(t, "the slot is free", func() bool { return webtest.Status(p.box, "app").InFlight == 0 })
}

func TestEachChunkOfALongWriteHasTheWholeStallTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const stall, chunksRead = 30 * time.Second, 5
		server, client := net.Pipe()
		sent := make([]byte, len(largeBuffer{}))
		rand.Read(sent)
		got := new(bytes.Buffer)
		go func() {
			for range chunksRead {
				time.Sleep(stall - time.Second)
				io.CopyN(got, client, httpguard.ChunkSize)
			}
		}()
		webtest.Must(t, server.SetWriteDeadline(time.Now().Add(stall)))
		n, err := (&clientConn{Conn: server, clients: &clients{stall: stall}}).Write(sent)
		synctest.Wait()
		if n != chunksRead*httpguard.ChunkSize || !errors.Is(err, os.ErrDeadlineExceeded) || !bytes.Equal(got.Bytes(), sent[:n]) {
			t.Errorf("wrote %d bytes, of which %d arrived: %v", n, got.Len(), err)
		}
	})
}

func TestOnlySoManyLargeBuffersAreLent(t *testing.T) {
	var buffers largeBuffers
	var last *largeBuffer
	for range mostLargeBuffers {
		last = buffers.take()
	}
	if last == nil || buffers.take() != nil {
		t.Fatal("the bound is not exact")
	}
	buffers.giveBack(last)
	if buffers.take() == nil {
		t.Error("one that was given back left no room")
	}
}
