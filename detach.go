package fusebox

import (
	"context"
	"log/slog"
	"runtime"
	"runtime/debug"
)

// Detach wraps a function that ignores its context, for [Get] and [GetOr]. The
// function runs in a goroutine of its own, and the caller returns when the
// context ends. The guard's bulkhead slot stays taken until the function really
// ends, so a bulkhead bounds how many such goroutines there are.
//
// A panic goes on in the caller. If the caller has left, it is logged to [slog.Default].
func Detach[T any](fn func(context.Context) (T, error)) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) {
		d := &detachedCall[T]{
			returned: make(chan struct{}), callerLeft: make(chan struct{}), ended: make(chan struct{}),
		}
		go d.run(ctx, fn)
		select {
		case <-d.returned:
			if d.panicked != nil {
				panic(d.panicked)
			}
			if d.exited {
				runtime.Goexit()
			}
			return d.result, d.err
		case <-ctx.Done():
			close(d.callerLeft)
			var none T
			return none, &detachedError{ctx.Err(), d.ended}
		}
	}
}

// A detachedCall is one run of a function given to [Detach].
type detachedCall[T any] struct {
	returned   chan struct{} // unbuffered, so that the goroutine knows whether the caller took its result
	callerLeft chan struct{}
	ended      chan struct{}

	result   T
	err      error
	panicked any
	exited   bool // the function did not return
}

func (d *detachedCall[T]) run(ctx context.Context, fn func(context.Context) (T, error)) {
	defer close(d.ended)
	defer func() {
		d.panicked = recover()
		select {
		case d.returned <- struct{}{}:
		case <-d.callerLeft:
			if d.panicked != nil {
				slog.Error("fusebox: a detached call panicked", "panic", d.panicked, "stack", string(debug.Stack()))
			}
		}
	}()
	d.exited = true
	d.result, d.err = fn(ctx)
	d.exited = false
}

// A detachedError tells the guard that the function is still running.
type detachedError struct {
	error
	ended <-chan struct{}
}

func (d *detachedError) Unwrap() error { return d.error }
