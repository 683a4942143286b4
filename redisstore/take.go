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

// Take implements [store.Fleet]. If ctx ends first, its error is returned.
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
	for i := range wanted {
		claims = append(claims, newClaim(&wanted[i]))
	}
	if l.cluster && slices.ContainsFunc(claims, func(cl claim) bool { return cl.caller != claims[0].caller }) {
		return f.takeSequentially(ctx, wanted)
	}
	return f.send(ctx, take, claims)
}

func newClaim(given *store.Claim) claim {
	cl := claim{counter: counter{caller: fingerprint.Of(given.Key), limit: given.Limit}, Claim: given.Claim}
	if given.Owner != nil {
		cl.owned = given
	}
	return cl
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
			claims[j] = newClaim(&wanted[i])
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

// roundTrip decides calls in one run of the script or, on a cluster, one run for each key.
func (f *fleet) roundTrip(ctx context.Context, l *link, claims []claim, calls []call, t terms) outcome {
	groups := l.runsOf(claims, calls)
	runs := make([]run, len(groups))
	for i, group := range groups {
		runs[i] = f.request(l, claims, group, t)
	}
	out := outcome{verdicts: make([]store.Verdict, len(claims))}
	for i, result := range l.eval(ctx, takeScript, runs...) {
		f.decode(result, claims, groups[i], &out)
	}
	return out
}

// runsOf splits calls into those that can share a run.
func (l *link) runsOf(claims []claim, calls []call) [][]call {
	if !l.cluster {
		return [][]call{calls}
	}
	return groupBy(calls, func(c call) fingerprint.Sum { return claims[c.from].caller })
}

// groupBy splits items by caller, and keeps their order.
func groupBy[T any](items []T, caller func(T) fingerprint.Sum) [][]T {
	var groups [][]T
	places := map[fingerprint.Sum]int{}
	for _, item := range items {
		key := caller(item)
		i, ok := places[key]
		if !ok {
			i, groups = len(groups), append(groups, nil)
			places[key] = i
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}
