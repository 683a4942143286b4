package redisstore

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/store"
)

// The script's arguments and reply are packed, little-endian, with doubles for
// numbers: Lua reads those exactly, and much faster than text.
//
//	rule     kind:1 burst age permit|period drain|grain warm-up [tier] [five starts of calendar windows]
//	claim    key:2 rule:2 more:1 flags:1 mode:1 cost max-wait|later|most-spent charged-at|tier-key times:2
//	count    a claim, then: lost:1 spent lowered at taken-at seen-spent seen-lowered seen-at since-outage
//	once     a claim with the flag hasID, then: id
//	reply    now, then for each claim: status:1 wait remaining reset [spent lowered restored-at]
//
// A call is a series of claims, the last with more = 0. Consecutive identical
// calls are sent once, and the last claim says how many times. The fast path's verdicts are the brief ones.
const (
	ruleSize  = 41
	claimSize = 33

	briefVerdictSize = 25
	fullVerdictSize  = 49

	// These are added to a rule's kind if it has the optional parts.
	hasTier     = 8
	hasCalendar = 16

	// This is added to a claim's flags.
	hasID = 4

	statusFits      = 1
	statusWrongType = 2
)

// A mode says what a call does with its claims.
type mode byte

const (
	take      mode = iota // charge all or none
	peek                  // only check
	giveBack              // undo one charge
	adjust                // charge or refund, whether or not there is room
	writeBack             // restore what an instance remembers, if Redis has lost that
	usage                 // only read; the reply has the permits spent in place of those remaining
	readTier              // only read; the reply has the tier in place of the permits remaining
	reset                 // delete the count
)

// A claim is a store.Claim with its key hashed. In a refund, chargedAt is the microsecond of the
// charge, and MaxWait is the time from then to the call's turn (window) or to full refill (bucket).
type claim struct {
	counter
	limit.Claim
	chargedAt int64
	// count makes the claim a write-back, whatever its call's mode.
	count *store.Count
	// id is that of a correction which may be repeated.
	id int64
	// owned is the claim as it was given, if it has an owner.
	owned *store.Claim
}

// A call is claims[from:to] of its batch.
type call struct {
	from, to int
	mode     mode
}

// encode packs calls for one run of the script.
func (f *fleet) encode(claims []claim, calls []call) run {
	counters := make([]counter, 0, batchSize)
	specs := make([]*limit.Spec, 0, 8)
	packed := make([]byte, 0, claimSize*len(calls)+ruleSize)
	last := 0 // where the latest call starts
	for _, c := range calls {
		start := len(packed)
		for i, cl := range claims[c.from:c.to] {
			packed = appendIndex(packed, &counters, cl.counter)
			packed = appendIndex(packed, &specs, cl.Spec)
			m, more := c.mode, c.from+i+1 < c.to
			if cl.count != nil {
				m, more = writeBack, false
			}
			once := m != peek && m != writeBack && cl.id != 0
			packed = append(packed, flag(more), flag(cl.DryRun)|flag(cl.Check)<<1|flag(once)*hasID, byte(m))
			if cl.Spec.Tier != 0 && m != giveBack && cl.Cost >= 0 {
				cl.chargedAt = int64(indexOf(&counters, counter{cl.caller, cl.limit, true}))
			}
			packed = appendDoubles(packed, float64(cl.Cost), float64(cl.MaxWait), float64(cl.chargedAt))
			packed = append(packed, 1, 0)
			if cl.count != nil {
				packed = appendCount(packed, cl.count)
			} else if once {
				packed = appendDoubles(packed, float64(cl.id))
			}
		}
		canRepeat := start > 0 && claims[c.from].count == nil && claims[c.from].id == 0
		if canRepeat && bytes.Equal(packed[last:start-2], packed[start:len(packed)-2]) {
			packed = packed[:start]
			binary.LittleEndian.PutUint16(packed[start-2:], binary.LittleEndian.Uint16(packed[start-2:])+1)
		} else {
			last = start
		}
	}

	now, size := f.clock.now(), len(packed)
	for _, s := range specs {
		packed = appendRule(packed, s, now)
	}
	args := make([]string, 2, 6) // with room for the terms
	args[0], args[1] = rueidis.BinaryString(packed[size:]), rueidis.BinaryString(packed[:size])
	return run{f.keys.counters(counters), append(args, f.clock.args()...)}
}

// terms are the optional arguments of a run that calls wait for.
type terms struct {
	by      cutoff
	receipt receipt
}

// request is encode with terms.
func (f *fleet) request(l *link, claims []claim, calls []call, t terms) run {
	r := f.encode(claims, calls)
	if t != (terms{}) {
		r.args = append(r.args, t.by.String())
	}
	if t.receipt.id != 0 {
		r.args = append(r.args, f.receiptKey(l, t.receipt, claims[calls[0].from].caller), t.receipt.prefix(), l.receiptSeconds())
	}
	return r
}

func appendCount(packed []byte, c *store.Count) []byte {
	packed = append(packed, flag(c.Lost))
	packed = appendDoubles(packed, c.Spent, float64(c.Lowered), float64(c.At/1000), float64(c.TakenAt/1000))
	packed = appendDoubles(packed, c.Seen.Spent, float64(c.Seen.Lowered), float64(c.Seen.At/1000))
	return appendDoubles(packed, float64(c.SinceOutage.Microseconds()))
}

func appendIndex[T comparable](packed []byte, list *[]T, item T) []byte {
	return binary.LittleEndian.AppendUint16(packed, uint16(indexOf(list, item))) //nolint:gosec // at most 2 × (batchSize + maxClaims)
}

// indexOf returns the place of item in list, from 1, and adds it if it is new.
// A batch is small enough for a scan to beat a map.
func indexOf[T comparable](list *[]T, item T) int {
	i := slices.Index(*list, item)
	if i < 0 {
		i, *list = len(*list), append(*list, item)
	}
	return i + 1
}

// appendRule sends the rule's age and not its start time, because this machine's clock may differ from Redis's.
// Windows count in Redis's whole microseconds, and round to the stricter side.
func appendRule(packed []byte, s *limit.Spec, now int64) []byte {
	x, y := s.Permit, s.Drain
	if s.IsWindow() {
		x = float64((s.Longest()-1)/time.Microsecond + 1)
		y = float64(max(s.Grain/1000, 1))
		if s.Kind == limit.FixedWindow {
			y = x
		}
	}
	age := max(now-s.Since(), 0) / 1000
	kind := byte(s.Kind) + flag(s.Tier != 0)*hasTier + flag(s.Zone != nil)*hasCalendar
	packed = appendDoubles(append(packed, kind), float64(s.Burst), float64(age), x, y, float64(s.WarmUp))
	if s.Tier != 0 {
		packed = appendDoubles(packed, float64(s.Tier))
	}
	if s.Zone != nil { // Lua knows no time zones
		for _, start := range s.Boundaries(now) {
			packed = appendDoubles(packed, float64(start/1000))
		}
	}
	return packed
}

func appendDoubles(packed []byte, values ...float64) []byte {
	for _, v := range values {
		packed = binary.LittleEndian.AppendUint64(packed, math.Float64bits(v))
	}
	return packed
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// decode unpacks the reply to a run into out.
func (f *fleet) decode(result rueidis.RedisResult, claims []claim, calls []call, out *outcome) {
	reply, err := result.AsBytes()
	f.decodeBytes(reply, err, claims, calls, out)
}

func (f *fleet) decodeBytes(reply []byte, err error, claims []claim, calls []call, out *outcome) {
	wanted := 0
	for _, c := range calls {
		wanted += c.to - c.from
	}
	verdictSize := fullVerdictSize
	if len(reply) == 8+wanted*briefVerdictSize {
		verdictSize = briefVerdictSize
	}
	if err == nil && len(reply) != 8+wanted*verdictSize {
		err = fmt.Errorf("the script replied with %d bytes for %d claims", len(reply), wanted)
	}
	if err != nil {
		err = f.describeError(err)
		for _, c := range calls {
			out.fail(c, claims[c.from], err)
		}
		return
	}
	at := readInt(reply) * 1000
	reply = reply[8:]
	for _, c := range calls {
		for i := c.from; i < c.to; i, reply = i+1, reply[verdictSize:] {
			if reply[0] == statusWrongType {
				out.fail(c, claims[i], f.wrongTypeError(f.keys.counters([]counter{claims[i].counter})[0]))
			}
			out.verdicts[i] = readVerdict(reply[:verdictSize], at)
		}
	}
}

func readVerdict(packed []byte, at int64) store.Verdict {
	v := store.Verdict{Verdict: limit.Verdict{
		Fits:      packed[0] == statusFits,
		Wait:      time.Duration(readInt(packed[1:])),
		Remaining: readInt(packed[9:]),
		Reset:     time.Duration(readInt(packed[17:])),
		At:        at,
	}}
	if len(packed) == fullVerdictSize {
		v.Spent = readInt(packed[25:])
		v.Lowered = readInt(packed[33:])
		v.RestoredAt = readInt(packed[41:]) * 1000
	}
	return v
}

// readInt reads a double that holds a count or a time.
func readInt(packed []byte) int64 {
	return int64(min(math.Float64frombits(binary.LittleEndian.Uint64(packed)), 1<<62))
}

// A clock is nil, which leaves the time to Redis, except in the tests that
// compare the script with the local algorithms. It returns nanoseconds.
type clock func() int64

func (c clock) now() int64 {
	if c == nil {
		return time.Now().UnixNano()
	}
	return c()
}

func (c clock) args() []string {
	if c == nil {
		return nil
	}
	// TTLs still run on Redis's clock, and must not end while this one stands still.
	return []string{"", "", "", "", fmt.Sprint(c() / 1000), "3600"}
}
