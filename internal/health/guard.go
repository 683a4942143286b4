package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/units"
)

// lately is how long after its last call a guard counts as busy. It spans the calls of a guard that has few.
const lately = time.Minute

// guard adds the conditions of a guard and of its keys.
func (j *judge) guard(g *fusebox.GuardStatus) {
	about := Condition{Kind: kindOf(g), Name: g.Name}
	if g.NoRules {
		j.unruled(about, g.NoRulesCalls)
		return
	}
	before := len(j.list)
	j.breaker(about, &g.Breaker, Bad)
	for i := before; i < len(j.list) && OverrideOf(j.Status, fusebox.KindFault, g.Name) != nil; i++ {
		j.list[i].Cause = clauses("during a drill", j.list[i].Cause)
	}

	j.openKeys(g)
	j.unmatchedChargeOn(g)
	j.culprits(g.Name, g.Culprits, g)
	in := j.incident(fusebox.IncidentOfGuard, g.Name, "")
	j.withIncident(before, in)
	if room := g.WaitingRoom; room.Waiting > 0 && (in == nil || quiet(in)) {
		c := Condition{Kind: about.Kind, Name: g.Name, Part: partBulkhead, Since: room.Since}
		j.add(c, Warn, string(fusebox.Shedding), "its waiting room has "+room.String())
	}
	if r := &g.Recent; in == nil && r.Waiting > 0 && j.causes[effect{kind: about.Kind, name: g.Name}] == nil {
		about.Since = r.HangSince
		j.add(about, Unknown, "waiting", "no call has returned: "+count(r.Waiting, "call")+" in flight")
	}
}

func kindOf(g *fusebox.GuardStatus) Kind {
	if g.Upstream {
		return KindUpstream
	}
	return KindGuard
}

func (j *judge) openKeys(g *fusebox.GuardStatus) {
	about := Condition{Kind: KindKey, Name: g.Name}
	for i := range g.OpenKeys {
		about.Key = g.OpenKeys[i].Key
		j.partBreaker(about, g.OpenKeys[i].Breaker, g)
	}
	if more := g.OpenKeyCount - len(g.OpenKeys); more > 0 {
		cause := fmt.Sprintf("%d of its %d keys are open, %d more than are listed", g.OpenKeyCount, g.BreakerKeys, more)
		level := Warn
		if g.Breaker.DryRun {
			level = Note
		}
		j.add(Condition{Kind: KindKey, Name: g.Name, Part: partBreaker, unlisted: int64(more)}, level, string(fusebox.Open), cause)
	}
}

// unmatchedChargeOn adds the limits whose charge_on can never match the guard's calls.
func (j *judge) unmatchedChargeOn(g *fusebox.GuardStatus) {
	const cause = "its charge_on lists statuses, but calls through %q give none, so successes are charged too; " +
		"use charge_on: [failure]"
	for _, name := range g.UnmatchedChargeOn {
		j.add(Condition{Kind: KindLimit, Name: name}, Warn, "charges all", fmt.Sprintf(cause, g.Name))
	}
}

// culprits adds the clients and paths for which alone a breaker has opened. The guard may be nil.
func (j *judge) culprits(name string, all []fusebox.KeyBreakerStatus, g *fusebox.GuardStatus) {
	for i := range all {
		j.partBreaker(Condition{Kind: KindCulprit, Name: name, Key: all[i].Key}, all[i].Breaker, g)
	}
}

// partBreaker judges the breaker of a key or a replica of g, which may be nil.
func (j *judge) partBreaker(c Condition, b fusebox.BreakerStatus, g *fusebox.GuardStatus) {
	b.DryRun = g != nil && g.Breaker.DryRun
	j.breaker(c, &b, Warn)
}

// breaker judges one that no override holds. It is "open" throughout an outage, trials included.
func (j *judge) breaker(c Condition, b *fusebox.BreakerStatus, level Level) {
	c.Part = partBreaker
	if b.Overridden || b.State == "" || b.State == fusebox.Closed && b.RampShare == 0 {
		return
	}
	state, cause := string(fusebox.Open), cmp.Or(b.OpenCause, b.Cause)
	c.Since, c.Error = cmp.Or(b.OpenSince, b.Since), cmp.Or(b.LastError, b.Error)
	switch {
	case b.State == fusebox.Closed:
		level, state, c.Error = Warn, "ramping up", ""
		cause = "its share of calls has grown to " + units.FormatRatio(float64(b.RampShare))
		if c.Kind == KindReplica {
			level = Note // that only weights the choice of a replica
		}
	case b.State == fusebox.HalfOpen:
		c.Next = []Step{{What: "trial calls decide whether it closes"}}
	case b.Until.After(j.Time):
		c.Next = []Step{{"next trial", b.Until}}
	default:
		c.Next = []Step{{What: "the next call is a trial"}}
	}
	if b.FailedTrials > 0 {
		cause = clauses(cause, count(int64(b.FailedTrials), "trial")+" failed since")
	}
	// Only a call can close it. Once lack of calls has ended its incident, nothing says that there is still trouble.
	if b.State != fusebox.Closed && j.Time.Sub(b.Since) > lately && !j.hasIncident(c.Name) {
		level = Note
		cause = "no call has come to show whether it works again"
		c.Since = time.Time{}
		c.Error = ""
	}
	if b.DryRun {
		level, state = Note, state+" (dry run)"
	}
	j.add(c, level, state, cause)
}

func (j *judge) pool(p *fusebox.PoolStatus) {
	name := cmp.Or(p.Guard, p.Name)
	if len(p.Replicas) == 0 {
		j.add(Condition{Kind: KindReplica, Name: name}, Bad, "no replicas", fmt.Sprintf("%q has no address to send calls to", p.Name))
	}
	j.culprits(name, p.Culprits, GuardNamed(j.Status, p.Guard))
	guard := GuardNamed(j.Status, p.Guard)
	for i := range p.Replicas {
		before, address := len(j.list), p.Replicas[i].Address
		j.partBreaker(Condition{Kind: KindReplica, Name: name, Key: address}, p.Replicas[i].Breaker, guard)
		j.withIncident(before, j.incident(fusebox.IncidentOfReplica, name, address))
	}
	if p.Guard == "" {
		j.withIncident(len(j.list), j.incident(fusebox.IncidentOfGuard, name, ""))
	}
}

func (j *judge) isReplica(guard, address string) bool {
	return slices.ContainsFunc(j.Pools, func(p fusebox.PoolStatus) bool {
		return p.Guard == guard && slices.ContainsFunc(p.Replicas, func(r fusebox.ReplicaStatus) bool { return r.Address == address })
	})
}

// CalmGuard describes a guard that has no condition of its own.
func CalmGuard(g *fusebox.GuardStatus, now time.Time) Condition {
	c := Condition{Level: Affected, Kind: kindOf(g), Name: g.Name}
	switch o := g.Recent.Outcomes; {
	case now.Sub(g.Recent.Until) > lately && g.InFlight == 0:
		c.Level, c.State = Idle, "idle"
	case o.Degraded > 0:
		c.State = "degraded"
	case o.Limited > 0:
		c.State = "limited"
	case o.Open+o.Full > 0:
		c.State = "recovering"
	case o.Failure+o.Timeout+o.Neutral > o.Success && o.Failure+o.Timeout > 1:
		c.State = "affected"
	case o.Success > 0:
		c.Level, c.State = Fine, "healthy"
	case o.Checked > 0:
		c.Level, c.State = Fine, "admitting"
	default:
		c.Level, c.State = Idle, "no results yet"
	}
	return c
}
