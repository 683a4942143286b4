package hedge

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/engine/stats"
)

// ErrLost is matched by the error that ends the loser of a [Race]. A guard counts it neither way.
var ErrLost = errors.New("the call's other attempt finished first")

// A lostError keeps the loser's own error, which may tell the guard that its function is still running.
type lostError struct{ own error }

func (lostError) Error() string        { return ErrLost.Error() }
func (lostError) Is(target error) bool { return target == ErrLost }
func (e lostError) As(target any) bool { return errors.As(e.own, target) }

// A Permit is what a [Race] needs of a fusebox.Permit, which this package cannot import.
type Permit[P any] interface {
	Context() context.Context
	Hedge() (P, bool)
	Done(err error)
}

// A Finish is an attempt of a [Race] that has returned.
type Finish[P, T any] struct {
	Permit P
	Result T
	// Cancel ends the context that the attempt ran with.
	Cancel context.CancelFunc
}

// A Race runs an attempt and, if that is slow, a hedge beside it. The winner is the first with a final result,
// or else the last to return. The race cancels the other and ends its permit. A Race is used once.
//
// A panic in either attempt ends both permits, and goes on in the caller unless that has returned.
type Race[P Permit[P], T any] struct {
	// Try makes an attempt with ctx, a child of the permit's context, and reports whether its result is final.
	Try func(ctx context.Context, permit P) (result T, final bool)
	// Discard releases a result that is not returned, and gives its outcome for the guard.
	Discard func(P, T) error
	// Log is told of panics on the race's own goroutines. The default is [slog.Default].
	Log *slog.Logger

	hedge    sync.WaitGroup
	decision chan struct{} // wakes RunDetached

	mu       sync.Mutex
	cancels  [2]context.CancelFunc // by lane
	running  int
	decided  bool
	winner   Finish[P, T] // until the caller takes it
	aborted  bool         // an attempt panicked, or ended its goroutine
	panicked any
}

// The lanes of a race.
const (
	firstLane = iota
	hedgeLane
)

// Run returns the winner, whose permit the caller must end and whose context it must cancel. The first attempt runs
// on the caller's goroutine, and both have returned when Run does, so they may use what the caller will reuse.
func (r *Race[P, T]) Run(first P, hedgeAfter time.Duration) Finish[P, T] {
	ctx, _ := r.enter(firstLane, first)
	defer r.hedgeLater(first, hedgeAfter).Stop()
	defer r.dropWinner()
	r.attempt(ctx, firstLane, first)
	r.hedge.Wait()
	return r.takeWinner()
}

// RunDetached is [Race.Run] for attempts that may ignore their context. Each has a
// goroutine of its own, and the winner is returned without waiting for the loser.
func (r *Race[P, T]) RunDetached(first P, hedgeAfter time.Duration) Finish[P, T] {
	r.decision = make(chan struct{}, len(r.cancels))
	ctx, _ := r.enter(firstLane, first)
	defer r.hedgeLater(first, hedgeAfter).Stop()
	defer r.dropWinner()
	go r.attemptAside(ctx, firstLane, first)
	<-r.decision
	return r.takeWinner()
}

func (r *Race[P, T]) hedgeLater(first P, after time.Duration) *time.Timer {
	return time.AfterFunc(after, func() {
		// Admitting a hedge runs the Box's hooks, perhaps when there is no caller left for a panic to go to.
		defer func() { r.logPanic(recover()) }()
		permit, admitted := first.Hedge()
		if !admitted {
			return
		}
		ctx, inTime := r.enter(hedgeLane, permit)
		if !inTime {
			permit.Done(ErrLost)
			return
		}
		defer r.hedge.Done()
		r.attemptAside(ctx, hedgeLane, permit)
	})
}

// enter adds an attempt and returns its context, unless the race has been decided.
func (r *Race[P, T]) enter(lane int, permit P) (context.Context, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.decided {
		return nil, false
	}
	r.running++
	if lane == hedgeLane {
		r.hedge.Add(1)
	}
	ctx, cancel := context.WithCancel(permit.Context())
	r.cancels[lane] = cancel
	return ctx, true
}

// attemptAside is attempt on a goroutine of the race's own, from which a panic must be carried to the caller.
func (r *Race[P, T]) attemptAside(ctx context.Context, lane int, permit P) {
	var won, returned bool
	defer func() {
		if !returned {
			r.keepPanic(recover())
		}
		if r.decision != nil && (won || !returned) {
			r.decision <- struct{}{}
		}
	}()
	won = r.attempt(ctx, lane, permit)
	returned = true
}

// attempt runs Try, and reports whether it won. If not, it ends the permit.
func (r *Race[P, T]) attempt(ctx context.Context, lane int, permit P) (won bool) {
	returned := false
	defer func() {
		if !returned {
			r.abort()
			permit.Done(stats.ErrPanicked)
		}
	}()
	result, final := r.Try(ctx, permit)
	finish := Finish[P, T]{permit, result, r.cancels[lane]}
	won, lost := r.judge(lane, finish, final)
	if !won {
		r.discard(finish, lost)
	}
	returned = true
	return won
}

// judge takes an attempt that has returned. It has neither won nor lost if it failed while the other is running.
func (r *Race[P, T]) judge(lane int, finish Finish[P, T], final bool) (won, lost bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running--
	if r.decided {
		return false, true
	}
	if !final && r.running > 0 {
		return false, false
	}
	r.decided = true
	r.winner = finish
	if cancelOther := r.cancels[1-lane]; cancelOther != nil {
		cancelOther()
	}
	return true, false
}

func (r *Race[P, T]) discard(finish Finish[P, T], lost bool) {
	outcome := r.Discard(finish.Permit, finish.Result)
	finish.Cancel()
	if lost {
		outcome = lostError{outcome}
	}
	finish.Permit.Done(outcome)
}

// abort cancels the attempts. One that is still running will find that it has lost.
func (r *Race[P, T]) abort() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.decided = true
	for _, cancel := range r.cancels {
		if cancel != nil {
			cancel()
		}
	}
}

// keepPanic keeps for the caller what an attempt panicked with, or nil if that ended its goroutine.
func (r *Race[P, T]) keepPanic(value any) {
	r.logPanic(value) // the caller's stack will not show where
	r.mu.Lock()
	defer r.mu.Unlock()
	r.aborted = true
	if value != nil {
		r.panicked = value
	}
}

func (r *Race[P, T]) logPanic(value any) {
	if value != nil {
		log := cmp.Or(r.Log, slog.Default())
		log.Error("fusebox: a hedged call panicked", "panic", value, "stack", string(debug.Stack()))
	}
}

// takeWinner hands the winner to the caller, unless an attempt's panic or exit must go on there.
func (r *Race[P, T]) takeWinner() Finish[P, T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.panicked != nil {
		panic(r.panicked)
	}
	if r.aborted {
		runtime.Goexit()
	}
	winner := r.winner
	r.winner = Finish[P, T]{}
	return winner
}

// dropWinner ends a winner that the caller did not take, because the other attempt panicked.
func (r *Race[P, T]) dropWinner() {
	r.mu.Lock()
	winner := r.winner
	r.mu.Unlock()
	if winner.Cancel != nil {
		r.discard(winner, true)
	}
}
