package upstream

import (
	"context"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"
)

const (
	lookUpTimeout = 5 * time.Second
	// retryEmptyAfter is the longest wait for another look-up while there are no replicas.
	retryEmptyAfter = time.Second
)

func (u *Upstream) needsLookUp(target *url.URL) bool {
	_, err := netip.ParseAddr(target.Hostname())
	return u.Resolve > 0 && err != nil
}

// lookUp returns the IP addresses of each host name. A name keeps its known
// addresses if its look-up fails. One that has some is looked up only if refresh is set.
func (u *Upstream) lookUp(ctx context.Context, known map[string][]string, refresh bool) map[string][]string {
	limited, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	found := make([][]string, len(u.urls))
	var lookUps sync.WaitGroup
	for i, target := range u.urls {
		host := target.Hostname()
		found[i] = known[host]
		keep := len(found[i]) > 0 && !refresh
		if keep || !u.needsLookUp(target) {
			continue
		}
		lookUps.Go(func() {
			if ips, err := u.Resolver.LookupHost(limited, host); err == nil {
				found[i] = ips
			} else if ctx.Err() == nil {
				u.Logger.Warn("looking up an upstream failed; it keeps the addresses that it had",
					"upstream", u.Name, "addresses", len(found[i]), "error", err)
			}
		})
	}
	lookUps.Wait()
	resolved := map[string][]string{}
	for i, target := range u.urls {
		resolved[target.Hostname()] = found[i]
	}
	return resolved
}

func (u *Upstream) startResolving() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	u.stopResolving = func() {
		cancel()
		running.Wait()
	}
	running.Go(func() {
		for {
			wait := u.Resolve
			if len(u.replicas.Load().addresses) == 0 {
				wait = min(wait, retryEmptyAfter)
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(wait):
				u.refresh(ctx)
			}
		}
	})
}

func (u *Upstream) refresh(ctx context.Context) {
	old := u.replicas.Load()
	next := u.newReplicaSet(u.lookUp(ctx, old.resolved, true), old)
	u.replicas.Store(next)
	if !slices.Equal(old.addresses, next.addresses) {
		u.pool.SetReplicas(next.addresses)
	}
	old.closeExcept(next)
}
