package proxy

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/fusebox/fusebox/internal/proxy/lastgood"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

const lastGoodRules = `
	limits: {tenant: {rate: 1000/s, by: [header.X-Tenant, route]}, team: {rate: 1000/s, by: cookie.team}}
	guards: {front: {limits: [tenant]}, app: {limits: [team]}}
	proxy:
		upstreams: {app: {url: %q, guard: app}}
		routes: [{match: /, guard: front, to: [app], fallback: [{last_good: 10m}, {body: sorry}]}]`

// withLastGood starts a proxy before an upstream that fails while down is set. Otherwise it
// responds with "good", and as the request's X-B3 headers say: the store takes those for a tracer's, and ignores them.
func withLastGood(t *testing.T) (p running, down *atomic.Bool, url string) {
	down = new(atomic.Bool)
	url = webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			fails(w, r)
			return
		}
		for _, line := range r.Header["X-B3-Reply"] {
			name, value, _ := strings.Cut(line, "=")
			w.Header().Add(name, value)
		}
		status, size := 200, 0
		fmt.Sscan(r.Header.Get("X-B3-Status"), &status)
		fmt.Sscan(r.Header.Get("X-B3-Size"), &size)
		w.WriteHeader(status)
		io.WriteString(w, "good"+r.Header.Get("X-B3-Text")+strings.Repeat("x", size))
		if r.Header.Get("X-B3-Cut") != "" {
			w.(http.Flusher).Flush()
			drops(w, r)
		}
	})
	return start(t, Options{}, lastGoodRules, url), down, url
}

func TestTheLastGoodResponseIsServedOnlyForTheSameRequest(t *testing.T) {
	p, down, url := withLastGood(t)
	p.get("/a?q", "X-B3-Text: old")
	p.get("/a?q", "X-B3-Text: new", "X-B3-Reply: Content-Type=text/csv", "X-B3-Reply: Cache-Control=max-age=60")
	p.get("/long", "X-B3-Size: 100000")
	p.get("/mine", "X-Tenant: a")
	p.get("/team", "Cookie: team=a", "X-B3-Reply: Cache-Control=public")
	for _, language := range []string{"de", "fr"} {
		p.get("/vary", "Accept-Language: "+language, "X-B3-Text: "+language, "X-B3-Reply: Vary=accept-language")
	}
	webtest.Must(t, p.reload(lastGoodRules, url))
	down.Store(true)

	a := p.get("/a?q").Want(t, 200, "goodnew", "Fusebox-Reason: failure", "Content-Type: text/csv", "Cache-Control: no-store")
	if a.Header.Get("Age") == "" || len(p.get("/long").Want(t, 200, "good").Text) != 100004 {
		t.Errorf("no Age in %v, or a long body was cut", a.Header)
	}
	p.get("/mine", "X-Tenant: a").Want(t, 200, "good")
	p.get("/team", "Cookie: other=1; team=a").Want(t, 200, "good")
	p.get("/vary", "Accept-Language: de").Want(t, 200, "goodde")
	p.get("/vary", "Accept-Language: fr").Want(t, 200, "goodfr")
	for _, other := range [][]string{
		{"/a"}, {"/A?q"}, {"/a?q", "Authorization: Bearer b"}, {"/mine"}, {"/mine", "X-Tenant: b"}, {"/mine", "X-Tenant: a", "X-Tenant: b"},
		{"/team", "Cookie: team=b"}, {"/vary"},
	} {
		p.get(other[0], other[1:]...).Want(t, 502, "sorry")
	}
	p.raw("GET /a?q HTTP/1.1\nHost: other\n\n").ReadResponse().Want(t, 502, "sorry")
	p.send("POST", "/a?q", "").Want(t, 502, "sorry")
}

func TestWhatIsPrivateOrNotGoodIsNeverKept(t *testing.T) {
	p, down, _ := withLastGood(t)
	const public = "X-B3-Reply: Cache-Control=public"
	for i, headers := range [][]string{
		{"X-B3-Reply: Cache-Control=max-age=5, Private"}, {`X-B3-Reply: Cache-Control=public, private="X-A"`}, {"X-B3-Reply: Cache-Control=no-store"},
		{public, "X-B3-Reply: Set-Cookie=a=1"}, {"X-B3-Reply: Vary=*"}, {"Cache-Control: no-store"},
		{"Authorization: Bearer a"}, {"Cookie: a=1"}, {"X-API-Key: a"}, {"x-auth-token: a"}, {"X_Api_Key: a"},
		{"Cookie: a=1", `X-B3-Reply: Cache-Control=note="a, public, b"`}, {public, "Authorization: NTLM a"},
		{"X-B3-Status: 206"}, {"X-B3-Status: 500"}, {"X-B3-Cut: 1"}, {"X-B3-Reply: Content-Length=10"}, {fmt.Sprint("X-B3-Size: ", lastgood.MaxBody)},
		{"X-B3-Reply: Content-Type=text/event-stream"},
	} {
		path := fmt.Sprint("/", i)
		down.Store(false)
		webtest.Get(webtest.Client(t, false), p.url+path, headers...)
		down.Store(true)
		p.get(path).Want(t, 502, "sorry")
		webtest.Get(webtest.Client(t, false), p.url+path, headers...).Want(t, 502, "sorry")
	}

	// Later requests on a connection that has signed in carry no credentials.
	down.Store(false)
	conn := p.raw("GET /in HTTP/1.1\nHost: a\nAuthorization: Negotiate a\n\n")
	conn.ReadResponse()
	conn.Send("GET /mail HTTP/1.1\nHost: a\n\n").ReadResponse().Want(t, 200, "good")
	down.Store(true)
	p.raw("GET /mail HTTP/1.1\nHost: a\n\n").ReadResponse().Want(t, 502, "sorry")
}

func TestARefusalOrARemovalDeletesTheLastGoodResponse(t *testing.T) {
	p, down, _ := withLastGood(t)
	for status, want := range map[int]int{401: 502, 403: 502, 404: 502, 410: 502, 400: 200, 429: 200} {
		down.Store(false)
		p.get("/", "X-B3-Reply: Vary=Accept", "Accept: a")
		p.get("/", fmt.Sprint("X-B3-Status: ", status)).Want(t, status, "")
		p.get("/", "X-B3-Reply: Vary=Accept", "Accept: b")
		down.Store(true)
		p.get("/", "Accept: a").Want(t, want, "")
	}
}

func TestACredentialInAnyHeaderKeepsAResponseFromOtherUsers(t *testing.T) {
	p, down, url := withLastGood(t)
	webtest.Must(t, p.reload(strings.Replace(lastGoodRules, "proxy:", "proxy:\n\t\ttrusted_proxies: [127.0.0.1]", 1), url))
	for _, name := range []string{"apikey", "X-Forwarded-User", "X-Forwarded-Client-Cert", "Remote-User", "Cf-Access-Jwt-Assertion", "X-Session"} {
		down.Store(false)
		p.get("/"+name, name+": alice", "X-B3-Text: alice", "X-Request-Id: 1", "User-Agent: a", "X-Forwarded-For: 192.0.2.1")
		p.get("/public", name+": alice", "X-B3-Reply: Cache-Control=public")
		down.Store(true)
		p.get("/"+name).Want(t, 502, "sorry")
		p.get("/"+name, name+": bob").Want(t, 502, "sorry")
		p.get("/"+name, name+": alice", "X-Request-Id: 2", "User-Agent: b", "X-Forwarded-For: 192.0.2.1").Want(t, 200, "goodalice")
		p.get("/public", name+": bob").Want(t, 200, "good")
	}
}

func TestASlowSuccessDoesNotRestoreAResponseThatWasDeletedMeanwhile(t *testing.T) {
	var requests atomic.Int64
	arrived, deleted := make(chan struct{}), make(chan struct{})
	p := start(t, Options{}, lastGoodRules, webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch requests.Add(1) {
		case 1:
			close(arrived)
			<-deleted
			io.WriteString(w, "old")
		case 2:
			w.WriteHeader(http.StatusNotFound)
		default:
			fails(w, r)
		}
	}))
	const get = "GET / HTTP/1.1\nHost: a\n\n"
	slow := p.raw(get)
	<-arrived
	p.raw(get).ReadResponse().Want(t, 404, "")
	close(deleted)
	slow.ReadResponse().Want(t, 200, "old")
	slow.Send(get).ReadResponse().Want(t, 502, "sorry")
}

// behindBalancer returns lastGoodRules for a proxy that trusts the test's X-Forwarded-For, with more keys for last_good.
func behindBalancer(keys string) string {
	return strings.NewReplacer("proxy:", "proxy:\n\t\ttrusted_proxies: [127.0.0.1]", "10m", "10m"+keys).Replace(lastGoodRules)
}

func TestAResponseThatIsNotPublicGoesOnlyToItsOwnAddress(t *testing.T) {
	p, down, url := withLastGood(t)
	webtest.Must(t, p.reload(behindBalancer(""), url))
	for i, pair := range [][2]string{
		{"X-Forwarded-For: 192.0.2.1", "X-Forwarded-For: 192.0.2.2"},
		{"X-Forwarded-For: 2001:db8::1", "X-Forwarded-For: 2001:db8::2"},
		{"X-Forwarded-For: 192.0.2.1, 198.51.100.1", "X-Forwarded-For: 192.0.2.2, 198.51.100.1"},
		{"Forwarded: for=192.0.2.1", "Forwarded: for=192.0.2.2"},
		{"Cf-Connecting-Ip: 192.0.2.1", "Cf-Connecting-Ip: 192.0.2.2"},
	} {
		admin := fmt.Sprint("/admin/", i)
		down.Store(false)
		p.get(admin, pair[0])
		p.get("/public", pair[0], "X-B3-Reply: Cache-Control=public")
		down.Store(true)
		p.get(admin, pair[1]).Want(t, 502, "sorry")
		p.get(admin).Want(t, 502, "sorry")
		p.get(admin, pair[0]).Want(t, 200, "good")
		p.get("/public", pair[1]).Want(t, 200, "good")
	}
}

func TestASharedResponseGoesToEverybodyUnlessItSaysOtherwise(t *testing.T) {
	p, down, url := withLastGood(t)
	webtest.Must(t, p.reload(behindBalancer(", shared: true"), url))
	for header, want := range map[string]int{
		"X-B3-Reply: Cache-Control=no-cache, must-revalidate, stale-if-error=0": 200,
		"X-B3-Reply: Vary=Cookie, X-Forwarded-For":                              200,
		"X-B3-Reply: Cache-Control=private":                                     502,
		"X-B3-Reply: Cache-Control=no-store":                                    502,
		"X-B3-Reply: Set-Cookie=a=1":                                            502,
		"Authorization: Bearer a":                                               502,
	} {
		path := fmt.Sprintf("/%x", header)
		down.Store(false)
		p.get(path, header, "X-Forwarded-For: 192.0.2.1", "Cookie: team=a")
		down.Store(true)
		p.get(path, "X-Forwarded-For: 192.0.2.2", "Cookie: team=b").Want(t, want, "")
	}

	webtest.Must(t, p.reload(strings.Replace(behindBalancer(", shared: true"), "cookie.team", "ip", 1), url))
	down.Store(false)
	p.get("/", "X-Forwarded-For: 192.0.2.1")
	down.Store(true)
	webtest.Must(t, p.reload(strings.Replace(behindBalancer(""), "cookie.team", "ip", 1), url))
	p.get("/", "X-Forwarded-For: 192.0.2.2").Want(t, 502, "sorry")
}

func TestASuccessfulWriteDeletesTheLastGoodResponsesOfItsURL(t *testing.T) {
	p, down, url := withLastGood(t)
	rules := strings.Replace(lastGoodRules, "{match: /, guard", "{match: /, to: [app]}, {match: GET /, guard", 1)
	webtest.Must(t, p.reload(rules, url))
	for _, c := range []struct {
		method, path, header string
		want                 int
	}{
		{"PUT", "/a/1", "X-B3-Status: 204", 502},
		{"DELETE", "/A/%31/", "X-B3-Status: 200", 502},
		{"POST", "/a/", "X-B3-Reply: Location=1", 502},
		{"POST", "/a/", "X-B3-Reply: Location=http://other.example/a/1", 200},
		{"PUT", "/a/1", "X-B3-Status: 409", 200},
		{"PUT", "/a/2", "X-B3-Status: 204", 200},
		{"OPTIONS", "/a/1", "X-B3-Status: 204", 200},
	} {
		down.Store(false)
		p.get("/a/1", "X-Tenant: reader")
		p.send(c.method, c.path, "", c.header, "X-Tenant: writer")
		p.get("/a/1", "X-Tenant: other")
		down.Store(true)
		p.get("/a/1", "X-Tenant: reader").Want(t, c.want, "")
	}
}

func TestAHeadIsServedFromTheLastGoodGet(t *testing.T) {
	p, down, _ := withLastGood(t)
	p.get("/")
	p.send("HEAD", "/", "")
	p.send("HEAD", "/only", "")
	down.Store(true)
	p.send("HEAD", "/", "").Want(t, 200, "", "Content-Length: 4", "Fusebox-Reason: failure")
	p.get("/").Want(t, 200, "good")
	p.get("/only").Want(t, 502, "sorry")
}
