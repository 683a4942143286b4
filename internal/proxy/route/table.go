// Package route matches requests to patterns such as "GET /stock/{id}".
package route

import (
	"fmt"
	"strings"

	"github.com/fusebox/fusebox/internal/clientip"
)

// usualDepth is how many segments a path can have before matching allocates.
const usualDepth = 16

// A Table matches requests to routes. The zero Table is empty. Once filled, it is safe for concurrent use.
type Table struct {
	// Trusted is the parsed trusted_proxies.
	Trusted clientip.Trusted

	anyHost node
	hosts   map[string]*node
	// spellings gives, for a wildcard's value in folded case, how a limit's overrides spell it.
	spellings map[wildcardValue]string
}

type wildcardValue struct{ wildcard, value string }

type entry struct {
	pattern
	text  string
	index int
}

// A node holds the routes whose segments lead to it.
type node struct {
	children       map[string]*node // under "" is the wildcard's
	exact, subtree []*entry
}

// A Match is a route, and the request that it matched.
type Match struct {
	// Pattern and Index are what [Table.Add] was given.
	Pattern string
	Index   int

	table *Table
	entry *entry
	path  string
}

// Add adds a route, unless its pattern is malformed or conflicts with another.
func (t *Table) Add(text string, index int) error {
	p, err := parsePattern(text)
	if err != nil {
		return fmt.Errorf("%q is not a pattern: %w", text, err)
	}
	switch conflict := t.add(&entry{p, text, index}); {
	case conflict == nil:
		return nil
	case conflict.covers(&p):
		return fmt.Errorf("%q conflicts with %q: they match the same requests; remove one", text, conflict.text)
	default:
		return fmt.Errorf("%q conflicts with %q: some requests match both, and neither is more specific; narrow one", text, conflict.text)
	}
}

// Spell makes [Match.Value] give this spelling for a wildcard's value in any
// letter case. It returns the other spelling that it replaces, if there is one.
func (t *Table) Spell(wildcard, value string) (other string) {
	if t.spellings == nil {
		t.spellings = map[wildcardValue]string{}
	}
	folded := wildcardValue{wildcard, fold(value)}
	if other, t.spellings[folded] = t.spellings[folded], value; other == value {
		return ""
	}
	return other
}

// Match finds the most specific route for a request. The target is the path as
// it was sent, with or without a query.
func (t *Table) Match(method, host, target string) (Match, bool) {
	path, _, _ := strings.Cut(target, "?")
	if !strings.HasPrefix(path, "/") {
		scheme, rest, absolute := strings.Cut(path, "://")
		if !absolute || scheme == "" {
			return Match{}, false
		}
		host, path, _ = strings.Cut(rest, "/")
		path = "/" + path
	}
	method, path = strings.ToUpper(method), Resolve(path)
	split := unescapeSlashes(path)
	best := t.find(method, host, split)
	if split != path {
		// Some upstreams take %2F for a slash and others for part of a segment.
		// Neither reading may slip past a route to a more general one.
		if unsplit := t.find(method, host, path); unsplit != nil && (best == nil || unsplit.narrower(best)) {
			best, split = unsplit, path
		}
	}
	if best == nil {
		return Match{}, false
	}
	return Match{Pattern: best.text, Index: best.index, table: t, entry: best, path: split}, true
}

func (e *entry) narrower(other *entry) bool {
	if e.host != other.host {
		return e.host != ""
	}
	return e != other && other.covers(&e.pattern)
}

// Value returns what the named wildcard matched, or "". Letter case is ignored
// here too: the value is in lower case, or as a limit's overrides spell it.
func (m Match) Value(name string) string {
	if m.entry == nil {
		return ""
	}
	at, ok := m.entry.wildcards[name]
	if !ok {
		return ""
	}
	segments := appendSegments(make([]string, 0, usualDepth), m.path)[at:]
	if at < len(m.entry.segments) {
		segments = segments[:1]
	}
	value := strings.Join(segments, "/")
	if spelt, ok := m.table.spellings[wildcardValue{name, value}]; ok {
		return spelt
	}
	return value
}

func (t *Table) find(method, host, path string) *entry {
	segments := appendSegments(make([]string, 0, usualDepth), path)
	if len(t.hosts) > 0 {
		if e := t.hosts[hostName(host)].find(method, segments); e != nil {
			return e
		}
	}
	return t.anyHost.find(method, segments)
}

// find tries a literal, then a wildcard, then a subtree. No two routes
// conflict, so the first that matches is the most specific.
func (n *node) find(method string, segments []string) *entry {
	if n == nil {
		return nil
	}
	var e *entry
	if len(segments) == 0 {
		e = forMethod(n.exact, method)
	} else if e = n.children[segments[0]].find(method, segments[1:]); e == nil {
		e = n.children[""].find(method, segments[1:])
	}
	if e == nil {
		e = forMethod(n.subtree, method)
	}
	return e
}

func forMethod(entries []*entry, method string) (best *entry) {
	for _, e := range entries {
		if coversMethod(e.method, method) && (best == nil || coversMethod(best.method, e.method)) {
			best = e
		}
	}
	return best
}

// add adds a route, or returns the one with which it conflicts.
func (t *Table) add(e *entry) (conflict *entry) {
	n := &t.anyHost
	if e.host != "" {
		n = child(&t.hosts, e.host)
	}
	n.overlapping(e.segments, e.subtree, func(entries []*entry) {
		for _, other := range entries {
			shareMethod := coversMethod(e.method, other.method) || coversMethod(other.method, e.method)
			if shareMethod && e.covers(&other.pattern) == other.covers(&e.pattern) && (conflict == nil || other.index < conflict.index) {
				conflict = other
			}
		}
	})
	if conflict != nil {
		return conflict
	}
	for _, name := range e.segments {
		n = child(&n.children, name)
	}
	if e.subtree {
		n.subtree = append(n.subtree, e)
	} else {
		n.exact = append(n.exact, e)
	}
	return nil
}

func child(nodes *map[string]*node, name string) *node {
	if *nodes == nil {
		*nodes = map[string]*node{}
	}
	if (*nodes)[name] == nil {
		(*nodes)[name] = new(node)
	}
	return (*nodes)[name]
}

// overlapping visits the routes under n that share some path with the given pattern.
func (n *node) overlapping(segments []string, subtree bool, visit func([]*entry)) {
	switch {
	case n == nil:
	case len(segments) == 0 && !subtree:
		visit(n.exact)
	case len(segments) == 0:
		visit(n.subtree)
		for _, c := range n.children {
			visit(c.exact)
			c.overlapping(nil, true, visit)
		}
	case segments[0] == "":
		visit(n.subtree)
		for _, c := range n.children {
			c.overlapping(segments[1:], subtree, visit)
		}
	default:
		visit(n.subtree)
		n.children[segments[0]].overlapping(segments[1:], subtree, visit)
		n.children[""].overlapping(segments[1:], subtree, visit)
	}
}
