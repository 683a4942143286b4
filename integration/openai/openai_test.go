// Package openai_test runs the official OpenAI SDK through Fusebox, against a stand-in for the API.
package openai_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/proxy"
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

// adapters are the ways to put the guard llm between the SDK and an app. Each returns the SDK's client and URL.
func adapters() map[string]func(*testing.T, *fusebox.Box, http.HandlerFunc) (*http.Client, string) {
	return map[string]func(*testing.T, *fusebox.Box, http.HandlerFunc) (*http.Client, string){
		"transport": func(t *testing.T, box *fusebox.Box, app http.HandlerFunc) (*http.Client, string) {
			return &http.Client{Transport: fusehttp.Transport(box.Guard("llm"), nil)}, webtest.Serve(t, app)
		},
		"middleware": func(t *testing.T, box *fusebox.Box, app http.HandlerFunc) (*http.Client, string) {
			return webtest.Client(t, false), webtest.Serve(t, fusehttp.Middleware(box.Guard("llm"), nil)(app).ServeHTTP)
		},
		"proxy": func(t *testing.T, box *fusebox.Box, app http.HandlerFunc) (*http.Client, string) {
			return webtest.Client(t, false), serveProxy(t, box, section.Route{To: []string{"first"}}, app, nil)
		},
	}
}

// serveProxy runs a proxy with one route, and the upstreams first, whose guard is llm, and second.
func serveProxy(t *testing.T, box *fusebox.Box, route section.Route, first, second http.HandlerFunc) string {
	route.Match = "/"
	p, err := proxy.New(box, section.Proxy{
		Listen: "127.0.0.1:0", Routes: []section.Route{route},
		Upstreams: map[string]section.Upstream{
			"first": {URL: webtest.Serve(t, first), Guard: "llm"}, "second": {URL: webtest.Serve(t, second)},
		},
	}, proxy.Options{Logger: slog.New(slog.DiscardHandler)})
	webtest.Must(t, err)
	listener, err := p.Listen(t.Context())
	webtest.Must(t, err)
	ended := make(chan error)
	go func() { ended <- p.Serve(t.Context(), listener) }()
	t.Cleanup(func() { webtest.Must(t, <-ended) })
	return "http://" + listener.Addr().String()
}

func newBox(t *testing.T, policy fusebox.Policy) *fusebox.Box {
	return webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"llm": policy}})
}

// lingers sends events, and keeps the stream open until its client leaves.
func lingers(events ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		io.Copy(io.Discard, r.Body)
		send(w, events...)
		<-r.Context().Done()
	}
}

func TestACompletionIsJudgedWhenItEnds(t *testing.T) {
	const overloaded = `{"error":{"message":"overloaded"}}`
	success, failure, timeout := fusebox.Outcomes{Success: 1}, fusebox.Outcomes{Failure: 1}, fusebox.Outcomes{Timeout: 1}
	cases := map[string]struct {
		app   http.HandlerFunc
		idle  time.Duration
		text  string
		fails bool
		want  fusebox.Outcomes
	}{
		"whole":         {app: completes, text: "Hello", want: success},
		"whole, held":   {app: completes, idle: time.Minute, text: "Hello", want: success},
		"empty":         {app: func(w http.ResponseWriter, _ *http.Request) { send(w) }, want: failure},
		"only an error": {app: lingers(overloaded), fails: true, want: failure},
		"only an error, held": {
			app:  func(w http.ResponseWriter, _ *http.Request) { send(w, overloaded) },
			idle: time.Minute, fails: true, want: failure,
		},
		"broken off": {
			app: func(w http.ResponseWriter, _ *http.Request) {
				send(w, chunk("Hel"))
				panic(http.ErrAbortHandler)
			},
			text: "Hel", fails: true, want: failure,
		},
		"silent at first": {app: lingers(), idle: 50 * time.Millisecond, fails: true, want: timeout},
		"silent later":    {app: lingers(chunk("Hel")), idle: time.Second, text: "Hel", fails: true, want: timeout},
	}
	for adapter, connect := range adapters() {
		for name, c := range cases {
			t.Run(adapter+"/"+name, func(t *testing.T) {
				t.Parallel()
				box := newBox(t, fusebox.Policy{StreamIdle: c.idle})
				client, url := connect(t, box, c.app)
				if text, err := chat(t.Context(), client, url); text != c.text || (err != nil) != c.fails {
					t.Errorf("got %q, %v", text, err)
				}
				webtest.WaitForOutcomes(t, box, "llm", c.want)
			})
		}
	}
}

func TestACompletionGoesToTheNextProviderWhileTheFirstLimitsIt(t *testing.T) {
	box := newBox(t, fusebox.Policy{ObeyRetryAfter: time.Hour})
	tooMany := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After-Ms", "3600000")
		w.WriteHeader(http.StatusTooManyRequests)
	}
	route := section.Route{To: []string{"first", "second"}, FailoverOnLimited: true}
	url := serveProxy(t, box, route, tooMany, completes)
	for range 3 {
		if text, err := chat(t.Context(), webtest.Client(t, false), url); text != "Hello" || err != nil {
			t.Fatalf("got %q, %v", text, err)
		}
	}
	webtest.WaitForOutcomes(t, box, "llm", fusebox.Outcomes{Neutral: 1, Limited: 2})
}
