package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox/internal/problem"
)

// Several files may add names or settings to these mappings, and items to these lists.
var (
	sharedMappings = []string{"limits", "switches", "guards", "proxy", "proxy.upstreams", "decide"}
	sharedLists    = []string{"proxy.routes", "decide.routes", "decide.envoy"}
)

// parseSources returns the files' documents as one, or nil after reporting why there is none.
func (r *report) parseSources() *yaml.Node {
	var tops []*yaml.Node
	aliases := expansion{open: map[*yaml.Node]bool{}}
	linesBefore := 0
	for _, file := range r.sources.files {
		own := report{sources: sourceSet{name: file.name, files: []source{file}}}
		if top := own.parseYAML(file.data, &aliases); top != nil {
			shiftLines(top, linesBefore)
			tops = append(tops, top)
		}
		r.diagnostics = append(r.diagnostics, own.diagnostics...)
		linesBefore += file.lineSpan()
	}
	if len(r.diagnostics) > 0 { // the other files would seem to name rules that do not exist
		return nil
	}
	return r.mergeMappings(tops, new(location))
}

func shiftLines(n *yaml.Node, by int) {
	n.Line += by
	for _, child := range n.Content {
		shiftLines(child, by)
	}
}

// mergeMappings joins what several files have at one place.
func (r *report) mergeMappings(parts []*yaml.Node, at *location) *yaml.Node {
	if len(parts) == 1 {
		return parts[0]
	}
	var keys []string
	byKey := map[string][]entry{}
	for _, part := range parts {
		part = unalias(part)
		if isNull(part) {
			continue
		}
		if part.Kind != yaml.MappingNode {
			return part // decoding says what is wrong with it
		}
		for _, e := range r.entries(part, at) {
			if byKey[e.key] == nil {
				keys = append(keys, e.key)
			}
			byKey[e.key] = append(byKey[e.key], e)
		}
	}
	merged := &yaml.Node{Kind: yaml.MappingNode, Tag: "!!map", Line: parts[0].Line}
	for _, key := range keys {
		line := byKey[key][0].line
		name := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key, Line: line}
		merged.Content = append(merged.Content, name, r.mergeEntries(byKey[key], at.add(key, line)))
	}
	return merged
}

// mergeEntries returns the one value of a key that one or more files have.
func (r *report) mergeEntries(entries []entry, at *location) *yaml.Node {
	first := entries[0]
	values := make([]*yaml.Node, len(entries))
	for i, e := range entries {
		values[i] = e.value
	}
	path := strings.Join(at.path(), ".")
	switch {
	case len(entries) == 1 || strings.HasPrefix(path, "x-"):
	case slices.Contains(sharedMappings, path):
		return r.mergeMappings(values, at)
	case slices.Contains(sharedLists, path):
		return r.mergeLists(values, at)
	default:
		for _, e := range entries[1:] {
			sameVersion := path == "version" && unalias(e.value).Value == unalias(first.value).Value
			if !sameVersion {
				r.addRepeat(e.line, at.path(), first.line)
			}
		}
	}
	return first.value
}

// mergeLists joins lists of routes. Their order does not matter, since the most specific route wins.
func (r *report) mergeLists(parts []*yaml.Node, at *location) *yaml.Node {
	merged := &yaml.Node{Kind: yaml.SequenceNode, Tag: "!!seq", Line: parts[0].Line}
	matchedAt := map[string]int{}
	for _, part := range parts {
		items := []*yaml.Node{part}
		if part = unalias(part); part.Kind == yaml.SequenceNode || isNull(part) {
			items = part.Content
		}
		for _, item := range items {
			match := matchOf(item)
			if line, twice := matchedAt[match]; twice && match != "" {
				r.addRepeat(item.Line, at.path().To(match), line)
				continue
			}
			matchedAt[match] = item.Line
			merged.Content = append(merged.Content, item)
		}
	}
	return merged
}

// matchOf returns a route's pattern, or "" if it has none.
func matchOf(route *yaml.Node) string {
	for _, e := range new(report).entries(route, new(location)) {
		if e.key == "match" {
			return unalias(e.value).Value
		}
	}
	return ""
}

// addRepeat reports that what a line sets was set on an earlier one.
func (r *report) addRepeat(line int, path problem.Path, earlier int) {
	file, _ := r.sources.locate(line)
	earlierFile, earlierLine := r.sources.locate(earlier)
	if earlierFile == file {
		r.addf(line, path, "is already set on line %d; keep one of the two", earlierLine)
	} else {
		r.addf(line, path, "is already set in %s:%d; keep one of the two", earlierFile, earlierLine)
	}
}
