package store

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"time"
)

const (
	// MaxSheetKeys is about how many keys a sheet holds. What further keys spend is summed under OtherKeys.
	MaxSheetKeys = 5_000_000
	// OtherKeys is the key of that sum.
	OtherKeys = "(other keys)"
)

// An Adder is the half of a [Ledger] that writes.
type Adder interface {
	// BatchSize is the most additions that a batch should have.
	BatchSize() int
	// AddUsage returns a result for each batch. A batch that fails must be the next for its sheet,
	// unchanged: if it was added after all, it is not added again, and gets the result that it had.
	AddUsage(ctx context.Context, batches []Batch) []BatchResult
}

// A Ledger keeps what each key has spent in each day or month.
type Ledger interface {
	Adder
	// Tally returns one key's, which is zero if it has none.
	Tally(ctx context.Context, sheet Sheet, key string) (Tally, error)
	// ScanUsage visits each key once, in any order, without holding up other users of the store for long.
	ScanUsage(ctx context.Context, sheet Sheet, visit func(key string, t Tally) error) error
}

// A Sheet is the usage of one limit in one period, such as "2027-01".
type Sheet struct{ Limit, Period string }

// A Tally is one key's usage. Its numbers only grow, so of two that differ the higher is the later.
type Tally struct {
	Charged, Refunded int64
	// Highest is the most that the key's enforced count was seen at. It makes up
	// for charges that an instance took with it when it was killed.
	Highest  int64
	Notified Mark
	Label
}

// A Label is what a key's latest call said of it.
type Label struct {
	Tier string
	// Name is the key's text, if the key is a fingerprint and the limit shows its keys.
	Name string
}

// Spent is what the key is billed for. Highest may have been seen before any of the refunds.
func (t Tally) Spent() int64 { return max(max(t.Charged, t.Highest)-t.Refunded, 0) }

// A Mark is a share of a quota, in the window that ends at Until, in Unix seconds.
type Mark struct {
	Until int64
	Share float64
}

// Before reports whether m is for an earlier window than other, or for less of the same one.
func (m Mark) Before(other Mark) bool {
	return m.Until < other.Until || m.Until == other.Until && m.Share < other.Share
}

// A Batch adds to one sheet, for different keys.
type Batch struct {
	Sheet
	Expires time.Time
	// Writer and Sequence tell a batch that is sent again from a new one. A batch without a Writer is safe to repeat.
	Writer   string
	Sequence int64
	// Follows is the Sequence of the writer's last batch that this sheet confirmed, or zero.
	// A ledger that lacks that one adds nothing, and reports [ErrUsageLost].
	Follows   int64
	Additions []Addition
}

// ErrUsageLost says that a ledger has lost a batch that it had confirmed.
var ErrUsageLost = errors.New("the store has lost usage")

// An Addition changes a key's Tally.
type Addition struct {
	Key string
	// Floor is the least that the tally is, before the rest is added. Its Label
	// replaces the tally's if that is new, or if SetsLabel is set.
	Floor             Tally
	SetsLabel         bool
	Charged, Refunded int64
}

// Added is the outcome of an Addition: the tally after it, and the mark before it.
// It is zero for a key that went under OtherKeys.
type Added struct {
	Tally
	NotifiedBefore Mark
}

// A BatchResult has an error, or an outcome for each addition.
type BatchResult struct {
	Added []Added
	Err   error
}

// Add applies an addition. The script in redisstore does the same.
func (t Tally) Add(a Addition) Added {
	next := Tally{
		Charged:  max(t.Charged, a.Floor.Charged) + a.Charged,
		Refunded: max(t.Refunded, a.Floor.Refunded) + a.Refunded,
		Highest:  max(t.Highest, a.Floor.Highest),
		Notified: t.Notified,
		Label:    t.Label,
	}
	if t.Notified.Before(a.Floor.Notified) {
		next.Notified = a.Floor.Notified
	}
	if a.SetsLabel || t == (Tally{}) {
		next.Label = a.Floor.Label
	}
	return Added{next, t.Notified}
}

// ForOtherKeys returns the addition for a key that the sheet has no room for.
func (a Addition) ForOtherKeys() Addition {
	return Addition{Key: OtherKeys, Charged: a.Charged, Refunded: a.Refunded}
}

// Append encodes the tally as both stores keep it: five little-endian
// doubles, which Lua reads exactly, then the tier, a zero byte and the name.
func (t Tally) Append(data []byte) []byte {
	numbers := [...]float64{
		float64(t.Charged), float64(t.Refunded), float64(t.Highest), float64(t.Notified.Until), t.Notified.Share,
	}
	for _, n := range numbers {
		data = binary.LittleEndian.AppendUint64(data, math.Float64bits(n))
	}
	return append(append(append(data, t.Tier...), 0), t.Name...)
}

// ParseTally reads what [Tally.Append] wrote. No data is the zero Tally.
func ParseTally(data []byte) (Tally, error) {
	const size = 8
	if len(data) == 0 {
		return Tally{}, nil
	}
	if len(data) < 5*size {
		return Tally{}, errors.New("a key's usage cannot be read")
	}
	number := func(i int) float64 { return math.Float64frombits(binary.LittleEndian.Uint64(data[i*size:])) }
	tier, name, _ := strings.Cut(string(data[5*size:]), "\x00")
	return Tally{
		Charged: int64(number(0)), Refunded: int64(number(1)), Highest: int64(number(2)),
		Notified: Mark{int64(number(3)), number(4)}, Label: Label{tier, name},
	}, nil
}
