package diskstore

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
)

// A transaction reads the database through the changes that are in the log, and collects its own for the log.
type transaction struct {
	db      tables
	changes changes
	writes  uint64 // the number of the last write before it
	frame   []byte // its edits, encoded
	bucket  string // that the last of them was for
}

// An edit is one step of a write. It is encoded as its kind, then its key and its value, each after its length.
type edit struct {
	kind       editKind
	key, value []byte
}

type editKind byte

const (
	useBucket editKind = iota + 1 // the key names the bucket of the edits that follow
	putRecord
	deleteRecord
	putSequence
	dropBucket
)

func (e edit) append(data []byte) []byte {
	data = append(data, byte(e.kind))
	data = append(binary.AppendUvarint(data, uint64(len(e.key))), e.key...)
	return append(binary.AppendUvarint(data, uint64(len(e.value))), e.value...)
}

// cutField returns the field at the start of data, and what follows it.
func cutField(data []byte) (field, rest []byte) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data[n:])) {
		return nil, nil
	}
	return data[n:][:size], data[n:][size:]
}

// changes are what some writes come to, by bucket.
type changes map[string]*bucketChanges

type bucketChanges struct {
	dropped  bool           // the database's records no longer count
	places   map[string]int // of each record in values. To assign to a map would copy the key each time
	values   [][]byte       // nil for one that was deleted
	sequence []byte         // nil if it is the database's
	sorted   []string       // the keys of places, as of the last scan
}

func (c changes) of(bucket string) *bucketChanges {
	if c[bucket] == nil {
		c[bucket] = &bucketChanges{places: map[string]int{}}
	}
	return c[bucket]
}

// replay applies the encoded edits of one write.
func (c changes) replay(edits []byte) {
	var b *bucketChanges
	for len(edits) > 0 {
		e := edit{kind: editKind(edits[0])}
		e.key, edits = cutField(edits[1:])
		e.value, edits = cutField(edits)
		if e.kind == useBucket {
			b = c.of(string(e.key))
		} else if b != nil {
			b.apply(e)
		}
	}
}

func (b *bucketChanges) apply(e edit) {
	switch e.kind {
	case putRecord:
		b.set(e.key, e.value)
	case deleteRecord:
		b.set(e.key, nil)
	case putSequence:
		b.sequence = e.value
	case dropBucket:
		*b = bucketChanges{dropped: true, places: map[string]int{}}
	case useBucket:
	}
}

func (b *bucketChanges) set(key, value []byte) {
	if i, ok := b.places[string(key)]; ok {
		b.values[i] = value
		return
	}
	b.places[string(key)] = len(b.values)
	b.values = append(b.values, value)
}

// value takes a key that has changed.
func (b *bucketChanges) value(key string) []byte { return b.values[b.places[key]] }

// keys returns the changed keys in order.
func (b *bucketChanges) keys() []string {
	if len(b.sorted) != len(b.places) { // no key ever leaves
		b.sorted = slices.Sorted(maps.Keys(b.places))
	}
	return b.sorted
}

// writeTo makes the changes in a database, and calls wrote after each record.
func (c changes) writeTo(t *tables, wrote func()) {
	for name, b := range c {
		if b.dropped {
			t.drop(name)
		}
		for _, key := range b.keys() {
			if value := b.value(key); value != nil {
				t.put(name, []byte(key), value)
			} else {
				t.delete(name, []byte(key))
			}
			wrote()
		}
		if b.sequence != nil {
			t.setSequence(name, number(b.sequence))
		}
	}
}

func (t *transaction) run(work func(*transaction)) error {
	return t.db.run(func() { work(t) })
}

// changesTo returns empty changes for a bucket that has none.
func (t *transaction) changesTo(bucket string) *bucketChanges {
	if b := t.changes[bucket]; b != nil {
		return b
	}
	return new(bucketChanges)
}

// get returns nil if there is no such key. The value is valid until the transaction ends.
func (t *transaction) get(bucket string, key []byte) []byte {
	if value, ok := t.getLogged(bucket, key); ok {
		return value
	}
	return t.db.get(bucket, key)
}

// getLogged is get, unless only the database can tell.
func (t *transaction) getLogged(bucket string, key []byte) (value []byte, ok bool) {
	b := t.changes[bucket]
	if b == nil {
		return nil, false
	}
	if i, changed := b.places[string(key)]; changed {
		return b.values[i], true
	}
	return nil, b.dropped
}

// scan visits a bucket's records in order, from a key on, until visit returns false.
func (t *transaction) scan(bucket string, from []byte, visit func(key, value []byte) bool) {
	b := t.changesTo(bucket)
	next, _ := slices.BinarySearch(b.keys(), string(from))
	changed, more := b.keys()[next:], true
	visitChanged := func() {
		if value := b.value(changed[0]); value != nil {
			more = visit([]byte(changed[0]), value)
		}
		changed = changed[1:]
	}
	if !b.dropped {
		t.db.scan(bucket, from, func(key, value []byte) bool {
			for more && len(changed) > 0 && changed[0] < string(key) {
				visitChanged()
			}
			replaced := len(changed) > 0 && changed[0] == string(key)
			if more && !replaced {
				more = visit(key, value)
			}
			return more
		})
	}
	for more && len(changed) > 0 && t.db.err == nil {
		visitChanged()
	}
}

func (t *transaction) sequence(bucket string) uint64 {
	if b := t.changesTo(bucket); b.sequence != nil || b.dropped {
		return number(b.sequence)
	}
	return t.db.sequence(bucket)
}

// buckets returns the names that begin with a prefix.
func (t *transaction) buckets(prefix string) []string {
	names := t.db.buckets(prefix)
	for name := range t.changes {
		if strings.HasPrefix(name, prefix) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool {
		b := t.changesTo(name)
		return b.dropped && len(b.places) == 0
	})
}

func (t *transaction) edit(bucket string, e edit) {
	if bucket != t.bucket {
		t.bucket = bucket
		t.frame = edit{kind: useBucket, key: []byte(bucket)}.append(t.frame)
	}
	t.frame = e.append(t.frame)
	// The frame's copy of the value is kept, so that a record allocates nothing.
	kept := edit{kind: e.kind, key: e.key, value: t.frame[len(t.frame)-len(e.value) : len(t.frame) : len(t.frame)]}
	t.changes.of(bucket).apply(kept)
}

// expect makes room for records of about so many bytes each.
func (t *transaction) expect(records, size int) { t.frame = slices.Grow(t.frame, records*size) }

func (t *transaction) put(bucket string, key, value []byte) {
	t.edit(bucket, edit{putRecord, key, value})
}

func (t *transaction) delete(bucket string, key []byte) {
	t.edit(bucket, edit{kind: deleteRecord, key: key})
}

func (t *transaction) setSequence(bucket string, n uint64) {
	t.edit(bucket, edit{kind: putSequence, value: appendNumber(nil, n)})
}

func (t *transaction) drop(bucket string) { t.edit(bucket, edit{kind: dropBucket}) }
