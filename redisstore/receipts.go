package redisstore

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

// When a connection breaks during a round trip, Redis may or may not have charged its calls. So a run that charges
// a claim which has an owner leaves a receipt: a copy of its reply, which is kept or lost along with the charges.

const (
	// receiptLasts is the longest outage after which a receipt is still read.
	receiptLasts = time.Hour
	// On a cluster each key has receipts of its own, in its slot, so they only outlast a failover.
	clusterReceiptLasts = 90 * time.Second
	// maxUnread bounds the runs whose receipts are yet to be read. One outage leaves at most maxInFlight round trips.
	maxUnread = 4096
)

func (l *link) receiptSeconds() string {
	if l.cluster {
		return strconv.Itoa(int(clusterReceiptLasts.Seconds()))
	}
	return strconv.Itoa(int(receiptLasts.Seconds()))
}

// A receipt belongs to one round trip. The zero one is none.
type receipt struct {
	id int64
	// number is in its key's name. It is used again once the reply has come, so that receipts do not pile up.
	number int
}

// prefix is what the receipt has in front of the reply, and an earlier one under its number has not.
func (r receipt) prefix() string { return strconv.FormatInt(r.id, 10) + " " }

// receipts are those of one instance.
type receipts struct {
	mu      sync.Mutex
	lastID  int64
	numbers int
	free    []int
	unread  []unanswered
}

// An unanswered run has had no reply.
type unanswered struct {
	key, prefix string
	claims      []claim
	calls       []call
	since       time.Time
}

// receiptFor returns a new receipt, if the calls need one. It must be given to fileReceipt.
func (f *fleet) receiptFor(claims []claim, calls []call) receipt {
	chargesOwned := func(c call) bool {
		return c.mode == take && slices.ContainsFunc(claims[c.from:c.to], func(cl claim) bool { return cl.owned != nil })
	}
	if !slices.ContainsFunc(calls, chargesOwned) {
		return receipt{}
	}
	rs := &f.receipts
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.lastID++
	if last := len(rs.free) - 1; last >= 0 {
		number := rs.free[last]
		rs.free = rs.free[:last]
		return receipt{rs.lastID, number}
	}
	rs.numbers++
	return receipt{rs.lastID, rs.numbers}
}

// receiptKey names the receipt of a run, given one of its callers.
func (f *fleet) receiptKey(l *link, r receipt, caller fingerprint.Sum) string {
	tag := f.namespace
	if l.cluster {
		tag = hashTag(caller)
	}
	return f.keys.prefix + "receipt:{" + tag + "}:" + f.roster.run + ":" + strconv.Itoa(r.number)
}

// fileReceipt notes the runs of a round trip that had no reply. If there are none, the receipt's number is free again.
func (f *fleet) fileReceipt(l *link, r receipt, claims []claim, calls []call, out *outcome) {
	if r.id == 0 {
		return
	}
	var unread []unanswered
	if out.worst != nil {
		kept := slices.Clone(claims)
		for _, group := range l.runsOf(claims, calls) {
			if err := out.errs[group[0].from]; err != nil && !isRefusal(err) {
				key := f.receiptKey(l, r, claims[group[0].from].caller)
				unread = append(unread, unanswered{key, r.prefix(), kept, slices.Clone(group), time.Now()})
			}
		}
	}
	if unread != nil {
		f.receipts.readLater(unread)
		return
	}
	f.receipts.mu.Lock()
	defer f.receipts.mu.Unlock()
	f.receipts.free = append(f.receipts.free, r.number)
}

func (rs *receipts) readLater(runs []unanswered) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.unread = append(rs.unread, runs[:min(len(runs), maxUnread-len(rs.unread))]...)
}

// takeUnread leaves out the receipts that have expired.
func (rs *receipts) takeUnread() []unanswered {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	runs := rs.unread
	rs.unread = nil
	return slices.DeleteFunc(runs, func(u unanswered) bool { return time.Since(u.since) > receiptLasts })
}

// readReceipts undoes, in the background, what unanswered runs turn out to have charged. It leaves those of a node that is down for later.
func (f *fleet) readReceipts() {
	unread := f.receipts.takeUnread()
	if len(unread) == 0 {
		return
	}
	f.undoSoon(func() { f.receipts.readLater(slices.DeleteFunc(unread, f.readReceipt)) })
}

// readReceipt reports whether the run is dealt with.
func (f *fleet) readReceipt(u unanswered) bool {
	r, err := f.routeTo(u.claims[u.calls[0].from].caller)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), f.backgroundTimeout())
	defer cancel()
	pastCutoff := time.Since(u.since) > f.backgroundTimeout() // before which the run may still be on its way
	value, err := r.client.Do(ctx, r.client.B().Get().Key(u.key).Build().ToPipe()).AsBytes()
	if err != nil && !rueidis.IsRedisNil(err) {
		return false
	}
	reply, charged := bytes.CutPrefix(value, []byte(u.prefix))
	if charged {
		out := outcome{verdicts: make([]store.Verdict, len(u.claims))}
		f.decodeBytes(reply, nil, u.claims, u.calls, &out)
		f.undo(u.claims, u.calls, &out)
	}
	return charged || pastCutoff
}
