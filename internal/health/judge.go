package health

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/units"
	"github.com/fusebox/fusebox/internal/words"
)

type judge struct {
	*fusebox.Status
	where  string // what the reader calls this instance
	list   []Condition
	causes map[effect]*fusebox.Incident
}

// Judge lists the conditions of one instance, worst first. It is empty only if all is known to be well.
func Judge(s fusebox.Status) []Condition { return judgeAs(s, "this instance") }

func judgeAs(s fusebox.Status, where string) []Condition {
	j := judge{Status: &s, where: where, causes: causes(&s)}
	j.store()
	j.instance()
	for i := range s.Guards {
		j.guard(&s.Guards[i])
	}
	for i := range s.Pools {
		j.pool(&s.Pools[i])
	}
	for i := range s.Switches {
		j.featureSwitch(&s.Switches[i])
	}
	for i := range s.Limits {
		j.limit(&s.Limits[i])
	}
	for _, o := range slices.Concat(s.Overrides, s.KeyOverrides) {
		j.override(o)
	}
	for _, more := range s.UnlistedOverrides {
		c := Condition{Kind: About(fusebox.Override{Kind: more.Kind}), Name: more.Name, unlisted: int64(more.Count)}
		j.add(c, Held, "overridden", "for "+count(int64(more.Count), "more key")+" than are listed")
	}
	j.linkEffects()
	worstFirst(j.list)
	return j.list
}

// JudgeRest lists the conditions that are neither incidents nor overrides: those of switches, and of the instance.
func JudgeRest(s *fusebox.Status) []Condition {
	j := judge{Status: s, causes: causes(s)}
	j.instance()
	for i := range s.Switches {
		j.featureSwitch(&s.Switches[i])
	}
	j.linkEffects()
	return j.list
}

func (j *judge) add(c Condition, level Level, state, cause string) {
	c.Level, c.State, c.Cause = level, state, cause
	j.list = append(j.list, c)
}

func (j *judge) unruled(c Condition, calls int64) {
	cause := "the code uses this name and the rules lack it, so everything passes"
	j.add(c, Note, NoRules, cause+when(calls > 0, ": "+units.FormatCount(calls, "call")+" so far"))
}

func (j *judge) store() {
	if store := j.Store; store.State == fusebox.Down {
		j.add(Condition{Kind: KindStore, Name: store.Kind, Since: store.Since, Error: store.Error}, Bad, string(fusebox.Down),
			"an override can reach "+j.where+" only"+when(store.Kind == redis, ", and fleet limits follow on_store_error"))
	}
	j.withIncident(0, j.incident(fusebox.IncidentOfStore, j.Store.Kind, ""))
}

func (j *judge) instance() {
	unsaved := slices.IndexFunc(j.Limits, func(l fusebox.LimitStatus) bool { return l.KeepError != "" })
	if diskDown := j.Store.Kind == disk && j.Store.State == fusebox.Down; unsaved >= 0 && !diskDown {
		c := Condition{Kind: KindStore, Name: disk, Error: j.Limits[unsaved].KeepError}
		j.add(c, Warn, "failing", "counts are not being saved, so a restart would lose them")
	}
	if j.Rules.Error != "" {
		j.add(Condition{Kind: KindRules, Error: j.Rules.Error}, Warn, "refused", "the last good rules stay in force")
	}
	if j.Store.SharedName {
		j.add(Condition{Kind: KindFleet}, Warn, "shared name", "several instances have one name: give each its own with --instance")
	}
	for _, keys := range j.JWKS {
		j.add(Condition{Kind: KindJWKS, Key: keys.Section, Since: keys.Since, Error: keys.Error}, Warn, "failing",
			"the key set of "+keys.Section+".jwt cannot be read, so only the last keys read, if any, verify tokens")
	}
	if t := j.Tokens; t.Error != "" {
		j.add(Condition{Kind: KindTokens, Since: t.Since, Error: t.Error}, Warn, "refused",
			"the file of tokens was not reloaded, so "+count(int64(t.InForce), "token")+" from before may be used")
	}
	if w := j.Webhook; w.Error != "" {
		j.add(Condition{Kind: KindWebhook, Since: w.Since, Error: w.Error}, Warn, "failing", "notifications are not being delivered")
	}
	if j.DroppedEvents > 0 {
		j.add(Condition{Kind: KindJournal}, Note, "events lost", fmt.Sprintf("events were dropped (%d), so the journal or the log may have gaps", j.DroppedEvents))
	}
}

func (j *judge) limit(l *fusebox.LimitStatus) {
	before, in := len(j.list), j.incident(fusebox.IncidentOfLimit, l.Name, "")
	if in == nil {
		j.rejections(l, Note) // a limit that rejects few calls is doing its work
	} else if !quiet(in) {
		j.rejections(l, Warn)
	}
	j.withIncident(before, in)
}

func (j *judge) rejections(l *fusebox.LimitStatus, level Level) {
	c, r := Condition{Kind: KindLimit, Name: l.Name, Since: l.Recent.Since}, &l.Recent
	if l.NoRules {
		j.unruled(c, l.NoRulesCalls)
	}
	if r.Refused == 0 {
		return
	}
	calls := r.Admitted + r.Refused
	cause := words.Rejected(l.By, r.Key, r.KeyRefused, r.Refused, r.Cause)
	if l.DryRun {
		j.add(c, Note, "would reject", clauses("a dry run: it would have rejected "+words.OfTheLast(r.Refused, calls), cause))
		return
	}
	j.add(c, level, rejecting, clauses("it rejected "+words.OfTheLast(r.Refused, calls), cause))
}

// LimitNamed returns nil if s is nil or lacks the limit.
func LimitNamed(s *fusebox.Status, name string) *fusebox.LimitStatus {
	if s == nil {
		return nil
	}
	return named(s.Limits, name, func(l *fusebox.LimitStatus) string { return l.Name })
}

// OverrideOf returns the override of a whole rule that is in force on the instance, or nil.
func OverrideOf(s *fusebox.Status, kind fusebox.Kind, name string) *fusebox.Override {
	for i := range s.Overrides {
		if o := &s.Overrides[i]; o.Kind == kind && o.Name == name && !o.Elsewhere {
			return o
		}
	}
	return nil
}

// GuardNamed returns nil if s lacks the guard.
func GuardNamed(s *fusebox.Status, name string) *fusebox.GuardStatus {
	return named(s.Guards, name, func(g *fusebox.GuardStatus) string { return g.Name })
}

// HasRule reports whether s has a guard, a limit or a switch of this name.
func HasRule(s *fusebox.Status, name string) bool {
	return GuardNamed(s, name) != nil || LimitNamed(s, name) != nil || switchNamed(s, name) != nil
}

func switchNamed(s *fusebox.Status, name string) *fusebox.SwitchStatus {
	return named(s.Switches, name, func(w *fusebox.SwitchStatus) string { return w.Name })
}

func named[R any](sorted []R, name string, nameOf func(*R) string) *R {
	if i, ok := sort.Find(len(sorted), func(i int) int { return cmp.Compare(name, nameOf(&sorted[i])) }); ok {
		return &sorted[i]
	}
	return nil
}

func (j *judge) featureSwitch(s *fusebox.SwitchStatus) {
	c := Condition{Kind: KindSwitch, Name: s.Name, Since: s.Since}
	if s.NoRules {
		j.unruled(c, s.NoRulesCalls)
	} else if s.State == fusebox.Off && !s.Overridden {
		c.Next = steps(flip(s))
		j.add(c, Warn, string(fusebox.Off), s.Cause)
	}
}

func flip(s *fusebox.SwitchStatus) Step {
	if s.State == fusebox.Off {
		return Step{"turns on", s.Until}
	}
	return Step{"turns off", s.Until}
}

// About returns the kind of rule that an override names.
func About(o fusebox.Override) Kind {
	if o.Kind == fusebox.KindBreaker || o.Kind == fusebox.KindFault {
		return KindGuard
	}
	return Kind(o.Kind)
}

func (j *judge) override(o fusebox.Override) {
	if o.Elsewhere {
		return // the instances that it holds report it
	}
	c := Condition{Kind: About(o), Name: o.Name, Key: o.Key, Since: o.Since, Override: &o, Next: []Step{{"the override ends", o.Until}}}
	level, state, cause := Held, Effect(o), "override"+when(o.Local, " on "+j.where+" only")+Signature(o)
	switch o.Kind {
	case fusebox.KindBreaker:
		switch c.Part = partBreaker; {
		case o.Key != "" && j.isReplica(o.Name, o.Key):
			c.Kind = KindReplica
		case o.Key != "":
			c.Kind = KindKey
		case o.State == fusebox.Open:
			level = Bad
		}
	case fusebox.KindFault:
		c.Part, level, state, cause = partFault, Warn, "drill", clauses(Drill(o), cause)
	case fusebox.KindLimit:
		if l := LimitNamed(j.Status, o.Name); l != nil && l.DryRun {
			cause = clauses("a dry run, so it rejects nothing", cause)
		} else if o.Key == "" && o.Rate.N == 0 && !o.Rate.Unlimited {
			level = Bad
		}
	default:
		if o.State == fusebox.Off {
			level = Warn
		}
		if s := switchNamed(j.Status, o.Name); s != nil {
			c.Next = steps(c.Next[0], flip(s))
		}
	}
	if o.NoRules {
		level, state, cause = Warn, "covers nothing", clauses("it is "+state+", but the rules have no such "+string(About(o)), cause)
	}
	j.add(c, level, state, cause)
}

// Drill says what an override of [fusebox.KindFault] does.
func Drill(o fusebox.Override) string {
	attempts := units.FormatRatio(float64(o.Share)) + " of attempts "
	if o.Delay > 0 {
		return attempts + "start " + units.FormatDuration(o.Delay) + " late"
	}
	return attempts + "fail unsent"
}

// CalmLimit describes a limit that has no condition, given whether it has had calls lately.
func CalmLimit(l *fusebox.LimitStatus, busy bool) Condition {
	if busy {
		return Condition{Level: Fine, Kind: KindLimit, Name: l.Name, State: "within limit"}
	}
	return Condition{Level: Idle, Kind: KindLimit, Name: l.Name, State: "idle"}
}

// CalmSwitch describes a switch that has no condition.
func CalmSwitch(s *fusebox.SwitchStatus) Condition {
	return Condition{Level: Fine, Kind: KindSwitch, Name: s.Name, State: string(fusebox.On), Cause: s.Cause, Since: s.Since, Next: steps(flip(s))}
}

// rateSpan is how long ago calls may have ended and still count toward a rate.
const rateSpan = 10 * time.Second
