package fusebox

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/journal"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/store"
)

// An Event is one entry of the journal: something changed, and why.
type Event struct {
	Time     time.Time `json:"time"`
	Instance string    `json:"instance"`
	Kind     Kind      `json:"kind"`
	// Name is the guard, limit or switch, if the event is about one.
	Name string `json:"name,omitempty"`
	// Key is the key or the replica of that guard or limit, if the event is about only one.
	Key string `json:"key,omitempty"`
	// From and To are the states of a breaker, a bulkhead, a switch or the store.
	From State `json:"from,omitempty"`
	To   State `json:"to,omitempty"`
	// Cause says what happened in plain words.
	Cause   string   `json:"cause"`
	Figures []Figure `json:"figures,omitempty"`
	// Error is a sample of the errors behind it.
	Error string `json:"error,omitempty"`
	// Override is the one that was set, undone or ran out.
	Override *Override `json:"override,omitempty"`
	// Ended is set if Override was undone or ran out.
	Ended bool `json:"ended,omitempty"`
	// Changes are the values that a reload changed. If some are left out for their size, Cause says so.
	Changes []Change `json:"changes,omitempty"`
	// Count is set if this stands for that many events, as in a notification of several, or in a stored entry
	// for failed trials. The first was at Since, and the last at Time.
	Count int       `json:"count,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// RulesVersion is that of the rules in force after it.
	RulesVersion string `json:"rules_version"`
}

// A Figure is a measurement that led to an [Event].
type Figure struct {
	// Name is the rule's key, such as "failure_ratio".
	Name      string  `json:"name"`
	Value     float64 `json:"value"`
	Threshold float64 `json:"threshold"`
}

// A Kind says what an [Event] or an [Override] is about.
type Kind string

// The kinds.
const (
	KindBreaker  Kind = "breaker"  // a transition, or an override of a breaker
	KindBulkhead Kind = "bulkhead" // a bulkhead whose Max is Auto has changed its state
	KindSwitch   Kind = "switch"   // a flip, or an override of a switch
	KindLimit    Kind = "limit"    // an override of a limit, or the reset of a key
	KindQuota    Kind = "quota"    // a key has spent a share that its limit's NotifyAt lists
	KindFault    Kind = "fault"    // a drill: an override that fails or delays a guard's attempts
	KindOverride Kind = "override" // an override was set, undone or ran out
	KindReload   Kind = "reload"   // rules were applied or, if Error is set, refused
	KindStore    Kind = "store"    // the store went or came back, or the fleet's instances differ
	KindInstance Kind = "instance" // an instance stopped without closing its Box

	KindWaitingRoom Kind = "waiting_room" // it began or ceased to admit visitors in turn
)

// noun is what the rules file calls the thing that an override of this kind names.
func (k Kind) noun() string {
	if k == KindBreaker || k == KindFault {
		return "guard"
	}
	return string(k)
}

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
		events := newest(name, stored, n)
		if len(events) == n || len(stored) < most {
			return events, nil
		}
		most = math.MaxInt32
	}
}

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

	mu      sync.Mutex
	recent  []Event // oldest first
	gate    floodGate
	latest  time.Time     // when the last event happened
	waiting chan struct{} // closed by the next event
}

// open sets up the queues. The listener and the backend may be nil.
func (j *eventLog) open(
	life context.Context, instance string, log *slog.Logger, listener func(Event), backend store.Store,
) {
	j.instance = instance
	j.backend = backend
	j.gate = floodGate{allowances: map[allowanceID]*journal.Allowance{}, open: map[subject]bool{}}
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
	if entry, ok := j.gate.entryFor(e); ok {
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

// flush waits briefly for every queue to empty.
func (j *eventLog) flush() {
	ctx, cancel := context.WithTimeout(context.Background(), storeWait)
	defer cancel()
	j.awaitStored(ctx)
	for _, q := range j.local {
		q.Wait(ctx)
	}
}

// isTrouble reports whether e is logged as a warning.
func (e *Event) isTrouble() bool {
	worsened := e.To == Open || e.To == Off || e.To == Down || e.To == Limiting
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
	return slices.Clone(j.recent)
}

// sampleOf returns the text of an error, fit for a status or an event.
func sampleOf(err error) string { return problem.Sample(err) }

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
	case e.Count > 0: // a stored count of trials has a copy for each time that it doubled
		return entryID{subject: subject{e.Kind, e.Name, e.Key}, instance: e.Instance, since: e.Since.UnixNano()}, true
	}
	return entryID{}, false
}

// startCatchUp is called when the store is first reached.
func (b *Box) startCatchUp() {
	s := b.Status()
	done := make(chan struct{})
	b.events.caughtUp.Store(&done)
	go func() {
		defer close(done)
		b.events.catchUp(b.life, s.Time, s.Switches)
	}()
}

// catchUp journals what happened while no instance ran: overrides that ran out, and switches that
// are not as the journal last saw them. It is given the switches as they stood at the start.
func (j *eventLog) catchUp(life context.Context, started time.Time, switches []SwitchStatus) {
	j.stored.Wait(life)
	events, ok := j.readAll(life)
	if !ok {
		return
	}
	for _, o := range inOrder(unendedOverrides(events)) {
		if o.Until.Before(started) {
			e := o.endEvent("ran out")
			e.Time = o.Until
			j.emit(e, true)
		}
	}
	journalled := switchStatesAt(started, events)
	for _, s := range switches {
		last := cmp.Or(journalled[s.Name], On)
		// The time of such a change does not tell whether it came before or after the switches were read.
		changedAtStart := func(e Event) bool {
			return e.Kind == KindSwitch && e.Name == s.Name && e.Instance == j.instance && e.Time.Equal(started)
		}
		if s.State == last || s.Overridden || slices.ContainsFunc(events, changedAtStart) { // those have entries of their own
			continue
		}
		cause := "at start: " + cmp.Or(s.Cause, "nothing holds it off any more")
		j.store(Event{Time: started, Kind: KindSwitch, Name: s.Name, From: last, To: s.State, Cause: cause})
	}
}

// readAll returns the whole journal, oldest first. It keeps trying, and gives up only when the Box is closed.
func (j *eventLog) readAll(life context.Context) (events []Event, ok bool) {
	for {
		ctx, cancel := context.WithTimeout(context.Background(), 5*storeWait)
		events, err := j.read(ctx, "", math.MaxInt32)
		cancel()
		if err == nil {
			return events, true
		}
		if clock.Sleep(life, storeRetry) != nil {
			return nil, false
		}
	}
}

// unendedOverrides returns the stored overrides that the events show being set, and do not show ending.
func unendedOverrides(events []Event) map[subject]Override {
	unended := map[subject]Override{}
	for _, e := range events {
		o := e.Override
		switch {
		case o == nil || o.Local:
		case !e.endsOverride():
			unended[o.subject()] = *o
		case !unended[o.subject()].Since.After(o.Since): // else a later override has replaced the one that ended
			delete(unended, o.subject())
		}
	}
	return unended
}

// switchStatesAt returns where the events leave each switch at time t.
func switchStatesAt(t time.Time, events []Event) map[string]State {
	states := map[string]State{}
	for _, e := range events {
		if e.Kind == KindSwitch && !e.Time.After(t) {
			states[e.Name] = e.To
		}
	}
	return states
}

// endsOverride reports whether e, which has an Override, tells of its end.
func (e *Event) endsOverride() bool {
	if e.Ended {
		return true
	}
	// The first release stored no Ended, so its entries are known by their wording.
	if !strings.HasPrefix(e.Cause, string(e.Override.Kind)+" override (") {
		return false
	}
	local := strings.Contains(e.Cause, " on this instance only") || strings.Contains(e.Cause, onlyOn(e.Instance))
	undone := strings.Contains(e.Cause, ") undone") && !local
	return undone || strings.HasSuffix(e.Cause, ") ran out")
}

// A floodGate keeps a breaker that flaps, a guard with many failing keys, or a limit with many customers from
// filling the journal. It counts nothing: an outage's trials and calls are in its incident.
type floodGate struct {
	allowances map[allowanceID]*journal.Allowance
	open       map[subject]bool // the breakers whose opening was journalled, so that their closing is too
}

// An allowanceID names a guard or a limit. A guard has one allowance for its own breaker, and one for all its keys.
type allowanceID struct {
	kind  Kind
	name  string
	keyed bool
}

// maxOpen bounds the openings that are remembered, since a breaker that is evicted or removed never closes.
const maxOpen = 20_000

// entryFor returns the journal's entry for e, if it is to have one.
func (g *floodGate) entryFor(e Event) (entry Event, ok bool) {
	breaker := subject{e.Kind, e.Name, e.Key}
	switch {
	case e.Kind == KindQuota:
		const flood = "too many keys to list: more are reaching a share of their quota, and the log has each"
		return g.spend(e, journal.Pace{Burst: 500, Every: 30 * time.Minute}, flood)
	case e.Kind != KindBreaker || e.To == "":
		return e, true
	case e.To == Closed:
		ok = g.open[breaker]
		delete(g.open, breaker)
		return e, ok
	case e.From != Closed: // a trial begins, or has failed
		return e, false
	}
	flood := "its breaker opens too often to list: the log has each change, and fusebox incidents the counts"
	if e.Key != "" {
		flood = "too many keys to list: the log has each one's breaker, and fusebox incidents the counts"
	}
	entry, ok = g.spend(e, journal.Pace{Burst: 20, Every: 5 * time.Minute}, flood)
	if ok && entry.To == Open {
		g.noteOpen(breaker)
	}
	return entry, ok
}

// spend returns e while its rule's allowance lasts. The first event beyond that becomes an entry that says so.
func (g *floodGate) spend(e Event, pace journal.Pace, flood string) (entry Event, ok bool) {
	id := allowanceID{e.Kind, e.Name, e.Key != "" && e.Kind == KindBreaker}
	if g.allowances[id] == nil {
		g.allowances[id] = new(journal.Allowance)
	}
	allowed, first := g.allowances[id].Spend(pace, e.Time)
	if allowed {
		return e, true
	}
	return Event{
		Time: e.Time, Instance: e.Instance, Kind: e.Kind, Name: e.Name,
		Cause: flood, Error: e.Error, RulesVersion: e.RulesVersion,
	}, first
}

func (g *floodGate) noteOpen(breaker subject) {
	for other := range g.open {
		if len(g.open) < maxOpen {
			break
		}
		delete(g.open, other)
	}
	g.open[breaker] = true
}
