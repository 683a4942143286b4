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

	evenSooner = 4 // as many times sooner if latency is even, since one call then renews it

	spellLatencies = 16 // the least for a spell to end it sooner
)

// A proof keeps checking that the limit helps. The dependency may have gained workers and become slower,
// or the mix of calls may have changed. Latency then stays above the base, however low the limit is.
//
// So proof expires, unless latency is seen to come down again: as a rule in a [dip]. It ends sooner
// if latency is far above the base, and stays there through a spell in which the limit is cut again and again.
type proof struct {
	renewed int64
	calls   int // sent since then

	dip    dip
	doubts int // dips that are to follow soon
	// The sum of the dips' scores for being faster than the calls between them, and their number.
	falls, dips float64

	spell spell

	lapsed bool   // since latency was last at the base
	found  sample // once it has lapsed: the latency that no limit lowered
}

// A spell is a run of windows whose latency is above the target, and much the same.
type spell struct {
	since        int64
	limit        float64 // when it began; 0 if there is no spell
	excess       float64
	first, later sample // before the limit had fallen far, and after
}

func (p *proof) begin(now int64) {
	p.renew(now)
	p.dip = dip{calls: p.dip.calls[:0]}
	p.doubt()
}

func (p *proof) renew(now int64) { p.renewed, p.calls, p.falls, p.dips = now, 0, 0, 0 }

// doubt follows a new base.
func (p *proof) doubt() {
	p.doubts = 2
	p.spell.end()
}

func (p *spell) end() { *p = spell{first: p.first[:0], later: p.later[:0]} }

// floor is the least limit for now. A lower one would leave too few calls to judge the spell by.
func (p *proof) floor() float64 { return p.spell.limit / 4 }

// update reads a dip that is over, and plans the next.
func (p *proof) update(s *steering, now int64) {
	d := &p.dip
	if d.unread && now >= d.until && s.ready(d.calls, now) {
		d.unread = false
		p.afterDip(s, now)
	}
	if now >= d.end && !d.unread {
		period := float64(routinePeriod)
		if p.doubts > 0 {
			period = doubtPeriod
			p.doubts--
		}
		d.plan(now, s.base.mean, s.target()-s.base.mean, s.limit, period)
	}
}

// afterDip takes what the last dips showed. Any dip can lower the base, but only one
// that all instances made is added to it, since another may have met their queue.
func (p *proof) afterDip(s *steering, now int64) {
	dipped, same := p.dip.calls, sameWithin*s.base.mean
	p.lookForBase(dipped, s, now)
	if len(dipped) < minWindow {
		return
	}
	p.falls += dipped.faster(s.recent, 0, sameKind, now)
	p.dips++
	if p.falls/math.Sqrt(p.dips) >= probable {
		p.renew(now)
	}
	thin := s.base.spread > sameWithin && len(s.base.sample) < baseSize
	switch {
	case s.base.beatenBy(dipped, now):
		s.rebase(dipped, now)
		p.renew(now)
	case (p.dip.joint || thin) && s.base.faster(dipped, same, sameKind, now) < likely:
		s.base.addUpTo(baseSize, dipped...)
		p.lapsed = false
	}
	p.dip.calls.clear()
}

// lookForBase renews the proof if latency is even, and a call was as fast as the base. One such call is enough.
func (p *proof) lookForBase(calls sample, s *steering, now int64) {
	if s.base.even() && calls.fastest(now) < (1+sameWithin)*s.base.quick(now) {
		p.renew(now)
	}
}

func (p *proof) expired(s *steering, now int64) bool {
	lasts, calls := max(float64(proofLasts), proofLatencies*s.target()), proofCalls
	if s.base.even() {
		lasts, calls = max(float64(proofLasts/evenSooner), 0.75*proofLatencies*s.base.mean), calls/evenSooner
	}
	return p.calls >= calls && float64(now-p.renewed) > lasts
}

// afterWindow takes a window and its excess. It returns the reason why the proof has lapsed, if it has.
func (p *proof) afterWindow(s *steering, excess float64, now int64) cause {
	p.lookForBase(s.window.sample, s, now)
	if p.expired(s, now) {
		p.found = s.recent
		return expired
	}
	p.spell.excess = p.spell.excess/2 + excess
	if p.spell.excess <= 0 {
		p.spell.end()
		return noCause
	}
	if p.spell.cutInVain(s, now) {
		p.found = p.spell.later
		return cutsDidNotHelp
	}
	return noCause
}

// cutInVain adds a window to the spell. It reports whether latency has stayed the same while the limit fell to
// a third. Other instances can cause that too, so it also takes a latency that they would not put up with.
func (p *spell) cutInVain(s *steering, now int64) bool {
	calls := s.window.sample
	if p.differs(calls, s.base.spread, now) {
		p.end()
	}
	if p.limit == 0 {
		p.limit, p.since = s.limit, now
	}
	switch {
	case s.limit > p.limit/1.5 && (s.limit > leastLimit || len(p.first) == 0):
		p.first.add(calls...)
		return false
	case s.limit > max(p.limit/3, leastLimit):
		return false
	}
	p.later.add(calls...)
	latency, target := p.later.median(now), s.target()
	if len(p.later) < 2*minWindow || float64(now-p.since) < spellLatencies*latency {
		return false
	}
	helped := latency*1.2 < p.first.median(now)
	farAbove := latency > 2*target || min(p.first.fastest(now), p.later.fastest(now)) > target
	if helped || !farAbove {
		p.end()
		return false
	}
	return true
}

// differs reports whether the calls' latency is unlike that of the spell, by more than chance explains.
func (p *spell) differs(calls sample, spread float64, now int64) bool {
	if len(p.first) == 0 {
		return false
	}
	_, own := p.first.moments(now)
	chance := 3 * math.Sqrt(max(own, spread)/float64(min(len(calls), len(p.first))))
	return math.Abs(math.Log(calls.median(now)/p.first.median(now))) > evenTolerance+chance
}
