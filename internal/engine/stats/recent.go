package stats

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"
)

// Recent calls are counted in periods. No timer runs: the first call or reader
// to find a period over closes it, so an admitted call pays one load.
const (
	period  = int64(2 * time.Second)
	window  = int64(10 * time.Second)
	periods = window/period + 1
	// A window with fewer than enough calls reaches further back, up to horizon,
	// so that a guard with little traffic does not look well between its calls.
	enough  = 3
	horizon = int64(5 * time.Minute)
)

const (
	// Calls are overdue once none has returned for overdueAfter. Fewer than enough calls get fewOverdueAfter.
	overdueAfter    = int64(5 * time.Second)
	fewOverdueAfter = int64(30 * time.Second)
	// A caller that cancels sooner than this has changed its mind, and says nothing of the dependency.
	abandonedAfter = time.Second
)

// failing reports whether so many failures among so many successes are
// trouble: one call in 20 or more, unless it is a single failure among successes.
func failing(failed, succeeded int64) bool {
	return notable(failed, succeeded) && (failed > 1 || succeeded == 0)
}

func notable(failed, succeeded int64) bool { return failed > 0 && failed*19 >= succeeded }

// Recent describes a guard's latest calls. A time of zero means that there is none.
type Recent struct {
	From, Until int64
	Calls       Counts
	Fallbacks   int64
	Since       Onsets
	LastError   error
	LastFailure int64
	Hang        Hang
}

// A Hang counts the calls that are overdue and still in flight, and those whose callers gave up.
type Hang struct {
	Waiting, Abandoned, Since int64
	// Partial is set if other calls still return.
	Partial bool
}

// Onsets say when each kind of trouble began, for as long as it lasts.
type Onsets struct{ Failing, Limited, Shedding, hanging int64 }

// A silence counts the calls that are in flight, and those that were cancelled, since one last returned.
type silence struct{ waiting, waitingSince, abandoned, abandonedSince int64 }

// A periodCounts is small, since each guard has several.
type periodCounts struct {
	start     int64
	calls     [outcomes]uint32
	fallbacks uint32
	waiting   uint32 // calls, at its start
	gaveUp    uint32 // attempts that were cancelled when overdue
}

func (p *periodCounts) isEmpty() bool { return p.calls == [outcomes]uint32{} && p.fallbacks == 0 }

func (p *periodCounts) returned() int64 {
	return int64(p.calls[Succeeded]) + int64(p.calls[Failed]) + int64(p.calls[TimedOut]) + int64(p.calls[Neutral])
}

type recent struct {
	due atomic.Int64 // when the open period ends

	mu      sync.Mutex
	closed  [periods]periodCounts // newest first; none is empty
	base    periodCounts          // the counters when the open period started
	gaveUp  uint32                // in the open period
	since   Onsets                // as of the latest period that closed
	silence silence               // likewise

	lastError   error
	lastFailure int64
}

// Note is told how an attempt ended, before its call is counted.
func (c *Counters) Note(now int64, o Outcome, err error, latency time.Duration) {
	if o != Succeeded || now >= c.recent.due.Load() {
		c.note(now, o, err, latency)
	}
}

func (c *Counters) note(now int64, o Outcome, err error, latency time.Duration) {
	r, gaveUp := &c.recent, o == Cancelled && latency >= abandonedAfter && latency > c.usualLatency()
	r.mu.Lock()
	defer r.mu.Unlock()
	c.closePeriod(now)
	if o == Failed || o == TimedOut {
		r.lastError, r.lastFailure = err, now
	} else if gaveUp {
		r.gaveUp++
	}
}

func (c *Counters) advance(now int64) { c.note(now, Succeeded, nil, 0) }

// usualLatency is twice the 90th percentile. It takes the cancelled calls for the
// slowest and leaves them out, so that a hang does not come to look usual.
func (c *Counters) usualLatency() time.Duration {
	ended, _ := c.Calls()
	returned := float64(ended[Succeeded] + ended[Failed] + ended[TimedOut] + ended[Neutral])
	return 2 * c.Latency.quantile(0.9*returned/max(returned+float64(ended[Cancelled]), 1))
}

// openPeriod returns what has happened in the open period, and how many calls wait for the dependency.
func (c *Counters) openPeriod() (p periodCounts, waiting int64) {
	ended, inFlight := c.Calls()
	base := &c.recent.base
	p.start, p.fallbacks = base.start, uint32(c.Fallbacks.Load())-base.fallbacks
	p.waiting, p.gaveUp = base.waiting, c.recent.gaveUp
	for o, n := range ended {
		p.calls[o] = uint32(n) - base.calls[o] // right even if the counter has wrapped
	}
	return p, max(inFlight-c.Parked.Load(), 0)
}

// closePeriod starts a period at now, if the open one is over.
func (c *Counters) closePeriod(now int64) {
	r := &c.recent
	end := r.due.Load()
	if now < end {
		return
	}
	p, waiting := c.openPeriod()
	r.since, r.silence = c.with(&p, waiting, end).Since, r.silence.with(&p, waiting, end)
	if !p.isEmpty() {
		copy(r.closed[1:], r.closed[:])
		r.closed[0] = p
	}
	if now-r.closed[0].start > horizon {
		r.since, r.silence.abandoned, r.silence.abandonedSince = Onsets{}, 0, 0
	}
	r.base.waiting, r.gaveUp = uint32(waiting), 0
	r.base.start, r.base.fallbacks = now, r.base.fallbacks+p.fallbacks
	for o, n := range p.calls {
		r.base.calls[o] += n
	}
	r.due.Store(now + period)
}

// Recent describes the calls up to now.
func (c *Counters) Recent(now int64) Recent {
	r := &c.recent
	r.mu.Lock()
	defer r.mu.Unlock()
	c.closePeriod(now)
	p, waiting := c.openPeriod()
	state := c.with(&p, waiting, now)
	if total := r.silence.with(&p, waiting, now).overdue(c, now); total.Since != 0 {
		total.Since = min(total.Since, cmp.Or(state.Hang.Since, now))
		state.Hang = total
	}
	if r.lastFailure != 0 && now-r.lastFailure <= horizon {
		state.LastError, state.LastFailure = r.lastError, r.lastFailure
	}
	return state
}

// with returns the state at now, given the open period.
func (c *Counters) with(open *periodCounts, waiting, now int64) Recent {
	r := &c.recent
	var state Recent
	var first Onsets
	var calls, returned, gaveUp int64
	add := func(p *periodCounts) {
		if age := now - p.start; p.isEmpty() || age > horizon || age > window && calls >= enough {
			return
		}
		state.From, state.Until = p.start, max(state.Until, min(p.start+period, now))
		state.Fallbacks += int64(p.fallbacks)
		for o, n := range p.calls {
			state.Calls[o] += int64(n)
			calls += int64(n)
		}
		returned, gaveUp = returned+p.returned(), gaveUp+int64(p.gaveUp)
		first = Onsets{
			hanging:  cmp.Or(timeIf(p.gaveUp != 0, p.start), first.hanging),
			Failing:  cmp.Or(timeIf(notable(int64(p.calls[Failed]+p.calls[TimedOut]), int64(p.calls[Succeeded])), p.start), first.Failing),
			Limited:  cmp.Or(timeIf(p.calls[Limited] != 0, p.start), first.Limited),
			Shedding: cmp.Or(timeIf(p.calls[Full] != 0, p.start), first.Shedding),
		}
	}
	add(open)
	for i := range r.closed {
		add(&r.closed[i])
	}
	state.Since = Onsets{
		Failing:  timeIf(failing(state.Calls[Failed]+state.Calls[TimedOut], state.Calls[Succeeded]), cmp.Or(r.since.Failing, first.Failing)),
		Limited:  timeIf(first.Limited != 0, cmp.Or(r.since.Limited, first.Limited)),
		Shedding: timeIf(first.Shedding != 0, cmp.Or(r.since.Shedding, first.Shedding)),
	}

	// An attempt may be cancelled while its call goes on, as when a hedge wins.
	gaveUp = min(gaveUp, state.Calls[Cancelled])
	stuck, stuckSince := c.stuck(open, waiting, now)
	if stuck+gaveUp >= enough && (stuck >= enough || notable(gaveUp, returned)) && returned > 0 {
		state.Since.hanging = cmp.Or(r.since.hanging, min(cmp.Or(first.hanging, now), cmp.Or(stuckSince, now)))
		state.Hang = Hang{Waiting: stuck, Abandoned: gaveUp, Since: state.Since.hanging, Partial: true}
	}
	return state
}

// stuck returns how many calls are known to have been in flight for unusually long, and a time by which
// they had begun. No call is tracked: they are those that were waiting then, less all that have ended since.
func (c *Counters) stuck(open *periodCounts, waiting, now int64) (n, since int64) {
	ended := open.returned() + int64(open.calls[Cancelled])
	for i := range c.recent.closed {
		p := &c.recent.closed[i]
		ended += p.returned() + int64(p.calls[Cancelled])
		if n := min(int64(p.waiting)-ended, waiting); n > 0 && now-p.start >= overdueAfter && now-p.start > int64(c.usualLatency()) {
			return n, p.start
		}
	}
	return 0, 0
}

func (s silence) with(open *periodCounts, waiting, now int64) silence {
	if open.returned() > 0 {
		s = silence{}
	} else if n := open.calls[Cancelled]; n > 0 {
		s.abandoned, s.abandonedSince = s.abandoned+int64(n), cmp.Or(s.abandonedSince, open.start)
	}
	s.waiting, s.waitingSince = waiting, timeIf(waiting > 0, cmp.Or(s.waitingSince, now))
	return s
}

// overdue leaves out calls that are no later than is usual for their guard.
func (s silence) overdue(c *Counters, now int64) (h Hang) {
	wait := fewOverdueAfter
	if s.waiting+s.abandoned >= enough {
		wait = overdueAfter
	}
	if s.abandoned > 0 && now-s.abandonedSince >= wait {
		h.Abandoned, h.Since = s.abandoned, s.abandonedSince
	}
	if waited := now - s.waitingSince; s.waiting > 0 && waited >= wait && waited >= int64(c.usualLatency()) {
		h.Waiting, h.Since = s.waiting, min(s.waitingSince, cmp.Or(h.Since, now))
	}
	return h
}

func timeIf(holds bool, t int64) int64 {
	if holds {
		return t
	}
	return 0
}
