package config

import (
	"bytes"
	"errors"
	"io"
	"reflect"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
)

// Node returns the YAML tree of a rules file, for a caller that adds comments before writing it.
func Node(rules fusebox.Rules, decide *section.Decide) *yaml.Node {
	return node(reflect.ValueOf(document[skipped, *section.Decide]{Limits: rules.Limits, Switches: rules.Switches, Guards: rules.Guards, Decide: decide}))
}

// ParseDocuments returns the documents of another tool's YAML file that are not empty. It bounds
// aliases, and words syntax errors, as for a rules file.
func ParseDocuments(name string, data []byte) ([]*yaml.Node, error) {
	var docs []*yaml.Node
	r, e := report{sources: oneSource(name, data)}, expansion{open: map[*yaml.Node]bool{}}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			if len(docs) > 1 { // the search for the faulty line reads two documents, so blank the earlier ones
				lines := bytes.SplitAfterN(data, []byte("\n"), docs[len(docs)-1].Line)
				data = append(bytes.Repeat([]byte("\n"), len(lines)-1), lines[len(lines)-1]...)
			}
			r.addSyntaxError(data, err)
			return nil, r.err()
		}
		if top := doc.Content[0]; !e.walk(top, false) {
			r.addf(e.line, nil, "an alias here contains itself, or the aliases so far stand for too much")
			return nil, r.err()
		} else if !isNull(top) {
			docs = append(docs, top)
		}
	}
}
