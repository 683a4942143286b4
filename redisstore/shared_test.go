package redisstore

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

func (in instance) put(key string, life time.Duration) {
	in.t.Helper()
	if err := in.Put(in.t.Context(), store.Override{Key: key, Expires: time.Now().Add(life), Data: []byte(`{}`)}); err != nil {
		in.t.Fatal(err)
	}
}

func (in instance) overrideKeys() (keys []string) {
	in.host.locked(func() {
		for _, o := range in.host.overrides {
			keys = append(keys, o.Key)
		}
	})
	slices.Sort(keys)
	return keys
}

func (in instance) awaitOverrides(want ...string) {
	in.t.Helper()
	redistest.Eventually(in.t, fmt.Sprint("the overrides are ", want), func() bool { return slices.Equal(in.overrideKeys(), want) })
}

func (in instance) awaitRoster(want ...string) {
	in.t.Helper()
	redistest.Eventually(in.t, fmt.Sprint("the roster is ", want), func() (same bool) {
		in.host.locked(func() { same = slices.Equal(slices.Sorted(maps.Keys(in.host.roster)), want) })
		return same
	})
}

func (in instance) append(entries ...store.Entry) {
	in.t.Helper()
	if err := in.Append(in.t.Context(), entries); err != nil {
		in.t.Fatal(err)
	}
}

func (in instance) wantJournal(name string, n int, want ...string) {
	in.t.Helper()
	entries, err := in.Journal(in.t.Context(), name, n)
	var got []string
	for _, e := range entries {
		got = append(got, string(e.Data))
	}
	if err != nil || !slices.Equal(got, want) {
		in.t.Fatalf("journal of %q: %q, %v; want %q", name, got, err, want)
	}
}

func TestOverridesReachEveryInstance(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	gone := redistest.Start(t)
	gone.Stop()
	relay := redistest.NewRelay(t, gone)
	a, b, away := start(t, server.URL()), start(t, server.URL()), start(t, relay.URL())

	a.put("x", time.Hour)
	a.put("y z\n", time.Hour)
	a.put("ended", -time.Second)
	want := []string{"x", "y z\n"}
	if got := a.overrideKeys(); !slices.Equal(got, want) {
		t.Errorf("Put returned before its own host had %q", got)
	}
	if got := start(t, server.URL()).overrideKeys(); !slices.Equal(got, want) {
		t.Errorf("a later instance started with %q", got)
	}
	b.awaitOverrides(want...)
	relay.Point(server)
	away.awaitOverrides(want...)

	if err := b.Delete(t.Context(), "x"); err != nil {
		t.Fatal(err)
	}
	a.awaitOverrides("y z\n")
	server.Do("FLUSHALL")
	a.awaitOverrides()
}

func TestOverridesAreKeptAsLongAsTheLongestAndNoLonger(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := start(t, server.URL())
	in.put("long", 48*time.Hour)
	server.Do("HSET", in.keys.overrides, "old", `1 {"expires":"2001-01-01T00:00:00Z"}`, "damaged", "9999999999999 {")
	in.put("short", time.Minute)
	in.awaitOverrides("long", "short")
	if ttl := server.Int("TTL", in.keys.overrides); ttl < 48*3600 || server.Int("HEXISTS", in.keys.overrides, "old") == 1 {
		t.Errorf("TTL %d, or an ended override was kept", ttl)
	}
}

func TestJournalIsOrderedBoundedAndKeepsRepeatsOnce(t *testing.T) {
	t.Parallel()
	in := start(t, redistest.Start(t).URL())
	in.wantJournal("", 5)
	entries := []store.Entry{{Name: "first", Data: []byte("-3")}, {Name: `a "b"`, Data: []byte("-2")}, {Name: "a", Data: []byte("-1")}}
	in.append(entries[:2]...)
	in.append(entries...)
	in.wantJournal("", 5, "-1", "-2", "-3")
	in.wantJournal("", 0)

	entries = nil
	for i := range journalSize - 2 {
		entries = append(entries, store.Entry{Name: "ab", Data: fmt.Append(nil, i)})
	}
	in.append(entries...)
	in.wantJournal("first", 5)
	in.wantJournal(`a "b"`, 5, "-2")
	in.wantJournal("a", 5, "-1")
	in.wantJournal("ab", 2, "9997", "9996")
	if all, err := in.Journal(t.Context(), "", 2*journalSize); err != nil || len(all) != journalSize {
		t.Errorf("%d entries, %v", len(all), err)
	}
}

func TestRosterFollowsInstances(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	join := func(name string) instance {
		return startAs(t, name, open(t, server.URL(), Options{Timeout: longTimeout}))
	}
	a, b, c := join("a"), join("b"), join("c")
	a.awaitRoster("a", "b", "c")
	a.host.locked(func() {
		if version := a.host.roster["b"]; version != "rules of b" {
			t.Errorf("b has %q", version)
		}
	})
	wantReports := func(want string) {
		redistest.Eventually(t, "the reports are "+want, func() bool {
			reports, _ := a.Reports(t.Context())
			return fmt.Sprintf("%s", reports) == want
		})
	}
	wantReports(`["a" "b" "c"]`)

	if err := b.Close(); err != nil || server.Int("HEXISTS", a.keys.roster, "b") == 1 {
		t.Errorf("a closed instance is still listed (%v)", err)
	}
	c.stop() // as if killed
	a.awaitRoster("a")
	wantReports(`["a"]`)
}

func TestTheFirstInstanceBackDoesNotThinkItselfAlone(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := start(t, server.URL()), startAs(t, "b", open(t, server.URL(), Options{Timeout: longTimeout}))
	a.awaitRoster("a", "b")
	a.stop()
	b.stop()
	a.watching.Wait()
	b.watching.Wait()
	server.Do("FLUSHALL")
	a.roster.interrupt()
	if _, err := a.heartbeat(t.Context()); err != nil {
		t.Fatal(err)
	}
	a.awaitRoster("a", "b")
}

func TestNamespacesShareNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	shop := start(t, server.URL()+"?namespace=shop")
	shop.admits(5, 8, hourly("l"))
	shop.put("k", time.Hour)
	shop.append(store.Entry{Data: []byte("1")})

	mail := startAs(t, "b", open(t, server.URL()+"?namespace=shop", Options{Namespace: "mail", Timeout: longTimeout}))
	mail.admits(5, 8, hourly("l"))
	mail.awaitOverrides()
	mail.awaitRoster("b")
	mail.wantJournal("", 5)
}
