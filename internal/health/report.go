package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
)

const (
	redis      = "redis"
	disk       = "disk"
	mostNamed  = 5 // instances, in a condition
	mostStates = 4 // in a headline
)

// An Instance is a status, and the judgement of it.
type Instance struct {
	Status     fusebox.Status
	Conditions []Condition
	// Stale is set if it cannot be seen, so that Status is how it last looked.
	Stale bool
	// Before is an earlier status of another instance, if there is one, to work out rates from.
	Before *fusebox.Status
}

// Judged returns the instance that a status describes.
func Judged(s fusebox.Status) Instance { return Instance{Status: s, Conditions: Judge(s)} }

// JudgedOther is [Judged] for an instance that is not the reader's own.
func JudgedOther(s fusebox.Status) Instance {
	return Instance{Status: s, Conditions: judgeAs(s, s.Instance)}
}

// A Report is the health of a fleet, as one of its instances sees it.
type Report struct {
	Level    Level
	Headline string
	// Conditions are worst first. One that several instances share is listed once.
	Conditions []Condition
	// Instances has the one that reports first.
	Instances []Instance
	// FleetError says why the others cannot be seen.
	FleetError string
}

// Merge reports on an instance and on the others, which fleetError may have kept it from seeing.
func Merge(own Instance, others []Instance, fleetError error) Report {
	r := Report{Instances: append([]Instance{own}, others...)}
	if len(others) == 0 {
		r.Conditions = slices.Clone(own.Conditions)
	} else {
		r.Conditions = sharedConditions(r.Instances)
	}
	if fleetError != nil {
		r.FleetError = fleetError.Error()
		c := Condition{Level: Unknown, Kind: KindFleet, State: "unknown", Cause: "the other instances cannot be seen", Error: r.FleetError}
		if len(others) > 0 {
			c.AsOf = others[0].Status.Time
		}
		r.Conditions = append(r.Conditions, c)
	} else if unseen := own.Status.Store.Instances - len(r.Instances); unseen > 0 {
		r.Conditions = append(r.Conditions, Condition{Level: Unknown, Kind: KindFleet, State: "unknown", Cause: "there is no report from " + count(int64(unseen), "instance")})
	}
	if own.Status.Store.MixedRules {
		r.Conditions = append(r.Conditions, Condition{Level: Warn, Kind: KindFleet, State: "mixed rules", Cause: otherRules(&own.Status, others)})
	}
	worstFirst(r.Conditions)
	r.Level, r.Headline = Verdict(r.Conditions)
	return r
}

// sharedConditions lists a state that several instances are in once, as the one that has it worst sees it.
// The states of one incident all have its earliest start.
func sharedConditions(instances []Instance) (list []Condition) {
	type sameness struct {
		id           id
		trouble      bool
		stale        bool
		state, cause string
	}
	index := map[sameness]int{}
	began := map[id]time.Time{}
	for _, in := range instances {
		name := in.Status.Instance
		for _, c := range in.Conditions {
			if in.Stale {
				c = c.Outdated(in.Status.Time)
			}
			same := sameness{c.id(), c.Level.Trouble(), in.Stale, c.State, when(c.Kind == KindSwitch, c.Cause)}
			i, seen := index[same]
			if !seen {
				i = len(list)
				index[same] = i
				list = append(list, c)
			}
			list[i].addInstance(name, c)
			if c.Incident != "" {
				began[same.id] = earliest(began[same.id], c.Since)
			}
		}
	}
	for i := range list {
		if c := &list[i]; c.Incident != "" {
			c.Since = earliest(c.Since, began[c.id()])
		}
	}
	return list
}

// addInstance notes that an instance has the condition too, and sees it as own.
func (c *Condition) addInstance(name string, own Condition) {
	before, place := *c, len(c.On)
	if own.Level.Rank() < c.Level.Rank() {
		*c = own
		place = 0
	}
	on := slices.Insert(before.On, place, name)
	c.On = on[:min(len(on), mostNamed)]
	c.OnCount = before.OnCount + 1
	c.Since = earliest(before.Since, own.Since)
}

// Overrides lists those that are in force on any instance that can be seen, by name.
func (r Report) Overrides() []fusebox.Override {
	own := &r.Instances[0].Status
	list := slices.Concat(own.Overrides, own.KeyOverrides)
	for _, in := range r.Instances[1:] {
		for _, o := range slices.Concat(in.Status.Overrides, in.Status.KeyOverrides) {
			// This instance has the latest news of a stored one, unless a local one takes its place here.
			replacedHere := !o.Local && hasOverride(list, o, func(l fusebox.Override) bool { return l.Local && !l.Elsewhere }) &&
				!hasOverride(list, o, func(l fusebox.Override) bool { return !l.Local })
			if o.Elsewhere = true; (o.Local || replacedHere) && !in.Stale && o.Until.After(own.Time) {
				list = append(list, o)
			}
		}
	}
	slices.SortStableFunc(list, func(a, b fusebox.Override) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// hasOverride reports whether list has one that matches, for the same rule and key as o.
func hasOverride(list []fusebox.Override, o fusebox.Override, matches func(fusebox.Override) bool) bool {
	return slices.ContainsFunc(list, func(l fusebox.Override) bool {
		return l.Kind == o.Kind && l.Name == o.Name && l.Key == o.Key && matches(l)
	})
}

func otherRules(own *fusebox.Status, others []Instance) string {
	var differ []string
	for i := range others {
		if s := &others[i].Status; s.Rules.Version != own.Rules.Version {
			differ = append(differ, s.Instance+" has "+s.Rules.Version)
		} else if s.Store.Sections != own.Store.Sections && s.Store.Sections != "" && own.Store.Sections != "" {
			differ = append(differ, s.Instance+" has another proxy or decide section")
		}
	}
	if len(differ) > mostNamed {
		differ = append(differ[:mostNamed], fmt.Sprint("and ", len(differ)-mostNamed, " more"))
	}
	return "some instances run other rules" + when(len(differ) > 0, ": "+strings.Join(differ, ", "))
}

// Verdict sums up conditions that are worst first: "All clear", or "1 open, 2 off".
// What is in different states on different instances counts once, by its worst.
func Verdict(list []Condition) (Level, string) {
	if len(list) == 0 {
		return Fine, "All clear"
	} else if list[0].Level == Note {
		return Note, "No trouble, " + count(int64(len(list)), "note")
	}
	type phrase struct {
		kind  Kind
		state string
	}
	var order []phrase
	counts := map[phrase]int64{}
	counted := map[id]bool{}
	for _, c := range list {
		if c.Level == Note || !c.AsOf.IsZero() && c.Kind != KindFleet {
			continue
		}
		if c.OnCount > 0 && c.Kind.Rule() != "" {
			if counted[c.id()] {
				continue
			}
			counted[c.id()] = true
		}
		p := phrase{c.Kind, c.State}
		if c.Kind == KindGuard || c.Kind == KindUpstream || c.Kind == KindSwitch || c.Kind == KindLimit {
			p.kind = ""
		}
		if c.Level == Held || c.Kind == KindLimit && c.Override != nil {
			p = phrase{state: "overridden"}
		}
		if counts[p] == 0 {
			order = append(order, p)
		}
		counts[p] += max(c.unlisted, 1)
	}
	var parts []string
	for _, p := range order[:min(len(order), mostStates)] {
		switch {
		case p.kind == "":
			parts = append(parts, fmt.Sprint(counts[p], " ", p.state))
		case p.kind.Rule() != "":
			parts = append(parts, count(counts[p], string(p.kind))+" "+p.state)
		case p.kind == KindFleet && p.state != "unknown":
			parts = append(parts, p.state)
		default:
			parts = append(parts, string(p.kind)+" "+p.state)
		}
	}
	return list[0].Level, strings.Join(parts, ", ") + when(len(order) > mostStates, ", and more")
}

// Named returns the conditions of the rules that have this name, and those that say what is not known of any rule.
func Named(list []Condition, name string) (named []Condition) {
	for _, c := range list {
		if c.Name == name && c.Kind.Rule() != "" || c.Level == Unknown && c.Kind.Rule() == "" {
			named = append(named, c)
		}
	}
	return named
}

// Total returns the calls of every outcome.
func Total(o fusebox.Outcomes) int64 {
	return o.Success + o.Failure + o.Timeout + o.Neutral + o.Limited + o.Open + o.Full + o.Degraded + o.Checked
}

// Plus returns the sum of a and b.
func Plus(a, b fusebox.Outcomes) fusebox.Outcomes {
	return fusebox.Outcomes{
		Success: a.Success + b.Success, Failure: a.Failure + b.Failure, Timeout: a.Timeout + b.Timeout,
		Neutral: a.Neutral + b.Neutral, Limited: a.Limited + b.Limited, Open: a.Open + b.Open,
		Full: a.Full + b.Full, Degraded: a.Degraded + b.Degraded, Checked: a.Checked + b.Checked,
	}
}

// PerSecond returns what one of the recent calls adds to a rate: nothing once they are over.
func PerSecond(r *fusebox.RecentCalls, now time.Time) float64 {
	if r.From.IsZero() || now.Sub(r.Until) > rateSpan {
		return 0
	}
	return 1 / max(now.Sub(r.From).Seconds(), 1)
}
