package stats

import "errors"

// ErrPanicked is the error recorded for an attempt whose function did not return.
var ErrPanicked = errors.New("the call panicked or its goroutine exited")
