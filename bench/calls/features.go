package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/fusebox/fusebox"
)

// allowInStrides takes the addresses a prime number apart, at a rate that refills between one's turns.
func allowInStrides() []contender {
	const stride, perMinute, burst = 7919, 1000, 1_000_000
	keys := make([]string, keyCount)
	for id := range keys {
		keys[id] = ipv4(id)
	}
	ours := newBox(fmt.Sprintf("limits: {l: {rate: %d/min, burst: %d, by: ip}}", perMinute, burst)).Limiter("l")
	gcra := newThrottled(perMinute, time.Minute, burst)
	return []contender{
		{"fusebox", func(i int) bool { return ours.Allow(keys[i*stride%keyCount]) }},
		{"throttled", func(i int) bool { return gcra(keys[i*stride%keyCount]) }},
	}
}

func limiters(r fusebox.Rate) (fusebox.Limiter, *rate.Limiter) {
	ours, err := fusebox.NewLimiter(fusebox.Limit{Rate: r}, quiet())
	check(err)
	return ours, rate.NewLimiter(rate.Limit(float64(r.N)/r.Per.Seconds()), int(r.N))
}

func reserve() []contender {
	ours, x := limiters(fusebox.Rate{N: plenty, Per: time.Second})
	return []contender{
		{"fusebox", func(int) bool { return ours.Reserve("", 1).Delay() < time.Second }},
		{"x/time/rate", func(int) bool { return x.Reserve().Delay() < time.Second }},
	}
}

func reserveAndCancel() []contender {
	ours, x := limiters(fusebox.Rate{N: 1, Per: time.Minute})
	ours.Allow("")
	x.Allow()
	return []contender{
		{"fusebox", func(int) bool {
			turn := ours.Reserve("", 1)
			turn.Cancel()
			return turn.OK()
		}},
		{"x/time/rate", func(int) bool {
			turn := x.Reserve()
			turn.Cancel()
			return turn.OK()
		}},
	}
}

func setRate() []contender {
	ours, x := limiters(fusebox.Rate{N: 100, Per: time.Second})
	return []contender{
		{"fusebox", func(i int) bool {
			return ours.SetRate(fusebox.Rate{N: int64(1 + i%100), Per: time.Second}) == nil
		}},
		{"x/time/rate", func(i int) bool {
			x.SetLimit(rate.Limit(1 + i%100))
			return true
		}},
	}
}

func take(reject bool) []contender {
	r := fusebox.Rate{N: plenty, Per: time.Second}
	if reject {
		r = fusebox.Rate{N: 1, Per: time.Hour}
	}
	ctx := context.Background()
	ours, _ := limiters(r)
	gcra := newThrottled(int(r.N), r.Per, int(r.N-1)) // it admits one more than its burst
	keys := make([]string, 997)
	for id := range keys {
		keys[id] = user(id)
		ours.Allow(keys[id])
		gcra(keys[id])
	}
	return []contender{
		{"fusebox", func(i int) bool {
			d, _ := ours.Take(ctx, keys[i%len(keys)], 1)
			return d.Allowed != reject
		}},
		{"throttled", func(i int) bool { return gcra(keys[i%len(keys)]) != reject }},
	}
}

func through(g fusebox.Guard, reject bool) call {
	ctx := context.Background()
	return func(int) bool { return (g.Do(ctx, succeed) != nil) == reject }
}

// acquire compares the other ways through a limit and a breaker with Do.
func acquire(reject bool) []contender {
	ctx := context.Background()
	g, policies := limitAndBreaker[any](reject)
	theirs := failsafe.With(policies...)
	return []contender{
		{"fusebox, Acquire", func(int) bool {
			permit, err := g.Acquire(ctx)
			permit.Done(nil)
			return (err != nil) == reject
		}},
		{"fusebox, Check", func(int) bool {
			_, err := g.Check(ctx)
			return (err != nil) == reject
		}},
		{"fusebox, Do", through(g, reject)},
		{"failsafe-go", func(int) bool { return (theirs.Run(func() error { return nil }) != nil) == reject }},
	}
}

// fill takes the only slot of a guard's bulkhead, for good.
func fill(g fusebox.Guard) {
	_, err := g.Acquire(context.Background())
	check(err)
}

// adaptive only admits, since max: auto has no limit until it meets real overload. The command overload gives it that.
func adaptive() []contender {
	box := newBox("guards: {auto: {bulkhead: {max: auto}}, fixed: {bulkhead: {max: 100}}}")
	theirs := adaptivelimiter.NewBuilder[int]().WithLimits(10, 200, 20).Build()
	return []contender{
		{"fusebox", through(box.Guard("auto"), false)},
		{"fusebox, a fixed max", through(box.Guard("fixed"), false)},
		{"failsafe-go adaptive", func(int) bool {
			permit, ok := theirs.TryAcquirePermit()
			if ok {
				permit.Record()
			}
			return ok
		}},
	}
}

func bulkheadFull() []contender {
	ours, slots := newBox("guards: {g: {bulkhead: {max: 1}}}").Guard("g"), bulkhead.New[any](1)
	fill(ours)
	slots.TryAcquirePermit()
	theirs := failsafe.With(slots)
	return []contender{
		{"fusebox", through(ours, true)},
		{"failsafe-go", func(int) bool { return theirs.Run(func() error { return nil }) != nil }},
	}
}

func switchOn() []contender {
	ours := newBox("switches: {s: {}}").Switch("s")
	var on atomic.Bool
	on.Store(true)
	return []contender{
		{"fusebox", func(int) bool { return ours.On() }},
		{"an atomic.Bool", func(int) bool { return on.Load() }},
	}
}

func poolOfThree() []contender {
	ctx, box := context.Background(), newBox("guards: {g: {breaker: {}}}")
	pool := box.NewPool("p", box.Guard("g"))
	pool.SetReplicas([]string{"a:80", "b:80", "c:80"})
	return []contender{
		{"fusebox", func(int) bool { return pool.Do(ctx, func(context.Context, string) error { return nil }) == nil }},
		{"fusebox, no pool", through(box.Guard("g"), false)},
	}
}

// hedged measures what being ready to hedge costs. No call is slow enough for one.
func hedged() []contender {
	ctx, ours := context.Background(), newBox("guards: {g: {hedge: {after: 1s}}}").Guard("g").Idempotent()
	theirs := failsafe.With(hedgepolicy.NewWithDelay[int](time.Second))
	return []contender{
		{"fusebox", func(i int) bool {
			got, _ := fusebox.Hedged(ctx, ours, func(context.Context) (int, error) { return i, nil })
			return got == i
		}},
		{"failsafe-go", func(i int) bool {
			got, _ := theirs.Get(func() (int, error) { return i, nil })
			return got == i
		}},
	}
}

func noRules() []contender {
	return []contender{
		{"fusebox", through(newBox("{}").Guard("renamed"), false)},
		{"the zero Guard", through(fusebox.Guard{}, false)},
	}
}

// coalesce measures what being ready to share costs. Calls this short seldom overlap.
func coalesce() []contender {
	ctx, g := context.Background(), newBox("guards: {g: {breaker: {}}}").Guard("g")
	keys := make([]string, 1000)
	for id := range keys {
		keys[id] = user(id)
	}
	fetch := func(context.Context) (int, error) { return 7, nil }
	get := func(last *fusebox.LastGood[string, int]) call {
		return func(i int) bool {
			_, _, err := last.Get(ctx, g, keys[i%len(keys)], fetch)
			return err == nil
		}
	}
	newLastGood := func() *fusebox.LastGood[string, int] {
		return fusebox.NewLastGood[string, int](time.Hour, len(keys))
	}
	var group singleflight.Group
	alone := get(newLastGood())
	return []contender{
		{"fusebox", get(newLastGood().Coalesce())},
		{"singleflight around LastGood", func(i int) bool {
			ok, _, _ := group.Do(keys[i%len(keys)], func() (any, error) { return alone(i), nil })
			return ok == true
		}},
		{"LastGood alone", alone},
	}
}
