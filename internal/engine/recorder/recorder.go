// Package recorder keeps the record of a Box's incidents. It samples the subjects that are in use, decides whose
// trouble follows from whose, puts that into words, stores it, and merges what several processes saw.
package recorder

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/engine/pool"
	"github.com/fusebox/fusebox/internal/problem"
)

const lookEvery = time.Second

// A Subject is what an incident is about. An upstream counts as a guard.
type Subject struct {
	Kind          Kind
	Name, Replica string
}

func subjectOf(in *Incident) Subject {
	if in.Kind == OfUpstream {
		return Subject{Kind: OfGuard, Name: in.Name}
	}
	return Subject{in.Kind, in.Name, in.Replica}
}

// A Recorder keeps the incidents of a Box. It looks at the subjects that are in use: once a
// second while there are any, and whenever someone reads. A call only wakes its subject's meter.
type Recorder struct {
	box     Box
	archive archive
	run     string
	began   int64
	timer   *time.Timer

	// wakeMu is all that a call may wait for. It is never held during other work.
	wakeMu  sync.Mutex
	woken   []waking
	ticking bool
	actions []Action // the latest

	// mu is taken before the Box's own lock, and is never held while the store is called.
	mu       sync.Mutex
	watches  map[Subject]*watch
	active   []*watch
	ended    []*part // oldest first
	kept     int     // open incidents that are listed and stored
	lookedAt int64
	closed   bool
}

// A waking names a subject whose meter has woken.
type waking struct {
	subject Subject
	guard   Guard
}

// A watch follows one subject.
type watch struct {
	incident.Watch
	Subject
	active bool
	meter  *incident.Meter // nil until the subject is found
	cause  *watch          // whose incident accounts for this subject's trouble, if any does

	// What the latest look found of the subject. A guard is kept when its rule has been removed.
	guard      Guard
	breaker    Breaker
	replicas   []*watch
	at         *pool.Replica
	limit      *admission.Limit
	storeError string
	// describe says how the subject stands, as of the latest look.
	describe func(*watch, clock.Moment) trouble

	open      *Incident // the words of the open record
	kept      bool
	saved     *progress
	savedAt   int64
	savedIdle bool
	usual     time.Duration // the latency that an earlier process knew to be usual
}

// New returns a recorder that sets no timer until a subject wakes.
func New(b Box) *Recorder {
	r := &Recorder{box: b}
	r.archive.open(b.Store)
	r.run = randomName()
	r.began = b.Clock.Now()
	r.watches = map[Subject]*watch{}
	r.timer = time.AfterFunc(time.Hour, r.tick)
	r.timer.Stop() // until a subject wakes
	return r
}

func randomName() string { return strings.ToLower(rand.Text()[:8]) }

// Wake has the subject looked at from now on. The guard may be nil.
func (r *Recorder) Wake(subject Subject, guard Guard) {
	r.wakeMu.Lock()
	defer r.wakeMu.Unlock()
	r.woken = append(r.woken, waking{subject, guard})
	if !r.ticking {
		r.ticking = true
		r.timer.Reset(lookEvery)
	}
}

// NoteAction remembers what an operator did, for the incidents that are open or soon will be.
func (r *Recorder) NoteAction(action Action) {
	const remembered, longest = 5 * maxActions, 400
	action.Text = problem.Clip(action.Text, longest)
	r.wakeMu.Lock()
	defer r.wakeMu.Unlock()
	r.actions = append(r.actions[max(len(r.actions)-remembered, 0):], action)
}

func (r *Recorder) tick() {
	began := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	m := r.look()
	for _, w := range r.active {
		if w.kept && m.Now-w.savedAt >= int64(saveEvery-lookEvery/2) {
			r.save(w, m)
		}
	}
	r.active = slices.DeleteFunc(r.active, r.rest)
	unsaved := r.archive.save()

	r.wakeMu.Lock()
	defer r.wakeMu.Unlock()
	r.ticking = unsaved || len(r.active)+len(r.woken) > 0
	if r.ticking {
		r.timer.Reset(max(lookEvery-time.Since(began), lookEvery/2))
	}
}

// A progress changes whenever something happens in an incident.
type progress struct {
	end, calledAt int64
	counts        incident.Counts
	state         State
	cause         string
	notes         int
}

// save queues an open incident if it has changed, and once more to say that it has ceased to.
func (r *Recorder) save(w *watch, m clock.Moment) {
	now := progress{
		end: w.Record.End, calledAt: w.Latest.At - w.IdleFor(), counts: w.Record.Counts,
		state: w.open.State, cause: w.open.Cause, notes: len(w.open.Actions) + len(w.open.Effects),
	}
	idle := w.saved != nil && *w.saved == now
	if idle && w.savedIdle {
		return
	}
	w.saved = new(now)
	w.savedAt = m.Now
	w.savedIdle = idle
	p := r.partOf(w, w.Record, m)
	p.Idle = idle
	r.archive.queue(p)
}

// rest stops looking at a subject that has nothing going on, and reports whether it did.
func (r *Recorder) rest(w *watch) bool {
	if w.Record != nil || w.Latest.Total() > 0 || !w.sleep() {
		return false
	}
	w.active = false
	if w.describe == nil || w.Kind == OfReplica { // addresses come and go
		delete(r.watches, w.Subject)
	}
	return true
}

// watchOf returns the subject's watch, and makes it active.
func (r *Recorder) watchOf(subject Subject) *watch {
	w := r.watches[subject]
	if w == nil {
		w = &watch{Subject: subject}
		w.OnlyLimits = subject.Kind == OfLimit
		w.Uncalled = subject.Kind == OfStore
		r.watches[subject] = w
	}
	if !w.active {
		w.active = true
		r.active = append(r.active, w)
	}
	return w
}

// look brings every active watch up to date. The caller holds r.mu.
func (r *Recorder) look() clock.Moment {
	m := r.box.Clock.Moment()
	r.wakeMu.Lock()
	woken := r.woken
	r.woken = nil
	actions := r.actions
	r.wakeMu.Unlock()
	for _, each := range woken {
		w := r.watchOf(each.subject)
		w.guard = cmp.Or(each.guard, w.guard)
	}
	if len(r.active) == 0 || r.closed {
		return m
	}
	r.lookedAt = m.Now
	s := &scene{r.box.Scene(m), m}
	r.sampleAll(s)
	r.attribute(s)
	for _, w := range r.active {
		if w.Open() {
			r.update(w, m, actions)
		}
		if w.meter != nil {
			w.meter.Learn(m.Now, cmp.Or(w.cause, w).Record)
		}
	}
	return m
}

// lookForReader is look, unless the subjects are so many that readers must share the one of the last second.
func (r *Recorder) lookForReader() clock.Moment {
	const manySubjects = 500
	r.wakeMu.Lock()
	news := len(r.woken) > 0
	r.wakeMu.Unlock()
	m := r.box.Clock.Moment()
	if news || len(r.active) <= manySubjects || m.Now-r.lookedAt > int64(lookEvery) {
		return r.look()
	}
	return m
}

// observe gives a watch its sample, and files the incident if that has ended.
func (r *Recorder) observe(w *watch, s incident.Sample, m clock.Moment) {
	record := w.Observe(s)
	if record == nil {
		return
	}
	p := r.partOf(w, record, m)
	p.End = p.LastBad
	p.Cause = p.worst().Cause
	p.State = OutcomeUnknown
	if record.Recovered {
		p.State = Recovered
	}
	if w.kept {
		r.kept--
		r.ended = append(r.ended[max(len(r.ended)+1-keptIncidents, 0):], p)
		r.archive.queue(p)
	}
	w.open = nil
	w.kept = false
}

// declare opens an incident.
func (r *Recorder) declare(w *watch, m clock.Moment) {
	w.Declare()
	w.open = &Incident{
		ID: randomName(), Kind: w.kind(), Name: w.Name, Replica: w.Replica,
		Start: m.ToWall(w.Record.Start), Severity: Info,
	}
}

// kind tells an upstream from a guard, which a subject does not.
func (w *watch) kind() Kind {
	if w.Kind == OfGuard && w.guard != nil && w.guard.Traits().Upstream {
		return OfUpstream
	}
	return w.Kind
}

// update puts an open incident into words.
func (r *Recorder) update(w *watch, m clock.Moment, actions []Action) {
	in := w.open
	if !w.kept && r.kept < keptIncidents {
		r.kept++
		w.kept = true
		w.saved = nil
		w.savedAt = 0
	}
	t := w.trouble(m)
	in.State = t.state
	in.Cause = t.cause
	in.Error = cmp.Or(t.sample, in.Error)
	in.Severity = in.Severity.Worse(t.severity)
	if t.state != Recovering && t.state != NoCalls {
		// A state that the latest bad calls show is dated by them, so that it does not come after the end.
		at := m.ToWall(cmp.Or(w.Latest.Last, m.Now))
		in.enter(Stage{Time: at, State: t.state, Cause: t.cause}, w.Record, t.held)
	}
	if w.kept {
		in.noteActions(actions)
	}
}

// enter adds a state to the list, or brings the cause of the latest up to date.
// An operator who holds a state that had already begun is not its cause.
func (in *Incident) enter(s Stage, record *incident.Record, held bool) {
	last := len(in.States) - 1
	switch {
	case last < 0:
		if !record.Resumed {
			s.Time = in.Start
		}
		in.States = append(in.States, s)
	case in.States[last].State == s.State:
		if !held && !record.WellSince() { // once calls go well, the figures fade
			in.States[last].Cause = s.Cause
		}
	case last == maxStates:
		in.States[last] = s
	default:
		in.States = append(in.States, s)
	}
}

func (in *Incident) noteActions(all []Action) {
	from := in.Start.Add(-time.Minute)
	for _, a := range all {
		if len(in.Actions) < maxActions && !a.Time.Before(from) && !slices.Contains(in.Actions, a) {
			in.Actions = append(in.Actions, a)
		}
	}
}

func (in *Incident) noteEffect(kind, name string) {
	effect := Effect{Kind: kind, Name: name}
	if len(in.Effects) < maxEffects && !slices.Contains(in.Effects, effect) {
		in.Effects = append(in.Effects, effect)
	}
}

// summary is the incident as a Status lists it. Its Effects only ever grow, so they can be shared.
func (w *watch) summary(record *incident.Record, m clock.Moment) Incident {
	in, n := *w.open, &record.Counts
	in.States = nil
	if in.State == Recovering || in.State == NoCalls {
		in.States = []Stage{w.open.worst()}
	}
	in.Actions = nil
	in.Effects = slices.Clip(in.Effects)
	in.LastBad = m.ToWall(record.End)
	in.Counts = Counts{
		Success: n[incident.Succeeded], Slow: n[incident.Slow], Failure: n[incident.Failed],
		Timeout: n[incident.TimedOut], Abandoned: n[incident.Abandoned], Open: n[incident.Open],
		Full: n[incident.Full], Limited: n[incident.Limited], Degraded: n[incident.Degraded],
	}
	if w.Latest.Hang.Certain {
		in.Counts.Stuck = w.Latest.Hang.Waiting
	}
	in.Affected = n.Affected() + in.Counts.Stuck
	return in
}

func (r *Recorder) partOf(w *watch, record *incident.Record, m clock.Moment) *part {
	p := &part{Incident: w.summary(record, m), Run: r.run, Updated: m.Wall}
	p.Began = m.ToWall(r.began)
	p.Host = r.box.Host
	p.States = slices.Clone(w.open.States)
	p.Actions = slices.Clip(w.open.Actions)
	p.Keys = topKeysOf(&record.Keys)
	p.Chart = chartOf(record.Chart, m.ToWall(record.Chart.Start))
	if len(p.States) > 0 { // else it only continues what another process saw
		p.Instances = []string{r.box.Instance}
	}
	if w.meter != nil {
		p.Usual = w.meter.Usual()
	}
	return p
}

// Summaries returns the open incidents, in order of name.
func (r *Recorder) Summaries() []Incident {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.lookForReader()
	var open []*watch
	for _, w := range r.active {
		if w.Open() {
			open = append(open, w)
		}
	}
	if open == nil {
		return nil
	}
	slices.SortFunc(open, func(a, b *watch) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Replica, b.Replica))
	})
	list := make([]Incident, len(open))
	for i, w := range open {
		list[i] = w.summary(w.Record, m)
	}
	return list
}

// All returns the whole record, newest first. If the store fails, it returns what is known, with the error.
func (r *Recorder) All(ctx context.Context) ([]Incident, error) {
	err := r.archive.read(ctx)
	return mergeParts(r.archive.with(r.parts()), clock.Wall()), err
}

// parts returns this process's incidents.
func (r *Recorder) parts() []*part {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.lookForReader()
	parts := slices.Clone(r.ended)
	for _, w := range r.active {
		if w.kept {
			parts = append(parts, r.partOf(w, w.Record, m))
		}
	}
	return parts
}

// Resume continues the incidents that an earlier process left open. Each keeps its ID and its start.
func (r *Recorder) Resume(inFleet bool) {
	left := r.archive.leftOpen(r.box.Instance, inFleet)
	r.mu.Lock()
	defer r.mu.Unlock()
	m := r.box.Clock.Moment()
	for _, p := range left {
		subject := subjectOf(&p.Incident)
		w := r.watchOf(subject)
		if w.Open() {
			continue
		}
		w.Resume(m.FromWall(p.Start), m.FromWall(p.LastBad), m.Now)
		w.usual = p.Usual
		w.open = &Incident{
			ID: p.ID, Kind: p.Kind, Name: p.Name, Replica: p.Replica,
			Start: p.Start, Severity: p.Severity, Error: p.Error,
		}
		r.Wake(subject, nil)
	}
}

// Close saves the open incidents for the next process to continue.
func (r *Recorder) Close() {
	r.mu.Lock()
	m := r.look()
	r.closed = true
	r.timer.Stop()
	for _, w := range r.active {
		if w.kept {
			p := r.partOf(w, w.Record, m)
			p.Interrupted = true
			r.archive.queue(p)
		}
	}
	r.mu.Unlock()
	r.archive.flush()
}
