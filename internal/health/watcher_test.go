package health_test

import (
	"slices"
	"testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/redisstore"
)

// newFleet starts the instances a, b and c.
func newFleet(t *testing.T, redis *redistest.Server) (fleet []rig) {
	t.Helper()
	for _, name := range []string{"a", "b", "c"} {
		store, err := redisstore.Open(redis.URL()+"?timeout=3s", nil)
		if err != nil {
			t.Fatal(err)
		}
		fleet = append(fleet, newRig(t, "guards: {g: {}}", fusebox.Options{Instance: name, Store: store}))
	}
	return fleet
}

func TestAFleetsIncidentKeepsItsStartAndIDWhenTheFirstToSeeItHasLeft(t *testing.T) {
	t.Parallel()
	fleet := newFleet(t, redistest.Start(t))
	b, c := fleet[1], fleet[2]
	b.call(b.Guard("g"), 10, errRefused)
	first := b.Status().Incidents[0]
	b.must(b.Close())
	c.call(c.Guard("g"), 10, errRefused)

	watcher := health.NewWatcher(fleet[0].Box)
	redistest.Eventually(t, "c's trouble to show as b's incident", func() bool {
		all := watcher.Report(t.Context()).Conditions
		return len(all) == 1 && slices.Equal(all[0].On, []string{"c"}) &&
			all[0].Incident == first.ID && all[0].Since.Equal(first.Start)
	})
}

func TestAnotherInstancesTroubleShowsAndTurnsUnknownWithoutRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	fleet := newFleet(t, redis)
	for _, r := range fleet[1:] {
		r.call(r.Guard("g"), 10, errRefused)
	}
	watcher := health.NewWatcher(fleet[0].Box)
	var report health.Report
	await := func(headline string, holds func() bool) {
		t.Helper()
		redistest.Eventually(t, headline, func() bool {
			report = watcher.Report(t.Context())
			return report.Headline == headline && holds()
		})
	}
	await("1 failing", func() bool { return slices.Equal(report.Conditions[0].On, []string{"b", "c"}) })

	redis.Stop()
	await("store down, fleet unknown", func() bool { return true })
	old := health.Named(report.Conditions, "g")
	if len(old) != 2 || old[0].Kind != health.KindFleet || old[1].Level != health.Unknown || old[1].AsOf.IsZero() || !report.Instances[1].Stale {
		t.Errorf("the old news is %+v", old)
	}
}

func TestAnInstanceWithoutAReportIsUnknown(t *testing.T) {
	own := fusebox.Status{Store: fusebox.StoreStatus{Kind: "redis", State: fusebox.Up, Instances: 2}}
	if got := health.Merge(health.Judged(own), nil, nil); got.Level != health.Unknown || got.Headline != "fleet unknown" {
		t.Errorf("got %+v", got)
	}
}
