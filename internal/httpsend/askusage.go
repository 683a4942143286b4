package httpsend

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// An OpenAI chat stream tells its usage only if the request asks for that, and then in a chunk without
// choices, which breaks clients that do not expect it. So Fusebox asks, and takes the chunk out again.

const (
	// maxChatRequest bounds the request that is read in order to change it. A longer one goes as it is.
	maxChatRequest = 32 << 20
	// maxUsageChunk bounds the line that is looked at. A longer one is no usage chunk.
	maxUsageChunk = 16 << 10
)

// askForUsage makes the call's request ask for its usage, if it needs to. It looks at a request only once.
func (c *Call) askForUsage(permits Permits, adjust func(*http.Request)) error {
	applies := slices.Contains(permits.sources, admission.FromLLM) && c.request.Method == http.MethodPost
	if !applies || c.Sent() || !hasBody(c.request) || c.request.ContentLength > maxChatRequest {
		return nil
	}
	addressed := *c.request
	if adjust != nil {
		adjust(&addressed)
	}
	if !isChatPath(addressed.URL) {
		return nil
	}

	body := c.request.Body
	if c.body != nil {
		body = c.body.newAttempt(permits)
		c.body.release()
	}
	data, err := io.ReadAll(io.LimitReader(body, maxChatRequest+1))
	if err != nil {
		_ = body.Close() // it has failed already
		c.requestErr.Store(new(err))
		return fmt.Errorf("reading the request's body: %w", err)
	}
	request := *c.request
	request.GetBody = nil
	c.request = &request
	if len(data) > maxChatRequest {
		c.body = &replayableBody{body: readCloser{io.MultiReader(bytes.NewReader(data), body), body}, budget: c.Budget}
		return nil
	}
	_ = body.Close() // all of it has been read
	data, c.askedForUsage = withUsageAsked(data)
	c.body = &replayableBody{body: http.NoBody, length: int64(len(data)), buffer: data, err: io.EOF}
	if c.askedForUsage {
		request.ContentLength = int64(len(data))
		request.Header = request.Header.Clone()
		request.Header.Del("Content-Length")
		request.Header.Set("Accept-Encoding", "identity") // a chunk cannot be taken out of a compressed stream
	}
	return nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// isChatPath goes by the path, since Anthropic's requests look the same and must not have stream_options.
func isChatPath(u *url.URL) bool {
	path, _, _ := strings.Cut(u.RequestURI(), "?")
	path, _ = url.PathUnescape(path)
	return strings.HasSuffix(strings.ToLower(strings.TrimRight(path, "/")), "/completions")
}

// withUsageAsked sets stream_options.include_usage in a request for a stream, and reports whether it had to.
func withUsageAsked(data []byte) (_ []byte, changed bool) {
	var request, options map[string]json.RawMessage
	if json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &request) != nil {
		return data, false
	}
	switch string(request["stream"]) { // some servers take "true" or 1 for true
	case "", "null", "false", "0":
		return data, false
	}
	if json.Unmarshal(request["stream_options"], &options) != nil || options == nil {
		options = map[string]json.RawMessage{}
	}
	if string(options["include_usage"]) == "true" {
		return data, false
	}
	options["include_usage"] = json.RawMessage("true")
	request["stream_options"] = encodeObject(options)
	return encodeObject(request), true
}

func encodeObject(fields map[string]json.RawMessage) []byte {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(fields) // each value is valid JSON
	return b.Bytes()
}

// hideUsage takes the usage chunk out of a stream whose client did not ask for it.
func hideUsage(res *http.Response) {
	encoding := res.Header.Get("Content-Encoding")
	if !httpguard.IsEventStream(res.Header) || encoding != "" && encoding != "identity" {
		return
	}
	res.ContentLength = -1
	res.Header.Del("Content-Length")
	res.Body = readCloser{&usageFilter{lines: bufio.NewReaderSize(res.Body, maxUsageChunk)}, res.Body}
}

// A usageFilter passes on each line of a stream as soon as that is whole, but for the usage chunk.
type usageFilter struct {
	lines   *bufio.Reader
	ready   bytes.Buffer
	err     error
	midLine bool // the line is too long, and is going out in parts
	dropped bool // the line before was the usage chunk
}

func (f *usageFilter) Read(p []byte) (int, error) {
	for f.err == nil && (f.ready.Len() == 0 || f.ready.Len() < len(p) && f.hasLine()) {
		f.nextLine()
	}
	if f.ready.Len() == 0 {
		return 0, f.err
	}
	return f.ready.Read(p)
}

// hasLine reports whether another line can be had without waiting.
func (f *usageFilter) hasLine() bool {
	buffered, _ := f.lines.Peek(f.lines.Buffered())
	return bytes.IndexByte(buffered, '\n') >= 0
}

func (f *usageFilter) nextLine() {
	line, err := f.lines.ReadSlice('\n')
	endsDropped := f.dropped && len(bytes.TrimSpace(line)) == 0
	f.dropped = !f.midLine && isUsageChunk(line)
	if !f.dropped && !endsDropped {
		f.ready.Write(line)
	}
	f.midLine = errors.Is(err, bufio.ErrBufferFull)
	if !f.midLine {
		f.err = err
	}
}

func isUsageChunk(line []byte) bool {
	data, isData := bytes.CutPrefix(line, []byte("data:"))
	if !isData || !bytes.Contains(data, []byte("_tokens")) {
		return false
	}
	var chunk struct {
		Choices []json.RawMessage
		Usage   *struct{}
		Error   any
	}
	return json.Unmarshal(data, &chunk) == nil && len(chunk.Choices) == 0 && chunk.Usage != nil && chunk.Error == nil
}
