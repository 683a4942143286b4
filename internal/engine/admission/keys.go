package admission

import (
	"cmp"
	"encoding/binary"
	"net/netip"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// ipv6Bits is how much of an IPv6 address is one client, who usually has a whole /64.
const ipv6Bits = 64

// resolve returns a key's counter and its rate, which is usual unless it has its own.
func (l *Limit) resolve(r *rates, key string, usual *limit.Spec) (limit.Key, *limit.Spec) {
	if key == "" {
		return 0, usual
	}
	if l.byIP {
		return l.resolveAddress(r, key, usual)
	}
	k := l.table.Key(key)
	if r.own {
		if spec, ok := r.held.ofKey(k, key); ok {
			return k, spec
		} else if spec, ok := r.listed.ofKey(k, key); ok {
			return k, spec
		}
	}
	return k, usual
}

// nameOf returns key if the table needs its text, and else nothing. See [limit.Reservation.Name].
func (l *Limit) nameOf(key string) string {
	if l.secret || l.tracked {
		return key
	}
	return ""
}

// resolveAddress counts a client under the text of its IPv4 address, or of the first four groups of its
// IPv6 one. Most keys have that text as they come, and so are parsed only if there are ranges to match.
func (l *Limit) resolveAddress(r *rates, key string, usual *limit.Spec) (limit.Key, *limit.Spec) {
	text := key
	if strings.IndexByte(key, ':') >= 0 {
		text = firstGroups(key)
	}
	if text != "" && !r.own {
		return l.table.Key(text), usual
	}
	client, spec, ok := r.client(key, usual)
	switch {
	case !ok:
		return l.table.Key(cmp.Or(text, key)), usual
	case text != "" && client.Bits() <= ipv6Bits:
		return l.table.Key(text), spec
	}
	return l.table.BytesKey(appendClient(make([]byte, 0, 64), client)), spec
}

// firstGroups returns the first four groups of an IPv6 address with their colons, if they are spelt as appendClient would.
func firstGroups(key string) string {
	groups, start := 0, 0
	for i := range len(key) {
		switch c := key[i]; {
		case c-'0' <= 9 || c-'a' <= 'f'-'a':
		case c != ':' || i == start || i-start > 4 || key[start] == '0' && (i-start > 1 || start == 0):
			return ""
		case groups == 3:
			return key[:i+1]
		default:
			groups, start = groups+1, i+1
		}
	}
	return ""
}

func appendClient(text []byte, client netip.Prefix) []byte {
	if client.Addr().Is4() {
		return client.Addr().AppendTo(text)
	} else if client.Bits() > ipv6Bits {
		return client.AppendTo(text)
	}
	raw := client.Addr().As16()
	for i := 0; i < ipv6Bits/8; i += 2 {
		text = append(strconv.AppendUint(text, uint64(binary.BigEndian.Uint16(raw[i:])), 16), ':')
	}
	return text
}

// client returns the addresses that share a counter with key, and the rate of the narrowest range that holds it.
func (r *rates) client(key string, usual *limit.Spec) (netip.Prefix, *limit.Spec, bool) {
	addr, err := netip.ParseAddr(key)
	if err != nil {
		withPort, err := netip.ParseAddrPort(key)
		if addr = withPort.Addr(); err != nil {
			return netip.Prefix{}, nil, false
		}
	}
	addr = addr.Unmap()
	bits, spec := min(addr.BitLen(), ipv6Bits), usual
	for _, ranges := range [...]*keyRates{&r.listed, &r.held} { // the later wins
		if own, n, ok := ranges.ofAddress(addr); ok {
			bits, spec = max(bits, n), own
		}
	}
	client, _ := addr.Prefix(bits)
	return client, spec, true
}

// ShownKey returns a key as people may see it.
func (l *Limit) ShownKey(key string) string {
	if l.ShowKeys && l.secret {
		return key
	}
	return l.PublicKey(key)
}

// PublicKey returns the name under which a store counts a key: in one spelling, and never a secret.
// It does not depend on ShowKeys, so that changing that loses no count.
func (l *Limit) PublicKey(key string) string {
	switch {
	case key == "":
	case l.secret && !l.Fingerprinted:
		return fingerprint.Of(key).String()
	case l.byIP && strings.Contains(key, ":"):
		return l.rates.Load().clientText(key)
	}
	return key
}

// clientText spells the addresses that share a counter with key.
func (r *rates) clientText(key string) string {
	client, _, ok := r.client(key, nil)
	if !ok {
		return key
	} else if client.IsSingleIP() {
		return client.Addr().String()
	}
	return client.String()
}

// Redact returns the fingerprint of a secret label's key, which may be one already, as in a limit's overrides.
func Redact(label, key string) string {
	if !fingerprint.Secret(label) || key == "" {
		return key
	}
	if _, ok := fingerprint.Parse(key); ok {
		return strings.ToLower(key)
	}
	key, _ = CleanKey(label, key)
	return fingerprint.Of(key).String()
}
