package health

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/fusebox/fusebox"
)

// incident returns the open incident of a subject, or nil. An upstream counts as a guard.
func (j *judge) incident(kind fusebox.IncidentKind, name, replica string) *fusebox.Incident {
	all := j.Incidents
	first := sort.Search(len(all), func(i int) bool { return all[i].Name >= name })
	for i := first; i < len(all) && all[i].Name == name; i++ {
		sameKind := all[i].Kind == kind || all[i].Kind == fusebox.IncidentOfUpstream && kind == fusebox.IncidentOfGuard
		if sameKind && all[i].Replica == replica {
			return &all[i]
		}
	}
	return nil
}

// hasIncident reports whether anything of this name has an open incident.
func (j *judge) hasIncident(name string) bool {
	return named(j.Incidents, name, func(in *fusebox.Incident) string { return in.Name }) != nil
}

// causes gives, for each rule whose trouble only follows from an open incident, that incident.
func causes(s *fusebox.Status) map[effect]*fusebox.Incident {
	all := map[effect]*fusebox.Incident{}
	for i := range s.Incidents {
		in := &s.Incidents[i]
		for _, e := range in.Effects {
			if Kind(e.Kind) == KindReplica {
				all[effect{KindReplica, in.Name, e.Name}] = in
			} else {
				all[effect{kind: Kind(e.Kind), name: e.Name}] = in
			}
		}
	}
	return all
}

type effect struct {
	kind      Kind
	name, key string
}

// OfIncident describes an incident as it stands.
func OfIncident(in *fusebox.Incident) Condition {
	c := Condition{
		Level: Warn, Kind: Kind(in.Kind), Name: in.Name, Key: in.Replica,
		State: string(in.State), Cause: in.Cause, Error: in.Error, Since: in.Start, Incident: in.ID,
	}
	switch {
	case quiet(in):
		c.Level = Unknown
	case in.Severity == fusebox.SeverityCritical && in.State != fusebox.RampingUp:
		c.Level = Bad
	}
	if in.State == fusebox.Shedding {
		c.Part = partBulkhead
	}
	return c
}

// Lasted runs to an incident's latest bad call, since nothing is known of any idle time after that.
func Lasted(in *fusebox.Incident) time.Duration { return max(in.LastBad.Sub(in.Start), time.Second) }

// quiet reports whether an incident is open only because its end is not yet certain.
func quiet(in *fusebox.Incident) bool {
	return in.State == fusebox.Recovering || in.State == fusebox.NoCalls
}

// withIncident gives the conditions from the index on, which are those of a subject as
// it is now, the start of its incident. If none of them tells of that, it adds one that does.
func (j *judge) withIncident(from int, in *fusebox.Incident) {
	if in == nil {
		return
	}
	told := false
	for i := from; i < len(j.list); i++ {
		c := &j.list[i]
		if !c.Level.Trouble() {
			continue
		}
		c.Incident = in.ID
		if c.Key == in.Replica {
			c.Since = in.Start
			c.Error = cmp.Or(c.Error, when(c.Level == Bad, in.Error))
		}
		told = told || quiet(in) || c.Key == in.Replica && c.State == string(in.State) || in.State == fusebox.PartlyOpen
	}
	held := func(o fusebox.Override) bool {
		return o.Kind == fusebox.KindBreaker && o.Name == in.Name && o.Key == in.Replica && o.State == fusebox.Open
	}
	if !told && !slices.ContainsFunc(j.Overrides, held) && !slices.ContainsFunc(j.KeyOverrides, held) {
		j.list = append(j.list, OfIncident(in))
	}
}

// linkEffects marks the conditions that only follow from an incident.
func (j *judge) linkEffects() {
	for i := range j.list {
		c := &j.list[i]
		if in := j.causes[effect{c.Kind, c.Name, c.Key}]; in != nil && c.Incident == "" && c.Override == nil {
			c.Incident = in.ID
		}
	}
}
