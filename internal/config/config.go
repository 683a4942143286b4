// Package config reads, watches and writes the rules file.
//
// The file's schema is the Go types themselves: a json tag is a YAML key. This
// package knows only how values are spelt and which line they are on. They are
// validated by [fusebox.Rules.Validate] and [section.Compile].
package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/problem"
)

const maxSize = 4 << 20

// A File is a valid rules file.
type File struct {
	Rules fusebox.Rules
	// Proxy and Decide are nil if the file has no such section.
	Proxy  *section.Proxy
	Decide *section.Decide

	name string
	data []byte
	top  *location
}

// document is the top of a file. P and D are the types of its proxy and decide sections.
type document[P skipped | *section.Proxy, D skipped | *section.Decide] struct {
	Version  version                   `json:"version"`
	Limits   map[string]fusebox.Limit  `json:"limits"`
	Switches map[string]fusebox.Plan   `json:"switches"`
	Guards   map[string]fusebox.Policy `json:"guards"`
	Proxy    P                         `json:"proxy"`
	Decide   D                         `json:"decide"`
}

type (
	version int
	skipped struct{}
)

// Load reads and validates a whole file, and makes the paths in its proxy
// section absolute. Its error has one line for each problem.
func Load(path string) (File, error) {
	data, err := read(path)
	if err != nil {
		return File{}, err
	}
	return Parse(path, data)
}

// Parse is [Load] for content that is already read.
func Parse(path string, data []byte) (File, error) {
	doc, r := decode[*section.Proxy, *section.Decide](path, data)
	if r.top == nil {
		return File{}, r.err()
	}
	f := File{Rules: doc.rules(), Proxy: doc.Proxy, Decide: doc.Decide, name: path, data: data, top: r.top}
	f.expandVariables(r)
	r.addValidation(f.Rules.Validate())
	if f.Proxy != nil {
		_, problems := section.Compile(*f.Proxy, f.Rules)
		r.addValidation(problems.Err())
	}
	if f.Decide != nil {
		_, problems := section.CompileDecide(*f.Decide, f.Rules)
		r.addValidation(problems.Err())
	}
	if err := r.err(); err != nil {
		return File{}, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", path, err)
	}
	for _, file := range f.references() {
		if !filepath.IsAbs(*file.name) {
			*file.name = filepath.Join(dir, *file.name)
		}
	}
	return f, nil
}

// LoadRules is [Load] for the library, which skips the proxy and decide sections.
func LoadRules(path string) (fusebox.Rules, error) {
	data, err := read(path)
	if err != nil {
		return fusebox.Rules{}, err
	}
	return ParseRules(path, data)
}

// ParseRules is [LoadRules] for content that is already read.
func ParseRules(name string, data []byte) (fusebox.Rules, error) {
	doc, r := decode[skipped, skipped](name, data)
	r.addValidation(doc.rules().Validate())
	if err := r.err(); err != nil {
		return fusebox.Rules{}, err
	}
	return doc.rules(), nil
}

// Warnings formats warnings about the file as "FILE:LINE: warning: ...", in the order of their lines.
func (f File) Warnings(warnings problem.List) []string {
	r := report{name: f.name, top: f.top}
	r.addValidation(warnings.Err())
	return r.lines("warning: ")
}

// Locate gives each problem in err its line in the file, as "FILE:LINE: ...". It returns nil for nil.
func (f File) Locate(err error) error {
	r := report{name: f.name, top: f.top}
	r.addValidation(err)
	return r.err()
}

func (d document[P, D]) rules() fusebox.Rules {
	return fusebox.Rules{Limits: d.Limits, Switches: d.Switches, Guards: d.Guards}
}

// decode reads as much as it can. The report has no top if nothing could be read.
func decode[P skipped | *section.Proxy, D skipped | *section.Decide](name string, data []byte) (document[P, D], *report) {
	var doc document[P, D]
	r := &report{name: name}
	if node := r.parseYAML(data); node != nil {
		r.top = &location{line: node.Line}
		r.value(node, reflect.ValueOf(&doc).Elem(), r.top)
	}
	return doc, r
}

// read returns a file's content, cut one byte past the most that is allowed.
func read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err != nil {
		return nil, unreadable(path, err)
	}
	return data, nil
}

func unreadable(path string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return fmt.Errorf("%s: cannot read the rules: %w", path, err)
}
