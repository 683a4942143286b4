package diskstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

const (
	overridesName    = "overrides.json"
	overridesLock    = "overrides.lock"
	overridesVersion = 1

	// Up to fewOverrides, each change writes the whole file, which people can then read and edit.
	fewOverrides = 100
	// A file up to smallFile bytes is compared by its content. A larger one is known by its size and time.
	smallFile = 64 << 10
)

var errDamaged = errors.New(overridesName + " is damaged")

type overridesFile struct {
	Version   int      `json:"version"`
	Overrides []record `json:"overrides"`

	raw  []byte      // as read; nil if there was no file
	info fs.FileInfo // likewise
}

// overrides are what a store last read from a folder that was in order.
type overrides struct {
	file    overridesFile // without its records, or its bytes unless they are few
	log     logPosition
	records map[string]record
}

type record struct {
	Key     string          `json:"key"`
	Expires time.Time       `json:"expires,omitzero"`
	Data    json.RawMessage `json:"override,omitempty"`
}

func (d *disk) Put(ctx context.Context, override store.Override) error {
	return d.change(ctx, record(override))
}

func (d *disk) Delete(ctx context.Context, key string) error { return d.change(ctx, record{Key: key}) }

// change stores a record, or deletes its key if it has no override. It first reads
// the folder, which keeps what another process has just acknowledged.
func (d *disk) change(ctx context.Context, r record) error {
	var unmet error // which is no failure of the disk
	err := d.write(ctx, writingOverrides, overridesLock, func(root *os.Root) error {
		err := d.refresh()
		if check := store.Precondition(ctx); check != nil {
			unmet = check()
		}
		if unmet != nil {
			return nil
		}
		if errors.Is(err, errDamaged) {
			// In an incident the new override matters most: keep the evidence and go on.
			err = d.setAsideDamaged(root)
		}
		if err != nil {
			return errors.Unwrap(err) // the folder is named again
		}
		if log, stored := d.position(); log.file != nil || stored > fewOverrides {
			return appendToLog(root, log, r)
		}
		if err := root.RemoveAll(logName); err != nil { // one that has outlived its file
			return err
		}
		others := slices.DeleteFunc(d.live(), func(other record) bool { return other.Key == r.Key })
		if r.Data != nil {
			others = append(others, r)
		}
		return writeOverrides(root, others)
	})
	if err = cmp.Or(err, unmet); err != nil {
		return err
	}
	return d.refresh()
}

// setAsideDamaged copies a damaged file, and puts the overrides that are in force in its place.
func (d *disk) setAsideDamaged(root *os.Root) error {
	raw, err := root.ReadFile(overridesName)
	if err == nil {
		sum := sha256.Sum256(raw)
		err = replace(root, fmt.Sprintf("overrides.damaged-%x.json", sum[:6]), raw)
	}
	if err == nil {
		err = writeOverrides(root, d.live())
	}
	if err != nil {
		return d.folder.wrapError(err)
	}
	return d.refresh()
}

// foldLog writes the log's changes into the file once most of the two is out of date, so that
// they stay within twice the size of what they hold. That spreads its cost over as many changes.
func (d *disk) foldLog(ctx context.Context) {
	log, stored := d.position()
	if log.file == nil || log.records < stored+fewOverrides && stored > fewOverrides/2 {
		return
	}
	_ = d.write(ctx, writingOverrides, overridesLock, func(root *os.Root) error { // reported through Health
		if d.refresh() != nil {
			return nil //nolint:nilerr // reported as a failure to read
		}
		if err := writeOverrides(root, d.live()); err != nil {
			return err
		}
		return root.RemoveAll(logName) // another process may have come first
	})
}

// probe finds out whether an override could be stored now.
func (d *disk) probe(ctx context.Context) {
	_ = d.write(ctx, writingOverrides, overridesLock, func(root *os.Root) error { // reported through Health
		var records []record
		if _, stored := d.position(); stored <= fewOverrides {
			records = d.live()
		}
		data, err := encodeOverrides(records)
		if err != nil {
			return err
		}
		if err := writeTemp(root, data); err != nil {
			return err
		}
		return root.Remove(tempName)
	})
}

// refresh tells the host what has changed. While the folder cannot be read, the host keeps the overrides that it has.
func (d *disk) refresh() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.folder.wrapError(d.readChanges())
	d.report(readingOverrides, err)
	return err
}

// readChanges needs d.mu held.
func (d *disk) readChanges() error {
	// The log is opened first. One that was folded in since does no harm, but a newer log on an older file would.
	log, err := d.folder.openLog()
	if err != nil {
		return err
	}
	if log != nil {
		defer log.Close()
	}
	current := d.current
	if current == nil || !current.log.continuesIn(log) || !d.folder.stillHas(current.file) {
		return d.readAll(log)
	}
	changes, position, err := current.log.readOn(log)
	if err != nil {
		return err
	}
	current.log = position
	current.apply(changes)
	if d.host != nil && len(changes) > 0 {
		d.host.OverridesChanged(forHost(changes))
	}
	return nil
}

func (d *disk) readAll(log *os.File) error {
	file, err := d.folder.readOverrides()
	if err != nil {
		return err
	}
	changes, position, err := logPosition{}.readOn(log)
	if err != nil {
		return err
	}
	all := &overrides{file: overridesFile{info: file.info}, log: position, records: map[string]record{}}
	if len(file.raw) <= smallFile {
		all.file.raw = file.raw
	}
	all.apply(file.Overrides)
	all.apply(changes)
	d.current = all
	if d.host != nil {
		d.host.Overrides(forHost(all.live()))
	}
	return nil
}

func (o *overrides) apply(changes []record) {
	now := time.Now()
	for _, r := range changes {
		if r.Data != nil && r.Expires.After(now) {
			o.records[r.Key] = r
		} else {
			delete(o.records, r.Key)
		}
	}
}

// live returns a new list of the records that have not expired, in order of key.
func (o *overrides) live() []record {
	all, now := []record{}, time.Now()
	for _, r := range o.records {
		if r.Expires.After(now) {
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b record) int { return cmp.Compare(a.Key, b.Key) })
	return all
}

func forHost(records []record) []store.Override {
	all := make([]store.Override, len(records))
	for i, r := range records {
		all[i] = store.Override(r)
	}
	return all
}

// live returns the last good records that have not expired.
func (d *disk) live() []record {
	d.mu.Lock()
	defer d.mu.Unlock()
	return cmp.Or(d.current, &overrides{}).live()
}

// position returns how far the log has been read, and how many overrides there are.
func (d *disk) position() (log logPosition, stored int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current == nil {
		return logPosition{}, 0
	}
	d.current.dropSomeExpired()
	return d.current.log, len(d.current.records)
}

// dropSomeExpired looks at a few records, so that each poll costs the same however many there are.
func (o *overrides) dropSomeExpired() {
	const fewest = 20
	now, unexpired := time.Now(), 0
	for key, r := range o.records {
		if !r.Expires.After(now) {
			delete(o.records, key)
		} else if unexpired++; unexpired == fewest {
			return
		}
	}
}

// stillHas reports whether overrides.json is as it was read.
func (f folder) stillHas(read overridesFile) bool {
	path := filepath.Join(string(f), overridesName)
	info, err := os.Stat(path)
	if err != nil || read.info == nil {
		return read.info == nil && errors.Is(err, fs.ErrNotExist)
	}
	if info.Size() > smallFile {
		was := read.info
		return os.SameFile(info, was) && info.Size() == was.Size() && info.ModTime().Equal(was.ModTime())
	}
	raw, _, err := f.readFile(overridesName)
	return err == nil && bytes.Equal(raw, read.raw)
}

// readOverrides takes a missing file as an empty one.
func (f folder) readOverrides() (overridesFile, error) {
	raw, info, err := f.readFile(overridesName)
	if errors.Is(err, fs.ErrNotExist) {
		return overridesFile{}, nil
	} else if err != nil {
		return overridesFile{}, err
	}
	file, err := decodeOverrides(raw)
	file.info = info
	return file, err
}

func writeOverrides(root *os.Root, records []record) error {
	data, err := encodeOverrides(records)
	if err != nil {
		return err
	}
	return replace(root, overridesName, data)
}

func newerFormat(name string, has, known int) error {
	return fmt.Errorf("%s has format %d and this release knows only format %d: upgrade, or use another folder",
		name, has, known)
}

func decodeOverrides(raw []byte) (overridesFile, error) {
	file := overridesFile{raw: raw}
	// A later format may not fit these types. Unmarshal then fails, but still fills in the version.
	err := json.Unmarshal(bytes.TrimPrefix(raw, []byte(byteOrderMark)), &file)
	switch {
	case file.Version > overridesVersion:
		return file, newerFormat(overridesName, file.Version, overridesVersion)
	case err != nil:
	case file.Version < 1:
		err = errors.New("it has no version")
	case slices.ContainsFunc(file.Overrides, record.incomplete):
		err = errors.New("an entry lacks its key, expiry or override")
	default:
		return file, nil
	}
	return file, fmt.Errorf("%w (%w): repair it, or set any override, which keeps a copy and starts a new file", errDamaged, err)
}

func encodeOverrides(records []record) ([]byte, error) {
	data, err := json.MarshalIndent(overridesFile{Version: overridesVersion, Overrides: records}, "", "  ")
	return append(data, '\n'), err
}

func (r record) incomplete() bool { return r.Key == "" || r.Expires.IsZero() || len(r.Data) == 0 }
