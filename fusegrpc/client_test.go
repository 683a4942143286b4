package fusegrpc

import (
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestARefusalIsBothAStatusAndARejection(t *testing.T) {
	box := newBox(t, fusebox.Policy{}, hourly(1, "header.Tenant"))
	r := new(fixture).guardClient(box.Guard("g"), nil).start(t)
	r.want(t, codes.OK, "tenant", "a")
	r.want(t, codes.OK, "tenant", "b")
	_, unary := r.call(t.Context(), "tenant", "a")
	_, stream := r.open(metadata.AppendToOutgoingContext(t.Context(), "tenant", "b"))
	for _, err := range []error{unary, stream} {
		wantCode(t, err, codes.ResourceExhausted)
		if rejection, ok := errors.AsType[*fusebox.Rejection](err); !ok || rejection.Rule != "l" || !errors.Is(err, fusebox.ErrRejected) {
			t.Errorf("got %v, want a rejection by l", err)
		}
	}
	r.wantHandled(t, 2)
}

func TestOnlyACallDeclaredIdempotentIsSentAgain(t *testing.T) {
	guard := func() fusebox.Guard { return newBox(t, retrying()).Guard("g") }
	for name, test := range map[string]struct {
		guard   fusebox.Guard
		options *ClientOptions
		code    codes.Code
		sent    int64
	}{
		"undeclared":      {guard(), nil, codes.Unavailable, 1},
		"by the guard":    {guard().Idempotent(), nil, codes.Unavailable, 3},
		"by the options":  {guard(), &ClientOptions{Idempotent: always}, codes.Unavailable, 3},
		"over quota":      {guard().Idempotent(), nil, codes.ResourceExhausted, 3},
		"but answered":    {guard().Idempotent(), nil, codes.NotFound, 1},
		"but past saving": {guard().Idempotent(), nil, codes.DataLoss, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := (&fixture{unary: failWith(test.code)}).guardClient(test.guard, test.options).start(t)
			r.want(t, test.code)
			r.wantHandled(t, test.sent)
		})
	}
}

func TestAProtoFileCanDeclareAMethodIdempotent(t *testing.T) {
	const path, text = "test/shop.proto", ".google.protobuf.StringValue"
	if _, err := protoregistry.GlobalFiles.FindFileByPath(path); err != nil {
		readOnly := &descriptorpb.MethodOptions{IdempotencyLevel: descriptorpb.MethodOptions_NO_SIDE_EFFECTS.Enum()}
		file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
			Name: new(path), Package: new("test"), Dependency: []string{"google/protobuf/wrappers.proto"},
			Service: []*descriptorpb.ServiceDescriptorProto{{Name: new("Shop"), Method: []*descriptorpb.MethodDescriptorProto{
				{Name: new("Pay"), InputType: new(text), OutputType: new(text)},
				{Name: new("Look"), InputType: new(text), OutputType: new(text), Options: readOnly},
			}}},
		}, protoregistry.GlobalFiles)
		webtest.Must(t, err)
		webtest.Must(t, protoregistry.GlobalFiles.RegisterFile(file))
	}
	r := (&fixture{unary: failWith(codes.Unavailable)}).guardClient(newBox(t, retrying()).Guard("g"), nil).start(t)
	r.want(t, codes.Unavailable)
	r.wantHandled(t, 1)
	wantCode(t, r.conn.Invoke(t.Context(), "/test.Shop/Look", &message{}, &message{}), codes.Unavailable)
	r.wantHandled(t, 1+3)
	// The second call of each finds what the first one looked up.
	r.want(t, codes.Unavailable)
	r.wantHandled(t, 1+3+1)
	wantCode(t, r.conn.Invoke(t.Context(), "/test.Shop/Look", &message{}, &message{}), codes.Unavailable)
	r.wantHandled(t, 1+3+1+3)
}

func TestAPaymentThatTimesOutIsSentOnce(t *testing.T) {
	policy := retrying()
	policy.Timeout = ample
	box := newBox(t, policy)
	r := (&fixture{unary: hang}).guardClient(box.Guard("g"), nil).start(t)
	_, err := r.call(t.Context())
	wantCode(t, err, codes.DeadlineExceeded)
	if !errors.Is(err, fusebox.ErrTimeout) {
		t.Errorf("%v is not the guard's timeout", err)
	}
	r.wantHandled(t, 1)
	webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Timeout: 1})
}

func TestAPaymentWhoseConnectionBreaksIsSentOnce(t *testing.T) {
	box := newBox(t, retrying())
	r := &fixture{}
	r.unary = func(ctx context.Context) error {
		go r.running.Stop()
		return hang(ctx)
	}
	r.guardClient(box.Guard("g"), nil).start(t).want(t, codes.Unavailable)
	if retries := box.Status().Guards[0].Retries; retries != 0 {
		t.Errorf("%d retries", retries)
	}
}

func TestACallThatWasNeverSentIsTriedAgain(t *testing.T) {
	box := newBox(t, retrying())
	unreachable := func(context.Context, string) (net.Conn, error) { return nil, errors.New("no route") }
	r := (&fixture{client: []grpc.DialOption{grpc.WithContextDialer(unreachable)}}).guardClient(box.Guard("g"), nil).start(t)
	r.want(t, codes.Unavailable)
	_, err := r.open(t.Context())
	wantCode(t, err, codes.Unavailable)
	webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Failure: 2})
	if retries := box.Status().Guards[0].Retries; retries != 4 {
		t.Errorf("%d retries, want 2 for each", retries)
	}
}

func TestAnotherInterceptorsErrorIsNotTakenForUnsent(t *testing.T) {
	var calls atomic.Int64
	elsewhere := func(context.Context, string, any, any, *grpc.ClientConn, grpc.UnaryInvoker, ...grpc.CallOption) error {
		calls.Add(1)
		return status.Error(codes.Unavailable, "sent by other means")
	}
	r := new(fixture).guardClient(newBox(t, retrying()).Guard("g"), nil)
	r.client = append(r.client, grpc.WithChainUnaryInterceptor(elsewhere))
	if r.start(t).want(t, codes.Unavailable); calls.Load() != 1 {
		t.Errorf("%d calls", calls.Load())
	}
}

func TestMetadataThatCannotBeSentIsNotTheServersFailure(t *testing.T) {
	box := newBox(t, retrying())
	new(fixture).guardClient(box.Guard("g"), nil).start(t).want(t, codes.Internal, "user", "line\nbreak")
	webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Neutral: 1})
}

func TestARefusedRetryReturnsTheRealError(t *testing.T) {
	inner := newBox(t, fusebox.Policy{}, hourly(1, ""))
	for _, r := range []*fixture{
		new(fixture).guardClient(newBox(t, retrying(), hourly(1, "")).Guard("g").Idempotent(), nil),
		new(fixture).guardClient(newBox(t, retrying()).Guard("g").Idempotent(), nil).guardClient(inner.Guard("g"), nil),
	} {
		r.unary = failWith(codes.Internal)
		r.start(t).want(t, codes.Internal)
		r.wantHandled(t, 1)
	}
}

func TestTheServersPushbackIsObeyed(t *testing.T) {
	for pushback, sent := range map[string]int64{"100": 3, "-1": 1, "soon": 1, "99999999999999999999": 1} {
		r := &fixture{unary: func(ctx context.Context) error {
			_ = grpc.SetTrailer(ctx, metadata.Pairs(pushbackKey, pushback))
			return status.Error(codes.Unavailable, "busy")
		}}
		r.guardClient(newBox(t, retrying()).Guard("g").Idempotent(), nil).start(t)
		start := time.Now()
		if got := first(r.want(t, codes.Unavailable)[pushbackKey]); got != pushback {
			t.Errorf("the caller's own trailer has %q", got)
		}
		r.wantHandled(t, sent)
		if took, least := time.Since(start), time.Duration(sent-1)*100*time.Millisecond; took < least {
			t.Errorf("it waited %v, want at least %v", took, least)
		}
	}
}

func TestStreamsThatSendAMessageAndThenFailAreFailures(t *testing.T) {
	policy := retrying()
	policy.Breaker = &fusebox.Breaker{Consecutive: 3, OpenFor: time.Hour}
	server, client := newBox(t, policy), newBox(t, policy)
	r := &fixture{stream: func(stream grpc.ServerStream) error {
		return errors.Join(stream.SendMsg(&message{}), status.Error(codes.Internal, "broke off"))
	}}
	r.guardServer(server.Guard("g"), nil).guardClient(client.Guard("g").Idempotent(), nil).start(t)
	for range 3 {
		wantCode(t, r.greeted(t.Context(), t).RecvMsg(&message{}), codes.Internal)
	}
	if _, err := r.open(t.Context()); !errors.Is(err, fusebox.ErrOpen) {
		t.Errorf("got %v, want an open breaker", err)
	}
	r.wantHandled(t, 3)
	webtest.WaitForOutcomes(t, server, "g", fusebox.Outcomes{Failure: 3})
	webtest.WaitForOutcomes(t, client, "g", fusebox.Outcomes{Failure: 3, Open: 1})
}

func TestAStreamHoldsItsSlotUntilItEndsInAnyWay(t *testing.T) {
	for name, test := range map[string]struct {
		end  func(*fixture, grpc.ClientStream, context.CancelFunc)
		want fusebox.Outcomes
	}{
		"read to its end": {func(_ *fixture, s grpc.ClientStream, _ context.CancelFunc) {
			_ = s.CloseSend()
			_ = s.RecvMsg(&message{})
		}, fusebox.Outcomes{Full: 1, Success: 1}},
		"cancelled and dropped": {
			func(_ *fixture, _ grpc.ClientStream, cancel context.CancelFunc) { cancel() },
			fusebox.Outcomes{Full: 1, Neutral: 1},
		},
		"its connection closed": {
			func(r *fixture, _ grpc.ClientStream, _ context.CancelFunc) { _ = r.conn.Close() },
			fusebox.Outcomes{Full: 1, Neutral: 1},
		},
		"its server gone": {func(r *fixture, s grpc.ClientStream, _ context.CancelFunc) {
			r.running.Stop()
			_ = s.RecvMsg(&message{})
		}, fusebox.Outcomes{Full: 1, Failure: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			box := newBox(t, fusebox.Policy{Bulkhead: &fusebox.Bulkhead{Max: 1}})
			r := &fixture{stream: func(stream grpc.ServerStream) error {
				if err := echo(stream); !errors.Is(err, io.EOF) {
					return err
				}
				return nil
			}}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			stream := r.guardClient(box.Guard("g"), nil).start(t).greeted(ctx, t)
			r.want(t, codes.Unavailable)
			test.end(r, stream, cancel)
			webtest.WaitForOutcomes(t, box, "g", test.want)
		})
	}
}

func TestAStreamWithOneReplyEndsWithIt(t *testing.T) {
	box := newBox(t, fusebox.Policy{Timeout: time.Hour})
	r := &fixture{stream: func(stream grpc.ServerStream) error { return stream.SendMsg(&message{}) }}
	stream, err := r.guardClient(box.Guard("g"), nil).start(t).conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, streamMethod)
	webtest.Must(t, err)
	webtest.Must(t, stream.RecvMsg(&message{}))
	webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Success: 1})
}

func TestTheTimeoutEndsAStreamThatStalls(t *testing.T) {
	box := newBox(t, fusebox.Policy{Timeout: ample})
	stream := (&fixture{stream: echo}).guardClient(box.Guard("g"), nil).start(t).greeted(t.Context(), t)
	if err := stream.RecvMsg(&message{}); !errors.Is(err, fusebox.ErrTimeout) || status.Code(err) != codes.DeadlineExceeded {
		t.Errorf("got %v, want the guard's timeout", err)
	}
	webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Timeout: 1})
}

func TestALongLivedStreamOutlastsTheTimeoutsAndSucceedsWithItsFirstMessage(t *testing.T) {
	policy := fusebox.Policy{Timeout: ample, Bulkhead: &fusebox.Bulkhead{Max: 1}}
	server, client := newBox(t, policy), newBox(t, policy)
	r := &fixture{stream: func(stream grpc.ServerStream) error {
		time.Sleep(ample + short)
		return errors.Join(stream.Context().Err(), echo(stream))
	}}
	r.guardServer(server.Guard("g"), &ServerOptions{LongLived: always, StallTimeout: time.Nanosecond}).
		guardClient(client.Guard("g"), &ClientOptions{LongLived: always}).start(t)
	stream := r.greeted(t.Context(), t)
	webtest.Must(t, stream.SendMsg(&message{}))
	webtest.Must(t, stream.RecvMsg(&message{}))
	r.running.Stop()
	wantCode(t, stream.RecvMsg(&message{}), codes.Unavailable)
	webtest.WaitForOutcomes(t, server, "g", fusebox.Outcomes{Success: 1})
	webtest.WaitForOutcomes(t, client, "g", fusebox.Outcomes{Success: 1})
}

func TestTheTimeoutStillBoundsTheOpeningOfALongLivedStream(t *testing.T) {
	box := newBox(t, fusebox.Policy{Timeout: short})
	silent := func(ctx context.Context, _ string) (net.Conn, error) { return nil, hang(ctx) }
	r := &fixture{client: []grpc.DialOption{grpc.WithContextDialer(silent)}}
	_, err := r.guardClient(box.Guard("g"), &ClientOptions{LongLived: always}).start(t).open(t.Context())
	wantCode(t, err, codes.DeadlineExceeded)
	webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Timeout: 1})
}
