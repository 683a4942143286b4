package admission

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/clientip"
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

// rates say which rate each key of a limit has. A nil Spec is unlimited. They do not change.
type rates struct {
	rate     Rate
	override Overrides
	spec     *limit.Spec
	byTier   map[string]*limit.Spec
	// held has the operator's rates for single keys, and listed the rule's. own is set if there are any.
	held, listed keyRates
	own          bool
	// banEnds says when the rates of zero that come from overrides will end.
	banEnds map[*limit.Spec]int64
}

type keyRates struct {
	byKey         map[limit.Key]*limit.Spec
	byFingerprint map[fingerprint.Sum]*limit.Spec
	secrets       map[fingerprint.Sum]limit.Key // the keys of byKey, for an operator who has only a fingerprint
	byRange       map[netip.Prefix]*limit.Spec
	rangeBits     []int // the lengths in byRange, longest first
}

// tierID is a tier's [limit.Spec.Tier]: the same on every instance, never zero, and exact in a double.
func tierID(name string) int64 { return int64(fingerprint.Of(name)>>12) | 1 } //nolint:gosec // 52 bits

// compileRates returns the rates for keys that had those of before until now.
func (l *Limit) compileRates(o Overrides, before *rates, now int64) *rates {
	r := &rates{rate: cmp.Or(o.Whole.Rate, l.Rate), override: o, own: len(o.Keys)+len(l.Overrides) > 0}
	r.spec = l.tierSpec("", r.rate, o.Whole.Rate != Rate{}, before.spec, now)
	for name, rate := range l.Tiers {
		spec := l.tierSpec(name, rate, false, before.byTier[name], now)
		if put(&r.byTier, name, spec); l.Fingerprinted {
			put(&r.byTier, fingerprint.Of(name).String(), spec)
		}
	}
	r.noteBan(r.spec, o.Whole)
	for key, held := range o.Keys {
		r.noteBan(l.addKey(&r.held, key, held.Rate, true, &before.held, before.spec, now), held)
	}
	for key, rate := range l.Overrides {
		l.addKey(&r.listed, key, rate, false, &before.listed, before.spec, now)
	}
	return r
}

func (r *rates) noteBan(spec *limit.Spec, o Override) {
	if spec != nil && spec.N == 0 && o.Rate != (Rate{}) {
		put(&r.banEnds, spec, o.Until)
	}
}

// banLeft returns how long a caller at a rate of zero should wait: until its override ends, or else one period.
func (r *rates) banLeft(spec *limit.Spec, now int64) time.Duration {
	if end, ok := r.banEnds[spec]; ok {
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

// addKey gives a key a rate in r, and returns that. It is given the keys' rates until now: their own, or else the usual one.
func (l *Limit) addKey(r *keyRates, key string, rate Rate, temporary bool, before *keyRates, usual *limit.Spec, now int64) (spec *limit.Spec) {
	switch sum, isFingerprint := fingerprint.Parse(key); {
	case l.byIP:
		net, err := clientip.ParseRange(key)
		if err != nil {
			return nil // an override from before the limit was by ip
		}
		spec = l.spec(rate, temporary, cmp.Or(before.byRange[net], usual), now)
		if put(&r.byRange, net, spec); !slices.Contains(r.rangeBits, net.Bits()) {
			r.rangeBits = append(r.rangeBits, net.Bits())
			slices.SortFunc(r.rangeBits, func(a, b int) int { return b - a })
		}
	case isFingerprint && (!l.secret || !l.Fingerprinted):
		spec = l.spec(rate, temporary, cmp.Or(before.byFingerprint[sum], usual), now)
		put(&r.byFingerprint, sum, spec)
	default:
		key, _ = CleanKey(l.By, key)
		if l.Fingerprinted {
			key = Redact(l.By, key)
		}
		k := l.table.Key(key)
		spec = l.spec(rate, temporary, cmp.Or(before.byKey[k], usual), now)
		if put(&r.byKey, k, spec); l.secret {
			put(&r.secrets, fingerprint.Of(key), k)
		}
	}
	return spec
}

func (r *keyRates) ofKey(k limit.Key, key string) (spec *limit.Spec, ok bool) {
	if spec, ok = r.byKey[k]; !ok && r.byFingerprint != nil {
		spec, ok = r.byFingerprint[fingerprint.Of(key)]
	}
	return spec, ok
}

func (r *keyRates) ofSecret(sum fingerprint.Sum) (*limit.Spec, bool) {
	if k, ok := r.secrets[sum]; ok {
		return r.byKey[k], true
	}
	spec, ok := r.byFingerprint[sum]
	return spec, ok
}

// ofAddress returns the rate and the length of the narrowest range that holds addr.
func (r *keyRates) ofAddress(addr netip.Addr) (*limit.Spec, int, bool) {
	for _, bits := range r.rangeBits {
		net, _ := addr.Prefix(bits) // too long for IPv4 gives the zero Prefix, which matches nothing
		if spec, ok := r.byRange[net]; ok {
			return spec, bits, true
		}
	}
	return nil, 0, false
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
