package admission

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/engine/receipt"
)

// A Bill is what a call took from the limits that have settle or charge_on, and what
// has been learnt since of its real cost. It is safe for concurrent use.
type Bill struct {
	mu     sync.Mutex
	items  []item
	status int
	closed bool
}

type item struct {
	limit *Limit
	key   string
	// local is the counter, unless Redis has it.
	local       limit.Key
	onRedis     bool
	spec        *limit.Spec
	charged, at int64
	// owed is the charge as Redis is to learn of it, if it came from this instance's share.
	owed *debt
	// cost is the real cost, if source says where one came from.
	cost   int64
	source string
	// partial is set if cost is only the count so far.
	partial bool
	// final is set once the first charge has been corrected, which happens only once.
	final   bool
	receipt *receipt.Receipt // may be nil
}

// The sources of a cost that are no place in a response.
const (
	FromCode = "code" // the program gives it
	FromLLM  = "llm"  // it is wherever a language model's API puts it
)

// An Ending is how a call ended, as far as its charges are concerned.
type Ending uint8

// The endings.
const (
	Succeeded   Ending = iota
	Failed             // with a response or an error
	Unsent             // failed before it reached the dependency
	Neutral            // neither a success nor a failure, as far as is known
	Interrupted        // cancelled or timed out
	NeverRan           // rejected after its limits had admitted it
)

func (l *Limit) settles() bool { return l.Settle != "" || len(l.ChargeOn) > 0 }

// bill adds what a request was charged to the reservation's Bill.
func (r *Reservation) bill(q *Request, p *limit.Reservation) {
	l := q.Limit
	it := item{limit: l, key: q.Key, local: p.Key, onRedis: l.Fleet != nil && p.Table == nil, spec: p.Spec, charged: p.Cost, at: p.At + int64(p.Wait)}
	if p.Cost == 0 && q.counted() { // it was let in unasked, and pays afterwards
		_, it.spec = q.resolve()
	}
	if !p.Fits || it.spec == nil { // no count has the charge, so only the key's usage can be corrected
		it.spec = nil
		it.at = r.At
	}
	if p.Check || it.spec == nil && (l.calendar == nil || !q.counted()) {
		return
	}
	if l.Fleet != nil && p.Table != nil && it.spec != nil {
		it.owed = new(q.newDebt(p.Spec, p.Cost, p.At))
	}
	if r.Bill == nil {
		r.Bill = new(Bill)
	}
	r.Bill.items = append(r.Bill.items, it)
}

// SetStatus notes the status of the call's response.
func (b *Bill) SetStatus(status int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.status = status
}

// SetFrom notes the cost that a response has at a source, such as "header.X-Cost". A cost from code comes first.
func (b *Bill) SetFrom(source string, cost int64) { b.setFrom(source, cost, false) }

// SetPartial is [Bill.SetFrom] for a count so far, which can only raise the charge.
func (b *Bill) SetPartial(source string, cost int64) { b.setFrom(source, cost, true) }

func (b *Bill) setFrom(source string, cost int64, partial bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range b.items {
		if it := &b.items[i]; it.limit.Settle == source && it.source != FromCode && cost >= 0 {
			it.cost, it.source = cost, source
			it.partial = partial
		}
	}
}

// Set notes the cost for one limit, and reports whether the bill has that limit. If the call has ended, it settles at once.
func (b *Bill) Set(name string, cost, now int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	i := slices.IndexFunc(b.items, func(it item) bool { return it.limit.Name == name && it.limit.Settle != "" })
	if i >= 0 && cost >= 0 {
		it := &b.items[i]
		if it.cost, it.source = cost, FromCode; b.closed {
			it.correct(cost, now)
		}
	}
	return i >= 0
}

// Close refunds or charges the difference from the real costs. Only its first call counts, and a nil Bill has nothing to do.
func (b *Bill) Close(how Ending, now int64) {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	b.closed = true
	for i := range b.items {
		switch it := &b.items[i]; {
		case how == NeverRan || it.limit.spares(how, b.status):
			it.correct(0, now)
		case it.source == "" && it.limit.errorsAreFree() && isError(how, b.status):
			it.correct(0, now)
		case it.source == "":
			it.limit.noteNoFigure(how, b.status)
		case (how == Interrupted || it.partial) && it.source != FromCode: // the figure may be only the count so far
			it.correct(max(it.cost, it.charged), now)
		default:
			it.correct(it.cost, now)
		}
	}
}

// errorsAreFree reports whether the limit counts what responses say they cost, and has no charge_on to say otherwise.
func (l *Limit) errorsAreFree() bool { return l.Settle != FromCode && len(l.ChargeOn) == 0 }

// isError reports whether a call got an error for its response, or is known to have got none.
func isError(how Ending, status int) bool {
	return status >= firstErrorStatus || status == 0 && how != Succeeded && how != Interrupted
}

const firstErrorStatus = 400

// noteNoFigure counts a success that never told its cost. Nothing else would show that settle looks in the wrong place.
func (l *Limit) noteNoFigure(how Ending, status int) {
	if l.Settle == "" || how != Succeeded || status >= firstErrorStatus {
		return
	}
	if l.unsettled.Add(1) == 1 {
		l.log.Warn("fusebox: a call succeeded without telling its cost, so its first charge stands",
			"limit", l.Name, "settle", l.Settle)
	}
}

// HasStatus reports whether the call's status is known.
func (b *Bill) HasStatus() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.status != 0
}

// spares reports whether a call is known to have ended in none of the ways that charge_on lists.
func (l *Limit) spares(how Ending, status int) bool {
	if len(l.ChargeOn) == 0 || how == Interrupted {
		return false
	}
	code := strconv.Itoa(status)
	return !slices.ContainsFunc(l.ChargeOn, func(on string) bool {
		if on == "failure" {
			return how == Failed || how == Unsent || how == Neutral && status == 0
		}
		return how != Unsent && (status == 0 || strings.HasPrefix(code, strings.TrimSuffix(on, "xx")))
	})
}

// correct changes the charge to cost. If Redis is unavailable, it learns of that when it returns.
func (it *item) correct(cost, now int64) {
	if it.final {
		return
	}
	l, a := it.limit, limit.Adjustment{Spec: it.spec, Permits: min(cost-it.charged, MaxCount), At: it.at}
	if it.spec != nil {
		a.Permits = min(a.Permits, it.spec.MostSpent())
	}
	defer l.meterCorrection(it.local, it.key, it.spec, a.Permits, it.at) // once the count has it
	switch {
	case it.spec == nil || a.Permits == 0:
	case it.onRedis:
		l.Fleet.settle(l, it.key, it.local, a, now)
	default:
		l.table.Adjust(it.local, l.nameOf(it.key), a, now)
		if it.owed != nil {
			it.owed.Permits = a.Permits
			l.Fleet.owe(*it.owed)
		}
	}
	it.receipt.Settle(l.Name, cost)
	it.final = true
}
