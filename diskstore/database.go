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
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
)

// Counts and usage are in a bbolt database, of which the folder has two copies, so that one damaged file loses
// nothing. bbolt admits one process at a time, so each operation opens it anew, under the counts lock.
//
// Every value ends with a checksum of its key and itself, since bbolt has none for them. The buckets are:
//
//	meta                 "format", and "writes", by which a copy that is behind is known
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
	db     *bolt.DB
	tx     *bolt.Tx
	writes uint64
}

func openReplica(path string, writable bool) (*replica, error) {
	r := new(replica)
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
	// The counts lock keeps other processes out, so bbolt's own is held only by an open that panicked.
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
	t := &transaction{txs: []*bolt.Tx{r.tx}}
	if format := number(t.get(metaBucket, []byte(formatKey))); format > countsFormat {
		return fmt.Errorf("it has format %d, from a later release, and this one reads format %d", format, countsFormat)
	}
	r.writes = number(t.get(metaBucket, []byte(writesKey)))
	return t.err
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

// A transaction reads from its first copy, and writes to all. Once it has an error, it does nothing.
type transaction struct {
	txs    []*bolt.Tx
	writes uint64 // that the database had before it
	wrote  bool
	err    error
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

func (t *transaction) verified(key, sealed []byte) []byte {
	value, ok := unseal(key, sealed)
	if !ok {
		t.err = fmt.Errorf("%w: a record has the wrong checksum", errCorrupt)
		return nil
	}
	return value
}

func (t *transaction) bucket(name string) *bolt.Bucket {
	if t.err != nil || len(t.txs) == 0 {
		return nil
	}
	return t.txs[0].Bucket([]byte(name))
}

// get returns nil if there is no such key. The value is valid until the transaction ends.
func (t *transaction) get(bucket string, key []byte) []byte {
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
func (t *transaction) scan(bucket string, from []byte, visit func(key, value []byte) bool) {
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
func (t *transaction) sequence(bucket string) uint64 {
	if b := t.bucket(bucket); b != nil {
		return b.Sequence()
	}
	return 0
}

func (t *transaction) write(bucket string, change func(*bolt.Bucket) error) {
	t.wrote = true
	for _, tx := range t.txs {
		if t.err != nil {
			return
		}
		b := tx.Bucket([]byte(bucket))
		if b == nil {
			b, t.err = tx.CreateBucket([]byte(bucket))
		}
		if t.err == nil {
			b.FillPercent = pageFill
			t.err = change(b)
		}
	}
}

// put is quick only if a transaction's keys come in order. It takes value over.
func (t *transaction) put(bucket string, key, value []byte) {
	sealed := binary.BigEndian.AppendUint32(value, checksum(key, value))
	t.write(bucket, func(b *bolt.Bucket) error { return b.Put(key, sealed) })
}

func (t *transaction) delete(bucket string, key []byte) {
	t.write(bucket, func(b *bolt.Bucket) error { return b.Delete(key) })
}

func (t *transaction) setSequence(bucket string, n uint64) {
	t.write(bucket, func(b *bolt.Bucket) error { return b.SetSequence(n) })
}

func (t *transaction) drop(bucket string) {
	t.wrote = true
	for _, tx := range t.txs {
		if t.err == nil && tx.Bucket([]byte(bucket)) != nil {
			t.err = tx.DeleteBucket([]byte(bucket))
		}
	}
}

// stamp marks the database with its format, and with how often it has been written.
func (t *transaction) stamp(writes uint64) {
	t.put(metaBucket, []byte(formatKey), appendNumber(nil, countsFormat))
	t.put(metaBucket, []byte(writesKey), appendNumber(nil, writes))
}

func (t *transaction) run(work func(*transaction)) error {
	return catchDamage(func() error {
		work(t)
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

// read runs work on the later copy or, if that is damaged, again on the other. It reports whether it met
// damage, and fails with that only if neither copy will do. A folder with no database reads as an empty one.
func (f folder) read(work func(*transaction)) (damage, err error) {
	var sound []*replica
	for _, path := range f.databases() {
		r, err := openReplica(path, false)
		defer r.close()
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case errors.Is(err, errCorrupt):
			damage = err
		case err != nil:
			return nil, err
		case len(sound) > 0 && r.writes > sound[0].writes:
			sound = []*replica{r, sound[0]}
		default:
			sound = append(sound, r)
		}
	}
	if len(sound) == 0 && damage == nil {
		return nil, new(transaction).run(work)
	}
	for _, r := range sound {
		err := (&transaction{txs: []*bolt.Tx{r.tx}, writes: r.writes}).run(work)
		if !errors.Is(err, errCorrupt) {
			return damage, err
		}
		damage = err
	}
	return damage, damage
}

// update runs work on both copies. It has succeeded once the first has been written.
// The second is then at worst one write behind, and catches up before the next.
func (f folder) update(work func(*transaction)) error {
	paths := f.databases()
	first, firstErr := openReplica(paths[0], true)
	defer first.close()
	second, secondErr := openReplica(paths[1], true)
	defer second.close()
	switch {
	case firstErr != nil || secondErr != nil:
		return cmp.Or(firstErr, secondErr)
	case first.writes == second.writes+1:
		return errCopyBehind
	case first.writes != second.writes:
		return fmt.Errorf("%w: one copy lacks the latest writes", errCorrupt)
	}
	t := &transaction{txs: []*bolt.Tx{first.tx, second.tx}, writes: first.writes}
	err := t.run(func(t *transaction) {
		work(t)
		if t.wrote {
			t.stamp(t.writes + 1)
		}
	})
	if err != nil || !t.wrote {
		return err
	}
	if err := first.commit(); err != nil {
		return err
	}
	_ = second.commit()
	return nil
}

// errCopyBehind follows a crash, or a disk that filled up, between the two commits. No work was run.
var errCopyBehind = errors.New("the second copy is one write behind")
