package proxy

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func criticalBaggage() string {
	return "Baggage: a=1, fusebox=" + chain.Member{Priority: int(fusebox.Critical), Began: time.Now(), Lot: 7}.String()
}

// showMember responds with the priority in the member, or "none", and the rest of the baggage.
func showMember(w http.ResponseWriter, r *http.Request) {
	priority := "none"
	value, _ := httpguard.FindMember(r.Header)
	if m, ok := chain.ParseMember(value, time.Now()); ok {
		priority = fusebox.Priority(m.Priority).String()
	}
	fmt.Fprint(w, priority, " ", strings.TrimPrefix(r.Header.Get("Baggage"), "fusebox="+value+","))
}

func TestAnUpstreamIsSentOnlyAMemberThatWasInheritedOrWritten(t *testing.T) {
	for _, c := range []struct{ guards, route, want string }{
		{"first: {}", "priority: low", "none a=1"},
		{"first: {propagate: true}", "priority: low", "low a=1"},
		{"first: {}, edge: {propagate: true}", "guard: edge", "normal a=1"},
		{"first: {propagate: true, inherit_from: 10.0.0.0/8}", "priority: low", "low a=1"},
		{"first: {inherit_from: 192.0.2.0/24}", "priority: low", "critical a=1"},
		{"first: {}, edge: {inherit_from: 192.0.2.1}", "guard: edge", "critical a=1"},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := beforeTwoApps(t, c.guards, "to: [first], "+c.route, showMember, nil)
			if got := p.send("GET", "/", "", criticalBaggage(), "X-Forwarded-For: 10.0.0.1").Text; got != c.want {
				t.Errorf("%+v: the upstream saw %s", c, got)
			}
		})
	}
}

func TestSomebodyElsesUpstreamIsSentNoMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := new(webtest.Network)
		network.Serve(t, "127.0.0.1:9001", http.HandlerFunc(showMember))
		p := serveInMemory(t, network, parse(t, `
			guards: {edge: {propagate: true, inherit_from: 192.0.2.1}}
			proxy:
				upstreams: {api: {url: "http://127.0.0.1:9001", forwarded: false}}
				routes: [{match: /, guard: edge, to: [api]}]`))
		p.send("GET", "/", "", criticalBaggage()).Want(t, 200, "none a=1")
	})
}

func TestLastGoodIgnoresTheMemberButNotTheRestOfTheBaggage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status := http.StatusOK
		app := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
		p := beforeTwoApps(t, "first: {propagate: true, inherit_from: 192.0.2.1}", "to: [first], fallback: [{last_good: 1h}]", app, nil)
		p.send("GET", "/", "", criticalBaggage()).Want(t, 200, "")
		status = http.StatusInternalServerError
		time.Sleep(time.Second)
		p.send("GET", "/", "", criticalBaggage()).Want(t, 200, "", "Age: 1")
		p.send("GET", "/", "", "Baggage: a=1").Want(t, 200, "", "Age: 1")
		p.send("GET", "/", "", "Baggage: a=2").Want(t, 500, "")
	})
}

func TestTheProxyMarksItsRetriesAndHeedsTheMarksOfOthers(t *testing.T) {
	retry := "Baggage: fusebox=1.1.946684800000.0.0.1" // at the start of fake time
	for _, c := range []struct {
		request, response string
		attempts          string // 1 for each that is marked as a retry
		retried, reason   string
	}{
		{"A: b", "A: b", "011", "true", "failure"},
		{"A: b", "Fusebox-Retried: true", "0", "true", "failure"},
		{retry, "A: b", "1", "", "failure"},
		{retry, "Fusebox-Reason: full", "1", "", "full"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var attempts string
			app := func(w http.ResponseWriter, r *http.Request) {
				baggage := r.Header.Get("Baggage")
				attempts += baggage[len(baggage)-1:]
				name, value, _ := strings.Cut(c.response, ": ")
				w.Header().Set(name, value)
				w.WriteHeader(http.StatusInternalServerError)
			}
			p := beforeTwoApps(t, "first: {retry: {}, propagate: true, inherit_from: 192.0.2.1}", "to: [first]", app, nil)
			p.send("GET", "/", "", c.request).Want(t, 500, "", "Fusebox-Retried: "+c.retried, "Fusebox-Reason: "+c.reason)
			if attempts != c.attempts {
				t.Errorf("%+v: the attempts were %s", c, attempts)
			}
		})
	}
}

func TestAFallbackKeepsTheMarksOfTheErrorThatItReplaces(t *testing.T) {
	for _, mark := range []string{"Fusebox-Reason: full", "Fusebox-Reason: degraded", "Fusebox-Retried: true"} {
		synctest.Test(t, func(t *testing.T) {
			app := func(w http.ResponseWriter, _ *http.Request) {
				name, value, _ := strings.Cut(mark, ": ")
				w.Header().Set(name, value)
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			p := beforeTwoApps(t, "first: {}", "to: [first], fallback: [{when: failure, status: 503, body: sorry}]", app, nil)
			p.send("GET", "/", "").Want(t, 503, "sorry", mark)
		})
	}
}

func TestARoutesRetriesDoNotMultiplyItsUpstreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		app := func(w http.ResponseWriter, _ *http.Request) {
			calls++
			w.WriteHeader(http.StatusInternalServerError)
		}
		p := beforeTwoApps(t, "first: {retry: {}}, edge: {retry: {}}", "guard: edge, to: [first]", app, nil)
		for range 2 {
			p.send("GET", "/", "").Want(t, 500, "", "Fusebox-Retried: true")
		}
		if calls != 2*3 {
			t.Errorf("two requests made %d calls", calls)
		}
	})
}
