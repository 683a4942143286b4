//go:build unix

// Command soak runs three proxies on one Redis under healthy load, then under overload while everything around
// them fails, and then under healthy load again. It checks that they kept their promises.
// All of it runs on loopback, in processes that it starts itself.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const (
	instances = 3
	shortest  = 40 * time.Second // long enough for each fault to happen once
	longest   = 24 * time.Hour
	// waitTimeout bounds each wait for a process to start or to recover.
	waitTimeout = 45 * time.Second
)

func main() {
	binary := flag.String("fusebox", "fusebox", "the binary to test")
	length := flag.Duration("for", 5*time.Minute, "how long the faults go on")
	flag.Parse()
	log.SetFlags(log.Ltime)
	if *length < shortest || *length > longest {
		log.Fatalf("-for must be from %s to %s", shortest, longest)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "fusebox-soak-")
	if err != nil {
		log.Fatal(err)
	}
	if err := run(ctx, *binary, dir, *length); err != nil {
		log.Fatalf("FAILED: %v\nthe processes' logs are in %s", err, dir)
	}
	log.Print("passed")
	if err := os.RemoveAll(dir); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, binary, dir string, length time.Duration) error {
	f := &fleet{dir: dir, zone: zoneWithoutNewMonth(time.Now()), began: time.Now(), client: newClient()}
	f.shop = newShop(f.servePage)
	defer f.stop()
	if err := f.start(ctx, binary); err != nil {
		return err
	}
	if err := f.ban(ctx); err != nil {
		return err
	}

	log.Printf("%d proxies on one Redis, under healthy load for %s", instances, length/5)
	before := verify([]check{
		{"healthy load had nothing rejected", func() (string, error) { return f.checkHealthyLoad(ctx, length/5) }},
		{"healthy load began no incident", f.checkNoIncidents},
	})
	// The idle baseline is measured after that traffic, once pools and caches exist.
	baseline, err := f.measureBaseline(ctx)
	if err != nil {
		return err
	}

	log.Printf("under overload and faults for %s", length)
	faultPhase, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	load, crowd, faults := newLoad(f), newCrowd(f), &faults{fleet: f, length: length, counts: map[string]int{}}
	var wg sync.WaitGroup
	wg.Go(func() { load.run(faultPhase) })
	wg.Go(func() { load.report(faultPhase) })
	wg.Go(func() { crowd.surge(ctx, length) })
	err = faults.run(faultPhase)
	wg.Wait()
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	log.Printf("faults: %v", faults.counts)

	during := verify([]check{
		{"no proxy ended by itself", f.checkAlive},
		{"no request was left waiting", load.checkResponses},
		{"no payment arrived twice", f.shop.checkPayments},
		{"no limit passed its bound", func() (string, error) { return load.checkBounds(faults) }},
		{"a ban held for its key alone", load.checkBan},
		{"a breaker opened for its culprit alone", load.checkCulprit},
		{"no tenant passed its cap", func() (string, error) { return load.checkTenants(faults) }},
		{"the pool served through its healthy replica", load.checkPool},
		{"the adaptive limit kept critical requests served", crowd.checkPriorities},
		{"shedding kept requests whole", crowd.checkPages},
		{"the waiting room kept visits whole", crowd.checkVisits},
		{"Redis was charged for what the shares admitted", func() (string, error) { return load.checkShares(ctx, faults) }},
		{"calls were charged their real cost", func() (string, error) { return load.checkSettlement(ctx, faults) }},
		{"the fleet recovered", func() (string, error) { return load.checkRecovery(ctx) }},
	})

	pause(ctx, sharedBucket().refill()/2) // healthy load must not pay for what the overload spent
	log.Print("with the killed proxy back, under healthy load again")
	if err := f.restartKilled(ctx); err != nil {
		return errors.Join(before, during, err)
	}
	return errors.Join(before, during, verify([]check{
		{"every acknowledged override is there", func() (string, error) { return f.checkOverrides(ctx, faults.acknowledged) }},
		{"quotas and usage on disk outlasted the kill", func() (string, error) { return load.checkDisk(faults) }},
		{"healthy load had nothing rejected", func() (string, error) { return f.checkHealthyLoad(ctx, incidentsEndWithin) }},
		{"the faults are on record as incidents", func() (string, error) { return load.checkIncidents(ctx) }},
		{"everything is back at rest", func() (string, error) { return f.checkBaseline(ctx, baseline) }},
	}))
}

// A check tests a promise, and returns the figures that show it to be kept.
type check struct {
	promise string
	run     func() (string, error)
}

func verify(checks []check) error {
	var failed []error
	for _, c := range checks {
		if detail, err := c.run(); err != nil {
			failed = append(failed, fmt.Errorf("not true that %s: %w", c.promise, err))
		} else {
			log.Printf("ok: %s (%s)", c.promise, detail)
		}
	}
	return errors.Join(failed...)
}

// pause waits for d, and reports whether ctx outlasted it.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// eventually tries until it succeeds, or returns the last error.
func eventually(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, waitTimeout)
	defer cancel()
	for {
		if err := try(); err == nil || !pause(ctx, 50*time.Millisecond) {
			return err
		}
	}
}
