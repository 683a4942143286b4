package room

import "time"

// A delay tells when requests are queueing, wherever that is: in a bulkhead further down, or in the site itself.
// Alone, it never begins the waiting, since a site may be slow for other reasons. Its times are in seconds.
type delay struct {
	inFlight int
	batch    struct{ seconds, responses, span float64 } // not yet averaged
	usual    float64                                    // the latency without a queue

	throughput, highest float64 // over half a minute, and the most that it has been while the room is in use
}

func (d *delay) begin() { d.inFlight++ }

func (d *delay) end(latency time.Duration, served bool) {
	d.inFlight--
	if served {
		d.batch.seconds += latency.Seconds()
		d.batch.responses++
	}
}

// measure follows a fall in latency quickly and a rise slowly, so that a queue is not taken
// for the usual, while a site that has become slower is.
//
// A room in use keeps a short queue itself, and would put up with an ever longer one. So a rise then counts only
// once the throughput has fallen: admitting fewer ends a queue before that, but not a slowness.
func (d *delay) measure(elapsed time.Duration, inUse bool) {
	const falling, rising, lately, enough, fallen = 5, 120, 30, 20, 2.0 / 3
	b := &d.batch
	b.span += elapsed.Seconds()
	if b.responses < enough {
		return
	}
	d.throughput += (b.responses/b.span - d.throughput) * share(b.span, lately)
	if !inUse || d.throughput > d.highest {
		d.highest = d.throughput
	}
	switch mean := b.seconds / b.responses; {
	case d.usual == 0:
		d.usual = mean
	case mean < d.usual:
		d.usual += (mean - d.usual) * share(b.span, falling)
	case !inUse || d.throughput < fallen*d.highest:
		d.usual += (mean - d.usual) * share(b.span, rising)
		d.highest += (d.throughput - d.highest) * share(b.span, rising)
	}
	d.batch = delay{}.batch
}

// backlog compares the requests in flight with what the throughput explains, by Little's law, and
// a short wait. Above 1, they are queueing.
func (d *delay) backlog(throughput float64) float64 {
	const latencies, wait = 2, 0.5
	return float64(d.inFlight) / (throughput*(latencies*d.usual+wait) + byChance)
}
