package fusehttp_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// echoBehind serves a handler that sends back the request's body, under a limit of one request for each key.
func echoBehind(t *testing.T, by string, timeout time.Duration, opts *fusehttp.Options) (*fusebox.Box, string) {
	box := webtest.NewBox(t, fusebox.Rules{
		Limits: map[string]fusebox.Limit{"once": {Rate: fusebox.Rate{N: 1, Per: time.Hour}, By: by}},
		Guards: map[string]fusebox.Policy{"api": {Limits: []string{"once"}, Timeout: timeout}},
	})
	handler := fusehttp.Middleware(box.Guard("api"), opts)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			<-r.Context().Done()
		}
		body, _ := io.ReadAll(r.Body)
		w.Write(body)
	}))
	return box, webtest.Serve(t, handler.ServeHTTP)
}

func TestTheMiddlewareCountsByAFieldOfTheBody(t *testing.T) {
	webtest.Protocols(t, func(t *testing.T, client *http.Client) {
		box, url := echoBehind(t, "body.user", time.Minute, nil)
		post := func(body string) webtest.Result {
			return webtest.Do(client, http.MethodPost, url, strings.NewReader(body), "Content-Type: application/json")
		}
		post(`{"user": "Ann"}`).Want(t, 200, `{"user": "Ann"}`)
		post(`{"USER": "ann "}`).Want(t, 429, "")
		post(`{"user": "bob", "user": "ann"}`).Want(t, 400, "more than once")
		post(strings.Repeat(" ", 65<<10)).Want(t, 413, "")
		post(`{"user": "bob"}`).Want(t, 200, "bob")

		slow := webtest.Dial(t, url).
			Send("POST / HTTP/1.1\nHost: a\nExpect: 100-continue\nContent-Length: 2\nContent-Type: application/json\n\n")
		slow.ReadResponse().Want(t, 100, "")
		webtest.Eventually(t, "nothing is in flight", func() bool { return webtest.Status(box, "api").InFlight == 0 })
		slow.Send("{}").ReadResponse().Want(t, 200, "{}")
	})
}

func TestPagesReadTheMiddlewaresResponses(t *testing.T) {
	const origin, allowed = "Origin: https://shop.example", "Access-Control-Allow-Origin: https://shop.example"
	_, url := echoBehind(t, "path.none", 0, &fusehttp.Options{CORSOrigins: []string{"https://Shop.example/"}})
	client := webtest.Client(t, false)
	webtest.Get(client, url, origin).Want(t, 200, "", "Access-Control-Allow-Origin: ")
	webtest.Get(client, url, origin).Want(t, 429, "", allowed, "Vary: Origin")
	webtest.Get(client, url, "Origin: https://other.example").Want(t, 429, "", "Access-Control-Allow-Origin: ", "Vary: Origin")

	_, url = echoBehind(t, "ip", 20*time.Millisecond, &fusehttp.Options{CORSOrigins: []string{"https://shop.example"}})
	for range 2 { // the first times out, and the second is over the limit
		webtest.Do(client, http.MethodOptions, url+"/slow", nil, origin, "Access-Control-Request-Method: PUT").
			Want(t, 204, "", allowed, "Access-Control-Allow-Methods: PUT")
	}
	webtest.Get(client, url+"/slow", origin).Want(t, 504, "", allowed)
}
