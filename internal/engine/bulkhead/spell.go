package bulkhead

import "math"

const spellLatencies = 16 // the shortest spell that shows anything

// A spell is a run of windows whose latency is above the target, and much the same, while the limit is cut
// again and again. It shows sooner than the end of a [proof] that the dependency has become slower.
type spell struct {
	since        int64
	limit        float64 // when it began; 0 if there is no spell
	excess       float64
	first, later sample // before the limit had fallen far, and after
}

func (p *spell) end() { *p = spell{first: p.first[:0], later: p.later[:0]} }

// floor is the least limit for now. A lower one would leave too few calls to judge the spell by.
func (p *spell) floor() float64 { return p.limit / 3 }

// cutInVain takes a window. It reports whether latency has stayed the same while the limit fell to a third.
// Other instances can cause that too, so it also takes a latency that they would not put up with.
func (p *spell) cutInVain(s *steering, excess float64, now int64) bool {
	p.excess = p.excess/2 + excess
	if p.excess <= 0 {
		p.end()
		return false
	}
	if !p.add(s, now) {
		return false
	}
	latency := p.later.median(now)
	if len(p.later) < 2*minWindow || float64(now-p.since) < max(spellLatencies*latency, 3*s.lag) {
		return false
	}
	mean, _ := p.later.moments(now)
	fastest := min(p.first.fastest(now), p.later.fastest(now))
	farAbove := mean > 2*s.strictTarget() || fastest > min(s.target(), clearly*s.base.quantile(0.9, now))
	helped := latency*slightly < p.first.median(now) || !s.base.even() && s.proof.renewed > p.since
	if helped || !farAbove {
		p.end()
		return false
	}
	return true
}

// add keeps the window's calls, and reports whether the limit has fallen far.
func (p *spell) add(s *steering, now int64) (far bool) {
	calls := s.window.sample
	if p.differs(calls, s.base.spread, now) {
		if calls.median(now) < p.first.median(now) {
			p.end()
		} else {
			p.first.replace(calls)
			p.later.clear()
		}
	}
	if p.limit == 0 {
		p.limit, p.since = s.limit, now
	}
	switch {
	case s.limit > p.limit/1.5 && (s.limit > leastLimit || len(p.first) == 0):
		p.first.add(calls...)
	case s.limit <= max(p.limit/2.5, leastLimit):
		p.later.add(calls...)
		return true
	}
	return false
}

// differs reports whether the calls' latency is unlike that of the spell, by more than chance explains.
func (p *spell) differs(calls sample, spread float64, now int64) bool {
	if len(p.first) == 0 {
		return false
	}
	_, own := p.first.moments(now)
	chance := beyondChance * math.Sqrt(max(own, spread)/float64(min(len(calls), len(p.first))))
	return math.Abs(math.Log(calls.median(now)/p.first.median(now))) > noticeable+chance
}
