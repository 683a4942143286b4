package config

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/problem"
)

// value stores n in v, and reports all that it cannot read.
func (r *report) value(n *yaml.Node, v reflect.Value, at *location) {
	n = unalias(n)
	if v.Type() == reflect.TypeFor[skipped]() {
		return
	}
	if !strings.HasPrefix(n.Tag, "!!") || n.Tag == "!!binary" {
		r.failf(at, "YAML tags are not read; write the value itself, in quotes if it starts with !")
		return
	}
	// A field is a pointer exactly when its zero differs from leaving it out.
	zeroOK := v.Kind() == reflect.Pointer
	if zeroOK {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch {
	case isScalar(v.Type()):
		r.scalar(n, v, at, zeroOK)
	case isNull(n):
	case v.Kind() == reflect.Slice:
		r.list(n, v, at)
	case n.Kind != yaml.MappingNode:
		r.notMapping(n, v.Type(), at)
	case v.Kind() == reflect.Map:
		r.names(n, v, at)
	default:
		r.fields(n, v, at)
	}
}

func isScalar(t reflect.Type) bool {
	kind := t.Kind()
	return t == reflect.TypeFor[fusebox.Rate]() || kind != reflect.Struct && kind != reflect.Map && kind != reflect.Slice
}

func (r *report) scalar(n *yaml.Node, v reflect.Value, at *location, zeroOK bool) {
	switch {
	case isNull(n):
		r.failf(at, "has no value; give it one or remove the key")
	case n.Kind == yaml.SequenceNode && len(at.path()) == 3 && at.path()[0] == "limits" && at.key == "by":
		var labels []string
		r.list(n, reflect.ValueOf(&labels).Elem(), at)
		v.SetString(strings.Join(labels, ", "))
	case at.key == "budget" && at.parent.key == "retry" && fold(n.Value) == "none":
		v.SetFloat(float64(fusebox.NoBudget))
	case n.Kind != yaml.ScalarNode:
		r.failf(at, "takes one value, not %s; if this is text, put it in quotes", shape(n))
	case at.parent.holdsCallerKeys() && isRate(at.key) && !isRate(n.Value):
		r.failf(at, "write the key first, as in KEY: %s", at.key)
	default:
		if err := setScalar(v, n.Value, zeroOK); err != nil {
			r.failf(at, "%v", err)
		}
	}
}

// list also takes a single item, or "a, b", in place of a list.
func (r *report) list(n *yaml.Node, v reflect.Value, at *location) {
	var items []*yaml.Node
	switch n.Kind {
	case yaml.SequenceNode:
		items = n.Content
	case yaml.MappingNode:
		items = []*yaml.Node{n}
	default:
		for word := range strings.SplitSeq(n.Value, ",") {
			items = append(items, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.TrimSpace(word), Line: n.Line})
		}
	}
	if len(items) == 0 {
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		r.value(item, v.Index(i), at.add(strconv.Itoa(i), item.Line))
	}
}

func (r *report) notMapping(n *yaml.Node, t reflect.Type, at *location) {
	switch {
	case t == reflect.TypeFor[fusebox.Limit]() && isRate(n.Value):
		// The name is left out: it may be a caller's key that lost its indentation.
		at.failed = true
		r.addf(at.line, at.parent.path(), "a limit takes keys: write {rate: %s}", n.Value)
	case t.Kind() == reflect.Map:
		r.failf(at, "takes entries of the form NAME: ..., not %s", shape(n))
	case at.parent == nil:
		r.failf(at, "this is not a rules file, whose keys are %s", strings.Join(keysOf(t), ", "))
	default:
		r.failf(at, "takes keys (%s), not %s", strings.Join(keysOf(t), ", "), shape(n))
	}
}

func (r *report) names(n *yaml.Node, v reflect.Value, at *location) {
	for _, e := range r.entries(n, at) {
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		item := reflect.New(v.Type().Elem()).Elem()
		r.value(e.value, item, at.add(e.key, e.line))
		v.SetMapIndex(reflect.ValueOf(e.key), item)
	}
}

func (r *report) fields(n *yaml.Node, v reflect.Value, at *location) {
	keys := keysOf(v.Type())
	var unknown []entry
	for _, e := range r.entries(n, at) {
		if i := slices.Index(keys, e.key); i >= 0 {
			r.value(e.value, v.Field(i), at.add(e.key, e.line))
		} else if at != r.top || !strings.HasPrefix(e.key, "x-") { // x- keys are a home for anchors
			unknown = append(unknown, e)
		}
	}
	for _, e := range unknown {
		r.unknownKey(e, keys, v, at)
	}
}

func (r *report) unknownKey(e entry, keys []string, v reflect.Value, at *location) {
	if len(r.diagnostics) == maxDiagnostics {
		r.omitted++
		return
	}
	hint := problem.Suggest(e.key, slices.Values(keys))
	i := slices.IndexFunc(keys, func(key string) bool { return strings.Contains(hint, strconv.Quote(key)) })
	overrides, typo := at.children["overrides"], i >= 0 && len(e.key) <= len(keys[i])+2
	switch {
	case !typo && (isRate(unalias(e.value).Value) || overrides != nil && overrides.line < e.line):
		// The key is left out: it may be a caller's that lost its indentation, and a secret.
		r.addf(e.line, at.path(), `unknown key; the keys here are %s, and callers' keys are indented under a limit's "overrides"`, strings.Join(keys, ", "))
	case i < 0:
		r.addf(e.line, at.path(), "unknown key %q; the keys here are %s", e.key, strings.Join(keys, ", "))
	default:
		r.addf(e.line, at.path(), "unknown key %q%s", e.key, hint)
	}
	if i >= 0 && at.children[keys[i]] == nil {
		// Decode it silently as the intended key, so that one typo does not also make the names under it unknown.
		intended := at.add(keys[i], e.line)
		new(report).value(e.value, v.Field(i), intended)
		intended.failed = true
	}
}

// An entry is a key of a mapping and its value.
type entry struct {
	key   string
	line  int
	value *yaml.Node
}

// entries lists a mapping's own entries, then those of its merge keys that it does not set itself.
func (r *report) entries(n *yaml.Node, at *location) []entry {
	var all []entry
	taken := map[string]bool{}
	for pending := []*yaml.Node{n}; len(pending) > 0; {
		source := unalias(pending[len(pending)-1])
		pending = pending[:len(pending)-1]
		own, merged := r.ownEntries(source, at)
		for _, e := range own {
			if !taken[e.key] {
				taken[e.key] = true
				all = append(all, e)
			}
		}
		slices.Reverse(merged) // the first source wins, so it must be the next off the stack
		pending = append(pending, merged...)
	}
	return all
}

func (r *report) ownEntries(n *yaml.Node, at *location) (own []entry, merged []*yaml.Node) {
	if n.Kind != yaml.MappingNode {
		r.addf(n.Line, at.path(), "<< takes an alias of keys and values, or a list of such, not %s", shape(n))
		return nil, nil
	}
	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, line, value := unalias(pair[0]), pair[0].Line, pair[1]
		switch first, twice := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			r.addf(line, at.path(), "a key must be text, not %s; put it in quotes", shape(key))
		case twice:
			r.addRepeat(line, at.path().To(key.Value), first)
		case key.Tag != "!!merge":
			own = append(own, entry{key.Value, line, value})
		case unalias(value).Kind == yaml.SequenceNode:
			merged = append(merged, unalias(value).Content...)
		default:
			merged = append(merged, value)
		}
		lines[key.Value] = line
	}
	return own, merged
}

// keysOf returns the key of each field of a struct.
func keysOf(t reflect.Type) []string {
	keys := make([]string, t.NumField())
	for i := range keys {
		keys[i], _, _ = strings.Cut(t.Field(i).Tag.Get("json"), ",")
	}
	return keys
}

func shape(n *yaml.Node) string {
	switch n.Kind {
	case yaml.SequenceNode:
		return "a list"
	case yaml.MappingNode:
		return "keys and values"
	}
	return "a single value"
}

func isRate(text string) bool {
	_, err := fusebox.ParseRate(text)
	return err == nil
}
