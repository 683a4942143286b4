package recorder

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/incident"
)

// attribute declares the trouble that is its own cause, and adds the rest to the incident that it follows from.
func (r *Recorder) attribute(s *scene) {
	var routes []*watch
	for _, w := range r.active {
		w.cause = nil
		w.replicas = w.replicas[:0]
	}
	for _, w := range r.active {
		if w.Kind != OfReplica {
			continue
		}
		if guard := r.watches[Subject{Kind: OfGuard, Name: w.Name}]; guard != nil {
			guard.replicas = append(guard.replicas, w)
			r.watchOf(guard.Subject)
		}
	}
	for _, w := range r.active {
		switch {
		case w.Kind == OfReplica:
		case w.Kind == OfGuard && s.Upstreams(w.Name) != nil:
			routes = append(routes, w)
		default:
			r.attributeAmongReplicas(w, s.Moment)
		}
	}
	for _, w := range routes {
		cause := r.firstOpen(s.Upstreams(w.Name))
		if cause != nil && !w.Open() {
			w.follow(cause)
		}
		if w.Record != nil && !w.Open() && s.Now-w.Record.Start < int64(awaitCause) && r.anyInDoubt(s, w.Name) {
			continue
		}
		r.attributeAmongReplicas(w, s.Moment)
	}
	r.attributeSwitches(s)
}

// awaitCause is how long trouble at a route waits for an upstream that is in doubt to be found its cause.
const awaitCause = 5 * time.Second

// anyInDoubt reports whether an upstream of the route has bad or late calls.
func (r *Recorder) anyInDoubt(s *scene, route string) bool {
	return slices.ContainsFunc(s.Upstreams(route), func(name string) bool {
		w := r.watches[Subject{Kind: OfGuard, Name: name}]
		return w != nil && w.active && (w.Suspect() || w.Latest.Hang.Since != 0)
	})
}

// firstOpen returns the watch whose incident accounts for the first of these guards that is in trouble, or nil.
func (r *Recorder) firstOpen(guards []string) *watch {
	for _, name := range guards {
		w := r.watches[Subject{Kind: OfGuard, Name: name}]
		switch {
		case w == nil || !w.active:
		case w.Open():
			return w
		case w.cause != nil:
			return w.cause
		}
	}
	return nil
}

// follow hands all that w suspects to the incident that it follows from.
func (w *watch) follow(cause *watch) {
	w.cause = cause
	if w.Record != nil || w.Latest.Hang.Waiting > 0 {
		cause.open.noteEffect(string(w.kind()), cmp.Or(w.Replica, w.Name))
	}
	s := w.Yield()
	if w.Kind == OfReplica {
		return // its attempts are the guard's calls
	}
	if cause.Kind == OfGuard && cause.guard != nil && cause.guard.Traits().Keyed {
		s.Keys = nil // the cause has counted whose these calls were
	}
	cause.Record.Absorb(s)
}

// attributeAmongReplicas blames the replicas while at least half of them are well, and otherwise their guard.
func (r *Recorder) attributeAmongReplicas(w *watch, m clock.Moment) {
	// The successes of the second in which trouble began may have come before it.
	var since int64
	if w.Record != nil {
		since = w.Record.Start + int64(lookEvery)
	}
	sick, well := 0, 0
	for _, replica := range w.replicas {
		if replica.Suspect() {
			sick++
		} else if replica.SucceededSince(since) {
			well++
		}
	}
	// A guard that rejects calls has trouble of its own, whatever its replicas do.
	mayBeConfined := sick > 0 && 2*sick <= len(w.replicas) && (w.Record == nil || w.Record.Counts.Rejected() == 0)
	confined := mayBeConfined && sick <= well
	undecided := mayBeConfined && m.Now < since+int64(lookEvery)
	if !confined && !undecided && !w.Open() && w.Troubled() {
		r.declare(w, m)
	}
	for _, replica := range w.replicas {
		switch {
		case replica.Open():
		case w.Open():
			replica.follow(w)
		case replica.Troubled() && (confined || w.Record == nil):
			r.declare(replica, m)
		}
	}
	if i := slices.IndexFunc(w.replicas, (*watch).Open); i >= 0 && (confined || undecided) && !w.Open() {
		w.follow(w.replicas[i])
	}
}

// attributeSwitches adds the switches that incidents have turned off, and the calls that those have degraded.
func (r *Recorder) attributeSwitches(s *scene) {
	offBecause := s.OffBecause()
	if offBecause == nil {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(offBecause)) {
		if cause := r.firstOpen(offBecause[name]); cause != nil {
			cause.open.noteEffect("switch", name)
		}
	}
	for _, w := range r.active {
		degraded := w.Latest.Counts[incident.Degraded]
		if degraded == 0 {
			continue
		}
		if cause := r.firstOpen(offBecause[w.guard.Traits().Switch]); cause != nil && cause != w {
			cause.Record.Absorb(incident.Sample{At: s.Now, Counts: incident.Counts{incident.Degraded: degraded}})
		}
	}
}
