// Package chain ties together the calls that are made for one request, in this process and in the services below it.
//
// A [Request] travels in a context. It gives its calls one [Rank], so that every bulkhead sheds the same
// requests, and it hears what became of them, so that its response can tell the caller.
package chain

import (
	"context"
	"net/netip"
	"sync/atomic"
	"time"
)

// A Request is a context, so that an adapter can make it part of something that it allocates anyway.
// Its methods are safe for concurrent use, and those of a nil Request do nothing.
type Request struct {
	Tally

	outer *Request // the same request, as an adapter further out knows it
	began time.Time
	lot   Lot
	visit atomic.Int64 // when its visit began, in Unix milliseconds; 0 without one

	client  netip.Addr // who made it; the zero Addr if that is unknown
	offered string     // the value of the member that it came with
	fromCaller

	queued   atomic.Bool  // one of its calls has had to wait
	served   atomic.Int32 // how many have got a slot by waiting
	shed     atomic.Bool
	sentRank atomic.Bool
}

// fromCaller is what a request has taken from a [Member], beside its rank.
type fromCaller struct {
	priority  int
	inherited bool
	isRetry   bool
	passesOn  bool
}

type requestKey struct{}

// Of returns the request that ctx belongs to, or nil.
func Of(ctx context.Context) *Request {
	r, _ := ctx.Value(requestKey{}).(*Request)
	return r
}

// Value implements [context.Context].
func (r *Request) Value(key any) any {
	if key == (requestKey{}) {
		return r
	}
	return r.Tally.Value(key)
}

// Begin makes a zero Request a child of parent. If parent belongs to a request, r goes on with that one.
func (r *Request) Begin(parent context.Context, lots *Lots) {
	r.Context = parent
	r.outer = Of(parent)
	if r.outer == nil {
		r.began = time.Now()
		r.lot = lots.draw()
		return
	}
	r.began = r.outer.began
	r.lot = r.outer.lot
	r.client = r.outer.client
	r.fromCaller = r.outer.fromCaller
	r.visit.Store(r.outer.visit.Load())
}

// SetClient says who made r. It must be called before r is shared.
func (r *Request) SetClient(client netip.Addr) { r.client = client }

// Client returns who made r, or the zero Addr.
func (r *Request) Client() netip.Addr {
	if r == nil {
		return netip.Addr{}
	}
	return r.client
}

// SetVisit makes r part of a visit that was admitted at the given time. Within a priority and a tenant,
// its calls then go before those of requests that belong to none.
func (r *Request) SetVisit(admitted time.Time) {
	if r != nil {
		r.visit.Store(max(admitted.UnixMilli(), 1))
	}
}

// InVisit reports whether r is part of a visit.
func (r *Request) InVisit() bool { return r != nil && r.visit.Load() != 0 }

// NoteShed records that a bulkhead rejected one of the request's calls, here or further down.
func (r *Request) NoteShed() {
	for ; r != nil; r = r.outer {
		r.shed.Store(true)
	}
}

// Shed reports whether [Request.NoteShed] has been called.
func (r *Request) Shed() bool { return r != nil && r.shed.Load() }
