// Package clientip finds the address of the client behind trusted proxies.
package clientip

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// mappedBits is the length of the prefix ::ffff: that carries IPv4 in IPv6.
const mappedBits = 96

// Trusted lists the proxies whose X-Forwarded-For is believed.
type Trusted []netip.Prefix

// ParseRange reads a CIDR range or a single address.
func ParseRange(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	if addr, err := netip.ParseAddr(text); err == nil {
		addr = addr.Unmap().WithZone("")
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%q is not an address or a range, such as 10.0.0.7 or 10.0.0.0/8", text)
	}
	if prefix.Addr().Is4In6() && prefix.Bits() >= mappedBits {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix.Masked(), nil
}

// Parse reads an address with or without a port, brackets, quotes or a zone.
// Every spelling of one address gives the same result.
func Parse(text string) (netip.Addr, bool) {
	text = strings.Trim(text, " \t\"")
	if inner, bracketed := strings.CutPrefix(text, "["); bracketed {
		text, _, _ = strings.Cut(inner, "]")
	} else if strings.Count(text, ":") == 1 {
		text, _, _ = strings.Cut(text, ":")
	}
	addr, err := netip.ParseAddr(text)
	return addr.Unmap().WithZone(""), err == nil
}

// Contains reports whether addr is a trusted proxy.
func (t Trusted) Contains(addr netip.Addr) bool {
	return slices.ContainsFunc(t, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Client returns the client's address, given the peer's and the lines of
// X-Forwarded-For. It is empty if the peer has no IP address.
//
// Each proxy appends the address that it saw, so the list is read from the
// right, and only as far as trusted proxies wrote it. An entry that is not an
// address ends the search at the proxy that wrote it.
func (t Trusted) Client(peer string, forwardedFor []string) string {
	client, ok := Parse(peer)
	if !ok {
		return ""
	}
	return Text(t.Behind(client, forwardedFor), peer)
}

// Text spells a client's address, or is empty for the zero Addr. If the peer's address begins so, it allocates nothing.
func Text(client netip.Addr, peer string) string {
	text := client.AppendTo(make([]byte, 0, 64))
	if peer = strings.TrimPrefix(peer, "["); len(peer) >= len(text) && peer[:len(text)] == string(text) {
		return peer[:len(text)]
	}
	return string(text)
}

// Behind is [Trusted.Client] for a peer whose address is parsed. It allocates nothing.
func (t Trusted) Behind(peer netip.Addr, forwardedFor []string) netip.Addr {
	client := peer
	for _, line := range slices.Backward(forwardedFor) {
		for line != "" {
			comma := strings.LastIndexByte(line, ',')
			entry := strings.TrimSpace(line[comma+1:])
			line = line[:max(comma, 0)]
			if entry == "" {
				continue
			}
			if !t.Contains(client) {
				return client
			}
			next, ok := Parse(entry)
			if !ok {
				return client
			}
			client = next
		}
	}
	return client
}
