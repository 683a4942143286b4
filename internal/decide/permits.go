package decide

import (
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
)

const (
	// maxPermits bounds the permits that are open or being waited for.
	maxPermits = 50_000
	// permitLifetime is how long a permit stays open if its guard has no timeout.
	permitLifetime = time.Minute
	// lateReport is how long after its guard's timeout a worker can still say how a call ended.
	lateReport = time.Minute
)

var errAbandoned = errors.New("the worker never returned its permit")

// An openPermit is a call that a worker is making.
type openPermit struct {
	permit  fusebox.Permit
	settles []string // the limits whose cost can be settled
	sources []string // where those limits would find it in a response
	ended   func(error)
	expiry  *time.Timer
	overdue bool // its timeout has passed
}

func (o *openPermit) end(outcome error, costs map[string]int) {
	for limit, cost := range costs {
		fusebox.Settle(o.permit.Context(), limit, cost)
	}
	o.permit.Done(outcome)
	o.ended(outcome)
}

// A permitTable holds the open permits, by ids that cannot be guessed.
type permitTable struct {
	mu       sync.Mutex
	most     int
	reserved int
	// overdue counts the open permits that only wait for a late report. They have room of their own,
	// so that workers which never report cannot keep others out.
	overdue int
	open    map[string]*openPermit
}

// reserve makes room for a permit, before anything is charged for it. Either add or unreserve must follow.
func (t *permitTable) reserve() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reserved+len(t.open)-t.overdue >= t.most {
		return false
	}
	t.reserved++
	return true
}

func (t *permitTable) unreserve() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reserved--
}

// add keeps a permit until it is removed or expires, and returns its id.
func (t *permitTable) add(o *openPermit) string {
	id := rand.Text()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reserved--
	t.open[id] = o
	if deadline, ok := o.permit.Deadline(); ok {
		o.expiry = time.AfterFunc(time.Until(deadline), func() { t.timeOut(id) })
	} else {
		o.expiry = time.AfterFunc(permitLifetime, func() { t.abandon(id) })
	}
	return id
}

// timeOut frees a permit's slot, and leaves its outcome open: only the worker knows whether the call hung or it died.
func (t *permitTable) timeOut(id string) {
	if o := t.markOverdue(id); o != nil {
		o.permit.ReleaseSlot()
	} else {
		t.abandon(id)
	}
}

// markOverdue returns nil if the permit has ended, or if too many are overdue.
func (t *permitTable) markOverdue(id string) *openPermit {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := t.open[id]
	if o == nil || t.overdue >= t.most {
		return nil
	}
	t.overdue++
	o.overdue = true
	o.expiry = time.AfterFunc(lateReport, func() { t.abandon(id) })
	return o
}

func (t *permitTable) find(id string) *openPermit {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.open[id]
}

// remove returns a permit to the one caller that must end it, and nil to any other.
func (t *permitTable) remove(id string) *openPermit {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := t.open[id]
	if o == nil {
		return nil
	}
	delete(t.open, id)
	o.expiry.Stop()
	if o.overdue {
		t.overdue--
	}
	return o
}

// abandon ends a permit as neutral: a worker's death says nothing of the dependency.
func (t *permitTable) abandon(id string) {
	if o := t.remove(id); o != nil {
		for _, source := range o.sources { // the call may have been made, so it is not free as an error is
			o.permit.SettleAtLeast(source, 0)
		}
		o.end(fusebox.Neutral(errAbandoned), nil)
	}
}

func (t *permitTable) abandonAll() {
	t.mu.Lock()
	ids := slices.Collect(maps.Keys(t.open))
	t.mu.Unlock()
	for _, id := range ids {
		t.abandon(id)
	}
}
