package redisstore

import (
	"github.com/fusebox/fusebox/internal/store"
)

// GiveBack implements [store.Fleet].
func (f *fleet) GiveBack(claims []store.Claim, verdicts []store.Verdict) {
	f.giveBack(claims, verdicts)
}

// giveBack returns the batches that carry the refunds.
func (f *fleet) giveBack(claims []store.Claim, verdicts []store.Verdict) (batches []*batch) {
	for i, v := range verdicts {
		if b := f.refund(newClaim(&claims[i]), v); b != nil {
			batches = append(batches, b)
		}
	}
	return batches
}

// refund undoes a claim of a call that was granted. It returns the batch that does so, or nil.
func (f *fleet) refund(cl claim, v store.Verdict) *batch {
	if !v.Fits || cl.Check {
		return nil
	}
	cl.chargedAt, cl.MaxWait = v.At/1000, v.Reset
	if cl.Spec.IsWindow() {
		cl.MaxWait = v.Wait
	}
	if cl.owned != nil {
		cl.id = store.NewCorrectionID()
	}
	b, c, err := f.sendRefund(cl)
	if cl.owned == nil {
		return b
	}
	f.undoSoon(func() {
		if b != nil {
			<-b.done
			_, err = b.of(c)
			err = markUnconfirmed(err)
		}
		if err != nil {
			refund := cl.owned.Refund(v)
			refund.ID = cl.id
			cl.owned.Owner.Unrefunded(*cl.owned, refund, err)
		}
	})
	return b
}

// sendRefund adds a refund to the next batch, and so ahead of any later call.
func (f *fleet) sendRefund(cl claim) (*batch, call, error) {
	r, err := f.routeTo(cl.caller)
	if err != nil {
		return nil, call{}, err
	}
	r.queue.mu.Lock()
	defer r.queue.mu.Unlock()
	b, c := f.join(r, giveBack, []claim{cl})
	if b == nil {
		return nil, call{}, errQueueFull
	}
	return b, c, nil
}

// undo refunds what Redis granted to calls that never heard of it. They were cancelled, or have
// followed on_store_error, and those that a share admitted are charged through that.
func (f *fleet) undo(all []claim, calls []call, unheard *outcome) {
	for _, c := range calls {
		verdicts, err := unheard.of(c)
		claims, granted := all[c.from:c.to], err == nil && c.mode == take
		for i, v := range verdicts {
			granted = granted && (v.Fits || claims[i].DryRun)
		}
		for i := 0; granted && i < len(claims); i++ {
			if cl := claims[i].owned; cl != nil {
				cl.Owner.Unheard(*cl, verdicts[i])
			} else {
				f.refund(claims[i], verdicts[i])
			}
		}
	}
}

// undoSoon runs work that may end in a refund, which Close briefly waits for.
func (f *fleet) undoSoon(work func()) {
	f.undoing.Add(1)
	go func() {
		defer f.undoing.Add(-1)
		work()
	}()
}
