package usage

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/fusebox/fusebox/internal/store"
)

// runLength is the most rows that are sorted in memory.
const runLength = 1 << 16

// A Row is what one key has spent.
type Row struct {
	Key, Tier string
	Spent     int64
}

func mostFirst(a, b Row) int {
	if a.Spent != b.Spent {
		return cmp.Compare(b.Spent, a.Spent)
	}
	return cmp.Compare(a.Key, b.Key)
}

// A Listing says what to [Rank].
type Listing struct {
	Ledger store.Ledger
	store.Sheet
	// Names puts a key's text in place of its fingerprint, where the sheet has it.
	Names bool
	// TempDir is where the sorted runs of a long sheet wait.
	TempDir string
}

// Rank visits the keys of a sheet that have spent anything, most first. It has read the whole sheet
// by the first visit. Its memory does not grow with the sheet.
func Rank(ctx context.Context, l Listing, visit func(Row) error) error {
	s := sorter{dir: l.TempDir}
	defer s.close()
	err := l.Ledger.ScanUsage(ctx, l.Sheet, func(key string, t store.Tally) error {
		if t.Spent() <= 0 {
			return nil
		}
		if l.Names {
			key = cmp.Or(t.Name, key)
		}
		return s.add(Row{key, t.Tier, t.Spent()})
	})
	if err != nil {
		return err
	}
	return s.merge(visit)
}

type sorter struct {
	dir  string
	rows []Row
	file *os.File
	size int64
	runs []*run
}

// A run gives rows in order. Its next returns [io.EOF] after the last.
type run struct {
	head Row
	next func() (Row, error)
}

func (s *sorter) add(row Row) error {
	s.rows = append(s.rows, row)
	if len(s.rows) < runLength {
		return nil
	}
	if err := s.spill(); err != nil {
		return fmt.Errorf("a list this long is sorted in a temporary file: %w", err)
	}
	return nil
}

func (s *sorter) spill() error {
	if s.file == nil {
		file, err := os.CreateTemp(s.dir, "fusebox-usage-*.tmp")
		if err != nil {
			return err
		}
		s.file = file
		_ = os.Remove(file.Name()) // so that a crash leaves nothing; on Windows it fails, and close removes it
	}
	slices.SortFunc(s.rows, mostFirst)
	var data []byte
	for _, row := range s.rows {
		data = binary.AppendVarint(data, row.Spent)
		data = appendText(appendText(data, row.Key), row.Tier)
	}
	if _, err := s.file.Write(data); err != nil {
		return err
	}
	r := bufio.NewReader(io.NewSectionReader(s.file, s.size, int64(len(data))))
	s.runs = append(s.runs, &run{next: func() (Row, error) { return readRow(r) }})
	s.size += int64(len(data))
	s.rows = s.rows[:0]
	return nil
}

func appendText(data []byte, text string) []byte {
	return append(binary.AppendUvarint(data, uint64(len(text))), text...)
}

func readRow(r *bufio.Reader) (Row, error) {
	spent, err := binary.ReadVarint(r)
	if err != nil {
		return Row{}, err
	}
	key, keyErr := readText(r)
	tier, tierErr := readText(r)
	return Row{key, tier, spent}, cmp.Or(keyErr, tierErr)
}

func readText(r *bufio.Reader) (string, error) {
	size, err := binary.ReadUvarint(r)
	if err != nil {
		return "", err
	}
	text := make([]byte, size)
	_, err = io.ReadFull(r, text)
	return string(text), err
}

// nextInMemory gives the last run, which needs no file.
func (s *sorter) nextInMemory() (Row, error) {
	if len(s.rows) == 0 {
		return Row{}, io.EOF
	}
	row := s.rows[0]
	s.rows = s.rows[1:]
	return row, nil
}

func (s *sorter) merge(visit func(Row) error) error {
	slices.SortFunc(s.rows, mostFirst)
	var open []*run // by their heads, with the next to be visited last
	advance := func(r *run) error {
		head, err := r.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		r.head = head
		at, _ := slices.BinarySearchFunc(open, r, func(a, b *run) int { return mostFirst(b.head, a.head) })
		open = slices.Insert(open, at, r)
		return err
	}
	for _, r := range append(s.runs, &run{next: s.nextInMemory}) {
		if err := advance(r); err != nil {
			return err
		}
	}
	for len(open) > 0 {
		r := open[len(open)-1]
		open = open[:len(open)-1]
		if err := visit(r.head); err != nil {
			return err
		}
		if err := advance(r); err != nil {
			return err
		}
	}
	return nil
}

func (s *sorter) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}
