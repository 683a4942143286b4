// Package explain says in plain words what rules will do, and warns of those
// that are valid but probably not what was meant.
//
// It knows no defaults: give it rules from [fusebox.Box.Rules], which also
// hides the keys that may be secrets.
package explain

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/units"
)

// sentences is one rule's explanation.
type sentences []string

func (s *sentences) addf(format string, args ...any) { *s = append(*s, fmt.Sprintf(format, args...)) }

func formatDuration(d time.Duration) string { return units.FormatDuration(d) }

func percent(r fusebox.Ratio) string { return units.FormatRatio(float64(r)) }

// period writes "second" or "10s", to follow "each", "any" or "the first".
func period(d time.Duration) string {
	return cmp.Or(map[time.Duration]string{time.Second: "second", time.Minute: "minute", time.Hour: "hour", units.Day: "day"}[d], formatDuration(d))
}

// formatRate writes "100 a second" and "2 every 10s".
func formatRate(r fusebox.Rate) string {
	switch name := period(r.Per); name {
	case formatDuration(r.Per):
		return units.FormatNumber(r.N) + " every " + name
	case "hour":
		return units.FormatNumber(r.N) + " an hour"
	default:
		return units.FormatNumber(r.N) + " a " + name
	}
}

// join writes "a, b and c".
func join[T ~string](words []T, conjunction string) string {
	var text strings.Builder
	for i, word := range words {
		if i > 0 && i == len(words)-1 {
			text.WriteString(" " + conjunction + " ")
		} else if i > 0 {
			text.WriteString(", ")
		}
		text.WriteString(string(word))
	}
	return text.String()
}

// orZero reads a setting that may be left out.
func orZero[T int | time.Duration](p *T) T { return *cmp.Or(p, new(T)) }
