package httpsend

import (
	"errors"
	"io"
	"net/http"

	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/httpguard"
)

var errPeekLimit = errors.New("fusehttp: Classify may read only the first 1 MiB of a body")

// replyOf makes the reply of an attempt, with the verdict of [Call.Classify] on its response.
func (c *Call) replyOf(res *http.Response, err error) reply {
	if err != nil || c.Classify == nil {
		return reply{res: res, err: err}
	}
	peek := &peekedBody{body: res.Body}
	kept := false
	defer func() {
		if !kept { // the body broke off, or Classify panicked
			_ = res.Body.Close()
		}
	}()
	shown := *res
	shown.Request = c.request
	shown.Body = peek
	if res.StatusCode == http.StatusSwitchingProtocols {
		shown.Body = http.NoBody // it is a connection
	}
	verdict := c.Classify(&shown)
	if peek.err != nil && peek.err != io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		return reply{err: peek.err}
	}
	kept = true
	res.Body = peek.whole()
	return reply{res: res, verdict: verdict}
}

// outcome returns what a reply with a response says of its server, or nil for a success.
func (got reply) outcome() error {
	switch {
	case got.verdict == nil:
		return httpguard.Classify(got.res.StatusCode, got.res.Header)
	case errors.Is(got.verdict, stats.MarkBenign):
		return nil
	}
	return httpguard.WithRetryAfter(got.verdict, got.res.Header)
}

// A peekedBody keeps what is read of a body, so that the caller can read all of it afterwards.
type peekedBody struct {
	body io.ReadCloser
	read []byte
	err  error // what ended the body, if it has ended
}

func (b *peekedBody) Read(p []byte) (int, error) {
	room := MaxBuffered + 1 - len(b.read) // the extra byte finds the end of a body that just fits
	switch {
	case b.err != nil:
		return 0, b.err
	case room == 0:
		return 0, errPeekLimit
	}
	n, err := b.body.Read(p[:min(len(p), room)])
	b.read = append(b.read, p[:n]...)
	b.err = err
	return n, err
}

// Close does nothing, since the body is the caller's.
func (*peekedBody) Close() error { return nil }

// whole returns the body from its beginning.
func (b *peekedBody) whole() io.ReadCloser {
	switch {
	case len(b.read) == 0:
		return b.body
	case b.err == nil:
		return rejoin(b.read, b.body)
	}
	return closeAndKeep(b.read, b.body)
}
