package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// What all the aliases of a set of rules may stand for.
	maxAliasValues = 1_000_000
	maxAliasText   = 16 << 20
	// maxSearched is the largest file that is parsed again to find the line of a syntax error.
	maxSearched = 256 << 10
)

// parseYAML returns the top of the file's one document, or nil after reporting why there is none.
func (r *report) parseYAML(data []byte, aliases *expansion) *yaml.Node {
	if len(data) > maxSize {
		r.addf(0, nil, "the file is over %d MiB, the most that a rules file may be", maxSize>>20)
		return nil
	}
	docs, err := documents(data)
	switch {
	case err != nil:
		r.addSyntaxError(data, err)
	case len(docs) == 0:
		r.addf(0, nil, "the file is empty; to have no rules, write {}")
	case len(docs) > 1:
		r.addf(docs[1].Line, nil, "a second YAML document starts here; remove the --- above it and join the two")
	default:
		if aliases.walk(docs[0], false) {
			return docs[0]
		}
		r.addf(aliases.line, nil, "an alias here contains itself, or the aliases so far stand for over %d values or %d MiB of text",
			maxAliasValues, maxAliasText>>20)
	}
	return nil
}

// documents returns the first two documents that are not empty.
func documents(data []byte) ([]*yaml.Node, error) {
	var docs []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); len(docs) < 2; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if top := doc.Content[0]; !isNull(top) {
			docs = append(docs, top)
		}
	}
	return docs, nil
}

func (r *report) addSyntaxError(data []byte, err error) {
	line, message := 0, strings.TrimPrefix(err.Error(), "yaml: ")
	if _, bad := fmt.Sscanf(message, "line %d:", &line); bad == nil {
		_, message, _ = strings.Cut(message, ": ")
	}
	// The parser names the line where the enclosing block starts, or none. The faulty
	// line is the last of the shortest prefix of the file that fails in the same way.
	if len(data) <= maxSearched {
		lines := bytes.SplitAfter(data, []byte("\n"))
		i := sort.Search(len(lines), func(i int) bool {
			_, again := documents(bytes.Join(lines[:i+1], nil))
			return again != nil && again.Error() == err.Error()
		})
		line = i + 1
	}
	advice := syntaxAdvice(message)
	if before, _, found := bytes.Cut(data, []byte(":\u00a0")); found {
		if at := bytes.Count(before, []byte("\n")) + 1; at <= line {
			advice = fmt.Sprintf("line %d has a no-break space after a colon, where a plain one is needed", at)
		}
	}
	if bytes.HasPrefix(data, []byte("```")) {
		advice = "remove the ``` lines that were copied with the rules"
	}
	r.addf(line, nil, "not valid YAML: %s; %s", message, advice)
}

func syntaxAdvice(message string) string {
	has := func(part string) bool { return strings.Contains(message, part) }
	switch {
	case has("UTF-"), has("Unicode"), has("control characters"):
		return "save the file as plain text in UTF-8"
	case has("tab character"), has("cannot start any token"):
		return "indent with spaces, not tabs, and quote a value that starts with @, % or `"
	case has("expected ','"):
		return "close the bracket, and quote a value that holds { } [ ] or a comma"
	case has("end of stream"):
		return "close the quote"
	case has("unknown anchor"):
		return "define it further up with &, or quote a value that starts with *"
	}
	return "check the indentation, that a space follows each key's colon, and the quotes"
}

// An expansion measures what aliases stand for, so that a small file cannot take unbounded work.
type expansion struct {
	values, text int
	// line is that of the latest alias in the file itself.
	line int
	open map[*yaml.Node]bool
}

// walk reports whether the expansion is still within bounds after n.
func (e *expansion) walk(n *yaml.Node, aliased bool) bool {
	if aliased {
		e.values++
		e.text += len(n.Value)
	}
	if e.values > maxAliasValues || e.text > maxAliasText || e.open[n] {
		return false
	}
	if n.Kind == yaml.AliasNode {
		if !aliased {
			e.line = n.Line
		}
		return e.walk(n.Alias, true)
	}
	if n.Anchor != "" {
		e.open[n] = true
		defer delete(e.open, n)
	}
	for _, child := range n.Content {
		if !e.walk(child, aliased) {
			return false
		}
	}
	return true
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

func unalias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}
