package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func newBox(t *testing.T) *fusebox.Box {
	policy := fusebox.Policy{Breaker: &fusebox.Breaker{Consecutive: 1, OpenFor: time.Hour}}
	return webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"g": policy, "other": policy}})
}

// start starts an upstream in place of old, which may be nil, as a reload does.
func start(t *testing.T, box *fusebox.Box, settings section.Upstream, old *Upstream) *Upstream {
	u := New(t.Context(), Config{
		Upstream: settings, Name: "app", TLSConfig: &tls.Config{MinVersion: tls.VersionTLS12},
		Dial: new(net.Dialer).DialContext, Logger: slog.New(slog.DiscardHandler),
		Resolver: &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
			return nil, errors.New("no name server")
		}},
	}, old)
	u.Start(box, old)
	if old != nil {
		old.Stop(u)
	}
	t.Cleanup(func() { u.Stop(nil) })
	return u
}

// get sends a request to the replica at address, and returns the text of the response.
func get(t *testing.T, u *Upstream, address string, req Request, header http.Header) string {
	t.Helper()
	if req.Query == nil {
		req.Query = new(url.URL)
	}
	attempt, err := u.Attempt(address, req)
	webtest.Must(t, err)
	out := (&http.Request{Method: http.MethodGet, Host: "shop.example", Header: header}).WithContext(t.Context())
	attempt.Rewrite(out)
	res := webtest.Read(attempt.RoundTrip(out))
	webtest.Must(t, res.Err)
	return res.Text
}

// connection returns the client's address on the connection that a request to a server of [tellsConnection] takes.
func connection(t *testing.T, u *Upstream, address string, session *Session) string {
	t.Helper()
	return get(t, u, address, Request{Path: "/", Session: session}, http.Header{})
}

func tellsConnection(w http.ResponseWriter, r *http.Request) { io.WriteString(w, r.RemoteAddr) }

func addressOf(server string) string { return strings.TrimPrefix(server, "http://") }

func TestThePathGoesOutByteForByteBehindThePrefix(t *testing.T) {
	server := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, r.RequestURI) })
	for _, c := range []struct{ prefix, fixedPath, path, query, want string }{
		{"", "", "/a%2Fb/%7e", "q=%20+", "/a%2Fb/%7e?q=%20+"},
		{"/v1/", "", "/a", "", "/v1/a"},
		{"", "", "//a%2Fb", "", "//a%2Fb"},
		{"/v1", "/fixed", "/a", "q=1", "/v1/fixed?q=1"},
	} {
		u := start(t, newBox(t), section.Upstream{URL: server + c.prefix, Path: c.fixedPath}, nil)
		if got := get(t, u, "", Request{Path: c.path, Query: &url.URL{RawQuery: c.query}}, http.Header{}); got != c.want {
			t.Errorf("%+v: the server got %s", c, got)
		}
	}
}

func TestHeadersAreReplacedInEverySpellingAndOnlyInACopy(t *testing.T) {
	server := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host, " ", r.Header) })
	u := start(t, newBox(t), section.Upstream{
		URL: server, Host: "api.example", Forwarded: new(false),
		Headers: map[string]string{"x-api-key": "ours", "cookie": "", "user-agent": "test"},
	}, nil)
	header := http.Header{
		"Accept": {"*/*"}, "Cookie": {"a=b"}, "X-Api-Key": {"theirs"}, "X_api_key": {"theirs"},
		"X-Forwarded-For": {"192.0.2.1"}, "X_real_ip": {"192.0.2.1"},
	}
	before := fmt.Sprint(header)
	const want = "api.example map[Accept:[*/*] User-Agent:[test] X-Api-Key:[ours]]"
	if got := get(t, u, "", Request{Path: "/"}, header); got != want {
		t.Errorf("the server got %s, want %s", got, want)
	}
	if after := fmt.Sprint(header); after != before {
		t.Errorf("the next upstream would get %s", after)
	}
}

func TestAThirdPartyGetsOnlyTheCookieThatIsSetForIt(t *testing.T) {
	server := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header["Cookie"]) })
	for want, headers := range map[string]map[string]string{"[]": nil, "[ours=1]": {"cookie": "ours=1"}} {
		u := start(t, newBox(t), section.Upstream{URL: server, Forwarded: new(false), Headers: headers}, nil)
		if got := get(t, u, "", Request{Path: "/"}, http.Header{"Cookie": {"session=a"}}); got != want {
			t.Errorf("the server got %s, want %s", got, want)
		}
	}
}

func TestAReloadKeepsConnectionsUnlessTheirSettingsChange(t *testing.T) {
	box, server := newBox(t), webtest.Serve(t, tellsConnection)
	u := start(t, box, section.Upstream{URL: server}, nil)
	first := connection(t, u, "", nil)
	u = start(t, box, section.Upstream{URL: server, Host: "api.example"}, u)
	if connection(t, u, "", nil) != first {
		t.Error("a new Host header cost a connection")
	}
	u = start(t, box, section.Upstream{URL: server, IdleTimeout: time.Hour}, u)
	if connection(t, u, "", nil) == first {
		t.Error("a connection outlived its idle_timeout setting")
	}
}

func TestAPoolLastsThroughReloadsThatKeepItsGuard(t *testing.T) {
	box, urls := newBox(t), []string{webtest.Refusing(t)}
	wantPools := func(want string) {
		t.Helper()
		got := ""
		for _, p := range box.Status().Pools {
			got += fmt.Sprint(p.Guard, " ", p.Replicas[0].Breaker.State)
		}
		if got != want {
			t.Errorf("the pools are %q, want %q", got, want)
		}
	}
	u := start(t, box, section.Upstream{URLs: urls, Guard: "g"}, nil)
	_ = u.Pool.Do(t.Context(), func(context.Context, string) error { return io.ErrUnexpectedEOF })
	u = start(t, box, section.Upstream{URLs: urls, Guard: "g", Host: "api.example"}, u)
	wantPools("g open")
	u = start(t, box, section.Upstream{URLs: urls, Guard: "other"}, u)
	wantPools("other closed")
	start(t, box, section.Upstream{URL: urls[0], Guard: "other"}, u)
	wantPools("")
}

func TestARequestNeverGoesToAReplicaOfAnotherVersion(t *testing.T) {
	says := func(text string) string {
		return webtest.Serve(t, func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, text) })
	}
	box, oldServer, newServer := newBox(t), says("old"), says("new")
	old := start(t, box, section.Upstream{URLs: []string{oldServer}}, nil)
	start(t, box, section.Upstream{URLs: []string{newServer}}, old)
	if got := get(t, old, addressOf(newServer), Request{Path: "/"}, http.Header{}); got != "old" {
		t.Errorf("the old version's headers went to the %s server", got)
	}
}

func TestAnUpstreamWhoseNameHasNeverResolvedHasNoReplica(t *testing.T) {
	u := start(t, newBox(t), section.Upstream{URL: "http://app.test", Resolve: time.Hour, Health: "/"}, nil)
	if _, err := u.Attempt("", Request{}); !errors.Is(err, ErrNoReplica) {
		t.Errorf("an attempt gave %v", err)
	}
	if err := u.Check(t.Context(), ""); !errors.Is(err, ErrNoReplica) {
		t.Errorf("a health check gave %v", err)
	}
}

func TestASessionHasAConnectionOfItsOwnToOneReplica(t *testing.T) {
	a, b := webtest.Serve(t, tellsConnection), webtest.Serve(t, tellsConnection)
	u := start(t, newBox(t), section.Upstream{URLs: []string{a, b}}, nil)
	a, b = addressOf(a), addressOf(b)
	var session, other Session
	defer session.Close()
	defer other.Close()

	own := connection(t, u, a, &session)
	if connection(t, u, a, nil) == own || connection(t, u, a, &other) == own {
		t.Error("another client got the session's connection")
	}
	if connection(t, u, a, &session) != own || session.Address("app") != a {
		t.Error("the session lost its connection")
	}
	connection(t, u, b, &session)
	if session.Address("app") != b {
		t.Error("the session did not move to the replica that was picked")
	}
}

func TestOnlySomeSchemesAuthenticateAConnection(t *testing.T) {
	for value, want := range map[string]bool{
		"NTLM abc": true, " negotiate\tabc": true, "Kerberos": true, "Bearer NTLM": false, "NTLMx abc": false, "": false,
	} {
		if got := AuthenticatesConn(http.Header{"Authorization": {"Basic abc", value}}); got != want {
			t.Errorf("%q: got %t", value, got)
		}
	}
}

func TestAHealthCheckPassesBelow400AndOverGRPCOnlyWhenServing(t *testing.T) {
	const notServing = "\x00\x00\x00\x00\x02\x08\x02"
	for _, c := range []struct {
		path   string
		status int
		body   string
		passes bool
	}{
		{"/healthz", http.StatusOK, "", true},
		{"/healthz", http.StatusFound, "", true},
		{"/healthz", http.StatusBadRequest, "", false},
		{grpcHealthPath, http.StatusOK, grpcServing, true},
		{grpcHealthPath, http.StatusOK, notServing, false},
		{grpcHealthPath, http.StatusOK, "", false},
	} {
		server := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != c.path || r.Header.Get("X-Api-Key") != "ours" {
				t.Errorf("the check asked for %s, with %v", r.URL, r.Header)
			}
			w.WriteHeader(c.status)
			io.WriteString(w, c.body)
		})
		settings := section.Upstream{URL: server + "/v1", Health: c.path, Headers: map[string]string{"X-Api-Key": "ours"}}
		if err := start(t, newBox(t), settings, nil).Check(t.Context(), ""); (err == nil) != c.passes {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

// A slowServer reads the whole request, and responds after this long.
type slowServer time.Duration

func (d slowServer) RoundTrip(r *http.Request) (*http.Response, error) {
	io.Copy(io.Discard, r.Body)
	select {
	case <-time.After(time.Duration(d)):
		return &http.Response{Body: http.NoBody}, nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

func TestTheResponseTimeoutCountsTheServersTimeAndNotTheClients(t *testing.T) {
	for delay, want := range map[time.Duration]error{time.Second / 2: nil, 2 * time.Second: fusebox.ErrTimeout} {
		synctest.Test(t, func(t *testing.T) {
			body, client := io.Pipe()
			time.AfterFunc(time.Minute, func() { client.Close() })
			r := (&http.Request{Body: body}).WithContext(t.Context())
			if err := webtest.Read(roundTripWithin(slowServer(delay), r, time.Second)).Err; !errors.Is(err, want) {
				t.Errorf("a server that takes %s gave %v, want %v", delay, err, want)
			}
		})
	}
}
