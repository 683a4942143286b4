package redisstore

import (
	"log/slog"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

// quotaBox has the rules and the clock under which v1-quotas.json was stored.
func quotaBox(t *testing.T, server *redistest.Server) *fusebox.Box {
	t.Helper()
	f := open(t, server.URL(), Options{Timeout: longTimeout})
	f.clock = time.Date(2026, 12, 26, 11, 30, 0, 0, time.UTC).UnixNano
	plan := fusebox.Limit{
		Rate: fusebox.Rate{N: 3, Monthly: true}, Zone: "Europe/Paris", By: "header.Key", Scope: fusebox.ScopeFleet,
		Tiers: &fusebox.Tiers{By: "plan", Rates: map[string]fusebox.Rate{"pro": {N: 10, Monthly: true}}},
	}
	rules := fusebox.Rules{Limits: map[string]fusebox.Limit{"plan": plan}, Guards: map[string]fusebox.Policy{"api": {Limits: []string{"plan"}}}}
	box, err := fusebox.New(rules, &fusebox.Options{Store: store.Seal(f), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = box.Close() })
	return box
}

// In the sample, partner-7 has made four calls in the tier pro. The limit is held at 7/month, and partner-8 at 16/month.
// The overrides' ends were moved far ahead, since they go by the real clock.
func TestStoredMonthsTiersAndKeyOverridesAreStillRead(t *testing.T) {
	limiter := quotaBox(t, restore(t, "testdata/v1-quotas.json")).Limiter("plan")
	for key, want := range map[string]struct {
		rate, tier string
		remaining  int64
	}{"partner-7": {"10/month", "pro", 6}, "partner-8": {"16/month", "", 16}, "other": {"7/month", "", 7}} {
		if d, err := limiter.Peek(t.Context(), key); err != nil || d.Rate.String() != want.rate || d.Tier != want.tier || d.Remaining != want.remaining {
			t.Errorf("%s: %+v, %v", key, d, err)
		}
	}
}
