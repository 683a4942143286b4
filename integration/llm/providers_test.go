package llm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// used is what every call that succeeds costs.
const used = 50_000

// A provider stands in for the APIs of both OpenAI and Anthropic.
type provider struct {
	url string
	// These, unless they are zero, are the status of every response to the first account, and to the backup.
	status, backupStatus atomic.Int64
	// beforeUsage, unless it is nil, holds each stream after its text until it is closed.
	beforeUsage chan struct{}
	backupCalls atomic.Int64
}

func newProvider(t *testing.T, beforeUsage chan struct{}) *provider {
	p := &provider{beforeUsage: beforeUsage}
	p.url = webtest.Serve(t, p.serve)
	return p
}

func (p *provider) serve(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Stream  bool
		Options *struct {
			IncludeUsage bool `json:"include_usage"`
		} `json:"stream_options"`
	}
	body, _ := io.ReadAll(r.Body)
	invalid := json.Unmarshal(body, &request) != nil
	isChat := strings.HasSuffix(r.URL.Path, "/chat/completions")
	account := cmp.Or(r.Header.Get("X-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	status := int(p.status.Load())
	switch {
	case invalid, request.Options != nil && (!isChat || !request.Stream):
		status = http.StatusBadRequest
	case account == "backup":
		p.backupCalls.Add(1)
		status = int(p.backupStatus.Load())
	case account != "first":
		status = http.StatusUnauthorized
	}
	w.Header().Set("Content-Type", "application/json")
	if status != 0 {
		w.WriteHeader(status)
		io.WriteString(w, `{"error":{"type":"error","message":"no"}}`)
		return
	}

	reply := map[string]reply{"/v1/chat/completions": chatReply(), "/v1/responses": responsesReply(), "/v1/messages": messagesReply()}[r.URL.Path]
	if !request.Stream {
		io.WriteString(w, reply.whole)
		return
	}
	if isChat && (request.Options == nil || !request.Options.IncludeUsage) {
		reply.usage = reply.usage[1:]
	}
	w.Header().Set("Content-Type", "text/event-stream")
	send(w, reply.text)
	if p.beforeUsage != nil {
		select {
		case <-p.beforeUsage:
		case <-r.Context().Done():
			return
		}
	}
	send(w, reply.usage)
}

func send(w http.ResponseWriter, events []string) {
	for _, data := range events {
		var event struct{ Type string }
		if json.Unmarshal([]byte(data), &event) == nil && event.Type != "" {
			fmt.Fprintf(w, "event: %s\n", event.Type)
		}
		fmt.Fprintf(w, "data: %s\n\n", data)
		w.(http.Flusher).Flush()
	}
}

// A reply says "Hello": whole, or as events with the text and then those with the usage.
type reply struct {
	whole       string
	text, usage []string
}

func chatReply() reply {
	const usage = `"usage":{"prompt_tokens":30000,"completion_tokens":20000,"total_tokens":50000}`
	return reply{
		`{"choices":[{"message":{"role":"assistant","content":"Hello"}}],` + usage + `}`,
		[]string{`{"choices":[{"delta":{"content":"Hello"}}],"usage":null}`},
		[]string{`{"choices":[],` + usage + `}`, "[DONE]"},
	}
}

func responsesReply() reply {
	const response = `{"output":[{"type":"message","content":[{"type":"output_text","text":"Hello"}]}],` +
		`"usage":{"input_tokens":30000,"input_tokens_details":{"cached_tokens":9},"output_tokens":20000,"total_tokens":50000}}`
	return reply{
		response,
		[]string{`{"type":"response.created","response":{"usage":null}}`, `{"type":"response.output_text.delta","delta":"Hello"}`},
		[]string{`{"type":"response.completed","response":` + response + `}`},
	}
}

func messagesReply() reply {
	const inputs = `"input_tokens":5000,"cache_creation_input_tokens":10000,"cache_read_input_tokens":15000`
	return reply{
		`{"type":"message","content":[{"type":"text","text":"Hello"}],"usage":{` + inputs + `,"output_tokens":20000}}`,
		[]string{
			`{"type":"message_start","message":{"content":[],"usage":{` + inputs + `,"output_tokens":1}}}`,
			`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"Hello"}}`,
		},
		[]string{`{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":20000}}`, `{"type":"message_stop"}`},
	}
}
