package main

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
	"github.com/fusebox/fusebox/rules"
)

func TestTheShopFallsBackAndSparesAnInventoryThatIsDown(t *testing.T) {
	var (
		down  atomic.Bool
		calls atomic.Int64
	)
	inventory := webtest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		if down.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	r, err := rules.Load("fusebox.yaml")
	webtest.Must(t, err)
	stock := webtest.Serve(t, shop(webtest.NewBox(t, r), inventory).ServeHTTP) + "/stock"
	client := webtest.Client(t, false)

	webtest.Get(client, stock).Want(t, 200, "in stock")
	down.Store(true)
	const requests = 60
	for range requests {
		webtest.Get(client, stock).Want(t, 200, "ask us about stock")
	}
	if calls.Load() >= requests {
		t.Errorf("%d requests made %d calls to the inventory", requests, calls.Load())
	}
}
