package fusebox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/diff"
	"github.com/fusebox/fusebox/internal/engine/recorder"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/store"
)

// A storeHost joins a Box to its store, and is the [store.Host] that the store reports to.
type storeHost struct {
	box     *Box
	backend store.Store      // nil without a store
	fleet   *admission.Fleet // nil without Redis
	follows atomic.Bool      // another instance journals what happens to all of them
	started sync.Once
	report  lastReport // only Report uses it

	// Box.mu guards these.
	status   StoreStatus
	peers    store.Peers
	sections map[string]diff.Tree
	subjects map[string]subject // of the stored overrides, by their keys in the store
}

func (h *storeHost) open(b *Box, s Store) {
	h.box = b
	if s == nil {
		return
	}
	h.backend = store.Open(s)
	h.subjects = map[string]subject{}
	b.overrides.table.Forgot = func(s subject) { delete(h.subjects, s.storeKey()) }
	h.status = StoreStatus{Kind: h.backend.Kind(), State: Up, Since: clock.Wall(), Instances: 1}
	if shared, ok := h.backend.(store.Fleet); ok {
		h.fleet = &admission.Fleet{Store: shared, Clock: &b.clock}
	}
}

func (h *storeHost) close() error {
	if h.backend == nil {
		return nil
	}
	if h.fleet != nil {
		h.fleet.Close()
	}
	return h.backend.Close()
}

// err returns why the store is down, or nil.
func (h *storeHost) err() error {
	h.box.mu.Lock()
	defer h.box.mu.Unlock()
	if h.status.State == Down {
		return errors.New(h.status.Error)
	}
	return nil
}

func (h *storeHost) Instance() string     { return h.box.events.instance }
func (h *storeHost) RulesVersion() string { return *h.box.events.version.Load() }

// Health notes whether the store works, and journals each change of that.
func (h *storeHost) Health(err error) {
	h.box.mu.Lock()
	defer h.box.mu.Unlock()
	s := &h.status
	s.Error = sampleOf(err)
	state, cause := Up, "the "+s.Kind+" store works again"
	if err != nil {
		state, cause = Down, "the "+s.Kind+" store fails"
		if h.fleet != nil {
			cause += ", so fleet limits follow on_store_error"
		}
	}
	if state == s.State {
		return
	}
	if h.fleet != nil {
		h.fleet.SetAvailable(state == Up)
	}
	e := Event{Kind: KindStore, From: s.State, To: state, Cause: cause, Error: s.Error}
	s.State = state
	s.Since = clock.Wall()
	h.box.events.emit(e, true)
	h.box.watch(recorder.OfStore, s.Kind, nil)
}

// reportedRules is how many guards, and how many limits, an instance describes to the others.
const reportedRules = 1000

// Fleet returns the status of every live instance that shares this one's Redis
// and namespace, in order of name; without Redis, of this one alone. The
// others' are a few seconds old at most, and leave out rules that have seen no
// calls; of over 1,000 guards or limits, they have those in trouble and then the busiest.
// If the store fails, it returns this one's together with the error.
func (b *Box) Fleet(ctx context.Context) ([]Status, error) {
	all, err := b.store.others(ctx)
	all = append(all, b.Status())
	slices.SortStableFunc(all, func(a, b Status) int { return cmp.Compare(a.Instance, b.Instance) })
	return all, err
}

// others returns the statuses that the other instances have reported.
func (h *storeHost) others(ctx context.Context) (all []Status, err error) {
	if h.fleet == nil {
		return nil, nil
	}
	reports, err := h.fleet.Store.Reports(ctx)
	own := h.rosterName()
	for _, report := range reports {
		var s Status
		if decodeReport(report, &s) != nil || s.Instance == own {
			continue
		}
		// A live instance soon replaces a report that has changed, so an old one was still true a moment ago.
		s.Time = later(s.Time, clock.Wall().Add(-store.ReportWithin))
		if s.Instance == h.Instance() {
			s.Instance += "~first" // it has the same name as this instance, which is listed under that
		}
		all = append(all, s)
	}
	return all, err
}

// rosterName is this instance's name in the fleet: its own, unless another had that first.
func (h *storeHost) rosterName() string {
	h.box.mu.Lock()
	defer h.box.mu.Unlock()
	return cmp.Or(h.peers.Alias, h.Instance())
}

// A lastReport is what an instance last told the fleet.
type lastReport struct {
	data    json.RawMessage
	digest  [sha256.Size]byte // of the status without its time
	repeats int               // how often that digest has been seen in a row
}

// Report returns the same bytes while the status stays the same, so that an idle instance sends Redis nothing.
func (h *storeHost) Report() json.RawMessage {
	s := h.box.Status()
	s.Instance = h.rosterName()
	s.trimForReport()

	text, _ := json.Marshal(s.timeless()) // a Status holds nothing that JSON cannot
	last := &h.report
	if digest := sha256.Sum256(text); digest != last.digest {
		last.digest = digest
		last.repeats = 0
	}
	last.repeats++
	// Readers work rates out from two reports, so they need a few more to see that traffic has stopped.
	const settled = 4
	if last.repeats <= settled {
		last.data, _ = json.Marshal(s)
	}
	return last.data
}

// timeless returns a copy without the times that move on while nothing happens.
func (s Status) timeless() Status {
	s.Time = time.Time{}
	s.Requests.Recent.Until = time.Time{}
	s.Guards = slices.Clone(s.Guards)
	for i := range s.Guards {
		s.Guards[i].Recent.Until = time.Time{}
	}
	return s
}

// trimForReport drops the rules that have nothing to tell, and the overrides that other instances report.
func (s *Status) trimForReport() {
	s.Guards = slices.DeleteFunc(s.Guards, func(g GuardStatus) bool {
		return g.Outcomes == Outcomes{} && g.InFlight == 0 && !g.Breaker.Overridden
	})
	s.Incidents = s.Incidents[:min(len(s.Incidents), reportedRules)]
	troubled := map[string]bool{}
	for i := range s.Incidents {
		troubled[s.Incidents[i].Name] = true
	}
	s.Guards = mostNotable(s.Guards, func(g GuardStatus) int64 { return guardNotability(g, troubled[g.Name]) })
	s.Limits = slices.DeleteFunc(s.Limits, func(l LimitStatus) bool { return l.Admitted+l.Refused == 0 })
	s.Limits = mostNotable(s.Limits, limitNotability)
	s.Switches = slices.DeleteFunc(s.Switches, func(w SwitchStatus) bool { return w.State == On })
	elsewhere := func(o Override) bool { return o.Elsewhere }
	s.Overrides = slices.DeleteFunc(s.Overrides, elsewhere)
	s.KeyOverrides = slices.DeleteFunc(s.KeyOverrides, elsewhere)
	const few = 20 // every instance has the stored ones itself, and a report is sent often
	if len(s.KeyOverrides) > few {
		s.KeyOverrides = slices.DeleteFunc(s.KeyOverrides, func(o Override) bool { return !o.Local })
	}
	s.UnlistedOverrides = nil
}

// inTrouble is added to a rule's number of calls, to rank it above every rule that is only busy.
const inTrouble = 1 << 62

func guardNotability(g GuardStatus, hasIncident bool) int64 {
	o := g.Outcomes
	calls := o.Checked + o.Success + o.Failure + o.Timeout + o.Limited + o.Open + o.Full + o.Degraded
	open := g.Breaker.State == Open || g.Breaker.State == HalfOpen || g.OpenKeyCount > 0
	if open || hasIncident || g.InFlight > 0 {
		return inTrouble + calls
	}
	return calls
}

func limitNotability(l LimitStatus) int64 {
	calls := l.Admitted + l.Refused
	if l.Recent.Refused > 0 {
		return inTrouble + calls
	}
	return calls
}

// mostNotable returns the reportedRules rules that score highest, in the order that they had.
func mostNotable[T GuardStatus | LimitStatus](all []T, score func(T) int64) []T {
	if len(all) <= reportedRules {
		return all
	}
	indexes := make([]int, len(all))
	scores := make([]int64, len(all))
	for i, rule := range all {
		indexes[i] = i
		scores[i] = score(rule)
	}
	slices.SortStableFunc(indexes, func(a, b int) int { return cmp.Compare(scores[b], scores[a]) })
	indexes = indexes[:reportedRules]
	slices.Sort(indexes)
	kept := make([]T, 0, reportedRules)
	for _, i := range indexes {
		kept = append(kept, all[i])
	}
	return kept
}

func (h *storeHost) SectionsVersion() string {
	h.box.mu.Lock()
	defer h.box.mu.Unlock()
	return h.status.Sections
}

// Peers journals the instances that were lost, and that this one's name is shared or no longer so.
func (h *storeHost) Peers(p store.Peers) {
	h.box.mu.Lock()
	defer h.box.mu.Unlock()
	h.peers = p
	for _, lost := range p.Lost {
		e := stoppedEvent(lost.Name, "leaving: it was killed, or cannot reach Redis"+h.box.keepers.lossOnCrash())
		e.Error = "no heartbeat since " + lost.LastSeen.UTC().Format(time.RFC3339)
		h.box.events.emit(e, true)
	}
	if p.SharedName == h.status.SharedName {
		return
	}
	h.status.SharedName = p.SharedName
	e := Event{Kind: KindStore, Cause: fmt.Sprintf("only one instance is named %q again", h.Instance())}
	if p.SharedName {
		e.Cause = fmt.Sprintf("several instances are named %q", h.Instance())
		e.Error = "give each a name of its own"
	}
	h.box.events.emit(e, p.Alias == "") // the one that had the name first stores it for all
}

// Roster counts the instances, and journals when their rules begin or cease to differ.
func (h *storeHost) Roster(versions map[string]string) {
	name := h.rosterName()
	version := h.RulesVersion()
	others := slices.Sorted(maps.Keys(versions))
	others = slices.DeleteFunc(others, func(other string) bool { return other == name })
	// The instance whose name sorts first journals what happens to all of them.
	follows := len(others) > 0 && others[0] < name

	h.box.mu.Lock()
	defer h.box.mu.Unlock()
	h.fleet.Others.Store(int64(len(others)))
	h.follows.Store(follows)
	h.status.Instances = len(others) + 1

	var differences []string
	for _, other := range others {
		sections := h.peers.Sections[other]
		sectionsDiffer := sections != "" && h.status.Sections != "" && sections != h.status.Sections
		who := problem.Clip(other, maxName)
		if versions[other] != version {
			differences = append(differences, who+" has "+problem.Clip(versions[other], maxName))
		} else if sectionsDiffer {
			differences = append(differences, who+" has another proxy or decide section")
		}
	}
	mixed := len(differences) > 0
	if mixed == h.status.MixedRules {
		return
	}
	h.status.MixedRules = mixed
	e := Event{Kind: KindStore, Cause: "every instance has the same rules again"}
	if mixed {
		e.Cause = "instances in this namespace have different rules"
		e.Error = fmt.Sprintf("this one has version %s; %s", version, someOf(differences, 5, "; "))
	}
	h.box.events.emit(e, !follows)
}

// Interrupted is told of a process that ended without closing the state folder.
func (h *storeHost) Interrupted(instance string) {
	without := "closing the store: it was killed, or crashed" + h.box.keepers.lossOnCrash()
	h.box.events.emit(stoppedEvent(instance, without), true)
}

func stoppedEvent(instance, without string) Event {
	cause := fmt.Sprintf("instance %q stopped without %s", problem.Clip(instance, maxName), without)
	return Event{Kind: KindInstance, Key: problem.Clip(instance, maxName), Cause: cause}
}

// storedCalendar is a field beside the rate in some stored overrides, journal entries and fleet
// reports. They spell a monthly rate as "rate": "1000/30d", "calendar": "month". It is only read.
type storedCalendar struct {
	Calendar string `json:"calendar"`
}

func (c storedCalendar) applyTo(r *Rate) {
	if c.Calendar == "month" {
		r.Monthly = true
	}
}

// readCalendars decodes the calendars in a stored document. It reports false, cheaply, if there are none.
func readCalendars(data []byte, calendars any) bool {
	return bytes.Contains(data, []byte(`"calendar"`)) && json.Unmarshal(data, calendars) == nil
}

// decodeEvent reads a stored journal entry.
func decodeEvent(data []byte, e *Event) error {
	if err := json.Unmarshal(data, e); err != nil {
		return err
	}
	var calendars struct {
		Override storedCalendar `json:"override"`
	}
	if e.Override != nil && readCalendars(data, &calendars) {
		calendars.Override.applyTo(&e.Override.Rate)
	}
	return nil
}

// decodeReport reads the status that an instance has stored for the rest of the fleet.
func decodeReport(data []byte, s *Status) error {
	if err := json.Unmarshal(data, s); err != nil {
		return err
	}
	var calendars struct {
		Limits       []storedCalendar `json:"limits"`
		Overrides    []storedCalendar `json:"overrides"`
		KeyOverrides []storedCalendar `json:"key_overrides"`
	}
	if !readCalendars(data, &calendars) {
		return nil
	}
	for i, c := range calendars.Limits {
		c.applyTo(&s.Limits[i].Rate)
	}
	for i, c := range calendars.Overrides {
		c.applyTo(&s.Overrides[i].Rate)
	}
	for i, c := range calendars.KeyOverrides {
		c.applyTo(&s.KeyOverrides[i].Rate)
	}
	return nil
}
