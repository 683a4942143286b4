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
	b.now() // ends what is overdue, so that the journal tells of it
	if b.store.backend == nil || n <= 0 {
		return newest(name, b.events.remembered(), n), nil
	}
	brief, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
	defer cancel()
	b.events.awaitStored(brief)

	// The store may hold several copies of an entry, so read more than n. If that is not enough, read them all.
	most := min(n, math.MaxInt32/4)*2 + 50
	for {
		stored, err := b.events.read(ctx, name, most)
		if err == nil {
			err = b.store.err() // a store that cannot be written lacks the latest events
		}
		if err != nil {
			return newest(name, b.events.remembered(), n), err
		}
		events := newest(name, append(stored, b.events.heldBack()...), n)
		if len(events) == n || len(stored) < most {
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

// newest returns the n latest of the events, newest first and each once. If name
// is set, it takes only those about that. Events of one instant must come oldest first.
func newest(name string, events []Event, n int) []Event {
	slices.SortStableFunc(events, func(a, b Event) int { return a.Time.Compare(b.Time) })
	selected := []Event{}
	seen := map[entryID]bool{}
	for _, e := range slices.Backward(events) {
		if len(selected) >= n {
			break
		}
		id, repeats := e.id()
		if repeats && seen[id] {
			continue
		}
		seen[id] = true
		decoded := e.Kind != ""
		if decoded && (name == "" || e.Name == name) {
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

// id identifies an entry that may be in the journal more than once. For any other, repeats is false.
func (e *Event) id() (id entryID, repeats bool) {
	o := e.Override
	switch {
	case e.Ended && o != nil && !o.Local: // several instances may journal the end of a stored override
		return entryID{subject: o.subject(), since: o.Since.UnixNano()}, true
	case e.Count > 0: // a summary is written again as its count grows
		return entryID{subject: subject{e.Kind, e.Name, e.Key}, instance: e.Instance, since: e.Since.UnixNano()}, true
	}
	return entryID{}, false
}
