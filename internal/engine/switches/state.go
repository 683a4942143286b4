package switches

import (
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/units"
)

// LoadEvery is how often a switch that follows load must be updated.
const LoadEvery = 250 * time.Millisecond

// A State is where a running switch stands. Only IsOff and BackAt are safe for concurrent use.
type State struct {
	off    atomic.Bool
	backAt atomic.Int64

	Position
	Forecast  Forecast
	trouble   Position // the latest sign of load
	troubleAt int64
}

// IsOff reports whether the feature is given up.
func (s *State) IsOff() bool { return s.off.Load() }

// BackAt returns when a switch that is off is planned to be on again, or [clock.Never].
func (s *State) BackAt() int64 { return s.backAt.Load() }

// Move puts the switch at p, and has it flip next as the forecast says. If it flips
// now, it has stood there since p.Since, or else since this moment.
func (s *State) Move(p Position, ahead Forecast, m clock.Moment) {
	if p.Off == s.Off && !s.Since.IsZero() {
		p.Since = s.Since
	} else if p.Since.IsZero() {
		p.Since = m.Wall
	}
	p.Until = ahead.NextFlip(m.Wall)
	s.Position, s.Forecast = p, ahead
	s.Gate(p, m)
}

// Gate changes only what calls see, which is IsOff and BackAt, until the next Move.
func (s *State) Gate(p Position, m clock.Moment) {
	s.backAt.Store(m.FromWall(p.Until))
	s.off.Store(p.Off)
}

// ByLoad is off from the first sign of trouble until there has been none for restoreAfter.
// A sign that is not off has a Cause if the trouble may last unseen, which says why that is not known.
func (s *State) ByLoad(sign Position, restoreAfter time.Duration, m clock.Moment) Position {
	if sign.Off {
		s.trouble, s.troubleAt = sign, m.Now
		return sign
	}
	// The trouble may have lasted for up to LoadEvery after it was last seen.
	p, back := s.trouble, s.troubleAt+int64(LoadEvery+restoreAfter)
	switch {
	case !p.Off:
	case m.Now < back && sign.Cause != "":
		p.Cause += "; " + sign.Cause + ", but calls may try it again after " + units.FormatDuration(restoreAfter)
		p.Until = m.ToWall(back)
	case m.Now < back:
		p.Cause += "; that has cleared, and must stay clear for " + units.FormatDuration(restoreAfter)
		p.Until = m.ToWall(back)
	case sign.Cause != "":
		s.trouble = Position{}
		p = Position{Cause: "on again so that calls can try: " + sign.Cause}
	default:
		s.trouble = Position{}
		p = Position{Cause: "clear for " + units.FormatDuration(restoreAfter) + " after " + p.Cause}
	}
	return p
}
