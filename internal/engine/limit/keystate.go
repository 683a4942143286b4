package limit

import (
	"math"
	"slices"
	"time"
)

// A keyState is what one key has spent. With nothing used, it is the same as a key never seen.
type keyState struct {
	tag uint64 // the key's hash and the kept bit
	at  int64  // the latest time seen, so that a late timestamp adds no permits
	// used is a bucket's debt at that time, or the sum of a window's log.
	used float64
	spec *Spec
	more *extra // nil for a plain bucket, which keeps a million keys small
}

type extra struct {
	// change is one more than the place of the key's latest change in its shard's list, or zero.
	// It lies beside log, since each call reads both.
	change int
	// log[head:] is a window's permits that are out, or the turns that were
	// abandoned in the middle of a bucket's queue. The oldest is first.
	log  []entry
	head int
	// warmth runs from 0, cold, to 1.
	warmth float64
	// What a key spent still counts if it comes back from a spell at a lower rate. Until
	// keep, a window holds on to log[:head]. A bucket owes shadow permits, of which fade go each nanosecond.
	keep         int64
	shadow, fade float64
	// month is a calendar month's count, set aside while the key is under a bucket, which has no place for it.
	month *keyState
}

type entry struct{ at, n int64 }

func (c *keyState) key() Key { return Key(c.tag &^ kept) }

func (c *keyState) extra() *extra {
	if c.more == nil {
		c.more = new(extra)
	}
	return c.more
}

// advance brings the state up to now, under s.
func (c *keyState) advance(s *Spec, now int64) {
	if c.spec != s {
		for _, missed := range s.changesSince(c.spec) {
			c.adopt(missed, now)
		}
		c.adopt(s, now)
	}
	switch {
	case s.IsWindow():
		c.expire(now)
	case now > c.at:
		c.drain(now)
	}
}

// adopt moves the state to another rule and keeps what was spent. A bucket
// keeps at most its new burst, or a lowered rate would shut the key out for
// many periods. See [Rule.KeepsDebt] for the exception.
func (c *keyState) adopt(s *Spec, now int64) {
	old := c.spec
	if old == nil {
		c.at = now
	}
	if old == nil || old.Rule == s.Rule {
		c.spec = s
		return
	}
	c.advance(old, min(now, s.since))
	c.spec = s
	remember := old.Temporary || s.Temporary || old.Monthly || s.Monthly
	if old.IsWindow() && s.IsWindow() {
		if remember {
			c.changeWindow(old)
		}
		return
	}
	if old.Monthly && c.used > 0 {
		c.setMonthAside(old)
	} else if s.Monthly && c.resumeMonth() {
		return
	}
	permits := c.used
	if !old.IsWindow() {
		permits /= old.Permit
	}
	if remember && !old.IsWindow() && !s.IsWindow() {
		permits = c.changeBucket(old, permits)
	} else if c.more != nil {
		c.more.keep, c.more.shadow = 0, 0
	}
	if !s.KeepsDebt || s.IsWindow() {
		permits = min(permits, float64(s.Burst))
	}
	c.used = 0
	if c.more != nil {
		c.more.log, c.more.head = nil, 0
	}
	switch {
	case !s.IsWindow():
		c.used = math.Ceil(permits * s.Permit)
	case permits > 0:
		c.record(c.at, int64(math.Ceil(permits)))
	}
}

func (c *keyState) setMonthAside(spec *Spec) {
	x := c.more
	x.month = &keyState{at: c.at, used: c.used, spec: spec, more: &extra{log: x.log, head: x.head}}
}

// resumeMonth takes up the count that was set aside, and reports whether there was one.
func (c *keyState) resumeMonth() bool {
	if c.more == nil || c.more.month == nil || c.more.month.clearAt() <= c.at {
		return false
	}
	month := c.more.month
	c.used = month.used
	*c.more = extra{log: slices.Clone(month.more.log), head: month.more.head, change: c.more.change}
	return true
}

// wait returns how long after c.at a call of this cost would have its turn.
func (c *keyState) wait(cost int64) int64 {
	if c.spec.IsWindow() {
		return c.windowWait(cost)
	}
	return c.bucketWait(cost)
}

// charge spends cost on a call whose turn is wait after c.at.
func (c *keyState) charge(cost, wait int64) {
	if c.spec.IsWindow() {
		c.record(c.at+wait, cost)
	} else {
		c.owe(cost)
	}
}

// clearAt returns when every permit is back.
func (c *keyState) clearAt() int64 {
	switch {
	case c.used == 0:
		return c.at
	case c.spec.IsWindow():
		return c.spec.ReturnAt(c.more.log[len(c.more.log)-1].at)
	}
	return c.at + c.spec.timeToDrain(c.used)
}

// refilledAt returns when the quota has fully refilled and any warm-up has cooled.
func (c *keyState) refilledAt() int64 {
	if c.more == nil {
		return c.clearAt()
	}
	x := c.more
	at := max(c.clearAt()+int64(math.Ceil(x.warmth*float64(c.spec.WarmUp))), x.keep)
	if x.month != nil {
		at = max(at, x.month.clearAt())
	}
	if x.shadow > 0 {
		at = max(at, c.at+int64(min(x.shadow/x.fade, forever)))
	}
	return at
}

// spent estimates the share of its burst that the key has used, without changing the state.
func (c *keyState) spent(now int64) float64 {
	s := c.spec
	switch {
	case c.refilledAt() <= now:
		return -1
	case s.IsWindow():
		return c.used / float64(s.N)
	}
	return max(c.used-float64(now-c.at)*s.Drain, 0) / s.Permit / float64(s.Burst)
}

// describe fills in what is left, as seen from now.
func (c *keyState) describe(v *Verdict, now int64) {
	s := c.spec
	v.Remaining, v.Reset = 0, 0
	if c.used > 0 {
		v.Reset = time.Duration(c.clearAt() - now)
	}
	switch {
	case c.wait(1) > 0:
	case s.IsWindow():
		v.Remaining = s.N - int64(c.used)
	case s.Kind == LeakyBucket:
		v.Remaining = 1
	default:
		v.Remaining = s.Burst - int64(math.Ceil(c.used/s.Permit))
	}
}
