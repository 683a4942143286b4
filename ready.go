package fusebox

import (
	"context"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/label"
)

// Ready is woken by events. It polls for what emits none.
const (
	pollTrial  = 100 * time.Millisecond // a trial that ends with no result
	pollRefund = time.Second            // permits that a settled call, or another instance, gives back
)

// Ready returns once the guard's switch, breaker and limits would admit a call, and no Retry-After holds
// it back. A queue's consumer calls it before it takes a message that it could not handle. It reserves
// nothing, so the call may still be rejected.
//
// The error is ctx's, or a [*Rejection] if no wait would help, as for a cost that can never fit.
func (g Guard) Ready(ctx context.Context) error {
	for b := g.handle.box; b != nil && ctx.Err() == nil; {
		b.now()
		b.mu.Lock() // whatever has been journalled has then taken effect
		changed := b.events.next()
		b.mu.Unlock()

		wait, err := g.notReadyFor(ctx)
		if err != nil {
			return err
		}
		if wait == 0 {
			break
		}
		select {
		case <-changed:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// notReadyFor returns how long to wait before looking again, or zero if a call would be admitted.
func (g *Guard) notReadyFor(ctx context.Context) (time.Duration, error) {
	r, now := g.handle.ruleNow()
	if r == nil {
		return 0, nil
	}
	key := g.labels.Get(r.breakerBy)
	override := r.overrideFor(key)
	if _, rejection := r.turnedOff(override, now); rejection != nil {
		return rejection.RetryAfter, nil
	}
	wait := r.heldBackFor(&g.labels, now)
	if override == nil {
		wait = max(wait, r.openFor(key, now))
	}
	if wait > 0 { // the limits come last, since they may cost a round trip to Redis
		return wait, nil
	}
	return r.limitedFor(ctx, &g.labels, g.extraCost+1, now)
}

// openFor returns how long the breakers will reject a key's calls at least, or zero if they do not.
func (r *compiledGuard) openFor(key string, now int64) time.Duration {
	b := r.breaker
	switch {
	case b == nil || r.policy.Breaker.DryRun:
		return 0
	case key != "":
		b = r.breakerKeys.breaker(key)
	case r.pool != nil:
		b = nil // the replicas' breakers take its place
	}
	if r.pool != nil {
		return max(refusingFor(b, now), r.pool.outFor(r, now))
	}
	return refusingFor(b, now)
}

// refusingFor returns how long b will reject calls at least, or zero if it does not.
func refusingFor(b *breaker.Breaker, now int64) time.Duration {
	if b == nil || !b.Refusing(now) {
		return 0
	}
	if until := b.Snapshot(now).Until; until > now {
		return time.Duration(until - now)
	}
	return pollTrial
}

// limitedFor returns how long to wait for a limit that would reject a call, or zero if none would.
func (r *compiledGuard) limitedFor(
	ctx context.Context, labels *label.Set, cost, now int64,
) (time.Duration, error) {
	until := int64(clock.Never)
	if r.within > 0 {
		until = now + int64(r.within)
	}
	for _, l := range r.limits {
		if l.DryRun {
			continue
		}
		request := l.Request(labels, cost, deadline.TimeLeft(ctx, now, until))
		foreseen, err := admission.Foresee(ctx, now, request)
		switch {
		case err != nil:
			return 0, err
		case foreseen.OK:
			continue
		case foreseen.Hopeless != nil:
			return 0, limitRejection(r.ref.name, &foreseen)
		}
		wait := foreseen.Quota.RetryAfter
		if wait > request.MaxWait {
			wait -= request.MaxWait // the call can queue for the rest
		}
		if l.Fleet != nil || l.Settle != "" || len(l.ChargeOn) > 0 {
			wait = min(wait, pollRefund)
		}
		return wait, nil
	}
	return 0, nil
}
