package fusebox

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/label"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

// usualLimits is how many of a call's limits have room on the stack. A call with more allocates.
const usualLimits = 4

// guardLimits are the limits of a compiled guard.
type guardLimits struct {
	limits     []*admission.Limit       // in order of name, so that no call has to sort them
	limitedBy  map[string]*atomic.Int64 // rejected calls, by the name of the rule
	queues     bool                     // some limit lets calls wait
	plain      bool                     // there is one limit, and its fast path will do
	tierLabels []string
	settleFrom []string
}

func (c *compiler) addLimits(r *compiledGuard) {
	r.limitedBy = map[string]*atomic.Int64{}
	for _, name := range slices.Sorted(slices.Values(r.policy.Limits)) {
		l := c.limits[name].Limit
		r.limits = append(r.limits, l)
		r.queues = r.queues || l.MaxWait > 0
		r.limitedBy[name] = cmp.Or(r.latestLimitedBy[name], new(atomic.Int64))
		for _, part := range label.Split(l.By) {
			r.needLabel(part)
		}
		r.needLabel(l.TierBy)
		if l.TierBy != "" && !slices.Contains(r.tierLabels, l.TierBy) {
			r.tierLabels = append(r.tierLabels, l.TierBy)
		}
		if l.Settle != "" && l.Settle != admission.FromCode && !slices.Contains(r.settleFrom, l.Settle) {
			r.settleFrom = append(r.settleFrom, l.Settle)
		}
	}
	r.plain = len(r.limits) == 1 && r.limits[0].Plain()
	r.latestLimitedBy = r.limitedBy
}

// passLimits charges the attempt to its limits. The fast path describes no quota, so a Permit cannot take it.
func (a *attempt) passLimits(c *call) bool {
	if c.rules.plain && c.quota == nil {
		l := c.rules.limits[0]
		var key string
		if l.By != "" {
			key = c.labels.Get(l.By)
		}
		missingKey := key == "" && l.By != ""
		if !missingKey && l.Try(key, c.cost, a.began) {
			return true
		}
	}
	return a.reserve(c)
}

func (a *attempt) reserve(c *call) bool {
	var timeLeft time.Duration
	if c.rules.queues && !a.hedge {
		timeLeft = deadline.TimeLeft(c.ctx, a.began, c.until)
	}
	requests := make([]admission.Request, 0, usualLimits)
	for _, l := range c.rules.limits {
		requests = append(requests, l.Request(&c.labels, c.cost, timeLeft))
	}
	r, err := admission.Reserve(c.ctx, a.began, requests, admission.Options{})
	if c.quota != nil {
		*c.quota = r.Quota
	}
	if err != nil {
		return a.interrupt(c)
	}
	if !r.OK {
		return a.reject(stats.Limited, limitRejection(c.rules.ref.name, &r))
	}
	if r.Wait > 0 {
		c.rules.stats.Parked.Add(1)
		defer c.rules.stats.Parked.Add(-1)
	}
	a.began, err = awaitTurn(c.ctx, &c.box.clock, &r)
	a.bill = r.Bill
	return err == nil || a.interrupt(c)
}
