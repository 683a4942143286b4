package bulkhead

import (
	"math"
	"time"
)

// Proof that nothing renews lasts for this time, or this many latencies if that is longer.
const (
	proofLasts     = 4 * time.Second
	proofLatencies = 16
)

// A proof keeps checking that the limit helps. The dependency may have gained workers and become slower,
// or the mix of calls may have changed. Latency then stays above the base, however low the limit is.
//
// Two things show it. One is a [dip] that does not bring latency down. The other takes fewer calls,
// but only finds large changes: a spell in which the limit is cut again and again, to no effect.
type proof struct {
	renewed int64 // when a dip last showed that the limit helps
	fastAt  int64 // when a call was last as fast as the base
	slow    int   // calls measured since then

	dip    dip
	doubts int // dips that are to follow soon
	spell  spell

	lapsed bool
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
	p.renewed, p.fastAt, p.slow = now, now, 0
	p.dip = dip{calls: p.dip.calls[:0]}
	p.doubt()
}

// doubt follows a new base.
func (p *proof) doubt() {
	p.doubts = 2
	p.spell.end()
}

func (p *spell) end() { *p = spell{first: p.first[:0], later: p.later[:0]} }

// floor is the least limit for now. A lower one would leave too few calls to judge the spell by.
func (p *proof) floor() float64 { return p.spell.limit / 4 }

func expired(since, now int64, latency float64) bool {
	return float64(now-since) > max(float64(proofLasts), proofLatencies*latency)
}

// update reads a dip that is over, and plans the next. It returns the reason why the proof has lapsed, if it has.
func (p *proof) update(s *steering, now int64) cause {
	d := &p.dip
	if d.unread && now >= d.until && s.ready(d.calls, now) {
		d.unread = false
		if why := p.afterDip(s, now); why != noCause {
			return why
		}
	}
	if now >= d.end && !d.unread {
		period := float64(routinePeriod)
		if p.doubts > 0 {
			period = doubtPeriod
			p.doubts--
		}
		d.plan(now, (s.base.mean+s.target())/2, s.target()-s.base.mean, s.limit, period)
	}
	return noCause
}

// afterDip asks whether the calls of the last dips were more like the base, or like the calls in between.
// Any dip can lower the base, but only one that all instances made can raise it, or end the proof.
func (p *proof) afterDip(s *steering, now int64) cause {
	dipped := p.dip.calls
	p.note(dipped, s, now)
	if len(dipped) < minWindow {
		return noCause
	}
	lower := s.base.beatenBy(dipped, now)
	wait := s.target() - s.base.mean
	higher := s.base.faster(dipped, wait/2, sameKind, now)
	fell := dipped.faster(s.recent, sameWithin*s.base.mean, sameKind, now)
	switch {
	case lower:
		s.rebase(dipped, now)
		p.renewed = now
	case higher < max(fell, 0) || fell >= beyondChance:
		thin := s.base.spread > sameWithin && len(s.base.sample) < baseSize
		if (p.dip.joint || thin) && s.base.faster(dipped, sameWithin*s.base.mean, sameKind, now) < 2 {
			s.base.addUpTo(baseSize, dipped...)
		}
		p.renewed, p.lapsed = now, p.lapsed && higher >= 0
	case !p.dip.joint:
	case expired(p.renewed, now, s.base.mean) && (higher >= beyondChance && fell < 1 || len(dipped) == sampleSize):
		p.found = dipped
		return dipsDidNotHelp
	default: // it takes more calls, or more time, to tell
		return noCause
	}
	p.dip.calls.clear()
	return noCause
}

// note looks for a call that was as fast as the base. A queue empties now and then, at least in a dip.
func (p *proof) note(calls sample, s *steering, now int64) {
	p.slow += len(calls)
	if calls.fastest(now) < s.base.median(now)+(s.target()-s.base.mean)/2 {
		p.fastAt, p.slow = now, 0
	}
}

// afterWindow takes a window and its excess. It returns the reason why the proof has lapsed, if it has.
func (p *proof) afterWindow(s *steering, excess float64, now int64) cause {
	p.note(s.window.sample, s, now)
	if p.slow >= 2*sampleSize && expired(p.fastAt, now, 2*s.base.mean) {
		p.found = s.recent
		return dipsDidNotHelp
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
	if len(p.later) < 2*minWindow || float64(now-p.since) < proofLatencies*latency {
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
