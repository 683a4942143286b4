package fusehttp_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/testkit/graphtest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func boxOf(t *testing.T, p fusebox.Policy) *fusebox.Box {
	t.Helper()
	return webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"g": p}})
}

func behind(t *testing.T, p fusebox.Policy, next http.HandlerFunc) http.HandlerFunc {
	t.Helper()
	return fusehttp.Middleware(boxOf(t, p).Guard("g"), nil)(next).ServeHTTP
}

// calling returns a handler that calls url under p with its request's baggage, and makes a bare 500 of any failure.
func calling(t *testing.T, network http.RoundTripper, p fusebox.Policy, url string) http.HandlerFunc {
	t.Helper()
	transport := fusehttp.Transport(boxOf(t, p).Guard("g"), &fusehttp.TransportOptions{Base: network})
	return func(w http.ResponseWriter, r *http.Request) {
		out, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, url, nil)
		out.Header["Baggage"] = r.Header["Baggage"]
		res, err := transport.RoundTrip(out)
		if err != nil {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		defer res.Body.Close()
		if res.StatusCode != http.StatusOK {
			w.WriteHeader(http.StatusInternalServerError)
		}
		_, _ = io.Copy(w, res.Body)
	}
}

func memberWith(p fusebox.Priority) string {
	return "fusebox=" + chain.Member{Priority: int(p), Began: time.Now()}.String()
}

func showChain(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "%s [%s]", fusebox.PriorityOf(r.Context()), r.Header.Get("Baggage"))
}

func inheriting() fusebox.Policy { return fusebox.Policy{InheritFrom: []string{graphtest.Inside}} }

func TestOnlyACallerInTheRangeIsBelieved(t *testing.T) {
	box := boxOf(t, fusebox.Policy{InheritFrom: []string{"10.0.0.0/8"}})
	handler := fusehttp.Middleware(box.Guard("g"), &fusehttp.Options{
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.9.9.9/32")},
		Priority:       func(*http.Request) fusebox.Priority { return fusebox.High },
	})(http.HandlerFunc(showChain))
	critical := memberWith(fusebox.Critical)
	for _, c := range []struct{ peer, forwardedFor, member, want string }{
		{"10.0.0.1", "", critical, "critical [" + critical + ",a=1]"},
		{"10.0.0.1", "", memberWith(fusebox.Low), "low [fusebox=1.0."},
		{"10.0.0.1", "", memberWith(fusebox.Normal), "high [fusebox=1.2."},
		{"10.0.0.1", "", "fusebox=1.3.1.1.0.0", "high [a=1]"},
		{"10.9.9.9", "10.0.0.1", critical, "critical"},
		{"10.9.9.9", "10.0.0.1, 203.0.113.9", critical, "high [a=1]"},
		{"203.0.113.9", "10.0.0.1", critical, "high [a=1]"},
	} {
		r, w := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		r.RemoteAddr = c.peer + ":1"
		r.Header = http.Header{"Baggage": {"a=1," + c.member}, "X-Forwarded-For": {c.forwardedFor}}
		handler.ServeHTTP(w, r)
		if !strings.HasPrefix(w.Body.String(), c.want) || r.Header.Get("Baggage") != "a=1,"+c.member {
			t.Errorf("%+v: the handler saw %s, and the server's own header is %q", c, w.Body, r.Header["Baggage"])
		}
	}
	if got := webtest.Status(box, "g").Baggage; got != (fusebox.BaggageStatus{Inherited: 4, Untrusted: 2}) {
		t.Errorf("the status has %+v", got)
	}
}

func TestAClientsMemberGetsNoFurtherThanTheFirstAdapter(t *testing.T) {
	network := new(graphtest.Memory)
	client := &http.Client{Transport: network}
	next := network.Serve(behind(t, inheriting(), showChain))
	plain := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, webtest.Get(client, next, "Baggage: "+r.Header.Get("Baggage")).Text)
	}
	for name, edge := range map[string]http.HandlerFunc{
		"middleware":             behind(t, fusebox.Policy{}, plain),
		"propagating middleware": behind(t, fusebox.Policy{Propagate: true}, plain),
		"transport":              calling(t, network, fusebox.Policy{}, next),
		"propagating transport":  calling(t, network, fusebox.Policy{Propagate: true}, next),
	} {
		got := webtest.Get(client, network.Serve(edge), "Baggage: a=1,"+memberWith(fusebox.Critical)).Want(t, 200, "a=1]").Text
		if !strings.HasPrefix(got, "normal") || strings.Contains(got, "fusebox") != strings.HasPrefix(name, "propagating") {
			t.Errorf("after the %s, the next service saw %s", name, got)
		}
	}
}

func TestAnInheritedMemberGoesOnThroughNestedMiddlewareAndAnyTransport(t *testing.T) {
	network := new(graphtest.Memory)
	app := calling(t, network, fusebox.Policy{}, network.Serve(behind(t, inheriting(), showChain)))
	member := memberWith(fusebox.Critical)
	for _, service := range []http.HandlerFunc{
		behind(t, inheriting(), behind(t, fusebox.Policy{}, app)),
		behind(t, fusebox.Policy{}, behind(t, inheriting(), app)),
		behind(t, fusebox.Policy{Propagate: true}, behind(t, inheriting(), app)),
	} {
		webtest.Get(&http.Client{Transport: network}, network.Serve(service), "Baggage: "+member).Want(t, 200, "critical ["+member+"]")
	}
}

// failing serves a service that fails so many times, and counts its calls.
func failing(network *graphtest.Memory, times int) (url string, calls *int) {
	calls = new(int)
	return network.Serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		*calls++
		if *calls <= times {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})), calls
}

func TestAnErrorThatHasHadItsRetriesIsNotRetriedAgainWithoutAnyKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := new(graphtest.Memory)
		url, calls := failing(network, 100)
		for range 3 {
			url = network.Serve(behind(t, fusebox.Policy{}, calling(t, network, fusebox.Policy{Retry: &fusebox.Retry{}}, url)))
		}
		webtest.Get(&http.Client{Transport: network}, url).Want(t, 500, "", "Fusebox-Retried: true", "Fusebox-Reason: ")
		if *calls != 3 {
			t.Errorf("%d calls", *calls)
		}
	})
}

func TestNothingBelowARetryIsRetriedThoughTheMarkOnTheErrorIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := new(graphtest.Memory)
		retrying := fusebox.Policy{Retry: &fusebox.Retry{}, Propagate: true}
		url, calls := failing(network, 100)
		url = network.Serve(behind(t, inheriting(), calling(t, network, retrying, url)))
		client := &http.Client{Transport: network}
		foreign := network.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(webtest.Get(client, url, "Baggage: "+r.Header.Get("Baggage")).StatusCode)
		}))
		webtest.Get(client, network.Serve(calling(t, network, retrying, foreign))).Want(t, 500, "")
		if *calls != 3+1+1 {
			t.Errorf("%d calls", *calls)
		}
	})
}

func TestARetryThatHelpedLeavesNoMarkOnALaterError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := new(graphtest.Memory)
		url, _ := failing(network, 1)
		call := calling(t, network, fusebox.Policy{Retry: &fusebox.Retry{}}, url)
		url = network.Serve(behind(t, fusebox.Policy{}, func(w http.ResponseWriter, r *http.Request) {
			call(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusInternalServerError)
		}))
		webtest.Get(&http.Client{Transport: network}, url).Want(t, 500, "", "Fusebox-Retried: ")
	})
}

func TestAnErrorAfterACallWasShedOpensNoBreakerAbove(t *testing.T) {
	full := boxOf(t, fusebox.Policy{Bulkhead: &fusebox.Bulkhead{Max: 1}}).Guard("g")
	permit, err := full.Acquire(t.Context())
	webtest.Must(t, err)
	defer permit.Done(nil)

	network := new(graphtest.Memory)
	brittle := fusebox.Policy{Breaker: &fusebox.Breaker{Consecutive: 2}}
	url := network.Serve(behind(t, brittle, func(w http.ResponseWriter, r *http.Request) {
		if r.Header["Baggage"] == nil && full.Do(r.Context(), func(context.Context) error { return nil }) != nil {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	for range 2 {
		url = network.Serve(behind(t, brittle, calling(t, network, brittle, url)))
	}
	client := &http.Client{Transport: network}
	for range 10 {
		webtest.Get(client, url).Want(t, 500, "", "Fusebox-Reason: full")
	}
	webtest.Get(client, url, "Baggage: cached=1").Want(t, 200, "", "Fusebox-Reason: ")
}

func TestRefuseSaysShedOfAnErrorAfterACallWasShed(t *testing.T) {
	network := new(graphtest.Memory)
	below := network.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fusehttp.Refuse(w, r, fusebox.ErrFull)
	}))
	transport := fusehttp.Transport(boxOf(t, fusebox.Policy{}).Guard("g"), &fusehttp.TransportOptions{Base: network})
	brittle := fusebox.Policy{Breaker: &fusebox.Breaker{Consecutive: 2}}
	url := network.Serve(behind(t, brittle, func(w http.ResponseWriter, r *http.Request) {
		out, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, below, nil)
		res, err := transport.RoundTrip(out)
		webtest.Must(t, err)
		defer res.Body.Close()
		fusehttp.Refuse(w, r, fmt.Errorf("stock: %s", res.Status))
	}))
	for range 5 {
		webtest.Get(&http.Client{Transport: network}, url).Want(t, 502, "", "Fusebox-Reason: full")
	}
}

func TestAnotherGuardAroundATransportDoesNotMultiplyRetriesInARequest(t *testing.T) {
	retrying := fusebox.Policy{Retry: &fusebox.Retry{Budget: fusebox.NoBudget}}
	timed := fusebox.Policy{Retry: retrying.Retry, Timeout: time.Minute}
	for name, c := range map[string]struct {
		outer, transport, below fusebox.Policy
	}{
		"the transport retries":           {outer: retrying, transport: retrying},
		"the service below retries":       {outer: retrying, below: retrying},
		"with a timeout":                  {outer: timed, transport: retrying},
		"nothing but the outer one tries": {outer: retrying},
	} {
		synctest.Test(t, func(t *testing.T) {
			network := new(graphtest.Memory)
			url, calls := failing(network, 100)
			call := calling(t, network, c.transport, network.Serve(behind(t, fusebox.Policy{}, calling(t, network, c.below, url))))
			outer := boxOf(t, c.outer).Guard("g").Idempotent()
			for i := range 3 {
				*calls = 0
				_ = outer.Do(fusebox.WithRequest(t.Context()), func(ctx context.Context) error {
					call(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
					return io.ErrUnexpectedEOF
				})
				if *calls != 3 {
					t.Errorf("%s: request %d made %d calls", name, i, *calls)
				}
			}
		})
	}
}

func TestALimitLeavesSheddingToAServiceThatIsToldTheRank(t *testing.T) {
	auto := &fusebox.Bulkhead{Max: fusebox.Auto}
	for name, c := range map[string]struct {
		server, client fusebox.Policy
		closes         bool
	}{
		"it is not told":           {client: fusebox.Policy{Bulkhead: auto}, closes: true},
		"the client's guard tells": {client: fusebox.Policy{Bulkhead: auto, Propagate: true}},
		"the server's guard tells": {server: fusebox.Policy{Propagate: true}, client: fusebox.Policy{Bulkhead: auto}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const workers, times, sent, latency = 5, 3, 3000, 20 * time.Millisecond
				network := new(graphtest.Memory)
				var arrived atomic.Int64
				below := behind(t, fusebox.Policy{Bulkhead: &fusebox.Bulkhead{Max: workers}}, func(http.ResponseWriter, *http.Request) {
					time.Sleep(latency)
				})
				url := network.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					arrived.Add(1)
					below(w, r)
				}))
				url = network.Serve(behind(t, c.server, calling(t, network, c.client, url)))
				var load sync.WaitGroup
				for range sent {
					load.Go(func() { webtest.Get(&http.Client{Transport: network}, url) })
					time.Sleep(latency / workers / times)
				}
				load.Wait()
				if closed := arrived.Load() < sent; closed != c.closes {
					t.Errorf("%d of %d calls arrived", arrived.Load(), sent)
				}
			})
		})
	}
}
