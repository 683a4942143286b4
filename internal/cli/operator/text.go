package operator

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/fusebox/fusebox/internal/units"
)

// Plain escapes what a terminal would interpret or hide: escape sequences, line
// breaks and marks that reorder text.
func Plain(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// CommandLine joins words so that they can be pasted into a shell.
func CommandLine(words []string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./:", r)
	}
	quoted := slices.Clone(words)
	for i, word := range words {
		if strings.ContainsFunc(word, special) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return Plain(strings.Join(quoted, " "))
}

// WriteJSON writes value indented, and as harmless to a terminal as [Plain] text.
func WriteJSON[T any](w io.Writer, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	_, err = w.Write(harmlessJSON(append(data, '\n')))
	return err
}

func harmlessJSON(data []byte) []byte {
	var out bytes.Buffer
	for _, r := range string(data) {
		if r == '\n' || unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) { // only a string can hold such a rune
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.Bytes()
}

// A page is text for a terminal. Everything added to it is made [Plain].
type page struct {
	strings.Builder
}

func (p *page) line(text string) { p.WriteString(strings.TrimRight(Plain(text), " ") + "\n") }

// table aligns rows under their heading, after a blank line. With no rows it adds nothing.
func (p *page) table(heading []string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	rows = slices.Concat([][]string{heading}, rows)
	widths := make([]int, len(heading))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(Plain(cell)))
		}
	}
	p.line("")
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			cell = Plain(cell)
			line.WriteString(cell + strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell)+2))
		}
		p.line(line.String())
	}
}

const none = "-"

// roughly keeps the two largest units of d.
func roughly(d time.Duration) string {
	switch d = max(d, 0); {
	case d >= units.Day:
		d = d.Round(time.Hour)
		if hours := d % units.Day; hours > 0 {
			return units.FormatDuration(d-hours) + units.FormatDuration(hours)
		}
	case d >= time.Hour:
		d = d.Round(time.Minute)
	}
	return units.FormatDuration(d.Round(time.Second))
}

// ago and until take now from the panel, so that a wrong clock here does not mislead.
func ago(t, now time.Time) string {
	if t.IsZero() {
		return none
	}
	return roughly(now.Sub(t)) + " ago"
}

func until(t, now time.Time) string {
	if t.IsZero() {
		return none
	}
	layout := time.TimeOnly
	if t.Sub(now) >= 12*time.Hour {
		layout = time.DateTime
	}
	return t.In(now.Location()).Format(layout) + " (in " + roughly(t.Sub(now)) + ")"
}

func orNone(text string) string { return cmp.Or(text, none) }

func number(n int64) string { return strconv.FormatInt(n, 10) }

// join leaves out the parts that are empty.
func join(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// when returns text only if the condition holds.
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
