// Package openai_test runs the official OpenAI SDK through Fusebox, against a stand-in for the API.
package openai_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// chat streams a completion, and returns the text that arrived.
func chat(ctx context.Context, client *http.Client, url string) (string, error) {
	sdk := openai.NewClient(
		option.WithBaseURL(url), option.WithAPIKey("test"), option.WithHTTPClient(client), option.WithMaxRetries(0),
	)
	stream := sdk.Chat.Completions.NewStreaming(ctx, openai.ChatCompletionNewParams{
		Model: "test", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hello")},
	})
	defer stream.Close()
	var text strings.Builder
	for stream.Next() {
		text.WriteString(stream.Current().Choices[0].Delta.Content)
	}
	return text.String(), stream.Err()
}

// send writes server-sent events, or only the header if there are none.
func send(w http.ResponseWriter, events ...string) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, data := range events {
		fmt.Fprintf(w, "data: %s\n\n", data)
	}
	w.(http.Flusher).Flush()
}

func chunk(text string) string { return fmt.Sprintf(`{"choices":[{"delta":{"content":%q}}]}`, text) }

func completes(w http.ResponseWriter, _ *http.Request) { send(w, chunk("Hel"), chunk("lo"), "[DONE]") }

func TestACompletionStreamsThroughTheTransport(t *testing.T) {
	box := webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"llm": {}}})
	client := &http.Client{Transport: fusehttp.Transport(box.Guard("llm"), nil)}
	if text, err := chat(t.Context(), client, webtest.Serve(t, completes)); text != "Hello" || err != nil {
		t.Fatalf("got %q, %v", text, err)
	}
	webtest.WaitForOutcomes(t, box, "llm", fusebox.Outcomes{Success: 1})
}
