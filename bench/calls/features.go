package main

import (
	"context"
	"fmt"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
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

func through(g fusebox.Guard) call {
	ctx := context.Background()
	return func(int) bool { return g.Do(ctx, succeed) == nil }
}

func adaptive() []contender {
	box := newBox("guards: {auto: {bulkhead: {max: auto}}, fixed: {bulkhead: {max: 100}}}")
	theirs := adaptivelimiter.NewBuilder[int]().WithLimits(10, 200, 20).Build()
	return []contender{
		{"fusebox", through(box.Guard("auto"))},
		{"fusebox, a fixed max", through(box.Guard("fixed"))},
		{"failsafe-go adaptive", func(int) bool {
			permit, ok := theirs.TryAcquirePermit()
			if ok {
				permit.Record()
			}
			return ok
		}},
	}
}

func noRules() []contender {
	return []contender{
		{"fusebox", through(newBox("{}").Guard("renamed"))},
		{"the zero Guard", through(fusebox.Guard{})},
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
