package adminapi

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/fusebox/fusebox"
)

// A UsageHeading is the fields that begin the response of [UsagePath]. The field "keys"
// follows them: an array of [fusebox.KeyUsage], which is too long to hold in memory.
type UsageHeading struct {
	Name   string        `json:"name"`
	Period string        `json:"period"`
	Scope  fusebox.Scope `json:"scope"`
}

// A UsageCSV writes usage for a spreadsheet.
type UsageCSV struct{ out *bufio.Writer }

// NewUsageCSV writes the columns' names.
func NewUsageCSV(w io.Writer) UsageCSV {
	c := UsageCSV{bufio.NewWriter(w)}
	_, _ = c.out.WriteString("key,tier,spent\n") // the error stays, for Close
	return c
}

// Add writes one row.
func (c UsageCSV) Add(u fusebox.KeyUsage) error {
	_, err := fmt.Fprintf(c.out, "%s,%s,%d\n", quoted(asText(u.Key)), quoted(asText(u.Tier)), u.Spent)
	return err
}

// Close writes what is left.
func (c UsageCSV) Close() error { return c.out.Flush() }

// asText keeps a spreadsheet from running a client's text as a formula, which quotes alone do not.
func asText(cell string) string {
	unseen := func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }
	seen := strings.TrimLeftFunc(cell, unseen)
	if strings.IndexAny(seen, "=+-@＝＋－＠") == 0 || strings.IndexAny(cell, "\t\r\n") == 0 {
		return "'" + cell
	}
	return cell
}

// quoted keeps a cell in one piece. Unlike encoding/csv, it reckons
// with spreadsheets that also split a row at a semicolon or a tab.
func quoted(cell string) string {
	if !strings.ContainsAny(cell, ",;\t\r\n\"") && strings.TrimSpace(cell) == cell {
		return cell
	}
	return `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
}
