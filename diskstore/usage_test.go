package diskstore

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

const plans = "rate: 10/month, by: user, tiers: {by: plan, rates: {pro: 20/month, max: unlimited}}"

// call makes calls through the guard, each of which settles at a cost unless that is negative.
func (s *service) call(n int, user, plan string, cost int) {
	g := s.Guard("g").By("user", user).By("header.Key", user).By("plan", plan)
	for range n {
		_ = g.Do(s.t.Context(), func(ctx context.Context) error {
			fusebox.Settle(ctx, "l", cost)
			return nil
		})
	}
}

func TestUsageHasEveryTierAndOutlastsAReset(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		s := serve(t, dir, plans)
		s.call(15, "ann", "", -1)
		s.call(15, "bob", "pro", -1)
		s.call(30, "cy", "max", -1)
		s.wantUsage("", "[{cy max 30} {bob pro 15} {ann  10}]")
		s = s.restart(dir, plans)
		d, err := s.Limiter("l").Peek(t.Context(), "cy")
		if err != nil || d.Tier != "max" || d.Spent != 30 || !d.Rate.Unlimited {
			t.Errorf("the unlimited customer has %+v, %v", d, err)
		}

		s.call(15, "cy", "", -1) // a downgrade inherits nothing
		must(t, s.Limiter("l").Reset(t.Context(), "ann"))
		s.call(1, "ann", "", -1)
		s.wantUsage("", "[{cy  40} {bob pro 15} {ann  11}]")
		if got := s.spent("cy"); got != 10 {
			t.Errorf("after a downgrade, the count is %d", got)
		}
	})
}

func TestKeysThatWouldLookAlikeAreListedApart(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		s := serve(t, dir, monthly)
		for _, key := range []string{"ren\xe9", "ren\xe8", "(other keys)"} {
			s.admits(1, 1, key)
		}
		shown := map[string]bool{}
		for _, u := range s.usage("") {
			shown[string([]rune(u.Key))] = true // as JSON has it
		}
		if len(shown) != 3 || shown["(other keys)"] {
			t.Errorf("the keys are %v", shown)
		}
	})
}

func TestUsageLeavesOutCallsThatGaveUpAndHasThoseOfADryRun(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		const daily = "rate: 2/d, by: user, algorithm: fixed-window"
		s := serve(t, dir, daily+", dry_run: true")
		s.admits(5, 5, "ann")
		s = s.restart(dir, daily)
		s.admits(2, 2, "bob")
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		wantError(t, s.Limiter("l").Wait(ctx, "bob", 1), "canceled")
		must(t, s.Close())
		time.Sleep(24 * time.Hour)
		s = serve(t, dir, daily)
		s.wantUsage("previous", "[{ann  5} {bob  2}]")
		s.wantUsage("2000-01-02", "[]")
	})
}

func TestThirteenMonthsAreKeptAndThenDropped(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		for month := range 15 {
			time.Sleep(time.Until(time.Date(2000, time.Month(1+month), 2, 0, 0, 0, 0, time.UTC)))
			s := serve(t, dir, monthly)
			s.admits(1, 1, fmt.Sprint("user-", month))
			must(t, s.Close())
		}
		s := serve(t, dir, monthly)
		s.wantUsage("2000-02", "[{user-1  1}]")
		_, err := s.Limiter("l").Period("2000-01")
		wantError(t, err, "no longer kept")
		must(t, s.Close())

		err = (&disk{folder: folder(dir)}).read(func(tx *transaction) {
			counts := 0
			tx.scan(countsPrefix+"l", nil, func(_, _ []byte) bool {
				counts++
				return true
			})
			if periods := tx.buckets("usage/"); len(periods) != 14 || counts != 1 {
				t.Errorf("the database has %d counts, and %v", counts, periods)
			}
		})
		must(t, err)
	})
}

func TestAListOfManyPagesHasEachKeyOnceInOrder(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		const keys = 70_000
		s := serve(t, dir, monthly)
		for i := range keys {
			_, err := s.Limiter("l").Take(t.Context(), fmt.Sprint(i), 1+i%10)
			must(t, err)
		}
		rows := s.usage("")
		for i := 1; i < len(rows); i++ {
			if a, b := rows[i-1], rows[i]; a.Spent < b.Spent || a.Spent == b.Spent && a.Key >= b.Key {
				t.Fatalf("%v comes before %v", a, b)
			}
		}
		if len(rows) != keys {
			t.Errorf("got %d rows", len(rows))
		}
	})
}

func TestUsageAndNoticesGoBySettledCosts(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		s := serve(t, dir, plans+", cost: 9, settle: code, notify_at: [80%]")
		s.call(1, "ann", "", 1)
		s.call(1, "bob", "pro", 17)
		s.call(2, "cy", "max", 100)
		s.wantUsage("", "[{cy max 200} {bob pro 17} {ann  1}]")
		if events := s.said("has spent"); len(events) != 1 || events[0].Key != "bob" {
			t.Errorf("the notices are %v", events)
		}
	})
}
