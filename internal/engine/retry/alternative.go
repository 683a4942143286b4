package retry

import "context"

type alternativeKey struct{}

// WithAlternative marks a call that has somewhere else to go, and so should not wait out a Retry-After.
func WithAlternative(ctx context.Context) context.Context {
	return context.WithValue(ctx, alternativeKey{}, true)
}

// HasAlternative reports whether ctx came from [WithAlternative].
func HasAlternative(ctx context.Context) bool { return ctx.Value(alternativeKey{}) != nil }
