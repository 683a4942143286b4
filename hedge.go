package fusebox

import (
	"context"
	"errors"
	"io"
	"reflect"

	"github.com/fusebox/fusebox/internal/engine/hedge"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

// errLost ends an attempt whose hedge finished first, or the reverse.
var errLost = hedge.ErrLost

// Hedged is [Get] for a guard with a [Hedge]. If a call that is [Guard.Idempotent] is slow,
// fn runs a second time beside the first, and the first success is returned. The
// other is cancelled, and a result that it still returns is closed if it is an [io.Closer].
//
// An attempt may run on a goroutine of its own, and its context ends when fn returns.
// A panic there is logged with its stack, and goes on in the caller unless that has returned.
func Hedged[T any](ctx context.Context, g Guard, fn func(context.Context) (T, error)) (T, error) {
	result, _, err := runHedged(ctx, g, fn)
	return result, err
}

// runHedged is [Guard.run] with a hedge, if the call may have one.
func runHedged[T any](ctx context.Context, g Guard, fn func(context.Context) (T, error)) (T, stats.Outcome, error) {
	var last returned[T]
	rules, now := g.handle.ruleNow()
	if rules == nil || rules.policy.Hedge == nil || !g.idempotent {
		outcome, err := g.run(ctx, func(ctx context.Context) error {
			last.result, last.err = fn(ctx)
			return last.err
		})
		return last.result, outcome, err
	}

	s := new(permitState)
	s.call.init(ctx, &g, rules)
	if err := s.call.begin(&s.attempt, now); err != nil {
		return last.result, s.attempt.outcome, err
	}
	permit := s.permit()
	defer func() { permit.Done(errAborted) }() // does nothing unless there was a panic
	for again := true; again; {
		permit, last = raceAttempt(permit, fn)
		permit, again = permit.Retry(last.err)
	}
	s = permit.state // the hedge's, if that ended last
	return last.result, s.attempt.outcome, s.attempt.result(&s.call)
}

// returned is what one run of a hedged function returned.
type returned[T any] struct {
	result T
	err    error
}

// raceAttempt runs fn under first, and again beside it if it is slow. It returns the winner's permit and result.
func raceAttempt[T any](first Permit, fn func(context.Context) (T, error)) (Permit, returned[T]) {
	box := first.state.call.box
	race := hedge.Race[Permit, returned[T]]{
		Log: box.log,
		Try: func(ctx context.Context, permit Permit) (returned[T], bool) {
			got := runOnce(ctx, &permit.state.call, fn)
			return got, box.isSuccess(got.err)
		},
		Discard: func(_ Permit, got returned[T]) error {
			if got.err == nil {
				closeUnused(got.result)
			}
			return got.err
		},
	}
	after, mayHedge := first.HedgeAfter()
	if !mayHedge {
		return first, runOnce(first.ctx, &first.state.call, fn)
	}
	winner := race.RunDetached(first, after)
	winner.Cancel()
	return winner.Permit, winner.Result
}

// hedgedKey marks the context of a hedged function. Calls in it through the same guard get no hedges of their own.
type hedgedKey struct{ guard *guardState }

// runOnce includes a drill, so that a hedge can beat the delay which that adds.
func runOnce[T any](ctx context.Context, c *call, fn func(context.Context) (T, error)) returned[T] {
	ctx, cancel := context.WithCancel(context.WithValue(ctx, hedgedKey{c.rules.guardState}, true))
	defer cancel()
	if err := c.drill(ctx); err != nil {
		return returned[T]{err: err}
	}
	result, err := fn(ctx)
	return returned[T]{result, err}
}

// isSuccess reports whether an attempt that returned err will count as a success.
func (b *Box) isSuccess(err error) bool {
	if err != nil && b.classify != nil {
		err = b.classify(err)
	}
	return err == nil || errors.Is(err, errBenign)
}

func closeUnused(result any) {
	if closer, ok := result.(io.Closer); ok && !reflect.ValueOf(closer).IsZero() {
		_ = closer.Close() // nobody is left to tell
	}
}
