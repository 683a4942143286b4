package main

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/fallback"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/sony/gobreaker/v2"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/bench/internal/stacks"
	"github.com/fusebox/fusebox/rules"
)

const (
	plenty   = 1_000_000_000 // a second
	keyCount = 100_000
)

func works() []work {
	byKey := func(random bool, key func(int) string, settings string) func() []contender {
		return func() []contender { return allowByKey(random, key, settings) }
	}
	all := []work{
		{"Allow", allow},
		{"Allow, rejected", allowRejected},
		{"Allow, keys in rotation", byKey(false, user, "")},
		{"Allow, keys at random", byKey(true, user, "")},
		{"Allow, by ip, IPv4", byKey(true, ipv4, "by: ip")},
		{"Allow, by ip, IPv6", byKey(true, ipv6, "by: ip")},
		{"Allow, by ip, an exempt range", byKey(true, ipv4, "by: ip, overrides: {192.168.0.0/16: unlimited}")},
		{"Allow, by ip, in strides", allowInStrides},
		{"Allow, 1,000 overrides", byKey(true, user, "by: user, overrides: {"+overrides(1000)+"}")},
		{"Reserve", reserve},
		{"Reserve and Cancel", reserveAndCancel},
		{"SetRate", setRate},
		{"breaker", breaker},
		{"breaker, open", breakerOpen},
		{"breaker by host", breakerByHost},
		{"State, closed", func() []contender { return breakerState(false) }},
		{"State, open", func() []contender { return breakerState(true) }},
		{"breaker, failing, in an incident", breakerFailing},
		{"max: auto", adaptive},
		{"bulkhead, full", bulkheadFull},
		{"Switch", switchOn},
		{"Pool", poolOfThree},
		{"Hedged", hedged},
		{"all five", func() []contender { return stack(0) }},
		{"all five and a timeout", func() []contender { return stack(time.Second) }},
		{"no rules", noRules},
		{"Coalesce", coalesce},
		{"chi, by route", chiByRoute},
		{"Classify", classify},
		{"waiting room, admitted", waitingRoom},
		{"waiting room, rejected", waitingRoomFull},
		{"baggage", baggage},
		{"a body label", bodyLabel},
		{"settle: llm, whole", func() []contender { return settleLLM(false) }},
		{"settle: llm, streamed", func() []contender { return settleLLM(true) }},
	}
	both := func(name string, prepare func(reject bool) []contender) {
		all = append(all,
			work{name + ", admitted", func() []contender { return prepare(false) }},
			work{name + ", rejected", func() []contender { return prepare(true) }})
	}
	both("Take", take)
	both("Acquire and Check", acquire)
	both("middleware by ip", func(reject bool) []contender { return middleware(stacks.ByAddress(), reject) })
	both("middleware with a timeout", func(reject bool) []contender { return middleware(stacks.WithTimeout(), reject) })
	both("transport", transport)
	both("gRPC client", grpcClient)
	both("gRPC server", grpcServer)
	both("fusesql", sqlQuery)
	return all
}

func quiet() *fusebox.Options { return &fusebox.Options{Logger: slog.New(slog.DiscardHandler)} }

func newBox(yaml string) *fusebox.Box {
	r, err := rules.Parse([]byte(yaml))
	check(err)
	box, err := fusebox.New(r, quiet())
	check(err)
	afterWork = append(afterWork, box.Close)
	return box
}

func allow() []contender {
	ours := newBox(fmt.Sprintf("limits: {l: {rate: %d/s}}", plenty)).Limiter("l")
	x, bursty := rate.NewLimiter(plenty, plenty), ratelimiter.NewBursty[int](plenty, time.Second)
	return []contender{
		{"fusebox", func(int) bool { return ours.Allow("") }},
		{"x/time/rate", func(int) bool { return x.Allow() }},
		{"failsafe-go bursty", func(int) bool { return bursty.TryAcquirePermit() }},
	}
}

func user(id int) string { return fmt.Sprintf("user-%08d", id) }
func ipv4(id int) string { return fmt.Sprintf("10.%d.%d.%d", id>>16, id>>8&255, id&255) }

// ipv6 gives each client a /64 of its own, and a random-looking address within it.
func ipv6(id int) string {
	host := uint64(id+1) * 0x9E3779B97F4A7C15
	return fmt.Sprintf("2001:db8:%x:%x:%x:%x:%x:%x", id>>16, id&0xffff, uint16(host>>48), uint16(host>>32), uint16(host>>16), uint16(host))
}

// overrides gives n of the users a rate of their own.
func overrides(n int) (yaml string) {
	for i := range n {
		yaml += user(i*keyCount/n) + ": 20000/day, "
	}
	return yaml
}

// allowByKey gives each key a rate that keeps it in memory and never refuses it.
// Keys in rotation come in the order in which they were first seen, which memory prefetching favours.
func allowByKey(random bool, key func(id int) string, settings string) []contender {
	const perDay = 10_000
	const turns = 10 * keyCount
	ctx, keys, draw := context.Background(), make([]string, turns), rand.New(rand.NewPCG(1, 2))
	for i := range keys {
		id := i % keyCount
		if random {
			id = draw.IntN(keyCount)
		}
		keys[i] = key(id)
	}
	ours := newBox(fmt.Sprintf("limits: {l: {rate: %d/day, %s}}", perDay, settings)).Limiter("l")
	gcra := newThrottled(perDay, 24*time.Hour, perDay)
	seth, err := memorystore.New(&memorystore.Config{Tokens: perDay, Interval: 24 * time.Hour})
	check(err)
	afterWork = append(afterWork, func() error { return seth.Close(ctx) })
	window := ulule.New(ululememory.NewStore(), ulule.Rate{Limit: perDay, Period: 24 * time.Hour})
	return []contender{
		{"fusebox", func(i int) bool { return ours.Allow(keys[i%turns]) }},
		{"throttled", func(i int) bool { return gcra(keys[i%turns]) }},
		{"sethvargo/go-limiter", func(i int) bool {
			_, _, _, ok, err := seth.Take(ctx, keys[i%turns])
			return ok && err == nil
		}},
		{"ulule/limiter", func(i int) bool {
			state, err := window.Get(ctx, keys[i%turns])
			return !state.Reached && err == nil
		}},
	}
}

func newThrottled(n int, per time.Duration, burst int) (allow func(key string) bool) {
	memory, err := memstore.NewCtx(0)
	check(err)
	quota := throttled.RateQuota{MaxRate: throttled.PerDuration(n, per), MaxBurst: burst}
	gcra, err := throttled.NewGCRARateLimiterCtx(memory, quota)
	check(err)
	ctx := context.Background()
	return func(key string) bool {
		limited, _, err := gcra.RateLimitCtx(ctx, key, 1)
		return !limited && err == nil
	}
}

func breaker() []contender {
	ctx, ours := context.Background(), newBox("guards: {g: {breaker: {}}}").Guard("g")
	sony, standalone := gobreaker.NewCircuitBreaker[int](gobreaker.Settings{}), circuitbreaker.NewWithDefaults[int]()
	return []contender{
		{"fusebox", func(int) bool { return ours.Do(ctx, func(context.Context) error { return nil }) == nil }},
		{"gobreaker", func(i int) bool {
			_, err := sony.Execute(func() (int, error) { return i, nil })
			return err == nil
		}},
		{"failsafe-go standalone", func(int) bool {
			defer standalone.RecordSuccess()
			return standalone.TryAcquirePermit()
		}},
	}
}

// breakerByHost compares a breaker for each of 10,000 hosts with one for them all.
func breakerByHost() []contender {
	hosts := make([]string, 10_000)
	for i, id := range rand.New(rand.NewPCG(1, 2)).Perm(len(hosts)) {
		hosts[i] = fmt.Sprintf("hooks.customer-%d.example", id)
	}
	ctx, box := context.Background(), newBox("guards: {keyed: {breaker: {by: host}}, plain: {breaker: {}}}")
	byHost := func(g fusebox.Guard) call {
		return func(i int) bool {
			return g.By("host", hosts[i%len(hosts)]).Do(ctx, func(context.Context) error { return nil }) == nil
		}
	}
	return []contender{{"fusebox", byHost(box.Guard("keyed"))}, {"fusebox, one breaker", byHost(box.Guard("plain"))}}
}

// stack has a limit, a breaker, a bulkhead, retries and a fallback.
func stack(limit time.Duration) []contender {
	policies := []failsafe.Policy[int]{
		fallback.NewWithResult(-1), retrypolicy.NewWithDefaults[int](), circuitbreaker.NewWithDefaults[int](),
		ratelimiter.NewBursty[int](plenty, time.Second), bulkhead.New[int](100),
	}
	guard := "limits: [l], breaker: {}, bulkhead: {max: 100}, retry: {}"
	if limit > 0 {
		policies, guard = append(policies, timeout.New[int](limit)), guard+", timeout: "+limit.String()
	}
	ctx, theirs := context.Background(), failsafe.With(policies...)
	ours := newBox(fmt.Sprintf("{limits: {l: {rate: %d/s}}, guards: {g: {%s}}}", plenty, guard)).Guard("g").Idempotent()
	return []contender{
		{"fusebox", func(i int) bool {
			got, _ := fusebox.GetOr(ctx, ours, func(context.Context) (int, error) { return i, nil },
				func(context.Context, error) (int, error) { return -1, nil })
			return got == i
		}},
		{"failsafe-go", func(i int) bool {
			got, _ := theirs.Get(func() (int, error) { return i, nil })
			return got == i
		}},
	}
}
