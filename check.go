package fusebox

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/engine/stripe"
	"github.com/fusebox/fusebox/internal/label"
)

// Check admits a call whose outcome will never be known, such as a request that
// a gateway will forward. Only the switch, the limits and overrides act, and there is
// nothing to end. The call counts as [Outcomes.Checked], in [Status.Requests] too.
//
// The Decision describes the limit that rejected the call, or else the one with the
// fewest permits left. The error is a [*Rejection], ctx's, or that of a drill.
//
// A cost of zero charges nothing, and is rejected when no permit is left. If ctx's
// deadline passes while Redis decides, each fleet limit follows its OnStoreError.
// If it passes in a limit's queue, that limit rejects the call.
func (g Guard) Check(ctx context.Context) (Decision, error) {
	parts := checkParts{{guard: g}}
	_, err := parts.run(ctx, g.handle.box, nil)
	parts[0].decision.Allowed = err == nil
	return parts[0].decision, err
}

// CheckAll is [Guard.Check] for several guards of one Box, which it charges all or
// nothing. A guard or a limit may come more than once. It returns a Decision
// for each guard, even with an error. Those that are not Allowed caused the rejection.
func CheckAll(ctx context.Context, guards ...Guard) ([]Decision, error) {
	var box *Box
	var err error
	parts := make(checkParts, 0, 2)
	decisions := make([]Decision, len(guards))
	for i, g := range guards {
		box = cmp.Or(box, g.handle.box)
		part, invalid := newCheckPart(g, box)
		parts = append(parts, part)
		decisions[i].Allowed = invalid == nil
		err = cmp.Or(err, invalid)
	}
	if err != nil {
		return decisions, err
	}
	_, err = parts.run(ctx, box, make([]admission.Quota, 0, usualLimits))
	for i := range parts {
		decisions[i] = parts[i].decision
	}
	return decisions, err
}

// A checkPart is one guard's share of a check.
type checkPart struct {
	guard    Guard
	rate     Rate           // unless zero, it replaces the rate of each of the guard's limits
	rules    *compiledGuard // nil if the guard has none
	decision Decision
	outcome  stats.Outcome
}

func newCheckPart(g Guard, box *Box) (checkPart, error) {
	p := checkPart{guard: g}
	if g.handle.box != nil && g.handle.box != box {
		return p, errors.New("fusebox: the guards of one CheckAll must come from one Box")
	}
	var err error
	if own := g.labels.Get(label.OwnRate); own != "" {
		p.rate, err = ParseRate(own)
	}
	return p, err
}

type checkParts []checkPart

// run is the whole life of a check. The Box is nil if every guard is the zero Guard. If it is given room,
// which it needs for several parts, and reaches several limits, it returns the quota of each.
func (parts checkParts) run(
	ctx context.Context, box *Box, room []admission.Quota,
) (quotas []admission.Quota, err error) {
	for i := range parts {
		p := &parts[i]
		p.rules = p.guard.handle.rule()
		p.guard.handle.countIfUnknown()
		p.decision.Allowed = true
		p.outcome = stats.Checked
	}
	if box == nil {
		return nil, nil
	}
	now := box.now()
	for i := range parts {
		err = cmp.Or(err, parts[i].passSwitchAndOverride(now))
	}
	if err == nil {
		quotas = parts.roomForQuotas(room)
		err = parts.passLimits(ctx, &box.clock, now, quotas)
	}
	for i := 0; err != nil && i < len(parts); i++ {
		parts[i].chargeIfUsed(&box.clock)
	}
	for i := 0; err == nil && i < len(parts); i++ {
		err = parts[i].passDrill(ctx)
	}
	box.countRequest(parts.count(box, now, err == nil))
	return quotas, err
}

// roomForQuotas returns a zero quota for each limit, or nil if the tightest is all that is needed.
func (parts checkParts) roomForQuotas(room []admission.Quota) []admission.Quota {
	limits := 0
	for i := range parts {
		limits += len(parts[i].limits())
	}
	if room == nil || len(parts) == 1 && limits < 2 {
		return nil
	}
	return slices.Grow(room, limits)[:limits]
}

// turnedOff rejects a call if the guard's switch is off, or if o, the override of the call's breaker, holds that
// open. Otherwise the Rejection is nil. Calls, checks and [Guard.Ready] all begin with it.
func (r *compiledGuard) turnedOff(o *Override, now int64) (stats.Outcome, *Rejection) {
	switch {
	case r.gate != nil && r.gate.IsOff():
		return stats.Degraded, r.reject(ErrDegraded, r.policy.Switch, r.gate.retryAfter(now))
	case o != nil && o.State == Open:
		return stats.Open, r.reject(ErrOpen, "breaker", max(time.Until(o.Until), 1))
	}
	return 0, nil
}

func (p *checkPart) passSwitchAndOverride(now int64) error {
	if p.rules == nil {
		return nil
	}
	override := p.rules.overrideFor(p.guard.labels.Get(p.rules.breakerBy))
	outcome, rejection := p.rules.turnedOff(override, now)
	if rejection == nil {
		return nil
	}
	p.outcome = outcome
	p.decision = Decision{RetryAfter: rejection.RetryAfter}
	rejection.peekedQuotas(admission.Peek(p.rules.limits, &p.guard.labels, now))
	return rejection
}

func (p *checkPart) limits() []*admission.Limit {
	if p.rules == nil {
		return nil
	}
	return p.rules.limits
}

func (p *checkPart) request(l *admission.Limit, timeLeft time.Duration) admission.Request {
	q := l.Request(&p.guard.labels, p.guard.extraCost+1, timeLeft)
	q.Rate = admission.Rate(p.rate)
	q.Check = q.Cost == 0
	return q
}

// chargeIfUsed charges the part of a rejected check all the same, if it has [label.Used].
func (p *checkPart) chargeIfUsed(c *clock.Clock) {
	if p.guard.labels.Get(label.Used) == "" {
		return
	}
	for _, l := range p.limits() {
		q := p.request(l, 0)
		q.Overdraw(c.Now())
		if l.Name == p.decision.Limit {
			p.decision.Remaining = max(p.decision.Remaining-q.Cost, 0)
		}
	}
}

func (parts checkParts) passLimits(ctx context.Context, c *clock.Clock, now int64, quotas []admission.Quota) error {
	requests := make([]admission.Request, 0, usualLimits)
	for i := range parts {
		p := &parts[i]
		for _, l := range p.limits() {
			var timeLeft time.Duration
			if l.MaxWait > 0 {
				timeLeft = deadline.TimeLeft(ctx, now, clock.Never)
			}
			requests = append(requests, p.request(l, timeLeft))
		}
	}
	if len(requests) == 0 {
		return nil
	}
	reservation, err := admission.Reserve(ctx, now, requests, admission.Options{MustDecide: true, Quotas: quotas})
	if err != nil {
		return err
	}
	if len(parts) > 1 {
		parts.decide(quotas)
	} else if reservation.Quota.Limit != nil { // the tightest of all the limits is the one guard's
		parts[0].decision = decisionOf(reservation.Quota, reservation.OK)
	}
	if reservation.OK {
		_, err = awaitTurn(ctx, c, &reservation)
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		parts.missTurn(&reservation)
	}
	return parts.reject(&reservation)
}

// decide gives each part its decision, from the quotas of the requests, which are in the order of the parts.
func (parts checkParts) decide(quotas []admission.Quota) {
	for i := range parts {
		p := &parts[i]
		n := len(p.limits())
		if tightest := admission.Tightest(quotas[:n]); tightest != nil {
			p.decision = decisionOf(*tightest, !tightest.Refused)
		}
		quotas = quotas[n:]
	}
}

// missTurn rejects a call whose deadline passed in a queue, as if its wait had been too long from the start.
func (parts checkParts) missTurn(reservation *admission.Reservation) {
	reservation.Quota.RetryAfter = reservation.Wait
	for i := range parts {
		if p := &parts[i]; p.decision.Limit != "" && p.rules.queues {
			p.decision.Allowed = false
			p.decision.RetryAfter = reservation.Wait
		}
	}
}

// reject marks the parts that had no room as limited. Its error names the guard of the tightest limit.
func (parts checkParts) reject(reservation *admission.Reservation) *Rejection {
	var guard string
	for i := range parts {
		p := &parts[i]
		if p.decision.Allowed {
			continue
		}
		p.outcome = stats.Limited
		if guard == "" || p.decision.Limit == reservation.Quota.Limit.Name {
			guard = p.rules.ref.name
		}
	}
	return limitRejection(guard, reservation)
}

func (p *checkPart) passDrill(ctx context.Context) error {
	if p.rules == nil || p.rules.fault.Load() == nil {
		return nil
	}
	err := (&call{rules: p.rules}).drill(ctx)
	if errors.Is(err, errDrill) {
		p.outcome = stats.Failed
		p.decision = Decision{}
	}
	return err
}

// count gives each guard its outcome, which is neutral if something else ended the call. It returns the call's.
func (parts checkParts) count(box *Box, now int64, admitted bool) stats.Outcome {
	s := stripe.Pick()
	passed := stats.Checked
	if !admitted {
		passed = stats.Neutral
	}
	whole := passed
	for i := range parts {
		p := &parts[i]
		if p.rules == nil {
			continue
		}
		if p.outcome == stats.Checked {
			p.outcome = passed
		} else if whole == passed {
			whole = p.outcome
		}
		p.rules.stats.Begin(s, now)
		p.rules.stats.End(s, p.outcome)
		p.rules.noteCheck(box, p.outcome, now)
		if p.outcome == stats.Limited {
			p.rules.limitedBy[p.decision.Limit].Add(1)
		}
	}
	return whole
}

// Ready is woken by events. It polls for what emits none.
const (
	pollTrial  = 100 * time.Millisecond // a trial that ends with no result
	pollRefund = time.Second            // permits that a settled call, or another instance, gives back
)

// Ready returns once the guard's switch, breaker and limits would admit a call, and no Retry-After holds
// it back. A queue's consumer calls it before it takes a message that it could not handle. It reserves
// nothing, so the call may still be rejected.
//
// The error is ctx's, or a [*Rejection] if no wait would help, as for a cost that can never fit.
func (g Guard) Ready(ctx context.Context) error {
	for b := g.handle.box; b != nil && ctx.Err() == nil; {
		b.now()
		b.mu.Lock() // whatever has been journalled has then taken effect
		changed := b.events.next()
		b.mu.Unlock()

		wait, err := g.notReadyFor(ctx)
		if err != nil {
			return err
		}
		if wait == 0 {
			break
		}
		select {
		case <-changed:
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// notReadyFor returns how long to wait before looking again, or zero if a call would be admitted.
func (g *Guard) notReadyFor(ctx context.Context) (time.Duration, error) {
	r, now := g.handle.ruleNow()
	if r == nil {
		return 0, nil
	}
	key := g.labels.Get(r.breakerBy)
	override := r.overrideFor(key)
	if _, rejection := r.turnedOff(override, now); rejection != nil {
		return rejection.RetryAfter, nil
	}
	wait := r.heldBackFor(&g.labels, now)
	if override == nil {
		wait = max(wait, r.openFor(key, now))
	}
	if wait > 0 { // the limits come last, since they may cost a round trip to Redis
		return wait, nil
	}
	return r.limitedFor(ctx, &g.labels, g.extraCost+1, now)
}

// openFor returns how long the breakers will reject a key's calls at least, or zero if they do not.
func (r *compiledGuard) openFor(key string, now int64) time.Duration {
	wait := refusingFor(r.enforcingBreaker(key), now)
	if r.pool != nil && r.breaker != nil && !r.policy.Breaker.DryRun {
		return max(wait, r.pool.outFor(r, nil, now))
	}
	return wait
}

// refusingFor returns how long b will reject calls at least, or zero if it does not.
func refusingFor(b *breaker.Breaker, now int64) time.Duration {
	if b == nil || !b.Refusing(now) {
		return 0
	}
	if until := b.Snapshot(now).Until; until > now {
		return time.Duration(until - now)
	}
	return pollTrial
}

// limitedFor returns how long to wait for a limit that would reject a call, or zero if none would.
func (r *compiledGuard) limitedFor(
	ctx context.Context, labels *label.Set, cost, now int64,
) (time.Duration, error) {
	until := int64(clock.Never)
	if r.within > 0 {
		until = now + int64(r.within)
	}
	for _, l := range r.limits {
		if l.DryRun {
			continue
		}
		request := l.Request(labels, cost, deadline.TimeLeft(ctx, now, until))
		foreseen, err := admission.Foresee(ctx, now, request)
		switch {
		case err != nil:
			return 0, err
		case foreseen.OK:
			continue
		case foreseen.Hopeless != nil:
			return 0, limitRejection(r.ref.name, &foreseen)
		}
		wait := foreseen.Quota.RetryAfter
		if wait > request.MaxWait {
			wait -= request.MaxWait // the call can queue for the rest
		}
		if l.Fleet != nil || l.Settle != "" || len(l.ChargeOn) > 0 {
			wait = min(wait, pollRefund)
		}
		return wait, nil
	}
	return 0, nil
}
