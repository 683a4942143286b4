package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/redisstore"
)

// startWithACL starts a server that has the user of docs/reference/redis.md, also after a restart.
func startWithACL(t *testing.T) *redistest.Server {
	t.Helper()
	page, err := os.ReadFile("../docs/reference/redis.md")
	must(t, err)
	user := regexp.MustCompile("ACL SETUSER([^`]*)").FindSubmatch(page)[1]
	return redistest.Start(t, "user "+strings.Join(strings.Fields(string(user)), " "))
}

func aclURL(addr, timeout string) string {
	return "redis://fusebox:PASSWORD@" + addr + timeout + "&namespace=shop"
}

// A member is a Box behind a network of its own.
type member struct {
	*fusebox.Box
	t       *testing.T
	network *redistest.Relay
}

func join(t *testing.T, server *redistest.Server, name string, rules fusebox.Rules) member {
	t.Helper()
	network := redistest.NewRelay(t, server)
	store, err := redisstore.Open(aclURL(network.Addr(), "?timeout=2s"), nil)
	must(t, err)
	box, err := fusebox.New(rules, &fusebox.Options{Store: store, Instance: name, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { _ = box.Close() })
	return member{box, t, network}
}

func threeMembers(t *testing.T) (server *redistest.Server, a, b, c member) {
	t.Helper()
	server = startWithACL(t)
	rules := fusebox.Rules{Switches: map[string]fusebox.Plan{"reviews": {}, "coupons": {}}}
	a, b, c = join(t, server, "a", rules), join(t, server, "b", rules), join(t, server, "c", rules)
	for _, m := range []member{a, b, c} {
		awaitStore(t, m.Box, fusebox.Up, 3)
	}
	return server, a, b, c
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func off(name string) fusebox.Override {
	return fusebox.Override{Kind: fusebox.KindSwitch, Name: name, State: fusebox.Off, Author: "ann"}
}

func local(o fusebox.Override) fusebox.Override {
	o.Local = true
	return o
}

func (m member) set(o fusebox.Override) {
	m.t.Helper()
	_, err := m.Override(m.t.Context(), o)
	must(m.t, err)
}

func (m member) cutOff() {
	m.network.Break(true)
	redistest.Eventually(m.t, "the store is down", func() bool { return m.Status().Store.State == fusebox.Down })
}

func (m member) reconnect() {
	m.network.Break(false)
	redistest.Eventually(m.t, "the store is up", func() bool { return m.Status().Store.State == fusebox.Up })
}

func awaitSwitch(name string, on bool, members ...member) {
	for _, m := range members {
		m.t.Helper()
		redistest.Eventually(m.t, fmt.Sprint(name, " is on: ", on), func() bool { return m.Switch(name).On() == on })
	}
}

// awaitEntries waits for a number of journal entries with these words.
func (m member) awaitEntries(about fusebox.Kind, text string, want int) (events []fusebox.Event) {
	m.t.Helper()
	redistest.Eventually(m.t, fmt.Sprintf("the journal has %q %d times", text, want), func() bool {
		all, err := m.Journal(m.t.Context(), "", 1000)
		events = slices.DeleteFunc(all, func(e fusebox.Event) bool {
			entry := e.Name + " " + e.Cause + " " + e.Error
			return e.Kind != about || slices.ContainsFunc(strings.Fields(text), func(word string) bool { return !strings.Contains(entry, word) })
		})
		return err == nil && len(events) == want
	})
	return events
}

func TestOverridesThatRedisLosesArePutBackAndUndoneOnesStayUndone(t *testing.T) {
	t.Parallel()
	for _, first := range []string{"the one that missed the undo", "the others"} {
		t.Run(first, func(t *testing.T) {
			t.Parallel()
			server, a, b, c := threeMembers(t)
			a.set(off("reviews"))
			a.set(off("coupons"))
			awaitSwitch("coupons", false, b, c)
			c.cutOff()
			must(t, b.Undo(t.Context(), off("coupons")))
			awaitSwitch("coupons", true, a)
			a.cutOff()
			b.cutOff()
			server.Restart()
			order := []member{c, a, b}
			if first == "the others" {
				slices.Reverse(order)
			}
			for _, m := range order {
				if m.reconnect(); m.Switch("reviews").On() {
					t.Fatal("the override lapsed")
				}
			}
			awaitSwitch("coupons", true, a, b, c)
			a.awaitEntries(fusebox.KindOverride, "reviews put back", 1)
			redistest.Eventually(t, "only one is stored", func() bool {
				return server.Int("HEXISTS", "fusebox:shop:v1:{shop}:overrides", "switch:coupons") == 0
			})
			if late := join(t, server, "d", a.Rules()); late.Switch("reviews").On() || !late.Switch("coupons").On() {
				t.Errorf("a later instance has %+v", late.Status().Overrides)
			}
		})
	}
}

func TestAnOverrideThatIsDeletedWithoutAnUndoIsNotPutBack(t *testing.T) {
	t.Parallel()
	server, a, b, c := threeMembers(t)
	a.set(off("reviews"))
	awaitSwitch("reviews", false, b, c)
	c.cutOff()
	server.Do("DEL", "fusebox:shop:v1:{shop}:overrides", "fusebox:shop:v1:{shop}:revision")
	awaitSwitch("reviews", true, a, b)
	c.reconnect()
	awaitSwitch("reviews", true, c, a, b)
	if n := server.Int("HLEN", "fusebox:shop:v1:{shop}:overrides"); n != 0 {
		t.Errorf("%d records were written", n)
	}
}

func TestAChangeThatRedisDidNotConfirmSaysSoAndIsJournalledWhenMade(t *testing.T) {
	t.Parallel()
	_, a, b, _ := threeMembers(t)
	a.set(off("coupons")) // so that Redis knows the script
	unconfirmed := func(change func() error) {
		t.Helper()
		resume := a.network.Stall("switch:reviews")
		if err := change(); !errors.Is(err, fusebox.ErrUnconfirmed) || !strings.Contains(err.Error(), "may have been made") {
			t.Fatalf("got %v", err)
		}
		resume()
	}
	unconfirmed(func() error { _, err := a.Override(t.Context(), off("reviews")); return err })
	awaitSwitch("reviews", false, a, b)
	b.awaitEntries(fusebox.KindOverride, "reviews ann", 1)

	a.reconnect()
	unconfirmed(func() error {
		return a.Undo(t.Context(), fusebox.Override{Kind: fusebox.KindSwitch, Name: "reviews", Author: "bob", Reason: "fixed"})
	})
	awaitSwitch("reviews", true, a, b)
	b.awaitEntries(fusebox.KindOverride, "undone by bob (fixed)", 1)

	a.cutOff()
	if _, err := a.Override(t.Context(), off("reviews")); err == nil || !strings.Contains(err.Error(), "not stored") {
		t.Errorf("with no connection: %v", err)
	}
}

func TestEveryOverrideIsListedAndUndoneFromAnyInstance(t *testing.T) {
	t.Parallel()
	_, a, b, c := threeMembers(t)
	b.set(off("reviews"))
	awaitSwitch("reviews", false, a, c)
	a.cutOff()
	must(t, a.Undo(t.Context(), local(off("reviews"))))
	a.set(local(off("coupons")))
	a.reconnect()
	if o := a.Status().Overrides; !a.Switch("reviews").On() || len(o) != 2 || o[0].Elsewhere || !o[1].Elsewhere {
		t.Fatalf("a lists %+v", o)
	}
	for _, m := range []member{a, b} {
		redistest.Eventually(t, "both are listed", func() bool {
			all, err := m.Fleet(t.Context())
			return err == nil && len(all) == 3 && len(all[0].Overrides) > 0 && all[0].Overrides[0].Instance == "a" && len(all[1].Overrides) == 1
		})
	}

	must(t, a.Undo(t.Context(), off("reviews")))
	awaitSwitch("reviews", true, b, c)
	must(t, c.Undo(t.Context(), fusebox.Override{Kind: fusebox.KindSwitch, Name: "coupons", Author: "cat"}))
	awaitSwitch("coupons", true, a)
	b.awaitEntries(fusebox.KindOverride, "coupons undone by cat", 1)
	b.awaitEntries(fusebox.KindOverride, "reviews undone", 2) // on a only, and then everywhere

	a.set(local(off("coupons")))
	b.set(off("reviews"))
	if awaitSwitch("reviews", false, a); a.Switch("coupons").On() {
		t.Error("an earlier undo ended a new local override")
	}
}

func TestEntriesWrittenAfterAnOutageAreInOrderOfTime(t *testing.T) {
	t.Parallel()
	_, a, b, _ := threeMembers(t)
	a.cutOff()
	for i := range 200 {
		a.NoteReload(fmt.Sprint("early ", i))
	}
	b.NoteReload("late")
	b.awaitEntries(fusebox.KindReload, "late", 1)
	a.reconnect()
	b.awaitEntries(fusebox.KindReload, "early 199", 1)
	events, err := b.Journal(t.Context(), "", 10)
	must(t, err)
	if i := slices.IndexFunc(events, func(e fusebox.Event) bool { return e.Kind == fusebox.KindReload }); events[i].Cause != "late" || events[i+1].Cause != "early 199" {
		t.Errorf("got %+v", events)
	}
}

func TestAnInstanceThatIsKilledIsJournalledOnceAndOneThatClosesIsNot(t *testing.T) {
	t.Parallel()
	server, a, b, c := threeMembers(t)
	must(t, join(t, server, "d", a.Rules()).Close())
	c.cutOff()
	if lost := a.awaitEntries(fusebox.KindInstance, "killed", 1); !strings.Contains(lost[0].Cause, `"c"`) {
		t.Errorf("got %+v", lost)
	}
	b.awaitEntries(fusebox.KindInstance, "", 1)
}

func TestInstancesThatShareANameAreKeptApart(t *testing.T) {
	t.Parallel()
	server := startWithACL(t)
	first, second := join(t, server, "web", fusebox.Rules{}), join(t, server, "web", fusebox.Rules{})
	for _, m := range []member{first, second} {
		redistest.Eventually(t, "both are seen", func() bool {
			all, _ := m.Fleet(t.Context())
			s := m.Status().Store
			return s.SharedName && s.Instances == 2 && len(all) == 2 && all[0].Instance != all[1].Instance && all[0].Store.SharedName && all[1].Store.SharedName
		})
	}
	first.awaitEntries(fusebox.KindStore, `several named "web"`, 1)
	must(t, first.Close())
	redistest.Eventually(t, "the name is its own", func() bool { s := second.Status().Store; return !s.SharedName && s.Instances == 1 })
}

func TestInstancesThatDifferOnlyInASectionSaySo(t *testing.T) {
	t.Parallel()
	type section struct {
		Listen string `json:"listen"`
		URL    string `json:"url"`
	}
	_, a, b, c := threeMembers(t)
	version := a.Status().Rules.Version
	a.NoteSection("proxy", section{":1", "http://old"})
	b.NoteSection("proxy", section{":2", "http://new"})
	redistest.Eventually(t, "both know", func() bool { return a.Status().Store.MixedRules && b.Status().Store.MixedRules })
	if c.Status().Store.MixedRules || a.Status().Rules.Version != version {
		t.Error("an instance without sections differs, or the rules' version changed")
	}
	a.NoteSection("proxy", section{":1", "http://new"})
	redistest.Eventually(t, "they agree", func() bool { return !a.Status().Store.MixedRules && !b.Status().Store.MixedRules })
}

func TestAnIdleInstanceStopsSendingItsReportAndStaysInTheFleet(t *testing.T) {
	t.Parallel()
	server, rules := startWithACL(t), fusebox.Rules{Guards: map[string]fusebox.Policy{}, Limits: map[string]fusebox.Limit{}}
	const guards = 1100
	for i := range guards {
		rules.Guards[fmt.Sprint("g", i)] = fusebox.Policy{Breaker: &fusebox.Breaker{Consecutive: 1, OpenFor: time.Hour, Window: time.Second}}
	}
	a, b := join(t, server, "a", rules), join(t, server, "b", rules)
	for name := range rules.Guards {
		pass(a.Guard(name))()
	}
	_ = a.Guard("g999").Do(t.Context(), func(context.Context) error { return errors.New("down") })
	awaitReport := func() {
		redistest.Eventually(t, "b sees a, with the guard in trouble", func() bool {
			all, _ := b.Fleet(t.Context())
			return len(all) == 2 && time.Since(all[0].Time) < 10*time.Second && len(all[0].Guards) == 1000 && all[0].Guards[999].Breaker.State == fusebox.Open
		})
	}
	awaitReport()
	redistest.Eventually(t, "the calls are no longer recent", func() bool {
		time.Sleep(time.Second)
		s := a.Status()
		return s.Time.Sub(s.Guards[0].Recent.Until) > time.Second
	})
	redistest.Eventually(t, "a sends less than a report's worth", func() bool {
		before := a.network.Sent()
		time.Sleep(4 * time.Second) // longer than the pause between two reports
		return a.network.Sent()-before < 20_000
	})
	awaitReport()
	server.Do("FLUSHALL")
	awaitReport()
}

func TestAServerWithNeitherHelloNorClientIsUsed(t *testing.T) {
	t.Parallel()
	for credentials, config := range map[string]string{"": "", ":secret@": "requirepass secret"} {
		server := redistest.Start(t, `rename-command HELLO ""`, `rename-command CLIENT ""`, config)
		box := newBox(t, "redis://"+credentials+server.Addr+"/1"+longTimeout, fusebox.Rules{Limits: map[string]fusebox.Limit{"l": daily(3)}})
		if s := box.Status().Store; s.State != fusebox.Up {
			t.Fatalf("%+v", s)
		}
		wantPasses(t, 3, 5, allow(box, "l"))
	}
}

func TestAnUndoFromAFastClockDoesNotBlockLaterChanges(t *testing.T) {
	t.Parallel()
	server, a, b, _ := threeMembers(t)
	server.Do("HSET", "fusebox:shop:v1:{shop}:overrides", "undo:switch:reviews", `7258118460000 {"expires":"2200-01-01T00:00:00Z",`+
		`"data":{"kind":"undo","of":"switch","name":"reviews","since":"2199-01-01T00:00:00Z","until":"2200-01-01T00:00:00Z"}}`)
	a.set(off("reviews"))
	awaitSwitch("reviews", false, b)
	must(t, a.Undo(t.Context(), off("reviews")))
	if !a.Switch("reviews").On() {
		t.Fatal("the undo did nothing")
	}
	awaitSwitch("reviews", true, b)
}
