package fusebox

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/hedge"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/problem"
)

// Settle gives a call's real cost to one of its limits, which must have [Limit.Settle]. Call it with the
// context of the guarded function, the handler or the [Permit]. The last figure counts: when the attempt
// ends, the difference from the first charge is refunded, or charged even into debt. A negative cost
// is ignored, and so is a limit that did not count the call.
func Settle(ctx context.Context, limit string, cost int) {
	for b := billOf(ctx); b != nil; b = b.outer {
		if b.Set(limit, int64(cost), b.box.clock.Now()) {
			return
		}
	}
}

// A contextBill is an attempt's bill in its context. It leads to that of the call which it runs within.
type contextBill struct {
	*admission.Bill
	box   *Box
	outer *contextBill
}

type billKey struct{}

func billOf(ctx context.Context) *contextBill {
	b, _ := ctx.Value(billKey{}).(*contextBill)
	return b
}

func (a *attempt) shareBill(c *call) {
	a.ctx = context.WithValue(a.ctx, billKey{}, &contextBill{a.bill, c.box, billOf(a.ctx)})
}

// refundUnrun returns the charge of an attempt that was rejected after its limits. One that
// has moved from another replica leaves that to the attempt that did run.
func (a *attempt) refundUnrun(c *call) {
	if bill := a.bill; bill != nil && !a.moved {
		bill.Close(admission.NeverRan, c.box.clock.Now())
	}
}

// endBill settles an attempt that has just ended with err, unless it may yet move to another replica with its charge.
// An established one has counted as a success already, so only err tells that it was cut short.
func (a *attempt) endBill(c *call, err error, timedOut bool) {
	if a.replica == nil || !a.unsent() {
		a.closeBill(c, timedOut || a.longLived() && err != nil)
	}
}

// closeBill settles an attempt that has ended, and will not move to another replica. Only the first call counts.
func (a *attempt) closeBill(c *call, cutShort bool) {
	stopped := cutShort || a.outcome == stats.TimedOut || a.outcome == stats.Cancelled
	abandoned := errors.Is(a.err, hedge.ErrLost) || errors.Is(a.err, stats.ErrPanicked)
	// A function whose caller has left may have given up without saying so.
	mayHaveGivenUp := c.ctx.Err() != nil && (a.outcome != stats.Succeeded || !a.bill.HasStatus())

	how := admission.Failed
	switch {
	case stopped || abandoned || mayHaveGivenUp:
		how = admission.Interrupted
	case a.outcome == stats.Succeeded:
		how = admission.Succeeded
	case a.unsent():
		how = admission.Unsent
	case a.outcome == stats.Neutral:
		how = admission.Neutral
	}
	if how == admission.Succeeded && !a.bill.HasStatus() {
		c.noteNoStatus()
	}
	a.bill.Close(how, c.box.clock.Now())
}

// noteNoStatus follows a success that gave no status, as every call through [Guard.Do] does.
// A charge_on that lists statuses cannot match it, and lets it keep its charge.
func (c *call) noteNoStatus() {
	r := c.rules
	if r.gaveNoStatus.Load() || !slices.ContainsFunc(r.limits, needsStatus) || r.gaveNoStatus.Swap(true) {
		return
	}
	const warning = "fusebox: charge_on lists statuses, but a call gave none, so it is charged though it succeeded; " +
		"use charge_on: [failure], or Permit.SetStatus"
	c.box.log.Warn(warning, "guard", r.ref.name, "limits", r.unmatchedChargeOn())
}

func needsStatus(l *admission.Limit) bool {
	return slices.ContainsFunc(l.ChargeOn, func(on string) bool { return on != "failure" })
}

// unmatchedChargeOn names the limits that need a status, if the guard's calls have been seen to give none.
func (r *compiledGuard) unmatchedChargeOn() (names []string) {
	for _, l := range r.limits {
		if needsStatus(l) && r.gaveNoStatus.Load() {
			names = append(names, l.Name)
		}
	}
	return names
}

// SettleFrom returns where in a response the guard's limits find the real cost, such as "llm", "header.X-Cost"
// or "json.usage.total_tokens", for an adapter to give to [Permit.Settle]. The caller must not change the slice.
func (g Guard) SettleFrom() []string {
	if r := g.handle.rule(); r != nil {
		return r.settleFrom
	}
	return nil
}

// Settle reports the real cost that a response gave at source, which is one of [Guard.SettleFrom]. The last figure
// counts, and a negative one is ignored. If the call is then cancelled or times out, it can only raise the charge.
func (p Permit) Settle(source string, cost int64) {
	if !p.lock() {
		return
	}
	defer p.state.mu.Unlock()
	if bill := p.state.attempt.bill; bill != nil {
		bill.SetFrom(source, cost)
	}
}

// SettleAtLeast is [Permit.Settle] for the count so far of a response that is unfinished. It can only raise the charge.
func (p Permit) SettleAtLeast(source string, cost int64) {
	if !p.lock() {
		return
	}
	defer p.state.mu.Unlock()
	if bill := p.state.attempt.bill; bill != nil {
		bill.SetPartial(source, cost)
	}
}

// SetStatus reports the response's HTTP status, for [Limit.ChargeOn], as soon as it is known.
// Once the permit's context has ended it does nothing, so that hanging up earns no refund.
func (p Permit) SetStatus(code int) {
	if !p.lock() {
		return
	}
	defer p.state.mu.Unlock()
	if bill := p.state.attempt.bill; bill != nil && p.ctx.Err() == nil {
		bill.SetStatus(code)
	}
}

// cleanSettle gives a limit's settle its one spelling. The names in it keep their case.
func cleanSettle(settle string) string {
	source, name, named := strings.Cut(strings.TrimSpace(settle), ".")
	source = strings.ToLower(source)
	if !named {
		return source
	}
	if source == "json" {
		name = regexp.MustCompile(`(?i)\s*\+\s*json\.`).ReplaceAllString(name, " + json.")
	}
	return source + "." + name
}

func (v *validator) costs(at problem.Path, l Limit) {
	v.count(at, "cost", l.Cost, maxCount)
	if l.Cost > 0 && l.Rate.check() == nil {
		rule := l.admissionRule("")
		least := l.Cost
		for _, r := range l.rates() {
			if r.N > 0 && r.check() == nil {
				least = min(least, rule.Holds(admission.Rate(r)))
			}
		}
		if least < l.Cost {
			v.Addf(at.To("cost"), "is more than the %d permits that one of the limit's rates holds, "+
				"so no call would pass at that rate", least)
		}
	}
	const settleSource = `^(code|llm|header\.[\w!#$%&'*+.^|~-]+|json(\.[^.\s]+)+( \+ json(\.[^.\s]+)+)*)$`
	if l.Settle != "" && !regexp.MustCompile(settleSource).MatchString(l.Settle) {
		v.Addf(at.To("settle"), "%q is not code, llm, a header such as header.X-Cost, "+
			"a path such as json.usage.total_tokens, or a sum such as json.in + json.out", l.Settle)
	}
	for i, on := range l.ChargeOn {
		if !regexp.MustCompile(`^(failure|[1-5](\d\d|xx))$`).MatchString(on) {
			v.Addf(at.To("charge_on").To(strconv.Itoa(i)), "%q is not a status such as 401 or 5xx, or failure", on)
		}
	}
	if l.WarmUp != 0 && (l.Settle != "" || len(l.ChargeOn) > 0) {
		v.Addf(at.To("warm_up"), "a permit's price changes as the bucket warms, so it cannot be refunded: "+
			"remove warm_up, or settle and charge_on")
	}
}
