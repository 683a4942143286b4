package fusebox

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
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
	// Count is set if this journal entry stands for that many events, such as failed trials.
	// The first was at Since, and the last at Time. Options.OnEvent gets each of them separately.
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
		events := newest(name, append(stored, b.events.heldBack()...), n)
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
	return slices.Concat(j.recent, j.coalescer.unwritten())
}

// heldBack returns the entries that the store has not been given yet.
func (j *eventLog) heldBack() []Event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.coalescer.unwritten()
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
	case e.Count > 0: // a summary is written again as its count grows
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
		if s.State == last || s.Overridden { // an override has an entry of its own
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

const (
	// A guard has an allowance for journalling its keys and replicas one by one:
	// keyBurst outages at once, and one more every keyEvery.
	keyBurst = 20
	keyEvery = 5 * time.Minute
	// A limit has one for the keys that reach a share of their quota.
	noticeBurst = 500
	noticeEvery = 30 * time.Minute
	// maxOutages bounds the outages that are followed, since a breaker that is evicted or removed never closes.
	maxOutages = 20_000
)

// A coalescer turns the transitions of breakers into fewer journal entries. One entry stands for all of
// an outage's failed trials, and one for the transitions of a guard's keys beyond its allowance.
//
// A journal only grows at its end, so such an entry is written again whenever its
// count has doubled, and when it is final. Readers keep the latest.
type coalescer struct {
	outages map[subject]*outage // breakers whose opening was journalled
	floods  map[subject]*flood  // by guard or limit
}

func newCoalescer() coalescer {
	return coalescer{outages: map[subject]*outage{}, floods: map[subject]*flood{}}
}

// add returns the entries to write for e.
func (c *coalescer) add(e Event) (entries []Event) {
	if e.Kind == KindQuota {
		if f := c.floodOf(e, noticeBurst, noticeEvery); !f.spendAllowance(e.Time) {
			return f.add(e, "a share was reached %d more times, as the log shows; the last: %s", e.Cause)
		}
	}
	if e.Kind != KindBreaker || e.To == "" {
		return []Event{e}
	}
	breaker := subject{e.Kind, e.Name, e.Key}
	if o := c.outages[breaker]; o != nil {
		if e.isTrial() {
			return o.addTrial(e)
		}
		// The outage is over. Either the breaker closes, or it was replaced and now opens anew.
		entries = o.unwritten()
		delete(c.outages, breaker)
		if e.To == Closed {
			return append(entries, e)
		}
	}
	if e.Key != "" {
		f := c.floodOf(e, keyBurst, keyEvery)
		if e.From != Closed || !f.spendAllowance(e.Time) {
			const cause = "their breakers changed state %d more times, as the log shows; the last: %s"
			return append(entries, f.add(e, cause, string(e.To)+", "+e.Cause)...)
		}
	}
	if e.To == Open {
		entries = append(entries, c.makeRoom()...)
		c.outages[breaker] = new(outage)
	}
	return append(entries, e)
}

func (c *coalescer) floodOf(e Event, burst int, every time.Duration) *flood {
	about := subject{e.Kind, e.Name, ""}
	if c.floods[about] == nil {
		c.floods[about] = &flood{burst: burst, every: every}
	}
	return c.floods[about]
}

// makeRoom stops following outages until there is room for another. It returns what they held back.
func (c *coalescer) makeRoom() (entries []Event) {
	for breaker, o := range c.outages {
		if len(c.outages) < maxOutages {
			break
		}
		entries = append(entries, o.unwritten()...)
		delete(c.outages, breaker)
	}
	return entries
}

// unwritten returns the entries that are held back.
func (c *coalescer) unwritten() (entries []Event) {
	for _, o := range c.outages {
		entries = append(entries, o.unwritten()...)
	}
	for _, f := range c.floods {
		entries = append(entries, f.overflow.unwritten()...)
	}
	return entries
}

// An outage follows one breaker from its opening until it closes.
type outage struct {
	failed summary // its failed trials
	trial  *Event  // the move to half-open, until the trial's outcome is known
}

// isTrial reports whether a breaker's transition is the start of a trial, or its failure.
func (e *Event) isTrial() bool {
	return e.To == HalfOpen || e.To == Open && e.From != Closed
}

// addTrial returns the entries to write for the start or the failure of a trial.
func (o *outage) addTrial(e Event) []Event {
	if e.To == HalfOpen {
		o.trial = &e
		return nil
	}
	o.trial = nil
	if count := o.failed.Count + 1; count > 1 {
		e.Cause = fmt.Sprintf("%d trials failed; the last: %s", count, e.Cause)
	}
	return o.failed.add(e)
}

func (o *outage) unwritten() []Event {
	if o.trial == nil {
		return o.failed.unwritten()
	}
	return append(o.failed.unwritten(), *o.trial)
}

// A flood keeps a guard with many failing keys, or a limit with many customers, from filling the journal.
type flood struct {
	// Its allowance is burst entries at once, and one more after each every.
	burst int
	every time.Duration

	refilledAt time.Time // when the allowance will be whole again
	overflow   summary   // the events beyond the allowance
}

// spendAllowance reports whether one more key may be journalled by itself, and counts it if so.
func (f *flood) spendAllowance(now time.Time) bool {
	refilledAt := later(f.refilledAt, now).Add(f.every)
	if refilledAt.Sub(now) > time.Duration(f.burst)*f.every {
		return false
	}
	f.refilledAt = refilledAt
	return true
}

// add counts an event that gets no entry of its own, and returns the entries to write.
// Their cause has a format, which is given the count and what the last event was.
func (f *flood) add(e Event, format, last string) (entries []Event) {
	if e.Time.Sub(f.overflow.Time) > f.every { // after a quiet spell, this is another flood
		entries = f.overflow.unwritten()
		f.overflow = summary{}
	}
	all := Event{
		Time: e.Time, Instance: e.Instance, Kind: e.Kind, Name: e.Name, Error: e.Error, RulesVersion: e.RulesVersion,
		Cause: "too many keys to list: " + fmt.Sprintf(format, f.overflow.Count+1, last),
	}
	return append(entries, f.overflow.add(all)...)
}

// A summary is an entry that stands for several events.
type summary struct {
	Event
	written int // the count that the journal has
}

// add makes e the latest of the events, and returns the entry if it is due to be written.
func (s *summary) add(e Event) []Event {
	e.Since = s.Since
	if s.Count == 0 {
		e.Since = e.Time
	}
	e.Count = s.Count + 1
	s.Event = e
	if s.Count < 2*s.written {
		return nil
	}
	s.written = s.Count
	return []Event{e}
}

func (s *summary) unwritten() []Event {
	if s.Count == s.written {
		return nil
	}
	return []Event{s.Event}
}
