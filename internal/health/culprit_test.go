package health_test

import (
	"context"
	"errors"
	"testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/health"
)

func TestACulpritIsNamedAtAGuardOrAtItsReplicas(t *testing.T) {
	for _, replicas := range [][]string{nil, {"a"}} {
		story(t, "{guards: {g: {breaker: {consecutive: 1}}}}", func(r rig) {
			acquire := r.Guard("g").AcquireFrom
			if replicas != nil {
				pool := r.NewPool("p", r.Guard("g"))
				pool.SetReplicas(replicas)
				acquire = pool.AcquireFrom
			}
			call := func(path string, outcome error) {
				permit, _ := acquire(context.Background(), fusebox.Source{Method: "GET", Path: path})
				permit.Done(outcome)
			}
			call("/broken", errors.New("HTTP 500"))
			call("/", nil)
			const want = `"GET /broken" at "g": open; 1 in a row failed (threshold 1), ` +
				"mostly these, while others succeeded; error: HTTP 500"
			if got := health.Judge(r.Status()); len(got) != 1 || got[0].String() != want || got[0].Level != health.Warn {
				t.Errorf("got %v", got)
			}
		})
	}
}

func TestAChargeOnThatCannotMatchIsTrouble(t *testing.T) {
	story(t, "{limits: {l: {rate: 5/min, charge_on: [401]}}, guards: {g: {limits: [l]}}}", func(r rig) {
		r.call(r.Guard("g"), 1, nil)
		r.want("1 charges all", "charge_on: [failure]")
	})
}
