package fusebox

import (
	"context"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/recorder"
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
	// Affected counts the calls that failed, were rejected, were given up by their callers, or are stuck.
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
	return Severity(recorder.Severity(s).Worse(recorder.Severity(t)))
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
	// Stuck calls are overdue and still in flight. Each moves to another count when it ends.
	Stuck   int64 `json:"stuck"`
	Open    int64 `json:"open"`
	Full    int64 `json:"full"`
	Limited int64 `json:"limited"`
	// Degraded calls met a switch that the incident had turned off. They do not count as affected.
	Degraded int64 `json:"degraded"`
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

// Incidents returns the last 1,000 incidents of the last 30 days, newest first. With a store they include earlier
// runs and the whole fleet, and what several instances saw of one thing is one incident, with their counts summed.
// If the store fails, it returns those that this instance knows together with the error.
// The caller must not change their lists.
func (b *Box) Incidents(ctx context.Context) ([]Incident, error) {
	b.now() // ends what is overdue
	all, err := b.incidents.All(ctx)
	return incidentsOf(all), err
}

// HasID reports whether id is the incident's ID, or one of its aliases.
func (in *Incident) HasID(id string) bool { return in.ID == id || slices.Contains(in.Aliases, id) }

// Worst returns the gravest of the incident's states.
func (in *Incident) Worst() IncidentState {
	if len(in.States) == 0 {
		return IncidentState{Time: in.Start, State: in.State, Cause: in.Cause}
	}
	return slices.MaxFunc(in.States, func(a, b IncidentState) int {
		return recorder.State(a.State).Gravity() - recorder.State(b.State).Gravity()
	})
}

// incidentsOf gives the recorder's incidents their public types.
func incidentsOf(all []recorder.Incident) []Incident {
	return convertAll(all, func(in *recorder.Incident) Incident {
		return Incident{
			ID: in.ID, Aliases: in.Aliases, Kind: IncidentKind(in.Kind), Name: in.Name, Replica: in.Replica,
			Start: in.Start, End: in.End, LastBad: in.LastBad,
			State: State(in.State), Severity: Severity(in.Severity), Cause: in.Cause, Error: in.Error,
			Affected: in.Affected, Counts: IncidentCounts(in.Counts),
			Instances: in.Instances, Chart: IncidentChart(in.Chart),
			Effects: convertAll(in.Effects, func(e *recorder.Effect) IncidentEffect { return IncidentEffect(*e) }),
			Keys:    convertAll(in.Keys, func(k *recorder.Key) IncidentKey { return IncidentKey(*k) }),
			States: convertAll(in.States, func(s *recorder.Stage) IncidentState {
				return IncidentState{Time: s.Time, State: State(s.State), Cause: s.Cause}
			}),
			Actions: convertAll(in.Actions, func(a *recorder.Action) IncidentAction {
				return IncidentAction{Time: a.Time, Kind: Kind(a.Kind), Name: a.Name, Text: a.Text}
			}),
		}
	})
}

// convertAll keeps a nil list nil.
func convertAll[From, To any](list []From, convert func(*From) To) []To {
	if list == nil {
		return nil
	}
	converted := make([]To, len(list))
	for i := range list {
		converted[i] = convert(&list[i])
	}
	return converted
}
