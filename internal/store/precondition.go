package store

import "context"

type preconditionKey struct{}

// WithPrecondition makes a Put or a Delete conditional. The store first tells its Host of the
// latest overrides, and calls check. If check fails, the store returns its error. Otherwise it
// makes the change before any other process can make one.
func WithPrecondition(ctx context.Context, check func() error) context.Context {
	return context.WithValue(ctx, preconditionKey{}, check)
}

// Precondition returns the check that [WithPrecondition] was given, or nil.
func Precondition(ctx context.Context) func() error {
	check, _ := ctx.Value(preconditionKey{}).(func() error)
	return check
}
