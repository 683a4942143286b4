package fusebox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"
)

// This runs in real time: only there do the wall clock and the monotonic one differ from one reading to the next.
func TestAReportStaysTheSameWhileNothingHappens(t *testing.T) {
	box, err := New(Rules{
		Limits: map[string]Limit{"l": {Rate: Rate{N: 1, Per: time.Hour}}},
		Guards: map[string]Policy{"g": {Breaker: &Breaker{Consecutive: 1, OpenFor: time.Hour}}},
	}, &Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	for range 2 {
		box.Limiter("l").Allow("")
		box.Guard("g").Do(t.Context(), func(context.Context) error { return errors.New("down") })
	}
	settle := func() []byte {
		t.Helper()
		for range 100 {
			report := box.store.Report()
			time.Sleep(2 * time.Millisecond) // a report's times are whole milliseconds
			if bytes.Equal(report, box.store.Report()) {
				return report
			}
		}
		t.Fatalf("the report keeps changing: %s", box.store.Report())
		return nil
	}
	before := settle()
	box.Limiter("l").Allow("")
	if bytes.Equal(before, settle()) {
		t.Error("one more rejection did not change the report")
	}
}

func TestAMonthStoredWithACalendarIsReadAsAMonth(t *testing.T) {
	const (
		month = `{"kind": "limit", "name": "a", "rate": "5/30d", "calendar": "month"}`
		days  = `{"kind": "limit", "name": "calendar", "rate": "5/30d"}`
		both  = "[" + days + "," + month + "]"
	)
	var s Status
	report := `{"limits": ` + both + `, "overrides": ` + both + `, "key_overrides": ` + both + `}`
	if err := decodeReport([]byte(report), &s); err != nil {
		t.Fatal(err)
	}
	for i, c := range []struct{ stored, want string }{{days, "5/30d"}, {month, "5/month"}} {
		var e Event
		if err := decodeEvent(fmt.Appendf(nil, `{"kind": "override", "override": %s}`, c.stored), &e); err != nil {
			t.Fatal(err)
		}
		for _, got := range []Rate{e.Override.Rate, s.Limits[i].Rate, s.Overrides[i].Rate, s.KeyOverrides[i].Rate} {
			if got.String() != c.want {
				t.Errorf("%s was read as %s", c.stored, got)
			}
		}
	}
}
