package bulkhead

import (
	"math"
	"time"
)

const (
	notableShare   = 0.05 // of calls rejected, at which a lower limit is tried
	trialCut       = 0.17 // a trial takes this share, or up to twice as much, off the accepted calls in flight
	maxBackoff     = 6    // doublings of the time between trials
	trialLatencies = 8    // the time between trials, and about how long one takes
	slack          = 8    // calls at once that make no difference

	// As in TCP, a rejection cuts the limit by a share, and an accepted call adds a
	// little, which is relatively more to a small limit. About 2% of calls are rejected.
	cut         = 0.2
	growth      = 0.001
	doubleAfter = 16 // calls without a rejection

	// A trial is a sequential probability ratio test of whether the share rejected
	// has fallen to a third. It ends at these logarithms of the odds.
	convincing, hopeless = 6, -3
)

// rejections finds the limit for a dependency that rejects its excess at once, and so never shows a queue.
//
// An outage, or one caller over its quota, brings such responses too. So a lower limit is first
// tried, by all instances at once as with a [dip], and kept only while it makes them rare.
type rejections struct {
	// Counted while there is no limit, from the first rejection to the time of the next trial.
	since, trialAt  int64
	calls, refusals float64
	busy            float64 // the sum of the accepted calls' latencies
	backoff         int     // trials in a row that did not help

	first        float64 // the limit that the trial began with
	limit, floor float64 // zero while there is no limit
	headroom     float64
	from         int64   // rejections before this may be due to instances that have yet to cut
	growAt       int64   // growing before this would spoil the trials of the other instances
	share        float64 // of calls rejected without the limit
	odds         float64 // that the limit helps
	aheadOdds    float64 // the same for calls that go ahead, since a limit also changes whose calls get in
	proven       bool
	cameBack     bool    // since then, as the limit rose; so they did not just happen to end during the trial
	quiet        float64 // accepted calls since the last rejection

	lastAccepted int64
}

func (r *rejections) limiting() bool { return r.limit > 0 }

// ceiling lets calls that go ahead pass the limit only as far as they are not rejected themselves.
func (r *rejections) ceiling() float64 { return max(r.limit, 1) + r.headroom }

func (r *rejections) accepted(now int64, latency time.Duration, ahead bool) {
	r.lastAccepted, r.quiet = now, r.quiet+1
	if !r.limiting() {
		if r.since != 0 {
			r.calls, r.busy = r.calls+1, r.busy+float64(min(latency, time.Duration(now-r.since))+resolution)
		}
		return
	}
	if ahead {
		r.headroom += 4 * growth
	}
	r.weigh(now, ahead, math.Log((1-r.share/3)/(1-r.share)))
	if !r.proven && r.odds >= convincing && r.aheadOdds >= 0 {
		// If the rejections ended by chance, they will not come back as the limit rises, so it rises fast.
		r.proven, r.backoff, r.floor, r.quiet = true, 0, r.floor*2/3, 7*doubleAfter
	}
	if r.proven && now >= r.growAt { // growth speeds up while rejections stay away, until the limit is of no use
		// It does so later above the trial's limit, as an instance that keeps its workers busy sees fewer of them.
		doublings := r.quiet / doubleAfter / min(max(r.limit/r.floor-1, 1), 3)
		r.limit += min(math.Sqrt(r.limit)*growth*math.Exp2(doublings), r.limit/slack, 1)
		if r.limit > 8*r.floor+slack {
			*r = rejections{lastAccepted: now}
		}
	}
}

func (r *rejections) rejected(now int64, ahead bool) {
	step := cut * r.limit
	if r.quiet == 0 { // the same event as the last one
		step = min(step, 1)
	}
	r.quiet = 0
	if !r.limiting() {
		if r.since == 0 {
			r.since = now
		}
		r.calls, r.refusals = r.calls+1, r.refusals+1
		return
	}
	if ahead {
		r.headroom = 0
	}
	r.cameBack = r.cameBack || r.proven && r.limit > r.first
	r.limit -= step
	if r.limit > r.floor {
		return
	}
	r.limit = r.floor
	r.weigh(now, ahead, -math.Log(3))
	if odds := min(r.odds, r.aheadOdds); odds <= hopeless && (!r.proven || odds <= -2*convincing) {
		r.giveUp()
	}
}

func (r *rejections) weigh(now int64, ahead bool, evidence float64) {
	switch {
	case now < r.from:
	case ahead:
		r.aheadOdds = min(r.aheadOdds+evidence, convincing)
	default:
		r.odds = min(r.odds+evidence, convincing)
	}
}

// lift ends any limit.
func (r *rejections) lift() {
	if r.limiting() {
		*r = rejections{lastAccepted: r.lastAccepted}
	}
}

func (r *rejections) giveUp() {
	*r = rejections{backoff: min(r.backoff+1, maxBackoff), lastAccepted: r.lastAccepted}
}

// update begins a trial when its time has come, if enough calls were rejected and enough accepted.
func (r *rejections) update(now int64, base time.Duration) {
	// A trial delays calls, so one that shows nothing ends before they have waited too long.
	if r.limiting() && !r.proven && r.odds < float64(now-r.from)/float64(trialLatencies*base)+hopeless {
		r.giveUp()
	}
	// A limit that stays at its floor is held there by rejections that it does not end.
	if r.proven && r.limit > 1.25*r.floor {
		r.from = now
	} else if r.proven && time.Duration(now-r.from) > 4*rememberFor*base {
		r.giveUp()
	}
	if r.limiting() || r.since == 0 || base == 0 {
		return
	}
	period := roundPeriod(float64(max(trialLatencies*base, 4*maxSkew))) << r.backoff
	if r.trialAt == 0 {
		r.trialAt = nextMultiple(now+int64(4*base), period)
	}
	if now < r.trialAt {
		return
	}
	share := r.refusals / r.calls
	least := share - 2*math.Sqrt(share*(1-share)/r.calls) // a share that is high by chance would seem to fall
	switch {
	case share < notableShare || r.quiet*share > 3: // few, or over
		*r = rejections{lastAccepted: r.lastAccepted}
	case r.calls-r.refusals < minWindow && r.refusals > rememberFor: // an outage
		*r = rejections{backoff: r.backoff, lastAccepted: r.lastAccepted}
	case r.calls-r.refusals < minWindow || r.refusals < 2*minWindow || least < notableShare:
		r.trialAt = nextMultiple(now, period)
	default:
		limit := max((1-trialCut*(1+share))*r.busy/float64(now-r.since), leastLimit)
		*r = rejections{
			first: limit, limit: limit, floor: limit, headroom: math.Ceil(limit / 2),
			from: now + int64(maxSkew+base), growAt: now + int64(2*trialLatencies*base),
			share: least, backoff: r.backoff, lastAccepted: r.lastAccepted,
		}
	}
}

// absorbs reports whether rejections may yet be ended by the limit: no trial has just failed, and other calls succeed.
func (r *rejections) absorbs(now, inUse int64, latency time.Duration) bool {
	if r.lastAccepted == 0 { // at a cold start, rejections come back before the calls that filled the dependency
		return inUse > 1 && (r.since == 0 || time.Duration(now-r.since) < coldWait)
	}
	patience := float64(2*latency) / min(max(r.limit, 1/float64(trialLatencies)), 1)
	return r.backoff == 0 && float64(now-r.lastAccepted) < patience
}
