//go:build unix

package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A behavior is how the flaky upstream treats a request that it has taken.
type behavior int32

const (
	healthy behavior = iota
	hanging
	resetting
	failing
	stalling // in the middle of its response
)

// A shop is two upstreams that note every payment that reaches either.
type shop struct {
	flaky, steady *httptest.Server
	behavior      atomic.Int32
	pdfsFail      atomic.Bool
	site, parts   workers
	// page serves a page from its parts.
	page http.HandlerFunc

	mu       sync.Mutex
	payments map[string]int

	tenants tenants
}

const (
	workerCount = 9
	workTime    = 100 * time.Millisecond // on average
)

// workers serve calls in order of arrival, so that too many calls make each one slow.
type workers chan struct{}

func (w workers) work() {
	w <- struct{}{}
	time.Sleep(jitter(workTime))
	<-w
}

// tenants counts the calls that each tenant has running.
type tenants struct {
	mu      sync.Mutex
	inFleet map[string]int
	onProxy map[[2]string]int
	// overCap has the moments at which the fleet ran too many.
	overCap        []time.Time
	mostOnOneProxy int
}

func (t *tenants) add(r *http.Request, calls int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tenant := r.Header.Get("X-Key")
	here := [2]string{tenant, r.Header.Get("X-Proxy")}
	t.inFleet[tenant] += calls
	t.onProxy[here] += calls
	if t.mostOnOneProxy = max(t.mostOnOneProxy, t.onProxy[here]); calls > 0 && t.inFleet[tenant] > maxPerTenant {
		t.overCap = append(t.overCap, time.Now())
	}
}

func newShop(page http.HandlerFunc) *shop {
	s := &shop{payments: map[string]int{}, tenants: tenants{inFleet: map[string]int{}, onProxy: map[[2]string]int{}}}
	s.site, s.parts, s.page = make(workers, workerCount), make(workers, workerCount), page
	s.steady = httptest.NewServer(http.HandlerFunc(s.serve))
	s.flaky = httptest.NewServer(http.HandlerFunc(s.misbehave))
	return s
}

func (s *shop) recordPayment(r *http.Request) {
	if r.Method == http.MethodPost {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.payments[r.URL.Query().Get("id")]++
	}
}

// serve is the steady upstream. Its slower calls are often running when a fault begins.
func (s *shop) serve(w http.ResponseWriter, r *http.Request) {
	const work = storeTimeout / 2
	s.recordPayment(r)
	if strings.HasSuffix(r.URL.Path, "/pdf") && s.pdfsFail.Load() {
		w.WriteHeader(http.StatusInternalServerError)
	}
	switch r.URL.Path {
	case "/site", "/callback":
		s.site.work()
	case "/page", "/vital-page":
		s.page(w, r)
	case "/part":
		s.parts.work()
	case "/tenant":
		s.tenants.add(r, 1)
		defer s.tenants.add(r, -1)
		time.Sleep(work)
	case "/chat":
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: {}\n\n")
		_ = http.NewResponseController(w).Flush() // the proxy may have been killed
		time.Sleep(work)
		fmt.Fprintf(w, "data: {\"usage\": {\"total_tokens\": %d}}\n\ndata: [DONE]\n\n", realCost)
	case "/login":
		if time.Sleep(work); rand.N(4) == 0 {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}
}

func (s *shop) misbehave(w http.ResponseWriter, r *http.Request) {
	s.recordPayment(r)
	_ = r.ParseForm() // the server notices a hang-up only once the body is read
	control := http.NewResponseController(w)
	switch behavior(s.behavior.Load()) {
	case hanging:
		<-r.Context().Done()
	case resetting:
		if conn, _, err := control.Hijack(); err == nil {
			_ = conn.(*net.TCPConn).SetLinger(0) // so that closing sends a reset
			conn.Close()
		}
	case failing:
		w.WriteHeader(http.StatusInternalServerError)
	case stalling:
		fmt.Fprint(w, "half an ans")
		_ = control.Flush() // the proxy may have given up already
		<-r.Context().Done()
	}
}

// closeConnections closes the connections that the proxies keep for later.
func (s *shop) closeConnections() {
	s.flaky.CloseClientConnections()
	s.steady.CloseClientConnections()
}

func (s *shop) close() {
	s.flaky.Close()
	s.steady.Close()
}

func (s *shop) checkPayments() (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, n := range s.payments {
		if n > 1 {
			return "", fmt.Errorf("payment %s arrived %d times", id, n)
		}
	}
	if len(s.payments) == 0 {
		return "", errors.New("none arrived at all")
	}
	return fmt.Sprint(len(s.payments), " payments"), nil
}
