package limit

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

// A Key is a hash that differs from one process to the next, and a secret key's text is never saved. So a
// restored count waits in a second table, under its id, until a call that finds no count brings the text.

// A Restorer puts saved counts into a table. It is not safe for concurrent use.
type Restorer struct {
	table *Table
	zone  func(name string) (*time.Location, error)
	specs map[string]*Spec // by their encoding
}

// Restorer is given the way to look up a time zone.
func (t *Table) Restorer(zone func(name string) (*time.Location, error)) *Restorer {
	return &Restorer{table: t, zone: zone, specs: map[string]*Spec{}}
}

// Restore takes a [Count]'s ID and State. If the key is in use, and for the
// shared counter, it takes effect in the next [Table.Drain].
func (r *Restorer) Restore(id fingerprint.Sum, state []byte, now int64) error {
	restored, err := r.decode(state)
	if err != nil {
		return err
	}
	saved := r.table.saved.Load()
	if saved == nil {
		saved = NewTable(int(r.table.maxKeys.Load()), r.table.wake)
		r.table.saved.Store(saved)
	}
	r.table.restored.Store(true)
	k := savedKey(id)
	s := saved.lock(k)
	defer s.mu.Unlock()
	s.tracked = true
	c := s.find(uint64(k))
	if c == nil {
		c = saved.add(s, k, id, now)
	}
	c.replace(restored)
	return nil
}

// savedKey spreads ids that come in order over the index, where they would otherwise pile up at one end.
func savedKey(id fingerprint.Sum) Key {
	const odd = 0x9e3779b97f4a7c15
	return keyOf(uint64(id) * odd)
}

// replace gives a key another state, and keeps its place in the shard and in the list of changes.
func (c *keyState) replace(with keyState) {
	with.tag = c.tag
	if c.more != nil && c.more.change != 0 {
		with.extra().change = c.more.change
	}
	*c = with
}

// takeSaved removes a restored count from the second table. The caller may hold a lock of the first.
func (t *Table) takeSaved(id fingerprint.Sum) (keyState, bool) {
	saved := t.saved.Load()
	if saved == nil || id == 0 {
		return keyState{}, false
	}
	k := savedKey(id)
	s := saved.lock(k)
	defer s.mu.Unlock()
	position := s.position(k)
	if position < 0 {
		return keyState{}, false
	}
	c := s.states[position]
	s.remove(position)
	return c, true
}

// revive puts a key's restored count into its shard, which lacks it. It returns nil if there is none.
func (t *Table) revive(s *shard, k Key, name string, now int64) *keyState {
	tracker := t.tracker.Load()
	if tracker == nil || t.saved.Load() == nil {
		return nil
	}
	id := tracker.Identify(name)
	restored, ok := t.takeSaved(id)
	if !ok {
		return nil
	}
	c := t.add(s, k, id, now)
	c.replace(restored)
	return c
}

// merge replaces a key's count with one that was restored since, if there
// is one, and applies this process's latest changes to it again.
func (t *Table) merge(s *shard, c *keyState, id fingerprint.Sum, now int64) {
	theirs, ok := t.takeSaved(id)
	ch := s.changeOf(c)
	if !ok || ch != nil && ch.reset {
		return
	}
	own := c.spec
	c.replace(theirs)
	if ch != nil && own != nil {
		c.advance(own, now)
		c.adjust(Adjustment{Permits: ch.net, At: min(now, c.lastGiven())})
	}
}

func (t *Table) mergeAll(s *shard, now int64) {
	if s == &t.shared {
		t.merge(s, t.closeFastPath(), sharedID, now)
	}
	for i := range s.states {
		t.merge(s, &s.states[i], s.id(i), now)
	}
}

// lastGiven returns the time of a window's latest permit.
func (c *keyState) lastGiven() int64 {
	if c.more == nil || len(c.more.log) == 0 {
		return c.at
	}
	return c.more.log[len(c.more.log)-1].at
}

// Holder returns where an operator can read a key's count: in this table, unless it was restored and not yet used.
func (t *Table) Holder(k Key, id fingerprint.Sum) (*Table, Key) {
	saved := t.saved.Load()
	if saved == nil || t.has(k) || !saved.has(savedKey(id)) {
		return t, k
	}
	return saved, savedKey(id)
}

func (t *Table) has(k Key) bool {
	s := t.lock(k)
	defer s.mu.Unlock()
	return t.lookUp(s, k) != nil
}

// ResetSaved is [Table.Reset] for a count that was restored and not yet used.
func (t *Table) ResetSaved(id fingerprint.Sum) {
	c, ok := t.takeSaved(id)
	if !ok {
		return
	}
	// Another process would not notice a count that was deleted, and would save its own again.
	empty := keyState{spec: c.spec, at: c.at}
	s := t.lock(0)
	defer s.mu.Unlock()
	s.removed = append(s.removed, Count{ID: id, State: empty.encode(nil, c.spec.encode()), unused: true})
}

// A state is saved with its rule, so that it is adopted by a rule that has changed since, as on a reload.
// Whole numbers are varints, and so are the bits of floats. The store holds the format's version.
//
//	state   rule's length, rule, at, used, keep, warmth, shadow, fade, head, then each entry's age and permits
//	rule    kind, n, per, burst, warm-up, monthly, temporary, tier, then the zone's name
func (c *keyState) encode(data, rule []byte) []byte {
	x := c.extra()
	log, head := x.log, x.head
	if x.keep <= c.at { // no earlier rule counts the entries that have expired
		log = log[head:]
		head = 0
	}
	data = appendInts(data, int64(len(rule)))
	data = append(data, rule...)
	data = appendInts(data, c.at, bitsOf(c.used), x.keep, bitsOf(x.warmth), bitsOf(x.shadow), bitsOf(x.fade))
	data = appendInts(data, int64(head))
	for _, e := range log {
		data = appendInts(data, c.at-e.at, e.n)
	}
	return data
}

func (s *Spec) encode() []byte {
	rule := appendInts(nil, int64(s.Kind), s.N, int64(s.Per), s.Burst, int64(s.WarmUp),
		asInt(s.Monthly), asInt(s.Temporary), s.Tier)
	if s.Zone != nil {
		rule = append(rule, s.Zone.String()...)
	}
	return rule
}

// An encoder writes states side by side, because calls wait while a shard's are encoded.
type encoder struct {
	spec       *Spec
	rule, room []byte
}

func (e *encoder) encode(c *keyState) []byte {
	const chunk, usualState = 32 << 10, 128
	if c.spec != e.spec {
		e.spec = c.spec
		e.rule = c.spec.encode()
	}
	if cap(e.room) < usualState {
		e.room = make([]byte, 0, chunk)
	}
	state := c.encode(e.room, e.rule)
	e.room = state[len(state):]
	return slices.Clip(state)
}

func appendInts(data []byte, values ...int64) []byte {
	for _, v := range values {
		data = binary.AppendVarint(data, v)
	}
	return data
}

func asInt(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

func bitsOf(f float64) int64 { return int64(math.Float64bits(f)) } //nolint:gosec // the bits, not the value

// A varints reads numbers in turn. Once it has failed, it gives zeros.
type varints struct {
	rest   []byte
	failed bool
}

func (v *varints) int() int64 {
	n, size := binary.Varint(v.rest)
	if size <= 0 {
		v.rest = nil
		v.failed = true
		return 0
	}
	v.rest = v.rest[size:]
	return n
}

func (v *varints) float() float64 { return math.Float64frombits(uint64(v.int())) } //nolint:gosec // see bitsOf

var errUnreadable = errors.New("a saved count cannot be read")

func (r *Restorer) decode(data []byte) (keyState, error) {
	v := varints{rest: data}
	size := v.int()
	if size <= 0 || size > int64(len(v.rest)) {
		return keyState{}, errUnreadable
	}
	spec, err := r.spec(v.rest[:size])
	if err != nil {
		return keyState{}, err
	}
	v.rest = v.rest[size:]
	c := keyState{spec: spec, at: v.int(), used: v.float()}
	x := &extra{keep: v.int(), warmth: v.float(), shadow: v.float(), fade: v.float(), head: int(v.int())}
	inUse := 0.0
	for len(v.rest) > 0 {
		e := entry{at: c.at - v.int(), n: v.int()}
		if len(x.log) >= x.head {
			inUse += float64(e.n)
		}
		x.log = append(x.log, e)
	}
	if v.failed || x.head < 0 || x.head > len(x.log) || spec.IsWindow() && inUse != c.used {
		return keyState{}, errUnreadable
	}
	if len(x.log) > 0 || x.keep != 0 || x.warmth != 0 || x.shadow != 0 {
		c.more = x
	}
	return c, nil
}

func (r *Restorer) spec(data []byte) (*Spec, error) {
	if s, ok := r.specs[string(data)]; ok {
		return s, nil
	}
	v := varints{rest: data}
	kind := v.int()
	rule := Rule{
		N: v.int(), Per: time.Duration(v.int()), Burst: v.int(), WarmUp: time.Duration(v.int()),
		Monthly: v.int() != 0, Temporary: v.int() != 0,
	}
	tier := v.int()
	if v.failed || kind < 0 || kind > int64(SlidingLog) || rule.N < 1 || rule.Per < 1 || rule.Burst < 1 {
		return nil, errUnreadable
	}
	rule.Kind = Kind(kind)
	if len(v.rest) > 0 {
		zone, err := r.zone(string(v.rest))
		if err != nil {
			return nil, err
		}
		rule.Zone = zone
	}
	s := NewSpec(rule, 0)
	s.Tier = tier
	r.specs[string(data)] = s
	return s, nil
}
