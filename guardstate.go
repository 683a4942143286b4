package fusebox

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/fingerprint"
	"github.com/fusebox/fusebox/internal/engine/hedge"
	"github.com/fusebox/fusebox/internal/engine/retry"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

// guardState is what a guard keeps through reloads, beside its breaker and its bulkhead.
type guardState struct {
	ref *ref[compiledGuard]
	// Overrides: of its breaker, of single keys' or replicas' breakers, and a drill.
	override     atomic.Pointer[Override]
	keyOverrides atomic.Pointer[map[fingerprint.Sum]*Override]
	fault        atomic.Pointer[Override]

	stats  stats.Counters
	budget retry.Budget
	hedges hedge.Tracker

	retryNesting retryNesting

	// These hand state on from one compiled form to the next.
	latestLimitedBy map[string]*atomic.Int64
	latestHoldBack  *holdBack
}

// A compiledGuard is a Policy made ready for use.
type compiledGuard struct {
	*guardState
	guardBreaker
	guardLimits
	guardBulkhead
	policy Policy

	gate     *switchState // of the switch that the policy names
	pool     *poolState   // set only in a Pool's copy of its guard's rules
	holdBack *holdBack
	labels   []string      // that its rules use
	within   time.Duration // the deadline over all attempts, or zero
	timed    bool          // the rules need every attempt's latency
}

func (c *compiler) guard(name string, p Policy) *compiledGuard {
	newState := func() *guardState { return &guardState{ref: newRef(name, guardsOf)} }
	state := c.box.states.guards.Get(name, c.now, newState)
	r := &compiledGuard{guardState: state, policy: p}
	if p.Switch != "" {
		r.gate = c.switches[p.Switch].switchState
	}
	c.addLimits(r)
	if p.Retry != nil {
		r.within = p.Retry.Within
	}
	if p.Bulkhead != nil {
		c.addBulkhead(r)
	}
	if p.Breaker != nil {
		c.addBreaker(r)
	}
	if p.ObeyRetryAfter > 0 {
		r.holdBack = cmp.Or(state.latestHoldBack, newHoldBack(&c.box.clock))
	}
	state.latestHoldBack = r.holdBack
	r.timed = r.auto() || r.breakerConfig.SlowAfter > 0 || p.Hedge != nil || c.box.onAttempt != nil
	return r
}

func (r *compiledGuard) needLabel(name string) {
	if name != "" && !slices.Contains(r.labels, name) {
		r.labels = append(r.labels, name)
	}
}

func (r *compiledGuard) reject(reason error, rule string, retryAfter time.Duration) *Rejection {
	return &Rejection{Reason: reason, Guard: r.ref.name, Rule: rule, RetryAfter: retryAfter}
}

func (r *compiledGuard) status(m clock.Moment, bounds []time.Duration) GuardStatus {
	n, inFlight := r.stats.Calls()
	s := GuardStatus{
		Name: r.ref.name, Breaker: r.breakerStatus(m), InFlight: inFlight,
		Retries: r.stats.Retries.Load(), Hedges: r.stats.Hedges.Load(), Fallbacks: r.stats.Fallbacks.Load(),
		Outcomes: outcomesOf(n), Latency: Latency{Bounds: bounds, Counts: make([]int64, len(bounds)+1)},
	}
	if inFlight > 0 || n != (stats.Counts{}) { // else there is nothing to read
		s.Latency.fill(&r.stats.Latency)
		s.Recent = recentOf(&r.stats, m)
	}
	if len(r.limitedBy) > 0 {
		s.LimitedBy = make(map[string]int64, len(r.limitedBy))
		for name, n := range r.limitedBy {
			s.LimitedBy[name] = n.Load()
		}
	}
	r.describeBulkhead(&s, m.Now)
	r.describeBreakerKeys(&s, m)
	return s
}

func outcomesOf(n stats.Counts) Outcomes {
	return Outcomes{
		Success:  n[stats.Succeeded],
		Failure:  n[stats.Failed],
		Timeout:  n[stats.TimedOut],
		Neutral:  n[stats.Neutral] + n[stats.Cancelled],
		Limited:  n[stats.Limited],
		Open:     n[stats.Open],
		Full:     n[stats.Full],
		Degraded: n[stats.Degraded],
		Checked:  n[stats.Checked],
	}
}

func (l *Latency) fill(h *stats.Histogram) {
	l.Seconds = h.Seconds()
	h.Each(func(bucket int, about time.Duration, count int64) {
		l.Counts[bucket] += count
		l.Fine = append(l.Fine, LatencyCount{about, count})
	})
}

func recentOf(c *stats.Counters, m clock.Moment) RecentCalls {
	wall := func(t int64) time.Time {
		if t == 0 {
			return time.Time{}
		}
		return m.ToWall(t)
	}
	r := c.Recent(m.Now)
	return RecentCalls{
		From: wall(r.From), Until: wall(r.Until), Outcomes: outcomesOf(r.Calls), Fallbacks: r.Fallbacks,
		FailingSince: wall(r.Since.Failing), LimitedSince: wall(r.Since.Limited), SheddingSince: wall(r.Since.Shedding),
		LastError: sampleOf(r.LastError), LastFailure: wall(r.LastFailure),
		Waiting: r.Hang.Waiting, Abandoned: r.Hang.Abandoned, HangSince: wall(r.Hang.Since), PartialHang: r.Hang.Partial,
	}
}
