package bulkhead

import (
	"fmt"
	"time"
)

const (
	// backlogPeriod is how often the calls that came are compared with those that started. A longer period, such as
	// one with a pause in it, counts for no more. So a proof takes a lasting shortage, and never one event.
	backlogPeriod = 500 * time.Millisecond
	// longestBacklog is how far behind the server may fall, and still be trusted to catch up.
	longestBacklog = 4 * time.Second
	// harmfulBacklog is enough once waiting does harm of its own.
	harmfulBacklog = time.Second
	// enoughCalls is the fewest in a period for it to count in full. Among fewer, an excess is often chance.
	enoughCalls = 32
	// Waiting does harm once a caller gives up for every so many calls that start.
	startsPerLoss = 20
)

// A backlog is the evidence that a server will not catch up by itself.
//
// A burst, a pause or a busy neighbour looks just like overload for as long as it lasts, so only time can tell them
// apart. If a third of the calls that come in a second cannot start, the server has fallen a third of a second further
// behind. A backlog adds that up, and takes off what the server makes good. It is proof when the sum is as long as
// it may be, and only until the next period ends.
type backlog struct {
	behind time.Duration
	period period // the present one
	last   period
}

// A period sums up about half a second of batches.
type period struct {
	from             int64
	length           time.Duration // once it is over
	offered, started int
	gaveUp           int           // callers who were next in their lines
	crowded          bool          // as many calls were waiting as ever should
	idle             time.Duration // for which the cores had nothing to do
}

func (p period) rate(calls int) float64 { return float64(calls) / p.length.Seconds() }

// shortage is the share of the calls that could not have started, even with no core ever idle.
// It is negative if there was room for more.
func (p period) shortage() float64 {
	busy := max(p.length-p.idle, 1)
	room := float64(p.started) + float64(max(p.started, 1))*float64(p.idle)/float64(busy)
	offered := float64(p.offered)
	return (offered - room) / max(offered, room, enoughCalls)
}

func (p period) harmful() bool { return p.crowded || p.gaveUp*startsPerLoss > p.started }

// resume begins a period after a time in which no call had to wait, all of which counts as made good.
func (b *backlog) resume(now int64) {
	b.behind = max(b.behind-time.Duration(now-b.period.from), 0)
	b.period = period{from: now}
}

// endPeriod adds the present period if it is over, and reports whether it was.
func (b *backlog) endPeriod(now int64) bool {
	length := time.Duration(now - b.period.from)
	if length < backlogPeriod {
		return false
	}
	b.last = b.period
	b.last.length = length
	b.period = period{from: now}

	growth := time.Duration(b.last.shortage() * float64(backlogPeriod))
	b.behind = min(max(b.behind+growth, 0), longestBacklog)
	if growth > 0 && b.last.harmful() && b.behind >= harmfulBacklog {
		b.behind = longestBacklog
	}
	return true
}

func (b *backlog) proven() bool { return b.behind == longestBacklog && b.last.shortage() > 0 }

func (b *backlog) evidence() string {
	p := b.last
	came, started := p.rate(p.offered), p.rate(p.started)
	return fmt.Sprintf("short of CPU: %.0f calls came a second, and only %.0f could start", came, started)
}
