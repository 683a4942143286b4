package admission

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

const (
	// payEvery is how often an instance offers Redis what it admitted without it.
	payEvery = 100 * time.Millisecond
	// maxDebts bounds the keys that are in arrears, and debtsPerTrip those in one round trip.
	maxDebts, debtsPerTrip = 100_000, 128
)

// arrears are the permits that local shares gave out while Redis was unavailable. Redis goes on
// refilling meanwhile, so unless it is charged for them, each brief outage gives the same permits twice.
// They also hold the settlements of calls that ended meanwhile.
type arrears struct {
	mu              sync.Mutex
	debts           map[debtor]debt
	unconfirmed     []debt // which Redis may have been paid, and so are sent again as they are
	planned, closed bool
}

type debtor struct {
	state *State
	key   limit.Key
	// settlement is set for the correction of a charge that Redis made itself.
	settlement bool
}

// A debt's Permits were first taken At. They are negative if a refund came after its charge had been paid.
type debt struct {
	debtor
	store.Correction
	since int64
	share *limit.Spec // nil for a settlement
	// wasFull is set if Redis was rejecting the key when the debt began.
	wasFull bool
	dryRun  bool
	sent    int64 // for the first time, if it has an ID
}

// newDebt describes permits that were taken from a share at the given time.
func (q *Request) newDebt(share *limit.Spec, permits, at int64) debt {
	l := q.Limit
	k, spec := q.resolve()
	if spec == nil || spec.N == 0 { // an override has come since
		return debt{}
	}
	return debt{
		debtor: debtor{state: l.State, key: k}, Correction: l.correction(q.Key, limit.Adjustment{Spec: spec, Permits: permits, At: at}),
		since: at, share: share, wasFull: l.rejectedLately(k, at), dryRun: l.DryRun,
	}
}

func (l *Limit) correction(key string, a limit.Adjustment) store.Correction {
	return store.Correction{Limit: l.storeName(), Caller: fingerprint.Of(l.PublicKey(key)), Adjustment: a}
}

// owe adds d to its key's arrears.
func (f *Fleet) owe(d debt) {
	a := &f.arrears
	a.mu.Lock()
	defer a.mu.Unlock()
	earlier, known := a.debts[d.debtor]
	if d.state == nil || a.closed || !known && len(a.debts) >= maxDebts {
		return
	}
	if known {
		d.Permits, d.At, d.since = d.Permits+earlier.Permits, min(d.At, earlier.At), min(d.since, earlier.since)
		d.wasFull = d.wasFull || earlier.wasFull
	}
	put(&a.debts, d.debtor, d)
	f.planPayment()
}

// oweAgain keeps a debt that Redis may have been paid.
func (f *Fleet) oweAgain(d debt) {
	a := &f.arrears
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.unconfirmed) < maxDebts {
		a.unconfirmed = append(a.unconfirmed, d)
		f.planPayment()
	}
}

// planPayment needs the lock.
func (f *Fleet) planPayment() {
	a := &f.arrears
	if a.planned || a.closed || len(a.debts)+len(a.unconfirmed) == 0 {
		return
	}
	a.planned = true
	time.AfterFunc(payEvery, func() {
		f.pay(context.Background())
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.planned = false; len(a.debts) == 0 {
			a.debts = nil // a map never shrinks
		}
		f.planPayment()
	})
}

// pay charges Redis the arrears, for as long as it takes any.
func (f *Fleet) pay(ctx context.Context) {
	for some := range slices.Chunk(f.arrears.takeUnconfirmed(f.Clock.Now()), debtsPerTrip) {
		if f.correct(ctx, some) > 0 {
			f.restoreDebtors(ctx, some)
		}
	}
	for more := true; more && ctx.Err() == nil; {
		debts := f.arrears.takeSome()
		ready, waiting := f.restoreDebtors(ctx, debts)
		for _, d := range waiting {
			f.owe(d)
		}
		var due []debt
		for _, d := range ready {
			due = d.appendDue(due, f.Clock.Now())
		}
		paid := f.correct(ctx, due)
		if paid > 0 {
			f.restoreDebtors(ctx, ready) // to learn the counts with what other instances have paid meanwhile
		}
		more = len(debts) == debtsPerTrip && (paid > 0 || len(due)+len(waiting) == 0)
	}
}

// correct sends debts to Redis, keeps those that it did not take, and returns how many it took.
func (f *Fleet) correct(ctx context.Context, due []debt) (paid int) {
	corrections := make([]store.Correction, len(due))
	sent := f.Clock.Now()
	for i := range due {
		d := &due[i]
		if d.ID == 0 && d.Spec.IsLong() && !d.dryRun {
			d.ID = store.NewCorrectionID()
		}
		corrections[i] = d.Correction
	}
	errs := f.Store.Correct(ctx, corrections)
	now := f.Clock.Now()
	for i, d := range due {
		switch unconfirmed := errors.Is(errs[i], store.ErrUnconfirmed); {
		case errs[i] == nil, unconfirmed && d.ID == 0: // it cannot be repeated, so it counts as made
		case unconfirmed, d.sent != 0:
			d.sent = cmp.Or(d.sent, sent)
			f.oweAgain(d)
			continue
		default:
			d.ID = 0 // arrears are added up
			f.owe(d)
			continue
		}
		paid++
		f.known.adjust(countID{d.state, d.key}, d.Permits, sent, now)
		if d.share != nil && d.Permits > 0 && d.Spec.IsLong() {
			// The next outage starts from Redis's count, which has these permits.
			d.state.table.Adjust(d.key, "", limit.Adjustment{Spec: d.share, Permits: -d.Permits, At: d.At}, now)
		}
	}
	return paid
}

// reset forgets what a key has spent, in Redis and here. The spec is its rate, and may be nil.
func (f *Fleet) reset(ctx context.Context, l *Limit, public string, k limit.Key, spec *limit.Spec) error {
	if err := f.Store.Reset(ctx, l.storeName(), public); err != nil {
		return err
	}
	l.forgetRejections(k)
	l.dropBatch(k)
	f.arrears.forgive(l.State, k)
	id := countID{l.State, k}
	f.known.forget(id)
	if spec != nil && spec.IsLong() && !l.DryRun {
		// It learns the empty count, so that it can write the reset back if Redis loses that.
		f.restore(ctx, []countID{id}, []store.Count{{Limit: l.storeName(), Caller: fingerprint.Of(public), Spec: spec}})
	}
	return nil
}

// takeUnconfirmed leaves out the debts of which Redis may no longer know whether it was paid.
func (a *arrears) takeUnconfirmed(now int64) []debt {
	a.mu.Lock()
	defer a.mu.Unlock()
	all := a.unconfirmed
	a.unconfirmed = nil
	return slices.DeleteFunc(all, func(d debt) bool { return now-d.sent > int64(store.RepeatableFor) })
}

func (a *arrears) takeSome() (some []debt) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for who, d := range a.debts {
		delete(a.debts, who)
		if some = append(some, d); len(some) == debtsPerTrip {
			break
		}
	}
	return some
}

// appendDue adds what is still owed of d. A window's debt goes in tenths of its quota,
// since a part that has to wait for the next period closes what is left of this one.
func (d debt) appendDue(due []debt, now int64) []debt {
	d.Permits = min(d.stillOwed(now), d.Spec.MostSpent())
	part := d
	for part.Permits = (d.Spec.N + 9) / 10; d.Spec.CarriesOver() && d.Permits > part.Permits; d.Permits -= part.Permits {
		due = append(due, part)
	}
	if d.Permits != 0 {
		due = append(due, d)
	}
	return due
}

// stillOwed leaves out the permits that would be back by now, had Redis been charged for them at the time.
func (d debt) stillOwed(now int64) int64 {
	s := d.Spec
	refilled := float64(now-d.since) > float64(s.Per)*float64(s.Burst)/float64(s.N)
	switch {
	case d.settlement && refilled:
		return 0
	case d.settlement:
		return d.Permits
	case !refilled && s.Kind == limit.TokenBucket: // Redis's bucket may have been refilling all the while
		return d.Permits
	case s.IsWindow() && now < s.ReturnAt(d.since): // none is back, and the share may have refunds that d lacks
		return d.Permits
	case !refilled && d.wasFull && s.CarriesOver(): // a fixed window that has just ended had no room for them
		return d.Permits
	}
	spent := d.state.table.Usage(d.key, d.share, now).Spent
	if s.Kind == limit.TokenBucket {
		// A key that keeps its share empty had probably emptied Redis's bucket too, and the share was a second burst.
		spent *= 2
	}
	return min(d.Permits, spent)
}

// forgive drops a key's arrears.
func (a *arrears) forgive(state *State, key limit.Key) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.debts, debtor{state, key, false})
	delete(a.debts, debtor{state, key, true})
	a.unconfirmed = slices.DeleteFunc(a.unconfirmed, func(d debt) bool { return d.state == state && d.key == key })
}
