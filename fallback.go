package fusebox

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/coalesce"
	"github.com/fusebox/fusebox/internal/engine/fetch"
	"github.com/fusebox/fusebox/internal/engine/stats"
)

// GetOr is [Get] with a fallback, which is given the cause when the call is
// rejected or fails. It does not run for a [Benign] error or a call that the
// caller cancelled. If it fails too, the error matches both.
func GetOr[T any](ctx context.Context, g Guard, fn func(context.Context) (T, error),
	fallback func(ctx context.Context, cause error) (T, error),
) (result T, err error) {
	ran := false // a fallback's own rejection must not then claim that nothing ran
	outcome, cause := g.run(ctx, func(ctx context.Context) (err error) {
		ran = true
		result, err = fn(ctx)
		return err
	})
	if outcome == stats.Succeeded || outcome == stats.Cancelled || fallback == nil {
		return result, cause
	}
	result, err = fallback(ctx, cause)
	if err == nil {
		g.ReportFallback(ctx, cause)
		return result, nil
	}
	if !errors.Is(err, cause) {
		err = fmt.Errorf("%w; the fallback failed too: %w", cause, err)
	}
	if ran {
		err = afterRunning(err)
	}
	return result, err
}

// ReportFallback counts a fallback that an adapter served by itself, and tells
// [Options].OnFallback of it. [GetOr] and [LastGood] report their own.
func (g Guard) ReportFallback(ctx context.Context, cause error) {
	if r := g.handle.rule(); r != nil {
		r.stats.Fallbacks.Add(1)
	}
	if b := g.handle.box; b != nil && b.onFallback != nil {
		b.onFallback(ctx, g.Name(), cause)
	}
}

// A LastGood remembers the latest good value of each key, and serves it when a
// call is rejected or fails. It is safe for concurrent use.
type LastGood[K comparable, V any] struct {
	maxAge  time.Duration
	maxKeys int
	fetches fetch.Tracker[K]
	flights *coalesce.Group[K, fetched[V]] // nil unless calls are coalesced

	mu     sync.Mutex
	byKey  map[K]*list.Element
	byTime list.List // of *remembered, the latest first
}

type remembered[K comparable, V any] struct {
	key   K
	value V
	at    time.Time
}

// NewLastGood returns a LastGood that serves a value for at most maxAge, and
// keeps those of the maxKeys keys that were fetched last.
func NewLastGood[K comparable, V any](maxAge time.Duration, maxKeys int) *LastGood[K, V] {
	return &LastGood[K, V]{maxAge: maxAge, maxKeys: max(maxKeys, 0), byKey: map[K]*list.Element{}}
}

// Coalesce makes concurrent calls of Get for one key, and of one [Priority], share one call. It returns l,
// and must come before l is used.
//
// The first caller makes the call, and only that is counted and charged. If its context ends, the caller who has waited
// longest starts again. If it panics, the others see a failure. If it is rejected, so are those who have the
// same guard, labels and cost, and the rest make calls of their own.
func (l *LastGood[K, V]) Coalesce() *LastGood[K, V] {
	l.flights = new(coalesce.Group[K, fetched[V]])
	return l
}

// Get is [GetOr] with the key's last good value as the fallback. The age is zero for
// a fresh value. A [Benign] error, such as "not found", makes it forget the key,
// along with the values of the calls for it that are still under way.
//
// If g is [Guard.Idempotent] and has a [Hedge], fn runs as it does in [Hedged].
//
// Callers share the value, so none may change it. The key must hold all that the
// value depends on, such as the user that it was fetched for.
func (l *LastGood[K, V]) Get(
	ctx context.Context, g Guard, key K, fn func(context.Context) (V, error),
) (value V, age time.Duration, err error) {
	var got fetched[V]
	if l.flights != nil {
		got = l.fetchShared(ctx, g, key, fn)
	} else {
		got = l.fetch(ctx, g, key, fn)
	}
	if got.outcome != stats.Succeeded && got.outcome != stats.Cancelled {
		if old, ok := l.find(key); ok {
			g.ReportFallback(ctx, got.err)
			return old.value, max(time.Since(old.at), 1), nil // an age of zero would say that it is fresh
		}
	}
	return got.value, 0, got.err
}

// fetched is how a call through a guard ended.
type fetched[V any] struct {
	value   V
	err     error
	outcome stats.Outcome
	guard   Guard
}

// fetch makes the call, and remembers or forgets the key by its result.
func (l *LastGood[K, V]) fetch(ctx context.Context, g Guard, key K, fn func(context.Context) (V, error)) fetched[V] {
	own := l.fetches.Begin(key)
	defer own.End()
	value, outcome, err := runHedged(ctx, g, fn)
	if err == nil {
		l.remember(own, key, value)
	} else if outcome == stats.Succeeded {
		l.forget(own, key)
	}
	return fetched[V]{value, err, outcome, g}
}

// fetchShared is fetch, unless another caller's result will do.
func (l *LastGood[K, V]) fetchShared(
	ctx context.Context, g Guard, key K, fn func(context.Context) (V, error),
) fetched[V] {
	got, shared, err := l.flights.Do(ctx, key, coalesce.Call[fetched[V]]{
		Priority: int(PriorityOf(ctx)),
		Run: func() (fetched[V], bool) {
			got := l.fetch(ctx, g, key, fn)
			// A network's deadline can fire a moment before the context's own timer.
			deadline, timed := ctx.Deadline()
			left := ctx.Err() != nil || timed && time.Until(deadline) <= 0
			return got, got.outcome == stats.Succeeded || !left
		},
		IfPanicked: fetched[V]{err: stats.ErrPanicked, outcome: stats.Failed},
	})
	switch {
	case err != nil:
		return fetched[V]{err: err, outcome: outcomeOf(ctx, err, false)}
	case shared && errors.Is(got.err, ErrRejected) && got.guard != g:
		return l.fetch(ctx, g, key, fn) // one user's spent quota says nothing of another's
	}
	return got
}

func (l *LastGood[K, V]) find(key K) (old remembered[K, V], ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.byKey[key]
	if e == nil {
		return old, false
	}
	old = *l.entry(e)
	return old, time.Since(old.at) <= l.maxAge
}

func (l *LastGood[K, V]) remember(own fetch.Fetch[K], key K, value V) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if own.Stale() {
		return
	}
	e := l.byKey[key]
	if e == nil {
		e = l.byTime.PushFront(new(remembered[K, V]))
		l.byKey[key] = e
	}
	now := time.Now()
	*l.entry(e) = remembered[K, V]{key, value, now}
	l.byTime.MoveToFront(e)
	l.trim(now)
}

func (l *LastGood[K, V]) forget(own fetch.Fetch[K], key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own.Deleted()
	if e := l.byKey[key]; e != nil {
		l.remove(e)
	}
	l.trim(time.Now())
}

// trim drops the values that are too old or too many.
func (l *LastGood[K, V]) trim(now time.Time) {
	for oldest := l.byTime.Back(); oldest != nil; oldest = l.byTime.Back() {
		if l.byTime.Len() <= l.maxKeys && now.Sub(l.entry(oldest).at) <= l.maxAge {
			return
		}
		l.remove(oldest)
	}
}

func (l *LastGood[K, V]) remove(e *list.Element) {
	delete(l.byKey, l.entry(e).key)
	l.byTime.Remove(e)
}

func (*LastGood[K, V]) entry(e *list.Element) *remembered[K, V] {
	entry, _ := e.Value.(*remembered[K, V]) // the list holds nothing else
	return entry
}
