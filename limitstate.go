package fusebox

import (
	"slices"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/schedule"
)

// LimitStatus describes one limit.
type LimitStatus struct {
	Name string `json:"name"`
	// NoRules marks a name that code uses and the rules lack. Nothing is counted for it.
	NoRules bool `json:"no_rules,omitempty"`
	// Rate is the rate in force.
	Rate       Rate      `json:"rate"`
	Overridden bool      `json:"overridden,omitempty"`
	Algorithm  Algorithm `json:"algorithm,omitempty"`
	By         string    `json:"by,omitempty"`
	// Scope is where it counts: a fleet limit without Redis counts in the instance.
	Scope  Scope `json:"scope,omitempty"`
	DryRun bool  `json:"dry_run,omitempty"`
	// Admitted and Refused count this instance's calls. In a dry run, Refused
	// counts those that would have been.
	Admitted int64 `json:"admitted"`
	Refused  int64 `json:"refused"`
	// Keys counts the keys in this instance's memory.
	Keys int `json:"keys"`
	// MostRefused estimates which keys were refused most in the last minutes.
	// The empty key stands for the calls that lacked the limit's label.
	MostRefused []KeyCount `json:"most_refused,omitempty"`
	// Recent describes its latest rejections.
	Recent RecentRejections `json:"recent,omitzero"`
	// Spent is the share of the quota that is in use, for a limit without By.
	// For a fleet limit, it is from Redis's last reply.
	Spent Ratio `json:"spent,omitempty"`
	// The rest repeat the rule: TierBy and Tiers are its [Tiers].
	Zone     string          `json:"zone,omitempty"`
	TierBy   string          `json:"tier_by,omitempty"`
	Tiers    map[string]Rate `json:"tiers,omitempty"`
	Cost     int64           `json:"cost,omitempty"`
	Settle   string          `json:"settle,omitempty"`
	ChargeOn []string        `json:"charge_on,omitempty"`
	// Prefetch is set if the rule has it, and the limit counts in Redis.
	Prefetch bool `json:"prefetch,omitempty"`
}

// limitState is what a limit keeps through reloads.
type limitState struct {
	ref    *ref[compiledLimit]
	counts *admission.State
}

// A compiledLimit is a Limit made ready for use.
type compiledLimit struct {
	*admission.Limit
	ref *ref[compiledLimit]
}

// admissionRule converts a limit that has its defaults.
func (l Limit) admissionRule(name string) admission.Rule {
	rule := admission.Rule{
		Name:         name,
		Rate:         admission.Rate(l.Rate),
		Algorithm:    string(l.Algorithm),
		By:           l.By,
		Burst:        l.Burst,
		WarmUp:       l.WarmUp,
		MaxWait:      *l.MaxWait,
		Overrides:    admission.Rates(l.Overrides),
		MissingKey:   string(l.MissingKey),
		OnStoreError: string(l.OnStoreError),
		MaxKeys:      l.MaxKeys,
		DryRun:       l.DryRun,
		Cost:         l.Cost,
		Settle:       l.Settle,
		ChargeOn:     l.ChargeOn,
		Prefetch:     l.Prefetch,
	}
	if l.Zone != "" {
		rule.Zone, _ = schedule.Zone(l.Zone) // validation reports the error
	}
	if l.Tiers != nil {
		rule.TierBy = l.Tiers.By
		rule.Tiers = admission.Rates(l.Tiers.Rates)
	}
	return rule
}

func (c *compiler) limit(name string, l Limit) *compiledLimit {
	b := c.box
	rule := l.admissionRule(name)
	if l.Scope == ScopeFleet {
		rule.Fleet = b.store.fleet
		warned := c.previous.rules.Limits[name].Scope == ScopeFleet
		if rule.Fleet == nil && !warned {
			b.log.Warn("fusebox: without Redis, a fleet limit counts only this instance's calls", "limit", name)
		}
	}
	state := b.states.limits.Get(name, c.now, func() *limitState {
		return &limitState{ref: newRef(name, limitsOf), counts: admission.NewState(b.life, &b.clock, b.log)}
	})
	// It starts with its overrides, so that no key is counted at the rule's own rate even for an instant.
	held := b.overrides.inForce.of(KindLimit, name).rates()
	return &compiledLimit{Limit: admission.Compile(rule, held, state.counts, c.now), ref: state.ref}
}

func (r *compiledLimit) status(m clock.Moment) LimitStatus {
	counts := r.Status(m.Now, func(rate admission.Rate) string { return Rate(rate).String() })
	s := LimitStatus{
		Name:       r.Name,
		Rate:       Rate(counts.Rate),
		Overridden: counts.Overridden,
		Algorithm:  Algorithm(r.Algorithm),
		By:         r.By,
		Scope:      ScopeInstance,
		DryRun:     r.DryRun,
		Admitted:   counts.Admitted,
		Refused:    counts.Refused,
		Keys:       counts.Keys,
		Spent:      Ratio(counts.Spent),
		TierBy:     r.TierBy,
		Cost:       r.Cost,
		Settle:     r.Settle,
		ChargeOn:   slices.Clone(r.ChargeOn),
	}
	if recent := counts.Recent; recent.Refused > 0 {
		s.Recent = RecentRejections{
			Since: m.ToWall(recent.Since), From: m.ToWall(recent.From),
			Admitted: recent.Admitted, Refused: recent.Refused,
			Key: counts.RecentKey, KeyRefused: recent.Count, Cause: recent.Cause,
		}
	}
	if r.Zone != nil {
		s.Zone = r.Zone.String()
	}
	if r.Tiers != nil {
		s.Tiers = make(map[string]Rate, len(r.Tiers))
		for name, rate := range r.Tiers {
			s.Tiers[name] = Rate(rate)
		}
	}
	if r.Fleet != nil {
		s.Scope = ScopeFleet
		s.Prefetch = r.Prefetch
	}
	for _, key := range counts.MostRefused {
		s.MostRefused = append(s.MostRefused, KeyCount{key.Name, key.Count})
	}
	return s
}
