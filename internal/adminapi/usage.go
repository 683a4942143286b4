package adminapi

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"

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
type UsageCSV struct{ out *csv.Writer }

// NewUsageCSV writes the columns' names.
func NewUsageCSV(w io.Writer) UsageCSV {
	c := UsageCSV{csv.NewWriter(w)}
	_ = c.out.Write([]string{"key", "tier", "spent"}) // the error stays, for Close
	return c
}

// Add writes one row.
func (c UsageCSV) Add(u fusebox.KeyUsage) error {
	return c.out.Write([]string{asText(u.Key), asText(u.Tier), strconv.FormatInt(u.Spent, 10)})
}

// Close writes what is left.
func (c UsageCSV) Close() error {
	c.out.Flush()
	return c.out.Error()
}

// asText keeps a spreadsheet from running a client's text as a formula, which quotes alone do not.
func asText(cell string) string {
	if strings.IndexAny(strings.TrimSpace(cell), "=+-@＝＋－＠") == 0 || strings.IndexAny(cell, "\t\r\n") == 0 {
		return "'" + cell
	}
	return cell
}
