package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/engine/receipt"
	"github.com/fusebox/fusebox/internal/engine/stripe"
	"github.com/fusebox/fusebox/internal/problem"
)

// ErrCost means that a request's cost is negative, or more than its limit ever holds.
var ErrCost = errors.New("the cost can never fit")

// ErrHeld explains a rejection at a rate of zero that will end.
var ErrHeld = errors.New("an override holds the rate at zero")

// A Reservation is the decision on a call's requests.
type Reservation struct {
	// OK is set if the call was charged. It may start once Wait has passed, counted from At.
	OK   bool
	At   int64
	Wait time.Duration
	// Quota describes the limit that rejected the call, or else the one with the fewest permits left.
	Quota Quota
	// Hopeless says why no wait would help a rejected call, if none would.
	Hopeless error
	// Refused lists the limits that had no room, dry runs included.
	Refused []*Limit
	// Bill is nil unless the call was charged, and a limit settles its cost afterwards.
	Bill *Bill

	charges *charges // nil unless the call must wait
}

// Options are what a caller of [Reserve] may ask for besides.
type Options struct {
	// Quotas, unless it is nil, has a zero Quota for each request, which Reserve fills in.
	Quotas []Quota
	// MustDecide makes the limits follow on_store_error if ctx's deadline passes
	// while Redis decides. Only a cancellation is then an error.
	MustDecide bool
}

// charges are what a waiting call has taken, kept so that it can give them back.
type charges struct {
	requests []Request
	local    []limit.Reservation
	remote   fleetCharge
}

// Cancel returns the permits of a call that gives up waiting for its turn.
func (r *Reservation) Cancel(now int64) {
	if c := r.charges; c != nil {
		r.charges, r.Bill = nil, nil
		c.remote.cancel(c.requests, c.local)
		for i := range c.local {
			c.local[i].Cancel(now)
			c.requests[i].unmeter(&c.local[i], r.At)
			c.requests[i].oweShare(&c.local[i], -1)
		}
	}
}

// Try is the fast path: it charges a request that one local limit can admit at
// once, and describes no quota. If it reports false it has done nothing, and [Reserve] decides.
func (l *Limit) Try(key string, cost, now int64) bool {
	r := l.rates.Load()
	k, spec := l.resolve(r, key, r.spec)
	local := spec != nil && spec.N > 0 && l.Fleet == nil
	return local && 0 < cost && cost <= spec.Burst && l.table.Try(k, l.nameOf(key), spec, cost, now)
}

// Reserve charges every request or none. They may come in any order, and those for one counter
// add up, at the lowest of their rates. The error is ctx's, if it ends while Redis decides.
func Reserve(ctx context.Context, now int64, requests []Request, opts Options) (Reservation, error) {
	if len(requests) == 1 {
		return reserve(ctx, now, requests, make([]limit.Reservation, 1), nil, opts)
	}
	return reserveSeveral(ctx, now, requests, opts)
}

// reserveSeveral is apart so that the usual single limit has a small frame. With this one's,
// a server's goroutines outgrow their stacks again after each garbage collection.
//
//go:noinline
func reserveSeveral(ctx context.Context, now int64, requests []Request, opts Options) (Reservation, error) {
	var indexOf []int
	if !inLockOrder(requests) {
		requests, indexOf = merge(requests)
	}
	const usual = 8
	parts := slices.Grow(make([]limit.Reservation, 0, usual), len(requests))
	return reserve(ctx, now, requests, parts[:len(requests)], indexOf, opts)
}

// reserve takes requests in lock order, and a zero part for each. Unless they had to be merged, indexOf is nil.
func reserve(
	ctx context.Context, now int64, requests []Request, parts []limit.Reservation, indexOf []int, opts Options,
) (Reservation, error) {
	var fleet *Fleet
	for i := range requests {
		q, p := &requests[i], &parts[i]
		q.prepare(p, now)
		if q.needsRedis(p) && !q.fromMemory(p, now) {
			fleet = q.Limit.Fleet
		}
	}

	// Local limits are checked first and charged last, so that a call which
	// either side rejects holds no permits of the other's meanwhile.
	var remote fleetCharge
	ok := fleet == nil || limit.Peek(parts, now)
	if ok && fleet != nil {
		var err error
		remote, err = fleet.charge(ctx, requests, parts, opts.MustDecide)
		if err != nil {
			remote.cancel(requests, parts)
			return Reservation{At: now}, err
		}
		now = fleet.Clock.Now()
	}
	ok = ok && limit.Take(parts, now)
	if !ok {
		remote.cancel(requests, parts)
	}

	r := Reservation{OK: ok, At: now}
	for i := range requests {
		q, p := &requests[i], &parts[i]
		r.record(q, p)
		if ok && !p.DryRun {
			r.Wait = max(r.Wait, p.Wait)
		}
		if ok && q.Limit.calendar != nil {
			q.meter(p, now)
		}
		if ok && q.Limit.settles() {
			r.bill(q, p)
		}
	}
	if r.OK && (r.Refused != nil || r.Bill != nil) {
		r.reportTo(receipt.Of(ctx))
	}
	if i := tightestPart(parts); i >= 0 {
		r.explain(&requests[i], &parts[i])
	}
	for i := range opts.Quotas {
		at := i
		if indexOf != nil {
			at = indexOf[i]
		}
		requests[at].describe(&opts.Quotas[i], &parts[at])
	}
	if r.Wait > 0 {
		r.charges = &charges{slices.Clone(requests), slices.Clone(parts), remote}
	}
	return r, nil
}

// reportTo tells a receipt of the dry runs that would have rejected an admitted call, and later of its real costs.
func (r *Reservation) reportTo(to *receipt.Receipt) {
	for _, l := range r.Refused {
		to.WouldReject(receipt.DryRun{Limit: l.Name})
	}
	if r.Bill != nil {
		for i := range r.Bill.items {
			r.Bill.items[i].receipt = to
		}
	}
}

// explain describes the limit that speaks for the whole reservation.
func (r *Reservation) explain(q *Request, p *limit.Reservation) {
	q.describe(&r.Quota, p)
	if !r.OK {
		r.Hopeless = q.hopeless(p)
	}
}

// prepare fills in p, and gives it a Table only if that is to decide it.
// Otherwise p is decided already, or fits until Redis says that it does not.
func (q *Request) prepare(p *limit.Reservation, now int64) {
	l := q.Limit
	p.Claim = limit.Claim{Cost: q.Cost, MaxWait: q.MaxWait, DryRun: l.DryRun}
	p.Fits = true
	q.batch = nil
	if q.Unlabelled {
		if !q.counted() {
			p.Fits = l.MissingKey == "skip" || q.preflight
			return
		}
		if !l.warned.Load() && !l.warned.Swap(true) {
			l.log.Warn("fusebox: calls without the limit's label share one counter", "limit", l.Name, "label", l.By)
		}
	}
	p.Key, p.Spec = q.resolve()
	if q.Check {
		p.Cost, p.Check = 1, true
	}
	p.Name = l.nameOf(q.Key)
	if p.Spec != nil && p.Spec.Zone != nil {
		p.MaxWait = min(p.MaxWait, p.Spec.Per) // Redis is told of only the next few windows
	}
	switch {
	case p.Cost < 0:
		p.Fits = false
	case p.Spec == nil: // unlimited
	case p.Spec.N == 0:
		p.Fits = false
		p.Wait = l.rates.Load().banLeft(p.Spec, now)
		p.Reset = p.Wait
	case p.Cost > p.Spec.Burst:
		p.Fits = false
	case p.Cost == 0 && l.Fleet != nil:
		p.Spec = nil
	case p.Cost == 0:
		l.table.Look(p, now)
	case l.Fleet == nil:
		p.Table = l.table
	}
}

// record notes one limit's decision in Refused, and in the counts that its table does not keep.
func (r *Reservation) record(q *Request, p *limit.Reservation) {
	l := q.Limit
	if l.By == "" && l.Fleet != nil && p.At != 0 {
		l.noteLeft(p, r.At)
	}
	if p.Fits {
		if p.Table == nil && r.OK && !p.Check {
			l.admitted.Add(stripe.Pick())
		} else if r.OK && l.Fleet != nil {
			q.oweShare(p, 1)
		}
		return
	}
	if p.Table == nil {
		l.refused.Add(stripe.Pick())
	}
	l.recent.Add(r.At, q.cause(p), l.totals)
	l.meterRejection(q.Key, r.At)
	if q.Key != "" || l.By != "" {
		l.mostRefused.Add(p.Key, r.At, func() string { return problem.Clip(l.ShownKey(q.Key), longestKey) })
	}
	if r.Refused == nil {
		r.Refused = l.alone // spares the usual rejection an allocation
	} else {
		r.Refused = append(r.Refused, l)
	}
}

// hopeless says why no wait would help a request that was rejected, or is nil if a wait would.
func (q *Request) hopeless(p *limit.Reservation) error {
	switch {
	case q.Unlabelled && q.Limit.MissingKey == "refuse":
		return fmt.Errorf("the call has no %s", q.Limit.By)
	case q.Cost < 0:
		return fmt.Errorf("%w: it is negative", ErrCost)
	case p.Wait == 0:
		return fmt.Errorf("%w: it is %d, and the limit holds %d", ErrCost, q.Cost, p.Spec.Burst)
	}
	return nil
}
