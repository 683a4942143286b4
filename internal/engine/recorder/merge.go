package recorder

import (
	"cmp"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/store"
)

// A part is what one process saw of an incident. It is the form that is stored.
type part struct {
	Incident
	// Run names the process, and Updated is when it last looked.
	Run     string    `json:"run"`
	Updated time.Time `json:"updated"`
	// Began is when the process started. Host is set if its instance has another name after each restart.
	Began time.Time `json:"began,omitzero"`
	Host  string    `json:"host,omitempty"`
	// Idle is set if nothing has happened since it was last saved. It is not saved again until something does.
	Idle bool `json:"idle,omitempty"`
	// Interrupted is set if the process stopped while the incident was open.
	Interrupted bool `json:"interrupted,omitempty"`
	// Usual is the latency that was usual before it, so that the next process knows a slow spell for what it is.
	Usual time.Duration `json:"usual_ns,omitempty"`
}

const (
	// A process that has not saved an open incident for silentAfter is taken to have stopped.
	silentAfter = 3 * saveEvery
	// An incident that its process left open can be continued for resumeWithin.
	resumeWithin = 5 * time.Minute
)

func (p *part) key() string { return p.ID + "/" + p.Run }

// silent reports whether the part is open, and its process has stopped.
func (p *part) silent(now time.Time) bool {
	return p.End.IsZero() && (p.Interrupted || !p.Idle && now.Sub(p.Updated) > silentAfter)
}

// reach is the time until which other trouble with the same subject is the same incident.
func (p *part) reach() time.Time {
	const wellFor = 15 * time.Second
	if p.End.IsZero() {
		return p.Updated.Add(resumeWithin)
	}
	return p.End.Add(wellFor)
}

// A group is the parts of one incident, in order of their start.
type group []*part

// groupParts returns the groups in order of their start.
func groupParts(parts []*part) (groups []group) {
	slices.SortFunc(parts, func(a, b *part) int {
		if c := a.Start.Compare(b.Start); c != 0 {
			return c
		}
		// Of two parts from one instant, the one that has only just taken the incident over has seen no state.
		return cmp.Or(cmp.Compare(a.ID, b.ID), a.Updated.Compare(b.Updated), cmp.Compare(len(b.States), len(a.States)))
	})
	latest := make(map[Subject]int, len(parts))
	for _, p := range parts {
		subject := subjectOf(&p.Incident)
		if i, ok := latest[subject]; ok && groups[i].takes(p) {
			groups[i] = append(groups[i], p)
			continue
		}
		latest[subject] = len(groups)
		groups = append(groups, group{p})
	}
	return groups
}

func (g group) takes(p *part) bool {
	return slices.ContainsFunc(g, func(earlier *part) bool {
		// One process has decided by itself that these are two incidents.
		return earlier.ID == p.ID || earlier.Run != p.Run && p.Start.Before(earlier.reach()) && !g.outlives(earlier)
	})
}

// outlives reports whether p was left open by a process that stopped, and another has since seen the incident end.
func (g group) outlives(p *part) bool {
	return p.End.IsZero() && slices.ContainsFunc(g, func(q *part) bool {
		later := q.Updated.Sub(p.Updated)
		return !q.End.IsZero() && (q.ID == p.ID && later > 0 || later > silentAfter)
	})
}

// open returns the parts that are still open, or may yet be continued.
func (g group) open(now time.Time) (parts []*part) {
	for _, p := range g {
		if p.End.IsZero() && now.Before(p.reach()) && !g.outlives(p) {
			parts = append(parts, p)
		}
	}
	return parts
}

func mergeParts(parts []*part, now time.Time) []Incident {
	groups := groupParts(parts)
	list := make([]Incident, 0, min(len(groups), keptIncidents))
	for _, g := range slices.Backward(groups) {
		if len(list) == keptIncidents {
			break
		}
		in := g.merge(now)
		if now.Sub(in.LastBad) < store.KeepIncidentsFor {
			list = append(list, in)
		}
	}
	return list
}

// merge makes one incident of the parts.
func (g group) merge(now time.Time) Incident {
	in := g[0].Incident
	for _, p := range g[1:] {
		in.add(&p.Incident)
	}
	in.Instances = g.instances()
	if open := g.open(now); len(open) > 0 {
		// It stands as the instance that has most lately had a bad call says.
		latest := slices.MaxFunc(open, func(a, b *part) int {
			return cmp.Or(a.LastBad.Compare(b.LastBad), a.Updated.Compare(b.Updated))
		})
		in.End = time.Time{}
		in.State = latest.State
		in.Cause = latest.Cause
		if latest.silent(now) {
			in.State = NoCalls
			in.Cause = "the instance that saw it has stopped"
		}
		return in
	}
	in.End = in.LastBad
	in.State = OutcomeUnknown
	if slices.ContainsFunc(g, func(p *part) bool { return p.State == Recovered && !p.Updated.Before(in.End) }) {
		in.State = Recovered
	}
	in.Cause = in.worst().Cause
	return in
}

// instances names those that saw the incident. A process that took the place of another on its host stands for both.
func (g group) instances() []string {
	if len(g) == 1 {
		return g[0].Instances
	}
	var runs []*part // the latest part of each instance
	for _, p := range slices.SortedFunc(slices.Values(g), func(a, b *part) int { return a.Updated.Compare(b.Updated) }) {
		if len(p.Instances) == 0 {
			continue
		}
		i := slices.IndexFunc(runs, func(q *part) bool { return slices.Equal(q.Instances, p.Instances) })
		if i < 0 {
			i = slices.IndexFunc(runs, p.replaces)
		}
		if i < 0 {
			runs = append(runs, p)
		} else {
			runs[i] = p
		}
	}
	var names []string
	for _, p := range runs {
		names = union(names, p.Instances)
	}
	slices.Sort(names)
	return names
}

// replaces reports whether p's process started on the same host after the other's had stopped.
func (p *part) replaces(other *part) bool {
	stopped := other.End.IsZero() && (other.Interrupted || !other.Idle) && !p.Began.Before(other.Updated)
	return p.Host != "" && p.Host == other.Host && stopped
}

// add merges another part into in, whose lists it replaces and never changes.
func (in *Incident) add(other *Incident) {
	if other.ID != in.ID {
		in.Aliases = union(in.Aliases, []string{other.ID})
	}
	in.States = mergeStates(in.States, other.States, in.LastBad)
	in.LastBad = later(in.LastBad, other.LastBad)
	in.Severity = in.Severity.Worse(other.Severity)
	in.Error = cmp.Or(in.Error, other.Error)
	in.Affected += other.Affected
	in.Counts.add(other.Counts)
	in.Effects = union(in.Effects, other.Effects)
	in.Actions = mergeActions(in.Actions, other.Actions)

	var keys incident.Keys
	for _, k := range slices.Concat(in.Keys, other.Keys) {
		keys.Add(k.Label, k.Key, k.Count)
	}
	in.Keys = topKeysOf(&keys)
	chart := in.Chart.engine()
	chart.Merge(other.Chart.engine())
	in.Chart = chartOf(chart, time.Unix(0, chart.Start).In(in.Start.Location()))
}

func topKeysOf(keys *incident.Keys) (list []Key) {
	for _, k := range keys.Top(incidentKeys) {
		list = append(list, Key{Label: k.Label, Key: k.Value, Count: k.Count})
	}
	return list
}

func union[T comparable](list, more []T) []T {
	list = slices.Clip(list)
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// sameWithin is how far apart instances may see one state or one action.
const sameWithin = 30 * time.Second

// mergeStates leaves out the others that own has too. Those after ownEnd are new, as after a restart.
func mergeStates(own, others []Stage, ownEnd time.Time) []Stage {
	all := slices.Clone(own)
	for _, s := range others {
		same := func(t Stage) bool { return t.State == s.State && t.Time.Sub(s.Time).Abs() < sameWithin }
		if s.Time.After(ownEnd) || !slices.ContainsFunc(own, same) {
			all = append(all, s)
		}
	}
	slices.SortStableFunc(all, func(a, b Stage) int { return a.Time.Compare(b.Time) })
	all = slices.CompactFunc(all, func(a, b Stage) bool { return a.State == b.State })
	return slices.Delete(all, min(len(all), maxStates), max(len(all)-1, min(len(all), maxStates)))
}

func mergeActions(own, others []Action) []Action {
	all := slices.Clone(own)
	for _, a := range others {
		same := func(b Action) bool {
			return a.Name == b.Name && a.Text == b.Text && a.Time.Sub(b.Time).Abs() < sameWithin
		}
		if !slices.ContainsFunc(own, same) {
			all = append(all, a)
		}
	}
	slices.SortStableFunc(all, func(a, b Action) int { return a.Time.Compare(b.Time) })
	return all[:min(len(all), maxActions)]
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
