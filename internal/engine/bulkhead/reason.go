package bulkhead

import (
	"fmt"
	"time"
)

// A State is what an automatic limit is doing.
type State string

// The states.
const (
	Open     State = "unlimited" // there is no limit; to users, "open" is a breaker that rejects
	Testing  State = "testing"   // calls may wait, but none is rejected
	Limiting State = "limiting"  // a limit has been shown to help, so the calls over it are shed
)

// A cause is why an automatic limit changed its state.
type cause uint8

const (
	noCause cause = iota

	// For a test.
	latencyRose
	surging
	slowKey
	timingOut
	expired
	cutsDidNotHelp
	rejecting
	silent

	// For a limit.
	holdHelped
	limitEndedRejections
	hung

	// For no limit.
	holdDidNotHelp
	demandFell
	limitLeftRejections
	responded
)

// A reason is a cause with its figures. It is put into words only when someone asks.
type reason struct {
	cause    cause
	from, to float64 // latencies, or a share
	calls    float64
}

func (r reason) String() string {
	from, to := latencies(r.from, r.to)
	switch r.cause {
	case noCause:
	case latencyRose, surging:
		return fmt.Sprintf("latency rose from %s to %s as the calls in flight grew to %.0f", from, to, r.calls)
	case slowKey:
		return fmt.Sprintf("latency rose from %s to %s beside a key whose calls are slow", from, to)
	case timingOut:
		return fmt.Sprintf("calls are timing out, with %.0f in flight", r.calls)
	case expired:
		return fmt.Sprintf("the limit has not been seen to help lately, with latency at %s", to)
	case cutsDidNotHelp:
		return fmt.Sprintf("a lower limit does not bring latency down from %s", to)
	case rejecting:
		return fmt.Sprintf("the dependency rejects %.0f%% of calls as too busy", 100*r.from)
	case silent:
		return fmt.Sprintf("%.0f calls in a row got no response", r.calls)
	case holdHelped:
		return fmt.Sprintf("latency fell from %s to %s when calls were held at %.0f", from, to, r.calls)
	case limitEndedRejections:
		return fmt.Sprintf("the dependency rejected %.0f%% of calls until they were held at %.0f", 100*r.from, r.calls)
	case hung:
		return fmt.Sprintf("%.0f calls in a row got no response, nor did the probes since", r.calls)
	case holdDidNotHelp:
		return fmt.Sprintf("holding calls did not bring latency down from %s", to)
	case demandFell:
		return "calls have stopped reaching the limit"
	case limitLeftRejections:
		return "the dependency's rejections do not call for a limit"
	case responded:
		return "the dependency responds again"
	}
	return ""
}

// latencies formats two latencies in the unit that suits the larger. Only the second has the unit.
func latencies(from, to float64) (first, second string) {
	unit, name := float64(time.Millisecond), " ms"
	if max(from, to) >= float64(10*time.Second) {
		unit, name = float64(time.Second), " s"
	}
	format := func(latency float64) string {
		n := max(latency-float64(resolution), 0) / unit
		if n >= 10 {
			return fmt.Sprintf("%.0f", n)
		}
		return fmt.Sprintf("%.2g", n)
	}
	return format(from), format(to) + name
}
