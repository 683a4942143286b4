package fusegrpc

import (
	"context"
	"errors"
	"net/netip"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// inherit offers r the member of the call's baggage. The context that it returns
// has the priority that r has inherited, and metadata with no member but r's own.
func inherit(ctx context.Context, r *chain.Request, guard fusebox.Guard, caller netip.Addr) context.Context {
	value, found := chain.GRPC.Find(func(key string) []string { return metadata.ValueFromIncomingContext(ctx, key) })
	r.Offer(value, func() bool { return guard.Inherit(caller) })
	ctx = httpguard.WithInheritedPriority(ctx, r)
	if guard.Propagates() {
		r.PassOn()
	}
	if !found && !r.PassesOn() {
		return ctx
	}
	md, _ := metadata.FromIncomingContext(ctx)
	return metadata.NewIncomingContext(ctx, replaceMember(md, httpguard.MemberFor(ctx, r.PassesOn(), found)))
}

// withMember returns the context for an attempt under guard, whose outgoing metadata has no member but its own.
func withMember(ctx context.Context, guard fusebox.Guard) context.Context {
	_, found := chain.GRPC.Find(func(key string) []string { return metadata.ValueFromOutgoingContext(ctx, key) })
	propagate := guard.Propagates()
	if !found && !propagate {
		return ctx
	}
	md, _ := metadata.FromOutgoingContext(ctx)
	return metadata.NewOutgoingContext(ctx, replaceMember(md, httpguard.MemberFor(ctx, propagate, found)))
}

// replaceMember takes a copy of some metadata, or nil.
func replaceMember(md metadata.MD, value string) metadata.MD {
	if md == nil {
		md = metadata.MD{}
	}
	chain.GRPC.Replace(md.Get, func(key string, lines []string) {
		md.Delete(key)
		md.Set(key, lines...)
	}, value)
	return md
}

// hear tells the request that ctx belongs to what the last attempt at one of its calls says of the services below.
func (t *trace) hear(ctx context.Context, err error) {
	if t.shed(err) {
		chain.Of(ctx).NoteShed()
	}
	if t.retried() {
		chain.NoteRetried(ctx)
	}
}

func (t *trace) retried() bool { return t.finished.Load() && t.trailer[retriedKey] != nil }

func isFailure(err error) bool { return httpguard.Failed(httpguard.RPCCode(status.Code(err)).Status()) }

// markError says in the trailers of a handler's error what became of the request's calls,
// and reports whether the error counts as shed.
func markError(ctx context.Context, r *chain.Request, err error) (shed bool) {
	_, hasReason := errors.AsType[trailersSet](err)
	shed = r.Shed() && isFailure(err) && !hasReason
	if ctx.Value(guarded{}) != nil { // the interceptor further out would repeat them
		return shed
	}
	// These fail only if the client has gone.
	if shed {
		_ = grpc.SetTrailer(ctx, metadata.Pairs(reasonKey, string(httpguard.Full)))
	}
	if r.Retried() && !isResponse(status.Code(err)) {
		// The pushback stops gRPC's own retries, in any language.
		_ = grpc.SetTrailer(ctx, metadata.Pairs(retriedKey, "true", pushbackKey, "-1"))
	}
	return shed
}
