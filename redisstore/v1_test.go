package redisstore

import (
	"encoding/hex"
	"encoding/json"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/rules"
)

// The samples are what format v1 leaves in Redis. They must never be edited: a
// build that cannot read them needs another format.

// restore starts a server with a sample's data. Overrides end by the real clock,
// so their ends, and the time at which Redis may drop one, are moved far ahead.
func restore(t *testing.T, path string) *redistest.Server {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	later := strings.NewReplacer("2027-01-02T", "2200-01-02T", `"1798886669999 `, `"7258243469999 `)
	return serverWith(t, later.Replace(string(text)))
}

// serverWith starts a server and runs the commands of a sample on it. An argument that starts with "hex:" is binary.
func serverWith(t *testing.T, sample string) *redistest.Server {
	t.Helper()
	var commands [][]string
	if err := json.Unmarshal([]byte(sample), &commands); err != nil {
		t.Fatal(err)
	}
	server := redistest.Start(t)
	for _, command := range commands {
		for i, arg := range command {
			if digits, ok := strings.CutPrefix(arg, "hex:"); ok {
				raw, err := hex.DecodeString(digits)
				if err != nil {
					t.Fatal(err)
				}
				command[i] = string(raw)
			}
		}
		server.Do(command...)
	}
	return server
}

func TestFormatV1IsStillRead(t *testing.T) {
	server := restore(t, "testdata/v1.json")
	in, _ := startWithFakeClock(t, server.URL())
	in.host.locked(func() {
		if all := in.host.overrides; len(all) != 1 || all[0].Key != "switch/reviews" || all[0].Expires.Year() != 2200 || !strings.Contains(string(all[0].Data), `"state":"off"`) {
			t.Errorf("overrides: %s", all)
		}
	})
	in.wantJournal("pay", 5, `{"kind":"breaker","name":"pay","from":"closed","to":"open"}`)
	in.admits(2, 9, one("bucket", "k", spec(limit.TokenBucket, 5, time.Hour)))
	in.admits(2, 9, one("log", "k", spec(limit.SlidingLog, 5, time.Hour)))
	warm := one("warm", "k", limit.NewSpec(limit.Rule{Kind: limit.LeakyBucket, N: 2, Per: time.Second, Burst: 2, WarmUp: 4 * time.Second}, 0))
	warm.MaxWait = time.Minute
	if v := in.take(warm)[0]; v.Wait != 1375*time.Millisecond || v.Reset != 2500*time.Millisecond {
		t.Errorf("warm-up: %+v", v)
	}
}

// The released serve ran shop.yaml, admitted two requests from partner-7 for /items/7, and had a switch turned off.
func TestABoxCarriesOnFromWhatTheReleasedServeStored(t *testing.T) {
	f := open(t, restore(t, "testdata/v1-serve.json").URL(), Options{Timeout: longTimeout})
	f.clock = time.Date(2026, 12, 26, 10, 44, 0, 0, time.UTC).UnixNano
	shop, err := rules.Load("../internal/testkit/repotest/testdata/v1/shop.yaml")
	if err != nil {
		t.Fatal(err)
	}
	box, err := fusebox.New(shop, &fusebox.Options{Store: store.Seal(f), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()

	if o := box.Status().Overrides; box.Switch("reviews").On() || len(o) != 1 || o[0].Author != "root" || o[0].Reason != "the bank is down" {
		t.Errorf("the override is not in force: %+v", o)
	}
	events, err := box.Journal(t.Context(), "reviews", 100)
	if n := len(events); err != nil || n < 2 || events[n-1].Kind != fusebox.KindOverride || events[n-2].To != fusebox.Off || events[n-2].Instance != "web-1" {
		t.Errorf("the journal is %+v, %v", events, err)
	}
	if d, err := box.Limiter("bucket").Take(t.Context(), "partner-7", 1); err != nil || !d.Allowed || d.Remaining != 2 {
		t.Errorf("the third of five permits: %+v, %v", d, err)
	}
	if d, err := box.Limiter("log").Take(t.Context(), "7", 1); err != nil || d.Allowed {
		t.Errorf("the third of two permits: %+v, %v", d, err)
	}
}
