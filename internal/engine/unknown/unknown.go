// Package unknown counts the calls to names that code uses and the rules lack.
package unknown

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// maxNames bounds the names that are remembered, since they may come from requests.
const maxNames = 100

// Names are the unknown names of each kind of rule. They are safe for concurrent use, and the zero Names are ready.
type Names[Kind comparable] struct {
	mu     sync.RWMutex
	kinds  map[Kind]*ofKind
	listed int
}

type ofKind struct {
	calls    map[string]*atomic.Int64
	unlisted atomic.Int64 // calls to the names for which there was no room
}

// Add returns the counter of a name's calls, and reports whether the name is new and there was room for it.
func (n *Names[Kind]) Add(kind Kind, name string) (calls *atomic.Int64, added bool) {
	// Every call under an unknown name may come here, so the usual case takes only the shared lock.
	n.mu.RLock()
	calls = n.counter(kind, name)
	n.mu.RUnlock()
	if calls != nil {
		return calls, false
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	if n.kinds == nil {
		n.kinds = map[Kind]*ofKind{}
	}
	if n.kinds[kind] == nil {
		n.kinds[kind] = &ofKind{calls: map[string]*atomic.Int64{}}
	}
	if known := n.counter(kind, name); known != nil {
		return known, false
	}
	calls = new(atomic.Int64)
	n.kinds[kind].calls[strings.Clone(name)] = calls // the name may be part of a long string
	n.listed++
	return calls, true
}

// counter returns nil if the name has yet to be added.
func (n *Names[Kind]) counter(kind Kind, name string) *atomic.Int64 {
	all := n.kinds[kind]
	if all == nil {
		return nil
	}
	if calls := all.calls[name]; calls != nil || n.listed < maxNames {
		return calls
	}
	return &all.unlisted
}

// Counts are the calls to the unknown names of one kind.
type Counts struct {
	ByName map[string]int64
	// Total includes the names for which there was no room.
	Total int64
}

// Names returns the names, in no order.
func (c Counts) Names() []string { return slices.Collect(maps.Keys(c.ByName)) }

// Of returns the counts of one kind.
func (n *Names[Kind]) Of(kind Kind) Counts {
	n.mu.RLock()
	defer n.mu.RUnlock()
	all := n.kinds[kind]
	if all == nil {
		return Counts{}
	}
	counts := Counts{ByName: make(map[string]int64, len(all.calls)), Total: all.unlisted.Load()}
	for name, calls := range all.calls {
		counts.ByName[name] = calls.Load()
		counts.Total += counts.ByName[name]
	}
	return counts
}
