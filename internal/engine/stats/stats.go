// Package stats counts a guard's calls and measures their latency.
package stats

import (
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/stripe"
)

// An Outcome is how a call or an attempt ended.
type Outcome uint8

// The outcomes. The last four are rejections.
const (
	Succeeded Outcome = iota
	Failed
	TimedOut  // by the guard's own timeout
	Neutral   // says nothing of the dependency
	Cancelled // neutral, and nobody is waiting for a fallback
	Checked   // admitted for a caller that never tells the outcome
	Limited
	Open
	Full
	Degraded
	outcomes
)

// Counts are calls by outcome.
type Counts [outcomes]int64

// Timing a call takes a second reading of the clock, a third of a quick call's
// cost. So while a stripe sees hotCalls within hotSpan, one call in sampling is timed.
const (
	hotCalls = 1024
	hotSpan  = int64(10 * time.Millisecond)
	sampling = 16
)

// Counters are one guard's. Those that every success touches are striped.
type Counters struct {
	// Go does not align the stripes with cache lines, so nearly a whole line lies between each and its neighbours.
	stripes [stripe.N]struct {
		_                         [56]byte
		begun, succeeded, checked atomic.Int64
		lap, hotUntil             atomic.Int64
	}
	_                                       [56]byte
	recent                                  recent
	outcomes                                [outcomes]atomic.Int64
	Retries, Hedges, Fallbacks, WouldRefuse atomic.Int64
	// Inherited and Untrusted count the requests that brought a rank, by whether their caller was believed.
	Inherited, Untrusted atomic.Int64
	// Parked is the calls in flight that are not waiting for the dependency: those that
	// wait for their turn or for a slow client, and connections that are established.
	Parked atomic.Int64
	// Unreported is the calls that have been given up, and only wait to be told their outcome. They are not in flight.
	Unreported atomic.Int64
	Latency    Histogram
}

// Begin counts a call on stripe i, and returns the weight of its latency: zero if it need not be timed.
func (c *Counters) Begin(i int, now int64) (weight int64) {
	if now >= c.recent.due.Load() {
		c.advance(now)
	}
	s := &c.stripes[i%stripe.N]
	n := s.begun.Add(1)
	if n%hotCalls == 0 {
		if took := now - s.lap.Swap(now); 0 < took && took < hotSpan {
			s.hotUntil.Store(now + hotSpan)
		}
	}
	switch {
	case now >= s.hotUntil.Load():
		return 1
	case n%sampling == 0:
		return sampling
	}
	return 0
}

// End counts a call's one outcome.
func (c *Counters) End(i int, o Outcome) {
	switch o {
	case Succeeded:
		c.stripes[i%stripe.N].succeeded.Add(1)
	case Checked:
		c.stripes[i%stripe.N].checked.Add(1)
	default:
		c.outcomes[o].Add(1)
	}
}

// Observe adds an attempt's latency to the histogram.
func (c *Counters) Observe(latency time.Duration, weight int64) { c.Latency.observe(latency, weight) }

func (c *Counters) begun() (n int64) {
	for i := range c.stripes {
		n += c.stripes[i].begun.Load()
	}
	return n
}

// Admitted returns the calls that were let through to run.
func (c *Counters) Admitted() int64 {
	n := c.begun()
	for o := Limited; o <= Degraded; o++ {
		n -= c.outcomes[o].Load()
	}
	for i := range c.stripes {
		n -= c.stripes[i].checked.Load()
	}
	return n
}

// Calls returns the calls that have ended, by outcome, and those that are in flight.
func (c *Counters) Calls() (ended Counts, inFlight int64) {
	for i := range c.stripes {
		ended[Succeeded] += c.stripes[i].succeeded.Load()
		ended[Checked] += c.stripes[i].checked.Load()
	}
	for o := range ended {
		ended[o] += c.outcomes[o].Load()
		inFlight -= ended[o]
	}
	inFlight += c.begun() // read after the outcomes, so that it is never below the calls that ended
	return ended, max(inFlight-c.Unreported.Load(), 0)
}
