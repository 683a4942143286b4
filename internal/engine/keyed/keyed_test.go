package keyed

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
)

type value struct {
	key  string
	rank Rank
}

func newTable(maxKeys int) *Table[value] {
	return New(maxKeys, func(v *value) Rank { return v.rank })
}

func hold(table *Table[value], key string, rank Rank) *Entry[value] {
	return table.Add(key, func(v *value) { *v = value{key, rank} })
}

// add reports whether the key got an entry, which it leaves idle.
func add(table *Table[value], key string, rank Rank) bool {
	e := hold(table, key, rank)
	if e != nil {
		e.Release()
	}
	return e != nil
}

func keysOf(table *Table[value]) (keys []string) {
	table.Each(func(v *value) { keys = append(keys, v.key) })
	slices.Sort(keys)
	return keys
}

func wantKeys(t *testing.T, table *Table[value], want ...string) {
	t.Helper()
	if got := keysOf(table); !slices.Equal(got, want) {
		t.Errorf("the keys are %q, want %q", got, want)
	}
}

func TestAKeyHasOneEntryWhichIsFilledOnce(t *testing.T) {
	table := newTable(10)
	if table.Get("a") != nil {
		t.Error("an empty table has an entry")
	}
	first := hold(table, "a", Useful)
	if hold(table, "a", Spare) != first || table.Get("a") != first || first.Value.rank != Useful {
		t.Error("the key got a second entry, or its entry was filled again")
	}
}

func TestTheLowestRankIsEvictedFirstAndAKeptEntryNever(t *testing.T) {
	table := newTable(3)
	add(table, "kept", Kept)
	add(table, "useful", Useful)
	add(table, "spare", Spare)
	add(table, "x", Kept)
	wantKeys(t, table, "kept", "useful", "x")
	add(table, "y", Kept)
	if add(table, "z", Kept) {
		t.Error("a table that is full of kept entries took another")
	}
	wantKeys(t, table, "kept", "x", "y")
	if table.Get("spare") != nil {
		t.Error("an evicted key is still found")
	}
}

func TestAnEntryStaysUntilItsLastUserReleasesIt(t *testing.T) {
	table := newTable(1)
	e := hold(table, "a", Spare)
	table.Get("a").Release()
	if add(table, "b", Kept) {
		t.Error("an entry was evicted while in use")
	}
	e.Release()
	add(table, "b", Spare)
	wantKeys(t, table, "b")
}

func TestABusyKeyOutlastsAFloodOfKeysThatAreUsedOnce(t *testing.T) {
	table := newTable(100)
	add(table, "busy", Spare)
	for i := range 2000 {
		add(table, strconv.Itoa(i), Spare)
		e := table.Get("busy")
		if e == nil {
			t.Fatalf("it was evicted after %d other keys", i+1)
		}
		e.Release()
	}
}

func TestATableShrinksToALowerBoundWhenAKeyComes(t *testing.T) {
	table := newTable(100)
	for i := range 100 {
		add(table, strconv.Itoa(i), Spare)
	}
	table.SetMaxKeys(10)
	add(table, "new", Spare)
	if keys := keysOf(table); len(keys) != 10 || !slices.Contains(keys, "new") {
		t.Errorf("the keys are %q", keys)
	}
}

func TestConcurrentUsersOfAKeyShareOneEntryWithinTheBound(t *testing.T) {
	const maxKeys, users = 16, 8
	table := newTable(maxKeys)
	var admitted atomic.Int64
	var running sync.WaitGroup
	for seed := range uint64(users) {
		running.Go(func() {
			draw := rand.New(rand.NewPCG(seed, 0))
			for range 2000 {
				key := strconv.Itoa(draw.IntN(4 * maxKeys))
				e := hold(table, key, Spare)
				if e == nil { // its victim came into use just then
					continue
				}
				admitted.Add(1)
				if again := table.Get(key); again != e || e.Value.key != key {
					t.Errorf("key %s lost its entry while that was in use", key)
					return
				}
				e.Release()
				e.Release()
			}
		})
	}
	running.Wait()
	if n := len(keysOf(table)); n != maxKeys || admitted.Load() == 0 {
		t.Errorf("it has %d keys after %d uses, want %d", n, admitted.Load(), maxKeys)
	}
}
