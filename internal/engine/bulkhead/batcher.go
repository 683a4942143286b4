package bulkhead

import (
	"fmt"
	"math"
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

	// fewSlowCalls may outlast a batch, however small.
	fewSlowCalls = 3

	// longLag begins a test.
	longLag = 2 * batchTime
	// shortLag is as good as none.
	shortLag = batchTime / 4
	// settlingTime is how long the lag may take to go once no calls start. Other guards need it to begin their tests.
	settlingTime = 250 * time.Millisecond
	// toleranceLasts is for how long it takes more than a longLag to begin a test, once following has failed.
	toleranceLasts = 30 * time.Second
)

// A batcher protects a server that is short of CPU. Requests then queue in Go's scheduler before they reach the
// bulkhead, so a handler that computes and returns shows the controller neither latency nor calls in flight.
// What does show is the lag: how long a goroutine that is ready waits for its turn.
//
// Once the lag is long the batcher is [Testing]. It lets calls start only in batches, each as soon as the last has
// had its turn. The cores stay busy, but the queue is now the bulkhead's, which has priorities. After each batch the
// lag is measured with no call started. That tells the calls' work from the background: pauses and other goroutines.
// It is [Limiting], so that calls may be rejected, only while its [backlog] is proof that the queue will not drain.
//
// A handler that computes for long, or after some I/O, does not end in its first turn, and would look like the
// background. So each batch is followed until its calls have ended. That is only sound while they end soon and leave
// no lag behind, and only harmless while the cores can spare the idle time. Otherwise the test goes on by first
// turns. Holding calls may then do no good at all, so the next test waits for twice the lag.
type batcher struct {
	state   State
	backlog backlog

	tolerated      time.Duration // a lag that begins no test
	toleratedUntil int64

	test batchTest
}

// A batchTest is what is known since a long lag was last seen.
type batchTest struct {
	lag        time.Duration // that began it
	settleBy   int64
	settled    bool // the lag has gone, or as much of it as will with no call started
	follows    bool // each batch is followed until its calls have ended
	background time.Duration

	// To stop following may let the whole queue go at once. So once that is long, a garbage collection does not
	// stop it, unless such batches take a quarter of a period.
	trusted   bool
	disturbed time.Duration

	allowance int // calls that may yet start in this batch
	started   int // those that have

	calls, work, idle float64 // of a batch, on average; the times are in seconds
}

// A batch is what one showed.
type batch struct {
	calls      int
	work       time.Duration // for which its calls kept the cores busy
	idle       time.Duration // for which the cores had nothing to do
	ended      int           // those of them that have ended since
	foreign    bool          // other work got in the way of following them
	background time.Duration // the lag after that
	crowded    bool          // as many calls are waiting as ever should
}

// allows reports whether a call may start.
func (p *batcher) allows() bool { return p.state == Open || p.test.allowance > 0 }

// offer counts a call that wants a slot.
func (p *batcher) offer() { p.backlog.period.offered++ }

// giveUp counts a caller who would wait no longer, though next in line.
func (p *batcher) giveUp() { p.backlog.period.gaveUp++ }

// start counts a call that has got a slot.
func (p *batcher) start() {
	p.test.allowance--
	p.test.started++
}

// seeLag begins a test if the lag is long. A test that goes by first turns begins afresh, since it has failed.
func (p *batcher) seeLag(now int64, lag time.Duration) {
	if lag <= longLag && now >= p.toleratedUntil {
		p.tolerated = 0
	}
	following := p.state != Open && p.test.follows
	if following || lag <= max(longLag, p.tolerated) {
		return
	}
	if p.state == Open {
		p.state = Testing
	}
	p.test = batchTest{lag: lag, follows: true}
}

// openBatch allows as many calls as should take the target time, and at least one for each core.
// Until the lag has settled, batches are empty.
func (p *batcher) openBatch(cores int) {
	t := &p.test
	size := float64(batchGrowth * t.started)
	if t.work > 0 {
		target := max(batchTime.Seconds(), backgroundFactor*t.background.Seconds(), idleFactor*t.idle)
		size = min(size, t.calls*target/t.work)
	}
	t.started = 0
	if t.settled {
		t.allowance = max(int(math.Ceil(size)), cores*max(int(backgroundFactor*t.background/longestTurn), 1))
	}
}

// closeBatch lets no more calls start, and returns how many did.
// If fewer wanted to than were allowed, the queue is gone, and so a test is over.
func (p *batcher) closeBatch() int {
	if p.test.allowance > 0 && p.state == Testing {
		p.state = Open
	}
	p.test.allowance = 0
	return p.test.started
}

func (p *batcher) endBatch(now int64, b batch) {
	if p.state == Open {
		return
	}
	p.seeLag(now, b.background)
	t := &p.test
	if !t.settled {
		p.settle(now, b.background)
		return
	}
	// A few slow calls in one batch are chance, unless it is all that is known.
	late := b.calls - b.ended
	slow := late > b.ended && (late > fewSlowCalls || t.calls == 0)
	if b.calls > 0 {
		t.background += time.Duration(batchWeight * float64(b.background-t.background))
		t.calls += batchWeight * (float64(b.calls) - t.calls)
		t.work += batchWeight * (b.work.Seconds() - t.work)
		t.idle += batchWeight * (b.idle.Seconds() - t.idle)
	}
	if slow || b.foreign || b.background > shortLag {
		t.disturbed += b.work + b.idle + b.background
		if !t.trusted {
			p.stopFollowing(now)
		}
	}
	p.judge(now, b)
}

// settle takes a lag from before the first call of a test has started. What stays of it was never the calls'.
func (p *batcher) settle(now int64, lag time.Duration) {
	t := &p.test
	if t.settleBy == 0 {
		wait := settlingTime
		if p.tolerated > 0 { // the lag has doubled, as other work seldom does, and the calls may need several turns
			wait = max(wait, turnsInCall*lag)
		}
		t.settleBy = now + int64(wait)
	}
	if lag > shortLag && now < t.settleBy {
		return
	}
	if lag > shortLag {
		p.stopFollowing(now)
	}
	t.settled = true
	t.background = lag
	p.backlog.resume(now)
}

// stopFollowing forgets what the batches so far seemed to show, since the work may not have been theirs.
func (p *batcher) stopFollowing(now int64) {
	t := &p.test
	if !t.follows {
		return
	}
	t.follows = false
	t.calls, t.work, t.idle = 0, 0, 0
	p.tolerated = 2 * max(t.lag, settlingTime)
	p.toleratedUntil = now + int64(toleranceLasts)
}

// judge adds a batch to the backlog, and at the end of a period decides whether calls may be shed in the next.
func (p *batcher) judge(now int64, b batch) {
	p.backlog.period.started += b.calls
	p.backlog.period.idle += b.idle
	p.backlog.period.crowded = b.crowded
	if !p.backlog.endPeriod(now) {
		return
	}
	last := p.backlog.last
	p.test.trusted = p.backlog.behind >= harmfulBacklog && p.test.disturbed < last.length/4
	p.test.disturbed = 0
	if last.shortage() <= 0 && last.started < last.offered {
		p.stopFollowing(now) // its idle time is all that keeps the queue from emptying
	}
	p.state = Testing
	if p.backlog.proven() {
		p.state = Limiting
	}
}

// evidence says why the batcher is not open.
func (p *batcher) evidence() string {
	if p.state == Limiting {
		return p.backlog.evidence()
	}
	return fmt.Sprintf("goroutines waited %d ms for a core", p.test.lag.Milliseconds())
}
