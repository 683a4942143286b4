package chain

import (
	"context"
	"strconv"
	"strings"
	"time"
)

// A Member is what one service tells the next about a request, in baggage.
//
// It is written as whole numbers between dots, which no propagator escapes: the format's version, the priority
// from 0 to 3, when the request began, its lot, when its visit began, and 1 for a retry or else 0.
type Member struct {
	Priority int       // from -1 to 2
	Began    time.Time // to the millisecond
	Lot      Lot
	Visit    int64 // in Unix milliseconds; 0 without one
	Retry    bool
}

const (
	memberVersion = 1
	memberFields  = 6
	// memberLasts bounds how far from now a member's time may be, either way. It allows for a clock that is minutes out.
	memberLasts = 10 * time.Minute
)

// String returns the member's value.
func (m Member) String() string {
	var retry int64
	if m.Retry {
		retry = 1
	}
	text := make([]byte, 0, 64)
	fields := [memberFields]int64{memberVersion, int64(m.Priority + 1), m.Began.UnixMilli(), int64(m.Lot), m.Visit, retry}
	for _, n := range fields {
		text = append(strconv.AppendInt(text, n, 10), '.')
	}
	return string(text[:len(text)-1])
}

// ParseMember reads a member's value. It reports false if that is malformed, or has expired.
func ParseMember(text string, now time.Time) (Member, bool) {
	if strings.Count(text, ".") != memberFields-1 {
		return Member{}, false
	}
	latest := now.Add(memberLasts).UnixMilli()
	most := [memberFields]int64{memberVersion, 3, latest, int64(^Lot(0)), latest, 1}
	var fields [memberFields]int64
	for i := range fields {
		var digits string
		digits, text, _ = strings.Cut(text, ".")
		n, err := strconv.ParseUint(digits, 10, 63)
		fields[i] = int64(n) //nolint:gosec // it has 63 bits
		if err != nil || fields[i] > most[i] {
			return Member{}, false
		}
	}
	m := Member{
		Priority: int(fields[1]) - 1, Began: time.UnixMilli(fields[2]), Visit: fields[4], Retry: fields[5] == 1,
		Lot: Lot(fields[3]), //nolint:gosec // checked above
	}
	if fields[0] != memberVersion || now.Sub(m.Began) > memberLasts {
		return Member{}, false
	}
	return m, true
}

// MemberFor returns the member for a call that is made with ctx, and has the given priority.
func MemberFor(ctx context.Context, priority int) Member {
	r := Of(ctx)
	m := Member{Priority: priority, Retry: r.IsRetry() || ctx.Value(RetryKey{}) != nil}
	m.Began, m.Lot = r.standing(time.Now())
	if r != nil {
		m.Visit = r.visit.Load()
	}
	for ; r != nil; r = r.outer {
		r.sentRank.Store(true)
	}
	return m
}

// SentRank reports whether a member has been written for r.
func (r *Request) SentRank() bool { return r != nil && r.sentRank.Load() }

// Offer gives r the value of the member that it came with, or "", and takes that on if believe reports true.
// Believe is asked only about a sound member. Offer must be called before r is shared.
func (r *Request) Offer(text string, believe func() bool) {
	r.offered = text
	if outer := r.outer; outer != nil && (outer.offered != "" || outer.passesOn) {
		r.offered = outer.offered // the adapter further out has removed or replaced it
	}
	if r.offered == "" || r.inherited {
		return
	}
	m, ok := ParseMember(r.offered, time.Now())
	if !ok || !believe() {
		return
	}
	r.inherited = true
	r.passesOn = true
	r.priority = m.Priority
	r.began = m.Began
	r.lot = m.Lot
	r.isRetry = m.Retry
	r.visit.Store(m.Visit)
}

// Inherited reports whether r goes on with a request that another service has admitted.
func (r *Request) Inherited() bool { return r != nil && r.inherited }

// InheritedPriority is 0 unless r has inherited another.
func (r *Request) InheritedPriority() int { return r.priority }

// PassOn declares that r's handler is shown a member, as it is if r has inherited one.
// It must be called before r is shared.
func (r *Request) PassOn() { r.passesOn = true }

// PassesOn reports whether a member that r's handler puts in a call may stand for r's own.
func (r *Request) PassesOn() bool { return r != nil && r.passesOn }
