package fusebox

import (
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/bulkhead"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/keyed"
	"github.com/fusebox/fusebox/internal/engine/label"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

const (
	// maxHeldKeys bounds the keys that obey_retry_after holds back at once.
	maxHeldKeys = 10_000
	// usualWaiters is how many calls may wait out one pause, unless a bulkhead gives the number.
	usualWaiters = 1000
)

// A holdBack records the pauses that a dependency has asked for with Retry-After.
type holdBack struct {
	latest  atomic.Int64 // the end of the last pause of any key, so that most calls read nothing else
	waiting atomic.Int64 // calls of all keys
	shared  pause        // of calls without a key
	byKey   *keyed.Table[pause]
}

// A pause holds back the calls of one key.
type pause struct {
	until   atomic.Int64
	length  atomic.Int64
	waiting atomic.Int64
}

func newHoldBack(c *clock.Clock) *holdBack {
	return &holdBack{byKey: keyed.New(maxHeldKeys, func(p *pause) keyed.Rank {
		if p.until.Load() > c.Now() {
			return keyed.Useful
		}
		return keyed.Spare
	})}
}

// with calls use on the key's pause, if it has had one.
func (h *holdBack) with(key string, use func(*pause)) {
	if key == "" {
		use(&h.shared)
	} else if e := h.byKey.Get(key); e != nil {
		defer e.Release()
		use(&e.Value)
	}
}

func (h *holdBack) extend(key string, now int64, length time.Duration) {
	p := &h.shared
	if key != "" {
		e := h.byKey.Add(key, func(*pause) {})
		if e == nil {
			return
		}
		defer e.Release()
		p = &e.Value
	}
	until := now + int64(length)
	if until > p.until.Load() {
		p.length.Store(int64(length))
	}
	raise(&p.until, until)
	raise(&h.latest, until)
}

func raise(n *atomic.Int64, to int64) {
	for {
		old := n.Load()
		if old >= to || n.CompareAndSwap(old, to) {
			return
		}
	}
}

func (p *pause) left(now int64) time.Duration { return time.Duration(max(p.until.Load()-now, 0)) }

// holdBackKey is the value of the breaker's label, or else of the bulkhead's.
func (r *compiledGuard) holdBackKey(labels *label.Set) string {
	if r.breakerBy != "" {
		return labels.Get(r.breakerBy)
	}
	return labels.Get(r.bulkheadBy)
}

// heldBackFor returns what is left of the pause for calls with these labels, or zero if there is none.
func (r *compiledGuard) heldBackFor(labels *label.Set, now int64) (left time.Duration) {
	if r.holdBack != nil {
		r.holdBack.with(r.holdBackKey(labels), func(p *pause) { left = p.left(now) })
	}
	return left
}

// maxWaiters is how many calls may wait out one pause. A bulkhead with a number for max says how many
// calls its guard is to hold, running and queued. More would wait only to be shed when the pause ends.
func (r *compiledGuard) maxWaiters() int64 {
	b := r.policy.Bulkhead
	if b == nil || b.Max == Auto {
		return usualWaiters
	}
	queue := 0
	if b.Queue != nil {
		queue = *b.Queue
	} else if b.By != "" || b.MaxWait != nil && *b.MaxWait > 0 {
		queue = usualWaiters
	}
	return int64(b.Max) + int64(queue)
}

// obeyRetryAfter holds the guard's other calls back, if the attempt's error asks for a pause.
func (a *attempt) obeyRetryAfter(c *call, now int64) {
	r := c.rules
	if length := min(hintOf(a.marked), r.policy.ObeyRetryAfter); length > 0 {
		r.holdBack.extend(r.holdBackKey(&c.labels), now, length)
	}
}

func (a *attempt) passRetryAfter(c *call) bool {
	r := c.rules
	passed := true
	if r.holdBack.latest.Load() > a.began {
		r.holdBack.with(r.holdBackKey(&c.labels), func(p *pause) { passed = a.waitOut(c, p) })
	}
	return passed
}

// waitOut holds the attempt back until the pause is over and its turn has come, or rejects it.
//
// A dependency that has just asked for a pause would not survive all the waiting calls at once. So they go in
// order of arrival, and a full line takes as long again as the pause. If the first ones are told to pause
// once more, the others have not been sent yet, and keep their places.
func (a *attempt) waitOut(c *call, p *pause) bool {
	r := c.rules
	ahead := p.waiting.Add(1) - 1
	defer p.waiting.Add(-1)
	aheadOfAllKeys := r.holdBack.waiting.Add(1) - 1
	defer r.holdBack.waiting.Add(-1)
	most := r.maxWaiters()
	full := ahead >= most || aheadOfAllKeys >= max(most, bulkhead.DefaultQueue)
	place := float64(ahead) / float64(max(most, usualWaiters)) // from 0 to 1

	for wait := p.left(a.began); wait > 0; wait = p.left(a.began) {
		timeLeft := deadline.TimeLeft(c.ctx, a.began, c.until)
		if full || a.hedge || wait > timeLeft {
			return a.reject(stats.Limited, r.reject(ErrLimited, "obey_retry_after", wait))
		}
		// A call with a deadline keeps half of the time that the pause leaves it, to run in.
		spread := min(time.Duration(p.length.Load()), (timeLeft-wait)/2)
		if c.park(wait+time.Duration(place*float64(spread))) != nil {
			return a.interrupt(c)
		}
		a.began = c.box.now()
		if !a.passSwitch(c) {
			return false
		}
	}
	return true
}
