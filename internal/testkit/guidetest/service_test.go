package guidetest

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func greedyClient(s *site) {
	greedy := s.start(400, 3*time.Second, func(int) webtest.Result { return s.get(0, "/") })
	s.want("other clients", s.browse(3*time.Second, "/"), 1, "200")
	s.want("the greedy client", greedy(), 0.6, "429 limited")
}

func outage(s *site) {
	s.browse(2*time.Second, "/")
	s.become(brokenApp)
	s.browse(5*time.Second, "/")
	before := s.reached.Load()
	s.want("during the outage", s.browse(10*time.Second, "/"), 0.95, "503 open")
	if n := s.reached.Load() - before; n > 10 {
		s.t.Errorf("%d requests reached the app while its breaker was open", n)
	}
	s.become(healthyApp)
	s.browse(16*time.Second, "/")
	s.want("after the outage", s.browse(2*time.Second, "/"), 1, "200")
}

func hang(s *site) {
	s.become(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	began := time.Now()
	s.get(1, "/").Want(s.t, 504, "", "Fusebox-Reason: timeout")
	if waited := time.Since(began); waited > 21*time.Second {
		s.t.Errorf("the client waited for %v, which is more than two attempts", waited)
	}
}

// blip fails a call once.
func blip(s *site) {
	var fail atomic.Bool
	s.become(func(w http.ResponseWriter, r *http.Request) {
		if fail.Swap(false) {
			brokenApp(w, r)
		}
	})
	fail.Store(true)
	s.get(1, "/").Want(s.t, 200, "")
	fail.Store(true)
	s.post(1, "/order", "{}").Want(s.t, 500, "")
}

func extrasGoOff(path string) func(*site) {
	return func(s *site) {
		s.become(brokenApp)
		s.browse(5*time.Second, "/")
		s.get(1, path).Want(s.t, 200, "[]", "Fusebox-Reason: degraded")
		s.become(healthyApp)
		s.browse(40*time.Second, "/")
		s.get(1, path).Want(s.t, 200, "the app")
	}
}

// The app of the overloads below serves 100 requests a second.
const (
	workers  = 10
	latency  = 100 * time.Millisecond
	capacity = 100
)

// overload sends three times the capacity from many clients. Once that has settled, the other requests must all be served promptly.
func (s *site) overload(excess, other func(n int) webtest.Result) {
	s.t.Helper()
	s.become(smallApp(workers, latency))
	s.browse(5*time.Second, "/")
	surge := s.start(3*capacity, 15*time.Second, excess)
	time.Sleep(8 * time.Second)
	before := s.reached.Load()
	others := s.start(10, 6*time.Second, func(n int) webtest.Result {
		began := time.Now()
		res := other(n)
		if took := time.Since(began); took > time.Second {
			res.Err = fmt.Errorf("late by %v", took.Round(time.Second))
		}
		return res
	})
	s.want("the requests to keep", others(), 1, "200")
	if served := s.reached.Load() - before; served < 0.85*6*capacity {
		s.t.Errorf("the app served %d requests in 6 s", served)
	}
	s.want("the excess", surge(), 0.4, "503 full")
}

func surge(s *site) {
	s.overload(
		func(n int) webtest.Result { return s.get(1+n%100, "/") },
		func(int) webtest.Result { return s.get(0, "/healthz") })
}

func surgeOfPrefetches(s *site) {
	s.overload(
		func(n int) webtest.Result { return s.get(1+n%100, "/prefetch/1") },
		func(int) webtest.Result { return s.get(0, "/") })
}

func noisyTenant(s *site) {
	s.overload(
		func(int) webtest.Result { return s.get(1, "/", "X-API-Key: noisy") },
		func(n int) webtest.Result { return s.get(0, "/", fmt.Sprint("X-API-Key: quiet-", n%5)) })
}

const rightPassword = "right"

func login(account int, password string) string {
	return fmt.Sprintf(`{"email": "user%d@example.com", "password": %q}`, account, password)
}

func passwordGuessing(s *site) {
	oneAddress := s.start(100, time.Second, func(n int) webtest.Result { return s.post(0, "/login", login(100+n, "guess")) })()
	oneAccount := s.start(100, time.Second, func(n int) webtest.Result { return s.post(100+n, "/login", login(1, "guess")) })()
	if oneAddress["401"] != 20 || oneAccount["401"] != 10 {
		s.t.Errorf("guesses from one address got %v, and those at one account %v", oneAddress, oneAccount)
	}
	right := func(int) webtest.Result { return s.post(2, "/login", login(2, rightPassword)) }
	s.want("right passwords", s.start(5, 10*time.Second, right)(), 1, "200")
	s.post(1, "/login", login(1, rightPassword)).Want(s.t, 429, "")
	webtest.Must(s.t, s.box.Limiter("accounts").Reset(s.t.Context(), "user1@example.com"))
	s.post(1, "/login", login(1, rightPassword)).Want(s.t, 200, "")
}
