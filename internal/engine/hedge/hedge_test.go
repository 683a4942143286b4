package hedge

import (
	"testing"
	"time"
)

func TestThePercentileWaitsForSamplesAndFollowsTheLatest(t *testing.T) {
	var tracker Tracker
	for range refresh - 1 {
		tracker.Observe(time.Hour)
	}
	if got := tracker.P95(); got != 0 {
		t.Errorf("with too few samples, the percentile is %v", got)
	}
	tracker.Observe(time.Hour)
	if got := tracker.P95(); got != time.Hour+1 {
		t.Errorf("a steady latency gives %v, so calls that take just as long are hedged or slow ones are not", got)
	}
	for i := range samples {
		tracker.Observe(time.Duration(i%100+1) * time.Millisecond)
	}
	if got := tracker.P95(); got != 95*time.Millisecond+1 {
		t.Errorf("1 to 100 ms give %v", got)
	}
}

// spendAll returns how many hedges the budget has after so many calls.
func spendAll(tracker *Tracker, calls int64) (hedges int) {
	for tracker.Spend(calls, 0.125) {
		hedges++
	}
	return hedges
}

func TestCallsEarnHedgesAndOnlySoManyAreSaved(t *testing.T) {
	var tracker Tracker
	for _, step := range []struct {
		calls  int64
		hedges int
	}{{0, 1}, {7, 0}, {8, 1}, {88, 10}, {1_000_000, mostSaved + 1}} {
		if got := spendAll(&tracker, step.calls); got != step.hedges {
			t.Errorf("after %d calls there were %d hedges, want %d", step.calls, got, step.hedges)
		}
	}
	tracker.Refund()
	if got := spendAll(&tracker, 1_000_000); got != 1 {
		t.Errorf("a refund gave %d hedges", got)
	}
}
