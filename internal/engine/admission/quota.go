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

// Enforced reports whether a limit counted the call, and not as a dry run.
func (q *Quota) Enforced() bool { return q.Limit != nil && !q.Limit.DryRun }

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

// Tightest returns the tightest of the quotas that are enforced, or nil if none is.
func Tightest(quotas []Quota) *Quota {
	var tightest *Quota
	for i := range quotas {
		q := &quotas[i]
		if q.Enforced() && (tightest == nil || q.Tighter(tightest.Room)) {
			tightest = q
		}
	}
	return tightest
}

// tightestPart is [Tightest] before the quotas are built, which would be a tenth of a call's cost. None is -1.
func tightestPart(parts []limit.Reservation) int {
	tightest := -1
	for i := range parts {
		p := &parts[i]
		enforced := hasQuota(p) && !p.DryRun
		if enforced && (tightest < 0 || roomOf(p).Tighter(roomOf(&parts[tightest]))) {
			tightest = i
		}
	}
	return tightest
}

// Peek describes each of a call's local limits, and counts nothing. The quota of any other is zero.
func Peek(limits []*Limit, labels *label.Set, now int64) []Quota {
	quotas := make([]Quota, len(limits))
	for i, l := range limits {
		var p limit.Reservation
		q := l.Request(labels, 0, 0)
		q.prepare(&p, now)
		if p.Spec != nil {
			q.describe(&quotas[i], &p)
		}
	}
	return quotas
}

// hasQuota is false if the limit does not count the call, or if Redis was never asked because another had rejected it.
func hasQuota(p *limit.Reservation) bool {
	return !p.Fits || p.Spec != nil && (p.At != 0 || p.Cost == 0)
}

func roomOf(p *limit.Reservation) Room {
	room := Room{Refused: !p.Fits, Remaining: p.Remaining, Reset: p.Reset}
	if room.Refused {
		room.RetryAfter = p.Wait
	}
	return room
}

// describe fills in a zero quota from p, if that has one.
func (q *Request) describe(quota *Quota, p *limit.Reservation) {
	if !hasQuota(p) {
		return
	}
	quota.Limit = q.Limit
	quota.Room = roomOf(p)
	if q.Limit.Fleet != nil && p.Table != nil { // a share's wait holds only while Redis is away
		quota.RetryAfter = min(quota.RetryAfter, rationEvery)
	}
	if p.Spec != nil {
		quota.Rate = rateOf(p.Spec)
	} else {
		quota.Rate = q.Limit.rates.Load().rate
	}
	if !p.Fits {
		_, quota.Held = q.Limit.rates.Load().banEnd(p.Spec)
	}
}
