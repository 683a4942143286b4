//go:build unix

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	thinkTime   = 100 * time.Millisecond
	giveUpAfter = 10 * time.Second
)

// A load is the callers of all routes, and what they saw.
type load struct {
	fleet  *fleet
	client *http.Client
	// healthy load stays within every limit: each request has a key of its own.
	healthy bool

	mu         sync.Mutex
	outcomes   map[string]map[string]int // by route
	noResponse error
	admitted   map[counter][]span
	// slow has the requests that took long enough to have waited for Redis in vain. slowOutcomes counts them by route and outcome.
	slow         []span
	slowOutcomes map[[2]string]int
}

// A counter is the count of one key of a limit. It names a proxy if each counts alone.
type counter struct{ limit, key, proxy string }

// A span is a stretch of the run. For a request it ends with the response, so the limits decided within it.
type span struct{ from, until time.Duration }

func newLoad(f *fleet) *load {
	l := &load{
		fleet: f, outcomes: map[string]map[string]int{}, admitted: map[counter][]span{}, slowOutcomes: map[[2]string]int{},
		client: newClient(),
	}
	for _, r := range routes() {
		l.outcomes[r.name] = map[string]int{}
	}
	return l
}

func newClient() *http.Client {
	return &http.Client{Timeout: giveUpAfter, Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
}

func (p *proxy) routes() []route {
	return slices.DeleteFunc(routes(), func(r route) bool { return p.doomed && r.spared })
}

func (l *load) run(ctx context.Context) {
	var wg sync.WaitGroup
	for _, p := range l.fleet.proxies {
		for _, r := range p.routes() {
			for range r.callers {
				wg.Go(func() {
					for pause(ctx, rand.N(2*thinkTime)) && !p.killed.Load() {
						l.call(p, r)
					}
				})
			}
		}
	}
	wg.Wait()
	l.client.CloseIdleConnections()
}

// call makes one request, and returns its outcome.
func (l *load) call(p *proxy, r route) string {
	took, key, send := span{from: l.fleet.elapsed()}, "", r.send
	switch {
	case l.healthy:
		key = "free-healthy" + l.fleet.unique()
	case r.key != nil:
		key = r.key(took.from)
	}
	if send == nil {
		send = get("/" + r.name)
	}
	res := send(l, p, key)
	took.until = l.fleet.elapsed()

	l.mu.Lock()
	defer l.mu.Unlock()
	l.outcomes[r.name][res.outcome]++
	// When an upstream stalls in its body, all that a proxy can do is to hang up in time.
	if res.err != nil && !p.killed.Load() && (!r.flaky || errors.Is(res.err, context.DeadlineExceeded)) {
		l.noResponse = fmt.Errorf("%s: %w", r.name, res.err)
	}
	if !r.flaky && took.until-took.from >= storeTimeout {
		l.slow = append(l.slow, took)
		l.slowOutcomes[[2]string{r.name, res.outcome}]++
	}
	if c := (counter{limit: r.limit, key: key}); r.limit != "" && res.outcome == cmp.Or(r.counted, "200") {
		if r.limit == "instance" || r.limit == "disk" {
			c.proxy = p.name
		}
		l.admitted[c] = append(l.admitted[c], took)
	}
	return res.outcome
}

func (l *load) report(ctx context.Context) {
	for pause(ctx, 15*time.Second) {
		log.Print(l.summary())
	}
}

func (l *load) summary() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := map[string]int{}
	for _, outcomes := range l.outcomes {
		for outcome, n := range outcomes {
			all[outcome] += n
		}
	}
	var parts []string
	for _, outcome := range slices.Sorted(maps.Keys(all)) {
		parts = append(parts, fmt.Sprintf("%s: %d", outcome, all[outcome]))
	}
	return strings.Join(parts, ", ")
}

func total(outcomes map[string]int) (n int) {
	for _, count := range outcomes {
		n += count
	}
	return n
}
