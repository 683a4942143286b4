package admission

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// maxResetBits bounds the range that one reset clears to 256 clients. Counts are kept
// under hashes, so each address has to be visited.
const maxResetBits = 8

// OverrideKey returns a key, a fingerprint or a range as an operator gave it, in the one spelling in which
// it is stored and shown. An IPv6 address stands for all that share its counter.
func (l *Limit) OverrideKey(key string) (string, error) {
	if !l.byIP || key == "" {
		if sum, ok := fingerprint.Parse(key); ok {
			return sum.String(), nil
		}
		key, err := CleanKey(l.By, key)
		if l.ShowKeys {
			return key, err
		}
		return Redact(l.By, key), err
	}
	if key = strings.TrimSpace(key); !strings.Contains(key, "/") {
		if client, _, ok := l.rates.Load().client(key, nil); ok {
			key = client.String()
		}
	}
	net, err := clientip.ParseRange(key)
	if err != nil {
		return "", errors.New("the limit is by ip, so a key is an address or a CIDR range, such as 192.0.2.7 or 10.0.0.0/8")
	} else if net.Addr().Is4() && net.IsSingleIP() {
		return net.Addr().String(), nil
	}
	return net.String(), nil
}

// A Counter is one key of a limit, as an operator named it.
type Counter struct {
	limit  *Limit
	local  limit.Key
	public string
	id     fingerprint.Sum // of its saved count
	// spec is the key's own rate, if own is set.
	spec *limit.Spec
	own  bool
	// listed is the key's rate in the rules file, if it has one there.
	listed *limit.Spec
}

// Counters returns the counter of a key or a fingerprint, or those of a small range.
func (l *Limit) Counters(key string) ([]Counter, error) {
	public, err := l.OverrideKey(key)
	if err != nil {
		return nil, err
	}
	r := l.rates.Load()
	sum, isFingerprint := fingerprint.Parse(key)
	switch {
	case isFingerprint && !l.secret:
		return nil, errors.New("this limit's keys are no secrets, and are counted as they are: give the key itself")
	case isFingerprint:
		c := Counter{limit: l, local: l.table.Find(sum), public: public, id: sum}
		c.listed, c.own = r.listed.ofSecret(sum)
		c.spec = c.listed
		if held, ok := r.held.ofSecret(sum); ok {
			c.spec, c.own = held, true
		}
		return []Counter{c}, nil
	case !l.byIP || key == "":
		key, _ = CleanKey(l.By, key)
		return []Counter{l.counter(r, key)}, nil
	}
	net, _ := clientip.ParseRange(public) // OverrideKey wrote it
	bits := min(net.Addr().BitLen(), ipv6Bits)
	if bits-net.Bits() > maxResetBits {
		return nil, fmt.Errorf("each client in a range has a count of its own: give one, or to reset them, a range no wider than /%d", bits-maxResetBits)
	}
	var all []Counter
	for i := range 1 << max(bits-net.Bits(), 0) {
		raw := net.Addr().AsSlice()
		raw[bits/8-1] |= byte(i) //nolint:gosec // under 256
		addr, _ := netip.AddrFromSlice(raw)
		all = append(all, l.counter(r, addr.String()))
	}
	return all, nil
}

func (l *Limit) counter(r *rates, key string) Counter {
	usual := new(limit.Spec)
	k, spec := l.resolve(r, key, usual)
	_, listed := l.resolve(&rates{listed: r.listed, own: true}, key, nil)
	return Counter{
		limit: l, local: k, public: l.PublicKey(key), id: l.identify(key),
		spec: spec, own: spec != usual, listed: listed,
	}
}

// Usage is a key's quota at the rate of its latest call's Tier. Spent includes debt.
type Usage struct {
	Quota
	Spent int64
	Tier  string
}

// Usage changes nothing. The error is Redis's, or ctx's.
func (c Counter) Usage(ctx context.Context, now int64) (Usage, error) {
	l, u := c.limit, Usage{Quota: Quota{Limit: c.limit}}
	r := l.rates.Load()
	tier, tierSpec, err := c.tier(ctx, r)
	if err != nil {
		return u, err
	}
	spec := c.spec
	if !c.own {
		u.Tier, spec = tier, tierSpec
	}
	if unlimited, ok := c.unlimitedUsage(ctx, r, spec, now); ok {
		return unlimited, nil
	}
	// A key that is banned or unlimited for a while keeps its count, under the rate that it will return to.
	used, err := c.usageUnder(ctx, now, spec, c.listed, tierSpec, l.spec(l.Rate, false, nil, 0))
	if u.Spent = used.Spent; spec == nil {
		u.Rate.Unlimited = true
		return u, err
	}
	if u.Rate = rateOf(spec); spec.N == 0 {
		// When the ban ends, the count may still hold the key back.
		used.Wait = max(used.Wait, r.banLeft(spec, now))
		used.Reset = max(used.Reset, used.Wait)
	}
	u.RetryAfter, u.Reset, u.Refused = used.Wait, used.Reset, used.Wait > 0
	if !u.Refused {
		if u.Remaining = spec.Burst - used.Spent; spec.Kind == limit.LeakyBucket {
			u.Remaining = 1
		}
	}
	return u, err
}

// unlimitedUsage describes a key whose latest call was at an unlimited rate. No count has such
// calls, so it goes by the key's usage. It reports false for any other key, or if that cannot be read.
func (c Counter) unlimitedUsage(ctx context.Context, r *rates, spec *limit.Spec, now int64) (Usage, bool) {
	mayBeUnlimited := spec == nil
	for _, tier := range r.byTier {
		mayBeUnlimited = mayBeUnlimited || !c.own && tier == nil
	}
	if !mayBeUnlimited {
		return Usage{}, false
	}
	tally, err := c.tally(ctx, now)
	u := Usage{Quota: Quota{Limit: c.limit, Rate: Rate{Unlimited: true}}, Spent: tally.Spent()}
	if tier, listed := r.byTier[tally.Tier]; listed && !c.own {
		u.Tier = tally.Tier
		spec = tier
	}
	return u, err == nil && spec == nil && u.Spent > 0
}

// usageUnder reads the count under the first of the rates that counts.
func (c Counter) usageUnder(ctx context.Context, now int64, specs ...*limit.Spec) (limit.Usage, error) {
	l, spec := c.limit, firstCounting(specs...)
	switch {
	case spec == nil:
		return limit.Usage{}, nil
	case l.Fleet == nil:
		table, k := l.table.Holder(c.local, c.id)
		return table.Usage(k, spec, now), nil
	}
	return l.Fleet.Store.Usage(ctx, l.storeName(), c.public, spec)
}

// firstCounting returns the first of the rates that is neither zero nor unlimited, or nil.
func firstCounting(specs ...*limit.Spec) *limit.Spec {
	for _, s := range specs {
		if s != nil && s.N > 0 {
			return s
		}
	}
	return nil
}

// tier returns the name and the rate of the tier that the key was last counted in, or the limit's own rate.
func (c Counter) tier(ctx context.Context, r *rates) (name string, spec *limit.Spec, err error) {
	l := c.limit
	table, k := l.table.Holder(c.local, c.id)
	id := table.Tier(k)
	if l.Fleet != nil && l.TierBy != "" {
		id, err = l.Fleet.Store.Tier(ctx, l.storeName(), c.public)
	}
	for name, spec := range r.byTier {
		if tierID(name) == id {
			return name, spec, err
		}
	}
	return "", r.spec, err
}

// Reset forgets what the key has spent. The error is Redis's, or ctx's.
func (c Counter) Reset(ctx context.Context) error {
	l := c.limit
	if l.Fleet != nil {
		_, tierSpec, err := c.tier(ctx, l.rates.Load())
		if err != nil {
			return err
		}
		spec := firstCounting(c.listed, tierSpec, l.spec(l.Rate, false, nil, 0))
		if c.own {
			spec = firstCounting(c.spec, spec)
		}
		if err := l.Fleet.reset(ctx, l, c.public, c.local, spec); err != nil {
			return err
		}
	}
	l.table.ResetSaved(c.id)
	l.table.Reset(c.local)
	return nil
}

type authorKey struct{}

// WithAuthor says who resets a key with the returned context, and why.
func WithAuthor(ctx context.Context, author, reason string) context.Context {
	return context.WithValue(ctx, authorKey{}, [2]string{author, reason})
}

// AuthorOf returns what [WithAuthor] was given, or nothing.
func AuthorOf(ctx context.Context) (author, reason string) {
	given, _ := ctx.Value(authorKey{}).([2]string)
	return given[0], given[1]
}
