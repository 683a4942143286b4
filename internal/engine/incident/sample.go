// Package incident decides when trouble with one guard, replica, limit or store begins and ends, and what it cost.
//
// Calls tell a [Meter] how they ended. About once a second, the Box takes a [Sample] from each meter that
// is in use, and gives it to the subject's [Watch], which keeps the [Record]. Nothing here reads a clock.
package incident

import (
	"cmp"
	"slices"
	"time"
)

const second = int64(time.Second)

// An Outcome is how a call ended.
type Outcome uint8

// The outcomes. Those from Slow to Limited make a call bad.
const (
	Succeeded Outcome = iota
	Slow              // it succeeded, but was overdue or took longer than its breaker's slow_after
	Failed
	TimedOut
	Abandoned // its caller gave up when it was overdue
	Open
	Full
	Limited
	Degraded
	outcomes
)

// Counts are calls by outcome.
type Counts [outcomes]int64

func (c *Counts) add(more *Counts) {
	for o, n := range more {
		c[o] += n
	}
}

// Errors returns the calls that failed or timed out.
func (c *Counts) Errors() int64 { return c[Failed] + c[TimedOut] }

// Rejected returns the calls that a breaker, a bulkhead or a limit rejected.
func (c *Counts) Rejected() int64 { return c[Open] + c[Full] + c[Limited] }

// Affected returns the calls that gave their callers no result.
func (c *Counts) Affected() int64 { return c.Errors() + c[Abandoned] + c.Rejected() }

// Total returns the calls that say something of the subject.
func (c *Counts) Total() int64 { return c[Succeeded] + c.bad() }

func (c *Counts) bad() int64 { return c.Affected() + c[Slow] }

func (c *Counts) badShare() float64 { return float64(c.bad()) / float64(max(c.Total(), 1)) }

// A Sample is what has happened to a subject since the one before.
type Sample struct {
	At int64
	Counts
	// First is when the first bad call began, and Last when the last one ended. Both are zero without any.
	First, Last int64
	Keys        Keys
	Hang        Hang
	// Presumed are good calls that are thought to have come just before. They weigh in judging, and are not recorded.
	Presumed int64
	// Mistaken are slow calls that the sample before took for good ones, since they were just ending.
	Mistaken int64
	// OutSince is set while the subject is known to be out of service, as when its breaker is open.
	OutSince int64
	// Needed is set if it would have had calls, had it been in service.
	Needed bool
}

// A Hang describes calls that do not return.
type Hang struct {
	// Since is when the first of them began. It is set as soon as they are later than usual.
	Since int64
	// Waiting counts those that are overdue and still in flight, and Cancelled those whose callers have left.
	Waiting, Cancelled int64
	// Certain is set if they are too many to be just long calls. No call returns, unless Partial is set.
	Certain, Partial bool
}

// A Key is a value of a label, and the number of bad calls that had it.
type Key struct {
	Label, Value string
	Count        int64
	// weight includes the counts of the keys whose place it took.
	weight int64
}

// Keys are the most frequent keys, in constant memory. A new key takes the place of the lightest and inherits
// its weight (the Space-Saving algorithm), but is credited only with its own calls. So no count is too high.
type Keys []Key

const maxKeys = 16

// Add counts calls of a key.
func (keys *Keys) Add(label, value string, count int64) {
	lightest := 0
	for i := range *keys {
		k := &(*keys)[i]
		if k.Value == value && k.Label == label {
			k.Count += count
			k.weight += count
			return
		}
		if k.weight < (*keys)[lightest].weight {
			lightest = i
		}
	}
	if len(*keys) < maxKeys {
		*keys = append(*keys, Key{label, value, count, count})
		return
	}
	(*keys)[lightest] = Key{label, value, count, (*keys)[lightest].weight + count}
}

func (keys *Keys) addAll(more Keys) {
	for _, k := range more {
		keys.Add(k.Label, k.Value, k.Count)
	}
}

// Top returns at most n keys, the most frequent first.
func (keys *Keys) Top(n int) []Key {
	list := slices.SortedFunc(slices.Values(*keys), func(a, b Key) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Value, b.Value))
	})
	return list[:min(n, len(list))]
}

// earliest ignores the zero time, which stands for none.
func earliest(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
