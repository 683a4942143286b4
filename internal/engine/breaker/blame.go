package breaker

import (
	"hash/maphash"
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
// Nothing is kept for each client or path, so a flood of them takes no memory, and a healthy breaker does no work.

const (
	// remembered is how many calls are searched for a pattern.
	remembered = 64
	// examples is how many of the latest bad calls may lend it their text. Some may be strays.
	examples = 4
	// mostPercent of the bad calls must fit a pattern, which leaves room for everybody's usual failures.
	mostPercent = 80
	maxCulprits = 8
	// forgetAfter is how long a culprit is kept that makes no call when its trial is due.
	forgetAfter = time.Minute

	// A real outage may look like a pattern at first. These two bound the calls that the mistake lets through.
	earlyTrials = 5
	waryStreak  = 5 // failures in a row open a breaker that has just blamed a culprit
)

// A history holds the latest bad calls, and the success that followed each. Those take the lock in any case.
type history struct {
	calls    []pastCall // oldest first
	examples []Source
}

type pastCall struct {
	traits
	at  int64
	bad bool
}

func (h *history) endsBadly() bool { return len(h.calls) > 0 && h.calls[len(h.calls)-1].bad }

// remember takes in a call that a closed breaker has recorded under its lock, which few successes are.
func (b *Breaker) remember(s *Source, now int64, bad bool) {
	h := &b.history
	if len(h.calls) == 0 && !s.known() {
		return
	}
	call := pastCall{s.traits(b.seed), now, bad}
	if bad || h.endsBadly() {
		h.calls = appendLatest(h.calls, call, remembered)
	}
	switch {
	case !s.known():
	case bad:
		h.examples = appendLatest(h.examples, s.kept(), examples)
	default:
		b.successes = appendLatest(b.successes, call, examples)
	}
}

// appendLatest appends to a list that keeps only its latest n elements.
func appendLatest[T any](list []T, latest T, n int) []T {
	if len(list) == n {
		list = slices.Delete(list, 0, 1)
	}
	return append(list, latest)
}

// patternOf returns the narrowest pattern that it finds to fit so many percent of the latest n bad calls.
func (h *history) patternOf(n, percent int, seed maphash.Seed) (best pattern) {
	var bad []*traits
	for i := len(h.calls) - 1; i >= 0 && len(bad) < n; i-- {
		if h.calls[i].bad {
			bad = append(bad, &h.calls[i].traits)
		}
	}
	fits := func(p *pattern) bool {
		matches := 0
		for _, call := range bad {
			if p.match(call) {
				matches++
			}
		}
		return 100*matches >= percent*len(bad)
	}
	for _, example := range slices.Backward(h.examples) {
		p := pattern{example: example}
		for i, trait := range example.traits(seed) {
			p.traits[i] = trait
			if !fits(&p) {
				p.traits[i] = 0
			}
		}
		p.tidy()
		if p.size() > best.size() {
			best = p
		}
	}
	return best
}

// othersSucceed reports whether most calls outside p have succeeded since p's began to fail.
// It looks no further back than since.
func (h *history) othersSucceed(p *pattern, since int64) bool {
	began, lead := false, 0
	for i := range h.calls {
		switch call := &h.calls[i]; {
		case call.at < since:
		case p.match(&call.traits):
			began = began || call.bad
		case call.bad:
			lead--
		case began:
			lead++
		}
	}
	return lead > 0
}

// A suspicion is what a breaker that is not closed thinks may be the only calls that fail.
type suspicion struct {
	all, most pattern // fit all of the bad calls, and most of them
	left      int     // early trials that may still begin
	out       []Ticket
	// othersFailed is set once an early trial has failed.
	othersFailed bool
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
	bad := int(trip.Failures + trip.Slow)
	if trip.Cause.isStreak() {
		bad = b.streak
	}
	most, all := b.history.patternOf(bad, mostPercent, b.seed), b.history.patternOf(bad, 100, b.seed)
	for _, p := range []*pattern{&most, &all} {
		if p.size() > 0 && b.history.othersSucceed(p, trip.At-b.recently()) {
			b.forgetCalls(trip.At)
			b.addCulprit(p, trip, trip.At)
			return true
		}
	}
	b.suspicion = &suspicion{all: all, most: most, left: earlyTrials}
	return false
}

// recently is how long evidence lasts. A window of calls has no length in time.
func (b *Breaker) recently() int64 { return int64(max(b.config.Window, b.config.OpenFor)) }

// addCulprit gives the calls of p a breaker of their own, which trip opens.
func (b *Breaker) addCulprit(p *pattern, trip Transition, now int64) {
	c := &culprit{traits: p.traits, name: p.String()}
	c.breaker = New(b.config, trip.At, b.changed)
	c.breaker.name = c.name
	c.breaker.sample = trip.Sample
	c.breaker.move(trip)

	others := slices.DeleteFunc(b.liveCulprits(now), func(other *culprit) bool { return c.match(&other.traits) })
	b.setCulprits(appendLatest(others, c, maxCulprits))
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
	suspected, call := &b.suspicion.all, s.traits(b.seed)
	// A client that has only ever had failures waits for the ordinary trial, whatever it asks for next.
	sameClient := call[ofClient] != 0 && call[ofClient] == suspected.traits[ofClient]
	if sameClient && len(b.successes) == 0 && b.reopens == 0 {
		return false
	}
	return !suspected.match(&call)
}

// InDoubt reports whether it has just opened for the failures of one client or path, while
// other calls succeeded not long ago. The next of those will tell whether there is an outage.
func (b *Breaker) InDoubt(now int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.suspicion == nil || b.suspicion.othersFailed || now-b.opened.At > b.recently() {
		return false
	}
	suspected := &b.suspicion.all
	clientOrPath := suspected.traits[ofClient] != 0 || suspected.lastSegment() >= 0
	return clientOrPath && slices.ContainsFunc(b.successes, func(call pastCall) bool {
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
	suspected, call := b.suspicion.all, s.traits(b.seed)
	b.suspicion.othersFailed = b.suspicion.othersFailed || bad
	switch {
	case bad && s.known():
		b.suspicion.all.widen(&call)
	case bad:
		b.suspicion.all = pattern{}
	case !suspected.match(&call): // else another early trial has failed meanwhile, and it was much like this one
		trip := b.opened
		b.move(Transition{To: Closed, At: now, Cause: OthersSucceed})
		b.addCulprit(&suspected, trip, now)
	}
}

// suspectTrial follows an ordinary trial that failed. If most calls come from a culprit, so do most trials,
// and the breaker would stay open long after an outage. So such a trial earns the others an early one.
func (b *Breaker) suspectTrial(s *Source) {
	suspicion, call := b.suspicion, s.traits(b.seed)
	if suspicion != nil && suspicion.most.size() > 0 && suspicion.most.match(&call) {
		suspicion.all = suspicion.most
		suspicion.left = max(suspicion.left, 1)
		suspicion.out = suspicion.out[max(len(suspicion.out)-earlyTrials, 0):] // some may never return
	}
}
