package chain

import "errors"

// RetryKey has a value in the context of a retry that is made in this process.
type RetryKey struct{}

// ErrRetried is matched by an error that has had its retries further down.
var ErrRetried = errors.New("retried further down")

// Retried marks err with [ErrRetried], and keeps its text.
func Retried(err error) error { return retriedError{err} }

type retriedError struct{ error }

func (e retriedError) Unwrap() error        { return e.error }
func (e retriedError) Is(target error) bool { return target == ErrRetried }

// IsRetry reports whether r is part of a retry that a service further up is making.
func (r *Request) IsRetry() bool { return r != nil && r.isRetry }

// NoteRetried records that one of the request's calls has failed, and gets its retries here or had them further down.
func (r *Request) NoteRetried() { r.countRetried(1) }

// NoteRecovered takes back a [Request.NoteRetried], for a call that succeeded in the end.
func (r *Request) NoteRecovered() { r.countRetried(-1) }

func (r *Request) countRetried(change int32) {
	for ; r != nil; r = r.outer {
		r.retried.Add(change)
	}
}

// Retried reports whether one of the request's calls has had its retries, and has not succeeded.
func (r *Request) Retried() bool { return r != nil && r.retried.Load() > 0 }
