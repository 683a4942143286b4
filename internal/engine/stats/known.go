package stats

// A KnownError is an error whose outcome an adapter knows better than the attempt's context can tell.
type KnownError struct {
	Outcome Outcome
	Err     error
}

func (e *KnownError) Error() string { return e.Err.Error() }
func (e *KnownError) Unwrap() error { return e.Err }
