package sql_test

import (
	"bytes"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
	"modernc.org/sqlite"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusesql"
	"github.com/fusebox/fusebox/internal/testkit/pgtest"
	"github.com/fusebox/fusebox/rules"
)

// A database is behind a breaker that two failures in a row open.
type database struct {
	*sql.DB
	box    *fusebox.Box
	opened chan struct{}
}

func open(t *testing.T, connector driver.Connector, timeout string) database {
	t.Helper()
	r, err := rules.Parse([]byte("guards: {db: {timeout: " + timeout + ", breaker: {consecutive: 2, open_for: 1h}}}"))
	must(t, err)
	db := database{opened: make(chan struct{})}
	db.box, err = fusebox.New(r, &fusebox.Options{Logger: slog.New(slog.DiscardHandler), OnEvent: func(e fusebox.Event) {
		if e.Kind == fusebox.KindBreaker && e.To == fusebox.Open {
			close(db.opened)
		}
	}})
	must(t, err)
	t.Cleanup(func() { db.box.Close() })
	db.DB = sql.OpenDB(fusesql.Connector(connector, db.box.Guard("db"), nil))
	return db
}

// A statement is one that a user's input, or a slip in the program, makes fail.
type statement struct {
	query string
	arg   any
}

// badStatements fail on every database. They are written with ? for the argument.
var badStatements = []statement{
	{"SELECT name FROM users WHERE id = ?", 2}, // NULL, scanned into a string
	{"SELECT name FROM users WHERE id = ?", 404},
	{"SELECT name FROM users WHERE id = ?", 3_000_000_000},
	{"SELECT name FROM users WHERE id = ?", struct{}{}},
	{"SELECT name FROM users WHERE id = ?", "conn closed"},
	{"SELECT name FROM users WHERE id = ? AND", 1},
	{"SELECT missing FROM users WHERE id = ?", 1},
	{"INSERT INTO users (id) VALUES (?) RETURNING id", 1},
	{"INSERT INTO users (id, name) VALUES (3, ?) RETURNING id", "far too long a name"},
}

func testBadInput(t *testing.T, db database, placeholder string, more ...statement) {
	t.Helper()
	for _, setup := range []string{
		"DROP TABLE IF EXISTS users",
		"CREATE TABLE users (id integer PRIMARY KEY, name varchar(5) CHECK (length(name) <= 5))",
		"INSERT INTO users VALUES (1, 'ann'), (2, NULL)",
	} {
		_, err := db.Exec(setup)
		must(t, err)
	}
	for _, s := range append(more, badStatements...) {
		query := strings.Replace(s.query, "?", placeholder, 1)
		for _, inTransaction := range []bool{false, false, true, true} {
			err := scanOne(t, db, inTransaction, query, s.arg)
			if n := db.box.Status().Guards[0].Outcomes; err == nil || n.Failure+n.Timeout+n.Open > 0 {
				t.Fatalf("%s with %v gave %v, and the guard counts %+v", query, s.arg, err, n)
			}
		}
	}
	must(t, scanOne(t, db, false, "SELECT name FROM users WHERE id = "+placeholder, 1))
}

func scanOne(t *testing.T, db database, inTransaction bool, query string, args ...any) error {
	t.Helper()
	if !inTransaction {
		return db.QueryRow(query, args...).Scan(new(string))
	}
	tx, err := db.Begin()
	must(t, err)
	defer tx.Rollback()
	return tx.QueryRow(query, args...).Scan(new(string))
}

func testOutage(t *testing.T, db database) {
	t.Helper()
	defer db.Close()
	var errs []error
	for range 3 {
		errs = append(errs, scanOne(t, db, false, "SELECT name FROM users WHERE id = 1"))
	}
	if !errors.Is(errs[2], fusebox.ErrOpen) {
		t.Fatalf("the breaker is not open after %q", errs)
	}
}

// testFreeze leaves calls hanging, since not every driver returns when its context ends.
func testFreeze(t *testing.T, connect func(address string) driver.Connector, server string) {
	t.Helper()
	relay := newRelay(t, server)
	db := open(t, connect(relay.address), "1s")
	var conns [2]*sql.Conn
	for i := range conns {
		var err error
		conns[i], err = db.Conn(t.Context())
		must(t, err)
	}
	relay.frozen.Store(true)
	for _, conn := range conns {
		go func() {
			defer conn.Close()
			conn.ExecContext(context.Background(), "SELECT 1")
		}()
	}
	select {
	case <-db.opened:
	case <-time.After(30 * time.Second):
		t.Fatal("the breaker is still closed")
	}
}

func TestOnPostgreSQL(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	direct, err := url.Parse(server.URL)
	must(t, err)
	at := func(address string) string { return strings.Replace(server.URL, direct.Host, address, 1) }
	drivers := map[string]func(address string) driver.Connector{
		"pgx": func(address string) driver.Connector {
			config, err := pgx.ParseConfig(at(address))
			must(t, err)
			return stdlib.GetConnector(*config)
		},
		"pq": func(address string) driver.Connector {
			connector, err := pq.NewConnector(at(address))
			must(t, err)
			return connector
		},
	}
	var inUse []database
	for name, connect := range drivers {
		db := open(t, connect(direct.Host), "1m")
		inUse = append(inUse, db)
		t.Run(name, func(t *testing.T) {
			testBadInput(t, db, "$1",
				statement{"SELECT name FROM users WHERE name = ?", "a\x00b"},
				statement{"SELECT name FROM users WHERE name = ?", "\xff"},
				statement{"SELECT ?::jsonb", "{"},
				statement{"SELECT ?::inet", "nonsense"},
				statement{"SELECT ?::uuid", "nonsense"})
			testFreeze(t, connect, direct.Host)
		})
	}
	server.Stop()
	for _, db := range inUse {
		testOutage(t, db)
	}
}

func TestOnMariaDB(t *testing.T) {
	t.Parallel()
	address, stop := startMariaDB(t)
	connect := func(address string) driver.Connector {
		config, err := mysql.ParseDSN("app@tcp(" + address + ")/app")
		must(t, err)
		config.Logger = &mysql.NopLogger{}
		connector, err := mysql.NewConnector(config)
		must(t, err)
		return connector
	}
	db := open(t, connect(address), "1m")
	testBadInput(t, db, "?",
		statement{"INSERT INTO users (id) VALUES (?) RETURNING id", "nonsense"},
		statement{"INSERT INTO users (id) VALUES (?) RETURNING id", 3_000_000_000},
		statement{"INSERT INTO users (id, name) VALUES (3, ?) RETURNING id", "\xff"})
	testFreeze(t, connect, address)
	stop()
	testOutage(t, db)
}

type sqliteFile string

func (f sqliteFile) Connect(context.Context) (driver.Conn, error) { return f.Driver().Open(string(f)) }
func (f sqliteFile) Driver() driver.Driver                        { return new(sqlite.Driver) }

func TestOnSQLite(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "app.db")
	db := open(t, sqliteFile(file), "1m")
	testBadInput(t, db, "?",
		statement{"SELECT json(?)", "{"},
		statement{"INSERT INTO users (id) VALUES (?) RETURNING id", "nonsense"})
	must(t, os.WriteFile(file, bytes.Repeat([]byte("damage"), 2000), 0o600))
	testOutage(t, db)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
