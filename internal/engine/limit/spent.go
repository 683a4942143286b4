package limit

import "sync/atomic"

// A spentMark says that the shared counter has no permit before a time, so that a flood need not take
// its lock to learn that. Whatever works on the counter's state erases the mark, since it may return permits.
type spentMark struct {
	until atomic.Int64
	spec  atomic.Pointer[Spec]
}

func (m *spentMark) erase() {
	if m.until.Load() != 0 {
		m.until.Store(0)
	}
}

// MarkSpent makes [Table.Spent] true until the shared counter's next permit, for the longest time at most.
func (t *Table) MarkSpent(spec *Spec, now, longest int64) {
	s := t.lock(0)
	defer s.mu.Unlock()
	c := t.find(s, 0, "", spec, now)
	if wait := c.wait(1); wait > 0 {
		t.spent.spec.Store(spec)
		t.spent.until.Store(c.at + min(wait, longest))
	}
}

// Spent reports whether the shared counter is known to have no permit now. It counts nothing.
func (t *Table) Spent(spec *Spec, now int64) bool {
	return now < t.spent.until.Load() && t.spent.spec.Load() == spec
}
