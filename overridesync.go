package fusebox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/overrides"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/units"
)

// An overrideSet keeps a Box's overrides in step with its store. The table decides which
// are in force; the set feeds it, journals what changes, and hands the result to the state.
type overrideSet struct {
	box      *Box
	changing sync.Mutex // one Override or Undo at a time; taken before Box.mu, which guards the rest

	table   overrides.Table[subject, overrideValue]
	inForce overridesByRule
	list    overrideList

	// Every instance sees each change, and the one that was asked for it writes it in the journal.
	requested []Override // set here and not yet seen; the store may still make one that it did not confirm
	undoing   Override   // the request of the Undo that is under way
	// drillsBegan has, by guard, when its drill began, through any change to the drill. Box.mu guards it.
	drillsBegan map[string]int64
}

type (
	overrideEntry  = overrides.Entry[overrideValue]
	overrideView   = overrides.View[overrideValue]
	overrideChange = overrides.Change[subject, overrideValue]
)

// An overrideValue is an override in the table.
type overrideValue struct {
	Override
	stored store.Override // the record that it was read from, if any
}

func (v overrideValue) Equal(other overrideValue) bool { return v.same(other.Override) }

func entryOf(o Override) *overrideEntry {
	return &overrideEntry{Value: overrideValue{Override: o}, Since: o.Since, Until: o.Until}
}

// change edits the table, and puts the result in force.
func (all *overrideSet) change(edit func()) {
	b := all.box
	b.mu.Lock()
	defer b.mu.Unlock()
	edit()
	if all.settle() {
		b.switches.update(b.snapshot.Load())
	}
	b.planTick()
}

func (all *overrideSet) setLocal(s subject, local *overrideEntry) {
	all.change(func() { all.table.SetLocal(s, local) })
}

func (all *overrideSet) noteRequest(o Override) {
	const remembered = 100
	all.change(func() {
		all.requested = append(all.requested, o)
		if len(all.requested) > remembered {
			all.requested = all.requested[1:]
		}
	})
}

func (all *overrideSet) noteUndoing(request Override) { all.change(func() { all.undoing = request }) }

// settle journals and applies what has changed in the table, or has run out.
// It reports whether anything had. The caller holds Box.mu.
func (all *overrideSet) settle() bool {
	wall := clock.Wall()
	changes := all.table.Settle(wall)
	if len(changes) == 0 {
		return false
	}
	slices.SortFunc(changes, func(a, b overrideChange) int { return compareSubjects(a.Subject, b.Subject) })
	all.journalChanges(changes, wall)
	slices.SortStableFunc(changes, func(a, b overrideChange) int { return setAt(a.After).Compare(setAt(b.After)) })
	limits := all.box.states.limitsByName()
	for _, c := range changes {
		var o *Override
		if entry := c.After.InForce(); entry != nil {
			o = &entry.Value.Override
			all.inForce.set(o)
		} else {
			all.inForce.remove(c.Subject)
		}
		all.list.update(c.Subject, c.After)
		if s := c.Subject; s.kind == KindLimit && s.key != "" {
			all.box.applyKeyOverride(limits[s.name], s.key, o)
		}
	}
	all.box.applyOverrides(all.box.snapshot.Load())
	all.box.probes.planAll()
	return true
}

func setAt(view overrideView) time.Time {
	if entry := view.InForce(); entry != nil {
		return entry.Since
	}
	return time.Time{}
}

// keyEventsAtOnce is how many overrides of single keys get an event each, when many change together.
const keyEventsAtOnce = 100

func (all *overrideSet) journalChanges(changes []overrideChange, wall time.Time) {
	byKey := 0
	for _, c := range changes {
		if c.Subject.key != "" {
			byKey++
		}
		requestedHere := func(o Override) bool { return o.subject() == c.Subject }
		if c.Subject.key == "" || byKey <= keyEventsAtOnce || slices.ContainsFunc(all.requested, requestedHere) {
			all.journalChange(c.Before, c.After, wall)
		}
	}
	if more := byKey - keyEventsAtOnce; more > 0 {
		cause := fmt.Sprintf("%d more overrides of single keys were read from the store, or have ended", more)
		all.box.events.emit(Event{Kind: KindStore, Cause: cause}, false)
	}
}

// journalChange journals what happened to one subject's overrides. One that is replaced gets no entry for its end.
func (all *overrideSet) journalChange(before, after overrideView, wall time.Time) {
	// A stored override that is set aside here still begins and ends for the other instances.
	if aside := before.SetAside(); aside != nil && after.Stored == nil {
		all.journalEnd(aside.Value.Override, wall)
	}
	if aside := after.SetAside(); aside != nil && slices.ContainsFunc(all.requested, aside.Value.same) {
		all.journalSet(aside.Value.Override)
	}

	was, is := before.InForce(), after.InForce()
	if was != nil {
		uncoversOlder := is != nil && was.Value.Local && is.Since.Before(was.Since)
		if is == nil || uncoversOlder {
			all.journalEnd(was.Value.Override, wall)
		}
	}
	if is != nil && !is.Equal(was) {
		all.journalSet(is.Value.Override)
	}
}

func (all *overrideSet) journalSet(o Override) {
	requestedHere := slices.ContainsFunc(all.requested, o.same)
	all.requested = slices.DeleteFunc(all.requested, o.same)
	lasts := units.FormatDuration(o.Until.Sub(o.Since).Round(time.Second))
	cause := fmt.Sprintf("%s %s, for %s", o.Kind, o.describe(), lasts)
	all.box.events.emit(Event{Kind: KindOverride, Name: o.Name, Key: o.Key, Cause: cause, Override: &o}, requestedHere)
}

// journalEnd says why o has ended. Each instance reports that, and one of them stores it.
func (all *overrideSet) journalEnd(o Override, wall time.Time) {
	b := all.box
	undo := all.table.LastUndo(o.subject())
	undone := undo.Since.Equal(o.Since) || o.Local && o.Since.Before(undo.At)
	switch {
	case all.undoing.subject() == o.subject():
		e := o.endEvent("undone" + all.undoing.attribution())
		e.Ended = o.Local || !all.undoing.Local // or else it goes on elsewhere
		b.events.emit(e, true)
	case undone && !undo.At.IsZero(): // a stored undo may lack its time and author
		by := Override{Author: undo.Author, Reason: undo.Reason}
		b.events.emit(o.endEvent("undone"+by.attribution()), o.Local || undo.Instance == b.events.instance)
	case o.Until.Sub(wall) < overrides.ClockSkew:
		b.events.emit(o.endEvent("ran out"), o.Local || !b.store.follows.Load())
	default:
		b.events.emit(o.endEvent("was undone elsewhere, or is no longer in the store"), false)
	}
}

// warnOfUncovered journals each override that the next rules leave with nothing to act on.
func (all *overrideSet) warnOfUncovered(before, next *snapshot) {
	uncovered := map[subject]Override{}
	for s, view := range all.table.Views() {
		entry := view.InForce()
		if entry != nil && all.covers(before, entry.Value.Override) && !all.covers(next, entry.Value.Override) {
			uncovered[s] = entry.Value.Override
		}
	}
	const warning = "covers nothing, since the %s was renamed, removed or has no keys: undo it, or set it again"
	for _, o := range inOrder(uncovered) {
		o.NoRules = true
		all.box.events.emit(o.event(fmt.Sprintf(warning, o.Kind.noun())), true)
	}
}

type overrideRecord = overrides.Record[overrideValue]

// A storedChange is a record of the store, decoded. It has an override, an undo, or neither if it is gone.
type storedChange struct {
	key     string
	subject subject
	overrideRecord
}

func (h *storeHost) decode(records []store.Override) []storedChange {
	changes := make([]storedChange, len(records))
	for i, record := range records {
		c := &changes[i]
		c.key = record.Key
		if entry, ok := decodeOverride(record); ok {
			c.subject, c.Override = entry.Value.subject(), entry
		} else if s, undo, ok := decodeUndo(record); ok && h.fleet != nil { // only a fleet has undos
			c.subject, c.Undo = s, undo
		}
	}
	return changes
}

// gather applies changes to the records that before gives, and returns those that they touch. The caller holds Box.mu.
func (h *storeHost) gather(changes []storedChange, before func(subject) overrideRecord) map[subject]overrideRecord {
	found := map[subject]overrideRecord{}
	for _, c := range changes {
		if c.Override != nil {
			h.subjects[c.key] = c.subject
		} else if c.Undo == nil {
			c.subject = h.subjects[c.key]
		}
		if c.subject == (subject{}) {
			continue
		}
		record, ok := found[c.subject]
		if !ok {
			record = before(c.subject)
		}
		if c.Undo != nil {
			record.Undo = c.Undo
		} else {
			record.Override = c.Override
		}
		found[c.subject] = record
	}
	return found
}

// Overrides takes in all that the store holds.
func (h *storeHost) Overrides(records []store.Override) {
	all, changes := &h.box.overrides, h.decode(records)
	nothing := func(subject) overrideRecord { return overrideRecord{} }
	all.change(func() { all.table.MergeAll(h.gather(changes, nothing), clock.Wall()) })
	h.started.Do(h.box.startCatchUp)
}

// OverridesChanged takes in the records that have changed.
func (h *storeHost) OverridesChanged(records []store.Override) {
	all, changes := &h.box.overrides, h.decode(records)
	all.change(func() {
		for s, record := range h.gather(changes, all.table.Found) {
			all.table.Merge(s, record, clock.Wall())
		}
	})
}

// DataLost keeps the overrides that the store is about to lack, and writes back the counts that it may.
func (h *storeHost) DataLost() {
	all := &h.box.overrides
	all.change(all.table.DataLost)
	h.box.keepers.fleet.DataLost()
	h.fleet.DataLost()
	h.box.events.emit(Event{
		Kind:  KindStore,
		Cause: "Redis has lost data, so this instance writes back the overrides and long-period counts that it knows",
		Error: "counts that no running instance knows may be lost",
	}, true)
}

// Repairs returns the writes that put lost overrides and undos back, and delete undone overrides.
func (h *storeHost) Repairs() (changes []store.Override, done func()) {
	b := h.box
	b.mu.Lock()
	defer b.mu.Unlock()
	restored := map[subject]Override{}
	for s, repair := range b.overrides.table.Repairs() {
		const perBatch = 500 // which takes Redis a few milliseconds
		if len(changes) >= perBatch {
			break
		}
		if entry := repair.Restore; entry != nil {
			changes = append(changes, markRestored(entry.Value.stored))
			restored[s] = entry.Value.Override
		}
		if entry := repair.Delete; entry != nil {
			changes = append(changes, store.Override{Key: entry.Value.stored.Key})
		}
		if repair.Undo != nil {
			changes = append(changes, undoRecord(s, *repair.Undo))
		}
	}
	return changes, func() {
		byKey := 0
		for _, o := range inOrder(restored) {
			if o.Key != "" && len(restored) > keyEventsAtOnce {
				byKey++
			} else {
				b.events.emit(o.event("was put back, since Redis had lost it"), true)
			}
		}
		if byKey > 0 {
			cause := fmt.Sprintf("%d overrides of single keys were put back, since Redis had lost them", byKey)
			b.events.emit(Event{Kind: KindStore, Cause: cause}, true)
		}
	}
}

// findTarget returns what an undo would end. If nothing is known here it asks Redis,
// since another instance may just have stored an override, or may hold a local one.
func (all *overrideSet) findTarget(ctx context.Context, request Override) (undoTarget, error) {
	b := all.box
	var target undoTarget
	findHere := func() bool {
		b.now() // ends what has run out
		b.mu.Lock()
		defer b.mu.Unlock()
		target.overrideView = all.table.View(request.subject())
		target.lastUndo = all.table.LastUndo(request.subject())
		return target.Stored != nil || target.InForce() != nil
	}
	if findHere() || b.store.fleet == nil || request.Local {
		return target, nil
	}
	err := b.store.fleet.Store.Refresh(ctx)
	if err == nil && !findHere() {
		target.elsewhere, err = b.store.localOverridesOfOthers(ctx, request.subject())
	}
	// For a name that the rules lack, saying so is the more useful error.
	if err != nil && b.snapshot.Load().knows(new(validator), request) {
		return target, fmt.Errorf("the stored overrides could not be read: %w", err)
	}
	return target, nil
}

func (h *storeHost) localOverridesOfOthers(ctx context.Context, s subject) ([]Override, error) {
	others, err := h.others(ctx)
	var found []Override
	for _, status := range others {
		for _, o := range slices.Concat(status.Overrides, status.KeyOverrides) {
			if o.Local && o.subject() == s && o.Until.After(clock.Wall()) {
				found = append(found, o)
			}
		}
	}
	return found, err
}

// undoInStore ends the target beyond this instance's memory.
func (all *overrideSet) undoInStore(ctx context.Context, request Override, target undoTarget) error {
	h := &all.box.store
	if h.fleet == nil {
		if target.Stored == nil {
			return nil
		}
		return storeFailure("the override is still stored", h.backend.Delete(ctx, request.subject().storeKey()))
	}

	// Storing the undo is what ends the override. From then on, any instance deletes its record as a repair.
	err := h.fleet.Store.Put(ctx, undoRecord(request.subject(), target.undo(request)))
	if target.Stored == nil && len(target.elsewhere) == 0 {
		return nil // the override is local to this instance, and needs no Redis to end
	}
	if err == nil && target.Stored != nil {
		_ = h.fleet.Store.Repair(ctx) // the store tries again by itself
	}
	return storeFailure("the override is still in force", err)
}

// storeFailure says what became of a change that the store did not acknowledge. It returns nil for nil.
func storeFailure(outcome string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrUnconfirmed):
		return fmt.Errorf("%w; if so it will apply and be journalled, and repeating it does no harm", err)
	}
	return fmt.Errorf("%s: %w", outcome, err)
}

// An override is stored as its JSON. A record of an unknown kind is ignored, and left in the store.
const (
	keyKind  = "-key" // ends the stored kind of an override for one key
	undoKind = "undo"
)

func (s subject) storeKey() string {
	if s.key == "" {
		return string(s.kind) + ":" + s.name
	}
	return string(s.kind) + keyKind + ":" + s.name + ":" + fingerprint.Of(s.key).String()
}

func (o *Override) record() store.Override {
	stored := *o
	if o.Key != "" {
		stored.Kind += keyKind
	}
	data, _ := json.Marshal(stored) // a valid override holds nothing that JSON cannot
	return store.Override{Key: o.subject().storeKey(), Expires: o.Until, Data: data}
}

// markRestored edits the record as it was read, so that it keeps any fields of a later release.
func markRestored(record store.Override) store.Override {
	fields := map[string]json.RawMessage{}
	_ = json.Unmarshal(record.Data, &fields) // it has been decoded before
	fields["restored"] = json.RawMessage("true")
	record.Data, _ = json.Marshal(fields)
	return record
}

// decodeOverride reports false for an undo, and for what it does not understand.
func decodeOverride(record store.Override) (*overrideEntry, bool) {
	var stored struct {
		Override
		storedCalendar
		Restored bool `json:"restored"`
	}
	if json.Unmarshal(record.Data, &stored) != nil {
		return nil, false
	}
	o := stored.Override
	kind, forKey := strings.CutSuffix(string(o.Kind), keyKind)
	o.Kind = Kind(kind)
	stored.applyTo(&o.Rate)
	var v validator
	v.override(o)
	if v.Err() != nil || forKey != (o.Key != "") {
		return nil, false
	}
	entry := entryOf(o)
	entry.Restored = stored.Restored
	entry.Value.stored = record
	return entry, true
}

// A storedUndo is an [overrides.Undo] and its subject, as Redis has them.
type storedUndo struct {
	Kind     string    `json:"kind"`
	Of       Kind      `json:"of"`
	Name     string    `json:"name"`
	Key      string    `json:"key,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	Until    time.Time `json:"until"`
	At       time.Time `json:"at,omitzero"`
	Instance string    `json:"instance,omitempty"`
	Author   string    `json:"author,omitempty"`
	Reason   string    `json:"reason,omitempty"`
}

func undoRecord(s subject, u overrides.Undo) store.Override {
	data, _ := json.Marshal(storedUndo{ // it holds nothing that JSON cannot
		Kind: undoKind, Of: s.kind, Name: s.name, Key: s.key,
		Since: u.Since, Until: u.Until, At: u.At, Instance: u.Instance, Author: u.Author, Reason: u.Reason,
	})
	return store.Override{Key: undoKind + ":" + s.storeKey(), Expires: u.Until, Data: data}
}

func decodeUndo(record store.Override) (subject, *overrides.Undo, bool) {
	var u storedUndo
	if json.Unmarshal(record.Data, &u) != nil || u.Kind != undoKind {
		return subject{}, nil, false
	}
	return subject{u.Of, u.Name, u.Key}, &overrides.Undo{
		Since: u.Since, Until: u.Until, At: u.At, Instance: u.Instance, Author: u.Author, Reason: u.Reason,
	}, true
}
