package diskstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

// A usage bucket has a tally under each key, and its sequence counts the keys.
const (
	expiriesBucket = "expiries"
	// keyMark goes before each key, because bbolt has no place for the empty one.
	keyMark = "k"
	// keysAtOnce bounds how long one operation holds the counts lock.
	keysAtOnce = 50_000
)

func usageBucket(sheet store.Sheet) string { return "usage/" + sheet.Period + "/" + sheet.Limit }

// BatchSize implements [store.Ledger].
func (*disk) BatchSize() int { return keysAtOnce }

// AddUsage implements [store.Ledger]. A transaction that fails has added nothing, so it needs no sequence.
func (d *disk) AddUsage(ctx context.Context, batches []store.Batch) []store.BatchResult {
	results := make([]store.BatchResult, len(batches))
	err := d.access(ctx, func() error {
		return d.updateAndPrune(func(t *transaction) {
			for i, batch := range batches {
				results[i].Added = t.addUsage(batch)
			}
		})
	})
	for i := range results {
		results[i].Err = err
	}
	return results
}

func (t *transaction) addUsage(batch store.Batch) []store.Added {
	bucket := usageBucket(batch.Sheet)
	keys := t.sequence(bucket)
	if keys == 0 {
		t.put(expiriesBucket, []byte(bucket), appendNumber(nil, batch.Expires.UnixNano()))
	}
	const usualRecord = 64
	t.expect(len(batch.Additions), usualRecord)
	results := make([]store.Added, len(batch.Additions))
	var key, value []byte
	add := func(i int, stored []byte) {
		results[i] = t.parseTally(stored).Add(batch.Additions[i])
		value = results[i].Append(value[:0])
		t.put(bucket, key, value)
	}

	var unlogged []int
	for i := range batch.Additions {
		key = append(append(key[:0], keyMark...), batch.Additions[i].Key...)
		if stored, _ := t.getLogged(bucket, key); stored != nil {
			add(i, stored)
		} else {
			unlogged = append(unlogged, i)
		}
	}
	// The database is read much faster in order.
	slices.SortFunc(unlogged, func(a, b int) int { return cmp.Compare(batch.Additions[a].Key, batch.Additions[b].Key) })
	for _, i := range unlogged {
		key = append(append(key[:0], keyMark...), batch.Additions[i].Key...)
		stored := t.get(bucket, key)
		if stored == nil && keys >= store.MaxSheetKeys {
			others := t.tally(bucket, store.OtherKeys).Add(batch.Additions[i].ForOtherKeys())
			t.put(bucket, []byte(keyMark+store.OtherKeys), others.Append(nil))
			continue
		}
		if stored == nil {
			keys++
		}
		add(i, stored)
	}
	t.setSequence(bucket, keys)
	return results
}

func (t *transaction) tally(bucket, key string) store.Tally {
	return t.parseTally(t.get(bucket, []byte(keyMark+key)))
}

func (t *transaction) parseTally(value []byte) store.Tally {
	tally, err := store.ParseTally(value)
	t.db.err = cmp.Or(t.db.err, err)
	return tally
}

// Tally implements [store.Ledger].
func (d *disk) Tally(ctx context.Context, sheet store.Sheet, key string) (tally store.Tally, err error) {
	err = d.view(ctx, func(t *transaction) { tally = t.tally(usageBucket(sheet), key) })
	return tally, err
}

// ScanUsage implements [store.Ledger]. It frees the lock between pages.
func (d *disk) ScanUsage(ctx context.Context, sheet store.Sheet, visit func(string, store.Tally) error) error {
	type row struct {
		key   string
		tally store.Tally
	}
	var page []row
	for from := ""; ctx.Err() == nil; from = page[len(page)-1].key + "\x00" {
		err := d.view(ctx, func(t *transaction) {
			page = page[:0]
			t.scan(usageBucket(sheet), []byte(keyMark+from), func(key, value []byte) bool {
				page = append(page, row{string(key[len(keyMark):]), t.parseTally(value)})
				return len(page) < keysAtOnce
			})
		})
		for i := 0; err == nil && i < len(page); i++ {
			err = visit(page[i].key, page[i].tally)
		}
		if err != nil || len(page) < keysAtOnce {
			return err
		}
	}
	return ctx.Err()
}

// pruneUsage drops the periods that are no longer kept.
func (t *transaction) pruneUsage(now time.Time) {
	var expired []string
	t.scan(expiriesBucket, nil, func(bucket, expires []byte) bool {
		if instant(expires) <= now.UnixNano() {
			expired = append(expired, string(bucket))
		}
		return true
	})
	for _, bucket := range expired {
		t.drop(bucket)
		t.delete(expiriesBucket, []byte(bucket))
	}
}
