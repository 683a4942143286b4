package httpwatch

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/drive"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// ReadOnFor is how long a response is read after its caller has left. A stream tells its cost
// last, so a client could otherwise take nearly all of it, hang up, and pay only the estimate.
const ReadOnFor = 30 * time.Second

// ReadsOn reports whether a response is to be read to its cost even if its caller leaves.
func ReadsOn(status int, h http.Header, sources []string) bool {
	return ReadsBody(sources) && status/100 == 2 && httpguard.FramingOf(h) == httpguard.NotFramed
}

// A Lingering context ends with its caller's until [Lingering.ReadOn], and from then on up to [ReadOnFor] later.
type Lingering struct {
	context.Context
	caller    context.Context
	cancel    context.CancelCauseFunc
	stopWatch func() bool

	costIsFinal atomic.Pointer[func() bool] // nil until ReadOn
	left        atomic.Bool
}

// Linger returns a context that must be released.
func Linger(caller context.Context) *Lingering {
	l := &Lingering{caller: caller}
	l.Context, l.cancel = context.WithCancelCause(context.WithoutCancel(caller))
	l.stopWatch = context.AfterFunc(caller, l.Leave)
	if caller.Err() != nil {
		l.Leave() // at once, so that no work starts for it
	}
	return l
}

// Deadline is the caller's.
func (l *Lingering) Deadline() (time.Time, bool) { return l.caller.Deadline() }

// Err tells of the caller's deadline, if that is what ended the context.
func (l *Lingering) Err() error {
	err := l.Context.Err()
	if err != nil && l.caller.Err() != nil {
		return l.caller.Err()
	}
	return err
}

// ReadOn lets the context outlive its caller, unless that has timed out or the cost is known by then.
func (l *Lingering) ReadOn(costIsFinal func() bool) { l.costIsFinal.Store(&costIsFinal) }

// Leave says that the caller has left, whatever its context says.
func (l *Lingering) Leave() {
	if l.left.Swap(true) {
		return
	}
	costIsFinal := l.costIsFinal.Load()
	if costIsFinal == nil || drive.TimedOut(l.caller) || (*costIsFinal)() {
		l.end()
		return
	}
	timer := time.AfterFunc(ReadOnFor, l.end)
	context.AfterFunc(l.Context, func() { timer.Stop() })
}

// Left reports whether the caller has left.
func (l *Lingering) Left() bool { return l.left.Load() }

func (l *Lingering) end() { l.cancel(context.Cause(l.caller)) }

// Detach keeps the caller from ending the context, which then needs no release.
func (l *Lingering) Detach() { l.stopWatch() }

// Release ends the context.
func (l *Lingering) Release() {
	l.stopWatch()
	l.end()
}
