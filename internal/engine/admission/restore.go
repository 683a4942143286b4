package admission

import (
	"context"
	"math"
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
)

// hear takes in Redis's reply to a claim on a key. If that shows Redis to have lost the key's count, it
// restores the count and reports false: the claim was decided on a count that was too low.
func (f *Fleet) hear(ctx context.Context, l *Limit, key limit.Key, public string, r *reply) (sound bool) {
	worthIt := r.Reset > worthKnowing || isLong(r.Spec)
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
		s.Unlock()
		return false
	case k.learnt <= r.sent && k.contradicts(r):
		count := k.count(f.writeBack.lostSince(k.learnt))
		s.Unlock()
		count.Seen = r.spentBefore()
		return f.checkLowCount(ctx, id, count, r)
	case k.isOlderThan(r):
		k.learn(r)
	}
	s.Unlock()
	return true
}

// checkLowCount has Redis say whether a count was lost, or was lowered by a refund or a reset. It reports the latter.
func (f *Fleet) checkLowCount(ctx context.Context, id countID, count store.Count, r *reply) (sound bool) {
	v := f.restore(ctx, []countID{id}, []store.Count{count})[0]
	// Another call, or another instance, may have restored it first.
	return v.At != 0 && !v.Fits && spentIn(r.Spec, &v) <= spentIn(r.Spec, &r.Verdict)
}

// count returns k as the store takes it.
func (k *knownCount) count(lost bool) store.Count {
	c := store.Count{Limit: k.limit, Caller: k.caller, Spec: k.spec, Spent: k.spent, At: k.at, Lost: lost}
	c.Seen = math.Inf(1)
	if slides(k.spec) {
		c.At = min(k.at, k.at+int64(k.lasts-k.spec.Per)) // when the last of its permits was taken
	}
	return c
}

// restore offers Redis the counts, and learns what it has then.
func (f *Fleet) restore(ctx context.Context, ids []countID, counts []store.Count) []limit.Verdict {
	sent := f.Clock.Now()
	for i := range counts {
		counts[i].SinceOutage = time.Duration(sent - f.lastOutage.Load())
	}
	verdicts := f.Store.Restore(ctx, counts)
	now := f.Clock.Now()
	for i, v := range verdicts {
		if v.At == 0 {
			continue
		}
		r := reply{Claim: limit.Claim{Spec: counts[i].Spec}, Verdict: v, sent: sent, received: now}
		r.Fits = true // it refused nothing
		s := f.known.lock(ids[i])
		k := s.counts[ids[i]]
		if k == nil {
			k = &knownCount{limit: counts[i].Limit, caller: counts[i].Caller, spec: r.Spec}
			s.add(ids[i], k, now)
			f.planForgetting()
		}
		if k.isOlderThan(&r) {
			k.learn(&r)
		}
		if v.Fits {
			k.restored = now
		}
		s.Unlock()
	}
	return verdicts
}

// restoreDebtors makes sure that arrears are added to a whole count. It returns
// the debts that can be paid, and those whose count Redis could not be asked about.
func (f *Fleet) restoreDebtors(ctx context.Context, debts []debt) (ready, waiting []debt) {
	var ids []countID
	var counts []store.Count
	var long []debt
	for _, d := range debts {
		if d.dryRun || !isLong(d.Spec) {
			ready = append(ready, d)
			continue
		}
		id := countID{d.state, d.key}
		count := store.Count{Limit: d.Limit, Caller: d.Caller, Spec: d.Spec, Seen: math.Inf(1)}
		s := f.known.lock(id)
		if k := s.counts[id]; k != nil && isLong(k.spec) {
			count = k.count(f.writeBack.lostSince(k.learnt))
		}
		s.Unlock()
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
		return k != nil && from <= k.learnt && k.learnt < until && k.spent > 0 && isLong(k.spec)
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
				counts = append(counts, k.count(f.writeBack.lostSince(k.learnt)))
			}
		}
		s.Unlock()
		if f.closed.Load() {
			return false
		}
		verdicts := f.restore(context.Background(), ids, counts)
		done = done && !slices.ContainsFunc(verdicts, func(v limit.Verdict) bool { return v.At == 0 })
	}
	return done
}
