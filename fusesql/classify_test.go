package fusesql_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusesql"
	"github.com/fusebox/fusebox/rules"
)

func TestOnlyAnUnwellDatabaseOrConnectionIsAFailure(t *testing.T) {
	for want, errs := range map[fusebox.Outcomes][]error{
		{Success: 1}: {
			&pgconn.PgError{Code: "22003"},
			errors.New("Error 1406 (22001): Data too long for column 'conn closed' at row 1"),
			errors.New("Error 1366 (HY000): Incorrect integer value"),
			errors.New("Error 1153 (08S01): Got a packet bigger than 'max_allowed_packet' bytes"),
			errors.New("SQL logic error: malformed JSON (1)"),
			errors.New("UNIQUE constraint failed: t.n"),
		},
		{Neutral: 1}: {
			errors.New(`unable to encode "database is locked" into binary format for int4`),
			errors.New("converting NULL to string is unsupported"),
			&net.ParseError{Type: "IP address", Text: "nonsense"},
			&pgconn.PgError{Code: "XX000", Message: "parse error - invalid geometry"},
		},
		{Failure: 1}: {
			&pgconn.PgError{Code: "57P01"},
			&pgconn.PgError{Code: "XX001"},
			&net.OpError{Op: "read", Err: syscall.ECONNRESET},
			io.ErrUnexpectedEOF,
			context.DeadlineExceeded,
			errors.New("invalid connection"),
			errors.New("Error 1290 (HY000): The server is running with the --read-only option"),
			errors.New("Error 1040: Too many connections"),
			errors.New("disk I/O error (266)"),
		},
	} {
		for _, err := range errs {
			box := get(fusebox.New(get(rules.Parse([]byte("guards: {db: {}}"))), nil))
			box.Guard("db").Do(t.Context(), func(context.Context) error {
				return fusesql.Classify(fmt.Errorf("loading the order: %w", err))
			})
			if got := box.Status().Guards[0].Outcomes; got != want {
				t.Errorf("%v: got %+v, want %+v", err, got, want)
			}
			box.Close()
		}
	}
}
