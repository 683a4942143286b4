// Package overrides works out which overrides are in force on one instance, and what a shared store lacks.
//
// It merges three things for each subject: what the store holds, what the instance remembers of the store,
// and the instance's local change. The memory matters because a store can lose its data. Every instance then
// offers to put back what it knew, and the undos keep one that was out of touch from reviving an ended override.
//
// Subjects never affect each other, so a [Table] takes the store's news one subject at a time or as a whole list.
// A change costs the same however many subjects there are. The table is told the time, and does no I/O.
package overrides

import (
	"cmp"
	"iter"
	"time"
)

// ClockSkew is how long before this instance another's clock, or the store's, may end an override.
const ClockSkew = time.Second

// keepEnded is how long a stored override stays known after it has run out, in case the clock is set back.
const keepEnded = time.Hour

// A Value is what an override does. The table only needs to tell whether that has changed.
type Value[V any] interface{ Equal(other V) bool }

// An Entry is one override. Its Since tells it from the other overrides of its subject.
type Entry[V Value[V]] struct {
	Value        V
	Since, Until time.Time
	// Restored marks a stored entry that was put back from an instance's memory, which may be out of date.
	Restored bool
	// Lifts marks a local entry that holds nothing, and only sets the stored one aside.
	Lifts bool
}

// Equal reports whether e and other are the same override, or both nil.
func (e *Entry[V]) Equal(other *Entry[V]) bool {
	if e == nil || other == nil {
		return e == other
	}
	sameSpan := e.Since.Equal(other.Since) && e.Until.Equal(other.Until)
	return sameSpan && e.Lifts == other.Lifts && e.Value.Equal(other.Value)
}

// An Undo records that an override was ended early. It is kept for as long as the override would have lasted.
type Undo struct {
	// Since is that of the stored override that it ends, if there was one.
	Since time.Time
	Until time.Time
	// At is when it was made. It also ends every instance's local override from before then.
	At                       time.Time
	Instance, Author, Reason string
}

func (u *Undo) supersedes(other *Undo) bool {
	return other == nil || cmp.Or(u.Since.Compare(other.Since), u.At.Compare(other.At)) > 0
}

// A Record is what the store holds for one subject. Either part may be nil.
type Record[V Value[V]] struct {
	Override *Entry[V]
	Undo     *Undo
}

// isUndone reports whether the record's undo ends its override. Different instances' clocks are
// compared only for a restored override, so that one set on a slow clock is not taken for an old one.
func (r Record[V]) isUndone() bool {
	o, u := r.Override, r.Undo
	if o == nil || u == nil {
		return false
	}
	return o.Since.Equal(u.Since) || o.Restored && o.Since.Before(u.Since)
}

// A Repair is what must be done to the store's record of one subject. Its parts are nil where nothing is wrong.
type Repair[V Value[V]] struct {
	Restore *Entry[V] // store it again, marked as restored
	Delete  *Entry[V] // it was undone
	Undo    *Undo     // store it again
}

// A View is a subject's overrides that have not ended. Either may be nil.
type View[V Value[V]] struct{ Stored, Local *Entry[V] }

// InForce returns the override that acts on this instance, if any.
func (v View[V]) InForce() *Entry[V] {
	switch {
	case v.Local == nil:
		return v.Stored
	case v.Local.Lifts:
		return nil
	}
	return v.Local
}

// SetAside returns the stored override if a local one hides it. It is still in force on other instances.
func (v View[V]) SetAside() *Entry[V] {
	if v.Local == nil {
		return nil
	}
	return v.Stored
}

// A Change is a subject's view before and after a call of [Table.Settle].
type Change[S comparable, V Value[V]] struct {
	Subject       S
	Before, After View[V]
}

// A Table holds the overrides of subjects of type S. What it is given shows in its views once it is settled.
// It keeps the entries and undos that it is given, and never changes them.
// The zero Table is empty. It is not safe for concurrent use.
type Table[S comparable, V Value[V]] struct {
	// Forgot, if set, is told of each subject that the table no longer knows anything of.
	Forgot func(S)

	states    map[S]*state[S, V]
	unsettled []*state[S, V]
	faulty    map[S]*state[S, V] // those with a repair
	schedule  schedule[S, V]
	settledAt time.Time
}

// state is all that is known of one subject.
type state[S comparable, V Value[V]] struct {
	subject S
	found   Record[V] // what the store holds
	known   Record[V] // what the store should hold
	lost    bool      // the store has lost data, and has not been seen to agree with known since
	repair  Repair[V]
	local   *Entry[V]
	settled View[V]

	isUnsettled bool
	due         time.Time // zero unless it is in the schedule
	place       int       // there
}

// edit returns a subject's state, which the next Settle will look at.
func (t *Table[S, V]) edit(subject S) *state[S, V] {
	if t.states == nil {
		t.states, t.faulty = map[S]*state[S, V]{}, map[S]*state[S, V]{}
	}
	s := t.states[subject]
	if s == nil {
		s = &state[S, V]{subject: subject}
		t.states[subject] = s
	}
	if !s.isUnsettled {
		s.isUnsettled = true
		t.unsettled = append(t.unsettled, s)
	}
	return s
}

// Merge takes in what the store holds for one subject. An empty record says that it holds nothing.
func (t *Table[S, V]) Merge(subject S, found Record[V], now time.Time) {
	s := t.edit(subject)
	s.merge(found, now)
	if s.repair == (Repair[V]{}) {
		delete(t.faulty, subject)
	} else {
		t.faulty[subject] = s
	}
}

// Found returns the record that was last merged for a subject.
func (t *Table[S, V]) Found(subject S) Record[V] {
	if s := t.states[subject]; s != nil {
		return s.found
	}
	return Record[V]{}
}

// MergeAll takes in all that the store holds.
func (t *Table[S, V]) MergeAll(found map[S]Record[V], now time.Time) {
	for subject := range t.states {
		if _, listed := found[subject]; !listed {
			t.Merge(subject, Record[V]{}, now)
		}
	}
	for subject, record := range found {
		t.Merge(subject, record, now)
	}
}

func (s *state[S, V]) merge(found Record[V], now time.Time) {
	s.found = found
	s.mergeUndo(found, now)
	s.repair = Repair[V]{}
	if undo := s.known.Undo; undo != nil && undo.supersedes(found.Undo) {
		s.repair.Undo = undo
	}

	if s.knowsBetterThan(found.Override, now) {
		s.lost = true
		s.repair.Restore = s.known.Override
		return
	}
	s.lost = s.lost && s.wasEndedSince(found.Override)
	s.known.Override = found.Override
	if s.lost || s.known.isUndone() {
		s.repair.Delete = found.Override
		s.known.Override = nil
	}
}

// mergeUndo keeps the later of the known undo and the store's.
func (s *state[S, V]) mergeUndo(found Record[V], now time.Time) {
	s.forgetEndedUndo(now)
	undo := found.Undo
	if undo == nil {
		return
	}
	// The undo of the very override that is stored counts even if the known one came from a faster clock.
	endsStored := found.Override != nil && undo.Since.Equal(found.Override.Since)
	if !endsStored && !undo.supersedes(s.known.Undo) {
		return
	}
	s.known.Undo = undo
	if s.local != nil && s.local.Since.Before(undo.At) {
		s.local = nil
	}
}

func (s *state[S, V]) forgetEndedUndo(now time.Time) {
	if undo := s.known.Undo; undo != nil && !undo.Until.After(now) {
		s.known.Undo = nil
	}
}

// knowsBetterThan reports whether the known override should be put back in place of the store's, which may be nil.
func (s *state[S, V]) knowsBetterThan(found *Entry[V], now time.Time) bool {
	known, undo := s.known.Override, s.known.Undo
	switch {
	case known == nil:
		return false
	case known.Until.Sub(now) < ClockSkew:
		return false // it has run out by the store's clock
	case undo != nil && !undo.Since.Before(known.Since):
		return false
	case found == nil:
		return s.lost
	}
	// A restart from a snapshot brings back the override that the known one replaced.
	return (found.Restored || s.lost) && found.Since.Before(known.Since)
}

// wasEndedSince reports whether a store that has lost data has gone back to an override from before the known undo.
func (s *state[S, V]) wasEndedSince(found *Entry[V]) bool {
	undo := s.known.Undo
	return found != nil && undo != nil && found.Since.Before(undo.Since) && !found.Equal(s.known.Override)
}

// DataLost says that the store has lost its data. The overrides that it then lacks stay in force, to be put back.
func (t *Table[S, V]) DataLost() {
	for _, s := range t.states {
		s.lost = s.known != (Record[V]{})
	}
}

// Repairs lists what was missing or wrong when each subject was last merged.
func (t *Table[S, V]) Repairs() iter.Seq2[S, Repair[V]] {
	return func(yield func(S, Repair[V]) bool) {
		for subject, s := range t.faulty {
			if !yield(subject, s.repair) {
				return
			}
		}
	}
}

// SetLocal replaces a subject's local entry, or with nil removes it. It lasts until
// it runs out, or until a later override or undo of the subject is stored.
func (t *Table[S, V]) SetLocal(subject S, local *Entry[V]) { t.edit(subject).local = local }

// Settle brings every view up to date, and returns those that changed, in no order.
func (t *Table[S, V]) Settle(now time.Time) []Change[S, V] {
	if now.Before(t.settledAt.Add(-ClockSkew)) { // the clock was set back, so ended overrides may be in force again
		for subject := range t.states {
			t.edit(subject)
		}
	}
	t.settledAt = now
	for len(t.schedule) > 0 && !t.schedule.next().After(now) {
		t.schedule.plan(t.edit(t.schedule[0].subject), time.Time{})
	}

	var changes []Change[S, V]
	for _, s := range t.unsettled {
		before := s.settled
		s.settle(now)
		if !before.Stored.Equal(s.settled.Stored) || !before.Local.Equal(s.settled.Local) {
			changes = append(changes, Change[S, V]{Subject: s.subject, Before: before, After: s.settled})
		}
		t.schedule.plan(s, s.nextChange())
		if s.due.IsZero() {
			t.forget(s.subject)
		}
	}
	t.unsettled = nil
	return changes
}

func (t *Table[S, V]) forget(subject S) {
	delete(t.states, subject)
	delete(t.faulty, subject)
	if t.Forgot != nil {
		t.Forgot(subject)
	}
}

// nextChange returns when something that is known of the subject next ends. It is zero if nothing is known.
func (s *state[S, V]) nextChange() (next time.Time) {
	consider := func(at time.Time) {
		if next.IsZero() || at.Before(next) {
			next = at
		}
	}
	if s.settled.Stored != nil {
		consider(s.settled.Stored.Until)
	} else if s.known.Override != nil {
		consider(s.known.Override.Until.Add(keepEnded))
	}
	if s.local != nil {
		consider(s.local.Until)
	}
	if s.known.Undo != nil {
		consider(s.known.Undo.Until)
	}
	return next
}

func (s *state[S, V]) settle(now time.Time) {
	s.isUnsettled = false
	s.forgetEndedUndo(now)
	if o := s.known.Override; o != nil && now.Sub(o.Until) >= keepEnded {
		s.known.Override = nil
	}
	stored := s.known.Override
	if stored != nil && !stored.Until.After(now) {
		stored = nil
	}
	if local := s.local; local != nil {
		replaced := stored != nil && stored.Since.After(local.Since)
		if replaced || !local.Until.After(now) {
			s.local = nil
		}
	}
	s.settled = View[V]{Stored: stored, Local: s.local}
}

// View returns a subject's overrides.
func (t *Table[S, V]) View(subject S) View[V] {
	if s := t.states[subject]; s != nil {
		return s.settled
	}
	return View[V]{}
}

// Views lists the subjects that have an override, in no order.
func (t *Table[S, V]) Views() iter.Seq2[S, View[V]] {
	return func(yield func(S, View[V]) bool) {
		for subject, s := range t.states {
			if s.settled != (View[V]{}) && !yield(subject, s.settled) {
				return
			}
		}
	}
}

// LastUndo returns the latest undo of a subject, which is zero if none is known.
func (t *Table[S, V]) LastUndo(subject S) Undo {
	if s := t.states[subject]; s != nil && s.known.Undo != nil {
		return *s.known.Undo
	}
	return Undo{}
}

// NextEnd returns when to settle again: no later than when the next override runs out. It is zero if there is none.
func (t *Table[S, V]) NextEnd() time.Time { return t.schedule.next() }
