package limit

import (
	"time"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

const (
	// Quarter divides the day of every time zone, so charges in one quarter belong to one day and one month.
	Quarter = int64(15 * time.Minute)
	// maxChanges bounds a shard's list while nothing drains it, as when the disk hangs.
	maxChanges = 1 << 18
	// sharedID stands for the shared counter, which has no text.
	sharedID fingerprint.Sum = 1
	// emptyLasts is how long an empty count stays saved, so that another process learns of a reset.
	emptyLasts = int64(time.Minute)
)

// A Tracker makes a table list the keys that change. A call only adds to its key's entry in that list,
// under the lock that it holds anyway. All else is left to [Table.Drain].
type Tracker struct {
	// Identify returns the id of a key's text: the same in every process, and for every spelling.
	Identify func(name string) fingerprint.Sum
	// Wake is called, under a lock, when there may be a first change to drain.
	Wake func()
}

// A Charge sums what a key's calls took within one [Quarter].
type Charge struct {
	Name    string
	Permits int64
	// At, Spec and Used are the turn, the rate and the count of the latest call. Used is
	// that of a window, and is zero if the call had to wait.
	At, Used int64
	Spec     *Spec
}

type change struct {
	Charge
	key Key
	// net is what the count has changed by. It is applied again if another process has saved the key meanwhile.
	net   int64
	reset bool
}

// A Count is a key's state as it is saved. One without a State is to be deleted.
type Count struct {
	ID      fingerprint.Sum
	State   []byte
	Expires int64

	key    Key
	net    int64
	reset  bool
	unused bool // it was reset before any call had brought its key
}

// Track starts listing changes or, with nil, stops that and forgets the counts that were restored and not used.
func (t *Table) Track(tracker *Tracker) {
	t.tracker.Store(tracker)
	if tracker == nil {
		t.saved.Store(nil)
	}
	s := t.lock(0)
	defer s.mu.Unlock()
	t.closeFastPath() // the call that opens it again notes the change
}

func (s *shard) changeOf(c *keyState) *change {
	if c.more == nil || c.more.change == 0 {
		return nil
	}
	return &s.changes[c.more.change-1]
}

// note returns a key's entry in the list, or nil if it cannot have one.
func (t *Table) note(s *shard, c *keyState, name string) *change {
	if ch := s.changeOf(c); ch != nil {
		return ch
	}
	return t.addChange(s, c, name)
}

func (t *Table) addChange(s *shard, c *keyState, name string) *change {
	tracker := t.tracker.Load()
	if tracker == nil {
		return nil
	}
	if len(s.changes) >= maxChanges {
		t.unnoted.Add(1)
		return nil
	}
	if len(s.changes) == 0 {
		s.tracked = true
		tracker.Wake()
	}
	next := change{Charge: Charge{Name: name}, key: c.key()}
	if earlier := s.changeOf(c); earlier != nil {
		next.net = earlier.net
		next.reset = earlier.reset
	}
	s.changes = append(s.changes, next)
	c.extra().change = len(s.changes)
	return &s.changes[len(s.changes)-1]
}

func (t *Table) noteCharge(s *shard, c *keyState, name string, cost, turn int64) {
	ch := s.changeOf(c)
	if ch == nil || ch.At/Quarter != turn/Quarter {
		ch = t.addChange(s, c, name)
		if ch == nil {
			return
		}
	}
	ch.net += cost
	ch.Permits += cost
	ch.At = turn
	if ch.Spec != c.spec { // storing a pointer costs more than comparing it
		ch.Spec = c.spec
	}
	if turn <= c.at {
		ch.Used = int64(c.used)
	}
}

func (t *Table) noteAdjustment(s *shard, c *keyState, name string, permits int64) {
	if ch := t.note(s, c, name); ch != nil {
		ch.net += permits
	}
}

// moveChanges hands the list on to the shards that have taken over the keys.
func (s *shard) moveChanges(next []shard) {
	for _, ch := range s.changes {
		into := shardOf(next, ch.key)
		into.changes = append(into.changes, ch)
		if c := into.find(uint64(ch.key)); c != nil {
			c.extra().change = len(into.changes)
		}
	}
}

// Changed reports whether [Table.Drain] has anything to return.
func (t *Table) Changed() (changed bool) {
	t.each(func(s *shard) { changed = changed || len(s.changes)+len(s.removed) > 0 })
	if saved := t.saved.Load(); saved != nil {
		return changed || saved.Changed()
	}
	return changed
}

// Drained is what has changed in a table.
type Drained struct {
	Charges []Charge
	// Counts are in order: of two with one ID, the later holds.
	Counts []Count
	// Unnoted counts the changes that are missing from both.
	Unnoted int64

	states encoder
}

// Drain empties the list of changes. It first puts the changes on top
// of what a [Restorer] was given for keys that are in use.
func (t *Table) Drain(now int64) Drained {
	restored := t.restored.Swap(false)
	d := Drained{Unnoted: t.unnoted.Swap(0)}
	changes := 0
	t.each(func(s *shard) { changes += len(s.changes) })
	d.Charges = make([]Charge, 0, changes) // here, where no call waits for the memory
	d.Counts = make([]Count, 0, changes)
	if saved := t.saved.Load(); saved != nil {
		saved.each(func(s *shard) { d.addRemoved(s, now) })
	}
	t.each(func(s *shard) {
		d.addRemoved(s, now)
		if restored {
			t.identifyChanged(s)
			t.mergeAll(s, now)
		}
		for i := range s.changes {
			ch := &s.changes[i]
			if ch.Permits > 0 {
				d.Charges = append(d.Charges, ch.Charge)
			}
			c, id := t.identified(s, ch)
			if c == nil || c.more == nil || c.more.change != i+1 {
				continue // it was evicted, or has a later entry
			}
			t.merge(s, c, id, now) // a key from before the table was tracked has only just got its id
			c.more.change = 0
			d.addCount(id, c, ch, now)
		}
		s.emptyChanges()
	})
	return d
}

func (d *Drained) addRemoved(s *shard, now int64) {
	for _, count := range s.removed {
		count.Expires = now + emptyLasts
		d.Counts = append(d.Counts, count)
	}
	s.removed = nil
}

func (d *Drained) addCount(id fingerprint.Sum, c *keyState, ch *change, now int64) {
	if id == 0 || c.spec == nil {
		return
	}
	expires := max(c.refilledAt(), now+emptyLasts)
	count := Count{ID: id, State: d.states.encode(c), Expires: expires, key: ch.key, net: ch.net, reset: ch.reset}
	d.Counts = append(d.Counts, count)
}

// emptyChanges keeps the list's memory while it is well used, so that steady traffic allocates nothing.
func (s *shard) emptyChanges() {
	if len(s.changes) < cap(s.changes)/8 {
		s.changes = nil
	}
	clear(s.changes)
	s.changes = s.changes[:0]
}

// identifyChanged gives each changed key its id.
func (t *Table) identifyChanged(s *shard) {
	for i := range s.changes {
		t.identified(s, &s.changes[i])
	}
}

// identified returns a changed key's state, or nil, and its id, which it gives the key if that has none yet.
func (t *Table) identified(s *shard, ch *change) (*keyState, fingerprint.Sum) {
	if ch.key == 0 {
		return t.closeFastPath(), sharedID
	}
	at := s.position(ch.key)
	if at < 0 {
		return nil, 0
	}
	if tracker := t.tracker.Load(); tracker != nil && s.id(at) == 0 && ch.Name != "" {
		if s.ids == nil {
			s.ids = make([]fingerprint.Sum, len(s.states), cap(s.states))
		}
		s.ids[at] = tracker.Identify(ch.Name)
	}
	return &s.states[at], s.id(at)
}

// Undrain lists counts as changed again, because they could not be saved.
func (t *Table) Undrain(counts []Count) {
	for _, count := range counts {
		if count.State == nil {
			continue // it expires by itself
		}
		s := t.lock(count.key)
		if count.unused {
			s.removed = append(s.removed, count)
		} else if c := t.lookUp(s, count.key); c != nil {
			if ch := t.note(s, c, ""); ch != nil {
				ch.net += count.net
				ch.reset = ch.reset || count.reset
			}
		}
		s.mu.Unlock()
	}
}

// MarkAll lists every key in use as changed, because the saved counts were lost.
func (t *Table) MarkAll() {
	t.each(func(s *shard) {
		if s == &t.shared {
			t.note(s, t.closeFastPath(), "")
		}
		for i := range s.states {
			t.note(s, &s.states[i], "")
		}
	})
}

// WindowEnd returns when the fixed window that holds an instant ends.
func (s *Spec) WindowEnd(at int64) int64 { return s.ReturnAt(at) }
