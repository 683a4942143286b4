package diskstore

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Once the overrides are too many to write out for each change, changes are added to a log. Its first line
// is its version, and each other line is a record; one without an override deletes its key. The log applies
// on top of overrides.json, and applying it twice does no harm, so a crash can come at any step of folding it in.
const (
	logName    = "overrides.log"
	logVersion = 1
)

// A logPosition is how far a log has been read. The zero one is for a folder without a log.
type logPosition struct {
	file    fs.FileInfo
	offset  int64
	records int
}

// openLog returns nil if there is none. Deleting overrides.json ends every override, so a log alone counts as none.
func (f folder) openLog() (file *os.File, err error) {
	_, err = os.Stat(filepath.Join(string(f), overridesName))
	if err == nil {
		file, err = os.OpenInRoot(string(f), logName)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil //nolint:nilnil // most folders have none
	}
	return file, err
}

// continuesIn reports whether log, which may be nil, is the one that was read, or follows none.
func (p logPosition) continuesIn(log *os.File) bool {
	if p.file == nil || log == nil {
		return p.file == nil
	}
	info, err := log.Stat()
	return err == nil && os.SameFile(info, p.file) && info.Size() >= p.offset
}

// readOn returns the whole lines that follow the position, and the position after them.
func (p logPosition) readOn(log *os.File) ([]record, logPosition, error) {
	if log == nil {
		return nil, p, nil
	}
	info, err := log.Stat()
	if err != nil {
		return nil, p, err
	}
	text := make([]byte, info.Size()-p.offset)
	if _, err := log.ReadAt(text, p.offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, p, err
	}
	text = text[:bytes.LastIndexByte(text, '\n')+1] // the rest is still being written, or was torn by a crash
	var records []record
	for line := range bytes.Lines(bytes.TrimPrefix(text, []byte(byteOrderMark))) {
		var entry struct {
			record
			Version int `json:"version"`
		}
		// A torn line was never acknowledged, and loses only itself.
		if json.Unmarshal(line, &entry) != nil {
			continue
		}
		if entry.Version > logVersion {
			return nil, p, newerFormat(logName, entry.Version, logVersion)
		}
		if entry.Key != "" {
			records = append(records, entry.record)
		}
	}
	return records, logPosition{info, p.offset + int64(len(text)), p.records + len(records)}, nil
}

// appendToLog returns once the record is on the disk. It needs the overrides lock.
func appendToLog(root *os.Root, read logPosition, r record) error {
	line, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if read.file == nil {
		return replace(root, logName, fmt.Appendf(nil, "{\"version\":%d}\n%s\n", logVersion, line))
	}
	file, err := root.OpenFile(logName, os.O_WRONLY|os.O_APPEND, fileMode)
	if err != nil {
		return err
	}
	if read.file.Size() > read.offset {
		line = append([]byte("torn\n"), line...) // so that the torn line can never be read as whole
	}
	_, err = file.Write(append(line, '\n'))
	return errors.Join(err, file.Sync(), file.Close())
}
