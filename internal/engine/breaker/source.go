package breaker

import (
	"hash/maphash"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

// A Source is who made a call, and to what. A call without a Path has none, and is never blamed.
type Source struct {
	Client       netip.Addr
	Method, Path string
}

const (
	// segments is how many parts of a path are told apart. The last takes in all that follows.
	segments = 7
	// longestText is how many bytes of a path or a method are looked at, and kept.
	longestText = 200
)

// These index traits.
const (
	ofClient = iota
	ofMethod
	ofDepth
	ofSegment // the first of them
)

// traits are hashes of what a source may have in common with others, and zero for what it lacks.
// As a pattern, they match every source that has those which are not zero.
type traits [ofSegment + segments]uint32

func clip(text string) string { return text[:min(len(text), longestText)] }

// kept returns a copy that holds on to no part of the request.
func (s *Source) kept() Source {
	return Source{s.Client, strings.Clone(clip(s.Method)), strings.Clone(clip(s.Path))}
}

// split returns the first n segments of the path.
func (s *Source) split() (parts [segments]string, n int) {
	rest, more := strings.TrimPrefix(clip(s.Path), "/"), true
	for ; more && n < segments-1; n++ {
		parts[n], rest, more = strings.Cut(rest, "/")
	}
	if more {
		parts[n] = rest
		n++
	}
	return parts, n
}

func (s *Source) known() bool { return s != nil && s.Path != "" }

func (s *Source) traits(seed maphash.Seed) (t traits) {
	if !s.known() {
		return t
	}
	notZero := func(hash uint64) uint32 { return uint32(hash) | 1 }
	if s.Client.IsValid() {
		address := s.Client.As16()
		t[ofClient] = notZero(maphash.Bytes(seed, address[:]))
	}
	if s.Method != "" {
		t[ofMethod] = notZero(maphash.String(seed, clip(s.Method)))
	}
	parts, n := s.split()
	t[ofDepth] = uint32(n)
	for i, part := range parts[:n] {
		t[ofSegment+i] = notZero(maphash.String(seed, part))
	}
	return t
}

func (t *traits) match(call *traits) bool {
	for i, want := range t {
		if want != 0 && call[i] != want {
			return false
		}
	}
	return true
}

// count returns how many of the calls match.
func (t *traits) count(calls []*traits) (n int) {
	for _, call := range calls {
		if t.match(call) {
			n++
		}
	}
	return n
}

// A pattern describes the calls that have some of an example's traits. The zero pattern describes every call.
type pattern struct {
	traits
	example Source
}

// patterns describe the calls that any of them does.
type patterns []pattern

func (all patterns) match(call *traits) bool {
	return slices.ContainsFunc(all, func(p pattern) bool { return p.match(call) })
}

func (all patterns) specific() bool {
	return !slices.ContainsFunc(all, func(p pattern) bool { return !p.specific() })
}

// specific reports whether it names a client or a part of a path.
func (p *pattern) specific() bool { return p.traits[ofClient] != 0 || p.lastSegment() >= 0 }

// size counts the traits that it asks for. A larger pattern describes fewer calls.
func (p *pattern) size() (n int) {
	for _, trait := range p.traits {
		if trait != 0 {
			n++
		}
	}
	return n
}

// lastSegment returns the last segment that it asks for, or -1 if it takes any path.
func (p *pattern) lastSegment() int {
	last := segments - 1
	for last >= 0 && p.traits[ofSegment+last] == 0 {
		last--
	}
	return last
}

// widen drops the traits that a call lacks.
func (p *pattern) widen(call *traits) {
	for i := range p.traits {
		if p.traits[i] != call[i] {
			p.traits[i] = 0
		}
	}
	p.tidy()
}

// tidy drops the depth if no segment goes with it: paths that are merely as long as each other are not related.
func (p *pattern) tidy() {
	if p.lastSegment() < 0 {
		p.traits[ofDepth] = 0
	}
}

// String is such as "GET /orders/*/pdf from 10.0.0.7". It is ASCII, whatever the client sent.
func (p *pattern) String() string {
	var words []string
	if p.traits[ofMethod] != 0 {
		words = append(words, url.PathEscape(p.example.Method))
	}
	if p.lastSegment() >= 0 {
		words = append(words, p.path())
	} else {
		words = append(words, "requests")
	}
	if p.traits[ofClient] != 0 {
		words = append(words, "from", p.example.Client.String())
	}
	return strings.Join(words, " ")
}

func (p *pattern) path() string {
	parts, n := p.example.split()
	anyDepth := p.traits[ofDepth] == 0
	if anyDepth {
		n = p.lastSegment() + 1
	}
	var path strings.Builder
	for i, part := range parts[:n] {
		if p.traits[ofSegment+i] == 0 {
			path.WriteString("/*")
			continue
		}
		for segment := range strings.SplitSeq(part, "/") {
			path.WriteString("/" + shown(segment))
		}
	}
	if anyDepth {
		path.WriteString("/...")
	}
	return path.String()
}

func shown(segment string) string {
	if fingerprint.SecretInPath(segment) {
		return fingerprint.Of(segment).String()
	}
	return url.PathEscape(segment)
}
