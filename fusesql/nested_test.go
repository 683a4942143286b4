package fusesql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusesql"
)

var errUnreachable = errors.New("the database is unreachable")

// unreachable counts the attempts to connect to it.
type unreachable struct {
	driver.Connector
	dials int
}

func (u *unreachable) Connect(context.Context) (driver.Conn, error) {
	u.dials++
	return nil, errUnreachable
}

func TestAGuardAroundItsConnectorDoesNotMultiplyRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		guard := get(fusebox.NewGuard("db", fusebox.Policy{Retry: &fusebox.Retry{Attempts: 3}}, nil)).Idempotent()
		server := new(unreachable)
		db := sql.OpenDB(fusesql.Connector(server, guard, nil))
		defer db.Close()
		matches(t, guard.Do(t.Context(), db.PingContext), errUnreachable)
		equal(t, server.dials, 3)
	})
}
