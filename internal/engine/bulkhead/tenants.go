package bulkhead

import "time"

const (
	slowFactor = 4 // usual latencies by which a slow key's call outlasts another key's
	slowStreak = 3 // such calls in a row make it a suspect
)

// holdTimes follows for how long the last hundred or so calls of a fair bulkhead held their slots.
//
// It also tells the keys whose calls are slow in themselves. Few of those fill a dependency, while the
// latency that counts is that of the others. So they go last, and an automatic limit does not measure them.
type holdTimes struct {
	mean, longest time.Duration
	longestAt     int64 // when a call last took about as long

	quick    time.Duration // the last call that was not slow
	quickAt  int64
	work     time.Duration // by how much the last slow one outlasted it
	slowAt   int64
	suspect  string
	streak   int
	byChance float64 // the longest recent streak that a quick call of the same key ended
}

func (t *holdTimes) add(latency time.Duration, outcome Outcome, now int64) {
	if outcome != Succeeded && outcome != TimedOut && outcome != Abandoned {
		return
	}
	if t.mean == 0 {
		t.mean = latency + resolution
	}
	t.mean += (latency + resolution - t.mean) / 64
	if latency > t.longest/2 {
		t.longestAt = now
	}
	if time.Duration(now-t.longestAt) > 2*t.longest {
		t.longest -= t.longest / 256
	}
	t.longest = max(latency, t.longest)
}

// slow takes a success of the key's, and reports whether it took far longer than a call that ended while it ran.
// A queue would have delayed both.
func (t *holdTimes) slow(key string, latency, usual time.Duration, now int64) bool {
	if latency <= slowFactor*usual+t.quick*5/4 || time.Duration(now-t.quickAt) >= latency {
		t.quick, t.quickAt = latency, now
		t.byChance -= t.byChance / 1000
		if t.suspect == key {
			t.byChance = max(t.byChance, float64(t.streak))
			t.streak = 0
		}
		return false
	}
	if t.suspect != key {
		t.suspect, t.streak = key, 0
	}
	t.streak++
	t.slowAt = now
	t.work = latency - t.quick
	return true
}

// timeKey takes the end of a call of a fair bulkhead. The lock is held.
func (b *Bulkhead) timeKey(k *keyState, latency time.Duration, outcome Outcome, now int64) {
	b.holdTimes.add(latency, outcome, now)
	if outcome != Succeeded {
		return
	}
	usual := b.usual()
	if b.auto != nil {
		usual = min(usual, time.Duration(b.auto.watch.ordinary))
	}
	b.queue.setSlow(k, b.holdTimes.slow(k.name, latency, usual, now))
}

// tellOfSlowKeys brings the controller up to date. A key that is shed may have no calls left, and will be back.
func (b *Bulkhead) tellOfSlowKeys(now int64) {
	b.auto.watch.besideSlowKey, b.auto.steering.lag = false, 0
	if b.queue.slowKeys > 0 || time.Duration(now-b.holdTimes.slowAt) < 4*b.holdTimes.work {
		b.auto.watch.besideSlowKey = float64(b.holdTimes.streak) >= slowStreak*(1+b.holdTimes.byChance)
		b.auto.steering.lag = float64(b.holdTimes.work)
	}
}
