package deadline

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
)

// within returns a context that ends after d, and its clock.
func within(parent context.Context, d time.Duration, movable bool) (*Context, *clock.Clock) {
	c := clock.New()
	return New(parent, &c, c.Now()+int64(d), movable), &c
}

func wantEnd(ctx context.Context, t *testing.T, after time.Duration, err, cause error) {
	t.Helper()
	start := time.Now()
	<-ctx.Done()
	if took := time.Since(start); took != after || !errors.Is(ctx.Err(), err) || !errors.Is(context.Cause(ctx), cause) {
		t.Errorf("it ended after %v with %v, caused by %v", took, ctx.Err(), context.Cause(ctx))
	}
}

func TestItEndsAtItsDeadlineAndSoDoItsChildren(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, c := within(t.Context(), time.Second, false)
		child, cancel := context.WithCancel(ctx)
		defer cancel()
		wantEnd(child, t, time.Second, context.DeadlineExceeded, ErrTimeout)
		wantEnd(ctx, t, 0, context.DeadlineExceeded, ErrTimeout)
		if !ctx.End(c.Now()) {
			t.Error("End does not report the timeout")
		}
	})
}

func TestErrNeedsNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, _ := within(t.Context(), time.Second, false)
		if ctx.Err() != nil || ctx.started.Load() != nil {
			t.Errorf("asking early gave %v, or started a timer", ctx.Err())
		}
		time.Sleep(time.Second)
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			t.Errorf("at the deadline, Err is %v", ctx.Err())
		}
	})
}

func TestEndingInTimeCancelsItForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, c := within(t.Context(), time.Second, false)
		if ctx.End(c.Now()) {
			t.Error("End reports a timeout")
		}
		time.Sleep(time.Minute)
		wantEnd(ctx, t, 0, context.Canceled, context.Canceled)
	})
}

func TestACallersCancellationIsNoTimeoutWhateverItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancel := context.WithCancelCause(t.Context())
		ctx, c := within(parent, time.Second, false)
		cancel(ErrTimeout)
		wantEnd(ctx, t, 0, context.Canceled, ErrTimeout)
		time.Sleep(time.Minute)
		if ctx.End(c.Now()) {
			t.Error("End reports a timeout")
		}
	})
}

func TestAPauseMovesTheDeadlineByItsLength(t *testing.T) {
	for _, pause := range []time.Duration{time.Millisecond, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			ctx, c := within(t.Context(), 3*time.Second, true)
			ctx.Done() // starts the timer, which the longer pause outlasts
			time.Sleep(time.Second)
			ctx.Pause(c.Now())
			time.Sleep(pause)
			if at, _ := ctx.Current(); time.Until(at) != 2*time.Second {
				t.Errorf("during the pause, %v is left", time.Until(at))
			}
			ctx.Resume(c.Now())
			wantEnd(ctx, t, 2*time.Second, context.DeadlineExceeded, ErrTimeout)
		})
	}
}

func TestAPauseThatComesTooLateSavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, c := within(t.Context(), time.Second, true)
		time.Sleep(time.Second)
		ctx.Pause(c.Now())
		wantEnd(ctx, t, 0, context.DeadlineExceeded, ErrTimeout)
	})
}

func TestALiftedDeadlineNeverComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, c := within(t.Context(), time.Second, true)
		ctx.Done()
		ctx.Lift()
		time.Sleep(time.Hour)
		if _, set := ctx.Current(); set || ctx.Err() != nil || ctx.End(c.Now()) {
			t.Errorf("it has a deadline, or has ended with %v", ctx.Err())
		}
	})
}

func TestAMovableDeadlineIsSeenOnlyByThoseWhoKnowThatItMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, c := within(t.Context(), time.Second, true)
		if _, set := ctx.Deadline(); set {
			t.Error("Deadline shows it")
		}
		child, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		if left := TimeLeft(child, c.Now(), clock.Never); left != time.Second-1 {
			t.Errorf("a child has %v left", left)
		}
		if _, set := Of(context.WithoutCancel(ctx)); set {
			t.Error("it binds work that does not end with it")
		}
	})
}

func TestTheEarlierOfTwoDeadlinesCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for _, own := range []time.Duration{time.Second, time.Hour} {
			ctx, _ := within(parent, own, false)
			if at, _ := ctx.Deadline(); time.Until(at) != min(own, time.Minute) {
				t.Errorf("with %v of its own, %v is left", own, time.Until(at))
			}
		}
	})
}

func TestItHasEndedForWhoeverWakesAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 100 { // timers of one instant fire in any order
			ctx, _ := within(t.Context(), time.Second, true)
			ctx.Done()
			time.Sleep(time.Second)
			if err := ctx.Err(); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("got %v", err)
			}
		}
	})
}
