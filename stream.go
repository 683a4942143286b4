package fusebox

import (
	"time"

	"github.com/fusebox/fusebox/internal/engine/breaker"
)

// streamTrial is how long a stream must go on delivering to pass as a breaker's trial. Waiting for
// its end would keep the breaker half-open for as long as the stream lasts, which may be for ever.
const streamTrial = 5 * time.Second

// A streamStart is when a permit's call became a stream, and how long it had been paused until then.
type streamStart struct {
	at     int64
	paused time.Duration
}

// StreamIdle returns the guard's [Policy].StreamIdle, or zero if it has none or the permit has ended.
func (p Permit) StreamIdle() time.Duration {
	if !p.lock() {
		return 0
	}
	defer p.state.mu.Unlock()
	return p.state.call.rules.policy.StreamIdle
}

// Streaming says that the call's response is a stream, which is alive now. Call it when the stream
// begins, and whenever it delivers something. From the first time on, the guard's timeout gives way to
// its StreamIdle, and the latency stops. Unlike after [Permit.Established], [Permit.Done] decides the outcome.
func (p Permit) Streaming() {
	if !p.lock() {
		return
	}
	s, c, a := p.state, &p.state.call, &p.state.attempt
	defer s.mu.Unlock()
	now := c.box.clock.Now()
	if idle := c.rules.policy.StreamIdle; idle > 0 && a.timeout != nil {
		a.timeout.Reset(now, idle)
	}
	switch {
	case a.established:
	case !a.streaming:
		s.beginStream(now)
	case a.onTrial() && time.Duration(now-s.stream.at) >= streamTrial:
		s.establish(now)
	}
}

func (s *permitState) beginStream(now int64) {
	c, a := &s.call, &s.attempt
	s.countPause(now)
	s.stream = streamStart{at: now, paused: a.paused}
	a.streaming = true
	a.unwatch() // its timeout is over
	c.rules.stats.Parked.Add(1)
	c.noteLongLived(a, now)
	if a.timeout != nil && c.rules.policy.StreamIdle == 0 {
		a.timeout.Lift()
	}
	a.eachTrial(func(b *breaker.Breaker, t breaker.Ticket) { b.Pause(t, now) })
	if c.rules.auto() {
		a.releaseSlot(c, nil, now, max(time.Duration(now-a.began)-a.paused, 0))
	}
}

// Established counts the call as a success now and lifts its timeout, for a
// connection that may stay open for ever, such as a WebSocket. It still needs
// [Permit.Done], and until then keeps its slot in a bulkhead of a fixed size.
func (p Permit) Established() {
	if !p.lock() {
		return
	}
	s := p.state
	defer s.mu.Unlock()
	if !s.attempt.established {
		s.establish(s.call.box.clock.Now())
	}
}

func (s *permitState) establish(now int64) {
	c, a := &s.call, &s.attempt
	a.established = true
	if a.streaming { // it is parked already, and its timeout is that of a stream
		s.leaveOutStream(now)
		a.record(c, now)
		return
	}
	c.rules.stats.Parked.Add(1)
	c.noteLongLived(a, now)
	if a.timeout != nil {
		a.timeout.Lift()
	}
	s.countPause(now)
	latency := a.record(c, now)
	if c.rules.auto() {
		a.releaseSlot(c, nil, now, latency)
	}
}

// countPause brings the attempt's paused time up to date, if it is paused now.
func (s *permitState) countPause(now int64) {
	if s.pauses > 0 {
		s.attempt.paused += time.Duration(now - s.pausedAt)
		s.pausedAt = now
	}
}

// leaveOutStream keeps the length of a stream out of its latency, since a long answer is not a slow one.
func (s *permitState) leaveOutStream(now int64) {
	s.attempt.paused = s.stream.paused + time.Duration(now-s.stream.at)
}

// longLived reports whether the attempt goes on in a stream or a connection.
func (a *attempt) longLived() bool { return a.established || a.streaming }

func (a *attempt) onTrial() (trial bool) {
	a.eachTrial(func(*breaker.Breaker, breaker.Ticket) { trial = true })
	return trial
}
