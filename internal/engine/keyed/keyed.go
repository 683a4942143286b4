// Package keyed is a bounded table of state for each key.
package keyed

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	shards = 16
	// sample is how many entries a full table looks at to find one to evict.
	sample = 32
	// stride is the step from one of them to the next. It is a prime, so that all have their turn,
	// and large, since keys that came together are often alike, and a sample of only those offers no choice.
	stride uint64 = 2_654_435_761
)

// A Rank says how much an entry is worth keeping. The lowest is evicted first.
type Rank uint8

// The ranks.
const (
	Spare Rank = iota
	Useful
	Needed
	Kept // never evicted
)

// An Entry is one key's state.
type Entry[V any] struct {
	Value V
	hash  uint64
	users atomic.Int32
	used  bool // since eviction last looked; guarded by its shard
}

// Release ends one use of the entry.
func (e *Entry[V]) Release() { e.users.Add(-1) }

// A Table never evicts an entry that is in use. It holds hashes and not keys,
// so a key of any length costs the same. It is safe for concurrent use.
type Table[V any] struct {
	seed   maphash.Seed
	rank   func(*V) Rank
	shards [shards]shard[V]

	mu      sync.Mutex // taken before a shard's
	entries []*Entry[V]
	hand    int // where eviction looks next
	maxKeys int
}

type shard[V any] struct {
	mu      sync.Mutex
	entries map[uint64]*Entry[V]
	_       [48]byte // keeps neighbours off this cache line
}

// New returns a table for at most maxKeys keys.
func New[V any](maxKeys int, rank func(*V) Rank) *Table[V] {
	return &Table[V]{seed: maphash.MakeSeed(), rank: rank, maxKeys: maxKeys}
}

// SetMaxKeys changes the bound. A table that is over it shrinks as new keys come.
func (t *Table[V]) SetMaxKeys(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.maxKeys = n
}

// Get returns the key's entry, or nil if it has none. The caller must release it.
func (t *Table[V]) Get(key string) *Entry[V] {
	hash := maphash.String(t.seed, key)
	s := &t.shards[hash%shards]
	s.mu.Lock()
	e := s.entries[hash]
	if e != nil {
		e.users.Add(1)
		e.used = true
	}
	s.mu.Unlock()
	return e
}

// Add is Get, but gives a new key an entry, which it passes to fill first.
// It returns nil if the table is full and no entry can be evicted.
func (t *Table[V]) Add(key string, fill func(*V)) *Entry[V] {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.Get(key); e != nil {
		return e
	}
	for len(t.entries) >= t.maxKeys {
		if !t.evict() {
			return nil
		}
	}
	e := &Entry[V]{hash: maphash.String(t.seed, key)}
	fill(&e.Value)
	e.users.Store(1)
	t.entries = append(t.entries, e)

	s := &t.shards[e.hash%shards]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries == nil {
		s.entries = map[uint64]*Entry[V]{}
	}
	s.entries[e.hash] = e
	return e
}

// evict drops the entry of lowest rank among the next few, and of those one that has been idle.
func (t *Table[V]) evict() bool {
	victim, lowest := -1, 2*int(Kept)
	for range min(sample, len(t.entries)) {
		t.hand = int((uint64(t.hand) + stride) % uint64(len(t.entries)))
		e := t.entries[t.hand]
		s, worth := &t.shards[e.hash%shards], 2*int(t.rank(&e.Value))
		s.mu.Lock()
		if e.used {
			e.used, worth = false, worth+1
		}
		s.mu.Unlock()
		if e.users.Load() == 0 && worth < lowest {
			victim, lowest = t.hand, worth
		}
		if lowest == 0 {
			break
		}
	}
	return victim >= 0 && t.remove(victim)
}

func (t *Table[V]) remove(i int) bool {
	e := t.entries[i]
	s := &t.shards[e.hash%shards]
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.users.Load() > 0 {
		return false
	}
	delete(s.entries, e.hash)
	last := len(t.entries) - 1
	t.entries[i] = t.entries[last]
	t.entries = slices.Delete(t.entries, last, last+1)
	return true
}

// Each visits every entry, while no key can be added.
func (t *Table[V]) Each(visit func(*V)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range t.entries {
		visit(&e.Value)
	}
}
