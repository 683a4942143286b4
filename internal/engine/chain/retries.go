package chain

import (
	"context"
	"sync/atomic"
)

// RetryKey has a value in the context of a retry that is made in this process.
type RetryKey struct{}

// IsRetry reports whether r is part of a retry that a service further up is making.
func (r *Request) IsRetry() bool { return r != nil && r.isRetry }

// A Tally is a context that counts the calls made in it which have had their retries, and have not succeeded.
// Each request is one, and so is an attempt that may be retried.
type Tally struct {
	context.Context //nolint:containedctx // it is a context

	retried atomic.Int32
}

type tallyKey struct{}

// Value implements [context.Context].
func (t *Tally) Value(key any) any {
	if key == (tallyKey{}) {
		return t
	}
	return t.Context.Value(key)
}

// Any reports whether there is such a call.
func (t *Tally) Any() bool { return t.retried.Load() > 0 }

// NoteRetried records that a call made with ctx has failed, and gets its retries here or had them further down.
func NoteRetried(ctx context.Context) { count(ctx, 1) }

// NoteRecovered takes back a [NoteRetried], for a call that succeeded in the end.
func NoteRecovered(ctx context.Context) { count(ctx, -1) }

func count(ctx context.Context, change int32) {
	t, found := ctx.Value(tallyKey{}).(*Tally)
	for ; found; t, found = t.Context.Value(tallyKey{}).(*Tally) {
		t.retried.Add(change)
	}
}

// Retried reports whether one of the request's calls has had its retries, and has not succeeded.
func (r *Request) Retried() bool { return r != nil && r.Any() }
