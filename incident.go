package fusebox

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/store"
)

// An Incident is trouble with one guard, upstream, replica, limit or store. It begins with the first bad call. It ends
// with the last one, once things have been seen to be well for 15 seconds, or after five minutes without calls.
type Incident struct {
	// ID stays the same through a restart. Aliases are the IDs that other instances gave it.
	ID      string       `json:"id"`
	Aliases []string     `json:"aliases,omitempty"`
	Kind    IncidentKind `json:"kind"`
	// Name is the guard, the limit, the upstream if it has no guard, or the kind of store.
	Name string `json:"name"`
	// Replica is set for [IncidentOfReplica]. Its counts are of attempts, which may have been retried elsewhere.
	Replica string `json:"replica,omitempty"`
	// Start never moves. End is zero while it lasts, and LastBad is when the latest bad call ended.
	Start   time.Time `json:"start"`
	End     time.Time `json:"end,omitzero"`
	LastBad time.Time `json:"last_bad"`
	// State is how it stands, such as "open", or how it ended: [Recovered] or [OutcomeUnknown].
	State State `json:"state"`
	// Severity is the worst that it has been.
	Severity Severity `json:"severity"`
	// Cause explains the state, or once it has ended, its worst one. Error is a sample.
	Cause string `json:"cause,omitempty"`
	Error string `json:"error,omitempty"`
	// Affected counts the calls that failed, were rejected, or were given up by their callers.
	Affected int64          `json:"affected"`
	Counts   IncidentCounts `json:"counts"`
	// Effects are the rules whose trouble only follows from it.
	Effects []IncidentEffect `json:"effects,omitempty"`

	// A [Status] leaves out the rest, but for the worst state of one that has gone quiet.
	// Instances are those that saw it.
	Instances []string `json:"instances,omitempty"`
	// States are in order. Beyond 20, only the latest is added.
	States []IncidentState `json:"states,omitempty"`
	// Keys estimates whose calls were affected most. No count is too high.
	Keys []IncidentKey `json:"keys,omitempty"`
	// Actions are the first 20 overrides, resets and reloads from a minute before it began until it was over.
	Actions []IncidentAction `json:"actions,omitempty"`
	Chart   IncidentChart    `json:"chart,omitzero"`
}

// An IncidentKind says what an [Incident] is about.
type IncidentKind string

// The kinds.
const (
	IncidentOfGuard    IncidentKind = "guard"
	IncidentOfUpstream IncidentKind = "upstream" // that has no guard
	IncidentOfReplica  IncidentKind = "replica"
	IncidentOfLimit    IncidentKind = "limit"
	IncidentOfStore    IncidentKind = "store"
)

// The states of an [Incident], besides [Open] and [Down].
const (
	Failing    State = "failing"     // one call in 20 or more fails
	NoResponse State = "no response" // no call returns
	Hanging    State = "hanging"     // some calls do not return
	Slow       State = "slow"        // most calls return late
	Shedding   State = "shedding"    // a bulkhead rejects calls
	Rejecting  State = "rejecting"   // a limit rejects one call in five or more
	PartlyOpen State = "partly open" // a breaker rejects the calls of some keys, clients or paths
	RampingUp  State = "ramping up"  // a breaker has closed, and admits a growing share of calls
	Recovering State = "recovering"  // the trouble has stopped, but not yet for long enough
	NoCalls    State = "no calls"    // nothing has shown whether the trouble goes on

	Recovered      State = "recovered"       // it has ended, and calls were seen to be well
	OutcomeUnknown State = "outcome unknown" // it has ended, because calls stopped
)

// A Severity says how urgently someone should look.
type Severity string

// The severities.
const (
	SeverityInfo     Severity = "info"     // a change, or fewer than three bad calls
	SeverityWarning  Severity = "warning"  // some calls are affected, or the trouble is intended, as in a drill
	SeverityCritical Severity = "critical" // a dependency or the store is down, or load is being shed
)

// Worse returns the more urgent of the two.
func (s Severity) Worse(t Severity) Severity {
	order := []Severity{SeverityInfo, SeverityWarning, SeverityCritical}
	if slices.Index(order, t) > slices.Index(order, s) {
		return t
	}
	return s
}

// IncidentCounts are the calls from an incident's start to its last bad call, by outcome.
type IncidentCounts struct {
	Success int64 `json:"success"`
	// Slow calls succeeded, but were overdue or past the breaker's SlowAfter.
	Slow    int64 `json:"slow"`
	Failure int64 `json:"failure"`
	Timeout int64 `json:"timeout"`
	// Abandoned calls were overdue, and their callers gave up.
	Abandoned int64 `json:"abandoned"`
	Open      int64 `json:"open"`
	Full      int64 `json:"full"`
	Limited   int64 `json:"limited"`
	// Degraded calls met a switch that the incident had turned off. They do not count as affected.
	Degraded int64 `json:"degraded"`
}

func (c *IncidentCounts) add(more IncidentCounts) {
	c.Success += more.Success
	c.Slow += more.Slow
	c.Failure += more.Failure
	c.Timeout += more.Timeout
	c.Abandoned += more.Abandoned
	c.Open += more.Open
	c.Full += more.Full
	c.Limited += more.Limited
	c.Degraded += more.Degraded
}

// An IncidentState is a state that an incident entered.
type IncidentState struct {
	Time  time.Time `json:"time"`
	State State     `json:"state"`
	// Cause is from the last time that the state was seen.
	Cause string `json:"cause,omitempty"`
}

// An IncidentEffect is a "guard", a "replica" or a "switch" that an incident has brought into trouble.
type IncidentEffect struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// An IncidentKey is a value of a label, or its fingerprint if it may be a secret, and its calls that were affected.
type IncidentKey struct {
	Label string `json:"label"`
	Key   string `json:"key"`
	Count int64  `json:"count"`
}

// An IncidentAction is something that an operator did.
type IncidentAction struct {
	Time time.Time `json:"time"`
	Kind Kind      `json:"kind"`
	Name string    `json:"name,omitempty"`
	Text string    `json:"text"`
}

// An IncidentChart has at most 90 points, each a Step long.
type IncidentChart struct {
	Start time.Time     `json:"start"`
	Step  time.Duration `json:"step_ns"`
	// Each point is the calls that succeeded, failed and were rejected, and the most that were overdue at once.
	Points [][4]uint32 `json:"points"`
}

func chartOf(c incident.Chart, start time.Time) IncidentChart {
	chart := IncidentChart{Start: start, Step: time.Duration(c.Step), Points: make([][4]uint32, len(c.Points))}
	for i, p := range c.Points {
		chart.Points[i] = [4]uint32{p.Succeeded, p.Failed, p.Rejected, p.Waiting}
	}
	return chart
}

func (c IncidentChart) engine() incident.Chart {
	chart := incident.Chart{Start: c.Start.UnixNano(), Step: int64(c.Step)}
	for _, p := range c.Points {
		point := incident.Point{Succeeded: p[0], Failed: p[1], Rejected: p[2], Waiting: p[3]}
		chart.Points = append(chart.Points, point)
	}
	return chart
}

// The bounds of the record.
const (
	keptIncidents = 1000
	maxStates     = 20
	maxActions    = 20
	maxEffects    = 20
	incidentKeys  = 10
)

// Incidents returns the last 1,000 incidents of the last 30 days, newest first. With a store they include earlier
// runs and the whole fleet, and what several instances saw of one thing is one incident, with their counts summed.
// If the store fails, it returns those that this instance knows together with the error.
// The caller must not change their lists.
func (b *Box) Incidents(ctx context.Context) ([]Incident, error) {
	b.now() // ends what is overdue
	err := b.archive.read(ctx)
	parts := b.archive.with(b.incidents.parts())
	return mergeParts(parts, clock.Wall()), err
}

// A part is what one process saw of an incident. It is the form that is stored.
type part struct {
	Incident
	// Run names the process, and Updated is when it last looked.
	Run     string    `json:"run"`
	Updated time.Time `json:"updated"`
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
	return p.End.IsZero() && (p.Interrupted || now.Sub(p.Updated) > silentAfter)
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
	latest := map[incidentSubject]int{}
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
	list := []Incident{}
	for _, g := range slices.Backward(groupParts(parts)) {
		in := g.merge(now)
		if len(list) < keptIncidents && now.Sub(in.LastBad) < store.KeepIncidentsFor {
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
	in.Cause = in.Worst().Cause
	return in
}

// HasID reports whether id is the incident's ID, or one of its aliases.
func (in *Incident) HasID(id string) bool { return in.ID == id || slices.Contains(in.Aliases, id) }

// Worst returns the gravest of the incident's states.
func (in *Incident) Worst() IncidentState {
	order := []State{Rejecting, RampingUp, PartlyOpen, Slow, Shedding, Hanging, Failing, NoResponse, Open, Down}
	if len(in.States) == 0 {
		return IncidentState{Time: in.Start, State: in.State, Cause: in.Cause}
	}
	return slices.MaxFunc(in.States, func(a, b IncidentState) int {
		return slices.Index(order, a.State) - slices.Index(order, b.State)
	})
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
	in.Instances = slices.Sorted(slices.Values(union(in.Instances, other.Instances)))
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

func topKeysOf(keys *incident.Keys) (list []IncidentKey) {
	for _, k := range keys.Top(incidentKeys) {
		list = append(list, IncidentKey{Label: k.Label, Key: k.Value, Count: k.Count})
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
func mergeStates(own, others []IncidentState, ownEnd time.Time) []IncidentState {
	all := slices.Clone(own)
	for _, s := range others {
		same := func(t IncidentState) bool { return t.State == s.State && t.Time.Sub(s.Time).Abs() < sameWithin }
		if s.Time.After(ownEnd) || !slices.ContainsFunc(own, same) {
			all = append(all, s)
		}
	}
	slices.SortStableFunc(all, func(a, b IncidentState) int { return a.Time.Compare(b.Time) })
	all = slices.CompactFunc(all, func(a, b IncidentState) bool { return a.State == b.State })
	return slices.Delete(all, min(len(all), maxStates), max(len(all)-1, min(len(all), maxStates)))
}

func mergeActions(own, others []IncidentAction) []IncidentAction {
	all := slices.Clone(own)
	for _, a := range others {
		same := func(b IncidentAction) bool {
			return a.Name == b.Name && a.Text == b.Text && a.Time.Sub(b.Time).Abs() < sameWithin
		}
		if !slices.ContainsFunc(own, same) {
			all = append(all, a)
		}
	}
	slices.SortStableFunc(all, func(a, b IncidentAction) int { return a.Time.Compare(b.Time) })
	return all[:min(len(all), maxActions)]
}
