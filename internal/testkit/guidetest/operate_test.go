package guidetest

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
	"github.com/fusebox/fusebox/redisstore"
)

// everyLever checks that each of the runbook's overrides stops what it says, and nothing else.
func everyLever(s *site) {
	ban, err := fusebox.ParseRate("0/s")
	webtest.Must(s.t, err)
	probe := func() string {
		return strings.Join([]string{
			outcome(s.get(1, "/")), outcome(s.get(1, "/reviews/1")), outcome(s.post(1, "/order", "{}")),
			outcome(s.post(1, "/pay", "{}")), outcome(s.get(256, "/")),
		}, ", ")
	}
	for want, lever := range map[string]fusebox.Override{
		"200, 200 degraded, 200, 200, 200":          {Kind: fusebox.KindSwitch, Name: "extras", State: fusebox.Off},
		"200, 200, 503 degraded, 503 degraded, 200": {Kind: fusebox.KindSwitch, Name: "writes", State: fusebox.Off},
		"200, 200, 200, 503 open, 200":              {Kind: fusebox.KindBreaker, Name: "payment", State: fusebox.Open},
		"429 limited, 429 limited, 429 limited, 429 limited, 200": {
			Kind: fusebox.KindLimit, Name: "per-client", Key: "203.0.113.0/24", Rate: ban,
		},
	} {
		s.override(lever)
		if got := probe(); got != want {
			s.t.Errorf("with the %s %s: got %s, want %s", lever.Kind, lever.Name, got, want)
		}
		webtest.Must(s.t, s.box.Undo(s.t.Context(), lever))
		if got := probe(); got != "200, 200, 200, 200, 200" {
			s.t.Errorf("after the %s %s: got %s", lever.Kind, lever.Name, got)
		}
	}
}

func outageIsRecorded(s *site) {
	const customer = "X-Customer: acme"
	s.browse(2*time.Second, "/", customer)
	s.become(brokenApp)
	began := time.Now()
	during := s.browse(10*time.Second, "/", customer)
	s.become(healthyApp)
	after := s.browse(35*time.Second, "/", customer)

	incidents, err := s.box.Incidents(s.t.Context())
	webtest.Must(s.t, err)
	if len(incidents) != 1 {
		s.t.Fatalf("one outage gave %+v", incidents)
	}
	in, lost := incidents[0], during["500 failure"]+during["503 open"]+after["503 open"]
	if in.Name != "app" || in.End.IsZero() || in.Start.Sub(began).Abs() > time.Second || in.Affected != int64(lost) {
		s.t.Errorf("%d requests were lost from %v, and the record is %+v", lost, began, in)
	}
	if !slices.ContainsFunc(in.Keys, func(k fusebox.IncidentKey) bool { return k.Key == "acme" }) {
		s.t.Errorf("the most affected are %+v", in.Keys)
	}
}

func greedyClientOfAFleet(t *testing.T, rules string) {
	t.Helper()
	redis := redistest.Start(t)
	var fleet []*site
	for range 3 {
		// On a busy machine, a late reply must not pass for an outage.
		store, err := redisstore.Open(redis.URL()+"?timeout=5s", nil)
		webtest.Must(t, err)
		fleet = append(fleet, newSiteOn(t, rules, store))
	}
	redistest.Eventually(t, "the instances see each other", func() bool {
		return !slices.ContainsFunc(fleet, func(s *site) bool { return s.box.Status().Store.Instances < len(fleet) })
	})
	flood := func(client int, when string) {
		began, got := time.Now(), tally{}
		for n := range 1200 {
			got[outcome(fleet[n%3].get(client, "/"))]++
		}
		// The burst of 600, what refilled meanwhile, and a permit of rounding for each share.
		if most := 603 + int(10*time.Since(began).Seconds()); got["200"] < 600 || got["200"] > most {
			t.Errorf("%s, the greedy client got %v, and not 600 to %d", when, got, most)
		}
		for _, s := range fleet {
			s.get(client+1, "/").Want(t, 200, "")
		}
	}
	for _, s := range fleet {
		s.become(func(http.ResponseWriter, *http.Request) {}) // instant, since this is real time
	}
	flood(1, "with Redis")
	redis.Stop()
	flood(3, "while Redis is down")
}
