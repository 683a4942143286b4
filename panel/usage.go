package panel

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"mime"
	"net/http"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
)

// usageTimeout bounds a listing of usage, which may have millions of keys.
const usageTimeout = 10 * time.Minute

// A usageWriter writes rows in one format.
type usageWriter interface {
	Add(fusebox.KeyUsage) error
	Close() error
}

var errEnoughRows = errors.New("enough rows")

// usage streams its rows. The response begins at the first, since by then the store has been read.
func (p *panel) usage(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	query := r.URL.Query()
	name, format := query.Get("name"), query.Get("format")
	left, failure := count(r, "n", math.MaxInt32, 1, math.MaxInt32)
	if failure != nil {
		return failure
	}
	if format != "" && format != "json" && format != "csv" {
		return adminapi.Problemf(adminapi.BadInput, "format: write json or csv")
	}
	limit, failure := p.limitNamed(name)
	if failure != nil {
		return failure
	}
	limiter := p.box.Limiter(name)
	period, err := limiter.Period(query.Get("period"))
	if err != nil {
		return changeError(err)
	}
	ctx, cancel := context.WithTimeout(r.Context(), usageTimeout)
	defer cancel()
	control, deadline := http.NewResponseController(w), time.Now().Add(usageTimeout)
	_ = control.SetReadDeadline(deadline) // as in ServeHTTP
	_ = control.SetWriteDeadline(deadline)

	var rows usageWriter
	begin := func() {
		if rows == nil {
			rows = beginUsage(w, format, adminapi.UsageHeading{Name: name, Period: period, Scope: limit.Scope})
		}
	}
	err = limiter.Usage(ctx, period, func(u fusebox.KeyUsage) error {
		if left == 0 {
			return errEnoughRows
		}
		left--
		begin()
		return rows.Add(u)
	})
	switch {
	case err == nil || errors.Is(err, errEnoughRows):
		begin()
		_ = rows.Close() // it fails only if the client has gone
	case rows == nil:
		return adminapi.Problemf(adminapi.StoreUnavailable, "usage cannot be read: %v", err)
	default:
		panic(http.ErrAbortHandler) // so that half a list cannot pass for the whole
	}
	return nil
}

func beginUsage(w http.ResponseWriter, format string, heading adminapi.UsageHeading) usageWriter {
	if format == "csv" {
		file := map[string]string{"filename": heading.Name + "-" + heading.Period + ".csv"}
		w.Header().Set("Content-Type", "text/csv; charset=utf-8")
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", file))
		return adminapi.NewUsageCSV(w)
	}
	w.Header().Set("Content-Type", "application/json")
	return newUsageJSON(w, heading)
}

type usageJSON struct {
	out       *bufio.Writer
	separator string
}

func newUsageJSON(w io.Writer, heading adminapi.UsageHeading) *usageJSON {
	j := &usageJSON{out: bufio.NewWriter(w)}
	fields, _ := json.Marshal(heading) // only strings
	_, _ = j.out.Write(bytes.TrimSuffix(fields, []byte("}")))
	_, _ = j.out.WriteString(`,"keys":[`)
	return j
}

func (j *usageJSON) Add(u fusebox.KeyUsage) error {
	row, _ := json.Marshal(u) // only strings and a number
	_, _ = j.out.WriteString(j.separator)
	j.separator = ",\n"
	_, err := j.out.Write(row) // a Writer keeps its first error
	return err
}

func (j *usageJSON) Close() error {
	_, _ = j.out.WriteString("]}\n")
	return j.out.Flush()
}
