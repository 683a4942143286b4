package admission

import (
	"context"
	"errors"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/store"
)

// resendEvery is how often a settlement that has had no reply is sent again.
const resendEvery = 250 * time.Millisecond

// A settlement corrects a charge that Redis made.
type settlement struct {
	store.Correction
	limit *Limit
	count countID
	sent  int64 // for the first time
}

// settle corrects a charge that Redis made. If Redis is unavailable, it learns of that when it returns.
func (f *Fleet) settle(l *Limit, key string, k limit.Key, a limit.Adjustment, now int64) {
	s := settlement{Correction: l.correction(key, a), limit: l, count: countID{l.State, k}, sent: f.Clock.Now()}
	if l.keepsExact(a.Spec) {
		s.ID = store.NewCorrectionID()
	}
	f.followUp(s, f.sendSettlement(s), now)
}

// Unheard implements [store.Owner]. The call is settled at nothing.
func (l *Limit) Unheard(cl store.Claim, v store.Verdict) {
	f := l.Fleet
	now := f.Clock.Now()
	// If Redis loses the charge, it must be written back, or the refund would come off other calls.
	f.hear(context.Background(), l, cl.Local, cl.Key, &reply{Claim: cl.Claim, Verdict: v, received: now, charged: true})
	refund := cl.Refund(v).Adjustment
	// Other calls may have seen the count with this charge, so usage must have its refund too.
	l.meterCorrection(cl.Local, cl.Name, nil, cl.Cost, refund.At)
	l.meterCorrection(cl.Local, cl.Name, nil, -cl.Cost, refund.At)
	f.settle(l, cl.Name, cl.Local, refund, now)
}

// Unrefunded implements [store.Owner].
func (l *Limit) Unrefunded(cl store.Claim, refund store.Correction, err error) {
	now := l.Fleet.Clock.Now()
	l.Fleet.followUp(settlement{Correction: refund, limit: l, count: countID{l.State, cl.Local}, sent: now}, err, now)
}

// followUp takes the outcome of a settlement's first attempt.
func (f *Fleet) followUp(s settlement, err error, now int64) {
	switch {
	case err == nil:
	case !errors.Is(err, store.ErrUnconfirmed):
		s.ID = 0 // arrears are added up
		f.owe(debt{debtor: debtor{s.count.state, s.count.key, true}, Correction: s.Correction, since: now, dryRun: s.limit.DryRun})
	case s.ID != 0:
		f.resendSoon(s)
	default:
		f.adjustedUnheard(s.count, s.Permits, s.sent)
	}
}

// sendSettlement makes one attempt, and takes in its reply.
func (f *Fleet) sendSettlement(s settlement) error {
	defer s.limit.forgetRejections(s.count.key)
	// If Redis has just lost the charge, a refund would find nothing, and the charge would then be written back.
	var known *store.Count
	count, ok := f.remembered(s.count)
	if ok {
		known = &count
	} else {
		count = store.Count{Limit: s.Limit, Caller: s.Caller}
	}
	sent := f.Clock.Now()
	v, err := f.Store.Adjust(context.Background(), s.Correction, known)
	switch {
	case err != nil:
		return err
	case s.ID != 0:
		count.Spec = s.Spec
		f.learn(s.count, count, v, sent)
	default:
		f.adjustedUnheard(s.count, s.Permits, sent)
	}
	return nil
}

// resendSoon repeats a settlement until Redis replies, or might no longer know whether it has made it.
func (f *Fleet) resendSoon(s settlement) {
	time.AfterFunc(resendEvery, func() {
		switch {
		case f.closed.Load():
		case f.Clock.Now()-s.sent > int64(store.RepeatableFor):
			f.adjustedUnheard(s.count, s.Permits, s.sent)
		case f.sendSettlement(s) != nil:
			f.resendSoon(s)
		}
	})
}
