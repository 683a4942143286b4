package fusesql

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/fusebox/fusebox"
)

// A conn has every optional interface, and does what database/sql would for those that the driver's lacks.
type conn struct {
	driver.Conn
	connector *connector
	tx        *call // while a transaction is open
	broken    bool
}

// Unwrap returns the driver's connection, whose use is not guarded.
func (c *conn) Unwrap() driver.Conn { return c.Conn }

// run takes a statement's first step, as a call of its own or as part of the open
// transaction. Unless that fails, the caller must call end when the statement is over.
func (c *conn) run(ctx context.Context, guard fusebox.Guard, kind work, step func(context.Context) error) (_ *call, end func(error), err error) {
	hiding := func(ctx context.Context) error { return c.hideBadConn(step(ctx), kind) }
	if c.tx == nil {
		call, err := c.connector.start(ctx, guard, kind, hiding)
		if err != nil {
			return nil, nil, err
		}
		return call, call.end, nil
	}
	within, release := c.tx.within(ctx)
	if err := c.tx.use(ctx, func() error { return hiding(within) }); err != nil {
		release()
		return nil, nil, err
	}
	return c.tx, func(error) { release() }, nil
}

var errWriteInDoubt = errors.New("fusesql: the connection broke, and the write may or may not have been made")

// hideBadConn keeps database/sql from repeating a write. Some drivers return
// ErrBadConn, which asks for that, even when the write may have been sent.
func (c *conn) hideBadConn(err error, kind work) error {
	if kind != writing || !errors.Is(err, driver.ErrBadConn) {
		return err
	}
	c.broken = true
	return fmt.Errorf("%w: %s", errWriteInDoubt, err.Error())
}

func (c *conn) guardFor(kind work) fusebox.Guard {
	if kind == writing {
		return c.connector.Writes
	}
	return c.connector.reads
}

func (c *conn) exec(ctx context.Context, kind work, do func(context.Context) (driver.Result, error)) (result driver.Result, err error) {
	if !c.IsValid() {
		return nil, driver.ErrBadConn // nothing has been sent
	}
	_, end, err := c.run(ctx, c.guardFor(kind), kind, func(ctx context.Context) (err error) {
		result, err = do(ctx)
		return err
	})
	if err == nil {
		end(nil)
	}
	return result, err
}

func (c *conn) query(ctx context.Context, kind work, do func(context.Context) (driver.Rows, error)) (_ driver.Rows, err error) {
	if !c.IsValid() {
		return nil, driver.ErrBadConn
	}
	r := &rows{ctx: ctx, conn: c, kind: kind}
	r.call, r.end, err = c.run(ctx, c.guardFor(kind), kind, func(ctx context.Context) (err error) {
		r.Rows, err = do(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// ExecContext prepares a statement that the driver will not run directly. Left
// to database/sql, that would pass the guard a second time.
func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	execer, ok := c.Conn.(driver.ExecerContext)
	if !ok {
		return nil, driver.ErrSkip
	}
	return c.exec(ctx, workOf(query), func(ctx context.Context) (driver.Result, error) {
		if result, err := execer.ExecContext(ctx, query, args); !errors.Is(err, driver.ErrSkip) {
			return result, err
		}
		s, err := prepare(ctx, c.Conn, query)
		if err != nil {
			return nil, err
		}
		defer s.Close()
		return execStmt(ctx, s, args)
	})
}

// QueryContext is like ExecContext.
func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	queryer, ok := c.Conn.(driver.QueryerContext)
	if !ok {
		return nil, driver.ErrSkip
	}
	var prepared driver.Stmt
	result, err := c.query(ctx, workOf(query), func(ctx context.Context) (_ driver.Rows, err error) {
		if result, err := queryer.QueryContext(ctx, query, args); !errors.Is(err, driver.ErrSkip) {
			return result, err
		}
		if prepared == nil {
			s, err := prepare(ctx, c.Conn, query)
			if err != nil {
				return nil, err
			}
			prepared = s
		}
		return queryStmt(ctx, prepared, args)
	})
	if r, ok := result.(*rows); ok {
		r.stmt = prepared
	} else if prepared != nil {
		_ = prepared.Close() // the query's error is the one that matters
	}
	return result, err
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	s := &stmt{conn: c, kind: workOf(query)}
	_, end, err := c.run(ctx, c.connector.reads.Cost(0), preparing, func(ctx context.Context) (err error) {
		s.Stmt, err = prepare(ctx, c.Conn, query)
		return err
	})
	if err != nil {
		return nil, err
	}
	end(c.connector.setupResult())
	if converter, ok := s.Stmt.(columnConverter); ok {
		return convertingStmt{s, converter}, nil
	}
	return s, nil
}

func (c *conn) Ping(ctx context.Context) error {
	pinger, ok := c.Conn.(driver.Pinger)
	if !ok {
		return nil
	}
	_, err := c.exec(ctx, reading, func(ctx context.Context) (driver.Result, error) { return nil, pinger.Ping(ctx) })
	return err
}

// ResetSession gets the guard's timeout, since a driver may ping there.
func (c *conn) ResetSession(ctx context.Context) error {
	resetter, ok := c.Conn.(driver.SessionResetter)
	if !ok {
		return nil
	}
	if timeout := c.connector.reads.Timeout(); timeout > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return resetter.ResetSession(ctx)
}

func (c *conn) IsValid() bool {
	validator, ok := c.Conn.(driver.Validator)
	return !c.broken && (!ok || validator.IsValid())
}

func (c *conn) CheckNamedValue(v *driver.NamedValue) error {
	if checker, ok := c.Conn.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(v)
	}
	return driver.ErrSkip
}
