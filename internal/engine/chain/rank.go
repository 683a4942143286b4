package chain

import (
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// A Rank is where a request's calls stand among those of their priority and tenant.
//
// Age alone would put work that has begun first. But among new requests each instance would then serve whichever
// came as a slot fell free, and a request with calls on several instances would seldom get all of them. So every
// request also draws a lot, once, which gives it the same head start everywhere.
type Rank struct {
	// Visit is when its visit was admitted, in Unix milliseconds. It is 0 if it belongs to none.
	Visit int64
	// Age is negative if the request began at an edge whose clock is ahead.
	Age time.Duration
	Lot Lot
	// Served counts its calls that have waited for a slot in this process, and got one.
	Served int
	// Linked is set if other calls are known to stand or fall with this one.
	Linked bool
}

// longestRequest is for how long a request keeps its rank. One that lasts longer is a
// stream or a session, which would otherwise go before every other request for good.
const longestRequest = time.Minute

// standing returns when the request began, and its lot. A call that belongs to none is a request by itself.
func (r *Request) standing(now time.Time) (time.Time, Lot) {
	if r == nil || now.Sub(r.began).Abs() > longestRequest {
		return now, randomLot()
	}
	return r.began, r.lot
}

// Queue returns the rank of a call that has to wait. It reports false for a nil Request.
func (r *Request) Queue() (Rank, bool) {
	if r == nil {
		return Rank{}, false
	}
	now := time.Now()
	began, lot := r.standing(now)
	rank := Rank{Visit: r.visit.Load(), Age: now.Sub(began), Lot: lot}
	rank.Served = int(r.served.Load())
	rank.Linked = r.queued.Swap(true) || r.inherited || rank.Visit != 0
	return rank, true
}

// NoteServed records that one of the request's calls has got the slot that it waited for.
func (r *Request) NoteServed() {
	if r != nil {
		r.served.Add(1)
	}
}

// mostServed bounds what a request gains from its calls, or one that makes thousands would shut out all others.
const mostServed = 4

// HeadStart is that of the request's lot, and one more for each call that was served.
func (r Rank) HeadStart() float64 { return r.Lot.headStart() + float64(min(r.Served, mostServed)) }

// A Lot is a request's luck. The lowest is the best.
type Lot uint16

// headStart turns lots that are evenly spread into numbers with an exponential distribution, whose mean is 1.
// A given gain in age then improves a request's odds by the same factor, however deep the overload.
func (l Lot) headStart() float64 { return -math.Log((float64(l) + 1) / (math.MaxUint16 + 1)) }

// Lots deals lots. The zero value is ready, and safe for concurrent use. A nil one deals at random.
type Lots struct{ last atomic.Uint64 }

// goldenStep is 2⁶⁴ divided by the golden ratio. Such steps spread any run of lots evenly, so the requests
// that win come at a steadier pace than chance would give, and the cut between winners and losers moves less.
const goldenStep = 0x9e3779b97f4a7c15

// Next returns the lot that follows l in an even sequence.
func (l Lot) Next() Lot { return l + goldenStep>>48 }

func randomLot() Lot { return Lot(rand.Uint64() >> 48) } //nolint:gosec // it keeps no secret

func (l *Lots) draw() Lot {
	if l == nil {
		return randomLot()
	}
	if l.last.Load() == 0 { // instances must not deal in step
		l.last.CompareAndSwap(0, rand.Uint64()) //nolint:gosec // it keeps no secret
	}
	return Lot(l.last.Add(goldenStep) >> 48)
}
