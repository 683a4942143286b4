package breaker

import (
	"fmt"
	"time"

	"github.com/fusebox/fusebox/internal/units"
)

// A Cause is why a breaker moved. Those that compare a figure with a threshold
// are named by the threshold's key in the rules file.
type Cause string

// The causes.
const (
	FailureRatio Cause = "failure_ratio"
	SlowRatio    Cause = "slow_ratio"
	Failures     Cause = "failures"
	Consecutive  Cause = "consecutive"
	TrialsPassed Cause = "trials"
	TrialFailed  Cause = "trial failed"
	TrialSlow    Cause = "trial slow"
	TrialOverdue Cause = "trial overdue"
	Waited       Cause = "waited"
	Probed       Cause = "probed"
	ProbesPassed Cause = "probes passed"
	WasReset     Cause = "reset"
	DrillEnded   Cause = "drill ended"

	LowTraffic    Cause = "failures in a row"
	OthersFail    Cause = "other calls failed"
	OthersSucceed Cause = "other calls succeeded"
)

func (c Cause) isStreak() bool { return c == Consecutive || c == LowTraffic || c == OthersFail }

// A Transition is a change of state, with all that led to it.
type Transition struct {
	From, To State
	At       int64
	Cause    Cause
	// Value reached Threshold, if that is not zero.
	Value, Threshold float64
	// Counts are the window's when a closed breaker opened.
	Counts
	Sample  error
	OpenFor time.Duration
	Config  Config
	// Culprit names the calls that the breaker is for, if it is not for all.
	Culprit string
}

// Explain says in plain words why the breaker moved.
func (t Transition) Explain() string {
	if t.To == Open {
		return t.Reason() + "; open for " + units.FormatDuration(t.OpenFor)
	}
	return t.Reason()
}

// Reason is Explain, less how long it stays open.
func (t Transition) Reason() string {
	if t.Culprit != "" && t.From == Closed {
		return t.reason() + ", mostly these, while others succeeded"
	}
	return t.reason()
}

func (t Transition) reason() string {
	switch t.Cause {
	case FailureRatio:
		return fmt.Sprintf("%d of %d calls %s failed %s", t.Failures, t.Calls, t.window(), t.ratio())
	case SlowRatio:
		slowAfter := units.FormatDuration(t.Config.SlowAfter)
		return fmt.Sprintf("%d of %d calls %s took over %s %s", t.Slow, t.Calls, t.window(), slowAfter, t.ratio())
	case Failures:
		return fmt.Sprintf("%d of %d calls %s failed (threshold %.0f)", t.Failures, t.Calls, t.window(), t.Threshold)
	case Consecutive:
		return fmt.Sprintf("%.0f in a row failed (threshold %.0f)", t.Value, t.Threshold)
	case LowTraffic:
		return fmt.Sprintf("%.0f in a row failed, over %s or more", t.Value, units.FormatDuration(t.Config.Window))
	case OthersFail:
		return fmt.Sprintf("%.0f in a row failed, just after it had opened for one client or path", t.Value)
	case OthersSucceed:
		return "a call unlike those that failed succeeded"
	case TrialsPassed:
		if t.Value == 1 {
			return "the trial call succeeded"
		}
		return fmt.Sprintf("%.0f trial calls succeeded", t.Value)
	case TrialFailed:
		return "a trial call failed"
	case TrialSlow:
		return "a trial call took over " + units.FormatDuration(t.Config.SlowAfter)
	case TrialOverdue:
		return "a trial call was still out after " + units.FormatDuration(t.Config.TrialTimeout)
	case Waited:
		return "the wait is over, so a trial call may pass"
	case Probed:
		return "the health probe passed, so a trial call may pass"
	case ProbesPassed:
		return "the health probe kept passing for " + units.FormatDuration(t.Config.OpenFor) + ", and no trial call came"
	case DrillEnded:
		return "the drill during which it opened has ended"
	case WasReset:
		return "reset by an override"
	}
	return ""
}

func (t Transition) window() string {
	if t.Config.WindowCalls > 0 {
		return fmt.Sprintf("in a window of %d", t.Config.WindowCalls)
	}
	return "in the last " + units.FormatDuration(t.Config.Window)
}

func (t Transition) ratio() string {
	return fmt.Sprintf("(%s, threshold %s)", units.FormatRatio(t.Value), units.FormatRatio(t.Threshold))
}
