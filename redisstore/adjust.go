package redisstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/store"
)

// Adjust implements [store.Fleet].
func (f *fleet) Adjust(ctx context.Context, c store.Correction, known *store.Count) (store.Verdict, error) {
	if _, err := f.routeTo(c.Caller); err != nil {
		return store.Verdict{}, err
	}
	claims := []claim{adjustment(c)}
	if known != nil {
		claims = []claim{restoration(known), adjustment(c)}
	}
	verdicts, err := f.send(ctx, adjust, claims)
	if err != nil {
		return store.Verdict{}, markUnconfirmed(err)
	}
	if known != nil {
		f.noteRestored(known, verdicts[0])
	}
	return verdicts[len(verdicts)-1], nil
}

// markUnconfirmed takes the error of a correction that was sent, and marks it unless it shows that nothing was changed.
func markUnconfirmed(err error) error {
	if err == nil || isRefusal(err) || errors.Is(err, errQueueFull) {
		return err
	}
	return fmt.Errorf("%w: %w", store.ErrUnconfirmed, err)
}

func adjustment(c store.Correction) claim {
	return claim{
		counter:   counter{caller: c.Caller, limit: c.Limit},
		Claim:     limit.Claim{Spec: c.Spec, Cost: c.Permits, MaxWait: time.Duration(c.Spec.MostSpent())},
		chargedAt: c.At / 1000,
		id:        c.ID,
	}
}

// Correct implements [store.Fleet].
func (f *fleet) Correct(ctx context.Context, corrections []store.Correction) []error {
	jobs := make([]job, len(corrections))
	for i, c := range corrections {
		jobs[i] = job{mode: adjust, claim: adjustment(c)}
		if deferred, ok := c.Deferred(); ok {
			jobs[i] = job{mode: take, claim: claim{counter: jobs[i].claim.counter, Claim: deferred, id: c.ID}}
		}
	}
	f.runJobs(ctx, jobs)
	errs := make([]error, len(jobs))
	for i, j := range jobs {
		if errs[i] = j.err; j.sent {
			errs[i] = markUnconfirmed(j.err)
		}
	}
	return errs
}

// Restore implements [store.Fleet].
func (f *fleet) Restore(ctx context.Context, counts []store.Count) []store.Verdict {
	jobs := make([]job, len(counts))
	for i := range counts {
		jobs[i] = job{mode: writeBack, claim: restoration(&counts[i])}
	}
	if len(jobs) == 1 { // a call may be waiting, so it gets a call's timeout
		jobs[0].verdict, _ = f.sendOne(ctx, writeBack, jobs[0].claim) // the verdict stays zero
	} else {
		f.runJobs(ctx, jobs)
	}
	verdicts := make([]store.Verdict, len(jobs))
	for i, j := range jobs {
		verdicts[i] = j.verdict
		f.noteRestored(&counts[i], j.verdict)
	}
	return verdicts
}

func restoration(c *store.Count) claim {
	return claim{
		counter: counter{caller: c.Caller, limit: c.Limit},
		Claim:   limit.Claim{Spec: c.Spec, Cost: int64(c.Spent)}, // the script restores the tier only with a cost
		count:   c,
	}
}

// noteRestored takes a count that had to be restored as a sign that others are lost too.
func (f *fleet) noteRestored(c *store.Count, v store.Verdict) {
	if v.Fits && !c.Lost {
		f.loss.countMissing.Store(true)
	}
}

// A job is work on one key that no call waits for, and then its outcome.
type job struct {
	mode  mode
	claim claim

	sent    bool
	verdict store.Verdict
	err     error
}

// runJobs makes one round trip, under the longer timeout. It leaves out the keys of a node that is down.
func (f *fleet) runJobs(ctx context.Context, jobs []job) {
	var l *link
	var claims []claim
	var calls []call
	var sent []*job
	for i := range jobs {
		j := &jobs[i]
		var r route
		if r, j.err = f.routeTo(j.claim.caller); j.err == nil {
			l = r.link
			calls = append(calls, call{len(claims), len(claims) + 1, j.mode})
			claims = append(claims, j.claim)
			sent = append(sent, j)
		}
	}
	if l == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, f.backgroundTimeout())
	defer cancel()
	out := f.roundTrip(ctx, l, claims, calls, terms{})
	for i, j := range sent {
		verdicts, err := out.of(calls[i])
		j.sent, j.err = true, err
		if err == nil {
			j.verdict = verdicts[0]
		}
	}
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
// Its period is how long a reset is remembered if Redis has no count to go by.
func placeholder() *limit.Spec {
	spec := limit.NewSpec(limit.Rule{N: 1, Per: time.Hour, Burst: 1}, 0)
	spec.Tier = 1
	return spec
}

func claimOn(limitName, key string, spec *limit.Spec) claim {
	return newClaim(&store.Claim{Limit: limitName, Key: key, Claim: limit.Claim{Spec: spec}})
}

func (f *fleet) sendOne(ctx context.Context, m mode, cl claim) (store.Verdict, error) {
	verdicts, err := f.send(ctx, m, []claim{cl})
	if err != nil {
		return store.Verdict{}, err
	}
	return verdicts[0], nil
}
