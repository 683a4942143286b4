package httpwatch

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func TestAStreamIsJudgedTheSameHoweverItIsCutIntoPieces(t *testing.T) {
	const events, lines = "Text/Event-Stream; charset=utf-8", "application/x-ndjson"
	long := `{"text":"` + strings.Repeat("x", maxKept) + `"}`
	for _, c := range []struct {
		kind, body string
		want       error
	}{
		{events, "data: a\n\ndata: [DONE]", nil},
		{events, "\ufeffdata:a", nil},
		{events, "data: {\"error\":null,\"text\":\"error\"}\r\r", nil},
		{events, "data: a\n\ndata: {\"error\":{}}\n\n", nil},
		{events, "data: " + long + "\n\ndata: " + long, nil},
		{events, "", ErrEmptyStream},
		{events, ": hello\n\nid: 1\ndata:\n\nevent: ping\ndata: {}\n\ndata: [DONE]\n\n", ErrEmptyStream},
		{events, "data: {\"error\":{\"message\":\"busy\"}}\n\ndata: [DONE]\n\n", ErrOnlyError},
		{events, "event: error\r\ndata: busy\r\n\r\n", ErrOnlyError},
		{events, "data: {\ndata: \"type\": \"error\"}\n", ErrOnlyError},
		{events, `data: {"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"Method not found"}}`, nil},
		{events, `data: {"jsonrpc":"2.0","id":1,"error":{"code":-32603,"message":"Internal error"}}`, ErrOnlyError},
		{events, "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"invalid_request_error\"}}", nil},
		{events, `data: {"error":{"code":400}}`, nil},
		{events, `data: {"error":{"code":429}}`, ErrOnlyError},
		{events, `data: {"error":{"code":503}}`, ErrOnlyError},
		{events, "data: {}\n\ndata: {\"te", errBrokeOff},
		{lines, "{}\r\n{}", nil},
		{lines, "{\"error\":\"a\"}\n{\"error\":\"b\"}\n", nil},
		{lines, "{\"error\":\"\"}\n", nil},
		{lines, "\n\n", ErrEmptyStream},
		{lines, `{"error":"out of memory"}`, ErrOnlyError},
		{lines, "{}\n{\"te", errBrokeOff},
	} {
		for _, size := range []int{1, 2, 7, 1 << 20} {
			s := NewEventScanner(http.StatusOK, http.Header{"Content-Type": {c.kind}})
			for piece := range slices.Chunk([]byte(c.body), size) {
				s.Scan(piece)
			}
			if got := s.End(); !errors.Is(got, c.want) {
				t.Errorf("%.60q in pieces of %d: got %v, want %v", c.body, size, got, c.want)
			}
		}
	}
}
