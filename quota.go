package fusebox

import (
	"context"
	"errors"
	"slices"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

// A callQuota is what is left of a call's limits, for an adapter's headers.
type callQuota struct {
	tightest admission.Quota
	each     []admission.Quota // empty unless there are several limits; its memory is reused
}

// room returns where [admission.Reserve] is to describe so many limits, or nil if it need not.
func (q *callQuota) room(limits int) []admission.Quota {
	if q == nil || limits < 2 {
		return nil
	}
	q.each = slices.Grow(q.each[:0], limits)[:limits]
	clear(q.each)
	return q.each
}

func (q *callQuota) clear() {
	q.tightest = admission.Quota{}
	clear(q.each)
	q.each = q.each[:0]
}

func appendDecisions(all []Decision, quotas []admission.Quota) []Decision {
	for _, q := range quotas {
		if q.Enforced() {
			all = append(all, decisionOf(q, !q.Refused))
		}
	}
	return all
}

func appendIfCounted(all []Decision, d Decision) []Decision {
	if d.Limit == "" {
		return all
	}
	return append(all, d)
}

// AppendQuotas appends a Decision for each limit that counted the call, in order of name.
// Once the permit has ended, it knows only that of [Permit.Quota].
func (p Permit) AppendQuotas(all []Decision) []Decision {
	if p.lock() {
		defer p.state.mu.Unlock()
		if each := p.state.quota.each; len(each) > 0 {
			return appendDecisions(all, each)
		}
	}
	return appendIfCounted(all, p.quota)
}

// AppendQuotas appends a Decision for each of the guard's limits whose count is known, in order of name.
// Only a rejection by [Guard.Acquire] is sure to know more than Quota.
func (r *Rejection) AppendQuotas(all []Decision) []Decision {
	if r.quotas != nil {
		return append(all, *r.quotas...)
	}
	return appendIfCounted(all, r.Quota)
}

// CheckQuotas is [Guard.Check], but it appends a Decision for each limit, in order of name, also with an error.
func (g Guard) CheckQuotas(ctx context.Context, all []Decision) ([]Decision, error) {
	parts := checkParts{{guard: g}}
	quotas, err := parts.run(ctx, g.handle.box, make([]admission.Quota, 0, usualLimits))
	rejection, rejected := errors.AsType[*Rejection](err)
	switch {
	case len(quotas) > 0:
		return appendDecisions(all, quotas), err
	case rejected:
		return rejection.AppendQuotas(all), err
	}
	return appendIfCounted(all, parts[0].decision), err
}

// listQuotas gives a rejection the quotas of its guard's limits, if there are several.
func (r *Rejection) listQuotas(quotas []admission.Quota) {
	if len(quotas) > 1 {
		r.quotas = new(appendDecisions(nil, quotas))
	}
}

// peekedQuotas gives a rejection that came before the limits their quotas.
func (r *Rejection) peekedQuotas(quotas []admission.Quota) {
	if tightest := admission.Tightest(quotas); tightest != nil {
		r.Quota = decisionOf(*tightest, true)
	}
	r.listQuotas(quotas)
}

// addQuota gives a rejection the call's quotas. One by a limit has that limit's already.
func (s *permitState) addQuota(err error, now int64) {
	rejection, ok := errors.AsType[*Rejection](err)
	switch {
	case !ok:
	case s.attempt.outcome == stats.Limited:
		rejection.listQuotas(s.quota.each)
	case s.quota.tightest.Limit == nil:
		rejection.peekedQuotas(admission.Peek(s.call.rules.limits, &s.call.labels, now))
	default:
		rejection.Quota = decisionOf(s.quota.tightest, true)
		rejection.listQuotas(s.quota.each)
	}
}
