package httpsend

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httpwatch"
)

// bufferTimeout is how long reading a failed response's body may delay the next attempt.
const bufferTimeout = 5 * time.Second

// A BufferedBody is a response body that is fully in memory, and so needs no permit.
type BufferedBody struct{ bytes.Reader }

// Close does nothing.
func (*BufferedBody) Close() error { return nil }

func inMemory(body io.ReadCloser) bool {
	_, buffered := body.(*BufferedBody)
	return buffered || body == http.NoBody
}

// Buffer reads a failed response into memory, so that it can still be returned if no
// later attempt succeeds. It reports false if the body is over [MaxBuffered], and
// leaves it readable. After an error the body is closed.
func Buffer(res *http.Response) (bool, error) {
	body := res.Body
	if inMemory(body) {
		return true, nil
	}
	if res.ContentLength > MaxBuffered {
		return false, nil
	}
	timer := time.AfterFunc(bufferTimeout, func() { _ = body.Close() })
	data, err := io.ReadAll(io.LimitReader(body, MaxBuffered+1))
	if !timer.Stop() {
		return false, fmt.Errorf("%w, and its body took over %v", httpguard.StatusError(res.StatusCode), bufferTimeout)
	}
	if err == nil && len(data) > MaxBuffered {
		res.Body = rejoin(data, body)
		return false, nil
	}
	res.Body = closeAndKeep(data, body)
	return err == nil, err
}

// rejoin puts back what has been read of a body.
func rejoin(read []byte, rest io.ReadCloser) io.ReadCloser {
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(read), rest), rest}
}

// closeAndKeep closes a body from which nothing more can be read, and returns what was.
func closeAndKeep(read []byte, ended io.Closer) *BufferedBody {
	_ = ended.Close()
	body := new(BufferedBody)
	body.Reset(read)
	return body
}

// watchBuffered returns the outcome of a response that has arrived whole.
func (c *Call) watchBuffered(res *http.Response, permit fusebox.Permit, sources []string, outcome error) error {
	watch := httpwatch.WatchResponse(permit, sources, c.request.Method, res.StatusCode, res.Header)
	if body, ok := res.Body.(*BufferedBody); ok && watch != nil {
		unread := body.Reader
		_, _ = unread.WriteTo(watch) // it never fails
	}
	return watch.End(res.Trailer, outcome)
}

// attachPermit makes the response body settle from sources, and release the permit, when it ends.
// The end of the permit's context ends it too, unless the body is to be read on.
func (c *Call) attachPermit(res *http.Response, permit fusebox.Permit, sources []string, outcome error, readOn bool) {
	if inMemory(res.Body) || res.StatusCode == http.StatusNoContent || c.request.Method == http.MethodHead {
		permit.Done(c.watchBuffered(res, permit, sources, outcome))
		return
	}
	body := &permitBody{
		body: res.Body, res: res, permit: permit, outcome: outcome, upload: c.body,
		watch:  httpwatch.WatchResponse(permit, sources, c.request.Method, res.StatusCode, res.Header),
		stream: httpguard.IsStream(res.StatusCode, res.Header),
	}
	permit.Pause()
	if conn, ok := res.Body.(io.Writer); ok && res.StatusCode == http.StatusSwitchingProtocols {
		res.Body = permitConn{body, conn} // it outlives its request's context
		return
	}
	if ctx := permit.Context(); !readOn {
		body.stopWatch = context.AfterFunc(ctx, func() { body.cutShort(drive.OrTimeout(ctx, ctx.Err())) })
	}
	res.Body = body
	if c.BodyIdleTimeout > 0 && !body.stream {
		res.Body = newIdleTimeoutBody(body, c.BodyIdleTimeout)
	}
}

// A permitBody holds a permit, whose clock runs only while a Read waits on the server.
type permitBody struct {
	body      io.ReadCloser
	res       *http.Response // for its trailers
	permit    fusebox.Permit
	watch     *httpwatch.ResponseWatch
	outcome   error // from the header
	upload    *replayableBody
	stream    bool
	stopWatch func() bool
}

func (b *permitBody) Read(p []byte) (int, error) {
	b.permit.Resume()
	n, err := b.body.Read(p)
	b.permit.Pause()
	_, _ = b.watch.Write(p[:n]) // it never fails
	if err == io.EOF {          //nolint:errorlint // only a bare EOF is a clean end
		b.stop()
		b.permit.Done(b.watch.End(b.res.Trailer, b.outcome))
	} else if err != nil {
		err = drive.OrTimeout(b.permit.Context(), err)
		b.finish(err)
	}
	return n, err
}

func (b *permitBody) Close() error {
	b.finish(nil)
	return b.body.Close()
}

func (b *permitBody) stop() {
	if b.stopWatch != nil {
		b.stopWatch()
	}
}

func (b *permitBody) finish(err error) {
	b.stop()
	b.cutShort(err)
}

// cutShort ends the permit of a body that broke off with err or, if that is nil, was closed.
func (b *permitBody) cutShort(err error) {
	err = b.watch.Abandon(err)
	if err == nil || b.outcome != nil {
		err = b.outcome // which may carry a Retry-After
	} else if b.upload != nil && b.upload.readErr() != nil {
		err = httpguard.ClientFault(err)
	}
	b.permit.Done(err)
}

// A permitConn is an upgraded connection. It holds its permit until it is closed
// or has nothing more to read.
type permitConn struct {
	*permitBody
	io.Writer
}

// CloseWrite tells the server that no more will be sent.
func (c permitConn) CloseWrite() error { return CloseWrite(c.Writer) }

// CloseWrite closes the sending half of a connection.
func CloseWrite(conn io.Writer) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
