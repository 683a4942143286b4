package limit

import (
	"math/bits"
	"slices"
	"sync"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

// kept marks a key that has been refused. The cap on keys does not evict it.
const kept = 1

// A shard is a hash table of states. It holds hashes and not keys, so a key of
// any length costs the same. The states lie side by side and only a small index
// is kept sparse, so that more of both stays in the processor's cache.
type shard struct {
	mu     sync.Mutex
	states []keyState
	// ids has the fingerprint of each state's key, by which an operator finds a secret one and a
	// saved count is known. It is nil if neither is needed.
	ids []fingerprint.Sum
	// index is probed linearly, and is a power of two long and at most half full.
	// An entry's low bits are a state's position plus one; its others are the hash's.
	index             []uint32
	kept, hand        int // the states so marked; where eviction looks next
	admitted, refused int64
	moved             bool // its keys are in other shards now

	// These are what the next [Table.Drain] reports.
	tracked bool
	changes []change
	removed []Count  // of keys that were evicted, or reset before they were used
	_       [24]byte // keeps neighbours off these cache lines
}

func (s *shard) mask() uint32 { return uint32(len(s.index) - 1) }

// spread is the part of a hash that the index uses. The other part chose the shard.
func spread(hash uint64) uint32 { return uint32(hash >> 32) }

// probe returns the key's state and its place in the index, or nil and the place where it would go.
func (s *shard) probe(hash uint64) (*keyState, uint32) {
	mask, h := s.mask(), spread(hash)
	for i := h & mask; ; i = (i + 1) & mask {
		entry := s.index[i]
		if entry == 0 {
			return nil, i
		}
		if entry&^mask == h&^mask {
			if c := &s.states[entry&mask-1]; c.tag&^kept == hash&^kept {
				return c, i
			}
		}
	}
}

func (s *shard) find(hash uint64) (c *keyState) {
	if len(s.states) > 0 {
		c, _ = s.probe(hash)
	}
	return c
}

// position returns where a key's state is, or -1.
func (s *shard) position(k Key) int {
	if len(s.states) == 0 {
		return -1
	}
	_, i := s.probe(uint64(k))
	return int(s.index[i]&s.mask()) - 1
}

// enter makes the index lead from a hash to the state at position.
func (s *shard) enter(hash uint64, position int) {
	_, i := s.probe(hash)
	s.index[i] = spread(hash)&^s.mask() | uint32(position+1)
}

// insert adds a key, with its fingerprint unless that is zero, and keeps the shard within maxKeys.
func (s *shard) insert(hash uint64, id fingerprint.Sum, maxKeys int, now int64) *keyState {
	if len(s.states) >= maxKeys {
		s.evict(now)
	}
	if len(s.states) >= maxKeys { // the cap was lowered: work down to it
		s.evict(now)
	}
	if len(s.states) == cap(s.states) {
		s.dropRefilled(now)
		s.resize(min(max(2*len(s.states), cap(s.states), 4), maxKeys))
	}
	if id != 0 && s.ids == nil {
		s.ids = make([]fingerprint.Sum, len(s.states), cap(s.states))
	}
	if s.ids != nil {
		s.ids = append(s.ids, id)
	}
	s.enter(hash, len(s.states))
	s.states = append(s.states, keyState{tag: hash})
	return &s.states[len(s.states)-1]
}

// keep protects a refused key. An eighth of the shard is never protected, so
// that there is always room for new clients.
func (s *shard) keep(c *keyState, maxKeys int) {
	if c.tag&kept == 0 && s.kept < maxKeys*7/8 {
		c.tag |= kept
		s.kept++
	}
}

// evict drops the key that has spent least in a sample. It takes a kept key only if a lowered cap leaves no other.
//
// The sample follows the index, whose order is random. In order of arrival, the keys that have spent most
// lie side by side. While all of it has spent more than the newest key, the sample grows.
func (s *shard) evict(now int64) {
	const smallSample, largeSample = 8, 256
	candidates := len(s.states) - s.kept
	anyKey := candidates == 0
	if anyKey {
		candidates = len(s.states)
	}
	newest := s.states[len(s.states)-1].spent(now)
	victim, least := -1, 0.0
	for seen := 0; seen < min(largeSample, candidates) && (seen < smallSample || least > newest); s.hand++ {
		s.hand &= len(s.index) - 1
		position := int(s.index[s.hand]&s.mask()) - 1
		if position < 0 {
			continue
		}
		c := &s.states[position]
		if c.tag&kept != 0 && !anyKey {
			continue
		}
		seen++
		spent := c.spent(now)
		if victim < 0 || spent < least || spent == least && c.at < s.states[victim].at {
			victim = position
			least = spent
		}
	}
	if id := s.id(victim); s.tracked && id != 0 && len(s.removed) < maxChanges {
		s.removed = append(s.removed, Count{ID: id})
	}
	s.remove(victim)
}

// remove drops a state, and moves the last one into its position.
func (s *shard) remove(position int) {
	s.kept -= int(s.states[position].tag & kept)
	mask := s.mask()
	_, gap := s.probe(s.states[position].tag)
	for i := (gap + 1) & mask; s.index[i] != 0; i = (i + 1) & mask {
		// An entry that had probed past the gap moves back into it.
		if home := spread(s.states[s.index[i]&mask-1].tag); (i-home)&mask >= (i-gap)&mask {
			s.index[gap], gap = s.index[i], i
		}
	}
	s.index[gap] = 0

	last := len(s.states) - 1
	if position != last {
		s.enter(s.states[last].tag, position)
		s.states[position] = s.states[last]
	}
	s.states = slices.Delete(s.states, last, last+1)
	if s.ids != nil {
		s.ids[position] = s.ids[last]
		s.ids = s.ids[:last]
	}
}

func (s *shard) id(position int) fingerprint.Sum {
	if s.ids == nil {
		return 0
	}
	return s.ids[position]
}

// dropRefilled leaves the index to be rebuilt by resize.
func (s *shard) dropRefilled(now int64) {
	left := 0
	for i := range s.states {
		if s.states[i].refilledAt() > now {
			if s.states[left] = s.states[i]; s.ids != nil {
				s.ids[left] = s.ids[i]
			}
			left++
		}
	}
	if s.states = slices.Delete(s.states, left, len(s.states)); s.ids != nil {
		s.ids = s.ids[:left]
	}
}

// resize makes room for n states, and rebuilds the index.
func (s *shard) resize(n int) {
	if n != cap(s.states) {
		s.states = append(make([]keyState, 0, n), s.states...)
		if s.ids != nil {
			s.ids = append(make([]fingerprint.Sum, 0, n), s.ids...)
		}
		s.index = make([]uint32, 2<<bits.Len(uint(max(n, 1)-1)))
	}
	clear(s.index)
	s.kept = 0
	for i := range s.states {
		s.enter(s.states[i].tag, i)
		s.kept += int(s.states[i].tag & kept)
	}
}

// sweep forgets the keys whose quota has fully refilled, and frees their memory.
func (s *shard) sweep(now int64) {
	before := len(s.states)
	if s.dropRefilled(now); len(s.states) < cap(s.states)/4 || len(s.states) == 0 {
		s.resize(2 * len(s.states))
	} else if len(s.states) < before {
		s.resize(cap(s.states))
	}
}
