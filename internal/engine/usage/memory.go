package usage

import (
	"context"
	"maps"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

// Memory is the ledger of a Box that has no store, where it only keeps notices from
// being repeated. So it holds just the keys that were notified. The zero Memory is empty.
type Memory struct {
	marks map[store.Sheet]map[string]store.Mark
}

// BatchSize implements [store.Adder].
func (*Memory) BatchSize() int { return maxPending }

// AddUsage implements [store.Adder].
func (m *Memory) AddUsage(_ context.Context, batches []store.Batch) []store.BatchResult {
	results := make([]store.BatchResult, len(batches))
	for i, batch := range batches {
		marks := m.marksOf(batch.Sheet)
		for _, a := range batch.Additions {
			var added store.Added
			if mark, ok := marks[a.Key]; ok || len(marks) < maxPending {
				added = store.Tally{Notified: mark}.Add(a)
			}
			if added.Notified != (store.Mark{}) {
				marks[a.Key] = added.Notified
			}
			results[i].Added = append(results[i].Added, added)
		}
	}
	return results
}

// marksOf takes a new sheet as the time to drop those whose windows are over.
func (m *Memory) marksOf(id store.Sheet) map[string]store.Mark {
	if marks, ok := m.marks[id]; ok {
		return marks
	}
	if m.marks == nil {
		m.marks = map[store.Sheet]map[string]store.Mark{}
	}
	over := time.Now().Add(-time.Hour).Unix()
	for other, marks := range m.marks {
		maps.DeleteFunc(marks, func(_ string, mark store.Mark) bool { return mark.Until < over })
		if len(marks) == 0 {
			delete(m.marks, other)
		}
	}
	m.marks[id] = map[string]store.Mark{}
	return m.marks[id]
}
