package fusegrpc

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/httpguard"
)

var errStalled = errors.New("the client neither sent nor read a message for too long")

// A serverStream keeps what its client does from counting against the guard.
type serverStream struct {
	grpc.ServerStream

	permit       fusebox.Permit
	ctx          context.Context //nolint:containedctx // grpc.ServerStream hands out its context
	cancel       context.CancelCauseFunc
	longLived    bool
	timesSilence bool // the guard has a stream_idle
	stallTimeout time.Duration

	mu      sync.Mutex // a send and a receive may run at once
	waiting int
	stall   *time.Timer
	ended   bool // the client has said that it will send no more
	broken  bool // the client has gone, or sent something unreadable
}

func newServerStream(inner grpc.ServerStream, permit fusebox.Permit, stallTimeout time.Duration, longLived bool) *serverStream {
	s := &serverStream{ServerStream: inner, permit: permit, stallTimeout: stallTimeout, longLived: longLived}
	s.ctx, s.cancel = context.WithCancelCause(permit.Context())
	s.timesSilence = permit.StreamIdle() > 0
	if s.timesSilence {
		permit.Streaming()
	} else if longLived {
		permit.Pause()
	}
	return s
}

func (s *serverStream) Context() context.Context { return s.ctx }

func (s *serverStream) SendMsg(message any) error {
	err := s.transfer(s.ServerStream.SendMsg, message)
	if err == nil && s.longLived {
		s.permit.Established()
	}
	if status.Code(err) == codes.Unavailable { // the connection is lost, and the context is about to say so
		s.set(&s.broken)
	}
	return err
}

func (s *serverStream) RecvMsg(message any) error {
	err := s.transfer(s.ServerStream.RecvMsg, message)
	if errors.Is(err, io.EOF) {
		s.set(&s.ended)
	} else if err != nil {
		s.set(&s.broken)
	}
	return err
}

// transfer moves one message, unless the timeout or a stall has ended the stream.
func (s *serverStream) transfer(op func(any) error, message any) error {
	if s.longLived && !s.timesSilence {
		return op(message)
	}
	if err := s.ctx.Err(); err != nil {
		return status.Error(status.FromContextError(err).Code(), context.Cause(s.ctx).Error())
	}
	s.permit.Pause()
	defer s.permit.Resume()
	if s.timesSilence {
		defer s.permit.Streaming()
	}
	if !s.longLived {
		s.addWaiting(1)
		defer s.addWaiting(-1)
	}
	return op(message)
}

// addWaiting counts the transfers under way. Any progress restarts the stall timer.
func (s *serverStream) addWaiting(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting += change
	switch {
	case s.waiting == 0:
		s.stall.Stop()
	case s.stall == nil:
		s.stall = time.AfterFunc(s.stallTimeout, s.onStall)
	default:
		s.stall.Reset(s.stallTimeout)
	}
}

// onStall frees the permit of a stalled stream. gRPC offers no way to interrupt
// the transfer itself, so the handler learns of it at the next one.
func (s *serverStream) onStall() {
	s.cancel(errStalled)
	s.permit.Done(httpguard.ClientFault(errStalled))
}

func (s *serverStream) set(flag *bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*flag = true
}

// excludeClientFault ends the permit as neutral if the client caused the handler's error.
func (s *serverStream) excludeClientFault(err error) error {
	s.mu.Lock()
	byClient := s.broken || s.ended && errors.Is(err, io.EOF)
	s.mu.Unlock()
	byClient = byClient || errors.Is(context.Cause(s.ctx), errStalled)
	if err != nil && byClient && !errors.Is(context.Cause(s.ctx), fusebox.ErrTimeout) {
		s.permit.Done(httpguard.ClientFault(err))
	}
	return err
}
