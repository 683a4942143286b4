package room

import (
	"math"
	"slices"
	"time"
)

// This file keeps a ticket that is copied or sent again from counting for more than one visitor. Its tables have
// a fixed size, and an entry takes the place of whichever was there. A ticket in heavy use is soon back in.
const tableSize = 1 << 14

// returns remembers when waiting visitors were last told to come back.
type returns struct {
	entries *[tableSize]returnEntry
}

type returnEntry struct {
	id  uint64
	due int64
}

func slotOf(id uint64) uint64 { return id >> 1 % tableSize }

func (r *returns) note(id uint64, due int64) {
	if r.entries == nil {
		r.entries = new([tableSize]returnEntry)
	}
	r.entries[slotOf(id)] = returnEntry{id, due}
}

// due returns zero for a visitor that it does not know.
func (r *returns) due(id uint64) int64 {
	if r.entries == nil || r.entries[slotOf(id)].id != id {
		return 0
	}
	return r.entries[slotOf(id)].due
}

// While others wait, one pass may make leastAllowance requests in about allowanceSpan, and beyond
// that, as many as typicalVisits visitors do. A site's pages may need a hundred requests each, or one.
const (
	allowanceSpan  = 30 * time.Second
	leastAllowance = 50
	typicalVisits  = 4
)

// passes remembers how much admitted visitors have asked for.
type passes struct {
	entries *[tableSize]passEntry
	typical float64 // the median of their peaks
	judged  int64   // when that was worked out
}

type passEntry struct {
	id   uint64
	seen int64
	load float32 // its requests, fading over allowanceSpan
	peak float32
}

func (p *passes) find(id uint64) *passEntry {
	if id == 0 || p.entries == nil || p.entries[slotOf(id)].id != id {
		return nil
	}
	return &p.entries[slotOf(id)]
}

func (p *passes) lastSeen(id uint64) (seen int64, known bool) {
	if e := p.find(id); e != nil {
		return e.seen, true
	}
	return 0, false
}

func (p *passes) forget(id uint64) {
	if e := p.find(id); e != nil {
		*e = passEntry{}
	}
}

// use counts a request of a pass. If enforce is set, it reports false for one that is over the allowance.
func (p *passes) use(now int64, id uint64, enforce bool) bool {
	if p.entries == nil {
		p.entries = new([tableSize]passEntry)
	}
	e := &p.entries[slotOf(id)]
	if e.id != id {
		*e = passEntry{id: id, seen: now}
	}
	e.load *= float32(math.Exp(-float64(now-e.seen) / float64(allowanceSpan)))
	e.seen = now
	if enforce && e.load >= leastAllowance {
		allowance := float32(leastAllowance + typicalVisits*p.typicalPeak(now))
		e.load = min(e.load, allowance+1) // what it asked for off-peak is no debt
		if e.load >= allowance {
			return false
		}
	}
	e.load++
	e.peak = max(e.peak, e.load)
	return true
}

// typicalPeak is a median, which the pass of a crowd cannot raise.
func (p *passes) typicalPeak(now int64) float64 {
	if now-p.judged < int64(time.Second) {
		return p.typical
	}
	const enough, fewest = 200, 3
	peaks := make([]float32, 0, enough)
	for i := 0; i < tableSize && len(peaks) < enough; i++ {
		if e := &p.entries[i]; e.id != 0 && now-e.seen < int64(oldest*time.Second) {
			peaks = append(peaks, e.peak)
		}
	}
	slices.Sort(peaks)
	p.judged = now
	p.typical = 0
	if len(peaks) >= fewest {
		p.typical = float64(peaks[(len(peaks)-1)/2])
	}
	return p.typical
}
