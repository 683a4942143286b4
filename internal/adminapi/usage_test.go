package adminapi

import (
	"strings"
	"testing"

	"github.com/fusebox/fusebox"
)

func TestAKeyStaysOneCellOfTextInAnySpreadsheet(t *testing.T) {
	for key, want := range map[string]string{
		"ann":        "ann",
		"a;=1+1":     `"a;=1+1"`,
		"a\t=1+1":    "\"a\t=1+1\"",
		"\x00=1+1":   "'\x00=1+1",
		"\uFEFF=1+1": "'\uFEFF=1+1",
		"=a,\"b\"\n": "\"'=a,\"\"b\"\"\n\"",
	} {
		var out strings.Builder
		rows := NewUsageCSV(&out)
		if rows.Add(fusebox.KeyUsage{Key: key, Spent: 1}) != nil || rows.Close() != nil {
			t.Fatal("the row was not written")
		}
		if out.String() != "key,tier,spent\n"+want+",,1\n" {
			t.Errorf("%q gave %q", key, out.String())
		}
	}
}
