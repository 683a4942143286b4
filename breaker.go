package fusebox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/keyed"
	"github.com/fusebox/fusebox/internal/engine/pool"
	"github.com/fusebox/fusebox/internal/engine/receipt"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

// A Breaker stops calls to a dependency that fails or turns slow.
type Breaker struct {
	// Window is the span of time that is judged, 10s by default. WindowCalls
	// judges the last so many calls instead.
	Window      time.Duration `json:"window,omitempty"`
	WindowCalls int           `json:"window_calls,omitempty"`
	// MinCalls is how many calls the window needs before a ratio is judged:
	// 20 by default, or WindowCalls if that is fewer. Unless it, WindowCalls, Failures or Consecutive
	// is set, the breaker also opens when five or more calls in a row have failed over a whole Window.
	MinCalls int `json:"min_calls,omitempty"`
	// FailureRatio opens the breaker at or above it. It is 50% by default,
	// unless Failures or Consecutive is set.
	FailureRatio Ratio `json:"failure_ratio,omitempty"`
	// Failures opens it at this many in the window, Consecutive at this many in a row.
	Failures    int `json:"failures,omitempty"`
	Consecutive int `json:"consecutive,omitempty"`
	// SlowRatio, 50% by default, opens it when that share of calls succeed
	// but take longer than SlowAfter.
	SlowAfter time.Duration `json:"slow_after,omitempty"`
	SlowRatio Ratio         `json:"slow_ratio,omitempty"`
	// OpenFor is the wait before a trial, 5s by default. It doubles after each
	// failed trial up to MaxOpenFor, which by default allows no growth.
	OpenFor    time.Duration `json:"open_for,omitempty"`
	MaxOpenFor time.Duration `json:"max_open_for,omitempty"`
	// Trials is how many calls must succeed while half-open, 1 by default.
	Trials int `json:"trials,omitempty"`
	// TrialTimeout fails a trial that is still out: by default the guard's
	// timeout, else 30s.
	TrialTimeout time.Duration `json:"trial_timeout,omitempty"`
	// ProbeEvery is how often the probe of [Guard.SetProbe] runs while the
	// breaker is not closed, 1s by default.
	ProbeEvery time.Duration `json:"probe_every,omitempty"`
	// DryRun tracks and reports, but lets every call through.
	DryRun bool `json:"dry_run,omitempty"`
	// By names a label. Each value has a breaker of its own, and calls without the label share one.
	By string `json:"by,omitempty"`
	// ShowKeys declares that the values of By are not secrets, as [Limit.ShowKeys] does.
	ShowKeys bool `json:"show_keys,omitempty"`
	// MaxKeys bounds the values that have a breaker, 10,000 by default. Healthy ones are forgotten first.
	MaxKeys int `json:"max_keys,omitempty"`
	// RampUp is the time, after it closes, over which the share of calls that
	// it admits grows from a tenth to all. Higher priorities are admitted first.
	RampUp time.Duration `json:"ramp_up,omitempty"`
}

const (
	defaultBreakerKeys  = 10_000
	defaultWindow       = 10 * time.Second
	defaultRatio        = 0.5
	defaultOpenFor      = 5 * time.Second
	defaultTrials       = 1
	defaultTrialTimeout = 30 * time.Second
	defaultProbeEvery   = time.Second
)

func (b Breaker) withDefaults(timeout time.Duration) Breaker {
	if b.WindowCalls == 0 {
		b.Window = cmp.Or(b.Window, defaultWindow)
	}
	if b.MinCalls == 0 && 0 < b.WindowCalls && b.WindowCalls < breaker.DefaultMinCalls {
		b.MinCalls = b.WindowCalls // or the window could never be judged
	}
	// Otherwise MinCalls stays zero, since to set it would turn the rule for low traffic off.
	if b.WindowCalls > 0 || b.Failures > 0 || b.Consecutive > 0 {
		b.MinCalls = cmp.Or(b.MinCalls, breaker.DefaultMinCalls)
	}
	if b.Failures == 0 && b.Consecutive == 0 {
		b.FailureRatio = cmp.Or(b.FailureRatio, defaultRatio)
	}
	if b.SlowAfter > 0 {
		b.SlowRatio = cmp.Or(b.SlowRatio, defaultRatio)
	}
	b.OpenFor = cmp.Or(b.OpenFor, defaultOpenFor)
	b.MaxOpenFor = cmp.Or(b.MaxOpenFor, b.OpenFor)
	b.Trials = cmp.Or(b.Trials, defaultTrials)
	b.TrialTimeout = cmp.Or(b.TrialTimeout, timeout, defaultTrialTimeout)
	if b.By != "" {
		b.MaxKeys = cmp.Or(b.MaxKeys, defaultBreakerKeys)
	}
	b.ProbeEvery = cmp.Or(b.ProbeEvery, defaultProbeEvery)
	return b
}

func (v *validator) breaker(at problem.Path, b *Breaker) {
	v.duration(at, "window", &b.Window)
	v.count(at, "window_calls", int64(b.WindowCalls), maxWindowCalls)
	v.count(at, "min_calls", int64(b.MinCalls), maxWhole)
	v.ratio(at, "failure_ratio", b.FailureRatio)
	v.count(at, "failures", int64(b.Failures), maxWhole)
	v.count(at, "consecutive", int64(b.Consecutive), maxWhole)
	v.duration(at, "slow_after", &b.SlowAfter)
	v.ratio(at, "slow_ratio", b.SlowRatio)
	v.duration(at, "open_for", &b.OpenFor)
	v.duration(at, "max_open_for", &b.MaxOpenFor)
	v.count(at, "trials", int64(b.Trials), maxWindowCalls)
	v.duration(at, "trial_timeout", &b.TrialTimeout)
	v.duration(at, "probe_every", &b.ProbeEvery)
	v.duration(at, "ramp_up", &b.RampUp)
	v.label(at.To("by"), b.By)
	v.showKeys(at, b.ShowKeys, b.By)
	v.count(at, "max_keys", int64(b.MaxKeys), maxWhole)
	if b.MaxKeys != 0 && b.By == "" {
		v.Addf(at.To("max_keys"), "needs by, which says what the keys are")
	}
	if b.Window != 0 && b.WindowCalls != 0 {
		v.Addf(at.To("window_calls"), "a breaker has either window or window_calls: remove one")
	}
	if b.SlowRatio != 0 && b.SlowAfter == 0 {
		v.Addf(at.To("slow_ratio"), "needs slow_after, which says what is slow")
	}
	if openFor := cmp.Or(b.OpenFor, defaultOpenFor); 0 < b.MaxOpenFor && b.MaxOpenFor < openFor {
		v.Addf(at.To("max_open_for"), "is less than open_for, which is %s", units.FormatDuration(openFor))
	}
}

// breakerState is a guard's breakers: that of calls without a key, and those of keys.
type breakerState struct {
	shared *breaker.Breaker
	keys   *breakerKeys
}

// guardBreaker is the breaker of a compiled guard. It is zero without one.
type guardBreaker struct {
	breaker       *breaker.Breaker
	breakerConfig breaker.Config
	breakerBy     string
	breakerKeys   *breakerKeys
}

func breakerConfigOf(rule *Breaker) breaker.Config {
	return breaker.Config{
		Window: rule.Window, WindowCalls: rule.WindowCalls,
		MinCalls: cmp.Or(rule.MinCalls, breaker.DefaultMinCalls), LowTraffic: rule.MinCalls == 0,
		FailureRatio: float64(rule.FailureRatio), Failures: rule.Failures, Consecutive: rule.Consecutive,
		SlowAfter: rule.SlowAfter, SlowRatio: float64(rule.SlowRatio),
		OpenFor: rule.OpenFor, MaxOpenFor: rule.MaxOpenFor, Trials: rule.Trials, TrialTimeout: rule.TrialTimeout,
		RampUp: rule.RampUp,
	}
}

// addBreaker gives r its breakers, which keep their state if the guard had them before the reload.
func (c *compiler) addBreaker(r *compiledGuard) {
	box, name, rule := c.box, r.ref.name, r.policy.Breaker
	config := breakerConfigOf(rule)
	state := box.states.breakers.Get(name, c.now, func() *breakerState {
		changed := func(t breaker.Transition) { onTransition(box, transitionEvent(box, name, t)) }
		return &breakerState{shared: breaker.New(config, c.now, changed)}
	})
	state.shared.Configure(config, c.now)
	r.guardBreaker = guardBreaker{breaker: state.shared, breakerConfig: config, breakerBy: rule.By}
	if rule.By == "" {
		return
	}
	if state.keys == nil || state.keys.by != rule.By || state.keys.show != rule.ShowKeys {
		state.keys = newBreakerKeys(rule.By, &box.clock)
		state.keys.show = rule.ShowKeys
	}
	state.keys.configure(config, rule.MaxKeys, c.now)
	r.breakerKeys = state.keys
	r.needLabel(rule.By)
}

func transitionEvent(b *Box, name string, t breaker.Transition) Event {
	e := Event{
		Time: b.clock.Moment().ToWall(t.At), Kind: KindBreaker, Name: name,
		From: stateOf(t.From), To: stateOf(t.To), Cause: t.Explain(), Error: sampleOf(t.Sample),
	}
	if t.Culprit != "" {
		e.Key = t.Culprit
		e.Cause = "only for " + t.Culprit + ": " + e.Cause
	}
	if t.Threshold > 0 {
		e.Figures = []Figure{{string(t.Cause), t.Value, t.Threshold}}
	}
	if t.Cause == breaker.FailureRatio || t.Cause == breaker.SlowRatio {
		e.Figures = append(e.Figures, Figure{"min_calls", float64(t.Calls), float64(t.Config.MinCalls)})
	}
	return e
}

// onTransition runs under the breaker's lock, which keeps its events in order.
func onTransition(b *Box, e Event) {
	snap := b.snapshot.Load()
	if rule := snap.rules.Guards[e.Name].Breaker; rule != nil && rule.DryRun {
		e.Cause = "dry run: " + e.Cause
	}
	b.events.emit(e, true)
	if e.To == Open {
		b.probes.plan(probedGuard(e.Name))
		if snap.watchesLoad {
			b.timer.Reset(0) // a switch may follow this breaker
		}
	}
}

func stateOf(s breaker.State) State { return [...]State{Closed, Open, HalfOpen}[s] }

// State returns the state of the breaker that a call would meet now: that of the guard's key, if the breaker has
// a By. It is [Closed] without a breaker and in a dry run, unless an override says otherwise.
//
// An open breaker is [HalfOpen] once its wait is over, so code that makes no calls while it is [Open] lets it recover.
func (g Guard) State() State {
	r, now := g.handle.ruleNow()
	if r == nil {
		return Closed
	}
	key := g.labels.Get(r.breakerBy)
	if o := r.overrideFor(key); o != nil {
		return o.State
	}
	b := r.enforcingBreaker(key)
	if b == nil || b.IsClosed() {
		return Closed
	}
	snap := b.Snapshot(now)
	if snap.Last.To == breaker.Open && !snap.Refusing {
		return HalfOpen
	}
	return stateOf(snap.Last.To)
}

// enforcingBreaker returns the breaker that may reject a key's calls, or nil if there is none.
func (r *compiledGuard) enforcingBreaker(key string) *breaker.Breaker {
	switch {
	case r.breaker == nil || r.policy.Breaker.DryRun:
		return nil
	case key != "":
		return r.breakerKeys.breaker(key)
	case r.pool != nil:
		return nil // the replicas' breakers take its place
	}
	return r.breaker
}

// overrideFor returns the override of a key's breaker, or else that of the guard's.
func (s *guardState) overrideFor(key string) *Override {
	return cmp.Or(s.keyOverride(key), s.override.Load())
}

func (s *guardState) keyOverride(key string) *Override {
	if byKey := s.keyOverrides.Load(); byKey != nil && key != "" {
		return (*byKey)[fingerprint.Of(key)]
	}
	return nil
}

// breakerStatus is of the breaker of calls without a key.
func (r *compiledGuard) breakerStatus(m clock.Moment) BreakerStatus {
	s := statusOf(r.breaker, r.override.Load(), m)
	if r.breaker != nil && !s.Overridden {
		s.DryRun = r.policy.Breaker.DryRun
		s.WouldRefuse = r.stats.WouldRefuse.Load()
	}
	return s
}

// statusOf describes a breaker under an override. Either may be nil.
func statusOf(b *breaker.Breaker, o *Override, m clock.Moment) BreakerStatus {
	if o != nil {
		s := BreakerStatus{State: o.State, Since: o.Since, Until: o.Until, Cause: o.describe(), Overridden: true}
		if o.State == Open {
			s.OpenSince = s.Since
			s.OpenCause = s.Cause
		}
		return s
	}
	if b == nil {
		return BreakerStatus{}
	}
	snap := b.Snapshot(m.Now)
	s := BreakerStatus{
		State: stateOf(snap.Last.To), Since: m.ToWall(snap.Last.At),
		Cause: snap.Last.Explain(), Error: sampleOf(snap.Last.Sample),
		Calls: snap.Calls, Failures: snap.Failures, Slow: snap.Slow,
	}
	if s.State == Closed {
		if snap.Share < 1 {
			s.RampShare = Ratio(snap.Share)
		}
		return s
	}
	if s.State == Open {
		s.Until = m.ToWall(snap.Until)
	}
	s.OpenSince = m.ToWall(snap.Opened.At)
	s.OpenCause = snap.Opened.Reason()
	s.FailedTrials = snap.FailedTrials
	s.LastError = sampleOf(snap.Failure)
	return s
}

// refusing reports whether the breaker itself would reject a call. An open one whose
// wait is over would not, so a switch that keeps calls from it still comes back.
// Nor does one count that may be open only because of one client or path.
func (r *compiledGuard) refusing(now int64) bool {
	return r.breaker != nil && !r.policy.Breaker.DryRun && r.breaker.Refusing(now) && !r.breaker.InDoubt(now)
}

// retryRamp is the RetryAfter of a call beyond a ramp's share, or to a pool without replicas.
const retryRamp = time.Second

// An attempt may pass two breakers: the guard's own or its key's, and its replica's. These index its tickets.
const (
	own = iota
	ofReplica
)

// breakerHold is what an attempt has from its breakers.
type breakerHold struct {
	tickets    [2]ticket
	key        *keyed.Entry[breakerKey]
	replica    *pool.Replica
	ramped     bool // a ramp has admitted it
	heldClosed bool // by an override, so no breaker is asked
}

// A ticket is an attempt's passage through one breaker. The zero ticket counts nowhere.
type ticket struct {
	breaker *breaker.Breaker
	ticket  breaker.Ticket
	trial   bool
	joined  bool // the trial is an outer call's
}

// passBreaker takes the attempt through its breaker and, in a pool, to a replica.
// It may be called again after a wait, and then renews only a ticket that has become void.
func (a *attempt) passBreaker(c *call) bool {
	r := c.rules
	var key string
	if r.breakerBy != "" {
		key = c.labels.Get(r.breakerBy)
	}
	switch {
	case a.heldClosed:
	case key != "":
		if a.key == nil {
			a.key = r.breakerKeys.entry(key)
		}
		if a.key != nil && !a.takeTicket(c, a.key.Value.Breaker()) {
			return false
		}
	case r.pool == nil: // in a pool, the replicas' breakers take the place of the guard's
		return a.takeTicket(c, r.breaker)
	}
	return r.pool == nil || a.pickReplica(c, a.heldClosed)
}

// takeTicket takes the attempt through b, which may be nil.
func (a *attempt) takeTicket(c *call, b *breaker.Breaker) bool {
	if b == nil {
		return true
	}
	b = b.For(c.source, a.began)
	t := &a.tickets[own]
	// A dry run asks only once, or a call that waited would be counted twice as one that it would reject.
	if t.breaker != nil && (c.rules.policy.Breaker.DryRun || t.breaker == b && b.Valid(t.ticket)) {
		return true
	}
	if passed := b.Pass(a.began); passed != 0 {
		*t = ticket{breaker: b, ticket: passed}
		return true
	}

	// The breaker is open, half-open or ramping up, which is no time for a hedge's extra load.
	if a.hedge {
		return a.reject(stats.Open, ErrOpen)
	}
	wait := t.take(b, c.source, a.began)
	if t.ticket == 0 {
		return t.joinOuterTrial(c) || a.rejectOpen(c, b, wait)
	}
	if !a.passRamp(c, b) {
		t.ticket = 0
		return a.rejectOpen(c, b, retryRamp)
	}
	return true
}

// A rampKey is in the context of an attempt that a ramp has admitted. Its value is the key of the attempt's breaker.
type rampKey struct{ *guardState }

// passRamp reports whether the attempt is within the share of b's ramp, if it has
// one. An inner call through the same guard is part of the share that its outer call took.
func (a *attempt) passRamp(c *call, b *breaker.Breaker) bool {
	if !b.Ramping(a.began) || c.ctx.Value(rampKey{c.rules.guardState}) == c.labels.Get(c.rules.breakerBy) {
		return true
	}
	a.ramped = b.AdmitRamp(a.began, int(PriorityOf(c.ctx)))
	return a.ramped
}

// rejectOpen rejects the attempt and reports false, unless this is a dry run.
func (a *attempt) rejectOpen(c *call, b *breaker.Breaker, wait time.Duration) bool {
	r := c.rules
	if r.policy.Breaker != nil && r.policy.Breaker.DryRun {
		r.stats.WouldRefuse.Add(1)
		receipt.Of(c.ctx).WouldReject(receipt.DryRun{Breaker: r.ref.name})
		return true
	}
	// A permit's rejection is given its own call's quotas, so it is never shared.
	shared := c.quota == nil
	if last := r.lastOpen.Load(); shared && last.standsFor(b, wait) {
		return a.reject(stats.Open, last)
	}
	rejection := r.reject(ErrOpen, "breaker", wait)
	rejection.breaker = breakerError{b}
	if shared {
		r.lastOpen.Store(rejection)
	}
	return a.reject(stats.Open, rejection)
}

// standsFor reports whether a rejection, which may be nil, is b's with this wait or under a millisecond more.
// To make each call of a flood its own would be half of its cost.
func (r *Rejection) standsFor(b *breaker.Breaker, wait time.Duration) bool {
	return r != nil && r.breaker == breakerError{b} && wait <= r.RetryAfter && r.RetryAfter-wait < time.Millisecond
}

// take asks b for a ticket. Without one, it returns when to come back.
func (t *ticket) take(b *breaker.Breaker, from *breaker.Source, now int64) (wait time.Duration) {
	*t = ticket{breaker: b, ticket: b.AdmitEarly(from)}
	if t.ticket == 0 {
		t.ticket, wait = b.Admit(now)
	}
	t.trial = t.ticket != 0 && b.IsTrial(t.ticket)
	if t.trial {
		b.Queue(t.ticket)
	}
	return wait
}

// plain reports whether it holds no more than a closed breaker's ticket, which needs no start and no release.
func (h *breakerHold) plain() bool {
	return h.key == nil && h.replica == nil && !h.ramped && !h.tickets[own].trial
}

// startAtBreakers starts the clocks of the attempt's trials, and counts it at its replica.
func (a *attempt) startAtBreakers(c *call) {
	if a.ramped {
		a.ctx = context.WithValue(a.ctx, rampKey{c.rules.guardState}, c.labels.Get(c.rules.breakerBy))
	}
	a.eachTrial(func(b *breaker.Breaker, t breaker.Ticket) { b.Start(t, a.began) })
	if a.replica != nil {
		a.replica.Calls.Add(1)
	}
}

// eachTrial visits the trials that are this attempt's own.
func (a *attempt) eachTrial(visit func(*breaker.Breaker, breaker.Ticket)) {
	for i := range a.tickets {
		if t := &a.tickets[i]; t.trial && !t.joined {
			visit(t.breaker, t.ticket)
		}
	}
}

// errAtBreakers tells them of an attempt that did not succeed, if that says anything about the dependency's health.
func (a *attempt) errAtBreakers(c *call, now int64, latency time.Duration) {
	failed := a.outcome == stats.Failed || a.outcome == stats.TimedOut
	if failed && a.replica != nil {
		a.replica.Failures.Add(1)
	}
	switch {
	case a.wasOverdue:
	case a.outcome == stats.Cancelled && c.rules.isSlow(latency): // it was slow, however it would have ended
		a.succeedAtBreakers(c, now, latency)
	case failed && !a.overloadAbsorbed(c, now):
		a.failAtBreakers(c.box, c.rules, a.blamable(c), now, a.err)
	}
}

func (b *guardBreaker) isSlow(latency time.Duration) bool {
	return b.breakerConfig.SlowAfter > 0 && latency > b.breakerConfig.SlowAfter
}

func (h *breakerHold) succeedAtBreakers(c *call, now int64, latency time.Duration) {
	// Most keys never have a bad call, so a key only counts successes until it needs a whole breaker.
	if r := c.rules; h.lazyKey() && (r.isSlow(latency) || !h.key.Value.Succeed(r.breakerKeys.config.Load(), now)) {
		h.growKey(c.box, r, now)
	}
	if t := &h.tickets[own]; t.breaker != nil {
		t.breaker.Succeed(t.ticket, c.source, now, latency, c.stripe)
	}
	if t := &h.tickets[ofReplica]; t.breaker != nil {
		t.breaker.Succeed(t.ticket, c.source, now, latency, c.stripe)
	}
}

func (h *breakerHold) failAtBreakers(b *Box, r *compiledGuard, from *breaker.Source, now int64, err error) {
	if h.lazyKey() {
		h.growKey(b, r, now)
	}
	for _, t := range h.tickets {
		if t.breaker != nil {
			t.breaker.Fail(t.ticket, from, now, err)
		}
	}
}

// lazyKey reports whether the attempt has a key that had no whole breaker when it began.
func (h *breakerHold) lazyKey() bool { return h.key != nil && h.tickets[own].breaker == nil }

func (h *breakerHold) growKey(b *Box, r *compiledGuard, now int64) {
	h.tickets[own] = ticket{breaker: h.key.Value.grow(b, r, now), ticket: breaker.FirstTicket}
}

// releaseBreakers frees the place of a trial that gave no result, the key's entry and the replica.
func (a *attempt) releaseBreakers(c *call) {
	a.eachTrial(func(b *breaker.Breaker, t breaker.Ticket) {
		rejecter := b
		if b == a.tickets[ofReplica].breaker && c.rules.breaker != nil {
			rejecter = c.rules.breaker // a pool rejects calls in the name of its guard's breaker
		}
		// If this very breaker rejected an inner call of the trial, the next trial needs room for one.
		if errors.Is(a.err, breakerError{rejecter}) {
			b.ReleaseNested(t)
		} else {
			b.Release(t)
		}
	})
	if a.key != nil {
		a.key.Release()
	}
	if a.replica != nil {
		a.replica.InFlight.Add(-1)
	}
}
