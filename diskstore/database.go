package diskstore

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
)

// Counts and usage are in a bbolt database, with a log of the latest writes on top of it: see countslog.go.
// The folder has two copies of each, so that one damaged file loses nothing. A database that is in place is
// only read, and is replaced as a whole. So each operation opens it anew, under the counts lock.
//
// Every value ends with a checksum of its key and itself, since bbolt has none for them. The buckets are:
//
//	meta                 "format", and "writes", which is the number of the last write that it includes
//	counts/LIMIT         see counts.go
//	usage/PERIOD/LIMIT   see usage.go
//	expiries             when each usage bucket is to be dropped
const (
	countsLock   = "counts.lock"
	countsFormat = 1
	// pageFill is above bbolt's half, because most writes replace a record and add none.
	pageFill = 0.8

	metaBucket = "meta"
	formatKey  = "format"
	writesKey  = "writes"
)

func (f folder) databases() [2]string {
	return [2]string{filepath.Join(string(f), "counts.db"), filepath.Join(string(f), "counts.copy.db")}
}

// errCorrupt marks a file whose contents are wrong, as against a disk that fails.
var errCorrupt = errors.New("damaged")

// catchDamage runs work, and turns the panic with which bbolt meets a damaged file into an error.
func catchDamage(work func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true)) // for reading past the end of a truncated file
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%w: %v", errCorrupt, p)
		}
	}()
	return work()
}

// A replica is one copy of the database, in a transaction.
type replica struct {
	path   string
	db     *bolt.DB
	tx     *bolt.Tx
	writes uint64
}

func openReplica(path string, writable bool) (*replica, error) {
	r := &replica{path: path}
	err := catchDamage(func() error { return r.open(path, writable) })
	if err != nil {
		r.close()
		return nil, fmt.Errorf("%s: %w", filepath.Base(path), err)
	}
	return r, nil
}

func (r *replica) open(path string, writable bool) (err error) {
	if info, err := os.Stat(path); !writable && err == nil && info.Size() == 0 {
		return fmt.Errorf("%w: it is empty", errCorrupt)
	}
	// No file is both written and shared, so bbolt's lock is in the way only after an open that panicked.
	r.db, err = bolt.Open(path, fileMode, &bolt.Options{ReadOnly: !writable, Timeout: time.Second / 2})
	if _, fromSystem := errors.AsType[syscall.Errno](err); err != nil && !fromSystem {
		return fmt.Errorf("%w: %w", errCorrupt, err)
	} else if err != nil {
		return err
	}
	r.tx, err = r.db.Begin(writable)
	if err != nil {
		return err
	}
	t := &tables{tx: r.tx}
	if format := number(t.get(metaBucket, []byte(formatKey))); format > countsFormat {
		return laterFormat(format, countsFormat)
	}
	r.writes = number(t.get(metaBucket, []byte(writesKey)))
	return t.err
}

func laterFormat(format, known uint64) error {
	return fmt.Errorf("the counts have format %d, from a later release, and this one reads format %d", format, known)
}

// close rolls back what was not committed. A nil replica is closed.
func (r *replica) close() {
	if r != nil && r.tx != nil {
		_ = r.tx.Rollback() // it fails after a commit
	}
	if r != nil && r.db != nil {
		_ = r.db.Close() // a commit has flushed already
	}
}

func (r *replica) commit() error { return catchDamage(r.tx.Commit) }

// tables are the buckets of one copy, or of none if tx is nil. Once they have an error, they do nothing.
type tables struct {
	tx  *bolt.Tx
	err error
}

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value)
}

// unseal returns a stored value without its checksum, and reports whether that was right.
func unseal(key, sealed []byte) ([]byte, bool) {
	size := len(sealed) - crc32.Size
	if size < 0 {
		return nil, false
	}
	return sealed[:size], checksum(key, sealed[:size]) == binary.BigEndian.Uint32(sealed[size:])
}

func (t *tables) verified(key, sealed []byte) []byte {
	value, ok := unseal(key, sealed)
	if !ok {
		t.err = fmt.Errorf("%w: a record has the wrong checksum", errCorrupt)
		return nil
	}
	return value
}

func (t *tables) bucket(name string) *bolt.Bucket {
	if t.err != nil || t.tx == nil {
		return nil
	}
	return t.tx.Bucket([]byte(name))
}

// get returns nil if there is no such key. The value is valid until the transaction ends.
func (t *tables) get(bucket string, key []byte) []byte {
	b := t.bucket(bucket)
	if b == nil {
		return nil
	}
	sealed := b.Get(key)
	if sealed == nil {
		return nil
	}
	return t.verified(key, sealed)
}

// scan visits a bucket's records in order, from a key on, until visit returns false.
func (t *tables) scan(bucket string, from []byte, visit func(key, value []byte) bool) {
	b := t.bucket(bucket)
	if b == nil {
		return
	}
	cursor := b.Cursor()
	for key, sealed := cursor.Seek(from); key != nil; key, sealed = cursor.Next() {
		value := t.verified(key, sealed)
		if t.err != nil || !visit(key, value) {
			return
		}
	}
}

// sequence returns the number that bbolt keeps with each bucket.
func (t *tables) sequence(bucket string) uint64 {
	if b := t.bucket(bucket); b != nil {
		return b.Sequence()
	}
	return 0
}

func (t *tables) write(bucket string, change func(*bolt.Bucket) error) {
	b := t.bucket(bucket)
	if b == nil && t.err == nil {
		b, t.err = t.tx.CreateBucket([]byte(bucket))
	}
	if t.err == nil {
		b.FillPercent = pageFill
		t.err = change(b)
	}
}

// put is quick only if a transaction's keys come in order.
func (t *tables) put(bucket string, key, value []byte) {
	sealed := binary.BigEndian.AppendUint32(slices.Clip(value), checksum(key, value))
	t.write(bucket, func(b *bolt.Bucket) error { return b.Put(key, sealed) })
}

func (t *tables) delete(bucket string, key []byte) {
	t.write(bucket, func(b *bolt.Bucket) error { return b.Delete(key) })
}

func (t *tables) setSequence(bucket string, n uint64) {
	t.write(bucket, func(b *bolt.Bucket) error { return b.SetSequence(n) })
}

func (t *tables) drop(bucket string) {
	if t.bucket(bucket) != nil {
		t.err = t.tx.DeleteBucket([]byte(bucket))
	}
}

// stamp marks the database with its format, and with how often it has been written.
func (t *tables) stamp(writes uint64) {
	t.put(metaBucket, []byte(formatKey), appendNumber(nil, countsFormat))
	t.put(metaBucket, []byte(writesKey), appendNumber(nil, writes))
}

func (t *tables) run(work func()) error {
	return catchDamage(func() error {
		work()
		return t.err
	})
}

const numberSize = 8

func appendNumber[N ~int64 | ~uint64 | ~int](data []byte, n N) []byte {
	return binary.BigEndian.AppendUint64(data, uint64(n))
}

// number reads the number at the start of data, or zero.
func number(data []byte) uint64 {
	if len(data) < numberSize {
		return 0
	}
	return binary.BigEndian.Uint64(data)
}

func instant(data []byte) int64 { return int64(number(data)) } //nolint:gosec // it was stored from one

// replicas are the copies that can be opened, the later first.
type replicas []*replica

// openReplicas also reports whether a copy is damaged. A folder with no database has no replicas.
func (f folder) openReplicas() (sound replicas, damage, err error) {
	var missing error
	for _, path := range f.databases() {
		r, err := openReplica(path, false)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			missing = fmt.Errorf("%s: %w: it is missing", filepath.Base(path), errCorrupt)
		case errors.Is(err, errCorrupt):
			damage = err
		case err != nil:
			sound.close()
			return nil, nil, err
		case len(sound) > 0 && r.writes > sound[0].writes:
			sound = replicas{r, sound[0]}
		default:
			sound = append(sound, r)
		}
	}
	if len(sound) > 0 && sound[0].writes > 1 { // a crash can come between the two copies of a new, empty one
		damage = cmp.Or(damage, missing)
	}
	return sound, damage, nil
}

func (all replicas) close() {
	for _, r := range all {
		r.close()
	}
}
