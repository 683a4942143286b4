package admission

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/engine/usage"
	"github.com/fusebox/fusebox/internal/store"
)

// Calendar returns the periods in which the rule's usage is kept: months if any of its rates is
// monthly, or else days. It reports false unless the rule is a fixed window with such a rate.
func (r *Rule) Calendar() (usage.Calendar, bool) {
	rates := r.allRates()
	monthly := slices.ContainsFunc(rates, func(rate Rate) bool { return rate.Monthly })
	daily := slices.ContainsFunc(rates, func(rate Rate) bool { return rate.Per == 24*time.Hour })
	calendar := usage.Calendar{Monthly: monthly, Zone: cmp.Or(r.Zone, time.UTC)}
	return calendar, r.Algorithm == "fixed-window" && (monthly || daily)
}

// A charge sums what one key's calls took and got back within one [limit.Quarter].
type charge struct {
	limit *Limit
	// Its Spec is nil if no call was counted at a rate, and its Used is zero unless a verdict gave the count.
	limit.Charge
	refunded int64
	tier     string
	// called is set if there was a call, and not only a correction. unsure is set
	// if the count may have risen by more than Used shows.
	called, unsure bool
}

// A chargeList collects the charges that the limit's table does not see: those
// in Redis, those at an unlimited rate, and corrections. The zero list is empty.
type chargeList [16]struct {
	mu      sync.Mutex
	places  map[chargeKey]int
	charges []charge
	dropped int64
	_       [16]byte // keeps neighbours off this cache line
}

type chargeKey struct {
	key     limit.Key
	quarter int64
}

// maxCharges bounds a part of the list while nothing drains it.
const maxCharges = 1 << 16

func (a *account) add(k limit.Key, c *charge) {
	part := &a.charges[int(k>>2)%len(a.charges)]
	part.mu.Lock()
	defer part.mu.Unlock()
	id := chargeKey{k, c.At / limit.Quarter}
	if i, ok := part.places[id]; ok {
		part.charges[i].merge(c)
		return
	}
	if len(part.charges) == maxCharges {
		part.dropped++
		return
	}
	if len(part.charges) == 0 {
		a.keeper.wake()
	}
	put(&part.places, id, len(part.charges))
	part.charges = append(part.charges, *c)
}

func (c *charge) merge(later *charge) {
	c.limit = later.limit
	c.Permits += later.Permits
	c.refunded += later.refunded
	c.unsure = c.unsure || later.unsure
	if later.called {
		c.called = true
		c.tier = later.tier
		c.At = later.At
	}
	if later.Spec != nil {
		c.Spec = later.Spec
		c.Used = max(c.Used, later.Used)
	}
}

// meter records the usage of a call that was let through, unless its table has.
func (q *Request) meter(p *limit.Reservation, now int64) {
	l := q.Limit
	inTable := l.tracked && p.Table != nil && p.Fits
	if inTable || !q.metered(p) {
		return
	}
	c := charge{limit: l, called: true}
	c.Name = q.Key
	c.Permits = p.Cost
	c.At = turnOf(p, now)
	if _, listed := l.Tiers[q.Tier]; listed {
		c.tier = q.Tier
	}
	switch {
	case p.Spec == nil || !p.Fits:
	case p.Table != nil: // this instance's share, while Redis is unavailable
		_, c.Spec = q.resolve()
		c.unsure = true
	case p.Wait == 0:
		c.Spec = p.Spec
		c.Used = p.Spec.Burst - p.Remaining
	}
	l.account.add(p.Key, &c)
}

// unmeter takes back the usage of a call that was let through at some time, and then gave up waiting.
func (q *Request) unmeter(p *limit.Reservation, at int64) {
	if q.metered(p) {
		q.Limit.meterCorrection(p.Key, q.Key, nil, -p.Cost, turnOf(p, at))
	}
}

// metered reports whether a request that is let through adds to its key's usage.
func (q *Request) metered(p *limit.Reservation) bool {
	return q.Limit.calendar != nil && !p.Check && p.Cost > 0 && q.counted()
}

// turnOf returns when a call that was let through runs. That is by the clock which
// decided it, so that its usage falls in the same period as its count.
func turnOf(p *limit.Reservation, now int64) int64 {
	if !p.Fits || p.At == 0 {
		return now
	}
	return p.At + int64(p.Wait)
}

// meterCorrection records that a call whose turn was at some time cost more permits, or fewer.
// The spec is that of the count which was corrected, or nil.
func (l *Limit) meterCorrection(k limit.Key, key string, spec *limit.Spec, permits, at int64) {
	if l.calendar == nil || permits == 0 {
		return
	}
	c := charge{limit: l, refunded: max(-permits, 0), unsure: permits > 0}
	c.Charge = limit.Charge{Name: key, Permits: max(permits, 0), At: at, Spec: spec}
	l.account.add(k, &c)
}

// drainCharges moves the list to the keeper's book.
func (a *account) drainCharges() {
	var r recorder
	for i := range a.charges {
		part := &a.charges[i]
		part.mu.Lock()
		charges, dropped := part.charges, part.dropped
		part.charges = nil
		part.places = nil
		part.dropped = 0
		part.mu.Unlock()
		for _, c := range charges {
			r.record(a, c)
		}
		if dropped > 0 {
			a.reportLoss("the usage of %d calls was lost, because it came faster than the store took it", dropped)
		}
	}
}

// recordCharges moves the table's charges to the keeper's book.
func (a *account) recordCharges(l *Limit, charges []limit.Charge) {
	tiers := map[int64]string{}
	for name := range l.Tiers {
		tiers[tierID(name)] = name
	}
	var r recorder
	for _, c := range charges {
		r.record(a, charge{limit: l, Charge: c, tier: tiers[c.Spec.Tier], called: true})
	}
}

// A recorder writes charges into the book. It remembers the latest period, since a round's charges mostly share one.
type recorder struct {
	limit   *Limit
	quarter int64
	period  usage.Period
}

func (r *recorder) record(a *account, c charge) {
	l := c.limit
	if r.limit != l || r.quarter != c.At/limit.Quarter {
		*r = recorder{l, c.At / limit.Quarter, l.calendar.At(c.At)}
	}
	e := usage.Entry{Key: l.PublicKey(c.Name), Charged: c.Permits, Refunded: c.refunded}
	if c.called {
		e.Label.Tier = c.tier
		e.LabelAt = c.At
	}
	if l.secret && l.ShowKeys {
		e.Label.Name = usage.StoredKey(l.ShownKey(c.Name))
	}
	// A verdict's count includes estimates and prefetched permits, which may yet go back.
	exact := !l.settles() && !l.Prefetch
	if counted := c.Spec != nil && c.Spec.N > 0 && c.Spec.Kind == limit.FixedWindow && !l.DryRun; counted {
		if exact && l.followsCalendar(c.Spec) {
			e.Highest = c.Used
		}
		if exact {
			a.markReached(&e, c, r.period)
		}
		if len(l.NotifyAt) > 0 && (c.unsure || !exact && l.shareReached(c) > 0) {
			a.checkLater(c)
		}
	}
	a.keeper.book.Add(l.Name, r.period, e)
}

// followsCalendar reports whether a window is one of the periods in which the limit's usage is kept.
func (l *Limit) followsCalendar(spec *limit.Spec) bool {
	return spec.Monthly || !l.calendar.Monthly && spec.Per == 24*time.Hour
}

// A Notice says that a key has spent a share of its quota.
type Notice struct {
	Limit, Key, Tier, Period string
	Share                    float64
	Spent                    int64
	Rate                     Rate
}

// shareReached returns the highest share in notify_at that a charge's count has reached, or zero.
func (l *Limit) shareReached(c charge) (reached float64) {
	for _, share := range l.NotifyAt {
		// Division gives the very float that the share was parsed to, where a product may miss it.
		if float64(c.Used)/float64(c.Spec.N) >= share {
			reached = max(reached, share)
		}
	}
	return reached
}

// markReached has the entry notify of each share that its key has reached, unless another entry has.
func (a *account) markReached(e *usage.Entry, c charge, period usage.Period) {
	l := c.limit
	reached := l.shareReached(c)
	if reached == 0 || c.Spec.Per < 24*time.Hour { // an operator's short rate is no quota
		return
	}
	until := c.Spec.WindowEnd(c.At) / int64(time.Second)
	e.Reached = store.Mark{Until: until, Share: reached}
	notice := Notice{
		Limit: l.Name, Key: l.ShownKey(c.Name), Tier: c.tier, Period: period.Name, Spent: c.Used, Rate: rateOf(c.Spec),
	}
	e.Notify = func(before store.Mark) {
		for _, share := range slices.Sorted(slices.Values(l.NotifyAt)) {
			if share <= reached && before.Before(store.Mark{Until: until, Share: share}) {
				notice.Share = share
				a.keeper.reports.QuotaReached(notice)
			}
		}
	}
}

func (a *account) checkLater(c charge) {
	if len(a.unchecked) < maxCharges {
		put(&a.unchecked, c.limit.table.Key(c.Name), c)
	}
}

// checkCounts reads the counts that may have reached a share. It leaves those that take too long for the next round.
func (a *account) checkCounts(ctx context.Context) error {
	k := a.keeper
	began := k.clock.Now()
	for id, c := range a.unchecked {
		l, now := c.limit, k.clock.Now()
		if now-began > int64(k.every) {
			k.wake()
			return nil
		}
		used, err := l.counter(l.rates.Load(), c.Name).usageUnder(ctx, now, c.Spec)
		if err != nil {
			return err
		}
		delete(a.unchecked, id)
		c.Used = used.Spent
		c.At = now
		e := usage.Entry{Key: l.PublicKey(c.Name)}
		period := l.calendar.At(now)
		a.markReached(&e, c, period)
		if e.Notify != nil {
			k.book.Add(l.Name, period, e)
		}
	}
	a.unchecked = nil
	return nil
}

// Sheet returns the sheet for a period as a person gave it.
func (l *Limit) Sheet(period string, now int64) (store.Sheet, error) {
	calendar, ok := l.Calendar()
	if !ok {
		return store.Sheet{}, errors.New("usage is kept only for a fixed window of a day or a month: " +
			"give the limit a rate such as 1000/month, or 1000/day with algorithm: fixed-window")
	}
	if l.Keeper == nil || l.Keeper.ledger == nil {
		return store.Sheet{}, errors.New("usage is kept in a store, and this Box has none for the limit")
	}
	name, err := calendar.Find(period, now)
	return store.Sheet{Limit: l.Name, Period: name}, err
}

// RankUsage visits a sheet's keys, most spent first. A long list is sorted in tempDir.
func (l *Limit) RankUsage(ctx context.Context, sheet store.Sheet, tempDir string, visit func(usage.Row) error) error {
	if l.Fleet != nil {
		// By then the other instances have sent what they had served when this was asked.
		if err := clock.Sleep(ctx, 2*sendEvery); err != nil {
			return err
		}
	}
	if err := l.Keeper.catchUp(ctx, sheet); err != nil {
		return err
	}
	listing := usage.Listing{Ledger: l.Keeper.ledger, Sheet: sheet, Names: l.ShowKeys, TempDir: tempDir}
	return usage.Rank(ctx, listing, visit)
}

// tally returns the key's usage in the present period, which is zero if none is kept.
func (c Counter) tally(ctx context.Context, now int64) (store.Tally, error) {
	l := c.limit
	if l.calendar == nil || l.Keeper.ledger == nil {
		return store.Tally{}, nil
	}
	sheet := store.Sheet{Limit: l.Name, Period: l.calendar.At(now).Name}
	if err := l.Keeper.catchUp(ctx, sheet); err != nil {
		return store.Tally{}, err
	}
	return l.Keeper.ledger.Tally(ctx, sheet, usage.StoredKey(c.public))
}
