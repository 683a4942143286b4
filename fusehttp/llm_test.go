package fusehttp_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

const (
	contentChunk = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\n\n"
	usageChunk   = "data: {\"choices\":[],\"usage\":{\"total_tokens\":50000}}\n\n"
	lastChunk    = "data: [DONE]\n\n"
)

// streams returns a transport whose responses are event streams that write fills, until the request is cancelled.
func streams(write func(r *http.Request, w io.Writer)) *http.Client {
	return &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
		from, to := io.Pipe()
		context.AfterFunc(r.Context(), func() { to.CloseWithError(r.Context().Err()) })
		go func() {
			write(r, to)
			to.CloseWithError(r.Context().Err())
		}()
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: from}, nil
	})}
}

func TestAStreamIsReadOnForABoundedTimeAfterItsClientLeaves(t *testing.T) {
	for _, c := range []struct {
		name         string
		first, later string
		after, ends  time.Duration
		spent        int64
	}{
		{"the usage comes in time", contentChunk, usageChunk + lastChunk, 29 * time.Second, 29 * time.Second, 50_000},
		{"it comes too late", contentChunk, usageChunk, time.Hour, 30 * time.Second, estimate},
		{"a count so far raises the charge", usageChunk, "", time.Hour, 30 * time.Second, 50_000},
		{"a count so far earns no refund", "data: {\"usage\":{\"total_tokens\":9}}\n\n", "", time.Hour, 30 * time.Second, estimate},
		{"the client had it all", "data: {\"type\":\"response.completed\",\"response\":{\"usage\":{\"total_tokens\":500}}}\n\n", "", time.Hour, 0, 500},
	} {
		for _, leaves := range []string{"by Close", "by its context"} {
			t.Run(c.name+" "+leaves, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					box := metered(t, "llm")
					client := clientOf(t, box, streams(func(r *http.Request, w io.Writer) {
						io.WriteString(w, c.first)
						select {
						case <-time.After(c.after):
							io.WriteString(w, c.later)
						case <-r.Context().Done():
						}
						<-r.Context().Done()
					}))
					ctx, hangUp := context.WithCancel(t.Context())
					defer hangUp()
					r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://llm.test/v1/responses", nil)
					res, err := client.Do(r)
					webtest.Must(t, err)
					defer res.Body.Close()
					_, err = io.ReadFull(res.Body, make([]byte, len(c.first)))
					webtest.Must(t, err)

					start := time.Now()
					if leaves == "by Close" {
						res.Body.Close()
					} else {
						hangUp()
					}
					if _, err := res.Body.Read(make([]byte, 1)); err == nil || time.Since(start) > 0 {
						t.Errorf("the client was kept for %v, and then got %v", time.Since(start), err)
					}
					time.Sleep(c.ends)
					synctest.Wait()
					if webtest.Status(box, "g").InFlight != 0 {
						t.Errorf("the call goes on after %v", c.ends)
					}
					wantSpent(t, box, c.spent)
				})
			})
		}
	}
}

func TestAChatStreamIsAskedForItsUsageWhichOnlyAClientThatAskedSees(t *testing.T) {
	onEachSide(t, testAskingForUsage)
}

func testAskingForUsage(t *testing.T, serve func(*fusebox.Box, http.HandlerFunc) (*http.Client, string)) {
	t.Helper()
	long := "data: {\"choices\":[{\"delta\":{\"content\":\"" + strings.Repeat("_tokens", 9000) + "\"}}]}\n\n"
	filtered := "data: {\"choices\":[],\"prompt_filter_results\":[]}\n\n"
	for _, c := range []struct {
		path, body, want string
		seesUsage        bool
	}{
		{"/v1/chat/completions", `{"stream":true,"user":"<é>"}`, `{"stream":true,"stream_options":{"include_usage":true},"user":"<é>"}`, false},
		{"/x/%63ompletions/?v=1", `{"stream":true,"stream_options":{"a":1,"include_usage":false}}`, `{"stream":true,"stream_options":{"a":1,"include_usage":true}}`, false},
		{"/v1/chat/completions", `{"stream": true, "stream_options": {"include_usage": true}}`, "", true},
		{"/v1/chat/completions", `{"stream": false}`, "", true},
		{"/v1/chat/completions", `{"stream": tr`, "", true},
		{"/v1/messages", `{"stream": true}`, "", true},
	} {
		box := metered(t, "LLM")
		var sent []byte
		client, url := serve(box, func(w http.ResponseWriter, r *http.Request) {
			sent, _ = io.ReadAll(r.Body)
			responds(filtered+long+usageChunk+lastChunk, "Content-Type: text/event-stream")(w, r)
		})
		res := webtest.Do(client, http.MethodPost, url+c.path, strings.NewReader(c.body))
		want := filtered + long + lastChunk
		if c.seesUsage {
			c.want = c.body
			want = filtered + long + usageChunk + lastChunk
		}
		if strings.TrimSpace(string(sent)) != c.want || res.Text != want {
			t.Errorf("%s %s: sent %s, and the stream ended in %q, %v", c.path, c.body, sent, res.Text[max(len(res.Text)-90, 0):], res.Err)
		}
		wantSpent(t, box, 50_000)
	}
}

func TestAnErrorCostsNothingUnlessItSaysSo(t *testing.T) {
	onEachSide(t, func(t *testing.T, serve func(*fusebox.Box, http.HandlerFunc) (*http.Client, string)) {
		for _, settle := range []string{"llm", "json.usage.total_tokens", "header.X-Cost"} {
			box := metered(t, settle)
			client, url := serve(box, func(w http.ResponseWriter, r *http.Request) {
				var status int
				json.Unmarshal([]byte(r.URL.Path[1:]), &status)
				if status == http.StatusBadGateway {
					w.Header().Set("X-Cost", "7")
				}
				w.WriteHeader(status)
				io.WriteString(w, `{"usage":{"total_tokens":`+w.Header().Get("X-Cost")+`}}`)
			})
			for _, status := range []string{"400", "429", "529", "502"} {
				webtest.Get(client, url+"/"+status)
			}
			wantSpent(t, box, 7)
		}
	})
	box := metered(t, "llm")
	onlyError := streams(func(_ *http.Request, w io.Writer) { io.WriteString(w, "event: error\ndata: {}\n\n") })
	webtest.Do(clientOf(t, box, onlyError), http.MethodPost, "http://llm.test", nil)
	base := roundTripper(func(*http.Request) (*http.Response, error) { return nil, errors.New("connection reset") })
	webtest.Get(clientOf(t, box, &http.Client{Transport: base}), "http://llm.test")
	wantSpent(t, box, 0)
}

func TestASuccessWithoutAFigureIsCounted(t *testing.T) {
	onEachSide(t, func(t *testing.T, serve func(*fusebox.Box, http.HandlerFunc) (*http.Client, string)) {
		for settle, want := range map[string]int64{"JSON.in+json.out": 0, "llm": 1, "json.n": 1, "header.X-Cost": 1, "code": 1} {
			box := metered(t, settle)
			client, url := serve(box, responds(`{"in":3000,"out":1000}`))
			webtest.Get(client, url).Want(t, 200, "")
			wantSpent(t, box, estimate)
			if got := box.Status().Limits[0].Unsettled; got != want {
				t.Errorf("under %s, %d calls are unsettled, want %d", settle, got, want)
			}
		}
	})
}
