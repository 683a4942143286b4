//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// healthyGap is the pause between a route's requests to one proxy. It keeps the fleet within the limits that have no key.
const healthyGap = 500 * time.Millisecond

// checkHealthyLoad uses every route within its limits and its upstream's capacity, while nothing fails.
func (f *fleet) checkHealthyLoad(ctx context.Context, length time.Duration) (string, error) {
	load, crowd := newLoad(f), newCrowd(f)
	load.healthy = true
	defer load.client.CloseIdleConnections()
	phase, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	var wg sync.WaitGroup
	for _, p := range f.proxies {
		for _, r := range routes() {
			wg.Go(func() {
				for pause(phase, jitter(healthyGap)) {
					load.call(p, r)
				}
			})
		}
	}
	crowd.arrive(ctx, offPeak, length)
	crowd.present.Wait()
	wg.Wait()

	errs, requests := []error{load.noResponse}, 0
	for _, tally := range []map[string]map[string]int{load.outcomes, crowd.outcomes} {
		for name, outcomes := range tally {
			requests += total(outcomes)
			if served := outcomes["200"] + outcomes["401"]; served == 0 || served < total(outcomes) {
				errs = append(errs, fmt.Errorf("%s got %v", name, outcomes))
			}
		}
	}
	return fmt.Sprint(requests, " requests"), errors.Join(errs...)
}
