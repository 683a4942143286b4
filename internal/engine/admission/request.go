package admission

import (
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/label"
)

// A Request is what one call wants of one limit.
type Request struct {
	Limit *Limit
	// Key picks the counter. The empty key is the shared one.
	Key string
	// Unlabelled is set if the call lacks the limit's label, so that missing_key decides.
	Unlabelled bool
	// Cost is the permits to take. A cost of zero only reads the quota.
	Cost int64
	// MaxWait is how long the caller would wait for its turn.
	MaxWait time.Duration
	// Tier picks the rate, if the limit has a tier of that name. Rate, unless it is zero, comes
	// before that. A key with a rate of its own keeps it.
	Tier string
	Rate Rate
	// Check makes the request need one permit, whatever its Cost, and take none.
	Check bool

	preflight bool
	apart     bool   // Key is preflightPrefix and the key of the real request
	batch     *batch // where its permits came from, if they were prefetched
}

// Request returns what a call with these labels wants, if it can wait for timeLeft.
func (l *Limit) Request(labels *label.Set, cost int64, timeLeft time.Duration) Request {
	key := labels.Get(l.By)
	if l.parts != nil {
		key = compoundKey(l.parts, labels.Get)
	}
	q := Request{Limit: l, Key: key, Unlabelled: key == "" && l.By != "", Cost: l.CostOf(cost), MaxWait: min(l.MaxWait, timeLeft), Tier: labels.Get(l.TierBy)}
	if kind := labels.Get(label.Preflight); kind != "" {
		q.markPreflight(kind)
	}
	return q
}

// preflightPrefix starts the keys under which CORS preflights are counted apart.
const preflightPrefix = "preflight "

func (q *Request) markPreflight(kind string) {
	q.preflight = q.Unlabelled
	q.apart = !q.Unlabelled && kind == label.CountApart
	if !q.apart {
		return
	}
	if q.Limit.byIP {
		q.Key = q.Limit.PublicKey(q.Key)
	}
	q.Key = preflightPrefix + q.Key
}

// counted reports whether the request has a counter. If not, missing_key refuses it or lets it pass.
func (q *Request) counted() bool {
	return !q.Unlabelled || q.Limit.MissingKey == "share" && !q.preflight
}

// CostOf returns what a call of this cost takes from the limit. A call that is free, or has a negative cost, stays so.
func (l *Limit) CostOf(cost int64) int64 {
	if l.Cost > 0 && cost > 0 {
		return l.Cost
	}
	return cost
}

// resolve returns the request's counter and its rate.
func (q *Request) resolve() (limit.Key, *limit.Spec) {
	l := q.Limit
	r := l.rates.Load()
	usual := r.spec
	if q.Rate != (Rate{}) {
		usual = l.spec(q.Rate, true, nil, 0)
	} else if q.Tier != "" {
		if spec, ok := r.byTier[q.Tier]; ok {
			usual = spec
		}
	}
	if q.apart { // it has the real request's rate
		key := strings.TrimPrefix(q.Key, preflightPrefix)
		if l.byIP {
			key, _, _ = strings.Cut(key, "/") // a network's first address stands for all of it
		}
		_, spec := l.resolve(r, key, usual)
		return l.table.Key(q.Key), spec
	}
	return l.resolve(r, q.Key, usual)
}
