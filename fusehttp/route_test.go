package fusehttp_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// chiShop returns a router that is guarded at one of the places where chi takes middleware.
func chiShop(place string, guard func(http.Handler) http.Handler) http.Handler {
	at := func(here string) (all chi.Middlewares) {
		if here == place {
			all = append(all, guard)
		}
		return all
	}
	ok := func(http.ResponseWriter, *http.Request) {}
	root := chi.NewRouter()
	root.Use(middleware.CleanPath)
	root.Use(at("Use")...)
	root.Route("/shops/{shop}", func(shop chi.Router) {
		shop.Use(at("Use in a subrouter")...)
		shop.Route("/stock", func(stock chi.Router) {
			stock.Use(at("Use two routers down")...)
			stock = stock.With(at("With")...)
			stock.Get("/", ok)
			stock.Get("/{id:[0-9]+}", ok)
			stock.Get("/{id}/price", ok)
			stock.Get("/files/*", ok)
		})
	})
	if place == "around" {
		return guard(root)
	}
	return root
}

func TestChisRoutesAreCountedApartWhereverTheGuardIs(t *testing.T) {
	const stock = "/shops/{shop}/stock"
	type request struct {
		target string
		want   int // 429 for a repeat of a route in a shop
	}
	for _, place := range []string{"around", "Use", "Use in a subrouter", "Use two routers down", "With"} {
		requests := []request{
			{"/shops/a/stock", 200}, {"/shops/a/stock/", 429}, {"/shops/b/stock", 200},
			{"/shops/a/stock/7", 200}, {"/shops/a/stock/8", 429}, {"/shops/b/stock/8", 200},
			{"/shops/a/stock/7/price", 200}, {"/shops/a/stock/x%2Fy/price", 429},
			{"/shops/a/stock/files/x/y", 200}, {"/shops/a/stock/files/z", 429},
			{"/nowhere", 404},
		}
		if place != "around" { // which comes before CleanPath
			requests = append(requests, request{"//shops/a//stock/9/", 429})
		}
		box := webtest.NewBox(t, fusebox.Rules{
			Limits: map[string]fusebox.Limit{"l": {Rate: fusebox.Rate{N: 1, Per: time.Hour}, By: "route, path.shop"}},
			Guards: map[string]fusebox.Policy{"g": {Limits: []string{"l"}}},
		})
		router := chiShop(place, fusehttp.Middleware(box.Guard("g"), nil))
		for _, c := range requests {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "http://shop"+c.target, nil)
			r.Pattern = "/" // as a ServeMux further out leaves it
			router.ServeHTTP(w, r)
			if w.Code != c.want {
				t.Errorf("%s, %s: got %d, want %d", place, c.target, w.Code, c.want)
			}
		}
		for _, pattern := range []string{stock, stock + "/{id}/price", stock + "/files/*"} {
			if d, err := box.Limiter("l").Peek(t.Context(), pattern+",a"); err != nil || d.Spent != 1 {
				t.Errorf("%s: %s has spent %d, %v", place, pattern, d.Spent, err)
			}
		}
	}
}
