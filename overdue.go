package fusebox

import (
	"context"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/overdue"
)

// A call that ignores its context may never return, and so never tell its breakers that it timed out.
// So attempts with a timeout are watched, and one that is overdue counts as a failure while it still runs.

// A watchedAttempt is a copy of what that takes. The attempt itself is on its caller's stack.
type watchedAttempt struct {
	breakerHold
	box    *Box
	rules  *compiledGuard
	source *breaker.Source // in its permit's state, which is not reused while it is watched
	after  time.Duration   // its timeout
}

// overdueWatch returns the guard's watch, which is made for the first attempt that needs it.
func (s *guardState) overdueWatch(b *Box) *overdue.Watch[watchedAttempt] {
	if s.overdue.Load() == nil {
		s.overdue.CompareAndSwap(nil, overdue.New(&b.clock, (*watchedAttempt).fail))
	}
	return s.overdue.Load()
}

// watch begins to watch an attempt whose timeout is due at until. A trial has trial_timeout instead.
func (a *attempt) watch(c *call, until int64) {
	first, second := &a.tickets[own], &a.tickets[ofReplica]
	if first.trial || second.trial || first.breaker == nil && second.breaker == nil && a.key == nil {
		return
	}
	w := watchedAttempt{a.breakerHold, c.box, c.rules, c.source, a.timeoutOf(c)}
	a.watched = c.rules.overdueWatch(c.box).Add(c.stripe, a.timeout, until, &w)
}

// unwatch ends the watch, if there is one.
func (a *attempt) unwatch() {
	if a.watched != nil {
		a.wasOverdue = a.watched.Remove()
		a.watched = nil
	}
}

func (w *watchedAttempt) fail(now int64) {
	err := &attemptTimeoutError{w.rules.ref.name, w.after, context.DeadlineExceeded}
	w.failAtBreakers(w.box, w.rules, w.source, now, err)
}
