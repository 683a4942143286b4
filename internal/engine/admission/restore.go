package admission

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

const (
	// countsPerTrip keeps each run of the script to a few milliseconds.
	countsPerTrip = 64
	// unsavedFor is how far back a restart or a failover can lose writes without the store noticing.
	unsavedFor = 10 * time.Second
	// relearnAfter is how long after a refund that has no reply its count is read again.
	relearnAfter = 500 * time.Millisecond
)

// hear takes in Redis's reply to a claim on a key. If that shows Redis to have lost the key's count, it
// restores the count and reports false: the claim was decided on a wrong count.
func (f *Fleet) hear(ctx context.Context, l *Limit, key limit.Key, public string, r *reply) (sound bool) {
	worthIt := r.Reset > worthKnowing || r.Spec.IsLong()
	queued := r.Fits && r.Wait > 0 && r.Spec.IsWindow() // its verdict is about a later period
	if !worthIt || queued || l.DryRun {
		return true
	}
	id := countID{l.State, key}
	s := f.known.lock(id)
	k := s.counts[id]
	switch {
	case k == nil:
		k = &knownCount{limit: l.storeName(), caller: fingerprint.Of(public)}
		k.learn(r)
		s.add(id, k, r.received)
		f.planForgetting()
	case k.restored > r.sent:
		count := *k.lost
		s.Unlock()
		// This reply may be from earlier than the one that the count was restored by, and so show more to be lost.
		count.SinceOutage = f.sinceOutage()
		f.checkCount(ctx, id, count, r)
		return false
	case k.contradicts(r):
		count := f.countOf(k)
		s.Unlock()
		return f.checkCount(ctx, id, count, r)
	case k.isOlderThan(r):
		k.learn(r)
	}
	s.Unlock()
	return true
}

// checkCount has Redis say whether a count that a reply contradicts was lost. It reports whether the reply stands.
func (f *Fleet) checkCount(ctx context.Context, id countID, count store.Count, r *reply) (sound bool) {
	count.Seen = store.Reading{Spent: r.spentBefore(), Lowered: r.Lowered, At: r.At}
	v := f.restore(ctx, []countID{id}, []store.Count{count})[0]
	// Another call, or another instance, may have restored it first.
	return v.At != 0 && !v.Fits && spentIn(r.Spec, &v) <= spentIn(r.Spec, &r.Verdict)
}

// countOf returns k as the store takes it. It needs the lock of k's shard.
func (f *Fleet) countOf(k *knownCount) store.Count {
	c := store.Count{
		Limit: k.limit, Caller: k.caller, Spec: k.spec,
		Reading:     store.Reading{Spent: k.spent, Lowered: k.lowered, At: k.at},
		TakenAt:     k.at,
		SinceOutage: f.sinceOutage(),
		Lost:        f.writeBack.lostSince(k.learnt),
	}
	if slides(k.spec) {
		c.TakenAt = min(k.at, k.at+int64(k.lasts-k.spec.Per))
	}
	return c
}

func (f *Fleet) sinceOutage() time.Duration {
	return time.Duration(f.Clock.Now() - f.lastOutage.Load())
}

// remembered returns a key's long-period count, if this instance knows one.
func (f *Fleet) remembered(id countID) (store.Count, bool) {
	s := f.known.lock(id)
	defer s.Unlock()
	k := s.counts[id]
	if k == nil || !k.spec.IsLong() {
		return store.Count{}, false
	}
	return f.countOf(k), true
}

// restore offers Redis the counts, and learns what it has then.
func (f *Fleet) restore(ctx context.Context, ids []countID, counts []store.Count) []store.Verdict {
	sent := f.Clock.Now()
	verdicts := f.Store.Restore(ctx, counts)
	for i, v := range verdicts {
		if v.At != 0 {
			f.learn(ids[i], counts[i], v, sent)
		}
	}
	return verdicts
}

// learn takes in what Redis had of a count after it was offered the memory c, alone or with an adjustment.
func (f *Fleet) learn(id countID, c store.Count, v store.Verdict, sent int64) {
	now := f.Clock.Now()
	r := reply{Claim: limit.Claim{Spec: c.Spec}, Verdict: v, sent: sent, received: now}
	r.Fits = true // it refused nothing
	s := f.known.lock(id)
	defer s.Unlock()
	k := s.counts[id]
	if k == nil {
		k = &knownCount{limit: c.Limit, caller: c.Caller, spec: c.Spec}
		s.add(id, k, now)
		f.planForgetting()
	}
	if k.isOlderThan(&r) {
		k.learn(&r)
	}
	// Whoever restored it, replies that are still on their way may be from before that.
	if v.Fits || c.At != 0 && c.At < v.RestoredAt {
		k.restored = now
		k.lost = new(c)
	}
}

// adjustedUnheard follows a charge or a refund that was sent to Redis at the given time, and whose reply is not known.
func (f *Fleet) adjustedUnheard(id countID, permits, sent int64) {
	f.known.adjust(id, permits, sent, f.Clock.Now())
	f.relearnSoon(id)
}

// relearnSoon reads a long-period count again, after a change whose reply is not known.
// Only a refund that some instance has heard of can be written back.
func (f *Fleet) relearnSoon(id countID) {
	s := f.known.lock(id)
	defer s.Unlock()
	k := s.counts[id]
	if k == nil || k.relearning || !k.spec.IsLong() {
		return
	}
	k.relearning = true
	time.AfterFunc(relearnAfter, func() {
		s.Lock()
		k.relearning = false
		s.Unlock()
		if count, ok := f.remembered(id); ok && !f.closed.Load() {
			f.restore(context.Background(), []countID{id}, []store.Count{count})
		}
	})
}

// restoreDebtors makes sure that arrears are added to a whole count. It returns
// the debts that can be paid, and those whose count Redis could not be asked about.
func (f *Fleet) restoreDebtors(ctx context.Context, debts []debt) (ready, waiting []debt) {
	var ids []countID
	var counts []store.Count
	var long []debt
	for _, d := range debts {
		if d.dryRun || !d.Spec.IsLong() {
			ready = append(ready, d)
			continue
		}
		id := countID{d.state, d.key}
		count, ok := f.remembered(id)
		if !ok {
			count = store.Count{Limit: d.Limit, Caller: d.Caller, Spec: d.Spec, SinceOutage: f.sinceOutage()}
		}
		ids, counts, long = append(ids, id), append(counts, count), append(long, d)
	}
	if len(long) == 0 {
		return ready, nil
	}
	for i, v := range f.restore(ctx, ids, counts) {
		if v.At == 0 {
			waiting = append(waiting, long[i])
		} else {
			ready = append(ready, long[i])
		}
	}
	return ready, waiting
}

// A writeBack is the background work of offering Redis the counts that it may have lost.
type writeBack struct {
	mu sync.Mutex
	// Counts that were learnt from the time from, and before the time until, are yet to be offered.
	from, until int64
	lostAt      int64 // when Redis was last found to have lost data
	running     bool
}

// lostSince reports whether Redis is known to have lost data after a count was learnt.
func (w *writeBack) lostSince(learnt int64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return learnt <= w.lostAt
}

// DataLost writes back every long-period count that this instance knows, in the background.
func (f *Fleet) DataLost() {
	w := &f.writeBack
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lostAt = f.Clock.Now()
	f.planWriteBack(0)
}

// SetAvailable says whether Redis works. When it returns, the counts from just before the outage are checked.
func (f *Fleet) SetAvailable(available bool) {
	if !available {
		if now := f.Clock.Now(); f.downSince.CompareAndSwap(0, now) {
			f.lastOutage.Store(now)
			f.keeper.Load().interrupt()
		}
		return
	}
	if since := f.downSince.Swap(0); since != 0 {
		f.writeBack.mu.Lock()
		defer f.writeBack.mu.Unlock()
		f.planWriteBack(since - int64(unsavedFor))
	}
}

// planWriteBack covers the counts learnt from the given time until now. It needs the lock.
func (f *Fleet) planWriteBack(from int64) {
	w := &f.writeBack
	if w.until == 0 || from < w.from {
		w.from = from
	}
	w.until = f.Clock.Now() + 1
	if !w.running {
		w.running = true
		time.AfterFunc(0, f.runWriteBack)
	}
}

// runWriteBack goes on until Redis has answered for every count. Each answer makes its count too new to offer again.
func (f *Fleet) runWriteBack() {
	w := &f.writeBack
	w.mu.Lock()
	from, until := w.from, w.until
	w.mu.Unlock()

	done := true
	for i := range f.known.shards {
		done = f.writeBackShard(&f.known.shards[i], from, until) && done
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if f.closed.Load() || done && w.until == until && w.from == from {
		w.until, w.running = 0, false
		return
	}
	time.AfterFunc(time.Second, f.runWriteBack)
}

// writeBackShard reports whether Redis answered for all of the shard's counts that were learnt in a span.
func (f *Fleet) writeBackShard(s *knownShard, from, until int64) (done bool) {
	due := func(k *knownCount) bool {
		worthIt := k != nil && k.spec.IsLong() && (k.spent > 0 || k.lowered > 0)
		return worthIt && from <= k.learnt && k.learnt < until
	}
	var all []countID
	s.Lock()
	for id, k := range s.counts {
		if due(k) {
			all = append(all, id)
		}
	}
	s.Unlock()

	done = true
	for some := range slices.Chunk(all, countsPerTrip) {
		var ids []countID
		var counts []store.Count
		s.Lock()
		for _, id := range some {
			if k := s.counts[id]; due(k) { // a call or a reset may have come since
				ids = append(ids, id)
				counts = append(counts, f.countOf(k))
			}
		}
		s.Unlock()
		if f.closed.Load() {
			return false
		}
		verdicts := f.restore(context.Background(), ids, counts)
		done = done && !slices.ContainsFunc(verdicts, func(v store.Verdict) bool { return v.At == 0 })
	}
	return done
}
