package admission

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/store"
)

// retryUnavailable is the RetryAfter of a call that is rejected because Redis is unavailable.
const retryUnavailable = time.Second

// A Fleet counts limits together with the other instances that share a Redis.
type Fleet struct {
	Store store.Fleet
	Clock *clock.Clock
	// Others is how many other instances were last seen.
	Others atomic.Int64

	downSince  atomic.Int64 // zero while Redis works
	lastOutage atomic.Int64 // when the latest began
	closed     atomic.Bool
	keeper     atomic.Pointer[Keeper] // nil until a limit records usage
	known      knownCounts
	writeBack  writeBack
	arrears    arrears
	holding    sync.Map // its keys are the prefetchers that have a batch
}

// Close gives back unused permits and pays the arrears. It comes before the Store's.
func (f *Fleet) Close() {
	f.closed.Store(true)
	for key := range f.holding.Range {
		pf, _ := key.(*prefetcher)
		pf.mu.Lock()
		pf.retire(f)
		pf.mu.Unlock()
	}
	f.arrears.mu.Lock()
	f.arrears.closed = true
	f.arrears.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	f.pay(ctx)
}

// A fleetCharge is what a call took from Redis in its own round trip. The zero one is nothing.
type fleetCharge struct {
	store    store.Fleet
	claims   []store.Claim
	verdicts []store.Verdict
}

// cancel returns all that a call took from Redis, and from its batches.
func (c *fleetCharge) cancel(requests []Request, parts []limit.Reservation) {
	if c.store != nil {
		c.store.GiveBack(c.claims, c.verdicts)
	}
	for i := range requests {
		if q, p := &requests[i], &parts[i]; q.batch != nil {
			q.batch.putBack(q.Limit.Fleet, p.Cost)
		} else if c.store != nil && p.Fits {
			q.Limit.forgetRejections(p.Key)
			if f := q.Limit.Fleet; f != nil && p.Table == nil && !p.Check {
				f.adjustedUnheard(countID{q.Limit.State, p.Key}, -p.Cost, 0)
			}
		}
	}
}

// charge has Redis decide the parts that need it. If it is unavailable, each
// follows its limit's on_store_error. The error is only ever ctx's, and with
// mustDecide a passed deadline is none: it counts as Redis being unavailable.
func (f *Fleet) charge(ctx context.Context, requests []Request, parts []limit.Reservation, mustDecide bool) (fleetCharge, error) {
	gaveUp := func(err error) bool {
		return err != nil && ctx.Err() != nil && (!mustDecide || errors.Is(ctx.Err(), context.Canceled))
	}
	c := fleetCharge{store: f.Store, claims: make([]store.Claim, 0, len(parts))}
	for i := range requests {
		q, p := &requests[i], &parts[i]
		if q.needsRedis(p) && q.Limit.Prefetch {
			if err := f.prefetch(ctx, q, p); gaveUp(err) {
				return fleetCharge{}, ctx.Err()
			} else if err != nil {
				f.withoutStore(q, p)
			}
			if !p.Fits && !p.DryRun {
				return fleetCharge{}, nil
			}
		}
		if q.needsRedis(p) {
			c.claims = append(c.claims, q.Limit.claim(q.Key, p.Key, p.Claim))
		}
	}
	if len(c.claims) == 0 {
		return fleetCharge{}, nil
	}
	var err error
	var sound bool
	// A count that Redis had lost is restored by the first try, and so the second stands.
	for try := 0; try < 2 && !sound && err == nil; try++ {
		if try > 0 && isGranted(c.claims, c.verdicts) {
			f.Store.GiveBack(c.claims, c.verdicts)
		}
		sound, err = f.take(ctx, &c, requests, parts)
	}
	if gaveUp(err) {
		return fleetCharge{}, ctx.Err()
	}
	next := 0
	for i := range requests {
		switch q, p := &requests[i], &parts[i]; {
		case !q.needsRedis(p):
		case err != nil:
			f.withoutStore(q, p)
		default:
			p.Verdict = c.verdicts[next].Verdict
			next++
		}
	}
	if err != nil || !isGranted(c.claims, c.verdicts) {
		return fleetCharge{}, nil
	}
	return c, nil
}

// take sends the claims of c, which are for the parts that need Redis, and notes its verdicts.
// For sound, see [Fleet.hear].
func (f *Fleet) take(
	ctx context.Context, c *fleetCharge, requests []Request, parts []limit.Reservation,
) (sound bool, err error) {
	sent := f.Clock.Now()
	c.verdicts, err = f.Store.Take(ctx, c.claims)
	if err != nil {
		return false, err
	}
	received, granted := f.Clock.Now(), isGranted(c.claims, c.verdicts)
	sound = true
	next := 0
	for i := range requests {
		q, p := &requests[i], &parts[i]
		if !q.needsRedis(p) {
			continue
		}
		r := reply{Claim: p.Claim, Verdict: c.verdicts[next], sent: sent, received: received}
		r.charged = granted && r.Fits && !r.Check
		sound = f.hear(ctx, q.Limit, p.Key, c.claims[next].Key, &r) && sound
		if !r.Fits {
			q.Limit.noteRejection(p.Key, r, 1)
		}
		next++
	}
	return sound, nil
}

func isGranted(claims []store.Claim, verdicts []store.Verdict) bool {
	for i := range verdicts {
		if !verdicts[i].Fits && !claims[i].DryRun {
			return false
		}
	}
	return true
}

// storeName is the name that Redis counts the limit under. A dry run has counts of its own,
// so that it never writes one that another instance enforces. No limit's name has a space.
func (l *Limit) storeName() string {
	if l.DryRun {
		return l.Name + " dry-run"
	}
	return l.Name
}

// claim returns a claim on a key, as the store takes it.
func (l *Limit) claim(key string, k limit.Key, c limit.Claim) store.Claim {
	cl := store.Claim{Limit: l.storeName(), Key: l.PublicKey(key), Claim: c}
	if l.keepsExact(c.Spec) && !c.Check {
		cl.Origin = store.Origin{Owner: l, Local: k, Name: key}
	}
	return cl
}

// keepsExact reports whether a count is worth the keys in Redis that it takes to repeat a correction, or to
// find out about a lost reply. A shorter period is over either too soon.
func (l *Limit) keepsExact(spec *limit.Spec) bool { return spec.IsLong() && !l.DryRun }

// needsRedis reports whether p is a fleet limit's, and nothing has decided it yet.
func (q *Request) needsRedis(p *limit.Reservation) bool {
	return q.Limit.Fleet != nil && p.Fits && p.Spec != nil && p.Table == nil && q.batch == nil
}

// oweShare notes that an admitted call took p from this instance's share, if it did, or with a sign of -1 that it gave that back.
func (q *Request) oweShare(p *limit.Reservation, sign int64) {
	if f := q.Limit.Fleet; f != nil && p.Table != nil && p.Fits && !p.Check {
		f.owe(q.newDebt(p.Spec, sign*p.Cost, p.At))
	}
}
