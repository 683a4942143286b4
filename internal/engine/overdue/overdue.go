// Package overdue finds the calls that go on past their timeout, because they ignore their context.
package overdue

import (
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/stripe"
)

// Grace is how long a call has to notice its timeout, and to end with an error of its own.
// It is also the least time between two searches, so that a hang of many calls needs few.
const Grace = 50 * time.Millisecond

// A Watch holds running calls, each with a value. They share a few timers, since
// one for each would cost more than the rest of a call. It is safe for concurrent use.
type Watch[V any] struct {
	clock  *clock.Clock
	report func(value *V, now int64)
	lists  [stripe.N]list[V]
}

type list[V any] struct {
	mu      sync.Mutex
	entries []*Entry[V] // the first are in use, and the rest wait to be used again
	used    int
	timer   *time.Timer
	firesAt int64 // zero while the timer is not set
	_       [8]byte
}

// An Entry is one call's place in a [Watch].
type Entry[V any] struct {
	Value V

	list     *list[V]
	index    int
	timeout  *deadline.Context
	reported bool
}

// New returns a watch that calls report once for each call that is overdue. Meanwhile that call cannot be removed.
func New[V any](c *clock.Clock, report func(value *V, now int64)) *Watch[V] {
	return &Watch[V]{clock: c, report: report}
}

// Add watches a call whose timeout is now set for due. The stripe is from stripe.Pick.
func (w *Watch[V]) Add(onStripe int, timeout *deadline.Context, due int64, value *V) *Entry[V] {
	l := &w.lists[onStripe%stripe.N]
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.used == len(l.entries) {
		l.entries = append(l.entries, &Entry[V]{list: l, index: l.used})
	}
	e := l.entries[l.used]
	l.used++
	e.Value = *value
	e.timeout = timeout
	e.reported = false
	w.searchBy(l, due+int64(Grace))
	return e
}

// Remove ends the watch over a call, and reports whether it was found overdue. The entry must not be used again.
func (e *Entry[V]) Remove() (reported bool) {
	l := e.list
	l.mu.Lock()
	defer l.mu.Unlock()
	l.used--
	if last := l.entries[l.used]; last != e {
		l.entries[e.index], l.entries[l.used] = last, e
		last.index, e.index = e.index, l.used
	}
	return e.reported
}

// searchBy makes sure that the list is searched no later than at.
func (w *Watch[V]) searchBy(l *list[V], at int64) {
	if l.firesAt != 0 && l.firesAt <= at {
		return
	}
	l.firesAt = at
	wait := time.Duration(at - w.clock.Now())
	if l.timer == nil {
		l.timer = time.AfterFunc(wait, func() { w.search(l) })
	} else {
		l.timer.Reset(wait)
	}
}

// spareEntries is how many unused entries a list keeps beyond as many as it uses.
const spareEntries = 256

func (w *Watch[V]) search(l *list[V]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.firesAt = 0
	now, next := w.clock.Now(), int64(clock.Never)
	for _, e := range l.entries[:l.used] {
		switch due := e.timeout.Due(now); {
		case e.reported:
		case due <= now-int64(Grace):
			e.reported = true
			w.report(&e.Value, now)
		default:
			next = min(next, due)
		}
	}
	if next != clock.Never {
		w.searchBy(l, max(next, now)+int64(Grace))
	}
	if keep := 2*l.used + spareEntries; len(l.entries) > keep {
		clear(l.entries[keep:])
		l.entries = l.entries[:keep]
	}
	// A search follows every Add, so this is soon enough to let go of the calls that have ended.
	for _, e := range l.entries[l.used:] {
		*e = Entry[V]{list: l, index: e.index}
	}
}
