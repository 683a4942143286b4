// Package breaker is the circuit breaker's state machine.
//
// It has no timers: whatever is due happens when the next call arrives or
// ends. Times are nanoseconds on any one clock.
package breaker

import (
	"hash/maphash"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/stripe"
)

// Config has the meaning of the rules file's keys, with the defaults filled
// in. A threshold of zero is not judged.
type Config struct {
	Window                            time.Duration
	WindowCalls, MinCalls             int
	FailureRatio, SlowRatio           float64
	Failures, Consecutive             int
	SlowAfter                         time.Duration
	OpenFor, MaxOpenFor, TrialTimeout time.Duration
	Trials                            int
	RampUp                            time.Duration
	// LowTraffic also opens it when LowTrafficStreak calls in a row have failed, over a whole Window.
	LowTraffic bool
}

const (
	// DefaultMinCalls is MinCalls for a rule that sets none.
	DefaultMinCalls = 20
	// LowTrafficStreak is the least number of failures that open a breaker whose window never holds MinCalls.
	LowTrafficStreak = 5
)

// A State is where the breaker stands.
type State uint8

// The states.
const (
	Closed State = iota
	Open
	HalfOpen
)

// A Ticket names an admitted call, so that its result counts only in the
// state in which it began. The zero Ticket counts nowhere.
type Ticket uint64

// A Breaker is safe for concurrent use.
type Breaker struct {
	// closed is the ticket of every call while the breaker is closed, else zero.
	closed atomic.Uint64
	// fastUntil is the time before which one more quick success can change
	// nothing but a sum. Such calls add to fastSuccesses, and do not take the lock.
	fastUntil     atomic.Int64
	slowAfter     atomic.Int64
	rampEnds      atomic.Int64
	waitEnds      atomic.Int64               // openUntil while it is open, so that a rejection takes no lock
	culprits      atomic.Pointer[[]*culprit] // nil if there are none; the list never changes
	reviewAt      atomic.Int64               // when they are next checked for being over
	seed          maphash.Seed
	fastSuccesses stripe.Counter

	mu           sync.Mutex
	config       Config
	changed      func(Transition)
	last         Transition // how it came to its state
	opened       Transition // how it last left Closed
	ramp         ramp
	tickets      Ticket // the latest that was given out
	window       window
	streak       int // failures in a row
	streakBegan  int64
	sample       error // the latest failure
	reopens      int   // failed trials since it was last closed
	trials       []trial
	passed       int
	nested       int   // trials that an inner call to this same breaker left without a result
	healthySince int64 // since when a half-open breaker has had passing probes and no trial

	name      string // of the culprit that it is for, if it is
	history   history
	suspicion *suspicion // nil while it is closed
	waryUntil int64
	successes []pastCall // a few of the latest, whether or not it has been open since
}

// New returns a closed breaker. It calls changed for each transition, in order
// and under its lock, so changed must only queue the event. So do the breakers of its culprits.
func New(c Config, now int64, changed func(Transition)) *Breaker {
	b := &Breaker{config: c, changed: changed, last: Transition{At: now}, seed: maphash.MakeSeed()}
	b.slowAfter.Store(int64(c.SlowAfter))
	b.clear(now)
	return b
}

// Configure changes the rules, and keeps the state and the calls in the window.
func (b *Breaker) Configure(c Config, now int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.update(now)
	if c.Window != b.config.Window || c.WindowCalls != b.config.WindowCalls {
		old := b.window
		b.window = newWindow(c, now)
		b.window.inherit(&old)
	}
	if c.RampUp < b.config.RampUp {
		b.rampEnds.Store(min(b.rampEnds.Load(), now+int64(c.RampUp)))
	}
	b.config = c
	b.slowAfter.Store(int64(c.SlowAfter))
	b.fastUntil.Store(math.MinInt64)
	b.publishWait()
	b.closeIfPassed(now)
	for _, culprit := range b.allCulprits() {
		culprit.breaker.Configure(c, now)
	}
}

// Admit lets a call through, or returns the zero Ticket and when to come back.
// Every ticket must go to Succeed, Fail or Release.
func (b *Breaker) Admit(now int64) (Ticket, time.Duration) {
	if t := b.closed.Load(); t != 0 {
		return Ticket(t), 0
	}
	if ends := b.waitEnds.Load(); now < ends {
		return 0, time.Duration(ends - now)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failOverdue(now)
	if b.last.To == Open {
		if wait := b.openUntil() - now; wait > 0 {
			return 0, time.Duration(wait)
		}
		b.move(Transition{To: HalfOpen, At: now, Cause: Waited})
	}
	if b.last.To == Closed {
		return Ticket(b.closed.Load()), 0
	}
	if b.placesTaken(now) >= b.config.Trials+b.nested {
		// The result usually comes long before the trial's time limit.
		return 0, min(b.config.TrialTimeout, b.config.OpenFor, time.Second)
	}
	b.tickets++
	b.trials = append(b.trials, trial{ticket: b.tickets, began: now, counted: now})
	return b.tickets, 0
}

// Pass is Admit for a breaker that is closed and not ramping up. Otherwise it returns the zero Ticket.
func (b *Breaker) Pass(now int64) Ticket {
	if t := b.closed.Load(); !b.Ramping(now) {
		return Ticket(t)
	}
	return 0
}

// Refusing reports whether Admit would reject a call.
func (b *Breaker) Refusing(now int64) bool { return b.closed.Load() == 0 && b.Snapshot(now).Refusing }

// IsClosed reports whether calls pass without being trials.
func (b *Breaker) IsClosed() bool { return b.closed.Load() != 0 }

// Failing reports whether it holds failures that may yet help to open it.
func (b *Breaker) Failing(now int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.update(now)
	return b.streak > 0 || b.window.Failures+b.window.Slow > 0
}

// IsTrial reports whether t is not, or no longer, that of a closed breaker.
func (b *Breaker) IsTrial(t Ticket) bool { return uint64(t) != b.closed.Load() }

// Succeed records a call that ended well. The source may be nil, and the stripe is from stripe.Pick.
func (b *Breaker) Succeed(t Ticket, s *Source, now int64, latency time.Duration, stripe int) {
	slowAfter := b.slowAfter.Load()
	slow := slowAfter > 0 && int64(latency) > slowAfter
	switch {
	case slow:
		b.record(t, s, now, Counts{Calls: 1, Slow: 1}, nil)
	case uint64(t) == b.closed.Load() && now < b.fastUntil.Load():
		b.fastSuccesses.Add(stripe)
	default:
		b.record(t, s, now, Counts{Calls: 1}, nil)
	}
}

// Fail records a call that failed with err. The source is nil if it is unknown, or cannot have been the cause.
func (b *Breaker) Fail(t Ticket, s *Source, now int64, err error) {
	b.record(t, s, now, Counts{Calls: 1, Failures: 1}, err)
}

// Release ends a call without a result. If it was a trial, the next call is.
func (b *Breaker) Release(t Ticket) {
	if b.IsTrial(t) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.endTrial(t)
		if b.endEarly(t) {
			b.suspicion.left++
		}
	}
}

// Probed records a health probe. One that passes ends an open breaker's wait. If no
// trial call comes, as at a backup, probes that keep passing for OpenFor close it.
func (b *Breaker) Probed(passed bool, now int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.last.To == Open && passed:
		b.move(Transition{To: HalfOpen, At: now, Cause: Probed})
	case b.last.To != HalfOpen:
	case !passed || len(b.trials) > 0:
		b.healthySince = now
	case now-b.healthySince >= int64(b.config.OpenFor):
		b.move(Transition{To: Closed, At: now, Cause: ProbesPassed})
	}
}

// Reset closes the breaker and forgets its calls and its culprits.
func (b *Breaker) Reset(now int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, culprit := range b.allCulprits() {
		culprit.breaker.Reset(now)
	}
	b.setCulprits(nil)
	if b.last.To == Closed {
		b.clear(now)
	} else {
		b.move(Transition{To: Closed, At: now, Cause: WasReset})
	}
}

// EndDrill forgets the calls of a drill, and closes the breaker unless it was open before the drill began.
func (b *Breaker) EndDrill(began, now int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, culprit := range b.allCulprits() {
		culprit.breaker.EndDrill(began, now)
	}
	switch {
	case b.last.To == Closed:
		b.clear(now)
	case b.opened.At >= began:
		b.move(Transition{To: Closed, At: now, Cause: DrillEnded})
	}
}

// A Snapshot is a breaker's state at one time.
type Snapshot struct {
	// Last is the transition into the present state, Last.To.
	Last Transition
	// Opened is the transition out of Closed, unless it is closed. FailedTrials have come since, and Failure is the latest error.
	Opened       Transition
	FailedTrials int
	Failure      error
	// Share of calls passes it while it is closed.
	Share float64
	// Until is when an open breaker lets a trial through.
	Until int64
	// Refusing is set if a call would be refused.
	Refusing bool
	Counts
}

// Snapshot causes no transition.
func (b *Breaker) Snapshot(now int64) Snapshot {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := Snapshot{Last: b.last, Opened: b.opened, FailedTrials: b.reopens, Failure: b.sample, Share: b.share(now)}
	switch b.last.To {
	case Open:
		s.Until = b.openUntil()
		s.Refusing = now < s.Until
	case HalfOpen:
		s.Refusing = b.placesTaken(now) >= b.config.Trials+b.nested
	case Closed:
		b.update(now)
	}
	s.Counts = b.window.Counts
	return s
}

func (b *Breaker) record(t Ticket, s *Source, now int64, call Counts, err error) {
	if t == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	bad := call.Failures+call.Slow > 0
	switch {
	case b.endEarly(t):
		b.recordEarly(s, now, bad)
		return
	case b.IsTrial(t):
		b.recordTrial(t, s, now, call, err)
		return
	case bad && b.culpritOf(s, now) != nil: // it set out before its culprit was found
		return
	}
	b.update(now)
	b.window.record(call)
	b.countStreak(call.Failures > 0, now, err)
	if b.name == "" { // a culprit has no culprits
		b.remember(s, now, bad)
	}
	trip, tripped := b.tripped(now)
	if tripped && b.blame(trip) {
		return
	}
	if b.Ramping(now) && b.slowRamp(now, call, tripped) {
		b.suspicion = nil
		return
	}
	if tripped {
		b.move(trip)
		return
	}
	b.fastUntil.Store(b.fastPathEnd())
}

func (b *Breaker) countStreak(failed bool, now int64, err error) {
	if !failed {
		b.streak = 0
		return
	}
	if b.streak == 0 {
		b.streakBegan = now
	}
	b.streak++
	b.sample = err
}

// update brings the window up to now.
func (b *Breaker) update(now int64) {
	// In a window of calls, successes skip the lock only while they would replace other successes.
	if n := b.fastSuccesses.Drain(); b.window.slice != 0 {
		b.window.record(Counts{Calls: n})
	}
	b.window.slide(now)
}

// fastPathEnd returns the value for fastUntil. A success matters if it follows a bad call,
// pushes a bad call out of a window of calls, or brings the window to MinCalls.
func (b *Breaker) fastPathEnd() int64 {
	w := &b.window
	clean := w.Failures+w.Slow == 0
	switch {
	case b.streak > 0 || b.history.endsBadly():
	case w.slice == 0 && clean && w.Calls == int64(len(w.ring)):
		return math.MaxInt64
	case w.slice != 0 && (clean || w.Calls >= int64(b.config.MinCalls)):
		return w.ends
	}
	return math.MinInt64
}

// tripped returns the transition to Open, if a threshold has been reached.
func (b *Breaker) tripped(now int64) (Transition, bool) {
	c, w := &b.config, b.window.Counts
	var failureRatio, slowRatio float64
	if w.Calls >= int64(c.MinCalls) {
		failureRatio, slowRatio = float64(w.Failures)/float64(w.Calls), float64(w.Slow)/float64(w.Calls)
	}
	var lowTraffic, wary float64
	if c.LowTraffic && now-b.streakBegan >= int64(c.Window) {
		lowTraffic = LowTrafficStreak
	}
	if now < b.waryUntil {
		wary = waryStreak
	}
	for _, t := range [...]struct {
		cause            Cause
		value, threshold float64
	}{
		{Consecutive, float64(b.streak), float64(c.Consecutive)},
		{Failures, float64(w.Failures), float64(c.Failures)},
		{FailureRatio, failureRatio, c.FailureRatio},
		{SlowRatio, slowRatio, c.SlowRatio},
		{LowTraffic, float64(b.streak), lowTraffic},
		{OthersFail, float64(b.streak), wary},
	} {
		if t.threshold > 0 && t.value >= t.threshold {
			trip := Transition{To: Open, At: now, Cause: t.cause, Value: t.value, Threshold: t.threshold, Counts: w}
			if t.cause != SlowRatio {
				trip.Sample = b.sample
			}
			return trip, true
		}
	}
	return Transition{}, false
}

func (b *Breaker) openUntil() int64 { return b.last.At + int64(b.openFor()) }

func (b *Breaker) openFor() time.Duration {
	wait := b.config.OpenFor
	for i := 0; i < b.reopens && wait < b.config.MaxOpenFor; i++ {
		wait = min(2*wait, b.config.MaxOpenFor)
	}
	return wait
}

func (b *Breaker) move(t Transition) {
	t.From, t.Config = b.last.To, b.config
	t.Culprit = b.name
	b.closed.Store(0)
	b.rampEnds.Store(0)
	b.trials, b.passed, b.nested, b.healthySince = b.trials[:0], 0, 0, t.At
	switch t.To {
	case Open:
		if t.From == HalfOpen {
			b.reopens++
		}
		t.OpenFor = b.openFor()
		if t.From == Closed {
			b.opened = t
		} else if t.Sample != nil {
			b.sample = t.Sample
		}
	case Closed:
		b.clear(t.At)
		if t.Cause != WasReset && t.Cause != DrillEnded && t.Cause != OthersSucceed {
			b.startRamp(t.At)
		}
	case HalfOpen:
	}
	b.last = t
	b.publishWait()
	b.changed(t)
}

func (b *Breaker) publishWait() {
	ends := int64(math.MinInt64)
	if b.last.To == Open {
		ends = b.openUntil()
	}
	b.waitEnds.Store(ends)
}

func (b *Breaker) clear(now int64) {
	b.forgetCalls(now)
	b.rampEnds.Store(0)
	b.opened = Transition{}
	b.reopens = 0
	b.suspicion = nil
	b.waryUntil = math.MinInt64
	b.tickets++
	b.closed.Store(uint64(b.tickets))
}

func (b *Breaker) forgetCalls(now int64) {
	b.fastSuccesses.Drain()
	b.fastUntil.Store(math.MinInt64)
	b.window = newWindow(b.config, now)
	b.history = history{}
	b.streak = 0
	b.sample = nil
}
