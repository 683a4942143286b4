package replay

import (
	"slices"
	"strings"

	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/units"
)

// fewClients is about as many addresses as a load balancer has.
const fewClients = 16

// clientStats gathers the signs that a log's clients are really proxies.
type clientStats struct {
	// first has the addresses seen, until there are more than fewClients.
	first []string
	// trusted are the requests whose client is a trusted proxy, and
	// forwarded those with an X-Forwarded-For that was not believed.
	trusted, forwarded suspects
}

// suspects counts some requests, and keeps the client of the first.
type suspects struct {
	requests int64
	example  string
}

func (s *suspects) add(client string) {
	if s.requests++; s.requests == 1 {
		s.example = strings.Clone(client)
	}
}

func (s *clientStats) add(c *call, trusted clientip.Trusted) {
	if c.client == "" {
		return
	}
	if len(s.first) <= fewClients && !slices.Contains(s.first, c.client) {
		s.first = append(s.first, strings.Clone(c.client))
	}
	switch {
	case isTrusted(c.client, trusted):
		s.trusted.add(c.client)
	case c.ForwardedFor != "" && !startsWithHop(c.ForwardedFor, c.client):
		s.forwarded.add(c.client)
	}
}

// startsWithHop reports whether client is the first address in an X-Forwarded-For.
func startsWithHop(forwardedFor, client string) bool {
	first, _, _ := strings.Cut(forwardedFor, ",")
	if first == client {
		return true
	}
	addr, ok := clientip.Parse(first)
	return ok && addr.String() == client
}

func isTrusted(client string, trusted clientip.Trusted) bool {
	if len(trusted) == 0 {
		return false
	}
	addr, ok := clientip.Parse(client)
	return ok && trusted.Contains(addr)
}

func isPublic(client string) bool {
	addr, ok := clientip.Parse(client)
	return !ok || addr.IsGlobalUnicast() && !addr.IsPrivate()
}

// addClients says where the report may name a proxy in place of the clients behind it.
func (n *notes) addClients(s *clientStats, requests int64) {
	const advice = "Log X-Forwarded-For, and name its field with --log-format."
	switch {
	case s.trusted.requests == requests && len(s.first) == 1:
		n.addIf(true, "One trusted proxy, %s, made every request, so all clients count as one. %s", s.first[0], advice)
	case s.trusted.requests > 0:
		n.addIf(true, "A trusted proxy, such as %s, counts as the client of %s, because replay found no address behind it. %s",
			s.trusted.example, units.FormatCount(s.trusted.requests, "request"), advice)
	case len(s.first) == 1:
		n.addIf(requests > 1, "The only client is %s. If that is a proxy, all clients behind it count as one.", s.first[0])
	case len(s.first) > 1 && len(s.first) <= fewClients:
		n.addIf(!slices.ContainsFunc(s.first, isPublic),
			"The only clients are %d private addresses, such as %s. If they are proxies, all clients behind each count as one.", len(s.first), s.first[0])
	}
	n.addIf(s.forwarded.requests > 0, "For %s, X-Forwarded-For names a client behind an address that is not in trusted_proxies, such as %s. That address counts as the client, as it would in service.",
		units.FormatCount(s.forwarded.requests, "request"), s.forwarded.example)
}
