package bulkhead

const (
	pulseCalls  = 32 // in its averages of gaps and strays
	silenceGaps = 16 // with no response; chance gives so long a silence about once in a million

	manyStrays = 0.25 // of the calls that end
)

// A pulse follows the dependency's responses. One endpoint may hang, or outlast its callers, while the others respond
// as ever. A call that is lost then is a stray: it says nothing about the dependency, and no limit would have saved it.
type pulse struct {
	responses int
	newest    uint32  // the number of the last call sent that has got a response
	last      int64   // when a response last came
	latency   float64 // of that one
	gap       float64
	strays    float64 // as a share of the calls that end

	slowing slowing
}

// beat takes a response, with the mean and the longest latency of the recent ones before it.
func (p *pulse) beat(e ending, mean, longest float64, now int64) {
	if e.id != 0 && !p.overtook(e.id) {
		p.newest = e.id
	}
	if p.responses > 0 {
		p.gap += (float64(min(now-p.last, int64(silentFor))) - p.gap) / float64(min(p.responses, pulseCalls))
	}
	p.responses++
	p.last, p.latency = now, e.latency
	p.strays -= p.strays / pulseCalls
	p.slowing.take(e.latency, mean, longest, now)
}

// overtook reports whether a call that was sent after the given one has got a response.
func (p *pulse) overtook(id uint32) bool {
	return p.responses > 0 && id != 0 && placesAfter(id, p.newest) < 0
}

// lose takes a call that was lost while there was no limit, and reports whether it is a stray.
func (p *pulse) lose(e ending, now int64) (stray bool) {
	s := &p.slowing
	// A first-come queue's last response is slower than any before, and comes just ahead of its first loss.
	inOrder := s.inARow > 0 && p.latency > moved*s.longest && 2*p.latency >= e.latency
	// Any other queue slows the calls that get through, from about when the lost ones were sent.
	anyOrder := s.isClear() && float64(now-s.since) < 2*e.latency && p.latency < jumpFactor*s.from
	stray = !inOrder && !anyOrder && (p.overtook(e.id) || float64(now-p.last) <= silenceGaps*p.gap)
	if stray {
		p.strays += (1 - p.strays) / pulseCalls
	}
	return stray
}

// misleads reports that so many calls are strays that those in flight are no sign of a queue, and would spoil a test.
func (p *pulse) misleads() bool { return p.strays > manyStrays }
