package importer

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/problem"
)

// maxNumber is the most that any of the tools' integers can hold.
const maxNumber = math.MaxUint32

// A setting is one key of a source, and its value.
type setting struct {
	key  string
	at   position
	node *yaml.Node
	// layer grows from the config that is inherited first to the instance itself.
	layer int
}

// An object is a rule of the other tool. Reading a setting removes it, so that what remains can be reported.
// A wrong value fails the conversion, and reads as the default.
type object struct {
	c      *conversion
	at     position
	unread map[string]setting // by relaxed key
	all    map[string]setting
}

// relaxed makes maxAttempts, max-attempts and MAX_ATTEMPTS one key.
func relaxed(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == '_' {
			return -1
		}
		return r
	}, strings.ToLower(strings.TrimSpace(key)))
}

func (c *conversion) documents(s Source) []*yaml.Node {
	docs, err := config.ParseDocuments(s.name, []byte(s.text))
	if err != nil {
		c.errs = append(c.errs, err)
	}
	return docs
}

func unalias(n *yaml.Node) *yaml.Node { return cmp.Or(n.Alias, n) }

// settings returns the keys of a mapping, with those that it merges in.
func (c *conversion) settings(file string, n *yaml.Node) []setting {
	if n = unalias(n); n.Kind != yaml.MappingNode {
		c.failf(position{file, n.Line}, "expected keys with values here; is this a file of %s?", c.tool)
		return nil
	}
	var own, merged []setting
	seen := map[string]bool{}
	for pair := range slices.Chunk(n.Content, 2) {
		s := setting{key: unalias(pair[0]).Value, at: position{file, pair[0].Line}, node: unalias(pair[1])}
		switch {
		case pair[0].Tag == "!!merge" && s.node.Kind == yaml.SequenceNode:
			for _, item := range s.node.Content {
				merged = append(merged, c.settings(file, item)...)
			}
		case pair[0].Tag == "!!merge":
			merged = append(merged, c.settings(file, s.node)...)
		case seen[s.key]:
			c.failf(s.at, "%s is set twice; remove one", s.key)
		default:
			own, seen[s.key] = append(own, s), true
		}
	}
	for _, s := range merged {
		if !seen[s.key] {
			own, seen[s.key] = append(own, s), true
		}
	}
	return own
}

// newObject lets a later setting replace an earlier one of the same key. A null is no setting.
func (c *conversion) newObject(at position, settings []setting) object {
	o := object{c, at, map[string]setting{}, map[string]setting{}}
	for _, s := range settings {
		if s.node.Tag != "!!null" {
			o.unread[relaxed(s.key)], o.all[relaxed(s.key)] = s, s
		}
	}
	return o
}

func (c *conversion) object(file string, n *yaml.Node) object {
	return c.newObject(position{file, n.Line}, c.settings(file, n))
}

// has reports whether any of the keys is set, read or not.
func (o object) has(keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { _, ok := o.all[relaxed(key)]; return ok })
}

// lineOf returns where a key is set, or else where the object starts.
func (o object) lineOf(key string) position { return cmp.Or(o.all[relaxed(key)].at, o.at) }

func (o object) layerOf(key string) int { return o.all[relaxed(key)].layer }

func (o object) take(key string, kind yaml.Kind, expected string) (setting, bool) {
	s, ok := o.unread[relaxed(key)]
	delete(o.unread, relaxed(key))
	if ok && s.node.Kind != kind {
		o.c.failf(s.at, "%s must be %s", s.key, expected)
		return s, false
	}
	return s, ok
}

func (o object) child(key string) object {
	if s, ok := o.take(key, yaml.MappingNode, "keys with values"); ok {
		return o.c.object(s.at.file, s.node)
	}
	return o.c.newObject(o.at, nil)
}

func (o object) children(key string) (all []object) {
	if s, ok := o.take(key, yaml.SequenceNode, "a list"); ok {
		for _, item := range s.node.Content {
			all = append(all, o.c.object(s.at.file, item))
		}
	}
	return all
}

func (o object) text(key string) string {
	if s, ok := o.take(key, yaml.ScalarNode, "one value"); ok {
		return s.node.Value
	}
	return ""
}

// parsed reads a value with parse, which reports whether the text is what is expected.
func parsed[T any](o object, key string, def T, expected string, parse func(string) (T, bool)) T {
	s, ok := o.take(key, yaml.ScalarNode, expected)
	if !ok {
		return def
	}
	value, ok := parse(strings.TrimSpace(s.node.Value))
	if !ok {
		o.c.failf(s.at, "%s: %q is not %s", s.key, s.node.Value, expected)
		return def
	}
	return value
}

func parseNumber(text string, least, most float64) (float64, bool) {
	n, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	return n, err == nil && least <= n && n <= most
}

func spell(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

func (o object) number(key string, def, least, most float64) float64 {
	return parsed(o, key, def, "a number from "+spell(least)+" to "+spell(most), func(text string) (float64, bool) {
		return parseNumber(text, least, most)
	})
}

func (o object) whole(key string, def, least, most int64) int64 {
	return parsed(o, key, def, "a whole number from "+spell(float64(least))+" to "+spell(float64(most)), func(text string) (int64, bool) {
		n, ok := parseNumber(text, float64(least), float64(most))
		return int64(n), ok && n == math.Trunc(n)
	})
}

func (o object) flag(key string, def bool) bool {
	return parsed(o, key, def, "true or false", func(text string) (bool, bool) {
		i := slices.Index([]string{"false", "true", "no", "yes", "off", "on", "0", "1"}, strings.ToLower(text))
		return i%2 == 1, i >= 0
	})
}

// word returns one of the choices, however it is spelt, or "" if the key is not set.
func (o object) word(key string, choices ...string) string {
	return parsed(o, key, "", "one of "+strings.Join(choices, ", "), func(text string) (string, bool) {
		i := slices.IndexFunc(choices, func(choice string) bool { return relaxed(choice) == relaxed(text) })
		return choices[max(i, 0)], i >= 0
	})
}

// leaveOut notes those of the keys that are set and unread, with advice on what to do instead.
func (o object) leaveOut(path problem.Path, advice string, keys ...string) {
	var left []setting
	for _, key := range keys {
		if s, ok := o.unread[relaxed(key)]; ok {
			left = append(left, s)
			delete(o.unread, relaxed(key))
		}
	}
	slices.SortStableFunc(left, func(a, b setting) int { return a.at.line - b.at.line })
	var said []string
	for _, s := range left {
		if s.node.Value != "" {
			s.key += " (" + s.node.Value + ")"
		}
		said = append(said, s.key)
	}
	if said != nil {
		o.c.notef(left[0].at, path, "Left out: %s. %s", strings.Join(said, ", "), advice)
	}
}

// ignore leaves out keys that decide nothing. They share one note, at the top of the file.
func (o object) ignore(keys ...string) {
	for _, key := range keys {
		s, ok := o.unread[relaxed(key)]
		if ok && !slices.ContainsFunc(o.c.ignored, func(old setting) bool { return relaxed(old.key) == relaxed(key) }) {
			o.c.ignored = append(o.c.ignored, s)
		}
		delete(o.unread, relaxed(key))
	}
}

// finish notes every setting that is still unread.
func (o object) finish(path problem.Path) {
	o.leaveOut(path, "Fusebox has no such setting.", slices.Sorted(maps.Keys(o.unread))...)
}
