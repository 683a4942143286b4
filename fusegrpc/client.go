package fusegrpc

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// UnaryClientInterceptor makes each unary call under guard.
//
// If the guard has a retry rule, it repeats calls that never reached a
// connection and those declared idempotent, and obeys the server's
// grpc-retry-pushback-ms. If it has a hedge, idempotent calls are hedged.
//
// The server's errors are returned as they came. The guard's own
// have a gRPC code, and also match the errors of package fusebox.
func UnaryClientInterceptor(guard fusebox.Guard, options *ClientOptions) grpc.UnaryClientInterceptor {
	c := newClient(guard, options)
	return func(
		ctx context.Context, method string, request, reply any,
		conn *grpc.ClientConn, invoke grpc.UnaryInvoker, callOptions ...grpc.CallOption,
	) error {
		call := Call{Method: method, Request: request}
		guard := c.guard(ctx, call, conn)
		if c.idempotent(ctx, call) {
			guard = guard.Idempotent()
		}
		unary := unaryCall{
			client: c, guard: guard, call: call, conn: conn, invoker: invoke, reply: reply, options: callOptions,
		}
		return c.run(ctx, guard, method, unary.attempt, func(permit fusebox.Permit, seen *trace) drive.Verdict {
			return drive.End(c.outcome(guard, permit, seen, nil))
		})
	}
}

type client struct {
	ClientOptions
	guardSelector
	declared sync.Map // whether a method is idempotent, by its name. It has only those that a .proto file declares
}

func newClient(guard fusebox.Guard, options *ClientOptions) *client {
	o := *cmp.Or(options, &ClientOptions{})
	if o.Classify == nil {
		o.Classify = Classify
	}
	return &client{
		ClientOptions: o,
		guardSelector: guardSelector{fixed: guard, pick: o.Guard, label: o.Label, cost: o.Cost},
	}
}

// guard returns the guard for a call over conn.
func (c *client) guard(ctx context.Context, call Call, conn *grpc.ClientConn) fusebox.Guard {
	return c.guardSelector.guard(ctx, call, func(_ fusebox.Guard, name string) string {
		if key, ok := metadataKey(name); ok {
			outgoing, _ := metadata.FromOutgoingContext(ctx)
			return first(outgoing[key])
		}
		if name == "host" && conn != nil {
			target := conn.CanonicalTarget()
			return httpguard.Host(target[strings.LastIndexByte(target, '/')+1:], "443")
		}
		return ""
	})
}

func (c *client) idempotent(ctx context.Context, call Call) bool {
	if c.Idempotent != nil && c.Idempotent(ctx, call) {
		return true
	}
	if idempotent, ok := c.declared.Load(call.Method); ok {
		return idempotent == true
	}
	name := strings.ReplaceAll(strings.TrimPrefix(call.Method, "/"), "/", ".")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	method, ok := found.(protoreflect.MethodDescriptor)
	if !ok {
		return false
	}
	options, _ := method.Options().(*descriptorpb.MethodOptions)
	idempotent := options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
	c.declared.Store(call.Method, idempotent)
	return idempotent
}

// A result is how one attempt ended.
type result struct {
	seen *trace
	err  error
}

// run makes attempts with try until the guard allows no more, or one succeeds and is given to succeeded.
func (c *client) run(
	ctx context.Context, guard fusebox.Guard, method string,
	try func(fusebox.Permit) (fusebox.Permit, result), succeeded func(fusebox.Permit, *trace) drive.Verdict,
) error {
	permit, err := guard.AcquireFrom(ctx, fusebox.Source{Path: method})
	if err != nil {
		return acquireStatus(err)
	}
	var last error
	var seen *trace
	drive.Attempts(permit, try, func(permit fusebox.Permit, got result) drive.Verdict {
		if got.err == nil {
			last = nil
			return succeeded(permit, got.seen)
		}
		err := orTimeout(permit, got.err)
		// After a real attempt, an inner interceptor's rejection must not claim that nothing ran.
		if last == nil || !errors.Is(err, fusebox.ErrRejected) {
			last = err
			seen = got.seen
		}
		return drive.Retry(c.outcome(guard, permit, got.seen, err))
	})
	if last != nil {
		seen.hear(ctx, last)
	}
	return last
}

// outcome gives the permit the status and the cost of an attempt that has ended, and returns what that counts as.
func (c *client) outcome(guard fusebox.Guard, permit fusebox.Permit, seen *trace, err error) error {
	if seen.responded() {
		setStatus(permit, err)
		settle(permit, guard.SettleFrom(), seen.header, seen.trailer)
	}
	var outcome error
	switch {
	case err == nil:
		return nil
	case seen.byCaller(err):
		return httpguard.ClientFault(err)
	case seen.shed(err):
		outcome = Classify(err) // the program's own may know nothing of Fusebox's rejections
	case seen.reason(err) == httpguard.Degraded:
		outcome = fusebox.Neutral(err)
	default:
		outcome = c.Classify(err)
	}
	return seen.mark(httpguard.Marked(outcome, seen.shed(err), seen.retried()))
}
