package diskstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

const (
	overridesName    = "overrides.json"
	overridesLock    = "overrides.lock"
	overridesVersion = 1
)

var errDamaged = errors.New(overridesName + " is damaged")

type overridesFile struct {
	Version   int      `json:"version"`
	Overrides []record `json:"overrides"`

	raw []byte // as read; nil if there was no file
}

type record struct {
	Key     string          `json:"key"`
	Expires time.Time       `json:"expires"`
	Data    json.RawMessage `json:"override"`
}

func (d *disk) Put(ctx context.Context, override store.Override) error {
	return d.change(ctx, override.Key, record(override))
}

func (d *disk) Delete(ctx context.Context, key string) error { return d.change(ctx, key) }

// change replaces what is stored under key. It starts from the file and not
// from memory, which keeps what another process has just acknowledged.
func (d *disk) change(ctx context.Context, key string, with ...record) error {
	var unmet error // which is no failure of the disk
	err := d.write(ctx, writingOverrides, overridesLock, func(root *os.Root) error {
		if check := store.Precondition(ctx); check != nil {
			_ = d.refresh() // a file that cannot be read is dealt with below
			if unmet = check(); unmet != nil {
				return nil
			}
		}
		file, err := d.folder.readOverrides()
		if errors.Is(err, errDamaged) {
			// In an incident the new override matters most: keep the evidence and go on.
			sum := sha256.Sum256(file.raw)
			err = replace(root, fmt.Sprintf("overrides.damaged-%x.json", sum[:6]), file.raw)
			file = d.lastGood()
		}
		if err != nil {
			return err
		}
		others := slices.DeleteFunc(file.live(), func(r record) bool { return r.Key == key })
		data, err := encodeOverrides(append(others, with...))
		if err != nil {
			return err
		}
		return replace(root, overridesName, data)
	})
	if err = cmp.Or(err, unmet); err != nil {
		return err
	}
	return d.refresh()
}

// probe finds out whether an override could be stored now.
func (d *disk) probe(ctx context.Context) {
	_ = d.write(ctx, writingOverrides, overridesLock, func(root *os.Root) error { // reported through Health
		data, err := encodeOverrides(d.lastGood().live())
		if err != nil {
			return err
		}
		if err := writeTemp(root, data); err != nil {
			return err
		}
		return root.Remove(tempName)
	})
}

// refresh tells the host if the file has changed. While the file cannot be
// read, the host keeps the overrides that it has.
func (d *disk) refresh() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	file, err := d.folder.readOverrides()
	if err == nil && d.host != nil && (d.current == nil || !bytes.Equal(d.current.raw, file.raw)) {
		d.current = &file
		var all []store.Override
		for _, r := range file.live() {
			all = append(all, store.Override(r))
		}
		d.host.Overrides(all)
	}
	err = d.folder.wrapError(err)
	d.report(readingOverrides, err)
	return err
}

func (d *disk) lastGood() overridesFile {
	d.mu.Lock()
	defer d.mu.Unlock()
	return *cmp.Or(d.current, &overridesFile{})
}

// readOverrides takes a missing file as an empty one. With errDamaged it still returns the bytes.
func (f folder) readOverrides() (overridesFile, error) {
	file, err := os.OpenInRoot(string(f), overridesName)
	if errors.Is(err, fs.ErrNotExist) {
		return overridesFile{}, nil
	} else if err != nil {
		return overridesFile{}, err
	}
	defer file.Close()
	raw, err := io.ReadAll(file)
	if err != nil {
		return overridesFile{}, err
	}
	return decodeOverrides(raw)
}

func decodeOverrides(raw []byte) (overridesFile, error) {
	file := overridesFile{raw: raw}
	// A later format may not fit these types. Unmarshal then fails, but still fills in the version.
	err := json.Unmarshal(bytes.TrimPrefix(raw, []byte(byteOrderMark)), &file)
	switch {
	case file.Version > overridesVersion:
		return file, fmt.Errorf("%s has format %d and this release knows only format %d: upgrade, or use another folder",
			overridesName, file.Version, overridesVersion)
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

// live returns a new list of the records that have not expired.
func (f overridesFile) live() []record {
	now := time.Now()
	return slices.DeleteFunc(append([]record{}, f.Overrides...), func(r record) bool { return !r.Expires.After(now) })
}

func (r record) incomplete() bool { return r.Key == "" || r.Expires.IsZero() || len(r.Data) == 0 }
