package room

import "time"

// A delay tells when requests are queueing, wherever that is: in a bulkhead further down, or in the site itself.
// It never begins the waiting, since a site may be slow for other reasons. Its times are in seconds.
type delay struct {
	inFlight int
	batch    struct{ seconds, responses, span float64 } // not yet averaged
	usual    float64                                    // the latency without a queue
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
func (d *delay) measure(elapsed time.Duration) {
	const falling, rising, enough = 5, 120, 20
	d.batch.span += elapsed.Seconds()
	if d.batch.responses < enough {
		return
	}
	switch mean := d.batch.seconds / d.batch.responses; {
	case d.usual == 0:
		d.usual = mean
	case mean < d.usual:
		d.usual += (mean - d.usual) * share(d.batch.span, falling)
	default:
		d.usual += (mean - d.usual) * share(d.batch.span, rising)
	}
	d.batch = delay{}.batch
}

// backlog compares the requests in flight with what the throughput explains, by Little's law, and
// a short wait. Above 1, they are queueing.
func (d *delay) backlog(throughput float64) float64 {
	const latencies, wait = 2, 0.5
	return float64(d.inFlight) / (throughput*(latencies*d.usual+wait) + byChance)
}
