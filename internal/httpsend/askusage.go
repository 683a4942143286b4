package httpsend

import (
	"bytes"
	"fmt"
	"io"
	"net/http"

	"github.com/fusebox/fusebox/internal/httpwatch"
)

// askForUsage makes the call's request ask for its usage, if it needs to. It looks at a request only once.
func (c *Call) askForUsage(permits Permits, adjust func(*http.Request)) error {
	if c.Sent() || !httpwatch.MayAskForUsage(c.request, permits.sources) {
		return nil
	}
	addressed := *c.request
	if adjust != nil {
		adjust(&addressed)
	}
	if !httpwatch.IsChatPath(addressed.URL) {
		return nil
	}

	body := c.request.Body
	if c.body != nil {
		body = c.body.newAttempt(permits)
		c.body.release()
	}
	data, whole, err := httpwatch.ReadChatRequest(body)
	if err != nil {
		_ = body.Close() // it has failed already
		c.requestErr.Store(new(err))
		return fmt.Errorf("reading the request's body: %w", err)
	}
	request := *c.request
	request.GetBody = nil
	c.request = &request
	if !whole {
		c.body = &replayableBody{body: readCloser{io.MultiReader(bytes.NewReader(data), body), body}, budget: c.Budget}
		return nil
	}
	_ = body.Close() // all of it has been read
	data, c.askedForUsage = httpwatch.AskForUsage(&request, data)
	c.body = &replayableBody{body: http.NoBody, length: int64(len(data)), buffer: data, err: io.EOF}
	return nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// hideUsage takes the usage chunk out of a stream whose client did not ask for it.
func hideUsage(res *http.Response) {
	if filter := httpwatch.NewUsageFilter(res.Header); filter != nil {
		res.ContentLength = -1
		res.Body = &filteredBody{ReadCloser: res.Body, filter: filter}
	}
}

type filteredBody struct {
	io.ReadCloser
	filter *httpwatch.UsageFilter
	ready  bytes.Buffer
	err    error
}

func (b *filteredBody) Read(p []byte) (int, error) {
	for b.err == nil && b.ready.Len() == 0 && len(p) > 0 {
		var n int
		n, b.err = b.ReadCloser.Read(p)
		b.ready.Write(b.filter.Pass(p[:n]))
		if b.err != nil {
			b.ready.Write(b.filter.End())
		}
	}
	if b.ready.Len() == 0 {
		return 0, b.err
	}
	return b.ready.Read(p)
}
