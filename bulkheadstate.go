package fusebox

import (
	"github.com/fusebox/fusebox/internal/engine/bulkhead"
	"github.com/fusebox/fusebox/internal/engine/fingerprint"
	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/engine/problem"
	"github.com/fusebox/fusebox/internal/engine/store"
)

// BulkheadStatus describes a guard's bulkhead.
type BulkheadStatus struct {
	// Max is the capacity in force, which moves if Auto is set.
	Max    int  `json:"max"`
	Auto   bool `json:"auto,omitempty"`
	InUse  int  `json:"in_use"`
	Queued int  `json:"queued"`
	// Shedding is set while it is rejecting calls.
	Shedding bool `json:"shedding"`
	// By is the label whose values share the slots, and Keys counts the values with calls running or waiting.
	By   string `json:"by,omitempty"`
	Keys int    `json:"keys,omitempty"`
	// PerKeyScope is where MaxPerKey counts: without Redis, in the instance.
	MaxPerKey   int   `json:"max_per_key,omitempty"`
	PerKeyScope Scope `json:"per_key_scope,omitempty"`
}

// listedBulkheadKeys is how many keys a status lists as most shed, and as most limited.
const listedBulkheadKeys = 10

// guardBulkhead is the bulkhead of a compiled guard.
type guardBulkhead struct {
	bulkhead    *bulkhead.Bulkhead
	bulkheadBy  string
	perKeyScope Scope         // empty without max_per_key
	nesting     *nestingWatch // nil unless the limit is automatic
}

func (c *compiler) addBulkhead(r *compiledGuard) {
	rule := r.policy.Bulkhead
	config := bulkhead.Config{
		Max: max(int(rule.Max), 0), Auto: rule.Max == Auto, Fair: rule.By != "",
		Queue: rule.Queue, MaxWait: rule.MaxWait,
	}
	r.bulkhead = c.box.states.bulkheads.Get(r.ref.name, c.now, func() *bulkhead.Bulkhead {
		return bulkhead.New(config, c.box.clock.Now)
	})
	r.bulkhead.Configure(config)
	r.bulkheadBy = rule.By
	r.needLabel(rule.By)
	if config.Auto {
		r.nesting = new(nestingWatch)
	}
	if rule.MaxPerKey > 0 {
		c.addCaps(r, rule)
	}
}

func (c *compiler) addCaps(r *compiledGuard, rule *Bulkhead) {
	lessor, hasRedis := c.box.store.backend.(store.Lessor)
	before := c.previous.rules.Guards[r.ref.name].Bulkhead
	warned := before != nil && before.PerKeyScope == ScopeFleet

	var leases func() store.Leases
	r.perKeyScope = ScopeInstance
	switch {
	case rule.PerKeyScope != ScopeFleet:
	case hasRedis:
		r.perKeyScope = ScopeFleet
		leases = func() store.Leases { return lessor.Leases(r.ref.name) }
	case !warned:
		c.box.log.Warn("fusebox: without Redis, max_per_key counts only this instance's calls", "guard", r.ref.name)
	}
	r.bulkhead.Caps.Configure(bulkhead.Config{Max: rule.MaxPerKey, Queue: rule.Queue, MaxWait: rule.MaxWait}, leases)
	if r.limitedBy[ruleMaxPerKey] == nil {
		r.limitedBy[ruleMaxPerKey] = &r.bulkhead.Caps.Rejected
	}
}

func (r *compiledGuard) auto() bool { return r.policy.Bulkhead != nil && r.policy.Bulkhead.Max == Auto }

func (r *compiledGuard) shedding(now int64) bool {
	return r.bulkhead != nil && r.bulkhead.Snapshot(now).Shedding
}

func (r *compiledGuard) describeBulkhead(s *GuardStatus, now int64) {
	if r.bulkhead == nil {
		return
	}
	b := r.bulkhead.Snapshot(now)
	s.Bulkhead = BulkheadStatus{
		Max: b.Max, Auto: b.Auto, InUse: b.InUse, Queued: b.Queued + r.bulkhead.Caps.Waiting(), Shedding: b.Shedding,
		By: r.bulkheadBy, Keys: b.Keys, MaxPerKey: r.policy.Bulkhead.MaxPerKey, PerKeyScope: r.perKeyScope,
	}
	if r.bulkheadBy != "" {
		s.MostShed = listKeys(&r.bulkhead.MostShed, now)
		s.MostLimited = listKeys(&r.bulkhead.Caps.MostRejected, now)
	}
}

func listKeys(top *limit.Top, now int64) (keys []KeyCount) {
	for _, key := range top.List(listedBulkheadKeys, now) {
		keys = append(keys, KeyCount{key.Name, key.Count})
	}
	return keys
}

// countKey notes a rejection of the key's call, under its fingerprint if it may be a secret.
func (r *compiledGuard) countKey(top *limit.Top, key string, now int64) {
	if r.bulkheadBy == "" {
		return
	}
	sum := fingerprint.Of(key)
	top.Add(limit.Key(sum), now, func() string {
		if key != "" && fingerprint.Secret(r.bulkheadBy) {
			return sum.String()
		}
		return problem.Clip(key, longestKey)
	})
}
