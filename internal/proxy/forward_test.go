package proxy

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// mirror responds with the request's target, and with its headers under the prefix Got-.
func mirror(w http.ResponseWriter, r *http.Request) {
	for name, values := range r.Header {
		w.Header()["Got-"+name] = values
	}
	w.Header().Set("Got-Host", r.Host)
	fmt.Fprintf(w, "<%s>", r.RequestURI)
}

func TestTheTargetGoesOnAsSentButForDotSegments(t *testing.T) {
	url := webtest.Serve(t, mirror)
	for _, upstream := range []string{url, h2c(url)} {
		p := inFront(t, Options{}, "{}", upstream)
		for sent, want := range map[string]string{
			"/A//b%2fc;x/%41{|}/?q=a;b&%zz": "", "//a/%2F/b": "", "/a?": "",
			"/a/../b/%2e/c": "/b/c", "http://shop.example/x?y": "/x?y", "http://shop.example": "/",
		} {
			if want == "" {
				want = sent
			}
			p.raw("GET "+sent+" HTTP/1.1\nHost: a\n\n").ReadResponse().Want(t, 200, "<"+want+">")
		}
		p.raw("GET /pay#x HTTP/1.1\nHost: a\n\n").ReadResponse().Want(t, 400, "not escaped")
		p.raw("CONNECT shop.example:443 HTTP/1.1\nHost: a\n\n").ReadResponse().Want(t, 404, "No route")
	}
}

func TestAnUpstreamCanHaveAPrefixAndAHostOfItsOwn(t *testing.T) {
	p := start(t, Options{}, `
		proxy:
			upstreams: {app: {url: "%s/v1/", host: api.example}}
			routes: [{match: GET /a/, to: [app]}]`, webtest.Serve(t, mirror))
	p.raw("GET /../a/b HTTP/1.1\nHost: shop\n\n").ReadResponse().Want(t, 200, "</v1/a/b>", "Got-Host: api.example", "Got-X-Forwarded-Host: shop")
	p.get("/b").Want(t, 404, "No route", "Fusebox-Reason: ")
}

func TestForwardingHeadersAreBelievedOnlyFromTrustedProxies(t *testing.T) {
	const rules = `
		proxy:
			trusted_proxies: [%s]
			upstreams: {app: {url: %q}}
			routes: [{match: /, to: [app]}]`
	const request = `GET / HTTP/1.1
Host: shop
X-Forwarded-For: 198.51.100.1
X-Forwarded-For: 192.0.2.1
X-Forwarded-Proto: https
X_Forwarded_For: 198.51.100.2
X-Real-IP: 198.51.100.3
Forwarded: for=192.0.2.1
Connection: X-Hop, X-Forwarded-For, Upgrade
Upgrade: h2c
X-Hop: 1
Proxy-Authorization: secret

`
	url := webtest.Serve(t, mirror)
	p := start(t, Options{}, rules, "", url)
	p.raw(request).ReadResponse().Want(t, 200, "", "Got-Host: shop", "Got-X-Forwarded-For: 127.0.0.1", "Got-X-Real-Ip: 127.0.0.1",
		"Got-X-Forwarded-Proto: http", "Got-X-Forwarded-Host: shop", "Got-Forwarded: ", "Got-X_forwarded_for: ",
		"Got-X-Hop: ", "Got-Upgrade: ", "Got-Proxy-Authorization: ", "Got-User-Agent: ", "Got-Accept-Encoding: ")
	webtest.Must(t, p.reload(rules, "127.0.0.1", url))
	p.raw(request).ReadResponse().Want(t, 200, "", "Got-X-Forwarded-For: 198.51.100.1, 192.0.2.1, 127.0.0.1", "Got-X-Real-Ip: 192.0.2.1",
		"Got-X-Forwarded-Proto: https", "Got-Forwarded: for=192.0.2.1")
}

func TestNoSpellingGetsRoundALimitAndEveryResponseHasTheQuota(t *testing.T) {
	p := start(t, Options{}, `
		limits:
			hot: {rate: 2/h, by: path.id}
			client: {rate: 1/h, by: ip}
		guards: {stock: {limits: [hot]}, dead: {limits: [client]}}
		proxy:
			upstreams: {app: {url: %q}, dead: {url: %q, guard: dead}}
			routes:
				- {match: "/stock/{id}", guard: stock, to: [app]}
				- {match: /dead, to: [dead]}
				- {match: /, to: [app]}`, webtest.Serve(t, replies("app")), webtest.Refusing(t))
	p.get("/stock/a").Want(t, 200, "app", "X-RateLimit-Remaining: 1")
	p.get("/stock/A/").Want(t, 200, "app", "X-RateLimit-Remaining: 0")
	for _, path := range []string{"/STOCK/a", "//stock/%61;x", "/x/../stock/a", "/stock%2Fa"} {
		p.get(path).Want(t, 429, `"rule":"hot"`, "Fusebox-Reason: limited", "X-RateLimit-Remaining: 0", "X-RateLimit-Limit: 2")
	}
	p.get("/stock/b").Want(t, 200, "app")
	p.get("/").Want(t, 200, "app", "X-RateLimit-Limit: ")
	p.get("/dead", "X-Forwarded-For: 192.0.2.1").Want(t, 502, "", "X-RateLimit-Remaining: 0")
	p.get("/dead", "X-Forwarded-For: 192.0.2.2").Want(t, 429, "", "X-RateLimit-Limit: 1")
}

func TestResponsesOfEveryShapeComeThrough(t *testing.T) {
	everyProtocol(t, func(t *testing.T, client *http.Client, upstream func(string) string) {
		p := inFront(t, Options{}, "{timeout: 1m}", upstream(webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Content-Type"] = nil
			w.Header()["Set-Cookie"] = []string{"a=1", "b=2"}
			w.Header().Set("Content-Length", r.FormValue("size"))
			status, _ := strconv.Atoi(r.FormValue("status"))
			size, _ := strconv.Atoi(r.FormValue("size"))
			w.WriteHeader(status)
			io.WriteString(w, strings.Repeat("x", size))
		})))
		var calls int64
		for _, c := range []struct {
			method             string
			status, size, body int
		}{
			{"GET", 200, 0, 0}, {"GET", 200, 1, 1}, {"GET", 200, 32767, 32767}, {"GET", 200, 32768, 32768}, {"GET", 404, 100000, 100000},
			{"HEAD", 200, 7, 0}, {"HEAD", 200, 100000, 0}, {"GET", 204, 0, 0}, {"GET", 304, 7, 0}, {"GET", 501, 7, 7},
		} {
			calls++
			a := webtest.Do(client, c.method, fmt.Sprintf("%s/?status=%d&size=%d", p.url, c.status, c.size), nil)
			a.Want(t, c.status, "", "Set-Cookie: a=1|b=2", "Content-Type: ", "Fusebox-Reason: ")
			if len(a.Text) != c.body || c.status == 200 && a.ContentLength != int64(c.size) {
				t.Errorf("%+v: %d bytes of %d", c, len(a.Text), a.ContentLength)
			}
		}
		p.waitForOutcomes(fusebox.Outcomes{Success: calls})
	})
}

func TestTrailersGoBothWays(t *testing.T) {
	everyProtocol(t, func(t *testing.T, client *http.Client, upstream func(string) string) {
		p := inFront(t, Options{}, "{}", upstream(webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "X-Sum")
			replies(r.Header.Get("Te"))(w, r)
			w.Header().Set("X-Sum", r.Trailer.Get("X-Sum"))
			w.Header().Set(http.TrailerPrefix+"X-Late", "8")
		})))
		r, _ := http.NewRequest(http.MethodPost, p.url, bufio.NewReader(strings.NewReader(" body")))
		r.Header.Set("Te", "trailers")
		r.Trailer = http.Header{"X-Sum": {"7"}}
		if a := webtest.Read(client.Do(r)).Want(t, 200, "trailers body"); a.Trailer.Get("X-Sum") != "7" || a.Trailer.Get("X-Late") != "8" {
			t.Errorf("trailers %v", a.Trailer)
		}
	})
}

func TestInformationalResponsesComeThrough(t *testing.T) {
	p := inFront(t, Options{}, "{}", webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Link", "</a.css>")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Del("Link")
		w.Write(body)
	}))
	conn := p.raw("PUT / HTTP/1.1\nHost: a\nContent-Length: 2\nExpect: 100-continue\n\n")
	conn.ReadResponse().Want(t, 100, "")
	conn.Send("ab").ReadResponse().Want(t, 103, "", "Link: </a.css>")
	conn.ReadResponse().Want(t, 200, "ab", "Link: ")
	conn.Send("GET / HTTP/1.1\nHost: a\n\n").ReadResponse().Want(t, 103, "")
}

func TestAStreamFlowsBothWaysAndOutlivesTimeoutAndStallLimit(t *testing.T) {
	everyProtocol(t, func(t *testing.T, client *http.Client, upstream func(string) string) {
		p := inFront(t, Options{stall: brief}, "{timeout: 500ms, bulkhead: {max: 1}}", upstream(webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			control.EnableFullDuplex()
			w.Header().Set("Content-Type", "Text/Event-Stream; charset=utf-8")
			for lines := bufio.NewScanner(r.Body); control.Flush() == nil && lines.Scan(); {
				fmt.Fprintln(w, "data:", lines.Text())
			}
		})))
		body, say := io.Pipe()
		defer say.Close()
		go fmt.Fprintln(say, "first")
		res, err := client.Post(p.url, "text/plain", body)
		webtest.Must(t, err)
		events := bufio.NewReader(res.Body)
		first, _ := events.ReadString('\n')
		time.Sleep(2 * brief)
		p.get("/").Want(t, 503, "", "Fusebox-Reason: full")
		fmt.Fprintln(say, "second")
		if second, err := events.ReadString('\n'); first+second != "data: first\ndata: second\n" {
			t.Errorf("got %q and %q, %v", first, second, err)
		}
		say.Close()
		webtest.Read(res, nil).Want(t, 200, "")
		webtest.WaitForOutcomes(t, p.box, "app", fusebox.Outcomes{Success: 1})
	})
}

func echoSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer conn.CloseNow()
	for kind, message, err := conn.Read(r.Context()); err == nil; kind, message, err = conn.Read(r.Context()) {
		conn.Write(r.Context(), kind, message)
	}
}

func (p running) socket() *websocket.Conn {
	p.t.Helper()
	conn, _, err := websocket.Dial(p.t.Context(), p.url, &websocket.DialOptions{HTTPClient: p.client})
	webtest.Must(p.t, err)
	p.t.Cleanup(func() { conn.CloseNow() })
	return conn
}

func ping(t *testing.T, conn *websocket.Conn) {
	t.Helper()
	webtest.Must(t, conn.Write(t.Context(), websocket.MessageText, []byte("ping")))
	if _, message, err := conn.Read(t.Context()); string(message) != "ping" {
		t.Fatalf("got %q, %v", message, err)
	}
}

func TestAWebSocketOutlivesTheTimeoutAndAReload(t *testing.T) {
	t.Parallel()
	p := inFront(t, Options{stall: brief}, "{timeout: 500ms, bulkhead: {max: 1}}", h2c(webtest.Serve(t, echoSocket)))
	conn := p.socket()
	webtest.Must(t, p.reload(`
		guards: {front: {}, app: {}}
		proxy:
			upstreams: {app: {url: %q}}
			routes: [{match: /, to: [app]}]`, webtest.Refusing(t)))
	time.Sleep(2 * brief)
	ping(t, conn)
	conn.CloseNow()
	p.waitForOutcomes(fusebox.Outcomes{Success: 1})
}

func TestAnUnrequestedUpgradeIsAFailure(t *testing.T) {
	p := inFront(t, Options{}, "{}", webtest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Connection"], w.Header()["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
		w.WriteHeader(http.StatusSwitchingProtocols)
	}))
	p.get("/").Want(t, 502, "")
	p.waitForOutcomes(fusebox.Outcomes{Failure: 1})
}

func TestAGibibyteGoesEachWayInFlatMemory(t *testing.T) {
	const size, flat = 1 << 30, 64 << 20
	p := inFront(t, Options{}, "{retry: {}}", webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		io.CopyN(w, webtest.Zeros{}, n)
	}))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r, _ := http.NewRequest(http.MethodPut, p.url, io.LimitReader(webtest.Zeros{}, size))
	res, err := p.client.Do(r)
	webtest.Must(t, err)
	defer res.Body.Close()
	n, err := io.Copy(io.Discard, res.Body)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; n != size || err != nil || allocated > flat {
		t.Errorf("%d bytes came back, error %v, %d bytes allocated", n, err, allocated)
	}
}

func TestTheAccessLogHasTheOutcomeAndEveryLabel(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.jsonl")
	log, err := accesslog.Open(path, nil)
	webtest.Must(t, err)
	p := start(t, Options{AccessLog: log}, `
		limits:
			key: {rate: 1/h, by: header.X-Key}
			elsewhere: {rate: 1/h, by: query.user}
		guards: {front: {limits: [key]}}
		proxy:
			upstreams: {app: {url: %q}}
			routes: [{match: /a/, guard: front, to: [app]}]`, webtest.Serve(t, replies("")))
	for _, path := range []string{"/a/%41?user=secret", "/a/", "/b"} {
		p.get(path, "X-Key: secret")
	}
	p.client.CloseIdleConnections()
	p.stop()
	webtest.Must(t, log.Close())
	data, err := os.ReadFile(path)
	webtest.Must(t, err)
	for _, want := range []string{
		`"path":"/a/%41","route":"/a/","status":200,"outcome":"passed","upstream":"app"`,
		fmt.Sprintf(`"labels":{"header.X-Key":"%s","query.user":"%[1]s"}`, fingerprint.Of("secret")),
		`"status":429,"outcome":"limited","guard":"front","rule":"key"`,
		`"path":"/b","status":404`,
	} {
		if !strings.Contains(string(data), want) || strings.Contains(string(data), "secret") {
			t.Errorf("want %s and no secret in\n%s", want, data)
		}
	}
}

func TestTheAccessLogHasTheReplicaAttemptsCostAndDryRuns(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.jsonl")
	log, err := accesslog.Open(path, nil)
	webtest.Must(t, err)
	statuses := make(chan int, 2)
	statuses <- http.StatusServiceUnavailable
	statuses <- http.StatusOK
	replica := webtest.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Cost", "7")
		w.WriteHeader(<-statuses)
	}))
	p := start(t, Options{AccessLog: log}, `
		limits:
			tokens: {rate: 100/h, settle: header.X-Cost}
			trial: {rate: 0/s, dry_run: true}
		guards: {front: {limits: [tokens, trial]}, app: {retry: {attempts: 2, backoff: 0s}}}
		proxy:
			upstreams: {app: {urls: [%q], guard: app}}
			routes: [{match: /, guard: front, to: [app]}]`, replica)
	p.get("/").Want(t, 200, "")
	p.client.CloseIdleConnections()
	p.stop()
	webtest.Must(t, log.Close())
	data, err := os.ReadFile(path)
	webtest.Must(t, err)
	want := strings.TrimPrefix(replica, "http://") +
		`","attempts":2,"settled":{"tokens":7},"would_reject":[{"limit":"trial"}]`
	if !strings.Contains(string(data), want) {
		t.Errorf("want %s in\n%s", want, data)
	}
}

func TestAFailingUpstreamIsLoggedButNotForEveryRequest(t *testing.T) {
	var log bytes.Buffer
	p := inFront(t, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, "{}", webtest.Refusing(t))
	const requests = 20
	for range requests {
		if a := p.get("/").Want(t, 502, "", "Fusebox-Reason: failure"); strings.Contains(a.Text, "127.0.0.1") {
			t.Errorf("the client learns %s", a.Text)
		}
	}
	p.stop()
	if n := strings.Count(log.String(), "upstream=app"); n == 0 || n > requests/2 {
		t.Error(log.String())
	}
}

func TestARequestCarriesNoHeaderOfAnEarlierOne(t *testing.T) {
	p := inFront(t, Options{}, "{}", webtest.Serve(t, mirror))
	for range 10 {
		p.get("/", "Authorization: Bearer a").Want(t, 200, "", "Got-Authorization: Bearer a")
		p.get("/").Want(t, 200, "", "Got-Authorization: ")
	}
}
