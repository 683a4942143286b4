package proxy

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httpsend"
	"github.com/fusebox/fusebox/internal/httpwatch"
	"github.com/fusebox/fusebox/internal/proxy/lastgood"
)

// relay gives the client an upstream's response.
func (x *exchange) relay(res *http.Response) {
	x.status = res.StatusCode
	h := x.w.Header()
	copyEndToEnd(h, res.Header)
	recording := x.record(res, h)
	defer recording.End(false)
	httpguard.SetQuota(h, x.call.Quotas)
	x.problem.SetHeaders(h)
	x.visit.SetCookie(h)
	if res.StatusCode == http.StatusSwitchingProtocols {
		x.tunnel(res)
		return
	}
	if _, ok := h["Content-Type"]; !ok {
		h["Content-Type"] = nil // or net/http would guess one
	}
	if len(res.Trailer) > 0 {
		h.Set("Trailer", strings.Join(slices.Sorted(maps.Keys(res.Trailer)), ", "))
		h.Del("Content-Length") // HTTP/1 has trailers only after chunks
	}
	announced := h["Trailer"]
	x.w.WriteHeader(res.StatusCode)

	x.learnConnectStream(res)
	grpc := isNativeGRPC(x.r.Header)
	events := x.answerScanner(res)
	complete := true
	buffered, inMemory := res.Body.(*httpsend.BufferedBody)
	if inMemory && buffered.Len() <= httpguard.ChunkSize && recording == nil && !grpc && events == nil {
		x.setWriteDeadline()
		_, _ = buffered.WriteTo(x.w) // fails only if the client has gone
	} else {
		complete = x.copyBody(res, recording, events)
	}
	if complete && events != nil {
		x.bodyErr = events.End()
	}
	if recording.End(complete && len(res.Trailer) == 0); grpc {
		x.learnMethod(res, complete)
	}
	if !complete {
		httpguard.Abort(x.r.Context())
	}
	for name, values := range res.Trailer {
		if !hasToken(announced, name) {
			name = http.TrailerPrefix + name
		}
		h[name] = values
	}
}

// copyBody passes a body on as it comes, and reports whether all of it went.
func (x *exchange) copyBody(res *http.Response, recording *lastgood.Recording, events *httpwatch.EventScanner) bool {
	defer x.setWriteDeadline() // for what the server writes after the handler
	if res.Body == http.NoBody {
		return true
	}
	if httpguard.IsStream(res.StatusCode, res.Header) {
		x.upload.DisableTimeout()
		defer context.AfterFunc(x.proxy.streams, func() { _ = res.Body.Close() })()
	}
	// A gRPC status without messages must be in the one frame that ends the stream.
	if res.ContentLength < 0 && res.Header["Grpc-Status"] == nil && !x.write(nil, true) {
		return false
	}
	buf := x.scratch()
	// Only over plain HTTP/1 does a long write reach the connection whole, which then times each chunk.
	if res.ContentLength > httpguard.ChunkSize && x.conn != nil && x.r.TLS == nil && x.r.ProtoMajor == 1 {
		if large := x.proxy.large.take(); large != nil {
			defer x.proxy.large.giveBack(large)
			buf = large[:]
		}
	}
	for {
		n, err := res.Body.Read(buf)
		ended := errors.Is(err, io.EOF)
		recording.Add(buf[:n])
		x.grpcBody.add(buf[:n])
		if events != nil {
			events.Scan(buf[:n])
		}
		if n > 0 && !x.write(buf[:n], !ended) {
			return false
		}
		if ended {
			return true
		}
		if err != nil {
			x.noteBreak(res, err)
			return false
		}
	}
}

func (x *exchange) write(p []byte, flush bool) bool {
	x.setWriteDeadline()
	defer x.clearWriteDeadline()
	_, err := x.w.Write(p)
	return (err == nil || errors.Is(err, http.ErrBodyNotAllowed)) && (!flush || x.control.Flush() == nil)
}

// clearWriteDeadline clears the deadline, which over HTTP/2 would pass also while waiting for the upstream.
func (x *exchange) clearWriteDeadline() {
	if x.r.ProtoMajor > 1 {
		_ = x.control.SetWriteDeadline(time.Time{})
	}
}

// tunnel joins the client's connection to the upstream's, until the upstream ends it.
func (x *exchange) tunnel(res *http.Response) {
	x.proxy.tunnels.Add(1)
	defer x.proxy.tunnels.Done()
	x.upload.Interrupt()
	h := x.w.Header()
	h["Connection"], h["Upgrade"] = []string{"Upgrade"}, res.Header["Upgrade"]
	x.w.WriteHeader(res.StatusCode)
	client, buffered, err := x.control.Hijack()
	if err != nil {
		return
	}
	upstream, _ := res.Body.(io.ReadWriteCloser) // prefetch has checked
	hangUp := func() { _, _ = client.Close(), upstream.Close() }
	defer context.AfterFunc(x.proxy.streams, hangUp)()

	ended, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		defer hangUp()
		if _, err := io.Copy(upstream, buffered); err == nil && httpsend.CloseWrite(upstream) == nil {
			// The client may have half-closed, and still be reading.
			select {
			case <-ended:
			case <-time.After(x.proxy.opts.stall):
			}
		}
	}()
	_, _ = io.CopyBuffer(deadlineWriter{client, x.proxy.opts.stall}, upstream, x.scratch()) // either side closing ends the tunnel
	close(ended)
	hangUp()
	<-stopped
}

// A deadlineWriter gives up on a client that accepts nothing.
type deadlineWriter struct {
	conn  net.Conn
	stall time.Duration
}

func (c deadlineWriter) Write(p []byte) (int, error) {
	if err := c.conn.SetWriteDeadline(time.Now().Add(c.stall)); err != nil {
		return 0, err
	}
	return c.conn.Write(p)
}
