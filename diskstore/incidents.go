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
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

// Each save of a record adds a line, and the last line of a key holds. The format's version is in the file's name.
const (
	incidentsName = "incidents.v1.jsonl"
	incidentsTemp = "incidents.tmp"
	incidentsLock = "incidents.lock"

	// The file is rewritten without its outdated lines whenever it has grown by another compactEvery.
	compactEvery = 4 << 20
	// maxIncidents leaves room for 1,000 incidents, of which those that span a restart have several records.
	maxIncidents = 2000
)

type incidentLine struct {
	Key   string          `json:"key"`
	Saved time.Time       `json:"saved"`
	Data  json.RawMessage `json:"incident"`
}

var _ store.IncidentKeeper = (*disk)(nil)

func (d *disk) SaveIncidents(ctx context.Context, records []store.Incident) error {
	return d.write(ctx, writingIncidents, incidentsLock, func(root *os.Root) error {
		// The time is read under the lock, so that the lines of several processes are in order.
		now := time.Now().UTC()
		lines := make([]incidentLine, len(records))
		for i, r := range records {
			lines[i] = incidentLine{Key: r.Key, Saved: now, Data: r.Data}
		}
		before, after, err := appendIncidents(root, lines)
		if err != nil || before/compactEvery == after/compactEvery {
			return err
		}
		return compactIncidents(root, now)
	})
}

// appendIncidents returns the file's size before and after.
func appendIncidents(root *os.Root, lines []incidentLine) (before, after int64, err error) {
	data, err := encodeIncidents(lines)
	if err != nil {
		return 0, 0, err
	}
	file, err := root.OpenFile(incidentsName, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return 0, 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, 0, err
	}
	return info.Size(), info.Size() + int64(len(data)), appendLines(file, data)
}

func compactIncidents(root *os.Root, now time.Time) error {
	data, err := root.ReadFile(incidentsName)
	if err != nil {
		return err
	}
	// Each line goes by its own time, so that one from a wrong clock takes no earlier ones with it.
	lines, _ := latestIncidents(data, time.Time{})
	lines = slices.DeleteFunc(lines, func(l incidentLine) bool { return now.Sub(l.Saved) > store.KeepIncidentsFor })
	slices.Reverse(lines)
	data, err = encodeIncidents(lines)
	if err != nil {
		return err
	}
	temp, err := root.OpenFile(incidentsTemp, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return err
	}
	_, err = temp.Write(data)
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return root.Rename(incidentsTemp, incidentsName)
}

func encodeIncidents(lines []incidentLine) ([]byte, error) {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	for _, l := range lines {
		if err := encoder.Encode(l); err != nil {
			return nil, err
		}
	}
	return data.Bytes(), nil
}

// latestIncidents returns the last line of each key that was saved since a time, newest first.
// It skips what it cannot read. It also reports whether it stopped short of the start of data.
func latestIncidents(data []byte, since time.Time) (lines []incidentLine, stopped bool) {
	seen := map[string]bool{}
	data = bytes.TrimPrefix(data, []byte(byteOrderMark))
	for len(data) > 0 && len(lines) < maxIncidents {
		start := bytes.LastIndexByte(data, '\n') + 1
		var l incidentLine
		readable := json.Unmarshal(data[start:], &l) == nil && len(l.Data) > 0
		data = data[:max(0, start-1)]
		if readable && l.Saved.Before(since) {
			return lines, true
		}
		if readable && !seen[l.Key] {
			seen[l.Key] = true
			lines = append(lines, l)
		}
	}
	return lines, len(data) > 0
}

// readIncidents is [latestIncidents] of the file. It reads ever more of its end until that is enough.
func readIncidents(root *os.Root, since time.Time) ([]incidentLine, error) {
	file, err := root.Open(incidentsName)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	for size := int64(32 << 10); ; size *= 8 {
		from := max(info.Size()-size, 0)
		data := make([]byte, info.Size()-from)
		n, err := file.ReadAt(data, from)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if lines, stopped := latestIncidents(data[:n], since); stopped || from == 0 {
			return lines, nil
		}
	}
}

func (d *disk) Incidents(_ context.Context, since time.Time) ([]store.Incident, time.Time, error) {
	root, err := os.OpenRoot(string(d.folder))
	var lines []incidentLine
	if err == nil {
		defer root.Close()
		lines, err = readIncidents(root, since)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, since, d.folder.wrapError(err)
	}
	records := make([]store.Incident, len(lines))
	for i, l := range lines {
		records[i] = store.Incident{Key: l.Key, Data: l.Data}
	}
	if len(lines) > 0 {
		since = lines[0].Saved
	}
	return records, since, nil
}
