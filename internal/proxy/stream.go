package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httpsend"
	"github.com/fusebox/fusebox/internal/httpwatch"
)

// maxHeld bounds what is read of a stream while its header is held.
const maxHeld = 64 << 10

var errSilent error = &stats.KnownError{
	Outcome: stats.TimedOut,
	Err:     fmt.Errorf("%w: the stream had no first event within stream_idle", fusebox.ErrTimeout),
}

// A silenceTimer ends an attempt whose stream is silent before the client has been sent anything.
// The guards' own clocks cannot do that: the route's would end the whole request, and leave no time for a backup.
// The methods of a nil silenceTimer do nothing.
type silenceTimer struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	idle   time.Duration

	mu    sync.Mutex
	timer *time.Timer // nil while stopped
}

// withSilenceTimer returns the context for an attempt, and a timer that is not yet running. An idle of zero needs none.
// The context is released with ctx, which under stream_idle is a permit's.
func withSilenceTimer(ctx context.Context, idle time.Duration) (context.Context, *silenceTimer) {
	if idle == 0 {
		return ctx, nil
	}
	s := &silenceTimer{idle: idle}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	return s.ctx, s
}

// start starts the timer afresh. It counts from the end of upload, if any, for which the upstream may be waiting.
func (s *silenceTimer) start(upload *httpguard.Upload) {
	if s == nil {
		return
	}
	s.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	var timer *time.Timer
	timer = time.AfterFunc(s.idle, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch at, ended := upload.Ended(); {
		case s.timer != timer: // it was stopped as it fired
		case !ended:
			timer.Reset(s.idle)
		case time.Since(at) < s.idle:
			timer.Reset(s.idle - time.Since(at))
		default:
			s.cancel(errSilent)
		}
	})
	s.timer = timer
}

func (s *silenceTimer) stop() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

func (s *silenceTimer) expired() bool { return s != nil && errors.Is(context.Cause(s.ctx), errSilent) }

// An errorStream is a failed attempt whose stream held only an error. The client gets it if there is nothing better.
type errorStream struct{ res *http.Response }

func (errorStream) Error() string { return httpwatch.ErrOnlyError.Error() }

// awaitFirstEvent reads a stream up to its first event, so that one which fails before then can still be replaced.
// A stream that only sends heartbeats is let through once stream_idle has passed. After an error the body is closed.
func (x *exchange) awaitFirstEvent(res *http.Response, permits httpsend.Permits, silence *silenceTimer) error {
	events := httpwatch.NewEventScanner(res.StatusCode, res.Header)
	if events == nil || x.r.Method == http.MethodHead {
		return nil
	}
	permits.Pause()
	defer permits.Resume()
	defer silence.stop()
	body := res.Body
	var held []byte
	buf := make([]byte, 4<<10)
	for began := time.Now(); !events.HasContent() && len(held) < maxHeld && time.Since(began) < silence.idle; {
		silence.start(nil)
		n, err := body.Read(buf)
		events.Scan(buf[:n])
		held = append(held, buf[:n]...)
		if err == nil {
			continue
		}
		_ = body.Close() // nothing more can be read
		if !errors.Is(err, io.EOF) {
			return err
		}
		buffered := new(httpsend.BufferedBody)
		buffered.Reset(held)
		res.Body = buffered
		return x.judgeWholeStream(res, events.End())
	}
	res.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(held), body), body}
	return nil
}

// judgeWholeStream returns the error of an attempt whose stream ended while its header was held.
func (x *exchange) judgeWholeStream(res *http.Response, failure error) error {
	switch {
	case httpwatch.IsFeed(x.r.Method):
		return nil
	case errors.Is(failure, httpwatch.ErrOnlyError):
		return errorStream{res}
	}
	return failure
}

// answerScanner returns a scanner for a stream that must arrive whole, or nil.
// A route need have no guard, so the count of requests cannot take a guard's word for how the stream ended.
func (x *exchange) answerScanner(res *http.Response) *httpwatch.EventScanner {
	if httpwatch.IsFeed(x.r.Method) {
		return nil
	}
	return httpwatch.NewEventScanner(res.StatusCode, res.Header)
}

// noteBreak counts a body that broke off against its request, unless the client left or it is a feed that just ended.
func (x *exchange) noteBreak(res *http.Response, err error) {
	feed := httpwatch.IsFeed(x.r.Method) && httpguard.IsStream(res.StatusCode, res.Header)
	if x.r.Context().Err() == nil && (!feed || errors.Is(err, fusebox.ErrTimeout)) {
		x.bodyErr = err
	}
}
