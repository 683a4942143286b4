package redisstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

// Adjust implements [store.Fleet].
func (f *fleet) Adjust(ctx context.Context, limitName, key string, a limit.Adjustment) error {
	cl := adjustment(store.Correction{Limit: limitName, Caller: fingerprint.Of(key), Adjustment: a})
	if _, err := f.routeTo(cl.caller); err != nil {
		return err
	}
	_, err := f.sendOne(ctx, adjust, cl)
	if err == nil || isRefusal(err) || errors.Is(err, errQueueFull) {
		return err
	}
	return fmt.Errorf("%w: %w", store.ErrUnconfirmed, err)
}

func adjustment(c store.Correction) claim {
	return claim{counter{caller: c.Caller, limit: c.Limit}, limit.Claim{Spec: c.Spec, Cost: c.Permits, MaxWait: time.Duration(c.Spec.MostSpent())}, c.At / 1000}
}

// Correct implements [store.Fleet]. It makes one round trip, under the longer timeout.
func (f *fleet) Correct(ctx context.Context, corrections []store.Correction) (unmade []int) {
	var l *link
	var claims []claim
	var calls []call
	var places []int
	for i, c := range corrections {
		r, err := f.routeTo(c.Caller)
		if err != nil {
			unmade = append(unmade, i)
			continue
		}
		m, cl := adjust, adjustment(c)
		if deferred, ok := c.Deferred(); ok {
			m, cl = take, claim{counter: cl.counter, Claim: deferred}
		}
		calls = append(calls, call{len(claims), len(claims) + 1, m})
		l, claims, places = r.link, append(claims, cl), append(places, i)
	}
	if l == nil {
		return unmade
	}
	ctx, cancel := context.WithTimeout(ctx, f.backgroundTimeout())
	defer cancel()
	for i, err := range f.roundTrip(ctx, l, claims, calls).errs {
		if isRefusal(err) {
			unmade = append(unmade, places[i])
		}
	}
	return unmade
}

// Usage implements [store.Fleet].
func (f *fleet) Usage(ctx context.Context, limitName, key string, spec *limit.Spec) (limit.Usage, error) {
	v, err := f.sendOne(ctx, usage, claimOn(limitName, key, spec))
	return limit.Usage{Spent: v.Remaining, Wait: v.Wait, Reset: v.Reset}, err
}

// Tier implements [store.Fleet].
func (f *fleet) Tier(ctx context.Context, limitName, key string) (int64, error) {
	v, err := f.sendOne(ctx, readTier, claimOn(limitName, key, placeholder()))
	return v.Remaining, err
}

// Reset implements [store.Fleet].
func (f *fleet) Reset(ctx context.Context, limitName, key string) error {
	_, err := f.sendOne(ctx, reset, claimOn(limitName, key, placeholder()))
	return err
}

// placeholder is the rule of a claim that needs none. It has a tier, so that the claim names the tier's key too.
func placeholder() *limit.Spec {
	spec := limit.NewSpec(limit.Rule{N: 1, Per: time.Second, Burst: 1}, 0)
	spec.Tier = 1
	return spec
}

func claimOn(limitName, key string, spec *limit.Spec) claim {
	return newClaim(store.Claim{Limit: limitName, Key: key, Claim: limit.Claim{Spec: spec}})
}

func (f *fleet) sendOne(ctx context.Context, m mode, cl claim) (limit.Verdict, error) {
	verdicts, err := f.send(ctx, m, []claim{cl})
	if err != nil {
		return limit.Verdict{}, err
	}
	return verdicts[0], nil
}
