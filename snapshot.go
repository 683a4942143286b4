package fusebox

import (
	"maps"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/bulkhead"
	"github.com/fusebox/fusebox/internal/engine/registry"
	"github.com/fusebox/fusebox/internal/entrance"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/problem"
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

	signingKeys *entrance.Keys // nil until a waiting room needs them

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
		if !c.box.alone { // which has no overrides, and would visit every rate that SetRate has replaced
			c.box.states.usedLimits.Add(r.Limit)
		}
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
// For a limit's single keys, see [Box.applyKeyOverride]. They go by name,
// whichever rules it was compiled from. snap is the latest snapshot. The caller holds b.mu.
func (b *Box) applyOverrides(snap *snapshot) {
	now, inForce := b.clock.Now(), b.overrides.inForce
	for limit := range b.states.usedLimits.All() {
		limit.Override(inForce.of(KindLimit, limit.Name).whole().asRate(), now)
	}
	for state := range b.states.usedSwitches.All() {
		state.override = inForce.of(KindSwitch, state.ref.name).whole()
	}
	for state := range b.states.usedGuards.All() {
		breaker := inForce.of(KindBreaker, state.ref.name)
		state.setOverrides(breaker.whole(), inForce.of(KindFault, state.ref.name).whole(), b.clock.Now)
		state.keyOverrides.Store(breaker.byFingerprint())
	}
	for _, r := range snap.guards {
		r.closeHeld(now)
	}
	b.pools.closeHeld(now)
	b.followDrills(snap, now)
}

// applyKeyOverride hands a limit the override of one key, which may be nil.
// Limits that are compiled later start with it. The caller holds b.mu.
func (b *Box) applyKeyOverride(limits []*admission.Limit, key string, o *Override) {
	for _, limit := range limits {
		limit.HoldKey(key, o.asRate(), b.clock.Now())
	}
}

// limitsByName returns the limits that a call can still meet.
func (s *states) limitsByName() map[string][]*admission.Limit {
	byName := map[string][]*admission.Limit{}
	for limit := range s.usedLimits.All() {
		byName[limit.Name] = append(byName[limit.Name], limit)
	}
	return byName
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
		if key == "" {
			rates.Whole = o.asRate()
		} else {
			rates.Keys[key] = o.asRate()
		}
	}
	return rates
}

// asRate converts a limit's override. For nil it returns the zero one.
func (o *Override) asRate() admission.Override {
	if o == nil {
		return admission.Override{}
	}
	return admission.Override{Rate: admission.Rate(o.Rate), Until: o.Until.UnixNano()}
}

// A handle is the inside of a Guard, a Limiter or a Switch. The zero handle has no rules.
type handle[R any] struct {
	box *Box
	ref *ref[R]
}

// A ref finds a name's compiled rule in the snapshot that is in force. It caches
// the result until the snapshot changes, so a reload is one atomic step for every handle.
type ref[R any] struct {
	name  string
	among func(*snapshot) (map[string]*R, Kind) // nil if it is pinned
	// adapt, if set, is given each rule that is found, or nil if there is none, and returns the one to use.
	adapt  func(*R) *R
	cached atomic.Pointer[found[R]]
}

// found is the result of a look-up, which holds for one generation of the snapshot.
type found[R any] struct {
	generation uint64
	rule       *R // nil if the name has none
	// unknownCalls counts the calls to a name that has no rule, even if adapt has supplied one.
	unknownCalls *atomic.Int64
}

func guardsOf(s *snapshot) (map[string]*compiledGuard, Kind)    { return s.guards, KindBreaker }
func limitsOf(s *snapshot) (map[string]*compiledLimit, Kind)    { return s.limits, KindLimit }
func switchesOf(s *snapshot) (map[string]*compiledSwitch, Kind) { return s.switches, KindSwitch }

func newRef[R any](name string, among func(*snapshot) (map[string]*R, Kind)) *ref[R] {
	r := &ref[R]{name: name, among: among}
	r.cached.Store(new(found[R]))
	return r
}

// pinnedRef returns a ref that always finds this rule.
func pinnedRef[R any](name string, rule *R) *ref[R] {
	r := &ref[R]{name: name}
	r.cached.Store(&found[R]{rule: rule})
	return r
}

// unknownHandle looks the name up at once, so that its lack of rules is reported.
func unknownHandle[R any](b *Box, r *ref[R]) handle[R] {
	h := handle[R]{b, r}
	h.lookUp()
	return h
}

// rule returns the compiled rule, or nil if there is none.
func (h handle[R]) rule() *R {
	if h.ref == nil {
		return nil
	}
	if c := h.ref.cached.Load(); c.generation == h.box.snapshot.Load().generation || h.ref.among == nil {
		return c.rule
	}
	return h.lookUp()
}

// ruleNow also returns the time, and first deals with whatever is due by then. It
// repeats rule and Box.now, which are too large to inline, since every call begins here.
func (h handle[R]) ruleNow() (*R, int64) {
	if h.ref == nil {
		return nil, 0
	}
	now := h.box.clock.Now()
	if now >= h.box.due.Load() {
		h.box.tick()
	}
	if c := h.ref.cached.Load(); c.generation == h.box.snapshot.Load().generation || h.ref.among == nil {
		return c.rule, now
	}
	return h.lookUp(), now
}

// lookUp finds the rule in the snapshot that is in force, and caches it.
func (h handle[R]) lookUp() *R {
	snap := h.box.snapshot.Load()
	all, kind := h.ref.among(snap)
	rule := all[h.ref.name]
	var unknownCalls *atomic.Int64
	if rule == nil {
		unknownCalls = h.box.noteUnknown(kind, h.ref.name)
	}
	if h.ref.adapt != nil {
		rule = h.ref.adapt(rule)
	}
	h.ref.cached.Store(&found[R]{snap.generation, rule, unknownCalls})
	return rule
}

// noteUnknown reports a name that has no rule, once, and returns the counter of its calls.
func (b *Box) noteUnknown(kind Kind, name string) *atomic.Int64 {
	calls, added := b.unknown.Add(kind, name[:min(len(name), maxName)])
	if added {
		b.log.Warn("fusebox: no rules have this name, so everything passes", kind.noun(), problem.Clip(name, maxName))
	}
	return calls
}

// countIfUnknown counts a call that has just looked for its rule, if the rules lack the name.
func (h handle[R]) countIfUnknown() {
	if h.ref == nil {
		return
	}
	if calls := h.ref.cached.Load().unknownCalls; calls != nil {
		calls.Add(1)
	}
}

// pinned returns a handle that always finds what h finds now.
func (h handle[R]) pinned() handle[R] {
	if h.ref == nil {
		return h
	}
	h.rule() // brings the cache up to date
	r := &ref[R]{name: h.ref.name}
	r.cached.Store(h.ref.cached.Load())
	return handle[R]{h.box, r}
}
