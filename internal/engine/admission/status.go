package admission

import (
	"fmt"
	"math"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/problem"
)

// longestKey bounds the keys that a status shows.
const longestKey = 100

// A Status describes a limit.
type Status struct {
	Rate              Rate // in force
	Overridden        bool
	Keys              int
	Admitted, Refused int64
	Unsettled         int64
	MostRefused       []limit.Counted
	// Spent is the share of the quota that is in use, for a limit without keys.
	Spent float64
	// Recent is zero unless calls were rejected lately. Its Cause is in words, and RecentKey is the key that had it.
	Recent    stats.Rejected[string]
	RecentKey string
}

// Status changes nothing. It is given the way to spell a rate.
func (l *Limit) Status(now int64, spell func(Rate) string) Status {
	const listed = 10
	l.tellRepeats()
	r := l.rates.Load()
	s := Status{Rate: r.rate, Overridden: r.whole.Rate != Rate{}, MostRefused: l.mostRefused.List(listed, now)}
	s.Keys, s.Admitted, s.Refused = l.counts()
	s.Unsettled = l.unsettled.Load()
	if x := l.recent.Recent(now, s.Admitted, s.Refused); x.Refused > 0 {
		s.Recent = stats.Rejected[string]{
			Since: x.Since, From: x.From, Admitted: x.Admitted, Refused: x.Refused, Cause: l.describe(x.Cause, spell(x.Cause.rate)), Count: x.Count,
		}
		if s.RecentKey = x.Cause.key; !x.Cause.public {
			s.RecentKey = l.ShownKey(s.RecentKey)
		}
	}
	switch {
	case l.By != "" || r.spec == nil || r.spec.N == 0:
	case l.Fleet == nil:
		s.Spent = min(float64(l.table.Usage(0, r.spec, now).Spent)/float64(r.spec.Burst), 1)
	case now < l.refilledAt.Load():
		s.Spent = math.Float64frombits(l.spentShare.Load())
	}
	return s
}

func (s *State) counts() (keys int, admitted, refused int64) {
	keys, admitted, refused = s.table.Counts()
	return keys, admitted + s.admitted.Sum(), refused + s.refused.Sum() + s.repeats.count.Sum()
}

func (s *State) totals() (admitted, refused int64) {
	_, admitted, refused = s.counts()
	return admitted, refused
}

// noteLeft remembers what a fleet limit's verdict says of its shared counter. A leaky bucket has no quota to spend.
func (s *State) noteLeft(p *limit.Reservation, now int64) {
	if p.Key == 0 && p.Spec != nil && p.Spec.Kind != limit.LeakyBucket {
		s.spentShare.Store(math.Float64bits(1 - float64(p.Remaining)/float64(p.Spec.Burst)))
		s.refilledAt.Store(now + int64(p.Reset))
	}
}

// A cause is why a limit rejected a call.
type cause struct {
	key, tier  string
	rate       Rate
	why        reason
	unlabelled bool
	public     bool // key is as it may be shown
}

type reason uint8

const (
	overRate reason = iota
	overOverride
	overTier
	overOwnRate
	overShare
	noLabel
	neverFits
	noStore
)

func (q *Request) cause(p *limit.Reservation) cause {
	l, c := q.Limit, cause{key: q.Key, unlabelled: q.Unlabelled}
	if len(c.key) > longestKey { // too long to hold on to
		c.key, c.public = problem.Clip(l.ShownKey(c.key), longestKey), true
	}
	if p.Spec != nil {
		c.rate = rateOf(p.Spec)
	}
	switch r := l.rates.Load(); {
	case !q.counted():
		c.why = noLabel
	case p.Wait == 0:
		c.why = neverFits
	case l.Fleet != nil && p.Table != nil:
		c.why = overShare
	case l.Fleet != nil && p.At == 0 && p.Spec.N > 0:
		c.why = noStore
	case p.Spec == r.spec && r.whole.Rate != Rate{}:
		c.why = overOverride
	case p.Spec == r.spec:
	case p.Spec == r.byTier[q.Tier]:
		c.why, c.tier = overTier, q.Tier
	default:
		c.why = overOwnRate
	}
	return c
}

func (l *Limit) describe(c cause, rate string) (text string) {
	switch c.why {
	case noLabel:
		return "calls have no " + l.By
	case neverFits:
		return "the cost is negative, or more than the limit holds"
	case noStore:
		return "Redis is unavailable, and on_store_error is " + l.OnStoreError
	case overShare:
		text = "Redis is unavailable; over this instance's share of " + rate
	case overOverride:
		text = "over the override's rate of " + rate
	case overTier:
		text = fmt.Sprintf("over the rate of %s of the tier %s", rate, c.tier)
	case overOwnRate:
		text = "over its own rate of " + rate
	case overRate:
		text = "over the rate of " + rate
	}
	if c.unlabelled {
		return fmt.Sprintf("calls with no %s share one counter, %s", l.By, text)
	}
	return text
}
