package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/units"
)

const (
	// lately is how long after its last call a guard counts as busy. It spans the calls of a guard that has few.
	lately = time.Minute
	// A hang is certain from this many calls. Fewer may just be long ones.
	hangCalls = 3
)

// guard adds the conditions of a guard and of its keys.
func (j *judge) guard(g *fusebox.GuardStatus) {
	about := Condition{Kind: KindGuard, Name: g.Name}
	if g.NoRules {
		j.unruled(about)
		return
	}
	before := len(j.list)
	j.breaker(about, &g.Breaker, Bad)
	if len(j.list) > before && j.list[before].Level == Bad {
		c := &j.list[before]
		c.Since, c.Error = earliest(c.Since, g.Recent.FailingSince), cmp.Or(c.Error, g.Recent.LastError)
	} else {
		j.calls(about, g)
	}
	j.shedding(about, g)
	j.limited(about, g)
	for i := before; i < len(j.list) && OverrideOf(j.Status, fusebox.KindFault, g.Name) != nil; i++ {
		j.list[i].Cause = clauses("during a drill", j.list[i].Cause)
	}

	j.culprits(g.Name, g.Culprits, g)
	about.Kind = KindKey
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
	if b.DryRun {
		level, state = Note, state+" (dry run)"
	}
	j.add(c, level, state, cause)
}

// calls judges what became of the calls that ran.
func (j *judge) calls(c Condition, g *fusebox.GuardStatus) {
	r := &g.Recent
	waiting := max(r.Waiting-int64(g.Bulkhead.Queued), 0)
	hang := clauses(when(waiting > 0, when(r.PartialHang, "at least ")+count(waiting, "call")+" in flight"+when(r.PartialHang, " for over 5s")), when(r.Abandoned > 0, "callers gave up on "+count(r.Abandoned, "call")))
	// Failures from before a breaker closed again are over.
	failing := !r.FailingSince.IsZero() &&
		(g.Breaker.State != fusebox.Closed || g.Breaker.Overridden || r.LastFailure.IsZero() || !g.Breaker.Since.After(r.LastFailure))
	switch {
	case waiting+r.Abandoned >= hangCalls && !r.PartialHang:
		c.Since = r.HangSince
		j.add(c, Bad, "no response", "no call returns: "+hang)
	case failing:
		o := r.Outcomes
		failed, level, how := o.Failure+o.Timeout, Warn, " failed"
		c.Slight = failed < troubleCalls
		if failed > o.Success {
			level = Bad
		}
		if o.Failure == 0 {
			how = " timed out"
		}
		c.Since, c.Error = r.FailingSince, r.LastError
		j.add(c, level, "failing", clauses(ofTheLast(failed, failed+o.Success)+how, when(r.PartialHang, hang)))
	case waiting+r.Abandoned >= hangCalls:
		c.Since = r.HangSince
		j.add(c, Warn, "hanging", "some calls do not return: "+hang)
	case waiting > 0 && !r.PartialHang:
		c.Since = r.HangSince
		j.add(c, Unknown, "waiting", "no call has returned: "+hang)
	}
}

func (j *judge) shedding(c Condition, g *fusebox.GuardStatus) {
	r := &g.Recent
	if !g.Bulkhead.Shedding && (r.SheddingSince.IsZero() || j.Time.Sub(r.Until) > rateSpan) {
		return
	}
	cause := BulkheadUse(g.Bulkhead)
	if g.Bulkhead.State == fusebox.Limiting {
		cause = clauses(cause, g.Bulkhead.Evidence)
	}
	if n := r.Outcomes.Full; n > 0 {
		cause = clauses(cause, "it shed "+ofTheLast(n, Total(r.Outcomes)))
	}
	if len(g.MostShed) > 0 {
		cause = clauses(cause, "most in the last minutes from "+Caller(g.Bulkhead.By, g.MostShed[0].Key))
	}
	c.Part, c.Since = partBulkhead, r.SheddingSince
	if b := g.Bulkhead; b.Shedding || b.Max > 0 && b.InUse >= b.Max {
		j.add(c, Bad, "shedding", cause)
		return
	}
	c.Since, c.Slight = time.Time{}, true
	j.add(c, Note, "shed lately", cause)
}

// limited judges the calls that were limited by max_per_key or obey_retry_after, which no limit accounts for.
func (j *judge) limited(c Condition, g *fusebox.GuardStatus) {
	r := &g.Recent
	if r.LimitedSince.IsZero() || j.Time.Sub(r.Until) > lately {
		return
	}
	for name, n := range g.LimitedBy {
		if l := LimitNamed(j.Status, name); n > 0 && l != nil && !l.DryRun && l.Recent.Refused > 0 {
			return
		}
	}
	cause := "it limited " + ofTheLast(r.Outcomes.Limited, Total(r.Outcomes))
	byRules := int64(0)
	for _, n := range g.LimitedBy {
		byRules += n
	}
	switch {
	case len(g.MostLimited) > 0:
		cause = clauses(cause, "over max_per_key, most from "+Caller(g.Bulkhead.By, g.MostLimited[0].Key))
	case g.Outcomes.Limited > byRules || g.LimitedBy["obey_retry_after"] > 0:
		cause = clauses(cause, "the dependency asked for a pause with Retry-After")
	default:
		return
	}
	c.Since = r.LimitedSince
	j.add(c, rejectionLevel(r.Outcomes.Limited, Total(r.Outcomes)), rejecting, cause)
}

func (j *judge) pool(p *fusebox.PoolStatus) {
	name := cmp.Or(p.Guard, p.Name)
	if len(p.Replicas) == 0 {
		j.add(Condition{Kind: KindReplica, Name: name}, Bad, "no replicas", fmt.Sprintf("%q has no address to send calls to", p.Name))
	}
	j.culprits(name, p.Culprits, GuardNamed(j.Status, p.Guard))
	for i := range p.Replicas {
		j.partBreaker(Condition{Kind: KindReplica, Name: name, Key: p.Replicas[i].Address}, p.Replicas[i].Breaker, GuardNamed(j.Status, p.Guard))
	}
}

func (j *judge) isReplica(guard, address string) bool {
	return slices.ContainsFunc(j.Pools, func(p fusebox.PoolStatus) bool {
		return p.Guard == guard && slices.ContainsFunc(p.Replicas, func(r fusebox.ReplicaStatus) bool { return r.Address == address })
	})
}

// CalmGuard describes a guard that has no condition of its own.
func CalmGuard(g *fusebox.GuardStatus, now time.Time) Condition {
	c := Condition{Level: Affected, Kind: KindGuard, Name: g.Name}
	switch o := g.Recent.Outcomes; {
	case now.Sub(g.Recent.Until) > lately && g.InFlight == 0:
		c.Level, c.State = Idle, "idle"
	case o.Degraded > 0:
		c.State = "degraded"
	case o.Limited > 0:
		c.State = "limited"
	case o.Open+o.Full > 0:
		c.State = "recovering"
	case o.Success > 0:
		c.Level, c.State = Fine, "healthy"
	case o.Checked > 0:
		c.Level, c.State = Fine, "admitting"
	default:
		c.Level, c.State = Idle, "no results yet"
	}
	return c
}
