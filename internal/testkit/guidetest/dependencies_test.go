package guidetest

import (
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func oneReplicaFails(s *site) {
	s.browse(2*time.Second, "/")
	s.become(func(w http.ResponseWriter, r *http.Request) {
		if r.Context().Value(http.LocalAddrContextKey).(net.Addr).String() == secondAddress {
			brokenApp(w, r)
		}
	})
	onset := s.browse(10*time.Second, "/")
	s.want("as it fails", tally{"served": onset["200"] + onset["200 failure"], "not": onset["503 failure"]}, 1, "served")
	s.want("once it is out", s.browse(10*time.Second, "/"), 1, "200")
}

func allReplicasFail(s *site) {
	s.browse(2*time.Second, "/")
	s.become(brokenApp)
	s.browse(10*time.Second, "/")
	s.get(1, "/").Want(s.t, 200, "the app", "Fusebox-Reason: open")
	s.get(1, "/never-seen").Want(s.t, 503, "The catalog is unavailable")
	s.post(1, "/", "{}").Want(s.t, 503, "The catalog is unavailable")
}

func gameDay(s *site) {
	s.get(1, "/").Want(s.t, 200, "the app")
	drill := fusebox.Override{Kind: fusebox.KindFault, Name: "catalog", Delay: 5 * time.Second}
	s.override(drill)
	s.get(1, "/").Want(s.t, 200, "the app", "Fusebox-Reason: timeout")
	webtest.Must(s.t, s.box.Undo(s.t.Context(), drill))
	s.get(1, "/").Want(s.t, 200, "the app", "Fusebox-Reason: ")
}

func burstForAPartner(s *site) {
	var (
		mu       sync.Mutex
		arrivals []time.Time
	)
	s.become(func(w http.ResponseWriter, _ *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		arrivals = append(arrivals, time.Now())
		if n := len(arrivals); n > 10 && time.Since(arrivals[n-11]) < time.Second {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	send := func(n int) webtest.Result { return s.get(n%10, "/") }
	s.want("a burst that fits the wait", s.start(300, 100*time.Millisecond, send)(), 1, "200")
	if got := s.start(50, 10*time.Second, send)(); got["429"] > 0 || got["200"] < 90 {
		s.t.Errorf("five times the partner's rate got %v", got)
	}
}

func partnerSaysWait(s *site) {
	s.become(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "20")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	s.get(1, "/").Want(s.t, 429, "")
	s.become(healthyApp)
	calls := s.start(2, 10*time.Second, func(int) webtest.Result { return s.get(2, "/") })
	time.Sleep(19 * time.Second)
	if n := s.reached.Load(); n != 1 {
		s.t.Errorf("%d calls reached the partner while it had asked for a pause", n-1)
	}
	calls()
	time.Sleep(2 * time.Second)
	s.get(1, "/").Want(s.t, 200, "the app")
}
