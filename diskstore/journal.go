package diskstore

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/fusebox/fusebox/internal/store"
)

// The journal's version is in its names, so no release ever appends to or
// rotates away the journal of a format that it does not know.
const (
	journalName    = "journal.v1.jsonl"
	oldJournalName = "journal.v1.old.jsonl"
	journalLock    = "journal.lock"

	maxJournalFile = 4 << 20
)

type line struct {
	Name string          `json:"name,omitempty"`
	Data json.RawMessage `json:"event"`
}

func (d *disk) Append(ctx context.Context, entries []store.Entry) error {
	lines, err := encodeLines(entries)
	if err != nil || len(lines) == 0 {
		return err
	}
	return d.write(ctx, writingJournal, journalLock, func(root *os.Root) error {
		if info, err := root.Stat(journalName); err == nil && info.Size()+int64(len(lines)) >= maxJournalFile {
			if err := root.Rename(journalName, oldJournalName); err != nil {
				return err
			}
		}
		file, err := root.OpenFile(journalName, os.O_RDWR|os.O_CREATE, fileMode)
		if err != nil {
			return err
		}
		defer file.Close()
		return appendLines(file, lines)
	})
}

// encodeLines returns as many of the newest entries as one file can hold.
func encodeLines(entries []store.Entry) ([]byte, error) {
	var lines [][]byte
	room := maxJournalFile
	for _, entry := range slices.Backward(entries) {
		data, err := json.Marshal(line{entry.Name, entry.Data})
		if err != nil {
			return nil, err
		}
		if data = append(data, '\n'); len(data) <= room {
			lines, room = append(lines, data), room-len(data)
		}
	}
	slices.Reverse(lines)
	return slices.Concat(lines...), nil
}

// appendLines adds all the lines or none, because the Box retries them after an error.
func appendLines(file *os.File, lines []byte) error {
	end, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if end > 0 {
		var last [1]byte
		if _, err := file.ReadAt(last[:], end-1); err != nil {
			return err
		}
		if last[0] != '\n' { // a crash cut that line short; keep it apart from the next
			lines = append([]byte{'\n'}, lines...)
		}
	}
	if _, err = file.WriteAt(lines, end); err == nil {
		err = file.Sync()
	}
	if err != nil {
		return errors.Join(err, file.Truncate(end))
	}
	return nil
}

func (d *disk) Journal(ctx context.Context, name string, n int) ([]store.Entry, error) {
	var (
		entries []store.Entry
		newer   fs.FileInfo
	)
	for _, file := range []string{journalName, oldJournalName} {
		if len(entries) >= n {
			break
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		data, info, err := d.folder.readEnd(file, maxJournalFile)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, d.folder.wrapError(err)
		}
		if os.SameFile(info, newer) { // it was rotated between the two reads
			break
		}
		entries, newer = append(entries, decodeLines(data, name, n-len(entries))...), info
	}
	return entries, nil
}

// decodeLines returns the last n entries that match, newest first. It skips what it cannot read.
func decodeLines(data []byte, name string, n int) []store.Entry {
	var entries []store.Entry
	for data = bytes.TrimPrefix(data, []byte(byteOrderMark)); len(data) > 0 && len(entries) < n; {
		start := bytes.LastIndexByte(data, '\n') + 1
		var l line
		if json.Unmarshal(data[start:], &l) == nil && len(l.Data) > 0 && (name == "" || l.Name == name) {
			entries = append(entries, store.Entry{Name: l.Name, Data: l.Data})
		}
		data = data[:max(0, start-1)]
	}
	return entries
}
