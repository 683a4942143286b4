// Package pgxpool_test runs the manual's recipe for pgxpool against PostgreSQL.
package pgxpool_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusesql"
	"github.com/fusebox/fusebox/internal/testkit/pgtest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func countOf(ctx context.Context, guard fusebox.Guard, pool *pgxpool.Pool, item string) (int, error) {
	count, err := fusebox.Get(ctx, guard.Idempotent(), func(ctx context.Context) (n int, err error) {
		err = pool.QueryRow(ctx, "SELECT count FROM stock WHERE item = $1", item).Scan(&n)
		return n, fusesql.Classify(err)
	})
	return count, err
}

func sell(ctx context.Context, guard fusebox.Guard, pool *pgxpool.Pool, item string) error {
	takeOne := func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "UPDATE stock SET count = count - 1 WHERE item = $1", item)
		return err
	}
	err := guard.Do(ctx, func(ctx context.Context) error {
		return fusesql.Classify(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return takeOne(ctx, tx) }))
	})
	return err
}

func TestOnlyAnUnwellDatabaseOpensTheBreaker(t *testing.T) {
	ctx, server := t.Context(), pgtest.Start(t)
	pool, err := pgxpool.New(ctx, server.URL)
	webtest.Must(t, err)
	defer pool.Close()
	_, err = pool.Exec(ctx, "CREATE TABLE stock (item text, count int CHECK (count >= 0)); "+
		"INSERT INTO stock VALUES ('lamp', 1)")
	webtest.Must(t, err)
	box := webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{
		"db":    {Breaker: &fusebox.Breaker{Consecutive: 2, OpenFor: 200 * time.Millisecond}},
		"quick": {Timeout: 50 * time.Millisecond},
	}})
	db := box.Guard("db")

	webtest.Must(t, sell(ctx, db, pool, "lamp"))
	for range 3 {
		if _, err := countOf(ctx, db, pool, "sofa"); !errors.Is(err, pgx.ErrNoRows) {
			t.Errorf("no such item: %v", err)
		}
		if refused, ok := errors.AsType[*pgconn.PgError](sell(ctx, db, pool, "lamp")); !ok || refused.Code != "23514" {
			t.Errorf("none left: %v", refused)
		}
	}
	webtest.WaitForOutcomes(t, box, "db", fusebox.Outcomes{Success: 7})

	lock, err := pool.Begin(ctx)
	webtest.Must(t, err)
	_, err = lock.Exec(ctx, "LOCK TABLE stock")
	webtest.Must(t, err)
	if _, err := countOf(ctx, box.Guard("quick"), pool, "lamp"); !errors.Is(err, fusebox.ErrTimeout) {
		t.Errorf("behind a lock: %v", err)
	}
	webtest.Must(t, lock.Rollback(ctx))

	server.Stop()
	webtest.Eventually(t, "the breaker opens", func() bool {
		_, err := countOf(ctx, db, pool, "lamp")
		return errors.Is(err, fusebox.ErrOpen)
	})
	server.Restart()
	webtest.Eventually(t, "it recovers", func() bool {
		count, err := countOf(ctx, db, pool, "lamp")
		return count == 0 && err == nil && db.State() == fusebox.Closed
	})
	webtest.Eventually(t, "every connection is back", func() bool { return pool.Stat().AcquiredConns() == 0 })
}
