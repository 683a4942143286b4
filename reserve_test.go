package fusebox_test

import (
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

func perSecond(n int64) fusebox.Rate { return fusebox.Rate{N: n, Per: time.Second} }

func TestAReservationIsATurnThatCanBeGivenUpUntilItComes(t *testing.T) {
	story(t, "limits: {l: {rate: 1/s}, none: {rate: 0/s}}", func(t *testing.T, r *rig) {
		l := r.Limiter("l")
		now, next, last := l.Reserve("a", 1), l.Reserve("a", 1), l.Reserve("a", 1)
		equal(t, [3]time.Duration{now.Delay(), next.Delay(), last.Delay()},
			[3]time.Duration{0, time.Second, 2 * time.Second})
		equal(t, l.Reserve("b", 1).Delay(), 0)

		var twice sync.WaitGroup
		twice.Go(last.Cancel)
		twice.Go(last.Cancel)
		twice.Wait()
		time.Sleep(1500 * time.Millisecond)
		equal(t, next.Delay(), 0)
		next.Cancel() // too late
		equal(t, l.Reserve("a", 1).Delay(), time.Second/2)

		for _, never := range []*fusebox.Reservation{
			l.Reserve("a", 2), l.Reserve("a", -1), r.Limiter("none").Reserve("", 1),
		} {
			never.Cancel()
			equal(t, never.OK(), false)
			equal(t, never.Delay(), math.MaxInt64)
		}
		equal(t, fusebox.Limiter{}.Reserve("", 1).OK(), true)
	})
}

func TestSetRateKeepsTheBurstAndTheTurnsGivenOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := 0
		l, err := fusebox.NewLimiter(fusebox.Limit{Rate: perSecond(2)},
			&fusebox.Options{OnEvent: func(fusebox.Event) { events++ }})
		must(t, err)
		for range 3 {
			l.Reserve("", 2)
		}
		must(t, l.SetRate(perSecond(10)))
		equal(t, l.Reserve("", 1).Delay(), time.Second/2)
		equal(t, l.Reserve("", 3).OK(), false)

		contains(t, l.SetRate(fusebox.Rate{}).Error(), "rate")
		must(t, l.SetRate(perSecond(0)))
		equal(t, l.Allow("new"), false)
		must(t, l.SetRate(fusebox.Rate{Unlimited: true}))
		equal(t, l.Reserve("", 1000).Delay(), 0)
		must(t, l.SetRate(perSecond(100)))
		equal(t, l.Reserve("new", 3).OK(), false)
		time.Sleep(time.Hour)
		equal(t, events, 0)
	})
}

func TestSetRateLeavesABoxsRulesAlone(t *testing.T) {
	story(t, "limits: {l: {rate: 1/s}}", func(t *testing.T, r *rig) {
		contains(t, r.Limiter("l").SetRate(perSecond(9)).Error(), "Box.Apply")
		contains(t, fusebox.Limiter{}.SetRate(perSecond(9)).Error(), "NewLimiter")
		equal(t, r.limit("l").Rate, perSecond(1))
	})
}

func TestIdleKeysFollowEveryChangeOfRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, err := fusebox.NewLimiter(fusebox.Limit{Rate: perSecond(100)}, quiet())
		must(t, err)
		l.Reserve("idle", 100)
		for i := range 20 {
			must(t, l.SetRate(perSecond(int64(1+2*(i%2)))))
			time.Sleep(time.Second) // long enough for a key at the first rate to be forgotten
		}
		d, err := l.Peek(t.Context(), "idle")
		must(t, err)
		equal(t, d.Remaining, 40)
	})
}
