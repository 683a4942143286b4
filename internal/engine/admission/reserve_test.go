package admission

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

const noon = 1_800_000_000 * int64(time.Second)

func hourly(t *testing.T, n int64, rule Rule) *Limit {
	rule.Rate, rule.Burst, rule.MaxKeys, rule.MissingKey = Rate{N: n, Per: time.Hour}, n, 100_000, "share"
	return Compile(rule, Overrides{}, NewState(t.Context(), nil, slog.New(slog.DiscardHandler)), noon)
}

func wantLeft(t *testing.T, requests []Request, ok bool, left ...int64) {
	t.Helper()
	quotas := make([]Quota, len(requests))
	r, err := Reserve(t.Context(), noon, requests, Options{Quotas: quotas})
	var got []int64
	for _, q := range quotas {
		got = append(got, q.Remaining)
	}
	if err != nil || r.OK != ok || !slices.Equal(got, left) {
		t.Errorf("got %v with %v left (%v), want %v with %v", r.OK, got, err, ok, left)
	}
}

func TestALimitMayComeSeveralTimesInOneReservation(t *testing.T) {
	a, b := hourly(t, 3, Rule{Name: "a"}), hourly(t, 10, Rule{Name: "b"})
	requests := []Request{{Limit: b, Cost: 1}, {Limit: a, Key: "x", Cost: 1}, {Limit: a, Key: "y", Cost: 1}, {Limit: a, Key: "x", Cost: 1}, {Limit: a, Cost: 1}}
	wantLeft(t, requests, true, 9, 1, 2, 1, 2)
	wantLeft(t, requests, false, 9, 1, 2, 1, 2)
}

func TestACheckNeedsAPermitAndTakesNone(t *testing.T) {
	l := hourly(t, 1, Rule{})
	check := []Request{{Limit: l, Key: "x", Check: true}}
	wantLeft(t, check, true, 1)
	wantLeft(t, append(check, Request{Limit: l, Key: "x", Cost: 1}), true, 0, 0)
	wantLeft(t, check, false, 0)
}

func TestARequestsOwnRateYieldsOnlyToItsKeys(t *testing.T) {
	l, own := hourly(t, 1, Rule{Overrides: map[string]Rate{"listed": {N: 3, Per: time.Hour}}}), Rate{N: 50, Per: time.Minute}
	wantLeft(t, []Request{{Limit: l, Key: "x", Cost: 1, Rate: own}, {Limit: l, Key: "listed", Cost: 1, Rate: own}}, true, 49, 2)
}

func TestCallersWithTheSameKeysInAnyOrderNeitherDeadlockNorOverspend(t *testing.T) {
	l := hourly(t, 100, Rule{})
	var admitted atomic.Int64
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			var requests []Request
			for i := range 40 {
				requests = append(requests, Request{Limit: l, Key: strconv.Itoa((i + 5*caller) % 40), Cost: 1})
			}
			for i := range 50 {
				if r, _ := Reserve(t.Context(), noon, requests, Options{}); r.OK {
					admitted.Add(1)
				}
				l.table.SetMaxKeys(1000+i%2*100_000, noon)
			}
		})
	}
	if callers.Wait(); admitted.Load() != 100 {
		t.Errorf("admitted %d, want 100", admitted.Load())
	}
}

func TestQuotasAreOrderedByHowMuchTheyHoldACallerBack(t *testing.T) {
	tightestFirst := []Room{
		{Refused: true},
		{Refused: true, RetryAfter: time.Hour, Remaining: 9},
		{Refused: true, RetryAfter: time.Second},
		{Remaining: 1, Reset: time.Hour},
		{Remaining: 1, Reset: time.Second},
		{Remaining: 2, Reset: 2 * time.Hour},
	}
	for i, a := range tightestFirst {
		for j, b := range tightestFirst {
			if got := a.Tighter(b); got != (i < j) {
				t.Errorf("%+v is tighter than %+v: got %t", a, b, got)
			}
		}
	}
}

// A silentStore never responds.
type silentStore struct{ store.Fleet }

func (silentStore) Correct(_ context.Context, all []store.Correction) []error {
	return make([]error, len(all))
}

func (silentStore) Restore(_ context.Context, counts []store.Count) []store.Verdict {
	return make([]store.Verdict, len(counts))
}

func (silentStore) Take(ctx context.Context, _ []store.Claim) ([]store.Verdict, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAPassedDeadlineFollowsOnStoreError(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	for policy, want := range map[string]bool{"allow": true, "share": true, "refuse": false} {
		l := hourly(t, 1, Rule{OnStoreError: policy, Fleet: &Fleet{Store: silentStore{}, Clock: new(clock.New())}})
		if r, err := Reserve(ctx, noon, []Request{{Limit: l, Cost: 1}}, Options{MustDecide: true}); err != nil || r.OK != want {
			t.Errorf("%s: got %v, %v", policy, r.OK, err)
		}
	}
}

func TestAFingerprintFindsItsKeyAfterOthersHaveGone(t *testing.T) {
	l := hourly(t, 1000, Rule{By: "header.Key"})
	for i := range 1000 {
		l.Try(strconv.Itoa(i), int64(i+1), noon)
	}
	const later = noon + int64(30*time.Minute) // half of the keys have refilled
	l.table.Sweep(later)
	l.table.SetMaxKeys(2000, later)
	for i := range 1000 {
		counters, err := l.Counters(fingerprint.Of(strconv.Itoa(i)).String())
		if err != nil {
			t.Fatal(err)
		}
		if u, _ := counters[0].Usage(t.Context(), later); u.Spent != int64(max(i+1-500, 0)) {
			t.Fatalf("key %d has spent %d", i, u.Spent)
		}
	}
}
