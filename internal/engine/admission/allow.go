package admission

import (
	"context"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/engine/stripe"
)

// repeatFor is how long one rejection may stand for the next, and so how exact the time of the latest is.
const repeatFor = int64(time.Millisecond)

// repeats are the calls that a spent shared counter rejects just as it did the one before. Each is only
// counted. Whoever reads the limit's recent rejections or its meter first tells those of them all at once.
type repeats struct {
	count stripe.Counter

	mu    sync.Mutex
	told  int64
	cause cause
	at    int64
}

// Allow is [Reserve] for one call that will not wait, and wants no quota.
func (l *Limit) Allow(key string, now int64) bool {
	spec, cost := l.rates.Load().spec, l.CostOf(1)
	shared := key == "" && l.By == ""
	if shared && l.table.Spent(spec, now) {
		l.repeats.count.Add(stripe.Pick())
		return false
	}
	if l.Try(key, cost, now) {
		return true
	}
	requests := []Request{{Limit: l, Key: key, Cost: cost}}
	r, _ := Reserve(context.Background(), now, requests, Options{}) // the only error is the context's
	if !r.OK && shared && l.Fleet == nil && r.Hopeless == nil && spec != nil && spec.N > 0 {
		rejected := limit.Reservation{Claim: limit.Claim{Spec: spec}, Verdict: limit.Verdict{Wait: r.Quota.RetryAfter}}
		l.expectRepeats(requests[0].cause(&rejected), now)
		l.table.MarkSpent(spec, now, repeatFor)
	}
	return r.OK
}

func (s *State) expectRepeats(why cause, now int64) {
	s.tellRepeats()
	s.repeats.mu.Lock()
	defer s.repeats.mu.Unlock()
	s.repeats.cause, s.repeats.at = why, now
}

// tellRepeats brings the recent rejections and the meter up to date.
func (s *State) tellRepeats() {
	r := &s.repeats
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := r.count.Sum() - r.told; n > 0 {
		r.told += n
		s.recent.AddRepeats(r.cause, n)
		s.Meter.AddBad(incident.Limited, n, r.at, r.at)
	}
}
