package fusebox

import (
	"cmp"
	"fmt"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/cpu"
	"github.com/fusebox/fusebox/internal/engine/schedule"
	"github.com/fusebox/fusebox/internal/engine/switches"
	"github.com/fusebox/fusebox/internal/engine/units"
)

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
	return switches.Position{}
}
