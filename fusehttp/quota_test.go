package fusehttp_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

const tokens, estimate = 100_000, 4000

func metered(t *testing.T, settle string) *fusebox.Box {
	return limited(t, fusebox.Limit{Rate: fusebox.Rate{N: tokens, Per: 10_000 * time.Hour}, Cost: estimate, Settle: settle})
}

func wantSpent(t *testing.T, box *fusebox.Box, want int64) {
	t.Helper()
	webtest.Eventually(t, "the call has ended", func() bool { return webtest.Status(box, "g").InFlight == 0 })
	if d, err := box.Limiter("quota").Peek(t.Context(), ""); err != nil || d.Rate.N-d.Remaining != want {
		t.Errorf("%d permits are spent, want %d; %v", d.Rate.N-d.Remaining, want, err)
	}
}

// onEachSide runs a test with the guard in the middleware, and in the transport.
func onEachSide(t *testing.T, test func(t *testing.T, serve func(*fusebox.Box, http.HandlerFunc) (*http.Client, string))) {
	t.Run("middleware", func(t *testing.T) {
		test(t, func(box *fusebox.Box, handler http.HandlerFunc) (*http.Client, string) {
			return webtest.Client(t, true), webtest.Serve(t, wrap(box, nil, handler))
		})
	})
	t.Run("transport", func(t *testing.T) {
		test(t, func(box *fusebox.Box, handler http.HandlerFunc) (*http.Client, string) {
			return clientOf(t, box, webtest.Client(t, true)), webtest.Serve(t, handler)
		})
	})
}

// responds returns a handler with a body, and headers written "Name: value".
func responds(body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, line := range headers {
			name, value, _ := strings.Cut(line, ": ")
			w.Header().Add(name, value)
		}
		io.WriteString(w, body)
	}
}

func TestTheRealCostComesFromTheResponse(t *testing.T) {
	const usage, path = `{"usage":{"total_tokens":500}}`, "json.usage.total_tokens"
	onEachSide(t, func(t *testing.T, serve func(*fusebox.Box, http.HandlerFunc) (*http.Client, string)) {
		for _, c := range []struct {
			settle  string
			handler http.HandlerFunc
			spent   int64
		}{
			{"header.x-cost", responds("", "X-Cost: 9000"), 9000},
			{"header.X-Cost", responds("a", http.TrailerPrefix+"X-Cost: 2.5"), 3},
			{"header.X-Cost", responds("a", "X-Cost: -5", "X-Cost: NaN", "X-Cost: many"), estimate},
			{path, responds(usage), 500},
			{path, responds(`{"usage":null}`), estimate},
			{path, responds("data: {}\n\ndata: "+usage+"\n\ndata: [DONE]\n\n", "Content-Type: text/event-stream"), 500},
			{path, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Accept-Encoding") == "gzip" { // and not one in which the cost could not be read
					w.Header().Set("Content-Encoding", "gzip")
					zipped := gzip.NewWriter(w)
					defer zipped.Close()
					io.WriteString(zipped, usage)
				}
			}, 500},
		} {
			box := metered(t, c.settle)
			client, url := serve(box, c.handler)
			webtest.Get(client, url, "Accept-Encoding: br, gzip;q=0.5").Want(t, 200, "")
			wantSpent(t, box, c.spent)
		}
	})
}

func TestAStreamIsNotHeldBackAndHangingUpEarnsNoRefund(t *testing.T) {
	onEachSide(t, func(t *testing.T, serve func(*fusebox.Box, http.HandlerFunc) (*http.Client, string)) {
		for _, contentType := range []string{"text/event-stream", "application/x-ndjson"} {
			for soFar, spent := range map[int]int64{10: estimate, 5000: 5000} {
				text := fmt.Sprintf("{\"n\":%d}\n\n", soFar)
				if contentType == "text/event-stream" {
					text = "data: " + text
				}
				box, left := metered(t, "json.n"), make(chan struct{})
				client, url := serve(box, func(w http.ResponseWriter, r *http.Request) {
					responds(text, "Content-Type: "+contentType)(w, r)
					w.(http.Flusher).Flush()
					select {
					case <-r.Context().Done():
					case <-left: // the transport reads on, so the stream has to break off by itself
						panic(http.ErrAbortHandler)
					}
				})
				ctx, hangUp := context.WithCancel(t.Context())
				r, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
				res, err := client.Do(r)
				webtest.Must(t, err)
				_, err = io.ReadFull(res.Body, make([]byte, len(text)))
				hangUp()
				res.Body.Close()
				close(left)
				webtest.Must(t, err)
				wantSpent(t, box, spent)
			}
		}
	})
}

func TestABodyThatIsDecodedAndClosedBeforeItsEOFSettles(t *testing.T) {
	const text = `{"n":7}`
	base := roundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: &streamed{Reader: strings.NewReader(text)}}, nil
	})
	for _, read := range []int{len(text), len(text) - 1, 0} {
		box := metered(t, "json.n")
		res, err := clientOf(t, box, &http.Client{Transport: base}).Get("http://service.test")
		webtest.Must(t, err)
		res.Body.Read(make([]byte, read))
		res.Body.Close()
		wantSpent(t, box, 7)
	}
}

func TestOnlyTheListedStatusesKeepTheirCharge(t *testing.T) {
	onEachSide(t, func(t *testing.T, serve func(*fusebox.Box, http.HandlerFunc) (*http.Client, string)) {
		box, arrived := limited(t, fusebox.Limit{Rate: hourly(5), ChargeOn: []string{"401"}}), make(chan struct{})
		client, url := serve(box, func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/wrong":
				w.WriteHeader(http.StatusUnauthorized)
			case "/slow":
				close(arrived)
				<-r.Context().Done()
			}
		})
		webtest.Get(client, url+"/right").Want(t, 200, "")
		wantSpent(t, box, 0)
		webtest.Get(client, url+"/wrong").Want(t, 401, "")
		wantSpent(t, box, 1)

		ctx, hangUp := context.WithCancel(t.Context())
		go func() { <-arrived; hangUp() }()
		r, _ := http.NewRequestWithContext(ctx, http.MethodGet, url+"/slow", nil)
		webtest.Read(client.Do(r))
		wantSpent(t, box, 2)
	})
}

func TestOnlyATrustedProxyOrCodePicksTheTier(t *testing.T) {
	box := webtest.NewBox(t, fusebox.Rules{
		Limits: map[string]fusebox.Limit{
			"plans": {Rate: hourly(10), By: "ip", Tiers: &fusebox.Tiers{By: "header.X-Plan", Rates: map[string]fusebox.Rate{"pro": hourly(100)}}},
			"other": {Rate: hourly(1000), By: "header.x-plan"},
		},
		Guards: map[string]fusebox.Policy{"g": {Limits: []string{"plans", "other"}}},
	})
	h := wrap(box, &fusehttp.Options{
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
		Label: func(r *http.Request, name string) string {
			if name == "header.X-Plan" && r.URL.Path == "/staff" {
				return "pro"
			}
			return ""
		},
	}, hello)
	record(h, peer, "/", "X-Plan: pro").Want(t, 200, "", "X-RateLimit-Limit: 10")
	record(h, "10.0.0.1:1", "/", "X-Plan: pro").Want(t, 200, "", "X-RateLimit-Limit: 100")
	record(h, peer, "/staff").Want(t, 200, "", "X-RateLimit-Limit: 100")
}

func TestHostMethodAndRouteAreLabels(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /stock/{id}", hello)
	mux.HandleFunc("GET /orders", hello)
	limit := fusebox.Limit{Rate: hourly(1), By: "host, method, route", MissingKey: "refuse"}
	inside := http.NewServeMux()
	inner := wrap(limited(t, limit), nil, hello)
	inside.Handle("GET /stock/{id}", inner)
	inside.Handle("GET /orders", inner)
	for _, h := range []http.Handler{fusehttp.Middleware(limited(t, limit).Guard("g"), nil)(mux), inside} {
		record(h.ServeHTTP, peer, "http://shop.test/stock/1").Want(t, 200, "")
		record(h.ServeHTTP, peer, "http://SHOP.test.:443/stock/2").Want(t, 429, "")
		record(h.ServeHTTP, peer, "http://shop.test/orders").Want(t, 200, "")
		record(h.ServeHTTP, peer, "http://shop.test:8080/orders").Want(t, 200, "")
	}

	base := roundTripper(func(*http.Request) (*http.Response, error) { return &http.Response{StatusCode: http.StatusOK}, nil })
	client := clientOf(t, limited(t, fusebox.Limit{Rate: hourly(1), By: "host, method"}), &http.Client{Transport: base})
	for _, c := range []struct {
		method, url string
		passes      bool
	}{
		{"GET", "https://a.test", true}, {"GET", "https://A.test.:443/x", false}, {"GET", "http://a.test:443", true},
		{"PUT", "https://a.test", true}, {"GET", "http://[::1]", true}, {"GET", "http://[::1]:80", false},
	} {
		if err := webtest.Do(client, c.method, c.url, nil).Err; (err == nil) != c.passes {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestAMonthlyQuotaReportsItsOwnMonth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := wrap(limited(t, fusebox.Limit{Rate: fusebox.Rate{N: 9, Monthly: true}}), nil, hello)
		record(h, peer, "/").Want(t, 200, "", "X-RateLimit-Reset: 2678400", `RateLimit-Policy: "quota";q=9;w=2678400`)
		time.Sleep(59 * 24 * time.Hour) // 29 February 2000
		record(h, peer, "/").Want(t, 200, "", "X-RateLimit-Reset: 86400", `RateLimit-Policy: "quota";q=9;w=2505600`)
	})
}

func TestTheTighterQuotaWinsAndListsKeepBoth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ours = `RateLimit-Policy: "quota";q=100;w=3600|"app";q=5`
		for theirs, want := range map[string][]string{
			"0":   {"X-RateLimit-Remaining: 0", "X-RateLimit-Limit: 5", ours},
			"500": {"X-RateLimit-Remaining: 99", "X-RateLimit-Limit: 100", ours},
		} {
			app := responds("", "X-RateLimit-Remaining: "+theirs, "X-RateLimit-Limit: 5", `RateLimit-Policy: "app";q=5`)
			record(wrap(limited(t, fusebox.Limit{Rate: hourly(100)}), nil, app), peer, "/").Want(t, 200, "", want...)
		}
		nested := wrap(limited(t, fusebox.Limit{Rate: hourly(2)}), nil, wrap(limited(t, fusebox.Limit{Rate: hourly(100)}), nil, hello))
		record(nested, peer, "/").Want(t, 200, "", "X-RateLimit-Remaining: 1", `RateLimit-Policy: "quota";q=2;w=3600|"quota";q=100;w=3600`)
	})
}

func TestRetryAfterIsSentOnlyIfWaitingCanHelp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, limit := range []fusebox.Limit{{Rate: fusebox.Rate{Per: time.Second}}, {Rate: hourly(1), By: "header.X-Key", MissingKey: "refuse"}} {
			record(wrap(limited(t, limit), nil, hello), peer, "/").Want(t, 429, "will not help", "Retry-After: ")
		}
		box := limited(t, fusebox.Limit{Rate: hourly(1)})
		_, err := box.Override(t.Context(), fusebox.Override{
			Kind: fusebox.KindLimit, Name: "quota", Rate: fusebox.Rate{Per: time.Second}, Until: time.Now().Add(time.Hour), Reason: "abuse",
		})
		webtest.Must(t, err)
		record(wrap(box, nil, hello), peer, "/").Want(t, 429, "", "Retry-After: 3600")
	})
}

func TestAPreflightSpendsOnlyTheLimitsWhoseKeyItHas(t *testing.T) {
	passed := func(limit fusebox.Limit, headers http.Header) (n int) {
		h := wrap(limited(t, limit), nil, hello)
		for range 5 {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodOptions, "/", nil)
			r.Header = headers
			if h(w, r); w.Code == http.StatusOK {
				n++
			}
		}
		return n
	}
	preflight := http.Header{"Origin": {"https://shop.test"}, "Access-Control-Request-Method": {"POST"}}
	byKey := fusebox.Limit{Rate: hourly(3), By: "header.X-API-Key"}
	if keyed, plain, byIP := passed(byKey, preflight), passed(byKey, nil), passed(fusebox.Limit{Rate: hourly(3), By: "ip"}, preflight); keyed != 5 || plain != 3 || byIP != 3 {
		t.Errorf("%d preflights passed a limit by key, %d other requests, and %d preflights a limit by address", keyed, plain, byIP)
	}
}

func TestAHostFromCodeBeatsTheRequests(t *testing.T) {
	g := limited(t, fusebox.Limit{Rate: hourly(1), By: "host"}).Guard("g").By("host", "db-1")
	h := fusehttp.Middleware(g, nil)(http.HandlerFunc(hello)).ServeHTTP
	record(h, peer, "http://a.test/").Want(t, 200, "")
	record(h, peer, "http://b.test/").Want(t, 429, "")
}
