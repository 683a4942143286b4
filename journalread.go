package fusebox

import (
	"context"
	"math"
	"slices"
	"time"
)

// Journal returns at most n events, newest first: those about one guard, limit
// or switch, or all if name is empty. With a store they include earlier runs
// and the whole fleet. If the store fails, it returns what this instance
// remembers together with the error.
func (b *Box) Journal(ctx context.Context, name string, n int) ([]Event, error) {
	b.now()
	if b.store.backend == nil || n <= 0 {
		return newest(name, b.events.remembered(), n), nil
	}
	brief, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	b.events.awaitStored(brief)

	// Entries that repeat take places, so it may be necessary to read them all.
	most := min(n, math.MaxInt32/4)*2 + 50
	for {
		stored, err := b.events.read(ctx, name, most)
		if err == nil {
			err = b.store.err() // a store that cannot be written lacks the latest events
		}
		if err != nil {
			return newest(name, b.events.remembered(), n), err
		}
		if events := newest(name, append(stored, b.events.heldBack()...), n); len(events) == n || len(stored) < most {
			return events, nil
		}
		most = math.MaxInt32
	}
}

// read returns the store's newest n events, oldest first. One that cannot be decoded is left zero.
func (j *eventLog) read(ctx context.Context, name string, n int) ([]Event, error) {
	entries, err := j.backend.Journal(ctx, name, n)
	events := make([]Event, len(entries))
	for i, entry := range entries {
		if decodeEvent(entry.Data, &events[i]) != nil {
			events[i] = Event{}
		}
	}
	slices.Reverse(events)
	return events, err
}

// newest puts events, which it is given oldest first, in order of time, and returns the newest n that have the name, if one is given.
func newest(name string, events []Event, n int) []Event {
	slices.SortStableFunc(events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	selected, seen := []Event{}, map[entryID]bool{}
	for _, e := range slices.Backward(events) {
		if len(selected) >= n {
			break
		}
		id, repeats := e.id()
		if repeats && seen[id] {
			continue
		}
		seen[id] = true
		if e.Kind != "" && (name == "" || e.Name == name) {
			selected = append(selected, e)
		}
	}
	return selected
}

// An entryID is the same for all copies of an entry.
type entryID struct {
	subject
	instance string
	since    int64
}

// id reports whether e may be in the journal more than once: as its count grew, or from several instances.
func (e *Event) id() (id entryID, repeats bool) {
	if o := e.Override; e.Ended && o != nil && !o.Local {
		return entryID{o.subject(), "", o.Since.UnixNano()}, true
	} else if e.Count > 0 {
		return entryID{subject{e.Kind, e.Name, e.Key}, e.Instance, e.Since.UnixNano()}, true
	}
	return entryID{}, false
}
