package admission

import (
	"context"
	"math"

	"github.com/fusebox/fusebox/internal/engine/limit"
)

// Foresee returns the decision that [Reserve] would make on one request now, but charges
// and counts nothing. The error is ctx's, if it ends while Redis decides.
func Foresee(ctx context.Context, now int64, request Request) (Reservation, error) {
	requests, parts := []Request{request}, make([]limit.Reservation, 1)
	q, p := &requests[0], &parts[0]
	q.prepare(p, now)
	p.Check = true
	if q.needsRedis(p) && !q.Limit.prefetched(p, now) && !q.fromMemory(p, now) {
		if _, err := q.Limit.Fleet.charge(ctx, requests, parts, false); err != nil {
			return Reservation{At: now}, err
		}
	}
	if p.Table != nil {
		p.MaxWait = math.MaxInt64 // the table would count a claim that does not fit as a rejection
		limit.Peek(parts, now)
		p.Fits = p.Wait <= q.MaxWait
	}
	r := Reservation{OK: p.Fits, At: now}
	r.explain(q, p)
	return r, nil
}

// prefetched reports whether this instance holds the permits for p already.
func (l *Limit) prefetched(p *limit.Reservation, now int64) bool {
	slot := l.prefetchers.find(p.Key)
	return slot != nil && slot.value.batch.Load().has(&p.Claim, now)
}
