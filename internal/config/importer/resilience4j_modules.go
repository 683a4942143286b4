package importer

import (
	"cmp"
	"math"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

// longestBackoff bounds a wait that Resilience4j lets grow without end.
const longestBackoff = units.Day

// percent rounds off float error, so that a computed ratio is written as a short percentage.
func percent(n float64) fusebox.Ratio { return fusebox.Ratio(math.Round(n*1e6) / 1e6 / 100) }

// finishModule notes what no module has a rule for.
func finishModule(o object, path problem.Path) {
	o.ignore("registerHealthIndicator", "allowHealthIndicatorToFail", "eventConsumerBufferSize", "subscribeForEvents", "writableStackTraceEnabled")
	o.finish(path)
}

// oldWhole reads a key under the name that Resilience4j 1 also took.
func (g *guard) oldWhole(o object, key string, def int64) int64 {
	if o.has(key) {
		g.notef(o.lineOf(key), g.path(), "%s is read as in Resilience4j 1. Version 2 ignores it.", key)
	}
	return o.whole(key, def, 1, maxNumber)
}

func (g *guard) timeLimiter(o object) {
	if g.Timeout = o.duration("timeoutDuration", time.Second); g.Timeout == 0 {
		g.notef(o.lineOf("timeoutDuration"), g.path(), "Left out: a timeoutDuration of zero, which no call could meet.")
	}
	if !o.flag("cancelRunningFuture", true) {
		g.notef(o.lineOf("cancelRunningFuture"), g.path("timeout"), "cancelRunningFuture is false, but a timeout always cancels the call's context.")
	}
	finishModule(o, g.path("timeout"))
}

func (g *guard) circuitBreaker(o object) {
	ring := g.oldWhole(o, "ringBufferSizeInClosedState", 100)
	size, path := o.whole("slidingWindowSize", ring, 1, maxNumber), g.path("breaker")
	b := &fusebox.Breaker{
		MinCalls:     int(o.whole("minimumNumberOfCalls", ring, 1, maxNumber)),
		FailureRatio: percent(o.number("failureRateThreshold", 50, 0.001, 100)),
		SlowAfter:    o.duration("slowCallDurationThreshold", time.Minute),
		SlowRatio:    percent(o.number("slowCallRateThreshold", 100, 0.001, 100)),
		OpenFor:      cmp.Or(o.duration("waitDurationInOpenState", 0), time.Minute),
		Trials:       int(o.whole("permittedNumberOfCallsInHalfOpenState", g.oldWhole(o, "ringBufferSizeInHalfOpenState", 10), 1, maxNumber)),
		TrialTimeout: o.duration("maxWaitDurationInHalfOpenState", 0),
	}
	g.Breaker = b
	if o.word("slidingWindowType", "COUNT_BASED", "TIME_BASED") == "TIME_BASED" {
		b.Window = time.Duration(size) * time.Second
	} else {
		b.WindowCalls, b.MinCalls = int(size), min(b.MinCalls, int(size)) // Resilience4j clamps it too
	}
	if o.has("slowCallDurationThreshold", "slowCallRateThreshold") {
		g.notef(o.lineOf("slowCallDurationThreshold"), path.To("slow_after"), "A call that fails is not also counted as slow.")
	} else if 0 < g.Timeout && g.Timeout <= b.SlowAfter {
		b.SlowAfter, b.SlowRatio = 0, 0 // the timeout comes first
	}
	if float64(b.Trials)*float64(b.FailureRatio) > 1 {
		g.notef(o.lineOf("permittedNumberOfCallsInHalfOpenState"), path.To("trials"),
			"One failed trial reopens the breaker; Resilience4j waits for all, and applies its thresholds. Fewer trials close it more readily.")
	}
	if b.TrialTimeout > 0 {
		g.notef(o.lineOf("maxWaitDurationInHalfOpenState"), path.To("trial_timeout"), "This bounds each trial, not the whole half-open state.")
	} else if g.Timeout == 0 {
		g.notef(o.at, nil, "In a guard with no timeout, a breaker's trial fails after 30s; Resilience4j waits for ever. See trial_timeout.")
	}
	grows := o.has("waitDurationInOpenState") && o.layerOf("waitDurationInOpenState") == o.layerOf("enableExponentialBackoff")
	b.MaxOpenFor = g.growth(o, b.OpenFor, grows, "exponentialMaxWaitDurationInOpenState", path.To("max_open_for"))
	switch state := o.word("initialState", "CLOSED", "OPEN", "HALF_OPEN", "DISABLED", "METRICS_ONLY", "FORCED_OPEN"); state {
	case "DISABLED", "METRICS_ONLY":
		b.DryRun = true
	case "OPEN", "HALF_OPEN", "FORCED_OPEN":
		g.notef(o.lineOf("initialState"), path, "Left out: initialState (%s). A breaker starts closed; fusebox breaker open holds it open.", state)
	}
	o.leaveOut(path, "Every error is a failure: in code, mark the others Benign.", "recordExceptions", "recordFailurePredicate", "recordResultPredicate")
	o.leaveOut(path, "In code, mark such errors Neutral.", "ignoreExceptions", "ignoreExceptionPredicate")
	o.ignore("automaticTransitionFromOpenToHalfOpenEnabled") // either way, the first call after the wait is a trial
	finishModule(o, path)
}

// growth returns the longest that a wait grows to, or zero if it does not grow. Resilience4j reads
// enableExponentialBackoff only where the wait is set, and grows tells whether it finds it there.
func (g *guard) growth(o object, first time.Duration, grows bool, maxKey string, path problem.Path) time.Duration {
	factor, longest := o.number("exponentialBackoffMultiplier", 1.5, 0, maxNumber), o.duration(maxKey, 0)
	if !o.flag("enableExponentialBackoff", false) || factor == 1 {
		return 0
	}
	if !grows {
		g.notef(o.lineOf("enableExponentialBackoff"), path, "Left out: enableExponentialBackoff. Resilience4j ignores it here, since it is not set together with the wait.")
		return 0
	}
	if factor != 2 {
		g.notef(o.lineOf("exponentialBackoffMultiplier"), path, "The wait doubles each time; in Resilience4j it grew by a factor of %s.", spell(factor))
	}
	if longest == 0 {
		longest = longestBackoff
		g.notef(o.lineOf("enableExponentialBackoff"), path, "The wait had no upper bound, and needs one here.")
	} else if !o.has("exponentialBackoffMultiplier") {
		g.notef(o.lineOf(maxKey), path, "This bound holds. Resilience4j ignores it unless exponentialBackoffMultiplier is set.")
	}
	return max(longest, first)
}

func (g *guard) rateLimiter(o object) {
	rate := fusebox.Rate{N: o.whole("limitForPeriod", 50, 1, maxNumber), Per: o.duration("limitRefreshPeriod", 500*time.Nanosecond)}
	l := fusebox.Limit{Rate: rate, Algorithm: fusebox.FixedWindow}
	tooShort := 0 < rate.Per && rate.Per < time.Microsecond
	if tooShort {
		l.Rate = fusebox.Rate{Unlimited: true}
	}
	if wait := o.duration("timeoutDuration", 5*time.Second); wait > 0 {
		l.MaxWait = &wait
	}
	path := g.addLimit("", o.at, l)
	if tooShort {
		g.notef(o.lineOf("limitRefreshPeriod"), path, "%d calls every %s limits nothing. If limitRefreshPeriod was forgotten, write the rate that was meant.", rate.N, rate.Per)
	} else {
		g.notef(o.at, problem.Path{"limits"}, "Periods follow the UTC clock; in Resilience4j they start when the limiter is created.")
	}
	finishModule(o, path)
}

func (g *guard) retry(o object) {
	wait, path := o.duration("waitDuration", 500*time.Millisecond), g.path("retry")
	grows := o.has("waitDuration") && o.layerOf("waitDuration") >= o.layerOf("enableExponentialBackoff") // unlike a breaker, a retry inherits the flag
	g.Retry = &fusebox.Retry{
		Attempts: int(o.whole("maxAttempts", g.oldWhole(o, "maxRetryAttempts", 3), 1, maxNumber)), Backoff: &wait, Budget: fusebox.NoBudget,
		MaxBackoff: cmp.Or(g.growth(o, wait, grows, "exponentialMaxWaitDuration", path.To("max_backoff")), wait),
	}
	if g.Retry.Attempts == 1 {
		g.Retry = nil
	} else {
		g.notef(o.at, nil, "Only calls marked Idempotent, and idempotent HTTP requests, are retried. Jitter takes up to half off each pause.")
	}
	o.leaveOut(path, "In code, mark the errors that are not to be retried Permanent.", "retryExceptions", "ignoreExceptions", "retryExceptionPredicate")
	o.leaveOut(path, "In code, return an error for such a result.", "resultPredicate")
	o.leaveOut(path, "The jitter is fixed.", "enableRandomizedWait", "randomizedWaitFactor")
	finishModule(o, path)
}

func (g *guard) semaphore(o object) {
	g.limitConcurrency(o.at, o.whole("maxConcurrentCalls", 25, 0, maxNumber))
	if wait := o.duration("maxWaitDuration", 0); wait > 0 && g.Bulkhead != nil {
		g.Bulkhead.MaxWait = &wait
	}
	finishModule(o, g.path("bulkhead"))
}

// limitConcurrency keeps the lowest of the bounds that it is given. A bulkhead has at least one slot, so a limit stands in for none.
func (g *guard) limitConcurrency(from position, calls int64) {
	switch {
	case calls == 0:
		g.addLimit("-closed", from, fusebox.Limit{Rate: fusebox.Rate{Per: time.Second}})
	case g.Bulkhead == nil:
		g.Bulkhead = &fusebox.Bulkhead{Max: fusebox.Capacity(calls)}
	default:
		g.Bulkhead.Max = min(g.Bulkhead.Max, fusebox.Capacity(calls))
	}
}

func (g *guard) threadPool(o object) {
	path := g.path("bulkhead")
	if g.Bulkhead != nil {
		g.notef(o.at, path, "Left out: the thread-pool-bulkhead of this name. A guard has one bulkhead.")
		return
	}
	threads := o.whole("maxThreadPoolSize", 0, 1, maxNumber)
	g.Bulkhead = &fusebox.Bulkhead{Max: cmp.Or(fusebox.Capacity(threads), fusebox.Auto), Queue: new(int(o.whole("queueCapacity", 100, 0, maxNumber)))}
	if core := o.whole("coreThreadPoolSize", 0, 0, maxNumber); threads == 0 {
		g.notef(o.at, path, "The pool had a thread for each processor. auto finds the capacity from latency.")
	} else if core != threads {
		g.notef(o.lineOf("coreThreadPoolSize"), path, "All slots are used before calls queue. The pool grew past coreThreadPoolSize only once its queue was full.")
	}
	finishModule(o, path)
}
