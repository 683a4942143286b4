package fusebox

import (
	"maps"
	"slices"
	"strings"
	"sync"
)

// maxUnknown bounds the names without rules that are remembered, since they may come from requests.
const maxUnknown = 100

// unknownNames are the names that code has used and the rules lacked.
type unknownNames struct {
	mu    sync.RWMutex
	names map[subject]bool
}

// add reports whether the name is new and there was room for it.
func (s *unknownNames) add(kind Kind, name string) bool {
	key := subject{kind: kind, name: name[:min(len(name), maxName)]}
	// Every call under an unknown name may come here, so the usual case takes only the shared lock.
	s.mu.RLock()
	wanted := s.wants(key)
	s.mu.RUnlock()
	if !wanted {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.wants(key) {
		return false
	}
	if s.names == nil {
		s.names = map[subject]bool{}
	}
	// Without the copy, the whole of a long name would stay in memory.
	s.names[subject{kind: kind, name: strings.Clone(key.name)}] = true
	return true
}

func (s *unknownNames) wants(key subject) bool {
	return !s.names[key] && len(s.names) < maxUnknown
}

// of returns the names of one kind, in no order.
func (s *unknownNames) of(kind Kind) (names []string) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for key := range s.names {
		if key.kind == kind {
			names = append(names, key.name)
		}
	}
	return names
}

// listed describes the rules and the unknown names together, in order of name.
func listed[R, S any](rules map[string]*R, unknown []string, describe func(*R) S, noRules func(string) S) []S {
	names := slices.AppendSeq(unknown, maps.Keys(rules))
	slices.Sort(names)
	list := make([]S, 0, len(names))
	for _, name := range slices.Compact(names) {
		if r := rules[name]; r != nil {
			list = append(list, describe(r))
		} else {
			list = append(list, noRules(name))
		}
	}
	return list
}
