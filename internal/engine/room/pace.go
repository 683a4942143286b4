package room

import (
	"math"
	"time"
)

const (
	// headroom is how much more than the sustainable rate is tried, so that the site is kept busy.
	headroom = 0.1
	// brokenVisit is how many admissions it costs when a request is shed in the middle of a visit.
	brokenVisit = 8
	// saveFor is for how many seconds unused admissions are kept. Those at the front come back every second.
	saveFor = 1
	// oldest bounds the age that a visit counts with, in seconds, so that a tab left open does not slow the pace.
	oldest = 120
)

// A pace finds how many visits a second the site can take. Its times are in seconds.
//
// A visit's load comes long after its admission, so admitting whenever there is room would admit too many at once,
// and then nobody. The pace measures how many requests are served while the site is full, and how many requests
// there are for each visit. Their ratio is the rate that the site can sustain. It admits a little more than that,
// and more and more for as long as the site is not full. While the site is full, it admits nobody.
type pace struct {
	tick struct{ served, begun, shed, ages, aged float64 } // counted since the last measure

	throughput float64 // requests served a second, just now
	admissions float64 // visits begun a second, lately
	// These sums fade over many visits' length.
	served, begun, ages, aged float64
	perVisit                  float64 // requests
	shed                      float64 // the admissions that the last tick's shed requests cost

	base    float64 // the sustainable rate, as of when the site was last full
	calm    float64 // how long the site has not been full
	paused  bool    // nobody is admitted
	tokens  float64 // how many may be admitted now
	skipped float64 // how many in the line may be passed over, since they have not come for their turn
}

func (p *pace) noteServed(first bool) {
	p.tick.served++
	if first {
		p.tick.begun++
	}
}

func (p *pace) noteShed(first bool) {
	if first {
		p.tick.shed++
	} else {
		p.tick.shed += brokenVisit
		p.calm = 0
	}
}

// noteAge is told how long ago a request's visit began.
func (p *pace) noteAge(age time.Duration) {
	p.tick.ages += min(max(age.Seconds(), 0), oldest)
	p.tick.aged++
}

// lag is how long after a visit's admission its requests come, on average, and 2 s at least.
func (p *pace) lag() float64 { return max(p.ages/max(p.aged, 1), 2) }

// measure takes in what has been counted since the last time.
func (p *pace) measure(elapsed time.Duration) {
	const now, lately, lags, leastMemory = 1, 5, 20, 60
	dt := elapsed.Seconds()
	p.throughput += (p.tick.served/dt - p.throughput) * share(dt, now)
	p.admissions += (p.tick.begun/dt - p.admissions) * share(dt, lately)
	faded := share(dt, max(lags*p.lag(), leastMemory))
	kept := 1 - faded
	p.served = p.served*kept + p.tick.served
	p.begun = p.begun*kept + p.tick.begun
	p.ages = p.ages*kept + p.tick.ages
	p.aged = p.aged*kept + p.tick.aged
	// Visits that have just begun have yet to make most of their requests. So a ratio that falls is believed slowly.
	ratio := (p.served + 1) / (p.begun + 1)
	p.perVisit = max(ratio, p.perVisit+(ratio-p.perVisit)*faded)
	p.shed = p.tick.shed
	p.tick = pace{}.tick
}

// share is how far an average with this time constant moves in dt.
func share(dt, constant float64) float64 { return -math.Expm1(-dt / constant) }

// sustainable is the rate of visits that would keep the throughput where it is.
func (p *pace) sustainable() float64 { return p.throughput / max(p.perVisit, 1) }

// begin starts admitting in turn.
func (p *pace) begin(base, tokens float64) {
	p.base = base
	p.tokens = tokens
	p.calm = 0
	p.skipped = 0
	p.paused = false
}

// least is the rate when nothing has been served to judge by: one visit in the time that its load takes to show.
func (p *pace) least() float64 { return 1 / p.lag() }

// steady is the rate before any is added to try for more. It is never zero.
func (p *pace) steady() float64 { return max(p.base, p.least()) }

// rate tries for more no faster than the load of those admitted can show.
func (p *pace) rate() float64 {
	probe := p.calm / min(2*p.lag(), oldest)
	return p.steady() * (1 + headroom + probe*probe)
}

// steer follows measure while visitors are admitted in turn. The site is full for the share of the time that crowding
// gives, and for the time of one admission for each shed request.
func (p *pace) steer(elapsed time.Duration, crowding, waiting float64) {
	dt := elapsed.Seconds()
	earned := p.rate() * dt
	full := min(max(crowding, p.shed/earned)*dt, 1)
	// A throughput that was reached is proof. A low one may be a spell of costly requests, or a bulkhead's test.
	const rising, falling, forgetCalm = 2, 15, 0.7
	if gap := p.sustainable() - p.base; gap > 0 {
		p.base += gap * share(dt, rising)
	} else {
		p.base += gap * share(full, falling)
	}
	p.calm = (p.calm + dt) * (1 - share(full, forgetCalm))

	p.paused = crowding == 1
	p.tokens = max(p.tokens+earned*(1-crowding)-p.shed, -p.rate())
	most := saveFor*p.rate()*(1-crowding) + 1
	p.tokens = min(p.tokens, most)
	if crowding == 0 && p.tokens > most/2 { // the room is going to waste
		const sooner = 0.25
		p.skipped = min(p.skipped*(1+share(dt, sooner))+earned, waiting)
	}
}

// hold takes the place of steer while the site is down. That says nothing of its capacity, so the rate is kept for
// afterwards. One visitor a second finds out whether it is back.
func (p *pace) hold(elapsed time.Duration) {
	p.calm = 0
	p.paused = false
	p.tokens = min(max(p.tokens, 0)+elapsed.Seconds(), 1)
}

// take admits a visitor if there is room both for them and for those ahead of them. Only one who has come when they
// were told to may pass over others. A visitor could otherwise try their luck again and again with an old ticket.
func (p *pace) take(ahead float64, punctual bool) bool {
	switch {
	case p.paused, ahead+1 > p.tokens+p.skipped, ahead+1 > p.tokens && !punctual:
		return false
	case p.tokens < 1: // too many were passed over
		p.skipped = max(p.skipped-1, 0)
		return false
	}
	p.tokens--
	return true
}

// timeFor returns how long it will take to admit so many visitors.
func (p *pace) timeFor(visitors float64) time.Duration {
	const longest = 24 * time.Hour
	seconds := visitors / max(p.steady(), p.admissions)
	return time.Duration(min(seconds, longest.Seconds()) * float64(time.Second))
}
