package admission

import (
	"math"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
)

const (
	// A quota of at least rationedFrom is too much to give a key on trust. In
	// an outage, an unknown key gets one part in rationParts for each rationEvery.
	rationedFrom = 24 * time.Hour
	rationParts  = 50
	rationEvery  = time.Minute
)

// withoutStore fails open, fails closed, or leaves p to this instance's share of the rate.
func (f *Fleet) withoutStore(q *Request, p *limit.Reservation) {
	l, now := q.Limit, f.Clock.Now()
	instances := f.Others.Load() + 1
	share := p.Spec.Share(instances)
	if l.OnStoreError == "allow" {
		p.Spec = nil
		return
	}
	if l.OnStoreError == "refuse" || p.Cost > share.Burst {
		p.Fits, p.Wait, p.Reset = false, retryUnavailable, retryUnavailable
		return
	}

	id := countID{l.State, p.Key}
	s := f.known.lock(id)
	defer s.Unlock()
	k := s.counts[id]
	if k != nil && k.refuses(p, now) {
		return
	}
	share.Temporary = true // a ration changes, and what was spent still counts
	var withheld int64
	if k != nil {
		withheld = k.divide(q, p, limit.NewSpec(share, now), instances, now)
	}
	// Other instances have had time to spend any amount since an old reply, so it can only lower the ration.
	began := f.outageBegan(now)
	isFresh := k != nil && began-k.learnt < int64(rationEvery)
	if !isFresh && p.Spec.Per >= rationedFrom && p.Spec.Kind != limit.LeakyBucket {
		share.Burst = min(share.Burst, withheld+ration(p, now-began))
		if share.IsWindow() {
			share.N = share.Burst
		}
	}
	p.Table, p.Spec = l.table, limit.NewSpec(share, now)
}

func (f *Fleet) outageBegan(now int64) int64 {
	if since := f.downSince.Load(); since != 0 {
		return since
	}
	return now
}

// ration returns the permits for a key that nothing is known of, when an outage has lasted so long.
func ration(p *limit.Reservation, lasted int64) int64 {
	minutes := min(lasted/int64(rationEvery)+1, rationParts)
	return max(p.Spec.N*minutes/rationParts, p.Cost)
}

// refuses rejects p, and reports so, if Redis would still reject it, going by what it last said.
func (k *knownCount) refuses(p *limit.Reservation, now int64) bool {
	passed := time.Duration(now - k.learnt)
	var wait time.Duration
	if k.spec.Rule == p.Spec.Rule && p.Cost >= k.refusedCost {
		wait = k.refusedFor - passed
	}
	sameWindow := p.Spec.Kind == limit.FixedWindow && k.spec.Kind == limit.FixedWindow && p.Spec.Per == k.spec.Per
	if sameWindow && k.spent+float64(p.Cost) > float64(p.Spec.N) {
		wait = max(wait, k.lasts-passed)
	}
	if wait <= p.MaxWait {
		return false
	}
	p.Verdict = limit.Verdict{Wait: wait, Reset: max(k.lasts-passed, wait), At: now}
	return true
}

// divide leaves in this instance's share only its part of what the key had left, and returns the rest of the share.
func (k *knownCount) divide(q *Request, p *limit.Reservation, share *limit.Spec, instances, now int64) int64 {
	if k.divided || share.Kind == limit.LeakyBucket { // which saves no permits up
		return k.withheld
	}
	spent := int64(math.Ceil(k.spentAfter(now - k.learnt)))
	part := max(p.Spec.Burst-spent, 0) / instances
	if 2*spent <= p.Spec.Burst {
		part = max(part, 1) // a small quota must not shut out a key for having used a little of it
	}
	k.withheld = max(share.Burst-part, 0)
	k.divided = true

	l := q.Limit
	l.table.Look(&limit.Reservation{Key: p.Key, Claim: limit.Claim{Spec: share}}, now) // moves its count to this rule
	if more := k.withheld - l.table.Usage(p.Key, share, now).Spent; more > 0 {
		l.table.Adjust(p.Key, l.nameOf(q.Key), limit.Adjustment{Spec: share, Permits: more}, now)
	}
	return k.withheld
}
