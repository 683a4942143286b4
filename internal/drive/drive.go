// Package drive takes an adapter's call through its attempts. An adapter knows how to send a request and what the
// response means. When to retry or hedge, and what a panic or a timeout does to the permit, is the same for all.
package drive

import (
	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/hedge"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

// ErrPanicked ends the permit of a call that panicked, or ended its goroutine.
var ErrPanicked = stats.ErrPanicked

// A Race runs an attempt and, if that is slow, a hedge beside it.
type Race[T any] = hedge.Race[fusebox.Permit, T]

// A Verdict says what becomes of an attempt's permit.
type Verdict struct {
	keep, retry bool
	outcome     error
}

// Keep leaves the permit to the adapter, which must end it: the call goes on in a body, a stream or rows.
func Keep() Verdict { return Verdict{keep: true} }

// End ends the call with the attempt's outcome.
func End(outcome error) Verdict { return Verdict{outcome: outcome} }

// Retry asks for another attempt. If the guard allows none, it is [End].
func Retry(outcome error) Verdict { return Verdict{retry: true, outcome: outcome} }

// Attempts makes the attempts of the call that permit admits.
//
// Try makes one, and returns its result with the permit that this belongs to, which is another if a hedge won.
// Judge then gives the verdict. They are apart so that a panic in either ends the permit that is held at the time.
func Attempts[T any](
	permit fusebox.Permit,
	try func(fusebox.Permit) (fusebox.Permit, T),
	judge func(fusebox.Permit, T) Verdict,
) {
	kept := false
	defer func() {
		if !kept {
			permit.Done(ErrPanicked) // does nothing to a permit that has ended
		}
	}()
	for again := true; again; {
		var result T
		permit, result = try(permit)
		switch verdict := judge(permit, result); {
		case verdict.keep:
			kept = true
			return
		case verdict.retry:
			permit, again = permit.Retry(verdict.outcome)
		default:
			permit.Done(verdict.outcome)
			return
		}
	}
}
