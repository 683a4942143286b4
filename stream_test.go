package fusebox_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func streamGuard(t *testing.T, policy fusebox.Policy) (*fusebox.Box, func() fusebox.Permit) {
	box := webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"g": policy}})
	return box, func() fusebox.Permit {
		t.Helper()
		permit, err := box.Guard("g").Acquire(t.Context())
		webtest.Must(t, err)
		permit.Streaming()
		return permit
	}
}

func TestALongStreamIsNotASlowCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box, open := streamGuard(t, fusebox.Policy{
			Timeout: time.Second, Bulkhead: &fusebox.Bulkhead{Max: fusebox.Auto},
			Breaker: &fusebox.Breaker{Consecutive: 1, SlowAfter: 500 * time.Millisecond, MinCalls: 1},
		})
		for range 3 {
			permit := open()
			time.Sleep(time.Hour)
			webtest.Must(t, permit.Context().Err())
			if inUse := webtest.Status(box, "g").Bulkhead.InUse; inUse != 0 {
				t.Errorf("it holds %d slots of an automatic limit", inUse)
			}
			permit.Done(nil)
		}
		webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Success: 3})
	})
}

func TestStreamIdleCountsOnlyTheSilenceOfTheDependency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box, open := streamGuard(t, fusebox.Policy{Timeout: time.Hour, StreamIdle: 10 * time.Second})
		permit := open()
		done := permit.Context().Done()
		time.Sleep(9 * time.Second)
		permit.Pause()
		time.Sleep(time.Minute)
		permit.Streaming()
		time.Sleep(time.Minute)
		permit.Resume()
		resumed := time.Now()
		<-done
		if cause := context.Cause(permit.Context()); time.Since(resumed) != 10*time.Second || !errors.Is(cause, fusebox.ErrTimeout) {
			t.Errorf("it ended after %v with %v", time.Since(resumed), cause)
		}
		permit.Done(permit.Context().Err())
		webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Timeout: 1})
	})
}

func TestAnEndlessStreamPassesATrial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box, open := streamGuard(t, fusebox.Policy{Timeout: time.Second, Breaker: &fusebox.Breaker{Consecutive: 1}})
		open().Done(io.ErrUnexpectedEOF)
		time.Sleep(time.Minute)
		trial := open()
		time.Sleep(6 * time.Second)
		trial.Streaming()
		for _, permit := range []fusebox.Permit{open(), open(), open(), trial} {
			permit.Done(nil)
		}
		webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Success: 4, Failure: 1})
	})
}
