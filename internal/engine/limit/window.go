package limit

import "slices"

// The three windows differ only in their grain and in when a permit returns.
// Permits given within one grain share an entry that has the latest of their
// times: a fixed window has one entry, a sliding window at most eleven.

// ReturnAt returns when a permit that was given at this time is back.
func (s *Spec) ReturnAt(given int64) int64 {
	if s.Kind == FixedWindow {
		if s.Zone != nil {
			return s.windowEnd(given)
		}
		given -= given % int64(s.Per)
	}
	return given + int64(s.Per)
}

func (s *Spec) sameGrain(a, b int64) bool {
	if s.Zone != nil {
		return s.windowEnd(a) == s.windowEnd(b)
	}
	return a/s.Grain == b/s.Grain
}

// maxKept bounds the entries that stay in a log for the sake of an earlier rule.
const maxKept = 4096

// changeWindow keeps the entries that a longer window would still count, and counts them again if one returns.
func (c *keyState) changeWindow(old *Spec) {
	switch x := c.more; {
	case x == nil:
	case c.spec.Longest() > old.Longest() && x.keep > c.at:
		for ; x.head > 0; x.head-- {
			c.used += float64(x.log[x.head-1].n)
		}
		x.keep = 0
	case c.spec.Longest() < old.Longest() && c.used > 0:
		if x.keep <= c.at {
			x.log, x.head = slices.Delete(x.log, 0, x.head), 0
		}
		x.keep = max(x.keep, old.ReturnAt(x.log[len(x.log)-1].at))
	}
}

// expire drops the permits that are back by now.
func (c *keyState) expire(now int64) {
	c.at = max(c.at, now)
	for x := c.more; c.used > 0 && c.spec.ReturnAt(x.log[x.head].at) <= c.at; x.head++ {
		c.used -= float64(x.log[x.head].n)
	}
}

func (c *keyState) windowWait(cost int64) int64 {
	if c.used == 0 {
		return 0
	}
	x := c.more
	turn := max(c.at, x.log[len(x.log)-1].at) // nobody overtakes a call that is waiting
	over := int64(c.used) + cost - c.spec.N
	for i := x.head; over > 0; i++ {
		over -= x.log[i].n
		turn = max(turn, c.spec.ReturnAt(x.log[i].at))
	}
	return turn - c.at
}

func (c *keyState) record(at, n int64) {
	x := c.extra()
	c.used += float64(n)
	if last := len(x.log) - 1; last >= x.head && c.spec.sameGrain(x.log[last].at, at) {
		x.log[last] = entry{at, x.log[last].n + n}
		return
	}
	if len(x.log) == cap(x.log) && x.head >= len(x.log)/2 && (x.keep <= c.at || x.head > maxKept) {
		x.log, x.head = slices.Delete(x.log, 0, x.head), 0
	}
	x.log = append(x.log, entry{at, n})
}

// erase takes back n permits that were given at this time.
func (c *keyState) erase(at, n int64) {
	if c.used == 0 || c.spec.ReturnAt(at) <= c.at {
		return
	}
	x, i := c.more, len(c.more.log)
	for i > x.head && x.log[i-1].at >= at {
		i--
	}
	if i == len(x.log) {
		return
	}
	n = min(n, x.log[i].n)
	c.used -= float64(n)
	if x.log[i].n -= n; x.log[i].n == 0 {
		x.log = slices.Delete(x.log, i, i+1)
	}
}
