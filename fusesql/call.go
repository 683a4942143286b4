package fusesql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
)

var errNoStatement = fusebox.Neutral(errors.New("no statement ran"))

// A work is a kind of call, and decides whether that may be repeated.
type work uint8

const (
	connecting work = iota
	preparing
	reading
	beginning // a transaction: nothing has changed yet, but the connection's state is unknown
	writing
)

// A call holds a permit for a statement or a transaction. Its clock is paused except during [call.use].
// Like a driver's connection, it is never used by two goroutines at once.
type call struct {
	permit   fusebox.Permit
	classify func(error) error
	failure  error // of its steps so far; one that counts against the database takes the place of any other
	// cancelled is set once its caller has cancelled a step. Drivers then close
	// the connection, so later errors say nothing.
	cancelled bool
}

// start runs the first step of a call, as often as the guard allows. Unless it fails, the caller must end the call.
func (c *connector) start(
	ctx context.Context, guard fusebox.Guard, kind work, step func(context.Context) error,
) (*call, error) {
	if c.Label != nil {
		for _, name := range guard.Labels() {
			guard = guard.By(name, c.Label(ctx, name))
		}
	}
	permit, err := guard.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	var started *call
	drive.Attempts(permit, func(permit fusebox.Permit) (fusebox.Permit, error) {
		return permit, step(permit.Context())
	}, func(permit fusebox.Permit, stepErr error) drive.Verdict {
		err = drive.OrTimeout(permit.Context(), stepErr)
		c.noteStep(guard, kind, err)
		if err != nil {
			return drive.Retry(c.mark(err, kind))
		}
		permit.Pause()
		started = &call{permit: permit, classify: c.Classify}
		return drive.Keep()
	})
	return started, err
}

// noteStep keeps setupFailed up to date.
func (c *connector) noteStep(guard fusebox.Guard, kind work, err error) {
	switch setup := kind == connecting || kind == preparing; {
	case setup && err != nil && (kind == connecting || showsTrouble(err)):
		c.setupFailed.Store(true)
	case !setup && c.setupFailed.Load() && guard.Name() == c.reads.Name():
		c.setupFailed.Store(false)
	}
}

// setupResult is the result of connecting or preparing, when that went well. It is usually neutral, since statements
// may still hang. But a breaker that those steps opened must close again, also if only writes follow,
// through another guard.
func (c *connector) setupResult() error {
	if c.setupFailed.Load() {
		return nil
	}
	return errNoStatement
}

func (c *connector) mark(err error, kind work) error {
	switch {
	case kind == connecting:
		return fusebox.Unsent(c.Classify(connectError{err}))
	case kind != writing && errors.Is(err, driver.ErrBadConn):
		return fusebox.Permanent(fusebox.Neutral(err)) // database/sql tries another connection
	case (kind == reading || kind == preparing) && !errors.Is(err, fusebox.ErrTimeout):
		// A timeout is not retried, since drivers close the connection then.
		return c.Classify(err)
	}
	return fusebox.Permanent(c.Classify(err))
}

// use runs a later step of the call on its clock. In a transaction, ctx is the statement's own.
func (c *call) use(ctx context.Context, step func() error) error {
	c.permit.Resume()
	defer c.permit.Pause()
	err := drive.OrTimeout(c.permit.Context(), step())
	switch {
	case err == nil || c.cancelled:
	case errors.Is(ctx.Err(), context.Canceled) && !errors.Is(err, fusebox.ErrTimeout):
		c.cancelled = true
		c.failure = cmp.Or(c.failure, fusebox.Neutral(err))
	case c.failure == nil || showsTrouble(err):
		c.failure = c.classify(err)
	}
	return err
}

// end frees the permit. If no step has failed, the call's result is err.
func (c *call) end(err error) {
	if c.failure != nil {
		err = c.failure
	}
	c.permit.Done(err)
}

// within returns a context for one statement of a transaction, which also ends with the transaction's.
func (c *call) within(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.permit.Context(), cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
