package decide

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/fusebox/fusebox/internal/testkit/jwttest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestPlansAreSoldByAClaimBehindNginx(t *testing.T) {
	t.Parallel()
	old, next, server := jwttest.NewKey(t, "old"), jwttest.NewKey(t, "next"), new(jwttest.Server)
	server.Publish(jwttest.Set(t, old))
	s := newSite(newFixture(t, fmt.Sprintf(`{
		limits: {plan: {
			rate: 1/24h, by: jwt.sub, missing_key: refuse, tiers: {by: jwt.plan, rates: {pro: 3/24h, enterprise: unlimited}}}},
		guards: {api: {limits: [plan]}},
		decide: {jwt: {jwks: %q, issuer: "https://id.example", audience: api}, routes: [{match: /api/, guard: api}]}}`,
		webtest.Serve(t, server.ServeHTTP)), nil))
	s.start(nginx)
	client := webtest.Client(t, false)
	admits := func(key jwttest.Key, plan string) bool {
		res := webtest.Get(client, s.gateway+"/api/", key.Header(t, jwttest.Claims{"sub": "on " + plan, "plan": plan}))
		return strings.HasPrefix(res.Text, "app:")
	}
	for plan, quota := range map[string]int{"free": 1, "pro": 3, "enterprise": 5} {
		for i := range 5 {
			if admitted := admits(old, plan); admitted != (i < quota) {
				t.Errorf("request %d on %s is admitted: %v", i, plan, admitted)
			}
		}
	}
	webtest.Get(client, s.gateway+"/api/").Want(t, 429, "")
	server.Publish(jwttest.Set(t, old, next))
	webtest.Eventually(t, "the new key is used", func() bool {
		if !admits(old, "enterprise") {
			t.Error("a request was lost")
		}
		return admits(next, "enterprise")
	})
}

const forPages = `{limits: {client: {rate: 1/1h, by: ip}}, guards: {api: {limits: [client]}},
	decide: {cors: {origins: ["https://shop.example"]}, routes: [{match: /api/, guard: api}]}}`

func TestPagesReadRejectionsBehindGateways(t *testing.T) {
	const origin, allowed = "Origin: https://shop.example", "Access-Control-Allow-Origin: https://shop.example"
	for command, answersPreflight := range map[string]bool{nginx: true, "caddy run": true, "traefik --configFile traefik.yml": false} {
		t.Run(strings.Fields(command)[0], func(t *testing.T) {
			t.Parallel()
			s := newSite(newFixture(t, forPages, nil))
			s.start(command)
			client, url := webtest.Client(t, false), s.gateway+"/api/"
			preflight := func() webtest.Result {
				return webtest.Do(client, http.MethodOptions, url, nil, origin,
					"Access-Control-Request-Method: PUT", "Access-Control-Request-Headers: x-key")
			}
			preflight().Want(t, 200, "app: OPTIONS")
			webtest.Get(client, url, origin).Want(t, 200, "app: GET", "Access-Control-Allow-Origin: ")
			if answersPreflight {
				preflight().Want(t, 204, "", allowed, "Access-Control-Allow-Methods: PUT", "Access-Control-Allow-Headers: x-key")
			} else {
				preflight().Want(t, 200, "app: OPTIONS")
			}
			res := webtest.Get(client, url, origin).Want(t, 429, "", allowed, "Access-Control-Allow-Credentials: true", "Vary: Origin")
			if exposed := res.Header.Get("Access-Control-Expose-Headers"); !strings.Contains(exposed, "Retry-After") {
				t.Errorf("it exposes %q", exposed)
			}
			webtest.Get(client, url, "Origin: https://other.example").Want(t, 429, "", "Access-Control-Allow-Origin: ", "Vary: Origin")
		})
	}
}

func TestAListedOriginIsStillNoWorker(t *testing.T) {
	newFixture(t, forPages, nil).post("/v1/check", `{"guard": "api"}`, "Origin: https://shop.example").
		Want(t, 403, "", "Access-Control-Allow-Origin: ")
}
