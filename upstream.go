package fusebox

import "slices"

// An Upstream is a service that a proxy sends requests to.
type Upstream struct {
	Name string
	// Guard is the guard around each call to it, or empty.
	Guard string
	// Routes are the guards that requests pass on their way to it.
	Routes []string
}

// upstreams is what a proxy has declared. It never changes.
type upstreams struct {
	// bare has a guard without rules for each upstream that names none, so that its calls are counted.
	bare map[string]*compiledGuard
	// calledBy lists the guards of upstreams by the guard of a route.
	calledBy map[string][]string
}

// SetUpstreams is for a proxy, which calls it after each reload. Trouble at a route's guard then belongs to the
// incident of its upstream. It returns each upstream's guard, pinned as by [Guard.Pin]. For an upstream without
// one, that is a guard that only counts calls. It goes by the upstream's name or, if a guard of the
// rules has that, by "NAME (upstream)".
func (b *Box) SetUpstreams(all []Upstream) []Guard {
	b.mu.Lock()
	defer b.mu.Unlock()
	snap := b.snapshot.Load()
	next := upstreams{bare: map[string]*compiledGuard{}, calledBy: map[string][]string{}}
	guards := make([]Guard, len(all))
	for i, up := range all {
		name, rule := up.Guard, snap.guards[up.Guard]
		if name == "" {
			name = up.Name
			if snap.guards[name] != nil {
				name += " (upstream)"
			}
			rule = b.upstreams.bare[name]
			if rule == nil {
				rule = b.bareGuard(name)
			}
			next.bare[name] = rule
		}
		guards[i] = Guard{handle: handle[compiledGuard]{b, pinnedRef(name, rule)}}
		for _, route := range up.Routes {
			if route != name && !slices.Contains(next.calledBy[route], name) {
				next.calledBy[route] = append(next.calledBy[route], name)
			}
		}
	}
	b.upstreams = next
	return guards
}

// bareGuard returns a guard that has no rules, and is in no snapshot.
func (b *Box) bareGuard(name string) *compiledGuard {
	state := &guardState{ref: newRef(name, guardsOf)}
	return &compiledGuard{guardState: state, bare: true, timed: b.onAttempt != nil}
}
