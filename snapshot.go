package fusebox

import (
	"maps"
	"reflect"
	"slices"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/bulkhead"
	"github.com/fusebox/fusebox/internal/engine/fingerprint"
	"github.com/fusebox/fusebox/internal/engine/registry"
)

// A snapshot is one version of the rules, compiled. It never changes: whatever
// calls and overrides change lies in state that outlives it.
type snapshot struct {
	generation  uint64
	rules       Rules // with their defaults
	guards      map[string]*compiledGuard
	limits      map[string]*compiledLimit
	switches    map[string]*compiledSwitch
	ordered     []*compiledSwitch // each after those that it follows
	watchesLoad bool
	watchesCPU  bool
}

// states are all that survives reloads, by kind and name.
type states struct {
	guards    registry.Table[guardState]
	breakers  registry.Table[breakerState]
	bulkheads registry.Table[bulkhead.Bulkhead]
	limits    registry.Table[limitState]
	switches  registry.Table[switchState]

	// These are what overrides act on, in every snapshot that is still in use. A pinned guard can
	// hold a limit that a reload has replaced, or state that the tables above have dropped.
	usedGuards   registry.Reachable[guardState]
	usedLimits   registry.Reachable[admission.Limit]
	usedSwitches registry.Reachable[switchState]
}

func (s *states) retireUnused(snap *snapshot, now int64) {
	s.guards.Retire(now, func(name string) bool { return snap.guards[name] != nil })
	s.breakers.Retire(now, func(name string) bool { return snap.rules.Guards[name].Breaker != nil })
	s.bulkheads.Retire(now, func(name string) bool { return snap.rules.Guards[name].Bulkhead != nil })
	s.limits.Retire(now, func(name string) bool { return snap.limits[name] != nil })
	s.switches.Retire(now, func(name string) bool { return snap.switches[name] != nil })
}

// prune drops the states whose last minute is over, and returns when the next one's is.
func (s *states) prune(now int64) (next int64) {
	return min(
		s.guards.Prune(now), s.breakers.Prune(now), s.bulkheads.Prune(now), s.limits.Prune(now), s.switches.Prune(now),
	)
}

// A compiler makes the next snapshot. A rule that has not changed keeps its compiled form.
type compiler struct {
	*snapshot
	box      *Box
	previous *snapshot
	now      int64
}

func compile(b *Box, r Rules) *snapshot {
	c := compiler{box: b, previous: b.snapshot.Load(), now: b.clock.Now()}
	c.snapshot = &snapshot{
		generation: c.previous.generation + 1,
		rules:      r,
		guards:     map[string]*compiledGuard{},
		limits:     map[string]*compiledLimit{},
		switches:   map[string]*compiledSwitch{},
	}
	// Guards come last, since they point to limits and switches.
	for _, name := range slices.Sorted(maps.Keys(r.Limits)) {
		c.addLimit(name)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Switches)) {
		c.addSwitch(name)
	}
	for name := range r.Guards {
		c.addGuard(name)
	}
	b.states.retireUnused(c.snapshot, c.now)
	return c.snapshot
}

func (c *compiler) addLimit(name string) {
	rule, r := c.rules.Limits[name], c.previous.limits[name]
	if r == nil || !reflect.DeepEqual(rule, c.previous.rules.Limits[name]) {
		r = c.limit(name, rule)
		c.box.states.usedLimits.Add(r.Limit)
	}
	c.limits[name] = r
}

func (c *compiler) addGuard(name string) {
	policy, r := c.rules.Guards[name], c.previous.guards[name]
	limitChanged := func(limit string) bool { return c.limits[limit] != c.previous.limits[limit] }
	if r == nil || !reflect.DeepEqual(policy, r.policy) || slices.ContainsFunc(policy.Limits, limitChanged) {
		r = c.guard(name, policy)
		c.box.states.usedGuards.Add(r.guardState)
	}
	c.guards[name] = r
}

// applyOverrides hands the overrides in force to every guard, limit and switch that a call can still meet.
// They go by name, whichever rules it was compiled from. snap is the latest snapshot. The caller holds b.mu.
func (b *Box) applyOverrides(snap *snapshot) {
	now, inForce := b.clock.Now(), b.overrides.inForce
	for limit := range b.states.usedLimits.All() {
		limit.Override(inForce.of(KindLimit, limit.Name).rates(), now)
	}
	for state := range b.states.usedSwitches.All() {
		state.override = inForce.of(KindSwitch, state.ref.name).whole()
	}
	for state := range b.states.usedGuards.All() {
		breaker := inForce.of(KindBreaker, state.ref.name)
		state.override.Store(breaker.whole())
		state.keyOverrides.Store(breaker.byFingerprint())
		state.fault.Store(inForce.of(KindFault, state.ref.name).whole())
	}
	for _, r := range snap.guards {
		r.closeHeld(now)
	}
	b.pools.closeHeld(now)
}

// overridesByRule holds the overrides in force, under a subject with no key.
type overridesByRule map[subject]ruleOverrides

// ruleOverrides are one rule's overrides by key. That of the whole rule has the empty key.
type ruleOverrides map[string]*Override

func (all overridesByRule) of(kind Kind, name string) ruleOverrides {
	return all[subject{kind: kind, name: name}]
}

func (all *overridesByRule) set(o *Override) {
	if *all == nil {
		*all = overridesByRule{}
	}
	rule := subject{kind: o.Kind, name: o.Name}
	if (*all)[rule] == nil {
		(*all)[rule] = ruleOverrides{}
	}
	(*all)[rule][o.Key] = o
}

func (all *overridesByRule) remove(s subject) {
	rule := subject{kind: s.kind, name: s.name}
	delete((*all)[rule], s.key)
	if len((*all)[rule]) == 0 {
		delete(*all, rule)
	}
}

func (r ruleOverrides) whole() *Override { return r[""] }

// byFingerprint returns the overrides of single keys, or nil if there are none.
func (r ruleOverrides) byFingerprint() *map[fingerprint.Sum]*Override {
	bySum := map[fingerprint.Sum]*Override{}
	for key, o := range r {
		if sum, isFingerprint := fingerprint.Parse(key); isFingerprint {
			bySum[sum] = o
		} else if key != "" {
			bySum[fingerprint.Of(key)] = o
		}
	}
	if len(bySum) == 0 {
		return nil
	}
	return &bySum
}

// rates converts a limit's overrides.
func (r ruleOverrides) rates() admission.Overrides {
	rates := admission.Overrides{Keys: map[string]admission.Override{}}
	for key, o := range r {
		held := admission.Override{Rate: admission.Rate(o.Rate), Until: o.Until.UnixNano()}
		if key == "" {
			rates.Whole = held
		} else {
			rates.Keys[key] = held
		}
	}
	return rates
}
