package fusebox

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/engine/breaker"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/keyed"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

const (
	listedKeys = 20  // that a guard's status shows
	longestKey = 100 // bytes of a key that are shown
)

// breakerKeys are the breakers of a label's values.
type breakerKeys struct {
	by    string
	show  bool // the values are not secrets
	table *keyed.Table[breakerKey]
	// config is the latest, since a key's breaker outlives the rules of the call that makes it.
	config atomic.Pointer[breaker.Config]
}

// A breakerKey is the state of one value of the label.
type breakerKey struct {
	breaker.Lazy
	name        string // as it may be shown
	fingerprint fingerprint.Sum
}

// newBreakerKeys evicts healthy keys first, then those with failures, and never one whose calls are being rejected.
func newBreakerKeys(by string, c *clock.Clock) *breakerKeys {
	return &breakerKeys{by: by, table: keyed.New(0, func(k *breakerKey) keyed.Rank {
		switch b := k.Breaker(); {
		case b == nil:
			return keyed.Spare
		case b.Refusing(c.Now()):
			return keyed.Kept
		case !b.IsClosed():
			return keyed.Needed
		case b.Failing(c.Now()) || b.HasCulprits():
			return keyed.Useful
		}
		return keyed.Spare
	})}
}

func (all *breakerKeys) configure(config breaker.Config, maxKeys int, now int64) {
	all.config.Store(&config)
	all.table.SetMaxKeys(maxKeys)
	all.table.Each(func(k *breakerKey) {
		if b := k.Breaker(); b != nil {
			b.Configure(config, now)
		}
	})
}

// entry returns the key's entry, or nil if there is no room: its calls then pass uncounted.
func (all *breakerKeys) entry(key string) *keyed.Entry[breakerKey] {
	if e := all.table.Get(key); e != nil {
		return e
	}
	return all.table.Add(key, func(k *breakerKey) {
		k.fingerprint = fingerprint.Of(key)
		k.name = shownValue(all.by, all.show, key)
	})
}

// breaker returns the key's breaker, or nil if it has had no bad call.
func (all *breakerKeys) breaker(key string) *breaker.Breaker {
	e := all.table.Get(key)
	if e == nil {
		return nil
	}
	defer e.Release()
	return e.Value.Breaker()
}

// grow gives the key a whole breaker, which takes over the successes that it has counted.
func (k *breakerKey) grow(b *Box, r *compiledGuard, now int64) *breaker.Breaker {
	guard, by := r.ref.name, r.breakerBy
	return k.Grow(r.breakerKeys.config.Load(), now, func(t breaker.Transition) {
		e := transitionEvent(b, guard, t)
		e.Key = cmp.Or(e.Key, k.name)
		e.Cause = fmt.Sprintf("%s %q: %s", by, k.name, e.Cause)
		onTransition(b, e)
	})
}

// closeHeld closes the breakers that an override holds closed, so that they are closed when it ends.
func (r *compiledGuard) closeHeld(now int64) {
	whole, byKey := r.override.Load(), r.keyOverrides.Load()
	if r.breaker == nil || whole == nil && byKey == nil {
		return
	}
	if whole != nil && whole.State == Closed {
		r.breaker.Reset(now)
	}
	if r.breakerKeys == nil {
		return
	}
	r.breakerKeys.table.Each(func(k *breakerKey) {
		if o := cmp.Or(r.overrideOf(k), whole); o != nil && o.State == Closed && k.Breaker() != nil {
			k.Breaker().Reset(now)
		}
	})
}

func (s *guardState) overrideOf(k *breakerKey) *Override {
	if byKey := s.keyOverrides.Load(); byKey != nil {
		return (*byKey)[k.fingerprint]
	}
	return nil
}

// describeBreakerKeys lists the keys that have been open for longest.
func (r *compiledGuard) describeBreakerKeys(s *GuardStatus, m clock.Moment) {
	if r.breakerKeys == nil {
		return
	}
	var open []*breakerKey
	r.breakerKeys.table.Each(func(k *breakerKey) {
		s.BreakerKeys++
		if b := k.Breaker(); b != nil && !b.IsClosed() && r.overrideOf(k) == nil {
			open = append(open, k)
		}
	})
	openedAt := make(map[*breakerKey]int64, len(open))
	for _, k := range open {
		openedAt[k] = k.Breaker().Snapshot(m.Now).Opened.At
	}
	slices.SortFunc(open, func(a, b *breakerKey) int {
		return cmp.Or(cmp.Compare(openedAt[a], openedAt[b]), cmp.Compare(a.name, b.name))
	})
	s.OpenKeyCount = len(open)
	for _, k := range open[:min(len(open), listedKeys)] {
		s.OpenKeys = append(s.OpenKeys, KeyBreakerStatus{k.name, statusOf(k.Breaker(), nil, m)})
	}
}
