package bulkhead

import (
	"context"
	"time"

	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/engine/deadline"
)

// This file says where in its line a call waits, and for how long. The lock is held throughout.

// How long a call waits at a bulkhead whose wait follows the latency.
const (
	minBurstWait = 50 * time.Millisecond
	minShedWait  = 5 * time.Millisecond
	pauseWait    = 500 * time.Millisecond // outlasts a pause of the machine
	coldWait     = time.Second            // before any latency is known
	visitWait    = 10 * time.Second       // a step that is shed wastes its whole visit
)

// The mean head start in a ranked line that is being shed. It must be long beside a call's wait, so that
// lots decide among new requests, and beside the difference between two edges' clocks.
const (
	latenciesInSpread = 60
	minSpread         = 200 * time.Millisecond
)

// A ranked line that is being shed keeps this many calls for each slot that it has, and at least minKept.
// With fewer, chance would decide more often than rank; with more, the last of them could not be served in time.
const (
	keptPerSlot = 6
	minKept     = 64
)

// rankedFor is how long a line stays ranked after its last linked call, at least.
const rankedFor = 10 * time.Second

// join puts a call in l, in its place.
func (b *Bulkhead) join(ctx context.Context, l *line, now int64) *waiter {
	place, linked := l.stand(chain.Of(ctx), now)
	if linked {
		l.rankedUntil = now + int64(max(rankedFor, rememberFor*b.usual()))
	}
	ranked := now < l.rankedUntil
	var spread time.Duration
	if ranked && (l.beingShed() || now < l.shedUntil) {
		spread = b.spread()
	}
	l.arrange(ranked, spread)

	w := &waiter{line: l, standing: place, since: now, waitLimit: b.waitLimit(l, now), done: make(chan struct{})}
	if b.adaptiveWait && ranked && l.beingShed() { // the rest of the time is for the request's other calls
		w.waitLimit = min(w.waitLimit, deadline.TimeLeft(ctx, 0, int64(forever))/2)
	}
	// A visit can do without a call of low priority, and gains nothing by waiting for a dependency that hangs.
	hangs := b.auto != nil && b.auto.hang.on
	if b.adaptiveWait && w.inVisit() && l.class > 0 && !hangs {
		w.waitLimit = max(w.waitLimit, visitWait)
	}
	b.queue.push(w)
	return w
}

func (b *Bulkhead) spread() time.Duration {
	spread := max(latenciesInSpread*b.usual(), minSpread)
	if !b.adaptiveWait && b.maxWait < forever {
		return max(spread, 2*min(b.maxWait, time.Hour))
	}
	return spread
}

// waitLimit is how long a call may wait in l. As in CoDel, a line that drains is absorbing a burst
// and is worth a long wait. A line that is losing calls anyway only adds delay, so it is kept just
// long enough to leave no slot idle. A ranked one is kept short from its end: see [Bulkhead.hopeless].
func (b *Bulkhead) waitLimit(l *line, now int64) time.Duration {
	usual := b.usual()
	switch {
	case !b.adaptiveWait:
		return b.maxWait
	case usual == 0:
		return coldWait
	case l.beingShed() && !l.ranked:
		return max(usual, minShedWait)
	}
	least := pauseWait // no call is shed for one pause of the machine
	if now < l.shedUntil {
		least = minBurstWait
	}
	// Another key's slow calls may hold every slot, and one of them has to end first.
	return max(10*usual, 2*b.holdTimes.longest, least)
}

// expire sheds the calls of a line whose wait has been cut short, and reports whether there were any.
func (b *Bulkhead) expire(l *line, now int64) (expired bool) {
	for b.adaptiveWait && l.Len() > 0 && b.mayShed(now) {
		w := b.hopeless(l, now)
		if w == nil {
			break
		}
		b.reject(w, now, ErrFull)
		expired = true
	}
	return expired
}

// hopeless returns a call of l that should wait no longer, or nil.
func (b *Bulkhead) hopeless(l *line, now int64) *waiter {
	if !l.ranked {
		if w := l.first(); time.Duration(now-w.since) > b.waitLimit(l, now) {
			return w
		}
		return nil
	}
	slots := int(b.inUse.Load())
	if b.fair {
		slots = l.key.running
	}
	if w := l.last(); l.beingShed() && l.Len() > max(keptPerSlot*slots, minKept) && !w.inVisit() {
		return w
	}
	return nil
}
