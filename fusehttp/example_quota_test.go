package fusehttp_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
)

func ExampleMiddleware_realCost() {
	box, err := fusebox.New(fusebox.Rules{
		Limits: map[string]fusebox.Limit{
			"tokens": {Rate: fusebox.Rate{N: 100_000, Monthly: true}, Cost: 4000, Settle: "json.usage.total_tokens"},
		},
		Guards: map[string]fusebox.Policy{"chat": {Limits: []string{"tokens"}}},
	}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	chat := fusehttp.Middleware(box.Guard("chat"), nil)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, `{"text": "hello", "usage": {"total_tokens": 500}}`)
	}))

	for range 2 {
		w := httptest.NewRecorder()
		chat.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/chat", nil))
		fmt.Println(w.Header().Get("X-RateLimit-Remaining"))
	}
	// Output:
	// 96000
	// 95500
}

func ExampleMiddleware_cors() {
	box, err := fusebox.New(fusebox.Rules{
		Limits: map[string]fusebox.Limit{"per-client": {Rate: fusebox.Rate{N: 1, Per: time.Hour}, By: "ip"}},
		Guards: map[string]fusebox.Policy{"api": {Limits: []string{"per-client"}}},
	}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()

	guarded := fusehttp.Middleware(box.Guard("api"), &fusehttp.Options{CORSOrigins: []string{"https://shop.example"}})
	api := guarded(http.NotFoundHandler())

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("Origin", "https://shop.example")
	api.ServeHTTP(httptest.NewRecorder(), r)
	w := httptest.NewRecorder()
	api.ServeHTTP(w, r)
	fmt.Println(w.Code, w.Header().Get("Access-Control-Allow-Origin"))
	// Output:
	// 429 https://shop.example
}

func ExampleMiddleware_plans() {
	box, err := fusebox.New(fusebox.Rules{
		Limits: map[string]fusebox.Limit{"monthly": {
			Rate: fusebox.Rate{N: 1000, Monthly: true}, By: "customer",
			Tiers: &fusebox.Tiers{By: "plan", Rates: map[string]fusebox.Rate{"pro": {N: 100_000, Monthly: true}}},
		}},
		Guards: map[string]fusebox.Policy{"api": {Limits: []string{"monthly"}}},
	}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer box.Close()
	// A real service would find this in the request's context, where its own sign-in has put it.
	accountOf := func(*http.Request) struct{ ID, Plan string } { return struct{ ID, Plan string }{"acme", "pro"} }

	guard := fusehttp.Middleware(box.Guard("api"), &fusehttp.Options{
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}, // your load balancer
		Label: func(r *http.Request, name string) string {
			switch name {
			case "customer":
				return accountOf(r).ID
			case "plan":
				return accountOf(r).Plan
			}
			return "" // for a built-in label, such as ip
		},
	})

	w := httptest.NewRecorder()
	guard(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Header().Get("X-RateLimit-Remaining"))
	// Output: 99999
}
