package proxy

import (
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/entrance"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httproom"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// browser returns a client that keeps cookies.
func (p running) browser() *http.Client {
	jar, _ := cookiejar.New(nil)
	return &http.Client{Transport: p.client.Transport, Jar: jar}
}

// beforeARoom starts a proxy whose app says that it is full for /full, and fails once down is set.
func beforeARoom(t *testing.T, down *atomic.Bool) running {
	t.Helper()
	network := new(webtest.Network)
	network.Serve(t, "127.0.0.1:9000", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/full"):
			httpguard.ProblemOf(fusebox.ErrFull).Write(w, r)
			return
		case down.Load():
			w.WriteHeader(http.StatusInternalServerError)
			return
		case r.URL.Path == "/public":
			w.Header().Set("Cache-Control", "max-age=60, Public")
		case r.URL.Path == "/inner":
			w.Header().Add("Set-Cookie", entrance.CookieOf("another")+"=x")
		}
		fmt.Fprint(w, "the app")
	}))
	return serveInMemory(t, network, parse(t, `
		guards: {shop: {waiting_room: {}}}
		proxy:
			upstreams: {app: {url: "http://127.0.0.1:9000", guard: shop}}
			routes:
				- {match: /callback, priority: critical, to: [app]}
				- {match: /callback/full, priority: critical, to: [app]}
				- {match: /, to: [app], fallback: [{last_good: 1h}]}`))
}

func TestNewcomersWaitWhileRequestsAreShedFurtherDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := beforeARoom(t, new(atomic.Bool))
		admitted, first, second := p.browser(), p.browser(), p.browser()
		webtest.Get(admitted, p.url+"/public").Want(t, 200, "the app", "Set-Cookie: ")
		webtest.Get(admitted, p.url).Want(t, 200, "the app")

		webtest.Get(first, p.url+"/full").Want(t, 503, `"estimate":`, "Fusebox-Reason: waiting", "Retry-After: 1")
		webtest.Do(p.client, http.MethodPost, p.url+"/full", nil).Want(t, 503, "", "Fusebox-Reason: full")
		for range 5 {
			webtest.Get(p.client, p.url+"/callback/full").Want(t, 503, "", "Fusebox-Reason: full", "Set-Cookie: ")
		}
		webtest.Get(second, p.url, "Accept: text/html").
			Want(t, 503, "You are in line", "Refresh: 1", "Cache-Control: no-store")
		webtest.Get(admitted, p.url).Want(t, 200, "the app")
		webtest.Get(admitted, p.url+"/full").Want(t, 503, "", "Fusebox-Reason: full")
		webtest.Get(p.client, p.url+"/callback").Want(t, 200, "the app", "Set-Cookie: ")
		webtest.Do(p.client, http.MethodOptions, p.url, nil, "Access-Control-Request-Method: PUT").Want(t, 200, "")
		for _, value := range []string{"", "x", strings.Repeat("A", 75), strings.Repeat("A", 50_000)} {
			cookie := "Cookie: " + entrance.CookieOf("shop") + "=" + value
			webtest.Get(p.client, p.url, cookie, "Baggage: fusebox=1.3.0.0.1.0").
				Want(t, 503, "", "Fusebox-Reason: waiting")
		}
		for referer, target := range map[string]string{
			p.url + "/cart?a=1": "/cart?a=1", p.url + "//other.example": "/other.example",
			"http://other.example/x": "/",
		} {
			res := webtest.Do(second, http.MethodPost, p.url, nil, "Accept: text/html", "Referer: "+referer)
			res.Want(t, 503, "", "Refresh: 1; url="+target)
		}

		time.Sleep(900 * time.Millisecond)
		if all := fmt.Sprint(health.Judge(p.box.Status())); !strings.Contains(all, "visitors waiting") {
			t.Errorf("the operator is told: %s", all)
		}
		for began := time.Now(); webtest.Get(second, p.url).StatusCode != http.StatusOK; time.Sleep(time.Second) {
			if time.Since(began) > 15*time.Second {
				t.Fatal("there is room, and the visitor is still waiting")
			}
		}
		time.Sleep(time.Minute)
		if room := webtest.Status(p.box, "shop").WaitingRoom; room.State != fusebox.Off || room.Admitted != 1 {
			t.Errorf("afterwards: %#v", room)
		}
		webtest.Get(p.client, p.url).Want(t, 200, "the app")
	})
}

func TestLastGoodIgnoresTheCookiesOfWaitingRooms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var down atomic.Bool
		p := beforeARoom(t, &down)
		browser := p.browser()
		for _, path := range []string{"/sets-it", "/brings-it", "/inner"} {
			down.Store(false)
			webtest.Get(browser, p.url+path).Want(t, 200, "the app")
			down.Store(true)
			webtest.Get(browser, p.url+path).Want(t, 200, "the app", "Fusebox-Reason: failure", "Set-Cookie: ")
			if own := webtest.Get(p.client, p.url+path).Want(t, 200, "the app").Cookies(); len(own) != 1 {
				t.Errorf("a newcomer got %v", own)
			}
			webtest.Get(browser, p.url+path, "Cookie: session=1").Want(t, 500, "")
		}
	})
}

// waitAt asks again whenever it is told to, for at most a minute, and returns the last response.
func waitAt(browser *http.Client, url string) webtest.Result {
	res := webtest.Get(browser, url)
	for began := time.Now(); httproom.TellsToWait(res.Header) && time.Since(began) < time.Minute; {
		time.Sleep(httpguard.RetryAfter(res.Header.Values))
		res = webtest.Get(browser, url)
	}
	return res
}

func TestVisitorsOfAPageThatIsAlwaysShedDoNotBlockTheLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := beforeARoom(t, new(atomic.Bool))
		var visitors sync.WaitGroup
		var stuck atomic.Int64
		for n := range 600 {
			path := "/"
			if n%8 == 0 {
				path = "/full"
			}
			visitors.Go(func() {
				browser := p.browser()
				if httproom.TellsToWait(waitAt(browser, p.url+path).Header) {
					stuck.Add(1)
					return
				}
				for range 4 {
					time.Sleep(time.Second)
					webtest.Get(browser, p.url)
				}
			})
			time.Sleep(200 * time.Millisecond)
		}
		visitors.Wait()
		if n := stuck.Load(); n > 0 {
			t.Errorf("%d of 600 visitors waited for over a minute", n)
		}
	})
}

func TestALineDoesNotDrainIntoAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down := new(atomic.Bool)
		p := beforeARoom(t, down)
		for range 100 { // the site can take ten visitors a second
			webtest.Get(p.browser(), p.url+"/public")
			time.Sleep(100 * time.Millisecond)
		}
		for range 6 {
			webtest.Get(p.client, p.url+"/callback/full")
		}
		down.Store(true)
		var visitors sync.WaitGroup
		var served atomic.Int64
		for range 100 {
			visitors.Go(func() {
				if waitAt(p.browser(), p.url+"/cart").StatusCode == http.StatusOK {
					served.Add(1)
				}
			})
		}
		time.Sleep(30 * time.Second)
		down.Store(false)
		visitors.Wait()
		if n := served.Load(); n < 90 {
			t.Errorf("%d of 100 visitors were served", n)
		}
	})
}
