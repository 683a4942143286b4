package operator

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
)

// A UsageFormat begins a listing of usage, and returns what writes its rows.
type UsageFormat func(w io.Writer, heading adminapi.UsageHeading) UsageWriter

// A UsageWriter writes a listing row by row, so that a million rows take no more memory than a few.
type UsageWriter interface {
	Add(fusebox.KeyUsage) error
	Close() error
}

// WriteUsage lists what each key of a limit has spent in a period.
func (c *Client) WriteUsage(ctx context.Context, w io.Writer, name, period string, format UsageFormat) error {
	target := c.base.JoinPath(adminapi.UsagePath)
	target.RawQuery = url.Values{"name": {name}, "period": {period}}.Encode()
	response, err := c.do(ctx, http.MethodGet, target, nil, usageTimeout)
	if err != nil {
		return c.noResponse(false, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		data, _ := io.ReadAll(io.LimitReader(response.Body, maxResponse)) // the status is the error
		return c.apiError(target, response.Status, data)
	}
	decoder := json.NewDecoder(response.Body)
	heading, err := readUsageHeading(decoder)
	if err != nil {
		return c.notAPanel("its answer is not a list of usage")
	}
	rows := format(w, heading)
	for decoder.More() {
		var row fusebox.KeyUsage
		err = decoder.Decode(&row)
		if err != nil {
			break
		}
		if err := rows.Add(row); err != nil {
			return err
		}
	}
	if _, endErr := decoder.Token(); err != nil || endErr != nil {
		return fmt.Errorf("the list broke off, so it is not whole: %w", cmp.Or(err, endErr))
	}
	return rows.Close()
}

// readUsageHeading reads up to the first row.
func readUsageHeading(decoder *json.Decoder) (adminapi.UsageHeading, error) {
	fields := map[json.Token]string{}
	_, err := decoder.Token()
	for err == nil {
		var name json.Token
		name, err = decoder.Token()
		if err != nil || name == "keys" {
			break
		}
		var value string
		err = decoder.Decode(&value)
		fields[name] = value
	}
	if err == nil {
		_, err = decoder.Token()
	}
	scope := fusebox.Scope(fields["scope"])
	return adminapi.UsageHeading{Name: fields["name"], Period: fields["period"], Scope: scope}, err
}

// UsageAsCSV is the [UsageFormat] for a spreadsheet.
func UsageAsCSV(w io.Writer, _ adminapi.UsageHeading) UsageWriter { return adminapi.NewUsageCSV(w) }

// UsageAsJSON is the [UsageFormat] of an array, with a row on each line.
func UsageAsJSON(w io.Writer, _ adminapi.UsageHeading) UsageWriter {
	j := &usageArray{out: bufio.NewWriter(w), separator: "\n  "}
	_, _ = j.out.WriteString("[") // a Writer keeps its first error
	return j
}

type usageArray struct {
	out       *bufio.Writer
	separator string
}

func (j *usageArray) Add(u fusebox.KeyUsage) error {
	row, _ := json.Marshal(u) // only strings and a number
	_, _ = j.out.WriteString(j.separator)
	j.separator = ",\n  "
	_, err := j.out.Write(harmlessJSON(row))
	return err
}

func (j *usageArray) Close() error {
	_, _ = j.out.WriteString("\n]\n")
	return j.out.Flush()
}

// UsageAsTable is the [UsageFormat] for a terminal.
func UsageAsTable(w io.Writer, heading adminapi.UsageHeading) UsageWriter {
	return &usageTable{out: w, heading: heading}
}

// tableRows is how many rows are aligned together, under a heading of their own.
const tableRows = 10_000

type usageTable struct {
	out         io.Writer
	heading     adminapi.UsageHeading
	rows        [][]string
	keys, spent int64
}

func (t *usageTable) Add(u fusebox.KeyUsage) error {
	t.rows = append(t.rows, []string{cmp.Or(u.Key, "(no key)"), orNone(u.Tier), number(u.Spent)})
	t.keys++
	t.spent += u.Spent
	if len(t.rows) < tableRows {
		return nil
	}
	return t.flush()
}

func (t *usageTable) flush() error {
	if len(t.rows) == 0 {
		return nil
	}
	var p page
	p.table([]string{"KEY", "TIER", "SPENT"}, t.rows)
	t.rows = t.rows[:0]
	_, err := io.WriteString(t.out, strings.TrimPrefix(p.String(), "\n")+"\n")
	return err
}

func (t *usageTable) Close() error {
	if err := t.flush(); err != nil {
		return err
	}
	var p page
	h := t.heading
	if t.keys == 0 {
		p.line(fmt.Sprintf("Nothing was spent under %s in %s.", h.Name, h.Period))
	} else {
		keys := number(t.keys) + " key" + when(t.keys > 1, "s")
		p.line(fmt.Sprintf("%s spent %s under %s in %s.", keys, number(t.spent), h.Name, h.Period))
	}
	if h.Scope != fusebox.ScopeFleet {
		p.line(ownCounts)
	}
	_, err := io.WriteString(t.out, p.String())
	return err
}
