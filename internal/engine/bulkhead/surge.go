package bulkhead

import "math"

const (
	strictOrder = 4    // calls in flight that were sent after a response's, for each that was sent before
	leastBehind = 4    // calls in flight that were sent after it
	surgeOdds   = 8    // against so much order by chance, as a logarithm
	shortSurge  = 2    // steps; the fewest, since one may be a jump to another level
	leastClimb  = 0.15 // latency's growth, as a share of the time that passed; less has levelled off
)

// A surge is the earliest sign of a first-come queue: calls end in the order sent, each much later than the last.
//
// It looks only at responses that no later call has overtaken, since a queue delays even the quickest call.
// It needs few of them, which matters: one instance of many may get only a handful before its callers give up.
type surge struct {
	from  rise    // the response that the next step is measured from
	steps int     // in a row
	odds  float64 // the logarithm of those against so much order by chance
	front int64   // when the last call to be answered was sent
	first rise    // the end of the first step, when the dependency was already at its capacity
}

// take reads a response, given how many calls in flight were sent after and before it. It reports a surge.
func (s *surge) take(r rise, after, before float64) bool {
	defer func() { s.front = r.at - int64(r.latency) }()
	inOrder := after >= strictOrder*before && after >= 1
	took := float64(r.at - s.from.at)
	slowly := r.latency-s.from.latency < leastClimb*took
	levelled := slowly && took > s.from.latency
	stepped := r.latency >= clearly*s.from.latency
	if s.from.at == 0 || r.latency*clearly < s.from.latency || levelled && !stepped || stepped && !inOrder {
		*s = surge{from: r}
		return false
	}
	if s.steps > 0 || stepped {
		s.odds = max(s.odds+math.Log(max(after, 1)/(before+1)), 0)
	}
	if stepped {
		if slowly || s.steps == 0 {
			s.steps, s.first = 0, r
		}
		s.from = r
		s.steps++
	}
	return s.steps >= shortSurge && inOrder && s.odds >= surgeOdds && after >= leastBehind
}

// overdue reports whether the next response will be another step, however soon it comes.
func (s *surge) overdue(now int64, after, before float64) bool {
	if s.steps == 0 || after < leastBehind || after < strictOrder*before {
		return false
	}
	if s.odds+math.Log(after/(before+1)) < surgeOdds {
		return false
	}
	latency := float64(now-s.front) * after / (after + 1)
	return latency >= clearly*s.from.latency && latency-s.from.latency >= leastClimb*float64(now-s.from.at)
}

// pause follows a hold that ended at once, since latency had stopped rising. One more step starts another.
func (s *surge) pause() { s.steps, s.odds = 1, 0 }
