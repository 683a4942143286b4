// Command redis compares fleet limits with go-redis/redis_rate, on one server that it starts.
//
// Both use a token bucket that admits every call, so each decision is a write.
// The bucket refills too slowly to matter, so after each run the permits that
// Redis has counted must equal the calls that were made. In the flood, the bucket
// is empty and every call is rejected. Last, three instances saturate one limit.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/redisstore"
)

const burst = 100_000_000

// The limits.
const plain, prefetched, flooded, saturated = "plain", "prefetched", "flooded", "saturated"

// memoryLife outlasts what an instance keeps of Redis's replies: unused permits, and rejections.
const memoryLife = 500 * time.Millisecond

type load struct {
	name          string
	callers, keys int
	floor         float64
	limit         string
}

// A take requests one permit, and reports whether it got it and how many are left.
type take func(ctx context.Context, key string) (allowed bool, remaining int64, err error)

func main() {
	span := flag.Duration("for", 2*time.Second, "length of each run")
	rounds := flag.Int("rounds", 5, "runs of each library in each case")
	program := flag.String("server", "redis-server", "the server to start")
	flag.Parse()
	if *span <= 0 || *rounds < 1 {
		log.Fatal("-for and -rounds must be positive")
	}
	if err := run(*program, *span, *rounds); err != nil {
		log.Fatal(err)
	}
}

func run(program string, span time.Duration, rounds int) (err error) {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt)
	defer cancel()
	addr, stop, err := startServer(ctx, program)
	if err != nil {
		return err
	}
	defer stop()
	client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 128}) // a connection for each caller
	box, err := newBox(addr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Close(), client.Close()) }()

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "decisions a second, median of %d\tfusebox\tredis_rate\tratio\tfloor\n", rounds)
	for n, l := range []load{
		{"128 callers, one key", 128, 1, 8, plain},
		{"128 callers, 10,000 keys", 128, 10_000, 2, plain},
		{"one caller", 1, 1, 0.8, plain},
		{"128 callers, one key, prefetch", 128, 1, 50, prefetched},
		{"128 callers, one key, all rejected", 128, 1, 50, flooded},
	} {
		takes := l.takes(box.Limiter(l.limit), redis_rate.NewLimiter(client))
		var rates [2][]float64
		for i := range 2 * rounds { // in turn, so that noise affects both
			rate, err := l.measure(takes[i%2], fmt.Sprint(n, "-", i), span)
			if err != nil {
				return fmt.Errorf("%s: %w", l.name, err)
			}
			rates[i%2] = append(rates[i%2], rate)
		}
		ours, theirs := median(rates[0]), median(rates[1])
		fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.2fx\t%gx\n", l.name, ours, theirs, ours/theirs, l.floor)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	return saturate(ctx, addr, span*time.Duration(rounds))
}

// takes returns Fusebox's way to decide the load's calls, and redis_rate's.
func (l load) takes(limiter fusebox.Limiter, peer *redis_rate.Limiter) [2]take {
	peerLimit := redis_rate.Limit{Rate: 1, Period: time.Hour, Burst: burst}
	if l.limit == flooded {
		peerLimit.Burst = 1
	}
	return [2]take{
		func(ctx context.Context, key string) (bool, int64, error) {
			d, err := limiter.Take(ctx, key, 1)
			return d.Allowed, d.Remaining, err
		},
		func(ctx context.Context, key string) (bool, int64, error) {
			r, err := peer.Allow(ctx, key, peerLimit)
			if err != nil {
				return false, 0, err
			}
			return r.Allowed == 1, int64(r.Remaining), nil
		},
	}
}

// newBox refuses whatever Redis does not decide, which fails the run.
func newBox(addr string) (*fusebox.Box, error) {
	store, err := redisstore.Open("redis://"+addr, &redisstore.Options{Timeout: 5 * time.Second})
	if err != nil {
		return nil, err
	}
	limit := func(rate fusebox.Rate, burst int64, prefetch bool) fusebox.Limit {
		return fusebox.Limit{Rate: rate, Burst: burst, Prefetch: prefetch, Scope: fusebox.ScopeFleet, OnStoreError: fusebox.StoreErrorRefuse}
	}
	hourly := fusebox.Rate{N: 1, Per: time.Hour}
	// A bucket takes back only the permits that it would refill in 146 years, which at the hourly rate is less than a batch.
	slow := fusebox.Rate{N: 1, Per: 5 * time.Minute}
	return fusebox.New(fusebox.Rules{Limits: map[string]fusebox.Limit{
		plain: limit(hourly, burst, false), prefetched: limit(slow, burst, true), flooded: limit(hourly, 1, false),
		saturated: limit(fusebox.Rate{N: saturatedRate, Per: time.Second}, saturatedRate, true),
	}}, &fusebox.Options{Store: store, Logger: slog.New(slog.DiscardHandler)})
}

// measure returns decisions a second, once it has checked that Redis counted each.
// Each turn has keys of its own, since Fusebox would write back counts that were flushed.
func (l load) measure(take take, turn string, span time.Duration) (float64, error) {
	ctx := context.Background()
	keys := make([]string, l.keys)
	for i := range keys {
		keys[i] = turn + ":" + strconv.Itoa(i)
	}
	admits := l.limit != flooded
	if !admits {
		if allowed, _, err := take(ctx, keys[0]); !allowed {
			return 0, errors.Join(errors.New("the only permit was not there"), err)
		}
	}
	var over atomic.Bool
	var calls atomic.Int64
	var callers sync.WaitGroup
	errs := make([]error, l.callers)
	began := time.Now()
	time.AfterFunc(span, func() { over.Store(true) })
	for c := range l.callers {
		callers.Go(func() {
			n := 0
			for ; !over.Load() && errs[c] == nil; n++ {
				if allowed, _, err := take(ctx, keys[(c*l.keys/l.callers+n)%l.keys]); allowed != admits || err != nil {
					errs[c] = errors.Join(fmt.Errorf("a call's Allowed was %v", allowed), err)
				}
			}
			calls.Add(int64(n))
		})
	}
	callers.Wait()
	rate := float64(calls.Load()) / time.Since(began).Seconds()
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return 0, errs[i]
	}

	if l.limit != plain {
		time.Sleep(memoryLife)
	}
	if !admits {
		return rate, nil
	}
	var counted int64
	for _, key := range keys {
		_, remaining, err := take(ctx, key)
		if err != nil {
			return 0, err
		}
		counted += burst - remaining - 1
	}
	// Either library may round a key's remainder down by one.
	if extra := counted - calls.Load(); extra < 0 || extra > int64(l.keys) {
		return 0, fmt.Errorf("%d calls were made, and Redis counted %d", calls.Load(), counted)
	}
	return rate, nil
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
