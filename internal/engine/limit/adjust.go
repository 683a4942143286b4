package limit

import (
	"math"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

// debtQuotas is how many quotas a key can owe beyond its own.
const debtQuotas = 3

// MostSpent returns the most permits that adjustments can make a key owe.
func (r Rule) MostSpent() int64 { return r.Burst + debtQuotas*max(r.Burst, r.N) }

// An Adjustment changes a key's count, whether or not there is room.
type Adjustment struct {
	Spec *Spec
	// Permits are charged now, up to [Rule.MostSpent]. If negative, they are refunded from
	// a charge whose turn was At: a window refunds nothing once that charge has expired.
	Permits, At int64
}

// Adjust applies a to a key. For name, see [Reservation].
func (t *Table) Adjust(k Key, name string, a Adjustment, now int64) {
	s := t.lock(k)
	defer s.mu.Unlock()
	c := t.lookUp(s, k)
	if c == nil {
		c = t.revive(s, k, name, now)
	}
	switch {
	case c != nil && c.spec != nil: // its rule may be later than a's
		c.advance(c.spec, now)
	case a.Permits <= 0:
		return
	case c != nil:
		c.advance(a.Spec, now)
	default:
		c = t.insert(s, k, name, a.Spec, now)
	}
	c.adjust(a)
	t.noteAdjustment(s, c, name, a.Permits)
}

func (c *keyState) adjust(a Adjustment) {
	s := c.spec
	switch {
	case !s.IsWindow():
		most := max(c.used, float64(float64(s.MostSpent())*s.Permit))
		before := c.used
		c.used = min(max(c.used+float64(float64(a.Permits)*s.Permit), 0), most)
		if x := c.more; x != nil && x.shadow > 0 {
			x.shadow = max(x.shadow+min(float64(a.Permits), (most-before)/s.Permit), 0)
		}
	case a.Permits < 0:
		// A charge that came late, as arrears do, may lie behind smaller ones.
		for want, before := c.used+float64(a.Permits), -1.0; c.used > want && c.used != before; {
			before = c.used
			c.erase(a.At, int64(c.used-want))
		}
	case int64(c.used) < s.MostSpent():
		at := c.at
		if c.used > 0 { // the log stays in order behind calls that are waiting
			at = max(at, c.more.log[len(c.more.log)-1].at)
		}
		c.record(at, min(a.Permits, s.MostSpent()-int64(c.used)))
	}
}

// Usage is what a key has spent, debt included, and the time until one permit is back, and until all are.
type Usage struct {
	Spent       int64
	Wait, Reset time.Duration
}

// Usage describes a key as it would be under spec, and changes nothing.
func (t *Table) Usage(k Key, spec *Spec, now int64) Usage {
	var c keyState
	s := t.lock(k)
	if found := t.lookUp(s, k); found != nil {
		if c = *found; c.more != nil {
			c.more = new(*c.more)
			c.more.log = slices.Clone(c.more.log)
		}
	}
	s.mu.Unlock()
	c.advance(spec, now)
	u := Usage{Spent: int64(c.used), Wait: time.Duration(c.wait(1)), Reset: time.Duration(c.clearAt() - c.at)}
	if !spec.IsWindow() {
		u.Spent = int64(math.Ceil(c.used / spec.Permit))
	}
	return u
}

// Tier returns the [Spec.Tier] of a key's latest call, or zero.
func (t *Table) Tier(k Key) int64 {
	s := t.lock(k)
	defer s.mu.Unlock()
	if c := t.lookUp(s, k); c != nil && c.spec != nil {
		return c.spec.Tier
	}
	return 0
}

// Reset forgets what a key has spent.
func (t *Table) Reset(k Key) {
	s := t.lock(k)
	defer s.mu.Unlock()
	c := t.lookUp(s, k)
	if c == nil {
		return
	}
	c.used = 0
	if c.more != nil {
		*c.more = extra{change: c.more.change}
	}
	if ch := t.note(s, c, ""); ch != nil {
		ch.reset = true
	}
}

// Find looks through the whole table for a secret key. If it is not there, the Key is one that has spent nothing.
func (t *Table) Find(secret fingerprint.Sum) Key {
	k := t.Key("\x00" + secret.String())
	t.each(func(s *shard) {
		t.identifyChanged(s)
		if i := slices.Index(s.ids, secret); i >= 0 {
			k = s.states[i].key()
		}
	})
	return k
}
