package fusehttp_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func fiveInARow() fusebox.Policy { return fusebox.Policy{Breaker: &fusebox.Breaker{Consecutive: 5}} }

func wantCulprit(t *testing.T, box *fusebox.Box, want string) {
	t.Helper()
	if got := webtest.Status(box, "g").Culprits; len(got) != 1 || got[0].Key != want {
		t.Errorf("the culprits are %+v, want %q", got, want)
	}
}

func failPDFs(w http.ResponseWriter, r *http.Request) {
	if strings.HasSuffix(r.URL.Path, "pdf") {
		w.WriteHeader(http.StatusInternalServerError)
	}
}

func TestOneClientBehindAProxyOpensTheMiddlewaresBreakerForItselfAlone(t *testing.T) {
	const bad, other = "X-Forwarded-For: 203.0.113.1", "X-Forwarded-For: 203.0.113.2"
	box := guarded(t, fiveInARow())
	h := wrap(box, &fusehttp.Options{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}, failPDFs)
	for i := range 5 {
		record(h, peer, fmt.Sprintf("/%d.pdf", i), bad).Want(t, 500, "")
	}
	record(h, peer, "/", other).Want(t, 200, "")
	record(h, peer, "/9.pdf", bad).Want(t, 503, "", "Fusebox-Reason: open")
	wantCulprit(t, box, "GET requests from 203.0.113.1")
}

func TestABrokenPathOpensTheTransportsBreakerForItselfAlone(t *testing.T) {
	box, server := guarded(t, fiveInARow()), webtest.Serve(t, failPDFs)
	client := &http.Client{Transport: fusehttp.Transport(box.Guard("g"), nil)}
	for i := range 5 {
		webtest.Get(client, fmt.Sprintf("%s/orders/%d/pdf", server, i)).Want(t, 500, "")
	}
	webtest.Get(client, server+"/orders/1").Want(t, 200, "")
	if got := webtest.Get(client, server+"/orders/9/pdf"); !errors.Is(got.Err, fusebox.ErrOpen) {
		t.Errorf("got %+v", got)
	}
	wantCulprit(t, box, "GET /orders/*/pdf")
}

func TestOneClientOfAServiceOpensItsTransportsBreakerForItselfAlone(t *testing.T) {
	const bad, other = "203.0.113.1:1000", "203.0.113.2:1000"
	box := guarded(t, fiveInARow())
	orders := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery == "bad" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	client := &http.Client{Transport: fusehttp.Transport(box.Guard("g"), nil)}
	service := wrap(guarded(t, fusebox.Policy{}), nil, func(w http.ResponseWriter, r *http.Request) {
		call, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, orders+r.URL.RequestURI(), nil)
		if got := webtest.Read(client.Do(call)); got.Err != nil { //nolint:bodyclose // Read closes it
			fusehttp.Refuse(w, r, got.Err)
		} else {
			w.WriteHeader(got.StatusCode)
		}
	})
	for i := range 5 {
		record(service, bad, fmt.Sprintf("/orders/%d?bad", i)).Want(t, 500, "")
	}
	record(service, other, "/orders/9").Want(t, 200, "")
	record(service, bad, "/orders/9?bad").Want(t, 503, "", "Fusebox-Reason: open")
	wantCulprit(t, box, "GET /orders/* from 203.0.113.1")
}

func TestAServiceThatShedsOrIsSwitchedOffIsNoOutage(t *testing.T) {
	for reason, want := range map[error]fusebox.Outcomes{
		fusebox.ErrFull: {Neutral: 9}, fusebox.ErrDegraded: {Neutral: 9}, fusebox.ErrOpen: {Failure: 5, Open: 4},
	} {
		server := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
			fusehttp.Refuse(w, r, &fusebox.Rejection{Reason: reason})
		})
		for _, protocol := range []string{"text/plain", "application/grpc-web", "application/connect+json"} {
			box := guarded(t, fiveInARow())
			client := &http.Client{Transport: fusehttp.Transport(box.Guard("g"), nil)}
			for range 9 {
				webtest.Do(client, http.MethodPost, server, nil, "Content-Type: "+protocol)
			}
			webtest.WaitForOutcomes(t, box, "g", want)
		}
	}
}
