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

	arrears arrears
	holding sync.Map // its keys are the prefetchers that have a batch
}

// Close gives back unused permits and pays the arrears. It comes before the Store's.
func (f *Fleet) Close() {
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
	verdicts []limit.Verdict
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
				f.withoutStore(q.Limit, p)
			}
			if !p.Fits && !p.DryRun {
				return fleetCharge{}, nil
			}
		}
		if q.needsRedis(p) {
			c.claims = append(c.claims, store.Claim{Limit: q.Limit.Name, Key: q.Limit.PublicKey(q.Key), Claim: p.Claim})
		}
	}
	if len(c.claims) == 0 {
		return fleetCharge{}, nil
	}
	var err error
	sent := f.Clock.Now()
	if c.verdicts, err = f.Store.Take(ctx, c.claims); gaveUp(err) {
		return fleetCharge{}, ctx.Err()
	}
	next, granted := 0, err == nil
	for i := range requests {
		switch q, p := &requests[i], &parts[i]; {
		case !q.needsRedis(p):
		case err != nil:
			f.withoutStore(q.Limit, p)
		default:
			if p.Verdict, next = c.verdicts[next], next+1; !p.Fits {
				q.Limit.noteRejection(p.Key, reply{p.Claim, p.Verdict, sent, f.Clock.Now()}, 1)
			}
			granted = granted && (p.Fits || p.DryRun)
		}
	}
	if !granted {
		return fleetCharge{}, nil
	}
	return c, nil
}

// withoutStore fails open, fails closed, or leaves p to this instance's share of the rate.
func (f *Fleet) withoutStore(l *Limit, p *limit.Reservation) {
	switch share := p.Spec.Share(f.Others.Load() + 1); {
	case l.OnStoreError == "allow":
		p.Spec = nil
	case l.OnStoreError == "refuse" || p.Cost > share.Burst:
		p.Fits, p.Wait, p.Reset = false, retryUnavailable, retryUnavailable
	default:
		p.Table, p.Spec = l.table, limit.NewSpec(share, f.Clock.Now())
	}
}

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
