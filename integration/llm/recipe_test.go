package llm

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/proxy"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// recipe returns the manual's rules as they are printed, but for the providers' address.
func recipe(t *testing.T, url string) config.File {
	t.Setenv("OPENAI_API_KEY", "first")
	t.Setenv("BACKUP_API_KEY", "backup")
	t.Setenv("ANTHROPIC_API_KEY", "first")
	page, err := os.ReadFile("../../docs/reference/limits.md")
	webtest.Must(t, err)
	text := regexp.MustCompile("(?s)## Several LLM providers.*?```yaml\n(.*?)```").FindSubmatch(page)[1]
	file, err := config.Parse("fusebox.yaml", regexp.MustCompile(`https://api\.\w+\.com`).ReplaceAll(text, []byte(url)))
	webtest.Must(t, err)
	return file
}

// alice is the key under which the recipe counts the customer whose API key is "alice".
const alice = "Bearer alice"

// A setup is the way from the customer alice to a provider.
type setup struct {
	box       *fusebox.Box
	openai    openai.Client
	anthropic anthropic.Client
	isGateway bool
}

func gateway(t *testing.T, url string) setup {
	file := recipe(t, url)
	box := webtest.NewBox(t, file.Rules)
	p, err := proxy.New(box, *file.Proxy, proxy.Options{Logger: slog.New(slog.DiscardHandler)})
	webtest.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	webtest.Must(t, err)
	served := make(chan error)
	go func() { served <- p.Serve(t.Context(), listener) }()
	t.Cleanup(func() { webtest.Must(t, <-served) })
	front, client := "http://"+listener.Addr().String(), webtest.Client(t, false)
	return setup{
		box,
		openai.NewClient(
			option.WithBaseURL(front+"/v1"), option.WithHTTPClient(client), option.WithMaxRetries(0),
			option.WithAPIKey("alice"),
		),
		anthropic.NewClient(
			anthropicoption.WithBaseURL(front), anthropicoption.WithHTTPClient(client), anthropicoption.WithMaxRetries(0),
			anthropicoption.WithAPIKey("alice"),
		),
		true,
	}
}

func goClient(t *testing.T, url string) setup {
	box := webtest.NewBox(t, recipe(t, url).Rules)
	client := &http.Client{Transport: fusehttp.Transport(box.Guard("chat"), &fusehttp.TransportOptions{
		Label: func(*http.Request, string) string { return alice },
	})}
	t.Cleanup(client.CloseIdleConnections)
	return setup{
		box,
		openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithHTTPClient(client), option.WithMaxRetries(0)),
		anthropic.NewClient(anthropicoption.WithBaseURL(url), anthropicoption.WithHTTPClient(client), anthropicoption.WithMaxRetries(0)),
		false,
	}
}

func wantSpent(t *testing.T, box *fusebox.Box, want int64) {
	t.Helper()
	webtest.Eventually(t, "the call has ended", func() bool { return webtest.Status(box, "chat").InFlight == 0 })
	d, err := box.Limiter("tokens").Peek(t.Context(), alice)
	if unsettled := box.Status().Limits[0].Unsettled; err != nil || d.Spent != want || unsettled != 0 {
		t.Errorf("alice has spent %d, want %d; %d calls are unsettled; %v", d.Spent, want, unsettled, err)
	}
}

func chatParams() openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: "m", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Hi")}}
}

// A call passes each piece of its reply's text to got, and stops early if that reports false.
type call func(ctx context.Context, s setup, got func(text string) bool) error

type stream[T any] interface {
	Next() bool
	Current() T
	Err() error
	Close() error
}

func read[T any](events stream[T], textOf func(T) string, got func(string) bool) error {
	defer events.Close()
	for events.Next() {
		if text := textOf(events.Current()); text != "" && !got(text) {
			return nil
		}
	}
	return events.Err()
}

func calls() map[string]call {
	ask := responses.ResponseNewParams{Model: "m", Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("Hi")}}
	message := anthropic.MessageNewParams{
		Model: "m", MaxTokens: 100, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Hi"))},
	}
	return map[string]call{
		"chat": func(ctx context.Context, s setup, got func(string) bool) error {
			reply, err := s.openai.Chat.Completions.New(ctx, chatParams())
			if err == nil {
				got(reply.Choices[0].Message.Content)
			}
			return err
		},
		"chat stream": func(ctx context.Context, s setup, got func(string) bool) error {
			// As in most programs, a chunk without choices would panic here.
			textOf := func(c openai.ChatCompletionChunk) string { return c.Choices[0].Delta.Content }
			return read(s.openai.Chat.Completions.NewStreaming(ctx, chatParams()), textOf, got)
		},
		"responses": func(ctx context.Context, s setup, got func(string) bool) error {
			reply, err := s.openai.Responses.New(ctx, ask)
			if err == nil {
				got(reply.OutputText())
			}
			return err
		},
		"responses stream": func(ctx context.Context, s setup, got func(string) bool) error {
			textOf := func(e responses.ResponseStreamEventUnion) string { return e.Delta }
			return read(s.openai.Responses.NewStreaming(ctx, ask), textOf, got)
		},
		"messages": func(ctx context.Context, s setup, got func(string) bool) error {
			reply, err := s.anthropic.Messages.New(ctx, message)
			if err == nil {
				got(reply.Content[0].Text)
			}
			return err
		},
		"messages stream": func(ctx context.Context, s setup, got func(string) bool) error {
			textOf := func(e anthropic.MessageStreamEventUnion) string { return e.Delta.Text }
			return read(s.anthropic.Messages.NewStreaming(ctx, message), textOf, got)
		},
	}
}

type setupFunc func(t *testing.T, url string) setup

// eachCall runs a test for each of the calls whose name has a suffix, through the gateway and in a Go client.
func eachCall(t *testing.T, suffix string, test func(*testing.T, setupFunc, call)) {
	for side, setUp := range map[string]setupFunc{"gateway": gateway, "Go client": goClient} {
		for name, c := range calls() {
			if strings.HasSuffix(name, suffix) {
				t.Run(side+"/"+name, func(t *testing.T) { test(t, setUp, c) })
			}
		}
	}
}

func wantHello(t *testing.T, s setup, c call) {
	t.Helper()
	var text string
	err := c(t.Context(), s, func(piece string) bool {
		text += piece
		return true
	})
	if text != "Hello" || err != nil {
		t.Fatalf("got %q, %v", text, err)
	}
}

func TestEveryCallIsChargedExactly(t *testing.T) {
	eachCall(t, "", func(t *testing.T, setUp setupFunc, c call) {
		s := setUp(t, newProvider(t, nil).url)
		wantHello(t, s, c)
		wantSpent(t, s.box, used)
	})
}

func TestAClientThatHangsUpBeforeTheUsagePaysInFull(t *testing.T) {
	eachCall(t, "stream", func(t *testing.T, setUp setupFunc, c call) {
		left := make(chan struct{})
		s := setUp(t, newProvider(t, left).url)
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		webtest.Must(t, c(ctx, s, func(string) bool { return false })) // so the text was not held back either
		hangUp()
		if s.isGateway {
			webtest.Eventually(t, "the gateway sees that the client left", func() bool { return s.box.Status().Requests != fusebox.RequestStatus{} })
		}
		close(left)
		wantSpent(t, s.box, used)
	})
}

func TestErrorsCostNothing(t *testing.T) {
	eachCall(t, "", func(t *testing.T, setUp setupFunc, c call) {
		p := newProvider(t, nil)
		reached, refused := setUp(t, p.url), setUp(t, webtest.Refusing(t))
		for _, status := range []int64{400, 529} {
			p.status.Store(status)
			p.backupStatus.Store(status)
			for _, s := range []setup{reached, refused} {
				if c(t.Context(), s, func(string) bool { return true }) == nil {
					t.Errorf("a call succeeded under %d", status)
				}
				wantSpent(t, s.box, 0)
			}
		}
	})
}

func TestTheGatewayFailsOverOn429AndChargesOnce(t *testing.T) {
	for _, name := range []string{"chat", "chat stream", "responses stream"} {
		p := newProvider(t, nil)
		p.status.Store(http.StatusTooManyRequests)
		s := gateway(t, p.url)
		wantHello(t, s, calls()[name])
		wantSpent(t, s.box, used)
	}
}

func TestTheGoClientFailsOverOn429UntilTheCustomerHasSpentItsMonth(t *testing.T) {
	p := newProvider(t, nil)
	p.status.Store(http.StatusTooManyRequests)
	t.Setenv("OPENAI_BASE_URL", p.url+"/v1")
	ctx, box, base := t.Context(), webtest.NewBox(t, recipe(t, p.url).Rules), webtest.Client(t, false).Transport
	const firstKey, backupKey = "first", "backup"

	client := func(customer, apiKey string) openai.Client {
		transport := fusehttp.Transport(box.Guard("chat"), &fusehttp.TransportOptions{
			Base:  base, // one for all customers, so that they share connections
			Label: func(*http.Request, string) string { return customer },
		})
		return openai.NewClient(
			option.WithAPIKey(apiKey),
			option.WithHTTPClient(&http.Client{Transport: transport}),
			option.WithMaxRetries(0), // or the SDK would also retry Fusebox's rejections
		)
	}
	complete := func(customer string, params openai.ChatCompletionNewParams) (*openai.ChatCompletion, error) {
		first, backup := client(customer, firstKey), client(customer, backupKey)
		reply, err := first.Chat.Completions.New(ctx, params)
		if failed, ok := errors.AsType[*openai.Error](err); ok && failed.StatusCode == http.StatusTooManyRequests {
			return backup.Chat.Completions.New(ctx, params)
		}
		return reply, err
	}

	const month = 1_000_000
	for range month / used {
		_, err := complete(alice, chatParams())
		webtest.Must(t, err)
	}
	if _, err := complete(alice, chatParams()); !errors.Is(err, fusebox.ErrLimited) || p.backupCalls.Load() != month/used {
		t.Errorf("after %d calls to the backup: %v", p.backupCalls.Load(), err)
	}
	wantSpent(t, box, month)
}
