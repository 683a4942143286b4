package moving

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestTheManualsBreakerActsAsGobreakersDefault(t *testing.T) {
	eachSeed(t, func(t *testing.T, seed uint64, draw *rand.Rand) {
		policy := fusebox.Policy{Breaker: &fusebox.Breaker{Consecutive: 6, OpenFor: time.Minute}}
		guard, err := fusebox.NewGuard("bank", policy, quiet())
		webtest.Must(t, err)
		theirs := gobreaker.NewCircuitBreaker[int](gobreaker.Settings{})
		for step := range 200 {
			time.Sleep(time.Duration(draw.Int64N(int64(10 * time.Second))))
			if got, want := guard.State(), theirs.State(); string(got) != want.String() {
				t.Fatalf("seed %d, step %d: it is %s, want %s", seed, step, got, want)
			}
			var outcome error
			if draw.IntN(4) > 0 {
				outcome = errors.New("down")
			}
			got := guard.Do(t.Context(), func(context.Context) error { return outcome })
			_, want := theirs.Execute(func() (int, error) { return 0, outcome })
			if errors.Is(got, fusebox.ErrOpen) != errors.Is(want, gobreaker.ErrOpenState) {
				t.Fatalf("seed %d, step %d: got %v, want %v", seed, step, got, want)
			}
		}
	})
}
