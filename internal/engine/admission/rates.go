package admission

import (
	"cmp"
	"math"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// MaxCount is the most permits for which a limit's arithmetic keeps its promise.
const MaxCount = 1_000_000_000_000

// A Rate is N permits each period. It converts to and from the public type of that name.
type Rate struct {
	N         int64
	Per       time.Duration
	Unlimited bool
	Monthly   bool
}

// Rates converts a map of the public type.
func Rates[R ~struct {
	N         int64
	Per       time.Duration
	Unlimited bool
	Monthly   bool
}](public map[string]R) map[string]Rate {
	all := make(map[string]Rate, len(public))
	for key, rate := range public {
		all[key] = Rate(rate)
	}
	return all
}

// rates say which rate each key of a limit has. A nil Spec is unlimited. Only the maps of held change.
type rates struct {
	rate   Rate
	whole  Override
	spec   *limit.Spec
	byTier map[string]*limit.Spec
	// held has the operator's rates for single keys, and listed the rule's. own is set if there are any.
	held, listed keyRates
	own          bool
}

// tierID is a tier's [limit.Spec.Tier]: the same on every instance, never zero, and exact in a double.
func tierID(name string) int64 { return int64(fingerprint.Of(name)>>12) | 1 } //nolint:gosec // 52 bits

// compileRates returns the rates for keys that had those of before until now.
func (l *Limit) compileRates(whole Override, before *rates, now int64) *rates {
	r := &rates{rate: cmp.Or(whole.Rate, l.Rate), whole: whole}
	r.spec = l.tierSpec("", r.rate, whole.Rate != Rate{}, before.spec, now)
	for name, rate := range l.Tiers {
		spec := l.tierSpec(name, rate, false, before.byTier[name], now)
		put(&r.byTier, name, spec)
		if l.Fingerprinted {
			put(&r.byTier, fingerprint.Of(name).String(), spec)
		}
	}
	for key, rate := range l.Overrides {
		l.setKeyRate(&r.listed, key, Override{Rate: rate}, &before.listed, before.spec, now)
	}
	return r
}

// firstRates returns the rates that a Limit starts with.
func (l *Limit) firstRates(o Overrides, before *rates, now int64) *rates {
	r := l.compileRates(o.Whole, before, now)
	for key, held := range o.Keys {
		held.held = true
		l.setKeyRate(&r.held, key, held, &before.held, before.spec, now)
	}
	return r
}

// Override replaces the rate of the whole limit, or with a zero one puts the rule's back.
// Like [Limit.HoldKey], it also serves a Limit whose State has been compiled again since.
func (l *Limit) Override(whole Override, now int64) {
	if before := l.rates.Load(); before.whole != whole {
		next := l.compileRates(whole, before, now)
		next.held = before.held
		l.publish(next)
	}
}

// HoldKey holds one key at a rate, or with a zero one ends that. The key is spelt as by [Limit.OverrideKey].
func (l *Limit) HoldKey(key string, o Override, now int64) {
	next := *l.rates.Load()
	o.held = true
	l.setKeyRate(&next.held, key, o, &next.held, next.spec, now)
	l.publish(&next)
}

// publish puts rates in force.
func (l *Limit) publish(next *rates) {
	next.own = !next.held.isEmpty() || !next.listed.isEmpty()
	// A superseded Limit stays out of the State's history of rates, which says how idle keys have drained.
	if before := l.rates.Swap(next); before == nil || before == l.latest {
		l.latest = next
		l.sweepEvery.Store(int64(min(max(next.rate.Per, 2*time.Second), time.Minute)))
	}
}

// banEnd returns when a rate of zero will end, if it comes from an override.
func (r *rates) banEnd(spec *limit.Spec) (int64, bool) {
	if spec != nil && spec == r.spec && spec.N == 0 && r.whole.Rate != (Rate{}) {
		return r.whole.Until, true
	}
	return r.held.banEnds.get(spec)
}

// banLeft returns how long a caller at a rate of zero should wait: until its override ends, or else one period.
func (r *rates) banLeft(spec *limit.Spec, now int64) time.Duration {
	if end, ok := r.banEnd(spec); ok {
		return time.Duration(max(end-now, 1))
	}
	return spec.Per
}

// tierSpec returns the rate of a tier, or of keys in none. Keys come back from a tier, and from an override.
func (l *Limit) tierSpec(tier string, rate Rate, overridden bool, previous *limit.Spec, now int64) *limit.Spec {
	spec := l.spec(rate, overridden || l.TierBy != "", previous, now)
	if spec != nil && l.TierBy != "" {
		spec.Tier = tierID(tier)
	}
	return spec
}

func put[K comparable, V any](all *map[K]V, key K, value V) {
	if *all == nil {
		*all = map[K]V{}
	}
	(*all)[key] = value
}

// spec returns the rule's algorithm at the given rate, for keys that had previous until now.
func (r *Rule) spec(rate Rate, temporary bool, previous *limit.Spec, now int64) *limit.Spec {
	if rate.Unlimited {
		return nil
	}
	rule := limit.Rule{N: rate.N, Per: rate.Per, Burst: rate.N, WarmUp: r.WarmUp, Temporary: temporary}
	rule.KeepsDebt = r.KeepsDebt
	switch {
	case rate.Monthly:
		rule.Kind, rule.Monthly, rule.Zone, rule.WarmUp = limit.FixedWindow, true, cmp.Or(r.Zone, time.UTC), 0
	case r.Algorithm == "fixed-window":
		if rule.Kind = limit.FixedWindow; rate.Per == 24*time.Hour {
			rule.Zone = r.Zone
		}
	case r.Algorithm == "sliding-window":
		rule.Kind = limit.SlidingWindow
	case r.Algorithm == "sliding-log":
		rule.Kind = limit.SlidingLog
	case r.Algorithm == "leaky-bucket" || r.WarmUp > 0:
		rule.Kind = limit.LeakyBucket
	case r.Rate.N > 0:
		rule.Burst = r.burstAt(rate)
	case r.Burst > 0:
		rule.Burst = r.Burst
	}
	return limit.NewSpec(rule, now).After(previous)
}

// Holds returns the most that one call can cost at a rate that is neither zero nor unlimited.
func (r *Rule) Holds(rate Rate) int64 { return r.spec(rate, false, nil, 0).Burst }

func rateOf(s *limit.Spec) Rate { return Rate{N: s.N, Per: s.Per, Monthly: s.Monthly} }

// burstAt scales the burst with the count. A burst that the user chose stays as
// it is if that would shrink it for a higher rate, or grow it for a lower one.
func (r *Rule) burstAt(rate Rate) int64 {
	counts := float64(rate.N) / float64(r.Rate.N)
	faster := counts >= float64(rate.Per)/float64(r.Rate.Per)
	if r.Burst != r.Rate.N && faster != (counts >= 1) {
		return r.Burst
	}
	return int64(min(max(math.Floor(float64(r.Burst)*counts+1e-3), 1), MaxCount))
}
