package fusebox

import (
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/engine/problem"
)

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
	if rule == nil && h.box.unknown.add(kind, h.ref.name) {
		name := problem.Clip(h.ref.name, maxName)
		h.box.log.Warn("fusebox: no rules have this name, so everything passes", kind.noun(), name)
	}
	if h.ref.adapt != nil {
		rule = h.ref.adapt(rule)
	}
	h.ref.cached.Store(&found[R]{snap.generation, rule})
	return rule
}
