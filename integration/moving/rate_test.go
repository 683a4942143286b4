package moving

import (
	"log/slog"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func quiet() *fusebox.Options { return &fusebox.Options{Logger: slog.New(slog.DiscardHandler)} }

func eachSeed(t *testing.T, test func(t *testing.T, seed uint64, draw *rand.Rand)) {
	t.Helper()
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) { test(t, seed, rand.New(rand.NewPCG(seed, 1))) })
	}
}

func drawRate(draw *rand.Rand) (fusebox.Rate, rate.Limit) {
	r := fusebox.Rate{N: 1 + draw.Int64N(50), Per: time.Duration(1+draw.IntN(3)) * time.Second}
	return r, rate.Limit(float64(r.N) / r.Per.Seconds())
}

func TestReserveCancelAndSetRateGiveTheTurnsOfXTimeRate(t *testing.T) {
	const rounding = time.Microsecond // theirs is in floating point
	eachSeed(t, func(t *testing.T, seed uint64, draw *rand.Rand) {
		burst := 1 + draw.IntN(10)
		ourRate, theirRate := drawRate(draw)
		ours, err := fusebox.NewLimiter(fusebox.Limit{Rate: ourRate, Burst: int64(burst)}, quiet())
		webtest.Must(t, err)
		theirs := rate.NewLimiter(theirRate, burst)
		for step := range 200 {
			time.Sleep(1 + time.Duration(draw.Int64N(int64(200*time.Millisecond))))
			switch draw.IntN(5) {
			case 0:
				for range 1 + draw.IntN(2)*draw.IntN(12) { // at times many, with no call between them
					ourRate, theirRate = drawRate(draw)
					webtest.Must(t, ours.SetRate(ourRate))
					theirs.SetLimit(theirRate)
					time.Sleep(time.Duration(draw.Int64N(int64(20 * time.Millisecond))))
				}
			case 1:
				if got, want := ours.Allow(""), theirs.Allow(); got != want {
					t.Fatalf("seed %d, step %d: Allow is %t", seed, step, got)
				}
			default:
				cost := 1 + draw.IntN(burst+1)
				got, want := ours.Reserve("", cost), theirs.ReserveN(time.Now(), cost)
				if got.OK() != want.OK() || (got.Delay()-want.Delay()).Abs() > rounding {
					t.Fatalf("seed %d, step %d: got %t, %v; want %t, %v",
						seed, step, got.OK(), got.Delay(), want.OK(), want.Delay())
				}
				if draw.IntN(2) == 0 {
					time.Sleep(1 + time.Duration(draw.Int64N(int64(50*time.Millisecond))))
					got.Cancel()
					want.Cancel()
				}
			}
		}
	})
}

// This is where the two differ: x/time/rate gives back a part of such a reservation at once.
func TestCancellingInTheMiddleOfTheQueueNeverExceedsTheLimit(t *testing.T) {
	type turn struct {
		*fusebox.Reservation
		at   time.Time
		cost int
	}
	eachSeed(t, func(t *testing.T, seed uint64, draw *rand.Rand) {
		const burst = 5
		ourRate, perSecond := drawRate(draw)
		ours, err := fusebox.NewLimiter(fusebox.Limit{Rate: ourRate, Burst: burst}, quiet())
		webtest.Must(t, err)
		var turns []turn
		for range 60 {
			time.Sleep(time.Duration(draw.Int64N(int64(50 * time.Millisecond))))
			cost := 1 + draw.IntN(burst)
			r := ours.Reserve("", cost)
			turns = append(turns, turn{r, time.Now().Add(r.Delay()), cost})
			if given := &turns[draw.IntN(len(turns))]; given.Delay() > 0 {
				given.Cancel()
				given.cost = 0
			}
		}
		for _, first := range turns {
			for _, last := range turns {
				spent := 0
				for _, each := range turns {
					if !each.at.Before(first.at) && !each.at.After(last.at) {
						spent += each.cost
					}
				}
				span := max(last.at.Sub(first.at), 0)
				if float64(spent) > burst+span.Seconds()*float64(perSecond)+1e-6 {
					t.Fatalf("seed %d: %d permits in %v at %v", seed, spent, span, ourRate)
				}
			}
		}
	})
}
