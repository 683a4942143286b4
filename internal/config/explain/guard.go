package explain

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/units"
)

// Guard says what a guard does, in the order in which a call meets it.
func Guard(p fusebox.Policy) []string {
	var s sentences
	if p.WaitingRoom != nil {
		s.waitingRoom(*p.WaitingRoom, p.Bulkhead != nil)
	}
	if p.Switch != "" {
		s.addf("Refuses calls while the switch %s is off.", p.Switch)
	}
	if p.Breaker != nil {
		s.breaker(*p.Breaker)
	}
	if len(p.Limits) == 1 {
		s.addf("Charges the limit %s.", p.Limits[0])
	} else if len(p.Limits) > 1 {
		s.addf("Charges the limits %s, all or nothing.", join(p.Limits, "and"))
	}
	if p.Bulkhead != nil {
		s.bulkhead(*p.Bulkhead, p.WaitingRoom != nil)
	}
	if p.Timeout > 0 {
		s.addf("Gives each attempt %s.", formatDuration(p.Timeout))
	}
	if p.StreamIdle > 0 {
		s.addf("Ends a stream that is silent for %s, also before its first event.", formatDuration(p.StreamIdle))
	}
	if p.Retry != nil {
		s.retry(*p.Retry)
	}
	if h := p.Hedge; h != nil {
		after := "the recent 95th percentile of latency"
		if h.After > 0 {
			after = formatDuration(h.After)
		}
		s.addf("Hedges a call that is safe to repeat and still out after %s, for at most %s of calls.", after, percent(h.Budget))
	}
	if p.ObeyRetryAfter > 0 {
		s.addf("One call's Retry-After holds back the others too, for at most %s.", formatDuration(p.ObeyRetryAfter))
	}
	s.baggage(p)
	if len(s) == 0 {
		s.addf("Lets every call through, and only counts them.")
	}
	return s
}

func (s *sentences) breaker(b fusebox.Breaker) {
	window := "the last " + formatDuration(b.Window)
	if b.WindowCalls > 0 {
		window = "the last " + units.FormatCount(b.WindowCalls, "call")
	}
	lowTraffic := b.MinCalls == 0
	b.MinCalls = cmp.Or(b.MinCalls, breaker.DefaultMinCalls)
	var ratios, causes []string
	if b.FailureRatio > 0 {
		ratios = append(ratios, percent(b.FailureRatio)+" fail")
	}
	if b.SlowAfter > 0 {
		ratios = append(ratios, percent(b.SlowRatio)+" succeed but take over "+formatDuration(b.SlowAfter))
	}
	if len(ratios) > 0 {
		among := fmt.Sprintf("of at least %s in %s", units.FormatCount(b.MinCalls, "call"), window)
		if b.WindowCalls > 0 {
			among = fmt.Sprintf("of %s (%s at least)", window, units.FormatNumber(b.MinCalls))
		}
		causes = append(causes, "when, "+among+", "+join(ratios, "or"))
	}
	if b.Failures > 0 {
		causes = append(causes, "at "+units.FormatCount(b.Failures, "failure")+" in "+window)
	}
	if b.Consecutive > 0 {
		causes = append(causes, "at "+units.FormatCount(b.Consecutive, "failure")+" in a row")
	}
	if lowTraffic {
		const format = "when %d or more calls in a row have failed over at least %s"
		causes = append(causes, fmt.Sprintf(format, breaker.LowTrafficStreak, formatDuration(b.Window)))
	}
	s.addf("The breaker opens %s.", strings.Join(causes, "; or "))

	growth := ""
	if b.MaxOpenFor > b.OpenFor {
		growth = " (doubling after each failed trial, up to " + formatDuration(b.MaxOpenFor) + ")"
	}
	s.addf("It then refuses calls for %s%s, and closes after %s of at most %s.",
		formatDuration(b.OpenFor), growth, units.FormatCount(b.Trials, "good trial"), formatDuration(b.TrialTimeout))
	if b.RampUp > 0 {
		s.addf("Once closed, it admits a tenth of calls, and all of them after %s; higher priorities go first.", formatDuration(b.RampUp))
	}
	if b.By != "" {
		s.addf("Each value of %s has a breaker of its own, up to %s of them.", b.By, units.FormatNumber(b.MaxKeys))
	}
	s.showKeys(b.ShowKeys)
	if b.DryRun {
		s.addf("Dry run: the breaker only reports this, and lets every call through.")
	}
}

func (s *sentences) retry(r fusebox.Retry) {
	within := ""
	if r.Within > 0 {
		within = " within " + formatDuration(r.Within)
	}
	if r.Attempts == 1 {
		s.addf("Makes one attempt%s.", within)
		return
	}
	pause := "with no pause"
	if backoff := orZero(r.Backoff); backoff > 0 && (r.Attempts == 2 || backoff >= r.MaxBackoff) {
		pause = "pausing up to " + formatDuration(min(backoff, r.MaxBackoff))
	} else if backoff > 0 {
		pause = "pausing up to " + formatDuration(backoff) + ", then twice that each time, at most " + formatDuration(r.MaxBackoff)
	}
	budget := "Retries have no budget."
	if r.Budget != fusebox.NoBudget {
		budget = "Retries add at most " + percent(r.Budget) + " to the calls, beyond the first few."
	}
	s.addf("Makes up to %s%s at a call that is safe to repeat, %s. %s", units.FormatCount(r.Attempts, "attempt"), within, pause, budget)
}
