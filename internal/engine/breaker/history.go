package breaker

import (
	"hash/maphash"
	"slices"
)

const (
	// remembered is how many calls are searched for a pattern.
	remembered = 64
	// examples is how many of the latest bad calls may lend it their text. Each culprit needs one among them.
	examples = 16
	// keptSuccesses is how many successes outlast the history.
	keptSuccesses = 8
	// mostPercent of the bad calls must fit the patterns, which leaves room for everybody's usual failures.
	mostPercent = 80
	// maxTogether is how many culprits one trip may find. Failures that need more patterns are an outage.
	maxTogether = 4
)

// A history holds the latest bad calls, and the success that followed each. Those take the lock in any case.
type history struct {
	calls    []pastCall // oldest first
	examples []Source
}

type pastCall struct {
	traits
	at  int64
	bad bool
}

func (h *history) endsBadly() bool { return len(h.calls) > 0 && h.calls[len(h.calls)-1].bad }

// remember takes in a call that a closed breaker has recorded under its lock, which few successes are.
func (b *Breaker) remember(s *Source, now int64, bad bool) {
	h := &b.history
	if len(h.calls) == 0 && !s.known() {
		return
	}
	call := pastCall{s.traits(b.seed), now, bad}
	if bad || h.endsBadly() {
		h.calls = appendLatest(h.calls, call, remembered)
	}
	switch {
	case !s.known():
	case bad:
		h.examples = appendLatest(h.examples, s.kept(), examples)
	default:
		b.successes = appendLatest(b.successes, call, keptSuccesses)
	}
}

// appendLatest appends to a list that keeps only its latest n elements.
func appendLatest[T any](list []T, latest T, n int) []T {
	if len(list) == n {
		list = slices.Delete(list, 0, 1)
	}
	return append(list, latest)
}

// latestBad returns up to n of the latest bad calls.
func (h *history) latestBad(n int) (bad []*traits) {
	for i := len(h.calls) - 1; i >= 0 && len(bad) < n; i-- {
		if h.calls[i].bad {
			bad = append(bad, &h.calls[i].traits)
		}
	}
	return bad
}

// patternOf returns the narrowest pattern that it finds to fit so many percent of the bad calls.
func (h *history) patternOf(bad []*traits, percent int, seed maphash.Seed) (best pattern) {
	for _, example := range slices.Backward(h.examples) {
		p := pattern{example: example}
		for i, trait := range example.traits(seed) {
			p.traits[i] = trait
			if 100*p.count(bad) < percent*len(bad) {
				p.traits[i] = 0
			}
		}
		p.tidy()
		if p.size() > best.size() {
			best = p
		}
	}
	return best
}

// separate returns a few patterns, each narrower than whole, that together fit most of the bad calls, or nil.
func (h *history) separate(bad []*traits, whole *pattern, seed maphash.Seed) (found patterns) {
	left := slices.Clone(bad)
	for len(found) < maxTogether {
		p := h.largestGroup(left, whole, seed)
		if p.size() == 0 {
			break
		}
		found = append(found, p)
		left = slices.DeleteFunc(left, p.match)
	}
	if 100*len(left) > (100-mostPercent)*len(bad) {
		return nil
	}
	// A pattern may be wide only because it took in calls that a later one explains.
	for i := range found {
		own := slices.DeleteFunc(slices.Clone(bad), func(call *traits) bool {
			return !found[i].match(call) || found[:i].match(call) || found[i+1:].match(call)
		})
		if p := h.patternOf(own, mostPercent, seed); len(own) > 1 && p.size() > found[i].size() {
			found[i] = p
		}
	}
	return found
}

// largestGroup returns the pattern of the most bad calls that share a client or a segment which whole leaves open.
// It passes over a lone call, and over calls that only fail at times.
func (h *history) largestGroup(bad []*traits, whole *pattern, seed maphash.Seed) (best pattern) {
	type trait struct {
		index int
		hash  uint32
	}
	largest, tried := 1, map[trait]bool{}
	for _, call := range bad {
		for i, hash := range call {
			if hash == 0 || i == ofMethod || i == ofDepth || whole.traits[i] != 0 || tried[trait{i, hash}] {
				continue
			}
			tried[trait{i, hash}] = true
			group := slices.DeleteFunc(slices.Clone(bad), func(other *traits) bool { return other[i] != hash })
			if len(group) <= largest {
				continue
			}
			// Not all of the group need fit, since another culprit's calls may stray into it.
			p := h.patternOf(group, mostPercent, seed)
			if size := p.count(group); p.traits[i] == hash && size > largest && h.alwaysFails(&p) {
				best = p
				largest = size
			}
		}
	}
	return best
}

// alwaysFails reports whether no call of p is known to have succeeded since the first of them failed.
func (h *history) alwaysFails(p *pattern) bool {
	began := false
	for i := range h.calls {
		switch call := &h.calls[i]; {
		case !p.match(&call.traits):
		case call.bad:
			began = true
		case began:
			return false
		}
	}
	return true
}

// othersSucceed reports whether most calls outside the suspects have succeeded since theirs began to fail.
// It looks no further back than since.
func (h *history) othersSucceed(suspects patterns, since int64) bool {
	began, lead := false, 0
	for i := range h.calls {
		switch call := &h.calls[i]; {
		case call.at < since:
		case suspects.match(&call.traits):
			began = began || call.bad
		case call.bad:
			lead--
		case began:
			lead++
		}
	}
	return lead > 0
}
