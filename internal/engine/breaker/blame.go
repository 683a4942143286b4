package breaker

import (
	"slices"
	"time"
)

// One client, or one broken path, must not open a breaker for everybody. So a breaker that trips first looks for a
// pattern in its bad calls, such as "GET /orders/*/pdf" or "requests from 10.0.0.7":
//
//   - If calls outside the pattern have been succeeding, the pattern becomes a culprit. It gets a breaker of its own,
//     which opens, and this one stays closed.
//   - If nothing is known of them, this one opens, but lets a few of them through at once as early trials. One that
//     succeeds closes it, and makes the pattern a culprit. One that fails widens the pattern.
//
// A few culprits may begin together, such as two paths that one release has broken. Each is then a pattern.
//
// Nothing is kept for each client or path, so a flood of them takes no memory, and a healthy breaker does no work.

const (
	maxCulprits = 8
	// forgetAfter is how long a culprit is kept that makes no call when its trial is due.
	forgetAfter = time.Minute

	// A real outage may look like a pattern at first. These two bound the calls that the mistake lets through.
	earlyTrials = 5
	waryStreak  = 5 // failures in a row open a breaker that has just blamed a culprit
)

// A suspicion is what a breaker that is not closed thinks may be the only calls that fail.
type suspicion struct {
	all    pattern  // fits all of the bad calls
	likely patterns // fit most of them
	// narrowed is set while only the likely ones are suspected.
	narrowed bool
	left     int // early trials that may still begin
	out      []Ticket
	// othersFailed is set once an early trial has failed.
	othersFailed bool
}

func (s *suspicion) suspects() patterns {
	if s.narrowed {
		return s.likely
	}
	return patterns{s.all}
}

// A culprit is a pattern of calls that have a breaker of their own, until that has closed and ramped up.
type culprit struct {
	traits
	name    string
	breaker *Breaker
}

func (c *culprit) over(now int64) bool {
	s := c.breaker.Snapshot(now)
	if s.Last.To == Closed {
		return s.Share == 1
	}
	return now-max(s.Until, s.Last.At) > int64(forgetAfter)
}

// For returns the breaker that judges a source's calls: that of a culprit, or else b.
func (b *Breaker) For(s *Source, now int64) *Breaker {
	if b.culprits.Load() == nil {
		return b
	}
	return b.forCulprit(s, now)
}

func (b *Breaker) forCulprit(s *Source, now int64) *Breaker {
	if due := b.reviewAt.Load(); now >= due && b.reviewAt.CompareAndSwap(due, now+int64(time.Second)) {
		b.mu.Lock()
		b.setCulprits(b.liveCulprits(now))
		b.mu.Unlock()
	}
	if c := b.culpritOf(s, now); c != nil {
		return c.breaker
	}
	return b
}

// culpritOf returns the culprit that s belongs to, unless its calls all pass again.
func (b *Breaker) culpritOf(s *Source, now int64) *culprit {
	all := b.allCulprits()
	if len(all) == 0 {
		return nil
	}
	call := s.traits(b.seed)
	for _, c := range all {
		if c.match(&call) && c.breaker.Pass(now) == 0 {
			return c
		}
	}
	return nil
}

// Culprits yields the name and the breaker of each pattern of calls that is judged apart.
func (b *Breaker) Culprits(now int64, visit func(name string, b *Breaker)) {
	for _, c := range b.liveCulprits(now) {
		visit(c.name, c.breaker)
	}
}

// HasCulprits reports whether some calls may be judged apart.
func (b *Breaker) HasCulprits() bool { return b.culprits.Load() != nil }

func (b *Breaker) allCulprits() []*culprit {
	if all := b.culprits.Load(); all != nil {
		return *all
	}
	return nil
}

func (b *Breaker) liveCulprits(now int64) []*culprit {
	return slices.DeleteFunc(slices.Clone(b.allCulprits()), func(c *culprit) bool { return c.over(now) })
}

func (b *Breaker) setCulprits(all []*culprit) {
	if len(all) == 0 {
		b.culprits.Store(nil)
	} else {
		b.culprits.Store(&all)
	}
}

// blame deals with a trip, and reports whether it has found a culprit, so that b stays closed.
func (b *Breaker) blame(trip Transition) bool {
	if len(b.history.examples) == 0 {
		return false
	}
	count := int(trip.Failures + trip.Slow)
	if trip.Cause.isStreak() {
		count = b.streak
	}
	h := &b.history
	bad := h.latestBad(count)
	most, all := h.patternOf(bad, mostPercent, b.seed), h.patternOf(bad, 100, b.seed)
	// A culprit that is too narrow costs one more trip, but one that is too wide rejects good calls while it lasts.
	likely := h.separate(bad, &most, b.seed)
	if likely == nil {
		likely = patterns{most}
	}
	for _, suspects := range []patterns{likely, {most}, {all}} {
		if h.othersSucceed(suspects, trip.At-b.recently()) {
			b.forgetCalls(trip.At)
			b.addCulprits(suspects, trip, trip.At)
			return true
		}
	}
	b.suspicion = &suspicion{all: all, likely: likely, narrowed: b.tooWide(&all, likely), left: earlyTrials}
	return false
}

// tooWide reports whether narrower patterns are the better guess: wide
// names no client or path, or it takes in a call that succeeded and they do not.
func (b *Breaker) tooWide(wide *pattern, narrower patterns) bool {
	if !narrower.specific() {
		return false
	}
	return !wide.specific() || slices.ContainsFunc(b.successes, func(call pastCall) bool {
		return wide.match(&call.traits) && !narrower.match(&call.traits)
	})
}

// recently is how long evidence lasts. A window of calls has no length in time.
func (b *Breaker) recently() int64 { return int64(max(b.config.Window, b.config.OpenFor)) }

// addCulprits gives the calls of each pattern a breaker of their own, which trip opens.
func (b *Breaker) addCulprits(found patterns, trip Transition, now int64) {
	all := b.liveCulprits(now)
	for _, p := range found {
		c := &culprit{traits: p.traits, name: p.String()}
		c.breaker = New(b.config, trip.At, b.changed)
		c.breaker.name = c.name
		c.breaker.sample = trip.Sample
		c.breaker.move(trip)

		all = slices.DeleteFunc(all, func(other *culprit) bool { return c.match(&other.traits) })
		all = appendLatest(all, c, maxCulprits)
	}
	b.setCulprits(all)
	b.waryUntil = now + b.recently()
}

// AdmitEarly returns the ticket of an early trial, if the breaker is not closed and may be
// so only because of calls unlike this one. Otherwise it returns the zero Ticket.
func (b *Breaker) AdmitEarly(s *Source) Ticket {
	if !s.known() || b.IsClosed() {
		return 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.unsuspected(s) {
		return 0
	}
	b.tickets++
	b.suspicion.left--
	b.suspicion.out = append(b.suspicion.out, b.tickets)
	return b.tickets
}

// RefusingFor reports whether a call from s, which may be nil, would get no ticket of any kind.
func (b *Breaker) RefusingFor(s *Source, now int64) bool {
	b = b.For(s, now)
	if !b.Refusing(now) {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.unsuspected(s)
}

func (b *Breaker) unsuspected(s *Source) bool {
	if b.suspicion == nil || b.suspicion.left == 0 || !s.known() {
		return false
	}
	call := s.traits(b.seed)
	// A client that has only ever had failures waits for the ordinary trial, whatever it asks for next.
	sameClient := call[ofClient] != 0 && call[ofClient] == b.suspicion.all.traits[ofClient]
	if sameClient && len(b.successes) == 0 && b.reopens == 0 {
		return false
	}
	return !b.suspicion.suspects().match(&call)
}

// InDoubt reports whether it has just opened for the failures of one client or path, while
// other calls succeeded not long ago. The next of those will tell whether there is an outage.
func (b *Breaker) InDoubt(now int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.suspicion == nil || b.suspicion.othersFailed || now-b.opened.At > b.recently() {
		return false
	}
	suspected := b.suspicion.suspects()
	return suspected.specific() && slices.ContainsFunc(b.successes, func(call pastCall) bool {
		return now-call.at < int64(forgetAfter) && call.traits != traits{} && !suspected.match(&call.traits)
	})
}

func (b *Breaker) isEarly(t Ticket) bool {
	return b.suspicion != nil && slices.Contains(b.suspicion.out, t)
}

// endEarly reports whether t was an early trial that was still out.
func (b *Breaker) endEarly(t Ticket) bool {
	if !b.isEarly(t) {
		return false
	}
	b.suspicion.out = slices.DeleteFunc(b.suspicion.out, func(out Ticket) bool { return out == t })
	return true
}

func (b *Breaker) recordEarly(s *Source, now int64, bad bool) {
	suspected, call := b.suspicion.suspects(), s.traits(b.seed)
	if bad {
		b.suspicion.othersFailed = true
		b.suspicion.narrowed = false
	}
	switch {
	case bad && s.known():
		b.suspicion.all.widen(&call)
	case bad:
		b.suspicion.all = pattern{}
	case !suspected.match(&call): // else another early trial has failed meanwhile, and it was much like this one
		trip := b.opened
		b.move(Transition{To: Closed, At: now, Cause: OthersSucceed})
		b.addCulprits(suspected, trip, now)
	}
}

// suspectTrial follows an ordinary trial that failed. If most calls come from a culprit, so do most trials,
// and the breaker would stay open long after an outage. So such a trial earns the others an early one.
func (b *Breaker) suspectTrial(s *Source) {
	suspicion, call := b.suspicion, s.traits(b.seed)
	if suspicion != nil && suspicion.likely.match(&call) {
		suspicion.narrowed = true
		suspicion.left = max(suspicion.left, 1)
		suspicion.out = suspicion.out[max(len(suspicion.out)-earlyTrials, 0):] // some may never return
	}
}
