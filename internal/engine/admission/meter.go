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
		admitted, _ := l.totals()
		l.admittedAtWake.Store(admitted)
		l.OnWake()
	}
}

// Admitted returns all the calls that the limit has admitted, and those since a rejection last woke its meter.
// It brings the meter up to date, so call it before taking a sample.
func (s *State) Admitted() (all, sinceWake int64) {
	s.tellRepeats()
	all, _ = s.totals()
	return all, all - s.admittedAtWake.Load()
}
