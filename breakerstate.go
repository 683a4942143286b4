package fusebox

import (
	"cmp"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/fingerprint"
)

// BreakerStatus describes a guard's breaker.
type BreakerStatus struct {
	// State is [Closed], [Open] or [HalfOpen].
	State State     `json:"state"`
	Since time.Time `json:"since"`
	// Until is when an open breaker lets a trial through, or its override ends.
	Until time.Time `json:"until,omitzero"`
	// Cause says why it entered this state, and Error is a sample from that time.
	Cause      string `json:"cause,omitempty"`
	Error      string `json:"error,omitempty"`
	Overridden bool   `json:"overridden,omitempty"`
	DryRun     bool   `json:"dry_run,omitempty"`
	// OpenSince is when it last left Closed, through any number of failed trials, and
	// OpenCause says why. LastError is the latest failure. All are zero while it is closed.
	OpenSince    time.Time `json:"open_since,omitzero"`
	OpenCause    string    `json:"open_cause,omitempty"`
	FailedTrials int       `json:"failed_trials,omitempty"`
	LastError    string    `json:"last_error,omitempty"`
	// RampShare is the share of calls that it admits while it ramps up, and otherwise zero.
	RampShare Ratio `json:"ramp_share,omitempty"`
	// Calls, Failures and Slow are what the window holds now.
	Calls    int64 `json:"calls"`
	Failures int64 `json:"failures"`
	Slow     int64 `json:"slow"`
	// WouldRefuse counts the calls that only a dry run let through.
	WouldRefuse int64 `json:"would_refuse,omitempty"`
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
		Window: rule.Window, WindowCalls: rule.WindowCalls, MinCalls: rule.MinCalls,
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
	if state.keys == nil || state.keys.by != rule.By {
		state.keys = newBreakerKeys(rule.By, &box.clock)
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
func (r *compiledGuard) refusing(now int64) bool {
	return r.breaker != nil && !r.policy.Breaker.DryRun && r.breaker.Refusing(now)
}
