package diskstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

// A count's key is its id, and its value is its version, its expiry and its state.
// The bucket's sequence is the latest version.
const countsPrefix = "counts/"

const (
	pruneEvery = time.Hour
	// pruneAtOnce bounds the counts that one transaction drops, so that the next save does not wait long.
	pruneAtOnce = 20_000
)

var _ store.Archive = (*disk)(nil)

// An archiveState is what a process remembers of the database between operations.
type archiveState struct {
	mu       sync.Mutex
	seen     uint64 // the number of the latest write, as of when all that other processes had saved was last read
	pruneAt  time.Time
	damage   error // found, and not yet repaired
	repaired []string
	log      countsLog
	folding  folding
}

// access runs an operation under the counts lock. It reports nothing to the host, whose
// lock may be held while counts are loaded. The Box itself tells of the errors that it gets.
func (d *disk) access(ctx context.Context, work func() error) error {
	d.archive.mu.Lock()
	defer d.archive.mu.Unlock()
	return d.folder.wrapError(d.folder.locked(ctx, countsLock, func(*os.Root) error { return work() }))
}

// view leaves a repair to the next update, unless neither copy can be read without it.
func (d *disk) view(ctx context.Context, work func(*transaction)) error {
	return d.access(ctx, func() error {
		err := d.read(work)
		if !errors.Is(err, errCorrupt) {
			return err
		}
		if err := d.repairIfDamaged(); err != nil {
			return err
		}
		return d.read(work)
	})
}

// read runs work on the later copy or, if that is damaged, again on the other.
// A folder with no database reads as an empty one.
func (d *disk) read(work func(*transaction)) error {
	a := &d.archive
	sound, damage, err := d.folder.openReplicas()
	if err != nil {
		return err
	}
	defer sound.close()
	a.damage = cmp.Or(a.damage, damage)
	if len(sound) == 0 && damage == nil {
		return new(transaction).run(work)
	}
	for _, r := range sound {
		t, err := d.begin(r)
		if err == nil {
			err = t.run(work)
		}
		if !errors.Is(err, errCorrupt) {
			return err
		}
		a.damage = err
	}
	return a.damage
}

// begin returns a transaction on a copy of the database and the writes that have been logged since.
func (d *disk) begin(r *replica) (*transaction, error) {
	a := &d.archive
	if err := a.log.readOn(d.folder, r.writes); err != nil {
		return nil, err
	}
	a.damage = cmp.Or(a.damage, a.log.loss())
	return &transaction{db: tables{tx: r.tx}, changes: a.log.changes, writes: a.log.writes}, nil
}

// update runs work at most once. It needs the counts lock.
func (d *disk) update(work func(*transaction)) error {
	a := &d.archive
	if err := d.prepareUpdate(); err != nil {
		return err
	}
	sound, damage, err := d.folder.openReplicas()
	defer sound.close()
	if len(sound) == 0 {
		return cmp.Or(err, damage, fs.ErrNotExist)
	}
	t, err := d.begin(sound[0])
	if err != nil {
		return err
	}
	defer d.foldIfDue(sound[0])
	if a.log.size > maxUnfolded && a.folding.err != nil {
		return a.folding.err
	}
	err = t.run(work)
	if err == nil && len(t.frame) > 0 {
		err = a.log.append(d.folder, t.frame)
	}
	if errors.Is(err, errCorrupt) {
		a.damage = err
	}
	if err != nil {
		a.log = countsLog{} // its changes include the ones that failed
		return err
	}
	if a.seen == t.writes {
		a.seen = a.log.writes // its own write is no news
	}
	return nil
}

// prepareUpdate leaves the folder with a database and two whole copies of the log.
func (d *disk) prepareUpdate() error {
	a := &d.archive
	if err := d.folder.createDatabase(); err != nil {
		return err
	}
	if err := d.read(func(*transaction) {}); err != nil && !errors.Is(err, errCorrupt) {
		return err
	}
	if a.damage != nil {
		return d.repairIfDamaged()
	}
	damaged, err := a.log.mend(d.folder)
	for _, name := range damaged {
		a.repaired = append(a.repaired, name+" was damaged, and was repaired from the other copy")
	}
	return err
}

func (d *disk) repairIfDamaged() error {
	a := &d.archive
	if a.damage == nil {
		return nil
	}
	report, err := d.folder.repair(a.damage, &a.log)
	if err == nil {
		a.damage = nil
		a.repaired = append(a.repaired, report)
	}
	return err
}

// ViewCounts implements [store.Archive].
func (d *disk) ViewCounts(ctx context.Context, read func(store.Counts)) error {
	return d.view(ctx, func(t *transaction) { read(counts{t}) })
}

// UpdateCounts implements [store.Archive].
func (d *disk) UpdateCounts(ctx context.Context, update func(store.Counts)) error {
	return d.access(ctx, func() error {
		return d.updateAndPrune(func(t *transaction) {
			update(counts{t})
			if t.db.err == nil {
				d.archive.seen = t.writes
			}
		})
	})
}

// updateAndPrune also drops what has expired, once in a while.
func (d *disk) updateAndPrune(work func(*transaction)) error {
	now, pruned := time.Now(), false
	err := d.update(func(t *transaction) {
		if now.After(d.archive.pruneAt) {
			t.pruneUsage(now)
			pruned = t.pruneCounts(now)
		}
		work(t)
	})
	if err == nil && pruned {
		d.archive.pruneAt = now.Add(pruneEvery)
	}
	return err
}

// NeedsUpdate implements [store.Archive].
func (d *disk) NeedsUpdate(ctx context.Context) bool {
	var writes uint64
	err := d.view(ctx, func(t *transaction) { writes = t.writes })
	d.archive.mu.Lock()
	defer d.archive.mu.Unlock()
	return err != nil || d.archive.damage != nil || writes != d.archive.seen
}

// Repaired implements [store.Archive].
func (d *disk) Repaired() []string {
	d.archive.mu.Lock()
	defer d.archive.mu.Unlock()
	repaired := d.archive.repaired
	d.archive.repaired = nil
	return repaired
}

// Folder implements [store.Archive].
func (d *disk) Folder() string { return string(d.folder) }

// counts are the [store.Counts] of a transaction.
type counts struct{ t *transaction }

func (c counts) Read(limitName string, since uint64, visit func(fingerprint.Sum, []byte)) uint64 {
	bucket := countsPrefix + limitName
	latest := c.t.sequence(bucket)
	if since != 0 && latest <= since {
		return latest
	}
	now := time.Now().UnixNano()
	c.t.scan(bucket, nil, func(key, value []byte) bool {
		if len(value) > 2*numberSize && number(value) > since && instant(value[numberSize:]) > now {
			visit(fingerprint.Sum(number(key)), value[2*numberSize:])
		}
		return true
	})
	if c.t.db.err != nil {
		return since
	}
	return latest
}

func (c counts) Write(limitName string, changed []limit.Count) uint64 {
	bucket := countsPrefix + limitName
	// Going by the clock keeps versions rising when the database has been lost and made anew.
	version := max(c.t.sequence(bucket)+1, uint64(time.Now().UnixMicro())) //nolint:gosec // after 1970
	if len(changed) > 0 {
		c.t.expect(len(changed), 4*numberSize+len(changed[0].State))
	}
	var key, value []byte
	for _, count := range changed {
		key = appendNumber(key[:0], count.ID)
		if count.State == nil {
			c.t.delete(bucket, key)
			continue
		}
		value = appendNumber(appendNumber(value[:0], version), count.Expires)
		value = append(value, count.State...)
		c.t.put(bucket, key, value)
	}
	c.t.setSequence(bucket, version)
	return version
}

// pruneCounts drops counts that have expired, and reports whether that was all of them.
func (t *transaction) pruneCounts(now time.Time) (done bool) {
	left := pruneAtOnce
	for _, bucket := range t.buckets(countsPrefix) {
		var expired [][]byte
		t.scan(bucket, nil, func(key, value []byte) bool {
			if len(value) < 2*numberSize || instant(value[numberSize:]) <= now.UnixNano() {
				expired = append(expired, bytes.Clone(key))
			}
			return len(expired) < left
		})
		for _, key := range expired {
			t.delete(bucket, key)
		}
		left -= len(expired)
		if left == 0 {
			return false
		}
	}
	return true
}
