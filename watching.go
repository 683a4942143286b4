package fusebox

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/engine/pool"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/engine/switches"
	"github.com/fusebox/fusebox/internal/problem"
)

// This file has what calls tell their meters, how the recorder samples those, and whose trouble follows from whose.

// ruleRetryAfter is the Rule of a rejection by obey_retry_after.
const ruleRetryAfter = "obey_retry_after"

// wakeMeter follows the counting of a call, or of a bad one, so that the meter cannot fall asleep and miss it.
func (r *compiledGuard) wakeMeter(b *Box) {
	if r.meter.Wake() {
		b.incidents.wake(incidentSubject{kind: IncidentOfGuard, name: r.watchedAs()}, r)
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

// A scene is what one look needs of the state that Box.mu guards.
type scene struct {
	clock.Moment
	*snapshot
	upstreams upstreams
	pools     map[string][]*poolState // by the name that their guard is watched as
	store     StoreStatus
	// offBecause lists, for each switch that load has turned off, the guards that may have done it.
	offBecause map[string][]string
}

func (b *Box) scene(m clock.Moment) *scene {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := &scene{Moment: m, snapshot: b.snapshot.Load(), upstreams: b.upstreams, store: b.store.status}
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

// sampleAll takes a sample of each active subject. A guard's replicas are active along with it.
func (r *recorder) sampleAll(s *scene) {
	// A request ends at its upstream first. Reading its route first means that no effect is seen before its cause.
	for _, routes := range []bool{true, false} {
		for i := 0; i < len(r.active); i++ { //nolint:intrange // a guard adds its replicas to the list
			w := r.active[i]
			if routes != (w.kind == IncidentOfGuard && s.upstreams.calledBy[w.name] != nil) {
				continue
			}
			switch w.kind {
			case IncidentOfGuard:
				r.sampleGuard(w, s)
			case IncidentOfReplica:
				r.sampleReplica(w, s)
			case IncidentOfLimit:
				r.sampleLimit(w, s)
			default:
				r.sampleStore(w, s)
			}
		}
	}
}

func (r *compiledGuard) totals(now int64) incident.Totals {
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

// use gives the watch its subject's meter.
func (w *watch) use(meter *incident.Meter) {
	if w.meter != meter {
		w.meter = meter
		meter.Recall(w.usual)
	}
}

// sleep reports whether the subject's meter, if it has one that calls wake, has gone to sleep.
func (w *watch) sleep() bool {
	switch {
	case w.meter == nil:
		return true
	case w.kind == IncidentOfReplica:
		return !w.Latest.Needed
	}
	return w.meter.Sleep(func(before incident.Totals) bool {
		return w.guard != nil && (before.Waiting > 0 || before != w.guard.totals(w.Latest.At))
	})
}

func (r *recorder) sampleGuard(w *watch, s *scene) {
	w.guard = cmp.Or(s.guards[w.name], s.upstreams.bare[w.name], w.guard)
	g := w.guard
	if g == nil { // it was left open by an earlier process, with other rules
		r.observe(w, incident.Sample{At: s.Now}, s.Moment)
		return
	}
	w.use(&g.meter)
	w.describe = (*watch).describeGuard
	w.pools = s.pools[w.name]
	sample := g.meter.Sample(s.Now, func() incident.Totals { return g.totals(s.Now) })
	for i, k := range sample.Keys {
		sample.Keys[i].Value = g.shownLabel(k.Label, k.Value)
	}
	held := g.override.Load()
	if held != nil && held.State == Open && !w.Open() { // an operator's choice is no incident
		sample.Counts[incident.Open] = 0
	}
	if w.Record != nil || sample.First != 0 {
		w.breaker = g.wholeBreaker(w.pools, s.Moment)
		if b := &w.breaker; b.isOut() && (!b.Overridden || w.Open()) {
			sample.OutSince = s.FromWall(b.OpenSince)
		}
	}
	r.observe(w, sample, s.Moment)
	for _, p := range w.pools {
		for _, replica := range p.replicas.Replicas() {
			r.watchOf(incidentSubject{IncidentOfReplica, w.name, replica.Address})
		}
	}
}

// shownLabel returns a label's value as it may be shown.
func (r *compiledGuard) shownLabel(by, value string) string {
	shown := by == r.breakerBy && r.policy.Breaker.ShowKeys || by == r.bulkheadBy && r.policy.Bulkhead.ShowKeys
	for _, l := range r.limits {
		shown = shown || l.By == by && l.ShowKeys
	}
	return shownValue(by, shown, value)
}

// wholeBreaker is the guard's breaker as a Status shows it.
func (r *compiledGuard) wholeBreaker(pools []*poolState, m clock.Moment) BreakerStatus {
	guards := [1]GuardStatus{{Name: r.ref.name, Breaker: r.breakerStatus(m)}}
	for _, p := range pools {
		p.status(m).showInGuard(guards[:])
	}
	return guards[0].Breaker
}

func (b *BreakerStatus) isOut() bool { return (b.State == Open || b.State == HalfOpen) && !b.DryRun }

func (r *recorder) sampleReplica(w *watch, s *scene) {
	guard := r.watches[incidentSubject{kind: IncidentOfGuard, name: w.name}]
	w.at = nil
	for _, p := range s.pools[w.name] {
		all := p.replicas.Replicas()
		byAddress := func(r *pool.Replica, address string) int { return cmp.Compare(r.Address, address) }
		if i, found := slices.BinarySearchFunc(all, w.replica, byAddress); found {
			w.at = all[i]
			w.guard = p.rules()
		}
	}
	replica := w.at
	if replica == nil || guard == nil || guard.meter == nil { // it is gone, or not called since a restart
		w.describe = nil
		r.observe(w, incident.Sample{At: s.Now}, s.Moment)
		return
	}
	w.use(&replica.Meter)
	w.describe = (*watch).describeReplica
	sample := replica.Meter.Sample(s.Now, func() incident.Totals {
		t := incident.Totals{Succeeded: replica.Successes.Load(), Cancelled: replica.Neutrals.Load()}
		t.Returned = t.Succeeded + replica.Failures.Load()
		t.Waiting = max(replica.Calls.Load()-t.Returned-t.Cancelled, 0)
		return t
	})
	// Only the guard knows which calls wait for a slow client, or are streams.
	if !guard.meter.Stuck(s.Now) {
		sample.Hang = incident.Hang{}
	}
	sample.Needed = guard.active && guard.Latest.Total() > 0
	w.breaker = BreakerStatus{}
	if !replica.Breaker.IsClosed() && w.guard.keyOverride(w.replica) == nil {
		w.breaker = statusOf(replica.Breaker, nil, s.Moment)
		w.breaker.DryRun = w.guard.policy.Breaker != nil && w.guard.policy.Breaker.DryRun
	}
	if w.breaker.isOut() {
		sample.OutSince = s.FromWall(w.breaker.OpenSince)
	}
	r.observe(w, sample, s.Moment)
}

func (r *recorder) sampleLimit(w *watch, s *scene) {
	l := s.limits[w.name]
	w.limit = l
	if l == nil {
		w.describe = nil
		r.observe(w, incident.Sample{At: s.Now}, s.Moment)
		return
	}
	w.use(&l.Meter)
	w.describe = (*watch).describeLimit
	admitted, sinceWake := l.Admitted()
	sample := l.Meter.Sample(s.Now, func() incident.Totals { return incident.Totals{Succeeded: admitted} })
	// A limit is looked at only from its first rejection on, so when it admitted the calls before that is not known.
	// They count for two seconds at their mean rate, or for the burst that it must have admitted before it rejected any.
	if before := sample.Counts[incident.Succeeded] - sinceWake; before > 0 {
		asleep := time.Duration(s.Now - max(w.Latest.At, r.began))
		lately := max(int64(2*float64(before)/max(asleep.Seconds(), 2)), min(before, cmp.Or(l.Burst, l.Rate.N)))
		sample.Counts[incident.Succeeded] = sinceWake + lately
	}
	for i, k := range sample.Keys {
		sample.Keys[i].Value = problem.Clip(l.ShownKey(k.Value), longestKey)
	}
	r.observe(w, sample, s.Moment)
}

func (r *recorder) sampleStore(w *watch, s *scene) {
	w.describe = (*watch).describeStore
	w.storeError = s.store.Error
	sample := incident.Sample{At: s.Now}
	if s.store.State == Down && s.store.Kind == w.name {
		sample.OutSince = s.FromWall(s.store.Since)
		sample.Needed = true
	}
	r.observe(w, sample, s.Moment)
}

// attribute declares the trouble that is its own cause, and adds the rest to the incident that it follows from.
func (r *recorder) attribute(s *scene) {
	var routes []*watch
	for _, w := range r.active {
		w.cause = nil
		w.replicas = w.replicas[:0]
	}
	for _, w := range r.active {
		if w.kind != IncidentOfReplica {
			continue
		}
		if guard := r.watches[incidentSubject{kind: IncidentOfGuard, name: w.name}]; guard != nil {
			guard.replicas = append(guard.replicas, w)
			r.watchOf(guard.incidentSubject)
		}
	}
	for _, w := range r.active {
		switch {
		case w.kind == IncidentOfReplica:
		case w.kind == IncidentOfGuard && s.upstreams.calledBy[w.name] != nil:
			routes = append(routes, w)
		default:
			r.attributeAmongReplicas(w, s.Moment)
		}
	}
	for _, w := range routes {
		cause := r.firstOpen(s.upstreams.calledBy[w.name])
		if cause != nil && !w.Open() {
			w.follow(cause, "guard", w.name)
		}
		if w.Record != nil && !w.Open() && s.Now-w.Record.Start < int64(awaitCause) && r.anyInDoubt(s, w.name) {
			continue
		}
		r.attributeAmongReplicas(w, s.Moment)
	}
	r.attributeSwitches(s)
}

// awaitCause is how long trouble at a route waits for an upstream that is in doubt to be found its cause.
const awaitCause = 5 * time.Second

// anyInDoubt reports whether an upstream of the route has bad or late calls.
func (r *recorder) anyInDoubt(s *scene, route string) bool {
	return slices.ContainsFunc(s.upstreams.calledBy[route], func(name string) bool {
		w := r.watches[incidentSubject{kind: IncidentOfGuard, name: name}]
		return w != nil && w.active && (w.Suspect() || w.Latest.Hang.Since != 0)
	})
}

// firstOpen returns the watch whose incident accounts for the first of these guards that is in trouble, or nil.
func (r *recorder) firstOpen(guards []string) *watch {
	for _, name := range guards {
		w := r.watches[incidentSubject{kind: IncidentOfGuard, name: name}]
		switch {
		case w == nil || !w.active:
		case w.Open():
			return w
		case w.cause != nil:
			return w.cause
		}
	}
	return nil
}

// follow hands all that w suspects to the incident that it follows from.
func (w *watch) follow(cause *watch, kind, name string) {
	w.cause = cause
	if w.Record != nil {
		cause.open.noteEffect(kind, name)
	}
	s := w.Yield()
	if w.kind == IncidentOfReplica {
		return // its attempts are the guard's calls
	}
	if cause.kind == IncidentOfGuard && cause.guard != nil && len(cause.guard.labels) > 0 {
		s.Keys = nil // the cause has counted whose these calls were
	}
	cause.Record.Absorb(s)
}

// attributeAmongReplicas blames the replicas while at least half of them are well, and otherwise their guard.
func (r *recorder) attributeAmongReplicas(w *watch, m clock.Moment) {
	// The successes of the second in which trouble began may have come before it.
	var since int64
	if w.Record != nil {
		since = w.Record.Start + int64(lookEvery)
	}
	sick, well := 0, 0
	for _, replica := range w.replicas {
		if replica.Suspect() {
			sick++
		} else if replica.SucceededSince(since) {
			well++
		}
	}
	// A guard that rejects calls has trouble of its own, whatever its replicas do.
	mayBeConfined := sick > 0 && 2*sick <= len(w.replicas) && (w.Record == nil || w.Record.Counts.Rejected() == 0)
	confined := mayBeConfined && sick <= well
	undecided := mayBeConfined && m.Now < since+int64(lookEvery)
	if !confined && !undecided && !w.Open() && w.Troubled() {
		r.declare(w, m)
	}
	for _, replica := range w.replicas {
		switch {
		case replica.Open():
		case w.Open():
			replica.follow(w, "replica", replica.replica)
		case replica.Troubled() && (confined || w.Record == nil):
			r.declare(replica, m)
		}
	}
	if i := slices.IndexFunc(w.replicas, (*watch).Open); i >= 0 && (confined || undecided) && !w.Open() {
		w.follow(w.replicas[i], "guard", w.name)
	}
}

// attributeSwitches adds the switches that incidents have turned off, and the calls that those have degraded.
func (r *recorder) attributeSwitches(s *scene) {
	if s.offBecause == nil {
		return
	}
	for _, each := range s.ordered {
		if cause := r.firstOpen(s.offBecause[each.ref.name]); cause != nil {
			cause.open.noteEffect("switch", each.ref.name)
		}
	}
	for _, w := range r.active {
		degraded := w.Latest.Counts[incident.Degraded]
		if degraded == 0 {
			continue
		}
		if cause := r.firstOpen(s.offBecause[w.guard.policy.Switch]); cause != nil && cause != w {
			cause.Record.Absorb(incident.Sample{At: s.Now, Counts: incident.Counts{incident.Degraded: degraded}})
		}
	}
}
