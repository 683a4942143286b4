package diskstore

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// To change one record, bbolt writes a page. Keys fall on pages at random, so a save would write a hundred times
// what has changed. It is added to a log instead, which each process keeps in memory, until fold.go empties it.
//
// A log is a row of frames, each with a number and a body. The first has the log's version, and an id that tells
// it from the file that it replaced. Each of the others is a write: its number, and its edits.
//
//	frame   the length of number and body (8 bytes), number (8), body, the checksum of all those (4)
const (
	countsLogFormat = 1
	logIDSize       = 8
	logHeaderSize   = 2*numberSize + logIDSize + crc32.Size
)

func (f folder) logs() [2]string {
	return [2]string{filepath.Join(string(f), "counts.log"), filepath.Join(string(f), "counts.copy.log")}
}

type frame []byte

func newFrame(n uint64, body []byte) frame {
	data := make([]byte, 0, 2*numberSize+len(body)+crc32.Size)
	data = append(appendNumber(appendNumber(data, numberSize+len(body)), n), body...)
	return binary.BigEndian.AppendUint32(data, checksum(nil, data))
}

// firstFrame returns nil unless data starts with a whole and sound frame.
func firstFrame(data []byte) frame {
	const framing = numberSize + crc32.Size
	size := number(data)
	if len(data) < framing || size < numberSize || size > uint64(len(data[framing:])) {
		return nil
	}
	data = data[:framing+size]
	if _, ok := unseal(nil, data); !ok {
		return nil
	}
	return data
}

func (f frame) number() uint64 { return number(f[numberSize:]) }
func (f frame) body() []byte   { return f[2*numberSize : len(f)-crc32.Size] }

// A countsLog is the writes that a database lacks. The zero one has yet to be read.
type countsLog struct {
	base, writes uint64 // the numbers of the database's last write, and of the last of all
	frames       []frame
	size         int64
	changes      changes
	hasGap       bool
	copies       [2]logCopy
}

// A logCopy is how far one of the files has been read.
type logCopy struct {
	id     string
	offset int64
	last   uint64 // the number of the write before the offset
	intact bool   // the file is there, and ends at the offset
}

// readOn takes in what either copy has of the writes after a database's last one.
func (l *countsLog) readOn(f folder, base uint64) error {
	if l.changes == nil || l.base != base {
		*l = countsLog{base: base, writes: base, changes: changes{}}
	}
	for i, path := range f.logs() {
		c := &l.copies[i]
		data, err := c.unread(path)
		if err != nil {
			return err
		}
		for next := firstFrame(data); next != nil; next = firstFrame(data) {
			data = data[len(next):]
			c.offset += int64(len(next))
			c.last = next.number()
			if c.last > l.writes {
				l.add(next)
				l.changes.replay(next.body())
			}
		}
		c.intact = c.id != "" && len(data) == 0
	}
	return nil
}

func (l *countsLog) add(next frame) {
	l.hasGap = l.hasGap || next.number() != l.writes+1
	l.writes = next.number()
	l.frames = append(l.frames, next)
	l.size += int64(len(next))
}

// unread returns what follows the offset. It starts again if the file is not the one that was read.
func (c *logCopy) unread(path string) ([]byte, error) {
	file, err := os.Open(path) //nolint:gosec // a file of the state folder
	if errors.Is(err, fs.ErrNotExist) {
		*c = logCopy{}
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	start, err := readRange(file, 0, min(logHeaderSize, info.Size()))
	if err != nil {
		return nil, err
	}
	header := firstFrame(start)
	switch {
	case header == nil:
		*c = logCopy{}
		return nil, nil
	case header.number() > countsLogFormat:
		return nil, laterFormat(header.number(), countsLogFormat)
	case string(header.body()) != c.id || info.Size() < c.offset:
		*c = logCopy{id: string(header.body()), offset: logHeaderSize}
	}
	return readRange(file, c.offset, info.Size())
}

func readRange(file *os.File, from, to int64) ([]byte, error) {
	data := make([]byte, max(to-from, 0))
	_, err := file.ReadAt(data, from)
	return data, err
}

// loss returns why writes may be missing, or nil. A crash tears one copy at most, as they are written in turn.
func (l *countsLog) loss() error {
	switch {
	case l.hasGap:
		return fmt.Errorf("%w: the database is older than its log", errCorrupt)
	case !l.copies[0].intact && !l.copies[1].intact:
		return fmt.Errorf("%w: neither copy of the log is whole", errCorrupt)
	}
	return nil
}

// mend writes anew each copy that is torn or behind. It names those that lack more than a crash explains.
func (l *countsLog) mend(f folder) (damaged []string, err error) {
	for i, path := range f.logs() {
		c := l.copies[i]
		behind := l.writes - max(c.last, l.base)
		if c.intact && behind == 0 {
			continue
		}
		if err := replaceLog(path, l.frames); err != nil {
			return damaged, err
		}
		if behind > 1 || c.id == "" {
			damaged = append(damaged, filepath.Base(path))
		}
	}
	return damaged, nil
}

// append has succeeded once the first copy is on the disk. The other is then at worst one write behind.
// Both must have been read to their ends, and the edits must be in the changes already.
func (l *countsLog) append(f folder, edits []byte) error {
	next, paths := newFrame(l.writes+1, edits), f.logs()
	if err := l.copies[0].append(paths[0], next); err != nil {
		return err
	}
	l.add(next)
	_ = l.copies[1].append(paths[1], next) // it is mended before the next write
	return nil
}

// append adds all of the frame or none, because a write that fails is made again.
func (c *logCopy) append(path string, next frame) error {
	file, err := os.OpenFile(path, os.O_WRONLY, fileMode) //nolint:gosec // a file of the state folder
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteAt(next, c.offset)
	if err == nil {
		err = file.Sync()
	}
	if err != nil {
		return errors.Join(err, file.Truncate(c.offset))
	}
	c.offset += int64(len(next))
	c.last = next.number()
	return nil
}

func replaceLog(path string, frames []frame) error {
	header := newFrame(countsLogFormat, []byte(rand.Text()[:logIDSize]))
	var parts []io.Reader
	for _, f := range slices.Concat([]frame{header}, frames) {
		parts = append(parts, bytes.NewReader(f))
	}
	return replaceFile(path, io.MultiReader(parts...))
}

func (f folder) replaceLogs(frames []frame) error {
	for _, path := range f.logs() {
		if err := replaceLog(path, frames); err != nil {
			return err
		}
	}
	return nil
}
