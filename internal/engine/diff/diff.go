// Package diff compares two versions of a part of the rules file, value by value.
// It follows json tags, which are the file's keys, and spells values as the file does.
package diff

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/units"
)

// A Change is a value that differs, as YAML on one line. It is empty on the side that lacks it.
type Change struct{ Path, Before, After string }

// A Tree is a copy of a value, which keeps no secret. The zero Tree is an absent value.
type Tree struct {
	text   string
	hidden [sha256.Size]byte // of what text leaves out, so that a change to it is noticed
	fields map[string]Tree
}

// A Speller writes the values of the types that it knows. It may be nil.
type Speller func(value any) (text string, ok bool)

// Of returns the tree of a struct or a map. It hides headers' values, and the credentials and query of a URL.
func Of(value any, spell Speller) Tree { return spell.tree(reflect.ValueOf(value), false) }

func (spell Speller) tree(v reflect.Value, secret bool) Tree {
	v = reflect.Indirect(v)
	if !v.IsValid() {
		return Tree{}
	}
	if spell != nil {
		if text, ok := spell(v.Interface()); ok {
			return Tree{text: text}
		}
	}
	if d, ok := v.Interface().(time.Duration); ok {
		return Tree{text: units.FormatDuration(d)}
	}
	if s, ok := v.Interface().(fmt.Stringer); ok && !secret {
		return Tree{text: s.String()}
	}
	t := Tree{fields: map[string]Tree{}}
	switch v.Kind() {
	case reflect.String:
		return textTree(v.String(), secret)
	case reflect.Slice:
		return spell.list(v, secret)
	case reflect.Map:
		for key, item := range v.Seq2() {
			t.fields[key.String()] = spell.tree(item, secret)
		}
	case reflect.Struct:
		for field, item := range v.Fields() {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			if key != "" && key != "-" && !item.IsZero() {
				t.fields[key] = spell.tree(item, secret || key == "headers")
			}
		}
	default:
		return Tree{text: fmt.Sprint(v.Interface())}
	}
	return t
}

func textTree(text string, secret bool) Tree {
	shown := text
	u, err := url.Parse(text)
	if secret && text != "" {
		shown = "(hidden)"
	} else if err == nil && u.Host != "" && (u.User != nil || u.RawQuery != "") {
		shown = u.Scheme + "://" + u.Host + u.Path + " (rest hidden)"
	}
	return Tree{text: quote(shown), hidden: sha256.Sum256([]byte(text))}
}

// list makes a list one value. Routes are told apart by their match, so that adding one changes no other.
func (spell Speller) list(v reflect.Value, secret bool) Tree {
	var texts []string
	byMatch := map[string]Tree{}
	hash := sha256.New()
	for _, item := range v.Seq2() {
		t := spell.tree(item, secret)
		if match := t.fields["match"].text; match != "" {
			byMatch[strings.Trim(match, `"`)] = t
		}
		texts = append(texts, t.String())
		hash.Write([]byte(t.Version()))
	}
	if len(byMatch) == v.Len() && len(byMatch) > 0 {
		return Tree{fields: byMatch}
	}
	return Tree{text: "[" + strings.Join(texts, ", ") + "]", hidden: [sha256.Size]byte(hash.Sum(nil))}
}

func quote(text string) string {
	quoted := strconv.Quote(text)
	if text == "" || quoted[1:len(quoted)-1] != text || strings.ContainsAny(text, " ,[]{}#&*!|>'%@`") {
		return quoted
	}
	return text
}

func (t Tree) keys() []string { return slices.Sorted(maps.Keys(t.fields)) }

func (t Tree) String() string {
	if t.fields == nil {
		return t.text
	}
	var pairs []string
	for _, key := range t.keys() {
		pairs = append(pairs, quote(key)+": "+t.fields[key].String())
	}
	return "{" + strings.Join(pairs, ", ") + "}"
}

// Version is a short hash of everything in t, except the top-level keys that are named.
func (t Tree) Version(except ...string) string {
	data := append([]byte(t.text), t.hidden[:]...)
	for _, key := range t.keys() {
		if !slices.Contains(except, key) {
			data = fmt.Appendf(data, "%q%s", key, t.fields[key].Version())
		}
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

// Compare lists the changes under path, in order of key. Whatever was added or removed is one change.
func Compare(path string, before, after Tree) (changes []Change) {
	if before.fields == nil || after.fields == nil {
		if before.String() != after.String() || before.hidden != after.hidden {
			return []Change{{path, before.String(), after.String()}}
		}
		return nil
	}
	keys := append(before.keys(), after.keys()...)
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		changes = append(changes, Compare(path+"."+quote(key), before.fields[key], after.fields[key])...)
	}
	return changes
}
