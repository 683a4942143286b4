package httpwatch

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/httpguard"
)

var errStreamAbandoned = httpguard.ClientFault(errors.New("the stream was abandoned before its first event"))

// A streamWatch judges a stream of events or JSON lines when it ends.
type streamWatch struct {
	permit fusebox.Permit
	events *EventScanner
	feed   bool
}

// IsFeed reports whether a stream in response to this method is a subscription, which may end
// at any time and with nothing sent. A POST's stream is an answer, which must arrive whole.
func IsFeed(method string) bool {
	return method == "" || method == http.MethodGet || method == http.MethodHead
}

// watchStream lifts the timeout of a stream. It returns nil if the stream has been counted already.
func watchStream(permit fusebox.Permit, method string, status int, h http.Header) *streamWatch {
	events := NewEventScanner(status, h)
	if events == nil || IsFeed(method) && permit.StreamIdle() == 0 {
		permit.Established()
		return nil
	}
	permit.Streaming()
	return &streamWatch{permit: permit, events: events, feed: IsFeed(method)}
}

func (s *streamWatch) write(p []byte) {
	s.events.Scan(p)
	if s.feed || s.events.content || s.permit.StreamIdle() > 0 {
		s.permit.Streaming()
	}
}

// end returns the outcome of a stream whose body is complete.
func (s *streamWatch) end() error {
	if err := s.events.End(); err != nil && !s.feed {
		return streamFailure(err)
	}
	return nil
}

// abandon returns the outcome of a stream that broke off with err or, if that is nil, was closed early.
func (s *streamWatch) abandon(err error) error {
	ctx := s.permit.Context()
	brokeOff := err != nil && ctx.Err() == nil
	switch {
	case drive.TimedOut(ctx), errors.Is(err, fusebox.ErrTimeout):
		// In the proxy it may be the other guard's stream_idle that ran out.
		return &stats.KnownError{Outcome: stats.TimedOut, Err: cmp.Or(err, fusebox.ErrTimeout)}
	case s.feed:
		return fusebox.Benign(err)
	case brokeOff:
		return err
	case s.events.content, s.events.badRequest: // the client had its answer
		return fusebox.Benign(err)
	case s.events.sawError:
		return streamFailure(ErrOnlyError)
	}
	return cmp.Or(err, errStreamAbandoned)
}

// streamFailure marks a failure that counts even if the client has left, as an SDK does when it reads an error.
func streamFailure(err error) error { return &stats.KnownError{Outcome: stats.Failed, Err: err} }
