package bulkhead

import "math"

const (
	baseSize = 96 // the most calls that a base rests on

	sameWithin = 0.04 // latencies that differ by less than this share are the same
	noticeable = 0.15 // and by more than this share, not by chance alone

	evenSpread = 0.12 // the variance, as a share of the mean's square, under which latency counts as even
	thinBase   = 12   // calls; fewer may all be quick by chance
	overtaking = 0.25 // latencies by which a call must pass an earlier one to show that calls differ
	evenRun    = 12   // calls in a row that take as long are not the quick ones of a mix

	// The wait that is allowed in the dependency's queue, as a share of the base latency, at a limit of 1.
	evenTolerance   = 0.17
	unevenTolerance = 0.55 // more for each mean's worth of standard deviation

	raisedScore = 2.2 // of a rank test that lowers a base which may have a queue in it
)

// A base is the latency of calls that meet no queue.
type base struct {
	sample

	mean, spread float64
	raised       bool // it was not taken before the overload, so it may have a queue in it
}

func (b *base) set(calls sample, now int64) {
	b.replace(calls)
	b.refresh(now)
}

// refresh takes in the calls that have ended since it was last called.
func (b *base) refresh(now int64) {
	if len(b.sample) > 0 {
		b.mean, b.spread = b.moments(now)
	}
}

// beatenBy reports whether the calls show that the base has a queue in it, or that the dependency has become faster.
func (b *base) beatenBy(calls sample, now int64) bool {
	if last := calls.last(evenRun); len(last) == evenRun && last.even(now) {
		mean, _ := last.moments(now)
		if mean*clearly < b.mean && mean*(1+sameWithin) < b.median(now) {
			return true
		}
	}
	mean, spread := calls.moments(now)
	// Even latency shows it in a few calls, unless they are only the quick ones of a mix.
	if len(calls) >= minWindow && spread < sameWithin*sameWithin && b.quantile(0.95, now) < 4*mean {
		return mean*(1+sameWithin) < b.mean
	}
	if b.raised && mean*clearly < b.mean && calls.faster(b.sample, 0, sameKind, now) >= raisedScore {
		return true
	}
	return calls.faster(b.sample, sameWithin*b.mean, sameKind, now) >= min(beyondChance, 1+0.3*float64(len(b.sample)))
}

// tooNarrowFor reports whether the base's few calls were alike by chance. A queue would widen the spread only upwards.
func (b *base) tooNarrowFor(calls sample, now int64) bool {
	if !b.even() || len(b.sample) >= baseSize/2 || len(calls) < sampleSize/2 {
		return false
	}
	_, spread := calls.moments(now)
	return spread > 2*b.spread && calls.quantile(0.1, now) < b.quantile(0.1, now)
}

// tolerance is the wait to allow, as a share of the mean. Uneven latency needs more, or workers would idle.
// A small limit gets more too, so that the instances tend to equal shares.
func (b *base) tolerance(limit float64) float64 {
	deviation := math.Sqrt(min(max(b.spread-sameWithin, 0), 2))
	return (evenTolerance + unevenTolerance*deviation) * math.Pow(max(limit, 0.2), -0.15)
}

// even reports whether all calls take about as long.
func (b *base) even() bool { return b.spread < evenSpread }

// doubt is the standard error of the mean, as a share of it.
func (b *base) doubt() float64 { return math.Sqrt(b.spread / float64(max(len(b.sample), 1))) }
