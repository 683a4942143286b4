// Package receipt collects, for the access log, what happened to a request that its response does not tell.
package receipt

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// A Receipt travels in a request's context. It is safe for concurrent use, and a nil one records nothing.
type Receipt struct {
	mu    sync.Mutex
	facts Facts
}

// Facts are what a Receipt has recorded, with their names in the log.
type Facts struct {
	// Replica is that of the last attempt, if it went to a pool.
	Replica  string `json:"replica,omitempty"`
	Attempts int    `json:"attempts,omitempty"`
	// Settled has each limit's real cost, over all attempts.
	Settled     map[string]int64 `json:"settled,omitempty"`
	WouldReject []DryRun         `json:"would_reject,omitempty"`
}

// A DryRun names a limit, or else the guard of a breaker.
type DryRun struct {
	Limit   string `json:"limit,omitempty"`
	Breaker string `json:"breaker,omitempty"`
}

type contextKey struct{}

// With returns a context whose calls report to r, or ctx itself if r is nil.
func With(ctx context.Context, r *Receipt) context.Context {
	if r == nil {
		return ctx
	}
	return context.WithValue(ctx, contextKey{}, r)
}

// Of returns the receipt in ctx, or nil.
func Of(ctx context.Context) *Receipt {
	r, _ := ctx.Value(contextKey{}).(*Receipt)
	return r
}

func (r *Receipt) update(change func(*Facts)) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.facts)
}

// Attempt records an attempt at an upstream. The replica is empty without a pool.
func (r *Receipt) Attempt(replica string) {
	r.update(func(f *Facts) {
		f.Attempts++
		f.Replica = replica
	})
}

// Settle records what an attempt cost a limit in the end.
func (r *Receipt) Settle(limit string, cost int64) {
	r.update(func(f *Facts) {
		if f.Settled == nil {
			f.Settled = map[string]int64{}
		}
		f.Settled[limit] += cost
	})
}

// WouldReject records that a rule let the request through only because it is a dry run.
func (r *Receipt) WouldReject(rule DryRun) {
	r.update(func(f *Facts) {
		if !slices.Contains(f.WouldReject, rule) {
			f.WouldReject = append(f.WouldReject, rule)
		}
	})
}

// Facts returns a copy of what is recorded so far.
func (r *Receipt) Facts() (facts Facts) {
	r.update(func(f *Facts) {
		facts = *f
		facts.Settled = maps.Clone(f.Settled)
		facts.WouldReject = slices.Clone(f.WouldReject)
	})
	return facts
}
