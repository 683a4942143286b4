package drive_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func admit(t *testing.T, policy fusebox.Policy) (*fusebox.Box, fusebox.Permit) {
	t.Helper()
	box := webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"g": policy}})
	permit, err := box.Guard("g").Idempotent().Acquire(t.Context())
	webtest.Must(t, err)
	return box, permit
}

func TestTheVerdictDecidesWhatBecomesOfThePermit(t *testing.T) {
	for _, c := range []struct {
		verdict  drive.Verdict
		attempts int
		held     int64
		want     fusebox.Outcomes
	}{
		{drive.Keep(), 1, 1, fusebox.Outcomes{}},
		{drive.End(nil), 1, 0, fusebox.Outcomes{Success: 1}},
		{drive.End(io.EOF), 1, 0, fusebox.Outcomes{Failure: 1}},
		{drive.Retry(io.EOF), 3, 0, fusebox.Outcomes{Failure: 1}},
	} {
		synctest.Test(t, func(t *testing.T) {
			box, permit := admit(t, fusebox.Policy{Retry: &fusebox.Retry{Attempts: 3}})
			attempts := 0
			drive.Attempts(permit, func(permit fusebox.Permit) (fusebox.Permit, int) {
				attempts++
				return permit, attempts
			}, func(fusebox.Permit, int) drive.Verdict { return c.verdict })
			got := box.Status().Guards[0]
			if attempts != c.attempts || got.InFlight != c.held || got.Outcomes != c.want {
				t.Errorf("%+v: %d attempts, %d held, %+v", c.verdict, attempts, got.InFlight, got.Outcomes)
			}
		})
	}
}

func TestAPanicEndsThePermitOfTheHedgeThatWon(t *testing.T) {
	box, permit := admit(t, fusebox.Policy{Hedge: &fusebox.Hedge{After: time.Second}})
	defer func() {
		if got := recover(); got != "boom" {
			t.Errorf("recovered %v", got)
		}
		webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Failure: 1})
	}()
	drive.Attempts(permit, func(first fusebox.Permit) (fusebox.Permit, bool) {
		defer first.Done(fusebox.Neutral(context.Canceled))
		return first.Hedge()
	}, func(fusebox.Permit, bool) drive.Verdict { panic("boom") })
}

func TestATimeoutKeepsOnlyAnErrorThatAddsSomething(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, permit := admit(t, fusebox.Policy{Timeout: time.Second})
		defer permit.Done(nil)
		ctx := permit.Context()
		if err := drive.OrTimeout(ctx, io.EOF); errors.Is(err, fusebox.ErrTimeout) {
			t.Errorf("before the timeout: %v", err)
		}
		<-ctx.Done()
		webtest.Must(t, drive.OrTimeout(ctx, nil))
		for said, want := range map[error]string{
			io.EOF:                   "timed out: EOF",
			context.DeadlineExceeded: "timed out",
			fmt.Errorf("query: %w", context.Canceled):   "timed out",
			&fusebox.Rejection{Reason: fusebox.ErrFull}: "timed out",
		} {
			err := &url.Error{Err: drive.OrTimeout(ctx, said)}
			if err.Err.Error() != want || !errors.Is(err, fusebox.ErrTimeout) || !err.Timeout() {
				t.Errorf("%v became %v", said, err.Err)
			}
		}
	})
}
