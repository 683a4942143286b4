package clock

import (
	"testing"
	"time"
)

func TestAnInstantKeepsItsWallTimeUntilTheClockIsStepped(t *testing.T) {
	start := time.Date(2027, 11, 11, 3, 0, 0, 0, time.UTC)
	instant := start.Add(time.Millisecond / 2).UnixNano() // where the least jitter would tip the rounding
	now := start.Add(time.Minute)
	for _, step := range []time.Duration{0, time.Hour, -time.Hour} {
		for _, jitter := range []time.Duration{0, -time.Nanosecond, 50 * time.Microsecond, -50 * time.Microsecond} {
			m := Moment{Now: now.UnixNano(), Wall: now.Add(step + jitter)}
			if got, want := m.ToWall(instant), start.Add(time.Millisecond+step); !got.Equal(want) {
				t.Errorf("with a step of %s and a jitter of %s: got %s, want %s", step, jitter, got, want)
			}
		}
	}
}
