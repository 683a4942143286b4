package fusebox

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/fusebox/fusebox/internal/engine/clock"
)

var errDrill = errors.New("fusebox: a drill failed this attempt")

// drill does to an admitted attempt what an override of [KindFault] asks for.
// If it returns an error, the attempt ends with that and its function must not run.
func (c *call) drill(ctx context.Context) error {
	switch o := c.rules.fault.Load(); {
	case o == nil || rand.Float64() >= float64(o.Share):
		return nil
	case o.Delay > 0:
		return clock.Sleep(ctx, o.Delay)
	}
	return Unsent(errDrill)
}
