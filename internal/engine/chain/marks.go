package chain

import "errors"

// What an error can say of the services further down.
var (
	ErrRetried = errors.New("retried further down")
	ErrShed    = errors.New("shed further down")
)

// Mark makes err match mark, and keeps its text.
func Mark(err, mark error) error { return markedError{err, mark} }

type markedError struct {
	error
	mark error
}

func (e markedError) Unwrap() error        { return e.error }
func (e markedError) Is(target error) bool { return target == e.mark }
