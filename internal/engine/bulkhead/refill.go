package bulkhead

const (
	refillPace = 0.75 // at first, as a share of the dependency's throughput
	refillGain = 1.4  // by which the pace grows after each round

	// catchUp is the most pace, as a share of the demand. Any more would make a queue
	// out of the calls that were held, in a dependency that has room for its traffic.
	catchUp = 1.25

	// mildDemand is the most demand, as a share of the throughput, that is no sign of overload by itself.
	mildDemand = 1.3
)

// A refill is the second half of a test for a queue: the calls that were held go out faster and
// faster, to see whether latency rises again. It may have fallen by chance, or because the mix of calls
// changed, but only a queue makes it do both. If no call is left waiting before then, there is none.
type refill struct {
	base  sample // without a queue
	round round

	throughput float64 // that the dependency had
	pace       float64 // as a share of that
	pacer      pacer
	latency    float64 // for which a round lasts, so that slow calls have the time to fill the workers
	least      float64 // of that
	longestGap float64

	// Without much more demand than the dependency is known to bear, a rise is as likely to be a busy
	// machine. It then counts only if every round shows it for a while.
	mild   bool
	higher bool  // the last round showed a rise
	lowAt  int64 // when a round last showed none
}

// A start is what is known when a refill begins.
type start struct {
	base                sample
	throughput, demand  float64
	latency, longestGap float64
	borne               float64 // the most throughput that has been seen lately
}

func (r *refill) begin(s start, now int64) {
	*r = refill{
		base: r.base, round: r.round, throughput: s.throughput, pace: refillPace, pacer: pacer{next: now},
		latency: s.latency, least: s.latency, longestGap: s.longestGap, lowAt: now,
	}
	r.base.replace(s.base)
	r.round.restart(minRound)
	r.mild = s.demand < mildDemand*max(s.throughput, s.borne)
	if s.demand < mildDemand*s.throughput {
		r.pace = max(catchUp*s.demand/s.throughput, refillPace)
	}
}

// admits also bounds the calls in flight, so that a queue stays short for as long as it takes to see it.
func (r *refill) admits(inFlight, now int64, arriving bool) bool {
	mean, _ := r.base.moments(now)
	most := 2*r.pace*r.throughput*mean + 1
	if r.mild {
		most *= catchUp
	}
	return (arriving || now >= r.pacer.next) && float64(inFlight) <= most
}

// opensAt is when a waiting call may be sent, or else when to look again.
func (r *refill) opensAt(now int64) int64 {
	if now < r.pacer.next {
		return r.pacer.next
	}
	return now + max(int64(r.latency), int64(minShedWait))
}

func (r *refill) send(call timing) {
	r.pacer.gap = min(1/(r.pace*r.throughput), r.longestGap)
	r.pacer.send(call.sent, r.latency)
	r.pacer.next = min(r.pacer.next, call.sent+int64(r.pacer.gap)) // calls that did not wait run up no debt
	r.round.send(call, 3*r.latency)
}

// judge reports whether latency has risen.
func (r *refill) judge(demand float64, now int64) (rose bool) {
	if len(r.round.sample) < minRound {
		return false
	}
	lasted := float64(now-r.lowAt) > max(float64(pauseWait), 2*r.latency)
	if (lasted || !r.mild) && r.slower(sameKind, now) >= r.needed() {
		return true
	}
	if r.round.over(now) {
		r.endRound(demand, now)
	}
	return false
}

// slower scores the claim that the round is slower than the base.
func (r *refill) slower(alike func(a, b kind) bool, now int64) float64 {
	return r.base.faster(r.round.sample, sameWithin*r.base.median(now), alike, now)
}

// needed is the score that proves a rise. It is asked for again and again, so it is as high as the base allows.
func (r *refill) needed() float64 { return min(2.1+0.15*float64(len(r.base)), 3.5) }

func (r *refill) endRound(demand float64, now int64) {
	latency, thin := r.round.median(now), len(r.base) < minRound
	// A queue delays every call, while a pause spares some.
	spared := r.mild && r.round.quick(now) < (1+2*sameWithin)*r.base.quick(now)
	higher := !thin && !spared && latency >= moved*r.base.median(now) && r.slower(anyKind, now) >= likely
	r.higher = higher
	if higher && r.round.least < sampleSize { // it takes more calls to be sure
		r.round.least, r.round.full = 2*len(r.round.sample), false
		return
	}
	if !higher {
		r.lowAt = now
	}
	if !higher && len(r.base) < baseSize/2 || r.round.metNoQueue(r.base, now) {
		r.base.addUpTo(baseSize/2, r.round.sample...)
	}
	if !higher || !r.mild {
		r.pace = min(r.pace*refillGain, max(catchUp*demand/r.throughput, 1))
	}
	mean, _ := r.base.moments(now)
	r.latency = max(mean, r.least)
	r.round.restart(minRound)
}

// capacity estimates the most throughput that left no queue.
func (r *refill) capacity() float64 { return r.throughput * max(r.pace/2, 1) }
