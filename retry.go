package fusebox

import (
	"errors"
	"time"

	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/retry"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

// maxHint is the longest that a server can make a retry wait, unless the rule allows more.
const maxHint = 30 * time.Second

// An Attempt describes one try of a call that has ended or been rejected, for [Options].OnAttempt.
type Attempt struct {
	// Guard is the guard's name.
	Guard string
	// Number counts the call's attempts from 1, hedges included.
	Number int
	// Hedge marks an attempt that was started beside a slow one.
	Hedge bool
	// Replica is the address that a [Pool] picked.
	Replica string
	// Admitted is false if the guard rejected the attempt, or its context ended first.
	Admitted bool
	// Err is the function's error or, if Admitted is false, the [*Rejection] or the context's error.
	Err error
	// Duration is how long the attempt ran.
	Duration time.Duration
	// Delay is the pause before the next attempt, if there is one.
	Delay time.Duration
	// NoRetry says in words why the attempt is not retried. It is empty after a success, or if a retry follows.
	NoRetry string
}

const (
	noRetryRejected = "the attempt was not admitted"
	noRetryEnded    = "the caller ended the call"
	noRetryHedged   = "the call has another attempt"
)

func (c *call) report(a *attempt, delay time.Duration, noRetry string) {
	onAttempt := c.box.onAttempt
	if onAttempt == nil {
		return
	}
	report := Attempt{
		Guard: c.rules.ref.name, Number: a.number, Hedge: a.hedge, Admitted: a.ctx != nil,
		Err: a.err, Duration: a.latency, Delay: delay,
	}
	if a.outcome != stats.Succeeded {
		report.NoRetry = noRetry
	}
	if a.replica != nil {
		report.Replica = a.replica.Address
	}
	onAttempt(c.ctx, report)
}

// planRetry returns the pause before a retry, which it charges to the budget, or why there is none.
func (c *call) planRetry(a *attempt) (pause time.Duration, noRetry string) {
	r := c.rules
	rule := r.policy.Retry
	if rule == nil {
		return 0, "the guard has no retry"
	}
	if unsafe := c.unrepeatable(a); unsafe != "" {
		return 0, unsafe
	}
	if multiplied := c.retriedElsewhere(a); multiplied != "" {
		return 0, multiplied
	}
	now := c.box.clock.Now()
	hint := hintOf(a.marked)
	b := a.tickets[own].breaker
	pause = max(retry.Backoff(c.retries+1, *rule.Backoff, rule.MaxBackoff), hint)
	switch {
	case c.retries+1 >= rule.Attempts:
		return 0, "no attempts are left"
	case hint > max(maxHint, rule.MaxBackoff, r.within):
		return 0, "the server asked for too long a pause"
	case pause >= deadline.TimeLeft(c.ctx, now, c.until):
		return 0, "the deadline would pass first"
	case b != nil && !r.policy.Breaker.DryRun && b.Snapshot(now).Until > now+int64(pause):
		return 0, "the breaker is open"
	case rule.Budget != NoBudget && !r.budget.Spend(now, r.stats.Admitted(), float64(rule.Budget)):
		return 0, "the retry budget is spent"
	}
	return pause, ""
}

// unrepeatable says why no other attempt may follow a, whatever the rules say. It is empty if one may.
func (c *call) unrepeatable(a *attempt) string {
	switch {
	case a.outcome == stats.Cancelled || c.ctx.Err() != nil:
		return "the caller's context has ended"
	case errors.Is(a.marked, errPermanent):
		return "the error is permanent"
	case refusedWithin(a.marked):
		return "an inner guard rejected the call"
	case !c.idempotent && !a.unsent():
		return "the call is not idempotent, and may have been sent"
	}
	return ""
}
