package redisstore

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
	"github.com/fusebox/fusebox/rules"
)

// A release names the folder of samples that one released binary wrote. It served shop.yaml as web-1,
// once on a state folder and once on Redis, got the same requests and commands both times, and was killed.
type release string

const (
	firstRelease  release = "dc1b957"
	secondRelease release = "2e980bb"
)

func (r release) path(name string) string {
	return filepath.Join("../internal/testkit/repotest/testdata", string(r), name)
}

// read returns a sample with its dates moved, since overrides end by the real clock: the day
// on which it was written into the past, and the end of its week-long overrides far ahead.
func (r release) read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(r.path(name))
	webtest.Must(t, err)
	moved := strings.NewReplacer("2027-01-02T", "2020-01-02T", "2027-01-09T", "2200-01-09T").Replace(string(text))
	return regexp.MustCompile(`"1799506\d{6} `).ReplaceAllString(moved, `"7259000000000 `) // when Redis may drop one
}

func (r release) box(t *testing.T, s fusebox.Store) *fusebox.Box {
	t.Helper()
	shop, err := rules.Load(r.path("shop.yaml"))
	webtest.Must(t, err)
	box, err := fusebox.New(shop, &fusebox.Options{Store: s, Instance: "next", Logger: slog.New(slog.DiscardHandler)})
	webtest.Must(t, err)
	t.Cleanup(func() { _ = box.Close() })
	return box
}

// A storedEvent is a journal entry, as JSON of any shape.
type storedEvent = map[string]any

// onDisk opens a copy of the state folder. It also returns the journal as it is stored.
func (r release) onDisk(t *testing.T) (*fusebox.Box, []storedEvent) {
	t.Helper()
	dir := t.TempDir()
	files, err := os.ReadDir(r.path("state"))
	webtest.Must(t, err)
	for _, file := range files {
		text := r.read(t, "state/"+file.Name())
		webtest.Must(t, os.WriteFile(filepath.Join(dir, file.Name()), []byte(text), 0o600))
	}
	var journal []storedEvent
	for line := range strings.Lines(r.read(t, "state/journal.v1.jsonl")) {
		var entry struct{ Event storedEvent }
		webtest.Must(t, json.Unmarshal([]byte(line), &entry))
		journal = append(journal, entry.Event)
	}
	state, err := diskstore.Open(dir)
	webtest.Must(t, err)
	return r.box(t, state), journal
}

// redis starts a server with the sample's data. It also returns the journal as it is stored.
func (r release) redis(t *testing.T) (*redistest.Server, []storedEvent) {
	t.Helper()
	server := serverWith(t, r.read(t, "redis.json"))
	members, err := server.Do("ZRANGE", "fusebox:default:v1:{default}:journal", "0", "-1").AsStrSlice()
	webtest.Must(t, err)
	journal := make([]storedEvent, len(members))
	for i, member := range members {
		_, data, _ := strings.Cut(member, " ")
		webtest.Must(t, json.Unmarshal([]byte(data), &journal[i]))
	}
	return server, journal
}

// boxOn counts by a clock that stands at the minute after the samples were written.
func (r release) boxOn(t *testing.T, server *redistest.Server) *fusebox.Box {
	t.Helper()
	f := open(t, server.URL(), Options{Timeout: longTimeout})
	f.clock = time.Date(2027, 1, 2, 14, 54, 0, 0, time.UTC).UnixNano
	return r.box(t, store.Seal(f))
}

func (r release) onRedis(t *testing.T) (*fusebox.Box, []storedEvent) {
	t.Helper()
	server, journal := r.redis(t)
	return r.boxOn(t, server), journal
}

func describeOverride(o fusebox.Override) string {
	effect := string(o.State)
	switch o.Kind {
	case fusebox.KindLimit:
		effect = o.Rate.String()
	case fusebox.KindFault:
		effect = fmt.Sprint(o.Share, " ", o.Delay)
	default:
	}
	return fmt.Sprintf("%s %s[%s] %s by %s (%s)", o.Kind, o.Name, o.Key, effect, o.Author, o.Reason)
}

func TestReleasedOverridesAndJournalsOpenWhole(t *testing.T) {
	t.Parallel()
	for r, want := range map[release][]string{
		firstRelease: {
			"breaker stock[] closed by root (false alarm)",
			"limit visits[] 60/day by root (launch)",
			"switch reviews[] off by root (load)",
		},
		secondRelease: {
			"breaker pay[b.example] open by ann (draining)",
			"fault pay[] 0.25 0s by ann (drill)",
			"fault stock[] 0.2 2s by ann ()",
			"limit plan[] 7/month by ann (launch)",
			"limit plan[fp:4803d83c9a69ed7a] 16/month by ann (trial)",
			"limit visits[203.0.113.0/24] 0/s by ann (scraping)",
			"switch reviews[] off by ann (load)",
		},
	} {
		stores := map[string]func(*testing.T) (*fusebox.Box, []storedEvent){"disk": r.onDisk, "redis": r.onRedis}
		for kind, open := range stores {
			t.Run(string(r)+"/"+kind, func(t *testing.T) {
				box, journal := open(t)
				s := box.Status()
				var got []string
				for _, o := range slices.Concat(s.Overrides, s.KeyOverrides) {
					got = append(got, describeOverride(o))
				}
				slices.Sort(got)
				if !slices.Equal(got, want) {
					t.Errorf("the overrides are\n%s", strings.Join(got, "\n"))
				}
				if box.Switch("reviews").On() || !box.Switch("coupons").On() || !box.Switch("banners").On() {
					t.Errorf("the switches are %+v", s.Switches)
				}
				wantWholeJournal(t, box, journal)
			})
		}
	}
}

// wantWholeJournal checks that every stored field is read, and that opening the store journalled nothing twice.
func wantWholeJournal(t *testing.T, box *fusebox.Box, stored []storedEvent) {
	t.Helper()
	events, err := box.Journal(t.Context(), "", 100)
	webtest.Must(t, err)
	events = slices.DeleteFunc(events, func(e fusebox.Event) bool { return e.Kind == fusebox.KindInstance })
	// The entry for the first failed trial was replaced by one that counts two.
	stored = slices.DeleteFunc(stored, func(e storedEvent) bool { return e["count"] == 1.0 })
	if len(events) != len(stored) || len(stored) < 20 {
		t.Fatalf("%d entries are stored, and %d read: %+v", len(stored), len(events), events)
	}
	read := make([]storedEvent, len(events))
	for i, e := range events {
		data, err := json.Marshal(e)
		webtest.Must(t, err)
		webtest.Must(t, json.Unmarshal(data, &read[i]))
	}
	for _, entry := range stored {
		if o, ok := entry["override"].(map[string]any); ok && o["calendar"] == "month" {
			o["rate"] = strings.Replace(fmt.Sprint(o["rate"]), "/30d", "/month", 1)
			delete(o, "calendar")
		}
		if !slices.ContainsFunc(read, func(e storedEvent) bool { return includes(e, entry) }) {
			t.Errorf("this entry is not read whole: %v", entry)
		}
	}
}

// includes reports whether a JSON value has all that part has. Its objects may have more fields.
func includes(whole, part any) bool {
	fields, isObject := part.(map[string]any)
	if !isObject {
		return reflect.DeepEqual(whole, part)
	}
	object, _ := whole.(map[string]any)
	for name, value := range fields {
		if !includes(object[name], value) {
			return false
		}
	}
	return true
}

func TestReleasedCountsCarryOn(t *testing.T) {
	t.Parallel()
	first, _ := firstRelease.onRedis(t)
	second, _ := secondRelease.onRedis(t)
	for _, c := range []struct {
		box              *fusebox.Box
		limit, key, want string
	}{
		{first, "plan", "partner-7", "2 left of 6/30d"},
		{first, "visits", "127.0.0.1", "56 left of 60/day"},
		{second, "plan", "partner-7", "6 left of 10/month pro"},
		{second, "plan", "partner-8", "16 left of 16/month"},
		{second, "plan", "partner-9", "7 left of 7/month"},            // it was reset
		{second, "tokens", "partner-7,small", "970 left of 1000/day"}, // 100 were settled at 30
		{second, "visits", "127.0.0.1", "43 left of 50/day"},
		{second, "visits", "203.0.113.9", "0 left of 0/s"},
		{second, "visits", "198.51.100.7", "50 left of 50/day"}, // its override was undone
	} {
		d, err := c.box.Limiter(c.limit).Peek(t.Context(), c.key)
		webtest.Must(t, err)
		if got := strings.TrimSpace(fmt.Sprintf("%d left of %s %s", d.Remaining, d.Rate, d.Tier)); got != c.want {
			t.Errorf("%s %s: got %s, want %s", c.limit, c.key, got, c.want)
		}
	}
}

func TestReleasedUndosStillEndOverridesThatArePutBack(t *testing.T) {
	t.Parallel()
	server, journal := secondRelease.redis(t)
	fields := map[any]string{"coupons": "switch:coupons", "visits": "limit-key:visits:fp:e183220b699c10a8"}
	for _, entry := range journal {
		o, _ := entry["override"].(map[string]any)
		if field := fields[entry["name"]]; field != "" && entry["ended"] == true {
			// This is what an instance that missed the undo would write.
			o["kind"], _, _ = strings.Cut(field, ":")
			o["restored"] = true
			record, err := json.Marshal(map[string]any{"expires": o["until"], "data": o})
			webtest.Must(t, err)
			server.Do("HSET", "fusebox:default:v1:{default}:overrides", field, "7259000000000 "+string(record))
			delete(fields, entry["name"])
		}
	}
	s := secondRelease.boxOn(t, server).Status()
	if all := slices.Concat(s.Overrides, s.KeyOverrides); len(all) != 7 || len(fields) > 0 {
		t.Errorf("%v were not put back, and the overrides are %+v", fields, all)
	}
}

func TestAReleasedStateFolderTellsThatItsInstanceWasKilled(t *testing.T) {
	t.Parallel()
	box, _ := secondRelease.onDisk(t)
	events, err := box.Journal(t.Context(), "", 1)
	webtest.Must(t, err)
	if events[0].Kind != fusebox.KindInstance || !strings.Contains(events[0].Cause, `"web-1"`) {
		t.Errorf("the latest entry is %+v", events[0])
	}
}

func TestAReleasedNoticeIsNotAnnouncedAgain(t *testing.T) {
	t.Parallel()
	server, _ := secondRelease.redis(t)
	notices := []store.Notice{{ID: `guard "stock" "" "" 0`, Lease: time.Minute}, {ID: "new", Lease: time.Minute}}
	held, err := start(t, server.URL()).Hold(t.Context(), notices)
	if err != nil || !slices.Equal(held.Begun, []string{"new"}) {
		t.Errorf("got %+v, %v", held, err)
	}
}
