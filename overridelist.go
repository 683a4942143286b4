package fusebox

import (
	"container/list"
	"maps"
	"slices"
)

const (
	// maxOverrides bounds the memory that overrides take, at about a kilobyte each.
	maxOverrides = 250_000
	// listedKeyOverrides is how many overrides of single keys a Status lists.
	listedKeyOverrides = 1000
)

// UnlistedOverrides counts one rule's overrides for single keys that a [Status] leaves out.
type UnlistedOverrides struct {
	Kind  Kind   `json:"kind"`
	Name  string `json:"name"`
	Count int    `json:"count"`
}

// An overrideList has the subjects with an override, so that a status costs the same however many there are.
type overrideList struct {
	always map[subject]bool // those of whole rules, and those with a local override
	// The others are in order of arrival, and counted by rule.
	byAge  list.List
	places map[subject]*list.Element
	counts map[subject]int
}

func (s subject) rule() subject { return subject{kind: s.kind, name: s.name} }

// update gives a subject its new view.
func (l *overrideList) update(s subject, view overrideView) {
	if l.always == nil {
		l.always, l.places, l.counts = map[subject]bool{}, map[subject]*list.Element{}, map[subject]int{}
	}
	delete(l.always, s)
	if place := l.places[s]; place != nil {
		l.byAge.Remove(place)
		delete(l.places, s)
		l.counts[s.rule()]--
		if l.counts[s.rule()] == 0 {
			delete(l.counts, s.rule())
		}
	}
	switch {
	case view == overrideView{}:
	case s.key == "" || view.Local != nil:
		l.always[s] = true
	default:
		l.places[s] = l.byAge.PushFront(s)
		l.counts[s.rule()]++
	}
}

// newest returns the subjects that are always listed and the newest of the others, and counts the rest.
func (l *overrideList) newest(most int) (listed []subject, rest []UnlistedOverrides) {
	listed = slices.Collect(maps.Keys(l.always))
	counts := maps.Clone(l.counts)
	for e := l.byAge.Front(); e != nil && most > 0; e, most = e.Next(), most-1 {
		s, _ := e.Value.(subject)
		listed = append(listed, s)
		counts[s.rule()]--
	}
	for _, rule := range slices.SortedFunc(maps.Keys(counts), compareSubjects) {
		if counts[rule] > 0 {
			rest = append(rest, UnlistedOverrides{Kind: rule.kind, Name: rule.name, Count: counts[rule]})
		}
	}
	slices.SortFunc(listed, compareSubjects)
	return listed, rest
}

// shown returns a subject's override as it is listed, if it has one. The caller holds Box.mu.
func (all *overrideSet) shown(s subject) (o Override, ok bool) {
	switch view := all.table.View(s); {
	case view.InForce() != nil:
		o = view.InForce().Value.Override
		o.NoRules = !all.covers(all.box.snapshot.Load(), o)
	case view.SetAside() != nil && all.box.store.status.Instances > 1:
		o = view.SetAside().Value.Override
		o.Elsewhere = true
	default:
		return o, false
	}
	return o, true
}

// describe fills in a status's overrides. The caller holds Box.mu.
func (all *overrideSet) describe(status *Status) {
	listed, rest := all.list.newest(listedKeyOverrides)
	status.Overrides = []Override{}
	status.UnlistedOverrides = rest
	for _, s := range listed {
		switch o, ok := all.shown(s); {
		case !ok:
		case o.Key == "":
			status.Overrides = append(status.Overrides, o)
		default:
			status.KeyOverrides = append(status.KeyOverrides, o)
		}
	}
}

// KeyOverrides returns every override for one key or replica, in order of name. A [Status] has only the newest.
func (b *Box) KeyOverrides() []Override {
	b.now() // ends what has run out
	b.mu.Lock()
	var all []Override
	for s := range b.overrides.table.Views() {
		if o, ok := b.overrides.shown(s); ok && o.Key != "" {
			all = append(all, o)
		}
	}
	b.mu.Unlock()
	slices.SortFunc(all, compareOverrides)
	return all
}

// FindOverride returns the override of o's Kind, Name and Key, if there is one.
func (b *Box) FindOverride(o Override) (Override, bool) {
	if key, err := b.overrideKey(o); err == nil {
		o.Key = b.spellingInForce(o, key)
	}
	b.now() // ends what has run out
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.overrides.shown(o.subject())
}

// hasRoomFor reports whether a subject may get an override. That of a whole rule always may.
func (all *overrideSet) hasRoomFor(s subject) bool {
	all.box.mu.Lock()
	defer all.box.mu.Unlock()
	l := &all.list
	return s.key == "" || len(l.places)+len(l.always) < maxOverrides || all.table.View(s) != overrideView{}
}
