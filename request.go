package fusebox

import (
	"context"
	"errors"
	"net/netip"
	"strconv"

	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/problem"
)

// WithRequest returns a context whose calls are one piece of work, which is wasted if any of them is shed. Within a
// priority and a tenant, a crowded bulkhead serves work that has begun before new work, and all bulkheads shed the
// same pieces. The HTTP middleware and the gRPC server interceptors do this for each request; call it for a job
// or a message. If ctx belongs to a request already, the work is part of that.
func WithRequest(ctx context.Context) context.Context {
	r := new(chain.Request)
	r.Begin(ctx, nil)
	return r
}

// Propagates reports whether the rules now have [Policy.Propagate]. It is for adapters.
func (g Guard) Propagates() bool {
	r := g.handle.rule()
	return r != nil && r.policy.Propagate
}

// Inherit reports whether a caller is in [Policy.InheritFrom], and counts the verdict if there is such a list.
// An adapter calls it once for a request that brings a priority and a rank.
func (g Guard) Inherit(caller netip.Addr) bool {
	r := g.handle.rule()
	if r == nil || len(r.inheritFrom) == 0 {
		return false
	}
	if !r.inheritFrom.Contains(caller) {
		r.stats.Untrusted.Add(1)
		return false
	}
	r.stats.Inherited.Add(1)
	return true
}

// shedByRank reports whether the attempt was shed by a service that had been told its priority and rank. That service
// chooses among all its callers' requests. If each caller's limit closed as well, they would starve it and each other.
func (a *attempt) shedByRank(c *call) bool {
	return errors.Is(a.marked, chain.ErrShed) && (c.rules.policy.Propagate || chain.Of(c.ctx).SentRank())
}

// BaggageStatus counts the requests that brought a priority and a rank to a guard with [Policy.InheritFrom].
type BaggageStatus struct {
	// Inherited came from a caller that is listed, and Untrusted from another.
	Inherited int64 `json:"inherited"`
	Untrusted int64 `json:"untrusted"`
}

func (v *validator) inheritFrom(at problem.Path, ranges []string) {
	for i, text := range ranges {
		if _, err := clientip.ParseRange(text); err != nil {
			v.Addf(at.To(strconv.Itoa(i)), "%v", err)
		}
	}
}

// parseRanges takes ranges that have been validated.
func parseRanges(ranges []string) (parsed clientip.Trusted) {
	for _, text := range ranges {
		prefix, _ := clientip.ParseRange(text)
		parsed = append(parsed, prefix)
	}
	return parsed
}
