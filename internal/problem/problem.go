// Package problem collects what is wrong with some input, and where.
package problem

import (
	"fmt"
	"iter"
	"slices"
	"strings"
)

// A Path leads to a value by the keys of the rules file. A list's items are
// numbered from "0".
type Path []string

// To returns the path of a value under p.
func (p Path) To(keys ...string) Path { return slices.Concat(p, keys) }

// A Problem is one fault.
type Problem struct {
	Path    Path
	Message string
	// Unknown marks a name that refers to nothing.
	Unknown bool
}

func (p Problem) String() string {
	if len(p.Path) == 0 {
		return p.Message
	}
	return strings.Join(p.Path, ".") + ": " + p.Message
}

// A List is every fault of one input. As an error it has one line for each.
type List []Problem

// Addf adds a fault.
func (l *List) Addf(path Path, format string, args ...any) {
	*l = append(*l, Problem{Path: path, Message: fmt.Sprintf(format, args...)})
}

// AddUnknown adds that there is no such thing as name, and suggests one of those known.
func (l *List) AddUnknown(path Path, thing, name string, known iter.Seq[string]) {
	message := fmt.Sprintf("there is no %s %q", thing, name)
	// A suggestion searches every name, so a file of nothing but faults gets only some.
	if n := len(*l); n < maxSuggestions && int64(n+1)*work(name, known) <= maxWork {
		message += Suggest(name, known)
	}
	*l = append(*l, Problem{Path: path, Message: message, Unknown: true})
}

// Err returns the list as an error, or nil if it is empty.
func (l List) Err() error {
	if len(l) == 0 {
		return nil
	}
	return l
}

func (l List) Error() string {
	lines := make([]string, len(l))
	for i, p := range l {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}
