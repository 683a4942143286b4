package proxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httpsend"
)

// prefetch reads a short response at once, which is the usual case. Its permits
// are then free before the client is written to, its connection is kept even if
// a fallback replaces it, and if it breaks off another attempt can still be made.
func (x *exchange) prefetch(res *http.Response, racing bool) error {
	body, status := res.Body, res.StatusCode
	if status == http.StatusSwitchingProtocols {
		if _, ok := body.(io.Writer); ok && hasToken([]string{x.upgrade}, res.Header.Get("Upgrade")) {
			return nil
		}
		return errors.Join(errUnexpectedUpgrade, body.Close())
	}
	if status < http.StatusOK {
		return errors.Join(fmt.Errorf("the upstream answered with status %03d", status), body.Close())
	}
	if status == http.StatusNotModified {
		res.Body = http.NoBody
		res.Header.Del("Content-Length") // over HTTP/2 it is taken to promise a body
		return body.Close()
	}
	if x.refusedUpload(res) {
		if _, err := httpsend.Buffer(res); err != nil {
			res.Body, res.ContentLength, res.Trailer = http.NoBody, 0, nil
			res.Header.Del("Content-Length")
			res.Header.Del("Content-Encoding")
		}
		return nil
	}
	if body == http.NoBody || res.ContentLength < 0 || res.ContentLength >= httpguard.ChunkSize ||
		res.ContentLength > 0 && httpguard.IsStream(status, res.Header) {
		return nil
	}
	if x.upload.BlocksConn() {
		return nil // closing an HTTP/2 response would wait for the client's next bytes
	}
	if status >= http.StatusTooManyRequests {
		_, err := httpsend.Buffer(res) // another attempt may need the exchange's buffer
		return err
	}
	if racing { // the other attempt is reading too
		return readWhole(res, make([]byte, res.ContentLength+1), new(httpsend.BufferedBody))
	}
	return readWhole(res, x.scratch(), &x.buffered)
}

// readWhole reads a response's body into buf, which is longer, and replaces it with buffered.
func readWhole(res *http.Response, buf []byte, buffered *httpsend.BufferedBody) error {
	body := res.Body
	defer body.Close()
	for length := 0; ; {
		n, err := body.Read(buf[length:])
		if length += n; errors.Is(err, io.EOF) {
			buffered.Reset(buf[:length])
			res.Body = buffered
			return nil
		} else if err != nil {
			return err
		}
	}
}

// refusedUpload reports whether an HTTP/1 upstream has turned a request down without reading its body.
// Closing then resets the connection, which can cut the response short. Its status still stands.
func (x *exchange) refusedUpload(res *http.Response) bool {
	return x.upload != nil && res.ProtoMajor == 1 && res.StatusCode/100 == 4 &&
		(res.StatusCode == http.StatusRequestEntityTooLarge || x.upload.BlocksConn())
}
