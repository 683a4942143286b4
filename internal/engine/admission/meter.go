package admission

import "github.com/fusebox/fusebox/internal/engine/incident"

// meterRejection tells the limit's meter. A dry run rejects nothing.
func (l *Limit) meterRejection(key string, now int64) {
	if l.DryRun || l.OnWake == nil {
		return
	}
	l.Meter.Bad(incident.Limited, now, now)
	if l.By != "" {
		l.Meter.Blame(l.By, key)
	}
	if l.Meter.Wake() {
		l.OnWake()
	}
}

// Admitted returns all the calls that the limit has admitted, and at most how many of them are recent.
func (s *State) Admitted(now int64) (all, lately int64) {
	all, refused := s.totals()
	if recent := s.recent.Recent(now, all, refused); recent.Refused > 0 {
		return all, recent.Admitted
	}
	return all, all
}
