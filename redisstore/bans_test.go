//go:build unix

package redisstore_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/redisstore"
)

func ban(i int) fusebox.Override {
	now := time.Now().UTC()
	return fusebox.Override{
		Kind: fusebox.KindLimit, Name: "l", Key: fmt.Sprint("tenant-", i), Rate: fusebox.Rate{Per: time.Second},
		Reason: "abuse", Since: now, Until: now.Add(time.Hour),
	}
}

type storedBan struct {
	Key      string           `json:"key"`
	Expires  time.Time        `json:"expires"`
	Override fusebox.Override `json:"override"`
}

// storedBans are as the stores keep them, which is far quicker than setting each.
func storedBans(n int) []storedBan {
	all := make([]storedBan, n)
	for i := range all {
		o := ban(i)
		o.Kind += "-key"
		all[i] = storedBan{"limit-key:l:" + fingerprint.Of(o.Key).String(), o.Until, o}
	}
	return all
}

func need[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func boxOn(tb testing.TB, store fusebox.Store) *fusebox.Box {
	tb.Helper()
	rules := withLimit(fusebox.Limit{Rate: fusebox.Rate{N: 1000, Per: time.Second}})
	box := need(fusebox.New(rules, &fusebox.Options{Store: store, Logger: slog.New(slog.DiscardHandler)}))
	tb.Cleanup(func() { _ = box.Close() })
	return box
}

func awaitBans(tb testing.TB, box *fusebox.Box, want int) {
	tb.Helper()
	redistest.Eventually(tb, "every ban is in force", func() bool {
		s := box.Status()
		count := len(s.KeyOverrides)
		for _, more := range s.UnlistedOverrides {
			count += more.Count
		}
		return count == want
	})
}

// withBans returns a Box that has n bans in a kind of store, and its Redis, if it has one.
func withBans(tb testing.TB, kind string, n int) (box *fusebox.Box, server *redistest.Server) {
	tb.Helper()
	switch kind {
	case "memory":
		box = boxOn(tb, nil)
	case "disk":
		dir := tb.TempDir()
		text := need(json.Marshal(map[string]any{"version": 1, "overrides": storedBans(n - 1)}))
		need(0, os.WriteFile(filepath.Join(dir, "overrides.json"), text, 0o600))
		box = boxOn(tb, need(diskstore.Open(dir)))
	case "redis":
		server = redistest.Start(tb)
		for some := range slices.Chunk(storedBans(n-1), 5000) {
			command := []string{"HSET", "fusebox:default:v1:{default}:overrides"}
			for _, b := range some {
				text := need(json.Marshal(map[string]any{"expires": b.Expires, "data": b.Override}))
				command = append(command, b.Key, fmt.Sprintf("%d %s", b.Expires.UnixMilli(), text))
			}
			server.Do(command...)
		}
		box = boxOn(tb, need(redisstore.Open(server.URL()+longTimeout, nil)))
	}
	for i := range n {
		if kind == "memory" || i == n-1 {
			need(box.Override(tb.Context(), ban(i)))
		}
	}
	awaitBans(tb, box, n)
	return box, server
}

// traffic is the bytes that Redis has read and written.
func traffic(server *redistest.Server) (bytes int) {
	if server == nil {
		return 0
	}
	for line := range strings.Lines(server.Text("INFO", "stats")) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		if name == "total_net_input_bytes" || name == "total_net_output_bytes" {
			bytes += need(strconv.Atoi(value))
		}
	}
	return bytes
}

func allocated() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.TotalAlloc
}

// It is not parallel, because it counts the whole process's allocations.
func TestOneMoreBanCostsLittleHoweverManyThereAre(t *testing.T) {
	const bans, more = 5000, 50
	for _, kind := range []string{"memory", "disk", "redis"} {
		box, server := withBans(t, kind, bans)
		sent, memory := traffic(server), allocated()
		for i := range more {
			need(box.Override(t.Context(), ban(bans+i)))
		}
		memory, sent = (allocated()-memory)/more, (traffic(server)-sent)/more
		if memory > 150_000 || sent > 50_000 { // a status or two is made meanwhile
			t.Errorf("%s: a ban allocated %d bytes, and sent %d", kind, memory, sent)
		}

		must(t, box.Undo(t.Context(), ban(1)))
		l := box.Limiter("l")
		if l.Allow(ban(0).Key) || !l.Allow(ban(1).Key) || l.Allow(ban(bans).Key) {
			t.Errorf("%s: the wrong keys are banned", kind)
		}
		if _, ok := box.FindOverride(ban(0)); !ok || len(box.KeyOverrides()) != bans+more-1 {
			t.Errorf("%s: the oldest ban was found: %v; %d are listed", kind, ok, len(box.KeyOverrides()))
		}
		must(t, box.Close())
	}
}

func TestManyBansAreReadInPagesAndPutBackAfterARestart(t *testing.T) {
	t.Parallel()
	const bans = 2500
	first, server := withBans(t, "redis", bans)
	awaitBans(t, boxOn(t, need(redisstore.Open(server.URL()+longTimeout, nil))), bans)
	server.Restart()
	awaitBans(t, boxOn(t, need(redisstore.Open(server.URL()+longTimeout, nil))), bans)
	awaitBans(t, first, bans)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	need(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkOneMoreBan also reports the slowest ban, and the share of a core that the instance uses when idle.
func BenchmarkOneMoreBan(b *testing.B) {
	const bans, idle = 100_000, 4 * time.Second
	for _, kind := range []string{"memory", "disk", "redis"} {
		b.Run(kind, func(b *testing.B) {
			box, server := withBans(b, kind, bans)
			runtime.GC()
			cpu := cpuTime()
			time.Sleep(idle)
			cpu = cpuTime() - cpu

			var slowest time.Duration
			n, sent := 0, traffic(server)
			b.ReportAllocs()
			for ; b.Loop(); n++ {
				began := time.Now()
				need(box.Override(b.Context(), ban(bans+n)))
				slowest = max(slowest, time.Since(began))
			}
			b.ReportMetric(float64(traffic(server)-sent)/float64(n), "redis-B/op")
			b.ReportMetric(slowest.Seconds()*1000, "slowest-ms")
			b.ReportMetric(100*cpu.Seconds()/idle.Seconds(), "idle-%core")
		})
	}
}
