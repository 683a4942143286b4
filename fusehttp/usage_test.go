package fusehttp_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// A leavingClient is a connection that breaks when its context ends.
type leavingClient struct {
	*httptest.ResponseRecorder
	ctx context.Context
}

func (c leavingClient) Write(p []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, syscall.EPIPE
	}
	return c.ResponseRecorder.Write(p)
}

func TestAHandlerGoesOnForABoundedTimeAfterItsClientLeaves(t *testing.T) {
	for _, c := range []struct {
		name         string
		first, later string
		after, ends  time.Duration
		spent        int64
	}{
		{"the usage comes in time", contentChunk, usageChunk + lastChunk, 29 * time.Second, 29 * time.Second, 50_000},
		{"it lowers the charge", contentChunk, strings.Replace(usageChunk, "50000", "7", 1) + lastChunk, time.Second, time.Second, 7},
		{"it comes too late", contentChunk, usageChunk, time.Hour, 30 * time.Second, estimate},
		{"the client had it all", usageChunk + lastChunk, "", time.Hour, 0, 50_000},
		{"the response has not begun", "", usageChunk, time.Second, 0, estimate},
	} {
		for _, leaves := range []string{"with its context", "unannounced"} {
			if leaves == "unannounced" && c.first == "" {
				continue // only a write can find that out
			}
			t.Run(c.name+", "+leaves, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					box := metered(t, "llm")
					ctx, hangUp := context.WithCancel(t.Context())
					defer hangUp()
					handler := wrap(box, nil, func(w http.ResponseWriter, r *http.Request) {
						if c.first != "" {
							responds(c.first, "Content-Type: text/event-stream")(w, r)
						}
						hangUp()
						if c.first != "" {
							io.WriteString(w, ": ping\n\n")
						}
						select {
						case <-time.After(c.after):
							if _, err := io.WriteString(w, c.later); err != nil {
								t.Errorf("the handler was told of %v", err)
							}
						case <-r.Context().Done():
						}
						<-r.Context().Done()
					})
					r := httptest.NewRequest(http.MethodPost, "/v1/responses", nil)
					if leaves == "with its context" {
						r = r.WithContext(ctx)
					}
					began := time.Now()
					handler.ServeHTTP(leavingClient{httptest.NewRecorder(), ctx}, r)
					if took := time.Since(began); took != c.ends {
						t.Errorf("the handler ran for %v, want %v", took, c.ends)
					}
					wantSpent(t, box, c.spent)
				})
			})
		}
	}
}

func TestTheUsageChunkIsHiddenHoweverTheHandlerSplitsItsWrites(t *testing.T) {
	for _, size := range []int{1, 7, 1000} {
		box := metered(t, "llm")
		handler := wrap(box, nil, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			for text := contentChunk + usageChunk + "data: [DONE]"; text != ""; text = text[min(size, len(text)):] {
				io.WriteString(w, text[:min(size, len(text))])
			}
		})
		res := httptest.NewRecorder()
		handler.ServeHTTP(res, httptest.NewRequest(http.MethodPost, "/v1/chat/completions", strings.NewReader(`{"stream":true}`)))
		if got := res.Body.String(); got != contentChunk+"data: [DONE]" {
			t.Errorf("in writes of %d bytes, the client got %q", size, got)
		}
		wantSpent(t, box, 50_000)
	}
}
