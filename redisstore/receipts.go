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
// a long-period limit leaves a receipt: a copy of its reply, which is kept or lost along with the charges.
// A shorter period is over a lost reply too soon for that to be worth a write.

const (
	// receiptLasts is the longest outage after which a receipt is still read.
	receiptLasts = time.Hour
	// maxUnread bounds the runs whose receipts are yet to be read. One outage leaves at most maxInFlight round trips.
	maxUnread = 4096
)

var receiptSeconds = strconv.Itoa(int(receiptLasts.Seconds()))

// A receipt belongs to one round trip. The zero one is none.
type receipt struct {
	id int64
	// number is in its key's name. It is used again once the reply has come, so an instance has few such keys.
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
	// tags has a caller for each cluster slot, whose hash puts all of that slot's receipts there.
	tags   map[uint16]fingerprint.Sum
	unread []unanswered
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
	chargesLong := func(c call) bool {
		return c.mode == take && slices.ContainsFunc(claims[c.from:c.to], func(cl claim) bool { return cl.Spec.IsLong() })
	}
	if f.clock != nil || !slices.ContainsFunc(calls, chargesLong) {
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
		tag = hashTag(f.receipts.firstIn(l.slotOf(caller), caller))
	}
	return f.keys.prefix + "receipt:{" + tag + "}:" + f.roster.run + ":" + strconv.Itoa(r.number)
}

// firstIn returns the first caller that was seen in a slot.
func (rs *receipts) firstIn(slot uint16, caller fingerprint.Sum) fingerprint.Sum {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if first, ok := rs.tags[slot]; ok {
		return first
	}
	if rs.tags == nil {
		rs.tags = map[uint16]fingerprint.Sum{}
	}
	rs.tags[slot] = caller
	return caller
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

// readReceipts undoes what unanswered runs turn out to have charged. It leaves those of a node that is down for later.
func (f *fleet) readReceipts(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, f.backgroundTimeout())
	defer cancel()
	var later []unanswered
	for _, u := range f.receipts.takeUnread() {
		if !f.readReceipt(ctx, u) {
			later = append(later, u)
		}
	}
	f.receipts.readLater(later)
}

// readReceipt reports whether the run is dealt with.
func (f *fleet) readReceipt(ctx context.Context, u unanswered) bool {
	r, err := f.routeTo(u.claims[u.calls[0].from].caller)
	if err != nil {
		return false
	}
	pastCutoff := time.Since(u.since) > f.backgroundTimeout() // before which the run may still be on its way
	value, err := r.client.Do(ctx, r.client.B().Get().Key(u.key).Build().ToPipe()).AsBytes()
	if err != nil && !rueidis.IsRedisNil(err) {
		return false
	}
	reply, charged := bytes.CutPrefix(value, []byte(u.prefix))
	if charged {
		out := outcome{verdicts: make([]store.Verdict, len(u.claims))}
		f.decodeBytes(reply, nil, u.claims, u.calls, &out)
		f.undo(r, u.claims, u.calls, &out)
	}
	return charged || pastCutoff
}
