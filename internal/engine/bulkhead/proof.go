package bulkhead

import (
	"math"
	"time"
)

// Proof that nothing renews lasts for the longest of these. It takes calls to renew it, and they may be few.
const (
	proofLasts     = 10 * time.Second
	proofLatencies = 40
	proofCalls     = 200

	// If latency is even, one call renews it.
	evenProofLasts     = proofLasts / 4
	evenProofLatencies = 30
	evenProofCalls     = 50
)

const (
	// Dips and bumps add their scores up, less an allowance for chance, as in a CUSUM chart.
	allowance = 0.5
	renewal   = 2.5

	// The tolerance is multiplied by a leeway. A longer queue is easier to see, and a base that is too low does less harm.
	unprovenLeeway = 1.5
	mostLeeway     = 2

	// A base is given up at this age of its proof, if latency is this far above its target.
	lapseAge, lapseAbove = 1.2, 1.3
	lastAge              = 2 // and at this age in any case
)

// A proof is the evidence that the limit helps. While there is none, calls wait and none is shed.
//
// A [hold] alone is not proof, since slow calls may have happened to end during it. Latency must also rise
// again at the limit, or fall again in a [dip]. And proof expires: the dependency may have gained workers and
// become slower, or the mix of calls may have changed. Dips and bumps renew it as long as latency follows them.
type proof struct {
	proven   bool
	evidence reason
	leeway   float64

	since    int64   // when it last started afresh
	renewed  int64   // or began
	calls    int     // sent since then
	fell     bool    // latency has fallen once
	sudden   bool    // the hold came with more calls than the dependency had ever served
	peak     float64 // the latency before the hold, until the calls after it have been compared
	peakKind kind    // of most of the calls that took so long. Those that go first may have been quick all along
	low      sample  // those calls
	lapsed   bool    // there was proof before, or another base

	// A limit that has halved may rest on a base that is too low, which calls that are quick by chance would
	// keep for ever. Until a dip shows a queue they renew nothing, and the base goes when the proof does.
	baseInDoubt bool

	dip    dip
	doubts int // dips that are to follow soon
	dips   int
	falls  float64 // the sum of their scores for being faster than the calls between them
	bump   bump
	rises  float64 // the same for being slower
	spell  spell
}

// restart drops all evidence.
func (p *proof) restart(now int64) {
	p.proven, p.fell, p.sudden = false, false, false
	p.baseInDoubt = false
	p.since, p.leeway, p.peak = now, unprovenLeeway, 0
	p.low.clear()
	p.renew(now)
	p.doubt()
}

func (p *proof) sawFall(from, to float64) {
	p.fell = true
	if !p.proven {
		p.evidence = reason{cause: holdHelped, from: from, to: to}
	}
}

func (p *proof) prove(limit float64, now int64) {
	p.proven, p.lapsed = true, false
	p.leeway, p.peak = 1, 0
	p.evidence.calls = math.Ceil(limit)
	p.renew(now)
}

func (p *proof) renew(now int64) { p.renewed, p.calls, p.falls, p.dips = now, 0, 0, 0 }

// doubt follows a new base.
func (p *proof) doubt() {
	p.dip.cancel()
	p.falls, p.doubts = 0, 2
	p.spell.end()
}

// update reads a dip or a bump that is over, and plans the next.
func (p *proof) update(s *steering, now int64) {
	d := &p.dip
	if d.unread && now >= d.end && s.ready(d.calls, now) {
		d.unread = false
		p.afterDip(s, now)
	}
	if p.bump.over(now) {
		p.rises = max(p.rises+s.recent.faster(p.bump.calls, 0, sameKind, now)-allowance, 0)
		if p.rises >= renewal {
			p.renewed, p.calls, p.rises = now, 0, 0
		}
		p.bump.calls.clear()
	}
	if now < d.end || d.unread {
		return
	}
	if d.end > 0 && d.until%roundPeriod(routinePeriod*s.base.mean) == 0 && !s.base.even() {
		p.bump = newBump(d.end, &s.base, s.target())
	}
	period := float64(routinePeriod)
	if p.doubts > 0 || !p.proven || p.leeway > 1 {
		period, p.doubts = doubtPeriod, max(p.doubts-1, 0)
	}
	d.plan(now, s.base.mean, s.target()-s.base.mean, period)
}

func (p *proof) afterDip(s *steering, now int64) {
	dipped := p.dip.calls
	p.lookForBase(dipped.sentAfter(p.dip.start), s, now)
	if len(dipped) < minWindow {
		return
	}
	p.falls = max(p.falls+dipped.faster(s.recent, sameWithin*s.base.mean/2, sameKind, now)-allowance, 0)
	p.dips++
	if p.falls >= renewal {
		p.renewed, p.calls = now, 0
		p.baseInDoubt = false
	}
	switch {
	case p.proven && p.falls >= renewal:
		p.falls = 0
	case !p.proven && p.falls >= beyondChance:
		again := p.dips > 1 || p.fell
		p.sawFall(s.recent.median(now), dipped.median(now))
		if again && time.Duration(now-p.since) > longestHold {
			p.prove(s.limit, now)
		}
	}
	if s.learn(dipped, p.dip.joint, now) {
		p.renew(now)
	}
	p.dip.calls.clear()
}

// lookForBase renews the proof if latency is even, and a call was as fast as the base. One such call is enough.
func (p *proof) lookForBase(calls sample, s *steering, now int64) {
	if p.baseInDoubt {
		return
	}
	mean, _ := calls.moments(now)
	if len(calls) > 0 && s.base.even() && mean < s.target() && calls.fastest(now) < (1+sameWithin)*s.base.quick(now) {
		p.renewed, p.calls = now, 0
	}
}

// age is the time since the proof was renewed, as a share of how long it lasts.
func (p *proof) age(s *steering, now int64) float64 {
	lasts, calls := max(float64(proofLasts), proofLatencies*s.base.mean), float64(proofCalls)
	if s.base.even() {
		lasts, calls = max(float64(evenProofLasts), evenProofLatencies*s.base.mean), evenProofCalls
	}
	// A limit that was cut by mistake lets few calls through, which must not make the mistake last.
	took := float64(now - p.renewed)
	sent := max(float64(p.calls), took*max(s.share, s.limit)/s.target())
	return min(took/lasts, sent/calls)
}

// afterWindow takes a window and its excess. It returns the reason why the proof has lapsed, if it has.
func (p *proof) afterWindow(s *steering, excess float64, now int64) (why cause) {
	p.baseInDoubt = p.baseInDoubt || s.callsDiffer && 2*s.limit < s.share
	p.lookForBase(s.window.sample, s, now)
	age := p.age(s, now)
	if p.proven && age > 1 {
		p.proven, p.fell, p.sudden, p.lapsed = false, false, false, true
		why = expired
	}
	p.leeway = min(math.Exp2(max(2*age-1, 0)), mostLeeway)
	if !p.proven {
		p.leeway = max(p.leeway, unprovenLeeway)
		if !p.staysLow(s.window.sample, now) {
			return holdDidNotHelp
		}
		if p.fell && p.sudden && excess > 0 && s.aboveBase(now) {
			p.prove(s.limit, now)
		}
	}
	since := s.recent.sentAfter(p.renewed + int64(s.target()))
	switch {
	case !p.proven && (age > lapseAge && s.aboveTarget(since, now) || age > lastAge && len(since) >= sampleSize/2):
		s.raiseBase(since, now)
	case p.baseInDoubt && s.base.even() && age > 1 && len(since) >= sampleSize/2:
		s.raiseBase(since, now)
	case p.spell.cutInVain(s, excess, now):
		s.raiseBase(p.spell.later, now)
	default:
		return why
	}
	return cutsDidNotHelp
}

// staysLow checks a hold's few probes against the first calls after it.
func (p *proof) staysLow(calls sample, now int64) bool {
	if len(p.low) < 2*minWindow {
		for _, call := range calls {
			if sameKind(call.kind, p.peakKind) {
				p.low.add(call)
			}
		}
	}
	if p.peak == 0 || len(p.low) < minWindow {
		return true
	}
	low := p.low.median(now)
	if !p.fell && low*moved > p.peak {
		return false
	}
	p.sawFall(p.peak, low)
	p.peak = 0
	return true
}
