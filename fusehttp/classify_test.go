package fusehttp_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func ExampleTransportOptions_classify() {
	guard, err := fusebox.NewGuard("chat", fusebox.Policy{Breaker: &fusebox.Breaker{Consecutive: 1}}, nil)
	if err != nil {
		log.Fatal(err)
	}
	chat := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, `{"error": "internal_error"}`)
	}))
	defer chat.Close()

	transport := fusehttp.Transport(guard, &fusehttp.TransportOptions{
		Classify: func(res *http.Response) error {
			var reply struct{ Error string }
			if json.NewDecoder(res.Body).Decode(&reply) == nil && reply.Error == "internal_error" {
				return errors.New(reply.Error)
			}
			return nil // the status decides
		},
	})

	res, err := (&http.Client{Transport: transport}).Get(chat.URL)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer res.Body.Close()
	body, _ := io.ReadAll(res.Body)
	fmt.Println(res.Status, string(body))
	fmt.Println(guard.State())
	// Output:
	// 200 OK {"error": "internal_error"}
	// open
}

// byBody judges a response by how its body begins.
func byBody(res *http.Response) error {
	defer res.Body.Close()
	body, _ := io.ReadAll(res.Body)
	word, _, _ := bytes.Cut(body, []byte(" "))
	said := errors.New(string(word))
	return map[string]error{
		"broken": said, "gone": fusebox.Permanent(said), "fine": fusebox.Benign(said), "busy": fusebox.Neutral(said),
	}[string(word)]
}

func classifying(t *testing.T, p fusebox.Policy, classify func(*http.Response) error) (*fusebox.Box, *http.Client) {
	t.Helper()
	box := webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"g": p}})
	opts := &fusehttp.TransportOptions{Classify: classify}
	client := &http.Client{Transport: fusehttp.Transport(box.Guard("g"), opts)}
	t.Cleanup(client.CloseIdleConnections)
	return box, client
}

func TestClassifyDecidesTheOutcomeAndTheRetryAndLeavesTheBodyWhole(t *testing.T) {
	failure, success := fusebox.Outcomes{Failure: 1}, fusebox.Outcomes{Success: 1}
	for name, c := range map[string]struct {
		method, body, retryAfter string
		status                   int
		sends                    int32
		want                     fusebox.Outcomes
	}{
		"a 200 with an error":      {"GET", "broken", "", 200, 2, failure},
		"which is no safe POST":    {"POST", "broken", "", 200, 1, failure},
		"and asks for a long wait": {"GET", "broken", "3600", 200, 1, failure},
		"and is too long to keep":  {"GET", "broken " + strings.Repeat("x", 2<<20), "", 200, 1, failure},
		"a 410":                    {"GET", "gone", "", 410, 1, failure},
		"a harmless 500":           {"GET", "fine", "", 500, 1, success},
		"a neutral 200":            {"GET", "busy", "", 200, 2, fusebox.Outcomes{Neutral: 1}},
		"no verdict on a 200":      {"GET", "hello", "", 200, 1, success},
		"no verdict on a 500":      {"GET", "hello", "", 500, 2, failure},
	} {
		t.Run(name, func(t *testing.T) {
			var sends atomic.Int32
			url := webtest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
				sends.Add(1)
				w.Header().Set("Retry-After", c.retryAfter)
				w.WriteHeader(c.status)
				io.WriteString(w, c.body)
			})
			box, client := classifying(t, fusebox.Policy{Retry: &fusebox.Retry{Attempts: 2}}, byBody)
			got := webtest.Do(client, c.method, url, nil).Want(t, c.status, "")
			if got.Text != c.body || sends.Load() != c.sends {
				t.Errorf("%d of %d bytes, after %d sends", len(got.Text), len(c.body), sends.Load())
			}
			webtest.WaitForOutcomes(t, box, "g", c.want)
		})
	}
}

func TestAResponseThatClassifyFailsDoesNotWinAHedgeRace(t *testing.T) {
	var sends atomic.Int32
	judged := make(chan struct{}, 2)
	url := webtest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if sends.Add(1) > 1 {
			io.WriteString(w, "broken")
			return
		}
		<-judged
		io.WriteString(w, "hello")
	})
	hedge := &fusebox.Hedge{After: 10 * time.Millisecond, Budget: 1}
	_, client := classifying(t, fusebox.Policy{Hedge: hedge}, func(res *http.Response) error {
		defer func() { judged <- struct{}{} }()
		return byBody(res)
	})
	webtest.Get(client, url).Want(t, 200, "hello")
}

func TestTheTimeoutEndsABodyThatClassifyWaitsFor(t *testing.T) {
	url := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	box, client := classifying(t, fusebox.Policy{Timeout: 100 * time.Millisecond}, byBody)
	if got := webtest.Get(client, url); !errors.Is(got.Err, fusebox.ErrTimeout) {
		t.Errorf("got %+v", got)
	}
	webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Timeout: 1})
}

func TestAPanicInClassifyFreesThePermitAndTheConnection(t *testing.T) {
	left := make(chan struct{})
	url := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.NewResponseController(w).Flush()
		<-r.Context().Done()
		close(left)
	})
	box, client := classifying(t, fusebox.Policy{}, func(*http.Response) error { panic("a bug") })
	defer func() {
		if recover() != "a bug" {
			t.Error("the panic was lost")
		}
		<-left
		webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Failure: 1})
	}()
	webtest.Get(client, url)
}
