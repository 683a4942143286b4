package admission

import (
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/store"
)

const (
	// replyLife is how long an instance acts on a reply from Redis: a rejection, or a batch of
	// permits. So it is also how soon another instance's reset or refund applies here.
	replyLife = int64(250 * time.Millisecond)
	// busyCalls close together make a key worth deciding from memory. Redis decides each call of a quieter one.
	busyCalls = 8
)

// A reply is Redis's verdict on a claim, and when, by this instance's clock, it was asked for and came.
type reply struct {
	limit.Claim
	store.Verdict
	sent, received int64
	charged        bool // the verdict counts the claim
}

// covers reports whether the reply was for the same rate and tier.
func (r *reply) covers(s *limit.Spec) bool {
	return r.Spec == s || r.Spec.Rule == s.Rule && r.Spec.Tier == s.Tier
}

// verdictAt returns the verdict with its waits counted from now.
func (r *reply) verdictAt(now int64) limit.Verdict {
	v, age := r.Verdict.Verdict, time.Duration(max(now-r.received, 0))
	v.Wait, v.Reset = max(v.Wait-age, 0), max(v.Reset-age, 0)
	return v
}

// A flood is the calls of one key that Redis keeps rejecting.
type flood struct {
	rejections, lastAt atomic.Int64
	latest             atomic.Pointer[reply] // nil until there have been enough
}

// noteRejection remembers a rejection by Redis, which stands for that many calls.
func (s *State) noteRejection(k limit.Key, r reply, calls int64) {
	slot := s.floods.add(k, r.received)
	if slot == nil {
		return
	}
	f := &slot.value
	// While a flood is rejected from memory, none of its calls comes here for up to replyLife.
	if r.received-f.lastAt.Swap(r.received) > 2*replyLife {
		f.rejections.Store(0)
	}
	if f.rejections.Add(calls) >= busyCalls {
		f.latest.Store(new(r))
		slot.keepUntil.Store(r.received + 2*replyLife)
	}
}

// rejectAgain rejects p, and reports so, if Redis has just rejected the same claim and its turn cannot have come since.
func (s *State) rejectAgain(p *limit.Reservation, now int64) bool {
	slot := s.floods.find(p.Key)
	if slot == nil {
		return false
	}
	r := slot.value.latest.Load()
	if r == nil || now-r.sent >= replyLife || r.Wait-time.Duration(now-r.sent) <= p.MaxWait || r.Cost != p.Cost || !r.covers(p.Spec) {
		return false
	}
	p.Verdict = r.verdictAt(now)
	return true
}

// rejectedLately reports whether Redis has just rejected a call of the key.
func (s *State) rejectedLately(k limit.Key, now int64) bool {
	slot := s.floods.find(k)
	return slot != nil && now-slot.value.lastAt.Load() <= 2*replyLife
}

// forgetRejections sends a key's next call to Redis, because permits have just gone back.
func (s *State) forgetRejections(k limit.Key) {
	if slot := s.floods.find(k); slot != nil {
		slot.value.latest.Store(nil)
		slot.value.rejections.Store(0)
	}
}
