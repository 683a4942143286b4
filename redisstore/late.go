package redisstore

import (
	"strconv"
	"sync/atomic"
	"time"
)

// A Redis that hangs still runs what it was sent once it wakes. By then those calls have followed on_store_error, and
// their connection may be gone, so that nobody learns what to give back. So a run tells Redis when its callers stop waiting.

// rereadAfter is how long a node's time is believed over an earlier one, which a proxy for several servers may give.
const rereadAfter = 10 * time.Second

// A serverClock tells a node's time from its replies. The zero one knows nothing.
type serverClock struct{ latest atomic.Pointer[reading] }

// A reading is the time at which a node made a run, in nanoseconds, and when that run was sent.
type reading struct {
	at   int64
	sent time.Time
}

// timeAt errs on the late side, since the run was made after it was sent.
func (r *reading) timeAt(t time.Time) int64 { return r.at + int64(t.Sub(r.sent)) }

// A cutoff is the microsecond on a node's clock after which a run charges no call. Zero is none.
type cutoff int64

// cutoffFor returns the cutoff of a run that is sent to a node at the given time.
func (f *fleet) cutoffFor(n *node, sent time.Time) cutoff {
	r := n.clock.latest.Load()
	if r == nil || f.clock != nil {
		return 0
	}
	return cutoff(r.timeAt(sent.Add(f.timeout)) / 1000)
}

func (c cutoff) String() string {
	if c == 0 {
		return ""
	}
	return strconv.FormatInt(int64(c), 10)
}

// noteTime learns the node's time from an outcome, and fails the calls that came too late to be charged.
// That says nothing of the node's health: either they have timed out, or its clock has jumped.
func (n *node) noteTime(out *outcome, calls []call, sent time.Time, by cutoff) {
	var at int64
	for _, c := range calls {
		v := &out.verdicts[c.from]
		at = max(at, v.At)
		if by != 0 && c.mode == take && v.At/1000 > int64(by) {
			out.setError(c, errLate)
		}
	}
	if old := n.clock.latest.Load(); at != 0 && (old == nil || at > old.timeAt(sent) || sent.Sub(old.sent) > rereadAfter) {
		n.clock.latest.Store(&reading{at, sent})
	}
}
