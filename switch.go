package fusebox

import (
	"github.com/fusebox/fusebox/internal/engine/clock"
)

// A Switch says whether a feature is available. It is a small value that is
// safe to copy and share, and it follows reloads. The zero Switch is on.
type Switch struct{ handle handle[compiledSwitch] }

// On reports whether the feature is available.
func (s Switch) On() bool {
	r := s.handle.rule()
	if r == nil {
		return true
	}
	// Reading the clock is most of the cost, so it is skipped while no override or schedule can fall due.
	if s.handle.box.due.Load() != clock.Never {
		s.handle.box.now()
	}
	return !r.IsOff()
}

// Choose returns normal while the switch is on, and degraded while it is off.
// They may be any two values, such as functions, handlers or page sizes.
func Choose[T any](s Switch, normal, degraded T) T {
	if s.On() {
		return normal
	}
	return degraded
}
