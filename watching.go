package fusebox

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/engine/pool"
	"github.com/fusebox/fusebox/internal/engine/recorder"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/engine/switches"
	"github.com/fusebox/fusebox/internal/words"
)

// This file has the Box's side of the incident recorder: what calls tell their meters, and what the recorder sees.

// ruleRetryAfter is the Rule of a rejection by obey_retry_after.
const ruleRetryAfter = "obey_retry_after"

// watch has the recorder look at a subject. A guard or a limiter that stands alone has nobody to read its record.
func (b *Box) watch(kind recorder.Kind, name string, guard recorder.Guard) {
	if !b.alone && b.life.Err() == nil {
		b.incidents.Wake(recorder.Subject{Kind: kind, Name: name}, guard)
	}
}

// wakeMeter follows the counting of a call, or of a bad one, so that the meter cannot fall asleep and miss it.
func (r *compiledGuard) wakeMeter(b *Box) {
	if r.meter.Wake() {
		b.watch(recorder.OfGuard, r.watchedAs(), watchedGuard{r})
	}
}

// watchedAs is the guard's name, or that of a pool without a guard.
func (r *compiledGuard) watchedAs() string {
	if r.ref.name == "" && r.pool != nil {
		return r.pool.name
	}
	return r.ref.name
}

// noteEnd tells the meter of a call that has been counted, unless it was a quick success.
func (c *call) noteEnd(last *attempt, outcome stats.Outcome) {
	r := c.rules
	overdue := false
	if last.awaited() && r.meter.Marked(c.began) {
		overdue = r.meter.Leave(c.began, last.latency, outcome == stats.Succeeded)
	}
	bad, isBad := r.badOutcome(outcome, last, overdue)
	if isBad {
		r.meter.Bad(bad, c.began, last.endedAt())
	}
	// A call that an inner guard rejected is that guard's trouble, but only this guard may know whose it was.
	affected := isBad && bad != incident.Slow || outcome == stats.Neutral && rejectedAsUnwell(last.err)
	if affected && len(r.labels) > 0 {
		by := cmp.Or(r.breakerBy, r.bulkheadBy, r.labels[0])
		r.meter.Blame(by, c.labels.Get(by))
	}
	if isBad {
		r.wakeMeter(c.box)
	}
}

func rejectedAsUnwell(err error) bool { return errors.Is(err, ErrOpen) || errors.Is(err, ErrFull) }

// noteLongLived tells the meter that a call waits no more: it is a stream or a connection, and has been parked.
func (c *call) noteLongLived(a *attempt, now int64) {
	if c.rules.meter.Marked(c.began) {
		c.rules.meter.Leave(c.began, time.Duration(now-a.began)-a.paused, true)
	}
}

// noteGivenUp tells the meter that nobody waits for a call any more. Its latency says nothing.
func (c *call) noteGivenUp(a *attempt) {
	if a.awaited() && c.rules.meter.Marked(c.began) {
		c.rules.meter.Leave(c.began, 0, false)
	}
}

// awaited reports whether the meter still takes the attempt's call to be waiting for the dependency.
func (a *attempt) awaited() bool { return !a.longLived() && !a.unreported }

func (a *attempt) endedAt() int64 { return a.began + int64(max(a.latency, 0)+a.paused) }

// badOutcome says what an outcome is to an incident, if it is a bad one.
func (r *compiledGuard) badOutcome(outcome stats.Outcome, a *attempt, overdue bool) (incident.Outcome, bool) {
	switch outcome {
	case stats.Succeeded:
		return incident.Slow, overdue || r.tooSlow(a.latency)
	case stats.Failed:
		return incident.Failed, true
	case stats.TimedOut:
		return incident.TimedOut, true
	case stats.Cancelled:
		return incident.Abandoned, overdue
	case stats.Open:
		return incident.Open, true
	case stats.Full:
		return incident.Full, true
	case stats.Limited: // a limit that has a name has incidents of its own
		rejection, ok := a.err.(*Rejection) //nolint:errorlint // the guard has just made it
		return incident.Limited, ok && (rejection.Rule == ruleMaxPerKey || rejection.Rule == ruleRetryAfter)
	default:
		return 0, false
	}
}

func (r *compiledGuard) tooSlow(latency time.Duration) bool {
	return r.breakerConfig.SlowAfter > 0 && latency > r.breakerConfig.SlowAfter
}

// noteAtReplica tells the replica's meter of an attempt that has been judged.
func (a *attempt) noteAtReplica(c *call) {
	replica := a.replica
	switch a.outcome {
	case stats.Succeeded:
		replica.Successes.Add(1)
	case stats.Failed, stats.TimedOut:
		replica.LastError.Store(new(a.err))
	default:
		replica.Neutrals.Add(1)
	}
	overdue := replica.Meter.Marked(a.began) && replica.Meter.Leave(a.began, a.latency, a.outcome == stats.Succeeded)
	if bad, isBad := c.rules.badOutcome(a.outcome, a, overdue); isBad {
		replica.Meter.Bad(bad, a.began, a.endedAt())
	}
}

// noteCheck tells the meter of a call that was only asked about.
func (r *compiledGuard) noteCheck(b *Box, outcome stats.Outcome, now int64) {
	a := attempt{began: now}
	if bad, isBad := r.badOutcome(outcome, &a, false); isBad {
		r.meter.Bad(bad, now, now)
	}
	r.wakeMeter(b)
}

// setOverrides gives the guard the overrides of its breaker and of its drill, which may be nil. The recorder
// sees calls only afterwards, and must then still know that an operator caused their trouble.
func (s *guardState) setOverrides(breaker, drill *Override, now func() int64) {
	holdsOpen := func(o *Override) bool { return o != nil && o.State == Open }
	if holdsOpen(breaker) {
		s.heldOpenUntil.Store(math.MaxInt64)
	}
	if drill != nil {
		s.drillUntil.Store(math.MaxInt64)
	}
	if before := s.override.Swap(breaker); holdsOpen(before) && !holdsOpen(breaker) {
		s.heldOpenUntil.Store(now())
	}
	if before := s.fault.Swap(drill); before != nil && drill == nil {
		s.drillUntil.Store(now() + int64(before.Delay))
	}
}

// noteAction tells the recorder of the events that are an operator's doing.
func (b *Box) noteAction(e Event) {
	const mostChanges = 20
	if e.Kind != KindOverride && e.Kind != KindReload && e.Kind != KindLimit {
		return
	}
	text := e.Cause
	for _, c := range e.Changes[:min(len(e.Changes), mostChanges)] {
		text += "; " + c.String()
	}
	b.incidents.NoteAction(recorder.Action{Time: e.Time, Kind: string(e.Kind), Name: e.Name, Text: text})
}

func (b *Box) newRecorder(host string) *recorder.Recorder {
	return recorder.New(recorder.Box{
		Clock: &b.clock, Instance: b.events.instance, Host: host, Store: b.store.backend, Scene: b.scene,
		FormatRate: func(rate admission.Rate) string { return Rate(rate).String() },
	})
}

// A scene is a [recorder.Scene]. It has a copy of what one look needs of the state that Box.mu guards.
type scene struct {
	clock.Moment
	*snapshot
	upstreams  upstreams
	probes     *probes
	pools      map[string][]*poolState // by the name that their guard is watched as
	store      StoreStatus
	offBecause map[string][]string
}

func (b *Box) scene(m clock.Moment) recorder.Scene {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &scene{Moment: m, snapshot: b.snapshot.Load(), upstreams: b.upstreams, probes: &b.probes, store: b.store.status}
	for _, p := range b.pools {
		if s.pools == nil {
			s.pools = map[string][]*poolState{}
		}
		name := cmp.Or(p.guard, p.name)
		s.pools[name] = append(s.pools[name], p)
	}
	noLeader := func(string) switches.Position { return switches.Position{} }
	for _, r := range s.ordered {
		if !r.Off || r.override != nil || r.plan.At(m.Wall, noLeader).Off {
			continue
		}
		var guards []string
		if signs := r.rule.OffWhen; signs != nil {
			guards = slices.Concat(signs.Open, signs.Shedding)
		}
		for _, leader := range r.rule.Follows {
			guards = append(guards, s.offBecause[leader]...)
		}
		if s.offBecause == nil {
			s.offBecause = map[string][]string{}
		}
		s.offBecause[r.ref.name] = guards
	}
	return s
}

func (s *scene) Upstreams(route string) []string { return s.upstreams.calledBy[route] }
func (s *scene) OffBecause() map[string][]string { return s.offBecause }

func (s *scene) Guard(name string) recorder.Guard {
	if r := cmp.Or(s.guards[name], s.upstreams.bare[name]); r != nil {
		return watchedGuard{r}
	}
	return nil
}

func (s *scene) Limit(name string) *admission.Limit {
	if r := s.limits[name]; r != nil {
		return r.Limit
	}
	return nil
}

func (s *scene) Store() recorder.Store {
	store := recorder.Store{Kind: s.store.Kind, Error: s.store.Error}
	if s.store.State == Down {
		store.DownSince = s.FromWall(s.store.Since)
	}
	return store
}

func (s *scene) Breaker(name string, g recorder.Guard) recorder.Breaker {
	r := g.(watchedGuard).compiledGuard //nolint:forcetypeassert // the recorder is given no other
	guards := [1]GuardStatus{{Name: r.ref.name, Breaker: r.breakerStatus(s.Moment)}}
	for _, p := range s.pools[name] {
		p.status(s.Moment).showInGuard(guards[:])
	}
	b := s.breakerOf(guards[0].Breaker)
	b.Probed = b.OpenSince != 0 && !b.Overridden && s.isProbed(name)
	return b
}

func (s *scene) isProbed(guard string) bool {
	hasCheck := func(p *poolState) bool { return p.check.Load() != nil }
	return s.probes.guardCheck(guard) != nil || slices.ContainsFunc(s.pools[guard], hasCheck)
}

func (s *scene) breakerOf(b BreakerStatus) recorder.Breaker {
	switch {
	case b.DryRun || b.State == "" || b.State == Closed && b.Overridden:
		return recorder.Breaker{}
	case b.State == Closed:
		return recorder.Breaker{ClosedAt: s.FromWall(b.Since), RampShare: float64(b.RampShare)}
	}
	return recorder.Breaker{
		OpenSince: s.FromWall(b.OpenSince), Overridden: b.Overridden,
		Cause: b.OpenCause, Error: b.LastError, FailedTrials: b.FailedTrials,
	}
}

func (s *scene) Replicas(guard string) (all []*pool.Replica) {
	for _, p := range s.pools[guard] {
		all = append(all, p.replicas.Replicas()...)
	}
	return all
}

func (s *scene) Replica(guard, address string) (*pool.Replica, recorder.Breaker) {
	byAddress := func(r *pool.Replica, address string) int { return cmp.Compare(r.Address, address) }
	for _, p := range s.pools[guard] {
		all := p.replicas.Replicas()
		i, found := slices.BinarySearchFunc(all, address, byAddress)
		if !found {
			continue
		}
		replica, rules := all[i], p.rules()
		dryRun := rules.policy.Breaker != nil && rules.policy.Breaker.DryRun
		if replica.Breaker.IsClosed() || dryRun || rules.keyOverride(address) != nil {
			return replica, recorder.Breaker{}
		}
		b := s.breakerOf(statusOf(replica.Breaker, nil, s.Moment))
		b.Probed = p.check.Load() != nil
		return replica, b
	}
	return nil, recorder.Breaker{}
}

// A watchedGuard is a [recorder.Guard].
type watchedGuard struct{ *compiledGuard }

func (r watchedGuard) Meter() *incident.Meter      { return &r.meter }
func (r watchedGuard) LastFailure() (int64, error) { return r.stats.LastFailure() }

func (r watchedGuard) Totals(now int64) incident.Totals {
	n, inFlight := r.stats.Calls()
	t := incident.Totals{
		Succeeded: n[stats.Succeeded] + n[stats.Checked], Cancelled: n[stats.Cancelled], Degraded: n[stats.Degraded],
		TimedOut: n[stats.TimedOut], Waiting: max(inFlight-r.stats.Parked.Load(), 0),
	}
	t.Returned = t.Succeeded + n[stats.Failed] + n[stats.TimedOut]
	if t.Waiting > 0 && r.bulkhead != nil {
		t.Waiting = max(t.Waiting-int64(r.bulkhead.Snapshot(now).Queued+r.bulkhead.Caps.Waiting()), 0)
	}
	return t
}

func (r watchedGuard) ShownLabel(by, value string) string {
	shown := by == r.breakerBy && r.policy.Breaker.ShowKeys || by == r.bulkheadBy && r.policy.Bulkhead.ShowKeys
	for _, l := range r.limits {
		shown = shown || l.By == by && l.ShowKeys
	}
	return shownValue(by, shown, value)
}

func (r watchedGuard) Traits() recorder.Traits {
	countsFailures := func(l *admission.Limit) bool { return slices.Contains(l.ChargeOn, "failure") }
	return recorder.Traits{
		Upstream: r.bare, Keyed: len(r.labels) > 0, Switch: r.policy.Switch,
		HeldOpenUntil: r.heldOpenUntil.Load(), DrillUntil: r.drillUntil.Load(),
		ExpectsFailures: r.breaker == nil && slices.ContainsFunc(r.limits, countsFailures),
	}
}

func (r watchedGuard) Line(m clock.Moment) string {
	s := r.waitingRoomStatus(m)
	return words.When(s.Waiting > 0, "its waiting room has "+s.String())
}

func (r watchedGuard) Bulkhead(now int64) recorder.Bulkhead {
	var s GuardStatus
	r.describeBulkhead(&s, now)
	b := s.Bulkhead
	first := func(keys []KeyCount) string {
		if len(keys) == 0 {
			return ""
		}
		return words.Caller(b.By, keys[0].Key)
	}
	return recorder.Bulkhead{
		Use: b.String(), Evidence: words.When(b.State == Limiting, b.Evidence),
		Full:     b.Shedding || b.Max > 0 && b.InUse >= b.Max,
		MostShed: first(s.MostShed), MostLimited: first(s.MostLimited),
	}
}
