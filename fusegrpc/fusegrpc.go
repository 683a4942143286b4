// Package fusegrpc puts a [fusebox.Guard] around gRPC calls, on the server or
// the client, unary or streaming.
//
// A limit refuses with RESOURCE_EXHAUSTED; a breaker, a bulkhead or a switch
// with UNAVAILABLE; and the guard's timeout ends a call with DEADLINE_EXCEEDED.
// [Classify] says which of the other side's codes are failures.
package fusegrpc

import (
	"context"
	"net/netip"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// A Call is what the functions of the options decide on.
type Call struct {
	// Method is the full name, such as "/shop.Stock/Get".
	Method string
	// Request is a unary call's message. It is nil for a stream.
	Request any
}

// ServerOptions adjust [UnaryServerInterceptor] and [StreamServerInterceptor]. Nil means the defaults.
type ServerOptions struct {
	// Guard chooses a call's guard, in place of the interceptor's. The zero Guard exempts the call.
	Guard func(context.Context, Call) fusebox.Guard
	// Label gives the value of a label that a rule uses. If it gives "", "method" and "route" are the
	// full method, "host" the :authority, "ip" the client's address and "header.X" the first value of the metadata key X.
	Label func(ctx context.Context, call Call, name string) string
	// TrustedProxies are the peers whose x-forwarded-for, and whose metadata for a limit's tier, are believed.
	TrustedProxies []netip.Prefix
	// Cost gives what a call takes from the limits. A stream is charged once.
	Cost func(context.Context, Call) int
	// Priority gives a call's priority, which the handler's own calls inherit.
	// Nothing that a client sends sets it, unless this function says so, or the client is in the guard's InheritFrom.
	Priority func(context.Context, Call) fusebox.Priority
	// Classify marks the handler's errors, in place of [Classify].
	Classify func(error) error
	// LongLived picks out streams that stay open, such as subscriptions. They
	// have no timeout or stall timeout, and succeed with the first message sent.
	LongLived func(context.Context, Call) bool
	// StallTimeout is how long a stream may wait for its client with no message
	// either way, a minute by default. It then loses its permit and its context.
	StallTimeout time.Duration
}

// ClientOptions adjust [UnaryClientInterceptor] and [StreamClientInterceptor]. Nil means the defaults.
type ClientOptions struct {
	// Guard chooses a call's guard, in place of the interceptor's. The zero Guard exempts the call.
	Guard func(context.Context, Call) fusebox.Guard
	// Label gives the value of a label that a rule uses. If it gives "", "method" and "route" are the
	// full method, "host" the connection's target, and "header.X" the first value of the outgoing metadata key X.
	Label func(ctx context.Context, call Call, name string) string
	// Cost gives what each attempt takes from the limits. A stream is charged once.
	Cost func(context.Context, Call) int
	// Idempotent declares unary calls safe to send twice, besides those of an
	// idempotent guard and those whose .proto file sets an idempotency_level.
	Idempotent func(context.Context, Call) bool
	// Classify marks the server's errors, in place of [Classify].
	Classify func(error) error
	// LongLived picks out streams that stay open, such as subscriptions. The
	// timeout bounds only their opening, and they succeed with the first message received.
	LongLived func(context.Context, Call) bool
}

// A guardSelector picks the guard for a call and sets its labels and cost, on either side.
type guardSelector struct {
	fixed fusebox.Guard
	pick  func(context.Context, Call) fusebox.Guard
	label func(context.Context, Call, string) string
	cost  func(context.Context, Call) int
}

// guard takes builtIn for the labels that only this side knows.
func (c guardSelector) guard(ctx context.Context, call Call, builtIn func(guard fusebox.Guard, name string) string) fusebox.Guard {
	guard := c.fixed
	if c.pick != nil {
		guard = c.pick(ctx, call)
	}
	guard = httpguard.WithLabels(guard, func(name string) string {
		if c.label != nil {
			if value := c.label(ctx, call, name); value != "" {
				return value
			}
		}
		if name == "method" || name == "route" {
			return call.Method
		}
		return builtIn(guard, name)
	})
	if c.cost != nil {
		guard = guard.Cost(c.cost(ctx, call))
	}
	return guard
}

// metadataKey returns the key that a label such as "header.X-API-Key" reads.
func metadataKey(label string) (string, bool) {
	return strings.CutPrefix(strings.ToLower(label), "header.")
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
