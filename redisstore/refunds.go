package redisstore

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

// maxRefunds bounds the refunds that Redis has yet to confirm.
const maxRefunds = 100_000

// GiveBack implements [store.Fleet].
func (f *fleet) GiveBack(claims []store.Claim, verdicts []store.Verdict) {
	f.giveBack(claims, verdicts)
}

// giveBack returns the batches that carry the refunds.
func (f *fleet) giveBack(claims []store.Claim, verdicts []store.Verdict) (batches []*batch) {
	for i, v := range verdicts {
		cl, charged := refundOf(newClaim(claims[i]), v)
		if r, err := f.routeTo(cl.caller); err == nil && charged {
			if b := f.refundOnce(r, cl); b != nil {
				batches = append(batches, b)
			}
		}
	}
	return batches
}

// refundOf returns the claim that undoes one of a call that was granted, and whether that charged anything.
func refundOf(cl claim, v store.Verdict) (_ claim, charged bool) {
	cl.chargedAt, cl.MaxWait = v.At/1000, v.Reset
	if cl.Spec.IsWindow() {
		cl.MaxWait = v.Wait
	}
	return cl, v.Fits && !cl.Check
}

// refundOnce sends a refund with the next batch, and returns that, or nil.
func (f *fleet) refundOnce(r route, cl claim) *batch {
	r.queue.mu.Lock()
	defer r.queue.mu.Unlock()
	b, _ := f.join(r, giveBack, []claim{cl})
	return b
}

// undo refunds what Redis granted to calls that never heard of it. They were cancelled, or have
// followed on_store_error, and those that a share admitted are charged through that.
func (f *fleet) undo(r route, all []claim, calls []call, unheard *outcome) {
	for _, c := range calls {
		verdicts, err := unheard.of(c)
		claims, granted := all[c.from:c.to], err == nil && c.mode == take
		for i, v := range verdicts {
			granted = granted && (v.Fits || claims[i].DryRun)
		}
		for i := 0; granted && i < len(claims); i++ {
			switch cl, charged := refundOf(claims[i], verdicts[i]); {
			case !charged:
			case cl.Spec.IsLong():
				cl.id = 1 + rand.Int64N(store.MaxCorrectionID) //nolint:gosec // it need only differ from the key's others
				f.refunds.add(refund{claim: cl})
			default:
				f.refundOnce(r, cl)
			}
		}
	}
}

// refunds are those of long periods that are sent until Redis confirms them, since they are owed just when it is unreliable.
type refunds struct {
	mu   sync.Mutex
	owed []refund
}

type refund struct {
	claim claim
	// unconfirmed is when Redis may first have made it. Its ID keeps it from being made again, but only for a while.
	unconfirmed time.Time
}

func (rs *refunds) add(more ...refund) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.owed = append(rs.owed, more[:min(len(more), maxRefunds-len(rs.owed))]...)
}

// take leaves out those that are too old to be sent again.
func (rs *refunds) take() []refund {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	owed := rs.owed
	rs.owed = nil
	return slices.DeleteFunc(owed, func(r refund) bool {
		return !r.unconfirmed.IsZero() && time.Since(r.unconfirmed) > store.RepeatableFor
	})
}

// undoUnheard finds out what calls without a reply were charged, and sends the refunds that are owed.
func (f *fleet) undoUnheard(ctx context.Context) {
	f.readReceipts(ctx)
	ctx, cancel := context.WithTimeout(ctx, f.backgroundTimeout())
	defer cancel()
	for some := range slices.Chunk(f.refunds.take(), batchSize) {
		if ctx.Err() == nil {
			some = f.sendRefunds(ctx, some)
		}
		f.refunds.add(some...)
	}
}

func (f *fleet) sendRefunds(ctx context.Context, owed []refund) (stillOwed []refund) {
	jobs := make([]job, len(owed))
	for i, r := range owed {
		jobs[i] = job{mode: giveBack, claim: r.claim}
	}
	sent := time.Now()
	f.runJobs(ctx, jobs)
	for i, r := range owed {
		j := &jobs[i]
		if j.sent && (j.err == nil || isErrorReply(j.err)) {
			continue
		}
		if j.sent && !isRefusal(j.err) && r.unconfirmed.IsZero() {
			r.unconfirmed = sent
		}
		stillOwed = append(stillOwed, r)
	}
	return stillOwed
}
