package proxy

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/testkit/testtool"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// forPages starts a proxy that lists one origin, in front of an app that allows any.
func forPages(t *testing.T, origin string) running {
	app := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			hangs(w, r)
		}
		w.Header().Set("Access-Control-Allow-Origin", "*")
		w.Header().Set("Access-Control-Allow-Headers", "x-key")
		fmt.Fprint(w, "app")
	})
	return start(t, Options{}, `
		limits: {client: {rate: 1/1h, by: ip, overrides: {"2001:db8::/32": 2/1h}}, all: {rate: 1/1h}}
		switches: {off: {state: off}}
		guards: {limited: {limits: [client]}, shared: {limits: [all]}, off: {switch: off}, slow: {timeout: 50ms}}
		proxy:
			trusted_proxies: [127.0.0.1]
			cors: {origins: [%q]}
			upstreams: {app: {url: %q}}
			routes:
				- {match: /limited, guard: limited, to: [app]}
				- {match: /shared, guard: shared, to: [app]}
				- {match: POST /off, guard: off, to: [app]}
				- {match: /slow, guard: slow, to: [app]}
				- {match: /fallback, guard: off, to: [app], fallback: [{status: 200, body: later, headers: {Vary: Accept}}]}`,
		origin, app)
}

func TestOnlyAListedOriginGetsCORSHeaders(t *testing.T) {
	p := forPages(t, "https://shop.example")
	p.get("/limited", "Origin: https://shop.example").Want(t, 200, "app", "Access-Control-Allow-Origin: *", "Vary: ")
	for path, status := range map[string]int{"/limited": 429, "/slow": 504, "/fallback": 200, "/nowhere": 404} {
		vary := "Vary: Origin"
		if path == "/fallback" {
			vary = "Vary: Accept, Origin"
		}
		p.get(path, "Origin: https://shop.example").Want(t, status, "", vary,
			"Access-Control-Allow-Origin: https://shop.example", "Access-Control-Allow-Credentials: true")
		for _, other := range []string{"Accept: */*", "Origin: null", "Origin: http://shop.example", "Origin: https://shop.example.org"} {
			for name := range p.get(path, other).Want(t, status, "", vary).Header {
				if strings.HasPrefix(name, "Access-Control-") {
					t.Errorf("%s with %s has %s", path, other, name)
				}
			}
		}
	}
	p.send(http.MethodOptions, "/off", "", "Origin: https://other.example", "Access-Control-Request-Method: POST").
		Want(t, 404, "", "Access-Control-Allow-Origin: ")
	forPages(t, "*").get("/nowhere", "Origin: https://other.example").
		Want(t, 404, "", "Access-Control-Allow-Origin: *", "Access-Control-Allow-Credentials: ")
}

func TestAPreflightIsCountedApart(t *testing.T) {
	p := forPages(t, "https://shop.example")
	for _, c := range []struct {
		path, client string
		quota        int
	}{{"/limited", "203.0.113.%d", 1}, {"/limited", "2001:db8::%d", 2}, {"/shared", "203.0.113.%d", 1}} {
		from := func(i int) string { return fmt.Sprintf("X-Forwarded-For: "+c.client, 1+i*(c.quota-1)) } // within a /64
		preflight := func(i int) webtest.Result {
			return p.send(http.MethodOptions, c.path, "", from(i), "Origin: https://shop.example",
				"Access-Control-Request-Method: PUT", "Access-Control-Request-Headers: x-key")
		}
		for i := range c.quota {
			preflight(i).Want(t, 200, "app")
			p.get(c.path, from(i)).Want(t, 200, "app")
		}
		preflight(c.quota).Want(t, 204, "", "Access-Control-Allow-Methods: PUT", "Access-Control-Allow-Headers: x-key",
			"Vary: Origin, Access-Control-Request-Method, Access-Control-Request-Headers")
		p.get(c.path, from(c.quota)).Want(t, 429, "")
	}
}

func TestAPageInChromiumReadsRejections(t *testing.T) {
	t.Parallel()
	chromium := testtool.Need(t, "chromium-headless-shell")
	page := webtest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!doctype html><body><script type="module">
			for (const path of ['/limited', '/limited', '/off', '/slow']) {
				const result = await fetch(location.hash.slice(1) + path, {method: 'POST', headers: {'X-Key': 'k'}}).then(
					r => [r.status, r.headers.get('Fusebox-Reason'), r.headers.get('Retry-After') > 0], () => 'blocked');
				document.body.append('(' + result + ')');
			}
		</script>`)
	})
	for origin, want := range map[string]string{
		page:                   "(200,,false)(429,limited,true)(503,degraded,true)(504,timeout,false)",
		"https://shop.example": "(blocked)(blocked)(blocked)(blocked)",
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		args := []string{"--disable-gpu", "--disable-background-networking", "--no-proxy-server", "--user-data-dir=" + t.TempDir()}
		if os.Geteuid() == 0 {
			args = append(args, "--no-sandbox") // it does not start as root otherwise
		}
		args = append(args, "--virtual-time-budget=10000", "--dump-dom", page+"/#"+forPages(t, origin).url)
		dom, err := exec.CommandContext(ctx, chromium, args...).Output()
		cancel()
		if err != nil || !strings.Contains(string(dom), want) {
			t.Errorf("with %s listed, the page is %s (%v), want %s", origin, dom, err, want)
		}
	}
}
