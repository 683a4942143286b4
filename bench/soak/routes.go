//go:build unix

package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A route is one kind of request.
type route struct {
	name    string
	callers int // on each proxy
	// limit counts the requests that end in the status counted, which is 200 unless it is set.
	limit, counted string
	// key picks a request's key. Without it there is none.
	key func(elapsed time.Duration) string
	// send makes the request. Without it, that is a GET of the route's name from the proxy.
	send func(l *load, p *proxy, key string) response
	// flaky routes can reach the flaky upstream.
	flaky bool
	// spared routes are not on the proxy that is killed.
	spared bool
}

func routes() []route {
	oneOf := func(n int) func(time.Duration) string {
		return func(time.Duration) string { return "key" + strconv.Itoa(rand.N(n)) }
	}
	only := func(key string) func(time.Duration) string { return func(time.Duration) string { return key } }
	// A quota that is used up stays so, so new customers keep coming.
	newcomer := func(kinds ...string) func(time.Duration) string {
		return func(elapsed time.Duration) string {
			return fmt.Sprint(kinds[rand.N(len(kinds))], "-", int(elapsed/(5*time.Second)))
		}
	}
	return []route{
		{name: "pay", callers: 2, key: oneOf(1000), send: pay("/pay"), flaky: true},
		{name: "pool-pay", callers: 1, key: oneOf(1000), send: pay("/pool-pay"), flaky: true},
		{name: "stock", callers: 2, key: oneOf(1000), flaky: true},
		{name: "pool", callers: 1, flaky: true},
		{name: "fleet", callers: 1, limit: "fleet"},
		{name: "auth", callers: 1, limit: "fleet", send: forwardAuth},
		{name: "key", callers: 1, limit: "key", key: oneOf(3)},
		{name: "worker", callers: 1, limit: "key", key: oneOf(3), send: work},
		{name: "banned", callers: 1, key: only(bannedKey), send: get("/key")},
		{name: "prefetch", callers: 5, limit: "prefetch"},
		{name: "shared", callers: 3, limit: "shared"},
		{name: "shared-key", callers: 2, limit: "shared-key", key: oneOf(2)},
		{name: "metered", callers: 2, key: only(meteredKey), spared: true},
		{name: "instance", callers: 2, limit: "instance"},
		{name: "plan", callers: 1, limit: "plan", key: newcomer("free", "pro")},
		{name: "chat", callers: 1, key: only(meteredKey)},
		{name: "login", callers: 1, limit: "logins", counted: "401", key: newcomer("user")},
		{name: "tenant", callers: 3, key: oneOf(2)},
		{name: "disk", callers: 2, limit: "disk", key: newcomer("user")},
		{name: "orders", callers: 1, send: order("192.0.2.1", "")},
		{name: "culprit", callers: 2, send: order("192.0.2.66", "/pdf")},
	}
}

// A response's outcome is its Fusebox-Reason, or else its status.
type response struct {
	outcome string
	header  http.Header
	body    []byte
	err     error
}

func do(client *http.Client, method, url, body string, header http.Header) response {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return response{outcome: "no response", err: err}
	}
	request.Header = header
	res, err := client.Do(request)
	if err != nil {
		return response{outcome: "no response", err: err}
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	if err != nil {
		return response{outcome: "cut off", err: err}
	}
	return response{cmp.Or(res.Header.Get("Fusebox-Reason"), strconv.Itoa(res.StatusCode)), res.Header, text, nil}
}

func get(path string) func(*load, *proxy, string) response {
	return func(l *load, p *proxy, key string) response {
		plan, _, _ := strings.Cut(key, "-")
		return do(l.client, http.MethodGet, "http://"+p.listen+path, "", http.Header{"X-Key": {key}, "X-Plan": {plan}, "X-Proxy": {p.name}})
	}
}

func pay(path string) func(*load, *proxy, string) response {
	return func(l *load, p *proxy, key string) response {
		id := l.fleet.unique()
		// Payments with no body are the ones that an HTTP client is most likely to resend.
		return do(l.client, http.MethodPost, "http://"+p.listen+path+"?id="+id, strings.Repeat("amount=1", rand.N(2)), http.Header{
			"X-Key": {key}, "Content-Type": {"application/x-www-form-urlencoded"},
			"idempotency-key": {id}, // in lower case this client overlooks it, and so never resends by itself
		})
	}
}

// order asks for some order, or a form of it, from a client's address.
func order(client, form string) func(*load, *proxy, string) response {
	return func(l *load, p *proxy, _ string) response {
		return do(l.client, http.MethodGet, fmt.Sprint("http://", p.listen, "/orders/", rand.N(1000), form), "", http.Header{"X-Forwarded-For": {client}})
	}
}

// forwardAuth asks as a gateway does.
func forwardAuth(l *load, p *proxy, _ string) response {
	return do(l.client, http.MethodGet, "http://"+p.decide+"/auth", "", http.Header{
		"X-Forwarded-Method": {"GET"}, "X-Forwarded-Host": {"shop.test"}, "X-Forwarded-Uri": {"/fleet"}, "X-Forwarded-For": {"192.0.2.1"},
	})
}

// work takes a permit as a worker does, and unless the load is healthy forgets to return one in ten.
func work(l *load, p *proxy, key string) response {
	res := do(l.client, http.MethodPost, "http://"+p.decide+"/v1/acquire", fmt.Sprintf(`{"guard": "worker", "labels": {"header.X-Key": %q}}`, key), http.Header{})
	if res.outcome != "200" || !l.healthy && rand.N(10) == 0 {
		return res
	}
	var granted struct{ Permit string }
	if res.err = json.Unmarshal(res.body, &granted); res.err == nil {
		done := do(l.client, http.MethodPost, "http://"+p.decide+"/v1/done", fmt.Sprintf(`{"permit": %q, "outcome": "success"}`, granted.Permit), http.Header{})
		if done.outcome != "200" {
			res.err = cmp.Or(done.err, fmt.Errorf("/v1/done responded %s", done.outcome))
		}
	}
	return res
}
