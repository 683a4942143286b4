package redisstore

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

func drawRule(t *rapid.T) limit.Rule {
	r := limit.Rule{
		Kind: rapid.SampledFrom([]limit.Kind{limit.TokenBucket, limit.LeakyBucket, limit.FixedWindow, limit.SlidingWindow, limit.SlidingLog}).Draw(t, "kind"),
		N:    rapid.OneOf(rapid.Int64Range(1, 20), rapid.SampledFrom([]int64{17, 1001, 65535, 80000, 1e9})).Draw(t, "n"),
		Per:  rapid.SampledFrom([]time.Duration{time.Second, time.Millisecond, 30 * time.Second, time.Hour, 365 * 24 * time.Hour}).Draw(t, "per"),
	}
	r.Burst = r.N
	if r.Kind == limit.TokenBucket {
		r.Burst = rapid.Int64Range(1, 2*r.N).Draw(t, "burst")
	}
	if r.Kind == limit.LeakyBucket {
		r.WarmUp = r.Per * time.Duration(rapid.IntRange(0, 3).Draw(t, "warm-up"))
	}
	return r
}

// A limitPair is one limit, counted both in this process and in Redis.
type limitPair struct {
	name  string
	spec  *limit.Spec
	table *limit.Table
	// inexact is set once sums have left the whole numbers that a double holds.
	// The two sides then round apart, because a refusal moves only the local state on.
	inexact bool
}

// drawCalendar draws a fixed window of a day or a month, in a zone whose clocks may change at midnight.
func drawCalendar(t *rapid.T) limit.Rule {
	n := rapid.Int64Range(1, 20).Draw(t, "n")
	zone, err := time.LoadLocation(rapid.SampledFrom([]string{"UTC", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu"}).Draw(t, "zone"))
	if err != nil {
		t.Fatal(err)
	}
	r := limit.Rule{Kind: limit.FixedWindow, N: n, Burst: n, Per: 24 * time.Hour, Zone: zone, Monthly: rapid.Bool().Draw(t, "monthly")}
	if r.Monthly {
		r.Per *= 30
	}
	return r
}

func (w *limitPair) adopt(r limit.Rule, now int64) {
	changed := w.spec != nil
	w.spec = limit.NewSpec(r, now)
	w.inexact = w.inexact || r.WarmUp > 0 || !r.IsWindow() && (float64(r.Burst)*w.spec.Permit > 1<<45 || changed && r.Per > time.Hour)
}

type comparison struct {
	in    instance
	now   *atomic.Int64
	twins []*limitPair
	// local and remote are the latest call, if it was granted.
	local    []limit.Reservation
	remote   []store.Claim
	verdicts []store.Verdict
}

func (c *comparison) pass(t *rapid.T) {
	r := rapid.SampledFrom(c.twins).Draw(t, "pace").spec
	span := rapid.SampledFrom([]time.Duration{0, r.Per / time.Duration(r.N), r.Per / 10, r.Per / 3, r.Per}).Draw(t, "span")
	micros := span.Microseconds() + rapid.Int64Range(-1, 1).Draw(t, "nudge")
	c.now.Add(max(micros, 0) * 1000)
}

// takeBatch sends calls in one run of the script, and makes them locally one by one.
func (c *comparison) takeBatch(t *rapid.T) {
	var claims []claim
	var calls []call
	var locals [][]limit.Reservation
	for range rapid.IntRange(1, 3).Draw(t, "calls") {
		c.drawCall(t)
		for range rapid.IntRange(1, 4).Draw(t, "times") {
			calls = append(calls, call{len(claims), len(claims) + len(c.remote), take})
			for _, a := range c.remote {
				claims = append(claims, newClaim(&a))
			}
			locals = append(locals, append([]limit.Reservation(nil), c.local...))
		}
	}
	l, _ := c.in.connected()
	out := c.in.roundTrip(t.Context(), l, claims, calls, terms{})
	for i, call := range calls {
		got, err := out.of(call)
		if err != nil {
			t.Fatal(err)
		}
		c.local, c.verdicts = locals[i], nil
		if limit.Take(c.local, c.now.Load()) {
			c.verdicts = got
		}
		c.compare(t, got)
	}
}

func (c *comparison) drawCall(t *rapid.T) {
	c.local, c.remote = nil, nil
	for _, w := range c.twins {
		key := rapid.SampledFrom([]string{"", "a"}).Draw(t, "key")
		claim := limit.Claim{
			Spec:    w.spec,
			Cost:    rapid.OneOf(rapid.Just(int64(1)), rapid.Int64Range(1, w.spec.Burst)).Draw(t, "cost"),
			MaxWait: rapid.SampledFrom([]time.Duration{0, 0, w.spec.Per / 2, w.spec.Per}).Draw(t, "max wait"),
			DryRun:  rapid.IntRange(0, 9).Draw(t, "dry run") == 9,
			Check:   rapid.IntRange(0, 9).Draw(t, "check") == 9,
		}
		c.local = append(c.local, limit.Reservation{Table: w.table, Key: w.table.Key(key), Claim: claim})
		c.remote = append(c.remote, store.Claim{Limit: w.name, Key: key, Claim: claim})
	}
}

func (w *limitPair) near(a, b time.Duration) bool {
	return w.inexact && (a-b).Abs() <= 2+w.spec.Per/1e12
}

func (c *comparison) compare(t *rapid.T, verdicts []store.Verdict) {
	for i, w := range c.twins {
		if got, want := verdicts[i].Verdict, c.local[i].Verdict; got.Fits != want.Fits && got.Wait != want.Wait && w.near(got.Wait, want.Wait) {
			t.Skip("a tie was rounded apart")
		}
	}
	for i, w := range c.twins {
		got, want := verdicts[i].Verdict, c.local[i].Verdict
		near := got.Fits == want.Fits && w.near(got.Wait, want.Wait) && w.near(got.Reset, want.Reset) &&
			max(got.Remaining-want.Remaining, want.Remaining-got.Remaining) <= 1
		if got != want && !near {
			t.Fatalf("%+v:\nRedis %+v\nlocal %+v", w.spec.Rule, got, want)
		}
	}
}

func (c *comparison) giveBack() {
	// A year in nanoseconds is too coarse to tell whether a call is the last in its queue.
	if c.verdicts == nil || slices.ContainsFunc(c.twins, func(w *limitPair) bool { return w.inexact && w.spec.Per > time.Hour }) {
		return
	}
	c.in.GiveBack(c.remote, c.verdicts)
	c.in.awaitIdle()
	for i := range c.local {
		c.local[i].Cancel(c.now.Load())
	}
	c.verdicts = nil
}

// operate settles the latest call or resets its key, on both sides, and then compares what they say is spent.
func (c *comparison) operate(t *rapid.T) {
	i := rapid.IntRange(0, len(c.twins)-1).Draw(t, "operate on")
	w, local, key, now := c.twins[i], c.local[i], c.remote[i].Key, c.now.Load()
	var err error
	if rapid.IntRange(0, 5).Draw(t, "reset") == 5 {
		w.table.Reset(local.Key)
		err, c.verdicts = c.in.Reset(t.Context(), w.name, key), nil
	} else if c.verdicts != nil && local.Fits && !w.inexact {
		cost := rapid.OneOf(rapid.Int64Range(0, 2*local.Cost), rapid.Just(w.spec.MostSpent())).Draw(t, "real cost")
		if a := (limit.Adjustment{Spec: w.spec, Permits: cost - local.Cost, At: local.At + int64(local.Wait)}); a.Permits != 0 {
			w.inexact = !w.spec.IsWindow() && float64(cost)*w.spec.Permit > 1<<45
			w.table.Adjust(local.Key, "", a, now)
			err, c.verdicts = c.in.adjust(w.name, key, a), nil
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	got, err := c.in.Usage(t.Context(), w.name, key, w.spec)
	if want := w.table.Usage(local.Key, w.spec, now); err != nil || got != want && !w.inexact {
		t.Fatalf("%+v:\nRedis %+v, %v\nlocal %+v", w.spec.Rule, got, err, want)
	}
}

func TestRedisSettlesResetsAndKeepsCalendarsAsTheLocalAlgorithmsDo(t *testing.T) {
	t.Parallel()
	in, now := startWithFakeClock(t, redistest.Start(t).URL())
	limits := 0
	rapid.Check(t, func(t *rapid.T) {
		now.Store(epoch + rapid.Int64Range(0, 400*24).Draw(t, "start")*int64(time.Hour))
		c := comparison{in: in, now: now}
		for range rapid.IntRange(1, 2).Draw(t, "limits") {
			limits++
			w := &limitPair{name: fmt.Sprint(limits), table: limit.NewTable(10, func() {})}
			w.adopt(rapid.OneOf(rapid.Custom(drawRule), rapid.Custom(drawCalendar)).Draw(t, "rule"), now.Load())
			w.spec.Tier = rapid.Int64Range(0, 1).Draw(t, "tier")
			c.twins = append(c.twins, w)
		}
		for range 20 {
			c.pass(t)
			c.takeBatch(t)
			c.pass(t)
			c.operate(t)
		}
	})
}

func TestRedisDecidesAsTheLocalAlgorithmsDo(t *testing.T) {
	t.Parallel()
	in, now := startWithFakeClock(t, redistest.Start(t).URL())
	limits := 0
	rapid.Check(t, func(t *rapid.T) {
		now.Store(epoch + rapid.Int64Range(0, 1e9).Draw(t, "start")*1000)
		c := comparison{in: in, now: now}
		for range rapid.SampledFrom([]int{1, 1, 2, 3}).Draw(t, "limits") {
			limits++
			w := &limitPair{name: fmt.Sprint(limits), table: limit.NewTable(10, func() {})}
			w.adopt(drawRule(t), now.Load())
			c.twins = append(c.twins, w)
		}
		changeAt := rapid.IntRange(1, 60).Draw(t, "change at")
		for step := range 30 {
			c.pass(t)
			if step == changeAt {
				c.twins[0].adopt(drawRule(t), now.Load())
				c.pass(t)
			} else if step < changeAt && rapid.IntRange(0, 4).Draw(t, "give back") == 4 {
				c.giveBack()
			}
			c.takeBatch(t)
		}
	})
}
