package bulkhead

const (
	refillPace = 0.75 // at first, as a share of the dependency's throughput
	refillGain = 1.4  // by which the pace grows after each round

	// catchUp is the most pace, as a share of the demand. Any more would make a queue
	// out of the calls that were held, in a dependency that has room for its traffic.
	catchUp = 1.25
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
	latency    float64 // as last seen
	longestGap float64

	// Without much more demand than the dependency is known to bear, a rise is as likely to be a busy
	// machine. It then counts only if every round shows it for a while, and the backlog is not shrinking.
	mild    bool
	higher  bool
	lowAt   int64 // when a round last showed none
	backlog int64 // then
}

// A start is what is known when a refill begins.
type start struct {
	base                sample
	throughput, demand  float64
	latency, longestGap float64
	usualDemand         float64
}

func (r *refill) begin(s start, backlog, now int64) {
	*r = refill{
		base: r.base, round: r.round, throughput: s.throughput, pace: refillPace, pacer: pacer{next: now},
		latency: s.latency, longestGap: s.longestGap, lowAt: now, backlog: backlog,
	}
	r.base.replace(s.base)
	r.round.restart(minRound)
	r.mild = s.demand < 1.3*max(s.throughput, s.usualDemand)
	if s.demand < 1.3*s.throughput {
		r.pace = max(catchUp*s.demand/s.throughput, refillPace)
	}
}

// admits also bounds the calls in flight, so that a queue stays short for as long as it takes to see it.
func (r *refill) admits(inFlight, now int64, arriving bool) bool {
	mean, _ := r.base.moments(now)
	most := 2*r.pace*r.throughput*mean + 1
	if r.mild {
		most *= 1.5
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
	r.pacer.next = min(r.pacer.next, call.sent+int64(r.pacer.gap))
	r.round.send(call, r.latency)
}

// judge reports whether latency has risen. The backlog is the calls that are waiting or in flight.
func (r *refill) judge(demand float64, backlog, now int64) (rose bool) {
	if len(r.round.sample) < minRound {
		return false
	}
	lasted := backlog >= r.backlog-1 && float64(now-r.lowAt) > max(float64(pauseWait), 2*r.latency)
	if (lasted || !r.mild) && r.base.faster(r.round.sample, 1+sameWithin, sameKind, now) >= beyondChance {
		return true
	}
	if r.round.over(now) {
		r.endRound(demand, backlog, now)
	}
	return false
}

func (r *refill) endRound(demand float64, backlog, now int64) {
	latency, thin := r.round.median(now), len(r.base) < minRound
	slower := r.base.faster(r.round.sample, 1+sameWithin, anyKind, now)
	higher := !thin && latency >= moved*r.base.median(now) && slower >= 1.5
	r.higher = higher
	if higher && r.round.least < sampleSize { // it takes more calls to be sure
		r.round.least, r.round.full = 2*len(r.round.sample), false
		return
	}
	if !higher {
		r.lowAt, r.backlog = now, backlog
	}
	if thin || r.pace < 1 && !higher || r.round.metNoQueue(r.base, now) {
		r.base.addUpTo(baseSize/2, r.round.sample...)
	}
	if !higher || !r.mild {
		r.pace = min(r.pace*refillGain, max(catchUp*demand/r.throughput, 1))
	}
	r.latency = latency
	r.round.restart(minRound)
}

// level reports whether latency has been at the base lately, or has been above it for long enough without proof.
func (r *refill) level(now int64) bool {
	return !r.higher || now-r.lowAt > 2*holdTime(r.latency)
}

// capacity estimates the most throughput that left no queue.
func (r *refill) capacity() float64 { return r.throughput * max(r.pace/2, 1) }
