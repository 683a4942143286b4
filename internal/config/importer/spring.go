package importer

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox/internal/units"
)

const (
	maxPlaceholders = 100  // that one value may go through
	maxValue        = 8192 // bytes, of a value with placeholders
	maxKeyParts     = 64
)

// A property is one of Spring's settings. A list is one property, with commas between its items.
type property struct {
	path  []string
	value string
	at    position
}

// id is the same for every spelling of the property's name.
func (p property) id() string { return relaxed(strings.Join(p.path, ".")) }

func (p property) isResilience4j() bool {
	return len(p.path) > 0 && relaxed(p.path[0]) == "resilience4j"
}

// splitKey splits at dots, except within brackets: a[b.c].d has three parts. It stops once there are too many.
func splitKey(key string) (parts []string) {
	for key != "" && len(parts) <= maxKeyParts {
		ends, skip := ".[", 0
		if key[0] == '[' {
			key = key[1:]
			ends, skip = "]", 1
		}
		end := strings.IndexAny(key, ends)
		if end < 0 {
			end = len(key)
		}
		if end > 0 {
			parts = append(parts, key[:end])
		}
		key = strings.TrimPrefix(key[min(end+skip, len(key)):], ".")
	}
	return parts
}

// springDocuments reads a YAML or .properties file.
func (c *conversion) springDocuments(s Source) (docs [][]property) {
	if strings.EqualFold(filepath.Ext(s.name), ".properties") {
		return c.propertiesDocuments(s)
	}
	for _, doc := range c.documents(s) {
		docs = append(docs, c.flatten(nil, nil, s.name, doc))
	}
	return docs
}

func (c *conversion) flatten(all []property, path []string, file string, n *yaml.Node) []property {
	for _, s := range c.settings(file, n) {
		p := property{slices.Concat(path, splitKey(s.key)), s.node.Value, s.at}
		switch {
		case len(p.path) > maxKeyParts:
			c.failf(s.at, "keys are nested over %d deep", maxKeyParts)
			continue
		case s.node.Kind == yaml.MappingNode && len(s.node.Content) > 0:
			all = c.flatten(all, p.path, file, s.node)
			continue
		case s.node.Kind == yaml.SequenceNode:
			items := make([]string, len(s.node.Content))
			for i, item := range s.node.Content {
				items[i] = unalias(item).Value
			}
			if p.value = strings.Join(items, ", "); p.isResilience4j() && slices.Contains(items, "") {
				c.failf(s.at, "%s cannot be a list of settings; remove the dashes", s.key)
			}
		case s.node.Tag == "!!null":
			p.value = ""
		}
		all = append(all, p)
	}
	return all
}

// propertiesDocuments gives the library one entry at a time, since it keeps no line numbers.
func (c *conversion) propertiesDocuments(s Source) [][]property {
	docs, loader := [][]property{nil}, properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	lines := strings.Split(s.text, "\n")
	for i := 0; i < len(lines); i++ {
		first, line := i, strings.TrimSpace(lines[i])
		if line == "#---" || line == "!---" {
			docs = append(docs, nil)
		}
		if line == "" || line[0] == '#' || line[0] == '!' {
			continue
		}
		for i+1 < len(lines) && (len(lines[i])-len(strings.TrimRight(lines[i], `\`)))%2 == 1 {
			i++
		}
		at, text := position{s.name, first + 1}, strings.Join(lines[first:i+1], "\n")+"\n"
		entry, err := loader.LoadBytes([]byte(text))
		if err != nil {
			c.failf(at, `not a valid property: write KEY=VALUE, with four hex digits after each \u`)
			continue
		}
		for key, value := range entry.Map() {
			p := property{splitKey(key), value, at}
			if len(p.path) > maxKeyParts {
				c.failf(at, "keys are nested over %d deep", maxKeyParts)
				continue
			}
			if p.isResilience4j() && !utf8.ValidString(text) {
				c.failf(at, "this line is not UTF-8; save the file as UTF-8")
			}
			docs[len(docs)-1] = addProperty(docs[len(docs)-1], p, strings.HasSuffix(key, "]"))
		}
	}
	return docs
}

// addProperty joins the items key[0], key[1] and so on into one property.
func addProperty(doc []property, p property, bracketed bool) []property {
	if !bracketed || len(p.path) < 2 {
		return append(doc, p)
	}
	if index, err := strconv.Atoi(p.path[len(p.path)-1]); err == nil {
		p.path = p.path[:len(p.path)-1]
		if last := len(doc) - 1; index > 0 && last >= 0 && doc[last].id() == p.id() && len(doc[last].value) < maxValue {
			doc[last].value += ", " + p.value
			return doc
		}
	}
	return append(doc, p)
}

// An environment has the properties that placeholders may name, by id.
type environment map[string]property

func (env environment) add(doc []property) {
	for _, p := range doc {
		env[p.id()] = p
	}
}

// expand replaces each ${name} and ${name:default}, and lists the names whose default it took.
// It reads no variables: those of this process are not the application's.
func (env environment) expand(text string) (value string, defaulted []string, err error) {
	for range maxPlaceholders {
		start := strings.Index(text, "${")
		if start < 0 {
			return text, defaulted, nil
		}
		end := start + closingBrace(text[start:])
		if end < start || len(text) > maxValue {
			break
		}
		name, def, hasDefault := strings.Cut(text[start+2:end], ":")
		if p, ok := env[relaxed(name)]; ok {
			def = p.value
		} else if hasDefault {
			defaulted = append(defaulted, name)
		} else {
			return "", nil, fmt.Errorf("${%s} is set in none of the files; set it in one, or write ${%[1]s:DEFAULT}", name)
		}
		text = text[:start] + def + text[end+1:]
	}
	return "", nil, fmt.Errorf("a placeholder is not closed, refers to itself, or stands for over %d bytes", maxValue)
}

func closingBrace(text string) int {
	depth := 0
	for i, r := range text {
		switch r {
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return i
			}
		}
	}
	return -1
}

var isoDuration = regexp.MustCompile(`(?i)^P(\d+D)?(?:T((?:\d+H)?(?:\d+M)?(?:[\d.]+S)?))?$`)

// duration reads Spring's spellings: 500 for milliseconds, 5s, or ISO 8601's PT5S.
func (o object) duration(key string, def time.Duration) time.Duration {
	return parsed(o, key, def, "a duration such as 500ms, 5s or PT5S", func(text string) (time.Duration, bool) {
		if _, err := strconv.ParseUint(text, 10, 64); err == nil {
			text += "ms"
		} else if iso := isoDuration.FindStringSubmatch(text); iso != nil {
			text = iso[1] + iso[2]
		}
		d, err := units.ParseDuration(strings.ToLower(text))
		return d, err == nil && d >= 0
	})
}
