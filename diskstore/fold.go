package diskstore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
)

// A fold makes a new database from the old one and the log. That takes seconds if there are millions of keys, so
// it works on files of its own while saves go on, and takes the counts lock only to put them in place.
const (
	foldLock = "counts.fold.lock"
	// A fold copies the whole database. So it waits until the log is one
	// part in foldRatio of that, and for foldEvery after the last fold.
	foldRatio = 4
	foldEvery = time.Minute
	// A log of longLog is folded at once, since it takes memory and slows a start.
	longLog = 32 << 20
	// maxUnfolded is how long the log may grow while folds fail. Then saves fail too.
	maxUnfolded = 4 * longLog
	// foldAtOnce bounds the records, and so the pages, that a fold holds in memory.
	foldAtOnce = 20_000
)

// folding is the state of a process's folds.
type folding struct {
	running bool
	endedAt time.Time
	err     error // of the last one
}

// foldIfDue needs the counts lock.
func (d *disk) foldIfDue(from *replica) {
	a := &d.archive
	rested := time.Since(a.folding.endedAt) >= foldEvery
	worthIt := a.log.size*foldRatio >= from.tx.Size()
	urgent := a.log.size >= longLog
	due := rested && (worthIt || urgent) || urgent && a.folding.err == nil
	if !due || a.folding.running || a.damage != nil {
		return
	}
	a.folding.running = true
	source, base, frames := from.path, a.log.base, a.log.frames
	d.polling.Go(func() { d.endFold(base, d.fold(source, base, frames)) })
}

// endFold starts another if the log has grown long meanwhile, so that the next start does not have to read it.
func (d *disk) endFold(base uint64, err error) {
	a := &d.archive
	a.mu.Lock()
	a.folding = folding{endedAt: time.Now(), err: err}
	if errors.Is(err, errCorrupt) {
		a.damage = err
	}
	folded := err == nil && a.log.base != base
	a.mu.Unlock()
	if folded {
		// The next save meets any error again.
		_ = d.access(context.Background(), func() error { return d.update(func(*transaction) {}) })
	}
}

// fold adds frames to the database at source, whose last write is base. It does nothing if another process is first.
func (d *disk) fold(source string, base uint64, frames []frame) error {
	lock := flock.New(filepath.Join(string(d.folder), foldLock))
	if free, err := lock.TryLock(); !free {
		return err
	}
	defer lock.Close()
	var temps [2]string
	for i, path := range d.folder.databases() {
		temps[i] = path + ".fold.tmp"
		defer os.Remove(temps[i])
	}
	if err := duplicate(source, temps[0]); err != nil {
		return err
	}
	if done, err := addFrames(temps[0], base, frames); !done {
		return err
	}
	if err := duplicate(temps[0], temps[1]); err != nil {
		return err
	}
	return d.access(context.Background(), func() error { return d.install(temps, base, frames[len(frames)-1].number()) })
}

func duplicate(from, to string) error {
	source, err := os.Open(from) //nolint:gosec // a file of the state folder
	if err != nil {
		return err
	}
	defer source.Close()
	return writeFile(to, source)
}

// addFrames reports whether it did, which it does only if the database's last write is base.
func addFrames(path string, base uint64, frames []frame) (done bool, err error) {
	r, err := openReplica(path, true)
	defer r.close()
	if err != nil || r.writes != base {
		return false, err
	}
	if err := r.verify(); err != nil { // or the damage would be in both copies
		return false, err
	}
	all := changes{}
	for _, f := range frames {
		all.replay(f.body())
	}
	r.db.NoSync = true // nothing depends on the file until it is whole
	t, records := &tables{tx: r.tx}, 0
	commitNowAndThen := func() {
		records++
		if t.err != nil || records%foldAtOnce != 0 {
			return
		}
		t.err = r.commit()
		if t.err == nil {
			r.tx, t.err = r.db.Begin(true)
			t.tx = r.tx
		}
	}
	err = t.run(func() {
		all.writeTo(t, commitNowAndThen)
		t.stamp(frames[len(frames)-1].number())
	})
	if err == nil {
		err = errors.Join(r.commit(), r.db.Sync())
	}
	return err == nil, err
}

// install replaces the database with one that has the writes up to last, and then drops those from the log.
// A crash between the steps does no harm, since readers skip the writes that their database has.
func (d *disk) install(temps [2]string, base, last uint64) error {
	a := &d.archive
	if err := d.read(func(*transaction) {}); err != nil {
		return err
	}
	if a.damage != nil || a.log.base != base { // a repair is due, or has been made since
		return nil
	}
	for i, path := range d.folder.databases() {
		if err := moveFile(temps[i], path); err != nil {
			return fmt.Errorf("folding the log of counts: %w", err)
		}
	}
	folded := func(f frame) bool { return f.number() <= last }
	later := slices.DeleteFunc(slices.Clone(a.log.frames), folded)
	a.log = countsLog{}
	return d.folder.replaceLogs(later)
}
