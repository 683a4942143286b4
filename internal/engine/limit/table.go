package limit

import (
	"hash/maphash"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

// A Key identifies a counter in one Table. The zero Key is the shared counter.
type Key uint64

// A Table holds one limit's counters. It is safe for concurrent use.
type Table struct {
	shared      shard // lends its lock and its counts to sharedState
	sharedState keyState

	fast     atomic.Pointer[fastPath]
	spent    spentMark
	seed     maphash.Seed
	maxKeys  atomic.Int64
	shards   atomic.Pointer[[]shard] // made for the first key
	sharding sync.Mutex              // held to replace shards
	wake     func()

	tracker atomic.Pointer[Tracker]
	// saved has the counts that were restored, under their ids, until a call brings the key itself.
	saved    atomic.Pointer[Table]
	restored atomic.Bool  // since the last Drain
	unnoted  atomic.Int64 // changes that found no room in their shard's list
}

// NewTable returns a table for at most maxKeys keys. It calls wake, which must
// be quick, when it may have gone from no keys to some and so needs a Sweep.
func NewTable(maxKeys int, wake func()) *Table {
	t := &Table{seed: maphash.MakeSeed(), wake: wake}
	t.maxKeys.Store(int64(maxKeys))
	return t
}

// SetMaxKeys changes the cap on keys, and moves the keys if it calls for more shards or fewer.
func (t *Table) SetMaxKeys(n int, now int64) {
	t.sharding.Lock()
	defer t.sharding.Unlock()
	old := t.shards.Load()
	if old == nil || len(*old) == shardsFor(n) {
		t.maxKeys.Store(int64(n))
		return
	}
	next := make([]shard, shardsFor(n))
	for i := range *old {
		s := &(*old)[i]
		s.mu.Lock()
		defer s.mu.Unlock()
		for position, c := range s.states {
			into := shardOf(next, Key(c.tag))
			*into.insert(c.tag, s.id(position), n/len(next), now) = c
			into.kept += int(c.tag & kept)
		}
		s.moveChanges(next)
		next[0].admitted, next[0].refused, s.moved = next[0].admitted+s.admitted, next[0].refused+s.refused, true
	}
	t.maxKeys.Store(int64(n))
	t.shards.Store(&next)
}

// shardsFor gives more cores more shards. Each has an equal part of the cap, which is only fair if the parts are large.
func shardsFor(maxKeys int) int {
	n := 1
	for n < min(max(4*runtime.GOMAXPROCS(0), 16), 64) && maxKeys >= n*8192 {
		n *= 2
	}
	return n
}

func shardOf(shards []shard, k Key) *shard { return &shards[int(k>>2)&(len(shards)-1)] }

// Key returns the Key of text. The empty text is the shared counter.
func (t *Table) Key(text string) Key {
	if text == "" {
		return 0
	}
	return t.hash(text)
}

// hash is apart so that Key inlines.
//
//go:noinline
func (t *Table) hash(text string) Key { return keyOf(maphash.String(t.seed, text)) }

// BytesKey is Key for text that is not empty.
func (t *Table) BytesKey(text []byte) Key { return keyOf(maphash.Bytes(t.seed, text)) }

// keyOf clears the kept bit, and sets the next so that the result is not zero.
func keyOf(hash uint64) Key { return Key(hash&^kept | 2) }

func (t *Table) shard(k Key) *shard {
	if k == 0 {
		return &t.shared
	}
	if t.shards.Load() == nil {
		t.sharding.Lock()
		t.shards.CompareAndSwap(nil, new(make([]shard, shardsFor(int(t.maxKeys.Load())))))
		t.sharding.Unlock()
	}
	return shardOf(*t.shards.Load(), k)
}

// lock returns k's shard, locked.
func (t *Table) lock(k Key) *shard {
	for {
		s := t.shard(k)
		s.mu.Lock()
		if !s.moved {
			return s
		}
		s.mu.Unlock()
	}
}

func (t *Table) shardCap() int { return max(int(t.maxKeys.Load())/len(*t.shards.Load()), 1) }

// find returns k's state as of now, or nil if it has none. The shard is locked.
func (t *Table) find(s *shard, k Key, name string, spec *Spec, now int64) *keyState {
	c := t.lookUp(s, k)
	if c == nil {
		c = t.revive(s, k, name, now)
	}
	if c != nil {
		c.advance(spec, now)
	}
	return c
}

func (t *Table) lookUp(s *shard, k Key) *keyState {
	if k == 0 {
		return t.closeFastPath()
	}
	return s.find(uint64(k))
}

func (t *Table) insert(s *shard, k Key, name string, spec *Spec, now int64) *keyState {
	var id fingerprint.Sum
	if name != "" && t.tracker.Load() == nil { // Drain works a tracked key's out, where no call waits for it
		id = fingerprint.Of(name)
	}
	c := t.add(s, k, id, now)
	c.advance(spec, now)
	return c
}

func (t *Table) add(s *shard, k Key, id fingerprint.Sum, now int64) *keyState {
	if len(s.states) == 0 {
		t.wake()
	}
	return s.insert(uint64(k), id, t.shardCap(), now)
}

func (t *Table) refuse(s *shard, k Key, c *keyState) {
	s.refused++
	if k != 0 && c != nil {
		s.keep(c, t.shardCap())
	}
}

// Try takes permits if they are there now. Its caller turns to Take if they are not, so it counts no refusal.
// For name, see [Reservation].
func (t *Table) Try(k Key, name string, spec *Spec, cost, now int64) bool {
	if k == 0 {
		if l := t.fast.Load(); l != nil && l.spec == spec && l.take(cost, now) {
			return true
		}
	}
	s := t.lock(k)
	c := t.find(s, k, name, spec, now)
	if c == nil {
		c = t.insert(s, k, name, spec, now)
	}
	allowed := c.wait(cost) == 0
	if allowed {
		c.charge(cost, 0)
		s.admitted++
		if t.tracker.Load() != nil {
			t.noteCharge(s, c, name, cost, now)
		}
		if k == 0 {
			t.openFastPath()
		}
	}
	s.mu.Unlock()
	return allowed
}

// Sweep forgets the keys whose quota has fully refilled, and returns how many are left.
func (t *Table) Sweep(now int64) (keys int) {
	t.each(func(s *shard) {
		s.sweep(now)
		keys += len(s.states)
	})
	if saved := t.saved.Load(); saved != nil {
		keys += saved.Sweep(now)
	}
	return keys
}

// Counts returns the keys in memory and the calls decided so far.
func (t *Table) Counts() (keys int, admitted, refused int64) {
	t.each(func(s *shard) {
		keys, admitted, refused = keys+len(s.states), admitted+s.admitted, refused+s.refused
		if s == &t.shared {
			admitted += t.fast.Load().count()
		}
	})
	if saved := t.saved.Load(); saved != nil {
		restored, _, _ := saved.Counts()
		keys += restored
	}
	return keys, admitted, refused
}

func (t *Table) each(visit func(*shard)) {
	locked := func(s *shard) {
		s.mu.Lock()
		defer s.mu.Unlock()
		visit(s)
	}
	locked(&t.shared)
	if shards := t.shards.Load(); shards != nil {
		for i := range *shards {
			locked(&(*shards)[i])
		}
	}
}

// Move takes every key that is under one rule to the next, at once. Otherwise each
// moves when it next calls, by which time only the last few rules are remembered.
func (t *Table) Move(from, to *Spec, now int64) {
	move := func(c *keyState) {
		if c.spec == from {
			c.advance(to, now)
		}
	}
	t.each(func(s *shard) {
		if s == &t.shared {
			move(t.closeFastPath())
		}
		for i := range s.states {
			move(&s.states[i])
		}
	})
}
