package admission

import (
	"cmp"
	"net/netip"
	"slices"
	"sync"

	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// keyRates are the rates of single keys and ranges. There may be very many, so a copy shares
// its maps with the original, and one key changes in place while calls read the others.
type keyRates struct {
	byKey         *sharedMap[limit.Key, *limit.Spec]
	byFingerprint *sharedMap[fingerprint.Sum, *limit.Spec]
	// secrets has the keys of byKey, for an operator who has only a fingerprint.
	secrets   *sharedMap[fingerprint.Sum, limit.Key]
	byRange   *sharedMap[netip.Prefix, *limit.Spec]
	rangeBits []int       // the lengths in byRange, longest first
	ofLength  map[int]int // how many ranges have each length; calls do not read it
	// banEnds says when the rates of zero that come from overrides will end.
	banEnds *sharedMap[*limit.Spec, int64]
}

func (r *keyRates) isEmpty() bool {
	return r.byKey == nil && r.byFingerprint == nil && r.byRange == nil
}

// A keyPlace is where a key's rate is kept. One of its parts is set.
type keyPlace struct {
	net netip.Prefix
	sum fingerprint.Sum
	key limit.Key
	// secret is the fingerprint of key, if that may be a secret.
	secret fingerprint.Sum
}

// placeOf reports false for an override from before the limit was by ip.
func (l *Limit) placeOf(key string) (keyPlace, bool) {
	if l.byIP {
		net, err := clientip.ParseRange(key)
		return keyPlace{net: net}, err == nil
	}
	if sum, ok := fingerprint.Parse(key); ok && (!l.secret || !l.Fingerprinted) {
		return keyPlace{sum: sum}, true
	}
	key, _ = CleanKey(l.By, key)
	if l.Fingerprinted {
		key = Redact(l.By, key)
	}
	at := keyPlace{key: l.table.Key(key)}
	if l.secret {
		at.secret = fingerprint.Of(key)
	}
	return at, true
}

func (r *keyRates) at(p keyPlace) (*limit.Spec, bool) {
	switch {
	case p.net.IsValid():
		return r.byRange.get(p.net)
	case p.sum != 0:
		return r.byFingerprint.get(p.sum)
	}
	return r.byKey.get(p.key)
}

func (r *keyRates) set(p keyPlace, spec *limit.Spec) {
	switch {
	case p.net.IsValid():
		if _, had := r.byRange.get(p.net); !had {
			r.countRange(p.net.Bits(), 1)
		}
		r.byRange = r.byRange.with(p.net, spec)
	case p.sum != 0:
		r.byFingerprint = r.byFingerprint.with(p.sum, spec)
	default:
		r.byKey = r.byKey.with(p.key, spec)
		if p.secret != 0 {
			r.secrets = r.secrets.with(p.secret, p.key)
		}
	}
}

func (r *keyRates) remove(p keyPlace) {
	switch _, had := r.at(p); {
	case !had:
	case p.net.IsValid():
		r.byRange = r.byRange.without(p.net)
		r.countRange(p.net.Bits(), -1)
	case p.sum != 0:
		r.byFingerprint = r.byFingerprint.without(p.sum)
	default:
		r.secrets = r.secrets.without(p.secret)
		r.byKey = r.byKey.without(p.key)
	}
}

func (r *keyRates) countRange(bits, change int) {
	put(&r.ofLength, bits, r.ofLength[bits]+change)
	if inUse := r.ofLength[bits] > 0; inUse == slices.Contains(r.rangeBits, bits) {
		return
	}
	r.rangeBits = nil // calls may be reading the old list
	for length, n := range r.ofLength {
		if n > 0 {
			r.rangeBits = append(r.rangeBits, length)
		}
	}
	slices.SortFunc(r.rangeBits, func(a, b int) int { return b - a })
}

// setKeyRate gives a key a rate in r, or with a zero one takes its rate away. Only an override has an Until.
// It is given the keys' rates until now: their own, or else the usual one.
func (l *Limit) setKeyRate(r *keyRates, key string, o Override, before *keyRates, usual *limit.Spec, now int64) {
	place, ok := l.placeOf(key)
	if !ok {
		return
	}
	replaced, _ := r.at(place)
	if o.Rate == (Rate{}) {
		r.remove(place)
	} else {
		previous, _ := before.at(place)
		spec := l.spec(o.Rate, o.held, cmp.Or(previous, usual), now)
		if o.held && spec != nil && spec.N == 0 {
			r.banEnds = r.banEnds.with(spec, o.Until)
		}
		r.set(place, spec)
	}
	r.banEnds = r.banEnds.without(replaced)
}

func (r *keyRates) ofKey(k limit.Key, key string) (*limit.Spec, bool) {
	if spec, ok := r.byKey.get(k); ok || r.byFingerprint == nil {
		return spec, ok
	}
	return r.byFingerprint.get(fingerprint.Of(key))
}

func (r *keyRates) ofSecret(sum fingerprint.Sum) (*limit.Spec, bool) {
	if k, ok := r.secrets.get(sum); ok {
		return r.byKey.get(k)
	}
	return r.byFingerprint.get(sum)
}

// ofAddress returns the rate and the length of the narrowest range that holds addr.
func (r *keyRates) ofAddress(addr netip.Addr) (*limit.Spec, int, bool) {
	for _, bits := range r.rangeBits {
		net, _ := addr.Prefix(bits) // too long for IPv4 gives the zero Prefix, which matches nothing
		if spec, ok := r.byRange.get(net); ok {
			return spec, bits, true
		}
	}
	return nil, 0, false
}

// A sharedMap has one writer at a time, and readers that take no lock. It is nil while it is empty.
type sharedMap[K comparable, V any] struct {
	values sync.Map
	size   int
}

func (m *sharedMap[K, V]) get(key K) (value V, ok bool) {
	if m == nil {
		return value, false
	}
	found, _ := m.values.Load(key)
	value, ok = found.(V)
	return value, ok
}

func (m *sharedMap[K, V]) with(key K, value V) *sharedMap[K, V] {
	if m == nil {
		m = new(sharedMap[K, V])
	}
	if _, replaced := m.values.Swap(key, value); !replaced {
		m.size++
	}
	return m
}

func (m *sharedMap[K, V]) without(key K) *sharedMap[K, V] {
	if m == nil {
		return nil
	}
	if _, had := m.values.LoadAndDelete(key); had {
		m.size--
	}
	if m.size == 0 {
		return nil
	}
	return m
}
