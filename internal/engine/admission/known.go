package admission

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

const (
	// worthKnowing is how long a shorter period's count must last for an instance to remember it.
	worthKnowing = time.Second
	// maxKnown bounds the counts that an instance remembers, over all its limits.
	maxKnown, knownShards = 256_000, 16
	// forgetEvery is how often counts that have run out are dropped. Each is kept at least this long.
	forgetEvery = time.Minute
)

// A countID names one key of one limit.
type countID struct {
	state *State
	key   limit.Key
}

// A knownCount is what Redis last said of a key.
type knownCount struct {
	limit  string // as the store knows it
	caller fingerprint.Sum
	spec   *limit.Spec
	// spent is the permits that were out at the time at, on Redis's clock, and lasts is how long until all are back.
	spent float64
	at    int64
	lasts time.Duration
	// lowered is the store's [store.Verdict.Lowered] at that time.
	lowered int64
	// refusedCost is the cost of a call that Redis refused, and refusedFor the wait that it gave.
	refusedCost int64
	refusedFor  time.Duration

	// learnt is when this instance heard that, and restored when it last found the count lost, on its own clock.
	learnt, restored int64
	// lost is the memory that it restored then.
	lost *store.Count
	// withheld is the part of the share that an outage may not use. It is set once divided is.
	withheld int64
	divided  bool
	// relearning is set while the count waits to be read again.
	relearning bool
}

func slides(s *limit.Spec) bool { return s.IsWindow() && s.Kind != limit.FixedWindow }

// spentIn returns the permits that a verdict says are out.
func spentIn(s *limit.Spec, v *store.Verdict) float64 {
	if s.IsWindow() {
		return float64(v.Spent)
	}
	return float64(v.Reset) * s.Drain / s.Permit
}

// spentAfter returns the most permits that can still be out when some time has passed, if no more were spent.
func (k *knownCount) spentAfter(passed int64) float64 {
	switch {
	case !k.spec.IsWindow():
		return max(k.spent-float64(max(passed, 0))*k.spec.Drain/k.spec.Permit, 0)
	case passed >= int64(k.lasts):
		return 0
	}
	return k.spent
}

// contradicts reports whether a later reply shows that Redis may have lost some of what k says.
func (k *knownCount) contradicts(r *reply) bool {
	s := r.Spec
	sameRule := k.spec == s || k.spec.Rule == s.Rule
	isLater := k.learnt <= r.sent || k.at < r.At
	if !sameRule || !isLater || !s.IsLong() {
		return false
	}
	// Another instance has restored the count, from a memory that may have been older than this one.
	if k.at < r.RestoredAt || r.Lowered < k.lowered {
		return true
	}
	least, slack := k.spentAfter(r.At-k.at), 0.0
	if slides(s) {
		least /= 2 // permits come back one by one, so only a steep fall is worth asking about
	} else if !s.IsWindow() {
		slack = 0.01 + least/(1<<40) + float64(time.Millisecond)*s.Drain/s.Permit // for rounding
	}
	return r.spentBefore()+float64(r.Lowered-k.lowered) < least-slack
}

// learn replaces the count with a reply's.
func (k *knownCount) learn(r *reply) {
	k.spec = r.Spec
	k.spent, k.lowered = spentIn(r.Spec, &r.Verdict), r.Lowered
	k.at, k.lasts, k.learnt = r.At, r.Reset, r.received
	k.refusedCost, k.refusedFor = 0, 0
	if !r.Fits {
		k.refusedCost, k.refusedFor = r.Cost, r.Wait
	}
	k.divided = false
}

// isOlderThan reports whether a reply is later news. Replies to calls that overlap come in any order.
func (k *knownCount) isOlderThan(r *reply) bool {
	switch {
	case k.learnt <= r.sent:
		return true
	case k.at != r.At:
		return k.at < r.At
	case k.lowered != r.Lowered:
		return k.lowered < r.Lowered
	}
	return k.spent <= spentIn(r.Spec, &r.Verdict)
}

// spentBefore returns the permits that were out before the reply's own claim.
func (r *reply) spentBefore() float64 {
	spent := spentIn(r.Spec, &r.Verdict)
	if r.charged {
		spent -= float64(r.Cost)
	}
	return math.Max(spent, 0)
}

// knownCounts are the counts that an instance has lately heard from Redis. An outage divides what they
// leave, and Redis gets them back if it loses them. The zero value is empty.
type knownCounts struct {
	shards  [knownShards]knownShard
	planned atomic.Bool // a timer will drop the counts that have run out
}

type knownShard struct {
	sync.Mutex
	counts map[countID]*knownCount
}

// lock returns a key's shard, locked.
func (all *knownCounts) lock(id countID) *knownShard {
	s := &all.shards[id.key>>2%knownShards] // the lowest bits are no part of the hash
	s.Lock()
	return s
}

// add makes room if need be, by forgetting the key that has spent least of a few.
func (s *knownShard) add(id countID, k *knownCount, now int64) {
	if len(s.counts) >= maxKnown/knownShards {
		var victim countID
		least, sampled := math.Inf(1), 0
		for other, c := range s.counts {
			if share := c.spentAfter(now-c.learnt) / float64(c.spec.Burst); share < least {
				victim, least = other, share
			}
			if sampled++; sampled == 16 {
				break
			}
		}
		delete(s.counts, victim)
	}
	put(&s.counts, id, k)
}

// adjust follows a charge or a refund that was sent to Redis at the given time, and whose reply is not known.
func (all *knownCounts) adjust(id countID, permits, sent, now int64) {
	s := all.lock(id)
	defer s.Unlock()
	k := s.counts[id]
	if k == nil {
		return
	}
	if k.spec.IsLong() {
		// This count may be written back, so it must never be higher or later than one that Redis gave.
		if permits < 0 {
			k.spent = max(k.spent+float64(permits), 0)
			k.refusedFor = 0
			k.divided = false
		}
		return
	}
	if permits > 0 && (k.learnt > sent || k.spec.CarriesOver()) { // a reply that came since may include the charge
		return
	}
	passed := now - k.learnt
	if k.spec.IsWindow() && passed >= int64(k.lasts) {
		return
	}
	k.spent = min(max(k.spentAfter(passed)+float64(permits), 0), float64(k.spec.MostSpent()))
	k.at += passed
	k.learnt = now
	k.lasts -= time.Duration(passed)
	if !k.spec.IsWindow() {
		k.lasts = time.Duration(min(k.spent*k.spec.Permit/k.spec.Drain, 1<<62))
	}
	k.refusedFor -= time.Duration(passed)
	if permits < 0 {
		k.refusedFor = 0
	}
	k.divided = false
}

func (all *knownCounts) forget(id countID) {
	s := all.lock(id)
	defer s.Unlock()
	delete(s.counts, id)
}

// keptFor returns the nanoseconds for which a count is worth remembering.
// One that was lowered is kept even if it is empty, since other instances may remember it as it was before.
func (k *knownCount) keptFor() float64 {
	kept := float64(max(k.lasts, forgetEvery))
	if k.lowered > 0 {
		return max(kept, k.spec.Period())
	}
	return kept
}

// dropEnded forgets the counts that have run out, and returns how many are left.
func (all *knownCounts) dropEnded(now int64) (left int) {
	for i := range all.shards {
		s := &all.shards[i]
		s.Lock()
		for id, k := range s.counts {
			if float64(now-k.learnt) >= k.keptFor() {
				delete(s.counts, id)
			}
		}
		if len(s.counts) == 0 {
			s.counts = nil // a map never shrinks
		}
		left += len(s.counts)
		s.Unlock()
	}
	return left
}

// planForgetting runs a timer for as long as any count is known.
func (f *Fleet) planForgetting() {
	if f.known.planned.Load() || f.known.planned.Swap(true) {
		return
	}
	time.AfterFunc(forgetEvery, func() {
		f.known.planned.Store(false)
		if f.known.dropEnded(f.Clock.Now()) > 0 && !f.closed.Load() {
			f.planForgetting()
		}
	})
}
