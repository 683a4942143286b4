// Command counts measures what keeping counts on disk costs, and how usage lists a million keys.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/redisstore"
	"github.com/fusebox/fusebox/rules"
)

const (
	million = 1_000_000
	// The cap leaves room for the keys to fall unevenly into the table's parts.
	monthly = "limits: {l: {rate: 1000000000000/month, by: user, scope: fleet, max_keys: 2000000}}\n" +
		"guards: {g: {limits: [l], breaker: {}}}"
)

func main() {
	only := flag.String("only", "", "run only `calls` or disk")
	redis := flag.String("redis", "", "in place of those, list usage from the empty Redis at this `URL`")
	flag.Parse()
	if *redis != "" {
		usageInRedis(*redis)
		return
	}
	if *only != "disk" {
		calls()
	}
	if *only != "calls" {
		millionOnDisk()
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func newBox(store fusebox.Store) *fusebox.Box {
	opts := &fusebox.Options{Store: store, Logger: slog.New(slog.DiscardHandler)}
	return must(fusebox.New(must(rules.Parse([]byte(monthly))), opts))
}

func users(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = "user-" + strconv.Itoa(i)
	}
	return keys
}

// calls times the same calls with and without a folder, in turn. Each run is long enough to include a save.
func calls() {
	const rounds, span = 3, 500 * time.Millisecond
	works := map[string]func(*fusebox.Box) func(string){
		"Allow": func(box *fusebox.Box) func(string) {
			l := box.Limiter("l")
			return func(key string) { l.Allow(key) }
		},
		"Do": func(box *fusebox.Box) func(string) {
			g, nothing := box.Guard("g"), func(context.Context) error { return nil }
			return func(key string) { check(g.By("user", key).Do(context.Background(), nothing)) }
		},
	}
	for _, n := range []int{1000, 10_000, 100_000} {
		for _, name := range []string{"Allow", "Do"} {
			dir, keys := must(os.MkdirTemp("", "counts")), users(n)
			boxes := []*fusebox.Box{newBox(nil), newBox(must(diskstore.Open(dir)))}
			var times [2][]float64
			for range rounds {
				for i, box := range boxes {
					times[i] = append(times[i], timePerCall(works[name](box), keys, span))
				}
				list(boxes[1]) // which finishes the save, so that it does not slow the other
			}
			memory, disk := median(times[0]), median(times[1])
			fmt.Printf("%s, %d keys: %.0f ns in memory, %.0f ns with a folder: %+.0f%%\n",
				name, n, memory, disk, 100*(disk/memory-1))
			check(boxes[0].Close())
			check(boxes[1].Close())
			check(os.RemoveAll(dir))
		}
	}
}

func timePerCall(call func(string), keys []string, span time.Duration) float64 {
	began, made := time.Now(), 0
	for time.Since(began) < span {
		for _, key := range keys {
			call(key)
		}
		made += len(keys)
	}
	return float64(time.Since(began)) / float64(made)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func millionOnDisk() {
	dir, keys := must(os.MkdirTemp("", "counts")), users(million)
	box := newBox(must(diskstore.Open(dir)))
	for _, key := range keys {
		box.Limiter("l").Allow(key)
	}
	check(box.Close())

	for _, changed := range []int{1, 1000, 10_000, 100_000} {
		runtime.GC()
		began := time.Now()
		box = newBox(must(diskstore.Open(dir)))
		started, restored := time.Since(began), box.Status().Limits[0].Keys
		for i := range changed {
			box.Limiter("l").Allow(keys[i*(million/changed)])
		}
		began = time.Now()
		before := bytesWritten()
		check(box.Close())
		fmt.Printf("a start with %d keys: %v; saving %d of them: %v, %d KB\n", restored,
			started.Round(time.Millisecond), changed, time.Since(began).Round(time.Millisecond),
			(bytesWritten()-before)/1000)
	}
	box = newBox(must(diskstore.Open(dir)))
	reportListing(box)
	check(box.Close())
	fmt.Printf("each copy has %d MB\n", must(os.Stat(dir+"/counts.db")).Size()/million)
	check(os.RemoveAll(dir))
}

// bytesWritten needs Linux.
func bytesWritten() (n int) {
	_, rest, _ := strings.Cut(string(must(os.ReadFile("/proc/self/io"))), "wchar:")
	must(fmt.Sscan(rest, &n))
	return n
}

// usageInRedis leaves the longest command to be read from the server's SLOWLOG.
func usageInRedis(url string) {
	box := newBox(must(redisstore.Open(url, nil)))
	check(box.Apply(must(rules.Parse([]byte(strings.Replace(monthly, "rate: 1000000000000/month",
		"rate: unlimited, overrides: {trial: 10/month}", 1)))))) // so that filling it needs no round trip for each key
	for i, key := range users(million) {
		box.Limiter("l").Allow(key)
		if i%(million/2) == 0 {
			list(box)
		}
	}
	list(box)
	reportListing(box)
	check(box.Close())
}

func list(box *fusebox.Box) {
	check(box.Limiter("l").Usage(context.Background(), "", func(fusebox.KeyUsage) error { return nil }))
}

func reportListing(box *fusebox.Box) {
	liveHeap := func() float64 {
		runtime.GC()
		runtime.GC() // which also frees what pools held
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		return float64(sample[0].Value.Uint64())
	}
	before, more, rows := liveHeap(), 0.0, 0
	began := time.Now()
	check(box.Limiter("l").Usage(context.Background(), "", func(fusebox.KeyUsage) error {
		if rows == 0 { // every key has been read by now
			more = liveHeap() - before
		}
		rows++
		return nil
	}))
	fmt.Printf("usage lists %d keys in %v, and holds %.0f MB more\n",
		rows, time.Since(began).Round(time.Millisecond), more/million)
}
