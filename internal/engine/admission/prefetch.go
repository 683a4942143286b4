package admission

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/store"
)

const (
	// The instances together hold at most one part in heldParts of a key's burst.
	heldParts = 10
	// longestPause is how long an instance leaves an empty bucket to refill before it fetches again.
	longestPause = 50 * time.Millisecond
	// quietAfter is how long a key's demand is remembered.
	quietAfter = 4 * replyLife
	// retired is a batch's count once its unused permits have gone back.
	retired = -1
)

// A batch is permits that Redis has charged, for this instance to hand out until they expire.
type batch struct {
	reply
	id      countID
	claim   store.Claim
	expires int64

	_    [64]byte // the fields above are only read, and every core writes left
	left atomic.Int64
	_    [56]byte
}

// has reports whether the batch, which may be nil, could admit the claim now.
func (b *batch) has(c *limit.Claim, now int64) bool {
	return b != nil && now < b.expires && b.covers(c.Spec) && b.left.Load() >= c.Cost
}

// take admits p if the batch has its permits.
func (b *batch) take(p *limit.Reservation, now int64) bool {
	if !b.has(&p.Claim, now) {
		return false
	}
	for {
		left := b.left.Load()
		if left < p.Cost {
			return false
		}
		if b.left.CompareAndSwap(left, left-p.Cost) {
			p.Verdict = b.verdictAt(now)
			p.Remaining += left - p.Cost
			return true
		}
	}
}

// putBack undoes a take.
func (b *batch) putBack(f *Fleet, permits int64) {
	for {
		left := b.left.Load()
		if left == retired {
			b.giveBack(f, permits)
			return
		}
		if b.left.CompareAndSwap(left, left+permits) {
			return
		}
	}
}

func (b *batch) giveBack(f *Fleet, permits int64) {
	claim := b.claim
	claim.Cost = permits
	f.Store.GiveBack([]store.Claim{claim}, []store.Verdict{b.Verdict})
	f.relearnSoon(b.id)
}

// A prefetcher keeps one key supplied with batches, each as large as its recent demand.
type prefetcher struct {
	batch atomic.Pointer[batch]

	mu       sync.Mutex
	fetching *fetch
	// demand is the permits wanted since the time given, and before is those of the interval until then.
	demand, before, since int64
	// shortAt is when Redis last had less than a batch.
	shortAt int64
}

// A fetch is a request for a batch, which all of a key's callers wait for.
type fetch struct {
	done chan struct{}
	err  error
}

// fromMemory decides a request without Redis, if it can.
func (q *Request) fromMemory(p *limit.Reservation, now int64) bool {
	l := q.Limit
	if l.Prefetch && !p.Check {
		if slot := l.prefetchers.find(p.Key); slot != nil {
			if b := slot.value.batch.Load(); b.take(p, now) {
				q.batch = b
				return true
			}
		}
	}
	return l.rejectAgain(p, now)
}

// prefetch waits for the next batch of a busy key, and decides the request from that if it can. The error is Redis's, or ctx's.
func (f *Fleet) prefetch(ctx context.Context, q *Request, p *limit.Reservation) error {
	// Others may empty a batch before this caller wakes. It waits for one more, and then asks Redis itself.
	for range 2 {
		next := f.nextFetch(q.Limit, q.Key, p.Key, p.Claim)
		if next == nil {
			return nil
		}
		select {
		case <-next.done:
		case <-ctx.Done():
			return ctx.Err()
		}
		if next.err != nil || q.fromMemory(p, f.Clock.Now()) {
			return next.err
		}
	}
	return nil
}

// nextFetch returns the fetch that a call should wait for, or nil if it should go to Redis by itself.
func (f *Fleet) nextFetch(l *Limit, key string, k limit.Key, call limit.Claim) *fetch {
	now, largest := f.Clock.Now(), call.Spec.Burst/(heldParts*(f.Others.Load()+1))
	if call.Check || largest < 2*call.Cost {
		return nil
	}
	slot := l.prefetchers.add(k, now)
	if slot == nil {
		return nil
	}
	pf := &slot.value
	pf.mu.Lock()
	defer pf.mu.Unlock()
	if pf.fetching != nil {
		return pf.fetching
	}
	if pf.batch.Load().has(&call, now) {
		arrived := &fetch{done: make(chan struct{})} // since the caller looked
		close(arrived.done)
		return arrived
	}
	pf.retire(f)
	wanted := pf.noteDemand(call.Cost, now)
	if wanted < busyCalls*call.Cost || call.MaxWait > 0 && now-pf.shortAt < replyLife { // Redis keeps the queue
		return nil
	}
	slot.keepUntil.Store(now + quietAfter)
	next := &fetch{done: make(chan struct{})}
	pf.fetching = next
	claim := l.claim(key, k, limit.Claim{Spec: call.Spec, Cost: min(wanted, largest)})
	go func() {
		defer close(next.done)
		r, err := f.takeUpTo(l, k, claim, call.Cost)
		pf.mu.Lock()
		defer pf.mu.Unlock()
		if pf.fetching, next.err = nil, err; err != nil {
			return
		}
		if r.Fits {
			pf.hold(f, &batch{reply: r, id: countID{l.State, k}, claim: claim})
		}
		if !r.Fits || r.Cost < claim.Cost {
			pf.shortAt = r.received
			l.noteShortage(k, r, call.Cost, claim.Cost)
		}
	}()
	return next
}

// noteDemand counts a call that found no permits here, and returns the permits wanted lately. It needs the lock.
func (pf *prefetcher) noteDemand(cost, now int64) int64 {
	switch age := now - pf.since; {
	case age > quietAfter:
		pf.before, pf.demand, pf.since = 0, 0, now
	case age > replyLife:
		pf.before, pf.demand, pf.since = pf.demand, 0, now
	}
	pf.demand += cost
	return max(pf.before, pf.demand)
}

// takeUpTo takes a claim's permits or, failing that, those that are left, but no fewer than least.
func (f *Fleet) takeUpTo(l *Limit, k limit.Key, claim store.Claim, least int64) (reply, error) {
	ctx := context.Background()
	for first := true; ; first = false {
		sent := f.Clock.Now()
		verdicts, err := f.Store.Take(ctx, []store.Claim{claim})
		if err != nil {
			return reply{}, err
		}
		r := reply{Claim: claim.Claim, Verdict: verdicts[0], sent: sent, received: f.Clock.Now(), charged: verdicts[0].Fits}
		sound := f.hear(ctx, l, k, claim.Key, &r)
		switch {
		case r.Fits && sound || !first:
			return r, nil
		case r.Fits:
			f.Store.GiveBack([]store.Claim{claim}, verdicts)
			claim.Cost = least
		default:
			claim.Cost = max(min(r.Remaining, claim.Cost), least)
		}
	}
}

// noteShortage has calls of this cost rejected from memory, after Redis had fewer permits than were wanted.
// A bucket is left to refill for a moment, which loses nothing, since it has room for many batches.
func (s *State) noteShortage(k limit.Key, r reply, cost, wanted int64) {
	if spec := r.Spec; !spec.IsWindow() {
		waitFor := func(permits int64) time.Duration {
			return r.Reset - time.Duration(min(float64(spec.Burst-permits)*spec.Permit/spec.Drain, float64(r.Reset)))
		}
		r.Fits, r.Cost, r.Remaining, r.Wait = false, cost, min(r.Remaining, cost-1), max(waitFor(cost), min(waitFor(wanted), longestPause))
	}
	if !r.Fits && r.Cost == cost {
		s.noteRejection(k, r, busyCalls)
	}
}

// hold puts a batch in use until it expires. It needs the lock.
func (pf *prefetcher) hold(f *Fleet, b *batch) {
	if b.expires = b.received + replyLife; b.Spec.IsWindow() {
		b.expires = min(b.expires, b.sent+int64(b.Reset)) // a window's permits are good only within it
	}
	b.left.Store(b.Cost)
	pf.batch.Store(b)
	f.holding.Store(pf, nil)
	time.AfterFunc(time.Duration(b.expires-b.received), func() {
		pf.mu.Lock()
		defer pf.mu.Unlock()
		if pf.batch.Load() == b {
			pf.retire(f)
		}
	})
}

// retire gives back what is left of the batch, if there is one. It needs the lock.
func (pf *prefetcher) retire(f *Fleet) {
	if b, left := pf.drop(f); left > 0 {
		b.giveBack(f, left)
	}
}

// drop ends the batch, if there is one, and returns what was left of it. It needs the lock.
func (pf *prefetcher) drop(f *Fleet) (b *batch, left int64) {
	if b = pf.batch.Swap(nil); b != nil {
		left = b.left.Swap(retired)
		pf.demand += b.Cost - left
		f.holding.Delete(pf)
	}
	return b, left
}

// dropBatch discards a key's permits, because Redis has forgotten that it charged them.
func (l *Limit) dropBatch(k limit.Key) {
	if slot := l.prefetchers.find(k); slot != nil {
		slot.value.mu.Lock()
		defer slot.value.mu.Unlock()
		slot.value.drop(l.Fleet)
	}
}
