// Package importer turns the rule files of Resilience4j, Sentinel and Envoy's rate-limit service
// into a rules file.
//
// A converter takes the settings that it understands from an [object]. Whatever is left over, and
// whatever it can only approximate, becomes a note: a comment in the file and a line of [Result.Notes].
package importer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/encoding"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/problem"
)

const (
	maxSize      = 4 << 20
	maxErrors    = 100
	maxName      = 200
	maxShownText = 1000
)

// A Source is one of the other tool's files, in UTF-8 with \n line endings.
type Source struct{ name, text string }

// Read reads a file, which is UTF-8 unless it has a byte-order mark.
func Read(path string) (Source, error) {
	file, err := os.Open(path)
	if err != nil {
		return Source{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, textunicode.BOMOverride(encoding.Nop.NewDecoder())), maxSize+1))
	if err != nil {
		return Source{}, err
	} else if len(data) > maxSize {
		return Source{}, fmt.Errorf("%s: the file is over %d MiB, the most that can be imported", path, maxSize>>20)
	}
	return Source{path, strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))}, nil
}

// A Result is a valid rules file.
type Result struct {
	YAML []byte
	// Notes has a "FILE:LINE: ..." line for each thing that was not carried over exactly.
	Notes []string
}

// A position is a line of a source.
type position struct {
	file string
	line int
}

func (p position) String() string { return p.file + ":" + strconv.Itoa(p.line) }

// A note is about the rule at a path of the output or, with no path, about all of it.
type note struct {
	from position
	path problem.Path
	text string
}

// A conversion holds the output while it is built.
type conversion struct {
	tool    string
	rules   fusebox.Rules
	envoy   []section.EnvoyRule
	origins map[[2]string]position // of each limit and guard, by section and name
	suffix  map[[2]string]int      // the last number that made a name unique
	notes   []note
	ignored []setting // the first of each key that decides nothing
	errs    []error
	said    map[string]bool // an inherited setting is read once for each instance
}

func newConversion(tool string) *conversion {
	return &conversion{tool: tool, origins: map[[2]string]position{}, suffix: map[[2]string]int{}, said: map[string]bool{}}
}

func (c *conversion) isNew(line string) bool {
	said := c.said[line]
	c.said[line] = true
	return !said
}

func (c *conversion) failf(at position, format string, args ...any) {
	if line := printable(at.String() + ": " + fmt.Sprintf(format, args...)); len(c.errs) < maxErrors && c.isNew(line) {
		c.errs = append(c.errs, errors.New(line))
	}
}

func (c *conversion) notef(from position, path problem.Path, format string, args ...any) {
	if text := printable(fmt.Sprintf(format, args...)); c.isNew(strings.Join(path, "\x00") + "\x00" + text) {
		c.notes = append(c.notes, note{from, path, text})
	}
}

// printable keeps users' text from ending a comment or driving a terminal.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case out.Len() > maxShownText:
			return out.String() + "…"
		case unicode.IsPrint(r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// claim returns a valid name that is not yet taken in a section: the wanted one, if possible.
func (c *conversion) claim(section, wanted string, from position) string {
	base := strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, wanted))
	if len(base) > maxName {
		base = strings.TrimSpace(strings.ToValidUTF8(base[:maxName], ""))
	}
	base = cmp.Or(base, "unnamed")
	for name := base; ; {
		if _, taken := c.origins[[2]string{section, name}]; !taken {
			c.origins[[2]string{section, name}] = from
			return name
		}
		c.suffix[[2]string{section, base}]++
		suffix := "-" + strconv.Itoa(c.suffix[[2]string{section, base}]+1)
		name = strings.ToValidUTF8(base[:min(len(base), maxName-len(suffix))], "") + suffix
	}
}

// A guard is one of the output's guards, while a converter adds to it.
type guard struct {
	fusebox.Policy
	*conversion
	name string
}

// newGuard starts a guard. Call save when it is complete.
func (c *conversion) newGuard(wanted string, from position) *guard {
	g := &guard{conversion: c, name: c.claim("guards", wanted, from)}
	if g.name != wanted {
		c.notef(from, g.path(), "The name %q is taken, too long, or has characters that a name cannot have.", wanted)
	}
	return g
}

func (g *guard) path(keys ...string) problem.Path { return problem.Path{"guards", g.name}.To(keys...) }

func (g *guard) save() { put(&g.rules.Guards, g.name, g.Policy) }

// addLimit gives the guard a limit that is named after it, and returns the limit's path.
func (g *guard) addLimit(suffix string, from position, l fusebox.Limit) problem.Path {
	name := g.claim("limits", g.name+suffix, from)
	put(&g.rules.Limits, name, l)
	g.Limits = append(g.Limits, name)
	return problem.Path{"limits", name}
}

func put[T any](m *map[string]T, key string, value T) {
	if *m == nil {
		*m = map[string]T{}
	}
	(*m)[key] = value
}

// result validates the output, and blames each problem on the line that its rule came from.
func (c *conversion) result(sources []Source) (Result, error) {
	if len(c.errs) > 0 {
		return Result{}, errors.Join(c.errs...)
	}
	if len(c.rules.Guards)+len(c.envoy)+len(c.notes) == 0 {
		return Result{}, fmt.Errorf("%s: there are no rules of %s to import", sources[0].name, c.tool)
	}
	if len(c.ignored) > 0 {
		var keys []string
		for _, s := range c.ignored {
			keys = append(keys, s.key)
		}
		c.notef(c.ignored[0].at, nil, "Left out everywhere, as they have no bearing on a call: %s.", strings.Join(keys, ", "))
	}
	if problems, ok := errors.AsType[problem.List](c.rules.Validate()); ok {
		for _, p := range problems {
			c.failf(c.origins[[2]string(p.Path)], "this is beyond what a rule can say: %v", problem.List{p})
		}
		return Result{}, errors.Join(c.errs...)
	}
	data, err := c.format()
	if err == nil {
		_, err = config.Parse("the imported rules", data)
	}
	if err != nil {
		return Result{}, err
	}
	r := Result{YAML: data}
	for _, n := range c.notes {
		where := n.from.String()
		if len(n.path) > 0 {
			where += ": " + strings.Join(n.path, ".")
		}
		r.Notes = append(r.Notes, printable(where)+": "+n.text)
	}
	return r, nil
}
