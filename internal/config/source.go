package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// These bound all the files of one set of rules together.
const (
	maxSize  = 4 << 20
	maxFiles = 1000
)

// A source is one file of a set of rules.
type source struct {
	name     string
	data     []byte
	modified time.Time
}

// lineSpan is more than the number of its lines, whatever ends them.
func (s source) lineSpan() int { return len(s.data) + 2 }

// A sourceSet is the files that make one set of rules. Its lines are numbered on from one file to the next,
// so that one number says where a value is.
type sourceSet struct {
	name  string // the paths as they were given
	files []source
}

func oneSource(name string, data []byte) sourceSet {
	return sourceSet{name: name, files: []source{{name: name, data: data}}}
}

// locate returns the file that has a line of the set, and its number there. Line 0 stands for the whole set.
func (set sourceSet) locate(line int) (name string, lineInFile int) {
	for _, file := range set.files {
		if line > 0 && line <= file.lineSpan() {
			return file.name, line
		}
		line -= file.lineSpan()
	}
	return set.name, 0
}

func (set sourceSet) sameContent(other sourceSet) bool {
	return slices.EqualFunc(set.files, other.files, func(a, b source) bool {
		return a.name == b.name && bytes.Equal(a.data, b.data)
	})
}

func (set sourceSet) sameTimes(other sourceSet) bool {
	return slices.EqualFunc(set.files, other.files, func(a, b source) bool { return a.modified.Equal(b.modified) })
}

// readSources reads files, and the YAML files of folders. A watcher takes no pipes, which could block it for ever.
func readSources(paths []string, watching bool) (sourceSet, error) {
	set := sourceSet{name: strings.Join(paths, ", ")}
	names, err := listFiles(paths)
	if err != nil {
		return sourceSet{}, err
	}
	room := maxSize
	for _, name := range names {
		file, err := readSource(name, watching)
		if err != nil {
			return sourceSet{}, unreadable(name, err)
		}
		set.files = append(set.files, file)
		room -= len(file.data)
		if room < 0 && len(names) > 1 {
			return sourceSet{}, fmt.Errorf("%s: the files are over %d MiB together, the most that rules may be", set.name, maxSize>>20)
		}
	}
	return set, nil
}

func listFiles(paths []string) ([]string, error) {
	var names []string
	for _, path := range paths {
		found := []string{path}
		if isFolder(path) {
			var err error
			if found, err = listFolder(path); err != nil {
				return nil, err
			}
		}
		names = append(names, found...)
		if len(names) > maxFiles {
			return nil, fmt.Errorf("%s: there are over %d files, the most that rules may be in", path, maxFiles)
		}
	}
	return names, nil
}

// listFolder leaves out what editors and Kubernetes put beside the files: hidden names, other endings and folders.
func listFolder(folder string) ([]string, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, unreadable(folder, err)
	}
	var names []string
	for _, entry := range entries {
		ending := strings.ToLower(filepath.Ext(entry.Name()))
		isYAML := ending == ".yaml" || ending == ".yml"
		name := filepath.Join(folder, entry.Name())
		if isYAML && !strings.HasPrefix(entry.Name(), ".") && !isFolder(name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%s: the folder has no .yaml or .yml file", folder)
	}
	return names, nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// readSource cuts a file one byte past the most that is allowed.
func readSource(name string, watching bool) (source, error) {
	info, err := os.Stat(name)
	if err != nil {
		return source{}, err
	}
	if watching && !info.Mode().IsRegular() {
		return source{}, errors.New("only a regular file can be watched")
	}
	file, err := os.Open(name)
	if err != nil {
		return source{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	return source{name: name, data: data, modified: info.ModTime()}, err
}

func unreadable(path string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	return fmt.Errorf("%s: cannot read the rules: %w", path, err)
}
