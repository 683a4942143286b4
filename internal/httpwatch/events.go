package httpwatch

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/fusebox/fusebox/internal/httpguard"
)

// maxKept bounds what is kept of a line or an event. One that is longer is taken for content.
const maxKept = 64 << 10

// The ways in which a stream fails although its connection is sound.
var (
	ErrEmptyStream = errors.New("the stream ended without an event")
	ErrOnlyError   = errors.New("the stream held only an error")
	errBrokeOff    = errors.New("the stream ended in the middle of an event")
)

// An EventScanner reads server-sent events or JSON lines far enough to tell whether the stream delivered anything.
// From the first content on it keeps only the unfinished line, so the rest of a stream costs next to nothing.
type EventScanner struct {
	lines   bool // JSON lines
	encoded bool // compressed, so that any byte must count as content
	noRows  bool // JSON lines whose header says that there are none, as for a search that finds nothing

	line    []byte // so far
	afterCR bool
	name    string // of the current event
	data    []byte

	content  bool
	sawError bool
	// badRequest is set if the error puts the fault on the request, as a 4xx would have.
	badRequest bool
}

// NewEventScanner returns a scanner for the response with this header, or nil if it has no events.
func NewEventScanner(status int, h http.Header) *EventScanner {
	lines := httpguard.IsJSONLines(h)
	if status != http.StatusOK || !lines && !httpguard.IsEventStream(h) {
		return nil
	}
	encoding := h.Get("Content-Encoding")
	return &EventScanner{
		lines:   lines,
		encoded: encoding != "" && encoding != "identity",
		noRows:  lines && h.Get("Content-Length") == "0",
	}
}

// HasContent reports whether an event has come that is neither an error, a ping nor the mark of the end.
func (s *EventScanner) HasContent() bool { return s.content }

// Scan takes the next part of the body.
func (s *EventScanner) Scan(p []byte) {
	if s.encoded {
		s.content = s.content || len(p) > 0
		return
	}
	for len(p) > 0 && !s.content {
		p = s.scanLine(p)
	}
	if end := bytes.LastIndexAny(p, "\r\n"); end >= 0 {
		s.line = s.line[:0]
		p = p[end+1:]
	}
	s.keep(p)
}

// scanLine takes p up to the end of a line, and returns the rest.
func (s *EventScanner) scanLine(p []byte) (rest []byte) {
	if s.afterCR {
		s.afterCR = false
		return bytes.TrimPrefix(p, []byte("\n"))
	}
	end := bytes.IndexAny(p, "\r\n")
	if end < 0 {
		s.keep(p)
		s.content = len(s.line) >= maxKept
		return nil
	}
	s.keep(p[:end])
	s.endLine()
	s.afterCR = p[end] == '\r'
	return p[end+1:]
}

func (s *EventScanner) keep(p []byte) {
	s.line = append(s.line, p[:min(len(p), maxKept-len(s.line))]...)
}

func (s *EventScanner) endLine() {
	line := bytes.TrimPrefix(s.line, []byte("\ufeff"))
	s.line = s.line[:0]
	field, value, _ := bytes.Cut(line, []byte(":"))
	switch {
	case s.lines:
		s.data = append(s.data, line...)
		s.endEvent()
	case len(line) == 0:
		s.endEvent()
	case string(field) == "event":
		s.name = string(bytes.TrimSpace(value))
	case string(field) == "data":
		s.data = append(s.data, value...)
		s.content = len(s.data) >= maxKept
	}
}

func (s *EventScanner) endEvent() {
	data := bytes.TrimSpace(s.data)
	switch {
	case s.name == "error" || isError(data):
		// A server stops at its own error, so several lines with one are a result, such as that of a search in logs.
		s.content = s.lines && s.sawError
		s.sawError = true
		s.badRequest = blamesRequest(data)
	case len(data) > 0 && s.name != "ping" && string(data) != "[DONE]":
		s.content = true
	}
	s.name = ""
	s.data = s.data[:0]
}

// isError reports whether data is a JSON object with an error in it, as OpenAI, Anthropic, Gemini and Ollama send them.
func isError(data []byte) bool {
	var event struct{ Error, Type any }
	if json.Unmarshal(data, &event) != nil {
		return false
	}
	switch event.Error.(type) {
	case map[string]any:
		return true
	case string:
		return event.Error != ""
	}
	return event.Type == "error" || event.Type == "response.failed"
}

// blamesRequest reports whether an error is a healthy server's answer to bad input.
func blamesRequest(data []byte) bool {
	// JSON-RPC, and so MCP, answers in this way whatever is wrong. Only this code is for the server's own faults.
	const jsonRPCInternalError = -32603
	var event struct {
		JSONRPC string
		Error   struct{ Code, Type any }
	}
	if json.Unmarshal(data, &event) != nil {
		return false
	}
	code, _ := event.Error.Code.(float64)
	if event.JSONRPC != "" {
		return code != jsonRPCInternalError
	}
	is4xx := code >= http.StatusBadRequest && code < http.StatusInternalServerError
	return is4xx && code != http.StatusTooManyRequests || event.Error.Type == "invalid_request_error"
}

// End declares that the body has ended, and returns why the stream failed, or nil.
func (s *EventScanner) End() error {
	if s.endsInsideJSON() {
		return errBrokeOff
	}
	if !s.content { // many servers leave out the last line's end
		s.endLine()
	}
	if !s.content {
		s.endEvent()
	}
	switch {
	case s.content, s.badRequest, s.noRows:
		return nil
	case s.sawError:
		return ErrOnlyError
	}
	return ErrEmptyStream
}

// endsInsideJSON finds the break that the connection does not show, as when a gateway ends a cut response cleanly.
func (s *EventScanner) endsInsideJSON() bool {
	last := s.line
	if !s.lines {
		last = bytes.TrimPrefix(last, []byte("data:"))
	}
	last = bytes.TrimSpace(last)
	return len(s.line) < maxKept && bytes.HasPrefix(last, []byte("{")) && !json.Valid(last)
}
