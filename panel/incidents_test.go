package panel_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

const night = `
limits: {api: {rate: 5/s, by: user}}
switches: {reviews: {off_when: {open: [payment]}}}
guards: {payment: {breaker: {ramp_up: 5s}, bulkhead: {max: 100, by: tenant}}, api: {limits: [api]}}`

// lastNight returns a state folder in which a process that has since stopped saw an outage and a surge.
func lastNight(t *testing.T) string {
	t.Helper()
	dir, began := t.TempDir(), time.Now().Add(-8*time.Hour)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(began))
		start := func() *fusebox.Box {
			return newBox(t, night, fusebox.Options{Store: must(diskstore.Open(dir)), Instance: "web-1"})
		}
		box := start()
		traffic := func(seconds int, err error, surge int) {
			for i := range 10 * seconds {
				call(box.Guard("payment").By("tenant", []string{"acme", "acme", "globex"}[i%3]), 1, err)
				call(box.Guard("api").By("user", fmt.Sprint(i%20)), 1, nil)
				call(box.Guard("api").By("user", "<b>scraper</b>"), surge, nil)
				time.Sleep(100 * time.Millisecond)
			}
		}
		down := errors.New("the bank is down")
		traffic(20, nil, 0)
		traffic(45, down, 0)
		must(box.Override(t.Context(), fusebox.Override{
			Kind: fusebox.KindSwitch, Name: "reviews", State: fusebox.Off, Author: "ann", Reason: "calling the bank",
		}))
		traffic(30, down, 0)
		traffic(30, nil, 0)
		check(t, box.Close())
		time.Sleep(3 * time.Hour)
		box = start()
		traffic(60, nil, 0)
		traffic(40, nil, 3)
		traffic(30, nil, 0)
		check(t, box.Close())
	})
	return dir
}

func nextMorning(t *testing.T, open opener) {
	dir := lastNight(t)
	b := open(writable(newBox(t, night, fusebox.Options{Store: must(diskstore.Open(dir))})))
	b.see("title", "All clear")
	b.see("td", "payment")
	for _, look := range []struct {
		width  int64
		scheme string
	}{{1280, "light"}, {390, "dark"}, {1280, "dark"}, {390, "light"}} {
		name := fmt.Sprint(look.width, "-", look.scheme)
		b.do("resize", screen(look.width, look.scheme))
		b.visit("incidents")
		b.see("tbody", "api", "payment", "recovered", "40s", "1m ")
		b.shoot("incidents-" + name)
		b.script(`document.querySelector('tbody tr:last-child a').click()`)
		b.see("main", "the bank is down", "web-1", "acme", "calling the bank", "switch reviews", "recovered")
		b.see(".pill.warn", "ramping up")
		b.until(`document.documentElement.scrollWidth <= innerWidth`)
		b.shoot("incident-" + name)
	}
}

func TestIncidentsArePickedByTimeNameAndID(t *testing.T) {
	h := writable(newBox(t, night, fusebox.Options{Store: must(diskstore.Open(lastNight(t)))}))
	for query, want := range map[string]int{"": 2, "since=6h": 1, "since=1h": 0, "name=reviews": 1, "n=1": 1} {
		if got := get[adminapi.Incidents](t, h, adminapi.IncidentsPath+"?"+query).Incidents; len(got) != want {
			t.Errorf("%q gives %+v", query, got)
		}
	}
	surge := get[adminapi.Incidents](t, h, adminapi.IncidentsPath).Incidents[0]
	full := get[adminapi.Incidents](t, h, adminapi.IncidentsPath+"?id="+surge.ID).Incidents[0]
	want := []fusebox.IncidentKey{{Label: "user", Key: "<b>scraper</b>", Count: surge.Affected}}
	if surge.Keys != nil || !slices.Equal(full.Keys, want) {
		t.Errorf("the list has %+v, and in full it is %+v", surge, full)
	}
	wantProblem(t, request(h, http.MethodGet, adminapi.IncidentsPath+"?id=x", ""), http.StatusBadRequest,
		adminapi.UnknownName, "no incident")
	wantProblem(t, request(h, http.MethodGet, adminapi.IncidentsPath+"?since=soon", ""), http.StatusBadRequest,
		adminapi.BadInput, "since")
}

func TestTheListGivesTheCauseOfAnIncidentThatIsRecovering(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box := newBox(t, "guards: {payment: {}}", fusebox.Options{})
		for _, err := range []error{errors.New("down"), nil} {
			for range 120 {
				call(box.Guard("payment"), 1, err)
				time.Sleep(100 * time.Millisecond)
			}
		}
		full := must(box.Incidents(t.Context()))[0]
		listed := get[adminapi.Incidents](t, writable(box), adminapi.IncidentsPath).Incidents[0]
		if want := full.Worst().Cause; listed.State != fusebox.Recovering || listed.Cause != want {
			t.Errorf("it is %s because %q, want recovering because %q", listed.State, listed.Cause, want)
		}
	})
}

func TestAFleetsOutageIsOneIncidentAndOneInstancesOutageNamesIt(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	var boxes []*fusebox.Box
	for _, name := range []string{"a", "b", "c"} {
		boxes = append(boxes, newInstance(t, redis, name))
	}
	fail := func(box *fusebox.Box, guard string, n int) {
		for range n {
			_ = box.Guard(guard).Do(t.Context(), func(context.Context) error { return errors.New("down") })
		}
	}
	for i, box := range boxes {
		check(t, box.Apply(fusebox.Rules{Guards: map[string]fusebox.Policy{"everywhere": {}, "here": {}}}))
		fail(box, "everywhere", 10*(i+1))
	}
	fail(boxes[1], "here", 7)
	redistest.Eventually(t, "an instance to show both", func() bool {
		var got []string
		for _, in := range get[adminapi.Incidents](t, writable(boxes[0]), adminapi.IncidentsPath).Incidents {
			got = append(got, fmt.Sprint(in.Name, " ", in.Affected, in.Instances))
		}
		slices.Sort(got)
		return slices.Equal(got, []string{"everywhere 60 [a b c]", "here 7 [b]"})
	})
}
