// Package clock tells the engine's time: nanoseconds since the Unix epoch.
package clock

import (
	"context"
	"math"
	"time"
)

// Never is a time that does not come.
const Never = math.MaxInt64

// A Clock is set from the wall clock once and is monotonic from then on, so a step of the
// wall clock moves no window or wait. Only schedules and overrides use the wall clock itself.
type Clock struct {
	base  time.Time
	epoch int64
}

// New returns a clock that is set to the present.
func New() Clock {
	base := time.Now()
	return Clock{base, base.UnixNano()}
}

// Now costs half as much as [time.Now].
func (c *Clock) Now() int64 { return c.epoch + int64(time.Since(c.base)) }

// Time returns t as a [time.Time] with a monotonic reading.
func (c *Clock) Time(t int64) time.Time { return c.base.Add(time.Duration(t - c.epoch)) }

// Wall returns the wall clock's time, without a monotonic reading.
func Wall() time.Time { return time.Now().Round(0) }

// A Moment is one reading of both clocks, to convert between them.
type Moment struct {
	Now  int64
	Wall time.Time
}

// Moment reads both clocks.
func (c *Clock) Moment() Moment { return Moment{c.Now(), Wall()} }

// ToWall converts t to the wall clock, to the millisecond. Every Moment gives the same result until the wall
// clock is stepped, so that a status does not seem to change each time that it is read.
func (m Moment) ToWall(t int64) time.Time {
	// The two clocks cannot be read at quite the same instant. Rounding takes that jitter out of their difference.
	stepped := time.Duration(m.Wall.UnixNano() - m.Now).Round(time.Millisecond)
	return time.Unix(0, t).Add(stepped).Round(time.Millisecond).In(m.Wall.Location())
}

// FromWall converts a time on the wall clock. The zero Time becomes [Never].
func (m Moment) FromWall(wall time.Time) int64 {
	if left := int64(wall.Sub(m.Wall)); !wall.IsZero() && left < Never-m.Now {
		return m.Now + left
	}
	return Never
}

// Sleep returns after d, or with ctx's error if that ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
