package redisstore

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestRedisKeepsTheLatestIncidentsOfTheLast30Days(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := start(t, server.URL())
	save := func(first, last int) {
		var records []store.Incident
		for i := first; i <= last; i++ {
			records = append(records, store.Incident{Key: fmt.Sprint(i), Data: []byte("{}")})
		}
		webtest.Must(t, in.SaveIncidents(t.Context(), records))
	}
	want := func(since time.Time, n int, oldest string) (next time.Time) {
		t.Helper()
		records, next, err := in.Incidents(t.Context(), since)
		if err != nil || len(records) != n || records[n-1].Key != oldest {
			t.Fatalf("got %d records and %v; want %d, back to %s", len(records), err, n, oldest)
		}
		return next
	}
	hash, saved := in.incidentKeys()[0], in.incidentKeys()[1]

	save(1, 2)
	for key, days := range map[string]int{"1": 31, "2": 29} {
		server.Do("ZADD", saved, fmt.Sprint(time.Now().Add(-time.Duration(days)*24*time.Hour).UnixMicro()), key)
	}
	save(3, 3)
	want(time.Time{}, 2, "2")

	save(4, maxIncidents+500)
	next := want(time.Time{}, maxIncidents, "501")
	if n := server.Int("HLEN", hash); n != maxIncidents {
		t.Errorf("the hash has %d records", n)
	}
	save(700, 700)
	want(next, 1, "700")
}

// Three instances of the binary wrote the sample. One was killed, and the others stopped during a surge.
// It is never edited.
func TestStoredIncidentsOpenWhole(t *testing.T) {
	t.Parallel()
	sample, err := os.ReadFile("testdata/v1-incidents.json")
	webtest.Must(t, err)
	lately := time.Now().UTC().AddDate(0, 0, -2).Format(time.DateOnly) // they are kept by the real clock
	server := serverWith(t, strings.ReplaceAll(string(sample), "2027-01-02", lately))
	box := secondRelease.box(t, store.Seal(open(t, server.URL(), Options{Timeout: longTimeout})))
	all, err := box.Incidents(t.Context())
	webtest.Must(t, err)
	var got string
	for _, in := range all {
		got += fmt.Sprintln(in.ID, in.Kind, in.Name, in.State, in.Affected, in.Counts.Slow, in.Instances, in.Keys)
	}
	const want = `6jyjlrx2 limit plan outcome unknown 120 0 [web-1 web-2] [{header.X-Tenant acme 120}]
kbtog5tx guard search recovered 0 42 [web-1 web-2 web-3] []
lhnm5frr upstream api recovered 72 0 [web-2] []
gomks3yj guard app recovered 250 0 [web-1 web-2 web-3] [{header.X-Tenant acme 166} {header.X-Tenant globex 84}]
`
	if got != want {
		t.Fatalf("got\n%s", got)
	}
	outage := all[3]
	if len(outage.States) != 3 || len(outage.Actions) != 1 || outage.End.Sub(outage.Start) != 36383*time.Millisecond {
		t.Errorf("the outage is %+v", outage)
	}
}

func TestTheEndOfALapsedNoticeGoesToOneInstance(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := start(t, server.URL()), start(t, server.URL())
	notices := []store.Notice{
		{ID: "over", Lease: time.Millisecond, End: "resolved"}, {ID: "on", Lease: time.Hour, End: "no"},
	}
	_, err := a.Hold(t.Context(), notices)
	webtest.Must(t, err)
	_, err = b.Hold(t.Context(), []store.Notice{{ID: "over", Lease: time.Millisecond, End: "other", KeepEnd: true}})
	webtest.Must(t, err)
	var ended []string
	redistest.Eventually(t, "the notice to lapse", func() bool {
		for _, in := range []instance{b, a} {
			in.holding = time.Now().Add(-2 * lostAfter) // it has been connected for long enough to judge
			held, err := in.Hold(t.Context(), nil)
			webtest.Must(t, err)
			ended = append(ended, held.Ended...)
		}
		return len(ended) > 0
	})
	if !slices.Equal(ended, []string{"resolved"}) {
		t.Errorf("got %q", ended)
	}
}
