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
	// batchGrowth is how many times as large as the last one a batch may be.
	batchGrowth = 4
	// batchWeight is how much the last batch counts in the averages.
	batchWeight = 0.25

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
// had its turn. No core goes idle, but the queue is now the bulkhead's, which has priorities. After each batch the
// lag is measured with no call started. That tells the calls' work from the background: pauses and other goroutines.
//
// It is [Limiting], so that calls may be rejected, only once more have come than could start, for several
// periods in a row in which their own work took most of the time.
type batcher struct {
	state      State
	background time.Duration

	allowance int // calls that may yet start in this batch
	started   int // those that have
	batches   int // since the lag was found to be long

	calls, work float64 // of a batch, on average; the work is in seconds

	period   period
	periods  int           // in a row that showed a shortage
	shortage period        // the last of those
	lag      time.Duration // that began the test
}

// A batch is what one showed.
type batch struct {
	calls      int
	waited     time.Duration // for other bulkheads' batches
	work       time.Duration // for which its calls kept the cores busy
	background time.Duration // the lag after that
}

// A period sums up about half a second of batches.
type period struct {
	from             int64
	length           time.Duration // once it is over
	offered, started int
	work             time.Duration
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
		*p = batcher{state: Testing, background: p.background, period: period{from: now}, lag: lag}
	}
}

// openBatch allows as many calls as should take the target time, and at least one for each core.
// The first batch is empty, and only finds the background.
func (p *batcher) openBatch(cores int) {
	size := float64(batchGrowth * p.started)
	if p.work > 0 {
		size = min(size, p.calls*p.target().Seconds()/p.work)
	}
	p.started = 0
	if p.batches > 0 {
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
	if p.batches == 0 && b.background > p.target()/2 { // the lag was never the calls'
		p.state, p.background = Open, b.background
		return
	}
	p.batches++
	p.background += time.Duration(batchWeight * float64(b.background-p.background))
	if b.calls > 0 {
		p.calls += batchWeight * (float64(b.calls) - p.calls)
		p.work += batchWeight * (b.work.Seconds() - p.work)
		p.period.started += b.calls
		p.period.work += b.waited + b.work
	}
	if time.Duration(now-p.period.from) >= shortagePeriod {
		p.endPeriod(now)
	}
}

func (p *batcher) endPeriod(now int64) {
	ended := p.period
	ended.length = time.Duration(now - ended.from)
	p.period = period{from: now}
	short := float64(ended.offered) > shortageExcess*float64(ended.started) && ended.work > ended.length/2
	// After a burst of costly calls, cheap ones can come faster than those start, though the worst is over.
	ebbing := p.state == Testing && p.periods > 0 && ended.rate(ended.offered) < p.shortage.rate(p.shortage.offered)*2/3
	if !short || ebbing {
		p.state, p.periods = Testing, 0
		return
	}
	p.periods++
	p.shortage = ended
	if p.periods >= shortagePeriods {
		p.state = Limiting
	}
}

// evidence says why the batcher is not open.
func (p *batcher) evidence() string {
	if s := p.shortage; p.state == Limiting {
		const text = "the server is short of CPU: %.0f calls came a second, and the %.0f that started took %.0f%% of the time"
		return fmt.Sprintf(text, s.rate(s.offered), s.rate(s.started), min(100*s.work.Seconds()/s.length.Seconds(), 100))
	}
	return fmt.Sprintf("goroutines waited %d ms for a core", p.lag.Milliseconds())
}
