package recorder

import (
	"cmp"
	"time"

	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/problem"
)

// longestKey is how many bytes of a key are shown.
const longestKey = 100

// sampleAll takes a sample of each active subject. A guard's replicas are active along with it.
func (r *Recorder) sampleAll(s *scene) {
	// A request ends at its upstream first. Reading its route first means that no effect is seen before its cause.
	for _, routes := range []bool{true, false} {
		for i := 0; i < len(r.active); i++ { //nolint:intrange // a guard adds its replicas to the list
			w := r.active[i]
			if routes != (w.Kind == OfGuard && s.Upstreams(w.Name) != nil) {
				continue
			}
			switch w.Kind {
			case OfGuard:
				r.sampleGuard(w, s)
			case OfReplica:
				r.sampleReplica(w, s)
			case OfLimit:
				r.sampleLimit(w, s)
			default:
				r.sampleStore(w, s)
			}
		}
	}
}

// use gives the watch its subject's meter.
func (w *watch) use(meter *incident.Meter) {
	if w.meter != meter {
		w.meter = meter
		meter.Recall(w.usual)
	}
}

// sleep reports whether the subject's meter, if it has one that calls wake, has gone to sleep.
func (w *watch) sleep() bool {
	switch {
	case w.meter == nil:
		return true
	case w.Kind == OfReplica:
		return !w.Latest.Needed
	}
	return w.meter.Sleep(func(before incident.Totals) bool {
		return w.guard != nil && (before.Waiting > 0 || before != w.guard.Totals(w.Latest.At))
	})
}

func (r *Recorder) sampleGuard(w *watch, s *scene) {
	w.guard = cmp.Or(s.Guard(w.Name), w.guard)
	g := w.guard
	if g == nil { // it was left open by an earlier process, with other rules
		r.observe(w, incident.Sample{At: s.Now}, s.Moment)
		return
	}
	w.use(g.Meter())
	w.describe = (*watch).describeGuard
	sample := g.Meter().Sample(s.Now, func() incident.Totals { return g.Totals(s.Now) })
	for i, k := range sample.Keys {
		sample.Keys[i].Value = g.ShownLabel(k.Label, k.Value)
	}
	if sample.Counts[incident.Open] > 0 && !w.Open() && sample.First <= g.Traits().HeldOpenUntil {
		sample.Counts[incident.Open] = 0 // an operator's choice is no incident
	}
	if w.Record != nil || sample.First != 0 {
		w.breaker = s.Breaker(w.Name, g)
		if !w.breaker.Overridden || w.Open() {
			sample.OutSince = w.breaker.OpenSince
			sample.Needed = w.breaker.Probed
		}
	}
	r.observe(w, sample, s.Moment)
	for _, replica := range s.Replicas(w.Name) {
		r.watchOf(Subject{OfReplica, w.Name, replica.Address})
	}
}

func (r *Recorder) sampleReplica(w *watch, s *scene) {
	guard := r.watches[Subject{Kind: OfGuard, Name: w.Name}]
	w.at, w.breaker = s.Replica(w.Name, w.Replica)
	replica := w.at
	if replica == nil || guard == nil || guard.meter == nil { // it is gone, or not called since a restart
		w.describe = nil
		r.observe(w, incident.Sample{At: s.Now}, s.Moment)
		return
	}
	w.use(&replica.Meter)
	w.describe = (*watch).describeReplica
	sample := replica.Meter.Sample(s.Now, func() incident.Totals {
		t := incident.Totals{Succeeded: replica.Successes.Load(), Cancelled: replica.Neutrals.Load()}
		t.Returned = t.Succeeded + replica.Failures.Load()
		t.Waiting = max(replica.Calls.Load()-t.Returned-t.Cancelled, 0)
		return t
	})
	// Only the guard knows which calls wait for a slow client, or are streams.
	if !guard.meter.Stuck(s.Now) {
		sample.Hang = incident.Hang{}
	}
	sample.Needed = guard.active && guard.Latest.Total() > 0 || w.breaker.Probed
	sample.OutSince = w.breaker.OpenSince
	r.observe(w, sample, s.Moment)
}

func (r *Recorder) sampleLimit(w *watch, s *scene) {
	l := s.Limit(w.Name)
	w.limit = l
	if l == nil {
		w.describe = nil
		r.observe(w, incident.Sample{At: s.Now}, s.Moment)
		return
	}
	w.use(&l.Meter)
	w.describe = r.describeLimit
	admitted, sinceWake := l.Admitted()
	sample := l.Meter.Sample(s.Now, func() incident.Totals { return incident.Totals{Succeeded: admitted} })
	// A limit is looked at only from its first rejection on, so when it admitted the calls before that is not known.
	// They count for two seconds at their mean rate, or for the burst that it must have admitted before it rejected any.
	if before := sample.Counts[incident.Succeeded] - sinceWake; before > 0 {
		asleep := time.Duration(s.Now - max(w.Latest.At, r.began))
		sample.Presumed = max(int64(2*float64(before)/max(asleep.Seconds(), 2)), min(before, cmp.Or(l.Burst, l.Rate.N)))
		sample.Counts[incident.Succeeded] = sinceWake
	}
	for i, k := range sample.Keys {
		sample.Keys[i].Value = problem.Clip(l.ShownKey(k.Value), longestKey)
	}
	r.observe(w, sample, s.Moment)
}

func (r *Recorder) sampleStore(w *watch, s *scene) {
	w.describe = (*watch).describeStore
	store := s.Store()
	w.storeError = store.Error
	sample := incident.Sample{At: s.Now}
	if store.DownSince != 0 && store.Kind == w.Name {
		sample.OutSince = store.DownSince
		sample.Needed = true
	}
	r.observe(w, sample, s.Moment)
}
