package fusebox

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/journal"
	"github.com/fusebox/fusebox/internal/engine/problem"
	"github.com/fusebox/fusebox/internal/engine/store"
)

const (
	recentEvents = 1000            // that the Box remembers by itself
	storeWait    = 2 * time.Second // for a write to the journal, and for the last ones at Close
	storeRetry   = time.Second
)

// An eventLog hands events to the log, the listener and the store. Each has a
// queue of its own, so none of them can hold up a call, or another of them.
type eventLog struct {
	instance string
	version  atomic.Pointer[string]  // of the rules in force
	local    []*journal.Queue[Event] // the log's and the listener's
	stored   *journal.Queue[Event]   // nil without a store
	backend  store.Store
	caughtUp atomic.Pointer[chan struct{}] // closed when catchUp has ended
	dropped  atomic.Int64

	mu        sync.Mutex
	recent    []Event // oldest first
	coalescer coalescer
	latest    time.Time     // when the last event happened
	waiting   chan struct{} // closed by the next event
}

// open sets up the queues. The listener and the backend may be nil.
func (j *eventLog) open(
	life context.Context, instance string, log *slog.Logger, listener func(Event), backend store.Store,
) {
	j.instance = instance
	j.backend = backend
	j.coalescer = newCoalescer()
	j.subscribe(func(e Event) { logEvent(log, e) })
	if listener != nil {
		j.subscribe(func(e Event) {
			defer logPanic(log, "the event listener")
			listener(e)
		})
	}
	if backend != nil {
		j.stored = journal.NewQueue(func(events []Event) { j.save(life, events) }, &j.dropped)
	}
}

// subscribe gives handle every event, through a queue of its own.
func (j *eventLog) subscribe(handle func(Event)) {
	deliver := func(events []Event) {
		for _, e := range events {
			handle(e)
		}
	}
	j.local = append(j.local, journal.NewQueue(deliver, &j.dropped))
}

// emit publishes an event. One that is not new is kept out of the store, where
// another instance or an earlier run has put it.
func (j *eventLog) emit(e Event, isNew bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stamp(&e)
	for _, entry := range j.coalescer.add(e) {
		if len(j.recent) == recentEvents {
			j.recent = j.recent[1:]
		}
		j.recent = append(j.recent, entry)
		if isNew && j.stored != nil {
			j.stored.Push(entry)
		}
	}
	if j.waiting != nil {
		close(j.waiting)
		j.waiting = nil
	}
	for _, q := range j.local {
		q.Push(e)
	}
}

// store writes an entry to the store alone.
func (j *eventLog) store(e Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stamp(&e)
	j.stored.Push(e)
}

// stamp fills in when and where e happened, and under which rules.
func (j *eventLog) stamp(e *Event) {
	if e.Time.IsZero() {
		e.Time = clock.Wall()
	}
	// Converting to wall time is inexact, and must not swap two events of one instant.
	if behind := j.latest.Sub(e.Time); behind > 0 && behind < time.Millisecond {
		e.Time = j.latest
	}
	j.latest = e.Time
	e.Instance = j.instance
	e.RulesVersion = *j.version.Load()
}

// awaitStored returns when the store has the entries so far, or ctx ends.
func (j *eventLog) awaitStored(ctx context.Context) {
	if done := j.caughtUp.Load(); done != nil {
		select {
		case <-*done:
		case <-ctx.Done():
		}
	}
	j.stored.Wait(ctx)
}

// next returns a channel that the next event closes.
func (j *eventLog) next() <-chan struct{} {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.waiting == nil {
		j.waiting = make(chan struct{})
	}
	return j.waiting
}

// flush stores the entries that were held back, and waits briefly for every queue to empty.
func (j *eventLog) flush() {
	ctx, cancel := context.WithTimeout(context.Background(), storeWait)
	defer cancel()
	if j.stored != nil {
		for _, e := range j.heldBack() {
			j.stored.Push(e)
		}
	}
	j.awaitStored(ctx)
	for _, q := range j.local {
		q.Wait(ctx)
	}
}

// isTrouble reports whether e is logged as a warning.
func (e *Event) isTrouble() bool {
	worsened := e.To == Open || e.To == Off || e.To == Down
	holdsNothing := e.Override != nil && e.Override.NoRules
	return worsened || holdsNothing || e.Error != ""
}

func logEvent(log *slog.Logger, e Event) {
	level := slog.LevelInfo
	if e.isTrouble() {
		level = slog.LevelWarn
	}
	message := "fusebox: " + string(e.Kind)
	if e.To != "" {
		message += " " + string(e.To)
	}
	attrs := []slog.Attr{
		slog.String("name", e.Name),
		slog.String("key", e.Key),
		slog.String("from", string(e.From)),
		slog.String("cause", e.Cause),
		slog.String("error", e.Error),
	}
	attrs = slices.DeleteFunc(attrs, func(a slog.Attr) bool { return a.Value.String() == "" })
	for _, f := range e.Figures {
		attrs = append(attrs, slog.Group(f.Name, "value", f.Value, "threshold", f.Threshold))
	}
	if len(e.Changes) > 0 {
		var changes []string
		for _, c := range e.Changes {
			changes = append(changes, problem.Clip(c.String(), maxName))
		}
		attrs = append(attrs, slog.String("changes", someOf(changes, 10, "; ")))
	}
	attrs = append(attrs, slog.String("instance", e.Instance), slog.String("rules_version", e.RulesVersion))
	log.LogAttrs(context.Background(), level, message, attrs...)
}

// save keeps trying until the store takes the events or the Box is closed.
func (j *eventLog) save(life context.Context, events []Event) {
	entries := make([]store.Entry, 0, len(events))
	for _, e := range events {
		if data, err := json.Marshal(e); err == nil {
			entries = append(entries, store.Entry{Name: e.Name, Data: data, Time: e.Time})
		}
	}
	for {
		ctx, cancel := context.WithTimeout(context.Background(), storeWait)
		err := j.backend.Append(ctx, entries)
		cancel()
		if err == nil {
			return
		}
		if clock.Sleep(life, storeRetry) != nil {
			j.dropped.Add(int64(len(events)))
			return
		}
	}
}

// remembered returns this instance's latest entries, oldest first.
func (j *eventLog) remembered() []Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Concat(j.recent, j.coalescer.unwritten())
}

// heldBack returns the entries that the store has not been given yet.
func (j *eventLog) heldBack() []Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.coalescer.unwritten()
}

// sampleOf returns the text of an error, cut to a length that suits a status or an event.
func sampleOf(err error) string {
	const longest = 500
	if err == nil {
		return ""
	}
	// Sprint, unlike Error, survives an error that is a nil pointer.
	return problem.Clip(fmt.Sprint(err), longest)
}
