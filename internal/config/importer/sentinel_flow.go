package importer

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

// Java's controlBehavior. In Go, 1 is pacing.
const (
	reject = iota
	warmUp
	pace
	warmUpAndPace
)

// Java's strategy, and Go's relationStrategy.
const (
	direct = iota
	relate
	chain
)

// A flow is a rule that limits a rate, in either language.
type flow struct {
	object
	count             float64
	period, warmUp    time.Duration
	paced             bool
	maxWait           time.Duration
	burst             int64              // on top of count
	label             string             // whose values are counted apart
	meaning           string             // of the label
	only              string             // the one value of the label that is limited
	items             map[string]float64 // values with a count of their own
	concurrent, fleet bool
	failOpen          bool
}

func (r *resource) javaFlow(o object) problem.Path {
	f := flow{object: o, count: o.number("count", 0, 0, maxNumber), period: time.Second, maxWait: o.millis("maxQueueingTimeMs", 500, 0)}
	f.concurrent = o.whole("grade", 1, 0, 1) == 0
	behavior, warming := o.whole("controlBehavior", reject, reject, warmUpAndPace), o.seconds("warmUpPeriodSec", 10, 0)
	if f.paced = behavior >= pace; behavior == warmUp || behavior == warmUpAndPace {
		f.warmUp = warming
	}
	caller, strategy, other := cmp.Or(strings.TrimSpace(o.text("limitApp")), "default"), o.whole("strategy", direct, direct, chain), o.text("refResource")
	if caller != "default" && caller != "other" {
		r.callers = append(r.callers, caller)
	}
	if r.cluster(&f) && (caller != "default" || strategy != direct) {
		r.notef(o.lineOf("clusterMode"), r.path(), "Left out: limitApp and strategy. In cluster mode, Sentinel counts all calls together.")
		caller, strategy = "default", direct
	}
	switch {
	case strategy == relate && other != r.original:
		return r.leaveOutRelated(f, other)
	case strategy == chain && (caller != "default" || other == ""):
		r.notef(o.at, r.path(), "Left out: a limit of %s for the caller %s through the entrance %q. Give that entrance a guard of its own.", spell(f.count), caller, other)
		return nil
	case strategy == chain:
		f.label, f.meaning, f.only = "entrance", "the name of the call's context", other
	case caller == "other":
		f.label, f.meaning = "caller", "the call's origin"
	case caller != "default":
		f.label, f.meaning, f.only = "caller", "the call's origin", caller
	}
	path := r.addFlow(f)
	if caller == "other" && !f.concurrent {
		r.others = append(r.others, path[1])
	}
	return path
}

func (r *resource) goFlow(o object) problem.Path {
	f := flow{
		object: o, count: o.number("threshold", 0, 0, maxNumber), period: cmp.Or(o.millis("statIntervalInMs", 0, 0), time.Second),
		paced: o.whole("controlBehavior", 0, 0, 1) == 1, maxWait: o.millis("maxQueueingTimeMs", 0, 0),
	}
	warming, cold := o.seconds("warmUpPeriodSec", 0, 0), o.whole("warmUpColdFactor", 0, 0, maxNumber)
	if other := o.text("refResource"); o.whole("relationStrategy", direct, direct, relate) == relate && other != r.original {
		return r.leaveOutRelated(f, other)
	}
	switch o.whole("tokenCalculateStrategy", 0, 0, 2) {
	case 1:
		if f.warmUp = warming; cold > 1 && cold != 3 {
			r.notef(o.lineOf("warmUpColdFactor"), r.path(), "Left out: warmUpColdFactor (%d). A warm-up starts at a third of the rate.", cold)
		}
	case 2:
		r.notef(o.at, r.path(), "Left out: a limit that follows the memory in use. A bulkhead with max: auto is the nearest.")
		return nil
	}
	return r.addFlow(f)
}

func (r *resource) leaveOutRelated(f flow, other string) problem.Path {
	r.notef(f.at, r.path(), "Left out: a rule that rejects these calls while %q is over %s. Guards can share a limit, "+
		"and a switch can go off while another guard is shedding.", other, spell(f.count))
	return nil
}

func (r *resource) javaParameter(o object) problem.Path {
	f := parameterFlow(o, "count", "paramIdx")
	f.concurrent, f.paced = o.whole("grade", 1, 0, 1) == 0, o.whole("controlBehavior", reject, reject, warmUpAndPace) == pace
	o.text("limitApp") // Sentinel's parameter rules ignore it
	r.parameterItems(&f, "paramFlowItemList", "object", "classType", "count")
	r.cluster(&f)
	return r.addFlow(f)
}

func (r *resource) goParameter(o object) problem.Path {
	f := parameterFlow(o, "threshold", "paramIndex")
	f.concurrent, f.paced = o.whole("metricType", 0, 0, 1) == 0, o.whole("controlBehavior", 0, 0, 1) == 1
	if key := o.text("paramKey"); key != "" {
		if f.meaning = "the attachment " + strconv.Quote(key); isLabel(key) && key == strings.TrimSpace(key) {
			f.label = key
		}
	}
	r.parameterItems(&f, "specificItems", "valStr", "valKind", "threshold")
	return r.addFlow(f)
}

func parameterFlow(o object, countKey, indexKey string) flow {
	index := strconv.FormatInt(o.whole(indexKey, 0, -maxNumber, maxNumber), 10)
	return flow{
		object: o, count: float64(int64(o.number(countKey, 0, 0, maxNumber))), period: cmp.Or(o.seconds("durationInSec", 1, 0), time.Second),
		maxWait: o.millis("maxQueueingTimeMs", 0, 0), burst: o.whole("burstCount", 0, 0, maxNumber),
		label: "arg" + index, meaning: "the call's argument at index " + index,
	}
}

func (r *resource) parameterItems(f *flow, listKey, valueKey, typeKey, countKey string) {
	for _, item := range f.children(listKey) {
		item.text(typeKey) // a label's value is text, whatever its type was
		if value, count := item.text(valueKey), item.whole(countKey, -1, 0, maxNumber); value == "" || count < 0 {
			r.notef(item.at, r.path(), "Left out: an item of %s that lacks %s or %s.", listKey, valueKey, countKey)
		} else {
			put(&f.items, value, float64(count))
		}
		item.finish(r.path())
	}
}

// cluster reports whether the rule is in Java's cluster mode, in which the token server rejects at once
// whatever the rule's behaviour.
func (r *resource) cluster(f *flow) bool {
	config := f.child("clusterConfig")
	if !f.flag("clusterMode", false) {
		return false
	} else if f.concurrent {
		r.notef(f.lineOf("clusterMode"), r.path("bulkhead"), "Left out: clusterMode. Each instance counts its own concurrent calls.")
		return false
	}
	if f.paced || f.warmUp > 0 || f.burst > 0 {
		r.notef(f.lineOf("clusterMode"), r.path(), "Left out: queueing, warm-up and burstCount. In cluster mode, Sentinel applies them only while its token server is unavailable.")
	}
	f.paced, f.warmUp, f.burst = false, 0, 0
	f.fleet, f.failOpen = config.whole("thresholdType", 0, 0, 1) == 1, !config.flag("fallbackToLocalWhenFail", !f.has("paramIdx"))
	if !f.fleet {
		r.notef(f.lineOf("clusterMode"), r.path(), "The cluster allowed %s for each connected client, so each instance has that limit. "+
			"To let them share, write the total with scope: fleet.", spell(f.count))
	} else if !f.failOpen {
		r.notef(f.lineOf("clusterMode"), r.path(), "While Redis is unavailable each instance enforces its share. Without its token server, each enforced the whole count.")
	}
	config.leaveOut(r.path(), "There is no token server.", "flowId", "sampleCount", "windowIntervalMs", "strategy", "resourceTimeout",
		"resourceTimeoutStrategy", "acquireRefuseStrategy", "clientOfflineTime")
	config.finish(r.path())
	return true
}

// rate rounds a count down, as Sentinel's counters do, unless calls are spaced.
func (f flow) rate(count float64) fusebox.Rate {
	if rate, err := fusebox.ParseRate(spell(count) + "/" + units.FormatPeriod(f.period)); err == nil && (f.paced || f.warmUp > 0) {
		return rate
	}
	return fusebox.Rate{N: int64(count), Per: f.period}
}

func (r *resource) addFlow(f flow) problem.Path {
	if f.concurrent {
		return r.addConcurrency(f)
	}
	if f.warmUp > 0 && f.count*float64(f.warmUp) < float64(f.period) {
		r.notef(f.lineOf("warmUpPeriodSec"), r.path(), "Left out: a warm-up that is over before a second call can come.")
		if f.warmUp = 0; !f.paced {
			f.paced, f.maxWait = true, 0 // a rate under one call a period needs spacing
		}
	}
	l, suffix := fusebox.Limit{Rate: f.rate(f.count)}, ""
	if f.count > 0 && l.Rate.N == 0 {
		r.notef(f.at, r.path(), "A threshold of %s rejects every call, as it does in Sentinel. For a low rate, write one such as 1/2s.", spell(f.count))
	}
	if f.label != "" {
		l.By, l.MissingKey, suffix = f.label, fusebox.MissingKeySkip, "-"+cmp.Or(f.only, f.label)
		r.noteLabel(f.at, f.label, f.meaning)
	}
	if f.only != "" {
		l.Rate, l.Overrides = fusebox.Rate{Unlimited: true}, map[string]fusebox.Rate{f.only: l.Rate}
	}
	for value, count := range f.items {
		put(&l.Overrides, value, f.rate(count))
	}
	if f.fleet {
		if l.Scope = fusebox.ScopeFleet; f.failOpen {
			l.OnStoreError = fusebox.StoreErrorAllow
		}
	}
	if f.paced {
		l.MaxWait = &f.maxWait
	}
	switch {
	case f.warmUp > 0:
		l.WarmUp = f.warmUp
		path := r.addLimit(suffix, f.at, l)
		if !f.paced {
			r.notef(f.lineOf("controlBehavior"), path, "Calls are evenly spaced, and wait up to one period for their turn. Sentinel passed or rejected them at once.")
		}
		return path
	case f.paced:
		l.Algorithm = fusebox.LeakyBucket
		return r.addLimit(suffix, f.at, l)
	case f.burst > 0 && f.count > 0:
		l.Burst = l.Rate.N + f.burst
		path := r.addLimit(suffix, f.at, l)
		r.notef(f.lineOf("burstCount"), path, "The bucket refills steadily, not once a period, and an override scales its burst rather than adding burstCount.")
		return path
	}
	return r.addWindow(suffix, f.at, l)
}

// addWindow adds a limit that rejects at once.
func (g *guard) addWindow(suffix string, from position, l fusebox.Limit) problem.Path {
	l.Algorithm = fusebox.SlidingWindow
	g.notef(from, problem.Path{"limits"}, "A sliding-window never admits more than its rate in any period. Sentinel counts in coarser steps, and can admit more where two meet.")
	return g.addLimit(suffix, from, l)
}

func (r *resource) noteLabel(from position, label, meaning string) {
	r.notef(from, r.path(), "In code, pass %s with By(%q, value).", meaning, label)
}

func (r *resource) addConcurrency(f flow) problem.Path {
	path := r.path("bulkhead")
	switch {
	case f.label == "":
		r.limitConcurrency(f.at, int64(f.count))
	case f.only != "" || f.count < 1 || r.Bulkhead != nil && r.Bulkhead.By != "":
		r.notef(f.at, path, "Left out: at most %s calls at once for %s. A bulkhead has one max_per_key, above zero, for all values of one label.",
			spell(f.count), strings.TrimSpace(f.label+" "+f.only))
	default:
		r.limitConcurrency(f.at, outOfReach)
		r.Bulkhead.By, r.Bulkhead.MaxPerKey, r.Bulkhead.Queue = f.label, int(f.count), new(0)
		r.noteLabel(f.at, f.label, f.meaning)
		r.notef(f.at, path, "max_per_key has no exceptions: it also holds for values with a rule or count of their own, and for calls without the label.")
	}
	return path
}

// authority converts a list of callers that are allowed (strategy 0) or denied (1).
func (r *resource) authority(o object) problem.Path {
	listed, rest := fusebox.Rate{Unlimited: true}, fusebox.Rate{Per: time.Second}
	if o.whole("strategy", 0, 0, 1) == 1 {
		listed, rest = rest, listed
	}
	l := fusebox.Limit{Rate: rest, By: "caller", MissingKey: fusebox.MissingKeySkip}
	for caller := range strings.SplitSeq(o.text("limitApp"), ",") {
		if caller = strings.TrimSpace(caller); caller != "" {
			put(&l.Overrides, caller, listed)
		}
	}
	if l.Overrides == nil {
		r.notef(o.at, r.path(), "Left out: an authority rule that names no caller.")
		return nil
	}
	r.noteLabel(o.at, "caller", "the call's origin")
	return r.addLimit("-callers", o.at, l)
}
