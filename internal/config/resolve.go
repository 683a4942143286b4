package config

import (
	"log/slog"
	"maps"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/schedule"
	"github.com/fusebox/fusebox/internal/engine/switches"
)

// Resolve returns the rules as a Box has them: with every default, and fingerprints for secret keys.
func Resolve(r fusebox.Rules) (fusebox.Rules, error) {
	// A Box would need the waiting rooms' pages and secrets, which may be on another machine.
	portable := r
	portable.Guards = maps.Clone(r.Guards)
	for name, p := range r.Guards {
		if p.WaitingRoom != nil {
			p.WaitingRoom = &fusebox.WaitingRoom{Idle: p.WaitingRoom.Idle}
			portable.Guards[name] = p
		}
	}
	box, err := fusebox.New(portable, &fusebox.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return fusebox.Rules{}, err
	}
	resolved := box.Rules()
	for name, p := range resolved.Guards {
		if p.WaitingRoom != nil {
			p.WaitingRoom.Page = r.Guards[name].WaitingRoom.Page
			p.WaitingRoom.SecretEnv = r.Guards[name].WaitingRoom.SecretEnv
		}
	}
	return resolved, box.Close()
}

// Timetable tells where the switches of valid rules stand at any time, by their plans alone.
func Timetable(r fusebox.Rules) switches.Timetable {
	all := switches.Timetable{}
	for name, p := range r.Switches {
		all[name] = &switches.Plan{Off: p.State == fusebox.Off, Follows: p.Follows}
		all[name].Schedule, _ = schedule.Parse(schedule.Spans(p.OffDuring), nil)
	}
	return all
}
