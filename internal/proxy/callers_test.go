package proxy

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
	"github.com/fusebox/fusebox/internal/testkit/jwttest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

const plans = `
	limits:
		plan:
			rate: 1/24h
			by: jwt.sub
			missing_key: refuse
			tiers: {by: jwt.plan, rates: {pro: 3/24h, enterprise: unlimited}}
	guards: {api: {limits: [plan]}}
	proxy:
		jwt: {jwks: %q, issuer: "https://id.example", audience: api}
		upstreams: {app: {url: %q}}
		routes: [{match: /, guard: api, to: [app]}]`

const asJSON = "Content-Type: application/json"

func TestPlansAreSoldByAClaim(t *testing.T) {
	key, keys := jwttest.NewKey(t, "a"), filepath.Join(t.TempDir(), "jwks.json")
	webtest.Must(t, os.WriteFile(keys, jwttest.Set(t, key), 0o600))
	p := start(t, Options{}, plans, keys, webtest.Serve(t, replies("app")))
	for plan, quota := range map[string]int{"free": 1, "pro": 3, "enterprise": 5} {
		for i := range 5 {
			res := p.get("/", key.Header(t, jwttest.Claims{"sub": "on " + plan, "plan": plan})) // a new token each time
			if admitted := res.StatusCode == http.StatusOK; admitted != (i < quota) {
				t.Errorf("request %d on %s got %d", i, plan, res.StatusCode)
			}
		}
	}
	p.get("/").Want(t, 429, "")
	p.get("/", jwttest.NewKey(t, "a").Header(t, jwttest.Claims{"sub": "eve", "plan": "enterprise"})).Want(t, 429, "")
}

func TestKeysRotateUnderLoad(t *testing.T) {
	old, next, server := jwttest.NewKey(t, "old"), jwttest.NewKey(t, "next"), new(jwttest.Server)
	server.Publish(jwttest.Set(t, old))
	keys, app := webtest.Serve(t, server.ServeHTTP), webtest.Serve(t, replies("app"))
	p := start(t, Options{}, plans, keys, app)
	claims := jwttest.Claims{"sub": "ann", "plan": "enterprise"}
	oldToken, nextToken := old.Header(t, claims), next.Header(t, claims)

	var sent atomic.Int64
	load := func(token string) (stop func()) {
		var stopped atomic.Bool
		var clients sync.WaitGroup
		for range 4 {
			clients.Go(func() {
				for ; !stopped.Load(); sent.Add(1) {
					if res := p.get("/", token); res.Text != "app" {
						t.Errorf("a request was lost: %q, %v", res.Text, res.Err)
						return
					}
				}
			})
		}
		return func() {
			enough := sent.Load() + 100
			webtest.Eventually(t, "more requests pass", func() bool { return sent.Load() > enough || t.Failed() })
			stopped.Store(true)
			clients.Wait()
		}
	}
	stopOld := load(oldToken)
	server.Publish(jwttest.Set(t, old, next))
	webtest.Eventually(t, "the new key is used", func() bool { return p.get("/", nextToken).Text == "app" })
	defer load(nextToken)()
	stopOld()
	server.Publish(jwttest.Set(t, next))
	webtest.Must(t, p.reload(plans, keys, app)) // so as not to wait a minute
	webtest.Eventually(t, "the old key is dropped", func() bool { return p.get("/", oldToken).Text != "app" })
}

func TestTheStatusSaysThatTheKeyServerIsDown(t *testing.T) {
	key, server := jwttest.NewKey(t, "a"), new(jwttest.Server)
	keys, app := webtest.Serve(t, server.ServeHTTP), webtest.Serve(t, replies("app"))
	p := start(t, Options{}, plans, keys, app)
	conditions := health.Judge(p.box.Status())
	if len(conditions) != 1 || conditions[0].Kind != health.KindJWKS || !strings.Contains(conditions[0].Error, "503") {
		t.Errorf("the conditions are %+v", conditions)
	}
	server.Publish(jwttest.Set(t, key))
	webtest.Must(t, p.reload(plans, keys, app))
	webtest.Eventually(t, "all is well", func() bool { return len(p.box.Status().JWKS) == 0 })

	if err := p.reload(plans, webtest.Refusing(t), app); err == nil || !strings.Contains(err.Error(), "jwks") {
		t.Errorf("a reload to a key set that cannot be read gives %v", err)
	}
	p.get("/", key.Header(t, jwttest.Claims{"sub": "ann"})).Want(t, 200, "app")
}

func TestLoginsAreLimitedByAddressAndByAccount(t *testing.T) {
	app := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if !strings.Contains(string(body), "right") {
			w.WriteHeader(http.StatusUnauthorized)
		}
		w.Write(body)
	})
	webtest.Protocols(t, func(t *testing.T, client *http.Client) {
		p := start(t, Options{}, `
			limits:
				address: {rate: 3/24h, by: ip, charge_on: [401]}
				account: {rate: 2/24h, by: body.user, charge_on: [401], missing_key: skip, overrides: {Root: 0/s}}
			guards: {front: {limits: [address]}, app: {limits: [account], retry: {}}}
			proxy:
				trusted_proxies: [127.0.0.1]
				upstreams: {app: {url: %q, guard: app}}
				routes: [{match: /, guard: front, to: [app]}]`, app)
		p.client = client
		login := func(from int, body, contentType string) webtest.Result {
			return p.send(http.MethodPost, "/", body, contentType, fmt.Sprint("X-Forwarded-For: 203.0.113.", from))
		}
		const asForm = "Content-Type: application/x-www-form-urlencoded"
		for range 4 {
			login(1, "user=ann&password=right", asForm).Want(t, 200, "user=ann&password=right")
		}
		login(1, `{"User": " ANN"}`, asJSON).Want(t, 401, `{"User": " ANN"}`)
		login(2, "user=%61nn", asForm).Want(t, 401, "user=%61nn")
		login(3, `{"user": "ann"}`, asJSON).Want(t, 429, `"rule":"account"`)
		login(3, `{"user": "root"}`, asJSON).Want(t, 429, `"rule":"account"`)
		login(3, `{"user": "x", "user": "ann"}`, asJSON).Want(t, 400, "more than once")
		login(3, `{"user": "ann"}`, "Content-Type: text/plain").Want(t, 415, "")
		login(3, `{"user": "ann"}`+strings.Repeat(" ", 64<<10), asJSON).Want(t, 413, "")
		for _, user := range []string{"bob", "cat", "dan"} {
			login(4, "user="+user, asForm).Want(t, 401, "")
		}
		login(4, "user=eve", asForm).Want(t, 429, `"rule":"address"`)
		if status := fmt.Sprintf("%+v", p.box.Status()); strings.Contains(status, "ann") {
			t.Errorf("the status shows an account: %s", status)
		}
	})
}

func TestASlowBodyHoldsNoSlot(t *testing.T) {
	t.Parallel()
	p := start(t, Options{stall: brief}, `
		guards: {front: {bulkhead: {max: 1, by: body.user}}}
		proxy:
			upstreams: {app: {url: %q}}
			routes: [{match: /, guard: front, to: [app]}]`, webtest.Serve(t, replies("app")))
	slow := p.raw("POST / HTTP/1.1\nHost: a\nExpect: 100-continue\nContent-Length: 99\n" + asJSON + "\n\n")
	slow.ReadResponse().Want(t, 100, "") // so its body is being waited for
	if n := webtest.Status(p.box, "front").InFlight; n != 0 {
		t.Errorf("%d in flight", n)
	}
	p.send(http.MethodPost, "/", `{"user": "bob"}`, asJSON).Want(t, 200, "app")
	slow.ReadResponse().Want(t, 408, "")
}

func TestADryRunRejectsNoBody(t *testing.T) {
	p := start(t, Options{}, `
		limits: {account: {rate: 1/s, by: body.user, dry_run: true}}
		guards: {front: {limits: [account]}}
		proxy:
			upstreams: {app: {url: %q}}
			routes: [{match: /, guard: front, to: [app]}]`, webtest.Serve(t, replies("app")))
	for _, body := range []string{"{", strings.Repeat("x", 100<<10) + "end"} {
		chunked := io.MultiReader(strings.NewReader(body))
		webtest.Do(p.client, http.MethodPost, p.url, chunked, asJSON).Want(t, 200, "app"+body)
	}
}

func TestAuthorizationHasOneKeyHoweverItIsSpelled(t *testing.T) {
	p := start(t, Options{}, `
		limits: {key: {rate: 1/24h, by: header.Authorization, overrides: {%q: 2/24h}}}
		guards: {front: {limits: [key]}}
		proxy:
			upstreams: {app: {url: %q}}
			routes: [{match: /, guard: front, to: [app]}]`, fingerprint.Of("Bearer aB"), webtest.Serve(t, replies("app")))
	p.get("/", "Authorization: Bearer aB").Want(t, 200, "", "X-RateLimit-Remaining: 1")
	p.get("/", "Authorization: bearer  aB").Want(t, 200, "", "X-RateLimit-Remaining: 0")
	p.get("/", "Authorization: BEARER\taB").Want(t, 429, "")
	p.get("/", "Authorization: Bearer ab").Want(t, 200, "")
}

func TestTheAccessLogHasClaimsAndFingerprintsOfFields(t *testing.T) {
	key, dir := jwttest.NewKey(t, "a"), t.TempDir()
	keys, path := filepath.Join(dir, "jwks.json"), filepath.Join(dir, "access.log")
	webtest.Must(t, os.WriteFile(keys, jwttest.Set(t, key), 0o600))
	log, err := accesslog.Open(path, nil)
	webtest.Must(t, err)
	rules := strings.Replace(plans, "by: jwt.sub", "by: [jwt.sub, body.user]", 1)
	p := start(t, Options{AccessLog: log}, rules, keys, webtest.Serve(t, replies("app")))
	p.send(http.MethodPost, "/", `{"user": "Bob"}`, asJSON, key.Header(t, jwttest.Claims{"sub": "ann", "plan": "pro"}))
	p.stop()
	webtest.Must(t, log.Close())
	line, err := os.ReadFile(path)
	webtest.Must(t, err)
	for _, want := range []string{`"jwt.sub":"ann"`, `"jwt.plan":"pro"`, fmt.Sprintf(`"body.user":%q`, fingerprint.Of("bob"))} {
		if !strings.Contains(string(line), want) {
			t.Errorf("%s lacks %s", line, want)
		}
	}
}
