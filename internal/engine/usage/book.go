package usage

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/store"
)

const (
	// maxPending bounds the keys of a sheet that wait for the store, and maxKnown those whose tally is remembered.
	maxPending, maxKnown = 1_000_000, 100_000
	// knownFor is how long after its period a sheet can still be written back.
	knownFor = 48 * time.Hour
	// idleAfter is how long a sheet without entries keeps the memory for them.
	idleAfter = 2 * time.Second
	// longestKey bounds a key's text. A longer one is cut, and ends with its fingerprint.
	longestKey = 200
)

// An Entry is what one key has spent lately.
type Entry struct {
	Key               string
	Charged, Refunded int64
	// Highest is the key's enforced count, if that is known exactly.
	Highest int64
	// Label is that of the call at LabelAt, which is zero if the entry says nothing of it.
	Label   store.Label
	LabelAt int64
	// Reached is the highest share that the key is to be notified of. Notify is called
	// with the mark that the store had before, if this entry is the one that raises it.
	Reached store.Mark
	Notify  func(before store.Mark)
}

func (e *Entry) merge(later Entry) {
	e.Charged += later.Charged
	e.Refunded += later.Refunded
	e.Highest = max(e.Highest, later.Highest)
	if later.LabelAt > e.LabelAt {
		e.Label = later.Label
		e.LabelAt = later.LabelAt
	}
	if e.Reached.Before(later.Reached) {
		e.Reached = later.Reached
		e.Notify = later.Notify
	}
}

// A Book collects entries, and adds them to a ledger in batches. It is not safe for concurrent use.
type Book struct {
	ledger    store.Adder
	remembers bool
	writer    string
	sequence  int64
	sheets    map[store.Sheet]*sheet
}

type sheet struct {
	period Period
	// pending has the entries in order of arrival. Those before next have been sent, and places finds the others.
	pending []Entry
	next    int
	places  map[string]int
	// sent is the batch that the ledger has not confirmed, and entries are what it was made of.
	sent    *store.Batch
	entries []Entry
	known   map[string]store.Tally
	// confirmed is the sequence of the last batch that the ledger confirmed.
	confirmed int64
	sentAt    time.Time
}

// NewBook returns an empty book. One that remembers can [Book.WriteBack].
func NewBook(ledger store.Adder, remembers bool) *Book {
	return &Book{ledger: ledger, remembers: remembers, writer: rand.Text(), sheets: map[store.Sheet]*sheet{}}
}

// StoredKey returns a key as a sheet has it. One that a list could not tell from another ends with its fingerprint.
func StoredKey(key string) string {
	if len(key) <= longestKey && utf8.ValidString(key) && key != store.OtherKeys {
		return key
	}
	return problem.Clip(strings.ToValidUTF8(key, "\uFFFD"), longestKey) + " " + fingerprint.Of(key).String()
}

// Add collects an entry.
func (b *Book) Add(limit string, period Period, e Entry) {
	id := store.Sheet{Limit: limit, Period: period.Name}
	s := b.sheets[id]
	if s == nil {
		s = &sheet{period: period, known: map[string]store.Tally{}}
		b.sheets[id] = s
	}
	if s.places == nil {
		s.places = map[string]int{}
	}
	e.Key = StoredKey(e.Key)
	i, listed := s.placeOf(e.Key)
	if !listed && len(s.pending)-s.next >= maxPending {
		e = Entry{Key: store.OtherKeys, Charged: e.Charged, Refunded: e.Refunded}
		i, listed = s.placeOf(e.Key)
	}
	if listed {
		s.pending[i].merge(e)
		return
	}
	e.Key = strings.Clone(e.Key) // it may be part of a large request
	s.places[e.Key] = len(s.pending)
	s.pending = append(s.pending, e)
}

func (s *sheet) placeOf(key string) (i int, listed bool) {
	i, listed = s.places[key]
	return i, listed && i >= s.next
}

// dropSent keeps the list's memory while it is well used, so that steady traffic allocates little.
func (s *sheet) dropSent(batchSize int) {
	if s.next < len(s.pending)-s.next { // the rest is not worth moving yet
		return
	}
	const mostBatches = 4
	wellUsed := len(s.pending) >= cap(s.pending)/8 && cap(s.pending) <= mostBatches*batchSize
	s.pending = slices.Delete(s.pending, 0, s.next)
	s.next = 0
	clear(s.places)
	if !wellUsed {
		s.pending = append([]Entry(nil), s.pending...)
		s.places = map[string]int{} // a map never shrinks
	}
	for i := range s.pending {
		s.places[s.pending[i].Key] = i
	}
}

func (s *sheet) behind() bool { return s != nil && (s.sent != nil || len(s.pending) > 0) }

// Behind reports whether the ledger lacks any of a sheet's entries.
func (b *Book) Behind(id store.Sheet) bool { return b.sheets[id].behind() }

// Flush adds the entries to the ledger. Those that it does not take stay for the next time.
func (b *Book) Flush(ctx context.Context) error {
	for {
		var batches []store.Batch
		for id, s := range b.sheets {
			switch {
			case s.behind():
				batches = append(batches, b.nextBatch(id, s))
			case time.Since(s.sentAt) < idleAfter: // its memory may be needed again
			case len(s.known) == 0 || time.Since(s.period.Ends) > knownFor:
				delete(b.sheets, id)
			default:
				s.pending, s.places = nil, nil
			}
		}
		if len(batches) == 0 {
			return nil
		}
		var failure error
		for i, result := range b.ledger.AddUsage(ctx, batches) {
			failure = cmp.Or(failure, result.Err)
			s := b.sheets[batches[i].Sheet]
			if result.Err == nil {
				b.confirm(s, result.Added)
			} else if errors.Is(result.Err, store.ErrUsageLost) {
				failure = result.Err
				b.forgetConfirmed()
			}
		}
		if failure != nil {
			return failure
		}
	}
}

func (b *Book) nextBatch(id store.Sheet, s *sheet) store.Batch {
	if s.sent != nil {
		return *s.sent
	}
	b.sequence++
	s.sent = &store.Batch{Sheet: id, Expires: s.period.Expires, Writer: b.writer, Sequence: b.sequence, Follows: s.confirmed}
	s.sentAt = time.Now()
	size := min(len(s.pending)-s.next, b.ledger.BatchSize())
	s.entries = s.pending[s.next : s.next+size]
	s.next += size
	s.sent.Additions = make([]store.Addition, 0, size)
	for i := range s.entries {
		e := &s.entries[i]
		key := e.Key
		// What is known goes along, in case the store has lost it and nobody has noticed yet.
		known := s.known[key]
		seen := store.Tally{Highest: e.Highest, Notified: e.Reached, Label: e.Label}
		floor := known.Add(store.Addition{Floor: seen, SetsLabel: e.LabelAt != 0}).Tally
		if !known.Notified.Before(e.Reached) {
			e.Notify = nil
		}
		s.sent.Additions = append(s.sent.Additions,
			store.Addition{Key: key, Floor: floor, SetsLabel: e.LabelAt != 0, Charged: e.Charged, Refunded: e.Refunded})
	}
	return *s.sent
}

func (b *Book) confirm(s *sheet, results []store.Added) {
	for i, added := range results {
		e := &s.entries[i]
		before := added.NotifiedBefore
		if known := s.known[e.Key].Notified; before.Before(known) {
			before = known
		}
		if e.Notify != nil && before.Before(added.Notified) {
			e.Notify(before)
		}
		if b.remembers && added.Tally != (store.Tally{}) {
			s.remember(e.Key, added.Tally)
		}
	}
	s.confirmed = s.sent.Sequence
	s.sent = nil
	s.entries = nil
	s.dropSent(b.ledger.BatchSize())
}

// forgetConfirmed follows a loss that has been noticed, so that the next batches are taken.
func (b *Book) forgetConfirmed() {
	for _, s := range b.sheets {
		s.confirmed = 0
		if s.sent != nil {
			s.sent.Follows = 0
		}
	}
}

// remember makes room by dropping the key that has spent least among a few.
func (s *sheet) remember(key string, t store.Tally) {
	const sample = 16
	s.known[key] = t
	if len(s.known) <= maxKnown {
		return
	}
	victim, seen := key, 0
	for other, tally := range s.known {
		if tally.Spent() < s.known[victim].Spent() {
			victim = other
		}
		seen++
		if seen == sample {
			break
		}
	}
	delete(s.known, victim)
}

// WriteBack raises the ledger's tallies to those that it last reported, because it has lost data.
func (b *Book) WriteBack(ctx context.Context) error {
	b.forgetConfirmed()
	for id, s := range b.sheets {
		for keys := range slices.Chunk(slices.Collect(maps.Keys(s.known)), b.ledger.BatchSize()) {
			batch := store.Batch{Sheet: id, Expires: s.period.Expires}
			for _, key := range keys {
				batch.Additions = append(batch.Additions, store.Addition{Key: key, Floor: s.known[key]})
			}
			if err := b.ledger.AddUsage(ctx, []store.Batch{batch})[0].Err; err != nil {
				return err
			}
		}
	}
	return nil
}
