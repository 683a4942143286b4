package guidetest

import (
	"math/rand/v2"
	"net/http"
	"net/http/cookiejar"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httproom"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// checkOut waits for its turn, and then takes three steps. It returns the last response, unless it left the line.
func (s *site) checkOut(pause time.Duration, leaves time.Time) (res webtest.Result, left bool) {
	const shop = "http://" + proxyAddress
	jar, _ := cookiejar.New(nil)
	browser := &http.Client{Transport: s.client(1).Transport, Jar: jar}
	res = webtest.Get(browser, shop+"/cart")
	for httproom.TellsToWait(res.Header) {
		time.Sleep(httpguard.RetryAfter(res.Header.Values))
		if time.Now().After(leaves) {
			return res, true
		}
		res = webtest.Get(browser, shop+"/cart")
	}
	for _, path := range []string{"/address", "/checkout"} {
		if res.StatusCode == http.StatusOK {
			time.Sleep(pause)
			res = webtest.Do(browser, http.MethodPost, shop+path, nil)
		}
	}
	return res, false
}

// crowdOfShoppers brings five times as many as the shop can serve, after a quiet spell.
func crowdOfShoppers(s *site) {
	const (
		checkouts   = 20 // a second, at most
		quiet, sale = 10 * time.Second, 40 * time.Second
	)
	s.become(smallApp(12, 200*time.Millisecond))
	var (
		completed, broken atomic.Int64
		shoppers          sync.WaitGroup
	)
	shoppers.Go(func() {
		time.Sleep(quiet + sale/2)
		s.post(2, "/payment-callback", "{}").Want(s.t, 200, "")
		s.get(2, "/healthz").Want(s.t, 200, "")
	})
	end, random := time.Now().Add(quiet+sale), rand.New(rand.NewPCG(1, 1))
	for time.Now().Before(end) {
		pause := time.Duration(1e9 + random.Int64N(2e9))
		leaves := time.Now().Add(time.Duration(3e9 + random.Int64N(6e9)))
		shoppers.Go(func() {
			switch res, left := s.checkOut(pause, leaves); {
			case left:
			case res.StatusCode != http.StatusOK:
				broken.Add(1)
			case 0 < time.Until(end) && time.Until(end) < sale:
				completed.Add(1)
			}
		})
		rate := 5.0 * checkouts
		if time.Until(end) > sale {
			rate = checkouts / 3
		}
		time.Sleep(time.Duration(random.ExpFloat64() / rate * 1e9))
	}
	if s.box.Switch("extras").On() {
		s.t.Error("extras is on while shoppers wait")
	}
	shoppers.Wait()
	// None of the sale's checkouts can end in its first 4 s.
	possible := checkouts * (sale.Seconds() - 4)
	if float64(completed.Load()) < 0.85*possible || broken.Load() > 0 {
		s.t.Errorf("%d checkouts of %.0f were completed, and %d broke", completed.Load(), possible, broken.Load())
	}
}

func plannedPeak(s *site) {
	s.get(1, "/reviews/1").Want(s.t, 200, "the app")
	time.Sleep(10 * time.Minute)
	s.get(1, "/reviews/1").Want(s.t, 200, "[]", "Fusebox-Reason: degraded")
	s.get(1, "/").Want(s.t, 200, "the app")
	time.Sleep(40 * time.Minute)
	s.get(1, "/reviews/1").Want(s.t, 200, "the app")
}
