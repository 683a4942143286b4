package bulkhead

import (
	"fmt"
	"time"
)

const (
	// batchTime is how long a batch of calls should keep the cores busy. A critical call waits for one or two.
	batchTime = 25 * time.Millisecond
	// backgroundFactor is how many times as long as the process's other work a batch may run.
	// That work gets two turns for each batch, so calls can have about 70% of the CPU whatever it does.
	backgroundFactor = 6
	// idleFactor is how many times as long as the cores are idle, while its calls wait for I/O, a batch may run.
	idleFactor = 3
	// batchGrowth is how many times as large as the last one a batch may be.
	batchGrowth = 4
	// batchWeight is how much the last batch counts in the averages.
	batchWeight = 0.25

	// settlingTime is how long the lag may take to go once no calls start. Other guards need it to begin their tests.
	settlingTime = 250 * time.Millisecond

	// followAgainAfter is for how long batches are not followed, once that has proved unsound.
	followAgainAfter = 30 * time.Second

	// A shortage is proved by this many periods in a row, and one period without it ends the proof.
	shortagePeriod  = 500 * time.Millisecond
	shortagePeriods = 4
	// shortageExcess is how many calls must come in such a period for each that starts.
	shortageExcess = 1.05
)

// A batcher protects a server that is short of CPU. Requests then queue in Go's scheduler before they reach the
// bulkhead, so a handler that computes and returns shows the controller neither latency nor calls in flight.
// What does show is the lag: how long a goroutine that is ready waits for its turn.
//
// Once the lag is long the batcher is [Testing]. It lets calls start only in batches, each as soon as the last has
// had its turn. The cores stay busy, but the queue is now the bulkhead's, which has priorities. After each batch the
// lag is measured with no call started. That tells the calls' work from the background: pauses and other goroutines.
//
// A handler that computes for long, or after some I/O, does not end in its first turn, and would look like the
// background. So at first each batch is followed until all calls have ended. That is only sound while they end
// soon and leave no lag behind. Once they do not, the batcher goes by first turns, and the rest is the controller's.
//
// It is [Limiting], so that calls may be rejected, only once more have come than could start, for several
// periods in a row in which their own work took most of the time.
type batcher struct {
	state      State
	background time.Duration
	settled    bool  // in this test, the lag has gone with no call started
	follows    bool  // each batch is followed until all calls have ended
	followFrom int64 // when that may be tried again

	allowance int // calls that may yet start in this batch
	started   int // those that have

	calls, work, idle float64 // of a batch, on average; the times are in seconds

	period   period
	periods  int           // in a row that showed a shortage
	peak     float64       // the most calls that came a second in those
	shortage period        // the last of those
	lag      time.Duration // that began the test
}

// A batch is what one showed.
type batch struct {
	calls      int
	waited     time.Duration // for other bulkheads' batches
	work       time.Duration // for which its calls kept the cores busy
	idle       time.Duration // for which they did not, if they were followed
	ended      bool          // they were followed to their end
	background time.Duration // the lag after that
}

// A period sums up about half a second of batches.
type period struct {
	from             int64
	length           time.Duration // once it is over
	offered, started int
	work, idle       time.Duration
}

func (p period) rate(calls int) float64 { return float64(calls) / p.length.Seconds() }

// target is how long a batch should take.
func (p *batcher) target() time.Duration { return max(batchTime, backgroundFactor*p.background) }

// allows reports whether a call may start.
func (p *batcher) allows() bool { return p.state == Open || p.allowance > 0 }

// offer counts a call that wants a slot.
func (p *batcher) offer() { p.period.offered++ }

// start counts a call that has got one.
func (p *batcher) start() {
	p.allowance--
	p.started++
}

// seeLag takes a lag that was measured while calls started freely, and begins a test if it is long.
func (p *batcher) seeLag(now int64, lag time.Duration) {
	if p.state != Open {
		return
	}
	if lag < p.background {
		p.background -= (p.background - lag) / 8
	}
	if lag > 2*p.target() {
		*p = batcher{state: Testing, background: p.background, followFrom: p.followFrom, lag: lag}
		p.follows, p.period.from = now >= p.followFrom, now
	}
}

// openBatch allows as many calls as should take the target time, and at least one for each core.
// Until the lag has settled, batches are empty.
func (p *batcher) openBatch(cores int) {
	size := float64(batchGrowth * p.started)
	if p.work > 0 {
		size = min(size, p.calls*max(p.target().Seconds(), idleFactor*p.idle)/p.work)
	}
	p.started = 0
	if p.settled {
		p.allowance = max(int(size), cores)
	}
}

// closeBatch lets no more calls start, and returns how many did.
// If fewer wanted to than were allowed, the queue is gone, and so a test is over.
func (p *batcher) closeBatch() int {
	if p.allowance > 0 && p.state == Testing {
		p.state = Open
	}
	p.allowance = 0
	return p.started
}

func (p *batcher) endBatch(now int64, b batch) {
	if p.state == Open {
		return
	}
	if !p.settled {
		p.settle(now, b.background)
	}
	if p.settled && p.follows && (!b.ended || b.background > batchTime/4) {
		p.stopFollowing(now)
		return
	}
	if b.calls > 0 {
		p.background += time.Duration(batchWeight * float64(b.background-p.background))
		p.calls += batchWeight * (float64(b.calls) - p.calls)
		p.work += batchWeight * (b.work.Seconds() - p.work)
		p.idle += batchWeight * (b.idle.Seconds() - p.idle)
		p.period.started += b.calls
		p.period.work += b.waited + b.work
		p.period.idle += b.idle
	}
	if p.settled && time.Duration(now-p.period.from) >= shortagePeriod {
		p.endPeriod(now)
	}
}

// settle takes a lag from before the first call of a test has started. If that stays long, it was never the calls'.
func (p *batcher) settle(now int64, lag time.Duration) {
	if lag <= p.target()/2 {
		p.settled, p.period = true, period{from: now}
	} else if time.Duration(now-p.period.from) >= settlingTime {
		p.state, p.background = Open, lag
	}
}

// stopFollowing forgets what the batches so far seemed to show, since the work may not have been theirs.
func (p *batcher) stopFollowing(now int64) {
	p.follows, p.followFrom = false, now+int64(followAgainAfter)
	p.calls, p.work, p.idle, p.period.work = 0, 0, 0, 0
	p.dropProof()
}

func (p *batcher) dropProof() { p.state, p.periods, p.peak = Testing, 0, 0 }

func (p *batcher) endPeriod(now int64) {
	ended := p.period
	ended.length = time.Duration(now - ended.from)
	p.period = period{from: now}

	demand := ended.rate(ended.offered)
	capacity := float64(ended.started) / (ended.length - ended.idle).Seconds()
	fits := demand <= shortageExcess*capacity
	// After a burst of costly calls, cheap ones can come faster than those start, though the worst is over.
	ebbing := p.state == Testing && demand < p.peak*2/3
	switch {
	case fits && ended.idle > ended.length/10: // the idle time may be all that keeps the queue from emptying
		p.stopFollowing(now)
	case fits || ebbing || ended.work < ended.length/2:
		p.dropProof()
	default:
		p.periods++
		p.peak = max(p.peak, demand)
		p.shortage = ended
		if p.periods >= shortagePeriods {
			p.state = Limiting
		}
	}
}

// evidence says why the batcher is not open.
func (p *batcher) evidence() string {
	if p.state == Limiting {
		s := p.shortage
		busy := min(100*s.work.Seconds()/s.length.Seconds(), 100)
		return fmt.Sprintf("short of CPU: %.0f calls came a second, and the %.0f that started took %.0f%% of the time",
			s.rate(s.offered), s.rate(s.started), busy)
	}
	return fmt.Sprintf("goroutines waited %d ms for a core", p.lag.Milliseconds())
}
