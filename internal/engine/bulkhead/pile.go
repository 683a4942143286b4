package bulkhead

import "time"

const (
	pileReadings = 4   // in a row
	pileGrowth   = 0.5 // more calls in flight for each one that ends
	pileFactor   = 4   // latency over the ordinary
	pileHidden   = 6   // times as many calls in flight as the responses account for, by Little's law

	// Over a longer time, a dependency that turns slower looks the same beside an endpoint that hangs.
	pileWithin = time.Second
)

// A pile is the early sign of a queue that its responses hardly show: for several readings, calls have come much
// faster than they end, and those that end take ever longer. A slow endpoint piles calls up too, but delays no others.
//
// An event loop keeps such a queue. It serves its open connections first, while new ones wait to be accepted.
type pile struct {
	readings [pileReadings]rise // the last one first
	inARow   int
}

// take takes a reading, and reports a pile.
func (p *pile) take(r rise, ordinary float64) bool {
	before := p.readings[0]
	p.inARow++
	if r.inFlight-before.inFlight < pileGrowth*batchSize || r.latency < before.latency {
		p.inARow = 0
	}
	copy(p.readings[1:], p.readings[:])
	p.readings[0] = r
	first, middle := p.first(), p.readings[pileReadings/2]
	if p.inARow < pileReadings || time.Duration(r.at-first.at) > pileWithin {
		return false
	}
	throughput := r.served.rate(middle.served)
	slower := r.latency >= max(pileFactor*ordinary, clearly*first.latency)
	jumped := r.latency > jumpFactor*ordinary
	hidden := r.inFlight >= pileHidden*throughput*r.latency
	return slower && !jumped && hidden && throughput < moved*middle.served.rate(first.served)
}

// first is the earliest reading of the pile, when the dependency was already at its capacity.
func (p *pile) first() rise { return p.readings[pileReadings-1] }
