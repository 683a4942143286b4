package importer

import (
	"cmp"
	"math"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/problem"
)

// What opens a breaker: Java's grade and Go's strategy.
const (
	slowRatio = iota
	errorRatio
	errorCount
)

const (
	// leastRatio is the step that turns "above a ratio" into "at a ratio or above".
	leastRatio = 0.0001
	// outOfReach stands for a count that a rule must have and the original did not.
	outOfReach = 1_000_000
)

// javaBreaker converts a DegradeRule, which opens above its threshold.
func (r *resource) javaBreaker(o object) problem.Path {
	if !o.has("count") || !o.has("timeWindow") {
		r.failf(o.at, "a degrade rule needs count and timeWindow")
	}
	o.text("limitApp") // Sentinel's breakers ignore it
	b := fusebox.Breaker{Window: o.millis("statIntervalMs", 1000, 1), MinCalls: int(o.whole("minRequestAmount", 5, 1, maxNumber)), OpenFor: o.seconds("timeWindow", 1, 1)}
	above := func(key, from string, ratio float64) fusebox.Ratio {
		if ratio < 1 {
			r.notef(o.lineOf(from), r.path("breaker", key), "Sentinel opens above %s, and a breaker opens at its ratio.", spellPercent(ratio))
		}
		return min(percent(100*(ratio+leastRatio)), 1)
	}
	switch slow := o.number("slowRatioThreshold", 1, 0, 1); o.whole("grade", slowRatio, slowRatio, errorCount) {
	case slowRatio:
		b.SlowAfter = time.Duration(max(math.Round(o.number("count", 0, 0, maxNumber)), 1)) * time.Millisecond
		b.SlowRatio = above("slow_ratio", "slowRatioThreshold", slow)
	case errorRatio:
		if b.FailureRatio = above("failure_ratio", "count", o.number("count", 0, 0, 1)); b.FailureRatio == 1 {
			r.notef(o.lineOf("count"), r.path("breaker", "failure_ratio"), "This opens when all calls fail. Older releases of Sentinel never open at an error ratio of 1.")
		}
	case errorCount:
		b.Failures = int(o.number("count", 0, 0, maxNumber)) + 1
	}
	return r.addBreaker(o, b)
}

// goBreaker converts a circuitbreaker.Rule, which opens at its threshold.
func (r *resource) goBreaker(o object) problem.Path {
	if !o.has("statIntervalMs") {
		r.failf(o.at, "a circuit breaker rule needs statIntervalMs")
	}
	b := fusebox.Breaker{
		Window: o.millis("statIntervalMs", 1000, 1), MinCalls: int(max(o.whole("minRequestAmount", 0, 0, maxNumber), 1)),
		OpenFor: o.millis("retryTimeoutMs", 1, 1), Trials: int(o.whole("probeNum", 0, 0, maxNumber)),
	}
	o.text("statSlidingWindowBucketCount") // covered by the note on windows
	ratio := func() fusebox.Ratio { return max(percent(100*o.number("threshold", 0, 0, 1)), leastRatio) }
	switch slow := o.millis("maxAllowedRtMs", 0, 0); o.whole("strategy", slowRatio, slowRatio, errorCount) {
	case slowRatio:
		b.SlowAfter, b.SlowRatio = max(slow, time.Millisecond), ratio()
	case errorRatio:
		b.FailureRatio = ratio()
	case errorCount:
		b.Failures = max(int(o.number("threshold", 0, 0, maxNumber)), 1)
	}
	if b.Failures == 0 && max(b.SlowRatio, b.FailureRatio) == leastRatio {
		r.notef(o.lineOf("threshold"), r.path("breaker"), "A threshold of zero opens on any traffic. Here it takes one bad call.")
	}
	return r.addBreaker(o, b)
}

// addBreaker merges a rule into the guard's one breaker.
func (r *resource) addBreaker(o object, b fusebox.Breaker) problem.Path {
	path := r.path("breaker")
	r.notef(o.at, nil, "A breaker's window slides. Sentinel's starts afresh each statIntervalMs, or moves a bucket at a time.")
	if b.Failures > 0 {
		if b.Failures < b.MinCalls {
			r.notef(o.lineOf("minRequestAmount"), path.To("failures"), "Sentinel also waits for %d calls. Here this many failures are enough.", b.MinCalls)
		}
		b.MinCalls = 0
	}
	first := r.Breaker
	if first == nil {
		r.Breaker, r.breakerFrom = &b, o.at
		return path
	}
	if b.SlowAfter > 0 && first.SlowAfter > 0 || b.FailureRatio > 0 && first.FailureRatio > 0 || b.Failures > 0 && first.Failures > 0 {
		r.notef(o.at, path, "Left out: a second rule of the same kind, on line %d. A guard has one breaker.", o.at.line)
		return path
	}
	first.SlowAfter, first.SlowRatio = cmp.Or(first.SlowAfter, b.SlowAfter), cmp.Or(first.SlowRatio, b.SlowRatio)
	first.FailureRatio, first.Failures = cmp.Or(first.FailureRatio, b.FailureRatio), cmp.Or(first.Failures, b.Failures)
	first.MinCalls = cmp.Or(first.MinCalls, b.MinCalls)
	if b.Window != first.Window || b.OpenFor != first.OpenFor || b.Trials != first.Trials || b.MinCalls != 0 && b.MinCalls != first.MinCalls {
		r.notef(o.at, path, "A guard has one breaker, so the rule on line %d takes the first rule's window, minimum, open time and trials.", o.at.line)
	}
	return path
}

func (r *resource) finishBreaker() {
	if b := r.Breaker; b != nil && b.FailureRatio == 0 && b.Failures == 0 {
		b.Failures = outOfReach
		r.notef(r.breakerFrom, r.path("breaker", "failures"), "Sentinel's slow-call rule ignores errors, so this count is out of reach. Remove it to open on errors too. "+
			"Unlike in Sentinel, a call that fails is never slow, and a trial that fails reopens the breaker.")
	}
}
