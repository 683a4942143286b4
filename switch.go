package fusebox

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/cpu"
	"github.com/fusebox/fusebox/internal/engine/schedule"
	"github.com/fusebox/fusebox/internal/engine/switches"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

// A Switch says whether a feature is available. It is a small value that is
// safe to copy and share, and it follows reloads. The zero Switch is on.
type Switch struct{ handle handle[compiledSwitch] }

// On reports whether the feature is available.
func (s Switch) On() bool {
	r := s.handle.rule()
	if r == nil {
		s.handle.countIfUnknown()
		return true
	}
	// Reading the clock is most of the cost, so it is skipped while no override or schedule can fall due.
	if s.handle.box.due.Load() != clock.Never {
		s.handle.box.now()
	}
	return !r.IsOff()
}

// Choose returns normal while the switch is on, and degraded while it is off.
// They may be any two values, such as functions, handlers or page sizes.
func Choose[T any](s Switch, normal, degraded T) T {
	if s.On() {
		return normal
	}
	return degraded
}

// A Plan says when a [Switch] is off. It is on unless something holds it off.
type Plan struct {
	// State is [On] by default; [Off] holds the switch off.
	State State `json:"state,omitempty"`
	// OffDuring lists planned spans of time.
	OffDuring []Span `json:"off_during,omitempty"`
	// Follows names switches. This one is off while any of them is.
	Follows []string `json:"follows,omitempty"`
	// OffWhen lists signs of trouble.
	OffWhen *Trouble `json:"off_when,omitempty"`
	// RestoreAfter is how long OffWhen must stay clear, 30s by default.
	RestoreAfter *time.Duration `json:"restore_after,omitempty"`
}

// A Span is a stretch of time, once or recurring. From is inside it and Until is not.
type Span struct {
	// From and Until are both dates ("2027-11-10 23:50") or both times of day
	// ("23:50"). Times of day may cross midnight.
	From  string `json:"from"`
	Until string `json:"until"`
	// Zone is an IANA name, UTC by default.
	Zone string `json:"zone,omitempty"`
	// Days names the days ("mon") on which times of day start, all by default.
	Days []string `json:"days,omitempty"`
}

// Trouble lists signs of load or failure. Any one of them turns a switch off.
type Trouble struct {
	// Open names guards whose breaker is open.
	Open []string `json:"open,omitempty"`
	// Shedding names guards whose bulkhead is rejecting calls.
	Shedding []string `json:"shedding,omitempty"`
	// CPUAbove is a share of the container's quota or CPU set, else of the machine.
	CPUAbove Ratio `json:"cpu_above,omitempty"`
}

const defaultRestoreAfter = 30 * time.Second

// withDefaults returns a copy that shares no memory with p.
func (p Plan) withDefaults() Plan {
	p.State = cmp.Or(p.State, On)
	p.Follows = slices.Clone(p.Follows)
	p.OffDuring = slices.Clone(p.OffDuring)
	for i, span := range p.OffDuring {
		p.OffDuring[i].Zone = cmp.Or(span.Zone, "UTC")
		p.OffDuring[i].Days = slices.Clone(span.Days)
	}
	p.RestoreAfter = copyOf(p.RestoreAfter)
	if t := p.OffWhen; t != nil {
		p.OffWhen = &Trouble{Open: slices.Clone(t.Open), Shedding: slices.Clone(t.Shedding), CPUAbove: t.CPUAbove}
		p.RestoreAfter = copyOr(p.RestoreAfter, defaultRestoreAfter)
	}
	return p
}

func (v *validator) plan(at problem.Path, p Plan) {
	oneOf(v, at, "state", p.State, On, Off)
	_, problems := schedule.Parse(schedule.Spans(p.OffDuring), at.To("off_during"))
	v.List = append(v.List, problems...)
	references(v, at.To("follows"), "switch", p.Follows, v.rules.Switches)
	v.duration(at, "restore_after", p.RestoreAfter)
	if t := p.OffWhen; t != nil {
		at = at.To("off_when")
		references(v, at.To("open"), "guard", t.Open, v.rules.Guards)
		references(v, at.To("shedding"), "guard", t.Shedding, v.rules.Guards)
		v.ratio(at, "cpu_above", t.CPUAbove)
		if len(t.Open)+len(t.Shedding) == 0 && t.CPUAbove == 0 {
			v.Addf(at, "needs one of open, shedding and cpu_above")
		}
	}
}

// cycles finds switches that follow themselves, however indirectly.
func (v *validator) cycles() {
	const (
		shown    = 10 // of the switches in a cycle
		finished = -1
	)
	var trail []string        // the switches being visited, each following the next
	depth := map[string]int{} // a switch's place on the trail, from 1
	var visit func(name string)
	visit = func(name string) {
		at := depth[name]
		if at == finished {
			return
		}
		if at > 0 {
			cycle := strings.Join(trail[at-1:min(len(trail), at+shown)], " → ")
			v.Addf(problem.Path{"switches", name, "follows"}, "leads in a cycle: %s → %s", cycle, name)
			return
		}
		trail = append(trail, name)
		depth[name] = len(trail)
		for _, leader := range v.rules.Switches[name].Follows {
			visit(leader)
		}
		trail = trail[:len(trail)-1]
		depth[name] = finished
	}
	for _, name := range slices.Sorted(maps.Keys(v.rules.Switches)) {
		visit(name)
	}
}

// switchState is what a switch keeps through reloads.
type switchState struct {
	switches.State
	ref      *ref[compiledSwitch]
	override *Override
	// plan is that of its latest rule, which it still goes by if the rule is removed.
	plan *switches.Plan
}

// A compiledSwitch is a Plan made ready for use.
type compiledSwitch struct {
	*switchState
	rule Plan
}

// addSwitch adds a switch to the snapshot, after those that it follows.
func (c *compiler) addSwitch(name string) {
	if c.switches[name] != nil {
		return
	}
	rule := c.rules.Switches[name]
	for _, leader := range rule.Follows {
		c.addSwitch(leader)
	}
	r := c.previous.switches[name]
	if r == nil || !reflect.DeepEqual(rule, r.rule) {
		r = c.compileSwitch(name, rule)
		c.box.states.usedSwitches.Add(r.switchState)
	}
	c.switches[name] = r
	c.ordered = append(c.ordered, r)
	if rule.OffWhen != nil {
		c.watchesLoad = true
		c.watchesCPU = c.watchesCPU || rule.OffWhen.CPUAbove > 0
	}
}

func (c *compiler) compileSwitch(name string, rule Plan) *compiledSwitch {
	state := c.box.states.switches.Get(name, c.now, func() *switchState {
		return &switchState{ref: newRef(name, switchesOf)}
	})
	spans, _ := schedule.Parse(schedule.Spans(rule.OffDuring), nil) // validated
	state.plan = &switches.Plan{Off: rule.State == Off, Schedule: spans, Follows: rule.Follows}
	return &compiledSwitch{switchState: state, rule: rule}
}

// retryAfter is when a rejected caller should come back.
func (s *switchState) retryAfter(now int64) time.Duration {
	if back := s.BackAt(); back != clock.Never && back > now {
		return time.Duration(back - now)
	}
	return defaultRestoreAfter
}

func (r *compiledSwitch) status() SwitchStatus {
	return SwitchStatus{
		Name: r.ref.name, State: switchStateOf(r.Off), Since: r.Since, Cause: r.Cause, Until: r.Until,
		Overridden: r.override != nil,
	}
}

func switchStateOf(off bool) State {
	if off {
		return Off
	}
	return On
}

// A switchUpdater moves switches as their plans, load and overrides say. Box.mu guards it.
type switchUpdater struct {
	box     *Box
	cpu     *cpu.Sustained // only while a rule needs it
	started atomic.Bool    // New has returned
}

func (u *switchUpdater) update(snap *snapshot) {
	u.watchCPU(snap.watchesCPU)
	m := u.box.clock.Moment()
	for _, r := range snap.ordered {
		position, ahead := u.positionOf(r, snap, m)
		if position.Off != r.Off {
			u.journalFlip(r, position)
		}
		r.Move(position, ahead, m)
	}
	for state := range u.box.states.usedSwitches.All() {
		if r := snap.switches[state.ref.name]; r == nil || r.switchState != state {
			state.gateRemoved(snap, m)
		}
	}
}

func (u *switchUpdater) watchCPU(needed bool) {
	if !needed {
		u.cpu = nil
		return
	}
	if u.cpu != nil {
		return
	}
	var err error
	u.cpu, err = cpu.NewSustained()
	if err != nil {
		const warning = "fusebox: cpu_above will never turn a switch off, since CPU use cannot be measured here"
		u.box.log.Warn(warning, "error", err)
	}
}

// positionOf returns where a switch should stand now, and when it will flip. Its plan and
// load can each turn it off, and an override beats both. Its leaders have been moved already.
func (u *switchUpdater) positionOf(
	r *compiledSwitch, snap *snapshot, m clock.Moment,
) (switches.Position, switches.Forecast) {
	position := r.plan.At(m.Wall, snap.switchPosition)
	if !position.Off || !r.Since.IsZero() {
		position.Since = time.Time{} // only a switch that starts out off has been so for longer
	}
	ahead := r.plan.Forecast(m.Wall, func(leader string) switches.Forecast { return snap.switches[leader].Forecast })

	if r.rule.OffWhen != nil && !r.plan.Off {
		byLoad := r.ByLoad(u.trouble(r.rule.OffWhen, snap, m.Now), *r.rule.RestoreAfter, m)
		position = position.And(byLoad)
		if byLoad.Off {
			ahead = ahead.OffUntil(m.Wall, byLoad.Until)
		}
	}

	o := r.override
	if o == nil {
		return position, ahead
	}
	position = switches.Position{Off: o.State == Off, Cause: o.describe(), Since: o.Since}
	if position.Off {
		return position, ahead.OffUntil(m.Wall, o.Until)
	}
	return position, ahead.OnUntil(o.Until)
}

// switchPosition returns where a switch stands. One that has no rule is on.
func (s *snapshot) switchPosition(name string) switches.Position {
	if r := s.switches[name]; r != nil {
		return r.Position
	}
	return switches.Position{}
}

// gateRemoved moves a switch whose rule is gone, for the pinned guards that still obey it. It goes by its
// override or else its last plan, but not by load, since the guards that it watched may be gone too.
func (s *switchState) gateRemoved(snap *snapshot, m clock.Moment) {
	position := s.plan.At(m.Wall, snap.switchPosition)
	if o := s.override; o != nil {
		position = switches.Position{Off: o.State == Off, Until: o.Until}
	}
	s.Gate(position, m)
}

func (u *switchUpdater) journalFlip(r *compiledSwitch, to switches.Position) {
	e := Event{
		Kind: KindSwitch, Name: r.ref.name, From: switchStateOf(r.Off), To: switchStateOf(to.Off),
		Cause: cmp.Or(to.Cause, "nothing holds it off any more"),
	}
	if to.CPU > 0 {
		e.Figures = []Figure{{Name: "cpu_above", Value: to.CPU, Threshold: float64(r.rule.OffWhen.CPUAbove)}}
	}
	// A restart finds the switch as it was, and should not journal that again.
	u.box.events.emit(e, u.started.Load())
}

// trouble returns the first sign of off_when that shows now.
func (u *switchUpdater) trouble(signs *Trouble, snap *snapshot, now int64) switches.Position {
	for _, name := range signs.Open {
		guard := snap.guards[name]
		held := guard.override.Load()
		switch {
		case held != nil && held.State == Open:
			cause := fmt.Sprintf("the breaker of %q was held open by an override", name)
			return switches.Position{Off: true, Cause: cause}
		case held == nil && (guard.refusing(now) || u.box.pools.refusing(guard, now)):
			return switches.Position{Off: true, Cause: fmt.Sprintf("the breaker of %q opened", name)}
		}
	}
	for _, name := range signs.Shedding {
		if snap.guards[name].shedding(now) {
			return switches.Position{Off: true, Cause: fmt.Sprintf("the bulkhead of %q shed calls", name)}
		}
	}
	if above := float64(signs.CPUAbove); above > 0 && u.cpu.Use() > above {
		use := u.cpu.Use()
		cause := fmt.Sprintf("CPU use reached %s (threshold %s)", units.FormatRatio(use), units.FormatRatio(above))
		return switches.Position{Off: true, Cause: cause, CPU: use}
	}
	for _, name := range signs.Open {
		if u.awaitsTrial(snap.guards[name]) {
			return switches.Position{Cause: fmt.Sprintf("no call has shown that %q has recovered", name)}
		}
	}
	return switches.Position{}
}

// awaitsTrial reports whether the guard's breaker, or that of every replica, has opened and has yet to close.
func (u *switchUpdater) awaitsTrial(guard *compiledGuard) bool {
	if guard.breaker == nil || guard.policy.Breaker.DryRun || guard.override.Load() != nil {
		return false
	}
	replicas := u.box.pools.breakersOf(guard.ref.name)
	if len(replicas) == 0 {
		return !guard.breaker.IsClosed()
	}
	return !slices.ContainsFunc(replicas, (*breaker.Breaker).IsClosed)
}
