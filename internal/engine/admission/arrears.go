package admission

import (
	"context"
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
		since: at, share: share, wasFull: l.rejectedLately(k, at),
	}
}

func (l *Limit) correction(key string, a limit.Adjustment) store.Correction {
	return store.Correction{Limit: l.Name, Caller: fingerprint.Of(l.PublicKey(key)), Adjustment: a}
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

// planPayment needs the lock.
func (f *Fleet) planPayment() {
	a := &f.arrears
	if a.planned || a.closed || len(a.debts) == 0 {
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
	for more := true; more && ctx.Err() == nil; {
		debts, now := f.arrears.takeSome(), f.Clock.Now()
		var due []debt
		for _, d := range debts {
			due = d.appendDue(due, now)
		}
		corrections := make([]store.Correction, len(due))
		for i, d := range due {
			corrections[i] = d.Correction
		}
		unmade := f.Store.Correct(ctx, corrections)
		for _, i := range unmade {
			f.owe(due[i])
		}
		more = len(debts) == debtsPerTrip && len(unmade) < max(len(due), 1)
	}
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
}
