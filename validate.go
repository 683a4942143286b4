package fusebox

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/fusebox/fusebox/internal/engine/label"
	"github.com/fusebox/fusebox/internal/engine/problem"
)

const (
	maxName        = 200 // bytes
	maxWindowCalls = 100_000
	maxWhole       = 1_000_000_000 // for the counts that have no bound of their own
)

// Validate reports every problem in r, one on each line, as [New] and [Box.Apply] would.
func (r Rules) Validate() error {
	v := validator{rules: r}
	validateAll(&v, "limits", r.Limits, v.limit)
	validateAll(&v, "switches", r.Switches, v.plan)
	validateAll(&v, "guards", r.Guards, v.policy)
	v.cycles()
	return v.Err()
}

// A validator collects the problems of some rules. It takes a zero value for valid, since that means the default.
type validator struct {
	problem.List
	rules Rules
}

// validateAll checks each name and rule of one section, in order of name.
func validateAll[T any](v *validator, section string, all map[string]T, validate func(problem.Path, T)) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		at := problem.Path{section, name}
		if !isPlainText(name) || len(name) > maxName {
			v.Addf(at, "a name needs 1 to %d bytes, with no control characters and no space at its ends", maxName)
		}
		validate(at, all[name])
	}
}

func isPlainText(s string) bool {
	return s != "" && s == strings.TrimSpace(s) && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

// references checks that a list names only known rules, and each of them once.
func references[T any](v *validator, at problem.Path, noun string, names []string, known map[string]T) {
	seen := make(map[string]bool, len(names))
	for i, name := range names {
		if _, ok := known[name]; !ok {
			v.AddUnknown(at.To(strconv.Itoa(i)), noun, name, maps.Keys(known))
		} else if seen[name] {
			v.Addf(at.To(strconv.Itoa(i)), "%s %q is listed twice", noun, name)
		}
		seen[name] = true
	}
}

// oneOf checks that the value of a key is among those allowed.
func oneOf[T ~string](v *validator, at problem.Path, key string, value T, allowed ...T) {
	if value == "" || slices.Contains(allowed, value) {
		return
	}
	names := make([]string, len(allowed))
	for i, name := range allowed {
		names[i] = string(name)
	}
	choices := fmt.Sprintf("%s or %s", strings.Join(names[:len(names)-1], ", "), names[len(names)-1])
	v.Addf(at.To(key), "%q is not %s%s", value, choices, problem.Suggest(string(value), slices.Values(names)))
}

func (v *validator) count(at problem.Path, key string, n, most int64) {
	if n < 0 {
		v.Addf(at.To(key), "cannot be negative")
	} else if n > most {
		v.Addf(at.To(key), "can be at most %d", most)
	}
}

func (v *validator) duration(at problem.Path, key string, d *time.Duration) {
	if d != nil && (*d < 0 || *d > maxPeriod) {
		v.Addf(at.To(key), "must be from zero to ten years")
	}
}

func (v *validator) ratio(at problem.Path, key string, r Ratio) {
	inRange := 0 <= r && r <= 1 // false for NaN too
	if !inRange {
		v.Addf(at.To(key), "must be a share of a whole, such as 0.5 for 50%%")
	}
}

func (v *validator) label(at problem.Path, name string) {
	if name != "" && (!isPlainText(name) || strings.HasSuffix(name, ".")) {
		v.Addf(at, "%q is not a label, such as ip, header.X-API-Key or user", name)
	} else if spelling := label.HTTPSpelling(name); spelling != name {
		v.Addf(at, "labels are case-sensitive, and HTTP never supplies %q; write %s", name, spelling)
	}
}
