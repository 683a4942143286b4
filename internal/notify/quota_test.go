package notify

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

func TestEachCustomersQuotaHasAMessageOfItsOwn(t *testing.T) {
	story(t, "limits: {plan: {rate: 10/month, notify_at: [80%]}}", func(t *testing.T, box *fusebox.Box, c *chat) {
		var want []string
		for i := range 3 * maxQueued {
			must(box.Limiter("plan").Take(t.Context(), fmt.Sprint(i), 8))
			want = append(want, fmt.Sprintf("Fusebox: plan: key %d has spent 80%% of 10/month in 2000-01", i))
		}
		time.Sleep(time.Minute)
		slices.Sort(want)
		if got := slices.Sorted(slices.Values(c.texts())); !slices.Equal(got, want) {
			t.Errorf("got %d messages: %q", len(got), got)
		}
	})
}
