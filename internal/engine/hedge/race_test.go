package hedge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox/internal/engine/stats"
)

// A runner is a permit, together with what its attempt does and what became of it.
type runner struct {
	name  string
	takes time.Duration
	deaf  bool   // it ignores its context
	fails bool   // its result is not final
	then  func() // runs in place of returning

	hedge     *runner // nil if none is admitted
	admitting time.Duration

	discarded bool
	ended     string
}

var errFailed = errors.New("failed")

func (*runner) Context() context.Context { return context.Background() }

func (r *runner) Hedge() (*runner, bool) {
	time.Sleep(r.admitting)
	return r.hedge, r.hedge != nil
}

func (r *runner) Done(err error) {
	switch {
	case errors.Is(err, ErrLost):
		r.ended += "lost"
	case errors.Is(err, stats.ErrPanicked):
		r.ended += "panicked"
	default:
		r.ended += fmt.Sprint(err)
	}
}

func (r *runner) try(ctx context.Context) (string, bool) {
	cancelled := ctx.Done()
	if r.deaf {
		cancelled = nil
	}
	select {
	case <-time.After(r.takes):
	case <-cancelled:
		return r.name, false
	}
	if r.then != nil {
		r.then()
	}
	return r.name, !r.fails
}

// race hedges first after a second. It returns who won or what ended the caller, and when.
func race(first *runner, detached bool) (got string) {
	r := Race[*runner, string]{
		Log: slog.New(slog.DiscardHandler),
		Try: func(ctx context.Context, permit *runner) (string, bool) { return permit.try(ctx) },
		Discard: func(permit *runner, _ string) error {
			permit.discarded = true
			return errFailed
		},
	}
	run := r.Run
	if detached {
		run = r.RunDetached
	}
	start, ended := time.Now(), make(chan struct{})
	go func() {
		defer close(ended)
		got = "exit"
		defer func() {
			if value := recover(); value != nil {
				got = fmt.Sprint(value)
			}
			got += " at " + time.Since(start).String()
		}()
		winner := run(first, time.Second)
		winner.Cancel()
		got = winner.Result
	}()
	<-ended
	time.Sleep(time.Hour)
	synctest.Wait()
	return got
}

func TestARaceHasOneWinnerAndEndsTheOtherPermitOnce(t *testing.T) {
	const s = time.Second
	boom := func() { panic("boom") }
	for name, c := range map[string]struct {
		first, hedge runner
		refused      bool
		want         string // the winner, then how the race ended the first permit and the hedge's
		wantDetached string // if that differs
	}{
		"quick":          {first: runner{takes: s / 2}, want: "first at 500ms//"},
		"no hedge":       {first: runner{takes: 3 * s}, refused: true, want: "first at 3s//"},
		"the first wins": {first: runner{takes: 2 * s}, hedge: runner{takes: 9 * s}, want: "first at 2s//lost"},
		"the hedge wins": {first: runner{takes: 9 * s}, hedge: runner{takes: s}, want: "hedge at 2s/lost/"},
		"the first fails": {
			first: runner{takes: 2 * s, fails: true}, hedge: runner{takes: 2 * s}, want: "hedge at 3s/failed/",
		},
		"both fail": {
			first: runner{takes: 3 * s, fails: true}, hedge: runner{takes: s, fails: true}, want: "first at 3s//failed",
		},
		"the hedge is admitted too late": {first: runner{takes: 2 * s, admitting: 2 * s}, want: "first at 2s//lost"},
		"the loser is deaf": {
			first: runner{takes: 9 * s, deaf: true}, hedge: runner{takes: s},
			want: "hedge at 9s/lost/", wantDetached: "hedge at 2s/lost/",
		},
		"the first panics": {
			first: runner{takes: 2 * s, then: boom}, hedge: runner{takes: 9 * s}, want: "boom at 2s/panicked/lost",
		},
		"the hedge panics": {
			first: runner{takes: 9 * s}, hedge: runner{takes: s, then: boom}, want: "boom at 2s/lost/panicked",
		},
		"the hedge exits": {
			first: runner{takes: 9 * s}, hedge: runner{takes: s, then: runtime.Goexit},
			want: "exit at 2s/lost/panicked",
		},
		"the loser panics": {
			first: runner{takes: 9 * s, deaf: true, then: boom}, hedge: runner{takes: s},
			want: "boom at 9s/panicked/lost", wantDetached: "hedge at 2s/panicked/",
		},
	} {
		for _, detached := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/detached=%v", name, detached), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					first, hedge, want := c.first, c.hedge, c.want
					first.name, hedge.name = "first", "hedge"
					if !c.refused {
						first.hedge = &hedge
					}
					if detached && c.wantDetached != "" {
						want = c.wantDetached
					}
					if got := race(&first, detached) + "/" + first.ended + "/" + hedge.ended; got != want {
						t.Errorf("got %q, want %q", got, want)
					}
					if unused := first.ended == "lost" || first.ended == "failed"; first.discarded != unused {
						t.Errorf("the first ended as %q; discarded: %v", first.ended, first.discarded)
					}
				})
			})
		}
	}
}
