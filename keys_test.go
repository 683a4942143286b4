package fusebox_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

const tenantLabel = "header.X-Tenant"

func tenantRules(show bool) fusebox.Rules {
	return fusebox.Rules{
		Limits: map[string]fusebox.Limit{"l": {
			Rate: fusebox.Rate{N: 1, Per: time.Hour}, By: tenantLabel, ShowKeys: show,
			Overrides: map[string]fusebox.Rate{"listed": {N: 2, Per: time.Hour}},
		}},
		Guards: map[string]fusebox.Policy{
			"limit":    {Limits: []string{"l"}},
			"breaker":  {Breaker: &fusebox.Breaker{Consecutive: 1, By: tenantLabel, ShowKeys: show}},
			"bulkhead": {Bulkhead: &fusebox.Bulkhead{Max: 5, MaxPerKey: 1, By: tenantLabel, ShowKeys: show}},
		},
	}
}

func tenantBox(t *testing.T, show bool) *fusebox.Box {
	t.Helper()
	box, err := fusebox.New(tenantRules(show), &fusebox.Options{Logger: slog.New(slog.DiscardHandler)})
	webtest.Must(t, err)
	t.Cleanup(func() { box.Close() })
	return box
}

func TestKeysAreShownAsTheyAreOnlyUnderShowKeys(t *testing.T) {
	for _, show := range []bool{false, true} {
		box := tenantBox(t, show)
		for range 2 {
			box.Guard("limit").By(tenantLabel, "limited-one").Check(t.Context())
			box.Guard("breaker").By(tenantLabel, "failing-one").Do(t.Context(), func(context.Context) error { return errors.New("down") })
			box.Guard("bulkhead").By(tenantLabel, "busy-one").Acquire(t.Context())
		}
		_, err := box.Override(t.Context(), fusebox.Override{
			Kind: fusebox.KindBreaker, Name: "breaker", Key: "held-one", State: fusebox.Open, Reason: "a test",
		})
		webtest.Must(t, err)
		seen, err := json.Marshal([]any{box.Status(), box.Rules()})
		webtest.Must(t, err)
		for _, key := range []string{"limited-one", "failing-one", "busy-one", "held-one", "listed"} {
			plain, hidden := strings.Contains(string(seen), key), strings.Contains(string(seen), fingerprint.Of(key).String())
			if plain != show || hidden == show {
				t.Errorf("with show_keys %t, %s is shown %t, and its fingerprint %t", show, key, plain, hidden)
			}
		}
	}
}

func TestChangingShowKeysKeepsCountsAndOverrides(t *testing.T) {
	for _, show := range []bool{false, true} {
		box := tenantBox(t, show)
		limiter := box.Limiter("l")
		ban := fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Key: "banned", Rate: fusebox.Rate{Per: time.Second}, Reason: "a test"}
		_, err := box.Override(t.Context(), ban)
		webtest.Must(t, err)
		limiter.Allow("spent")
		webtest.Must(t, box.Apply(tenantRules(!show)))
		if limiter.Allow("spent") || limiter.Allow("banned") {
			t.Errorf("from show_keys %t, a count or a ban was lost", show)
		}
		if err := box.Undo(t.Context(), ban); err != nil || !limiter.Allow("banned") {
			t.Errorf("from show_keys %t, the ban did not end: %v", show, err)
		}
	}
}
