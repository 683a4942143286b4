package admission

import (
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/label"
)

// A Quota is what is left of one limit for one key. Its Limit is nil if no limit counted the call.
type Quota struct {
	Limit *Limit
	Rate  Rate
	Room
	// Held is set if an override holds the rate at zero. RetryAfter is then the time until that ends.
	Held bool
}

// Room is the part of a quota by which it is compared with others.
type Room struct {
	// Refused is set if the limit had no room. A RetryAfter of zero then means that no wait would help.
	Refused           bool
	Remaining         int64
	RetryAfter, Reset time.Duration
}

// Tighter reports whether r holds a caller back more than other does. A rejection comes first, and of
// two the one with the longer wait. Then come the fewest permits left, and then the later refill.
func (r Room) Tighter(other Room) bool {
	switch {
	case r.Refused != other.Refused:
		return r.Refused
	case r.Refused:
		return other.RetryAfter != 0 && (r.RetryAfter == 0 || r.RetryAfter > other.RetryAfter)
	case r.Remaining != other.Remaining:
		return r.Remaining < other.Remaining
	}
	return r.Reset > other.Reset
}

// Tighten replaces q with other if that is enforced and tighter, and reports whether it did.
func (q *Quota) Tighten(other *Quota) bool {
	if other.Limit == nil || other.Limit.DryRun {
		return false
	}
	if q.Limit != nil && !other.Tighter(q.Room) {
		return false
	}
	*q = *other
	return true
}

// Peek describes the tightest of a call's local limits, and counts nothing.
func Peek(limits []*Limit, labels *label.Set, now int64) Quota {
	var tightest Quota
	for _, l := range limits {
		var p limit.Reservation
		q := l.Request(labels, 0, 0)
		q.prepare(&p, now)
		if p.Spec != nil {
			quota := q.quota(&p)
			tightest.Tighten(&quota)
		}
	}
	return tightest
}

// quota describes p. It is the zero Quota if the limit does not count the call, or if Redis was
// never asked because another limit had rejected it.
func (q *Request) quota(p *limit.Reservation) Quota {
	counted := p.Spec != nil && (p.At != 0 || p.Cost == 0)
	if p.Fits && !counted {
		return Quota{}
	}
	quota := Quota{Limit: q.Limit, Room: Room{Refused: !p.Fits, Remaining: p.Remaining, Reset: p.Reset}}
	if p.Spec != nil {
		quota.Rate = rateOf(p.Spec)
	} else {
		quota.Rate = q.Limit.rates.Load().rate
	}
	if !p.Fits {
		quota.RetryAfter = p.Wait
		_, quota.Held = q.Limit.rates.Load().banEnds[p.Spec]
	}
	return quota
}
