package overrides

import (
	"maps"
	"math/rand/v2"
	"testing"
	"time"
)

type effect string

func (e effect) Equal(other effect) bool { return e == other }

type (
	table  = Table[string, effect]
	entry  = Entry[effect]
	record = Record[effect]
	repair = Repair[effect]
)

func minute(n int) time.Time { return time.Date(2027, 1, 1, 0, n, 0, 0, time.UTC) }

// set returns an override that was set at a minute, for an hour.
func set(what effect, at int) *entry {
	return &entry{Value: what, Since: minute(at), Until: minute(at + 60)}
}

func restored(e *entry) *entry {
	again := *e
	again.Restored = true
	return &again
}

func undoOf(e *entry, at int) *Undo { return &Undo{Since: e.Since, Until: e.Until, At: minute(at)} }

func TestMerge(t *testing.T) {
	old, recent := set("old", 1), set("recent", 5)
	oldBack, recentBack := restored(old), restored(recent)
	oldUndone, recentUndone := undoOf(old, 2), undoOf(recent, 6)
	fromFastClock := undoOf(set("", 30), 31)
	ending := &entry{Value: "ending", Since: minute(1), Until: minute(10).Add(ClockSkew / 2)}
	for _, c := range []struct {
		name          string
		before, found record
		dataLost      bool
		want          *entry
		repair        repair
	}{
		{name: "a new one applies", found: record{Override: old}, want: old},
		{name: "a slow clock replaces one", before: record{Override: recent}, found: record{Override: old}, want: old},
		{name: "a deleted one ends, and nothing is written", before: record{Override: old}},
		{
			name:  "an undone one ends, and is deleted",
			found: record{old, oldUndone}, repair: repair{Delete: old},
		},
		{name: "an undo spares a later one", found: record{recent, oldUndone}, want: recent},
		{name: "an undo spares one from a slow clock", found: record{old, recentUndone}, want: old},
		{
			name:   "an undo from a fast clock does not block the next",
			before: record{Undo: fromFastClock}, found: record{old, oldUndone}, repair: repair{Delete: old},
		},
		{
			name:   "a lost one is put back",
			before: record{Override: old}, dataLost: true, want: old, repair: repair{Restore: old},
		},
		{name: "a lost one that is about to end is not", before: record{Override: ending}, dataLost: true},
		{
			name:   "nor is one that others know to be undone",
			before: record{Override: old}, dataLost: true, found: record{Undo: oldUndone},
		},
		{
			name:   "nor one whose replacement was undone",
			before: record{Override: old}, dataLost: true, found: record{Undo: recentUndone},
		},
		{
			name:   "a lost undo is put back, and ends what another instance restored",
			before: record{Undo: recentUndone}, dataLost: true, found: record{Override: oldBack},
			repair: repair{Delete: oldBack, Undo: recentUndone},
		},
		{
			name:   "a later undo is put back over an earlier",
			before: record{Undo: recentUndone}, found: record{Undo: oldUndone}, repair: repair{Undo: recentUndone},
		},
		{
			name:   "an outdated restoration is corrected",
			before: record{Override: recent}, found: record{Override: oldBack},
			want: recent, repair: repair{Restore: recent},
		},
		{
			name:   "a newer restoration is taken",
			before: record{Override: old}, dataLost: true, found: record{Override: recentBack}, want: recent,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			var all table
			now := minute(10)
			all.Merge("s", c.before, now)
			all.Settle(now)
			if c.dataLost {
				all.DataLost()
			}
			for range 2 { // a store may repeat itself
				all.Merge("s", c.found, now)
				all.Settle(now)
				if got := all.View("s").InForce(); !got.Equal(c.want) {
					t.Errorf("in force: %+v, want %+v", got, c.want)
				}
				if got := maps.Collect(all.Repairs())["s"]; got != c.repair {
					t.Errorf("repair: %+v, want %+v", got, c.repair)
				}
			}
		})
	}
}

func TestALocalEntryLastsUntilALaterChangeIsStored(t *testing.T) {
	old, local, recent := set("old", 1), set("local", 3), set("recent", 5)
	lift := set("", 3)
	lift.Lifts = true
	for _, c := range []struct {
		name              string
		local             *entry
		found             record
		inForce, setAside *entry
	}{
		{"alone", local, record{}, local, nil},
		{"over an earlier one", local, record{Override: old}, local, old},
		{"lifting an earlier one", lift, record{Override: old}, nil, old},
		{"under a later one", local, record{Override: recent}, recent, nil},
		{"after an earlier undo", local, record{Undo: undoOf(old, 2)}, local, nil},
		{"after a later undo", local, record{Undo: undoOf(old, 4)}, nil, nil},
	} {
		var all table
		all.SetLocal("s", c.local)
		all.Merge("s", c.found, minute(10))
		all.Settle(minute(10))
		if view := all.View("s"); view.InForce() != c.inForce || view.SetAside() != c.setAside {
			t.Errorf("%s: %+v is in force, and %+v set aside", c.name, view.InForce(), view.SetAside())
		}
	}
}

func TestSettleReportsEachChangeOnceAndEndedOverridesLeaveNothing(t *testing.T) {
	var all table
	first, second := set("first", 0), set("second", 5)
	stored := map[string]record{"a": {Override: first}, "undone": {Undo: undoOf(first, 1)}}
	all.MergeAll(stored, minute(5))
	all.SetLocal("b", second)
	if changes := all.Settle(minute(5)); len(changes) != 2 || all.NextEnd() != first.Until {
		t.Fatalf("got %+v, and the next end at %v", changes, all.NextEnd())
	}
	stored["a"] = record{Override: restored(first)}
	all.MergeAll(stored, minute(6))
	if changes := all.Settle(minute(59)); len(changes) != 0 {
		t.Fatalf("the same list again gave %+v", changes)
	}
	changes := all.Settle(first.Until)
	if len(changes) != 1 || !changes[0].Before.InForce().Equal(first) || changes[0].After.InForce() != nil {
		t.Fatalf("at the first's end: %+v", changes)
	}
	all.MergeAll(nil, second.Until)
	all.Settle(second.Until)
	if len(all.states) != 0 || !all.NextEnd().IsZero() {
		t.Errorf("%d subjects are left", len(all.states))
	}
}

// A fleet is instances on one store, which may lose its data. Each takes the store's news both ways.
type fleet struct {
	store     map[string]record
	epoch     int
	instances [3]struct {
		byList, bySubject table
		epoch             int
	}
}

var subjects = []string{"a", "b", "c"}

// sync has an instance read the store and repair it.
func (f *fleet) sync(t *testing.T, i int, now time.Time) {
	in := &f.instances[i]
	if in.epoch != f.epoch {
		in.epoch = f.epoch
		in.byList.DataLost()
		in.bySubject.DataLost()
	}
	in.byList.MergeAll(f.store, now)
	in.byList.Settle(now)
	for _, s := range subjects {
		in.bySubject.Merge(s, f.store[s], now)
	}
	in.bySubject.Settle(now)
	repairs := maps.Collect(in.byList.Repairs())
	sameViews := maps.Equal(maps.Collect(in.byList.Views()), maps.Collect(in.bySubject.Views()))
	if !sameViews || !maps.Equal(repairs, maps.Collect(in.bySubject.Repairs())) {
		t.Fatal("a list and single changes gave different results")
	}
	for s, fix := range repairs {
		r := f.store[s]
		if fix.Restore != nil {
			r.Override = restored(fix.Restore)
		}
		if fix.Delete != nil {
			r.Override = nil
		}
		if fix.Undo != nil {
			r.Undo = fix.Undo
		}
		f.store[s] = r
	}
}

func TestAFleetAgreesOnTheLastChangeWhateverTheStoreLoses(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := fleet{store: map[string]record{}}
		want := map[string]*entry{}
		snapshot := map[string]record{}
		const steps = 40
		for step := range steps {
			i, s, now := random.IntN(len(f.instances)), subjects[random.IntN(len(subjects))], minute(step)
			f.sync(t, i, now)
			current := f.instances[i].byList.View(s).Stored
			switch action := random.IntN(6); {
			case action == 0:
				want[s] = set("held", step)
				f.store[s] = record{Override: want[s], Undo: f.store[s].Undo}
			case action == 1 && current != nil && current.Equal(want[s]):
				want[s] = nil
				f.store[s] = record{Override: f.store[s].Override, Undo: undoOf(current, step)}
			case action == 2:
				f.store = map[string]record{}
				f.epoch++
				continue
			case action == 3:
				snapshot = maps.Clone(f.store)
			case action == 4:
				f.store = maps.Clone(snapshot)
				f.epoch++
				continue
			}
			f.sync(t, i, now) // a change is acknowledged only once its instance has seen it
		}
		for round := range 2 * len(f.instances) {
			f.sync(t, round%len(f.instances), minute(steps))
		}
		for _, s := range subjects {
			for i := range f.instances {
				got := f.instances[i].byList.View(s).InForce()
				if !got.Equal(want[s]) || !f.store[s].Override.Equal(want[s]) {
					t.Fatalf("seed %d, %s: instance %d has %+v and the store %+v, want %+v",
						seed, s, i, got, f.store[s].Override, want[s])
				}
			}
		}
	}
}
