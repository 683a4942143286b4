package fusegrpc

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func guardWith(t *testing.T, p fusebox.Policy) fusebox.Guard {
	t.Helper()
	return webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"g": p}}).Guard("g")
}

func showChain(ctx context.Context) error {
	return status.Error(codes.NotFound, fmt.Sprint(fusebox.PriorityOf(ctx), " ", metadata.ValueFromIncomingContext(ctx, "baggage")))
}

func TestAPriorityCrossesOnlyIfItIsPropagatedAndInherited(t *testing.T) {
	forged := "a=1,fusebox=" + chain.Member{Priority: int(fusebox.Critical), Began: time.Now()}.String()
	for _, c := range []struct {
		client      *fusebox.Policy
		inheritFrom string
		want        string
	}{
		{&fusebox.Policy{Propagate: true}, "127.0.0.1", "high [fusebox=1.2."},
		{&fusebox.Policy{Propagate: true}, "10.0.0.0/8", "normal [a=1]"},
		{&fusebox.Policy{}, "127.0.0.1", "normal [a=1]"},
		{nil, "10.0.0.0/8", "normal [a=1]"},
		{nil, "127.0.0.1", "critical [fusebox=1.3."},
	} {
		r := &fixture{unary: showChain, stream: func(s grpc.ServerStream) error { return showChain(s.Context()) }}
		if c.client != nil {
			r.guardClient(guardWith(t, *c.client), nil)
		}
		r.guardServer(guardWith(t, fusebox.Policy{InheritFrom: []string{c.inheritFrom}}), nil).start(t)
		ctx := metadata.AppendToOutgoingContext(fusebox.WithPriority(t.Context(), fusebox.High), "baggage", forged)
		_, unaryErr := r.call(ctx)
		stream, err := r.open(ctx)
		webtest.Must(t, err)
		for _, err := range []error{unaryErr, stream.RecvMsg(&message{})} {
			if got := status.Convert(err).Message(); !strings.HasPrefix(got, c.want) || !strings.HasSuffix(got, "a=1]") {
				t.Errorf("from %+v to %s, the handler saw %s", c.client, c.inheritFrom, got)
			}
		}
	}
}

// above returns a service under two guards, whose handler calls next and makes its own error of a failure.
func above(t *testing.T, next *fixture, server, client fusebox.Policy) *fixture {
	t.Helper()
	r := &fixture{unary: func(ctx context.Context) error {
		if _, err := next.call(ctx); err != nil {
			return status.Error(codes.Internal, "no stock")
		}
		return nil
	}}
	r.guardServer(guardWith(t, server), nil).guardServer(guardWith(t, server), nil)
	return r.guardClient(guardWith(t, client).Idempotent(), nil).start(t)
}

func TestRetriesDoNotMultiplyAlongAChain(t *testing.T) {
	retrying := fusebox.Policy{Retry: &fusebox.Retry{Backoff: new(time.Duration(0))}}
	last := (&fixture{unary: failWith(codes.Unavailable)}).guardClient(guardWith(t, retrying).Idempotent(), nil).start(t)
	edge := above(t, above(t, last, fusebox.Policy{}, retrying), fusebox.Policy{}, retrying)
	trailer := edge.want(t, codes.Internal)
	last.wantHandled(t, 3)
	if got := fmt.Sprint(trailer[retriedKey], trailer[pushbackKey], trailer[reasonKey]); got != "[true] [-1] []" {
		t.Errorf("the trailers have %s", got)
	}
}

func TestAnErrorAfterACallWasShedOpensNoBreakerAbove(t *testing.T) {
	full := guardWith(t, fusebox.Policy{Bulkhead: &fusebox.Bulkhead{Max: 1}})
	permit, err := full.Acquire(t.Context())
	webtest.Must(t, err)
	brittle := fusebox.Policy{Breaker: &fusebox.Breaker{Consecutive: 2}}
	last := new(fixture).guardServer(full, nil).guardClient(guardWith(t, brittle), nil).start(t)
	edge := above(t, above(t, last, brittle, brittle), brittle, brittle)
	for range 10 {
		if got := edge.want(t, codes.Internal)[reasonKey]; fmt.Sprint(got) != "[full]" {
			t.Fatalf("the reason is %q", got)
		}
	}
	permit.Done(nil)
	edge.want(t, codes.OK)
}

func TestACallWithOtherMetadataAllocatesNothingForTheMember(t *testing.T) {
	ctx, guard := metadata.AppendToOutgoingContext(t.Context(), "user", "7"), guardWith(t, fusebox.Policy{})
	if n := testing.AllocsPerRun(10, func() { withMember(ctx, guard) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
