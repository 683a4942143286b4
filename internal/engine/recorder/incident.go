package recorder

import (
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/incident"
)

// An Incident is the form that is stored. The root package has its public twin, which says what each field means.
type Incident struct {
	ID        string    `json:"id"`
	Aliases   []string  `json:"aliases,omitempty"`
	Kind      Kind      `json:"kind"`
	Name      string    `json:"name"`
	Replica   string    `json:"replica,omitempty"`
	Start     time.Time `json:"start"`
	End       time.Time `json:"end,omitzero"`
	LastBad   time.Time `json:"last_bad"`
	State     State     `json:"state"`
	Severity  Severity  `json:"severity"`
	Cause     string    `json:"cause,omitempty"`
	Error     string    `json:"error,omitempty"`
	Affected  int64     `json:"affected"`
	Counts    Counts    `json:"counts"`
	Effects   []Effect  `json:"effects,omitempty"`
	Instances []string  `json:"instances,omitempty"`
	States    []Stage   `json:"states,omitempty"`
	Keys      []Key     `json:"keys,omitempty"`
	Actions   []Action  `json:"actions,omitempty"`
	Chart     Chart     `json:"chart,omitzero"`
}

// A Kind says what an incident is about.
type Kind string

// The kinds.
const (
	OfGuard    Kind = "guard"
	OfUpstream Kind = "upstream"
	OfReplica  Kind = "replica"
	OfLimit    Kind = "limit"
	OfStore    Kind = "store"
)

// A State is how an incident stands, or how it ended.
type State string

// The states.
const (
	Down           State = "down"
	Open           State = "open"
	NoResponse     State = "no response"
	Failing        State = "failing"
	Hanging        State = "hanging"
	Shedding       State = "shedding"
	Slow           State = "slow"
	PartlyOpen     State = "partly open"
	RampingUp      State = "ramping up"
	Rejecting      State = "rejecting"
	Recovering     State = "recovering"
	NoCalls        State = "no calls"
	Recovered      State = "recovered"
	OutcomeUnknown State = "outcome unknown"
)

// Gravity is higher for a worse state.
func (s State) Gravity() int {
	order := []State{Rejecting, RampingUp, PartlyOpen, Slow, Shedding, Hanging, Failing, NoResponse, Open, Down}
	return slices.Index(order, s)
}

// A Severity says how urgently someone should look.
type Severity string

// The severities.
const (
	Info     Severity = "info"
	Warning  Severity = "warning"
	Critical Severity = "critical"
)

// Worse returns the more urgent of the two.
func (s Severity) Worse(t Severity) Severity {
	order := []Severity{Info, Warning, Critical}
	if slices.Index(order, t) > slices.Index(order, s) {
		return t
	}
	return s
}

// Counts are an incident's calls, by outcome.
type Counts struct {
	Success   int64 `json:"success"`
	Slow      int64 `json:"slow"`
	Failure   int64 `json:"failure"`
	Timeout   int64 `json:"timeout"`
	Abandoned int64 `json:"abandoned"`
	Stuck     int64 `json:"stuck"`
	Open      int64 `json:"open"`
	Full      int64 `json:"full"`
	Limited   int64 `json:"limited"`
	Degraded  int64 `json:"degraded"`
}

func (c *Counts) add(more Counts) {
	c.Success += more.Success
	c.Slow += more.Slow
	c.Failure += more.Failure
	c.Timeout += more.Timeout
	c.Abandoned += more.Abandoned
	c.Stuck += more.Stuck
	c.Open += more.Open
	c.Full += more.Full
	c.Limited += more.Limited
	c.Degraded += more.Degraded
}

// A Stage is a state that an incident entered.
type Stage struct {
	Time  time.Time `json:"time"`
	State State     `json:"state"`
	Cause string    `json:"cause,omitempty"`
}

// worst returns the gravest of the incident's states.
func (in *Incident) worst() Stage {
	if len(in.States) == 0 {
		return Stage{Time: in.Start, State: in.State, Cause: in.Cause}
	}
	return slices.MaxFunc(in.States, func(a, b Stage) int { return a.State.Gravity() - b.State.Gravity() })
}

// An Effect is a "guard", a "replica" or a "switch" that an incident has brought into trouble.
type Effect struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// A Key is a value of a label, or its fingerprint if it may be a secret, and its calls that were affected.
type Key struct {
	Label string `json:"label"`
	Key   string `json:"key"`
	Count int64  `json:"count"`
}

// An Action is something that an operator did.
type Action struct {
	Time time.Time `json:"time"`
	Kind string    `json:"kind"`
	Name string    `json:"name,omitempty"`
	Text string    `json:"text"`
}

// A Chart has at most 90 points, each a Step long.
type Chart struct {
	Start time.Time     `json:"start"`
	Step  time.Duration `json:"step_ns"`
	// Each point is the calls that succeeded, failed and were rejected, and the most that were overdue at once.
	Points [][4]uint32 `json:"points"`
}

func chartOf(c incident.Chart, start time.Time) Chart {
	chart := Chart{Start: start, Step: time.Duration(c.Step), Points: make([][4]uint32, len(c.Points))}
	for i, p := range c.Points {
		chart.Points[i] = [4]uint32{p.Succeeded, p.Failed, p.Rejected, p.Waiting}
	}
	return chart
}

func (c Chart) engine() incident.Chart {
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
