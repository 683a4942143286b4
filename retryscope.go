package fusebox

import (
	"context"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
)

// A retryScope is the context of an attempt that may be retried. Calls made in it through the same guard, as when
// GetOr wraps a guarded transport, find it there, so that only one of the two retries: the inner calls of a retry are
// not retried, and nor is an attempt whose inner call was. An error could not carry that news, since the function
// between them often makes its own error of a response.
type retryScope struct {
	context.Context //nolint:containedctx // it is a context

	guard        *guardState
	isRetry      bool
	innerRetried atomic.Bool
	ended        atomic.Bool // work that outlives the attempt is on its own
}

type retryScopeKey struct{ guard *guardState }

// Value implements [context.Context].
func (s *retryScope) Value(key any) any {
	if key == (retryScopeKey{s.guard}) {
		return s
	}
	return s.Context.Value(key)
}

// retryNesting decides which attempts get a [retryScope]. With a timeout, the scope shares its allocation.
// Without, it would be the call's only one, so a first attempt gets a scope only once the guard shows signs of nesting.
type retryNesting struct {
	seen atomic.Bool
	// adapterRetries is the first sign: one of them during an attempt that has no scope may have been its inner call's.
	adapterRetries atomic.Int64
}

// startContext gives the attempt's context its scope, if it needs one, and its timeout, if it has one.
func (a *attempt) startContext(c *call, until int64) {
	r := c.rules
	timed := until != clock.Never
	scoped := r.policy.Retry != nil && (c.retries > 0 || c.idempotent && (timed || r.retryNesting.seen.Load()))
	switch {
	case scoped && timed:
		both := new(struct {
			scope   retryScope
			timeout deadline.Context
		})
		a.scope, a.timeout = &both.scope, &both.timeout
	case scoped:
		a.scope = new(retryScope)
	case timed:
		a.timeout = new(deadline.Context)
	}
	if scoped {
		*a.scope = retryScope{Context: a.ctx, guard: r.guardState, isRetry: c.retries > 0}
		a.ctx = a.scope
	}
	if timed {
		a.timeout.Init(a.ctx, &c.box.clock, until, c.quota != nil)
		a.ctx = a.timeout
	}
}

// outerScopes yields the scopes of the running attempts that the call is made in.
func (c *call) outerScopes(yield func(*retryScope) bool) {
	key := retryScopeKey{c.rules.guardState}
	s, found := c.ctx.Value(key).(*retryScope)
	for ; found; s, found = s.Context.Value(key).(*retryScope) {
		if !s.ended.Load() && !yield(s) {
			return
		}
	}
}

// retriedElsewhere says why a retry of a would multiply those of a call around it or in it, if it would.
func (c *call) retriedElsewhere(a *attempt) string {
	const byInner = "an inner call through the same guard was retried"
	nesting := &c.rules.retryNesting
	for outer := range c.outerScopes {
		if outer.isRetry {
			nesting.seen.Store(true)
			return "it is part of an outer call's retry through the same guard"
		}
	}
	if a.scope != nil {
		if a.scope.innerRetried.Load() {
			return byInner
		}
		return ""
	}
	// This is a guess, which only the calls now under way need: later ones get a scope.
	isAdapter := c.quota != nil
	if c.idempotent && !isAdapter && nesting.adapterRetries.Load() != c.adapterRetries {
		nesting.seen.Store(true)
		return byInner
	}
	return ""
}

// announceRetry tells the calls around this one that it is being retried.
func (c *call) announceRetry() {
	for outer := range c.outerScopes {
		outer.innerRetried.Store(true)
	}
	if c.quota != nil {
		c.rules.retryNesting.adapterRetries.Add(1)
	}
}
