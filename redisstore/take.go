package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

// maxClaims keeps a run's keys well within what Lua can pass to one command.
const maxClaims = 1000

// Take implements [store.Fleet]. If ctx ends first, its error is returned and
// the call may still be charged.
func (f *fleet) Take(ctx context.Context, wanted []store.Claim) ([]store.Verdict, error) {
	if err := ctx.Err(); err != nil || len(wanted) == 0 {
		return nil, err
	}
	if len(wanted) > maxClaims {
		return nil, fmt.Errorf("redis: a guard can have at most %d fleet limits", maxClaims)
	}
	l, err := f.connected()
	if err != nil {
		return nil, err
	}
	claims := make([]claim, 0, 4)
	for _, cl := range wanted {
		claims = append(claims, newClaim(cl))
	}
	if l.cluster && slices.ContainsFunc(claims, func(cl claim) bool { return cl.caller != claims[0].caller }) {
		return f.takeSequentially(ctx, wanted)
	}
	return f.send(ctx, take, claims)
}

func newClaim(cl store.Claim) claim {
	return claim{counter: counter{caller: fingerprint.Of(cl.Key), limit: cl.Limit}, Claim: cl.Claim}
}

// takeSequentially charges claims that lie in different slots of a cluster, and gives
// back what it charged if a later one refuses. After a refusal it still checks
// the rest, so that the caller learns the longest wait.
func (f *fleet) takeSequentially(caller context.Context, wanted []store.Claim) ([]store.Verdict, error) {
	ctx, cancel := context.WithTimeout(caller, f.timeout)
	defer cancel()
	// Shared counters go last, so that a key over its own limit never holds one of their permits.
	var keyed, shared []int
	for i, cl := range wanted {
		if cl.Key == "" {
			shared = append(shared, i)
		} else {
			keyed = append(keyed, i)
		}
	}
	verdicts := make([]store.Verdict, len(wanted))
	charged := make([]store.Verdict, len(wanted))
	m := take
	for _, group := range groupBy(append(keyed, shared...), func(i int) fingerprint.Sum { return fingerprint.Of(wanted[i].Key) }) {
		claims := make([]claim, len(group))
		for j, i := range group {
			claims[j] = newClaim(wanted[i])
		}
		got, err := f.send(ctx, m, claims)
		if err != nil {
			f.GiveBack(wanted, charged)
			if ctx.Err() != nil {
				err = cmp.Or(caller.Err(), f.describeError(errTimeout))
			}
			return nil, err
		}
		for j, i := range group {
			if verdicts[i] = got[j]; !got[j].Fits && !wanted[i].DryRun {
				m = peek
			}
		}
		if m == take {
			for _, i := range group {
				charged[i] = verdicts[i]
			}
		}
	}
	if m == peek {
		for _, b := range f.giveBack(wanted, charged) {
			select {
			case <-b.done:
			case <-ctx.Done():
			}
		}
	}
	return verdicts, nil
}

// GiveBack implements [store.Fleet].
func (f *fleet) GiveBack(claims []store.Claim, verdicts []store.Verdict) {
	f.giveBack(claims, verdicts)
}

// giveBack returns the batches that carry the refunds.
func (f *fleet) giveBack(claims []store.Claim, verdicts []store.Verdict) (batches []*batch) {
	for i, v := range verdicts {
		cl := newClaim(claims[i])
		if r, err := f.routeTo(cl.caller); err == nil {
			if b := f.refund(r, cl, v); b != nil {
				batches = append(batches, b)
			}
		}
	}
	return batches
}

// refund undoes a claim of a call that was granted. It returns the batch that does so, or nil.
func (f *fleet) refund(r route, cl claim, v store.Verdict) *batch {
	if !v.Fits || cl.Check {
		return nil
	}
	cl.chargedAt, cl.MaxWait = v.At/1000, v.Reset
	if cl.Spec.IsWindow() {
		cl.MaxWait = v.Wait
	}
	r.queue.mu.Lock()
	defer r.queue.mu.Unlock()
	b, _ := f.join(r, giveBack, []claim{cl})
	return b
}

// undoLate refunds what Redis granted after its callers had timed out. They
// have followed on_store_error since, and those that a share admitted are charged through that.
func (f *fleet) undoLate(b *batch, late *outcome) {
	for _, c := range b.calls {
		verdicts, err := late.of(c)
		claims, granted := b.claims[c.from:c.to], err == nil && c.mode == take
		for i, v := range verdicts {
			granted = granted && (v.Fits || claims[i].DryRun)
		}
		for i := 0; granted && i < len(claims); i++ {
			f.refund(b.route, claims[i], verdicts[i])
		}
	}
}

// roundTrip decides calls in one run of the script or, on a cluster, one run for each key.
func (f *fleet) roundTrip(ctx context.Context, l *link, claims []claim, calls []call, by cutoff) outcome {
	groups := [][]call{calls}
	if l.cluster {
		groups = groupBy(calls, func(c call) fingerprint.Sum { return claims[c.from].caller })
	}
	runs := make([]run, len(groups))
	for i, group := range groups {
		runs[i] = by.addTo(f.encode(claims, group))
	}
	out := outcome{verdicts: make([]store.Verdict, len(claims))}
	for i, result := range l.eval(ctx, takeScript, runs...) {
		f.decode(result, claims, groups[i], &out)
	}
	return out
}

// groupBy splits items by caller, and keeps their order.
func groupBy[T any](items []T, caller func(T) fingerprint.Sum) [][]T {
	var groups [][]T
	places := map[fingerprint.Sum]int{}
	for _, item := range items {
		i, ok := places[caller(item)]
		if !ok {
			i, groups = len(groups), append(groups, nil)
			places[caller(item)] = i
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}
