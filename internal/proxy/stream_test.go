package proxy

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// beforeTwoApps starts a proxy in memory, for fake time. Its rules may use the guards and the route that are given,
// whose upstreams first and second have the guards of those names.
func beforeTwoApps(t *testing.T, guards, route string, first, second http.HandlerFunc) running {
	t.Helper()
	network := new(webtest.Network)
	network.Serve(t, "127.0.0.1:9001", first)
	network.Serve(t, "127.0.0.1:9002", second)
	file := parse(t, `
		limits: {once: {rate: 1/h}}
		guards: {second: {}, %s}
		proxy:
			upstreams:
				first: {url: "http://127.0.0.1:9001", guard: first}
				second: {url: "http://127.0.0.1:9002", guard: second}
			routes: [{match: /, %s}]`, guards, route)
	return serveInMemory(t, network, file)
}

// serveInMemory runs a proxy on the network, at 127.0.0.1:8080.
func serveInMemory(t *testing.T, network *webtest.Network, file config.File) running {
	t.Helper()
	opts := Options{Logger: slog.New(slog.DiscardHandler), dial: network.DialFrom("127.0.0.1")}
	p, err := New(webtest.NewBox(t, file.Rules), *file.Proxy, opts)
	webtest.Must(t, err)
	listener, ended := network.Listen("127.0.0.1:8080"), make(chan error)
	go func() { ended <- p.Serve(t.Context(), listener) }()
	t.Cleanup(func() { webtest.Must(t, <-ended) })
	return running{Proxy: p, t: t, url: "http://127.0.0.1:8080", client: network.Client(t, "192.0.2.1")}
}

// streams sends a header, and then a part each second. The part "hang" waits for ever, and "cut" breaks off.
func streams(contentType string, parts ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", contentType)
		for _, part := range parts {
			w.(http.Flusher).Flush()
			select {
			case <-time.After(time.Second):
			case <-r.Context().Done():
			}
			switch part {
			case "hang":
				<-r.Context().Done()
			case "cut":
				panic(http.ErrAbortHandler)
			default:
				io.WriteString(w, part)
			}
		}
	}
}

const (
	eventStream = "text/event-stream"
	anEvent     = "data: a\n\n"
	errorEvent  = "data: {\"error\": {\"message\": \"busy\"}}\n\n"
	badRequest  = "data: {\"error\": {\"message\": \"too long\", \"code\": 400}}\n\n"
	heartbeat   = ":\n"
)

func TestAStreamIsJudgedByBothGuards(t *testing.T) {
	success, failure, timeout := fusebox.Outcomes{Success: 1}, fusebox.Outcomes{Failure: 1}, fusebox.Outcomes{Timeout: 1}
	const timed, idle = "{timeout: 500ms}", "{timeout: 500ms, stream_idle: 2500ms}"
	for name, c := range map[string]struct {
		method, policy string
		app            http.HandlerFunc
		status         int
		cut            bool
		want           fusebox.Outcomes
	}{
		"whole":               {"POST", timed, streams(eventStream, anEvent, anEvent), 200, false, success},
		"JSON lines":          {"POST", timed, streams("application/x-ndjson", "{}\n", "{}\n"), 200, false, success},
		"a GET's JSON lines":  {"GET", timed, streams("application/jsonl", "{}\n", "{}\n"), 200, false, success},
		"broken off":          {"POST", timed, streams(eventStream, anEvent, "cut"), 200, true, failure},
		"empty":               {"POST", timed, streams(eventStream, heartbeat), 200, false, failure},
		"without a body":      {"POST", timed, streams(eventStream), 200, false, failure},
		"only an error":       {"POST", timed, streams(eventStream, errorEvent), 200, false, failure},
		"a bad request":       {"POST", timed, streams(eventStream, badRequest), 200, false, success},
		"no rows":             {"POST", timed, streams("application/x-ndjson"), 200, false, success},
		"held, a bad request": {"POST", idle, streams(eventStream, badRequest), 200, false, success},
		"held, no rows":       {"POST", idle, streams("application/x-ndjson"), 200, false, success},
		"a feed that is cut":  {"GET", timed, streams(eventStream, "cut"), 200, true, success},
		"never idle":          {"POST", idle, streams(eventStream, "", anEvent, "", anEvent, "", anEvent), 200, false, success},
		"kept alive":          {"POST", idle, streams(eventStream, heartbeat, heartbeat, heartbeat, heartbeat, anEvent), 200, false, success},
		"silent at first":     {"POST", idle, streams(eventStream, "hang"), 504, false, timeout},
		"silent later":        {"POST", idle, streams(eventStream, anEvent, "hang"), 200, true, timeout},
		"a silent feed":       {"GET", idle, streams(eventStream, anEvent, "hang"), 200, true, timeout},
		"held and empty":      {"POST", idle, streams(eventStream, heartbeat), 502, false, failure},
		"held and an error":   {"POST", idle, streams(eventStream, errorEvent), 200, false, failure},
		"held, an empty feed": {"GET", idle, streams(eventStream, heartbeat), 200, false, success},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				guards := fmt.Sprintf("front: %[1]s, first: %[1]s", c.policy)
				p := beforeTwoApps(t, guards, "guard: front, to: [first]", c.app, nil)
				if got := p.send(c.method, "/", ""); got.StatusCode != c.status || (got.Err != nil) != c.cut {
					t.Errorf("got %d %q, %v", got.StatusCode, got.Text, got.Err)
				}
				webtest.WaitForOutcomes(t, p.box, "front", c.want)
				webtest.WaitForOutcomes(t, p.box, "first", c.want)
				synctest.Wait()
				if got := p.box.Status().Requests; got.Outcomes.Success != c.want.Success {
					t.Errorf("the requests are counted as %+v", got)
				}
			})
		})
	}
}

func TestAStreamThatFailsBeforeItsFirstEventCanBeReplaced(t *testing.T) {
	for _, part := range []string{"hang", "cut", errorEvent, heartbeat} {
		for _, guards := range []string{"front: {}, first: {stream_idle: 2s}", "front: {stream_idle: 2s}, first: {}"} {
			for keys, want := range map[string]string{"": "sorry", ", idempotent: true": anEvent} {
				synctest.Test(t, func(t *testing.T) {
					route := "guard: front, to: [first, second], fallback: [{status: 200, body: sorry}]" + keys
					p := beforeTwoApps(t, guards, route, streams(eventStream, part), streams(eventStream, anEvent))
					if got := p.send("POST", "/", "hello").Want(t, 200, ""); got.Text != want {
						t.Errorf("after %q under %s%s: got %q", part, guards, keys, got.Text)
					}
				})
			}
		}
	}
}

func TestAClientsClaimToBeAnRPCLiftsNoTimeout(t *testing.T) {
	const connect, end = "application/connect+json", "\x02\x00\x00\x00\x02{}"
	app := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/shop.Orders/Watch" || r.Header.Get("X-Hang") != "" {
			hangs(w, r)
			return
		}
		quiet, _ := time.ParseDuration(r.Header.Get("X-Quiet"))
		time.Sleep(quiet)
		streams(connect, end)(w, r)
	}
	synctest.Test(t, func(t *testing.T) {
		p := beforeTwoApps(t, "first: {timeout: 1s}", "to: [first]", app, nil)
		for _, path := range []string{"/", "/shop.Orders/Pay"} {
			p.send("POST", path, "{}", "Content-Type: "+connect).Want(t, 504, "", "Fusebox-Reason: timeout")
		}
		p.send("POST", "/shop.Orders/Watch", "{}", "Content-Type: "+connect).Want(t, 200, end)
		p.send("POST", "/shop.Orders/Watch", "{}", "Content-Type: "+connect, "X-Quiet: 1h").Want(t, 200, end)
	})
	synctest.Test(t, func(t *testing.T) {
		p := beforeTwoApps(t, "first: {timeout: 1s, stream_idle: 1m}", "to: [first]", app, nil)
		p.send("POST", "/shop.Orders/Watch", "{}", "Content-Type: "+connect, "X-Quiet: 50s").Want(t, 200, end)
		p.send("POST", "/shop.Orders/Watch", "{}", "Content-Type: "+connect, "X-Hang: 1").Want(t, 200, "deadline_exceeded")
		webtest.WaitForOutcomes(t, p.box, "first", fusebox.Outcomes{Success: 1, Timeout: 1})
	})
}

func TestAnOrdinaryAppOnHTTP2IsTimedWhateverItsClientClaims(t *testing.T) {
	t.Parallel()
	p := inFront(t, Options{}, "{timeout: 50ms}", h2c(webtest.Serve(t, hangs)))
	p.client = webtest.Client(t, true)
	p.send("POST", "/api/orders", "{}", "Content-Type: application/grpc").Want(t, 200, "", "Grpc-Status: 4")
}

func TestFailoverOnLimitedTakesAnyRequestToTheNextUpstreamAtOnce(t *testing.T) {
	const route = "to: [first, second], failover_on_limited: true"
	var asked atomic.Int64
	tooMany := func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		io.Copy(io.Discard, r.Body)
		w.Header().Set("Retry-After-Ms", "30000")
		http.Error(w, "slow down", http.StatusTooManyRequests)
	}
	for _, method := range []string{"POST", "PUT"} {
		synctest.Test(t, func(t *testing.T) {
			asked.Store(0)
			began := time.Now()
			p := beforeTwoApps(t, "first: {obey_retry_after: 1m, retry: {}}", route, tooMany, replies("second "))
			for range 3 {
				p.send(method, "/", "order").Want(t, 200, "second order")
			}
			if asked.Load() != 1 || time.Since(began) > 0 {
				t.Errorf("the first was asked %d times, and it took %v", asked.Load(), time.Since(began))
			}
		})
	}
	synctest.Test(t, func(t *testing.T) {
		p := beforeTwoApps(t, "first: {limits: [once]}", route, replies("first "), replies("second "))
		p.send("POST", "/", "order").Want(t, 200, "first order")
		p.send("POST", "/", "order").Want(t, 200, "second order")
	})
	for _, c := range []struct {
		route         string
		first, second http.HandlerFunc
		status        int
		body          string
	}{
		{"to: [first, second]", tooMany, replies("second"), 429, "order"},
		{route, tooMany, tooMany, 429, "order"},
		{route, fails, replies("second"), 500, "order"},
		{route, tooMany, replies("second"), 429, strings.Repeat("x", 2<<20)},
	} {
		synctest.Test(t, func(t *testing.T) {
			beforeTwoApps(t, "first: {}", c.route, c.first, c.second).send("POST", "/", c.body).Want(t, c.status, "")
		})
	}
}
