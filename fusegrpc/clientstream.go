package fusegrpc

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// StreamClientInterceptor is [UnaryClientInterceptor] for streams. A stream
// holds its permit until it ends, and its outcome is recorded then; the guard's timeout
// bounds all of it, unless the guard has a StreamIdle. Only a stream that failed to open is tried again.
//
// As gRPC itself requires, read a stream until it gives an error, cancel its
// context, or close its connection. Each of these gives the permit back.
func StreamClientInterceptor(guard fusebox.Guard, options *ClientOptions) grpc.StreamClientInterceptor {
	c := newClient(guard, options)
	return func(
		ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
		open grpc.Streamer, callOptions ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		call := Call{Method: method}
		longLived := c.LongLived != nil && c.LongLived(ctx, call)
		guard := c.guard(ctx, call, conn)
		var stream *clientStream
		try := func(permit fusebox.Permit) (fusebox.Permit, result) {
			stream = &clientStream{
				client: c, guard: guard, permit: permit, oneReply: !desc.ServerStreams, longLived: longLived,
			}
			err := stream.open(ctx, func(ctx context.Context) (grpc.ClientStream, error) {
				options := append(stream.seen.record(callOptions), grpc.OnFinish(stream.finished))
				return open(withMember(ctx, guard), desc, conn, method, options...)
			})
			return permit, result{&stream.seen, err}
		}
		err := c.run(ctx, guard, method, try, func(fusebox.Permit, *trace) drive.Verdict { return drive.Keep() })
		if err != nil {
			return nil, err
		}
		return stream, nil
	}
}

type clientStream struct {
	grpc.ClientStream

	permit              fusebox.Permit
	client              *client
	guard               fusebox.Guard
	seen                trace
	oneReply, longLived bool
	timesSilence        bool // the guard has a stream_idle, which runs only while the caller waits on the server
	release             context.CancelFunc

	// gRPC also reports the end of a stream that failed to open, whose permit
	// belongs to the retry loop. So an end counts only once it has opened.
	mu            sync.Mutex
	opened, ended bool
	outcome       error
	// gRPC ends a stream inside a SendMsg that fails, before that can say why.
	sending    bool
	unsendable error
	waiting    int // calls that wait on the server
}

func (s *clientStream) open(caller context.Context, open func(context.Context) (grpc.ClientStream, error)) (err error) {
	var ctx context.Context
	s.timesSilence = s.permit.StreamIdle() > 0
	if s.timesSilence {
		ctx, s.release = s.permit.Context(), func() {} // its deadline moves, so the server must not be told of it
	} else if s.longLived {
		// The timeout bounds only the opening, so the server must not be told of it.
		ctx, s.release = context.WithCancel(caller) //nolint:gosec // update and the failure below both release it
		defer context.AfterFunc(s.permit.Context(), s.release)()
	} else {
		ctx, s.release = withDeadline(s.permit.Context(), s.permit), func() {}
	}
	if s.ClientStream, err = open(ctx); err != nil {
		s.release()
		return err
	}
	if s.timesSilence {
		s.permit.Streaming()
	}
	if s.longLived || s.timesSilence {
		s.permit.Pause()
	}
	s.update(func() { s.opened = true })
	return nil
}

// finished takes the stream's final status, from gRPC or from RecvMsg, whichever is first.
func (s *clientStream) finished(err error) {
	s.update(func() {
		if !s.ended {
			s.ended, s.outcome = true, err
		}
	})
}

// update applies a change, and ends the permit if the stream has now both opened and ended.
func (s *clientStream) update(change func()) {
	s.mu.Lock()
	change()
	over, err, unsendable := s.opened && s.ended && !s.sending, s.outcome, s.unsendable
	s.mu.Unlock()
	if !over {
		return
	}
	if err != nil {
		err = orTimeout(s.permit, err)
	}
	if unsendable != nil {
		s.permit.Done(httpguard.ClientFault(unsendable))
	} else {
		s.permit.Done(s.client.outcome(s.guard, s.permit, &s.seen, err))
	}
	s.release()
}

// SendMsg fails with io.EOF for whatever the server or the connection did. Its other errors are the caller's own.
func (s *clientStream) SendMsg(message any) (err error) {
	s.update(func() { s.sending = true })
	defer s.update(func() {
		if code := status.Code(err); code == codes.Internal || code == codes.ResourceExhausted {
			s.unsendable = err
		}
		s.sending = false
	})
	defer s.awaitServer()()
	return s.ClientStream.SendMsg(message)
}

func (s *clientStream) Header() (metadata.MD, error) {
	defer s.awaitServer()()
	return s.ClientStream.Header()
}

// awaitServer lets stream_idle run until done is called. A send and a receive may wait at once.
func (s *clientStream) awaitServer() (done func()) {
	if !s.timesSilence {
		return func() {}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting++
	if s.waiting == 1 {
		s.permit.Resume()
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.permit.Streaming()
		s.waiting--
		if s.waiting == 0 {
			s.permit.Pause()
		}
	}
}

func (s *clientStream) RecvMsg(message any) error {
	done := s.awaitServer()
	err := s.ClientStream.RecvMsg(message)
	done()
	switch {
	case errors.Is(err, io.EOF), err == nil && s.oneReply:
		s.finished(nil)
	case err != nil:
		s.finished(err)
		s.seen.hear(s.permit.Context(), err)
		return orTimeout(s.permit, err)
	case s.longLived:
		s.permit.Established()
	}
	return err
}
