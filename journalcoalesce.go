package fusebox

import (
	"fmt"
	"time"
)

const (
	// A guard has an allowance for journalling its keys and replicas one by one:
	// keyBurst outages at once, and one more every keyEvery.
	keyBurst = 20
	keyEvery = 5 * time.Minute
	// maxOutages bounds the outages that are followed, since a breaker that is evicted or removed never closes.
	maxOutages = 20_000
)

// A coalescer turns the transitions of breakers into fewer journal entries. One entry stands for all of
// an outage's failed trials, and one for the transitions of a guard's keys beyond its allowance.
//
// A journal only grows at its end, so such an entry is written again whenever its
// count has doubled, and when it is final. Readers keep the latest.
type coalescer struct {
	outages map[subject]*outage // breakers whose opening was journalled
	floods  map[string]*flood   // by guard
}

func newCoalescer() coalescer {
	return coalescer{outages: map[subject]*outage{}, floods: map[string]*flood{}}
}

// add returns the entries to write for e.
func (c *coalescer) add(e Event) (entries []Event) {
	if e.Kind != KindBreaker || e.To == "" {
		return []Event{e}
	}
	breaker := subject{e.Kind, e.Name, e.Key}
	if o := c.outages[breaker]; o != nil {
		if e.isTrial() {
			return o.addTrial(e)
		}
		// The outage is over. Either the breaker closes, or it was replaced and now opens anew.
		entries = o.unwritten()
		delete(c.outages, breaker)
		if e.To == Closed {
			return append(entries, e)
		}
	}
	if e.Key != "" {
		f := c.floodOf(e.Name)
		if e.From != Closed || !f.spendAllowance(e.Time) {
			return append(entries, f.add(e)...)
		}
	}
	if e.To == Open {
		entries = append(entries, c.makeRoom()...)
		c.outages[breaker] = new(outage)
	}
	return append(entries, e)
}

func (c *coalescer) floodOf(guard string) *flood {
	if c.floods[guard] == nil {
		c.floods[guard] = new(flood)
	}
	return c.floods[guard]
}

// makeRoom stops following outages until there is room for another. It returns what they held back.
func (c *coalescer) makeRoom() (entries []Event) {
	for breaker, o := range c.outages {
		if len(c.outages) < maxOutages {
			break
		}
		entries = append(entries, o.unwritten()...)
		delete(c.outages, breaker)
	}
	return entries
}

// unwritten returns the entries that are held back.
func (c *coalescer) unwritten() (entries []Event) {
	for _, o := range c.outages {
		entries = append(entries, o.unwritten()...)
	}
	for _, f := range c.floods {
		entries = append(entries, f.overflow.unwritten()...)
	}
	return entries
}

// An outage follows one breaker from its opening until it closes.
type outage struct {
	failed summary // its failed trials
	trial  *Event  // the move to half-open, until the trial's outcome is known
}

// isTrial reports whether a breaker's transition is the start of a trial, or its failure.
func (e *Event) isTrial() bool {
	return e.To == HalfOpen || e.To == Open && e.From != Closed
}

// addTrial returns the entries to write for the start or the failure of a trial.
func (o *outage) addTrial(e Event) []Event {
	if e.To == HalfOpen {
		o.trial = &e
		return nil
	}
	o.trial = nil
	if count := o.failed.Count + 1; count > 1 {
		e.Cause = fmt.Sprintf("%d trials failed; the last: %s", count, e.Cause)
	}
	return o.failed.add(e)
}

func (o *outage) unwritten() []Event {
	if o.trial == nil {
		return o.failed.unwritten()
	}
	return append(o.failed.unwritten(), *o.trial)
}

// A flood keeps a guard with many failing keys from filling the journal.
type flood struct {
	refilledAt time.Time // when the allowance will be whole again
	overflow   summary   // the transitions beyond the allowance
}

// spendAllowance reports whether one more key's outage may be journalled by itself, and counts it if so.
func (f *flood) spendAllowance(now time.Time) bool {
	refilledAt := later(f.refilledAt, now).Add(keyEvery)
	if refilledAt.Sub(now) > keyBurst*keyEvery {
		return false
	}
	f.refilledAt = refilledAt
	return true
}

// add counts a transition that gets no entry of its own, and returns the entries to write.
func (f *flood) add(e Event) (entries []Event) {
	if e.Time.Sub(f.overflow.Time) > keyEvery { // after a quiet spell, this is another flood
		entries = f.overflow.unwritten()
		f.overflow = summary{}
	}
	const cause = "too many keys to list: their breakers changed state %d more times, as the log shows; " +
		"the last: %s, %s"
	all := Event{
		Time: e.Time, Instance: e.Instance, Kind: e.Kind, Name: e.Name, Error: e.Error, RulesVersion: e.RulesVersion,
		Cause: fmt.Sprintf(cause, f.overflow.Count+1, e.To, e.Cause),
	}
	return append(entries, f.overflow.add(all)...)
}

// A summary is an entry that stands for several events.
type summary struct {
	Event
	written int // the count that the journal has
}

// add makes e the latest of the events, and returns the entry if it is due to be written.
func (s *summary) add(e Event) []Event {
	e.Since = s.Since
	if s.Count == 0 {
		e.Since = e.Time
	}
	e.Count = s.Count + 1
	s.Event = e
	if s.Count < 2*s.written {
		return nil
	}
	s.written = s.Count
	return []Event{e}
}

func (s *summary) unwritten() []Event {
	if s.Count == s.written {
		return nil
	}
	return []Event{s.Event}
}
