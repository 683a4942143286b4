package bulkhead

const (
	pulseGaps   = 32 // between responses, in the average
	silenceGaps = 16 // with no response; chance gives so long a silence about once in a million
)

// A pulse follows the dependency's responses. One endpoint may hang, or outlast its callers, while the others
// respond. A call that is lost then says nothing about the dependency, and no limit would have saved it.
type pulse struct {
	newest    uint32  // the number of the last call sent that has got a response
	last      int64   // when a response last came
	latency   float64 // of that one
	gap       float64
	responses int
}

func (p *pulse) beat(e ending, now int64) {
	if e.id != 0 && !p.overtook(e.id) {
		p.newest = e.id
	}
	if p.responses > 0 {
		p.gap += (float64(min(now-p.last, int64(silentFor))) - p.gap) / float64(min(p.responses, pulseGaps))
	}
	p.responses++
	p.last, p.latency = now, e.latency
}

// overtook reports whether a call that was sent after the given one has got a response.
func (p *pulse) overtook(id uint32) bool {
	return p.responses > 0 && id != 0 && int32(id-p.newest) < 0 //nolint:gosec // the numbers wrap round
}

// stopped reports whether there has been no response for longer than chance explains.
func (p *pulse) stopped(now int64) bool { return float64(now-p.last) > silenceGaps*p.gap }

// prompt reports whether the last response came well within the given time, as it does not from a queue that outlasts its callers.
func (p *pulse) prompt(within float64) bool { return 2*p.latency < within }
