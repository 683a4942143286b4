package fusebox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/hedge"
)

// A Permit is an admitted call that outlives a function, such as a stream or
// a response body. It must be given to [Permit.Done]. Copies of it are the same
// permit, and its methods are safe for concurrent use.
type Permit struct {
	ctx     context.Context
	state   *permitState // nil if there are no rules
	turn    uint64
	quota   Decision
	replica string
}

// A permitState holds a Permit's call. It is reused, so a Permit is live only while their turns match.
type permitState struct {
	mu       sync.Mutex
	turn     uint64
	call     call
	attempt  attempt
	source   breaker.Source
	quota    callQuota
	pauses   int
	pausedAt int64
	stream   streamStart // if the attempt is streaming
}

// Acquire admits a call as [Guard.Do] does, and leaves it to the caller to make
// the call and end it. It retries nothing by itself, except attempts that a drill
// fails. The error is a [*Rejection], ctx's, or that of a drill.
func (g Guard) Acquire(ctx context.Context) (Permit, error) { return g.acquire(ctx, nil) }

func (g *Guard) acquire(ctx context.Context, from *Source) (Permit, error) {
	rules, now := g.handle.ruleNow()
	if rules == nil || rules.pool != nil {
		g.handle.countIfUnknown()
	}
	if rules == nil {
		return Permit{ctx: ctx}, nil
	}
	s, ok := g.handle.box.permits.Get().(*permitState)
	if !ok {
		s = new(permitState)
	}
	s.call.init(ctx, g, rules)
	s.call.labels = g.labels // even if its rules use none, since one may mark a preflight
	if from != nil {
		s.source = from.within(ctx)
		s.call.source = &s.source
	}
	s.call.quota = &s.quota
	if err := s.call.begin(&s.attempt, now); err != nil {
		s.addQuota(err, now)
		s.recycle()
		return Permit{ctx: ctx}, err
	}
	if rules.fault.Load() != nil {
		return s.permitAfterDrill()
	}
	return s.permit(), nil
}

// acquired reports whether the state is that of a permit from [Guard.Acquire]. [Hedged] makes permits for its own
// use, whose drills run with their function, and whose state it still reads when they have ended.
func (s *permitState) acquired() bool { return s.call.quota != nil }

func (s *permitState) drill() error {
	if !s.acquired() {
		return nil
	}
	return s.call.drill(s.attempt.ctx)
}

// permitAfterDrill ends the call unless an attempt gets through the drill.
func (s *permitState) permitAfterDrill() (Permit, error) {
	passed := false
	defer func() {
		if !passed {
			s.finish()
		}
	}()
	passed = s.passDrill()
	if passed {
		return s.permit(), nil
	}
	return Permit{ctx: s.call.ctx}, s.attempt.result(&s.call)
}

// passDrill ends and retries the attempts that a drill fails, and reports whether one got through.
func (s *permitState) passDrill() bool {
	for {
		err := s.drill()
		if err == nil {
			return true
		}
		s.attempt.end(&s.call, err)
		if !s.call.retry(&s.attempt) {
			return false
		}
	}
}

func (s *permitState) permit() Permit {
	p := Permit{ctx: s.attempt.ctx, state: s, turn: s.turn, quota: decisionOf(s.quota.tightest, true)}
	if r := s.attempt.replica; r != nil {
		p.replica = r.Address
	}
	return p
}

func (s *permitState) recycle() {
	box := s.call.box
	s.call = call{}
	s.attempt = attempt{}
	s.source = breaker.Source{}
	s.quota.clear()
	box.permits.Put(s)
}

// lock locks the permit's state, if the permit is still live.
func (p *Permit) lock() bool {
	if p.state == nil {
		return false
	}
	p.state.mu.Lock()
	if p.state.turn != p.turn {
		p.state.mu.Unlock()
		return false
	}
	return true
}

// Context returns the context to make the call with. It ends at the guard's
// timeout, if there is one, with [ErrTimeout] as its [context.Cause]. Its
// Deadline method leaves that timeout out, since it can move: see [Permit.Deadline].
func (p Permit) Context() context.Context { return p.ctx }

// Deadline returns when the permit's context ends, unless a pause or a stream moves that.
func (p Permit) Deadline() (time.Time, bool) {
	if timeout, ok := p.ctx.(*deadline.Context); ok {
		return timeout.Current()
	}
	if p.ctx == nil {
		return time.Time{}, false
	}
	return deadline.Of(p.ctx)
}

// Replica returns the address that the guard's [Pool] picked for this attempt, or "" without a pool.
func (p Permit) Replica() string { return p.replica }

// Quota describes the guard's limit that has the fewest permits left. Its Limit is empty if there is none.
func (p Permit) Quota() Decision { return p.quota }

// Done ends the call with err, which is judged like the error of a function
// given to [Guard.Do]. A second Done does nothing.
func (p Permit) Done(err error) {
	if !p.expire() {
		return
	}
	s := p.state
	defer s.finish()
	s.attempt.end(&s.call, err)
	noRetry := noRetryEnded
	if s.call.pair.bothRunning() || errors.Is(err, hedge.ErrLost) {
		noRetry = noRetryHedged
	}
	s.call.report(&s.attempt, 0, noRetry)
}

// Retry ends this attempt as [Permit.Done] would. Then, if it is safe and the
// rules allow it, it waits out the backoff and returns the next attempt's
// permit. If it reports false the call is over, and err was its outcome.
func (p Permit) Retry(err error) (Permit, bool) {
	if !p.expire() {
		return p, false
	}
	s := p.state
	again := false
	defer func() {
		if !again {
			s.finish()
		}
	}()
	s.attempt.end(&s.call, err)
	if s.call.until != clock.Never {
		s.call.until += int64(s.attempt.paused)
	}
	again = s.call.retry(&s.attempt) && s.passDrill()
	if !again {
		return p, false
	}
	return s.permit(), true
}

// expire makes the permit and its copies dead. If it reports true, the caller alone has the state.
func (p *Permit) expire() bool {
	if !p.lock() {
		return false
	}
	s := p.state
	defer s.mu.Unlock()
	s.turn++
	if s.pauses > 0 {
		s.endPause(s.call.box.clock.Now())
	}
	if s.attempt.streaming {
		s.leaveOutStream(s.call.box.clock.Now())
	}
	if s.attempt.unreported {
		s.call.rules.stats.Unreported.Add(-1)
	}
	return true
}

// finish ends the call, whose last attempt has ended.
func (s *permitState) finish() {
	s.call.end(&s.attempt)
	if s.acquired() {
		s.recycle()
	}
}

// endPause ends all pauses, and leaves their time out of the attempt's latency.
func (s *permitState) endPause(now int64) {
	s.call.rules.stats.Parked.Add(-1)
	s.attempt.resumeSlot(&s.call)
	s.pauses = 0
	s.attempt.paused += time.Duration(now - s.pausedAt)
}

// Pause stops the call's clock until [Permit.Resume], while it waits for
// something that is not the dependency, such as a slow client. That time
// counts toward no timeout, nor the latency, and is no load for a
// bulkhead of [Auto] capacity. Pauses may overlap.
func (p Permit) Pause() {
	if !p.lock() {
		return
	}
	s, a := p.state, &p.state.attempt
	defer s.mu.Unlock()
	s.pauses++
	if s.pauses > 1 {
		return
	}
	s.call.rules.stats.Parked.Add(1)
	a.pauseSlot(&s.call)
	s.pausedAt = s.call.box.clock.Now()
	if a.timeout != nil {
		a.timeout.Pause(s.pausedAt)
	}
	a.eachTrial(func(b *breaker.Breaker, t breaker.Ticket) { b.Pause(t, s.pausedAt) })
}

// Resume ends one [Permit.Pause].
func (p Permit) Resume() {
	if !p.lock() {
		return
	}
	s, a := p.state, &p.state.attempt
	defer s.mu.Unlock()
	if s.pauses != 1 {
		s.pauses = max(s.pauses-1, 0)
		return
	}
	now := s.call.box.clock.Now()
	s.endPause(now)
	if a.timeout != nil {
		a.timeout.Resume(now)
	}
	if !a.streaming {
		a.eachTrial(func(b *breaker.Breaker, t breaker.Ticket) { b.Resume(t, a.paused) })
	}
}

// ReleaseSlot gives up on a call that may have been abandoned, and leaves its outcome to [Permit.Done].
// Its bulkhead slot is freed, and it counts neither as in flight nor toward a hang.
func (p Permit) ReleaseSlot() {
	if !p.lock() {
		return
	}
	s, c, a := p.state, &p.state.call, &p.state.attempt
	defer s.mu.Unlock()
	now := c.box.clock.Now()
	a.unwatch() // only Done can tell whether it hung
	a.releaseSlot(c, nil, now, unmeasured)
	if !a.unreported {
		c.rules.stats.Unreported.Add(1)
		c.noteGivenUp(a)
		a.unreported = true
	}
}
