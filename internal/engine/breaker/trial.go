package breaker

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// stopped is the start of a clock that is not running.
const stopped = math.MaxInt64

// A trial is a call that a half-open breaker let through. It has two clocks,
// each of which runs for TrialTimeout, and which differ only after a pause.
type trial struct {
	ticket  Ticket
	began   int64 // when this one runs out, another call may take its place
	counted int64 // when this one does, it has failed
}

// Queue keeps a trial's place and stops its clocks until Start. Waiting for a
// limit or a bulkhead says nothing of the dependency.
func (b *Breaker) Queue(t Ticket) { b.Start(t, stopped) }

// Start sets the clocks of a trial that has queued going.
func (b *Breaker) Start(t Ticket, now int64) {
	b.change(t, func(tr *trial) { tr.began, tr.counted = now, now })
}

// Pause keeps a trial from failing until Resume. It still loses its place in
// time, so that a slow client cannot keep the breaker half-open.
func (b *Breaker) Pause(t Ticket, now int64) {
	b.change(t, func(tr *trial) {
		if !b.ranOut(tr.counted, now) {
			tr.counted = stopped
		}
	})
}

// Resume ends a Pause, given all the time that the call has spent paused.
func (b *Breaker) Resume(t Ticket, paused time.Duration) {
	b.change(t, func(tr *trial) {
		if tr.counted == stopped {
			tr.counted = tr.began + int64(paused)
		}
	})
}

// Valid reports whether t is the ticket of a closed breaker, or of a trial that is still out.
func (b *Breaker) Valid(t Ticket) bool {
	if !b.IsTrial(t) {
		return t != 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.isOut(t) || b.isEarly(t)
}

func (b *Breaker) isOut(t Ticket) bool {
	return slices.ContainsFunc(b.trials, func(tr trial) bool { return tr.ticket == t })
}

// ReleaseNested is Release for a trial whose inner call this same breaker
// rejected. It adds a place, so that the next trial's inner call can pass.
func (b *Breaker) ReleaseNested(t Ticket) {
	b.change(t, func(*trial) { b.nested++ })
	b.Release(t)
}

func (b *Breaker) change(t Ticket, edit func(*trial)) {
	if !b.IsTrial(t) {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.trials, func(tr trial) bool { return tr.ticket == t }); i >= 0 {
		edit(&b.trials[i])
	}
}

func (b *Breaker) ranOut(since, now int64) bool {
	return since != stopped && now-since >= int64(b.config.TrialTimeout)
}

// placesTaken counts the trials that have passed, or are out and still have time.
func (b *Breaker) placesTaken(now int64) int {
	n := b.passed
	for _, tr := range b.trials {
		if !b.ranOut(tr.began, now) {
			n++
		}
	}
	return n
}

func (b *Breaker) recordTrial(t Ticket, s *Source, now int64, call Counts, err error) {
	// A trial that fails just as its time runs out is better explained by its error.
	if err == nil || !b.isOut(t) {
		b.failOverdue(now)
	}
	switch {
	case !b.endTrial(t): // it began in an earlier state
	case call.Failures > 0:
		b.move(Transition{To: Open, At: now, Cause: TrialFailed, Sample: err})
		b.suspectTrial(s)
	case call.Slow > 0:
		b.move(Transition{To: Open, At: now, Cause: TrialSlow})
		b.suspectTrial(s)
	default:
		b.passed++
		b.closeIfPassed(now)
	}
}

func (b *Breaker) closeIfPassed(now int64) {
	if b.last.To == HalfOpen && b.passed >= b.config.Trials {
		b.move(Transition{To: Closed, At: now, Cause: TrialsPassed, Value: float64(b.passed), Threshold: float64(b.config.Trials)})
	}
}

func (b *Breaker) endTrial(t Ticket) bool {
	before := len(b.trials)
	b.trials = slices.DeleteFunc(b.trials, func(tr trial) bool { return tr.ticket == t })
	return len(b.trials) < before
}

// failOverdue reopens the breaker as of the time when its oldest trial ran out.
func (b *Breaker) failOverdue(now int64) {
	if len(b.trials) == 0 {
		return
	}
	oldest := slices.MinFunc(b.trials, func(x, y trial) int { return cmp.Compare(x.counted, y.counted) })
	if b.ranOut(oldest.counted, now) {
		b.move(Transition{To: Open, At: oldest.counted + int64(b.config.TrialTimeout), Cause: TrialOverdue})
	}
}
