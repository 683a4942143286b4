// Package config reads, watches and writes the rules file.
//
// The file's schema is the Go types themselves: a json tag is a YAML key. This
// package knows only how values are spelt and which line they are on. They are
// validated by [fusebox.Rules.Validate] and [section.Compile].
package config

import (
	"path/filepath"
	"reflect"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/problem"
)

// A File is a valid rules file, or several that make one set of rules.
type File struct {
	Rules fusebox.Rules
	// Proxy and Decide are nil if the file has no such section.
	Proxy  *section.Proxy
	Decide *section.Decide

	sources sourceSet
	top     *location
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

// Load reads and validates files and folders as one set of rules, and makes the
// paths in its proxy section absolute. Its error has one line for each problem.
func Load(paths ...string) (File, error) {
	sources, err := readSources(paths, false)
	if err != nil {
		return File{}, err
	}
	return parseFile(sources)
}

// LoadBeside loads a file or a folder as if it were in the place of another, so that the paths in the two compare.
func LoadBeside(path, other string) (File, error) {
	sources, err := readSources([]string{path}, false)
	if err != nil {
		return File{}, err
	}
	if !isFolder(other) {
		other = filepath.Dir(other)
	}
	return parseIn(sources, func(string) string { return other })
}

// Parse is [Load] for one file that is already read.
func Parse(path string, data []byte) (File, error) { return parseFile(oneSource(path, data)) }

func parseFile(sources sourceSet) (File, error) { return parseIn(sources, filepath.Dir) }

// parseIn takes each relative path from the folder of the file that has it.
func parseIn(sources sourceSet, folderOf func(file string) string) (File, error) {
	doc, r := decode[*section.Proxy, *section.Decide](sources)
	if r.top == nil {
		return File{}, r.err()
	}
	f := File{Rules: doc.rules(), Proxy: doc.Proxy, Decide: doc.Decide, sources: sources, top: r.top}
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
	if err := f.locateFiles(folderOf); err != nil {
		return File{}, err
	}
	return f, nil
}

// LoadRules is [Load] for the library, which skips the proxy and decide sections.
func LoadRules(path string) (fusebox.Rules, error) {
	sources, err := readSources([]string{path}, false)
	if err != nil {
		return fusebox.Rules{}, err
	}
	return parseRules(sources)
}

// ParseRules is [LoadRules] for content that is already read.
func ParseRules(name string, data []byte) (fusebox.Rules, error) {
	return parseRules(oneSource(name, data))
}

func parseRules(sources sourceSet) (fusebox.Rules, error) {
	doc, r := decode[skipped, skipped](sources)
	r.addValidation(doc.rules().Validate())
	if err := r.err(); err != nil {
		return fusebox.Rules{}, err
	}
	f := File{Rules: doc.rules(), sources: sources, top: r.top}
	return f.Rules, f.locateFiles(filepath.Dir)
}

// Warnings formats warnings about the file as "FILE:LINE: warning: ...", in the order of their lines.
func (f File) Warnings(warnings problem.List) []string {
	r := report{sources: f.sources, top: f.top}
	r.addValidation(warnings.Err())
	return r.lines("warning: ")
}

// Locate gives each problem in err its line in the file, as "FILE:LINE: ...". It returns nil for nil.
func (f File) Locate(err error) error {
	r := report{sources: f.sources, top: f.top}
	r.addValidation(err)
	return r.err()
}

func (d document[P, D]) rules() fusebox.Rules {
	return fusebox.Rules{Limits: d.Limits, Switches: d.Switches, Guards: d.Guards}
}

// decode reads as much as it can. The report has no top if nothing could be read.
func decode[P skipped | *section.Proxy, D skipped | *section.Decide](sources sourceSet) (document[P, D], *report) {
	var doc document[P, D]
	r := &report{sources: sources}
	if node := r.parseSources(); node != nil {
		r.top = &location{line: node.Line}
		r.value(node, reflect.ValueOf(&doc).Elem(), r.top)
	}
	return doc, r
}
