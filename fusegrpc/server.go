package fusegrpc

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/drive"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/httpguard"
)

const defaultStallTimeout = time.Minute

// UnaryServerInterceptor runs each unary handler under guard, and never runs one twice.
//
// A refusal carries the trailers fusebox-reason and, if the wait is known,
// grpc-retry-pushback-ms. A client's deadline or disconnection is a
// cancellation, for this guard and for every guard that the handler uses.
func UnaryServerInterceptor(guard fusebox.Guard, options *ServerOptions) grpc.UnaryServerInterceptor {
	s := newServer(guard, options)
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		call := Call{Method: info.FullMethod, Request: request}
		guard := s.guard(ctx, call)
		permit, err := s.admit(ctx, call, guard)
		if err != nil {
			return nil, withTrailers(ctx, err)
		}
		defer permit.Done(drive.ErrPanicked)
		reply, err := handler(withDeadline(permit.Context(), permit), request)
		return reply, s.finish(ctx, guard, permit, err)
	}
}

// StreamServerInterceptor is [UnaryServerInterceptor] for streams. A stream
// holds its permit until its handler returns, and its outcome is recorded then. Time spent
// waiting for the client counts for neither the timeout nor the latency.
func StreamServerInterceptor(guard fusebox.Guard, options *ServerOptions) grpc.StreamServerInterceptor {
	s := newServer(guard, options)
	return func(service any, inner grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx, call := inner.Context(), Call{Method: info.FullMethod}
		guard := s.guard(ctx, call)
		permit, err := s.admit(ctx, call, guard)
		if err != nil {
			return withTrailers(ctx, err)
		}
		defer permit.Done(drive.ErrPanicked)
		exempt := guard.Name() == ""
		stream := newServerStream(inner, permit, s.StallTimeout, exempt || s.LongLived != nil && s.LongLived(ctx, call))
		defer stream.cancel(nil)
		return s.finish(ctx, guard, permit, stream.excludeClientFault(handler(service, stream)))
	}
}

type server struct {
	ServerOptions
	guardSelector
	lots chain.Lots
}

func newServer(guard fusebox.Guard, options *ServerOptions) *server {
	o := *cmp.Or(options, &ServerOptions{})
	if o.Classify == nil {
		o.Classify = Classify
	}
	if o.StallTimeout <= 0 {
		o.StallTimeout = defaultStallTimeout
	}
	o.TrustedProxies = slices.Clone(o.TrustedProxies)
	return &server{
		ServerOptions: o,
		guardSelector: guardSelector{fixed: guard, pick: o.Guard, label: o.Label, cost: o.Cost},
	}
}

func (s *server) guard(ctx context.Context, call Call) fusebox.Guard {
	trusted, address := clientip.Trusted(s.TrustedProxies), func() string {
		if from, ok := peer.FromContext(ctx); ok && from.Addr != nil {
			return from.Addr.String()
		}
		return ""
	}
	return s.guardSelector.guard(ctx, call, func(guard fusebox.Guard, name string) string {
		switch key, header := metadataKey(name); {
		case httpguard.IsTierHeader(guard, name) && !httpguard.IsTrusted(address(), trusted):
		case header:
			return first(metadata.ValueFromIncomingContext(ctx, key))
		case name == "host":
			return httpguard.Host(first(metadata.ValueFromIncomingContext(ctx, ":authority")), "80", "443")
		case name == "ip":
			return trusted.Client(address(), metadata.ValueFromIncomingContext(ctx, "x-forwarded-for"))
		}
		return ""
	})
}

// clientOf returns the address of a call's client, or the zero Addr if it has none.
func (s *server) clientOf(ctx context.Context) netip.Addr {
	from, ok := peer.FromContext(ctx)
	if !ok {
		return netip.Addr{}
	}
	tcp, ok := from.Addr.(*net.TCPAddr)
	if !ok {
		return netip.Addr{}
	}
	address, trusted := tcp.AddrPort().Addr().Unmap().WithZone(""), clientip.Trusted(s.TrustedProxies)
	if !trusted.Contains(address) {
		return address
	}
	return trusted.Behind(address, metadata.ValueFromIncomingContext(ctx, "x-forwarded-for"))
}

// A servedCall is the context of a call that has been through a server interceptor.
type servedCall struct{ chain.Request }

// guarded is the key that finds a [servedCall].
type guarded struct{}

func (c *servedCall) Value(key any) any {
	if key == (guarded{}) {
		return c
	}
	return c.Request.Value(key)
}

func (s *server) admit(ctx context.Context, call Call, guard fusebox.Guard) (fusebox.Permit, error) {
	// Behind another of these interceptors, the deadline may be that guard's and not the client's.
	if ctx.Value(guarded{}) == nil {
		ctx = fusebox.WithRemoteDeadline(ctx)
	}
	if s.Priority != nil {
		ctx = fusebox.WithPriority(ctx, s.Priority(ctx, call))
	}
	served := new(servedCall)
	served.Begin(ctx, &s.lots)
	client := s.clientOf(ctx)
	served.SetClient(client)
	ctx = inherit(served, &served.Request, guard, client)
	permit, err := guard.Inbound().AcquireFrom(ctx, fusebox.Source{Client: client, Path: call.Method})
	if err != nil {
		return permit, acquireStatus(err)
	}
	return permit, nil
}

// finish records a handler's outcome, and returns the error for its client.
func (s *server) finish(ctx context.Context, guard fusebox.Guard, permit fusebox.Permit, err error) error {
	if sources := guard.SettleFrom(); len(sources) > 0 {
		if sent, ok := grpc.ServerTransportStreamFromContext(ctx).(responseMetadata); ok {
			header, _ := sent.Header() // a server's never fails
			settle(permit, sources, header, sent.Trailer())
		}
	}
	if err == nil {
		setStatus(permit, nil)
		permit.Done(nil)
		return nil
	}
	err = orTimeout(permit, err)
	outcome := s.Classify(err)
	err = withTrailers(ctx, err)
	if markError(ctx, chain.Of(permit.Context()), err) {
		outcome = httpguard.Marked(outcome, true, false)
	}
	setStatus(permit, err)
	permit.Done(outcome)
	return err
}

// responseMetadata is the part of gRPC's own server stream that tells what a handler has set.
type responseMetadata interface {
	Header() (metadata.MD, error)
	Trailer() metadata.MD
}

// A trailersSet error already has its trailers. Setting them again in an outer
// interceptor would double the pushback, which clients take for "never retry".
type trailersSet struct{ *guardError }

// withTrailers gives a guard's error its status and its trailers, also if the guard
// was the handler's own. A status that the handler chose is left alone.
func withTrailers(ctx context.Context, err error) error {
	own := asGuardError(err)
	if _, done := errors.AsType[trailersSet](err); done || own == nil {
		return err
	}
	if err != error(own) { //nolint:errorlint // only a wrapper can have a status of its own
		if chosen, ok := status.FromError(err); ok && chosen.Code() != own.code {
			return err
		}
	}
	trailer := metadata.MD{reasonKey: {own.reason}}
	if r, ok := errors.AsType[*fusebox.Rejection](err); errors.Is(err, fusebox.ErrCost) || ok && httpguard.Hopeless(r) {
		trailer[pushbackKey] = []string{"-1"}
	} else if ok && r.RetryAfter > 0 {
		timeLeft := time.Duration(math.MaxInt64)
		if deadline, set := ctx.Deadline(); set {
			timeLeft = time.Until(deadline)
		}
		trailer[pushbackKey] = []string{httpguard.Pushback(r.RetryAfter, timeLeft)}
		trailer[retryAfterKey] = []string{strconv.FormatInt(httpguard.ProblemOf(r).RetryAfter, 10)}
	}
	_ = grpc.SetTrailer(ctx, trailer) // fails only if the client has gone
	return trailersSet{own}
}
