package fusebox_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

func TestEveryRejectionOfAFloodIsCountedAndExplained(t *testing.T) {
	story(t, "limits: {l: {rate: 1/h}}", func(t *testing.T, r *rig) {
		equal(t, allowed(r.Limiter("l"), "", 1001), 1)
		s := r.limit("l")
		equal(t, [...]int64{s.Refused, s.Recent.Refused, s.Recent.KeyRefused}, [...]int64{1000, 1000, 1000})

		for range 10 {
			equal(t, allowed(r.Limiter("l"), "", 500), 0)
			time.Sleep(time.Second)
		}
		time.Sleep(5 * time.Minute)
		equal(t, r.incidents()[0].Affected, 6000)
	})
}

func TestAFloodGetsEachPermitTheMomentItIsThere(t *testing.T) {
	story(t, "limits: {l: {rate: 10000/s, burst: 1}}", func(t *testing.T, r *rig) {
		l := r.Limiter("l")
		equal(t, allowed(l, "", 10), 1)
		time.Sleep(100*time.Microsecond - 1)
		equal(t, allowed(l, "", 10), 0)
		time.Sleep(time.Nanosecond)
		equal(t, allowed(l, "", 10), 1)

		must(t, l.Reset(t.Context(), ""))
		equal(t, allowed(l, "", 10), 1)
		r.reload("limits: {l: {rate: 10000/s, burst: 4}}")
		equal(t, allowed(l, "", 10), 3)
		r.override(fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Rate: fusebox.Rate{Unlimited: true}})
		equal(t, allowed(l, "", 10), 10)
	})
}

func TestAnOpenBreakerNeverAsksForTooShortAWaitNorAMillisecondTooLong(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1, open_for: 1h}}}", func(t *testing.T, r *rig) {
		g, opened := r.Guard("g"), time.Now()
		passes(g, 1, fail)
		check := func(openFor time.Duration) {
			for range 10 {
				left := openFor - time.Since(opened)
				within(t, rejection(t, g.Do(t.Context(), succeed), fusebox.ErrOpen).RetryAfter, left, left+time.Millisecond-1)
				time.Sleep(300 * time.Microsecond)
			}
		}
		check(time.Hour)
		r.reload("guards: {g: {breaker: {consecutive: 1, open_for: 1s}}}")
		check(time.Second)
		time.Sleep(time.Second - time.Since(opened))
		equal(t, passes(g, 1, succeed), 1)
	})
}

func TestAPermitsRejectionHasItsOwnCallersQuota(t *testing.T) {
	const file = "{limits: {l: {rate: 5/h, by: user}}, guards: {g: {limits: [l], breaker: {consecutive: 1}}}}"
	story(t, file, func(t *testing.T, r *rig) {
		g := r.Guard("g")
		passes(g.By("user", "a"), 2, fail)
		_, forA := g.By("user", "a").Acquire(t.Context())
		_, forB := g.By("user", "b").Acquire(t.Context())
		equal(t, rejection(t, forA, fusebox.ErrOpen).Quota.Remaining, 4)
		equal(t, rejection(t, forB, fusebox.ErrOpen).Quota.Remaining, 5)
	})
}

func TestARejectedFloodAllocatesNothing(t *testing.T) {
	story(t, "{limits: {l: {rate: 1/h}}, guards: {g: {breaker: {consecutive: 1}}}}", func(t *testing.T, r *rig) {
		g, l := r.Guard("g"), r.Limiter("l")
		passes(g, 1, fail)
		synctest.Wait()
		equal(t, testing.AllocsPerRun(1000, func() { l.Allow(""); l.Allow("key") }), 0)
		equal(t, testing.AllocsPerRun(1000, func() { _ = g.Do(context.Background(), succeed) }), 0)
	})
}
