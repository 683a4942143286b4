package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/problem"
)

const (
	maxDiagnostics = 1000
	maxKeyShown    = 80
	maxMessageSize = 600
)

// A location is a value's key and line, in a tree that mirrors the file.
type location struct {
	parent   *location
	key      string
	line     int
	children map[string]*location
	// failed marks a value that could not be read. The validators see a zero
	// there, so their messages about it would mislead.
	failed bool
}

func (p *location) add(key string, line int) *location {
	if p.children == nil {
		p.children = map[string]*location{}
	}
	child := &location{parent: p, key: key, line: line}
	p.children[key] = child
	if p.holdsCallerKeys() {
		p.children[fingerprint.Of(key).String()] = child // validators name a secret key by its fingerprint
	}
	return child
}

// find returns the location of path, else that of the nearest key above it.
func (p *location) find(path problem.Path) *location {
	for _, key := range path {
		if p.failed || p.children[key] == nil {
			break
		}
		p = p.children[key]
	}
	return p
}

// mentionsFailedKey reports whether a message about p names a key in or beside p that
// could not be read, as "needs slow_after" does.
func (p *location) mentionsFailedKey(message string) bool {
	for word := range strings.FieldsSeq(strings.ReplaceAll(message, ",", "")) {
		for _, around := range []*location{p, p.parent} {
			if around != nil && around.children[word] != nil && around.children[word].failed {
				return true
			}
		}
	}
	return false
}

func (p *location) path() problem.Path {
	if p.parent == nil {
		return nil
	}
	return append(p.parent.path(), p.key)
}

func (p *location) holdsCallerKeys() bool { return p.key == "overrides" && underOverrides(p.path()) }

func underOverrides(path problem.Path) bool {
	return len(path) >= 3 && path[0] == "limits" && path[2] == "overrides"
}

// A report collects the problems of one set of rules.
type report struct {
	sources     sourceSet
	top         *location
	diagnostics []diagnostic
	// omitted counts the problems past maxDiagnostics.
	omitted int
}

// A diagnostic has line 0 if it concerns the whole file.
type diagnostic struct {
	file string
	line int
	text string
}

// failf reports that the value at a location could not be read.
func (r *report) failf(at *location, format string, args ...any) {
	at.failed = true
	r.addf(at.line, at.path(), format, args...)
}

func (r *report) addf(line int, path problem.Path, format string, args ...any) {
	if len(r.diagnostics) >= maxDiagnostics {
		r.omitted++
		return
	}
	// Callers' keys may be secrets, whatever a faulty file says in "by". The line is enough to find one.
	if underOverrides(path) {
		path = path[:3]
	}
	shown := make(problem.Path, len(path))
	for i, key := range path {
		shown[i] = shorten(key, maxKeyShown)
	}
	p := problem.Problem{Path: shown, Message: shorten(fmt.Sprintf(format, args...), maxMessageSize)}
	file, line := r.sources.locate(line)
	r.diagnostics = append(r.diagnostics, diagnostic{file, line, Printable(p.String())})
}

// addValidation adds a validator's problems, each at the line of its path.
func (r *report) addValidation(err error) {
	problems, ok := errors.AsType[problem.List](err)
	if err != nil && !ok {
		r.addf(0, nil, "%v", err)
	}
	for _, p := range problems {
		if at := r.top.find(p.Path); !at.failed && !at.mentionsFailedKey(p.Message) {
			r.addf(at.line, p.Path, "%s", p.Message)
		}
	}
}

func (r *report) lines(label string) []string {
	slices.SortFunc(r.diagnostics, func(a, b diagnostic) int {
		return cmp.Or(cmp.Compare(a.file, b.file), cmp.Compare(a.line, b.line), cmp.Compare(a.text, b.text))
	})
	var lines []string
	for _, f := range r.diagnostics {
		if f.line == 0 {
			lines = append(lines, fmt.Sprintf("%s: %s", f.file, label+f.text))
		} else {
			lines = append(lines, fmt.Sprintf("%s:%d: %s", f.file, f.line, label+f.text))
		}
	}
	if r.omitted > 0 {
		lines = append(lines, fmt.Sprintf("%s: and %d more", r.sources.name, r.omitted))
	}
	return lines
}

func (r *report) err() error {
	if len(r.diagnostics) == 0 {
		return nil
	}
	return errors.New(strings.Join(r.lines(""), "\n"))
}

// shorten drops the middle of a long text, since a message ends with its advice.
func shorten(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size/2]+"..."+text[len(text)-size/2:], "")
}

// Printable keeps a file's text from breaking a line or sending escape codes to a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
