package redisstore

import (
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

func TestAStoredTraceAndIndexAreStillRead(t *testing.T) {
	t.Parallel()
	in, _ := startWithFakeClock(t, restore(t, "testdata/v1-traces.json").URL())
	in.awaitOverrides("k")
	in.refreshMu.Lock()
	if in.read.index != "ID" || in.read.upTo != "1800000000000001" || in.read.batch != in.read.upTo {
		t.Errorf("read up to %+v", in.read)
	}
	in.refreshMu.Unlock()

	// The trace says that a reset took two permits off the key 10 s ago.
	count := store.Count{Limit: "l", Caller: fingerprint.Of(""), Spec: spec(limit.SlidingLog, 9, time.Hour)}
	for _, c := range []struct{ secondsAgo, left int64 }{{20, 9}, {5, 4}} {
		count.TakenAt = epoch - c.secondsAgo*int64(time.Second)
		count.Reading = store.Reading{Spent: 5, Lowered: 2, At: count.TakenAt}
		if v := in.Restore(t.Context(), []store.Count{count})[0]; v.Remaining != c.left {
			t.Errorf("a count from %d s ago left %d, want %d", c.secondsAgo, v.Remaining, c.left)
		}
	}
}
