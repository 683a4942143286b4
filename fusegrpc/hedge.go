package fusegrpc

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
)

// A unaryCall is what stays the same over the attempts of a unary call.
type unaryCall struct {
	client  *client
	guard   fusebox.Guard
	call    Call
	conn    *grpc.ClientConn
	invoker grpc.UnaryInvoker
	reply   any
	options []grpc.CallOption
}

func (u *unaryCall) invoke(ctx context.Context, reply any, options []grpc.CallOption) error {
	return u.invoker(withMember(ctx, u.guard), u.call.Method, u.call.Request, reply, u.conn, options...)
}

// attempt makes one attempt, with a hedge if the guard has one. It returns the permit that its result belongs to.
func (u *unaryCall) attempt(permit fusebox.Permit) (fusebox.Permit, result) {
	if after, ok := permit.HedgeAfter(); ok {
		if reply, ok := u.reply.(proto.Message); ok { // no other kind can be copied
			return u.hedge(permit, after, reply)
		}
	}
	seen := new(trace)
	err := u.invoke(withDeadline(permit.Context(), permit), u.reply, seen.record(u.options))
	return permit, result{seen, err}
}

// A hedgedReply is the result of one of two attempts, which must not write to the caller's variables at once.
type hedgedReply struct {
	result
	message proto.Message
}

func (u unaryCall) hedge(first fusebox.Permit, after time.Duration, reply proto.Message) (fusebox.Permit, result) {
	shared := slices.DeleteFunc(slices.Clone(u.options), func(option grpc.CallOption) bool {
		switch option.(type) {
		case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption:
			return true
		}
		return false
	})
	race := drive.Race[hedgedReply]{
		Try: func(ctx context.Context, permit fusebox.Permit) (hedgedReply, bool) {
			got := hedgedReply{message: reply.ProtoReflect().New().Interface()}
			got.seen = new(trace)
			got.err = u.invoke(withDeadline(ctx, permit), got.message, got.seen.record(shared))
			return got, isResponse(status.Code(got.err))
		},
		Discard: func(permit fusebox.Permit, got hedgedReply) error {
			return u.client.outcome(u.guard, permit, got.seen, orTimeout(permit, got.err))
		},
	}
	finish := race.Run(first, after)
	finish.Cancel()
	got := finish.Result
	if got.err == nil {
		proto.Reset(reply)
		proto.Merge(reply, got.message)
	}
	for _, option := range u.options {
		switch o := option.(type) {
		case grpc.HeaderCallOption:
			*o.HeaderAddr = got.seen.header
		case grpc.TrailerCallOption:
			*o.TrailerAddr = got.seen.trailer
		case grpc.PeerCallOption:
			*o.PeerAddr = got.seen.peer
		case grpc.OnFinishCallOption:
			o.OnFinish(got.err)
		}
	}
	return finish.Permit, got.result
}
