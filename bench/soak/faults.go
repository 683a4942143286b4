//go:build unix

package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/fusebox/fusebox/internal/adminapi"
)

const (
	// redisFaultEvery is the mean pause between Redis faults.
	redisFaultEvery = 6 * time.Second
	// redisUsedWithin is how soon a proxy uses a Redis that has returned.
	redisUsedWithin = 3 * time.Second
)

// faults breaks the upstream, Redis, the rules and a proxy, each at its own pace.
type faults struct {
	*fleet
	length       time.Duration
	acknowledged []string // the limits whose override was acknowledged
	// outages last until the proxies use Redis again. stutters are brief pauses, and kills are those of a proxy.
	outages, stutters, kills []span

	mu     sync.Mutex
	counts map[string]int
}

// run injects faults until ctx ends, and repairs all but the killed proxy.
func (f *faults) run(ctx context.Context) error {
	all := []func(context.Context) error{f.breakUpstream, f.breakPDFs, f.breakRedis, f.editRules, f.killProxy, f.override}
	errs := make([]error, len(all))
	var wg sync.WaitGroup
	for i, fault := range all {
		wg.Go(func() { errs[i] = fault(ctx) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

func (f *faults) count(what string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.counts[what]++
}

// jitter varies a duration, so that the faults overlap in different ways.
func jitter(d time.Duration) time.Duration { return d*3/4 + rand.N(d/2) }

func (f *faults) breakUpstream(ctx context.Context) error {
	behaviors := []behavior{hanging, resetting, failing, stalling}
	for i := 0; pause(ctx, jitter(1500*time.Millisecond)); i++ {
		f.count("upstream")
		f.shop.behavior.Store(int32(behaviors[i%len(behaviors)]))
		pause(ctx, jitter(1500*time.Millisecond))
		f.shop.behavior.Store(int32(healthy))
	}
	return nil
}

// breakPDFs fails what one client asks for, which is most of its guard's calls.
func (f *faults) breakPDFs(ctx context.Context) error {
	f.count("broken-path")
	f.shop.pdfsFail.Store(true)
	<-ctx.Done()
	f.shop.pdfsFail.Store(false)
	return nil
}

func (f *faults) breakRedis(ctx context.Context) (err error) {
	all := []func(context.Context) error{f.stutterRedis, f.pauseRedis, f.restartRedis}
	for i := 0; err == nil && pause(ctx, jitter(redisFaultEvery)); i++ {
		err = all[i%len(all)](ctx)
	}
	return err
}

// freezeRedis stops the server for a while, and returns when that was.
func (f *faults) freezeRedis(ctx context.Context, d time.Duration) (span, error) {
	from := f.elapsed()
	err := f.redis.cmd.Process.Signal(syscall.SIGSTOP)
	pause(ctx, d)
	err = errors.Join(err, f.redis.cmd.Process.Signal(syscall.SIGCONT))
	return span{from, f.elapsed()}, err
}

// stutterRedis pauses it for a little over the proxies' timeout, each second.
func (f *faults) stutterRedis(ctx context.Context) error {
	f.count("redis-stutter")
	for i := 0; i < 8 && pause(ctx, 850*time.Millisecond); i++ {
		frozen, err := f.freezeRedis(ctx, storeTimeout*3/2)
		if f.stutters = append(f.stutters, frozen); err != nil {
			return err
		}
	}
	return nil
}

func (f *faults) pauseRedis(ctx context.Context) error {
	f.count("redis-pause")
	frozen, err := f.freezeRedis(ctx, jitter(1500*time.Millisecond))
	f.outages = append(f.outages, span{frozen.from, frozen.until + redisUsedWithin})
	return err
}

func (f *faults) restartRedis(ctx context.Context) error {
	f.count("redis-restart")
	from := f.elapsed()
	f.redis.kill()
	pause(ctx, jitter(1500*time.Millisecond))
	f.outages = append(f.outages, span{from, f.elapsed() + redisUsedWithin})
	return f.redis.start()
}

func (f *faults) editRules(ctx context.Context) (err error) {
	write := func(text func(*proxy) []byte) {
		for _, p := range f.proxies {
			err = errors.Join(err, os.WriteFile(p.rulesPath, text(p), 0o600))
		}
	}
	for revision := 1; err == nil && pause(ctx, jitter(3*time.Second)); revision++ {
		f.count("broken-rules")
		write(func(p *proxy) []byte {
			good := f.rules(p, revision)
			return [][]byte{nil, append(good, "  typo: {rat: 1/s}\n"...), good[:len(good)-len("s}\n")]}[revision%3]
		})
		pause(ctx, jitter(3*time.Second))
		write(func(p *proxy) []byte { return f.rules(p, revision) })
	}
	return err
}

func (f *faults) killProxy(ctx context.Context) error {
	if pause(ctx, f.length*2/3) {
		f.count("killed-proxy")
		f.proxies[0].killed.Store(true)
		f.proxies[0].kill()
		f.kills = append(f.kills, span{f.elapsed(), f.elapsed()})
	}
	return nil
}

// override sends one request for each spare limit, so that no later request can hide a lost one.
func (f *faults) override(ctx context.Context) error {
	for i := 0; i < spareLimits && pause(ctx, max(f.length/spareLimits, 200*time.Millisecond)); i++ {
		name := "spare-" + strconv.Itoa(i)
		if f.proxies[i%instances].override(adminapi.SetOverride{Name: name, Rate: overrideRate}) == nil {
			f.acknowledged = append(f.acknowledged, name)
		}
	}
	return nil
}
