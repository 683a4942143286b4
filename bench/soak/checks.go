//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
)

// usage is a proxy's resource usage.
type usage struct {
	goroutines, descriptors float64
	// heapGoal is twice what the last collection found alive. Unlike the heap's size, it holds no garbage.
	heapGoal float64
}

// What a proxy may use beyond its idle baseline: a connection or two to Redis, and its journal and history.
const (
	spareGoroutines  = 10
	spareDescriptors = 5
	spareHeap        = 24 << 20
)

func (u usage) String() string {
	return fmt.Sprintf("%.0f goroutines, %.0f descriptors, heap goal %.0f MB", u.goroutines, u.descriptors, u.heapGoal/(1<<20))
}

func (p *proxy) usage() (u usage, err error) {
	page, err := p.callPanel("/metrics", nil)
	if err != nil {
		return u, err
	}
	for name, into := range map[string]*float64{"go_goroutines": &u.goroutines, "process_open_fds": &u.descriptors, "go_memstats_next_gc_bytes": &u.heapGoal} {
		_, rest, _ := strings.Cut(string(page), "\n"+name+" ")
		value, _, _ := strings.Cut(rest, "\n")
		if *into, err = strconv.ParseFloat(value, 64); err != nil {
			return u, fmt.Errorf("/metrics has no %s", name)
		}
	}
	return u, nil
}

func (f *fleet) measureBaseline(ctx context.Context) (map[*proxy]usage, error) {
	f.closeConnections()
	pause(ctx, time.Second)
	baseline := map[*proxy]usage{}
	return baseline, eventuallyEach(ctx, f.proxies, func(p *proxy) (err error) {
		baseline[p], err = p.usage()
		return err
	})
}

func (f *fleet) checkBaseline(ctx context.Context, baseline map[*proxy]usage) (detail string, err error) {
	f.closeConnections()
	err = eventuallyEach(ctx, f.proxies, func(p *proxy) error {
		status, err := p.status()
		if err != nil {
			return err
		}
		for _, g := range status.Guards {
			if g.InFlight != 0 || g.Bulkhead.InUse != 0 || g.Bulkhead.Queued != 0 || g.Bulkhead.Keys != 0 {
				return fmt.Errorf("guard %s has %d calls in flight, and its bulkhead is %+v", g.Name, g.InFlight, g.Bulkhead)
			}
		}
		for _, pool := range status.Pools {
			if slices.ContainsFunc(pool.Replicas, func(r fusebox.ReplicaStatus) bool { return r.InFlight != 0 }) {
				return fmt.Errorf("a replica has calls in flight: %+v", pool)
			}
		}
		now, err := p.usage()
		was := baseline[p]
		detail = fmt.Sprintf("%s; before the faults %s", now, was)
		if now.goroutines > was.goroutines+spareGoroutines || now.descriptors > was.descriptors+spareDescriptors || now.heapGoal > was.heapGoal+spareHeap {
			return errors.New(detail)
		}
		return err
	})
	return detail, err
}

func (f *fleet) checkAlive() (string, error) {
	for _, p := range f.proxies {
		select {
		case <-p.ended:
			if !p.killed.Load() {
				return "", fmt.Errorf("%s: %s", p.name, p.cmd.ProcessState)
			}
		default:
		}
	}
	return "one was killed", nil
}

func (f *fleet) checkOverrides(ctx context.Context, acknowledged []string) (string, error) {
	if len(acknowledged) == 0 {
		return "", errors.New("none was acknowledged")
	}
	return fmt.Sprint(len(acknowledged), " on each proxy"), eventuallyEach(ctx, f.proxies, func(p *proxy) error {
		status, err := p.status()
		for _, name := range acknowledged {
			if err == nil && !slices.ContainsFunc(status.Limits, func(l fusebox.LimitStatus) bool {
				return l.Name == name && l.Overridden && l.Rate.String() == overrideRate
			}) {
				err = fmt.Errorf("%s lacks its override", name)
			}
		}
		return err
	})
}
