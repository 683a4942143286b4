package bulkhead

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/chain"
)

// toleratedLosses is how many calls a line may lose, to cancellations for example, before it counts as being shed.
const toleratedLosses = 2

// forgivenAfter is how many calls a line that never empties must serve in a row for its losses to be forgotten.
const forgivenAfter = 64

// A line holds the waiting calls of one key and one class, in the order of service.
//
// That is the order of arrival, until calls come that are linked to others. The line is then ranked: visits go first,
// and then the oldest requests. While it is being shed, each request's lot adds a head start to its age.
type line struct {
	waiters   []*waiter
	key       *keyState
	class     int
	lost      int    // calls that left without a slot, since the line was last served to its end or forgiven
	served    int    // calls in a row since the last of those
	shedUntil int64  // until when it counts as having been shed lately
	turn      uint64 // when it formed or was last served: lines whose keys hold as much take turns
	index     [2]int // in the two orders of its class

	ranked      bool
	rankedUntil int64
	spread      time.Duration // the mean head start
	lot         chain.Lot     // of the last call that brought none
}

// A standing is a [chain.Rank] on the bulkhead's clock.
type standing struct {
	request   *chain.Request // nil if the call stands alone
	visit     int64          // the largest value if it has none
	began     int64
	headStart float64
	arrival   uint64 // counts the queue's calls
}

func (l *line) Len() int        { return len(l.waiters) }
func (l *line) first() *waiter  { return l.waiters[0] }
func (l *line) last() *waiter   { return l.waiters[len(l.waiters)-1] }
func (l *line) beingShed() bool { return l.lost > toleratedLosses }

func (l *line) lose() {
	l.lost++
	l.served = 0
}

// reset makes an empty line fit for another key.
func (l *line) reset() { *l = line{key: l.key, class: l.class} }

func (s standing) inVisit() bool { return s.visit != math.MaxInt64 }

// stand returns the standing of a call that is made for r, which may be nil, and reports whether it is linked.
func (l *line) stand(r *chain.Request, now int64) (s standing, linked bool) {
	rank, ok := r.Queue()
	if !ok {
		l.lot = l.lot.Next()
		rank.Lot = l.lot
	}
	s.request = r
	s.visit = cmp.Or(rank.Visit, math.MaxInt64)
	s.began = now - int64(rank.Age)
	s.headStart = rank.HeadStart()
	return s, rank.Linked
}

func (l *line) compare(a, b *waiter) int {
	byArrival := cmp.Compare(a.arrival, b.arrival)
	if !l.ranked {
		return byArrival
	}
	if a.inVisit() && b.inVisit() {
		// If more visits have begun than fit, all slow down. Were the oldest first, the newest would time out.
		return cmp.Or(cmp.Compare(a.began, b.began), byArrival)
	}
	return cmp.Or(cmp.Compare(a.visit, b.visit), cmp.Compare(l.start(a), l.start(b)), byArrival)
}

// start is when w's request began, less its head start.
func (l *line) start(w *waiter) int64 { return w.began - int64(w.headStart*float64(l.spread)) }

// arrange sets the order. The spread follows a latency, so small changes in it are ignored.
func (l *line) arrange(ranked bool, spread time.Duration) {
	if ranked == l.ranked && spread <= 2*l.spread && l.spread <= 2*spread {
		return
	}
	l.ranked = ranked
	l.spread = spread
	slices.SortFunc(l.waiters, l.compare)
}

func (l *line) insert(w *waiter) {
	i, _ := slices.BinarySearchFunc(l.waiters, w, l.compare)
	l.waiters = slices.Insert(l.waiters, i, w)
}

// remove closes the gap from the nearer end, so that serving the first call moves no other.
func (l *line) remove(w *waiter) {
	i, _ := slices.BinarySearchFunc(l.waiters, w, l.compare)
	if i >= l.Len()/2 {
		l.waiters = slices.Delete(l.waiters, i, i+1)
		return
	}
	copy(l.waiters[1:], l.waiters[:i])
	l.waiters[0] = nil
	l.waiters = l.waiters[1:]
}
