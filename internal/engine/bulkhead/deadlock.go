package bulkhead

import "time"

// deadlockAfter is how long a call waits before the calls that hold the slots are suspected of waiting for it.
const deadlockAfter = 250 * time.Millisecond

// admitPastLimit takes a slot beyond the limit for w, if the bulkhead may be deadlocked. It needs the lock.
//
// A call that holds a slot may be waiting for an inner call, which needs one too. Under a steady limit that
// is safe: the call in the last slot lends it to its inner calls, so it ends, and the queue moves. But once a
// limit has fallen, every slot may be held by a call that lends nothing, and their inner calls look like any
// others. So one more call runs, as a lender. There are never more than the limit allowed before it fell,
// since calls that lend nothing always left a slot free.
func (b *Bulkhead) admitPastLimit(w *waiter, now int64) bool {
	if b.lenders.Load() > 0 || b.inUse.Load() == 0 {
		return false
	}
	if due := w.since + int64(deadlockAfter); now < due {
		b.wakeBy(now, due)
		return false
	}
	b.inUse.Add(1)
	return true
}
