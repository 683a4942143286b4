package fusegrpc

import (
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// A trace is what gRPC tells of one attempt, besides its error.
type trace struct {
	finished        atomic.Bool
	peer            peer.Peer
	header, trailer metadata.MD
}

func (t *trace) record(options []grpc.CallOption) []grpc.CallOption {
	finished := grpc.OnFinish(func(error) { t.finished.Store(true) })
	return slices.Concat(options, []grpc.CallOption{grpc.Peer(&t.peer), grpc.Header(&t.header), grpc.Trailer(&t.trailer), finished})
}

// responded reports whether the server sent anything. Even a bare status comes with a content-type.
func (t *trace) responded() bool { return t.finished.Load() && len(t.header)+len(t.trailer) > 0 }

// mark adds to an attempt's error whether and when it may be repeated.
func (t *trace) mark(err error) error {
	if !t.finished.Load() { // another interceptor made up the error
		return err
	}
	// gRPC names the peer of every call that got a stream, before which nothing is written.
	if t.peer.Addr == nil {
		switch status.Code(err) {
		case codes.Unavailable, codes.DeadlineExceeded:
			return fusebox.Unsent(err)
		default: // such as metadata that cannot be sent
			return httpguard.ClientFault(err)
		}
	}
	return httpguard.WithPushback(err, t.trailer[pushbackKey], httpguard.RetryAfter(t.trailer.Get))
}

// reason returns why the server failed a call, if it says.
func (t *trace) reason(err error) httpguard.Cause {
	if !t.finished.Load() || !isFailure(err) {
		return ""
	}
	return httpguard.Cause(first(t.trailer[reasonKey]))
}

// shed reports whether err comes from a rejection by a bulkhead, in the server or below it.
func (t *trace) shed(err error) bool { return t.reason(err) == httpguard.Full }

// byCaller reports whether the caller's own side made err: a request that it cannot encode, or a
// message beyond its size limits. gRPC gives these the codes of a server's errors, so only their words tell.
func (t *trace) byCaller(err error) bool {
	if !t.finished.Load() || len(t.trailer) > 0 {
		return false
	}
	s := status.Convert(err)
	switch text := s.Message(); s.Code() {
	case codes.Internal:
		return len(t.header) == 0 && (strings.HasPrefix(text, "grpc: error while marshaling") || strings.HasPrefix(text, "grpc: error while compressing")) ||
			strings.HasPrefix(text, "grpc: failed to unmarshal") && strings.HasSuffix(text, "want proto.Message")
	case codes.ResourceExhausted:
		return tooLarge(s)
	}
	return false
}

// tooLarge reports whether a RESOURCE_EXHAUSTED is about a message's size, and so says nothing of load.
func tooLarge(s *status.Status) bool { return strings.Contains(s.Message(), " larger than max") }
