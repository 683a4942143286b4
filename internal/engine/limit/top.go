package limit

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

const (
	topSize = 16
	// A Top counts the last five minutes, in slices that leave whole.
	topSlices = 20
	topSlice  = int64(5*time.Minute) / topSlices
)

// A Top counts the most frequent keys of the last five minutes in constant
// memory. A new key takes the place of the rarest and inherits its weight
// (the Space-Saving algorithm), but is credited only with its own calls.
type Top struct {
	mu    sync.Mutex
	items []topItem
	slice int64 // the number of the latest
}

// A slidingSum is a total, and its part in each slice.
type slidingSum struct {
	total int64
	parts [topSlices]int32
}

func (s *slidingSum) add(slice int64) {
	s.total++
	s.parts[slice%topSlices]++
}

func (s *slidingSum) drop(slice int64) {
	s.total -= int64(s.parts[slice%topSlices])
	s.parts[slice%topSlices] = 0
}

type topItem struct {
	key           Key
	name          string
	weight, calls slidingSum
}

// Counted is a key's name and its calls.
type Counted struct {
	Name  string
	Count int64
}

// Add counts a call. It asks for the key's name only if the key is new to it.
// It does not wait for another caller: an estimate is not worth a queue.
func (t *Top) Add(k Key, now int64, name func() string) {
	if !t.mu.TryLock() {
		return
	}
	defer t.mu.Unlock()
	t.age(now)
	rarest := 0
	for i := range t.items {
		item := &t.items[i]
		if item.key == k {
			item.weight.add(t.slice)
			item.calls.add(t.slice)
			return
		}
		if item.weight.total < t.items[rarest].weight.total {
			rarest = i
		}
	}
	if len(t.items) < topSize {
		rarest = len(t.items)
		t.items = append(t.items, topItem{})
	}
	item := &t.items[rarest]
	*item = topItem{key: k, name: name(), weight: item.weight}
	item.weight.add(t.slice)
	item.calls.add(t.slice)
}

func (t *Top) age(now int64) {
	latest := now / topSlice
	if latest <= t.slice {
		return
	}
	for slice := max(t.slice, latest-topSlices) + 1; slice <= latest; slice++ {
		for i := range t.items {
			t.items[i].weight.drop(slice)
			t.items[i].calls.drop(slice)
		}
	}
	t.slice = latest
	t.items = slices.DeleteFunc(t.items, func(item topItem) bool { return item.calls.total == 0 })
}

// List returns at most n keys, the most frequent first.
func (t *Top) List(n int, now int64) []Counted {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.age(now)
	list := make([]Counted, len(t.items))
	for i := range t.items {
		list[i] = Counted{t.items[i].name, t.items[i].calls.total}
	}
	slices.SortFunc(list, func(a, b Counted) int { return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Name, b.Name)) })
	return list[:min(n, len(list))]
}
