package httpwatch

import (
	"bytes"
	"encoding/json"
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

// MayAskForUsage reports whether a request is one to read and give to [AskForUsage], if it has a chat's path.
func MayAskForUsage(r *http.Request, sources []string) bool {
	hasBody := r.Body != nil && r.Body != http.NoBody
	fits := hasBody && r.ContentLength <= maxChatRequest
	return fits && r.Method == http.MethodPost && slices.Contains(sources, admission.FromLLM)
}

// IsChatPath goes by the path, since Anthropic's requests look the same and must not have stream_options.
func IsChatPath(u *url.URL) bool {
	path, _, _ := strings.Cut(u.RequestURI(), "?")
	path, _ = url.PathUnescape(path)
	return strings.HasSuffix(strings.ToLower(strings.TrimRight(path, "/")), "/completions")
}

// ReadChatRequest reads a request's body, or only its start if that is too long to change.
func ReadChatRequest(body io.Reader) (data []byte, whole bool, err error) {
	data, err = io.ReadAll(io.LimitReader(body, maxChatRequest+1))
	return data, err == nil && len(data) <= maxChatRequest, err
}

// AskForUsage takes a request's whole body and returns the one to send. If it has
// changed that, it reports so, and gives the request a length and a header to match.
func AskForUsage(r *http.Request, body []byte) (_ []byte, asked bool) {
	body, asked = withUsageAsked(body)
	if asked {
		r.ContentLength = int64(len(body))
		r.Header = r.Header.Clone()
		r.Header.Del("Content-Length")
		r.Header.Set("Accept-Encoding", "identity") // a chunk cannot be taken out of a compressed stream
	}
	return body, asked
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

// A UsageFilter passes on each line of a stream as soon as that is whole, but for the usage chunk.
type UsageFilter struct {
	line, passed []byte
	midLine      bool // the line is too long, and is going out in parts
	dropped      bool // the line before was the usage chunk
}

// NewUsageFilter returns nil unless the response with this header can be filtered. If it can, it loses its length.
func NewUsageFilter(h http.Header) *UsageFilter {
	encoding := h.Get("Content-Encoding")
	if !httpguard.IsEventStream(h) || encoding != "" && encoding != "identity" {
		return nil
	}
	h.Del("Content-Length")
	return new(UsageFilter)
}

// Pass takes the next part of the stream, and returns what is to go out. That is valid until the next call.
func (f *UsageFilter) Pass(p []byte) []byte {
	f.passed = f.passed[:0]
	for part := range bytes.Lines(p) {
		f.line = append(f.line, part...)
		whole := bytes.HasSuffix(part, []byte("\n"))
		if whole || f.midLine || len(f.line) > maxUsageChunk {
			f.passLine()
			f.midLine = !whole
		}
	}
	return f.passed
}

// End returns what is left of a stream whose last line has no end.
func (f *UsageFilter) End() []byte {
	f.passed = f.passed[:0]
	f.passLine()
	return f.passed
}

func (f *UsageFilter) passLine() {
	endsDropped := f.dropped && len(bytes.TrimSpace(f.line)) == 0
	f.dropped = !f.midLine && len(f.line) <= maxUsageChunk && isUsageChunk(f.line)
	if !f.dropped && !endsDropped {
		f.passed = append(f.passed, f.line...)
	}
	f.line = f.line[:0]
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
