package bulkhead

import "math"

const (
	baseSize = 96 // the most calls that a base rests on

	sameWithin = 0.04 // latencies that differ by less than this share are the same

	// The wait that is allowed in the dependency's queue, as a share of the base latency, at a limit of 1.
	evenTolerance   = 0.15
	unevenTolerance = 0.55 // more for each mean's worth of standard deviation
)

// A base is the latency of calls that meet no queue.
type base struct {
	sample

	mean, spread float64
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
	mean, spread := calls.moments(now)
	// Even latency shows it in a few calls, unless they are only the quick ones of a mix.
	if len(calls) >= minWindow && spread < sameWithin*sameWithin && b.quantile(0.95, now) < 4*mean {
		return mean*(1+sameWithin) < b.mean
	}
	return calls.faster(b.sample, sameWithin*b.mean, sameKind, now) >= beyondChance
}

// tolerance is the wait to allow, as a share of the mean. Uneven latency needs more, or workers would idle.
// A small limit gets more too, so that the instances tend to equal shares.
func (b *base) tolerance(limit float64) float64 {
	deviation := math.Sqrt(min(max(b.spread-sameWithin, 0), 2))
	return (evenTolerance + unevenTolerance*deviation) * math.Pow(max(limit, 0.2), -0.15)
}

// even reports whether all calls take about as long.
func (b *base) even() bool { return b.spread < 2*sameWithin }

// doubt is the standard error of the mean, as a share of it.
func (b *base) doubt() float64 { return math.Sqrt(b.spread / float64(max(len(b.sample), 1))) }

// chooseBase picks between the calls of a test and those from before latency rose. The latter are many and
// surely met no queue, while a test's may be few, and may have met that of other instances. But the
// dependency or the mix of calls may have changed since, so the two have to be alike.
func chooseBase(tested, usual sample, now int64) sample {
	if len(tested) == 0 {
		return usual
	}
	mean, _ := usual.moments(now)
	alike := tested.median(now) < 4*mean && tested.faster(usual, 0, anyKind, now) < beyondChance
	if alike {
		return usual
	}
	return tested
}
