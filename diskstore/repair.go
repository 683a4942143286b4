package diskstore

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"
)

// repair builds the database anew from every record that either copy can still give, and says what it found.
// Unless one copy was whole, the damaged files stay beside it.
func (f folder) repair(damage error, log *countsLog) (report string, err error) {
	paths := f.databases()
	var sources []*replica
	for _, path := range paths {
		// Reading a copy of the file leaves the original untouched until the new one is on the disk.
		kept := path + ".damaged"
		if err := copyFile(path, kept); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return "", err
		}
		r, err := openReplica(kept, false)
		defer r.close()
		if err == nil {
			sources = append(sources, r)
		} else if !errors.Is(err, errCorrupt) {
			return "", err
		}
	}
	slices.SortFunc(sources, func(a, b *replica) int { return cmp.Compare(a.writes, b.writes) })
	var writes uint64
	if len(sources) > 0 {
		writes = sources[len(sources)-1].writes
	}
	if err := log.readOn(f, writes); err != nil {
		return "", err
	}
	if log.loss() != nil {
		for _, path := range f.logs() {
			if err := copyFile(path, path+".damaged"); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return "", err
			}
		}
	}
	whole, err := f.replaceDatabase(sources, log)
	if err != nil {
		return "", err
	}
	*log = countsLog{}
	if err := f.replaceLogs(nil); err != nil {
		return "", err
	}
	if !whole {
		kept := filepath.Join(string(f), "*.damaged")
		return fmt.Sprintf("both copies of the counts are damaged, so some counts and usage may be lost; "+
			"what could be read was kept, and the files are in %s (%v)", kept, damage), nil
	}
	for _, r := range sources {
		r.close()
	}
	for _, path := range paths {
		_ = os.Remove(path + ".damaged") // it only takes up room
	}
	return fmt.Sprintf("a copy of the counts was repaired from the other, and at most the last second is lost (%v)",
		damage), nil
}

// createDatabase makes an empty one if there is none. Left to bbolt, a crash
// or a full disk could leave half a file, which would pass for lost counts.
func (f folder) createDatabase() error {
	for _, path := range f.databases() {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	// The log comes first, so that a database without one is known to have lost it.
	for _, path := range f.logs() {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := replaceLog(path, nil); err != nil {
			return err
		}
	}
	_, err := f.replaceDatabase(nil, new(countsLog))
	return err
}

func (f folder) replaceDatabase(sources []*replica, log *countsLog) (whole bool, err error) {
	rebuilt := filepath.Join(string(f), "counts.rebuilt.tmp")
	defer os.Remove(rebuilt)
	whole, err = rebuild(rebuilt, sources, log)
	for _, path := range f.databases() {
		if err == nil {
			err = copyFile(rebuilt, path)
		}
	}
	return whole, err
}

// rebuild writes a database with the records of the sources, which come
// oldest first, and then those of the log. It reports whether none was lost.
func rebuild(path string, sources []*replica, log *countsLog) (whole bool, err error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	into, err := openReplica(path, true)
	if err != nil {
		return false, err
	}
	defer into.close()
	t := &tables{tx: into.tx}
	for _, r := range sources { // the later copy's records replace the earlier's
		complete := t.salvage(r.tx)
		whole = whole || complete && r.writes > 0 && r.writes == log.base
	}
	whole = whole && log.loss() == nil
	log.changes.writeTo(t, func() {})
	for _, name := range t.buckets(countsPrefix) {
		if !whole {
			t.setSequence(name, 0) // so that running processes save all their counts again
		}
	}
	t.stamp(log.writes + 1)
	if t.err != nil {
		return false, t.err
	}
	return whole, into.commit()
}

// buckets returns the names that begin with a prefix.
func (t *tables) buckets(prefix string) (names []string) {
	if t.tx == nil {
		return nil
	}
	cursor := t.tx.Cursor()
	for name, _ := cursor.Seek([]byte(prefix)); name != nil; name, _ = cursor.Next() {
		if !strings.HasPrefix(string(name), prefix) {
			break
		}
		names = append(names, string(name))
	}
	return names
}

// salvage copies the sound records of a database, and reports whether that was all of them.
func (t *tables) salvage(from *bolt.Tx) (complete bool) {
	complete = true
	err := catchDamage(func() error {
		return from.ForEach(func(name []byte, b *bolt.Bucket) error {
			complete = t.salvageBucket(string(name), b) && complete
			return nil
		})
	})
	return complete && err == nil
}

// salvageBucket reads up to a damaged page, and then back to it from the end.
func (t *tables) salvageBucket(name string, b *bolt.Bucket) (complete bool) {
	complete = true
	type record struct{ key, value []byte }
	var found []record
	walk := func(start, step func() (key, sealed []byte)) error {
		return catchDamage(func() error {
			for key, sealed := start(); key != nil; key, sealed = step() {
				value, ok := unseal(key, sealed)
				complete = complete && ok
				if ok {
					found = append(found, record{key, value})
				}
			}
			return nil
		})
	}
	if b == nil {
		return false
	}
	cursor := b.Cursor()
	if walk(cursor.First, cursor.Next) != nil {
		complete = false
		ahead := len(found)
		_ = walk(cursor.Last, cursor.Prev) // it ends at damage too
		slices.Reverse(found[ahead:])
	}
	for _, r := range found {
		t.put(name, r.key, r.value)
	}
	t.setSequence(name, b.Sequence())
	return complete
}

// copyFile is [replaceFile] with the contents of another.
func copyFile(from, to string) error {
	source, err := os.Open(from) //nolint:gosec // a file of the state folder
	if err != nil {
		return err
	}
	defer source.Close()
	return replaceFile(to, source)
}

// replaceFile leaves a file wholly old or wholly new, whenever it is interrupted. It needs the counts lock.
func replaceFile(path string, contents io.Reader) error {
	temp := filepath.Join(filepath.Dir(path), "counts.tmp")
	defer os.Remove(temp)
	if err := writeFile(temp, contents); err != nil {
		return err
	}
	return moveFile(temp, path)
}

// writeFile returns once the file is on the disk.
func writeFile(path string, contents io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode) //nolint:gosec // in the state folder
	if err != nil {
		return err
	}
	_, err = io.Copy(file, contents)
	return errors.Join(err, file.Sync(), file.Close())
}

// moveFile returns once the new name is on the disk.
func moveFile(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return syncFolder(filepath.Dir(to))
}

// verify reads every record.
func (r *replica) verify() error {
	t := &tables{tx: r.tx}
	return t.run(func() {
		for _, name := range t.buckets("") {
			t.scan(name, nil, func(_, _ []byte) bool { return true })
		}
	})
}
