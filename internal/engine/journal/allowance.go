package journal

import "time"

// A Pace is how many entries may be written: Burst at once, and one more after each Every.
type Pace struct {
	Burst int
	Every time.Duration
}

// An Allowance keeps one rule's events from filling the journal. The zero value is whole.
type Allowance struct {
	wholeAt    time.Time
	exceededAt time.Time
}

// Spend reports whether an event may have an entry. If not, first is set unless another was left out lately.
func (a *Allowance) Spend(p Pace, now time.Time) (allowed, first bool) {
	owed := max(a.wholeAt.Sub(now), 0) + p.Every
	if owed <= time.Duration(p.Burst)*p.Every {
		a.wholeAt = now.Add(owed)
		return true, false
	}
	first = now.Sub(a.exceededAt) > p.Every
	a.exceededAt = now
	return false, first
}
