package fusebox

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/engine/clock"
)

// A Source says who made a request, and to what. If most of a breaker's failures have a client, a method or parts
// of a path in common while other calls succeed, they are a culprit, and the breaker opens for them alone.
type Source struct {
	// Client may be the zero Addr. A call made with the context of a request that
	// fusehttp or fusegrpc is serving then has that request's client, and any other has none.
	Client netip.Addr
	// Method may be empty. Path is required, and has no query: "/orders/17" or "/shop.Stock/Get".
	Method, Path string
}

// within returns the source of a call that is made with ctx.
func (s Source) within(ctx context.Context) breaker.Source {
	if !s.Client.IsValid() {
		s.Client = chain.Of(ctx).Client()
	}
	return breaker.Source(s)
}

// AcquireFrom is [Guard.Acquire] for an adapter that knows the call's [Source].
func (g Guard) AcquireFrom(ctx context.Context, from Source) (Permit, error) {
	return g.acquire(ctx, &from)
}

// AcquireFrom is [Guard.AcquireFrom]. Each replica has its own culprits.
func (p Pool) AcquireFrom(ctx context.Context, from Source) (Permit, error) {
	return p.guard.acquire(ctx, &from)
}

// blamable returns the source of an attempt that failed, unless the dependency never saw what it asked for.
func (a *attempt) blamable(c *call) *breaker.Source {
	if c.source == nil || a.unsent() {
		return nil
	}
	return c.source
}

// A culpritList gathers the culprits of several breakers, such as those of all replicas.
type culpritList []KeyBreakerStatus

// add lists the culprits of b, which may be nil, with a suffix to their names.
func (l *culpritList) add(b *breaker.Breaker, suffix string, m clock.Moment) {
	if b == nil {
		return
	}
	b.Culprits(m.Now, func(name string, b *breaker.Breaker) {
		*l = append(*l, KeyBreakerStatus{name + suffix, statusOf(b, nil, m)})
	})
}

// listed returns those that have been open for longest, and each name once.
func (l culpritList) listed() []KeyBreakerStatus {
	slices.SortFunc(l, func(a, b KeyBreakerStatus) int {
		return cmp.Or(a.Breaker.OpenSince.Compare(b.Breaker.OpenSince), cmp.Compare(a.Key, b.Key))
	})
	var list []KeyBreakerStatus
	for _, culprit := range l {
		sameName := func(other KeyBreakerStatus) bool { return other.Key == culprit.Key }
		if len(list) < listedKeys && !slices.ContainsFunc(list, sameName) {
			list = append(list, culprit)
		}
	}
	return list
}

func (r *compiledGuard) culprits(m clock.Moment) []KeyBreakerStatus {
	if r.override.Load() != nil {
		return nil
	}
	var all culpritList
	all.add(r.breaker, "", m)
	if r.breakerKeys != nil {
		r.breakerKeys.table.Each(func(k *breakerKey) {
			if b := k.Breaker(); b != nil && b.HasCulprits() && r.overrideOf(k) == nil {
				all.add(b, " for "+r.breakerBy+" "+k.name, m)
			}
		})
	}
	return all.listed()
}

func (p *poolState) culprits(m clock.Moment) []KeyBreakerStatus {
	var all culpritList
	for _, replica := range p.replicas.Replicas() {
		if p.rules().overrideFor(replica.Address) == nil {
			all.add(replica.Breaker, "", m)
		}
	}
	return all.listed()
}
