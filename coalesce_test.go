package fusebox_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

// shoppers are callers of one coalescing LastGood. Each call takes a second, and returns its own number.
type shoppers struct {
	*fusebox.LastGood[string, int64]
	calls atomic.Int64
	err   error
	crash bool
}

type answer struct {
	value int64
	stale bool
	err   error
}

var errCrashed = errors.New("the panic reached this caller")

func newShoppers() *shoppers {
	return &shoppers{LastGood: fusebox.NewLastGood[string, int64](time.Hour, 9).Coalesce()}
}

func (c *shoppers) call(ctx context.Context) (int64, error) {
	n := c.calls.Add(1)
	err := taking(time.Second, c.err)(ctx)
	if c.crash {
		panic("a bug")
	}
	return n, err
}

// ask returns once the caller has begun to wait, so callers arrive in order.
func (c *shoppers) ask(ctx context.Context, g fusebox.Guard, key string) <-chan answer {
	answered := make(chan answer, 1)
	go func() {
		defer func() {
			if recover() != nil {
				answered <- answer{err: errCrashed}
			}
		}()
		value, age, err := c.Get(ctx, g, key, c.call)
		answered <- answer{value, age > 0, err}
	}()
	synctest.Wait()
	return answered
}

func TestCoalescedCallersShareOneCallForEachKey(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		c, g, ctx := newShoppers(), r.Guard("g"), t.Context()
		first, second, other := c.ask(ctx, g, "a"), c.ask(ctx, g.By("user", "bo"), "a"), c.ask(ctx, g, "b")
		equal(t, <-first, answer{value: 1})
		equal(t, <-second, answer{value: 1})
		equal(t, <-other, answer{value: 2})
		equal(t, <-c.ask(ctx, g, "a"), answer{value: 3})

		c.err = errDown
		first, second = c.ask(ctx, g, "a"), c.ask(ctx, g, "a")
		equal(t, <-first, answer{value: 3, stale: true})
		equal(t, <-second, answer{value: 3, stale: true})
		equal(t, r.guard("g").Outcomes, fusebox.Outcomes{Success: 3, Failure: 1})
		equal(t, r.guard("g").Fallbacks, 2)

		c.err = fusebox.Benign(errNotFound)
		first, second = c.ask(ctx, g, "a"), c.ask(ctx, g, "a")
		matches(t, (<-first).err, errNotFound)
		matches(t, (<-second).err, errNotFound)
	})
}

func TestALeaderThatLeavesHandsOverToTheLongestWaiter(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		c, g := newShoppers(), r.Guard("g")
		leaving, leave := context.WithCancel(t.Context())
		hurried, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		first, second := c.ask(leaving, g, "a"), c.ask(hurried, g, "a")
		third, fourth := c.ask(t.Context(), g, "a"), c.ask(t.Context(), g, "a")
		leave()
		matches(t, (<-first).err, context.Canceled)
		matches(t, (<-second).err, context.DeadlineExceeded)
		equal(t, <-third, answer{value: 3})
		equal(t, <-fourth, answer{value: 3})
	})
}

func TestAWaiterLeavesByItsOwnContext(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		c, g := newShoppers(), r.Guard("g")
		<-c.ask(t.Context(), g, "a")
		leaving, leave := context.WithCancel(t.Context())
		hurried, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		leader, gone, late := c.ask(t.Context(), g, "a"), c.ask(leaving, g, "a"), c.ask(hurried, g, "a")
		leave()
		matches(t, (<-gone).err, context.Canceled)
		equal(t, took(func() { equal(t, <-late, answer{value: 1, stale: true}) }), time.Millisecond)
		equal(t, <-leader, answer{value: 2})
	})
}

func TestALeadersPanicIsItsOwnAndAFailureForTheRest(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		c, g, ctx := newShoppers(), r.Guard("g"), t.Context()
		<-c.ask(ctx, g, "known")
		c.crash = true
		leader, waiter := c.ask(ctx, g, "known"), c.ask(ctx, g, "known")
		equal(t, <-leader, answer{err: errCrashed})
		equal(t, <-waiter, answer{value: 1, stale: true})
		leader, waiter = c.ask(ctx, g, "new"), c.ask(ctx, g, "new")
		equal(t, <-leader, answer{err: errCrashed})
		contains(t, (<-waiter).err.Error(), "panicked")

		c.crash = false
		equal(t, <-c.ask(ctx, g, "new"), answer{value: 4})
	})
}

func TestACriticalCallerDoesNotWaitOnALowOne(t *testing.T) {
	story(t, "guards: {g: {bulkhead: {max: 1, max_wait: 1m}}}", func(t *testing.T, r *rig) {
		c, g := newShoppers(), r.Guard("g")
		busy := acquire(t, g)
		c.ask(fusebox.WithPriority(t.Context(), fusebox.Low), g, "a")
		c.ask(t.Context(), g, "b")
		critical := c.ask(fusebox.WithPriority(t.Context(), fusebox.Critical), g, "a")
		busy.Done(nil)
		equal(t, <-critical, answer{value: 1})
		time.Sleep(time.Minute)
	})
}

func TestARejectionIsSharedOnlyWithCallersWhoWouldGetIt(t *testing.T) {
	const rules = "guards: {g: {bulkhead: {max: 9, by: user, max_per_key: 1, max_wait: 1s}}}"
	story(t, rules, func(t *testing.T, r *rig) {
		c, ctx := newShoppers(), t.Context()
		al, bo := r.Guard("g").By("user", "al"), r.Guard("g").By("user", "bo")
		defer acquire(t, al).Done(nil)
		leader, same, other := c.ask(ctx, al, "a"), c.ask(ctx, al, "a"), c.ask(ctx, bo, "a")
		matches(t, (<-leader).err, fusebox.ErrLimited)
		matches(t, (<-same).err, fusebox.ErrLimited)
		equal(t, <-other, answer{value: 1})
		equal(t, r.guard("g").Outcomes.Limited, 1)
	})
}
